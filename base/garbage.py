"""Keep Python's collector of cycles from passing over a growing program again and again."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENCE = 1_000  # collections of young objects before one of all, where Python has 10


@contextmanager
def rare_full_collections() -> Iterator[None]:
    """They would take a sixth of a long compilation. Young garbage is collected as ever, on every thread."""
    usual = gc.get_threshold()
    gc.set_threshold(*(raised := (*usual[:2], max(usual[2], _PATIENCE))))
    try:
        yield
    finally:
        if usual != raised == gc.get_threshold():  # unless another thread will restore them, or has set its own
            gc.set_threshold(*usual)
