"""Everything that can be iterated over is taken by position: whether it has an item there, and which."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from functools import partial, reduce
from types import GeneratorType
from typing import Any

from . import lists
from .calls import call
from .kinds import Array, Items, Kind, List, Number, Static, Text, general, members_of
from .numbers import at_most, atom_of, both, equal, length_between, less, minus, negation, plus, require, times
from .operations import get_item, length_of, method_of, type_name
from .program import kinds_within
from .records import all_fields, as_tuple, is_record, new_cell, read_cell, write_cell
from .rewriting import ENDED
from .scopes import UnreachableError, apply, failure, here, refusal, scalar
from .table import converts, function_for, is_library, stands_for
from .values import Parts, Value, class_of, each, either, is_among, kind_of, narrowed

_MAX_KNOWN_RANGE = 64


class Counting:
    """Of `Parts`: a start, a step and a length."""


class Stepping:
    """Of `Parts`: the ends of a `zip` must come together."""

    def __next__(self) -> None: ...


class Watching:
    """Of `Parts`: a list of the items of a deque, the deque, and its length at the start."""


class Walking:
    """Of `Parts`: the lists of a table's keys, values and slots, the class of the view, and its length at the start."""


@stands_for(GeneratorType)
class Generating:
    """Of `Parts`: a closure that gives the next item, or ENDED."""


@stands_for(GeneratorType)
class Cursor:
    """Of `Parts`: an iterable, and a cell with the position of the next item, or -1 after the end."""


class Taking:
    """Of `Parts`: a stream, and a cell for the item that `has_item` has taken from it."""


STREAMS = (Generating, Cursor)  # the iterators that keep their own state, and so may be used more than once
KEYS, VALUES, ITEMS = [type(view) for view in ({}.keys(), {}.values(), {}.items())]  # of `Parts`, which is the dict


def is_view_of_record(value: Any) -> bool:
    return isinstance(value, Parts) and value.python_class in (VALUES, ITEMS) and is_record(value.parts[0])


def _entries(view: type, table: Any) -> Any:
    if not is_record(table):
        call(function_for(dict, "close_gaps"), table)
        keys, values, _, slots = table.parts[:4]
        return Parts(Walking, (keys, values, slots, view, lists.length(keys)))
    names = tuple(table.kind.of.fields)
    if view is KEYS:
        return names
    return all_fields(table) if view is VALUES else tuple(zip(names, all_fields(table), strict=True))


def _has_entry(walk: Parts, at: Any) -> Any:
    keys, _, slots, _, length = walk.parts
    live = lists.get(slots, minus(lists.length(slots), 1))
    is_same = both(equal(live, length), equal(lists.length(keys), length))
    require(is_same, RuntimeError, "dictionary changed size during iteration")
    return less(at, length)


def _entry_at(walk: Parts, at: Any) -> Any:
    keys, values, _, view, _ = walk.parts
    if view is ITEMS:
        return lists.get(keys, at), lists.get(values, at)
    return lists.get(keys if view is KEYS else values, at)


@converts(takes_unions=True)
def iterable(value: Any) -> Any:
    return each(_iterable, value)


def _iterable(value: Any) -> Any:
    kind, python_class = kind_of(value := as_tuple(value)), class_of(value)
    if python_class is range:
        start, stop, step = value.parts
        return Parts(Counting, (start, step, length_between(start, stop, step)))
    if python_class in (KEYS, VALUES, ITEMS):
        return each(partial(_entries, python_class), value.parts[0])
    if issubclass(python_class, dict):
        return _entries(KEYS, value)
    if python_class is filter:
        return iterable(call(function_for(filter, "sifted" if draws_on_stream(value) else "listed"), *value.parts))
    if python_class in STREAMS:
        return Parts(Taking, (value, new_cell(here().program.slot((Taking, here().site, here().span)), ENDED)))
    if isinstance(value, enum.EnumType):
        return tuple(value)
    if isinstance(kind, Array) and not kind.rank:
        raise failure(TypeError, "iteration over a 0-d array")
    if isinstance(value, tuple | str) or isinstance(kind, Array | List | Text) or python_class in _TAKEN_BY_POSITION:
        return value
    if is_library(python_class):
        return Parts(Watching, (call(method_of(value, "in_order")), value, length_of(value)))
    if is_record(value) and hasattr(python_class, "__iter__") and not hasattr(python_class, "__next__"):
        return iterable(call(method_of(value, "__iter__")))
    if hasattr(python_class, "__iter__") or hasattr(python_class, "__getitem__"):
        raise refusal(
            f"a `{type_name(value)}` cannot be iterated over in compiled code", "loop over a list, or by index"
        )
    raise failure(TypeError, f"'{type_name(value)}' object is not iterable")


