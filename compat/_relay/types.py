"""Relay's types and data types."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from ...ir import expr, types
from ...ir.equality import structurally_equal
from ...ir.limits import MAX_ELEMENTS, MAX_RANK
from ...ir.module import Module, TypeDefinition
from ...ir.scalar import Scalar
from ...ir.symbolic import Symbolic
from .._core.modules import LANGUAGES, Expr
from .._core.namespaces import offer, offered
from .._core.numbers import AnySize, IntImm
from .._core.objects import Array, Object, Views, blamed, refused, unwrapped
from .._core.values import DataType

_TYPES = "relay relay.ty ir ir.type"
_ADT = "relay relay.adt ir ir.adt"
_VIEWS = Views()


@offered(_TYPES)
class Type(Object):
    """Types are equal if they differ only in the names of their parameters."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Type) and structurally_equal(self._node, other._node)

    def __hash__(self) -> int:
        return self._node.size

    def __repr__(self) -> str:
        return types.type_text(self._node)

    def astext(self, *args: Any, **options: Any) -> str:
        return repr(self)


def as_type(value: Any) -> types.Type:
    """None leaves it to inference."""
    if value is None:
        return types.Hole()
    if not isinstance(value, Type):
        raise refused(f"expected a type, but got a {type(value).__name__}")
    return value._node


def _all(values: Iterable[Any] | None) -> tuple[Any, ...]:
    return tuple(map(as_type, values or ()))


def type_view(type: types.Type) -> Any:
    return _VIEWS[type.__class__]._of(type)


def annotation_view(type: types.Type) -> Any:
    """None for what is left to inference."""
    return None if isinstance(type, types.Hole) else type_view(type)


def type_views(all: Iterable[types.Type]) -> Array:
    return Array(map(type_view, all))


@offered(f"{_TYPES} ir.tensor_type")
@_VIEWS.of(types.TensorType)
class TensorType(Type):
    def __init__(self, shape: Any, dtype: Any = "float32") -> None:
        sizes = [None if isinstance(size, Symbolic | Scalar) else size for size in unwrapped(list(shape))]
        if len(sizes) > MAX_RANK or not all(
            size is None or (isinstance(size, int) and 0 <= size <= MAX_ELEMENTS) for size in sizes
        ):
            raise refused(f"{sizes} is not the shape of a tensor", "write relay.Any() for a size that is not known")
        self._node = types.TensorType(tuple(sizes), str(DataType(dtype)))

    @property
    def shape(self) -> Array:
        return Array(AnySize() if size is None else IntImm("int32", size) for size in self._node.shape)

    @property
    def dtype(self) -> str:
        return self._node.dtype

    @property
    def concrete_shape(self) -> tuple[int, ...]:
        if self._node.has_unknown_dim:
            raise TypeError(f"{self} has a size that is not known")
        return self._node.shape


offer(
    "relay relay.ty",
    scalar_type=lambda dtype: TensorType((), dtype),
    is_dynamic=lambda type: type._node.has_unknown_dim,
)


@offered(_TYPES)
@_VIEWS.of(types.TupleType)
class TupleType(Type):
    def __init__(self, fields: Iterable[Any]) -> None:
        with blamed():
            self._node = types.TupleType(_all(fields))

    fields = property(lambda self: type_views(self._node.fields))


@offered(_TYPES)
@_VIEWS.of(types.FuncType)
class FuncType(Type):
    def __init__(self, arg_types: Any, ret_type: Any, type_params: Any = None, type_constraints: Any = None) -> None:
        with blamed():
            self._node = types.FuncType(_all(arg_types), as_type(ret_type), _all(type_params))

    arg_types = property(lambda self: type_views(self._node.params))
    ret_type = property(lambda self: type_view(self._node.result))
    type_params = property(lambda self: type_views(self._node.type_params))
    type_constraints = ()


@offered(_TYPES, "RefType", "RelayRefType")
@_VIEWS.of(types.RefType)
class RefType(Type):
    def __init__(self, value: Any) -> None:
        self._node = types.RefType(as_type(value))

    value = property(lambda self: type_view(self._node.content))


