"""Let a kernel wait for a batch. Its *head* makes its checks and its results at once, and its loops run later.

So faults keep their order. A kernel whose checks or sizes depend on data has no such head, and needs its operands now.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from ..ir import loops
from ..ir.loops import Allocate, Body, Buffer, Kernel, Later, Statement, walk
from ..ir.scalar import Local, Scalar
from .lowering import Waiting
from .outlining import ACCESSES, shown_by

_FAULTS = loops.Check | loops.Divisor | loops.InBounds


class Patience(NamedTuple):
    """What the callers of a kernel must know. The numbers are those of its parameters."""

    may_wait: bool = False
    boxed: tuple[int, ...] = ()  # scalars that it takes as tensors
    awaited: tuple[int, ...] = ()  # those that must be there when it is called


def with_waiting(kernel: Kernel, waiting: Waiting) -> tuple[Kernel, Patience]:
    boxed = tuple([at for at in waiting.pending if isinstance(kernel.params[at], Local)])
    kernel = _with_boxes(kernel, boxed, waiting.boxes_results)
    if waiting.batch:
        return _joining_a_batch(kernel, waiting), Patience(may_wait=True)
    head, tail = _split(kernel)
    # An access to one element stays inlined in its loop, unless a scalar is waiting too.
    is_worth_it = boxed or waiting.boxes_results or loops.outer_loops(tail) or _makes_tensors(head)
    if tail and is_worth_it and _can_wait(kernel, tail):
        made = [each.buffer for each in head if isinstance(each, Allocate) and not _is_view(each)]
        writes = dict.fromkeys([*made, *_touched(kernel, tail, loops.Store | loops.Write)])
        reads = [each for each in _touched(kernel, tail, ACCESSES) if each not in writes]
        return replace(kernel, body=(*head, Later(tail, tuple(writes), tuple(reads)))), Patience(True, boxed)
    touched = _touched(kernel, kernel.body, ACCESSES)
    return kernel, Patience(False, boxed, tuple([at for at in waiting.pending if kernel.params[at] in touched]))


def _with_boxes(kernel: Kernel, inputs: tuple[int, ...], boxes_results: bool) -> Kernel:
    params: list[Any] = list(kernel.params)
    loads, stores, results = list[Statement](), list[Statement](), list(kernel.results)
    for at in inputs:
        local, params[at] = params[at], Buffer((), params[at].dtype)
        loads.append(loops.Let(local, loops.Load(params[at], (), local.dtype)))
    for at, result in enumerate(kernel.results if boxes_results else ()):
        if isinstance(result, Scalar):
            results[at] = box = Buffer((), result.dtype)
            stores += [Allocate(box, 0), loops.Store(box, (), result)]
    return replace(kernel, params=tuple(params), body=(*loads, *kernel.body, *stores), results=tuple(results))


def _joining_a_batch(kernel: Kernel, waiting: Waiting) -> Kernel:
    (head, _), (*others,) = _split(kernel), kernel.params
    operands: Any = (others.pop(waiting.rows), *others)
    head = [each for each in head if getattr(each, "buffer", None) in (None, *kernel.results)]
    return replace(kernel, body=(*head, Later((), kernel.results, operands, waiting.batch)))  # type: ignore[arg-type]


def _nodes(statement: Statement) -> list[Any]:
    """With the sizes of what it allocates."""
    nodes = list(walk(statement))
    sizes = [size for node in nodes if isinstance(node, Allocate) for size in node.buffer.shape]
    return [*nodes, *walk(*[size for size in sizes if isinstance(size, Scalar)])]


def _split(kernel: Kernel) -> tuple[Body, Body]:
    """The statements that touch no data, and the others."""
    head, tail, late = list[Statement](), list[Statement](), set[Scalar]()
    for statement in kernel.body:
        is_variable = isinstance(statement, Allocate) and not (
            statement.buffer.shape or statement.buffer in kernel.results
        )
        if is_variable or any(isinstance(node, ACCESSES | loops.Loop) or node in late for node in _nodes(statement)):
            tail.append(statement)
            late |= loops.set_within(statement)
        else:
            head.append(statement)
    return tuple(head), tuple(tail)


def _can_wait(kernel: Kernel, tail: Body) -> bool:
    late = loops.set_within(*tail)
    scalars = walk(*[result for result in kernel.results if isinstance(result, Scalar)])
    if any(node in late or isinstance(node, ACCESSES) for node in scalars):
        return False
    sizes = [size for node in walk(*tail) if isinstance(node, Allocate) for size in node.buffer.shape]
    return all(isinstance(size, int) for size in sizes) and not any(isinstance(node, _FAULTS) for node in walk(*tail))


def _is_view(allocation: Allocate) -> bool:
    return allocation.shares is not None and allocation.shares.kind == "view"


def _makes_tensors(body: Body) -> bool:
    return any(isinstance(statement, Allocate) for statement in body)


def _touched(kernel: Kernel, body: Body, accesses: Any) -> list[Buffer]:
    """The operands, and what the kernel allocates outside of `body`, in whose memory these accesses lie."""
    nodes = list(walk(*kernel.body))
    sources = {node.buffer: source for node in nodes if (source := shown_by(node))}
    views: list[Any] = [node for node in nodes if isinstance(node, Allocate) and _is_view(node)]
    sources |= {view.buffer: view.shares.source for view in views}

    def tensor_of(buffer: Buffer) -> Buffer:
        return tensor_of(sources[buffer]) if buffer in sources else buffer

    nodes = list(walk(*body, *[result for result in kernel.results if isinstance(result, Scalar)]))
    own = {node.buffer for node in nodes if isinstance(node, Allocate)}
    found = dict.fromkeys(tensor_of(node.buffer) for node in nodes if isinstance(node, accesses))
    return [buffer for buffer in found if buffer not in own]
