"""Fill in the caller's status, which may be null. It is a code, a line and a message."""

from __future__ import annotations

from ...vm.runtime.dialect import Text, byte, half, inlined, native, word
from ..formats import MESSAGE_BYTES, SITE_WORDS, Code, SiteWord, Table
from .outside import described, format_text, row_at, strlen

_MESSAGE = 8  # bytes from the start


@native
def set_status(status: int, code: int, line: int) -> None:
    if status:
        half[status, 0], half[status, 1], byte[status, _MESSAGE] = code, line, 0


@native
def say(status: int, format: Text, first: Text, second: int) -> int:
    """Add to the message, as `printf` would. Gives 0, for its caller to give in turn."""
    if status:
        length = strlen(status + _MESSAGE)
        format_text(status + _MESSAGE + length, MESSAGE_BYTES - length, format, first, second)
    return 0


@native
def refuse(status: int, format: Text, first: Text, second: int) -> int:
    set_status(status, Code.BAD_ARGUMENT, 0)
    return say(status, format, first, second)


@inlined
def site_at(number: int) -> int:
    return row_at(described(Table.SITES), number, SITE_WORDS)


@native
def fail_at(status: int, code: int, site: int) -> None:
    set_status(status, code, word[site, SiteWord.LINE])
    say(status, "%s", word[site, SiteWord.PLACE], 0)


@native
def out_of_memory(status: int) -> int:
    set_status(status, Code.EXHAUSTED, 0)
    return say(status, "%s", described(Table.OUT_OF_MEMORY), 0)
