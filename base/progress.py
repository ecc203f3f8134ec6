"""Show on a terminal what a long compile is doing."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from .forks import new_lock

_QUIET_SECONDS = 1.0
_PERIOD = 0.2
_CLEAR_LINE = "\r\x1b[K"

stage = ""
_line = new_lock()  # held by the one thread whose compile is shown
_is_shown = threading.local()


def now(doing: str) -> None:
    global stage
    stage = doing


@contextmanager
def showing_progress() -> Iterator[None]:
    """Of those that are open at once, only the first shows anything."""
    if getattr(_is_shown, "here", False) or not _is_terminal(sys.stderr) or not _line.acquire(blocking=False):
        yield
        return
    done, _is_shown.here = threading.Event(), True
    shower = threading.Thread(target=_show, args=(sys.stderr, done), daemon=True)
    try:
        now("reading")
        with suppress(RuntimeError):  # the process may have no more threads
            shower.start()
        yield
    finally:
        done.set()
        _is_shown.here = False
        _line.release()
        if shower.is_alive():
            shower.join()


def _is_terminal(stream: TextIO | None) -> bool:
    try:
        return stream is not None and stream.isatty()
    except (AttributeError, ValueError):  # an application's own stream, or a closed one
        return False


def _show(terminal: TextIO, done: threading.Event) -> None:
    start = time.monotonic()
    if done.wait(_QUIET_SECONDS):
        return
    with suppress(OSError, ValueError):
        while not done.is_set():
            print(
                f"{_CLEAR_LINE}compiling, {time.monotonic() - start:.0f} s: {stage}", end="", file=terminal, flush=True
            )
            done.wait(_PERIOD)
        print(_CLEAR_LINE, end="", file=terminal, flush=True)
