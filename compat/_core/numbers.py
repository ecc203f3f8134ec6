"""The numbers and symbolic sizes that TVM holds as objects."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ...base.errors import known_as
from ...ir.dtypes import FLOATS, INDEX
from ...ir.symbolic import Symbol, Symbolic, combine, is_condition
from .namespaces import offer, offered
from .objects import Array, Attrs, Object, blamed, refused, unwrapped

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


def _arithmetic(name: str, swapped: bool = False) -> Callable[[Any, Any], Any]:
    def method(left: Any, right: Any) -> Any:
        sizes = unwrapped([right, left] if swapped else [left, right])
        if not all(isinstance(size, int | Symbolic) for size in sizes):
            return NotImplemented
        with blamed():
            return viewed(combine(name, *sizes))

    return method


@offered(f"{_TIR} ir ir.expr")
class PrimExpr(Object):
    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", swapped=True)
    __sub__, __rsub__ = _arithmetic("sub"), _arithmetic("sub", swapped=True)
    __mul__, __rmul__ = _arithmetic("mul"), _arithmetic("mul", swapped=True)
    __floordiv__, __rfloordiv__ = _arithmetic("floordiv"), _arithmetic("floordiv", swapped=True)
    __mod__, __rmod__ = _arithmetic("floormod"), _arithmetic("floormod", swapped=True)
    __lt__, __gt__ = _arithmetic("lt"), _arithmetic("lt", swapped=True)
    __le__, __ge__ = _arithmetic("le"), _arithmetic("le", swapped=True)
    equal = _arithmetic("eq")

    def _key(self) -> Any:
        return self._node

    def __neg__(self) -> Any:
        return 0 - self

    def __bool__(self) -> bool:
        raise refused(f"`{self}` has no value until the program runs")

    def __repr__(self) -> str:
        return repr(self._node)

    @property
    def dtype(self) -> str:
        return "bool" if is_condition(self._node) else INDEX


@offered(_TIR, "Var", "SizeVar")
@offered("te", "var", "size_var")
class SizeVar(PrimExpr):
    def __init__(self, name: str = "n", dtype: Any = INDEX, span: Any = None, *, ty: Any = None) -> None:
        self._node = Symbol(str(name))

    @property
    def name(self) -> str:
        return self._node.name


offer(_TIR, **{name: _arithmetic(name) for name in ("floordiv", "floormod", "min", "max")})
offer(_TIR, indexdiv=_arithmetic("floordiv"), indexmod=_arithmetic("floormod"))
_CLASS_NAMES = ("Add", "Sub", "Mul", "FloorDiv", "FloorMod", "Min", "Max", "LT", "LE", "EQ", "NE")
offer(_TIR, **{name: _arithmetic(name.lower()) for name in _CLASS_NAMES})
offer(_TIR, GT=_arithmetic("lt", swapped=True), GE=_arithmetic("le", swapped=True))


@offered(f"{_TIR} runtime", "const")
def number(value: Any, dtype: str | None = None, span: Any = None) -> Any:
    dtype = dtype or ("bool" if isinstance(value, bool) else "float32" if isinstance(value, float) else "int32")
    return (FloatImm if dtype in FLOATS else IntImm)(dtype, value)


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
