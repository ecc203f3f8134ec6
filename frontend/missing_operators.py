"""One refusal for all the operators that a Relay or Relax program uses and batonvm lacks."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from ..base.errors import CompileError, Span, refusal_of_all
from ..ir.spelling import correction

_SHOWN_LINES = 10


def refusal_of_missing(uses: Iterable[tuple[str, Span]], known: Collection[str]) -> CompileError:
    """It points at the first of `uses`, of which there is at least one."""
    places: dict[str, list[Span]] = {}
    for name, span in sorted(uses, key=lambda use: use[1].start):
        places.setdefault(name, []).append(span)
    name, (first, *_) = next(iter(places.items()))
    if len(places) == 1:
        hint = correction(name, known) or "docs/operators.md lists those that it has"
        return CompileError(f"batonvm has no operator `{name}`", first, hint)
    causes = [
        "; ".join(filter(None, [f"`{name[:200]}`: {_lines(spans)}", correction(name, known)]))
        for name, spans in places.items()
    ]
    return refusal_of_all("the program uses operators that batonvm does not have:", causes, first)


def _lines(spans: list[Span]) -> str:
    lines = dict.fromkeys(str(span.line) for span in spans[:_SHOWN_LINES])
    more = f" and {len(spans) - _SHOWN_LINES} more" if len(spans) > _SHOWN_LINES else ""
    return f"line{'s' * (len(lines) > 1)} {', '.join(lines)}{more}"
