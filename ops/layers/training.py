"""Relax's `R.grad`: marks for differentiation, and gradients as operators. Those of the pools are in `images/`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, grid, let, require, when
from ...ir.operator import Operator
from ...ir.scalar import as_dim, cast, not_equal
from ..backward import Backward, clear
from ..derivatives import Refused, Term, is_flat
from ..indexing.gathering import TakeOrFill
from ..indices import as_index, require_indices, unflattened
from ..registry import operator
from ..rules import Array
from .losses import NO_SUCH_CLASS, NllLossOfAnyWeights


class _Mark(Operator):
    is_identity = True

    def infer(self, x: Operand) -> TensorSpec:
        return x

    def reference(self, x: Array) -> Array:
        return x

    def pullback(self, gradient: Term, result: Term, *operands: Term) -> tuple[Term | None, ...]:
        return (gradient,)


@operator(relax="grad.no_grad(input)")
class NoGrad(_Mark):
    """Gives its operand, and lets no gradient pass."""

    pullback = is_flat


@operator(relax="grad.start_checkpoint(input)")
class StartCheckpoint(_Mark):
    """Gives its operand. TVM computes what follows again for the gradient, but here it is kept."""


@operator(relax="grad.end_checkpoint(input)")
class EndCheckpoint(_Mark):
    """Gives its operand. It ends what `grad.start_checkpoint` starts."""


class _NllLossGradient(Backward):
    """The gradient of the predictions of `nn.nll_loss`, of which only the shape is used."""

    def reference(self, gradient: Array, predictions: Array, targets: Array, weights: Array | None = None) -> Array:
        each = NllLossOfAnyWeights(ignore_index=self.forward.ignore_index, reduction="none")
        used, axis = each.reference(-np.ones(predictions.shape), targets, weights), min(targets.ndim, 1)
        shares = -used * gradient.astype("float64") / (used.sum() if self.forward.reduction == "mean" else 1)
        classes = np.arange(predictions.shape[axis])
        is_target = (targets[..., None] == classes) & (classes != self.forward.ignore_index)
        return np.moveaxis(np.where(is_target, np.asarray(shares)[..., None], 0), -1, axis).astype(predictions.dtype)

    def compute(
        self, out: Stored, gradient: Operand, predictions: Operand, targets: Operand, weights: Operand | None = None
    ) -> None:
        loss, total = self.forward, Variable(0.0)
        used = loss.weights_or_ones(predictions, weights)
        with grid(targets.shape) as at, when(not_equal(target := let(as_dim(targets[at])), loss.ignore_index)):
            require((target >= 0) & (target < used.size), NO_SUCH_CLASS, target, used.size)
            total.value += cast(used[target], "float64")
        clear(out)
        with grid(targets.shape) as at, when(not_equal(target := let(as_dim(targets[at])), loss.ignore_index)):
            share = -cast(gradient[at[: gradient.rank]], "float64") * cast(used[target], "float64")
            out[*at[:1], target, *at[1:]] = cast(share / total.value if loss.reduction == "mean" else share, out.dtype)

    def pullback(self, outer: Term, result: Term, gradient: Term, predictions: Term, *others: Term) -> tuple[Any, ...]:
        return self.again(outer, *others), None, None, Refused("there is no rule for its weights")


class _TakeGradient(Backward):
    """The gradient of the data of `take`, of which only the shape is used. An index out of bounds fails."""

    def infer(self, gradient: Operand, *operands: Operand) -> TensorSpec:
        require_indices(operands[1])
        require(self.forward.mode == "fast" and not self.forward.batch_dims, "it has no attribute but `axis`")
        return super().infer(gradient, *operands)

    def reference(self, gradient: Array, x: Array, indices: Array) -> Array:
        total = np.zeros(x.size)
        np.add.at(total, self.forward.reference(np.arange(x.size).reshape(x.shape), indices), gradient)
        return total.reshape(x.shape).astype(x.dtype)

    def compute(self, out: Stored, gradient: Operand, x: Operand, indices: Operand) -> None:
        self.forward.check_indices(x, indices)
        clear(out)
        axis = (self.forward.axis or 0) % max(x.rank, 1)
        with grid(gradient.shape) as at:
            index: Any = let(as_index(indices[at[axis:][: indices.rank]]))
            is_flattened = self.forward.axis is None
            place = unflattened(index, x.shape) if is_flattened else (*at[:axis], index, *at[axis + indices.rank :])
            out[place] = cast(cast(out[place], "float64") + cast(gradient[at], "float64"), out.dtype)

    def pullback(self, outer: Term, result: Term, gradient: Term, x: Term, indices: Term) -> tuple[Term]:
        return (self.again(outer, indices),)


_NllLossGradient.declare(
    NllLossOfAnyWeights,
    relax="grad.nll_loss_backward(output_grad, predictions, targets, weights=None, reduction='mean',"
    " ignore_index=-100)",
)
_TakeGradient.declare(TakeOrFill, relax="grad.take_backward(output_grad, x, indices, axis=None)")