_TAKEN_BY_POSITION = (Counting, Stepping, Walking, Watching, Taking, zip, enumerate, reversed, map)


@converts(takes_unions=True)
def draws_on_stream(items: Any) -> bool:
    """Then it may have no end, and to take an item ahead of its turn may show."""
    kinds = kinds_within([kind_of(items)], opens_records=False)
    return any(isinstance(kind, Items) and kind.python_class in STREAMS for kind in kinds)


converts((GeneratorType, "generator"))(lambda step: Parts(Generating, (step,)))


@converts((GeneratorType, "stream"))
def as_stream(items: Any) -> Any:
    if class_of(items) in STREAMS:
        return items
    if class_of(items) is filter:
        return call(function_for(filter, "sifted"), *items.parts)
    return Parts(Cursor, (iterable(lists.stored(items)), new_cell(here().program.slot(Cursor), 0)))


def lasting(value: Any) -> Any:
    """With a stream in the place of each iterator that may be used only once."""
    if not holds_iterator(kind_of(value)):
        return value
    return tuple(map(lasting, value)) if type(value) is tuple else each(_lasting_member, value)


def _lasting_member(value: Any) -> Any:
    return as_stream(value) if hasattr(class_of(value), "__next__") else lasting(value)


def holds_iterator(kind: Kind) -> bool:
    return any(
        any(map(holds_iterator, each.items)) if each.python_class is tuple else hasattr(each.python_class, "__next__")
        for each in members_of(kind)
        if isinstance(each, Items)
    )


@converts((GeneratorType, "advance"))
def advanced(stream: Parts) -> Any:
    """Its next item, or ENDED."""
    if stream.python_class is Generating:
        return call(stream.parts[0])
    (items, position), at = stream.parts, read_cell(stream.parts[1])

    def moved(has_more: bool) -> Any:
        write_cell(position, plus(at, 1) if has_more else -1)
        return each(item_at, items, at) if has_more else ENDED

    has_more = either(less(at, 0), bool, partial(each, has_item, items, at))
    return either(has_more, partial(moved, True), partial(moved, False))


def _take(stream: Any, taken: Any) -> Any:
    item = lists.stored(each(advanced, stream))
    each(lambda cell: write_cell(cell, item), taken)
    return is_among(item, Static(ENDED).__ne__)


def _all_have_item(columns: Sequence[Any], at: Any) -> Any:
    """Those after the first that has ended are not asked."""
    if not columns:
        return True
    return either(each(has_item, columns[0], at), partial(_all_have_item, columns[1:], at), bool)


def known_items(items: Any, with_ranges: bool = False) -> tuple[Any, ...] | None:
    """Of an iterable whose length is known, and whose items take no call."""
    if isinstance(items, tuple | str):
        return tuple(items)
    if not isinstance(items, Parts) or items.python_class in (map, Walking, Watching, Taking):
        return None
    if items.python_class is Counting:
        start, step, count = items.parts
        if not with_ranges or isinstance(count, Value) or count > _MAX_KNOWN_RANGE:
            return None
        return tuple([plus(start, times(at, step)) for at in range(count)])
    if items.python_class in (enumerate, reversed):
        if (inner := known_items(items.parts[0], with_ranges)) is None:
            return None
        return (
            inner[::-1]
            if items.python_class is reversed
            else tuple([(plus(items.parts[1], at), x) for at, x in enumerate(inner)])
        )
    columns: list[Any] = [known_items(each, with_ranges) for each in items.parts]
    if None in columns or (items.python_class is Stepping and len(set(map(len, columns))) > 1):
        return None
    return tuple(zip(*columns, strict=False))


