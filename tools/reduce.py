"""Shrink a program while its symptom remains, by delta debugging."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

from .. import api
from ..ir.limits import deep_recursion
from ..ir.module import Module
from ..vm.executors.executor import Executor
from .candidates import ArgumentsFor, Candidate, short_text, size_of
from .reductions import Reduction, Reductions


def read_back(text: str, entry: str, arguments_for: ArgumentsFor) -> Candidate:
    """Every trial starts from text and makes its arguments anew, just as the user's command will."""
    module = api.unwrap(api.parse(text))
    return Candidate(text, module, entry, fitting_arguments(module, entry, arguments_for))


def fitting_arguments(module: Module, entry: str, arguments_for: ArgumentsFor) -> Sequence[Any] | None:
    if (args := arguments_for(module)) is not None:
        Executor(module, [entry])[entry].check_arguments(args)
    return args


class Search:
    """`on_trial` is told the smallest program so far that has the symptom, so a search can be cut short."""

    def __init__(self, original: Candidate, arguments_for: ArgumentsFor, on_trial: Callable[[Candidate], None]) -> None:
        self._original, self._arguments_for, self._on_trial = original, arguments_for, on_trial

    def run(self, has_symptom: Callable[[Candidate], bool]) -> Candidate:
        """All reductions try large chunks before any tries small ones, whose trials are many and gain little."""
        self._has_symptom, self._tried, parts = has_symptom, set[bytes](), 1
        self._adopt(self._original)
        with deep_recursion():
            while True:
                before = self._best
                most_places = max([self._sweep(method, parts) for method in Reductions.ALL])
                if self._best is not before:
                    parts = max(1, parts // 2)
                elif parts >= most_places:
                    return self._best
                else:
                    parts *= 2

    def _adopt(self, candidate: Candidate) -> None:
        self._best, self._reductions = candidate, Reductions(candidate)

    def _sweep(self, method: Callable[[Reductions], Reduction], parts: int) -> int:
        """Try a reduction on each of so many parts of its places, and tell how many places it has."""
        reduction, start = method(self._reductions), 0
        length = -(-len(reduction.places) // parts)
        while start < len(reduction.places):
            if self._try(reduction, reduction.places[start : start + length]):
                reduction = method(self._reductions)  # later places have moved up to `start`
            else:
                start += length
        return len(reduction.places)

    def _try(self, reduction: Reduction, places: Sequence[Any]) -> bool:
        try:
            candidate = self._smaller(reduction.apply(places))
        except Exception:  # an edit may leave the module ill typed, which printers need not put up with
            return False
        if candidate is None:
            return False
        if self._has_symptom(candidate):
            self._adopt(candidate)
        self._on_trial(self._best)
        return self._best is candidate

    def _smaller(self, module: Module) -> Candidate | None:
        if size_of(module) >= self._best.size:
            return None
        text = short_text(module)
        if (digest := hashlib.sha256(text.encode()).digest()) in self._tried:
            return None
        self._tried.add(digest)
        candidate = read_back(text, self._best.entry, self._arguments_for)
        return candidate if candidate.size < self._best.size else None
