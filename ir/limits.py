"""How large a program may be, and the Python stack that the largest one needs."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from ..base.recursion import calls_left, more_calls

MAX_NESTING = 2_500  # of expressions, scopes, patterns and types
MAX_TOKENS = 2_000_000
MAX_TYPE_SIZE = 1_000_000  # parts of a type when written out
MAX_RANK = 32
MAX_ELEMENTS = 2**48  # of one tensor; keeps every index and byte count far from overflow
MAX_LIBRARY_TYPES = 20_000  # of the values that pass between C and a library
MAX_LIBRARY_WEIGHT_BYTES = 1_900 << 20  # code reaches its data by offsets of 32 bits
MAX_SECTIONS = 10_000  # of a `split` that is given their number
MAX_WRITTEN_OUT_PARTS = 16  # an operator with more operands or results is a loop over a table of them
MAX_SCRATCH_BYTES = 1 << 19  # of the buffers that are allocated inside a parallel loop

_DEEP_CALLS = 60 * MAX_NESTING


@contextmanager
def deep_recursion() -> Iterator[None]:
    """Let the compiler recurse over nesting, which MAX_NESTING bounds. It holds for this thread alone.

    Only calls from Python to Python are free of the C stack. So code that recurses over nesting uses loops and
    list comprehensions, and never recurses inside a generator expression, `map` or `str`.
    """
    with more_calls(0 if _is_deep() else _DEEP_CALLS):
        yield


def usual_recursion() -> AbstractContextManager[None]:
    """Undo `deep_recursion` while a user's function runs."""
    return more_calls(-_DEEP_CALLS if _is_deep() else 0)


def recursion_in_c(calls: int = 1000) -> AbstractContextManager[None]:
    """For `json`, `ast` and `pickle`, which under `deep_recursion` would overflow the C stack on deep input."""
    return more_calls(calls - calls_left())


def _is_deep() -> bool:
    return calls_left() > sys.getrecursionlimit()
