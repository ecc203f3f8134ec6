"""The *kind* of a value: all that the reader knows of it, which decides the atoms that hold it.

Kinds only ever widen. A program is read again until none does, so a variable or a field may hold anything that Python
allows. Where it does hold several sorts of value, its kind is a union, and each use branches.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ...adt.value import ADT
from ...base.classes import dataclass
from ...base.errors import Span
from ...ir.dtypes import INDEX, NAMES
from ...ir.types import DataType, RefType, TensorType, Type
from ...ops.python.texts import CHARACTER
from .scopes import bundled_type, here, refusal

PYTHON_DTYPES = {bool: "bool", int: INDEX, float: "float64"}
TAG = COUNT = TensorType((), "int32")  # small enough to lie in a reference without a box
_MAX_TUPLE_DEPTH = 4


class Slot:
    """The kind of all that some variable, field or list has been seen to hold. None if that is nothing so far."""

    def __init__(self, site: Hashable) -> None:
        self.site, self._kind, self._read_in = site, None, None

    @property
    def kind(self) -> Any:
        self._read_in = here()
        return self._kind

    def widen(self, kind: Kind | None) -> None:
        wider = join(before := self._kind, kind, self.site)
        if wider is not None and _depth(wider) > _MAX_TUPLE_DEPTH:
            wider = _with_tuples_loosened(wider, self.site)
        if self._kind is not before:  # by way of a list that holds itself
            wider = join(self._kind, wider, self.site)
        if wider != self._kind:
            self._kind = wider
            here().is_stale |= self._read_in is here()


class Group:
    """One of a partition that only ever gets coarser."""

    def __init__(self) -> None:
        self._parent = self
        self.number = next(here().program.numbers)

    @property
    def root(self) -> Self:
        while self._parent._parent is not self._parent:
            self._parent = self._parent._parent
        return self._parent

    def unite(self, other: Self) -> None:
        if self.root is not other.root:
            older, newer = sorted((self.root, other.root), key=lambda group: group.number)
            newer._parent = older
            older._absorb(newer)

    def _absorb(self, other: Any) -> None:
        raise NotImplementedError


class Place(Group):
    """Arrays that may be one, or views of one. If any of them is written to, each lives in a reference."""

    written_at: Span | None = None  # of the root

    @property
    def is_written(self) -> bool:
        return self.root.written_at is not None

    def note_write(self) -> None:
        here().is_stale |= not self.is_written
        self.root.written_at = self.root.written_at or here().span

    def _absorb(self, other: Any) -> None:
        here().is_stale |= (self.written_at is None) != (other.written_at is None)
        self.written_at = self.written_at or other.written_at


class ListPlace(Place):
    """Lists that may be one. They have one kind of element."""

    def __init__(self, site: Hashable) -> None:
        super().__init__()
        self._element = Slot(site)

    @property
    def element(self) -> Slot:
        return self.root._element

    def _absorb(self, other: Any) -> None:
        super()._absorb(other)
        here().is_stale = True
        self._element.widen(other._element.kind)

    @property
    def items_type(self) -> Type:
        """Numbers lie in a tensor, and any other elements in a tree."""
        kind = self.element.kind
        return TensorType((None,), kind.dtype) if isinstance(kind, Number) else here().program.tree_type(self.root)


class Family(Group):
    """Classes whose instances meet in some union. They are the constructors of one data type."""

    has_none = False

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = here().program.type_names.fresh(name)

    @property
    def type(self) -> DataType:
        return DataType(self.root.name)

    def note_none(self) -> None:
        here().is_stale |= not self.root.has_none
        self.root.has_none = True

    def _absorb(self, other: Any) -> None:
        here().is_stale = True
        self.has_none |= other.has_none


class Class:
    """Records with the same fields: the instances of a class, the dicts with some keys, or the closures of a `def`."""

    def __init__(self, name: str, python_class: type, fields: Sequence[str], origin: Any = None) -> None:
        self.name, self.python_class, self.origin = name, python_class, origin
        self.fields = {field: Slot((self, field)) for field in fields}
        self.written: dict[str, Span] = {}  # each of these is a cell
        self.family = Family(name)
        self.is_made = False  # whether any instance is

    def note_write(self, field: str) -> None:
        here().is_stale |= field not in self.written
        self.written.setdefault(field, here().span)


class Kind:
    python_class: Any

    def types(self) -> list[Type]:
        """Of its atoms."""
        raise NotImplementedError

    @property
    def sort(self) -> Hashable:
        """A union has at most one member of each."""
        return self.python_class


@dataclass(frozen=True, eq=False)
class Static(Kind):
    """A value that is known while the program is read: a constant, a function, a class or a module."""

    value: Any

    @property
    def python_class(self) -> type:
        return type(self.value)

    @property
    def _identity(self) -> Hashable:
        is_plain = isinstance(self.value, int | float | str | np.generic | np.dtype)
        return (type(self.value), repr(self.value)) if is_plain else id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def types(self) -> list[Type]:
        return []

    @property
    def sort(self) -> Hashable:
        return self if general(self) is self else self.python_class


@dataclass(frozen=True)
class Number(Kind):
    """A Python number or a NumPy scalar."""

    python_class: type

    @property
    def dtype(self) -> str:
        return PYTHON_DTYPES.get(self.python_class) or NAMES[np.dtype(self.python_class)]

    def types(self) -> list[Type]:
        return [TensorType((), self.dtype)]


@dataclass(frozen=True)
class Text(Kind):
    python_class = str

    def types(self) -> list[Type]:
        return [TensorType((None,), CHARACTER)]


@dataclass(frozen=True)
class Array(Kind):
    """A view has a start, sizes and strides beside the tensor that it shows, whose rank is `base_rank`."""

    python_class = np.ndarray
    dtype: str
    rank: int
    place: Place
    base_rank: int | None = None
    is_compact: bool = True  # its elements are neighbours, in order

    @property
    def is_view(self) -> bool:
        return self.base_rank is not None

    @property
    def base_type(self) -> TensorType:
        return TensorType((None,) * (self.rank if self.base_rank is None else self.base_rank), self.dtype)

    def types(self) -> list[Type]:
        numbers = [TensorType((), INDEX)] * (1 + 2 * self.rank) * self.is_view
        return [RefType(self.base_type) if self.place.is_written else self.base_type, *numbers]

    @property
    def sort(self) -> Hashable:
        return self.dtype, self.rank, len(self.base_type.shape) if self.place.is_written else self.rank


@dataclass(frozen=True)
class Items(Kind):
    """A fixed number of values. Its class is `tuple`, or one that the reader takes apart, such as `range`."""

    python_class: type
    items: tuple[Kind, ...]

    def types(self) -> list[Type]:
        return [type for item in self.items for type in item.types()]

    @property
    def sort(self) -> Hashable:
        return tuple if self.python_class is tuple else (self.python_class, len(self.items))


@dataclass(frozen=True)
class List(Kind):
    """A list, or a tuple whose length only the run gives."""

    python_class: type
    place: ListPlace

    def types(self) -> list[Type]:
        return [RefType(COUNT), RefType(self.place.items_type)]


@dataclass(frozen=True)
class Record(Kind):
    of: Class

    @property
    def python_class(self) -> type:
        return self.of.python_class

    def types(self) -> list[Type]:
        return [self.of.family.type]

    @property
    def sort(self) -> Hashable:
        return self.of


@dataclass(frozen=True)
class Opaque(Kind):
    """A data value or a function that a loaded model gave, and that only a model can take."""

    python_class = ADT
    type: Type

    def types(self) -> list[Type]:
        return [self.type]

    @property
    def sort(self) -> Hashable:
        return self.type


@dataclass(frozen=True)
class Cell(Kind):
    """A variable that closures share, or a field that is assigned."""

    content: Slot

    def types(self) -> list[Type]:
        return [RefType(bundled_type(types_of(self.content.kind)))]

    @property
    def sort(self) -> Hashable:
        return self.content


@dataclass(frozen=True)
class Union(Kind):
    """Records and None need one atom. With anything else, a tag that numbers the `groups` comes before their atoms."""

    members: tuple[Kind, ...]

    @property
    def family(self) -> Family | None:
        """If it needs no tag."""
        is_plain = all(isinstance(each, Record) or each == NONE for each in self.members)
        return next(each.of.family for each in self.members if isinstance(each, Record)) if is_plain else None

    @property
    def groups(self) -> list[Kind]:
        records = [each for each in self.members if isinstance(each, Record)]
        return [*([union_of(records)] if records else ()), *[each for each in self.members if each not in records]]

    @property
    def holders(self) -> dict[Hashable, Kind]:
        """The groups that have atoms of their own, by `storage_of`."""
        return {storage_of(group): group for group in self.groups}

    def types(self) -> list[Type]:
        if family := self.family:
            return [family.type]
        return [TAG, *[type for each in self.holders.values() for type in each.types()]]


def storage_of(group: Kind) -> Hashable:
    """Numbers of one dtype share an atom, so that arithmetic on `float | np.float64` need not look at the tag."""
    return group.dtype if isinstance(group, Number) else group


class _Unbound:
    def __repr__(self) -> str:
        return "no value"


UNBOUND = _Unbound()
NONE, TEXT, BOOL, INT, FLOAT = Static(None), Text(), Number(bool), Number(int), Number(float)


def types_of(kind: Kind | None) -> list[Type]:
    return kind.types() if kind else []


def members_of(kind: Kind | None) -> tuple[Kind, ...]:
    return kind.members if isinstance(kind, Union) else (kind,) if kind else ()


def is_number_class(python_class: type) -> bool:
    is_numpy = issubclass(python_class, np.integer | np.floating | np.bool_) and python_class is not np.longdouble
    return is_numpy or python_class in PYTHON_DTYPES


def union_of(members: Iterable[Kind]) -> Any:
    if len(members := tuple(members)) < 2:
        return members[0] if members else None
    records = [each.of.family for each in members if isinstance(each, Record)]
    for family in records[1:]:
        records[0].unite(family)
    if (family := Union(members).family) and NONE in members:
        family.note_none()
    return Union(members)


def general(kind: Any, for_the_heap: bool = False) -> Any:
    """Without its constants. What goes on the heap must also not keep a large array alive for a small view of it."""
    match kind:
        case Static(value) if type(value) is str or is_number_class(type(value)):
            return TEXT if type(value) is str else Number(type(value))
        case Items(python_class, items) if python_class in (tuple, range, slice):
            return Items(python_class, tuple([general(each, for_the_heap) for each in items]))
        case Items(python_class) if for_the_heap and hasattr(python_class, "__next__"):
            raise refusal("an iterator cannot be kept, since it may be used only once", "keep `list(...)` of it")
        case Union(members):
            return Union(tuple([general(each, for_the_heap) for each in members]))
        case Array() if for_the_heap and not kind.place.is_written:
            return replace(kind, base_rank=None, is_compact=True)
    return kind


def join(first: Any, second: Any, site: Hashable) -> Any:
    """It equals `first` if that covers `second`. Their places become one."""
    if first is None or second is None or first == second:
        return first or second
    members: dict[Hashable, Kind] = {}
    for member in (*members_of(first), *members_of(second)):
        sort = member.sort
        members[sort] = _join_alike(members[sort], member, site) if sort in members else member
    return union_of(members.values())


def _join_alike(first: Any, second: Any, site: Hashable) -> Kind:
    if first == second:
        return first
    if isinstance(first, Array):
        first.place.unite(second.place)
        has_one_base = first.base_type is second.base_type and (first.is_view or second.is_view)
        if not has_one_base:
            return replace(first, base_rank=None, is_compact=True)
        return replace(first, base_rank=len(first.base_type.shape), is_compact=first.is_compact and second.is_compact)
    if isinstance(first, Items) and isinstance(second, Items) and len(first.items) == len(second.items):
        pairs = enumerate(zip(first.items, second.items, strict=True))
        return Items(first.python_class, tuple([join(ours, theirs, (site, at)) for at, (ours, theirs) in pairs]))
    if not isinstance(first, Items | List):
        return general(first)
    whole = next((each for each in (first, second) if isinstance(each, List)), None) or _loose_tuple(site)
    return _absorbing(_absorbing(whole, first), second)


def _loose_tuple(site: Hashable) -> List:
    return List(tuple, here().program.list_place((site, tuple)))


def _absorbing(whole: List, other: Items | List) -> List:
    if isinstance(other, List):
        whole.place.unite(other.place)
    for item in other.items if isinstance(other, Items) else ():
        whole.place.element.widen(general(item, for_the_heap=True))
    return whole


def _depth(kind: Kind) -> int:
    tuples = [each for each in members_of(kind) if isinstance(each, Items)]
    return max([1 + max(map(_depth, each.items), default=0) for each in tuples], default=0)


def _with_tuples_loosened(kind: Kind, site: Hashable) -> Kind:
    """Tuples that nest ever more deeply, as those of a tree do, become one kind that holds itself."""
    whole = _loose_tuple(site)

    def loosened(inner: Kind) -> Kind:
        for member in (members := members_of(inner)):
            if isinstance(member, List) and member.python_class is tuple:
                whole.place.unite(member.place)
            elif member.sort is tuple and isinstance(member, Items):
                _absorbing(whole, Items(tuple, tuple(map(loosened, member.items))))
        return union_of([whole if each.sort is tuple else each for each in members])

    return loosened(kind)
