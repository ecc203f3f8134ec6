"""Drop the bindings that nothing reads. Whoever asks says which must stay all the same."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence, Set
from typing import TypeVar

from ...ir.expr import Binding, Block, Expr
from ...ir.traversal import FreeVariables, map_blocks

_Root = TypeVar("_Root", bound=Expr)


def live_bindings(
    bindings: Sequence[Binding],
    needed: Iterable[Hashable],
    reads: Callable[[Binding], Iterable[Hashable]],
    must_stay: Callable[[Binding, Set[Hashable]], bool],
) -> list[Binding]:
    """`must_stay` is also shown all that later code reads."""
    live, kept = set(needed), list[Binding]()
    for binding in reversed(bindings):
        if binding.var in live or must_stay(binding, live):
            live.update(reads(binding))
            kept.append(binding)
    return kept[::-1]


def without_dead_bindings(function: _Root, must_stay: Callable[[Expr], bool]) -> _Root:
    free = FreeVariables()

    def rewrite(block: Block) -> Block:
        needed = free.of(block.result)
        kept = live_bindings(block.bindings, needed, lambda b: free.of(b.value), lambda b, _: must_stay(b.value))
        return block.with_bindings(kept)

    return map_blocks(function, rewrite)
