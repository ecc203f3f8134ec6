"""The built-in functions that loop, and those of `functools` and `itertools`."""

from __future__ import annotations

import enum
import functools
import itertools
import math
import operator
import sys
from functools import partial
from types import GeneratorType
from typing import Any

from ....base.errors import CompileError
from ..functions.builtin import made_of, refuse
from ..functions.objects import members_by_name
from ..functions.sequences import add, is_fixed, mapped, plain_tuple
from ..iteration import draws_on_stream, has_item, item_at, iterable
from ..table import ABSENT, implements
from .sets import in_any_order


def _sum(items: Any, /, start: Any = 0) -> Any:
    for item in in_any_order(items):
        start = start + item
    return start


def _compensated_sum(items: Any, /, start: Any = 0) -> Any:
    """From 3.12, Python adds back what rounding has taken from a sum of its own floats."""
    lost = 0.0
    for item in in_any_order(items):
        total = start + item
        if type(start) is float and type(total) is float:
            lost += (start - total) + item if abs(start) >= abs(item) else (item - total) + start
        start = total
    return start + lost if type(start) is float and lost != 0.0 and math.isfinite(lost) else start


implements(sum, takes_unions=True)(_compensated_sum if sys.version_info >= (3, 12) else _sum)


@implements(any)
def _any(items: Any, /) -> bool:
    return any(item for item in in_any_order(items))


@implements(all)
def _all(items: Any, /) -> bool:
    return all(item for item in in_any_order(items))


def _extreme(is_better: Any, name: str, /, *args: Any, key: Any = None, default: Any = ABSENT) -> Any:
    items = args if len(args) != 1 else iterable(in_any_order(args[0]) if key is None else args[0])
    if not args:
        raise TypeError(f"{name} expected at least 1 argument, got 0")
    if not has_item(items, 0):
        if default is ABSENT:
            raise ValueError(f"{name}() arg is an empty sequence")
        return default
    best = item_at(items, 0)
    score = best if key is None else key(best)
    if len(args) > 1:
        for item in args[1:]:
            best, score = _better(is_better, key, item, best, score)
        return best
    at = 1
    while has_item(items, at):
        (best, score), at = _better(is_better, key, item_at(items, at), best, score), add(at, 1)
    return best


def _better(is_better: Any, key: Any, item: Any, best: Any, score: Any) -> tuple[Any, Any]:
    if key is None:
        return item if is_better(item, best) else best, None
    return (item, own) if is_better(own := key(item), score) else (best, score)


implements(min, takes_unions=True)(partial(_extreme, operator.lt, "min"))
implements(max, takes_unions=True)(partial(_extreme, operator.gt, "max"))


def _once(items: Any) -> Any:
    """As an iterator, which a program may use only once."""
    return map(_same, items)


def _same(item: Any) -> Any:
    return item


@implements(filter, takes_unions=True)
def _filter(test: Any, items: Any, /) -> Any:
    return made_of(filter, bool if test is None else test, iterable(items))


@implements((filter, "listed"), takes_unions=True)
def _kept(test: Any, items: Any) -> Any:
    """A `for` loop does without this, and tests each item as it gets to it."""
    return [item for item in items if test(item)]


@implements((filter, "sifted"), takes_unions=True)
def _sifted(test: Any, items: Any) -> Any:
    for item in items:
        if test(item):
            yield item


def _in_advance(items: Any) -> Any:
    """For a function that takes all its items at once, where Python's takes each in its turn."""
    if draws_on_stream(items):
        refuse("this cannot take its items from a generator", "pass `list(...)` of it, or write a generator for this")
    return items


@implements((zip, "columns"))
def _columns(rows: Any) -> Any:
    """`zip(*rows)`"""
    if not rows:
        raise CompileError("`zip(*rows)` of no rows is not supported: test for that first")
    if is_fixed(first := rows[0]):
        return plain_tuple(mapped(partial(_column, rows), tuple(range(len(first)))))
    return [_column(rows, at) for at in range(min(len(row) for row in rows))]


def _column(rows: Any, at: int) -> Any:
    return tuple([row[at] for row in rows])


@implements(functools.reduce, takes_unions=True)
def _reduce(function: Any, sequence: Any, initial: Any = ABSENT, /) -> Any:
    items, at = iterable(sequence), 0
    if initial is ABSENT:
        if not has_item(items, 0):
            raise TypeError("reduce() of empty iterable with no initial value")
        initial, at = item_at(items, 0), 1
    while has_item(items, at):
        initial, at = function(initial, item_at(items, at)), add(at, 1)
    return initial


@implements(itertools.pairwise)
def _pairwise(items: Any, /) -> Any:
    listed = list(_in_advance(items))
    return zip(listed, listed[1:])  # noqa: B905, RUF007


@implements(itertools.chain, takes_unions=True)
def _chain(*parts: Any) -> Any:
    return _flattened(parts)


