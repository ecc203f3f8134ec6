"""What the two executors of bytecode share: getting the program."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..ir.module import Module
from ..ir.traversal import used_by
from ..passes.pipeline import COMPILING, Pass, run_passes
from .generate import generate
from .program import Program


def compile_program(
    module: Module, entries: Sequence[str], verify: bool = False, passes: Iterable[Pass] = COMPILING
) -> Program:
    return generate(run_passes(used_by(entries, module), passes, verify), entries)
