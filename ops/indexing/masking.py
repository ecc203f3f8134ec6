"""Operators that choose each element by comparing its position with something."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...ir.dtypes import FLOATS
from ...ir.expr import Expr
from ...ir.loop_builder import Operand, Stored, TensorSpec, grid, let, loop, require, start_with
from ...ir.operator import Operator
from ...ir.scalar import Dim, Index, Scalar, all_of, as_scalar, cast, const, equal, maximum, minimum, select
from ..attributes import DType
from ..derivatives import Term, call, counting, is_flat, number, zeros
from ..indices import as_index, index_array, size_in, sole_number
from ..registry import operator
from ..rules import Array, axis_of, cast_array, common_dim, common_dtype, replaced, require_rank
from ..usage import Usage, renamed
from .gathering import summed_by_source


def _comparable(position: Dim, value: Scalar) -> tuple[Scalar, Scalar]:
    """A position and an element in one dtype, in which they compare as the numbers do."""
    if value.dtype in FLOATS:
        return cast(position, "float64"), cast(value, "float64")
    return as_scalar(position), as_scalar(as_index(value))


class _OneHot(Operator):
    axis: int = -1
    dtype: DType | None = None

    def spec(self, indices: Operand, on: Operand, off: Operand, depth: Dim) -> TensorSpec:
        require_rank(on, 0, "the value for on")
        require_rank(off, 0, "the value for off")
        require(depth >= 0, "the depth must not be negative, but is {}", depth)
        axis = axis_of(self.axis, indices.rank + 1)
        return TensorSpec((*indices.shape[:axis], depth, *indices.shape[axis:]), self.dtype or common_dtype(on, off))

    def by_numpy(self, indices: Array, on: Array, off: Array, depth: int) -> Array:
        is_hot = np.moveaxis(np.equal.outer(indices, np.arange(depth)), -1, self.axis)
        dtype = self.dtype or on.dtype.name
        return np.where(is_hot, cast_array(on, dtype), cast_array(off, dtype))

    def element(self, at: Index, indices: Operand, on: Operand, off: Operand, *_depth: Operand) -> Scalar:
        axis, dtype = self.axis % len(at), self.dtype or on.dtype
        is_hot = equal(*_comparable(at[axis], indices[replaced(at, axis)]))
        return select(is_hot, cast(on[()], dtype), cast(off[()], dtype))

    def pullback(self, gradient: Term, result: Term, indices: Term, on: Term, off: Term, *depth: Term) -> Any:
        marks = number(1, "bool"), number(0, "bool")
        is_hot = call(self.name, indices, *marks, *depth, **self.attributes | {"dtype": "bool"})
        by_on, by_off = (call("sum", gradient.only_if(each)) for each in (is_hot, call("logical_not", is_hot)))
        return None, by_on.cast(on.dtype), by_off.cast(off.dtype)


@operator(
    relay="one_hot(indices, on_value, off_value, depth, axis, dtype)",
    relax="one_hot(indices, on_value: number, off_value: number, depth, axis=-1)",
)
class OneHot(_OneHot):
    """A new axis of `depth` values, of which the one at the index is on. An index out of bounds leaves all off."""

    depth: int = 1

    def infer(self, indices: Operand, on: Operand, off: Operand) -> TensorSpec:
        return self.spec(indices, on, off, self.depth)

    def reference(self, indices: Array, on: Array, off: Array) -> Array:
        return self.by_numpy(indices, on, off, self.depth)


@operator(relay="dyn.one_hot")
class DynamicOneHot(_OneHot):
    """`one_hot` with the depth as an operand."""

    ignored_attributes = ("depth",)

    def infer(self, indices: Operand, on: Operand, off: Operand, depth: Operand) -> TensorSpec:
        return self.spec(indices, on, off, sole_number(depth, "the depth"))

    def reference(self, indices: Array, on: Array, off: Array, depth: Array) -> Array:
        return self.by_numpy(indices, on, off, index_array(depth).item())


@operator(relay="sequence_mask(data, valid_length, mask_value=0, axis=0)")
class SequenceMask(Operator):
    """Masks each sequence from its length on. Sequences run along `axis`, and the other of axes 0 and 1 lists them."""

    mask_value: float = 0.0
    axis: int = 0

    def infer(self, x: Operand, lengths: Operand) -> TensorSpec:
        require(self.axis in (0, 1), "the axis must be 0 or 1, not {}", self.axis)
        require(x.rank >= 2, "the data must have at least two axes, but its shape is {}", x.shape)
        require_rank(lengths, 1, "the lengths")
        count = x.shape[1 - self.axis]
        common_dim(count, lengths.size, "there are {} sequences, but {} lengths", count, lengths.size)
        return x

    def reference(self, x: Array, lengths: Array) -> Array:
        result, is_past = x.copy(), np.greater_equal.outer(np.arange(x.shape[self.axis]), lengths)
        result[is_past.T if self.axis else is_past] = cast_array(np.array(self.mask_value), x.dtype.name)
        return result

    def element(self, at: Index, x: Operand, lengths: Operand) -> Scalar:
        step, length = _comparable(at[self.axis], lengths[at[1 - self.axis]])
        return select(step >= length, cast(const(self.mask_value, "float64"), x.dtype), x[at])

    def pullback(self, gradient: Term, result: Term, x: Term, lengths: Term) -> tuple[Term]:
        return (call("sequence_mask", gradient, lengths, axis=self.axis),)


def _matrix_sizes(x: TensorSpec) -> tuple[Dim, Dim]:
    require(x.rank >= 2, "the data must hold matrices, but its shape is {}", x.shape)
    return x.shape[-2], x.shape[-1]


@operator(relay="trilu(data, k: number, upper=True)")
class Trilu(Operator):
    """Keeps diagonal `k` of each matrix and what is above it (`upper`) or below it. The rest is zero."""

    upper: bool = True
    in_relay = renamed("trilu")  # for `tril` and `triu`

    def infer(self, x: Operand, k: Operand) -> TensorSpec:
        _matrix_sizes(x)
        require_rank(k, 0, "`k`")
        return x

    def reference(self, x: Array, k: Array) -> Array:
        diagonal = int(np.clip(index_array(k), -x.shape[-2] - 1, x.shape[-1] + 1))
        return np.triu(x, diagonal) if self.upper else np.tril(x, diagonal)

    def element(self, at: Index, x: Operand, k: Operand) -> Scalar:
        diagonal, edge = at[-1] - at[-2], as_index(k[()])
        return select(diagonal >= edge if self.upper else diagonal <= edge, x[at], const(0, x.dtype))

    def in_relax(self, use: Usage, x: Expr, k: Expr) -> Expr | None:
        return None if use.number(k) is None else use.call("triu" if self.upper else "tril", x, use.number(k))

    def pullback(self, gradient: Term, result: Term, x: Term, k: Term) -> tuple[Term]:
        return (call("trilu", gradient, k, upper=self.upper),)


@operator(relax="tril(x, k: number = 0)")
class Tril(Trilu):
    """Keeps diagonal `k` of each matrix and what is below it."""

    upper = False


@operator(relax="triu(x, k: number = 0)")
class Triu(Trilu):
    """Keeps diagonal `k` of each matrix and what is above it."""


class _Diagonal(Operator):
    """Ones on diagonal `k`, which is the last operand, and zeros elsewhere."""

    pullback = is_flat

    def by_numpy(self, rows: int, columns: int, k: Array, dtype: Any) -> Array:
        return np.eye(rows, columns, int(np.clip(index_array(k), -rows, columns)), dtype)

    def compute(self, out: Stored, *operands: Operand) -> None:
        k = as_index(operands[-1][()])
        with grid(out.shape) as at:
            out[at] = cast(equal(at[1] - at[0], k), out.dtype)


@operator(relax="eye(n: number, m: number = None, k: number = 0, dtype='float32')")
class Eye(_Diagonal):
    dtype: DType = "float32"

    @classmethod
    def complete_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"m": given["n"]} if given["m"] is None else {}

    def infer(self, rows: Operand, columns: Operand, k: Operand) -> TensorSpec:
        require_rank(k, 0, "`k`")
        return TensorSpec((size_in(rows, "`n`"), size_in(columns, "`m`")), self.dtype)

    def reference(self, rows: Array, columns: Array, k: Array) -> Array:
        return self.by_numpy(int(rows), int(columns), k, self.dtype)


@operator(relax="eye_like(x, k: number = 0, dtype=None)")
class EyeLike(_Diagonal):
    dtype: DType | None = None

    def infer(self, x: Operand, k: Operand) -> TensorSpec:
        require_rank(x, 2, "the operand")
        require_rank(k, 0, "`k`")
        return TensorSpec(x.shape, self.dtype or x.dtype)

    def reference(self, x: Array, k: Array) -> Array:
        return self.by_numpy(x.shape[0], x.shape[1], k, self.dtype or x.dtype)


@operator(relay="matrix_set_diag")
class MatrixSetDiag(Operator):
    """Replaces diagonals `k1` to `k2` of each matrix. They are given from `k2` down, padded to the longest."""

    starts_with_first = True
    k1: int = 0
    k2: int = 0
    super_diag_right_align: bool = True
    sub_diag_right_align: bool = False

    def infer(self, x: Operand, diagonals: Operand) -> TensorSpec:
        (rows, columns), low, high = _matrix_sizes(x), self.k1, self.k2
        require(low <= high, "`k1` must not exceed `k2`, but they are {} and {}", low, high)
        exist = (low >= 0 or rows + low > 0) & (high <= 0 or columns > high)
        require(exist, "a matrix of shape {} lacks some of the diagonals {} to {}", (rows, columns), low, high)
        longest = minimum(rows + min(high, 0), columns - max(low, 0))
        shape = (*x.shape[:-2], *[high - low + 1] * (low != high), longest)
        fits = diagonals.rank == len(shape) and all_of(map(equal, diagonals.shape, shape))
        require(fits, "the diagonals must have shape {}, not {}", shape, diagonals.shape)
        return TensorSpec(x.shape, common_dtype(x, diagonals))

    def reference(self, x: Array, diagonals: Array) -> Array:
        result = x.copy()
        for k in range(self.k1, self.k2 + 1):
            rows, columns = np.nonzero(np.eye(x.shape[-2], x.shape[-1], k, bool))
            padded = diagonals if self.k1 == self.k2 else diagonals[..., self.k2 - k, :]
            is_right = self.super_diag_right_align if k >= 0 else self.sub_diag_right_align
            start = padded.shape[-1] - len(rows) if is_right else 0
            result[..., rows, columns] = padded[..., start : start + len(rows)]
        return result

    def compute(self, out: Stored, x: Operand, diagonals: Operand) -> None:
        start_with(out, x)
        with grid(out.shape[:-2]) as matrix, loop(self.k2 - self.k1 + 1) as number:
            k = let(self.k2 - number)
            row, column = let(maximum(-k, 0)), let(maximum(k, 0))
            length = let(minimum(out.shape[-2] - row, out.shape[-1] - column))
            is_right = select(k >= 0, self.super_diag_right_align, self.sub_diag_right_align)
            padding = let(select(is_right, diagonals.shape[-1] - length, 0))
            source = matrix if self.k1 == self.k2 else (*matrix, number)
            with loop(length) as step:
                out[(*matrix, row + step, column + step)] = diagonals[(*source, padding + step)]

    def pullback(self, gradient: Term, result: Term, x: Term, diagonals: Term) -> tuple[Term, Term]:
        """The same operator on numbers from 1 shows where each element went."""
        count = math.prod(diagonals.dims)
        numbers = (counting(count) + 1).reshaped(diagonals.sizes)
        sources = call(self.name, zeros(x.sizes, numbers.dtype), numbers, **self.attributes)
        by_diagonals = summed_by_source(gradient, sources, count + 1).sliced(0, 1, count).reshaped(diagonals.sizes)
        return call(self.name, gradient, zeros(diagonals.sizes, x.dtype), **self.attributes), by_diagonals
