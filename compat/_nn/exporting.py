"""Run a model's methods on symbolic tensors, to write a Relax function for each.

A function takes the method's arguments, then the state of the effects, then the parameters. `num_input` counts all but
the parameters. If there is state, it gives `(result, state)`, and `_initialize_effect` gives the first.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from ...ir import expr
from ...ir.symbolic import Size, Symbol, substituted, symbols_in
from ...ir.types import ANY, ShapeType, TupleType, Type
from .._core.modules import IRModule
from .._core.namespaces import offered
from .._core.numbers import viewed
from .._core.objects import here, refused
from .._relax.builder import BlockBuilder
from .._relax.expressions import Constant, Expr, Var, view
from . import spec
from .effects import Effect, IOEffect
from .tensors import EXPORTS, NN, Object, Parameter, Tensor, sizes_of, tensor_type, wrong_type, wrong_value

INITIALIZE = "_initialize_effect"
_Named = Sequence[tuple[str, Any]]


@offered(f"{NN}.exporter")
class Exporter:
    def __init__(self, debug: bool, binds_data: bool = False) -> None:
        """With `binds_data` the parameters become constants, which the compiler can pack."""
        self.builder, self.io_effect = BlockBuilder(), IOEffect() if debug else None
        self._constant_of = cache(lambda param: Constant(param.data)) if binds_data else None

    @staticmethod
    def current() -> Exporter:
        if EXPORTS.innermost is None:
            raise refused("no model is being exported")
        return EXPORTS.innermost

    def build(self, spec: spec.ModuleSpec) -> tuple[IRModule, list[tuple[str, Parameter]], list[Any]]:
        """The last result lists the external modules, of which there are none."""
        params = list(spec.module.named_parameters())
        effects = [*([("", self.io_effect)] if self.io_effect else []), *spec.module._descendants(Effect)]
        if self._constant_of and (unset := [name for name, param in params if param.data is None]):
            raise wrong_value(f"these parameters have no data: {', '.join(unset)}")
        EXPORTS.stack.append(self)
        try:
            if effects:
                self._write_initialization(effects)
            for name, method in spec.methods.items():
                with _restoring([param for _, param in params]):
                    self._write_method(name, method, params, [] if method.effect_mode == "none" else effects)
        finally:
            EXPORTS.stack.pop()
        return self.builder.finalize(), params, []

    def _write_initialization(self, effects: _Named) -> None:
        with self.builder.function(INITIALIZE, []):
            with self.builder.dataflow():
                state = [var for name, effect in effects for var in effect.emit_init(name, self.builder)]
                result = self.builder.emit_output(self.builder.emit(state))
            self.builder.emit_func_output(result)

    def _write_method(self, name: str, method: spec.MethodSpec, params: _Named, effects: _Named) -> None:
        symbol_named = cache(Symbol)
        typed = zip(method.arg_names, method.arg_specs, strict=True)
        inputs = [_variable(each, given, symbol_named) for each, given in typed]
        states = [effect.create(each) for each, effect in effects]
        state = _Passed([var for own in states for var in own], method.effect_mode, "packed_effects")
        weights = _Passed(_variables(params), "none" if self._constant_of else method.param_mode, "packed_params")
        inputs_end = len(inputs) + len(state.params)
        with self.builder.function(name, [*inputs, *state.params, *weights.params], {"num_input": inputs_end}):
            with self.builder.dataflow():
                self._set_states(effects, states, state.opened(self.builder))
                values = weights.opened(self.builder)
                for _, param in params if self._constant_of or method.param_mode != "none" else ():
                    param._expr = self._constant_of(param) if self._constant_of else next(values)
                result = _result(method.call(list(map(self._argument, inputs, method.arg_specs))), name)
                final = [var for _, effect in effects for var in effect.finalize()]
                output = self.builder.emit_output([result, final] if final else result)
            self.builder.emit_func_output(output)

    def _set_states(self, effects: _Named, states: Sequence[Sequence[Var]], values: Iterator[Var]) -> None:
        for (_, effect), own in zip(effects, states, strict=True):
            effect.set_state([next(values) for _ in own])

    def _argument(self, var: Var, given: Any) -> Any:
        """What the method gets for a value of the function."""
        if isinstance(given, spec.Int):
            return viewed(var._node.type.sizes[0])
        if isinstance(given, spec.Tensor):
            return Tensor(_expr=var)
        if isinstance(given, spec.Object):
            return given.object_type(_expr=var, _name=var.name_hint)
        fields = [self.builder.emit(var[at], f"{given.name}_{at}") for at in range(len(given.elements))]
        return type(given.elements)(map(self._argument, fields, given.elements))


class _Passed:
    """Values that a function takes one by one, in one tuple, or not at all."""

    def __init__(self, variables: list[Var], mode: str, name: str) -> None:
        self._variables, self._is_packed = variables, mode == "packed"
        packed = [Var(name, TupleType(tuple(var._node.type for var in variables)))]
        self.params = packed if self._is_packed else variables if mode == "plain" else []

    def opened(self, builder: BlockBuilder) -> Iterator[Var]:
        for at, var in enumerate(self._variables):
            yield builder.emit(self.params[0][at], var.name_hint.replace(".", "_")) if self._is_packed else var


def _variable(name: str, given: Any, symbol_named: Callable[[str], Symbol]) -> Var:
    return view(expr.Var(name, _type_of(name, given, symbol_named), span=getattr(given, "_span", None) or here()))


def _type_of(name: str, given: Any, symbol_named: Callable[[str], Symbol]) -> Type:
    if isinstance(given, spec.Tensor):
        return tensor_type(sizes_of(given.shape, symbol_named), given.dtype)
    if isinstance(given, spec.Tuple):
        return TupleType(tuple(_type_of(f"{name}_{at}", part, symbol_named) for at, part in enumerate(given.elements)))
    return ShapeType((symbol_named(name),)) if isinstance(given, spec.Int) else ANY


def _variables(params: _Named) -> list[Var]:
    """Among the parameters, symbols of one name are one."""
    first: dict[str, Symbol] = {}

    def shared(size: Size) -> Any:
        return substituted(size, {symbol: first.setdefault(symbol.name, symbol) for symbol in symbols_in(size)})

    return [param._variable(name, list(map(shared, param._sizes))) for name, param in params]


@contextmanager
def _restoring(params: Sequence[Parameter]) -> Iterator[None]:
    """Take from the parameters what they were in one function."""
    sizes = [param._sizes for param in params]
    try:
        yield
    finally:
        for param, own in zip(params, sizes, strict=True):
            param._value, param._sizes = None, own


def _result(value: Any, method: str) -> Any:
    if isinstance(value, list | tuple):
        return [_result(part, method) for part in value]
    if not isinstance(value, Tensor | Object | Expr):
        raise wrong_type(f"`{method}` must give tensors or tuples of them, not a {type(value).__name__}")
    return value if isinstance(value, Expr) else value._expr
