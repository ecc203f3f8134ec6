"""Run a function while noting each value that it computes, and find the first that two runs disagree on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...adt.value import ADT
from ...base.errors import Span
from ...ir.dtypes import DTYPES
from ...ir.expr import Constant, Constructor, Expr, Var
from ...ir.types import ANY, UNIT
from ..boundary.crossing import Crossing
from ..boundary.host_calls import copies_of
from ..bytecode import instructions as op
from ..bytecode.instructions import Instruction, Role
from ..bytecode.layouts import OBJECT, Kind
from ..bytecode.program import Routine
from ..executors.compiled import CompiledExecutor
from ..executors.debug import DebugExecutor, Evaluation
from ..executors.executor import Executor
from ..executors.interpreter import BytecodeExecutor
from ..executors.native import NativeExecutor
from ..values import Record
from .differences import Difference, difference_of_values

_MAX_EVENTS = 200_000
_MAX_BYTES = 1 << 30
_NEARBY = 8  # evaluations of one line, within which a value that differs by rounding is looked for
_NOTE = "the history"  # in the place of a function in Python


class Event(NamedTuple):
    span: Span
    value: Any  # an array, or an `ADT` of arrays


class History:
    """The first values of a run."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._bytes = 0

    def add(self, span: Span | None, value: Any) -> None:
        if span and len(self.events) < _MAX_EVENTS and self._bytes < _MAX_BYTES:
            for noted in _noted(value):
                self.events.append(Event(span, noted))
                self._bytes += getattr(noted, "nbytes", 0)


def _noted(value: Any) -> list[Any]:
    """Only the outermost of nested values: the inner ones were noted when they were made."""
    fields = value.fields if isinstance(value, Record) else [value]
    arrays = [each.copy() if each.flags.writeable else each for each in fields if isinstance(each, np.ndarray)]
    if isinstance(value, Record) and value.head is not Kind.TUPLE:
        return [ADT(value.head.name, arrays)] if isinstance(value.head, Constructor) else []
    return arrays


class _NotingEvaluation(Evaluation):
    _executor: NotingDebug

    def _value(self, var: Var, value: Expr, env: Any) -> Any:
        self._executor.history.add(value.span or var.span, result := super()._value(var, value, env))
        return result

    def _atom(self, atom: Any, env: Any) -> Any:
        if isinstance(atom, Constant):  # a folded one has the place of what it stands for
            self._executor.history.add(atom.span, atom.value)
        return super()._atom(atom, env)


class _Noting(Executor):
    @cached_property
    def history(self) -> History:
        return History()


class NotingDebug(_Noting, DebugExecutor):
    evaluation = _NotingEvaluation


class _NotingCode(_Noting, CompiledExecutor):
    """Its code calls Python with each scalar and each result of a kernel."""

    def _link(self, *imports: Any, **named: Any) -> None:
        routines = self.program.routines
        self.program.routines = [replace(each, registers=(*each.registers, OBJECT, OBJECT)) for each in routines]
        self.program.rewrite(self._with_notes)
        super()._link(*imports, **named)

    def _with_notes(self, instruction: Instruction, routine: Routine) -> list[Instruction]:
        code, boxed, answer = [instruction], len(routine.registers) - 2, len(routine.registers) - 1
        for reg in instruction.operands(Role.DEFINES, Role.LENDS):
            is_scalar, site = routine.registers[reg] in DTYPES, len(self.program.sites)
            if is_scalar or isinstance(instruction, op.CallKernel):
                self.program.sites.append(routine.origins[reg].span)
                note = op.CallHost(answer, _NOTE, (boxed if is_scalar else reg,), UNIT, site)
                code += [op.Box(boxed, reg, site), note, op.Release(boxed)] if is_scalar else [note]
        return code

    def call_host(self, crossing: Crossing, callee: Any, places: Sequence[int], type: Any, span: Span | None) -> int:
        if callee != _NOTE:
            return super().call_host(crossing, callee, places, type, span)
        self.history.add(span, *copies_of(crossing, places, [ANY]))
        return crossing.answer((), UNIT)


class NotingBytecode(_NotingCode, BytecodeExecutor):
    pass


class NotingNative(_NotingCode, NativeExecutor):
    pass


Finding = tuple[Span | None, Difference | None]


def first_in_step(expected: History, actual: History) -> Finding:
    """For two runs of the same code. If they take different paths, the last place that they have in common."""
    last = None
    for (span, value), (other_span, other_value) in zip(expected.events, actual.events, strict=False):
        if span != other_span:
            return last, None
        if difference := difference_of_values(value, other_value):
            return span, difference
        last = span
    return last if len(expected.events) != len(actual.events) else None, None


def first_by_place(expected: History, actual: History) -> Finding:
    """For runs of different code, which may drop, move or repeat work, and give steps of its own the same place.

    So a value is wrong only if each run has one at that place, of that shape and dtype, which the other run lacks.
    """
    before, after = _by_place(expected), _by_place(actual)
    wrong = []
    for key in before.keys() & after.keys():
        if (lost := next(_unmatched(before[key], after[key]), None)) and (
            new := next(_unmatched(after[key], before[key]), None)
        ):
            wrong.append((new[0], key[0], difference_of_values(lost[1], new[1])))
    if wrong:
        return min(wrong, key=lambda each: each[0])[1:]
    reached = {span for span, _ in before}
    return next((span for span, _ in actual.events if span not in reached), None), None


_Numbered = list[tuple[int, Any]]


def _by_place(history: History) -> dict[tuple[Span, Any], _Numbered]:
    values: defaultdict[tuple[Span, Any], _Numbered] = defaultdict(list)
    for number, (span, value) in enumerate(history.events):
        values[span, (value.shape, value.dtype) if isinstance(value, np.ndarray) else None].append((number, value))
    return values


def _unmatched(values: _Numbered, others: _Numbered) -> Iterator[tuple[int, Any]]:
    exact = {_bits(value) for _, value in others}
    for position, (number, value) in enumerate(values):
        nearby = others[max(position - _NEARBY, 0) : position + _NEARBY] or others[-_NEARBY:]
        if _bits(value) not in exact and all(difference_of_values(other, value) for _, other in nearby):
            yield number, value


def _bits(value: Any) -> Any:
    return (value.constructor, *map(_bits, value.fields)) if isinstance(value, ADT) else value.tobytes()
