"""What the user of `batonvm reduce` sees: refusals, progress, the program and a summary."""

from __future__ import annotations

import shlex
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import typer

from ..base.atomic import write_atomically
from ..base.errors import ExecutionError, counted, printable
from ..ir.module import Module
from .candidates import Candidate, short_text
from .options import CallOptions
from .reduce import Search, fitting_arguments, read_back
from .trials import CommandJudge, ExecutorJudge, Judge, Kind, Symptom, command_for

_INTERRUPTED = 130


def reduce_program(module: Module, call: CallOptions, check: str | None, seconds: float, output: Path | None) -> None:
    words = None if check is None else _command_words(check)
    arguments_for = partial(_arguments, call, are_needed=not words)
    fitting_arguments(module, call.function, arguments_for)  # here a wrong one still points into the user's file
    original = read_back(short_text(module), call.function, arguments_for)
    if output and output.suffix in {".json", ".onnx", ".rly", ".py"} - {original.suffix}:
        raise typer.BadParameter(f"the output will be a {original.suffix} file, not {output.suffix}")
    with tempfile.TemporaryDirectory() as folder:
        judge = CommandJudge(words, Path(folder)) if words else ExecutorJudge()
        if (symptom := judge.diagnose(original, seconds)) is None:
            raise _nothing_wrong(check)
        progress = _Progress(original, output)
        _say(f"keeping: {symptom.description}")
        is_finished = _search(Search(original, arguments_for, progress.after_trial), judge, symptom, seconds)
    progress.finish(is_finished)
    path = output or Path(f"reduced{original.suffix}")
    again = command_for(words, path) if words else _reproducing(call, path, progress.best, symptom)
    _say(f"to reproduce: {shlex.join(again)}")
    raise typer.Exit(0 if is_finished else _INTERRUPTED)


def _arguments(call: CallOptions, module: Module, are_needed: bool) -> Sequence[Any] | None:
    """A command of the user's needs none, so a parameter may be one for which no random value can be made."""
    try:
        return call.trial(module)[1]
    except ExecutionError:
        if are_needed or call.has_arguments:
            raise
        return None


def _reproducing(call: CallOptions, path: Path, program: Candidate, symptom: Symptom) -> list[str]:
    is_run, is_random = symptom.kind is Kind.FAILURE, bool(program.args) and not call.has_arguments
    return [
        *["batonvm", "run" if is_run else "compare", str(path), *(call.args or ())],
        *["--entry", call.function] * (call.function != "main"),
        *["--inputs", str(call.inputs)] * bool(call.inputs),
        *["--random"] * (is_run and is_random),
        *["--seed", str(call.seed)] * is_random,
    ]


def _command_words(check: str) -> list[str]:
    try:
        if words := shlex.split(check):
            return words
        raise ValueError("there is no command")
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--check") from None


def _nothing_wrong(check: str | None) -> ExecutionError:
    if check:
        advice = "it must exit with another status than 0, on the program as `batonvm show` prints it"
        return ExecutionError(f"there is nothing to reduce: `{check}` succeeds on the program", help=advice)
    advice = "give arguments or a --seed on which it goes wrong, or a command that fails with --check"
    return ExecutionError("there is nothing to reduce: the program runs, and the executors agree", help=advice)


def _search(search: Search, judge: Judge, symptom: Symptom, seconds: float) -> bool:
    """False after Ctrl-C."""
    try:
        best = search.run(lambda candidate: judge.shows(candidate, symptom))
        if symptom.kind is Kind.HANG and not judge.shows(best, symptom, seconds):
            _say("that one is only slow; starting again with the whole time limit for each trial")
            search.run(lambda candidate: judge.shows(candidate, symptom, seconds))
    except KeyboardInterrupt:
        return False
    return True


class _Progress:
    """The output always holds the best so far. So a path that cannot be written is found at once, too."""

    def __init__(self, original: Candidate, output: Path | None) -> None:
        self._original = self.best = original
        self._output, self._trials, self._start = output, 0, time.monotonic()
        self._save()

    def after_trial(self, best: Candidate) -> None:
        self._trials += 1
        before, self.best = self.best, best
        if best is not before:
            self._save()
        if best.size.bindings < before.size.bindings:
            _say(f"trial {self._trials}: {counted(best.size.bindings, 'binding')}")

    def finish(self, is_finished: bool) -> None:
        self._save()
        if not self._output:
            print(self.best.text, end="", flush=True)
        sizes = f"{counted(self._original.size.bindings, 'binding')} to {self.best.size.bindings}"
        effort = f"{counted(self._trials, 'trial')} and {time.monotonic() - self._start:.1f} s"
        _say(f"{'reduced' if is_finished else 'interrupted, having reduced'} {sizes} in {effort}")

    def _save(self) -> None:
        if self._output:
            write_atomically(self._output, lambda stream: stream.write(self.best.text.encode()))


def _say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)
