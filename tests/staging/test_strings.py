"""Strings, and the text of other values."""

import numpy as np
from cases import same, same_everywhere


@same_everywhere(("héllo", "l"), ("", "a"))
def test_strings_are_compared_and_sliced(a, b):
    return a == b, a < b, a + b, len(a), a[1:3], a[::-1], b in a, b * 2, bool(a), a in ("x", ""), a[-1]


@same(" a,b ,,Cd\n", "")
def test_splitting_and_joining(text):
    parts = text.split(), text.split(","), text.split(",", 1), text.split(maxsplit=1), text.partition(",")
    return parts, "-".join(text.split(",")), "".join(c for c in text if c.isalpha()), text.splitlines(), list(text)


@same(" abcAb ", "12", "é")
def test_methods(text):
    cases = text.upper(), text.lower(), text.title(), text.strip(), text.strip(" a"), text.replace("b", "xx")
    tests = text.isdigit(), text.isalnum(), text.islower(), text.startswith((" ", "1")), text.endswith("2")
    found = text.find("b"), text.rfind("b"), text.count("b"), text.removeprefix("1"), text.removesuffix(" ")
    return cases, tests, found, text.ljust(4, "."), text.rjust(4), text.zfill(4), text.center(5), text.index("c")


@same("12", " -7 ", "1.5", "x", "")
def test_numbers_are_read(text):
    return float(text), int(text), ord(text[0]), chr(ord(text[0]) + 1)


@same((3, 0.1, "s"), (-12345, 1e22, "it's"))
def test_formatting(n, x, s):
    fields = f"{n:>6,}|{x:.3f}|{s!r:^9}|{n=}|{x:{n % 7}.2e}|{n > 0}|{None}|{{}}|{n:#x}"
    return fields, "{} {name:5}".format(n, name=s), "%5d %-4s %.2f%% %x" % (n, s, x, n), bin(n), hex(n)  # noqa: UP031, UP032


@same((2, np.float32(0.1), np.arange(3)))
def test_printing_any_value(n, x, a):
    print(n, x, a, None, True, [n, x, "s", (n,), []], {"k": a}, {n: 1.0})
    print()
    print(*[n, n], sep="")
    print(*list(range(n)), "end")


@same(("a", 1))
def test_a_string_is_no_number(text, n):
    return text + n
