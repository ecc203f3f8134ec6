"""Say where in an argument the part is that does not fit."""

from __future__ import annotations

from collections.abc import Iterator

from ...ir.expr import Constructor
from ..runtime.containers import CONTENT, LENGTH
from ..runtime.words import word_at, words_at
from .bridge import object_at
from .native.formats import PlanWord, SendingFrame
from .tensor_arguments import MisfitError

_SHOWN_STEPS = 6  # at each end of a long path


def located(misfit: MisfitError, frames: int) -> MisfitError:
    """`frames` is the address of the stack that leads to the part."""
    steps = list(_steps(frames))
    if len(steps) > 2 * _SHOWN_STEPS + 1:
        steps[_SHOWN_STEPS:-_SHOWN_STEPS] = [f"...({len(steps) - 2 * _SHOWN_STEPS:,} steps)..."]
    misfit.path = "".join(steps)
    return misfit


def _steps(frames: int) -> Iterator[str]:
    """A chain of `Cons` counts as the list that it stands for."""
    start, passed = word_at(frames + 8 * CONTENT), 0
    for address in range(start, start + word_at(frames + 8 * LENGTH), 8 * len(SendingFrame)):
        frame = words_at(address, len(SendingFrame))
        case, at = object_at(frame[SendingFrame.CASE] + 8 * PlanWord.OBJECT), frame[SendingFrame.DONE] - 1
        head, is_chain = case.layout.head, case.is_cons and not frame[SendingFrame.CELL]
        if is_chain and at:
            passed += 1
        elif not isinstance(head, Constructor) or case.is_cons:
            yield f"[{passed + at}]"
            passed = 0
        elif not (head.result.name == "Option" and case.plans.conventions.has_bare_options):
            yield f".fields[{at}]"
    if passed:
        yield f"[{passed}:]"
