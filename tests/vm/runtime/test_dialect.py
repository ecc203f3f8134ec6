"""Native functions compute what Python does, where their numbers are small and not negative."""

from __future__ import annotations

import itertools

import pytest
from batonvm.base.errors import InternalError
from batonvm.vm.runtime.dialect import LINKAGES, Storage, byte, half, native, public, scratch, word
from batonvm.vm.runtime.dialect_compiler import library_text
from batonvm.vm.runtime.library import Library, runtime

_counter = Storage(1)


@native
def _gcd(a: int, b: int) -> int:
    while b:
        a, b = b, a % b
    return a


@public
def mixture(a: int, b: int) -> int:
    total = 0
    for at in range(a, a + b):
        if at & 1 and not 2 < at <= 5:
            continue
        if (part := _gcd(at, b)) > 3 or at == 8:
            break
        total += part << 2 | at // 2 ^ 1 if at else max(a, b) * (a != b)
    return total - min(a, 3) + (not a) + -b + ~a


@public
def narrow_memory(number: int) -> int:
    word[cell := scratch(2), 1] = number
    word[_counter] += 1
    return half[cell, 2] + byte[cell + 8] + word[_counter]


def test_they_agree_with_python():
    library = Library([__name__], base=runtime())
    for a, b in itertools.product(range(10), repeat=2):
        assert library.function("mixture", 2)(a, b) == mixture(a, b)
    assert [library.function("narrow_memory", 1)(n) for n in (0x1FF, 0x1FFFFFFFE)] == [0x1FF - 1 + 1, -2 - 2 + 2]


def test_other_syntax_is_refused(monkeypatch):
    monkeypatch.setitem(LINKAGES, _displays, LINKAGES[mixture])
    with pytest.raises(InternalError, match=r"_displays cannot be native: \{1\}"):
        library_text([__import__(__name__)], "")


def _displays() -> int:
    return {1}
