"""`If` as `if`, and `Loop` and `Scan` as tail-recursive functions."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ...writing.choices import by_cases
from ...writing.lists import joined
from ...writing.questions import holds
from ...writing.scans import collecting, scanned
from ...writing.scope import ModelError
from ...writing.tensors import Tensor, constant, full
from ...writing.values import Value
from ..converters import Node, converts
from ..graphs import MalformedError, Subgraph
from ..protos import dtype_of, text


@converts("If")
def branch(node: Node, condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    if then_branch.output_count != else_branch.output_count:
        raise MalformedError("its branches give different numbers of values")
    return then_branch() if holds(condition) else else_branch()


@converts("Loop")
def loop(node: Node, most: Tensor | None, condition: Tensor | None, *state: Value, body: Subgraph) -> list[Value]:
    """As in ONNX Runtime, the body's condition counts even if the node is given none."""
    limit = None if most is None else most.scalar()

    def goes_on(number: Tensor, is_on: Tensor, *state: Value) -> Tensor:
        return is_on if limit is None else is_on & (number < limit)

    def step(number: Tensor, is_on: Tensor, *state: Value) -> list[Value]:
        args = [_in_declared_shape(x, declared) for x, declared in zip((number, is_on), body.graph.input, strict=False)]
        is_on, *rest = body(*args, *state)
        if not isinstance(is_on, Tensor) or is_on.dtype != "bool":
            raise ModelError("its body must give a condition first")
        return [*by_cases(lambda: [is_on.scalar()]), *rest]

    start = [constant(True) if condition is None else condition.scalar(), *state]
    count, hints = body.output_count - len(start), [text(value.name) for value in body.graph.input]
    empty = partial(_of_no_rounds, body.graph.output[len(start) :])
    return collecting(start, count, goes_on, step, lambda _, each: joined(each, 0, True), None, hints, empty)[1:]


def _of_no_rounds(outputs: Sequence[Any], at: int) -> Tensor:
    """As the body declares it."""
    declared = outputs[at].type.tensor_type
    shape = [0, *[max(dim.dim_value, 0) for dim in declared.shape.dim]]
    return full(shape, 0, dtype_of(declared.elem_type) if declared.elem_type else "float32")


def _in_declared_shape(scalar: Tensor, declared: Any) -> Tensor:
    return scalar.reshape([1] * min(len(declared.type.tensor_type.shape.dim), 1))


@converts("Scan")
def scan(
    node: Node,
    *operands: Tensor | None,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    """In opset 8 the first input is the sequences' lengths, and every value has a batch axis."""
    given = [x for x in operands[node.opset < 9 :] if x is not None]
    if node.opset < 9 and operands[0] is not None:
        raise ModelError("`sequence_lens` is not supported")
    if len(given) < len(operands) - (node.opset < 9) or not 0 < num_scan_inputs <= len(given):
        raise ModelError(f"it must be given its state and {num_scan_inputs} inputs to scan")
    held = len(given) - num_scan_inputs
    count = body.output_count - held

    def each(values: Sequence[int], length: int) -> Sequence[int]:
        if values and len(values) != length:
            raise ModelError(f"{list(values)} must have {length} entries")
        return values or [0] * length

    def one(*given: Tensor) -> list[Value]:
        inputs = list(map(Tensor.moved, given[held:], each(scan_input_axes, num_scan_inputs), [0] * num_scan_inputs))
        backwards = each(directions or scan_input_directions, num_scan_inputs)
        empty = partial(_of_no_rounds, body.graph.output[held:])
        results = scanned(given[:held], inputs, body, backwards, each(scan_output_directions, count), empty)
        return [*results[:held], *map(_with_rounds_at, results[held:], each(scan_output_axes, count))]

    return one(*given) if node.opset >= 9 else scanned([], given, one, [0] * len(given), [0] * body.output_count)


def _with_rounds_at(stack: Tensor, axis: int) -> Tensor:
    return by_cases(lambda: [stack.moved(0, axis)])[0] if axis else stack
