"""Struct info, which TVM 0.27 calls types, and the calling of TVMScript's words from Python."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ...base.contexts import setting
from ...base.errors import Source
from ...frontend.relax import vocabulary
from ...frontend.relax.evaluator import Evaluator
from ...frontend.relax.operands import ShapedBy, as_dtype, as_prim_value, as_type, quoted_sizes
from ...frontend.relax.script import Script
from ...ir import expr, types
from ...ir.relations import Fit, fit, outline, rank_of
from ...ir.script_text import script_type
from ...ir.symbolic import Symbol
from .._core.modules import structural_equal, structural_hash
from .._core.namespaces import offer, offered
from .._core.numbers import FloatImm, IntImm, viewed
from .._core.objects import Array, Object, Views, blamed, unwrapped
from .._core.values import DataType

_PLACES = "relax relax.struct_info relax.ty relax.type"
_QUOTED = Evaluator(Script(Source("<size>", "")), {})  # outside a script, a quoted name is always the same symbol

VIEWS = Views()
view_of = VIEWS.of


def said(word: Any, args: Sequence[Any], named: Mapping[str, Any] | None = None, subject: str = "") -> Any:
    """Our value for a call of a word of TVMScript with TVM's values."""
    with setting(quoted_sizes, _QUOTED._quoted), blamed(subject):
        given, keywords = _quoting(as_in_script(list(args))), _quoting(as_in_script(named or {}))
        if word in (vocabulary.tensor, vocabulary.shape_type, vocabulary.shape):
            _give_symbols([*given, *keywords.values()])
        return vocabulary.call(word, given, keywords)


def _give_symbols(args: Sequence[Any]) -> None:
    """In TVM 0.27 any int64 variable may be a size. Like a script's parameter, it gets a symbol if it is."""
    for size in (size for arg in args if isinstance(arg, list | tuple) for size in arg):
        if isinstance(size, expr.Var) and size.type is types.PrimType("int64"):
            object.__setattr__(size, "type", types.PrimType("int64", Symbol(size.name)))


def as_in_script(value: Any) -> Any:
    """Our value. A number keeps its dtype, as `T.float32(1)` does in a script, if Python's own would have another."""
    if isinstance(value, IntImm | FloatImm) and value.dtype not in ("bool", "int64", "float64"):
        return as_prim_value(value.value, as_dtype(value.dtype))
    if isinstance(value, list | tuple) and not hasattr(type(value), "_unwrapped"):
        return (tuple if isinstance(value, tuple) else list)([as_in_script(item) for item in value])
    if isinstance(value, dict):
        return {unwrapped(key): as_in_script(item) for key, item in value.items()}
    return unwrapped(value)


def _quoting(value: Any) -> Any:
    """TVM 0.27 writes a symbol as a `TypeVar`, which means what its name does in quotes."""
    if isinstance(value, list | tuple):
        return type(value)([_quoting(item) for item in value])
    if isinstance(value, dict):
        return {key: _quoting(item) for key, item in value.items()}
    return value.__name__ if isinstance(value, TypeVar) else value


def type_from(struct_info: Any) -> types.Type:
    if isinstance(struct_info, MissingType):
        return types.Hole()
    with blamed():
        return as_type(unwrapped(struct_info))


def struct_info_of(node: Any) -> Any:
    return None if isinstance(node, types.Hole) else VIEWS[type(node)]._of(node)


@offered("script.parser.relax.entry relax.script.parser.entry", "StructInfoProxy", "TypeProxy")
@offered(_PLACES, "StructInfo", "Type")
class StructInfo(Object):
    _language = "relax"

    def _key(self) -> Any:
        return self._node

    def _compared(self) -> Any:
        return as_type(self._node)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StructInfo) and structural_equal(self, other)

    def __hash__(self) -> int:
        return structural_hash(self)

    @staticmethod
    def missing() -> MissingType:
        return MissingType()

    def is_missing(self) -> bool:
        return isinstance(self, MissingType)

    def is_base_of(self, derived: StructInfo) -> bool:
        return fit(type_from(derived), type_from(self)) == Fit.ALWAYS

    def as_struct_info(self, dict_globals: Any = None) -> StructInfo:
        return self

    as_ty = asobject = as_struct_info

    def script(self, **options: Any) -> str:
        return script_type(as_type(self._node))

    def __repr__(self) -> str:
        return self.script()


class MissingType(StructInfo):
    """The `ty` of what has none yet."""

    def __init__(self) -> None:
        self._node = None

    def _compared(self) -> None:
        return None

    def script(self, **options: Any) -> str:
        return "<missing type>"


@offered(_PLACES, "ObjectStructInfo", "ObjectType", "AnyType")
@view_of(types.AnyType)
class ObjectStructInfo(StructInfo):
    def __init__(self, span: Any = None) -> None:
        self._node = types.ANY


