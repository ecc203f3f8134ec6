"""The methods of strings."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..functions.builtin import index
from ..functions.texts import by_python, code_at, concatenated
from ..table import implements, outlined

_LINE_ENDS = (10, 11, 12, 13, 28, 29, 30, 0x85, 0x2028, 0x2029)


@implements(ord)
def _ord(text: Any, /) -> int:
    if not isinstance(text, str) or len(text) != 1:
        raise TypeError("ord() expected a character")
    return code_at(text, 0)


@implements((str, "__mul__"), (str, "__rmul__"))
def _repeat(text: str, count: Any) -> Any:
    whole, left = "", index(count)
    while left > 0:
        if left & 1:
            whole += text
        if left := left // 2:
            text += text
    return whole


@implements((str, "join"))
def _join(separator: str, texts: Any, /) -> str:
    whole, is_first = "", True
    for text in texts:
        whole, is_first = concatenated(whole, "" if is_first else separator, text), False
    return whole


@implements((str, "find"))
@outlined
def _find(text: str, part: str, start: int = 0, /) -> int:
    for at in range(max(start + len(text), 0) if start < 0 else start, len(text) - len(part) + 1):
        if _holds_at(text, part, at):
            return at
    return -1


def _holds_at(text: str, part: str, at: int) -> bool:
    return all(code_at(text, at + each) == code_at(part, each) for each in range(len(part)))


@implements((str, "index"))
def _index(text: str, part: str, start: int = 0, /) -> int:
    if (at := text.find(part, start)) < 0:
        raise ValueError("substring not found")
    return at


@implements((str, "__contains__"))
def _contains(text: str, part: Any) -> bool:
    if not isinstance(part, str):
        raise TypeError("'in <string>' requires string as left operand")
    return text.find(part) >= 0


@implements((str, "count"))
def _count(text: str, part: str, /) -> int:
    return len(text.split(part)) - 1 if part else len(text) + 1


@implements((str, "startswith"))
def _starts_with(text: str, start: Any, /) -> bool:
    return any(text[: len(each)] == each for each in (start if isinstance(start, tuple) else (start,)))


@implements((str, "endswith"))
def _ends_with(text: str, end: Any, /) -> bool:
    return any(not each or text[-len(each) :] == each for each in (end if isinstance(end, tuple) else (end,)))


@implements((str, "rfind"))
def _find_last(text: str, part: str, /) -> int:
    for at in range(len(text) - len(part), -1, -1):
        if _holds_at(text, part, at):
            return at
    return -1


@implements((str, "split"))
@outlined
def _split(text: str, sep: Any = None, maxsplit: int = -1) -> list[str]:
    if sep is None:
        return _words(text, maxsplit)
    if not sep:
        raise ValueError("empty separator")
    parts, start = [], 0
    while len(parts) != maxsplit and (at := text.find(sep, start)) >= 0:
        parts.append(text[start:at])
        start = at + len(sep)
    parts.append(text[start:])
    return parts


def _words(text: str, maxsplit: int) -> list[str]:
    words, start = [], 0
    for at in range(len(text) + 1):
        if at == len(text) or (text[at].isspace() and (at == start or len(words) != maxsplit)):
            if at > start:
                words.append(text[start:at])
            start = at + 1
    return words


@implements((str, "splitlines"))
def _lines(text: str) -> list[str]:
    lines, start = [], 0
    for at in range(len(text)):
        if at >= start and code_at(text, at) in _LINE_ENDS:
            lines.append(text[start:at])
            start = at + 1 + (text[at : at + 2] == "\r\n")
    if start < len(text):
        lines.append(text[start:])
    return lines


@implements((str, "partition"))
def _partition(text: str, sep: str, /) -> tuple[str, str, str]:
    if not sep:
        raise ValueError("empty separator")
    return (text, "", "") if (at := text.find(sep)) < 0 else (text[:at], sep, text[at + len(sep) :])


@implements((str, "removeprefix"))
def _without_start(text: str, start: str, /) -> str:
    return text[len(start) * text.startswith(start) :]


@implements((str, "removesuffix"))
def _without_end(text: str, end: str, /) -> str:
    return text[: len(text) - len(end) * text.endswith(end)]


def _filling(fill: str, count: int) -> str:
    if len(fill) != 1:
        raise TypeError("The fill character must be exactly one character long")
    return fill * count


@implements((str, "ljust"))
def _to_the_left(text: str, width: int, fill: str = " ", /) -> str:
    return text + _filling(fill, width - len(text))


@implements((str, "rjust"))
def _to_the_right(text: str, width: int, fill: str = " ", /) -> str:
    return _filling(fill, width - len(text)) + text


@implements((str, "center"))
def _centred(text: str, width: int, fill: str = " ", /) -> str:
    spare = max(width - len(text), 0)
    return (_filling(fill, spare // 2 + (spare & width & 1)) + text).ljust(width, fill)


@implements((str, "zfill"))
def _with_zeros(text: str, width: int, /) -> str:
    signs = int(text.startswith(("+", "-")))
    return text[:signs] + "0" * (width - len(text)) + text[signs:]


def _in_base(spec: str, number: Any, /) -> str:
    return format(index(number), spec)


for _function, _spec in {bin: "#b", oct: "#o", hex: "#x"}.items():
    implements(_function)(partial(_in_base, _spec))


def _is_digit(code: int) -> bool:
    return 48 <= code <= 57


def _is_letter(code: int) -> bool:
    return 97 <= code | 32 <= 122


def _is_either(code: int) -> bool:
    return _is_digit(code) or _is_letter(code)


def _is_space(code: int) -> bool:
    return 9 <= code <= 13 or 28 <= code <= 32


def _are_all(name: str, holds: Any, text: str) -> bool:
    """Only what is not ASCII needs Python."""
    for at in range(len(text)):
        if (code := code_at(text, at)) > 127:
            return by_python(name, text)
        if not holds(code):
            return False
    return len(text) > 0


for _name, _holds in {"isdigit": _is_digit, "isalpha": _is_letter, "isalnum": _is_either, "isspace": _is_space}.items():
    implements((str, _name))(partial(_are_all, _name, _holds))
for _name in ("isupper", "islower", "isidentifier"):
    implements((str, _name))(partial(by_python, _name))
