"""Show on a terminal what a long compile is doing."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..base import progress

_QUIET_SECONDS = 1.0
_PERIOD = 0.2
_CLEAR_LINE = "\r\x1b[K"


@contextmanager
def showing_progress() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    done = threading.Event()
    progress.now("reading")
    (shower := threading.Thread(target=_show, args=(done,), daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        shower.join()


def _show(done: threading.Event) -> None:
    start = time.monotonic()
    if done.wait(_QUIET_SECONDS):
        return
    while True:
        print(
            f"{_CLEAR_LINE}compiling, {time.monotonic() - start:.0f} s: {progress.stage}",
            end="",
            file=sys.stderr,
            flush=True,
        )
        if done.wait(_PERIOD):
            return print(_CLEAR_LINE, end="", file=sys.stderr, flush=True)
