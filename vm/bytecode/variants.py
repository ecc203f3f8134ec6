"""Give a routine a copy for each way in which its callers pass objects, with the counts that suit that way.

A caller that would have to retain an argument lends it instead, since the callee could not have reused it anyway. A
tail call cannot lend what the caller owns, and so goes to a copy that owns it. An interpreter thus walks its term and
its environment without counting, although one of its tail calls builds a new environment. The other way round,
a routine that only reads takes over a value that was just built for it, and frees that in the same pass.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from ...base.ordering import strong_components
from . import instructions as op
from .layouts import OBJECT
from .program import Routine
from .refcount import with_counts

_MAX_VARIANTS = 4  # of one routine, beside that which owns everything
_MAX_COPIED_INSTRUCTIONS = 1_000


def with_variants(routines: Sequence[Routine]) -> list[Routine]:
    """Takes code without counts. Each routine keeps its number for its first variant, and the others follow."""
    return _Variants(routines).all()


class _Variants:
    def __init__(self, routines: Sequence[Routine]) -> None:
        self._written, self._routines = routines, list(routines)
        self._numbers: list[dict[tuple[int, ...], int]] = [{} for _ in routines]  # by the borrowed positions
        self._uncounted: list[tuple[int, int]] = []
        calls = {number: routine.callees() for number, routine in enumerate(routines)}
        self._groups = strong_components(calls)
        recursive = [number for group in self._groups for number in group if set(group).intersection(calls[number])]
        self._worth_copying = {number for number in recursive if _mostly_moves_objects(routines[number])}
        self._builders = {number for number, routine in enumerate(routines) if _links_objects(routine)}

    def all(self) -> list[Routine]:
        for number in [number for group in reversed(self._groups) for number in group]:
            if not self._numbers[number]:
                self._add(number, self._written[number].borrowed)
            while self._uncounted:
                self._count(*self._uncounted.pop())
        return self._routines

    def _count(self, function: int, number: int) -> None:
        routine, written = self._routines[number], self._written[function]
        lingering = set(written.borrowed).difference(routine.borrowed) if function in self._builders else ()
        code = with_counts(routine, partial(self._redirected, self._likely_unshared(function)), lingering)
        self._routines[number] = replace(routine, code=code)

    def _likely_unshared(self, function: int) -> Collection[int | None]:
        """The registers that a builder's call defines, and the fields of what a reader owns."""
        code = list(self._written[function].instructions())
        fields = [] if function in self._builders else [each.dst for each in code if isinstance(each, op.GetField)]
        return {*fields, *[each.dst for each in code if isinstance(each, op.Call) and each.function in self._builders]}

    def _redirected(
        self, unshared: Collection[int | None], call: op.Call, lendable: Sequence[int], shared: Sequence[int]
    ) -> op.Call:
        """At the positions `shared`, the caller has no reference to spare."""
        variants, preferred = self._numbers[call.function], set(call.borrowed)
        if call.function in self._worth_copying:
            is_reader = call.function not in self._builders
            preferred = {at for at in preferred if not (is_reader and call.args[at] in unshared)}.union(shared)
        borrowed = tuple(sorted(preferred.intersection(lendable)))
        if borrowed not in variants and len(variants) >= _MAX_VARIANTS:
            borrowed = max([each for each in variants if set(each) <= set(borrowed)], key=len, default=())
        if borrowed not in variants:
            self._add(call.function, borrowed)
        return replace(call, function=variants[borrowed], borrowed=borrowed)

    def _add(self, function: int, borrowed: tuple[int, ...]) -> None:
        number = len(self._routines) if self._numbers[function] else function
        self._routines[number : number + 1] = [replace(self._written[function], borrowed=borrowed)]
        self._numbers[function][borrowed] = number
        self._uncounted.append((function, number))


def _mostly_moves_objects(routine: Routine) -> bool:
    """Beside a kernel on tensors, counts cost nothing, and a copy costs time to compile."""
    code = list(routine.instructions())
    operands = [reg for each in code if isinstance(each, op.CallKernel) for reg in (*each.dsts, *each.args)]
    return len(code) <= _MAX_COPIED_INSTRUCTIONS and all(routine.registers[reg] != OBJECT for reg in operands)


def _links_objects(routine: Routine) -> bool:
    return any(isinstance(each, op.Make) and OBJECT in each.layout.reps for each in routine.instructions())
