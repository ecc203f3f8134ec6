"""Types. Equal types are one object, so comparing and hashing them costs nothing at any depth."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakValueDictionary

from ..base.classes import dataclass
from ..base.errors import known_as
from ..base.forks import new_lock
from ..base.ordering import reached
from .dtypes import is_available
from .limits import MAX_NESTING, MAX_TYPE_SIZE
from .symbolic import Size, Symbol, symbols_in


class TypeTooLargeError(Exception):
    def __init__(self) -> None:
        super().__init__(f"the type nests more than {MAX_NESTING:,} deep or has more than {MAX_TYPE_SIZE:,} parts")


class Type:
    depth: int = 1
    size: int = 1
    variables: frozenset[Type] = frozenset()  # the free type variables and the holes in it
    symbols: frozenset[Symbol] = frozenset()
    has_unknown_dim: bool = False
    is_open: bool = False  # whether it leaves the rank or the dtype of a tensor, or the length of a shape, unknown

    @property
    def sizes(self) -> tuple[Size | None, ...]:
        """Its own dimensions or value, as opposed to those of its parts."""
        return ()

    def with_sizes(self, sizes: Sequence[Size | None]) -> Type:
        return self

    @property
    def parts(self) -> tuple[Type, ...]:
        return ()

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return self

    def __repr__(self) -> str:
        return type_text(self, budget=200)


class TypeVar(Type):
    """A declared type parameter. Compared by identity; the name is a hint."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.variables = frozenset([self])


class Hole(Type):
    """A type left for inference to find, written `_`."""

    @property
    def variables(self) -> frozenset[Type]:  # pyright: ignore[reportIncompatibleVariableOverride]
        """Not stored: each binding starts with a hole, and a cycle in each would be left to the collector."""
        return frozenset([self])


_interned: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
_interning = new_lock()


class _Interned(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if not kwargs and (known := _interned.get((cls, *args))) is not None:
            return known
        made = super().__call__(*args, **kwargs)
        key = (cls, *vars(made).values())
        with _interning:
            if (known := _interned.get(key)) is not None:
                return known
            made.summarise()
            _interned[key] = made
        return made


class _Structural(Type, metaclass=_Interned):
    __match_args__: tuple[str, ...]
    _has_one_form = False  # whether its values do, whatever its parts leave open

    def summarise(self) -> None:
        parts = self.parts
        depth, size = 1 + max((part.depth for part in parts), default=0), 1 + sum(part.size for part in parts)
        if depth > MAX_NESTING or size > MAX_TYPE_SIZE:
            raise TypeTooLargeError
        variables = frozenset().union(*(part.variables for part in parts))
        vars(self).update(
            depth=depth,
            size=size,
            variables=variables.difference(getattr(self, "type_params", ())),
            symbols=frozenset().union(*map(symbols_in, self.sizes), *(part.symbols for part in parts)),
            has_unknown_dim=None in self.sizes or any(part.has_unknown_dim for part in parts),
            is_open=self.is_open or (not self._has_one_form and any(part.is_open for part in parts)),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, name) for name in self.__match_args__)


@dataclass(frozen=True, eq=False, repr=False)
class TensorType(_Structural):
    shape: tuple[Size | None, ...]  # None is `?`, a size known only at run time
    dtype: str

    def summarise(self) -> None:
        super().summarise()
        is_available(self.dtype)  # a type that was unpickled has been past no reader

    @property
    def sizes(self) -> tuple[Size | None, ...]:
        return self.shape

    def with_sizes(self, sizes: Sequence[Size | None]) -> Type:
        return TensorType(tuple(sizes), self.dtype)


@dataclass(frozen=True, eq=False, repr=False)
class OpenTensorType(_Structural):
    """A tensor whose rank or dtype is not known. Make one with `tensor_type`."""

    shape: tuple[Size | None, ...] | None
    dtype: str | None
    is_open = True

    @property
    def sizes(self) -> tuple[Size | None, ...]:
        return self.shape or ()

    def with_sizes(self, sizes: Sequence[Size | None]) -> Type:
        return self if self.shape is None else OpenTensorType(tuple(sizes), self.dtype)


def tensor_type(shape: tuple[Size | None, ...] | None, dtype: str | None) -> TensorType | OpenTensorType:
    return OpenTensorType(shape, dtype) if shape is None or dtype is None else TensorType(shape, dtype)


@dataclass(frozen=True, eq=False, repr=False)
class ShapeType(_Structural):
    """Of a shape that is a value of its own."""

    shape: tuple[Size | None, ...] | None

    def summarise(self) -> None:
        vars(self)["is_open"] = self.shape is None
        super().summarise()

    @property
    def sizes(self) -> tuple[Size | None, ...]:
        return self.shape or ()

    def with_sizes(self, sizes: Sequence[Size | None]) -> Type:
        return self if self.shape is None else ShapeType(tuple(sizes))


