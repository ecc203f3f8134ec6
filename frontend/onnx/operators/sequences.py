"""Sequences and optionals."""

from __future__ import annotations

from typing import Any

from ....ir.dtypes import INDEX
from ...writing.flow import checked, repeat
from ...writing.lists import as_optional, content_of, element_at, erased, joined, spliced
from ...writing.scope import ModelError
from ...writing.sizes import smaller
from ...writing.slices import sliced
from ...writing.tensors import R, Tensor, constant, of_sizes, require
from ...writing.values import Maybe, TensorList, Value
from ..converters import Node, converts
from ..graphs import Subgraph
from .slices import split_into

_MAX_UNROLLED = 256  # parts of a split that are written out one by one


@converts("SequenceEmpty")
def empty(node: Node, *, dtype: int = 1) -> TensorList:
    return TensorList.of([])


@converts("SequenceConstruct")
def of_tensors(node: Node, *items: Tensor) -> TensorList:
    if len({item.dtype for item in items}) > 1:
        raise ModelError("its tensors must be of one dtype")
    return TensorList.of(items)


@converts("SequenceLength")
def length(node: Node, sequence: TensorList) -> Tensor:
    return sequence.count


def _known_position(sequence: TensorList, position: Tensor, beyond: int = 0) -> int | None:
    """If the tensors are known one by one, and it is a constant in range."""
    if sequence.items is None or position.array is None:
        return None
    at, count = position.integers("position")[0], len(sequence.items)
    return (at + count if at < 0 else at) if -count <= at < count + beyond else None


def _from_start(sequence: TensorList, position: Tensor, beyond: int = 0) -> Tensor:
    at, count = position.scalar().astype(INDEX), sequence.count
    at = checked(at, (at >= -count) & (at < count + beyond), "the sequence has no position {}")
    return R("where", at < 0, at + count, at)


@converts("SequenceAt")
def element(node: Node, sequence: TensorList, position: Tensor) -> Tensor:
    if sequence.items and (at := _known_position(sequence, position)) is not None:
        return sequence.items[at]
    return element_at(sequence, _from_start(sequence, position))


@converts("SequenceInsert")
def insert(node: Node, sequence: TensorList, item: Tensor, position: Tensor | None) -> TensorList:
    if position is None:
        return sequence.appended(item)
    if sequence.items is not None and (at := _known_position(sequence, position, beyond=1)) is not None:
        return TensorList.of(sequence.items[:at]).appended(item).extended(TensorList.of(sequence.items[at:]))
    place = _from_start(sequence, position, beyond=1)
    return spliced(sequence, place, place, TensorList.of([item]))


@converts("SequenceErase")
def erase(node: Node, sequence: TensorList, position: Tensor | None) -> TensorList:
    position = constant(-1, INDEX) if position is None else position
    if sequence.items and (at := _known_position(sequence, position)) is not None:
        return TensorList.of([*sequence.items[:at], *sequence.items[at + 1 :]])
    return erased(sequence, _from_start(sequence, position), position)


@converts("ConcatFromSequence")
def concatenate(node: Node, sequence: TensorList, *, axis: int, new_axis: int) -> Tensor:
    if not sequence.items:
        require(sequence.count > 0, sequence.count, "the sequence is empty, so there is nothing to join")
    return joined(sequence, axis, bool(new_axis))


@converts("SplitToSequence")
def split_(node: Node, x: Tensor, split: Tensor | None, *, axis: int, keepdims: int) -> TensorList:
    axis = x.axis(axis)
    if split is not None and split.rank and split.known is not None:
        return TensorList.of(split_into(x, axis, split.sizes("split")))
    each, size = constant(1, INDEX) if split is None else split.astype(INDEX), x.shape[axis]

    # ONNX says to ignore `keepdims` beside a `split`, but PyTorch writes `unbind` with both, as ONNX Runtime reads it.
    drops_axis = not keepdims and each.array is not None and not each.rank and each.array == 1

    def finished(part: Tensor) -> Tensor:
        return R("squeeze", part, [axis]) if drops_axis else part

    if isinstance(size, int) and each.array is not None and not each.rank and size <= _MAX_UNROLLED * each.array > 0:
        starts = range(0, size, step := int(each.array))
        return TensorList.of([finished(sliced(x, axis, start, min(start + step, size))) for start in starts])
    if not each.rank:
        each = checked(each, each > 0, "the parts cannot have a length of {}")

    def cut(start: Tensor, parts: TensorList) -> list[Value]:
        end = start + (R("take", each, parts.count, 0) if each.rank else each)
        first, last = start.sizes("start")[0], smaller(end.sizes("end")[0], size)
        return [end, parts.appended(finished(R("strided_slice", x, [axis], [first], [last])))]

    def goes_on(start: Tensor, parts: TensorList) -> Tensor:
        return parts.count < of_sizes(each.shape[0]) if each.rank else start < of_sizes(size)

    end, parts = repeat([constant(0, INDEX), TensorList.of([])], goes_on, cut, "split")
    if each.rank:
        require(R("equal", end, of_sizes(size)), parts.count, "the {} lengths do not add up to the size")
    return parts


@converts("SequenceMap")
def map_(node: Node, first: TensorList, *others: Tensor | TensorList, body: Subgraph) -> list[Value]:
    count = first.count
    for other in [each for each in others if isinstance(each, TensorList)]:
        count = checked(count, R("equal", count, other.count), "the first sequence has {} tensors, unlike another")

    def step(done: Tensor, *results: TensorList) -> list[Value]:
        args = [element_at(each, done) if isinstance(each, TensorList) else each for each in (first, *others)]
        return [done + 1, *map(TensorList.appended, results, body(*args))]

    start = [constant(0, INDEX), *[TensorList.of([])] * body.output_count]
    return repeat(start, lambda done, *_: done < count, step, "map")[1:]


@converts("Optional")
def optional(node: Node, content: Tensor | TensorList | None, *, type: Any = None) -> Maybe:
    return Maybe(constant(False), None) if content is None else as_optional(content)


@converts("OptionalHasElement")
def is_present(node: Node, value: Value | None) -> Tensor:
    return value.is_present if isinstance(value, Maybe) else constant(value is not None)


@converts("OptionalGetElement")
def content(node: Node, value: Value) -> Value:
    return content_of(value) if isinstance(value, Maybe) else value
