"""What the compiler is doing, for a front end that shows it."""

from __future__ import annotations

stage = ""


def now(doing: str) -> None:
    global stage
    stage = doing
