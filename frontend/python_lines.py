"""Lines of the user's Python code as spans."""

from __future__ import annotations

import linecache
from functools import lru_cache
from itertools import accumulate

from ..base.errors import Source, Span


@lru_cache(maxsize=64)
def source_of(filename: str) -> tuple[Source, list[int]]:
    """The text of a file or of a notebook's cell, and where each line starts."""
    lines = linecache.getlines(filename)
    return Source(filename, "".join(lines)), [0, *accumulate(map(len, lines))]


def line_span(filename: str, line: int) -> Span:
    source, starts = source_of(filename)
    if not 0 < line < len(starts):
        return Span(Source(f"{source.name}:{line}", ""))
    start, end = starts[line - 1], starts[line] - 1
    return Span(source, end - len(source.text[start:end].lstrip()), end)
