"""Values as the reader has them, their atoms, and what happens where paths fork and meet.

A value that is known while the program is read is that Python object, and a tuple is a tuple of values. Any other is a
`Value`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from pyrsistent import pvector

from ...base.classes import dataclass
from ...base.errors import CompileError, InternalError
from ...ir import expr
from ...ir.dtypes import INDEX
from ...ir.expr import Clause, ConstructorPattern, Expr, If, Match, Var, VarPattern, Wildcard
from ...ir.types import RefType, TensorType, TupleType, Type
from ...ops.python.numbers import TOO_LARGE
from ...ops.python.texts import code_points
from . import kinds
from .kinds import BOOL, NONE, Array, Items, Kind, List, Number, Record, Static, Text, Union, members_of, union_of
from .scopes import (
    FinalError,
    Scope,
    UnreachableError,
    apply,
    bind,
    bundled,
    bundled_type,
    emit,
    failure,
    here,
    packed,
    scalar,
    type_of,
    unbundled,
    within,
)


@dataclass(frozen=True, eq=False)
class Value:
    kind: Any
    atoms: tuple[Expr, ...]

    @property
    def atom(self) -> Any:
        return self.atoms[0]

    def __bool__(self) -> bool:
        raise InternalError("only the run gives the truth of this value")


@dataclass(frozen=True, eq=False)
class Derived(Value):
    """A view that still knows how it was taken."""

    tensor: Callable[[], Expr]


@dataclass(frozen=True, eq=False)
class Parts:
    """An instance of a class such as `range`, `zip` or `slice`, by the values that it is made of."""

    python_class: type
    parts: tuple[Any, ...]


class Display(tuple[Any, ...]):
    """A list that was just written out and that nothing else holds, so its items can still be told apart."""


class Pending:
    """What stands for a value that is not yet made."""

    def whole(self) -> Value:
        raise NotImplementedError


def kind_of(value: Any) -> Any:
    if isinstance(value, Value):
        return value.kind
    if isinstance(value, Parts):
        return Items(value.python_class, tuple(map(kind_of, value.parts)))
    return Items(tuple, tuple(map(kind_of, value))) if type(value) is tuple else Static(value)


def class_of(value: Any) -> type:
    """Of one that is no union."""
    return list if isinstance(value, Display) else kind_of(value).python_class


def is_known(value: Any) -> bool:
    return all(map(is_known, value)) if isinstance(value, tuple) else not isinstance(value, Value | Parts)


def value_in(kind: Kind, atoms: Iterator[Expr]) -> Any:
    if isinstance(kind, Items):
        items = tuple([value_in(item, atoms) for item in kind.items])
        return items if kind.python_class is tuple else Parts(kind.python_class, items)
    return kind.value if isinstance(kind, Static) else Value(kind, tuple(islice(atoms, len(kind.types()))))


def variables(kind: Kind | None, name: str) -> list[Var]:
    return [Var(name, type, span=here().span) for type in kinds.types_of(kind)]


def atoms_of(value: Any, kind: Kind) -> list[Expr]:
    """Those that hold it as a value of `kind`, which covers its own."""
    own = kind_of(value)
    if isinstance(own, Union) and own != kind:
        return _atoms_of_union(value, kind)
    if isinstance(kind, Union) and own != kind:
        return _as_member(value, own, kind)
    if own != kind and (own.sort != kind.sort or isinstance(kind, Static)):
        raise _misfit()
    match kind:
        case Items(_, items):
            parts = value.parts if isinstance(value, Parts) else value
            if not isinstance(parts, tuple) or len(parts) != len(items):
                raise _misfit()
            return [atom for part, item in zip(parts, items, strict=True) for atom in atoms_of(part, item)]
        case Number() | Text() if isinstance(own, Static):
            return [of_open_size(literal(value))]
        case Array():
            return _array_atoms(value, kind)
        case List() if isinstance(own, Items):
            return list(here().program.filled_list(kind, value).atoms)
    return [] if isinstance(kind, Static) else [of_open_size(atom) for atom in value.atoms]


def _misfit() -> Exception:
    return UnreachableError() if here().is_stale else InternalError(f"a value at {here().span} is not of its kind")


def literal(value: Any) -> Expr:
    if isinstance(value, str):
        return expr.constant(code_points(value), here().span)
    if type(value) is int and not -(2**63) <= value < 2**63:
        raise failure(OverflowError, TOO_LARGE.partition(": ")[2])
    return scalar(value, Number(type(value)).dtype)


def of_open_size(atom: Expr) -> Expr:
    """Relay would hold two static sizes that meet to be equal."""
    if isinstance(type := type_of(atom), TensorType) and any(size is not None for size in type.shape):
        return bind(atom, type.with_sizes([None] * len(type.shape)), "t")
    return atom


def _array_atoms(array: Value, kind: Array) -> list[Expr]:
    if array.kind.is_view and not kind.is_view:
        return [of_open_size(tensor_in(array))]
    if kind.is_view and not array.kind.is_view:
        sizes = [apply("relax.vm.size_of", base_of(array), axis=axis) for axis in range(kind.rank)]
        strides: list[Expr] = [scalar(1, INDEX)]
        for size in sizes[:0:-1]:
            strides.insert(0, apply("multiply", strides[0], size))
        return [of_open_size(array.atom), scalar(0, INDEX), *sizes, *strides[: kind.rank]]
    return [of_open_size(atom) for atom in array.atoms]


def base_of(array: Value) -> Expr:
    """The tensor that it is or shows, as that is now."""
    kind = array.kind
    return emit(expr.RefRead, array.atom, type=kind.base_type) if kind.place.is_written else array.atom


def tensor_in(array: Value) -> Expr:
    if not array.kind.is_view:
        return base_of(array)
    if isinstance(array, Derived):
        return array.tensor()
    _, start, *numbers = array.atoms
    if array.kind.is_compact and numbers:
        numbers[-1] = scalar(1, INDEX)
    return apply("py.view", base_of(array), start, numbers[: array.kind.rank], numbers[array.kind.rank :])


def placeholder(type: Type) -> Expr:
    """For an atom that nothing will read."""
    if isinstance(type, TensorType):
        return of_open_size(scalar(np.zeros([0] * len(type.shape)), type.dtype))
    if isinstance(type, TupleType):
        return packed(list(map(placeholder, type.fields)))
    if isinstance(type, RefType):
        return emit(expr.RefNew, placeholder(type.content), type=type)
    return emit(expr.Construct, here().program.empty_constructor(type), pvector(), type=type)


def _as_member(value: Any, own: Kind, union: Union) -> list[Expr]:
    """`own` may be a union of records."""
    if union.family:
        return [placeholder(union.family.type)] if own == NONE else [_record_atom(value, union)]
    sort = members_of(own)[0].sort
    found = [at for at, group in enumerate(union.groups) if any(each.sort == sort for each in members_of(group))]
    if not found:
        raise _misfit()
    atoms: list[Expr] = [scalar(found[0], kinds.TAG.dtype)]
    group = union.groups[found[0]]
    for storage, holder in union.holders.items():
        atoms += atoms_of(value, group) if storage == kinds.storage_of(group) else map(placeholder, holder.types())
    return atoms


def _record_atom(value: Any, kind: Kind) -> Expr:
    if not set(members_of(kind_of(value))) <= set(members_of(kind)):
        raise _misfit()
    return value.atom


def _atoms_of_union(value: Value, kind: Kind) -> list[Expr]:
    if value.kind.family and isinstance(kind, Union) and (kind.family or NONE not in value.kind.members):
        return _as_member(value, value.kind, kind)
    root, types = here().scope, kind.types()
    for arm, group in _groups_in(value) if not value.kind.family else cases(value):
        with entering(arm):
            finish(atoms_of(group, kind))
    here().scope = root
    return unbundled(root.close(bundled_type(types)), len(types))


# Forks


class entering:
    """Write in a scope, until no run gets further."""

    def __init__(self, scope: Scope) -> None:
        here().scope = scope

    def __enter__(self) -> None:
        self._span, self._site = here().span, here().site

    def __exit__(self, kind: Any, *_: object) -> bool:
        here().span, here().site = self._span, self._site
        return kind is UnreachableError


def finish(atoms: Sequence[Expr]) -> None:
    result = bundled(atoms)
    here().scope.result = result


def forked(condition: Any) -> list[tuple[Scope, bool]]:
    """The arms that a run may take, given a bool."""
    if not isinstance(condition, Value):
        return [(here().scope, bool(condition))]
    span = here().span
    arms = here().scope.fork(2, lambda blocks: If(condition.atom, *blocks, span=span))
    return list(zip(arms, (True, False), strict=True))


def matching(record: Expr, patterns: Sequence[expr.Pattern]) -> list[Scope]:
    span = here().span

    def branching(blocks: list[expr.Block]) -> Expr:
        clauses = [Clause(pattern, block, span=span) for pattern, block in zip(patterns, blocks, strict=True)]
        return Match(record, pvector(clauses), complete=False, span=span)

    return here().scope.fork(len(patterns), branching)


def pattern_for(constructor: expr.Constructor, names: Sequence[str] = ()) -> tuple[ConstructorPattern, list[Var]]:
    names = names or [""] * len(constructor.fields)
    fields = [Var(name or "t", type, span=here().span) for name, type in zip(names, constructor.fields, strict=True)]
    return ConstructorPattern(constructor, pvector(map(VarPattern, fields)), span=here().span), fields


def record_cases(record: Value) -> list[tuple[Scope, Any]]:
    """In each arm the record is open."""
    members, program = members_of(record.kind), here().program
    shapes = [program.shape_of(each.of) if isinstance(each, Record) else None for each in members]
    patterns = [
        pattern_for(shape.constructor, shape.names)
        if shape
        else pattern_for(program.empty_constructor(record.kind.types()[0]))
        for shape in shapes
    ]
    arms = matching(record.atom, [pattern for pattern, _ in patterns])
    for arm, shape, (_, fields) in zip(arms, shapes, patterns, strict=True):
        atoms = iter(fields)
        arm.opened[record.atom] = shape and (
            shape.of,
            {name: value_in(kind, atoms) for name, kind in shape.fields.items()},
        )
    return [(arm, None if each == NONE else Value(each, record.atoms)) for arm, each in zip(arms, members, strict=True)]


def _groups_of(union: Value) -> list[Any]:
    atoms = iter(union.atoms[1:])
    held = {storage: list(islice(atoms, len(holder.types()))) for storage, holder in union.kind.holders.items()}
    return [value_in(group, iter(held[kinds.storage_of(group)])) for group in union.kind.groups]


def _has_tag(union: Value, tag: int) -> Value:
    return Value(BOOL, (apply("equal", union.atom, scalar(tag, kinds.TAG.dtype)),))


def _groups_in(union: Value) -> list[tuple[Scope, Any]]:
    *groups, last = _groups_of(union)
    found = []
    for tag, group in enumerate(groups):
        (arm, _), (here().scope, _) = forked(_has_tag(union, tag))
        found.append((arm, group))
    return [*found, (here().scope, last)]


def cases(value: Any) -> list[tuple[Scope, Any]]:
    """An arm for each member of a union."""
    if not isinstance(kind := kind_of(value), Union):
        return [(here().scope, value)]
    if kind.family:
        return record_cases(value)
    found = []
    for here().scope, group in _groups_in(value):
        found += cases(group)
    return found


def is_among(value: Any, holds: Callable[[Kind], bool]) -> Any:
    """Whether the member that it is, is one for which `holds`."""
    chosen = [each for each in members_of(kind_of(value)) if holds(each)]
    if len(chosen) in (0, len(members_of(kind_of(value)))):
        return bool(chosen)
    root, program = here().scope, here().program
    if not value.kind.family:
        return chosen_among(root, [(arm, partial(is_among, group, holds)) for arm, group in _groups_in(value)])
    empty = partial(program.empty_constructor, value.kind.family.type)
    constructors = [program.shape_of(each.of).constructor if isinstance(each, Record) else empty() for each in chosen]
    patterns = [ConstructorPattern(each, pvector([Wildcard() for _ in each.fields])) for each in constructors]
    arms = matching(value.atom, [*patterns, Wildcard()])
    return chosen_among(root, [(arm, partial(bool, arm is not arms[-1])) for arm in arms])


def narrowed(value: Any, holds: Callable[[Kind], bool]) -> Any:
    """The caller knows that it is a member for which `holds`."""
    chosen = [each for each in members_of(kind_of(value)) if holds(each)]
    if not chosen:
        raise UnreachableError
    if len(chosen) == len(members_of(kind_of(value))):
        return value
    if value.kind.family:
        return None if chosen == [NONE] else Value(union_of(chosen), value.atoms)
    groups = [group for group in _groups_of(value) if any(map(holds, members_of(kind_of(group))))]
    if len(groups) == 1:
        return narrowed(groups[0], holds)
    root = here().scope
    return chosen_among(root, [(arm, partial(narrowed, group, holds)) for arm, group in _groups_in(value)])


def each(compute: Callable[..., Any], *values: Any) -> Any:
    """`compute(*values)` for values that are no unions. What only some cases refuse is refused by the run."""
    at = next(
        (at for at, value in enumerate(values) if isinstance(value, Value) and isinstance(value.kind, Union)), None
    )
    if at is None:
        return compute(*values)
    root, refusals = here().scope, list[CompileError]()

    def in_case(arm: Scope, member: Any) -> Any:
        try:
            with within(kind_of(member).sort):
                return each(compute, *values[:at], member, *values[at + 1 :])
        except CompileError as error:
            if isinstance(error, FinalError):
                raise
            refusals.append(error)
            here().scope = arm.emptied()
            raise failure(CompileError, error.message) from None

    try:
        return chosen_among(root, [(arm, partial(in_case, arm, member)) for arm, member in cases(values[at])])
    except UnreachableError:
        if refusals:
            raise refusals[0] from None
        raise


def either(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    root = here().scope
    return chosen_among(root, [(arm, then if holds else otherwise) for arm, holds in forked(condition)])


def chosen_among(root: Scope, arms: Sequence[tuple[Scope, Callable[[], Any]]]) -> Any:
    ends = []
    for arm, compute in arms:
        with entering(arm):
            value = compute()
            value = here().program.stored(value) if len(arms) > 1 else value
            ends.append(End(here().scope, {"": value}))
    return merged(root, ends)[""]


# Meetings


class End(NamedTuple):
    """Where one path has got to, with the values that are needed after it."""

    scope: Scope
    values: Mapping[Hashable, Any]


class Meeting:
    """Gives the paths one result, which holds all their values."""

    def __init__(self, ends: Sequence[End], known: Mapping[Hashable, Kind] | None = None) -> None:
        self.kinds: dict[Hashable, Kind] = dict(known or {})
        for end in () if known else ends:
            for name, value in end.values.items():
                self.kinds[name] = kinds.join(self.kinds.get(name), kind_of(value), (here().site, name))
        self.types = [type for kind in self.kinds.values() for type in kind.types()]
        self.type = bundled_type(self.types)
        for end in ends:
            with entering(end.scope):
                finish([atom for name, kind in self.kinds.items() for atom in self._atoms(end, name, kind)])

    def _atoms(self, end: End, name: Hashable, kind: Kind) -> list[Expr]:
        return atoms_of(end.values[name], kind) if name in end.values else list(map(placeholder, kind.types()))

    def values_in(self, whole: Var) -> dict[Hashable, Any]:
        atoms = iter(unbundled(whole, len(self.types)))
        return {name: value_in(kind, atoms) for name, kind in self.kinds.items()}


def merged(root: Scope, ends: Sequence[End]) -> Mapping[Hashable, Any]:
    """Go on after the paths that forked in `root`. If only one is left, that is where it has got to."""
    if not ends:
        raise UnreachableError
    if len(ends) == 1:
        here().scope = ends[0].scope
        return ends[0].values
    meeting, here().scope = Meeting(ends), root
    return meeting.values_in(root.close(meeting.type))
