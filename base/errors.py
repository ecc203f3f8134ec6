"""Places in source text, and the errors that point at them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import field
from functools import cache
from itertools import groupby
from typing import Any, Self, TypeAlias, TypeVar

from .classes import dataclass

_EXCERPT_WIDTH = 110
_MESSAGE_WIDTH = 1200
_SHOWN_CALLS = 8  # at each end of a call stack
_T = TypeVar("_T")


@dataclass(frozen=True, slots=True, eq=False)
class Source:
    name: str
    text: str
    is_library: bool = False  # a fault in library code is reported at the user's call into it


@dataclass(frozen=True, slots=True)
class Span:
    """Characters `start` to `end` of a source. A source without text has a name but no lines."""

    source: Source
    start: int = 0
    end: int = 0
    inlined_at: tuple[Span, ...] = field(default=(), compare=False)  # the calls that this code replaced, inner first
    is_tail_call: bool = field(default=False, compare=False)  # as written, so no call stack lists it

    @property
    def line(self) -> int | None:
        return self.source.text.count("\n", 0, self.start) + 1 if self.source.text else None

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}" if self.source.text else self.source.name

    def excerpt(self) -> list[str]:
        """The source line, cut to a window around the span, above a line that marks the span."""
        text = self.source.text
        if not text:
            return []
        line_start = self.start - self.column + 1
        line_end = found if (found := text.find("\n", self.start)) >= 0 else len(text)
        left = line_start if self.column < _EXCERPT_WIDTH - 20 else self.start - _EXCERPT_WIDTH // 2
        right = min(line_end, left + _EXCERPT_WIDTH)
        before = ("..." if left > line_start else "") + printable(text[left : self.start])
        after = printable(text[self.start : right]) + ("..." if right < line_end else "")
        marks = "^" * max(1, min(self.end, right) - self.start)
        gutter = f" {self.line} "
        return [f"{gutter}| {before}{after}", f"{' ' * len(gutter)}| {' ' * len(before)}{marks}"]


def enters_library(call: Span | None, callee: Span | None) -> bool:
    return bool(call and callee and callee.source.is_library and not call.source.is_library)


def printable(text: str) -> str:
    """Escape what a terminal would obey instead of show."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c in "\t\r" else ascii(c)[1:-1] for c in text)


def nearest(name: str, known: Iterable[str], sigil: str = "") -> str | None:
    """A hint that offers the known name closest to a misspelt one."""
    import difflib  # on first use, to keep start-up short

    close = difflib.get_close_matches(name[:100], sorted(known), n=1, cutoff=0.5)
    return f"did you mean `{sigil}{close[0]}`?" if close else None


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


# What Python would call a fault: `TypeError` for the wrong kind, dtype or number of values, and `ValueError` for a
# wrong shape, rank or value. None is for all others.
FaultKind: TypeAlias = type[TypeError] | type[ValueError] | None


class UnplacedError(Exception):
    """A fault of the user's. Whoever catches it knows where it stands, and makes an `Error` of the same kind."""

    kind: FaultKind = TypeError

    def of_kind(self, kind: FaultKind) -> Self:
        self.kind = kind
        return self


def kind_of(fault: BaseException) -> FaultKind:
    return getattr(fault, "kind", None)


class Error(RuntimeError):
    """A fault in the user's program or input."""

    kind: FaultKind = None

    def __init__(self, message: str, span: Span | None = None, help: str | None = None) -> None:
        super().__init__(message, span, help)
        self.message, self.span, self.help = message, span, help

    def of_kind(self, kind: FaultKind) -> Self:
        """The same error, which an `except` for `kind` catches too."""
        error = _blank_error(self._plain_class(), kind, *self.args)
        vars(error).update(vars(self))
        return error

    def _plain_class(self) -> Any:
        return type(self).__bases__[0] if self.kind else type(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """A subclass may be made from other arguments."""
        return _blank_error, (self._plain_class(), self.kind, *self.args), vars(self)

    @property
    def line(self) -> int | None:
        """The 1-based source line, if the fault has one."""
        return self.span.line if self.span else None

    def __str__(self) -> str:
        place = f"{printable(str(self.span))}: " if self.span else ""
        lines = [place + _shortened(self.message), *(self.span.excerpt() if self.span else ())]
        return "\n".join([*lines, f"help: {_shortened(self.help)}"] if self.help else lines)


@cache
def _with_kind(plain: Any, kind: FaultKind) -> Any:
    return type(plain.__name__, (plain, kind), {"kind": kind, "__module__": plain.__module__}) if kind else plain


def _blank_error(plain: Any, kind: FaultKind, *args: Any) -> Any:
    error = plain.__new__(_with_kind(plain, kind))
    error.args = args
    return error


class CompileError(Error):
    """The program was refused before it ran."""

    _is_list = False

    def __str__(self) -> str:
        return f"{printable(str(self.span))}: {self.message}" if self._is_list else super().__str__()


def refusal_of_all(heading: str, causes: Iterable[str], span: Span) -> CompileError:
    """Its message has a line for each cause. It shows no excerpt, which would be of the first alone."""
    error = CompileError("\n  ".join([heading, *map(printable, causes)]), span)
    error._is_list = True
    return error


class ExecutionError(Error):
    """A call was refused or failed. The executable stays usable."""

    _calls: tuple[Span, ...] | None = None

    def called_from(self, calls: Iterable[Span | None]) -> None:
        """Add the calls that were waiting when this was raised, innermost first."""
        own = [span for call in calls if call for span in (call, *call.inlined_at) if not span.source.is_library]
        if self._calls is not None or not self.span:
            own = [*(self._calls or ()), *own]
        elif own and own[0].start == self.span.start and own[0].source is self.span.source:
            own = own[1:]  # the fault is in the prelude, and already points at this call
        else:
            own = [*self.span.inlined_at, *own]
        self._calls = tuple([call for call in own if not (call.is_tail_call or call.source.is_library)])

    @property
    def calls(self) -> tuple[Span, ...]:
        return self._calls or ()

    @property
    def stack(self) -> list[int | None]:
        """The line of each call that was waiting for the failed code, innermost first."""
        lines = {call: call.line for call in set(self._calls or ())}
        return [lines[call] for call in self._calls or ()]

    def __str__(self) -> str:
        runs = [(call, len(list(repeats))) for call, repeats in groupby(self._calls or ())]
        inner, rest = runs[:_SHOWN_CALLS], runs[_SHOWN_CALLS:]
        skipped = sum(count for _, count in rest[:-_SHOWN_CALLS])
        gap = [f"... {counted(skipped, 'more call')} ..."] if skipped else []
        return "\n".join([super().__str__(), *map(_call_text, inner), *gap, *map(_call_text, rest[-_SHOWN_CALLS:])])


def _call_text(run: tuple[Span, int]) -> str:
    call, count = run
    code = [line.partition("| ")[2].strip() for line in call.excerpt()[:1]]
    return ": ".join([f"called from {printable(str(call))}" + f" ({count:,} times)" * (count > 1), *code])


class InternalError(Exception):
    """A broken invariant of the compiler or the machine: always a bug in batonvm."""


def _shortened(text: str) -> str:
    return printable(text if len(text) <= _MESSAGE_WIDTH else text[:_MESSAGE_WIDTH] + "...")


def known_as(kind: type[_T], value: object) -> _T:
    """For a value whose class follows from an invariant that its annotation does not show."""
    if not isinstance(value, kind):
        raise InternalError(f"a {type(value).__name__} stands where a {kind.__name__} must")
    return value
