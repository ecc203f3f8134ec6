"""Run an exported script beside the module that it came from."""

from __future__ import annotations

import importlib.metadata
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..adt.value import ADT, converted
from ..base.errors import ExecutionError, printable
from ..frontend.files import read_module
from ..frontend.relax.printer import member_names
from ..ir.module import Module
from ..passes.pipeline import CHECKING, run_passes
from ..vm.diagnosis.differences import first_difference
from ..vm.diagnosis.reference_runs import caveat, obstacle, outcome, reference_outcome, with_own_arrays
from ..vm.diagnosis.report import Report
from ..vm.executors.debug import DebugExecutor
from ..vm.executors.native import NativeExecutor
from ..vm.values import Closure, Reference, Shape
from .encode import tags_of
from .script import Script


def stock_version() -> str | None:
    try:
        return importlib.metadata.version("apache-tvm")
    except importlib.metadata.PackageNotFoundError:
        return None


def verify_export(
    module: Module, script: Script | str, entry: str, args: Sequence[Any], seed: int | None = None
) -> Report:
    """On stock TVM if that is installed, and else on our own vm. `seed` made the arguments, if they are random."""
    reference, tags, version = DebugExecutor(module, [entry]), tags_of(module), stock_version()
    given = encoded(reference[entry].checked_arguments(with_own_arrays(tuple(args))), tags)
    expected, name = reference_outcome(reference, module, entry, args), member_names(module)[entry]
    actual = (
        on_stock_tvm(script, name, given)
        if version
        else outcome(NativeExecutor(_read_back(script), [name]), name, given)
    )
    where = f"on TVM {version}" if version else "read back into batonvm (TVM is not installed)"
    subject = f"the original and its export, {where},"
    inputs = "" if seed is None else f" on random inputs (seed {seed})"
    if cause := obstacle(expected, actual):
        return Report(None, f"could not compare {subject[:-1]}{inputs}: {cause}", compared=False)
    if difference := _difference(expected, actual, tags):
        return Report(printable(difference), f"{subject} differ{inputs}")
    remark = ": both fail" if isinstance(expected, ExecutionError) else caveat(expected)
    return Report(None, f"{subject} agree{inputs}{remark}")


@contextmanager
def _saved(script: Script | str) -> Iterator[Path]:
    """In a folder of its own."""
    script = script if isinstance(script, Script) else Script(script)
    with tempfile.TemporaryDirectory() as folder:
        script.save_weights(Path(folder))
        (path := Path(folder, "exported.py")).write_text(script.text, "utf-8")
        yield path


def _read_back(script: Script | str) -> Module:
    with _saved(script) as path:
        return run_passes(read_module(path), CHECKING)


def encoded(root: Any, tags: dict[str, int]) -> Any:
    def opened(value: Any) -> tuple[Any, Any]:
        if isinstance(value, ADT):
            return lambda fields: (np.array(tags[value.constructor], "int32"), tuple(fields)), value.fields
        if isinstance(value, Closure | Reference):
            raise ExecutionError("a function or a reference cannot be compared across an export")
        return (tuple, value) if type(value) is tuple else (value, None)

    return converted(root, opened)


def _difference(expected: Any, actual: Any, tags: dict[str, int]) -> str | None:
    if isinstance(actual, _Crash) or isinstance(expected, ExecutionError) != isinstance(actual, ExecutionError):
        words = [
            f'fails with "{o.message}"' if isinstance(o, ExecutionError) else "succeeds" for o in (expected, actual)
        ]
        return f"the original {words[0]}, and the export {words[1]}"
    return (
        None
        if isinstance(actual, ExecutionError)
        else first_difference(encoded(expected, tags), actual, ("the original", "the export"))
    )


class _Crash(ExecutionError):
    """TVM did not build the script, or died in it."""


def on_stock_tvm(script: Script | str, entry: str, args: Sequence[Any]) -> Any:
    """The result or the error. TVM runs in a process of its own, which it may take down."""
    with _saved(script) as path:
        folder = str(path.parent)
        Path(folder, "call").write_bytes(pickle.dumps((entry, flattened(tuple(args)))))
        command = [sys.executable, "-P", str(Path(__file__).with_name("on_stock_tvm.py")), folder]
        ran = subprocess.run(command, stderr=subprocess.PIPE, text=True, errors="replace")
        if ran.returncode:
            cause = f"signal {-ran.returncode}" if ran.returncode < 0 else ran.stderr.strip().rpartition("\n")[2]
            return _Crash(f"TVM stopped with {cause}")
        answer = pickle.loads(Path(folder, "answer").read_bytes())
    return ExecutionError(answer) if isinstance(answer, str) else unflattened(answer)


def flattened(root: Any) -> list[tuple[str, Any]]:
    """Parents first. A list of a million elements nests too deeply to be pickled as it is."""
    rows, waiting = [], [root]
    while waiting:
        if type(value := waiting.pop()) is tuple:
            waiting += value[::-1]
        rows.append(
            ("shape", list(value))
            if isinstance(value, Shape)
            else ("tuple", len(value))
            if type(value) is tuple
            else ("leaf", value)
        )
    return rows


def unflattened(rows: list[tuple[str, Any]]) -> Any:
    values: list[Any] = []
    for kind, content in reversed(rows):
        values.append(
            tuple([values.pop() for _ in range(content)])
            if kind == "tuple"
            else Shape(content)
            if kind == "shape"
            else content
        )
    return values[0]
