"""Arguments and results."""

import gc

import batonvm
import numpy as np
import pytest
from batonvm import ADT
from support import failure, floats, function

TAKES = "def @main(%n: int8, %x: Tensor[(?, 2), float32], %p: (bool, List[float32])) { (%n, %x + %x, %p) }"
GOOD = {"n": 1, "x": np.ones((3, 2), "float32"), "p": (True, [1, 2.5])}


class Exported:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "convert",
    [np.asfortranarray, lambda x: x.repeat(2, 0)[::2], lambda x: x.astype(">f4"), Exported, np.ndarray.tolist],
    ids=["column-major", "strided", "byte-swapped", "dlpack", "list"],
)
def test_forms_of_a_tensor(convert, executor):
    x = np.arange(6, dtype="float32").reshape(3, 2)
    n, doubled, pair = function(TAKES, executor)(-128, p=GOOD["p"], x=convert(x))
    assert (n.dtype, n.shape, n) == (np.int8, (), -128)
    np.testing.assert_array_equal(doubled, x * 2, strict=True)
    assert pair == (True, ADT("Cons", (1, ADT("Cons", (2.5, ADT("Nil"))))))


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("n", 128, "128 is not a value of int8"),
        ("n", 1.0, "1.0 is not a value of int8"),
        ("n", np.int32(1), "expected int8, but got int32"),
        ("n", "1", "expected int8, but got '1'"),
        ("x", np.ones((3, 2)), "but got Tensor[(3, 2), float64]"),
        ("x", np.ones((2, 3), "float32"), "but got Tensor[(2, 3), float32]"),
        ("x", [[1, 2], [3]], "is not a value of float32"),
        ("p", (True,), "but got a tuple of 1"),
        ("p", (1, []), "1 is not a value of bool"),
        ("p", (True, ADT("Some", (1,))), "`Some` is no constructor of List[float32], which has Cons, Nil"),
        ("p", (True, ADT("Cons", (1,))), "`Cons` has 2 fields, not 1"),
    ],
)
def test_a_wrong_argument_names_its_parameter(name, value, cause):
    error = failure(function(TAKES, "debug"), **(GOOD | {name: value}))
    assert error.message.startswith(f"parameter `{name}` of @main: ")
    assert cause in error.message


def test_a_wrong_count_of_arguments(executor):
    main = function(TAKES, executor)
    assert "takes 3 arguments (n, x, p), but is given 1: `x` is missing" in failure(main, 1).message
    assert "`n` is given twice" in failure(main, 1, **GOOD).message
    assert "`y` is not one of them" in failure(main, y=1).message


def test_an_unknown_entry_lists_the_others():
    with pytest.raises(batonvm.CompileError, match="no function `@main`; the module has @a, @b"):
        function("def @a() { 1 } def @b() { @id(2) }")


@pytest.mark.parametrize("size", [3, 100_000])
def test_results_are_the_callers_own(size, executor):
    main = function('def @main(%x: Tensor[(?), float32]) { (%x, %x + %x, ones(shape=[2], dtype="float32")) }', executor)
    x = np.ones(size, "float32")
    first = main(x)
    for array in main(x):
        array += 5
    del main
    gc.collect()
    assert [set(array.tolist()) for array in (x, *first)] == [{1}, {1}, {2}, {1}]


COUNTERS = """def @main(%step: int64) {
  let %total = ref(0i64);
  (fn (%fails: bool) { ref_write(%total, ref_read(%total) + %step); 1 / if (%fails) { 0 } else { 1 }; ref_read(%total) }, %total)
}
def @call(%f: fn(bool) -> int64) { %f(False) }
def @reset(%cell: ref(int64)) { ref_write(%cell, 100i64) }
def @misuse(%f: fn(List[int32]) -> int64) { %f(Nil) }"""


def test_a_returned_closure_keeps_its_state(executor):
    executable = batonvm.create_executor(batonvm.parse(COUNTERS), executor)
    tick, cell = executable["main"](5)
    assert (tick(False), executable["call"](tick), cell.value) == (5, 10, 10)
    failure(tick, True)
    assert cell.value == 10
    executable["reset"](cell)
    assert tick(False) == 105


def test_only_a_fitting_closure_of_the_same_executable_is_taken(executor):
    one, other = (batonvm.create_executor(batonvm.parse(COUNTERS), executor) for _ in range(2))
    tick, _ = one["main"](5)
    assert "another executable" in failure(other["call"], tick).message
    assert "but got fn (bool) -> int64" in failure(one["misuse"], tick).message
    assert "but got 1" in failure(one["call"], 1).message
    assert "only one that this executable returned" in failure(one["reset"], lambda: 1).message
    assert "takes 1 argument" in failure(tick).message


def test_a_closure_from_generic_code_is_typed(executor):
    flipped = function(
        "def @main(%k: Tensor[(2), float32]) { @flip(fn (%a: float32, %b: int32) { (%k * %a, %b) }) }", executor
    )(floats(1, 2))
    scaled, count = flipped(3, 0.5)
    assert (scaled.tolist(), count) == ([0.5, 1], 3)
    assert "0.5 is not a value of int32" in failure(flipped, 0.5, 3).message
