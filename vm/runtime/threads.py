"""How many threads may share a kernel's work."""

from __future__ import annotations

import math
import os

from ...base import cgroups
from ...base.errors import CompileError

MAX_THREADS = 1024


def thread_count() -> int:
    """The calling thread is one of them."""
    setting = os.environ.get("BATONVM_THREADS", "").strip()
    if not setting:
        return min(_usable_cpus(), MAX_THREADS)
    if setting not in map(str, range(1, MAX_THREADS + 1)):
        raise CompileError(f"BATONVM_THREADS must be a whole number from 1 to {MAX_THREADS}, not {setting!r}")
    return int(setting)


def _usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cpus, cgroups.cpus()))
