"""Spread work that releases the GIL over the CPUs."""

from __future__ import annotations

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from . import cgroups

_T = TypeVar("_T")
_MAX_THREADS = 8  # each holds the memory of its job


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

    helpers: list[threading.Thread] = []
    try:
        _start(work, min(len(jobs), usable_cpus(), _MAX_THREADS) - 1 if waiting else 0, helpers)
        if jobs:
            run(0)
        work()
    finally:
        waiting.clear()
        _join(helpers)
    if faults:
        raise faults[0]
    return results


def _start(work: Callable[[], None], count: int, started: list[threading.Thread]) -> None:
    with suppress(RuntimeError):  # the process may have no more threads, or is shutting down
        for _ in range(count):
            (thread := threading.Thread(target=work, name="batonvm compiler")).start()
            started.append(thread)


def _join(threads: Sequence[threading.Thread]) -> None:
    """Ctrl-C waits too, since the caller may hold a lock for them."""
    try:
        for thread in threads:
            thread.join()
    except KeyboardInterrupt:
        _join(threads)
        raise
