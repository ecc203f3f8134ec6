"""A function's gradient in the form that users ask for, with the conventions of JAX."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from pyrsistent import pvector

from ...base.errors import CompileError, counted
from ...base.names import NameSupply
from ...ir.expr import Expr, Function, Var
from ...ir.module import Module
from ...ir.traversal import types_within, used_by, with_names
from ...ir.types import TupleType, Type
from ...ops.derivatives import call, number
from .code import Code, term, type_of
from .dual_types import is_real
from .entries import with_gradient

NO_PAIR = "with `has_aux` the function must give a pair: the loss, and anything else"
SUM_IT = "take its sum or its mean"


@dataclass(frozen=True)
class Request:
    argnums: int | tuple[int, ...] = 0
    has_aux: bool = False
    gives_value: bool = False
    # A further, first argument has the structure of the result. The loss is the sum of their products.
    takes_weights: bool = False

    @property
    def positions(self) -> tuple[int, ...]:
        return self.argnums if isinstance(self.argnums, tuple) else (self.argnums,)

    def positions_among(self, count: int) -> list[int]:
        """`count` arguments are given by position, apart from the weights."""
        if wrong := [at for at in self.positions if not -count <= at < count]:
            raise CompileError(f"`argnums` has {wrong[0]}, but the call has {counted(count, 'positional argument')}")
        return [at % count for at in self.positions]

    def arranged(self, result: Any, aux: Any, gradients: tuple[Any, ...]) -> Any:
        """`result` is the function's whole result."""
        chosen = gradients if isinstance(self.argnums, tuple) else gradients[0]
        return (result, chosen) if self.gives_value else (chosen, aux) if self.has_aux else chosen


def gradient_module(module: Module, name: str, request: Request) -> Module:
    """Of typed Relay. Its function of this name gives what is requested, and it has no other that a user wrote."""
    module, function = used_by([name], module), module.functions[name]
    positions, names = _checked_positions(module, function, request), NameSupply(module.functions)
    plain, loss, both = [names.fresh(f"{name}.{role}") for role in ("plain", "loss", "gradient")]
    module = with_names(module, {name: plain}).with_functions({loss: _loss_function(plain, function, request)})
    unique = list(dict.fromkeys(at + request.takes_weights for at in positions))
    module = with_gradient(module, loss, both, unique, [(0,) * request.has_aux])
    params, out = [replace(param) for param in module.functions[both].params], Code(function.span)
    result, gradients = out.fields(out.invoke(both, params, module.functions[both].result_type))
    found = dict(zip(unique, out.fields(gradients), strict=True))
    chosen = tuple([found[at + request.takes_weights] for at in positions])
    whole = _packed(out, request.arranged(result, request.has_aux and out.fields(result)[1], chosen))
    made = Function(pvector(params), out.block(whole), type_of(whole), span=function.span)
    return used_by([name], module.with_functions({name: made}))


def _checked_positions(module: Module, function: Function, request: Request) -> list[int]:
    try:
        positions = request.positions_among(len(function.params))
    except CompileError as error:
        raise CompileError(error.message, function.span) from None
    for param in [function.params[at] for at in positions]:
        if not any(map(is_real, types_within([param.type], module.types))) and not function.type_params:
            raise CompileError(f"`{param.name}` is {param.type}, which has no floats and so no gradient", param.span)
    return positions


def _loss_function(name: str, function: Function, request: Request) -> Function:
    params, out = [replace(param) for param in function.params], Code(function.span)
    result = out.invoke(name, params, function.result_type)
    if request.takes_weights:
        params.insert(0, Var("weights", function.result_type, span=function.span))
        with out.writing():
            result = _weighted(out, result, params[0]).atom
    else:
        _require_loss(function, request.has_aux)
    return Function(pvector(params), out.block(result), type_of(result), function.type_params, span=function.span)


def _weighted(out: Code, result: Expr, weights: Expr) -> Any:
    if isinstance(type_of(result), TupleType):
        pairs = zip(out.fields(result), out.fields(weights), strict=True)
        return sum([_weighted(out, *pair) for pair in pairs], number(0, "float64"))
    if not is_real(type_of(result)):
        return number(0, "float64")
    return call("sum", term(result) * term(weights)).cast("float64")


def _require_loss(function: Function, has_aux: bool) -> None:
    type: Any = function.result_type
    if has_aux and not (isinstance(type, TupleType) and len(type.fields) == 2):
        raise CompileError(f"{NO_PAIR}, but it gives {type}", function.span)
    loss: Type = type.fields[0] if has_aux else type
    if not is_real(loss) or loss.shape:  # type: ignore[attr-defined]
        raise CompileError(f"a gradient is that of one float, but the function gives {loss}", function.span, SUM_IT)


def _packed(out: Code, value: Any) -> Expr:
    return out.tuple([_packed(out, each) for each in value]) if isinstance(value, tuple) else value
