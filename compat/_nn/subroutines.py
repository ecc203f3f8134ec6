"""A module whose `forward` becomes a function of its own, which equal modules share."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import wraps
from typing import Any

from ...base.signatures import signature_of
from ...ir.relations import standing_alone
from ...ir.symbolic import Symbolic
from ...ir.types import ShapeType
from ...passes.machinery.dedup import with_own_symbols
from .._core.namespaces import offered
from .._core.objects import unwrapped
from .._relax.builder import BlockBuilder
from .._relax.expressions import Expr, ShapeExpr, Var
from .effects import Effect
from .tensors import CORE, NN, Object, Tensor, current_builder, emitted

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])")


@offered(f"{CORE} {NN}.subroutine")
class SubroutineMixin:
    define_subroutine = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if inspect.isfunction(forward := inspect.getattr_static(cls, "forward", None)) and not hasattr(forward, "own"):
            cls.forward = _dispatching(forward)  # type: ignore[attr-defined]

    def _descendants(self, kind: type, prefix: str = "") -> Iterator[tuple[str, Any]]:
        return iter(())


def _dispatching(forward: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(forward)
    def dispatch(self: Any, *args: Any, **named: Any) -> Any:
        return _call(self, forward, args, named) if self.define_subroutine else forward(self, *args, **named)

    vars(dispatch)["own"] = forward
    return dispatch


def _with_values(value: Any, replaced: Callable[[Any], Any]) -> Any:
    """Replace the program's values and symbolic sizes in nested containers. The rest is known while it is written."""
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_with_values(part, replaced) for part in value)
    if isinstance(value, dict):
        return {key: _with_values(part, replaced) for key, part in value.items()}
    return (
        replaced(value)
        if isinstance(value, Tensor | Object | Expr) or isinstance(unwrapped(value), Symbolic)
        else value
    )


def _like(example: Any, var: Var) -> Any:
    if isinstance(example, Object):
        return type(example)(_expr=var, _name=var.name_hint)
    return emitted(var, var.name_hint) if isinstance(example, Tensor) else var


class _Signature:
    """The parameters of a subroutine, and what the caller gives for each."""

    def __init__(self, builder: BlockBuilder) -> None:
        self._builder = builder
        self.given: dict[Var, Any] = {}
        self._symbols: set[Any] = set()

    def taken(self, name: str, value: Any) -> Any:
        """What stands for the value inside."""
        if isinstance(size := unwrapped(value), Symbolic):
            self._symbols |= size.symbols
            return value
        outer = self._builder.normalize(getattr(value, "_expr", value))
        self.given[var := Var(name, outer.struct_info)] = outer
        return _like(value, var)

    def add_sizes(self) -> None:
        """A shape passes the symbols that no other parameter gives a value."""
        types = [var._node.type for var in self.given]
        lacking = self._symbols.union(*[type.symbols for type in types]).difference(standing_alone(types))
        if symbols := tuple(sorted(lacking, key=lambda symbol: symbol.number)):
            self.given[Var("sizes", ShapeType(symbols))] = ShapeExpr(symbols)


def _call(module: Any, forward: Callable[..., Any], args: Any, named: Any) -> Any:
    builder, name = current_builder(), _WORD_START.sub("_", type(module).__name__).lower()
    signature, bound = _Signature(builder), signature_of(forward).bind(module, *args, **named)
    for key, value in bound.arguments.items():
        bound.arguments[key] = _with_values(value, lambda part, key=key: signature.taken(key, part))
    effects = list(dict.fromkeys(effect for _, effect in module._descendants(Effect)))
    for effect in effects:
        effect.set_state([signature.taken("state", var) for var in effect.finalize()])
    weights = [getattr(param, "_expr", param) for param in module.parameters()]
    signature.given |= {weight: weight for weight in weights if isinstance(weight, Var)}
    signature.add_sizes()

    results: list[Any] = []

    def write() -> Any:
        results.extend([forward(*bound.args, **bound.kwargs), [effect.finalize() for effect in effects]])
        _with_values(results, (leaves := []).append)
        return leaves[0] if len(leaves) == 1 else leaves

    call = _defined(builder, name, list(signature.given), write)(*signature.given.values())
    result, states = _received(builder, builder.emit(call, f"{name}_output"), results)
    for effect, state in zip(effects, states, strict=True):
        effect.set_state(state)
    return result


def _defined(builder: BlockBuilder, name: str, params: list[Var], write: Callable[[], Any]) -> Any:
    """The weights are the caller's own variables while it is written, so it is then copied."""
    is_dataflow = builder.current_block_is_dataflow()
    with builder.function(name, params, private=True):
        with builder.dataflow() if is_dataflow else nullcontext():
            result = builder.emit_output(write()) if is_dataflow else write()
        made = builder.emit_func_output(result)
    function = made._definition
    builder.update_func(made, function._like(with_own_symbols(function._node)))
    return builder.get().get_global_var(made.name_hint)


def _received(builder: BlockBuilder, output: Var, results: list[Any]) -> Any:
    """`results` with the caller's values in place of the subroutine's."""
    _with_values(results, (leaves := []).append)
    parts = [output] if len(leaves) == 1 else [builder.emit(output[at]) for at in range(len(leaves))]
    replaced = map(_like, leaves, parts)
    return _with_values(results, lambda _: next(replaced))
