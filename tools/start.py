"""Where the `batonvm` command starts. It imports little, so that LLVM can work while the rest is imported."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ..base.errors import Error

_INTERRUPTED = 130


def main() -> None:
    if _is_plain_run(words := sys.argv[1:]):
        with running_command():
            _run_plainly(Path(words[1]), words[2:])
        os._exit(0)  # all is written, and taking the modules apart would be a twentieth of a short run
    with _importing():
        from . import cli
    cli.main()


@contextmanager
def running_command() -> Iterator[None]:
    atexit.register(gc.freeze)  # collecting every module at exit would take a seventh of a short run
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:  # the reader has had enough, so nothing more is to be flushed
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (Error, OSError, UnicodeEncodeError) as error:  # the last two from printing the result
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)


@contextmanager
def _importing() -> Iterator[None]:
    """Modules stay to the end, so the collector need never look at them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _is_plain_run(words: Sequence[str]) -> bool:
    """`run FILE ARG...` leaves nothing for Typer to parse, which takes as long as all the rest of a short run."""
    has_options = any(word.startswith("-") for word in words)
    return len(words) > 1 and words[0] == "run" and not has_options and os.access(words[1], os.R_OK)


def _run_plainly(file: Path, args: list[str]) -> None:
    with _importing():
        from ..vm.boundary.bridge import beside_libraries
    call = beside_libraries(partial(_plain_call, file, args))
    from .running import print_result

    print_result(call())
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()


def _plain_call(file: Path, args: list[str]) -> Callable[[], Any]:
    with _importing():
        from .options import CallOptions
        from .running import prepared_call
    return prepared_call(CallOptions(file, args=args))
