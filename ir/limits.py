"""How large a program may be, and the Python stack that the largest one needs."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

MAX_NESTING = 2_500  # of expressions, scopes, patterns and types
MAX_TOKENS = 2_000_000
MAX_TYPE_SIZE = 1_000_000  # parts of a type when written out
MAX_RANK = 32
MAX_ELEMENTS = 2**48  # of one tensor; keeps every index and byte count far from overflow
MAX_SCRATCH_BYTES = 1 << 19  # of the buffers that are allocated inside a parallel loop

_FRAMES_PER_LEVEL = 60
_lock = threading.Lock()
_saved_limits: list[int] = []


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Let the compiler recurse over nesting, which MAX_NESTING bounds.

    Only calls from Python to Python are free of the C stack. So code that recurses over nesting uses loops and
    list comprehensions, and never recurses inside a generator expression, `map` or `str`.
    """
    with _lock:
        _saved_limits.append(sys.getrecursionlimit())
        sys.setrecursionlimit(_saved_limits[0] + MAX_NESTING * _FRAMES_PER_LEVEL)
    try:
        yield
    finally:
        with _lock:
            sys.setrecursionlimit(_saved_limits.pop())