@offered(_TYPES)
class TypeKind:
    Type, ShapeVar, BaseType, Constraint, AdtHandle, TypeData = 0, 1, 2, 4, 5, 6


@offered(_TYPES)
@_VIEWS.of(types.TypeVar)
class TypeVar(Type):
    def __init__(self, name_hint: str, kind: int = TypeKind.Type) -> None:
        self._node = types.TypeVar(str(name_hint))

    name_hint = property(lambda self: self._node.name)
    kind = TypeKind.Type


@offered(_TYPES)
@_VIEWS.of(types.Hole)
class IncompleteType(Type):
    def __init__(self, kind: int = TypeKind.Type) -> None:
        self._node = types.Hole()


@offered(_TYPES)
class GlobalTypeVar(Type):
    """The name of a data type. Without a call it is that type with no arguments."""

    def __init__(self, name_hint: str, kind: int = TypeKind.AdtHandle) -> None:
        self._node = types.DataType(str(name_hint))

    name_hint = property(lambda self: self._node.name)
    kind = TypeKind.AdtHandle

    def __call__(self, *args: Any) -> TypeCall:
        return TypeCall(self, args)

    def _definition_in(self, module: Module) -> TypeData:
        if self.name_hint not in module.types:
            raise refused(f"the module has no type `{self.name_hint}`")
        return TypeData.viewing(module.types[self.name_hint])


@offered(f"{_TYPES} ir.type_relation")
@_VIEWS.of(types.DataType)
class TypeCall(Type):
    def __init__(self, func: GlobalTypeVar, args: Iterable[Any]) -> None:
        with blamed():
            self._node = types.DataType(func.name_hint, _all(args))

    func = property(lambda self: GlobalTypeVar(self._node.name))
    args = property(lambda self: type_views(self._node.args))


_positions: WeakKeyDictionary[expr.Constructor, int] = WeakKeyDictionary()  # within their types


@offered(_ADT)
class Constructor(Expr):
    _language = "relay"

    def __init__(self, name_hint: str, inputs: Iterable[Any], belong_to: GlobalTypeVar) -> None:
        self._node = expr.Constructor(str(name_hint), _all(inputs), types.DataType(belong_to.name_hint))

    name_hint = property(lambda self: self._node.name)
    inputs = property(lambda self: type_views(self._node.fields))
    belong_to = property(lambda self: GlobalTypeVar(self._node.result.name))

    @property
    def tag(self) -> int:
        """As in TVM, the high bits tell types apart and the low ones are the position. A tuple has the tag 0."""
        prefix = zlib.crc32(self._node.result.name.encode()) % 0x7FFF + 1
        return prefix << 16 | _positions[self._node] if self._node in _positions else -1

    def __call__(self, *args: Any) -> Any:
        return LANGUAGES["relay"].call(self, args)

    def __repr__(self) -> str:
        return self.name_hint


@offered(_ADT)
class TypeData(Object):
    _language = "relay"

    def __init__(self, header: GlobalTypeVar, type_vars: Iterable[Any], constructors: Iterable[Constructor]) -> None:
        self._node = TypeDefinition(header.name_hint, _all(type_vars), tuple(each._node for each in constructors))
        for constructor in self._node.constructors:  # made before the type's parameters were known
            object.__setattr__(constructor, "result", types.DataType(self._node.name, self._node.params))
        self.viewing(self._node)

    @classmethod
    def viewing(cls, definition: TypeDefinition) -> TypeData:
        _positions.update((constructor, position) for position, constructor in enumerate(definition.constructors))
        return cls._of(definition)

    header = property(lambda self: GlobalTypeVar(self._node.name))
    type_vars = property(lambda self: type_views(self._node.params))
    constructors = property(lambda self: Array(map(Constructor._of, self._node.constructors)))

    def _added_to(self, module: Module, name: str) -> Module:
        if name != self._node.name:
            raise refused(f"the definition of `{self._node.name}` cannot be stored as `{name}`")
        return replace(module, types=module.types.set(name, self._node))


@offered("topi.utils topi.util")
def get_const_tuple(in_tuple: Iterable[Any]) -> tuple[Any, ...]:
    """A shape with plain integers for the sizes that are known."""
    return tuple(int(size) if isinstance(size, int) else size for size in in_tuple)
