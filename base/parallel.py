"""Spread work that releases the GIL over the CPUs."""

from __future__ import annotations

import ctypes
import math
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import repeat
from typing import Any, TypeVar

from . import cgroups

_T = TypeVar("_T")
_MAX_THREADS = 8  # each holds the memory of its job
_STACK_BYTES = 8 << 20
ThreadAttributes = ctypes.c_uint64 * 16  # room for any C library's `pthread_attr_t`
_Routine = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_libc = ctypes.CDLL(None)


def usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cpus, cgroups.cpus()))


def in_parallel(jobs: Sequence[Callable[[], _T]]) -> list[_T]:
    """Their results. They start in order, the first on the calling thread, and no thread outlives the call."""
    results: list[Any] = [None] * len(jobs)
    waiting, faults = deque(range(1, len(jobs))), list[BaseException]()

    def run(number: int) -> None:
        try:
            results[number] = jobs[number]()
        except BaseException as fault:
            faults.append(fault)

    def work() -> None:
        with suppress(IndexError):
            while not faults:
                run(waiting.popleft())

    with _helpers(work, min(len(jobs), usable_cpus(), _MAX_THREADS) - 1 if waiting else 0):
        try:
            if jobs:
                run(0)
            work()
        finally:
            waiting.clear()
    if faults:
        raise faults[0]
    return results


@contextmanager
def _helpers(work: Callable[[], None], count: int) -> Iterator[None]:
    """As many as the system allows. Python's own threads have the application's stack size, which LLVM may overflow."""
    routine, threads = _Routine(lambda _: work()), [ctypes.c_void_p() for _ in range(count)]
    try:
        _libc.pthread_attr_init(attributes := ThreadAttributes())
        _libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(_STACK_BYTES))
        for thread in threads:
            if _libc.pthread_create(ctypes.byref(thread), attributes, routine, None):
                thread.value = None
        _libc.pthread_attr_destroy(attributes)
        yield
    finally:  # Ctrl-C cannot come between two joins that C makes, so none is left to run what has been freed
        list(map(_libc.pthread_join, filter(None, threads), repeat(None)))
