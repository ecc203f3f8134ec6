"""What is wrong with a program, and whether the same is wrong with a smaller one."""

from __future__ import annotations

import os
import re
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Protocol

from ..base.errors import CompileError, ExecutionError
from ..vm.boundary.bridge import bridge
from ..vm.diagnosis.comparison import compare
from ..vm.diagnosis.reference_runs import outcome
from ..vm.executors.debug import DebugExecutor
from .candidates import Candidate
from .children import Ending, command_ending, in_child

_SLACK = 5  # a trial may take this many times as long as the first
_HASTE = 0.05  # or this many after a hang, since each step forward then waits for the limit
_LEAST_SECONDS = 1.0  # for the reference; what compiles, or starts a process, gets `_SLACK` times as much
_PARTICULARS = re.compile(r"Tensor\[.*?\]|\([-\d?, ]*\)|\[[-\d?, ]*\]|-?\b\d[\d,.]*")


class Kind(Enum):
    DIFFERENCE = auto()
    FAILURE = auto()  # on which the executors agree
    EXCEPTION = auto()
    ENDING = auto()
    HANG = auto()


@dataclass(frozen=True)
class Symptom:
    """Symptoms are equal if they differ only in particulars, such as lines, sizes and values."""

    kind: Kind
    key: str
    description: str = field(compare=False)


class Judge(Protocol):
    def diagnose(self, original: Candidate, seconds: float) -> Symptom | None:
        """The first run, which sets the time limits of the others."""

    def shows(self, candidate: Candidate, symptom: Symptom, seconds: float | None = None) -> bool: ...


class _Stopwatch:
    """Derives a time limit from the first run."""

    def __init__(self, least: float) -> None:
        self._least = self.limit = least

    def first(self, run: Callable[[float], Symptom | None], seconds: float) -> Symptom | None:
        start = time.monotonic()
        symptom = run(seconds)
        factor = _HASTE if symptom and symptom.kind is Kind.HANG else _SLACK
        self.limit = min(seconds, max(self._least, factor * (time.monotonic() - start)))
        return symptom


class ExecutorJudge:
    """Runs `debug` alone first. That is quick, and it tells an endless loop of the program's from one of the vm's."""

    def __init__(self) -> None:
        self._reference, self._comparison = _Stopwatch(_LEAST_SECONDS), _Stopwatch(_SLACK * _LEAST_SECONDS)
        self._is_in_reference = False
        bridge()  # once, instead of in each child

    def diagnose(self, original: Candidate, seconds: float) -> Symptom | None:
        alone = self._reference.first(lambda limit: _observe(_run_reference, original, limit), seconds)
        self._is_in_reference = _rules_out_comparing(alone)
        if self._is_in_reference:
            return alone
        return self._comparison.first(lambda limit: _observe(_run_both, original, limit), seconds) or alone

    def shows(self, candidate: Candidate, symptom: Symptom, seconds: float | None = None) -> bool:
        alone = _observe(_run_reference, candidate, seconds or self._reference.limit)
        if self._is_in_reference:
            return alone == symptom
        if _rules_out_comparing(alone) or (symptom.kind is Kind.FAILURE and alone != symptom):
            return False
        return (_observe(_run_both, candidate, seconds or self._comparison.limit) or alone) == symptom


class CommandJudge:
    def __init__(self, words: Sequence[str], folder: Path) -> None:
        self._words, self._folder, self._stopwatch = words, folder, _Stopwatch(_SLACK * _LEAST_SECONDS)

    def diagnose(self, original: Candidate, seconds: float) -> Symptom | None:
        return self._stopwatch.first(lambda limit: self._run(original, limit), seconds)

    def shows(self, candidate: Candidate, symptom: Symptom, seconds: float | None = None) -> bool:
        return self._run(candidate, seconds or self._stopwatch.limit) == symptom

    def _run(self, candidate: Candidate, seconds: float) -> Symptom | None:
        (path := self._folder / f"candidate{candidate.suffix}").write_text(candidate.text, "utf-8")
        ending = command_ending(command_for(self._words, path), seconds)
        return None if ending.status == 0 else _ended("the command", ending)


def command_for(words: Sequence[str], path: Path) -> list[str]:
    has_place = any("{}" in word for word in words)
    return [word.replace("{}", str(path)) for word in words] if has_place else [*words, str(path)]


def _rules_out_comparing(of_reference: Symptom | None) -> bool:
    return of_reference is not None and of_reference.kind is not Kind.FAILURE


def _observe(run: Callable[[Candidate], Symptom | None], candidate: Candidate, seconds: float) -> Symptom | None:
    def work() -> Symptom | None:
        os.environ["BATONVM_CACHE"] = "off"  # code that is used once would only push out the user's
        try:
            return run(candidate)
        except Exception as error:
            return _raised(error)

    found = in_child(work, seconds)
    return _ended("debug" if run is _run_reference else "vm", found) if isinstance(found, Ending) else found


def _run_reference(candidate: Candidate) -> Symptom | None:
    executor = DebugExecutor(candidate.module, [candidate.entry], verify=True)
    result = outcome(executor, candidate.entry, candidate.args or ())
    if not isinstance(result, ExecutionError):
        return None
    return Symptom(Kind.FAILURE, _in_general(result.message), f'the run fails with "{result.message}"')


def _run_both(candidate: Candidate) -> Symptom | None:
    report = compare(candidate.module, candidate.entry, candidate.args or ())
    if report.difference is None:
        return None
    is_of_values = report.difference.startswith("at ")
    return Symptom(Kind.DIFFERENCE, "" if is_of_values else _in_general(report.difference), str(report))


def _raised(error: Exception) -> Symptom:
    """Every pass is verified at one place, so there the message has to tell which."""
    if isinstance(error.__cause__, Exception) and not isinstance(error.__cause__, CompileError):
        return _raised(error.__cause__)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    what = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
    message = (error.message if isinstance(error, CompileError) else str(error)).partition("\n")[0]
    culprit = message.partition(":")[0] if isinstance(error.__cause__, CompileError) else ""
    return Symptom(Kind.EXCEPTION, what + culprit, f"the compiler raises {what}: {message}")


def _ended(who: str, ending: Ending) -> Symptom:
    return Symptom(Kind.HANG if ending.status is None else Kind.ENDING, str(ending), f"{who} {ending}")


def _in_general(message: str) -> str:
    return _PARTICULARS.sub("#", message)
