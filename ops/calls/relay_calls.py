"""Calls of single operators as Relay's Python functions take them. Faults are `OperatorError`s."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from pyrsistent import pvector

from ...base.classes import dataclass
from ...base.errors import Span
from ...ir.dtypes import TABLE
from ...ir.expr import Apply, Constant, Expr, Tuple, constant
from ...ir.loop_builder import OperatorError
from ...ir.operator import REQUIRED
from ..application import operands_of
from ..attributes import DType, annotations_of, instantiate
from ..literals import repeated
from ..registry import RELAY_OPERATORS, RELAY_SIGNATURES
from ..signatures import Parameter
from .arguments import attribute_value, shown

_NARROWED = {"int64": "int32", "float64": "float32"}
_FOR_EACH_AXIS = ("strides", "dilation", "kernel_size", "pool_size", "output_padding")
_WINDOW_RANK = re.compile(r"q?nn\.(?:conv|max_pool|avg_pool)(\d)d")
_RESIZE_RANK = re.compile(r"image\.resize(\d)d")
# The dtypes in which attributes become operands of a `dyn.` operator, where that is not `relay.const`'s choice.
_OPERAND_DTYPES = {"size": "int64", "scale_d": "float64", "scale_h": "float64", "scale_w": "float64"}


@dataclass(frozen=True)
class Caller:
    """Makes untyped, nested expressions that all stand at `span`.

    An argument is an `Expr`, a number, a string, None, an array, or a list or tuple of these.
    """

    span: Span | None = None

    def __call__(self, name: str, /, *args: Any, **named: Any) -> Apply:
        """The operator `name` by its signature, or its twin `dyn.<name>` if the program computes an attribute."""
        signature = RELAY_SIGNATURES[name]
        given = signature.bind(args, named)
        for parameter in signature.parameters:
            given[parameter.name] = _settled(given[parameter.name], parameter)
        given |= _spelled_out(name, given)
        if (twin := RELAY_OPERATORS.get(f"dyn.{name}")) is not None:
            moved = [each for each in signature.parameters if each.attribute and each.attribute not in twin.defaults]
            if any(isinstance(given[each.name], Expr) for each in moved):
                return self._applied(twin.name, self._as_operands(signature.parameters, moved, given), given)
        return self._applied(name, signature.parameters, given)

    def _as_operands(self, all: list[Parameter], moved: list[Parameter], given: dict[str, Any]) -> list[Parameter]:
        """The parameters of the twin. Its operands come in the order of the signature."""
        if given.pop("axes", None) is not None:
            raise OperatorError("`axes` cannot be given with bounds that the program computes")
        twins = [Parameter(each.name, REQUIRED, "", takes_number=True) if each in moved else each for each in all]
        return [each for each in twins if each.name in given]

    def _applied(self, name: str, parameters: Sequence[Parameter], given: dict[str, Any]) -> Apply:
        declared = RELAY_OPERATORS[name]
        annotations = annotations_of(declared)
        attributes = {
            each.attribute: attribute_value(given[each.name], each.name, annotations[each.attribute])
            for each in parameters
            if each.attribute
        }
        pairs = zip([each for each in parameters if not each.attribute], operands_of(declared), strict=True)
        operands = [self._operand(given[each.name], each, kind.is_tuple) for each, kind in pairs]
        return Apply(instantiate(declared, attributes), pvector(operands), span=self.span)

    def _operand(self, value: Any, parameter: Parameter, is_tuple: bool) -> Expr:
        if parameter.takes_number:
            return self.constant(value, parameter.name, _OPERAND_DTYPES.get(parameter.name))
        if is_tuple and isinstance(value, list | tuple):
            if not value:
                raise OperatorError(f"`{parameter.name}` must hold at least one tensor")
            return self.tuple([expression(item, parameter.name) for item in value])
        return expression(value, parameter.name)

    def apply(self, name: str, operands: Sequence[Expr], **attributes: Any) -> Apply:
        """An operator that has no signature."""
        declared = RELAY_OPERATORS[name]
        annotations = annotations_of(declared)
        values = {key: attribute_value(as_python(value), key, annotations[key]) for key, value in attributes.items()}
        return Apply(instantiate(declared, values), pvector(operands), span=self.span)

    def tuple(self, fields: Sequence[Expr]) -> Tuple:
        return Tuple(pvector(fields), span=self.span)

    def constant(self, value: Any, name: str, dtype: str | None = None) -> Expr:
        """The argument `name` as an operand. Without a dtype, 64 bits narrow to 32."""
        if isinstance(value, Expr):
            return value
        try:
            if (array := np.asarray(value)).dtype.name in TABLE:
                wanted = dtype or _NARROWED.get(array.dtype.name, array.dtype.name)
                return constant(np.array(array.tolist(), attribute_value(wanted, "dtype", DType)), self.span)
        except (ValueError, OverflowError):
            pass  # ragged, or beyond the dtype
        raise OperatorError(f"`{name}` must be an expression or numbers that fit a constant, not {shown(value)}")


def expression(value: Any, name: str) -> Expr:
    if not isinstance(value, Expr):
        advice = "; write `relay.const(...)` for that" if isinstance(value, int | float | np.ndarray) else ""
        described = "an array" if isinstance(value, np.ndarray) else shown(value)
        raise OperatorError(f"`{name}` must be an expression, not {described}{advice}")
    return value


def as_python(value: Any) -> Any:
    """The numbers in a constant or an array. Anything else stays as it is."""
    value = value.value if isinstance(value, Constant) else value
    return value.tolist() if isinstance(value, np.ndarray) else value


def _settled(value: Any, parameter: Parameter) -> Any:
    if parameter.attribute:
        return as_python(value)
    return parameter.default if value is None and parameter.default is not REQUIRED else value


def _spelled_out(name: str, given: dict[str, Any]) -> dict[str, Any]:
    """Arguments that were abbreviated, in the form that TVM stores, so that built and parsed programs are equal."""
    if window := _WINDOW_RANK.match(name):
        rank = int(window[1])
        lists = {key: repeated(given[key], rank) for key in _FOR_EACH_AXIS if key in given}
        padding = repeated(given["padding"], rank)
        is_symmetric = isinstance(padding, list | tuple) and len(padding) == rank
        return lists | {"padding": padding * 2 if is_symmetric and name != "nn.conv1d_transpose" else padding}
    if (resize := _RESIZE_RANK.match(name)) and given["roi"] is None:
        return {"roi": [0.0] * 2 * int(resize[1])}
    if name == "strided_slice" and given["strides"] in (None, [], ()):
        return {"strides": [1] * (len(given["axes"]) if isinstance(given["axes"], list | tuple) else 1)}
    return {"output_size": ()} if given.get("output_size", ()) is None else {}
