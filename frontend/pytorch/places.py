"""The line of the user's model that a node came from."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...base.errors import CompileError, Span
from ...ir.symbolic import SizeTooLargeError
from ..python_lines import line_span
from ..writing.scope import ModelError, current_scope
from .library import UnsupportedError, torch

_LIBRARY = str(Path(torch.__file__).parent / "_")[:-1]
_PYTHON_FRAME = re.compile(r'File "(.+)", line (\d+)')
_TRACED_FRAME = re.compile(r"^(.+)\((\d+)\): \S+$", re.MULTILINE)


def _users_line(frames: Iterable[tuple[str, str]]) -> Span | None:
    """The frames go from the innermost outwards."""
    return next((line_span(file, int(line)) for file, line in frames if not file.startswith(_LIBRARY)), None)


def place_in_script(node: Any) -> Span | None:
    text = node.sourceRange()
    return _users_line(_PYTHON_FRAME.findall(text.partition("\n")[0]) or _TRACED_FRAME.findall(text))


def place_in_program(node: Any) -> Span | None:
    return _users_line(reversed(_PYTHON_FRAME.findall(node.meta.get("stack_trace") or "")))


@contextmanager
def reading(subject: str, span: Span | None) -> Iterator[None]:
    """One node. Without a line of its own, as inside PyTorch's layers, it has that of its caller."""
    scope = current_scope()
    outer, scope.span = scope.span, span or scope.span
    try:
        yield
    except SizeTooLargeError as fault:
        raise CompileError(f"`{subject}`: {fault}", scope.span) from None
    except ModelError as fault:
        if fault.span is None:
            fault.span, fault.args = scope.span, (_with_subject(subject, fault),)
        raise
    finally:
        scope.span = outer


def _with_subject(subject: str, fault: ModelError) -> str:
    if not isinstance(fault, UnsupportedError):
        return str(fault) if subject == "prim::RaiseException" else f"`{subject}`: {fault}"
    return str(fault) if subject == fault.name else f"`{subject}` is not supported here, since {fault}"
