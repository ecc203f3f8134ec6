"""Run what may crash or hang in another process, within a time limit."""

from __future__ import annotations

import faulthandler
import os
import pickle
import resource
import signal
import subprocess
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn, TypeVar

from ..base.errors import ExecutionError

_T = TypeVar("_T")


@dataclass(frozen=True)
class Ending:
    """How a process ended: with an exit status, by the signal of a negative one, or with None at the time limit."""

    status: int | None

    def __str__(self) -> str:
        if self.status is None:
            return "hangs"
        return f"dies ({signal.strsignal(-self.status)})" if self.status < 0 else f"exits with status {self.status}"


def in_child(work: Callable[[], _T], seconds: float) -> _T | Ending:
    """What `work` gives in a fork of this process, or else how that ended."""
    reader, writer = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # our threads restart after a fork
        child = os.fork()
    if not child:
        _answer(work, seconds, writer)
    try:
        os.close(writer)
        with open(reader, "rb") as pipe:
            answer = pipe.read()
    except BaseException:
        os.kill(child, signal.SIGKILL)
        raise
    finally:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if answer and not status:
        return pickle.loads(answer)
    return Ending(None if status == -signal.SIGALRM else status)


def _answer(work: Callable[[], object], seconds: float, writer: int) -> NoReturn:
    """The child keeps its own time, so that it ends even if the parent is killed."""
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        _silence()
        with open(writer, "wb") as pipe:
            pickle.dump(work(), pipe)
        os._exit(0)
    finally:
        os._exit(1)


def _silence() -> None:
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(nowhere, stream)


def command_ending(words: Sequence[str], seconds: float) -> Ending:
    """Whatever the command has started ends with it."""
    nowhere = subprocess.DEVNULL
    try:
        process = subprocess.Popen(words, stdin=nowhere, stdout=nowhere, stderr=nowhere, process_group=0)
    except OSError as error:
        raise ExecutionError(f"cannot run `{words[0]}`: {error.strerror}") from None
    try:
        return Ending(process.wait(seconds))
    except subprocess.TimeoutExpired:
        return Ending(None)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
