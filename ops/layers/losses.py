"""Loss functions."""

from __future__ import annotations

from typing import Literal

import numpy as np

from ...ir.dtypes import FLOATS, INDEX, SIGNED
from ...ir.loop_builder import Operand, ScalarOperand, Stored, TensorSpec, Variable, grid, let, require, when
from ...ir.operator import Operator
from ...ir.scalar import Scalar, accumulate, all_of, as_dim, cast, const, equal, not_equal, primitive
from ..derivatives import Term, call, number
from ..registry import operator
from ..rules import Array, common_dtype, common_shape, replaced, require_dtype, require_rank, working
from ..views import View, with_unit_axis
from .axis_terms import positions, summed_onto, widened

NO_SUCH_CLASS = "the target {} is not one of {} classes"


@operator(relay="nn.nll_loss(predictions, targets, weights, reduction='mean', ignore_index=-100)")
class NllLoss(Operator):
    """`-predictions[n, target, ...] * weights[target]`. The mean divides by the sum of the weights used."""

    reduction: Literal["mean", "sum", "none"] = "mean"
    ignore_index: int = -100

    def infer(self, predictions: Operand, targets: Operand, weights: Operand) -> TensorSpec:
        require_dtype(predictions, FLOATS)
        require(targets.dtype in SIGNED, "the targets must be signed integers, not {}", targets.dtype)
        require_rank(predictions, targets.rank + 1, "the predictions")
        require_rank(weights, 1, "the weights")
        axis = min(targets.rank, 1)
        pairs = zip(replaced(predictions.shape, axis), targets.shape, strict=True)
        message = "the {} of shape {} do not fit predictions of shape {}"
        require(all_of(equal(a, b) for a, b in pairs), message, "targets", targets.shape, predictions.shape)
        require(equal(weights.shape[0], predictions.shape[axis]), message, "weights", weights.shape, predictions.shape)
        return TensorSpec(targets.shape if self.reduction == "none" else (), common_dtype(predictions, weights))

    def reference(self, predictions: Array, targets: Array, weights: Array) -> Array:
        counted = targets.astype("int64") != self.ignore_index
        classes = targets[counted].astype("int64")
        for stray in classes[(classes < 0) | (classes >= len(weights))]:
            require(False, NO_SUCH_CLASS, int(stray), len(weights))
        rows = np.moveaxis(predictions, min(targets.ndim, 1), -1)[counted]
        used, losses = weights[classes].astype("float64"), np.zeros(targets.shape)
        losses[counted] = -rows[np.arange(len(classes)), classes] * used
        results = {"none": losses, "sum": losses.sum(), "mean": losses.sum() / used.sum()}
        return results[self.reduction].astype(predictions.dtype)

    def compute(self, out: Stored, predictions: Operand, targets: Operand, weights: Operand) -> None:
        total, total_weight, classes = Variable(0.0), Variable(0.0), weights.shape[0]
        with grid(targets.shape) as at:
            target, loss = let(as_dim(targets[at])), Variable(0.0)
            with when(not_equal(target, self.ignore_index)):
                require((target >= 0) & (target < classes), NO_SUCH_CLASS, target, classes)
                weight = let(cast(weights[target], "float64"))
                loss.value = -cast(predictions[*at[:1], target, *at[1:]], "float64") * weight
                total_weight.value += weight
            total.value += loss.value
            if self.reduction == "none":
                out[at] = cast(loss.value, out.dtype)
        if self.reduction != "none":
            out[()] = cast(total.value if self.reduction == "sum" else total.value / total_weight.value, out.dtype)

    def pullback(
        self, gradient: Term, result: Term, predictions: Term, targets: Term, weights: Term | None = None
    ) -> tuple[Term | None, ...]:
        axis, share, targets = min(targets.rank, 1), -widened(gradient), targets.cast(INDEX)
        counts = call("not_equal", targets, number(self.ignore_index))
        used = number(1, share.dtype) if weights is None else call("take", widened(weights), targets, mode="clip")
        if self.reduction == "mean":
            share = share / call("sum", used.only_if(counts))
        chosen = call("expand_dims", call("where", counts, targets, number(-1)), axis=axis)
        is_target = positions(predictions, axis).equals(chosen)

        def by_class(x: Term) -> Term:
            return call("expand_dims", x, axis=axis) if x.rank else x

        scores = widened(predictions) + widened(result) if self.reduction == "mean" else widened(predictions)
        of_weights = summed_onto((by_class(share) * scores).only_if(is_target), [axis])
        return by_class(share * used).only_if(is_target).cast(result.dtype), None, of_weights.cast(result.dtype)


