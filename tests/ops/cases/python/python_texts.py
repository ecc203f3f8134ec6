import numpy as np
from table import case, i32, i64


def text(string):
    return np.array([ord(each) for each in string], "uint32")


CASES = [
    case('py.format(%a, %b, stands_for="number")', np.array(2.5), text("6.2f"), expect=text("  2.50")),
    case('py.format(%a, %b, stands_for="scalar", conversion="r")', i32(3), text(""), expect=text("np.int32(3)")),
    case('py.format(%a, %b, stands_for="array")', i32([1, 2]), text(""), expect=text("[1 2]")),
    case('py.format(%a, %b, stands_for="string")', text("é"), text(">2"), expect=text(" é")),
    case('py.format(%a, %b, stands_for="number")', np.array(2.5), text("d"), fails="ValueError: Unknown format code"),
    case('py.text((%a, %b, %c), method="replace")', text("aba"), text("a"), text(""), expect=text("b")),
    case('py.text((%a,), method="isdigit")', text("12"), expect=np.array(True)),
    case('py.text((%a,), method="int")', text(" -12"), expect=i64(-12)),
    case('py.text((%a,), method="float")', text("x"), fails="ValueError: could not convert string to float"),
    case("py.print(%a)", text("a\n"), expect=np.array(True)),
    case("py.raise(%a)", text("KeyError: gone"), fails="KeyError: gone"),
]
