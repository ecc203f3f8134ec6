"""Prove that the rounds of a loop touch different memory, so that they may run in any order or at once.

The proof for a buffer that the loop writes is an axis on which each round keeps to its own stretch of indices.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import combinations

from ..ir import loops
from ..ir.bounds import Bounds, Interval, limits_of
from ..ir.dtypes import INDEX
from ..ir.loops import Buffer, Load, Store, walk
from ..ir.scalar import Const, Local, Scalar
from ..ir.scalar_sizes import SizeReader
from ..ir.symbolic import ARITHMETIC, Size, Symbol, coefficient_of, sum_of, symbols_in, terms_of


def shared_accesses(loop: loops.For) -> dict[Buffer, list[Load | Store]]:
    """The loads and stores of each buffer that outlives a round."""
    accesses: dict[Buffer, list[Load | Store]] = defaultdict(list)
    nodes = list(walk(*loop.body))
    private = {node.buffer for node in nodes if isinstance(node, loops.Allocate)}
    for node in nodes:
        if isinstance(node, Load | Store) and node.buffer not in private:
            accesses[node.buffer].append(node)
    return accesses


def _is_written(accesses: list[Load | Store]) -> bool:
    return any(isinstance(access, Store) for access in accesses)


def written_buffers(loop: loops.For) -> list[Buffer]:
    """Those that outlive a round."""
    return [buffer for buffer, accesses in shared_accesses(loop).items() if _is_written(accesses)]


def possible_overlaps(loop: loops.For, views: set[Buffer]) -> list[loops.Overlap]:
    """`views` are the caller's memory, where the proof holds only if none of these does."""
    used = {buffer: _is_written(each) for buffer, each in shared_accesses(loop).items() if buffer in views}
    return [loops.Overlap(one, other) for one, other in combinations(used, 2) if used[one] or used[other]]


def has_independent_rounds(loop: loops.For) -> bool:
    """Provided that different buffers are different memory."""
    indices = _Indices(loop)
    return all(
        any(indices.keep_apart([access.index[axis] for access in accesses]) for axis in range(len(buffer.shape)))
        for buffer, accesses in shared_accesses(loop).items()
        if _is_written(accesses)
    )


class _Indices(SizeReader):
    """The integers of one loop as polynomials of its counters and of variables that are set outside it."""

    dtypes = ("int32", INDEX)
    operations = ARITHMETIC  # which give the same whether or not their operands have wrapped

    def __init__(self, loop: loops.For) -> None:
        super().__init__()
        self._bounds, self._inner = Bounds(), set[Symbol]()
        self._counter = self.known[loop.counter] = Symbol("counter")
        for node in walk(loop):
            if isinstance(node, loops.Let):
                self.known[node.local] = self.size(node.value)
            elif isinstance(node, loops.For):
                self._add_counter(node, is_inner=node is not loop)

    def _add_counter(self, loop: loops.For, is_inner: bool) -> None:
        if isinstance(loop.start, Const) and isinstance(loop.stop, Const):
            symbol = self.known[loop.counter] = Symbol("inner") if is_inner else self._counter
            self._bounds.confine(symbol, Interval(int(loop.start.value), int(loop.stop.value) - 1))
            self._inner.update([symbol] * is_inner)
        elif is_inner:
            self.known[loop.counter] = None

    def unknown(self, scalar: Scalar) -> Size | None:
        return Symbol("outer") if isinstance(scalar, Local) else None

    def admits(self, size: Size, dtype: str) -> bool:
        """A multiple of the counter can wrap around to an earlier value. In 64 bits, a small one would take years."""
        if (stride := coefficient_of(self._counter, size)) is None:
            return False
        return abs(stride) <= (1 << 15 if dtype == INDEX else 1) or bool(limits_of(dtype).holds(self._bounds.of(size)))

    def keep_apart(self, indices: list[Scalar]) -> bool:
        """Whether no value of one of `indices` in one round is the value of one in another round."""
        bases, offsets = set[Size](), []
        for index in indices:
            if (size := self.size(index)) is None:
                return False
            offset = sum_of(term for term in terms_of(size) if not term[0] or symbols_in(sum_of([term])) & self._inner)
            bases.add(size - offset)
            offsets += self._bounds.of(offset)
        return len(bases) == 1 and max(offsets) - min(offsets) < abs(coefficient_of(self._counter, *bases) or 0)
