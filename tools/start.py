"""Where the `batonvm` command starts. It imports the compiler late, so that another core can work meanwhile."""

from __future__ import annotations

import atexit
import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from ..base.errors import Error

_INTERRUPTED = 130


def main() -> None:
    words = sys.argv[1:]
    with running_command(), _libraries_ahead() if words[:1] == ["run"] else nullcontext():
        if not _is_plain_run(words):
            with _importing():
                from . import cli
            return cli.main()
        _run_plainly(Path(words[1]), words[2:])
    os._exit(0)  # all is written, and taking the modules apart would be a twentieth of a short run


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


def _libraries_ahead() -> AbstractContextManager[None]:
    """Without a cache, another core compiles them while this one imports the compiler."""
    with _importing():
        from ..base.parallel import usable_cpus
        from ..kernels import jit  # noqa: F401 (both need it. OpenBLAS ends its threads at a fork, or they would spin)
        from ..kernels.cache import folder
        from ..vm.runtime.forerunner import running_ahead
    return running_ahead(_load_libraries) if folder() is None and usable_cpus() > 1 else nullcontext()


def _load_libraries() -> None:
    gc.disable()
    from ..vm.runtime.library import runtime

    runtime()  # which is wanted first, and needs fewer imports
    from ..vm.boundary.bridge import bridge

    bridge()


def _run_plainly(file: Path, args: list[str]) -> None:
    with _importing():
        from .options import CallOptions
        from .running import prepared_call, print_result
    print_result(prepared_call(CallOptions(file, args=args))())
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
