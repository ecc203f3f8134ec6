"""Keep the child of a fork able to compile. It has only the forking thread, but every lock as the others left it."""

from __future__ import annotations

import _imp
import importlib._bootstrap
import os
import sys
import threading
import time
from contextlib import ExitStack
from functools import cached_property
from weakref import WeakSet

_PACKAGE = __name__.partition(".")[0]
_RETRY_SECONDS = 0.001

# Held around all use of LLVM, whose state cannot be mended. So a fork waits for it: take no other lock under it.
llvm_lock = threading.RLock()
_locks: WeakSet[threading.RLock] = WeakSet()


def new_lock() -> threading.RLock:
    """A lock that is free in a child. What it guards must be sound wherever its holder stops."""
    _locks.add(lock := threading.RLock())
    return lock


class _Fork(threading.local):
    def __init__(self) -> None:
        self._held = ExitStack()

    def prepare(self) -> None:
        """A module that is half imported cannot be mended either, and much of the package is imported on first use."""
        while True:
            self._held.enter_context(llvm_lock)
            _imp.acquire_lock()  # no import can start now
            self._held.callback(_imp.release_lock)
            if not _is_imported_elsewhere():
                return
            self.finish()
            time.sleep(_RETRY_SECONDS)

    def finish(self) -> None:
        self._held.close()

    def finish_in_child(self) -> None:
        self.finish()
        for lock in _locks:
            if lock.acquire(blocking=False):
                lock.release()
            else:
                lock._at_fork_reinit()  # type: ignore[attr-defined]
        if sys.version_info < (3, 12):
            _free_cached_properties()


def _is_ours(module_name: str) -> bool:
    return module_name.partition(".")[0] == _PACKAGE


def _is_imported_elsewhere() -> bool:
    """Whether another thread is importing a module of ours."""
    references = vars(importlib._bootstrap)["_module_locks"].copy()
    locks = [reference() for name, reference in references.items() if _is_ours(name)]
    return any(lock and lock.owner not in (None, threading.get_ident()) for lock in locks)


def _free_cached_properties() -> None:
    """Until Python 3.12, each has one lock for all instances."""
    for name, module in sys.modules.copy().items():
        for declared in vars(module).values() if module and _is_ours(name) else ():
            for member in vars(declared).values() if isinstance(declared, type) else ():
                if type(member) is cached_property:
                    vars(member)["lock"] = threading.RLock()


_fork = _Fork()
os.register_at_fork(before=_fork.prepare, after_in_parent=_fork.finish, after_in_child=_fork.finish_in_child)
