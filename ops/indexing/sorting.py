"""Operators that sort. Equal elements keep their order in either direction, and NaN is above every number."""

from __future__ import annotations

from functools import partial
from typing import Any, Literal

import numpy as np

from ...ir.dtypes import INDEX, INTEGERS
from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, allocate, grid, let, loop, require, when
from ...ir.operator import Operator
from ...ir.scalar import Dim, Scalar, cast, equal, minimum, not_equal, select
from ...ir.vectors import vector_unit
from ..application import tensors_of
from ..attributes import BoxedInt, DType
from ..derivatives import Added, Term, call, counting, is_flat, zeros
from ..indices import index_array, require_countable, sole_number, unflattened
from ..literals import plain
from ..reductions.reduction import OverAxes
from ..registry import operator
from ..rules import Array, axis_of, replaced, require_rank
from .sorter import Sorter, ValueSorter, sorter_for


class _Sorting(Operator):
    """Gives the first values in the order along `axis`, their indices, or both."""

    axis: int = -1
    is_ascend: bool = True
    dtype: DType | None = None

    @classmethod
    def complete_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        """These two parameters are the opposite of `is_ascend`."""
        return {name: not flag for name in ("descending", "largest") if (flag := plain(given.get(name))) in (0, 1)}

    def restore_arguments(self, written: dict[str, Any]) -> dict[str, Any]:
        return self.complete_arguments(written)

    def outputs(self) -> str:
        raise NotImplementedError

    def _chosen(self, values: Any, indices: Any) -> Any:
        return {"values": values, "indices": indices, "both": (values, indices)}[self.outputs()]

    def specs(self, x: Operand, k: Dim, is_upper_bound: bool = False) -> Any:
        """A `k` below 1 asks for the whole axis."""
        axis = axis_of(self.axis, x.rank)
        length, dtype = x.shape[axis], self.dtype or "int32"
        if not is_upper_bound and (not isinstance(k, int) or k > 0):
            require(k <= length, "`k` is {}, but the axis has a size of {}", k, length)
        if self.outputs() != "values":
            require_countable(length - 1, dtype)
        shape = replaced(x.shape, axis, let(select(k < 1, length, minimum(k, length) if is_upper_bound else k)))
        return self._chosen(TensorSpec(shape, x.dtype), TensorSpec(shape, dtype))

    def by_numpy(self, x: Array, k: int) -> Any:
        rows = np.moveaxis(x, self.axis, -1)
        if self.is_ascend:
            order = np.argsort(rows, kind="stable")
        else:
            order = rows.shape[-1] - 1 - np.argsort(rows[..., ::-1], kind="stable")[..., ::-1]
        order = np.moveaxis(order[..., :k] if k > 0 else order, -1, self.axis)
        return self._chosen(np.take_along_axis(x, order, self.axis), order.astype(self.dtype or "int32"))

    def compute(self, out: Stored | tuple[Stored, ...], x: Operand, *_k: Operand) -> None:
        results, axis = out if isinstance(out, tuple) else (out,), self.axis % x.rank
        wanted, sorter = results[0].shape[axis], sorter_for(x.shape[axis], x.dtype)
        with grid(replaced(x.shape, axis, 1)) as row:
            sorter.sort(lambda position: x[replaced(row, axis, position)], wanted, ascending=self.is_ascend)
            with loop(wanted) as place:
                at, position = replaced(row, axis, place), sorter.position(place)
                if self.outputs() != "indices":
                    results[0][at] = x[replaced(row, axis, position)]
                if self.outputs() != "values":
                    results[-1][at] = cast(position, results[-1].dtype)

    def pullback(self, gradient: Any, result: Any, x: Term, *k: Term) -> tuple[Added | None]:
        if self.outputs() == "indices":
            return (None,)
        if self.outputs() == "both" and result[1].dtype in INTEGERS:
            return (_added_along(self.axis, result[1], gradient[0]),)
        return (_added_along(self.axis, self.order(x, *k), tensors_of(gradient)[0]),)

    def order(self, x: Term, *k: Term) -> Term:
        return call("argsort", x, axis=self.axis, is_ascend=self.is_ascend, dtype=INDEX)


