"""The numbers, symbolic sizes and other scalars that TVM holds as objects."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from ...base.contexts import setting
from ...base.errors import known_as
from ...frontend.relax.kernel_operations import OperandError, checked_dtype
from ...frontend.tensor_expressions.scalars import COUNTING_DTYPES, Count, applied, as_scalar, current_place
from ...frontend.tensor_expressions.tensors import plain_name
from ...frontend.tensor_expressions.translation import formula_text
from ...ir.dtypes import DTYPES, FLOATS, INDEX
from ...ir.scalar import Const, Local, Scalar
from ...ir.symbolic import Symbol, Symbolic, is_condition
from .namespaces import namespace, offered
from .objects import Array, Attrs, Object, blamed, here, refused, unwrapped

_TIR = "tir tir.expr tirx"


class _Number:
    dtype: str

    def __new__(cls, dtype: str, value: Any, span: Any = None) -> Any:
        number = super().__new__(cls, value)  # type: ignore[call-arg]
        number.dtype = str(dtype)
        return number

    def __getnewargs__(self) -> tuple[str, Any]:
        return self.dtype, self.value

    @property
    def value(self) -> Any:
        return int(self) if isinstance(self, int) else float(known_as(float, self))

    def _unwrapped(self) -> Any:
        return bool(self) if self.dtype == "bool" else self.value

    def astype(self, dtype: Any, span: Any = None) -> Any:
        return scalar_call("cast", self, dtype)

    def same_as(self, other: object) -> bool:
        return self is other

    def __neg__(self) -> Any:
        negated = -self.value
        return FloatImm(self.dtype, negated) if self.dtype in FLOATS else negated

    ty = struct_info = property(lambda self: namespace("relax").PrimStructInfo(self.dtype))


@offered(_TIR)
class IntImm(_Number, int):
    pass


@offered(_TIR)
class FloatImm(_Number, float):
    pass


@offered(f"{_TIR} relay relay.ty", "Any")
class AnySize(Object):
    """Relay's `?`."""

    def __init__(self) -> None:
        self._node = None

    def __repr__(self) -> str:
        return "?"


@contextmanager
def at_users_line(subject: str = "") -> Iterator[None]:
    """What is made of tensor expressions meanwhile, and any fault, belongs to the line of the script."""
    with setting(current_place, here()), blamed(subject):
        try:
            yield
        except OperandError as fault:
            raise refused(f"{subject}: {fault.message}" if subject else fault.message, fault.help) from None


def operand_of(value: Any) -> Any:
    """As the functions on scalars take it."""
    if hasattr(type(value), "_scalar"):
        return value._scalar()
    if isinstance(value, np.generic) and value.dtype.name in DTYPES:
        return number(value.item(), value.dtype.name)
    return value if isinstance(value, _Number) else unwrapped(value)


def scalar_view(scalar: Scalar) -> Any:
    if isinstance(scalar, Const):
        return number(scalar.value, scalar.dtype)
    node = scalar.value if isinstance(scalar, Count) and isinstance(scalar.value, Symbolic) else scalar
    view = (SizeVar if isinstance(getattr(scalar, "value", scalar), Symbol | Local) else PrimExpr)._of(node)
    view._dtype = scalar.dtype
    return view


def scalar_call(name: str, *args: Any) -> Any:
    with at_users_line():
        return scalar_view(applied(name, *map(operand_of, args)))


def _is_scalar(value: Any) -> bool:
    return isinstance(value, int | float | np.number | np.bool_ | ScalarOperators)


def _operator(name: str, swapped: bool = False) -> Callable[[Any, Any], Any]:
    def method(left: Any, right: Any) -> Any:
        return (
            scalar_call(name, *((right, left) if swapped else (left, right))) if _is_scalar(right) else NotImplemented
        )

    return method


