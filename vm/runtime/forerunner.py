"""A fork that compiles the libraries ahead of this process. A thread would need the GIL to write their text."""

from __future__ import annotations

import os
import pickle
import signal
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, NoReturn

from ...base.forks import new_lock

_lock = new_lock()
_pipe: IO[bytes] | None = None  # which the forerunner writes, and its parent reads
_received: dict[Hashable, list[bytes]] = {}


@contextmanager
def running_ahead(load: Callable[[], object]) -> Iterator[None]:
    """Only for a process that has started no threads of its own. If the fork fails, the parent does the work."""
    global _pipe
    child = None
    with suppress(OSError):
        reader, writer = os.pipe()
        with open(writer, "wb") as written:
            if not (child := os.fork()):
                _run(load, written, reader)
        _pipe = open(reader, "rb")  # noqa: SIM115 (it is closed below)
    try:
        yield
    finally:
        if _pipe and child:
            _pipe.close()
            _pipe = None
            with suppress(OSError):  # the system reaps it, if the parent was started with SIGCHLD ignored
                if os.waitpid(child, os.WNOHANG)[0] == 0:
                    os.kill(child, signal.SIGKILL)
                    os.waitpid(child, 0)


def _run(load: Callable[[], object], pipe: IO[bytes], reader: int) -> NoReturn:
    global _pipe
    try:
        _pipe, nowhere = pipe, os.open(os.devnull, os.O_WRONLY)
        for descriptor in {reader, 1, 2} - {pipe.fileno()}:
            os.dup2(nowhere, descriptor)
        load()
    finally:
        os._exit(0)


def shared(key: Hashable, make: Callable[[], list[bytes]]) -> list[bytes]:
    """What `make` gives, here or in the forerunner."""
    if (pipe := _pipe) is None:
        return make()
    if pipe.writable():
        pickle.dump((key, parts := make()), pipe)
        pipe.flush()
        return parts
    with _lock, suppress(EOFError, pickle.UnpicklingError):
        while key not in _received:
            _received.update([pickle.load(pipe)])
    return _received.pop(key, None) or make()
