"""A list is two references: to its length, and to its elements.

Numbers lie in a tensor with room to spare. Other elements lie in a tree whose nodes each have one element and four
children, so that an index takes a few steps. The length of an argument is inverted until the list is changed.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import numpy as np
from pyrsistent import pvector

from ...ir import expr
from ...ir.dtypes import INDEX
from ...ir.expr import Expr, Var
from ...ir.types import UNIT, TensorType, Type
from .kinds import BOOL, COUNT, INT, List, ListPlace, Number, general, types_of
from .numbers import atom_of, cast, equal, less, minus, plus, require
from .scopes import UnreachableError, apply, bundled_type, emit, here, scalar, unbundled
from .values import (
    Display,
    Parts,
    Pending,
    Value,
    atoms_of,
    either,
    entering,
    finish,
    forked,
    kind_of,
    matching,
    pattern_for,
    placeholder,
    value_in,
)

CHILDREN = 4
_MAX_LENGTH = 2**31 - 1
_INDEX = TensorType((), INDEX)


def stored(value: Any) -> Any:
    """As a variable holds it."""
    if isinstance(value, Display):
        return filled(List(list, here().program.list_place((here().site, here().span, _depth(value)))), value)
    if isinstance(value, Pending):
        return value.whole()
    if isinstance(value, Parts):
        return Parts(value.python_class, stored(value.parts))
    return tuple(map(stored, value)) if type(value) is tuple else value


def _depth(value: Any) -> int:
    return 1 + max(map(_depth, value), default=0) if isinstance(value, tuple) else 0


def new_list(label: Hashable = (), python_class: type = list, room: Any = 0) -> Value:
    return _empty(List(python_class, here().program.list_place((here().site, here().span, label))), room)


def _empty(kind: List, room: Any) -> Value:
    type = kind.place.items_type
    is_tensor = isinstance(type, TensorType)
    return _holding(kind, scalar(0, COUNT.dtype), _zeros(room, type.dtype) if is_tensor else placeholder(type))


def _holding(kind: List, count: Expr, items: Expr) -> Value:
    return Value(
        kind,
        tuple([emit(expr.RefNew, *each, type=type) for *each, type in zip((count, items), kind.types(), strict=True)]),
    )


def _zeros(length: Any, dtype: str) -> Expr:
    return apply("relax.zeros", apply("relax.vm.make_shape", [atom_of(length, INDEX)]), dtype=dtype)


def filled(kind: List, items: Sequence[Any]) -> Value:
    items = list(map(stored, items))
    for item in items:
        kind.place.element.widen(general(kind_of(item), for_the_heap=True))
    element = kind.place.element.kind
    if isinstance(element, Number) and not any(isinstance(item, Value) for item in items) and _fit(items):
        numbers = Value(INT, (scalar(items, element.dtype),))
        return _holding(kind, scalar(len(items), COUNT.dtype), *atoms_of(numbers, INT))
    made = _empty(kind, len(items))
    for position, item in enumerate(items):
        put(made, position, item)
    set_length(made, len(items))
    return made


def _fit(numbers: Sequence[Any]) -> bool:
    return np.array(numbers).dtype != object and all(type(each) is not int or each < 2**63 for each in numbers)


def _count(xs: Value) -> Expr:
    return emit(expr.RefRead, xs.atom, type=COUNT)


def length(xs: Value) -> Value:
    count = _count(xs)
    if xs.kind.place.is_written and xs.kind.place.root in here().program.given_places():
        count = apply("maximum", count, apply("bitwise_not", count))
    return Value(INT, (cast(count, INDEX),))


def set_length(xs: Value, count: Any) -> None:
    emit(expr.RefWrite, xs.atom, atom_of(count, COUNT.dtype), type=UNIT)


def mark_unchanged(xs: Value) -> None:
    emit(expr.RefWrite, xs.atom, apply("bitwise_not", _count(xs)), type=UNIT)


def has_changed(xs: Value) -> Value:
    return Value(BOOL, (apply("greater_equal", _count(xs), scalar(0, COUNT.dtype)),))


def note_change(xs: Value) -> None:
    """A write of the user's, as opposed to one that fills a new list."""
    xs.kind.place.note_write()
    if xs.kind.place.root in here().program.given_places():
        set_length(xs, length(xs))


def _items(xs: Value) -> Var:
    return emit(expr.RefRead, xs.atoms[1], type=xs.kind.place.items_type)


def _set_items(xs: Value, items: Expr) -> None:
    emit(expr.RefWrite, xs.atoms[1], items, type=UNIT)


