"""How many threads may share a kernel's work."""

from __future__ import annotations

import math
import os
from pathlib import Path

from ..ir.errors import CompileError

_MAX_THREADS = 1024
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")  # of a container: microseconds of CPU time, and per how many


def thread_count() -> int:
    """The calling thread is one of them."""
    setting = os.environ.get("BATONVM_THREADS", "").strip()
    if not setting:
        return min(_usable_cpus(), _MAX_THREADS)
    if setting not in map(str, range(1, _MAX_THREADS + 1)):
        raise CompileError(f"BATONVM_THREADS must be a whole number from 1 to {_MAX_THREADS}, not {setting!r}")
    return int(setting)


def _usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = map(int, _CPU_QUOTA.read_text("ascii").split())
    except (OSError, ValueError):  # there is no quota
        return cpus
    return min(cpus, math.ceil(quota / period))
