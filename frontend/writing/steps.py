"""Write the nodes of a graph in order, and keep the cases of a choice apart for as long as their ranks differ.

Within a case every rank is known, so shapes fold and operators fuse as if it had been declared.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache, partial
from typing import TypeVar

from .choices import Cases, Values
from .lists import held_like

_MAX_OPEN_CASES = 16
_Node = TypeVar("_Node")


def write_in_order(
    nodes: Sequence[_Node],
    write: Callable[[_Node, Values], None],
    reads: Callable[[_Node], Iterable[Hashable]],
    values: Values,
    outputs: Iterable[Hashable],
) -> None:
    """`write` takes a node's inputs from the table and puts its results there. In the end `values` has the outputs."""

    @cache
    def last_reads() -> dict[Hashable, int]:
        return {name: at for at, node in enumerate(nodes) for name in reads(node)} | dict.fromkeys(outputs, len(nodes))

    cases, touched = Cases(values), set[Hashable]()
    for at, node in enumerate(nodes):
        cases.run(partial(write, node))
        if len(cases) == 1:
            continue
        written = [name for name in cases.names() if last_reads().get(name, at) > at]
        touched = {name for name in (*touched, *reads(node), *written) if last_reads().get(name, at) > at}
        if at == len(nodes) - 1 or len(cases) > _MAX_OPEN_CASES or not any(map(cases.differ_in, touched)):
            for name in written:
                cases.convert(name, held_like)
            cases.merge(written)
