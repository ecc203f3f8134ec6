"""The operations on lists, tuples and dicts of fixed keys from which the library makes the others."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

from ....base.errors import CompileError
from .. import lists, numbers
from ..calls import active, call
from ..expressions import changing_keys, dict_of
from ..iteration import ITEMS, KEYS, VALUES, item_at, iterable, known_items
from ..kinds import List
from ..numbers import as_index, evaluated, position_in
from ..operations import OPERATIONS, binary, truth
from ..records import all_fields, as_tuple, field_of, is_record, set_field
from ..scopes import FinalError, failure, here, within
from ..table import converts, function_for
from ..values import Display, Parts, Value, class_of, each, either, is_known, kind_of

_MAX_REPEATED = 8


@converts((list, "__len__"), (tuple, "__len__"))
def _length(sequence: Any) -> Any:
    return len(sequence) if isinstance(sequence, tuple) else lists.length(sequence)


@converts((list, "__getitem__"), (tuple, "__getitem__"))
def _get(sequence: Any, key: Any) -> Any:
    if class_of(key) is not slice:
        return item_at(sequence, position(sequence, key, "index"))
    if isinstance(sequence, tuple) and is_known(key.parts):
        return type(sequence)(evaluated(tuple.__getitem__, sequence, slice(*key.parts)))
    return call(function_for(list, "sliced"), sequence, *stretch(key, _length(sequence)))


@converts()
def position(sequence: Any, key: Any, role: str) -> Any:
    name = class_of(sequence).__name__
    index = as_index(key, f"{name} indices must be integers or slices, not {{}}")
    return position_in(index, _length(sequence), f"{name} {role} out of range".replace("list pop", "pop"))


@converts()
def stretch(key: Any, length: Any) -> tuple[Any, ...]:
    """The start, the length and the step of a slice."""
    return each(lambda *bounds: tuple(numbers.stretch_of(Parts(slice, bounds), length)), *key.parts)


@converts()
def new_sequence(python_class: type, room: Any = 0) -> Any:
    """A list, or a tuple of unknown length. Until it is given away, `push` may fill it."""
    return lists.new_list((), list if issubclass(python_class, list) else tuple, room)


push: Any = converts((list, "push"), takes_unions=True)(lists.push)
put: Any = converts(takes_unions=True)(lists.put)
set_length: Any = converts()(lists.set_length)
add: Any = converts()(lambda a, b: numbers.plus(a, b))  # of two positions, which cannot overflow


@converts()
def changing(sequence: Any) -> Any:
    """The list, for a change that the user asks for."""
    lists.note_change(sequence := lists.stored(sequence))
    return sequence


@converts()
def may_have_changed(sequence: Any) -> bool:
    """Whether the program has `changing` of it anywhere."""
    return sequence.kind.place.is_written


@converts()
def is_fixed(sequence: Any) -> bool:
    """Whether its items are told apart while the program is read."""
    return isinstance(sequence, tuple) or is_record(sequence, tuple)


@converts()
def plain_tuple(sequence: Any) -> Any:
    return tuple(items) if isinstance(items := as_tuple(sequence), tuple) else items


@converts(list)
def _list(items: Any = (), /) -> Any:
    return each(partial(_collected, list), iterable(items))


@converts(tuple)
def _tuple(items: Any = (), /) -> Any:
    is_one = isinstance(kind_of(items), List) and class_of(items) is tuple
    return items if is_one else each(partial(_collected, tuple), iterable(items))


def _collected(python_class: type, items: Any) -> Any:
    if (known := known_items(items, with_ranges=python_class is tuple)) is not None:
        return Display(known) if python_class is list else known
    return call(function_for(list, "collected"), python_class, items)


@converts()
def joined(a: Any, b: Any) -> Any:
    """Of two that are fixed."""
    return type(a)((*a, *as_tuple(b)))


@converts()
def repeated(items: Any, count: Any) -> Any:
    """Or None, unless it is short and fixed."""
    is_short = isinstance(items, tuple) and not isinstance(count, Value) and len(items) * count <= _MAX_REPEATED
    return type(items)(lists.stored(tuple(items)) * count) if is_short else None


@converts(takes_unions=True)
def mapped(function: Any, items: Any) -> Any:
    """A list of the results, which stays fixed if the items are."""

    def applied(at: int, item: Any) -> Any:
        with within(at):
            return lists.stored(call(function, item))

    if (known := known_items(iterable(items))) is not None:
        return Display([applied(*each) for each in enumerate(known)])
    return call(list, call(map, function, items))


# Dicts of fixed keys


@converts(dict, takes_unions=True)
def _dict(source: Any = (), /, **named: Any) -> Any:
    def made(source: Any) -> Any:
        pairs = iterable(call(function_for(dict, "pairs"), source) if issubclass(class_of(source), dict) else source)
        if (known := known_items(pairs)) is not None:
            return dict_of((*known, *named.items()))
        return call(function_for(dict, "table"), pairs, tuple(named.items()))

    return each(made, source)


@converts((dict, "__len__"))
def _count(record: Value) -> int:
    return len(record.kind.of.fields)


for _name, _view in {"keys": KEYS, "values": VALUES, "items": ITEMS}.items():
    converts((dict, _name))(partial(lambda view, table: Parts(view, (table,)), _view))


def _keys(record: Value) -> tuple[str, ...]:
    return tuple(record.kind.of.fields)


def _items(record: Value) -> tuple[Any, ...]:
    return tuple(zip(record.kind.of.fields, all_fields(record), strict=True))


@converts((dict, "copy"))
def _copy(record: Value) -> Value:
    return dict_of(_items(record))


@converts((dict, "__or__"))
def _merged(record: Value, other: Any) -> Any:
    if is_record(other, dict):
        return dict_of(_items(record) + _items(other))
    if not issubclass(class_of(other), dict):
        return NotImplemented
    return call(function_for(dict, "table"), _items(record), Parts(ITEMS, (other,)))


def _dict_method(*names: str) -> Callable[[Callable[..., Any]], Any]:
    """It is given one record, while its other arguments may be unions."""

    def declare(method: Callable[..., Any]) -> Any:
        @wraps(method)
        def for_each(record: Value, *args: Any) -> Any:
            return each(lambda one: method(one, *args), record)

        return converts(*[(dict, name) for name in names], takes_unions=True)(for_each)

    return declare


@_dict_method("__delitem__", "pop", "popitem", "clear")
def _change_keys(record: Value, *_: Any) -> Any:
    """The next round makes such dicts as tables. What still takes them as records is then never run."""
    if (layout := record.kind.of.origin) in (program := here().program).samples.fields:
        program.samples.take_as_tables(layout)
        program.start_over()
        active()[0].needs.clear()
        raise FinalError("this dict must be taken as a table", here().span)  # which ends a round that is stale
    here().is_stale |= _keys(record) not in changing_keys()
    changing_keys().add(_keys(record))
    raise failure(CompileError, "this dict cannot get or lose keys: work on `dict(...)` of it")


def _by_key(names: Sequence[str], key: Any, found: Callable[[str], Any], missing: Callable[[], Any]) -> Any:
    if not isinstance(key, Value):
        return found(names[names.index(key)]) if isinstance(key, str) and key in names else missing()
    if not names:
        return missing()
    is_first = truth(binary(OPERATIONS[ast.Eq], key, names[0]))
    return either(is_first, partial(found, names[0]), partial(_by_key, names[1:], key, found, missing))


@converts((dict, "__getitem__"))
def _field(record: Value, key: Any) -> Any:
    def missing() -> Any:
        return call(function_for(BaseException, "raise"), call(KeyError, key))

    return _by_key(_keys(record), key, partial(field_of, record), missing)


@_dict_method("get")
def _field_or(record: Value, key: Any, default: Any = None, /) -> Any:
    return _by_key(_keys(record), key, partial(field_of, record), lambda: default)


@converts((dict, "__contains__"))
def _has_field(record: Value, key: Any) -> Any:
    return _by_key(_keys(record), key, lambda _: True, bool)


@_dict_method("__setitem__")
def _set_field(record: Value, key: Any, value: Any) -> None:
    value = lists.stored(value)
    _by_key(_keys(record), key, lambda name: set_field(record, name, value), partial(_change_keys, record))


@_dict_method("setdefault")
def _field_or_new(record: Value, key: Any, default: Any = None, /) -> Any:
    return _by_key(_keys(record), key, partial(field_of, record), partial(_change_keys, record))
