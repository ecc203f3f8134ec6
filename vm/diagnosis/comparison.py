"""Run a function on `debug` and on `vm`, and find the first value on which they differ."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...base.errors import ExecutionError, InternalError, printable
from ...ir.module import Module
from ...passes.pipeline import COMPILING, COMPILING_UNFOLDED
from ..executors.debug import DebugExecutor
from ..executors.native import NativeExecutor
from .differences import difference_of_outcomes, failure_text
from .reference_runs import caveat, obstacle, outcome, reference_outcome
from .report import Report, inputs_text


def compare(module: Module, entry: str, args: Sequence[Any], seed: int | None = None, blames: bool = False) -> Report:
    """`seed` is only reported: it made the arguments, if they are random. `blames` looks for the cause too."""
    reference = DebugExecutor(module, [entry], verify=True)
    reference[entry].check_arguments(args)
    expected, inputs = reference_outcome(reference, module, entry, args), inputs_text(seed)
    remark = f": both fail with {failure_text(expected)}" if isinstance(expected, ExecutionError) else caveat(expected)
    report = Report(None, f"debug and vm agree{inputs}{printable(remark)}", seed=seed)
    for name, passes in (("vm", COMPILING), ("vm without constant folding", COMPILING_UNFOLDED)):
        try:
            actual = outcome(NativeExecutor(module, [entry], verify=True, passes=passes), entry, args)
        except InternalError as error:
            if not blames:
                raise
            report = Report(printable(str(error).partition("\n")[0]), f"{name} cannot run it{inputs}", seed=seed)
        else:
            if cause := obstacle(expected, actual):
                return Report(None, f"could not compare debug and vm{inputs}: {cause}", seed=seed, compared=False)
            if found := difference_of_outcomes(expected, actual):
                report = Report(printable(found.text()), f"debug and {name} differ{inputs}", found, seed)
        if blames and not report:
            from .blame import with_blame  # on first use, to keep start-up short

            report = with_blame(report, module, entry, args, passes)
        if not report:
            break
    return report
