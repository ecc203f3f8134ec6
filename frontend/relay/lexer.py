"""Cut Relay text into tokens, and step through them."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from ...base.errors import CompileError, Source, Span
from ...ir.dtypes import FLOATS, TABLE
from ...ir.limits import MAX_NESTING, MAX_TOKENS

_T = TypeVar("_T")

STRING = r'"(?:[^"\\\n]|\\.)*"'
# Importers put `.`, `/`, `::` and `:0` in names, so division needs spaces.
LOCAL_NAME = r"\w(?:\w|\.(?=[\w.:/])|/(?=[\w/.])(?!/)|::(?=\w)|:(?=\d))*"
BARE_NAME = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
KEYWORDS = {"def", "type", "extern", "let", "fn", "if", "else", "match", "match?", "meta", "Tensor", "True", "False"}
KEYWORDS |= {"ref", "ref_read", "ref_write", "_"}
# TVM prints these attributes of a module after its definitions. They steer only its own build.
_BUILD_SETTINGS = r"attributes\ \{(?:\s*'(?:executor|runtime|(?:workspace|constant)_memory_pools)'\ =.*\n)*\}"
_FLOAT = "|".join(TABLE[name].suffix for name in FLOATS)  # the suffixes

_TOKEN = re.compile(
    rf"""(?:\s+|{_BUILD_SETTINGS}|//[^\n]*|/\*(?:[^*/]|\*(?!/)|/(?!\*))*+\*/)*+(?:
      (?P<local>%(?:{LOCAL_NAME}|{STRING}))
    | (?P<metadata>\#\[metadata\]|METADATA:)
    | (?P<header>\#\[\s*version\s*=\s*"[^"\n]*"\s*\]|v0\.0\.\d+\b)
    | (?P<comment>/\*)
    | (?P<symbol>->|=>|==|!=|<=|>=|:=|;;|[-+*/<>=(){{}}\[\],;:.?^])
    | (?P<number>(?:(?<=\.)\d+|\d+(?:\.\d*)?(?:[eE][-+]?\d+)?(?:{_FLOAT}|[fiu]\d*)?|(?:inf|nan)(?:{_FLOAT}|f))(?!\w))
    | (?P<name>match\?|{BARE_NAME})
    | (?P<global>@(?:{LOCAL_NAME}|{STRING}))
    | (?P<string>{STRING})
    | (?P<end>\Z)
    | (?P<stray>\w+|.)
    )""",
    re.VERBOSE,
)
_COMMENT_MARK = re.compile(r"/\*|\*/")
_NESTS_WITHOUT_BRACKETS = {("else", "if"), ("-", "-"), ("=", "let"), ("->", "fn")}
_MAX_TOKEN_LENGTH = 20_000
TOO_DEEP = f"this nests more than {MAX_NESTING:,} deep"


class Token(NamedTuple):
    kind: str  # a symbol or a keyword is its own kind
    text: str
    start: int


def tokenize(source: Source) -> list[Token]:
    """The tokens up to one of kind `end`, which is the mark of the metadata section if there is one."""
    tokens: list[Token] = []
    nesting, position = _Nesting(), 0
    while found := _TOKEN.match(source.text, position):
        kind = str(found.lastgroup)
        text, start, position = found[kind], found.start(kind), found.end()
        if kind == "comment":
            position = _comment_end(source, start)
            continue
        if kind in ("end", "metadata"):
            return [*tokens, Token("end", text, start)]
        if kind == "symbol" or text in KEYWORDS:
            kind = text
            nesting.step(text, tokens[-1].kind if tokens else "")
        if kind == "stray" or nesting.depth > MAX_NESTING or len(tokens) > MAX_TOKENS or len(text) > _MAX_TOKEN_LENGTH:
            raise CompileError(_complaint(kind, text, nesting.depth), Span(source, start, position))
        tokens.append(Token(kind, text, start))
    raise AssertionError("every character is a token")


class _Nesting:
    """A lower bound on the parser's depth, by which an absurd text is refused before all of it has been read."""

    def __init__(self) -> None:
        self.depth = 0
        self._within = [0]  # the depth just inside each open bracket

    def step(self, text: str, previous: str) -> None:
        if text in ("(", "[", "{"):
            self.depth += 1
            self._within.append(self.depth)
        elif text in (")", "]", "}") and len(self._within) > 1:
            self.depth = self._within.pop() - 1
        elif text in (";", ",", "def"):
            self.depth = self._within[-1]
        elif (previous, text) in _NESTS_WITHOUT_BRACKETS or text == ":=":
            self.depth += 1


def is_one_token(text: str, *kinds: str) -> bool:
    found = _TOKEN.match(text)
    return found is not None and found.lastgroup in kinds and found[found.lastgroup] == text


def _complaint(kind: str, text: str, depth: int) -> str:
    if kind == "stray":
        return "this string does not end on its line" if text == '"' else f"`{text[:40]}` has no meaning in Relay"
    if len(text) > _MAX_TOKEN_LENGTH:
        return f"this is longer than {_MAX_TOKEN_LENGTH:,} characters"
    return TOO_DEEP if depth > MAX_NESTING else f"the program has more than {MAX_TOKENS:,} tokens"


def _comment_end(source: Source, start: int) -> int:
    depth = 0
    for mark in _COMMENT_MARK.finditer(source.text, start):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    raise CompileError("this comment is never closed", Span(source, start, start + 2))


class Cursor:
    def __init__(self, source: Source) -> None:
        self.source, self.tokens = source, tokenize(source)
        self.position = self._depth = 0

    @property
    def next(self) -> Token:
        return self.tokens[self.position]

    def peek(self, distance: int) -> Token:
        return self.tokens[min(self.position + distance, len(self.tokens) - 1)]

    def take(self) -> Token:
        token = self.tokens[self.position]
        self.position += token.kind != "end"
        return token

    def accept(self, kind: str) -> Token | None:
        return self.take() if self.tokens[self.position].kind == kind else None

    def expect(self, kind: str, wanted: str | None = None) -> Token:
        if token := self.accept(kind):
            return token
        raise self.unexpected(wanted or f"`{kind}`")

    def unexpected(self, wanted: str) -> CompileError:
        token = self.next
        if token.kind != "end":
            return self.error(f"expected {wanted}, but found `{token.text[:60]}`", token)
        return self.error(f"expected {wanted}, but the program ends here", self.peek(-1) if self.position else token)

    def error(self, message: str, token: Token, help: str | None = None) -> CompileError:
        return CompileError(message, self.span(token), help)

    def span(self, token: Token) -> Span:
        return Span(self.source, token.start, token.start + len(token.text))

    def span_from(self, first: Token) -> Span:
        """From `first` to the last token taken."""
        last = self.peek(-1)
        return Span(self.source, first.start, last.start + len(last.text))

    def listed(self, item: Callable[[], _T], closing: str) -> list[_T]:
        """Items between commas, up to and including `closing`. A last comma is allowed."""
        items = []
        while not self.accept(closing):
            items.append(item())
            if self.next.kind != closing:
                self.expect(",", f"`,` or `{closing}`")
        return items

    def name_in(self, token: Token) -> str:
        """What a string, a `%name` or an `@name` says."""
        text = token.text if token.kind == "string" else token.text[1:] if token.kind in ("local", "global") else None
        try:
            return token.text if text is None else json.loads(text, strict=False) if text[0] == '"' else text
        except ValueError:
            raise self.error("this string has an unknown escape", token) from None

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Count a level of recursion that need not have a bracket."""
        self._depth += 1
        if self._depth > 2 * MAX_NESTING:
            raise self.error(TOO_DEEP, self.next)
        yield
        self._depth -= 1
