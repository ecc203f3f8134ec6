"""Keep an operator's long sums accurate where its loops are to run in the order in which they are written."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from . import loops
from .loops import Body, Buffer, Load, walk, with_parts
from .scalar import Local, Primitive, Scalar, cast

_WIDE = "float64"


def with_wide_totals(body: Body, results: Collection[Buffer] = ()) -> Body:
    """`accumulate` gives leave to reorder a sum. Added in order, a long one would stall in float32."""
    sums = {each.local for each in walk(*body) if isinstance(each, loops.Let) and _is_narrow_sum(each.value)}
    stores = [each for each in walk(*body) if isinstance(each, loops.Store)]
    totals = {each.buffer for each in stores if each.value in sums or _is_narrow_sum(each.value)}
    totals &= {each.buffer for each in walk(*body) if isinstance(each, loops.Allocate)} - set(results)
    buffers = {total: replace(total, dtype=_WIDE) for total in totals}
    locals: dict[Scalar, Local] = {}

    def is_total(value: Any) -> bool:
        return _is_narrow_sum(value) or value in locals or (isinstance(value, Load) and value.buffer in buffers)

    def wide(value: Scalar) -> Scalar:
        match value:
            case Load(buffer, index) if buffer in buffers:
                return Load(buffers[buffer], tuple(map(rewritten, index)), _WIDE)
            case Primitive("accumulate" | "factor" as name, args):
                return Primitive(name, tuple(map(wide, args)), _WIDE)
        return locals[value] if value in locals else cast(rewritten(value), _WIDE)

    def rewritten(node: Any) -> Any:
        match node:
            case loops.Allocate(buffer) if buffer in buffers:
                return replace(node, buffer=buffers[buffer])
            case loops.Store(buffer, index, value) if buffer in buffers:
                return loops.Store(buffers[buffer], tuple(map(rewritten, index)), wide(value))
            case loops.Let(local, value) if is_total(value):
                return loops.Let(locals.setdefault(local, Local(_WIDE, local.name)), wide(value))
        return cast(wide(node), node.dtype) if is_total(node) else with_parts(node, rewritten)

    return tuple(map(rewritten, body)) if totals else body


def _is_narrow_sum(value: Any) -> bool:
    return isinstance(value, Primitive) and value.name == "accumulate" and value.dtype == "float32"
