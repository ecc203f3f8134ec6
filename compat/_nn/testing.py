"""`relax.testing.nn`: an older and smaller set of modules, which compute with Relax's own expressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any

from ...ir.types import TensorType
from .._core.namespaces import offered
from .._core.values import NDArray, empty
from .._relax.builder import BlockBuilder
from .._relax.expressions import Expr, Var
from .subroutines import SubroutineMixin
from .tensors import R, current_builder, sizes_of, tensor_type, wrong_type

testing = offered("relax.testing.nn")


@testing
def emit(expr: Any, name_hint: str = "") -> Var:
    return current_builder().emit(expr, name_hint)


@testing
def emit_te(func: Callable[..., Any], *args: Any, **named: Any) -> Var:
    return current_builder().emit_te(func, *args, **named)


class _Input(Var):
    def _declare(self, shape: Any, dtype: Any, name: str) -> None:
        builder = BlockBuilder.current()
        super().__init__(builder.get_unique_name(name) if builder else name, tensor_type(sizes_of(shape), dtype))


@testing
class Placeholder(_Input):
    def __init__(self, shape: Any, dtype: Any = "float32", name: str = "data") -> None:
        self._declare(shape, dtype, name)


@testing
class Parameter(_Input):
    def __init__(self, shape: Any, dtype: Any = "float32", name: str = "param") -> None:
        self._declare(shape, dtype, name)


@testing
def init_params(mod: Any) -> list[NDArray]:
    """Zeros for each parameter of `main` whose name does not start with `data`."""
    params = [param._node for param in mod["main"].params if not param.name_hint.startswith("data")]
    for param in params:
        if not isinstance(param.type, TensorType) or param.type.symbols or param.type.has_unknown_dim:
            raise wrong_type(f"the parameter `{param.name}` is no tensor of a fixed shape")
    return [empty(param.type.shape, param.type.dtype) for param in params]


# Modules


def _parameters_in(value: Any) -> list[Parameter]:
    if isinstance(value, dict | list | tuple):
        return [
            each for part in (value.values() if isinstance(value, dict) else value) for each in _parameters_in(part)
        ]
    return value.parameters() if isinstance(value, Module) else [value] if isinstance(value, Parameter) else []


@testing
class Module(SubroutineMixin):
    def parameters(self) -> list[Parameter]:
        return _parameters_in(vars(self))

    def forward(self, input: Any) -> Any:
        raise NotImplementedError(f"the module {type(self).__name__} has no method `forward`")

    def __call__(self, *args: Any, **named: Any) -> Any:
        return self.forward(*args, **named)


def _in_turn(functions: Sequence[Callable[[Any], Any]], value: Any) -> Any:
    return reduce(lambda result, function: function(result), functions, value)


@testing
class Sequential(Module):
    def __init__(self, *modules: Module) -> None:
        self.modules = modules

    def forward(self, input: Any) -> Any:
        return _in_turn(self.modules, input)


@testing
class ReLU(Module):
    def forward(self, input: Any) -> Var:
        return emit(R.nn.relu(input))


@testing
class LogSoftmax(Module):
    def forward(self, input: Any) -> Var:
        return emit(R.nn.log_softmax(input))


@testing
class Linear(Module):
    def __init__(self, in_features: Any, out_features: Any, bias: bool = True) -> None:
        self.in_features, self.out_features = in_features, out_features
        self.weight = Parameter((in_features, out_features), name="linear_weight")
        self.bias = Parameter((out_features,), name="linear_bias") if bias else None

    def forward(self, input: Any) -> Var:
        product = emit(R.matmul(input, self.weight))
        return product if self.bias is None else emit(R.add(product, self.bias))


# Checkpoints


def _between(start: Callable[[Any], Any], end: Callable[[Any], Any], func: Any, /, *args: Any, **named: Any) -> Any:
    def marked(mark: Callable[[Any], Any], value: Any) -> Any:
        return mark(value) if isinstance(value, Expr) else value

    result = func(*[marked(start, arg) for arg in args], **{key: marked(start, arg) for key, arg in named.items()})
    return [marked(end, part) for part in result] if isinstance(result, list | tuple) else marked(end, result)


def _bound(value: Any) -> Var:
    return value if isinstance(value, Var) else emit(value)


def _emit_mark(mark: Callable[[Any], Any], suffix: str, value: Any) -> Var:
    return emit(mark(var := _bound(value)), f"{var.name_hint}_{suffix}")


@testing
def checkpoint(func: Callable[..., Any], *args: Any, **named: Any) -> Any:
    return _between(R.grad.start_checkpoint, R.grad.end_checkpoint, func, *args, **named)


@testing
def emit_checkpoint(func: Callable[..., Any], *args: Any, **named: Any) -> Any:
    start, end = partial(_emit_mark, R.grad.start_checkpoint, "scp"), partial(_emit_mark, R.grad.end_checkpoint, "ecp")
    return _between(start, end, func, *args, **named)


@testing
def emit_checkpoint_sequential(
    functions: Sequence[Callable[[Any], Any]], segments: Any, input: Any, checkpoint_last: bool = False
) -> Var:
    """`segments` is their number, or the position at which each starts."""
    count = len(functions)
    starts = segments if isinstance(segments, list) else range(0, count, max(1, count // segments))
    for start, end in pairwise([*[each for each in starts if each < count], count]):
        segment = partial(_in_turn, functions[start:end])
        input = emit_checkpoint(segment, input) if end < count or checkpoint_last else segment(input)
    return _bound(input)
