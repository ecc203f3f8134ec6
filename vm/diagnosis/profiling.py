"""Time a run on the vm. The code is given marks, which it logs with the time and the heap's size as it passes them."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from ...base.errors import ExecutionError, Span
from ...ir.module import Module
from ...ir.operator import Operator
from ...kernels.user import UserRecipe
from ...passes.optimising.inline_calls import inline_calls
from ...passes.pipeline import COMPILING
from ..boundary.crossing import Crossing
from ..bytecode import instructions as op
from ..bytecode.instructions import Code, Instruction
from ..bytecode.program import Program, Routine
from ..executors.native import NativeExecutor
from ..faults import MAX_INTERPRETED_DEPTH, TOO_DEEP
from ..runtime.fields import LOG_CAPACITY, BatchRow, Field
from ..values import Closure

MAX_TRACED_EVENTS = 500_000


class Event(IntEnum):
    ENTERS = 0
    RESUMES = 1  # after a callee or a kernel has left
    LEAVES = 2


@dataclass(frozen=True)
class Part:
    """A function, or a kernel at one place: that of the operator which it counts for."""

    name: str
    span: Span | None
    operator: str | None = None

    @property
    def is_kernel(self) -> bool:
        return self.operator is not None


class Profile:
    """For each part: its calls, its nanoseconds without those of its callees, the heap's peak while it ran, and
    the bytes that it copied since it could not update a tensor, append to it or read it where it was.
    """

    def __init__(self, parts: Sequence[Part], sites: Sequence[Span | None]) -> None:
        self.parts, self.sites = list(parts), sites
        self.batches = np.zeros((len(sites), len(BatchRow)), "int64")  # by site
        self.calls, self.nanoseconds, self.peak_bytes, self.copied_bytes = np.zeros((4, len(parts)), "int64")
        self.events = np.zeros((0, 3), "int64")  # the first ones, as (part, event, time)
        self.is_whole = True  # whether those are all
        self._running: tuple[int, int] | None = None  # a part, and since when

    def add(self, log: np.ndarray, lost: int) -> None:
        """A row is a mark, the time, and the heap's peak and the copied bytes since the last. `lost` is our time."""
        parts, events = np.divmod(log[:, 0], len(Event))
        times = log[:, 1] - lost
        part, since = self._running or (parts[0], times[0])
        running = np.append(part, parts[:-1])
        np.add.at(self.nanoseconds, running, np.diff(times, prepend=since))
        np.maximum.at(self.peak_bytes, running, log[:, 2])
        np.add.at(self.copied_bytes, running, log[:, 3])
        np.add.at(self.calls, parts[events == Event.ENTERS], 1)
        self._running = parts[-1], times[-1]
        room = MAX_TRACED_EVENTS - len(self.events)
        self.events = np.concatenate([self.events, np.stack([parts, events, times], 1)[:room]]) if room else self.events
        self.is_whole &= len(log) <= room

    def end_call(self) -> None:
        self._running = None


class ProfilingExecutor(NativeExecutor):
    """Functions are not inlined, so that each has its own row."""

    def __init__(self, module: Module, entries: Sequence[str], verify: bool = False, passes: Any = None) -> None:
        super().__init__(module, entries, verify, [step for step in COMPILING if step is not inline_calls])

    def _link(self, imports: dict[str, int] | None = None) -> None:
        marking = _Marking(self.program)
        self.program.rewrite(marking.marked)
        self.program.routines = [replace(each, code=marking.entered(each)) for each in self.program.routines]
        self.profile, self._lost = Profile(list(marking.parts), self.program.sites), 0
        self._log = np.zeros((1 + LOG_CAPACITY, 4), "int64")  # its first word counts the rows after the first
        super()._link({"mark_log": self._log.ctypes.data})

    def invoke(self, crossing: Crossing, callee: str | Closure) -> None:
        crossing.context.words[Field.BATCH_LOG] = self.profile.batches.ctypes.data  # until the heap is emptied
        crossing.context.words[Field.LARGE_PEAK] = crossing.context.words[Field.LARGE_BYTES]  # not an earlier call's
        super().invoke(crossing, callee)

    def empty_log(self) -> None:
        start = time.monotonic_ns()
        if count := self._log[0, 0]:
            self.profile.add(self._log[1 : 1 + count], self._lost)
        self._log[0, 0] = 0
        self._lost += time.monotonic_ns() - start

    def _run(self, *call: Any, **named: Any) -> Any:
        try:
            return super()._run(*call, **named)
        finally:
            self.empty_log()
            self.profile.end_call()


class _Marking:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.parts: dict[Part, int] = {}

    def _mark(self, part: Part, event: Event) -> op.Mark:
        return op.Mark(self.parts.setdefault(part, len(self.parts)) * len(Event) + event, 0)

    def entered(self, routine: Routine) -> Code:
        return self._mark(Part(routine.name, routine.span), Event.ENTERS), *routine.code

    def marked(self, instruction: Any, routine: Routine) -> list[Instruction]:
        part = Part(routine.name, routine.span)
        is_call = isinstance(instruction, op.Call | op.CallClosure)
        if isinstance(instruction, op.Return) or (is_call and instruction.dst is None):
            return [self._mark(part, Event.LEAVES), instruction]
        if is_call:
            return [instruction, self._mark(part, Event.RESUMES)]
        if not (kernel := self._kernel(instruction)):
            return [instruction]
        return [
            self._mark(kernel, Event.ENTERS),
            instruction,
            self._mark(kernel, Event.LEAVES),
            self._mark(part, Event.RESUMES),
        ]

    def _kernel(self, instruction: Instruction) -> Part | None:
        """Arithmetic on scalars counts as its function's own work."""
        if isinstance(instruction, op.CallHost):
            name = instruction.callee if isinstance(instruction.callee, str) else instruction.callee.name
            return Part(f"{name} (through Python)", self._program.sites[instruction.site], name)
        if not isinstance(instruction, op.CallKernel):
            return None
        recipe = self._program.kernels[instruction.kernel]
        if isinstance(recipe, UserRecipe):
            return Part(recipe.name, self._program.sites[instruction.site], recipe.name)
        if not any(type.shape for type in (*recipe.inputs, *recipe.results)):
            return None
        at, step = max(enumerate(recipe.steps), key=lambda each: _weight(each[1].operator))
        return Part(recipe.name, self._program.sites[instruction.site + at], step.operator.name)


def _weight(operator: Operator) -> int:
    """A kernel counts for the first of its operators that weigh most: loops, then arithmetic, then moves."""
    if operator.only_moves or operator.keeps_order:
        return 0
    has_own_loops = type(operator).compute is not Operator.compute or operator.keeps_positions
    return 2 if has_own_loops else int(operator.is_elementwise)


class DepthGauge(ProfilingExecutor):
    """Fails where calls nest more deeply than they can on `debug`."""

    _depth = 0

    def empty_log(self) -> None:
        events, self._log[0, 0] = self._log[1 : 1 + self._log[0, 0], 0] % len(Event), 0
        depths = self._depth + np.cumsum((events == Event.ENTERS).astype(int) - (events == Event.LEAVES))
        self._depth = depths[-1] if len(depths) else self._depth
        if depths.max(initial=0) > MAX_INTERPRETED_DEPTH + 2:  # the entry and a kernel have marks too
            raise ExecutionError(TOO_DEEP)
