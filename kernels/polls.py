"""Put polls into a kernel's long loops, so that Ctrl-C can stop it.

A poll would keep a loop from being vectorised. So an innermost loop gets none: either the size of a tensor bounds it,
or it runs in strips with a poll between them. A wrong guess here delays an interrupt, and does no other harm.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from ..ir import loops
from ..ir.dtypes import INDEX
from ..ir.loop_builder import Variable, building, let, while_
from ..ir.loops import Body, For, Kernel, Loop, Poll, Statement, Tasks, When, While, outer_loops, walk
from ..ir.scalar import Const, Primitive, Scalar, cast, minimum

# Work is counted in nodes of the loop IR that run, and is infinite where it is not known.
_UNPOLLED_WORK = 1 << 25  # some milliseconds, and under a second of the slowest primitives
_WORK_WORTH_A_POLL = 1 << 10
_SLIGHT_WORK = 1 << 8
_TUNED_LEVELS = 2  # the innermost loops of planned tasks, which hold their sums in registers
_MOVING_OPERANDS = {"add": 2, "sub": 2, "mul": 2, "cast": 1, "floordiv": 1, "div": 1}  # how many, from the first


def with_polls(kernel: Kernel, uncut: Kernel) -> Kernel:
    """`uncut` is the kernel before it was cut into tasks, which hides the bounds of its loops."""
    if not outer_loops(kernel.body):
        return kernel
    # The first is for a deep recursion that does its work on the way back, where no call checks the stack.
    return replace(kernel, body=(Poll(), *_Placer(uncut).body(kernel.body, is_nested=False)))


class _Placer:
    def __init__(self, uncut: Kernel) -> None:
        nodes = list(walk(*uncut.body))
        self._uncut = {node.counter: node for node in nodes if isinstance(node, For)}
        self._values: dict[Scalar, Scalar] = {node.local: node.value for node in nodes if isinstance(node, loops.Let)}
        self._known_work: dict[Statement, float] = {}
        self._known_movers: dict[Scalar, set[Scalar]] = {}

    def body(self, body: Body, is_nested: bool = True) -> Body:
        return tuple([new for statement in body for new in self._statement(statement, is_nested)])

    def _statement(self, statement: Statement, is_nested: bool) -> Body:
        match statement:
            case For():
                return self._for(statement, is_nested)
            case Tasks(body=body):
                return (_polling(statement, self.body(body)),)
            case While(body=body) if outer_loops(body):  # a user's has its poll already, innermost or not
                return (_polling(statement, self.body(body)),)
            case When(condition, body, otherwise):
                return (When(condition, self.body(body, is_nested), self.body(otherwise, is_nested)),)
        return (statement,)

    def _for(self, loop: For, is_nested: bool) -> Body:
        if self._work(loop) <= _UNPOLLED_WORK:
            return (loop,)
        if loops.is_planned(self._uncut[loop.counter]):
            return (_polling(loop, _polled_above_tuned_levels(loop.body)),)
        is_innermost, round_work = not outer_loops(loop.body), 1 + self._total_work(loop.body)
        if (is_nested or round_work <= _SLIGHT_WORK or is_innermost) and self._is_one_pass(loop, set()):
            return (loop,)
        if is_innermost or round_work < _WORK_WORTH_A_POLL:
            return _in_strips(loop, math.ceil(_UNPOLLED_WORK / round_work))
        return (_polling(loop, self.body(loop.body)),)

    def _total_work(self, body: Body) -> float:
        return sum([self._work(statement) for statement in body])

    def _work(self, statement: Statement) -> float:
        if statement not in self._known_work:
            self._known_work[statement] = self._counted_work(statement)
        return self._known_work[statement]

    def _counted_work(self, statement: Statement) -> float:
        match statement:
            case For(counter, body=body):
                rounds = _rounds(self._uncut[counter])
                return rounds and rounds * (1 + self._total_work(body))
            case While() | Tasks():
                return math.inf
            case When(_, body, otherwise):
                return 1 + max(self._total_work(body), self._total_work(otherwise))
        return len(list(walk(statement)))

    def _is_one_pass(self, loop: For, outer: set[Scalar]) -> bool:
        """Whether each round of the nest's innermost loops comes to a new element of some tensor."""
        counters = outer | {loop.counter}
        inner = [each for each in outer_loops(loop.body) if self._work(each) > _SLIGHT_WORK]
        for each in inner:
            if not isinstance(each, For) or not self._is_one_pass(each, counters):
                return False
        return bool(inner) or any(self._moves_with_all(index, counters) for index in _sure_indices(loop.body))

    def _moves_with_all(self, index: tuple[Scalar, ...], counters: set[Scalar]) -> bool:
        axes = [movers for position in index if (movers := self._movers(position) & counters)]
        return len(axes) >= len(counters) and set().union(*axes) == counters

    def _movers(self, position: Scalar) -> set[Scalar]:
        """The variables that cannot grow without taking `position` along."""
        if position not in self._known_movers:
            followed = [self._values[position]] if position in self._values else _moving_operands(position)
            movers = [self._movers(each) for each in followed]
            self._known_movers[position] = set().union(*movers) if movers else {position}
        return self._known_movers[position]


def _moving_operands(position: Scalar) -> tuple[Scalar, ...]:
    if isinstance(position, Primitive):
        return position.args[: _MOVING_OPERANDS.get(position.name, 0)]
    return (position.value,) if isinstance(position, loops.InBounds) else ()


def _sure_indices(body: Body) -> Iterator[tuple[Scalar, ...]]:
    """Those of the accesses that are under no `When`."""
    for statement in body:
        if isinstance(statement, For):
            yield from _sure_indices(statement.body)
        elif not isinstance(statement, When):
            yield from (node.index for node in walk(statement) if isinstance(node, loops.Load | loops.Store))


def _rounds(loop: For) -> float:
    if isinstance(loop.start, Const) and isinstance(loop.stop, Const):
        return float(max(loop.stop.value - loop.start.value, 0))
    return math.inf


def _levels(body: Body) -> int:
    return max([1 + _levels(loop.body) for loop in outer_loops(body)], default=0)


def _polling(loop: Loop, body: Body) -> Loop:
    return replace(loop, body=body if body and isinstance(body[0], Poll) else (Poll(), *body))


def _polled_above_tuned_levels(body: Body) -> Body:
    def polled(statement: Statement) -> Statement:
        if isinstance(statement, When):
            return loops.with_bodies(statement, _polled_above_tuned_levels)
        if isinstance(statement, Loop) and _levels(statement.body) >= _TUNED_LEVELS:
            return _polling(statement, _polled_above_tuned_levels(statement.body))
        return statement

    return tuple(map(polled, body))


def _in_strips(loop: For, rounds: int) -> Body:
    with building() as builder:
        reached, stop = Variable(cast(loop.start, INDEX)), let(cast(loop.stop, INDEX))
        with while_(reached.value < stop):
            first = let(reached.value)
            last = let(first + cast(minimum(cast(stop - first, "uint64"), rounds), INDEX))  # the difference may wrap
            reached.value = last
            strip = replace(loop, start=cast(first, loop.counter.dtype), stop=cast(last, loop.counter.dtype))
            builder.bodies[-1] += [Poll(), strip]
    return tuple(builder.bodies[0])
