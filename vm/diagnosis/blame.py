"""When `debug` and `vm` differ, go down the pipeline to the first stage that changes what the program computes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from itertools import pairwise
from typing import Any

from ...base.errors import ExecutionError, InternalError, Span, printable
from ...ir.expr import Binding
from ...ir.module import Module
from ...ir.traversal import for_entries, nodes_in
from ...passes.pipeline import Pass, run_passes
from ..bytecode.generate import generate
from ..bytecode.program import Compiled
from ..executors.compiled import sharpened_types, with_copy_for
from ..executors.debug import DebugExecutor
from ..executors.executor import Executor, muted
from ..executors.interpreter import BytecodeExecutor
from ..executors.native import NativeExecutor
from . import histories
from .differences import Difference, difference_of_outcomes
from .histories import Finding, History, NotingBytecode, NotingDebug, NotingNative
from .kernel_checks import KernelChecker, WrongKernelError
from .reference_runs import outcome
from .report import Culprit, Report, Stage, inputs_text
from .rerounding import Rerounding

_STRAY_FACTOR = 10


def with_blame(report: Report, module: Module, entry: str, args: Sequence[Any], passes: Sequence[Pass]) -> Report:
    """`report` tells of a difference under `passes`. If rounding alone explains it, the executors agree after all."""
    if types := sharpened_types(module.functions[entry], args):
        module, entry = with_copy_for(module, entry, types)
    with muted():  # the program may print, and it runs many times
        culprit = _Search(for_entries([entry], module), entry, args).culprit(passes)
    if culprit:
        return replace(report, culprit=replace(culprit, binding=_name_bound_at(culprit.span, module)))
    grown = f", but for rounding that the program magnifies: {report.difference}" if report.found else ""
    summary = f"debug and vm agree{inputs_text(report.seed)}{printable(grown)}"
    return replace(report, difference=None, summary=summary) if grown else report


def _name_bound_at(span: Span | None, module: Module) -> str | None:
    bindings = nodes_in(module, Binding)
    return next((each.var.name for each in bindings if span and each.value.span == span and each.var.name), None)


class _Search:
    def __init__(self, module: Module, entry: str, args: Sequence[Any]) -> None:
        self._module, self._entry, self._args = module, entry, args
        self._suspect: Culprit | None = None
        self._expected = outcome(DebugExecutor(module, [entry]), entry, args)

    def culprit(self, passes: Sequence[Pass]) -> Culprit | None:
        stages, broken = self._stages(passes)
        lowered = stages[-1][1]
        after_passes = None if broken else self._run(DebugExecutor, lowered)[1]
        if broken or not self._is_rounding(difference_of_outcomes(self._expected, after_passes)):
            return self._wrong_pass(stages) or broken
        self._expected = after_passes
        return self._wrong_kernel_or_bytecode(lowered) or self._wrong_machine_code(lowered) or self._suspect

    def _is_rounding(self, found: Difference | None) -> bool:
        """Whether the reference strays about as far from itself, if it only rounds otherwise."""
        if not (found and found.error):
            return not found
        strayed = self._difference(Rerounding, self._module)
        return bool(strayed and strayed.error and found.error <= _STRAY_FACTOR * strayed.error)

    def _stages(self, passes: Sequence[Pass]) -> tuple[list[tuple[str, Module]], Culprit | None]:
        """The module at first and after each pass, up to one that raises or leaves it ill formed."""
        stages, started = [("", self._module)], []

        def noted(step: Pass) -> Pass:
            @wraps(step)
            def run(module: Module) -> Module:
                started.append(step.__name__)
                stages.append((step.__name__, step(module)))
                return stages[-1][1]

            return run

        try:
            run_passes(self._module, map(noted, passes), verify=True)
        except InternalError as error:
            return stages[: len(started)], Culprit(Stage.PASS, started[-1], getattr(error.__cause__, "span", None))
        return stages, None

    def _run(self, kind: type[Any], module: Module) -> tuple[Any, Any]:
        """The executor and its outcome, in which a broken invariant is a failure like any other."""
        executor = None
        try:
            executor = self._executor(kind, module)
            return executor, outcome(executor, self._entry, self._args)
        except InternalError as error:
            return executor, ExecutionError(str(error))

    def _executor(self, kind: type[Any], module: Module) -> Executor:
        """Bytecode is generated from `module` as it stands, but arguments are checked as the user declared them."""
        if issubclass(kind, DebugExecutor):
            return kind(module, [self._entry])
        return kind(self._module, [self._entry], True, compiled=Compiled(generate(module, [self._entry])))

    def _difference(self, kind: type[Any], module: Module) -> Difference | None:
        return difference_of_outcomes(self._expected, self._run(kind, module)[1])

    def _traced(self, find: Callable[[History, History], Finding], *runs: tuple[Any, Module]) -> Finding:
        """The first wrong value. Without one, the place where only one of the two runs fails."""
        (first, expected), (second, actual) = [self._run(*run) for run in runs]
        span, difference = find(first.history, second.history) if first and second else (None, None)
        failures = [each for each in (actual, expected) if isinstance(each, ExecutionError)]
        if failures and not difference:
            return failures[0].span or span, difference_of_outcomes(expected, actual)
        return span, difference

    def _wrong_pass(self, stages: Sequence[tuple[str, Module]]) -> Culprit | None:
        for (_, before), (name, after) in pairwise(stages):
            if after is not before and self._difference(DebugExecutor, after):
                finding = self._traced(histories.first_by_place, (NotingDebug, before), (NotingDebug, after))
                return Culprit(Stage.PASS, name, *finding)
        return None

    def _wrong_kernel_or_bytecode(self, lowered: Module) -> Culprit | None:
        try:
            checker, actual = self._run(KernelChecker, lowered)
        except WrongKernelError as error:
            return error.culprit
        self._suspect = checker and checker.suspect
        if not difference_of_outcomes(self._expected, actual):
            return None
        runs = (NotingDebug, lowered), (NotingBytecode, lowered)
        return Culprit(Stage.BYTECODE, None, *self._traced(histories.first_by_place, *runs))

    def _wrong_machine_code(self, lowered: Module) -> Culprit | None:
        outcomes = [self._run(kind, lowered)[1] for kind in (BytecodeExecutor, NativeExecutor)]
        if not difference_of_outcomes(*outcomes):
            return None
        runs = (NotingBytecode, lowered), (NotingNative, lowered)
        return Culprit(Stage.NATIVE, None, *self._traced(histories.first_in_step, *runs))
