"""`relax.transform.Gradient`, and `relax.training` but for its losses and optimisers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...base.errors import CompileError
from ...ir.expr import PrimValue
from ...ir.module import EMPTY_RELAX, Module
from ...ops.registry import RELAX_OPERATORS
from ...passes.gradients.adjoints import operand_gradients, with_adjoint
from ...passes.pipeline import CHECKING
from ...passes.requested.append_loss import append_loss
from .._core.modules import IRModule, Op
from .._core.namespaces import OFFERED, offered
from .._core.objects import blamed, here, refused, unwrapped
from .._core.passes import Pass, PassContext, PassInfo, core_pass
from .._core.values import NDArray, array
from .expressions import Var, const, view
from .optimizers import Optimizer, filled_like
from .transform import DecomposeOpsForInference

_MODEL, _WITH_LOSS, _ADJOINT, _OPTIMIZER = "backbone", "backbone_loss", "backbone_loss_adjoint", "optimizer"


@offered("relax.transform relax.transform.transform")
def Gradient(func_name: str, require_grads: Any = None, target_index: int = 0) -> Pass:
    wanted = [require_grads] if isinstance(require_grads, Var) else require_grads

    def add_adjoint(module: Module) -> Module:
        return with_adjoint(module, func_name, wanted and [unwrapped(var) for var in wanted], int(target_index))

    return core_pass("Gradient", add_adjoint, *CHECKING)


def primal_gradient(orig_var: Var, orig_call: Any, output_grad: Any, ctx: Any) -> list[Any]:
    """The attribute `FPrimalGradient` of every operator. As in TVM, a last operand that is a number has no entry."""
    apply, gradient = ctx.normalize(orig_call)._node, ctx.emit(output_grad)._node
    with blamed():
        found = operand_gradients(apply, unwrapped(orig_var), gradient, EMPTY_RELAX)
    count = len(found) - isinstance(apply.args[-1], PrimValue)
    return [view(each) if each else OFFERED["relax.op.grad"]["no_grad"](const(0.0)) for each in found[:count]]


Op.own_attributes["FPrimalGradient"] = {f"relax.{name}": primal_gradient for name in RELAX_OPERATORS}.get


@offered("relax.training relax.training.utils")
def AppendLoss(
    func_name: str, loss_function: Any, num_backbone_outputs: int = 1, new_func_name: str | None = None
) -> Pass:
    def add_joined(module: Module) -> Module:
        loss = IRModule({"loss": loss_function})._ir.functions["loss"]
        return append_loss(module, func_name, loss, num_backbone_outputs, new_func_name or f"{func_name}_loss")

    return core_pass("AppendLoss", add_joined, *CHECKING)


def _counts(module: IRModule) -> tuple[int, int, int]:
    """Of the model's inputs, parameters and states, which it takes in that order."""
    if _MODEL not in module:
        raise ValueError(f"the module has no function `{_MODEL}` to train")
    params, states = (module._written.attrs.get(key) for key in ("param_num", "state_num"))
    if not isinstance(params, int) or not isinstance(states, int):
        raise ValueError("the module needs the integer attributes `param_num` and `state_num`")
    if not 0 <= states <= states + params <= len(module[_MODEL].params):
        raise ValueError(f"`{_MODEL}` cannot take {params} parameters and {states} states")
    return len(module[_MODEL].params) - params - states, params, states


@offered("relax.training relax.training.setup_trainer")
class SetupTrainer(Pass):
    """Adds the loss, its adjoint and the optimiser, whose first state is attached to it as `optim_state`."""

    def __init__(self, loss: Any, optimizer: Optimizer, loss_args: Sequence[Any], legalize: bool = True) -> None:
        super().__init__(self.transform_module, PassInfo(0, "SetupTrainer"))
        self._loss, self._optimizer, self._loss_args = loss, optimizer, loss_args

    def transform_module(self, mod: IRModule, ctx: PassContext) -> IRModule:
        (inputs, count, states), outputs = _counts(mod), self._loss.num_backbone_outputs
        if states and len(getattr(mod[_MODEL].body.body, "fields", ())) != outputs + states:
            raise ValueError(f"`{_MODEL}` must give a tuple of {outputs} for the loss and then {states} new states")
        mod = DecomposeOpsForInference(_MODEL)(AppendLoss(_MODEL, self._loss(*self._loss_args), outputs)(mod))
        params = list(mod[_WITH_LOSS].params)[inputs : inputs + count]
        mod = Gradient(_WITH_LOSS, params)(mod)
        step = self._optimizer.init(params).get_function()
        mod[_OPTIMIZER] = step.with_attr({"global_symbol": _OPTIMIZER, "optim_state": self._optimizer.state})
        return mod.with_attr("input_num", inputs)