def get(xs: Value, position: Any) -> Any:
    """The position is within the list."""
    place, at = xs.kind.place.root, atom_of(position, INDEX)
    if (element := place.element.kind) is None:
        raise UnreachableError
    if isinstance(element, Number):
        return Value(element, (apply("py.item", _items(xs), [at]),))
    types = element.types()
    found = _tree_function(place, "get", [], bundled_type(types), _write_get)(_items(xs), at)
    return value_in(element, iter(unbundled(found, len(types))))


def put(xs: Value, position: Any, item: Any) -> None:
    """The position is within the list, or within its room."""
    place, item = xs.kind.place, stored(item)
    place.element.widen(general(kind_of(item), for_the_heap=True))
    at, atoms = atom_of(position, INDEX), atoms_of(item, element := place.element.kind)
    if isinstance(element, Number):
        return _set_items(xs, apply("py.with_item", _items(xs), [at], *atoms))
    tree = _items(xs)
    _set_items(xs, placeholder(tree.type))  # so that its nodes are changed in place
    _set_items(xs, _tree_function(place.root, "put", element.types(), tree.type, _write_put)(tree, at, *atoms))


def push(xs: Value, item: Any) -> None:
    item = stored(item)
    xs.kind.place.element.widen(general(kind_of(item), for_the_heap=True))
    count = length(xs)

    def enlarge() -> None:
        require(less(count, _MAX_LENGTH // 2), MemoryError, "a list has too many elements")
        longer = apply("concatenate", [_items(xs), _zeros(plus(count, 4), element.dtype)])
        _set_items(xs, apply("copy", longer))  # which has its memory to itself

    if isinstance(element := xs.kind.place.element.kind, Number):
        either(less(count, Value(INT, (apply("relax.vm.size_of", _items(xs), axis=0),))), lambda: None, enlarge)
    put(xs, count, item)
    set_length(xs, plus(count, 1))


def numbers_in(xs: Value) -> Expr:
    """The vector of a list of numbers."""
    return apply("py.view", _items(xs), scalar(0, INDEX), [length(xs).atom], [scalar(1, INDEX)])


# The tree


def _tree_function(
    place: ListPlace, name: str, more: Sequence[Type], result: Type, write: Callable[..., None]
) -> Callable[..., Var]:
    types = [place.items_type, _INDEX, *more]
    return here().program.helper(
        (name, place.items_type, *types_of(place.element.kind)), name, types, result, partial(write, place)
    )


def _step(at: Expr) -> tuple[Expr, Expr]:
    """The child that leads to a position other than 0, and the position within that child."""
    rest = atom_of(minus(Value(INT, (at,)), 1), INDEX)
    return apply("bitwise_and", rest, scalar(CHILDREN - 1, INDEX)), apply("right_shift", rest, scalar(2, INDEX))


def _write_get(place: ListPlace, itself: Callable[..., Var], tree: Var, at: Var) -> None:
    pattern, fields = pattern_for(here().program.node_constructor(place))
    (here().scope,) = matching(tree, [pattern])
    (found, _), (further, _) = forked(equal(Value(INT, (at,)), 0))
    with entering(found):
        finish(fields[CHILDREN:])
    with entering(further):
        child, rest = _step(at)
        for arm, number in _each_child(child):
            here().scope = arm
            finish([itself(fields[number], rest)])


def _write_put(place: ListPlace, itself: Callable[..., Var], tree: Var, at: Var, *item: Var) -> None:
    def finish_node(children: Sequence[Expr], element: Sequence[Expr]) -> None:
        finish([emit(expr.Construct, node, pvector([*children, *element]), type=tree.type)])

    node, empty = here().program.node_constructor(place), here().program.empty_constructor(tree.type)
    (pattern, fields), (no_node, _) = pattern_for(node), pattern_for(empty)
    inner, here().scope = matching(tree, [pattern, no_node])
    finish_node([placeholder(tree.type)] * CHILDREN, item)
    here().scope = inner
    (here().scope, _), (further, _) = forked(equal(Value(INT, (at,)), 0))
    finish_node(fields[:CHILDREN], item)
    here().scope = further
    child, rest = _step(at)
    for here().scope, number in _each_child(child):
        changed = itself(fields[number], rest, *item)
        finish_node([*fields[:number], changed, *fields[number + 1 : CHILDREN]], fields[CHILDREN:])


def _each_child(child: Expr) -> list[tuple[Any, int]]:
    found = []
    for number in range(CHILDREN - 1):
        (arm, _), (here().scope, _) = forked(equal(Value(INT, (child,)), number))
        found.append((arm, number))
    return [*found, (here().scope, CHILDREN - 1)]
