"""The losses of `relax.training`. Called with variables or their types, each writes a function of those."""

from __future__ import annotations

from typing import Any

from .._core.namespaces import offered
from .expressions import Var
from .optimizers import dataflow_function, relax

_LOSS = "relax.training.loss"


@offered(_LOSS)
class Loss:
    def __init__(self, loss_name: str, num_backbone_outputs: int, reduction: str = "mean") -> None:
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f'`reduction` must be "mean", "sum" or "none", not {reduction!r}')
        self._loss_name, self.num_backbone_outputs, self._reduction = loss_name, num_backbone_outputs, reduction

    def __call__(self, predictions: Any, targets: Any, weights: Any = None) -> Any:
        given = {"predictions": predictions, "targets": targets} | ({} if weights is None else {"weights": weights})
        params = [Var(x.name_hint, x.struct_info) if isinstance(x, Var) else Var(name, x) for name, x in given.items()]
        return dataflow_function(self._loss_name, params, self._value)

    def _value(self, *params: Any) -> Any:
        raise NotImplementedError

    def _with_reduction(self, losses: Any) -> Any:
        return losses if self._reduction == "none" else getattr(relax.op, self._reduction)(losses)


@offered(_LOSS)
class L1Loss(Loss):
    def __init__(self, reduction: str = "mean") -> None:
        super().__init__("l1_loss", 1, reduction)

    def _value(self, *params: Any) -> Any:
        return self._with_reduction(relax.op.abs(relax.op.subtract(*params)))


@offered(_LOSS)
class MSELoss(Loss):
    def __init__(self, reduction: str = "mean") -> None:
        super().__init__("mse_loss", 1, reduction)

    def _value(self, *params: Any) -> Any:
        errors = relax.op.subtract(*params)
        return self._with_reduction(errors * errors)


@offered(_LOSS)
class CrossEntropyLoss(Loss):
    """The predictions are logits, and each target is the number of a class."""

    _name = "cross_entropy_loss"

    def __init__(self, reduction: str = "mean", ignore_index: int = -100) -> None:
        super().__init__(self._name, 1, reduction)
        self.ignore_index = ignore_index

    def _value(self, *params: Any) -> Any:
        logits, *others = params
        logs = relax.op.nn.log_softmax(logits)
        return relax.op.nn.nll_loss(logs, *others, reduction=self._reduction, ignore_index=self.ignore_index)


@offered(_LOSS)
class CategoricalCrossEntropyLoss(CrossEntropyLoss):
    """The targets are one-hot. As in TVM, a mean is over all elements, unless a class is ignored."""

    _name = "categorical_cross_entropy_loss"

    def _value(self, *params: Any) -> Any:
        logits, targets, *weights = params
        if self.ignore_index >= 0:
            return super()._value(logits, relax.op.argmax(targets, axis=1), *weights)
        losses = -relax.op.nn.log_softmax(logits) * targets.astype(logits.struct_info.dtype)
        return self._with_reduction(losses * weights[0] if weights else losses)
