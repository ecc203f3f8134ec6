"""What the two executors of bytecode share: getting the program."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from pyrsistent import pmap

from ..ir.module import Module
from ..ir.traversal import reachable
from ..passes.pipeline import COMPILING, Pass, run_passes
from .generate import generate
from .program import Program


def compile_program(
    module: Module, entries: Sequence[str], verify: bool = False, passes: Iterable[Pass] = COMPILING
) -> Program:
    used = replace(module, functions=pmap(reachable(entries, module.functions)))
    return generate(run_passes(used, passes, verify), entries)