class _Sized(StructInfo):
    @property
    def ndim(self) -> int:
        return -1 if (rank := rank_of(as_type(self._node))) is None else rank

    def _sizes(self) -> Any:
        return None if self._node.shape is None or None in self._node.shape else self._node.shape


@offered(_PLACES, "TensorStructInfo", "TensorType")
@view_of(*types.TENSOR_TYPES, ShapedBy)
class TensorStructInfo(_Sized):
    vdevice = None

    def __init__(
        self, shape: Any = None, dtype: Any = "float32", vdevice: Any = None, ndim: int = -1, span: Any = None
    ) -> None:
        self._node = said(vocabulary.tensor, [shape, dtype or "", vdevice, ndim])

    def _compared_with(self, other: Any) -> Any:
        """A program keeps only what the variable's type says of the shape, so only two such types compare variables."""
        is_by_name = all(isinstance(getattr(side, "_node", None), ShapedBy) for side in (self, other))
        return expr.MatchCast(self._node.shape, self._compared()) if is_by_name else self._compared()

    @property
    def shape(self) -> Any:
        if isinstance(self._node, ShapedBy):
            return VIEWS[expr.Var]._of(self._node.shape)
        sizes = self._sizes()
        return None if sizes is None else VIEWS[expr.ShapeExpr](sizes)

    @property
    def dtype(self) -> str:
        return DataType(self._node.dtype) if self._node.dtype else ""


@offered(_PLACES)
class DynTensorType(TensorStructInfo):
    """The older kind of type, which has no sizes."""

    def __init__(self, ndim: int = -1, dtype: str = "float32", span: Any = None) -> None:
        super().__init__(None, dtype, ndim=ndim)


def checked_type_of(struct_info: Any) -> Any:
    if isinstance(struct_info, TensorStructInfo):
        return DynTensorType(struct_info.ndim, struct_info.dtype)
    return struct_info and struct_info_of(outline(struct_info._node))


@offered("ir ir.global_info")
class GlobalInfo(Object):
    def _key(self) -> Any:
        return self._node


@offered("ir ir.global_info")
class VDevice(GlobalInfo):
    """Any can be named, but a type refuses all but the CPU. So it need not hold one."""

    def __init__(self, target: Any = None, vdevice_id: int = 0, memory_scope: str = "global") -> None:
        self.target, self.vdevice_id, self.memory_scope = target, vdevice_id, memory_scope
        self._node = said(vocabulary.WORDS["I.vdevice"], [target or "llvm"])


@offered("ir ir.global_info")
class DummyGlobalInfo(GlobalInfo):
    _node = None


offer("script.ir script.parser.ir script.ir_builder.ir", vdevice=VDevice, dummy_global_info=DummyGlobalInfo)


@offered(_PLACES, "ShapeStructInfo", "ShapeType")
@view_of(types.ShapeType)
class ShapeStructInfo(_Sized):
    def __init__(self, values: Any = None, ndim: int = -1, span: Any = None) -> None:
        self._node = said(vocabulary.shape_type, [values, ndim])

    @property
    def values(self) -> Any:
        return viewed(self._sizes())


@offered("ir ir.type", "PrimType")
@offered(_PLACES, "PrimStructInfo", "PrimType")
@view_of(types.PrimType)
class PrimStructInfo(StructInfo):
    def __init__(self, dtype: Any = None, value: Any = None, span: Any = None) -> None:
        if isinstance(dtype, np.dtype):
            dtype = dtype.name
        if not isinstance(dtype, str | None):
            dtype, value = None, dtype
        self._node = said(vocabulary.prim_type, [dtype, value])

    def __eq__(self, other: object) -> bool:
        return self.dtype == other if isinstance(other, str) else super().__eq__(other)

    __hash__ = StructInfo.__hash__
    dtype = property(lambda self: DataType(self._node.dtype))
    value = property(lambda self: viewed(self._node.value))


@offered(_PLACES, "TupleStructInfo", "TupleType")
@view_of(types.TupleType)
class TupleStructInfo(StructInfo):
    def __init__(self, fields: Sequence[Any], span: Any = None) -> None:
        self._node = type_from(list(fields))

    fields = property(lambda self: Array(map(struct_info_of, self._node.fields)))


@offered(_PLACES, "FuncStructInfo", "FuncType")
@view_of(types.FuncType)
class FuncStructInfo(StructInfo):
    def __init__(self, params: Any, ret: Any, purity: bool = True, span: Any = None) -> None:
        self._node = said(vocabulary.function_type, [params, ret, purity])

    @staticmethod
    def opaque_func(*, ret: Any = None, purity: bool = False, span: Any = None) -> FuncStructInfo:
        return FuncStructInfo(None, ret, purity)

    params = property(lambda self: None if self._node.is_variadic else Array(map(struct_info_of, self._node.params)))
    ret = property(lambda self: struct_info_of(self._node.result))
    derive_func = None
    purity = property(lambda self: self._node.is_pure)
