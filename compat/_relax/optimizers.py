"""The optimisers of `relax.training`. Each writes a function from parameters, gradients and state to the next two."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from ...ir.dtypes import FLOATS, INDEX
from ...ir.types import TensorType, TupleType
from .._core.namespaces import namespace, offered
from .._core.values import NDArray, array
from .builder import BlockBuilder
from .expressions import Var, view

_OPTIMIZER = "relax.training.optimizer"
relax: Any = namespace("relax")


def filled_like(var: Var, fill: Callable[[Any], np.ndarray]) -> NDArray:
    type = var._node.type
    if not all(isinstance(size, int) for size in type.shape):
        raise ValueError(f"`{var.name_hint}` needs a static shape to get a first value")
    return array(np.asarray(fill(type.shape)).astype(type.dtype))


def dataflow_function(name: str, params: Sequence[Var], write: Callable[..., Any]) -> Any:
    """`write` gives the result as an expression of the parameters, or a list of them."""
    builder = BlockBuilder()
    with builder.function(name, list(params)):
        with builder.dataflow():
            made = write(*params)
            result = tuple(map(builder.emit_output, made)) if isinstance(made, list) else builder.emit_output(made)
        builder.emit_func_output(result)
    return builder.get()[name]


@offered(_OPTIMIZER)
class Optimizer:
    """The state is the number of steps, `_scalar_count` ones, and `_slot_count` times a zero for each parameter."""

    _scalar_count = _slot_count = 0
    lr = weight_decay = 0.0

    def __init__(self, name: str) -> None:
        self.name = name
        self.param_list: Any = None
        self.state: Any = None
        self.dtype: Any = None

    def init(self, params: Any) -> Self:
        params = list(params) if isinstance(params, list | tuple) else [params]
        types: list[Any] = [each._node.type if isinstance(each, Var) else None for each in params]
        if not all(isinstance(type, TensorType) and type.dtype in FLOATS for type in types):
            raise ValueError("an optimiser takes variables that are tensors of floats")
        if len({type.dtype for type in types}) != 1 or len(set(params)) < len(params):
            raise ValueError("an optimiser's parameters must be distinct, and have one dtype")
        self.param_list, self.dtype = params, types[0].dtype
        scalars = [array(np.ones((), self.dtype)) for _ in range(self._scalar_count)]
        slots = [filled_like(each, np.zeros) for each in params * self._slot_count]
        self.state = (array(np.zeros((), INDEX)), *scalars, *slots)
        return self

    def get_function(self) -> Any:
        if self.state is None:
            raise RuntimeError("call the optimiser's `init` before `get_function`")
        params = TupleType(tuple(each._node.type for each in self.param_list))
        state = TupleType(tuple(TensorType(each.shape, str(each.dtype)) for each in self.state))
        types = {"params": params, "gradients": params, "optim_states": state}
        return dataflow_function(self.name, [Var(name, view(type)) for name, type in types.items()], self._step)

    def _step(self, params: Any, gradients: Any, state: Any) -> list[Any]:
        count, first = len(self.param_list), 1 + self._scalar_count
        scalars, moved, slots = self._next_scalars(*[state[at] for at in range(1, first)]), [], []
        for at in range(count):
            gradient = (
                gradients[at] + self._times(self.weight_decay, params[at]) if self.weight_decay else gradients[at]
            )
            own = [state[first + slot * count + at] for slot in range(self._slot_count)]
            direction, *kept = self._direction(gradient, *scalars, *own)
            moved.append(params[at] - self._times(self.lr, direction))
            slots.append(kept)
        by_slot = [each for kind in zip(*slots, strict=True) for each in kind]
        return [relax.Tuple(moved), relax.Tuple([state[0] + relax.const(1, INDEX), *scalars, *by_slot])]

    def _times(self, factor: float, x: Any) -> Any:
        return x if factor == 1 else relax.const(factor, self.dtype) * x

    def _next_scalars(self, *scalars: Any) -> Sequence[Any]:
        return scalars

    def _direction(self, gradient: Any, *state: Any) -> Sequence[Any]:
        """What the parameter moves against, and then its new slots."""
        raise NotImplementedError


@offered(_OPTIMIZER)
class SGD(Optimizer):
    def __init__(self, lr: float, weight_decay: float = 0) -> None:
        super().__init__("SGD")
        self.lr, self.weight_decay = float(lr), float(weight_decay)

    def _direction(self, gradient: Any, *state: Any) -> Sequence[Any]:
        return [gradient]


@offered(_OPTIMIZER)
class MomentumSGD(Optimizer):
    _slot_count = 1

    def __init__(
        self, lr: float, momentum: float, dampening: float = 0, weight_decay: float = 0, nesterov: bool = False
    ) -> None:
        super().__init__("MomentumSGD")
        self.lr, self.momentum, self.dampening, self.weight_decay = map(float, (lr, momentum, dampening, weight_decay))
        self.nesterov = nesterov

    def _direction(self, gradient: Any, *state: Any) -> Sequence[Any]:
        velocity = self._times(self.momentum, state[0]) + self._times(1 - self.dampening, gradient)
        return gradient + self._times(self.momentum, velocity) if self.nesterov else velocity, velocity


@offered(_OPTIMIZER)
class Adam(Optimizer):
    """Its scalars are the powers of the betas, and its slots the running means of the gradient and of its square."""

    _scalar_count = _slot_count = 2

    def __init__(
        self, lr: float, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8, weight_decay: float = 0
    ) -> None:
        super().__init__("Adam")
        self.lr, self.beta1, self.beta2, self.eps, self.weight_decay = map(float, (lr, *betas, eps, weight_decay))

    def _next_scalars(self, *scalars: Any) -> Sequence[Any]:
        return list(map(self._times, (self.beta1, self.beta2), scalars))

    def _direction(self, gradient: Any, *state: Any) -> Sequence[Any]:
        moments = zip((self.beta1, self.beta2), state[2:], (gradient, gradient * gradient), strict=True)
        means = [self._times(beta, old) + self._times(1 - beta, new) for beta, old, new in moments]
        first, second = (mean / (relax.const(1, self.dtype) - power) for mean, power in zip(means, state, strict=False))
        return first / (relax.op.sqrt(second) + relax.const(self.eps, self.dtype)), *means
