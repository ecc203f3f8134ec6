import pytest
from batonvm import parse

TEXT = "type B { Box(int32) } def @main[A](%a: A, %x: float32, %y: float32) { (%a, sum(%x - 0f), Box(1)) }"


def test_names_of_variables_do_not_matter():
    assert parse(TEXT) == parse(TEXT.replace("%x", "%other").replace("A", "Z"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("%x - ", "%y - "),
        ("0f", "-0f"),
        (" - ", " + "),
        ("0f)", "0f, keepdims=True)"),
        ("Box", "Bag"),
        ("main", "other"),
        ("%y: float32", "%y: int32"),
    ],
)
def test_everything_else_does(old, new):
    assert parse(TEXT) != parse(TEXT.replace(old, new))
