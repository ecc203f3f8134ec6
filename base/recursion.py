"""Change how deeply one thread may recurse, while every other keeps the limit that the application set.

`sys.setrecursionlimit` is for the whole process, and under Python 3.11 it is also all that keeps `json` or `pickle`
from overflowing the C stack. But CPython counts down the calls that are left in each thread's own state, so a change
to that count affects no other thread. Setting a new limit meanwhile keeps the change.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from .parallel import ThreadAttributes

_thread_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))
_SEARCHED_INTS = 24  # the count is among the first fields of every version's `PyThreadState`
_ThreadState = ctypes.c_int * _SEARCHED_INTS
_MOST_STACK_BYTES = 32 << 20  # of a stack that has no limit


def _state_at_depth(calls: int) -> list[int]:
    return _state_at_depth(calls - 1) if calls else _ThreadState.from_address(_thread_state())[:]


def _position_of_count() -> int:
    """The structure differs between versions. The count is the one field that each call lowers by one."""
    shallow, deep = _state_at_depth(0), _state_at_depth(7)
    (position,) = [index for index in range(_SEARCHED_INTS) if shallow[index] - deep[index] == 7]
    return position


_COUNT = _position_of_count()


def calls_left() -> int:
    return _ThreadState.from_address(_thread_state())[_COUNT]


@contextmanager
def more_calls(calls: int) -> Iterator[None]:
    """A negative number takes some away."""
    state = _ThreadState.from_address(_thread_state())
    if state[_COUNT] + calls <= 0:  # CPython aborts if the count is far below zero
        raise RecursionError("maximum recursion depth exceeded")
    try:
        state[_COUNT] += calls
        yield
    finally:
        state[_COUNT] -= calls


def _reserve_main_stack() -> None:
    """Give the main thread's stack its addresses now, which takes no memory.

    From 3.13, Python frees a chain of values by recursion, for as long as it reckons that the stack has room. But
    Linux grows that stack on demand, and ends the process if a program has just used up the limit on its addresses.
    """
    libc, lowest, size = ctypes.CDLL(None), ctypes.c_size_t(), ctypes.c_size_t()
    if libc.pthread_getattr_np(ctypes.c_void_p(threading.main_thread().ident), attributes := ThreadAttributes()):
        return
    libc.pthread_attr_getstack(attributes, ctypes.byref(lowest), ctypes.byref(size))
    libc.pthread_attr_destroy(attributes)
    deepest = lowest.value + max(size.value - _MOST_STACK_BYTES, 0) + mmap.PAGESIZE
    libc.access(ctypes.c_void_p(deepest), os.F_OK)  # a read by the kernel, which fails where ours would crash


if sys.platform == "linux" and sys.version_info >= (3, 13):
    _reserve_main_stack()