@dataclass(frozen=True, eq=False, repr=False)
class PrimType(_Structural):
    """Of a number that is no tensor. That of an integer or a bool may say which number."""

    dtype: str
    value: Size | None = None

    @property
    def sizes(self) -> tuple[Size | None, ...]:
        return (self.value,)

    def with_sizes(self, sizes: Sequence[Size | None]) -> Type:
        return PrimType(self.dtype, sizes[0])


@dataclass(frozen=True, eq=False, repr=False)
class AnyType(_Structural):
    """Of every value."""


@dataclass(frozen=True, eq=False, repr=False)
class TupleType(_Structural):
    fields: tuple[Type, ...]

    @property
    def parts(self) -> tuple[Type, ...]:
        return self.fields

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return TupleType(tuple(parts))


@dataclass(frozen=True, eq=False, repr=False)
class FuncType(_Structural):
    params: tuple[Type, ...]
    result: Type
    type_params: tuple[TypeVar, ...] = ()
    is_pure: bool = True
    is_variadic: bool = False  # `R.Callable` without parameters, which says nothing of them
    _has_one_form = True

    @property
    def parts(self) -> tuple[Type, ...]:
        return (*self.params, self.result)

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return FuncType(tuple(parts[:-1]), parts[-1], self.type_params, self.is_pure, self.is_variadic)


@dataclass(frozen=True, eq=False, repr=False)
class RefType(_Structural):
    content: Type

    @property
    def parts(self) -> tuple[Type, ...]:
        return (self.content,)

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return RefType(parts[0])


@dataclass(frozen=True, eq=False, repr=False)
class DataType(_Structural):
    """One of the module's data types, applied to arguments."""

    name: str
    args: tuple[Type, ...] = ()
    _has_one_form = True

    @property
    def parts(self) -> tuple[Type, ...]:
        return self.args

    def with_parts(self, parts: Sequence[Type]) -> Type:
        return DataType(self.name, tuple(parts))


UNIT: Type = TupleType(())
BOOL: Type = TensorType((), "bool")
ANY: Type = AnyType()
TENSOR_TYPES = (TensorType, OpenTensorType)


def held_types(type: Type) -> tuple[Type, ...] | None:
    """The fields of a tuple. At run time a shape is a record of scalars too, and so is a primitive value."""
    if isinstance(type, ShapeType) and type.shape is not None:
        return (TensorType((), "int64"),) * len(type.shape)
    if isinstance(type, PrimType):
        return (TensorType((), type.dtype),)
    return type.fields if isinstance(type, TupleType) else None


def held_tensors(type: Type) -> tuple[TensorType, ...]:
    """Of an operator's result: the tensor itself, or its fields."""
    fields = held_types(type)
    return tuple([known_as(TensorType, each) for each in ((type,) if fields is None else fields)])


def substitute(type: Type, mapping: Mapping[Any, Type]) -> Type:
    """Replace free type variables and holes."""
    if type in mapping:
        return mapping[type]
    if not any(variable in mapping for variable in type.variables):
        return type
    if isinstance(type, FuncType) and type.type_params:
        mapping = {variable: mapping[variable] for variable in type.variables if variable in mapping}
    return type.with_parts([substitute(part, mapping) for part in type.parts])


def in_order_of_appearance(types: Iterable[Type]) -> list[Type]:
    """The free variables and holes of `types`. Sets of them have no stable order, and output must."""
    roots = list(types)
    free = frozenset().union(*(root.variables for root in roots))
    return [type for type in reached(roots, lambda type: type.parts if type.variables else ()) if type in free]


def shape_text(shape: Iterable[object]) -> str:
    return f"({', '.join('?' if size is None else str(size) for size in shape)})"


def _hinted_name(type: TypeVar | DataType) -> str:
    return type.name


def type_text(type: Type, name_of: Callable[[TypeVar | DataType], str] = _hinted_name, budget: int = -1) -> str:
    """The type in Relay's syntax. After `budget` parts the rest is elided."""

    def listed(types: Iterable[Type]) -> str:
        shown = []
        for item in types:
            if budget == 0:
                return ", ".join([*shown, "..."])
            shown.append(show(item))
        return ", ".join(shown)

    def show(type: Type) -> str:
        nonlocal budget
        budget -= 1
        match type:
            case TensorType(shape, dtype):
                return f"Tensor[{shape_text(shape)}, {dtype}]" if shape else dtype
            case OpenTensorType(shape, dtype):
                return f"Tensor[{'?' if shape is None else shape_text(shape)}, {dtype or '?'}]"
            case ShapeType(shape):
                return "Shape" if shape is None else f"Shape[{shape_text(shape)}]"
            case PrimType(dtype):
                return f"Prim[{dtype}]"
            case AnyType():
                return "Any"
            case TupleType(fields):
                return f"({listed(fields)}{',' if len(fields) == 1 else ''})"
            case FuncType(params, result, type_params):
                generic = f"[{listed(type_params)}]" if type_params else ""
                return f"fn {generic}({listed(params)}) -> {listed([result])}"
            case RefType(content):
                return f"ref({listed([content])})"
            case DataType(_, args):
                return f"{name_of(type)}[{listed(args)}]" if args else name_of(type)
            case TypeVar():
                return name_of(type)
        return "_"

    return show(type)
