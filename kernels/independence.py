"""Prove that the rounds of a loop touch different memory, so that they may run in any order or at once.

The proof for a buffer that the loop writes is an axis on which each round keeps to its own stretch of indices.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import combinations

from ..ir import loops
from ..ir.dtypes import INDEX, bits, highest
from ..ir.loops import Buffer, Load, Store, walk
from ..ir.scalar import Const, Local, Primitive, Scalar

_Sum = dict[Local | None, int]  # the factor of each variable, and under None the constant
_WIDE = ("int32", INDEX)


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


class _Indices:
    """The integers of one loop as sums of its counters and of variables that are set outside it."""

    def __init__(self, loop: loops.For) -> None:
        self._counter = loop.counter
        self._sums: dict[Scalar, _Sum | None] = {}
        self._ranges: dict[Local | None, tuple[int, int]] = {None: (1, 1)}
        for node in walk(loop):
            if isinstance(node, loops.Let):
                self._sums[node.local] = self._of(node.value)
            elif isinstance(node, loops.For):
                if isinstance(node.start, Const) and isinstance(node.stop, Const):
                    self._ranges[node.counter] = int(node.start.value), int(node.stop.value) - 1
                elif node is not loop:
                    self._sums[node.counter] = None

    def keep_apart(self, indices: list[Scalar]) -> bool:
        """Whether no value of one of `indices` in one round is the value of one in another round."""
        bases, offsets = [], []
        for index in indices:
            if (terms := self._of(index)) is None:
                return False
            varying = {each: by for each, by in terms.items() if each in self._ranges and each is not self._counter}
            bases.append({each: by for each, by in terms.items() if by and each not in varying})
            offsets += self._extremes(varying)
        stride = abs(bases[0].get(self._counter, 0))
        return all(base == bases[0] for base in bases) and max(offsets) - min(offsets) < stride

    def _extremes(self, terms: _Sum) -> list[int]:
        ends = [[by * end for end in self._ranges[each]] for each, by in terms.items()]
        return [sum(map(min, ends)), sum(map(max, ends))]

    def _of(self, scalar: Scalar) -> _Sum | None:
        if scalar not in self._sums:
            terms = self._computed(scalar) if scalar.dtype in _WIDE else None
            self._sums[scalar] = None if terms is None or self._may_repeat(terms, scalar.dtype) else terms
        return self._sums[scalar]

    def _may_repeat(self, terms: _Sum, dtype: str) -> bool:
        """A multiple of the counter can wrap around to an earlier value. In 64 bits, a small one would take years."""
        if abs(terms.get(self._counter, 0)) <= (1 << 15 if dtype == INDEX else 1):
            return False
        return not terms.keys() <= self._ranges.keys() or max(map(abs, self._extremes(terms))) > highest(dtype)

    def _computed(self, scalar: Scalar) -> _Sum | None:
        match scalar:
            case Const(value):
                return {None: int(value)}
            case Local():
                return {scalar: 1}
            case Primitive("cast", (value,), dtype) if bits(dtype) >= bits(value.dtype):
                return self._of(value)
            case Primitive("add" | "sub" | "mul" as name, (left, right)):
                one, other = self._of(left), self._of(right)
                return None if one is None or other is None else _combined(name, one, other)
        return None


def _combined(name: str, left: _Sum, right: _Sum) -> _Sum | None:
    if name != "mul":
        sign = 1 if name == "add" else -1
        return {each: left.get(each, 0) + sign * right.get(each, 0) for each in left | right}
    terms, scale = (left, right) if right.keys() == {None} else (right, left)
    return {each: by * scale[None] for each, by in terms.items()} if scale.keys() == {None} else None
