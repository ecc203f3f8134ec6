"""Make native code on the main thread pause now and then, so that Python can handle Ctrl-C and other signals."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

_PERIOD = 0.05  # seconds
_IDLE_TICKS = 40  # starting a thread takes as long as many a call, so it waits for the next one


class _Ticker:
    """Its thread ends when no call has run for a while."""

    def __init__(self) -> None:
        self._forget()
        self._main_thread = threading.main_thread().ident
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._main_thread: int | None = threading.get_ident()  # as it is in the child of a fork
        self._lock = threading.Lock()
        self._interrupt: Callable[[], None] | None = None
        self._is_ticking, self._idle_ticks = False, 0

    def start(self, interrupt: Callable[[], None]) -> Callable[[], None] | None:
        """Gives what it was interrupting before, for `stop`."""
        if threading.get_ident() != self._main_thread:
            return None
        with self._lock:
            outer, self._interrupt, self._idle_ticks = self._interrupt, interrupt, 0
            if not self._is_ticking:
                with suppress(RuntimeError):  # without a thread the call still runs, and the next tries again
                    threading.Thread(target=self._tick, name="batonvm ticker", daemon=True).start()
                    self._is_ticking = True
        return outer

    def stop(self, outer: Callable[[], None] | None) -> None:
        if threading.get_ident() == self._main_thread:
            self._interrupt = outer

    def _tick(self) -> None:
        while True:
            time.sleep(_PERIOD)
            with self._lock:
                if interrupt := self._interrupt:
                    interrupt()
                elif self._idle_ticks < _IDLE_TICKS:
                    self._idle_ticks += 1
                else:
                    self._is_ticking = False
                    return


ticker = _Ticker()
