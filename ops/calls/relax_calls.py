"""Calls of operators as Relax's Python functions take them. Faults are `OperatorError`s."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from pyrsistent import pvector

from ...ir.expr import Apply, Expr, PrimValue, Text, Tuple
from ...ir.loop_builder import OperatorError
from ...ir.operator import REQUIRED, Operator
from ...ir.symbolic import Symbolic
from ...ir.types import PrimType
from ..application import OperandDeclaration
from ..attributes import annotations_of, instantiate
from ..literals import plain, prim_value, repeated, shape_expr
from ..registry import RELAX_SIGNATURES
from ..signatures import Parameter
from .arguments import attribute_value, shown


def bind_call(name: str, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Operator, list[Expr]]:
    """The operator and the operands of `R.<name>(*args, **named)`.

    An argument is an `Expr`, a number, a string, None, a `Symbolic`, or a list or tuple of these.
    """
    if (signature := RELAX_SIGNATURES.get(name)) is None:
        raise OperatorError(f"there is no operator `{name}`")
    declared = signature.declared
    given = signature.bind([_without_text(arg) for arg in args], {k: _without_text(v) for k, v in named.items()})
    given |= {} if name.startswith("relay.") else declared.complete_arguments(given)
    operands = [_operand(given.pop(parameter.name), parameter, kind) for parameter, kind in signature.operands]
    attribute_of = {parameter.name: parameter.attribute for parameter in signature.parameters}
    attributes = {
        (attribute := attribute_of.get(key, key)): attribute_value(value, key, annotations_of(declared)[attribute])
        for key, value in given.items()
    }
    return instantiate(declared, attributes), [operand for operand in operands if operand is not None]


def _without_text(value: Any) -> Any:
    """TVM 0.27 also writes a dtype as the type of such a number."""
    return value.value if isinstance(value, Text) else value.dtype if isinstance(value, PrimType) else value


def _operand(value: Any, parameter: Parameter, kind: OperandDeclaration) -> Expr | None:
    if value is None and kind.is_optional:
        return None
    if isinstance(value, Expr) and not (kind.is_shape and isinstance(value, Tuple | PrimValue)):
        return value
    operand, wanted = None, kind.kind
    if kind.is_shape:
        operand = shape_expr(plain(repeated(value, 1)))
    elif parameter.takes_number:
        operand, wanted = prim_value(value), "a number"
    elif kind.is_tuple and isinstance(value, list | tuple) and all(isinstance(item, Expr) for item in value):
        operand = Tuple(pvector(value))
    if operand is None:
        advice = "; write `R.const(...)` for a number" if wanted == "a tensor" and prim_value(value) else ""
        raise OperatorError(f"`{parameter.name}` must be {wanted}, not {shown(value)}{advice}")
    return operand


def written_call(apply: Apply) -> tuple[str, list[Any], dict[str, Any]]:
    """The name and the arguments that `bind_call` takes back to the same application."""
    operator = apply.operator
    signature = RELAX_SIGNATURES[operator.relax_name]
    written = {each.name: getattr(operator, each.attribute) for each in signature.parameters if each.attribute}
    for (parameter, _), operand in zip(signature.operands, apply.args, strict=False):
        written[parameter.name] = _as_number(operand) if parameter.takes_number else operand
    written |= {} if signature.name.startswith("relay.") else operator.restore_arguments(written)
    positional, named = [], {}
    for position, (name, default, attribute, _) in enumerate(signature.parameters):
        value = written.get(name, default)
        if not attribute and name in written and position == len(positional):
            positional.append(value)
        elif default is REQUIRED or isinstance(value, Expr | Symbolic) or repr(value) != repr(default):
            named[name] = list(value) if isinstance(value, tuple) else value
    named |= {name: list(written[name]) for name in signature.own_keywords if name in written}
    return signature.name, positional, named


def attributes_beyond_relax(operator: Operator) -> set[str]:
    """Where both languages share an operator, those of its attributes that are set and that only Relay can write."""
    if not operator.is_of_relay:
        return set()
    return set(operator.attributes) - {each.attribute for each in RELAX_SIGNATURES[operator.relax_name].parameters}


def _as_number(operand: Expr) -> Any:
    """The bare number, if that reads back as the same primitive value."""
    if isinstance(operand, PrimValue) and (again := prim_value(plain(operand))) and again.type is operand.type:
        return plain(operand)
    return operand