class UnsetError(CompileError, RuntimeError):
    pass


class _Values:
    """Of the parameters, or of the states."""

    def __init__(self, kind: str, variables: Sequence[Var]) -> None:
        self.variables, self._kind = variables, kind
        self.held: list[Any] = [None] * len(variables)

    def clear(self) -> None:
        self.held = [filled_like(var, np.zeros) for var in self.variables]

    def load(self, given: Any) -> None:
        names = [var.name_hint for var in self.variables]
        if not isinstance(given, Mapping) and len(given) != len(names):
            raise ValueError(f"the model has {len(names)} {self._kind}s, but {len(given)} are given")
        for key, value in given.items() if isinstance(given, Mapping) else enumerate(given):
            if isinstance(given, Mapping) and key not in names:
                raise ValueError(f"the model has no {self._kind} `{key}`")
            self.held[names.index(key) if key in names else key] = array(value)

    def by_name(self) -> dict[str, NDArray]:
        return {var.name_hint: value for var, value in zip(self.variables, self.held, strict=True)}

    def all(self) -> list[NDArray]:
        if lacking := [name for name, value in self.by_name().items() if value is None]:
            raise UnsetError(f"the {self._kind} `{lacking[0]}` has no value yet", here(), "load or initialise it")
        return self.held


def _xavier_uniform(shape: Sequence[int]) -> np.ndarray:
    bound = np.sqrt(6 / max(sum(shape), 1))
    return np.random.uniform(-bound, bound, shape)


@offered("relax.training relax.training.trainer")
class Trainer:
    def __init__(self, train_mod: IRModule, vm: Any, device: Any, zero_init_param_state: bool = True) -> None:
        if _OPTIMIZER not in train_mod or "optim_state" not in train_mod[_OPTIMIZER].attrs:
            raise refused("the module is not set up for training", "apply `SetupTrainer` to it")
        self.mod, self.vm, self.device = train_mod, vm, device
        self._input_count, count, _ = _counts(train_mod)
        trained = list(train_mod[_MODEL].params)[self._input_count :]
        self._params, self._states = _Values("parameter", trained[:count]), _Values("state", trained[count:])
        self._optim_state = tuple(train_mod[_OPTIMIZER].attrs["optim_state"])
        if zero_init_param_state:
            self.zero_init_params()
            self.zero_init_states()

    def xaiver_uniform_init_params(self) -> None:  # as TVM spells it
        self._params.held = [filled_like(var, _xavier_uniform) for var in self._params.variables]

    def zero_init_params(self) -> None:
        self._params.clear()

    def zero_init_states(self) -> None:
        self._states.clear()

    def load_params(self, params: Any) -> None:
        self._params.load(params)

    def load_states(self, states: Any) -> None:
        self._states.load(states)

    def export_params(self) -> dict[str, NDArray]:
        return self._params.by_name()

    def export_states(self) -> dict[str, NDArray]:
        return self._states.by_name()

    def _arguments(self, inputs: Sequence[Any]) -> list[NDArray]:
        if len(inputs) != self._input_count:
            raise ValueError(f"the model takes {self._input_count} inputs, but {len(inputs)} are given")
        return [*map(array, inputs), *self._params.all(), *self._states.all()]

    def predict(self, *input_instances: Any) -> Any:
        result = self.vm[_MODEL](*self._arguments(input_instances))
        if not self._states.held:
            return result
        outputs = list(result)[: -len(self._states.held)]
        return outputs[0] if len(outputs) == 1 else outputs

    def update(self, input_instances: Any, targets: Any) -> NDArray:
        """One step of the optimiser. Gives the loss before it."""
        inputs, targets = (each if isinstance(each, list | tuple) else [each] for each in (input_instances, targets))
        loss, gradients = self.vm[_ADJOINT](*self._arguments(inputs), *map(array, targets))
        if self._states.held:
            loss, *self._states.held = loss
        params, self._optim_state = self.vm[_OPTIMIZER](tuple(self._params.held), gradients, self._optim_state)
        self._params.held = list(params)
        return loss
