"""Lists and tuples."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..functions.builtin import index, refuse
from ..functions.sequences import (
    add,
    changing,
    is_fixed,
    joined,
    new_sequence,
    plain_tuple,
    position,
    push,
    put,
    repeated,
    set_length,
    stretch,
)
from ..iteration import item_at
from ..table import implements, outlined
from .sets import in_any_order


@implements((list, "collected"))
def _collected(python_class: type, items: Any) -> Any:
    made = new_sequence(python_class)
    for item in items:
        push(made, item)
    return made


@implements((list, "sliced"))
def _sliced(sequence: Any, start: int, length: int, step: int) -> Any:
    made = new_sequence(type(sequence), length)
    for at in range(length):
        put(made, at, item_at(sequence, start))
        start = add(start, step)
    set_length(made, length)
    return made


@implements((list, "copy"))
def _copy(items: Any) -> Any:
    return items[:]


def _is_like(sequence: Any, other: Any) -> bool:
    return isinstance(other, list if isinstance(sequence, list) else tuple)


@implements((list, "__add__"), (tuple, "__add__"))
def _add(a: Any, b: Any) -> Any:
    if not _is_like(a, b):
        return NotImplemented
    if is_fixed(a) and is_fixed(b):
        return joined(a, b)
    made = new_sequence(type(a), add(len(a), len(b)))
    set_length(made, _fill(made, _fill(made, 0, a), b))
    return made


def _fill(made: Any, at: int, items: Any) -> int:
    for item in items:
        put(made, at, item)
        at = add(at, 1)
    return at


@implements(*[(kind, name) for kind in (list, tuple) for name in ("__mul__", "__rmul__")])
def _repeat(items: Any, count: Any) -> Any:
    if not isinstance(count, (int, np.integer)):
        return NotImplemented
    if (short := repeated(items, index(count))) is not None:
        return short
    if (length := len(items) * max(index(count), 0)) >= 1 << 30:
        raise MemoryError("a list has too many elements")
    made, items, at = new_sequence(type(items), length), plain_tuple(items), 0
    while at < length:
        at = _fill(made, at, items)
    set_length(made, length)
    return made


# Searching


@implements((list, "__contains__"), (tuple, "__contains__"), takes_unions=True)
def _contains(items: Any, wanted: Any) -> bool:
    for item in items:  # noqa: SIM110
        if item == wanted:
            return True
    return False


@implements((range, "__contains__"))
def _is_in_range(whole: range, number: Any) -> bool:
    if not isinstance(number, (int, np.integer)):
        return _contains(whole, number)
    steps, rest = divmod(index(number) - whole.start, whole.step)
    return rest == 0 and 0 <= steps < len(whole)


@implements((list, "index"), (tuple, "index"), takes_unions=True)
def _index(items: Any, wanted: Any, start: int = 0, /) -> int:
    for at in range(len(items))[start:]:
        if item_at(items, at) == wanted:
            return at
    raise ValueError(f"{wanted!r} is not in list" if isinstance(wanted, (int, str)) else "the item is not in the list")


@implements((list, "count"), (tuple, "count"), takes_unions=True)
def _count(items: Any, wanted: Any, /) -> int:
    return sum(1 for item in items if item == wanted)


# Changing


@implements((list, "append"), takes_unions=True)
def _append(items: Any, item: Any, /) -> None:
    push(changing(items), item)


@implements((list, "extend"))
def _extend(items: Any, more: Any, /) -> None:
    items = changing(items)
    if isinstance(more, list) and not is_fixed(more):  # it may be the list itself
        for at in range(len(more)):
            push(items, item_at(more, at))
    else:
        for item in more:
            push(items, item)


@implements((list, "__iadd__"))
def _add_to(items: Any, more: Any) -> Any:
    items.extend(more)
    return items


@implements((list, "__imul__"))
def _repeat_in_place(items: Any, count: Any) -> Any:
    items[:] = items * count
    return items


@implements((list, "clear"))
def _clear(items: Any) -> None:
    set_length(changing(items), 0)


@implements((list, "pop"))
def _pop(items: Any, at: Any = None, /) -> Any:
    if not items:
        raise IndexError("pop from empty list")
    items, last = changing(items), add(len(items), -1)
    if at is None:
        item = item_at(items, last)
        set_length(items, last)
        return item
    item = item_at(items, at := position(items, at, "pop index"))
    _close_gap(items, at, 1)
    return item


def _close_gap(items: Any, start: int, width: int) -> None:
    length = len(items) - width
    for at in range(start, length):
        put(items, at, item_at(items, add(at, width)))
    set_length(items, length)


@implements((list, "insert"), takes_unions=True)
def _insert(items: Any, at: Any, item: Any, /) -> None:
    items, length = changing(items), len(items)
    at = max(index(at) + length, 0) if at < 0 else min(index(at), length)
    push(items, item)
    for place in range(length, at, -1):
        put(items, place, item_at(items, add(place, -1)))
    put(items, at, item)


@implements((list, "remove"), takes_unions=True)
def _remove(items: Any, wanted: Any, /) -> None:
    for at, item in enumerate(items):
        if item == wanted:
            return _close_gap(changing(items), at, 1)
    raise ValueError("list.remove(x): x not in list")


@implements((list, "reverse"))
def _reverse(items: Any) -> None:
    items, last = changing(items), len(items) - 1
    for at in range(len(items) // 2):
        early, late = item_at(items, at), item_at(items, last - at)
        put(items, at, late)
        put(items, last - at, early)


@implements((list, "__setitem__"), takes_unions=True)
def _set(items: Any, key: Any, value: Any) -> None:
    if not isinstance(key, slice):
        return put(changing(items), position(items, key, "assignment index"), value)
    (start, length, step), new = stretch(key, len(items)), list(value)
    if length == len(new):
        for at in range(length):
            put(changing(items), start + at * step, item_at(new, at))
    elif step == 1:
        rest = items[start + length :]
        set_length(changing(items), start)
        items.extend(new + rest)
    else:
        raise ValueError("attempt to assign a sequence to an extended slice of another size")


@implements((list, "__delitem__"))
def _delete(items: Any, key: Any) -> None:
    if not isinstance(key, slice):
        return _close_gap(changing(items), position(items, key, "assignment index"), 1)
    if key.step is not None:
        refuse("a slice with a step cannot be deleted in compiled code", "keep the others with a comprehension")
    start, length, _ = stretch(key, len(items))
    _close_gap(changing(items), start, length)


# Sorting


@implements((list, "sort"), takes_unions=True)
def _sort(items: Any, *, key: Any = None, reverse: Any = False) -> None:
    for at, item in enumerate(sorted(items, key=key, reverse=reverse)):
        put(changing(items), at, item)


@implements(sorted, takes_unions=True)
def _sorted(iterable: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    items = _collected(list, in_any_order(iterable) if key is None else iterable)
    made = new_sequence(list, len(items))
    for at, source in enumerate(_order_of(items if key is None else _collected(list, map(key, items)), bool(reverse))):
        put(made, at, item_at(items, int(source)))
    set_length(made, len(items))
    return made


@outlined
def _order_of(keys: Any, reverse: bool) -> Any:
    """A stable merge sort, which asks the keys only for `<`."""
    length, width = len(keys), 1
    order, merged = np.arange(length), np.arange(length)
    while width < length:
        left = right = middle = end = 0
        for at in range(length):
            if at == end:
                left, middle = at, min(add(at, width), length)
                right, end = middle, min(add(middle, width), length)
            takes_right = left == middle
            if not takes_right and right < end:
                early, late = int(order[left]), int(order[right])
                takes_right = bool(
                    item_at(keys, early if reverse else late) < item_at(keys, late if reverse else early)
                )
            merged[at] = order[right if takes_right else left]
            left, right = add(left, int(not takes_right)), add(right, int(takes_right))
        order, merged, width = merged, order, 2 * width
    return order