def _added_along(axis: int, indices: Term, gradient: Term) -> Added:
    return Added(lambda total: call("scatter_add", total, indices, gradient, axis=axis))


class _WholeSorting(_Sorting):
    def infer(self, x: Operand) -> Any:
        return self.specs(x, 0)

    def reference(self, x: Array) -> Any:
        return self.by_numpy(x, 0)


@operator(relay="sort(data, axis=-1, is_ascend=1)", relax="sort(x, axis=-1, descending: is_ascend = False)")
class Sort(_WholeSorting):
    """NaN is above every number. `dtype` is that of indices, so it must be None."""

    def outputs(self) -> str:
        return "values"

    def infer(self, x: Operand) -> TensorSpec:
        require(self.dtype is None, "`dtype` is for indices, which only `argsort` gives")
        return super().infer(x)

    def compute(self, out: Any, x: Operand, *_k: Operand) -> None:
        if (unit := vector_unit()) is None:
            return super().compute(out, x)
        axis = self.axis % x.rank
        sorter = ValueSorter(x.shape[axis], x.dtype, unit, self.is_ascend)
        with grid(replaced(x.shape, axis, 1)) as row:
            at = partial(replaced, row, axis)
            sorter.sort(lambda position: x[at(position)], lambda place, value: out.__setitem__(at(place), value))


@operator(
    relay="argsort(data, axis=-1, is_ascend=1, dtype='int32')",
    relax="argsort(data, axis=-1, descending: is_ascend = False, dtype='int32')",
)
class Argsort(_WholeSorting):
    """The indices that sort an axis, as `dtype` or else int32. Equal elements keep their order."""

    pullback = is_flat  # type: ignore[assignment]

    def outputs(self) -> str:
        return "indices"


class _Top(_Sorting):
    is_ascend: bool = False
    ret_type: Literal["both", "values", "indices"] = "both"

    def outputs(self) -> str:
        return self.ret_type

    def order(self, x: Term, *k: Term) -> Term:
        return call(self.relay_name, x, *k, **self.attributes | {"ret_type": "indices", "dtype": INDEX})


@operator(relay="topk(data, k=1, axis=-1, ret_type='both', is_ascend=False, dtype='int32')")
class TopK(_Top):
    """The `k` largest elements along an axis, or with `is_ascend` the smallest. A `k` below 1 gives them all."""

    k: BoxedInt

    def infer(self, x: Operand) -> Any:
        return self.specs(x, self.k)

    def reference(self, x: Array) -> Any:
        return self.by_numpy(x, self.k)


@operator(relax="topk(data, k=1, axis=-1, ret_type='both', largest: is_ascend = True, dtype='int32')")
class TopAtMostK(TopK):
    """The `k` largest or smallest elements along an axis. A `k` below 1 or beyond the axis gives them all."""

    def infer(self, x: Operand) -> Any:
        return self.specs(x, self.k, is_upper_bound=True)


@operator(relay="dyn.topk")
class DynamicTopK(_Top):
    """`topk` with `k` as an operand."""

    ignored_attributes = ("k",)

    def infer(self, x: Operand, k: Operand) -> Any:
        return self.specs(x, sole_number(k, "`k`"))

    def reference(self, x: Array, k: Array) -> Any:
        return self.by_numpy(x, index_array(k).item())


