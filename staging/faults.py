"""Turn a fault of the machine into the exception that Python would have raised, with the user's lines."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from types import TracebackType
from typing import Any

from ..base.errors import CompileError, ExecutionError, Span
from ..frontend.python.sources import function_around, is_in_generator
from ..vm.faults import TOO_DEEP, out_of_memory

_BUILT_IN = {kind.__name__: kind for kind in (IndexError, OverflowError, TypeError, ValueError)}  # that operators name
_MAX_FRAMES = 200


def as_python_error(fault: ExecutionError, classes: Mapping[str, type[BaseException]]) -> BaseException:
    kind, args = _class_and_arguments(fault.message, {**_BUILT_IN, **classes})
    if kind in (CompileError, ExecutionError):
        return kind(args[0], fault.span)
    if fault.span and function_around(fault.span) is None:  # it is in a loaded model
        return fault
    if issubclass(kind, StopIteration) and any(map(is_in_generator, filter(None, (fault.span, *fault.calls)))):
        kind, args = RuntimeError, ("generator raised StopIteration",)
    error = kind(*args)
    calls = (
        fault.calls
        if len(fault.calls) <= _MAX_FRAMES
        else (*fault.calls[: _MAX_FRAMES // 2], *fault.calls[-_MAX_FRAMES // 2 :])
    )
    traceback = None
    for span in filter(None, (fault.span, *calls)):
        traceback = _frame_at(span, traceback)
    return error.with_traceback(traceback)


def _class_and_arguments(message: str, classes: Mapping[str, Any]) -> tuple[Any, tuple[Any, ...]]:
    """An operator's name may come before that of the class."""
    for start in (message, message.partition(": ")[2]):
        if (named := re.fullmatch(r"(\w+)(?:: (.*)|(\(.*\)))", start, re.DOTALL)) and named[1] in classes:
            return classes[named[1]], (named[2],) if named[3] is None else _arguments_in(named[3])
    if message.startswith((TOO_DEEP, out_of_memory())):
        return RecursionError if message.startswith(TOO_DEEP) else MemoryError, (message,)
    return IndexError if "out of bounds" in message else ValueError, (message,)


def _arguments_in(text: str) -> tuple[Any, ...]:
    try:
        return ast.literal_eval(re.sub(r"\bnp\.\w+\(", "(", text))
    except (ValueError, SyntaxError):
        return (text[1:-1].removesuffix(","),)


def _frame_at(span: Span, inner: TracebackType | None) -> TracebackType | None:
    """A traceback needs a real frame, so code that stands at that place is run to raise an exception."""
    if (name := function_around(span)) is None:
        return inner
    text, line = span.source.text, span.line or 1
    end = min(span.end, found if (found := text.find("\n", span.start)) >= 0 else span.end)
    start, stop = [len(text[span.start - span.column + 1 : offset].encode()) for offset in (span.start, end)]
    tree = ast.parse("missing")
    for node in ast.walk(tree.body[0]):
        vars(node).update(lineno=line, end_lineno=line, col_offset=start, end_col_offset=stop)
    try:
        exec(compile(tree, span.source.name, "exec").replace(co_name=name, co_qualname=name), {})
    except NameError as raised:
        own: Any = raised.__traceback__
        return TracebackType(inner, own.tb_next.tb_frame, own.tb_next.tb_lasti, line)
