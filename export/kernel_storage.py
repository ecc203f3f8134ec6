"""Rewrite what a kernel keeps in memory, where TVM would round it, copy it or allocate it too early."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from ..base.errors import CompileError, Span
from ..ir import loops
from ..ir.dtypes import INDEX, SIGNED
from ..ir.loop_builder import building, grid
from ..ir.loops import Body, Buffer, Load, Statement, walk, with_parts
from ..ir.scalar import Local, Scalar, as_scalar, const, equal


def without_flat_views(body: Body) -> Body:
    """A script has one shape for each buffer, so a position in a flat view is taken apart into its index."""
    views = [each for each in walk(*body) if isinstance(each, loops.View)]
    shown = {each.buffer: each.param for each in views if len(each.buffer.shape) == 1 < len(each.param.shape)}

    def index_in(view: Buffer, position: Scalar) -> tuple[Scalar, ...]:
        position, inner = rewritten(position), ()
        for size in reversed(shown[view].shape[1:]):
            divisor = max(size, 1) if isinstance(size, int) else size
            position, inner = position // divisor, (position % divisor, *inner)
        return position, *inner

    def rewritten(node: Any) -> Any:
        match node:
            case Load(buffer, (position,), dtype) if buffer in shown:
                return Load(shown[buffer], index_in(buffer, position), dtype)
            case loops.Store(buffer, (position,), value) if buffer in shown:
                return loops.Store(shown[buffer], index_in(buffer, position), rewritten(value))
        return with_parts(node, rewritten)

    return tuple(map(rewritten, body)) if shown else body


def with_zeroing(body: Body, params: Collection[Any] = (), also: Collection[Buffer] = ()) -> Body:
    """Loops for the buffers that start as zeros, and for those in `also`. The caller allocates `params`."""
    done: list[Statement] = []
    for statement in body:
        if isinstance(statement, loops.Allocate):
            done += [] if statement.buffer in params else [statement]
            done += _zeroing(statement.buffer) if statement.is_zeroed or statement.buffer in also else []
        else:
            done.append(loops.with_bodies(statement, lambda inner: with_zeroing(inner, params, also)))
    return tuple(done)


def _zeroing(buffer: Buffer) -> list[Statement]:
    with building() as builder, grid(buffer.shape) as at:
        builder.bodies[-1].append(loops.Store(buffer, tuple(map(as_scalar, at)), const(0, buffer.dtype)))
    return builder.bodies[0]


def scattered_buffers(body: Body) -> set[Buffer]:
    """Those written only at indices that come of loads. Unless all of one is written, TVM shrinks it to fit a load."""
    loaded: set[Scalar] = set()
    for node in walk(*body):
        if isinstance(node, loops.Let) and _needs(loaded, node.value):
            loaded.add(node.local)
    stores = [node for node in walk(*body) if isinstance(node, loops.Store)]
    return {each.buffer for each in stores} - {each.buffer for each in stores if not _needs(loaded, *each.index)}


def _needs(locals: Collection[Scalar], *values: Scalar) -> bool:
    """Whether the values need a load, or one of these variables."""
    return any(isinstance(node, Load) or node in locals for node in walk(*values))


def with_choices_stored(body: Body) -> Body:
    """TVM substitutes a `let` into its uses, which for a chain of choices takes exponential time. A load it leaves.

    But it moves allocations to the top, so what their sizes need must be substituted.
    """
    late, done = late_buffers(body), []
    early = [each for each in walk(*body) if isinstance(each, loops.Allocate) and each.buffer not in late]
    needed = set(walk(*[size for each in early for size in _sizes_allocated(each)]))
    for statement in reversed(body):
        nodes = list(walk(statement.value)) if isinstance(statement, loops.Let) else []
        if isinstance(statement, loops.Let) and statement.local in needed:
            needed.update(nodes)
        elif isinstance(statement, loops.Let) and any(getattr(node, "name", "") == "select" for node in nodes):
            cell = Buffer((), statement.local.dtype, "chosen")
            done += [loops.Let(statement.local, Load(cell, (), cell.dtype)), loops.Store(cell, (), statement.value)]
            statement = loops.Allocate(cell, 0)
        done.append(statement)
    return tuple(reversed(done))


def _sizes_allocated(node: Any) -> list[Scalar]:
    return [as_scalar(size, INDEX) for size in node.buffer.shape] if isinstance(node, loops.Allocate) else []


def late_buffers(body: Sequence[Statement]) -> set[Buffer]:
    """Those whose sizes TVM cannot compute at the top of this body. It substitutes only integers that need no load."""
    late: set[Scalar] = set()
    for node in walk(*body):
        if isinstance(node, loops.For):
            late.add(node.counter)
        elif isinstance(node, loops.Let) and (node.local.dtype not in SIGNED or _needs(late, node.value)):
            late.add(node.local)
    return {node.buffer for node in walk(*body) if _needs(late, *_sizes_allocated(node))}


def with_late_buffers_in_place(body: Body, span: Span | None) -> Body:
    """TVM moves an allocation to the top of its kernel, or else of its parallel loop. So such a loop runs it once."""
    late = late_buffers(body)
    return _in_place(body, late, span) if late else body


def _in_place(body: Body, late: Collection[Buffer], span: Span | None) -> Body:
    at = next((at for at, each in enumerate(body) if isinstance(each, loops.Allocate) and each.buffer in late), None)
    before = [loops.with_bodies(statement, lambda inner: _in_place(inner, late, span)) for statement in body[:at]]
    if at is None:
        return tuple(before)
    if late_buffers(rest := body[at:]):
        advice = "compute the sizes of all scratch buffers before the first is allocated"
        raise CompileError(
            "TVM cannot build a kernel that sizes scratch by data while other such is in use", span, advice
        )
    once = Local(INDEX, "once")
    first_round = loops.When(as_scalar(equal(once, 0)), rest)  # TVM would remove a loop of one round
    return (*before, loops.For(once, as_scalar(0), as_scalar(2), (first_round,), "parallel"))