@operator(relax="nn.nll_loss(predictions, targets, weights=None, reduction='mean', ignore_index=-100)")
class NllLossOfAnyWeights(NllLoss):
    """`-predictions[n, target, ...] * weights[target]`, where the weights are 1 unless given."""

    def weights_or_ones(self, predictions: Operand, weights: Operand | None) -> Operand:
        ones = View(ScalarOperand(const(1, predictions.dtype)), predictions.shape[:2][-1:], lambda at: ())
        return weights or ones

    def infer(self, predictions: Operand, targets: Operand, weights: Operand | None = None) -> TensorSpec:
        return super().infer(predictions, targets, self.weights_or_ones(predictions, weights))

    def reference(self, predictions: Array, targets: Array, weights: Array | None = None) -> Array:
        return super().reference(
            predictions, targets, np.broadcast_to(1.0, predictions.shape[:2][-1]) if weights is None else weights
        )

    def compute(self, out: Stored, predictions: Operand, targets: Operand, weights: Operand | None = None) -> None:
        super().compute(out, predictions, targets, self.weights_or_ones(predictions, weights))


@operator(relay="nn.cross_entropy_with_logits(predictions, targets)")
class CrossEntropyWithLogits(Operator):
    """`-sum(x * targets)` over the number of rows: `x` holds logarithms of probabilities."""

    reads_once = True

    def infer(self, x: Operand, targets: Operand) -> TensorSpec:
        require_dtype(x, FLOATS)
        require_rank(x, 2, "the predictions")
        common_shape(x.shape, targets.shape)
        return TensorSpec((), common_dtype(x, targets))

    def reference(self, x: Array, targets: Array) -> Array:
        return (-np.sum(x.astype("float64") * targets) / len(x)).astype(targets.dtype)

    def logarithm(self, x: Scalar) -> Scalar:
        return x

    def compute(self, out: Stored, x: Operand, targets: Operand) -> None:
        total = Variable(0.0)
        with grid(x.shape) as at:
            logarithm = self.logarithm(working(x[at]))
            total.value = accumulate(total.value, cast(logarithm, "float64"), cast(targets[at], "float64"))
        out[()] = cast(-total.value / cast(x.shape[0], "float64"), out.dtype)

    def pullback(self, gradient: Term, result: Term, x: Term, targets: Term) -> tuple[Term, Term]:
        share = -gradient / x.sizes[0].cast(x.dtype) if x.rank > 1 else -gradient
        return share * targets, share * x


@operator(relay="nn.cross_entropy(predictions, targets)")
class CrossEntropy(CrossEntropyWithLogits):
    """`-sum(log(x) * targets)` over the number of rows."""

    def reference(self, x: Array, targets: Array) -> Array:
        return super().reference(np.log(x.astype("float64")), targets)

    def logarithm(self, x: Scalar) -> Scalar:
        return primitive("log", x)

    def pullback(self, gradient: Term, result: Term, x: Term, targets: Term) -> tuple[Term, Term]:
        of_logarithms, of_targets = super().pullback(gradient, result, call("log", x), targets)
        return of_logarithms / x, of_targets


@operator(relax="nn.cross_entropy_with_logits(predictions, labels)")
class CrossEntropyOfAnyRank(CrossEntropyWithLogits):
    """`-sum(predictions * labels)`, divided by the first size unless they are vectors."""

    def infer(self, x: Operand, targets: Operand) -> TensorSpec:
        require_dtype(x, FLOATS)
        common_shape(x.shape, targets.shape)
        return TensorSpec((), common_dtype(x, targets))

    def reference(self, x: Array, targets: Array) -> Array:
        return super().reference(*np.atleast_2d(x, targets))

    def compute(self, out: Stored, x: Operand, targets: Operand) -> None:
        super().compute(out, *[each if each.rank > 1 else with_unit_axis(each, 0) for each in (x, targets)])
