"""Put into a user's kernel the checks that cannot be proved needless, and take out the zeroing that can."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ...ir import loops
from ...ir.dtypes import INDEX
from ...ir.limits import MAX_ELEMENTS
from ...ir.loops import Body, Buffer, Divisor, InBounds, Load, Statement, with_parts
from ...ir.scalar import Choice, Const, Local, Primitive, Scalar, as_scalar
from ...ir.symbolic import Size, Symbol, coefficient_of, symbols_in
from .facts import Facts
from .signature import allocation_checks


class _Region(NamedTuple):
    """A box of a buffer's elements: a first index and an extent for each axis."""

    buffer: Buffer
    axes: tuple[tuple[Size, Size], ...]


_Written = set[_Region]  # what some code surely stores to, unless it fails


def made_safe(body: Body, sizes: Sequence[Local]) -> Body:
    """`sizes` are those of tensors, so neither negative nor huge."""
    rewriter = _Rewriter()
    for size in sizes:
        rewriter.valid_size(size)
    return rewriter.body(body)[0]


class _Rewriter:
    def __init__(self) -> None:
        self.facts = Facts()
        self.shapes: dict[Buffer, list[Size]] = {}
        self.read: set[Buffer] = set()  # by the code so far

    def valid_size(self, size: Scalar) -> Size:
        value = self.facts.value(size)
        self.facts.assume_between(0, value, MAX_ELEMENTS)
        return value

    def body(self, body: Body, condition: Scalar | None = None, holds: bool = True) -> tuple[Body, _Written]:
        done: list[Statement] = []
        written: _Written = set()
        allocations: dict[Buffer, tuple[int, int]] = {}  # the position in `done`, and the origin
        with self.facts.scope():
            if condition is not None:
                self.facts.assume(condition, holds)
            for statement in body:
                if isinstance(statement, loops.Allocate):
                    done += allocation_checks(statement.buffer.shape, statement.origin)
                    allocations[statement.buffer] = len(done), statement.origin
                rewritten, regions = self._statement(statement)
                done.append(rewritten)
                written |= regions
                for region in regions:
                    if region.buffer in allocations and region.buffer not in self.read and self._is_whole(region):
                        position, origin = allocations[region.buffer]
                        done[position] = loops.Allocate(region.buffer, origin, is_zeroed=False)
        return tuple(done), written

    def _is_whole(self, region: _Region) -> bool:
        return region.axes == tuple((0, size) for size in self.shapes[region.buffer])

    def _statement(self, statement: Statement) -> tuple[Statement, _Written]:
        match statement:
            case loops.Allocate(buffer) | loops.View(buffer):
                self.shapes[buffer] = [self.valid_size(as_scalar(size, INDEX)) for size in buffer.shape]
            case loops.Let(local, value):
                statement = loops.Let(local, self._scalar(value))
                self.facts.define(local, value)
            case loops.Check(condition):
                statement = replace(statement, condition=self._scalar(condition))
                self.facts.assume(condition)
            case loops.Store(buffer, index, value, origin):
                store = loops.Store(buffer, self._index(buffer, index, origin), self._scalar(value))
                return store, {_Region(buffer, tuple((self.facts.value(position), 1) for position in index))}
            case loops.For():
                return self._for(statement)
            case loops.While(condition, body):
                statement = loops.While(self._scalar(condition), (loops.Poll(), *self.body(body, condition)[0]))
            case loops.When(condition, body, otherwise):
                checked = self._scalar(condition)
                body, if_true = self.body(body, condition)
                otherwise, if_false = self.body(otherwise, condition, holds=False)
                return loops.When(checked, body, otherwise), if_true & if_false
        return statement, set()

    def _for(self, loop: loops.For) -> tuple[Statement, _Written]:
        bounds = self._scalar(loop.start), self._scalar(loop.stop)
        start, stop = self.facts.value(loop.start), self.facts.value(loop.stop)
        with self.facts.scope():
            counter = self.facts.variable(loop.counter)
            self.facts.assume_at_least(stop, start + 1)  # or the body does not run
            self.facts.assume_between(start, counter, stop - 1)
            body, written = self.body(loop.body)
        swept = [_swept(region, counter, start, stop - start) for region in written]
        return loops.For(loop.counter, *bounds, body), {region for region in swept if region}

    def _scalar(self, scalar: Scalar) -> Scalar:
        match scalar:
            case Load(buffer, index, dtype, origin):
                self.read.add(buffer)
                return Load(buffer, self._index(buffer, index, origin), dtype)
            case Divisor(value) if self.facts.is_at_least(self.facts.value(value), 1):
                return self._scalar(value)
            case Choice(condition, then, otherwise, dtype):
                args = (
                    self._scalar(condition),
                    self._side(then, condition, True),
                    self._side(otherwise, condition, False),
                )
                # Two loads under a branch may become one gather, which is far slower than reading both.
                is_plain = self._is_harmless(then) and self._is_harmless(otherwise)
                return Primitive("select", args, dtype) if is_plain else Choice(*args, dtype)
        return with_parts(scalar, self._scalar)

    def _side(self, side: Scalar, condition: Scalar, holds: bool) -> Scalar:
        with self.facts.scope():
            self.facts.assume(condition, holds)
            return self._scalar(side)

    def _is_harmless(self, side: Scalar) -> bool:
        """Whether it is cheap, and safe to evaluate even where it is not chosen."""
        if not isinstance(side, Load):
            return isinstance(side, Const | Local)
        if any(isinstance(node, Load | Divisor) for node in loops.walk(*side.index)):
            return False
        return all(map(self._is_inside, side.index, self.shapes[side.buffer]))

    def _is_inside(self, position: Scalar, size: Size) -> bool:
        return self.facts.is_between(0, self.facts.value(position), size - 1)

    def _index(self, buffer: Buffer, index: tuple[Scalar, ...], origin: int) -> tuple[Scalar, ...]:
        checked = []
        for axis, (position, size) in enumerate(zip(index, self.shapes[buffer], strict=True)):
            rewritten = self._scalar(position)
            checked.append(rewritten if self._is_inside(position, size) else InBounds(rewritten, buffer, axis, origin))
        return tuple(checked)


def _swept(region: _Region, counter: Symbol, start: Size, rounds: Size) -> _Region | None:
    """What a loop writes if each round writes `region`, provided that the rounds' regions abut."""
    moving = [axis for axis, (first, _) in enumerate(region.axes) if counter in symbols_in(first)]
    if not moving:
        return region if isinstance(rounds, int) and rounds > 0 else None
    first, extent = region.axes[moving[0]]
    stride = coefficient_of(counter, first)
    if len(moving) > 1 or stride is None or stride < 0 or extent != stride:
        return None
    axes = list(region.axes)
    axes[moving[0]] = first + (start - counter) * stride, rounds * stride
    return _Region(region.buffer, tuple(axes))
