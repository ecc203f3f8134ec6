"""Where a call of a model gets the seed of its random numbers: from the system, or from a sequence that repeats."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache
from itertools import count
from operator import index

from .contexts import setting
from .errors import ExecutionError

_BITS = 64
_SPACING = 0x9E3779B97F4A7C15  # odd, and far from any simple fraction of 2**64, so near seeds' sequences do not meet
_chosen: list[Iterator[int] | None] = []  # by the last call of `seed`, if there was one
_replayed: ContextVar[Iterator[int] | None] = ContextVar("replayed", default=None)


def _sequence(start: int) -> Iterator[int]:
    return count(start, _SPACING)


def seed(value: int | None) -> None:
    """Make the random numbers of the calls that follow the same in every process. None makes them fresh again."""
    _chosen[:] = [None if value is None else _sequence(index(value))]


@cache
def _from_environment() -> Iterator[int] | None:
    text = os.environ.get("BATONVM_SEED", "")
    try:
        return _sequence(int(text)) if text else None
    except ValueError:
        raise ExecutionError(f"BATONVM_SEED must be an integer, not {text!r}") from None


def replaying() -> AbstractContextManager[object]:
    """Every run within one of these draws the same numbers, and none of the user's sequence."""
    return setting(_replayed, _sequence(0))


def next_seed() -> int:
    sequence = _replayed.get() or (_chosen[0] if _chosen else _from_environment())
    return next(sequence) % 2**_BITS if sequence else int.from_bytes(os.urandom(_BITS // 8))
