"""Test before a loop that the indices in it stay in bounds, and if they do, run a copy of it without their checks.

If the test fails, the loop runs as it was. So it faults at the same access, after the same stores, or not at all.
The test is interval arithmetic in float64, which cannot wrap and is exact for the integers that it admits.
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

from ...ir import loops
from ...ir.bounds import Interval, interval_of
from ...ir.dtypes import INDEX, INTEGERS, highest, lowest
from ...ir.loop_builder import building, let
from ...ir.loops import Body, Divisor, InBounds, Statement, walk, with_parts
from ...ir.scalar import (
    Choice,
    Condition,
    Const,
    Local,
    Primitive,
    Scalar,
    all_of,
    as_scalar,
    cast,
)

_EXACT = 2**52
_MAX_COPIES = 3  # of an innermost loop, besides the checked one


class _Interval(NamedTuple):
    low: Scalar
    high: Scalar
    is_valid: Condition  # the bounds mean nothing unless this holds


def with_checks_hoisted(body: Body, copies: int = _MAX_COPIES) -> Body:
    done: list[Statement] = []
    for statement in body:
        if isinstance(statement, loops.For):
            done += _versions(statement, copies) if copies else [statement]
        else:
            done.append(loops.with_bodies(statement, lambda inner: with_checks_hoisted(inner, copies)))
    return tuple(done)


def _versions(loop: loops.For, copies: int) -> list[Statement]:
    with building() as builder:
        intervals = _Intervals(loop)
        tests = {node: intervals.test(node) for node in walk(*loop.body) if isinstance(node, InBounds)}
        hoisted = {check: test for check, test in tests.items() if test is not None}
        passes = reduce(lambda so_far, test: let(so_far & test), hoisted.values(), True)
    if not hoisted:
        return [replace(loop, body=with_checks_hoisted(loop.body, copies))] if tests else [loop]

    def unchecked(node: Any) -> Any:
        return unchecked(node.value) if node in hoisted else with_parts(node, unchecked)

    fast = replace(loop, body=with_checks_hoisted(unchecked(loop).body, copies - 1))
    return [*builder.bodies[0], loops.When(as_scalar(passes, "bool"), (fast,), (loop,))]


class _Intervals:
    """Writes the code that bounds, ahead of a loop, the integers computed in it."""

    def __init__(self, loop: loops.For) -> None:
        self._known: dict[Scalar, _Interval | None] = {}
        for node in walk(loop):
            if isinstance(node, loops.Let):
                self._known[node.local] = self._of(node.value)
            elif isinstance(node, loops.For):
                self._known[node.counter] = self._of_counter(node)

    def test(self, check: InBounds) -> Condition | None:
        index, size = self._of(check.value), self._of(as_scalar(check.buffer.shape[check.axis], INDEX))
        if index is None or size is None:
            return None
        return all_of([index.is_valid, size.is_valid, index.low >= 0, index.high < size.low])

    def _of_counter(self, loop: loops.For) -> _Interval | None:
        """The bounds cross if the loop is empty, and then no access depends on them."""
        start, stop = self._of(loop.start), self._of(loop.stop)
        if start is None or stop is None:
            return None
        return _interval(start.low, stop.high - 1, loop.counter.dtype, start.is_valid, stop.is_valid)

    def _of(self, scalar: Scalar) -> _Interval | None:
        if scalar not in self._known:
            self._known[scalar] = self._computed(scalar) if scalar.dtype in INTEGERS else None
        return self._known[scalar]

    def _computed(self, scalar: Scalar) -> _Interval | None:
        match scalar:
            case Const() | Local():  # a variable that is not yet known is set outside the loop
                value = let(cast(scalar, "float64"))
                return _interval(value, value, scalar.dtype)
            case Divisor(value):
                return self._of(value)
            case Choice() | Primitive("select"):
                return self._applied("select", loops.parts(scalar)[1:], scalar.dtype)
            case Primitive(name, args, dtype):
                return self._applied(name, list(args), dtype)
        return None

    def _applied(self, name: str, args: list[Scalar], dtype: str) -> _Interval | None:
        operands = [each for each in map(self._of, args) if each]
        if len(operands) < len(args):
            return None
        left, right = (Interval(each.low, each.high) for each in (operands[0], operands[-1]))
        if (found := (left, True) if name == "cast" else interval_of(name, left, right)) is None:
            return None
        (low, high), is_valid = found
        return _interval(low, high, dtype, is_valid, *[each.is_valid for each in operands])


def _interval(low: Scalar, high: Scalar, dtype: str, *conditions: Condition) -> _Interval:
    low, high = let(low), let(high)
    fits = low >= max(lowest(dtype), -_EXACT), high <= min(highest(dtype), _EXACT)
    return _Interval(low, high, let(all_of([*conditions, *fits])))
