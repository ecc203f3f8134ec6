"""What a comparison of the executors found, for people and for scripts."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum
from typing import Any

from ...base.errors import Span, printable
from .differences import Difference


class Stage(Enum):
    """What is at fault, and the two sides whose values are shown."""

    PASS = "the pass {}", "the module before it", "the one after it"
    KERNEL = "the kernel {}", "NumPy", "the kernel"
    BYTECODE = "the bytecode generator", "the last pass's module", "the bytecode"
    NATIVE = "the native code generator", "the bytecode", "the machine code"


@dataclass(frozen=True)
class Culprit:
    stage: Stage
    name: str | None  # of the pass, or the kernel's operators
    span: Span | None = None
    difference: Difference | None = None  # None if the line shows no wrong value
    binding: str | None = None

    def __str__(self) -> str:
        title, expected, actual = self.stage.value
        lines = [f"at fault: {title.format(self.name)}"]
        if self.span:
            lines[0] += f", first at {f'`{self.binding}`, ' if self.binding else ''}{self.span}"
            lines += self.span.excerpt()
        if self.difference:
            lines.append(self.difference.text((expected, actual), self.binding or "its value"))
        return "\n".join(map(printable, lines))


@dataclass(frozen=True)
class Report:
    """True when the executors agree: on a result, or on failing at the same line."""

    difference: str | None
    summary: str
    found: Difference | None = None
    seed: int | None = None  # of the arguments, if they are random
    culprit: Culprit | None = None
    compared: bool = True  # or the reference could not finish, and there is neither agreement nor a difference

    def __bool__(self) -> bool:
        return self.compared and self.difference is None

    def __str__(self) -> str:
        headline = self.summary if self.difference is None else f"{self.summary}: {self.difference}"
        return f"{headline}\n{self.culprit}" if self.culprit else headline

    def as_dict(self) -> dict[str, Any]:
        """Of what JSON can hold."""
        return {
            "agree": bool(self),
            "compared": self.compared,
            "seed": self.seed,
            "text": str(self),
            "difference": self.found and _difference_dict(self.found),
            "culprit": self.culprit and _culprit_dict(self.culprit),
        }


def _difference_dict(found: Difference) -> dict[str, Any]:
    error = found.error if found.error is None or math.isfinite(found.error) else str(found.error)
    return found._asdict() | {"error": error}


def _culprit_dict(culprit: Culprit) -> dict[str, Any]:
    return {
        "stage": culprit.stage.name.lower(),
        "name": culprit.name,
        "binding": culprit.binding,
        "file": culprit.span and culprit.span.source.name,
        "line": culprit.span and culprit.span.line,
        "difference": culprit.difference and _difference_dict(culprit.difference),
    }


def inputs_text(seed: int | None) -> str:
    return "" if seed is None else f" on random inputs (seed {seed})"
