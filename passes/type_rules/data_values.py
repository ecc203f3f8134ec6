"""Relax's type rules for lists and options. What they hold has no symbolic size, and no cast looks into them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from pyrsistent import pvector

from ...base.errors import CompileError, Span, counted
from ...ir import expr
from ...ir.expr import Constructor, ConstructorPattern, Match, Var, VarPattern, Wildcard
from ...ir.module import Module
from ...ir.relations import Fit, fit, join, within
from ...ir.script_text import script_constructor, script_type
from ...ir.types import ANY, TENSOR_TYPES, DataType, Type, TypeVar


def can_be_held(type: Type) -> bool:
    return isinstance(type, (*TENSOR_TYPES, DataType))


def constructed_type(construct: expr.Construct, module: Module) -> Type:
    """An empty one keeps its type's parameter, which fits anything."""
    constructor, result = construct.constructor, construct.constructor.result
    _require_count(constructor, len(construct.args), construct.span)
    for number, (field, arg) in enumerate(zip(constructor.fields, construct.args, strict=True), 1):
        type, is_rest = within(module.type_of(arg), ()), field is constructor.result
        if not (_is_instance(type, constructor) if is_rest else can_be_held(type)):
            wanted = f"an R.data.{constructor.result.name}" if is_rest else "a tensor or a data value"
            subject = f"field {number} of {script_constructor(constructor.name)}"
            raise CompileError(f"{subject} must be {wanted}, but it is {script_type(type)}", construct.span)
        result = join(result, type if is_rest else constructor.result.with_parts([type]))
    return result


def matched_type(match: Match, module: Module) -> Type:
    for clause in match.clauses:
        if isinstance(pattern := clause.pattern, ConstructorPattern):
            fields = _field_types(pattern.constructor, module.type_of(match.value), pattern.span)
            for inner, type in zip(pattern.fields, fields, strict=True):
                if isinstance(inner, VarPattern) and fit(type, inner.var.type) != Fit.ALWAYS:
                    raise CompileError(f"`{inner.var.name}` is bound to {script_type(type)}", pattern.span)
    return reduce(join, [module.type_of(clause.body.result) for clause in match.clauses])


def flat_pattern(
    constructor: Constructor, names: Sequence[str | None], matched: Type, span: Span | None
) -> ConstructorPattern:
    """With a variable for each field, or a wildcard for None."""
    _require_count(constructor, len(names), span)
    fields = [
        Wildcard(span=span) if name is None else VarPattern(Var(name, type, span=span), span=span)
        for name, type in zip(names, _field_types(constructor, matched, span), strict=True)
    ]
    return ConstructorPattern(constructor, pvector(fields), span=span)


def _is_instance(type: Type, constructor: Constructor) -> bool:
    return isinstance(type, DataType) and type.name == constructor.result.name


def _field_types(constructor: Constructor, matched: Type, span: Span | None) -> tuple[Type, ...]:
    if not isinstance(matched, DataType) or not _is_instance(matched, constructor):
        raise CompileError(f"{script_constructor(constructor.name)} cannot match {script_type(matched)}", span)
    return tuple(ANY if isinstance(type, TypeVar) else type for type in constructor.fields_at(matched))


def _require_count(constructor: Constructor, count: int, span: Span | None) -> None:
    if count != len(constructor.fields):
        has = f"{script_constructor(constructor.name)} has {counted(len(constructor.fields), 'field')}"
        raise CompileError(f"{has}, but is given {count}", span)