@implements(itertools.accumulate, takes_unions=True)
def _accumulate(items: Any, /, func: Any = operator.add, *, initial: Any = None) -> Any:
    totals = [] if initial is None else [initial]
    for item in _in_advance(items):
        totals.append(func(totals[-1], item) if totals else item)
    return _once(totals)


@implements(itertools.product)
def _product(*parts: Any, repeat: int = 1) -> Any:
    return _once(_combined(tuple(mapped(list, parts)) * repeat))


def _combined(parts: Any) -> Any:
    if not is_fixed(parts):
        refuse("`repeat` must be a small number that is known before the run", "write the loops out")
    if not parts:
        return [()]
    return [(*others, item) for others in _combined(parts[:-1]) for item in parts[-1]]


@implements(itertools.count)
def _count(start: int = 0, step: int = 1) -> Any:
    return _once(range(start, 1 << 62 if step > 0 else -1 << 62, step))


@implements(iter)
def _iterator(items: Any, /) -> Any:
    return _once(items)


@implements(next, takes_unions=True)
def _next(iterator: Any, default: Any = ABSENT, /) -> Any:
    """One that is no stream is at its start, since a program may use it only once."""
    if not isinstance(iterator, (GeneratorType, map, filter, zip, enumerate, reversed)):
        refuse("`next` needs a generator or an iterator of Python's own", "use a `for` loop, or an index")
    for item in iterator:
        return item
    if default is ABSENT:
        raise StopIteration
    return default


@implements(itertools.chain.from_iterable)
def _flattened(parts: Any, /) -> Any:
    return _each_item(parts) if draws_on_stream(parts) else _once([item for part in parts for item in part])


def _each_item(parts: Any) -> Any:
    for part in parts:
        yield from part


@implements(itertools.repeat, takes_unions=True)
def _repeated(item: Any, times: int = 1 << 62) -> Any:
    return map(partial(_first, item), range(times))


def _first(item: Any, _: int) -> Any:
    return item


@implements(itertools.islice)
def _part(items: Any, first: Any, /, *others: Any) -> Any:
    bounds = slice(first, *others)
    start, step = bounds.start or 0, 1 if bounds.step is None else bounds.step
    if start < 0 or step < 1 or (bounds.stop or 0) < 0:
        raise ValueError("the bounds of islice() must not be negative, and its step must be positive")
    end = 1 << 62 if bounds.stop is None else max(start, bounds.stop)
    return map(operator.itemgetter(1), filter(partial(_is_picked, start, step), zip(range(end), items)))  # noqa: B905


def _is_picked(start: int, step: int, numbered: Any) -> bool:
    return numbered[0] >= start and (numbered[0] - start) % step == 0


@implements(itertools.zip_longest, takes_unions=True)
def _zip_longest(*parts: Any, fillvalue: Any = None) -> Any:
    columns, filler = plain_tuple(mapped(list, _in_advance(parts))), fillvalue
    longest = max([len(column) for column in columns], default=0)
    return _once([tuple(each[at] if at < len(each) else filler for each in columns) for at in range(longest)])


def _selections(may_repeat: bool, iterable: Any, r: int) -> Any:
    """Those whose positions rise."""
    pool, found, gap = list(iterable), [], int(not may_repeat)
    if r < 0:
        raise ValueError("r must be non-negative")
    places = [at * gap for at in range(r)]
    while r == 0 or places[-1] < len(pool):
        found.append(tuple(pool[places[at]] for at in range(r)))
        moved = r - 1
        while moved >= 0 and places[moved] == len(pool) - 1 - (r - 1 - moved) * gap:
            moved -= 1
        if moved < 0:
            break
        first = places[moved] + 1
        for at in range(moved, r):
            places[at] = first + (at - moved) * gap
    return _once(found)


implements(itertools.combinations)(partial(_selections, False))
implements(itertools.combinations_with_replacement)(partial(_selections, True))


@implements(itertools.permutations)
def _permutations(iterable: Any, r: Any = None) -> Any:
    """Each is worked out from its number, so a loop that ends early makes only those that it takes."""
    pool = list(iterable)
    length = len(pool) if r is None else r
    return map(partial(_permutation, pool, length), range(math.perm(len(pool), length)))


def _permutation(pool: Any, length: int, number: int) -> Any:
    left, count, taken = list(pool), math.perm(len(pool), length), []
    for _ in range(length):
        count //= len(left)
        taken.append(left.pop(number // count))
        number %= count
    return tuple(taken[at] for at in range(length))


@implements((enum.Enum, "by_value"))
def _member_with(kind: Any, value: Any) -> Any:
    if issubclass(kind, enum.Flag):
        refuse("a `Flag` cannot be made from a number that only the run gives", "combine its members with `|`")
    for member in kind:
        if value is member if isinstance(value, kind) else member.value == value:
            return member
    raise ValueError(f"{value!r} is not a valid {kind.__qualname__}")


@implements((enum.Enum, "by_name"))
def _member_called(kind: Any, wanted: Any) -> Any:
    for name, member in members_by_name(kind):
        if name == wanted:
            return member
    raise KeyError(wanted)
