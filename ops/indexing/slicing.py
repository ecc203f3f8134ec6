"""Operators that read or write evenly spaced elements along each axis."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from ...ir.dtypes import FLOATS, INDEX, INTEGERS, working_dtype
from ...ir.expr import Expr
from ...ir.limits import MAX_ELEMENTS
from ...ir.loop_builder import Operand, Stored, TensorSpec, grid, let, require, start_with, when
from ...ir.operator import Operator
from ...ir.scalar import Dim, Index, Scalar, all_of, cast, clamp, equal, maximum, minimum, not_equal, select
from ..attributes import BoxedInt, Ints
from ..derivatives import Added, Term, added_to_slice, call, default_begin, number, zeros
from ..indices import index_array, sole_number
from ..literals import plain
from ..registry import operator
from ..rules import Array, Sizes, axes_of, axis_of, common_dtype, common_shape, replaced, require_dtype, require_rank
from ..shapes.shape_values import sizes_of
from ..sizes import integer_terms, integers_in, listed
from ..usage import Scalars, Usage, index

_FAR = 2 * MAX_ELEMENTS  # past the end of any axis, and far from overflow
_Scalars = tuple[Operand, ...]


class Range(NamedTuple):
    """The indices that a slice takes on one axis."""

    first: Dim
    length: Dim
    stride: Dim = 1


def _position(index: Dim, size: Dim, low: Dim) -> Dim:
    """An index that may count from the end, held between `low` and `size + low`."""
    if index is size or (isinstance(index, int) and index >= MAX_ELEMENTS):  # these cases keep symbolic sizes simple
        return size + low
    if isinstance(index, int) and isinstance(low, int):
        if index <= -MAX_ELEMENTS - 1 or index == low == 0:
            return low
        return let(maximum(index + size, low) if index < 0 else minimum(index, size + low))
    return let(clamp(select(index < 0, index + size, index), low, size + low))


def _range_to_end(size: Dim, begin: Dim | None, end: Dim | None, given_stride: Dim | None) -> Range:
    stride: Dim = 1 if given_stride is None else let(clamp(given_stride, -_FAR, _FAR))
    require(not_equal(stride, 0), "a stride must not be 0")
    sign, low = let(select(stride < 0, -1, 1)), let(select(stride < 0, -1, 0))
    first = _position(-sign * _FAR if begin is None else begin, size, low)
    stop = _position(sign * _FAR if end is None else end, size, low)
    distance, step = (stop - first) * sign, stride * sign
    if (equal(first, 0) & equal(sign, 1)) is not True:
        distance = maximum(distance, 0)
    return Range(first, let((distance + step - 1) // step), stride)


def _range_of_size(size: Dim, begin: Dim | None, length: Dim | None) -> Range:
    first = 0 if begin is None else _position(begin, size, 0)
    rest = size - first
    return Range(first, let(rest if length is None else select(length < 0, rest, minimum(length, rest))))


def _whole(x: TensorSpec) -> list[Range]:
    return [Range(0, size) for size in x.shape]


def _index_in(ranges: Sequence[Range], at: Index) -> Index:
    return tuple(taken.first + index * taken.stride for taken, index in zip(ranges, at, strict=True))


def _bounds_in(x: Operand, begin: Operand, end: Operand, strides: Operand) -> list[tuple[Any, ...]]:
    """The begin, the end and the stride for each of the first axes, with None where a vector is too short."""
    vectors = integers_in(begin, "`begin`"), integers_in(end, "`end`"), integers_in(strides, "`strides`")
    bounds = list(zip_longest(*vectors))
    require(len(bounds) <= x.rank, "a slice of {} axes does not fit rank {}", len(bounds), x.rank)
    return bounds


class Slicing(Operator):
    """A subclass defines `ranges(x, *others)`, with one `Range` for each axis."""

    reads_once = only_moves = True
    ranges: ClassVar[Callable[..., list[Range]]]

    def infer(self, x: Operand, *others: Operand) -> TensorSpec:
        return TensorSpec([taken.length for taken in self.ranges(x, *others)], x.dtype)

    def formulas(self, out: TensorSpec, x: Operand, *others: Operand) -> Callable[[Index], Scalar]:
        ranges = self.ranges(x, *others)
        return lambda at: x[_index_in(ranges, at)]


class _StridedSlicing(Slicing):
    slice_mode: Literal["end", "size"] = "end"

    def ranges_on(self, x: Operand, axes: Sequence[int], bounds: Sequence[tuple[Any, ...]]) -> list[Range]:
        ranges = _whole(x)
        for axis, (begin, end, stride) in zip(axes, bounds, strict=False):
            if self.slice_mode == "size":
                ranges[axis] = _range_of_size(x.shape[axis], begin, end)
                continue
            if end is None and stride is not None:  # going backwards, TVM then stops short of the first element
                end = select(stride < 0, 0, _FAR)
            ranges[axis] = _range_to_end(x.shape[axis], begin, end, stride)
        return ranges

    def by_numpy(self, x: Array, axes: Sequence[int], *vectors: Sequence[int | None]) -> Array:
        for axis, (begin, end, stride) in zip(axes, zip_longest(*vectors), strict=False):
            x = np.moveaxis(x, axis, 0)
            if self.slice_mode == "size":
                x = x[begin:][: None if end is None or end < 0 else end]
            else:
                x = x[begin : 0 if end is None and (stride or 1) < 0 else end : stride]
            x = np.moveaxis(x, 0, axis)
        return x

    def added(self, gradient: Term, axes: Sequence[int], begin: Sequence[Any], strides: Sequence[Any]) -> tuple[Added]:
        return (added_to_slice(gradient, axes, begin, strides if self.slice_mode == "end" else ()),)


@operator(relay="strided_slice(data, begin, end, strides=None, axes=None, slice_mode='end')")
class StridedSlice(_StridedSlicing):
    """Slices as Python does. In the mode "size", `end` holds lengths, -1 takes the rest and every stride is 1."""

    begin: tuple[int | None, ...]
    end: tuple[int | None, ...]
    strides: Ints | None = None
    axes: Ints | None = None

    def ranges(self, x: Operand) -> list[Range]:
        bounds = list(zip_longest(self.begin, self.end, self.strides or ()))
        if self.axes is None:
            require(len(bounds) <= x.rank, "a slice of {} axes does not fit rank {}", len(bounds), x.rank)
            return self.ranges_on(x, range(x.rank), bounds)
        lengths = {len(vector) for vector in (self.begin, self.end, self.strides, self.axes) if vector is not None}
        require(len(lengths) == 1, "`begin`, `end` and `strides` need an entry for each of the axes {}", self.axes)
        return self.ranges_on(x, axes_of(self.axes, x.rank), bounds)

    def reference(self, x: Array) -> Array:
        return self.by_numpy(x, self.axes or range(x.ndim), self.begin, self.end, self.strides or ())

    def with_attributes_as_operands(self) -> tuple[Any, ...] | None:
        axes = tuple(range(len(self.begin))) if self.axes is None else self.axes
        vectors = self.begin, self.end, self.strides or (1,) * len(axes)
        is_plain = all(len(vector) == len(axes) and None not in vector for vector in vectors)
        if self.slice_mode != "end" or not is_plain:
            return None
        return SymbolicSlice(axes=axes), *[[clamp(bound or 0, -_FAR, _FAR) for bound in each] for each in vectors]

    def in_relax(self, use: Usage, x: Expr) -> Expr | None:
        axes = list(range(len(self.begin)) if self.axes is None else axes_of(self.axes, use.rank_of(x)))
        if self.slice_mode != "end" or not axes or len(self.end) != len(axes):
            return None
        sizes, strides = use.shape_of(x), list(self.strides or ()) + [1] * len(axes)
        cuts = zip(axes, map(slice, self.begin, self.end, strides), strict=False)
        ranges = [range(sizes[axis] or 0)[cut] for axis, cut in cuts]
        if not all(each and each.step > 0 for each in ranges):  # an axis of unknown size may be empty too
            return None
        bounds = [[getattr(each, part) for each in ranges] for part in ("start", "stop", "step")]
        return use.call("strided_slice", x, axes, *bounds)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Added]:
        strides = self.strides or ()
        axes = range(max(len(self.begin), len(self.end), len(strides))) if self.axes is None else self.axes
        return self.added(gradient, axes, self.begin, strides)


@operator(relay="dyn.strided_slice", relax="dynamic_strided_slice(x, begin, end, strides)")
class DynamicStridedSlice(_StridedSlicing):
    ignored_attributes = ("begin", "end", "strides", "axes")

    def ranges(self, x: Operand, begin: Operand, end: Operand, strides: Operand) -> list[Range]:
        return self.ranges_on(x, range(x.rank), _bounds_in(x, begin, end, strides))

    def reference(self, x: Array, begin: Array, end: Array, strides: Array) -> Array:
        return self.by_numpy(x, range(x.ndim), listed(begin), listed(end), listed(strides))

    def pullback(self, gradient: Term, result: Term, x: Term, begin: Term, end: Term, strides: Term) -> tuple[Added]:
        return self.added(gradient, range(x.rank), integer_terms(begin), integer_terms(strides))


@operator(relax="strided_slice(x, axes, begin, end, strides=None, assume_inbound=False)")
class SymbolicSlice(_StridedSlicing):
    """Slices as Python does, whatever `assume_inbound` says. The bounds may be symbolic."""

    axes: Ints
    assume_inbound: bool = False

    def restore_arguments(self, written: dict[str, Any]) -> dict[str, Any]:
        return {name: plain(written[name]) for name in ("begin", "end", "strides") if name in written}

    def ranges(self, x: Operand, *vectors: tuple[Operand, ...]) -> list[Range]:
        fit = all(len(vector) == len(self.axes) for vector in vectors)
        require(fit, "`begin`, `end` and `strides` need an entry for each of the axes {}", self.axes)
        begin, end, strides, *_ = *map(sizes_of, vectors), (1,) * len(self.axes)
        return self.ranges_on(x, axes_of(self.axes, x.rank), list(zip(begin, end, strides, strict=True)))

    def reference(self, x: Array, begin: Sizes, end: Sizes, strides: Sizes = ()) -> Array:
        return self.by_numpy(x, self.axes, *[[int(size) for size in vector] for vector in (begin, end, strides)])

    def in_relay(self, use: Usage, x: Expr, begin: Scalars, end: Scalars, strides: Scalars | None = None) -> Expr:
        bounds = {"begin": begin, "end": end, "strides": strides or [index(1)] * len(begin)}
        if None not in (known := {name: use.numbers(each) for name, each in bounds.items()}).values():
            return use.call("strided_slice", x, axes=self.axes, **known)
        rank, vectors = use.rank_of(x), []
        for given, whole in zip(bounds.values(), (0, MAX_ELEMENTS, 1), strict=True):
            by_axis = {axis % rank: bound for axis, bound in zip(self.axes, given, strict=True)}
            vectors.append(use.vector([by_axis.get(axis) or index(whole) for axis in range(rank)]))
        return use.call("dyn.strided_slice", x, *vectors)

    def pullback(self, gradient: Term, result: Term, x: Term, *shapes: Any) -> tuple[Added]:
        begin, _, strides, *_ = *[integer_terms(call("relax.shape_to_tensor", shape)) for shape in shapes], ()
        return self.added(gradient, self.axes, begin, strides)


@operator(relay="slice_like(data, shape_like, axes=None)")
class SliceLike(Slicing):
    """Cuts `axes` down to their sizes in `like`. None is every axis that both operands have."""

    axes: Ints | None = None

    def ranges(self, x: Operand, like: Operand) -> list[Range]:
        require(self.axes != (), "`axes` must not be empty")
        ranges = _whole(x)
        for axis in axes_of(self.axes or range(min(x.rank, like.rank)), x.rank):
            size = like.shape[axis_of(axis, like.rank)]
            require(size <= x.shape[axis], "the shape {} is larger than {} on axis {}", like.shape, x.shape, axis)
            ranges[axis] = Range(0, size)
        return ranges

    def reference(self, x: Array, like: Array) -> Array:
        cut = [axis % x.ndim for axis in self.axes] if self.axes else range(like.ndim)
        return x[tuple(slice(like.shape[axis] if axis in cut else None) for axis in range(x.ndim))]

    def pullback(self, gradient: Term, result: Term, x: Term, like: Term) -> tuple[Added]:
        return (added_to_slice(gradient, range(x.rank), [0] * x.rank, ()),)


@operator(relay="reverse(data, axis)", relax="flip(data, axis)")
class Reverse(Slicing):
    """None is every axis."""

    axis: BoxedInt | None = None

    def ranges(self, x: Operand) -> list[Range]:
        axes = range(x.rank) if self.axis is None else [axis_of(self.axis, x.rank)]
        return [Range(size - 1, size, -1) if axis in axes else Range(0, size) for axis, size in enumerate(x.shape)]

    def reference(self, x: Array) -> Array:
        return np.flip(x, self.axis)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (call("reverse", gradient, axis=self.axis),)


@operator(
    relay="reverse_sequence(data, seq_lengths, seq_axis=1, batch_axis=0)",
    relax="reverse_sequence(data, seq_lengths, seq_axis=1, batch_axis=0)",
)
class ReverseSequence(Operator):
    """Reverses the start of each sequence of a batch. A length beyond the axis stands for all of it."""

    seq_axis: BoxedInt = 1
    batch_axis: BoxedInt = 0

    def infer(self, x: Operand, lengths: Operand) -> TensorSpec:
        _, batch_axis = axes_of((self.seq_axis, self.batch_axis), x.rank)
        require_rank(lengths, 1, "the lengths")
        require_dtype(lengths, INTEGERS)
        count, batch = lengths.shape[0], x.shape[batch_axis]
        require(equal(count, batch), "there are {} lengths for a batch of {}", count, batch)
        return x

    def reference(self, x: Array, lengths: Array) -> Array:
        result = x.copy()
        sequences = np.moveaxis(result, (self.batch_axis, self.seq_axis), (0, 1))
        for sequence, length in zip(sequences, listed(lengths), strict=True):
            start = sequence[: max(length, 0)]
            start[...] = start[::-1].copy()
        return result

    def element(self, at: Index, x: Operand, lengths: Operand) -> Scalar:
        axis = self.seq_axis % x.rank
        length = minimum(cast(lengths[at[self.batch_axis]], "int64"), x.shape[axis])
        return x[replaced(at, axis, select(at[axis] < length, length - 1 - at[axis], at[axis]))]

    def pullback(self, gradient: Term, result: Term, x: Term, lengths: Term) -> tuple[Term]:
        return (call("reverse_sequence", gradient, lengths, **self.attributes),)


@operator(relay="strided_set(data, v, begin: number, end: number, strides: number = (1,))")
class StridedSet(Operator):
    """A copy of the tensor in which a slice is replaced by `values`."""

    starts_with_first = True

    def ranges(self, x: Operand, *vectors: Operand) -> list[Range]:
        sliced = [_range_to_end(size, *bounds) for size, bounds in zip(x.shape, _bounds_in(x, *vectors), strict=False)]
        return sliced + _whole(x)[len(sliced) :]

    def infer(self, x: Operand, values: Operand, *vectors: Operand) -> TensorSpec:
        common_shape(tuple(taken.length for taken in self.ranges(x, *vectors)), values.shape)
        return TensorSpec(x.shape, common_dtype(x, values))

    def reference(self, x: Array, values: Array, begin: Array, end: Array, strides: Array) -> Array:
        result = x.copy()
        result[tuple(slice(*bounds) for bounds in zip_longest(listed(begin), listed(end), listed(strides)))] = values
        return result

    def compute(self, out: Stored, x: Operand, values: Operand, *vectors: Operand) -> None:
        ranges = self.ranges(x, *vectors)
        start_with(out, x)
        with grid(values.shape) as at:
            out[_index_in(ranges, at)] = values[at]

    def pullback(self, gradient: Term, result: Term, x: Term, values: Term, *vectors: Term) -> tuple[Term, Term]:
        bounds = self.bounds_as_vectors(gradient, *vectors)
        by_values = call("dyn.strided_slice", gradient, *bounds)
        return call("strided_set", gradient, zeros(values.sizes, x.dtype), *bounds), by_values

    def bounds_as_vectors(self, x: Term, *vectors: Term) -> Sequence[Term]:
        """With every end given, since `dyn.strided_slice` has another default for it."""
        begin, end, strides = vectors
        ends, steps = integer_terms(end), integer_terms(strides)
        ends += [call("sign", step) * _FAR for step in steps[len(ends) :]]
        return begin, call("stack", ends) if ends else end, strides


@operator(relax="slice_scatter(input_tensor, src, start: number, end: number, step: number, axis=0)")
class SliceScatter(StridedSet):
    """A copy of the tensor in which a slice along `axis` is replaced by `src`."""

    axis: int = 0

    def ranges(self, x: Operand, *vectors: Operand) -> list[Range]:
        axis = axis_of(self.axis, x.rank)
        start, end, step = (sole_number(bound, "each bound") for bound in vectors)
        return list(replaced(_whole(x), axis, _range_to_end(x.shape[axis], start, end, step)))

    def reference(self, x: Array, values: Array, begin: Array, end: Array, strides: Array) -> Array:
        result, bounds = x.copy(), [index_array(bound).item() for bound in (begin, end, strides)]
        result[replaced([slice(None)] * x.ndim, self.axis % x.ndim, slice(*bounds))] = values
        return result

    def bounds_as_vectors(self, x: Term, *vectors: Term) -> Sequence[Term]:
        pairs, axis = zip((0, _FAR, 1), vectors, strict=True), self.axis % x.rank
        return [call("stack", [*[number(whole)] * axis, bound.reshaped([]).cast(INDEX)]) for whole, bound in pairs]


@operator(relay="add_to_slice")
class AddToSlice(Operator):
    """A copy of the tensor with `values` added to a slice, which has a begin and a stride on each of `axes`.

    A begin is read as in Python, and the shape of `values` gives the lengths.
    """

    starts_with_first = True
    axes: Ints

    def _ranges(self, x: Operand, begin: _Scalars, strides: _Scalars) -> list[Range]:
        ranges = _whole(x)
        for axis, start, stride in zip(axes_of(self.axes, x.rank), sizes_of(begin), sizes_of(strides), strict=True):
            ranges[axis] = _range_to_end(x.shape[axis], start, None, stride)
        return ranges

    def infer(self, x: Operand, values: Operand, begin: _Scalars, strides: _Scalars) -> TensorSpec:
        require(len(begin) == len(strides) == len(self.axes), "each of the axes {} needs its two bounds", self.axes)
        require(all((each.rank, each.dtype) == (0, INDEX) for each in begin + strides), "an int64 scalar is needed")
        require_dtype(x, FLOATS)
        require_rank(values, x.rank, "the values")
        axes, room = axes_of(self.axes, x.rank), [taken.length for taken in self._ranges(x, begin, strides)]
        pairs = enumerate(zip(values.shape, room, strict=True))
        fits = all_of(size <= most if axis in axes else equal(size, most) for axis, (size, most) in pairs)
        require(fits, "values of shape {} do not fit a slice of shape {}", values.shape, tuple(room))
        return TensorSpec(x.shape, common_dtype(x, values))

    def reference(self, x: Array, values: Array, begin: tuple[Array, ...], strides: tuple[Array, ...]) -> Array:
        result, key = x.copy(), [slice(None)] * x.ndim
        for axis, start, stride in zip(self.axes, begin, strides, strict=True):
            key[axis] = slice(int(start), None, int(stride))
        result[..., *key][..., *map(slice, values.shape)] += values
        return result

    def compute(self, out: Stored, x: Operand, values: Operand, begin: _Scalars, strides: _Scalars) -> None:
        ranges = self._ranges(x, begin, strides)
        start_with(out, x)
        for last in by_unit_stride(ranges[-1].stride if ranges else 1):
            own = [*ranges[:-1], *[taken._replace(stride=last) for taken in ranges[-1:]]]
            with grid(values.shape) as at:
                add_to(out, _index_in(own, at), values[at])

    def pullback(self, gradient: Term, result: Term, x: Term, values: Term, *bounds: Any) -> tuple[Term, Term]:
        part = gradient
        for axis, start, stride in zip(axes_of(self.axes, x.rank), *bounds, strict=True):
            size, low = x.sizes[axis], default_begin(stride)
            first = call("minimum", call("maximum", start + size.only_if(start < 0), low), size + low)
            part = call("py.slice", part, first, values.sizes[axis], stride, axis=axis)
        return gradient, part


def by_unit_stride(stride: Dim) -> Iterator[Dim]:
    """Write the caller's loops twice if the stride may be 1, since only then do they vectorise."""
    if isinstance(stride, int):
        yield stride
        return
    with when(equal(stride, 1)):
        yield 1
    with when(not_equal(stride, 1)):
        yield stride


def add_to(out: Stored, at: Index, value: Scalar) -> None:
    wide = working_dtype(out.dtype)
    out[at] = cast(cast(out[at], wide) + cast(value, wide), out.dtype)
