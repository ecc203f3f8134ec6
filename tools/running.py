"""What `batonvm run` does, with or without Typer."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..api import start_of
from ..base.progress import showing_progress
from ..frontend.executable_files import is_saved_executable
from ..frontend.files import is_onnx, open_onnx, read_aligned
from ..ir.module import Module
from ..passes.pipeline import verification_is_on
from ..vm.bytecode.program import Compiled
from ..vm.executable import EXECUTORS, executor_for, read_saved
from ..vm.executors.executor import Entry
from .literals import result_text
from .options import CallOptions, ProgramOptions, misuse


def prepared_call(
    call: CallOptions, kind: type = EXECUTORS["vm"], random: bool = False, watch: list[str] | None = None
) -> Callable[[], Any]:
    """The compiled function with its arguments."""
    with showing_progress():
        if is_onnx(call.file) and kind is EXECUTORS["vm"] and not (watch or random or call.params):
            function, values = _started(call)
        else:
            module, compiled = runnable(call, watch)
            values, verify = call.arguments(module, fills_in=random), verification_is_on() and not watch
            function = executor_for(call.function, module, kind, verify, compiled)[call.function]
    return partial(function, *values)


def print_result(result: Any) -> None:
    print(result_text(result, elide=sys.stdout.isatty()))


def _started(call: CallOptions) -> tuple[Entry, Sequence[Any]]:
    """From the cache if it can. Otherwise the arguments are checked ahead of a long compile."""
    start = start_of(open_onnx(call.file, call.class_name))
    ready = start.from_cache()
    values = call.arguments(ready.module if ready else start.module(), fills_in=False)
    return (ready or start.executable())[call.function], values


def runnable(program: ProgramOptions, watched: list[str] | None = None) -> tuple[Module, tuple[Compiled, ...]]:
    if is_saved_executable(program.file):
        if program.params or program.class_name or watched:
            raise misuse("--params, --module and --watch need the program, not a saved executable")
        return read_saved(read_aligned(program.file), str(program.file))
    module = program.loaded()
    if watched:
        from .tracing import watching

        module = watching(module, watched)
    return module, ()
