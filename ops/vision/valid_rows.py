"""Detections as rows of a class, a score and a box, and the operators that move the valid ones to the front."""

from __future__ import annotations

import numpy as np

from ...ir.dtypes import FLOATS, working_dtype
from ...ir.expr import Expr
from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, loop, require, when
from ...ir.operator import Operator
from ...ir.scalar import Scalar, cast, const
from ..registry import operator
from ..rules import Array, require_dtype, require_rank, working
from ..usage import Usage
from .pieces import fill, number_in, require_numbers, widened_array


class OnRows(Operator):
    """The data is (images, rows, columns). An `id_index` of -1 says that no column has the class."""

    id_index: int = 0
    score_index: int = 1

    def require_rows(self, data: Operand) -> None:
        require_rank(data, 3, "the data")
        require_dtype(data, FLOATS)
        for name, column, least in (("score_index", self.score_index, 0), ("id_index", self.id_index, -1)):
            fits = column >= least and data.shape[2] > column
            require(fits, "{} is {}, but a row has {} columns", name, column, data.shape[2])


class _ValidCounts(OnRows):
    def infer(self, data: Operand, *threshold: Operand) -> tuple[TensorSpec, ...]:
        self.require_rows(data)
        for bound in threshold:
            require_numbers(score_threshold=bound)
        return (
            TensorSpec(data.shape[:1], "int32"),
            TensorSpec(data.shape, data.dtype),
            TensorSpec(data.shape[:2], "int32"),
        )

    def valid_arrays(self, data: Array, least: Array) -> tuple[Array, ...]:
        if not data.size:  # a row may be too long to list its columns
            return np.zeros(data.shape[:1], "int32"), data, np.zeros(data.shape[:2], "int32")
        wide = widened_array(data)
        is_valid = wide[..., self.score_index] > least.astype(wide.dtype).reshape(())
        is_valid &= self.id_index < 0 or wide[..., self.id_index] >= 0
        order = np.argsort(~is_valid, 1, kind="stable")
        stays, rows = np.take_along_axis(is_valid, order, 1), np.take_along_axis(data, order[..., None], 1)
        rows[~stays] = -1
        return is_valid.sum(1, "int32"), rows, np.where(stays, order, -1).astype("int32")

    def write_valid(self, out: tuple[Stored, ...], data: Operand, least: Scalar) -> None:
        counts, rows, numbers = out
        fill(rows, -1)
        fill(numbers, -1)
        with loop(data.shape[0]) as image:
            count = Variable(0)
            with loop(data.shape[1]) as row:
                has_class = self.id_index < 0 or working(data[image, row, self.id_index]) >= 0
                with when((working(data[image, row, self.score_index]) > least) & has_class):
                    with loop(data.shape[2]) as column:
                        rows[image, count.value, column] = data[image, row, column]
                    numbers[image, count.value] = cast(row, "int32")
                    count.value += 1
            counts[image] = cast(count.value, "int32")


@operator(relay="vision.get_valid_counts")
class ValidCounts(_ValidCounts):
    """For each image: how many rows score above the threshold and have no negative class, those, and their numbers.

    -1s follow them. The attribute `score_threshold` is of older TVMs, and goes before the operand.
    """

    score_threshold: float | None = None

    def infer(self, data: Operand, *threshold: Operand) -> tuple[TensorSpec, ...]:
        require(bool(threshold) or self.score_threshold is not None, "it needs a score threshold")
        return super().infer(data, *threshold)

    def reference(self, data: Array, threshold: Array | None = None) -> tuple[Array, ...]:
        least = threshold if self.score_threshold is None else np.array(self.score_threshold, data.dtype)
        return self.valid_arrays(data, np.asarray(least))

    def compute(self, out: tuple[Stored, ...], data: Operand, *threshold: Operand) -> None:
        if self.score_threshold is None:
            return self.write_valid(out, data, number_in(threshold[0], working_dtype(data.dtype)))
        self.write_valid(out, data, working(const(self.score_threshold, data.dtype)))

    def in_relax(self, use: Usage, data: Expr, *threshold: Expr) -> Expr | None:
        least = use.number(threshold[0]) if self.score_threshold is None else self.score_threshold
        if least is None or working_dtype(dtype := use.type_of(data).dtype) != dtype:
            return None
        return use.call("vision.get_valid_counts", data, float(least), self.id_index, self.score_index)


@operator(relax="vision.get_valid_counts(data, score_threshold=..., id_index=0, score_index=1)")
class RelaxValidCounts(_ValidCounts):
    """For each image: how many rows score above the threshold and have no negative class, those, and their numbers.

    -1s follow them.
    """

    score_threshold: float = 0.0

    def reference(self, data: Array) -> tuple[Array, ...]:
        return self.valid_arrays(data, np.array(self.score_threshold, data.dtype))

    def compute(self, out: tuple[Stored, ...], data: Operand) -> None:
        self.write_valid(out, data, working(const(self.score_threshold, data.dtype)))

    def in_relay(self, use: Usage, data: Expr) -> Expr:
        return use.call("vision.get_valid_counts", data, **self.attributes_named(*self.defaults))