@operator(relax="median(x, axis=None, keepdims=False)")
class Median(OverAxes):
    """The lower of two middle elements. Along one axis it gives the values and their int64 indices."""

    def infer(self, x: Operand) -> Any:
        require(
            self.axis is None or len(self.axes(x.rank)) == 1, "a median is of one axis or of all, not {}", self.axis
        )
        require(self.count(x) > 0, "there are no elements to choose from in shape {}", x.shape)
        values = super().infer(x)
        return values if self.axis is None else (values, TensorSpec(values.shape, INDEX))

    def reference(self, x: Array) -> Any:
        shape = self.kept(x.shape, 1)
        rows = x.ravel() if self.axis is None else np.moveaxis(x, self.axes(x.ndim), [-1])
        middle = np.argsort(rows, kind="stable")[..., [(rows.shape[-1] - 1) // 2]]
        values = np.take_along_axis(rows, middle, -1).reshape(shape)
        return values if self.axis is None else (values, middle.astype(INDEX).reshape(shape))

    def compute(self, out: Any, x: Operand) -> None:
        values, *indices = tensors_of(out)
        sizes, count = [x.shape[axis] for axis in self.axes(x.rank)], let(self.count(x))
        sorter, middle = sorter_for(count, x.dtype), let((count - 1) // 2)
        with grid(values.shape) as at:

            def read(position: Dim) -> Scalar:
                return x[self.merged(at, unflattened(position, sizes), x.rank)]

            sorter.sort(read, middle + 1)
            values[at] = read(position := sorter.position(middle))
            for index in indices:
                index[at] = position

    def pullback(self, gradient: Any, result: Any, x: Term) -> tuple[Term | Added]:
        if self.axis is None:
            flat = call("relax.flatten", x)
            position = call("relax.median", flat, axis=0)[1]
            by_flat = call("py.with_item", zeros(flat.sizes, x.dtype), [position], gradient.reshaped([]))
            return (by_flat.reshaped(x.sizes),)
        axes = self.axes(x.rank)
        indices, values = (each.with_axes(() if self.keepdims else axes) for each in (result[1], gradient[0]))
        return (_added_along(axes[0], indices, values),)


@operator(relay="unique(data, is_sorted: sorted = True, return_counts=False)")
class Unique(Operator):
    """Gives (values, their first indices, each element's value's index, how many values[, counts]), padded with 0.

    Unless `sorted`, the values are in the order of their first appearance. Each NaN is a value of its own.
    """

    sorted: bool = True
    return_counts: bool = False

    def infer(self, x: Operand) -> tuple[TensorSpec, ...]:
        require_rank(x, 1, "the data")
        require_countable(x.size, "int32")
        integers = TensorSpec(x.shape, "int32")
        return (x, integers, integers, TensorSpec((1,), "int32"), *[integers] * self.return_counts)

    def reference(self, x: Array) -> tuple[Array, ...]:
        _, firsts, inverse, counts = np.unique(x, True, True, True, equal_nan=False)
        if not self.sorted:
            order = np.argsort(firsts)
            firsts, inverse, counts = firsts[order], np.argsort(order)[inverse], counts[order]
        padding = (0, x.size - firsts.size)
        integers = [np.pad(firsts, padding), inverse, [firsts.size], *[np.pad(counts, padding)] * self.return_counts]
        return (np.pad(x[firsts], padding), *[np.array(each, "int32") for each in integers])

    def compute(self, out: tuple[Stored, ...], x: Operand) -> None:
        values, firsts, inverse, total, *counts = out
        for padded in (values, firsts, *counts):
            with loop(x.size) as slot:
                padded[slot] = 0
        sorter, found = sorter_for(x.size, x.dtype), Variable(0)
        sorter.sort(x.__getitem__, x.size)
        first_equal = _first_equals(x, sorter)
        with loop(x.size) as place:
            position = sorter.position(place) if self.sorted else place
            with when(equal(first_equal[position], position)):
                values[found.value], firsts[found.value] = x[position], cast(position, "int32")
                inverse[position] = cast(found.value, "int32")
                found.value += 1
            inverse[position] = inverse[first_equal[position]]
            for count in counts:
                count[cast(inverse[position], INDEX)] += 1
        total[0] = cast(found.value, "int32")

    def pullback(self, gradient: Any, result: Any, x: Term) -> tuple[Added]:
        """A value's gradient goes to its first appearance."""
        return (_added_along(0, result[1], gradient[0].only_if(counting(x.dims[0]) < result[3].cast(INDEX))),)


def _first_equals(x: Operand, sorter: Sorter) -> Stored:
    """For each element, the position of the first that equals it. The sort is stable, so that one leads its run."""
    first_equal, leader = allocate(x.shape, INDEX), Variable(0)
    with loop(x.size) as place:
        position = sorter.position(place)
        leader.value = select(equal(place, 0) | not_equal(x[position], x[leader.value]), position, leader.value)
        first_equal[position] = leader.value
    return first_equal
