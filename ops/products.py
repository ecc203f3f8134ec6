"""Matrix products."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from ..ir.dtypes import NUMBERS
from ..ir.loop_builder import Operand, Stored, TensorSpec, Variable, grid, let, loop, require
from ..ir.operator import Operator
from ..ir.scalar import Dim, Scalar, accumulate, cast, equal
from .attributes import BoxedInt, DType
from .conversion import cast_array
from .registry import operator
from .rules import Array, common_dtype, require_dtype, require_rank, working_dtype

_COLUMNS_AT_ONCE = 4  # dot products that share each load of the left row


def dot_products(
    left: Callable[[Dim], Scalar], right: Callable[[Dim, Dim], Scalar], columns: Dim, depth: Dim, dtype: str
) -> Iterator[tuple[Dim, Scalar]]:
    """Write the sums of `left(k) * right(column, k)`. Yields each column and its sum where it is to be stored."""
    wide = working_dtype(dtype)
    grouped = let(columns // _COLUMNS_AT_ONCE)
    for width, start, stop in ((_COLUMNS_AT_ONCE, 0, grouped), (1, grouped * _COLUMNS_AT_ONCE, columns)):
        with loop(stop, start) as group:
            totals = [(group * width + offset, Variable(0, wide)) for offset in range(width)]
            with loop(depth) as k:
                shared = let(cast(cast(left(k), dtype), wide))
                for column, total in totals:
                    total.value = accumulate(total.value, shared, cast(cast(right(column, k), dtype), wide))
            for column, total in totals:
                yield column, cast(total.value, dtype)


def matmul_arrays(a: Array, b: Array, dtype: str) -> Array:
    """The reference product, with both operands first cast to the result's dtype."""
    wide = "float64" if np.dtype(dtype).kind == "f" else working_dtype(dtype)
    return np.matmul(cast_array(a, dtype).astype(wide), cast_array(b, dtype).astype(wide)).astype(dtype)


@operator(relay="nn.dense")
class Dense(Operator):
    """`x` times the transpose of `weight`."""

    units: BoxedInt | None = None
    out_dtype: DType | None = None

    def infer(self, x: Operand, weight: Operand) -> TensorSpec:
        require(x.rank >= 1, "the data must have rank 1 or more")
        require_rank(weight, 2, "the weight")
        require_dtype(x, NUMBERS)
        units, depth = weight.shape
        require(equal(x.shape[-1], depth), "data of shape {} does not fit a weight of shape {}", x.shape, weight.shape)
        if self.units is not None:
            require(equal(units, self.units), "units is {}, but the weight has shape {}", self.units, weight.shape)
            units = self.units
        return TensorSpec((*x.shape[:-1], units), self.out_dtype or common_dtype(x, weight))

    def deduce(self, x: Operand | None, weight: Operand | None) -> dict[int, TensorSpec]:
        return {1: TensorSpec((self.units, x.shape[-1]), x.dtype)} if x and x.rank and self.units else {}

    def reference(self, x: Array, weight: Array) -> Array:
        return matmul_arrays(x, weight.T, self.out_dtype or x.dtype.name)

    def compute(self, out: Stored, x: Operand, weight: Operand) -> None:
        with grid(x.shape[:-1]) as row:
            sums = dot_products(lambda k: x[*row, k], lambda j, k: weight[j, k], out.shape[-1], x.shape[-1], out.dtype)
            for column, total in sums:
                out[*row, column] = total
