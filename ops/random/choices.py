"""Choose among weights by where a number falls in their running sum."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...ir.dtypes import FLOATS, INTEGERS, working_dtype
from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, allocate, let, loop, require, when, while_
from ...ir.operator import Operator
from ...ir.scalar import Dim, Scalar, cast, equal, minimum, not_equal, select
from ..attributes import DType
from ..indices import as_index, in_bounds, require_countable, require_in_bounds, require_indices
from ..registry import operator
from ..rules import Array, common_shape, require_dtype, require_rank


def write_running_sum(sums: Stored, weight: Callable[[Dim], Scalar]) -> Scalar:
    """Gives the total. Each element is the highest sum so far, so they rise whatever the weights are."""
    total, highest = Variable(0, sums.dtype), Variable(-np.inf, sums.dtype)
    with loop(sums.size) as at:
        total.value += weight(at)
        highest.value = select(total.value > highest.value, total.value, highest.value)
        sums[at] = highest.value
    return let(total.value)


def first_above(sums: Stored, level: Scalar) -> Scalar:
    """The position of the first of these rising numbers that passes `level`, or else their count."""
    low, high, level = Variable(0), Variable(sums.size), let(level)
    with while_(low.value < high.value):
        middle = let((low.value + high.value) // 2)
        passes = let(sums[middle] > level)
        low.value, high.value = select(passes, low.value, middle + 1), select(passes, middle, high.value)
    return let(low.value)


def first_above_array(sums: Array, levels: Array) -> Array:
    """For each level in a row of `levels`, among the same row of `sums`."""
    passes = sums[..., np.newaxis, :] > levels[..., np.newaxis]
    return np.where(passes.any(-1), passes.argmax(-1), sums.shape[-1])


@operator(relax="multinomial_from_uniform(prob, uniform_sample, sample_indices, dtype='int64')")
class ChoiceByUniform(Operator):
    """For each sample, the first position where the running sum of its row of `prob` passes it, or else the last.

    The samples, their rows' numbers and the result are columns.
    """

    dtype: DType = "int64"

    def infer(self, prob: Operand, samples: Operand, rows: Operand) -> TensorSpec:
        require_dtype(prob, FLOATS)
        require_dtype(samples, FLOATS)
        require_indices(rows)
        for operand, role in ((prob, "the probabilities"), (samples, "the samples"), (rows, "the indices")):
            require_rank(operand, 2, role)
        count, width = common_shape(samples.shape, rows.shape)
        require(equal(width, 1), "the samples must be a column, but their shape is {}", samples.shape)
        require(prob.shape[1] > 0, "the shape {} has no probabilities to choose among", prob.shape)
        require(self.dtype in INTEGERS, "`dtype` must be an integer dtype, not {}", self.dtype)
        require_countable(prob.shape[1] - 1, self.dtype)
        return TensorSpec((count, 1), self.dtype)

    def reference(self, prob: Array, samples: Array, rows: Array) -> Array:
        wide = working_dtype(prob.dtype.name)
        sums = prob.astype(wide).cumsum(1)[in_bounds(rows[:, 0], len(prob), may_be_negative=False)]
        return np.minimum(first_above_array(sums, samples.astype(wide)), prob.shape[1] - 1).astype(self.dtype)

    def compute(self, out: Stored, prob: Operand, samples: Operand, rows: Operand) -> None:
        require_in_bounds(rows, prob.shape[0], may_be_negative=False)
        sums, summed = allocate([select(out.size > 0, prob.shape[1], 0)], working_dtype(prob.dtype)), Variable(-1)
        with loop(out.shape[0]) as sample:
            with when(not_equal(row := as_index(rows[sample, 0]), summed.value)):
                write_running_sum(sums, lambda at: cast(prob[row, at], sums.dtype))
                summed.value = row
            chosen = first_above(sums, cast(samples[sample, 0], sums.dtype))
            out[sample, 0] = cast(minimum(chosen, sums.size - 1), out.dtype)
