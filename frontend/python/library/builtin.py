"""The built-in functions that loop, and those of `functools` and `itertools`."""

from __future__ import annotations

import functools
import itertools
import operator
from functools import partial
from typing import Any

from ....base.errors import CompileError
from ..functions.builtin import refuse
from ..functions.sequences import add, is_fixed, mapped, plain_tuple
from ..iteration import has_item, item_at, iterable
from ..table import ABSENT, implements


def _in_any_order(items: Any) -> Any:
    return items.members() if isinstance(items, set) else items


@implements(sum, takes_unions=True)
def _sum(items: Any, /, start: Any = 0) -> Any:
    for item in _in_any_order(items):
        start = start + item
    return start


@implements(any)
def _any(items: Any, /) -> bool:
    return any(item for item in _in_any_order(items))


@implements(all)
def _all(items: Any, /) -> bool:
    return all(item for item in _in_any_order(items))


def _extreme(is_better: Any, name: str, /, *args: Any, key: Any = None, default: Any = ABSENT) -> Any:
    items = args if len(args) > 1 else iterable(_in_any_order(args[0]) if key is None else args[0])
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
    return _once([item for item in items if (item if test is None else test(item))])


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
    listed = list(items)
    return zip(listed, listed[1:])  # noqa: B905, RUF007


@implements(itertools.chain, takes_unions=True)
def _chain(*parts: Any) -> Any:
    return _once([item for part in parts for item in part])


@implements(itertools.accumulate, takes_unions=True)
def _accumulate(items: Any, /, func: Any = operator.add, *, initial: Any = None) -> Any:
    totals = [] if initial is None else [initial]
    for item in items:
        totals.append(func(totals[-1], item) if totals else item)
    return _once(totals)


@implements(itertools.product)
def _product(*parts: Any, repeat: int = 1) -> Any:
    return _once(_combined(tuple(mapped(list, parts)) * repeat))


def _combined(parts: Any) -> Any:
    if not is_fixed(parts):
        refuse("`repeat` must be a small number that is known before the run")
    if not parts:
        return [()]
    return [(*others, item) for others in _combined(parts[:-1]) for item in parts[-1]]


@implements(itertools.count)
def _count(start: int = 0, step: int = 1) -> Any:
    return _once(range(start, 1 << 62 if step > 0 else -1 << 62, step))
