"""Write an application in the other language, as its operator says. None leaves it as it is, perhaps borrowed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from ...base.errors import CompileError
from ...ir.expr import Apply, Expr
from ...ir.loop_builder import OperatorError
from ...ir.operator import Operator
from ...ir.relations import Fit, fit, outline
from ...ir.types import Type
from ...ops.attributes import instantiate
from ...ops.calls.relax_calls import attributes_beyond_relax, bind_call, written_call
from ...ops.registry import RELAY_OPERATORS
from ...ops.usage import Binder, Scalars, Usage
from ..type_rules.derive_types import derived_type
from .builder import BlockBuilder


def in_relax(apply: Apply, out: BlockBuilder, constants: Mapping[Expr, Expr]) -> Expr | None:
    operator, types = apply.operator, [out.module.type_of(arg) for arg in apply.args]
    if not operator.is_of_relay or any(each.symbols or each.is_open for each in types):
        return None
    # An attribute that repeats a size of the weight is a check, or changes the meaning, where that size is unknown.
    if operator.attributes.keys() & operator.implied_attributes and any(each.has_unknown_dim for each in types[1:]):
        return None
    spelling = partial(_by_signature, apply) if operator.__class__.in_relax is Operator.in_relax else operator.in_relax
    return _respelt(apply, spelling, apply.args, None, out, bind_call, constants)


def _by_signature(apply: Apply, use: Usage, *operands: Expr) -> Expr | None:
    operator = apply.operator
    if operator.is_identity:
        return operands[0]
    if not operator.is_of_relax or not attributes_beyond_relax(operator).issubset(operator.implied_attributes):
        return None
    name, positional, named = written_call(apply)
    return use.call(name, *positional, **named)


def in_relay(apply: Apply, operands: Sequence[Expr | Scalars], type: Type, out: BlockBuilder) -> Expr | None:
    operator = apply.operator
    return None if operator.is_of_relay else _respelt(apply, operator.in_relay, operands, type, out, bind_in_relay)


def bind_in_relay(name: str, operands: Sequence[Expr], attributes: Mapping[str, Any]) -> tuple[Operator, list[Expr]]:
    return instantiate(RELAY_OPERATORS[name], attributes), list(operands)


def _respelt(
    apply: Apply,
    spelling: Callable[..., Expr | None],
    operands: Sequence[Expr | Scalars],
    type: Type | None,
    out: BlockBuilder,
    bind: Binder,
    constants: Mapping[Expr, Expr] | None = None,
) -> Expr | None:
    """The same value, after any bindings that it needs. Its own type may say less than `type`."""
    trial = out.scope()
    try:
        type = type or derived_type(apply, out.module)
        made = spelling(Usage(apply, type, out.module, bind, trial.assign, constants), *operands)
    except (OperatorError, CompileError):
        return None  # the other language's operator is the narrower
    if made is None:
        return None
    if outline(actual := out.module.type_of(made)) is not outline(type) or fit(actual, type) == Fit.NEVER:
        return None
    if trial.bindings and trial.bindings[-1].var is made:
        made = trial.bindings.pop().value
    out.bindings += trial.bindings
    return made