class ScalarOperators:
    """For a class whose `_scalar` gives what it stands for."""

    __array_ufunc__ = None  # a NumPy number on the left defers to the methods here
    _scalar: Callable[..., Scalar]

    __add__, __radd__ = _operator("Add"), _operator("Add", swapped=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swapped=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", swapped=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", swapped=True)
    __mod__, __rmod__ = _operator("floormod"), _operator("floormod", swapped=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", swapped=True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", swapped=True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", swapped=True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", swapped=True)
    __lshift__, __rlshift__ = _operator("shift_left"), _operator("shift_left", swapped=True)
    __rshift__, __rrshift__ = _operator("shift_right"), _operator("shift_right", swapped=True)
    __lt__, __gt__, __le__, __ge__, equal = map(_operator, ("LT", "GT", "LE", "GE", "EQ"))

    def __neg__(self) -> Any:
        return scalar_call("neg", self)

    def __invert__(self) -> Any:
        return scalar_call("bitwise_not", self)

    def __abs__(self) -> Any:
        return scalar_call("abs", self)

    def astype(self, dtype: Any, span: Any = None) -> Any:
        return scalar_call("cast", self, dtype)


@offered(f"{_TIR} ir ir.expr")
class PrimExpr(ScalarOperators, Object):
    """Its node is a symbolic size, or else a scalar of a tensor expression."""

    _dtype: str | None = None

    def _key(self) -> Any:
        return self._node

    def _scalar(self) -> Scalar:
        return Count(self._node, self.dtype) if isinstance(self._node, Symbolic) else self._node

    def __eq__(self, other: object) -> Any:
        return _Equality("EQ", self, other) if _is_scalar(other) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return _Equality("NE", self, other) if _is_scalar(other) else NotImplemented

    __hash__ = Object.__hash__

    def __bool__(self) -> bool:
        advice = "write `te.if_then_else`, `te.all` or `te.any`"
        raise refused(f"`{self}` has no value until the program runs", advice).of_kind(ValueError)

    def __repr__(self) -> str:
        return repr(self._node) if isinstance(self._node, Symbolic) else formula_text(self._node)

    @property
    def dtype(self) -> str:
        return self._dtype or ("bool" if is_condition(self._node) else INDEX)

    ty = struct_info = property(lambda self: namespace("relax").PrimStructInfo(self.dtype))


class _Equality(PrimExpr):
    """A condition in a formula. To Python's `if` it says whether the two sides are written alike."""

    _dtype = "bool"

    def __init__(self, name: str, left: PrimExpr, right: Any) -> None:
        self._sides, self._name = (left, right), name

    @cached_property
    def _node(self) -> Any:  # type: ignore[override]
        return unwrapped(scalar_call(self._name, *self._sides))

    def _scalar(self) -> Scalar:
        return as_scalar(self._node)

    def __bool__(self) -> bool:
        return self._sides[0].same_as(self._sides[1]) == (self._name == "EQ")

    def __repr__(self) -> str:
        return repr(scalar_view(self._scalar()))


@offered(_TIR, "Var", "SizeVar")
class SizeVar(PrimExpr):
    """An integer one is a symbolic size. Any other can only be an argument of a kernel."""

    def __init__(self, name: str = "n", dtype: Any = INDEX, span: Any = None, *, ty: Any = None) -> None:
        given = dtype if ty is None else ty
        with at_users_line():
            self._dtype = checked_dtype(str(getattr(given, "dtype", given)))
        self._node = Symbol(str(name)) if self._dtype in COUNTING_DTYPES else Local(self._dtype, plain_name(name))

    @property
    def name(self) -> str:
        return getattr(self._node, "value", self._node).name


@offered(f"{_TIR} runtime", "const")
def number(value: Any, dtype: str | None = None, span: Any = None) -> Any:
    dtype = getattr(dtype, "dtype", dtype) or (
        "bool" if isinstance(value, bool) else "float32" if isinstance(value, float) else "int32"
    )
    return (FloatImm if dtype in FLOATS else IntImm)(str(dtype), value)


@offered("runtime", "convert")
def viewed(value: Any) -> Any:
    """A size, or the value of an attribute, as scripts expect to read it."""
    if isinstance(value, Symbolic):
        return (SizeVar if isinstance(value, Symbol) else PrimExpr)._of(value)
    if isinstance(value, list | tuple):
        return Array(map(viewed, value))
    if isinstance(value, Mapping):
        return Attrs(value, viewed)
    if type(value) in (int, float):
        return number(value, INDEX if isinstance(value, int) else "float64")
    return value
