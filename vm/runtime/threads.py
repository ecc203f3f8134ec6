"""How many threads may share a kernel's work."""

from __future__ import annotations

import os

from ...base.errors import CompileError
from ...base.parallel import usable_cpus

MAX_THREADS = 1024


def thread_count() -> int:
    """The calling thread is one of them."""
    setting = os.environ.get("BATONVM_THREADS", "").strip()
    if not setting:
        return min(usable_cpus(), MAX_THREADS)
    if setting not in map(str, range(1, MAX_THREADS + 1)):
        raise CompileError(f"BATONVM_THREADS must be a whole number from 1 to {MAX_THREADS}, not {setting!r}")
    return int(setting)
