"""Holds generated Python functions, compiled, to what CPython gives."""

import ast
import linecache
import math
import os
import re
import sys
import warnings
from collections import Counter
from types import ModuleType

import batonvm
import numpy as np
from batonvm.staging.jitted import Jitted
from checks import FaultError
from plain import assert_agreement, outcome
from python_functions import FUNCTIONS

_NAME = "generated_functions"
_MAX_STEPS, _MAX_LENGTH, _MAX_NUMBER = 3000, 100, 2**30


class _WildError(BaseException):
    """The call is too long, or has numbers at which Python and 64 bits may part."""


class _Watching(ast.NodeTransformer):
    def visit(self, node):
        if isinstance(node, ast.ClassDef | ast.pattern | ast.JoinedStr):
            return node
        node = self.generic_visit(node)
        is_read = isinstance(node, ast.Name | ast.Subscript) and isinstance(node.ctx, ast.Load)
        if is_read or isinstance(node, ast.BinOp | ast.Call):
            return ast.copy_location(ast.Call(ast.Name("watched", ast.Load()), [node], []), node)
        return node


def _module(source, **names):
    module = sys.modules[_NAME] = ModuleType(_NAME)
    vars(module).update(names)
    with warnings.catch_warnings(action="ignore"):  # such as that for `2 is None`
        exec(compile(source, f"<{_NAME}>", "exec"), vars(module))
    return module


def _tame_calls(text):
    """The number of a function and the position of its arguments, for each call that is not wild."""

    def watched(value):
        nonlocal steps
        steps += 1
        is_huge = isinstance(value, int | float | np.number) and not math.fabs(value) < _MAX_NUMBER
        if is_huge or steps > _MAX_STEPS or (isinstance(value, list | tuple | str) and len(value) > _MAX_LENGTH):
            raise _WildError
        return value

    steps, tame = 0, []
    module = _module(ast.fix_missing_locations(_Watching().visit(ast.parse(text))), watched=watched)
    for which in range(FUNCTIONS):
        for at, args in enumerate(module.CALLS):
            steps = 0
            try:
                result, _, _ = outcome(module.main, (which, *args))
            except _WildError:
                continue
            tame += [] if isinstance(result, RecursionError) else [(which, at)]
    return tame


def check_python(program, trial, everything=False):
    """Most programs run only on `debug`, since making machine code takes longest."""
    calls, text = _tame_calls(program.text), program.text
    executors = ["debug", "bytecode", "vm"] if everything else ["debug" if trial.seed % 10 else "vm"]
    os.environ["BATONVM_VERIFY"] = "1" if everything or trial.seed % 20 < 2 else ""
    trial.checks += executors
    while True:
        try:
            return _compare(text, calls, executors, trial)
        except batonvm.CompileError as error:
            text, which = _without_refused(text, error)
            trial.refusals.append(error.message)
            calls = [call for call in calls if call[0] != which]


def _without_refused(text, error):
    """The helper of a function stands before it, and a blank line after it."""
    rest = "\n".join(text.split("\n")[: error.line])
    which = len(re.findall(r"\n\ndef [fh]\d", rest)) - 1
    if f" if which == {which} " not in text or "def main" in rest:
        raise FaultError(f"the whole program is refused: {error}") from error
    return text.replace(f" if which == {which} ", " if False "), which


def _compare(text, calls, executors, trial):
    linecache.cache[f"<{_NAME}>"] = len(text), None, text.splitlines(keepends=True), _NAME
    module, ends = _module(text), []
    for executor in executors:
        compiled = Jitted(module.main, executor)
        for which, at in calls:
            try:
                result = assert_agreement(module.main, compiled, (which, *module.CALLS[at]), executor)
            except AssertionError as error:
                cause = f", and compiled code {error.__cause__!r}" if error.__cause__ else ""
                raise FaultError(f"f{which} of CALLS[{at}] on {executor}: {error}{cause}") from None
            ends.append("exceptions" if isinstance(result, Exception) else "results")
    trial.checks += [*ends, *["functions"] * len({which for which, _ in calls})]


def python_summary(trials):
    passed = [trial for trial in trials if not trial.fault]
    counts = Counter(name for trial in passed for name in trial.checks)
    refusals = Counter(message for trial in trials for message in trial.refusals)
    seconds = sum(trial.seconds for trial in trials)
    lines = [
        f"{len(passed):,} programs passed and {len(trials) - len(passed):,} failed, in {seconds:,.0f} s of CPU",
        *[f"programs on {name}: {counts[name]:,}" for name in ("debug", "bytecode", "vm") if counts[name]],
        f"functions that agree: {counts['functions']:,}",
        f"calls: {counts['results']:,} with a result and {counts['exceptions']:,} with an exception",
        f"functions refused: {refusals.total():,}",
        *[f"  {count:,}: {message}" for message, count in refusals.most_common()],
    ]
    return "\n".join(lines)
