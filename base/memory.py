"""Whether the process has room for more. Linux promises memory that it lacks, and kills the process that touches it.

To look costs tens of microseconds, so it is done once for each `STEP` bytes.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import time
from functools import lru_cache
from pathlib import Path

from . import cgroups
from .forks import new_lock

# The advice that takes pages out of the process's memory. On macOS, `MADV_DONTNEED` leaves them there.
GIVE_BACK: int = getattr(mmap, "MADV_FREE_REUSABLE", mmap.MADV_DONTNEED)
_SIZES = Path("/proc/self/statm")
_USAGE_WORDS, _FOOTPRINT = 12, 9  # of macOS's `rusage_info_v0`
_libc = ctypes.CDLL(None)


def capacity() -> int:
    """The machine's memory, or the container's if that is less."""
    return _capacity_at(int(time.monotonic()))


@lru_cache(maxsize=1)
def _capacity_at(second: int) -> int:
    """A limit can change while the process runs."""
    return int(min(mmap.PAGESIZE * os.sysconf("SC_PHYS_PAGES"), cgroups.memory_bytes()))


STEP = min(capacity() // 64, 256 << 20)
OBJECT_BYTES = 512  # about what Python takes for one part of a value, or for one call of an interpreter


def _resident_bytes() -> int:
    """Without the pages of files, which the system can drop. Zero where it does not tell."""
    if hasattr(_libc, "proc_pid_rusage"):
        _libc.proc_pid_rusage(os.getpid(), 0, usage := (ctypes.c_uint64 * _USAGE_WORDS)())
        return usage[_FOOTPRINT]
    try:
        _, resident, of_files, *_ = _SIZES.read_bytes().split()
    except OSError:
        return 0
    return (int(resident) - int(of_files)) * mmap.PAGESIZE


def _fits(wanted_by_calls: int, total: int) -> bool:
    """What is left over is for the growth between two looks, and for the rest of the system."""
    return wanted_by_calls <= capacity() * 3 // 4 and total <= capacity() * 15 // 16


def _trim_heap() -> bool:
    """The C library keeps freed memory, which looks as if it were in use. Says whether any went back to the system."""
    if hasattr(_libc, "malloc_zone_pressure_relief"):  # on macOS
        return bool(_libc.malloc_zone_pressure_relief(None, ctypes.c_size_t(0)))
    return hasattr(_libc, "malloc_trim") and bool(_libc.malloc_trim(ctypes.c_size_t(0)))


class _Grants:
    """What running native calls have been allowed, and may not have touched yet."""

    def __init__(self) -> None:
        self._lock = new_lock()
        self._granted: dict[object, int] = {}
        self._resident_before = 0
        os.register_at_fork(after_in_child=self._granted.clear)

    def ask(self, holder: object, size: int) -> bool:
        return self._grant(holder, size) or (_trim_heap() and self._grant(holder, size))

    def _grant(self, holder: object, size: int) -> bool:
        with self._lock:
            resident, granted = _resident_bytes(), sum(self._granted.values())
            self._resident_before = min(self._resident_before, resident) if granted else resident
            if not _fits(granted + size, max(resident, self._resident_before + granted) + size):
                return False
            self._granted[holder] = self._granted.get(holder, 0) + size
            return True

    def give_back(self, holder: object) -> None:
        with self._lock:
            self._granted.pop(holder, None)


grants = _Grants()
_unseen_bytes = 0


def require_room(size: int, is_taken: bool = False) -> None:
    """For memory that Python is about to take, or just has. Raises `MemoryError`."""
    global _unseen_bytes
    _unseen_bytes += size
    if _unseen_bytes > STEP:
        _unseen_bytes, coming = 0, 0 if is_taken else size
        if not (_has_room(coming) or (_trim_heap() and _has_room(coming))):
            raise MemoryError


def _has_room(size: int) -> bool:
    return _fits(size, _resident_bytes() + size)
