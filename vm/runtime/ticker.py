"""Tell the thread of `ticker.ll` which call is the main thread's, since only there does Python handle signals."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Mapping

_CONTEXT, _IS_TICKING = range(2)


class Ticker:
    def __init__(self, symbols: Mapping[str, int]) -> None:
        self._reset = ctypes.PYFUNCTYPE(ctypes.c_void_p)(symbols["reset_ticker"])
        self._start = ctypes.PYFUNCTYPE(None)(symbols["start_ticker"])
        stop = ctypes.PYFUNCTYPE(None)(symbols["stop_ticker"])
        self._words = memoryview((ctypes.c_char * 16).from_address(self._reset())).cast("B").cast("Q")
        self._main_thread = threading.main_thread().ident
        os.register_at_fork(before=stop, after_in_parent=self._resume, after_in_child=self._resume_in_child)

    def watch(self, context: int) -> int | None:
        """Gives what it watched before, for `restore`. A context's memory must never be unmapped."""
        if threading.get_ident() != self._main_thread:
            return None
        words = self._words
        outer, words[_CONTEXT] = words[_CONTEXT], context
        if not words[_IS_TICKING]:
            self._start()
        return outer

    def restore(self, outer: int | None) -> None:
        if outer is not None:
            self._words[_CONTEXT] = outer

    def _resume(self) -> None:
        if self._words[_CONTEXT]:
            self._start()

    def _resume_in_child(self) -> None:
        self._reset()
        if threading.get_ident() != self._main_thread:
            self._main_thread, self._words[_CONTEXT] = threading.get_ident(), 0
        self._resume()
