"""A program as a library for C must do what it does on `debug`."""

import re
import shutil
from contextlib import closing

import batonvm
from batonvm.base.errors import Source, Span
from c_caller import CError, CLibrary

_BEYOND_C = re.compile("C cannot call|so a library cannot hold it")


def outcomes_from_c(module, reference, calls):
    """As `checks.py` has them, or None if there can be no library. `reference` turns numbers into arrays."""
    try:
        library = shutil.which("cc") and CLibrary(module, functions=["main"])
    except batonvm.CompileError as error:
        if not _BEYOND_C.search(error.message):
            raise
        return None
    if not library:
        return None
    with closing(library):
        return [_outcome(library, reference, args) for args in calls]


def _outcome(library, reference, args):
    try:
        values = [library.value(arg) for arg in reference.checked_arguments(args)]
        return library(*values), tuple(value.read() for value in values)
    except batonvm.ExecutionError as error:
        return error
    except CError as error:
        place = Span(Source("", "\n" * error.line), error.line - 1) if error.line else None
        return batonvm.ExecutionError(error.message.partition(": ")[2], place)
