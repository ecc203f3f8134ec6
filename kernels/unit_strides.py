"""Keep sizes of `?` from slowing the inner loops of an operator's kernel.

An operand that may be stretched is read at `index * (size > 1)`. LLVM turns that into gathers, or gives up on vectors.
So a nest gets a second version for the usual case, in which nothing is stretched along its inner loop.

LLVM also takes a loop of unknown length to be long, while a tensor's rows mostly are not.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import Any

from ..ir import loops
from ..ir.loops import Body, For, Kernel, Statement, walk
from ..ir.scalar import Const, Local, Primitive, Scalar, all_of, as_scalar

_MAX_INNER_LOOPS = 4  # in a nest that is worth compiling twice


def with_unit_strides(kernel: Kernel) -> Kernel:
    return replace(kernel, body=_versioned_body(_with_short_rows(kernel.body, is_nested=False)))


def _with_short_rows(body: Body, is_nested: bool) -> Body:
    return tuple([_with_short_row(statement, is_nested) for statement in body])


def _with_short_row(statement: Statement, is_nested: bool) -> Statement:
    if not isinstance(statement, For):
        return loops.with_bodies(statement, lambda inner: _with_short_rows(inner, is_nested))
    if loops.outer_loops(statement.body):
        return replace(statement, body=_with_short_rows(statement.body, is_nested=True))
    # A fold into a variable needs several vectors at a time, or each step would wait for the last.
    folds = any(isinstance(node, loops.Store) and not node.index for node in walk(*statement.body))
    return replace(statement, may_be_short=is_nested and not folds and not isinstance(statement.stop, Const))


def _versioned_body(body: Body, is_planned: bool = False) -> Body:
    return tuple([_versioned(statement, is_planned) for statement in body])


def _versioned(nest: Statement, is_planned: bool) -> Statement:
    """Planned tasks, such as a product's, are too large to double. Their innermost loops are not."""
    if isinstance(nest, loops.When):
        return loops.with_bodies(nest, lambda side: _versioned_body(side, is_planned))
    if not isinstance(nest, For):
        return nest
    if loops.outer_loops(nest.body) and (is_planned or any(map(loops.is_planned, walk(nest)))):
        return replace(nest, body=_versioned_body(nest.body, is_planned or loops.is_planned(nest)))
    return _with_second_version(nest)


def _with_second_version(nest: For) -> Statement:
    if not (sizes := _stretched_reads(nest)):
        return nest

    @cache
    def unstretched(node: Any) -> Any:
        return unstretched(node.args[0]) if node in sizes else loops.with_parts(node, unstretched)

    is_usual = all_of(size > 1 for size in dict.fromkeys(sizes.values()))
    return loops.When(as_scalar(is_usual), (unstretched(nest),), (nest,))


def _stretched_reads(nest: For) -> dict[Scalar, Local]:
    """Each product that varies along an innermost loop, with its size, where that is known ahead of the nest."""
    sizes = {node: size for node in walk(nest) if (size := _stretched_size(node)) is not None}
    if not sizes:
        return {}
    inner = [each for each in walk(nest) if isinstance(each, For) and For not in map(type, walk(*each.body))]
    varying, set_in_nest = loops.set_within(*inner), loops.set_within(nest)
    found = {node: size for node, size in sizes.items() if size not in set_in_nest and varying & {*walk(node.args[0])}}
    return found if len(inner) <= _MAX_INNER_LOOPS else {}


def _stretched_size(node: Any) -> Local | None:
    match node:
        case Primitive("mul", (_, Primitive("cast", (Primitive("lt", (Const(1), Local() as size)),)))):
            return size
    return None
