"""How a converter learns a number that only the run gives: it is called again for each answer. See `choices.py`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from ...base.contexts import setting
from .scope import ModelError, Scope, current_scope

if TYPE_CHECKING:
    from .tensors import Tensor

MAX_OPEN_RANK = 8  # of a tensor that nothing else is known of


class Undecided(Exception):
    """Ends a converter at its first question that has no answer yet."""

    def __init__(self, question: Tensor, options: Sequence[int]) -> None:
        self.question, self.options = question, options


_replay: ContextVar[tuple[Scope, Iterator[int]] | None] = ContextVar("replay", default=None)


def answering(answers: Sequence[int]) -> AbstractContextManager[object]:
    """The first questions that are asked in the current scope get these answers, in order."""
    return setting(_replay, (current_scope(), iter(answers)))


def decided(question: Tensor, options: Sequence[int]) -> int:
    """The value of a scalar of integers or bools. The caller vouches that it is one of the options."""
    if question.array is not None or len(options) == 1:
        return options[0] if question.array is None else int(question.array.item())
    if (replay := _replay.get()) is None or replay[0] is not current_scope():
        raise ModelError("a rank must be known here, but it depends on the run or is not declared")
    if (answer := next(replay[1], None)) is None:
        raise Undecided(question, options)
    return answer


def holds(condition: Tensor) -> bool:
    return bool(decided(condition.scalar().astype("bool"), (1, 0)))
