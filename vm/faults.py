"""The run-time errors that every executor reports in the same words."""

from __future__ import annotations

from collections.abc import Iterable

from ..adt import tensor_arrays
from ..base.errors import ExecutionError, Source, Span

NO_CLAUSE = "no clause of this match? fits the value"
TOO_DEEP = "the recursion is too deep: the stack is exhausted"
MAX_INTERPRETED_DEPTH = 400_000  # calls, on the two executors that keep their frames in Python


def out_of_memory(size: int | None = None) -> str:
    return "out of memory" + (f": {size:,} more bytes cannot be had" if size else "")


def is_exhaustion(outcome: object) -> bool:
    """Whether a run ended for lack of stack or memory, which depends on the executor."""
    return isinstance(outcome, ExecutionError) and outcome.message.startswith((TOO_DEEP, out_of_memory()))


def add_calls(error: ExecutionError, calls: Iterable[Span | None]) -> None:
    """Only a fault of the program's own gets a call stack: to be ready for the others would slow every call down."""
    if not is_exhaustion(error):
        error.called_from(calls)


def fault(message: str, span: Span | None, blame: Span | None) -> ExecutionError:
    """A fault within the prelude points at `blame`, the program's latest call into it."""
    if span and span.source.is_library and blame:
        cause = unmatched_in(span.source) if message == NO_CLAUSE else message
        return ExecutionError(blamed_callee(blame) + cause, blame)
    return ExecutionError(message, span)


def blamed_callee(call: Span) -> str:
    return f"{call.source.text[call.start : call.end] or 'the prelude'} failed: "


def unmatched_in(library: Source) -> str:
    return tensor_arrays.NO_MATCH if library.name == tensor_arrays.SOURCE_NAME else "the list is too short"
