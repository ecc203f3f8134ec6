"""Our dataclasses behave as Python's do."""

import copy
import dataclasses
import inspect
from dataclasses import KW_ONLY, FrozenInstanceError, field, replace

import pytest
from batonvm.base import classes


@pytest.mark.parametrize("dataclass", [classes.dataclass, dataclasses.dataclass])
@pytest.mark.parametrize("slots", [False, True])
def test_a_frozen_one(dataclass, slots):
    @dataclass(frozen=True, slots=slots)
    class Place:
        line: int
        notes: list = field(default_factory=list, compare=False)
        _: KW_ONLY
        column: int = 0

    @dataclass(frozen=True, slots=slots)
    class Stretch(Place):
        length: int = 1

    assert list(inspect.signature(Stretch).parameters) == ["line", "notes", "length", "column"]
    assert repr(Stretch(3, column=2)).endswith("Stretch(line=3, notes=[], column=2, length=1)")
    assert len({Place(3), Place(3, ["ignored"]), Place(3, column=1), Stretch(3)}) == 3
    assert Place(3).notes is not Place(3).notes
    assert copy.deepcopy(Stretch(3, [], 5)) == replace(Stretch(3), length=5) != Stretch(3)
    with pytest.raises(FrozenInstanceError):
        Place(3).line = 4
    with pytest.raises(TypeError, match=r"Place.__init__\(\) missing"):
        Place()


@pytest.mark.parametrize("dataclass", [classes.dataclass, dataclasses.dataclass])
def test_one_that_changes_has_a_hash_only_without_equality(dataclass):
    equal, identical = (dataclass(eq=eq)(type("Cell", (), {"__annotations__": {"x": int}})) for eq in (True, False))
    (cell := equal(1)).x = 2
    assert cell == equal(2) and len({identical(1), identical(1)}) == 2
    with pytest.raises(TypeError, match="unhashable"):
        hash(cell)