@converts()
def has_item(items: Any, at: Any) -> Any:
    """It is asked once for each position, in order."""
    if not isinstance(items, Parts) or items.python_class in (Counting, reversed):
        # That it is not negative tells LLVM that no index needs to wrap.
        return both(at_most(0, at), less(at, items.parts[-1] if isinstance(items, Parts) else length_of(items)))
    if items.python_class is Walking:
        return _has_entry(items, at)
    if items.python_class is Watching:
        require(equal(length_of(items.parts[1]), items.parts[2]), RuntimeError, "deque mutated during iteration")
        return less(at, items.parts[2])
    if items.python_class is enumerate:
        return each(has_item, items.parts[0], at)
    if items.python_class is Taking:
        return _take(*items.parts)
    columns = items.parts[items.python_class is map :]
    if items.python_class is not Stepping and draws_on_stream(items):
        return _all_have_item(columns, at)
    found = [each(has_item, part, at) for part in columns]
    whole = reduce(both, found, bool(found))
    if items.python_class is Stepping:
        have_ended = reduce(both, map(negation, found), True)
        require(negation(both(negation(whole), negation(have_ended))), ValueError, "zip() arguments differ in length")
    return whole


@converts()
def item_at(items: Any, at: Any) -> Any:
    """There is one."""
    if isinstance(kind_of(items), List):
        return lists.get(items, at)
    if not isinstance(items, Parts):
        return one_of(items, at) if isinstance(items, tuple) else get_item(items, at)
    parts, inner = items.parts, partial(each, item_at)
    if items.python_class is Counting:
        return plus(parts[0], times(at, parts[1]))
    if items.python_class is Taking:
        return narrowed(each(read_cell, parts[1]), Static(ENDED).__ne__)
    if items.python_class is Walking:
        return _entry_at(items, at)
    if items.python_class is Watching:
        return lists.get(parts[0], at)
    if items.python_class is enumerate:
        return plus(parts[1], at), inner(parts[0], at)
    if items.python_class is reversed:
        return each(_backwards, parts[0], minus(minus(parts[1], 1), at))
    if items.python_class is map:
        return call(parts[0], *[inner(part, at) for part in parts[1:]])
    return tuple([inner(part, at) for part in parts])


def _backwards(items: Any, at: Any) -> Any:
    if isinstance(kind_of(items), List):
        require(has_item(items, at), RuntimeError, "a list has shrunk within a loop over its reverse")
    return item_at(items, at)


def one_of(items: Sequence[Any], at: Any, first: int = 0) -> Any:
    """The item at a position that only the run may give. `first` is the position of the first."""
    if not items:
        raise UnreachableError
    if not isinstance(at, Value) or len(items) == 1:
        return items[0 if isinstance(at, Value) else at - first]
    kinds = {general(kind_of(item)) for item in items}
    if isinstance(kind := kinds.pop(), Number) and not kinds and not any(isinstance(item, Value) for item in items):
        return Value(kind, (apply("py.item", scalar(list(items), kind.dtype), [atom_of(minus(at, first), "int64")]),))
    half = len(items) // 2
    return either(
        less(at, first + half),
        partial(one_of, items[:half], at, first),
        partial(one_of, items[half:], at, first + half),
    )


def unpacked(value: Any, count: int, starred: int | None = None) -> Any:
    """As for `a, *b, c = value`, where `starred` is 1."""
    return each(partial(_unpacked, count, starred), iterable(value))


def _unpacked(count: int, starred: int | None, items: Any) -> tuple[Any, ...]:
    known = known_items(items)
    items = known if known is not None else call(list, items) if isinstance(items, Parts) else items
    length, needed = length_of(items), count - (starred is not None)
    expected = f"{'at least ' * (starred is not None)}{needed}"
    require(
        negation(less(length, needed)),
        ValueError,
        f"not enough values to unpack (expected {expected}, got {{}})",
        length,
    )
    if starred is None:
        require(equal(length, count), ValueError, f"too many values to unpack (expected {count})")
        return tuple([item_at(items, at) for at in range(count)])
    end = minus(length, needed - starred)
    middle = call(list, get_item(items, Parts(slice, (starred, end, None))))
    return (
        *[item_at(items, at) for at in range(starred)],
        middle,
        *[item_at(items, plus(end, at)) for at in range(needed - starred)],
    )


def spread(value: Any) -> tuple[Any, ...] | None:
    """The items of `*value`, if their number is known."""
    return known_items(iterable(value), with_ranges=True)
