"""Cut a kernel's large loops into tasks for the pool of threads.

The cuts depend on sizes alone. So each element is computed by the same instructions, however many threads there are.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..ir import loops
from ..ir.dtypes import BYTES, FLOATS, INDEX
from ..ir.limits import MAX_SCRATCH_BYTES
from ..ir.loop_builder import building, let
from ..ir.loops import Body, Buffer, Divisor, For, InBounds, Kernel, Load, Statement, walk
from ..ir.scalar import (
    Const,
    Dim,
    Local,
    Primitive,
    Scalar,
    as_dim,
    as_scalar,
    cast,
    choose,
    maximum,
    minimum,
    product,
    select,
)
from .independence import has_independent_rounds, possible_overlaps, written_buffers

# Work is counted in accesses to memory.
_TASK_WORK = 1 << 16  # about 10 µs
_LEAST_SHARED_WORK = 4 * _TASK_WORK
_SLOW_PRIMITIVE_WORK = 8
_SUMMING = {"accumulate", "factor", "fmuladd"}
_QUICK_PRIMITIVES = {"add", "sub", "mul", "neg", "min", "max", "select", "cast", *_SUMMING}
_MAX_STREAMING_PRIMITIVES = 8
_GUESSED_ROUNDS = 8  # of a loop whose bounds are not known ahead of the nest
_MAX_TASKS = 256
_VECTOR_ROUNDS = 64  # an innermost loop is cut at multiples of this


def with_tasks(kernel: Kernel) -> Kernel:
    views = {statement.buffer for statement in kernel.body if isinstance(statement, loops.View)}
    return replace(kernel, body=_shared_out(kernel.body, views, is_repeated=False))


def _shared_out(body: Body, views: set[Buffer], is_repeated: bool) -> Body:
    done: list[Statement] = []
    for statement in body:
        match statement:
            case For():
                done += _shared_loop(statement, views, is_repeated)
            case loops.While():
                done.append(replace(statement, body=_shared_out(statement.body, views, is_repeated=True)))
            case _:
                done.append(loops.with_bodies(statement, lambda inner: _shared_out(inner, views, is_repeated)))
    return tuple(done)


def _shared_loop(loop: For, views: set[Buffer], is_repeated: bool) -> list[Statement]:
    if loop.work is not None:  # even a single task, since its scratch memory is then on the stack
        return _as_tasks(loop, loop.work, views) if _suits_a_worker(loop) else [loop]
    if any(map(loops.is_planned, walk(*loop.body))):
        return [replace(loop, body=_shared_out(loop.body, views, is_repeated=True))]
    if _is_small(work := _work((loop,), loops.set_within(loop)), _LEAST_SHARED_WORK):
        return [loop]
    # A loop that is entered again and again may well be short, and then the test of its size would tell.
    if (loop.is_parallel or not is_repeated or isinstance(work, int)) and _can_share(loop):
        return _as_tasks(loop, work, views)
    return [replace(loop, body=_shared_out(loop.body, views, is_repeated=True))]


def _can_share(loop: For) -> bool:
    return _suits_a_worker(loop) and (loop.is_parallel or has_independent_rounds(loop))


def _suits_a_worker(loop: For) -> bool:
    """A worker has no heap and no way out. So it cannot fail, and its buffers must fit on its stack.

    It gets a copy of each rank-0 buffer from outside, so it must write none of those.
    """
    nodes = list(walk(*loop.body))
    scratch = [node.buffer for node in nodes if isinstance(node, loops.Allocate) and node.buffer.shape]
    return (
        not any(isinstance(node, loops.Check | InBounds | Divisor | loops.Fetch | loops.Deposit) for node in nodes)
        and all(buffer.shape for buffer in written_buffers(loop))
        and all(isinstance(size, int) and size >= 0 for buffer in scratch for size in buffer.shape)
        and _is_small(sum(product(buffer.shape) * BYTES[buffer.dtype] for buffer in scratch), MAX_SCRATCH_BYTES + 1)
    )


# Estimating work


def _is_small(work: Dim, limit: int) -> bool:
    return isinstance(work, int) and work < limit


def _has_fixed_bounds(loop: For, inner: set[Scalar]) -> bool:
    """Whether they can be evaluated ahead of the nest that sets `inner`."""
    return not any(node in inner or isinstance(node, Load | Divisor) for node in walk(loop.start, loop.stop))


def _rounds(start: Scalar, stop: Scalar) -> Dim:
    return maximum(as_dim(stop), as_dim(start)) - as_dim(start)


def _work(body: Body, inner: set[Scalar]) -> Dim:
    total: Dim = 0
    for statement in body:
        match statement:
            case For():
                is_known = _has_fixed_bounds(statement, inner)
                rounds = _rounds(statement.start, statement.stop) if is_known else _GUESSED_ROUNDS
                total += rounds * (_work(statement.body, inner) + 1)
            case loops.While():
                total += _GUESSED_ROUNDS * _work(statement.body, inner)
            case loops.When():
                total += _work(statement.body + statement.otherwise, inner)
            case _:
                total += sum(map(_own_work, walk(statement)))
    return total


def _own_work(node: Any) -> int:
    if isinstance(node, Primitive) and node.dtype in FLOATS and node.name not in _QUICK_PRIMITIVES:
        return _SLOW_PRIMITIVE_WORK
    return int(isinstance(node, Load | loops.Store) and bool(node.index))


def _is_streaming(loop: For) -> bool:
    arithmetic = [node.name for node in walk(*loop.body) if isinstance(node, Primitive) and node.dtype in FLOATS]
    is_light = len(arithmetic) <= _MAX_STREAMING_PRIMITIVES and set(arithmetic) <= _QUICK_PRIMITIVES - _SUMMING
    return is_light and not loop.is_parallel


# Cutting


def _loops_to_cut(outermost: For) -> list[For]:
    """The loops right inside it are cut too, where it may have too few rounds to go around."""
    nest, inner, known_rounds = [outermost], loops.set_within(outermost), 1
    while len(nest[-1].body) == 1 and isinstance(loop := nest[-1].body[0], For):
        if isinstance(nest[-1].start, Const) and isinstance(nest[-1].stop, Const):
            known_rounds *= int(nest[-1].stop.value - nest[-1].start.value)
        is_needless = known_rounds >= _MAX_TASKS or _is_small(_work((loop,), inner), 2 * _TASK_WORK)
        if is_needless or not _has_fixed_bounds(loop, inner) or not _can_share(loop):
            break
        nest.append(loop)
    return nest


def _divided_up(count: Dim, size: Dim) -> Dim:
    return (count + (size - 1)) // size


def _as_tasks(outermost: For, work: Dim, views: set[Buffer]) -> list[Statement]:
    """Each task is a box of the nest's rounds. A single task is the nest as it was."""
    nest = _loops_to_cut(outermost)
    with building() as builder:
        work = let(work)
        wanted = select(work >= _LEAST_SHARED_WORK, minimum(work // _TASK_WORK, _MAX_TASKS), 1)
        for overlap in possible_overlaps(outermost, views):
            wanted = let(select(overlap, 1, wanted))
        cuts: list[_Cut] = []
        for loop in nest:
            cuts.append(_Cut(loop, wanted := let(wanted)))
            wanted = choose(wanted > 1, maximum(wanted // cuts[-1].pieces, 1), 1)
    task = Local()
    body, rest = nest[-1].body, task
    for cut in reversed(cuts):
        body, rest = (cut.piece(rest if cut is cuts[0] else rest % cut.pieces, body),), rest // cut.pieces
    count = as_scalar(product(cut.pieces for cut in cuts), INDEX)
    return [
        *builder.bodies[0],
        loops.Tasks(task, count, body, outermost.is_sweep or _is_streaming(outermost), outermost.is_sweep),
    ]


class _Cut:
    """Writes the code that divides a loop's rounds into at least one piece and at most `wanted`."""

    def __init__(self, loop: For, wanted: Dim) -> None:
        self._loop, self._start = loop, let(loop.start)
        self._rounds = let(_rounds(self._start, let(loop.stop)))
        is_innermost = not loops.outer_loops(loop.body)
        unit, rounds = _VECTOR_ROUNDS if is_innermost and not loop.is_parallel else 1, maximum(self._rounds, 1)
        self._step = let(choose(wanted > 1, _divided_up(rounds, wanted * unit) * unit, rounds))
        self.pieces: Dim = let(choose(wanted > 1, _divided_up(rounds, self._step), 1))

    def piece(self, number: Dim, body: Body) -> For:
        first = number * self._step
        ends = first, minimum(first + self._step, self._rounds)
        start, stop = [cast(end + as_dim(self._start), self._loop.counter.dtype) for end in ends]
        return For(self._loop.counter, start, stop, body, may_be_short=self._loop.may_be_short)
