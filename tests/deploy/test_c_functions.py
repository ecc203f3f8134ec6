"""The functions of a library's header."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref

import batonvm
import numpy as np
import pytest
from batonvm import ADT
from c_caller import BAD_ARGUMENT, EXHAUSTED, FAILED, CError, CLibrary, described, needs_cc
from support import failure, floats, line_of, script

pytestmark = needs_cc
RELAY = """
type Tree { Leaf(int16), Wide(float64, Colour), Fork(Tree, Tensor[(?), float32], Tree) }
type Colour { Red, Black }
type Other { Leaf(int16), Nothing }

def @same(%t: Tree, %o: Other, %n: (int64, bool, ())) { (%t, %o, %n) }
def @count(%xs: List[int32]) -> int32 { match (%xs) { Nil => 0, Cons(_, %rest) => 1 + @count(%rest) } }
def @upto(%n: int32) -> List[int32] { if (%n == 0) { Nil } else { Cons(%n, @upto(%n - 1)) } }
def @first(%xs: List[Tensor[(?), float32]]) { @hd(%xs) }
def @pairs(%x: Tensor[(2), float32]) -> List[Tensor[(2), float32]] { Cons(%x, Nil) }
def @identity(%x: Tensor[(?, ?, ?), int16]) { %x }
def @append(%x: Tensor[(2, ?), float32], %y: Tensor[(2, 1), float32]) { concatenate((%x, %y), axis=1) }
def @sum(%x: Tensor[(?), float32], %y: Tensor[(?), float32]) { %x + %y }
def @endless(%n: int32) -> int32 { 1 + @endless(%n) }
def @large(%n: int64) { exp(dyn.zeros(reshape(%n, newshape=[1]), dtype="float32")) }
def @cycles(%n: int32) -> int32 {
  if (%n == 0) { 7 } else {
    let %r = ref(fn (%x: int32) { %x });
    ref_write(%r, fn (%x: int32) { ref_read(%r)(%x) });
    @cycles(%n - 1)
  }
}
def @generic[A](%x: A) { %x }
def @applied(%f: fn (int32) -> int32) { %f(1) }
"""
RELAX = script(
    """def sized(x: R.Tensor(("n", 2), "float16"), s: R.Shape(["n", 3]), p: R.Prim("int64")):
        n = T.int64()
        return (R.astype(x, "float64"), R.shape([n + 1]), p)""",
    """def anything(x: R.Any):
        y = R.match_cast(x, R.Tuple(R.Tensor((2,), "float32"), R.Any))
        return (y[1], y[0])""",
    """@R.function(pure=False)
def positive(x: R.Tensor((), "int8"), y: R.Tensor((2,), "float32")):
    R.assert_op(R.not_equal(x, R.const(0, "int8")))
    R.assert_op(R.not_equal(x, R.const(-1, "int8")), [x, x])
    R.assert_op(x > R.const(0, "int8"), [y, x], format="{{{1}}} beside {0}, 100%s")
    return x""",
)
IN_PLACE = script(
    """@T.prim_func(private=True)
def bump(a: T.Buffer((2,), "float32")):
    for i in range(2):
        a[i] = a[i] + T.float32(1)""",
    """def main(x: R.Tensor((2,), "float32")):
        y = R.call_tir_inplace(Module.bump, (x,), out_ty=R.Tensor((2,), "float32"), inplace_indices=[0])
        return R.add(x, y)""",
)


@pytest.fixture(scope="module")
def relay():
    return CLibrary(RELAY)


@pytest.fixture(scope="module")
def relax():
    return CLibrary(RELAX)


def error_of(call, *args):
    with pytest.raises(CError) as caught:
        call(*args)
    return caught.value


def leaf(number):
    return ADT("Tree.Leaf", (np.int16(number),))


def test_values_come_back_as_they_went_in(relay):
    tree = ADT("Fork", (leaf(-3), floats(1, 2), ADT("Wide", (np.float64(0.1), ADT("Black")))))
    tree, other, numbers = relay.keep("same", tree, ADT("Nothing"), (np.int64(-(2**40)), np.True_, ())).read()
    assert tree == ADT("Fork", (ADT("Leaf", (-3,)), floats(1, 2), ADT("Wide", (0.1, ADT("Black")))))
    assert (other, numbers) == (ADT("Nothing"), (-(2**40), True, ()))


def test_a_value_outlives_its_call_and_its_whole_at_any_depth(relay):
    long = relay.keep("upto", 1_000_000)
    rest = long.fields[1]
    del long
    assert relay.keep("count", ADT("Cons", (5, rest))).read() == 1_000_000
    assert relay.keep("first", relay.keep("pairs", floats(1, 2))).read().tolist() == [1, 2]  # of a wider type


@pytest.mark.parametrize("how", ["tensor", "borrow"])
def test_a_tensor_may_have_any_strides(relay, how):
    whole = np.arange(120, dtype="int16").reshape(4, 5, 6)
    for array in (
        whole,
        whole.T,
        whole[::-2, 1:, ::3],
        whole[:, :0],
        whole[1:2, :1],
        np.broadcast_to(whole[0], (3, 5, 6)),
    ):
        result = relay.keep("identity", relay.make(how, byref(described(array)))).read()
        assert np.array_equal(result, array)


def test_only_a_borrowed_value_itself_follows_its_memory(relay):
    borrowed = relay.make("borrow", byref(described(array := floats(1, 2))))
    holders = relay.keep("pairs", borrowed), relay.value(ADT("Cons", (borrowed, ADT("Nil"))))
    array[:] = 9
    assert [each.read().tolist() for each in (borrowed, *[each.fields[0] for each in holders])] == [
        [9, 9],
        [1, 2],
        [1, 2],
    ]


def test_a_tensor_that_has_grown_is_shown_in_one_piece(relay):
    values = [relay.value(np.zeros((2, 0), "float32"))]
    for step in range(6):
        values.append(relay.keep("append", values[-1], floats([step], [-step])))
    assert [each.read().tolist() for each in values[4:]] == [
        [list(range(n)), list(range(0, -n, -1))] for n in (4, 5, 6)
    ]


@pytest.mark.parametrize(
    ("name", "args"),
    [("first", [ADT("Nil")]), ("sum", [floats(1, 2), floats(1, 2, 3)]), ("sum", [floats(1), np.zeros((1, 1), "int8")])],
)
def test_an_error_has_the_words_and_the_line_of_vm(relay, name, args):
    ours, theirs = error_of(relay.keep, name, *args), failure(batonvm.compile(batonvm.parse(RELAY))[name], *args)
    assert (ours.line, ours.message) == (theirs.line, str(theirs).splitlines()[0])
    assert ours.code == (BAD_ARGUMENT if "parameter" in ours.message else FAILED)


def test_exhaustion_is_a_status_and_the_library_stays_usable(relay):
    limit = relay.function("limit_memory", None)
    limit(ctypes.c_size_t(1 << 26))
    assert relay.keep("cycles", 3_000_000).read() == 7
    short = error_of(relay.keep, "large", np.int64(1 << 25))
    deep = error_of(relay.keep, "endless", 1)
    limit(ctypes.c_size_t(1 << 32))
    assert (short.code, short.line, "out of memory" in short.message) == (EXHAUSTED, line_of(RELAY, "@large"), True)
    assert (deep.code, deep.line, "too deep" in deep.message) == (EXHAUSTED, line_of(RELAY, "@endless"), True)
    assert relay.keep("large", np.int64(1 << 25)).read().min() == 1


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (ADT("Leaf", (np.int16(1),)), "`Leaf` is ambiguous: write it as `.*Leaf`"),
        (ADT("Fork", (leaf(1), floats(1), ADT("Red"))), "field 2 of the constructor `Fork`: expected Tree, but got the constructor `Red` of type Colour"),
        (ADT("Cons", (1, ADT("Cons", (floats(1), ADT("Nil"))))), r"field 1 of the constructor `Cons`: expected List\[int32\]"),
        (ADT("Fork"), "`Fork` cannot have 0 fields"),
        (ADT("Frok"), "no type .* has the constructor `Frok`"),
        ((1, 2), "no function of the library takes or gives a tuple of 2"),
    ],
)  # fmt: skip
def test_a_value_of_no_type_is_not_made(relay, value, message):
    with pytest.raises(CError, match=message):
        relay.value(value)


def test_misuse_is_refused(relay):
    def tensor(**changes):
        return error_of(relay.make, "tensor", byref(described(floats(1), **changes))).message

    assert "device of type 2" in tensor(device=(2, 0)) and "no dtype of code 2" in tensor(lanes=4)
    assert "its rank is 33" in tensor(ndim=33) and "data is NULL" in tensor(data=None)
    assert all("cannot have the size" in tensor(shape=(ctypes.c_int64 * 1)(size)) for size in (-1, 2**62))
    assert "NULL" in error_of(relay.make, "call", b"count", (ctypes.c_void_p * 1)(), 1).message
    assert "no function `generic`" in error_of(relay.keep, "generic", 1).message
    assert "@count takes 1 argument, but is given 0" in error_of(relay.keep, "count").message
    assert "a tensor has no field 0" in error_of(relay.make, "field", relay.value(1), 0).message
    assert not relay.function("call", ctypes.c_void_p)(None, None, 0, None)
    assert "@generic, since it is generic" in relay.header and "its parameter `f` may hold a function" in relay.header


def test_relax_has_shapes_primitive_values_and_casts(relax):
    x, seven = np.float16([[1.5, 2]]), 7
    wide, shape, number = relax.keep("sized", x, batonvm.Shape((1, 3)), seven).read()
    assert (wide.tolist(), shape, number) == ([[1.5, 2]], batonvm.Shape((2,)), 7)
    assert error_of(relax.keep, "sized", x, batonvm.Shape((2, 3)), seven).code == FAILED
    assert error_of(relax.keep, "sized", x, batonvm.Shape((1, 4)), seven).code == BAD_ARGUMENT
    assert relax.keep("anything", (floats(1, 2), (seven,))).read()[0] == (7,)
    error = error_of(relax.keep, "anything", (np.zeros((2, 2), "int8"), ()))
    assert error.line == line_of(RELAX, "match_cast") and "but got Tensor[(2, 2), int8]" in error.message


def test_an_assertion_is_worded_without_python(relax):
    errors = [error_of(relax.keep, "positive", np.int8(x), floats(1, 2)) for x in (0, -1, -5)]
    assert [error.line - line_of(RELAX, "assert_op") for error in errors] == [0, 1, 2]
    causes = [error.message.partition(": ")[2] for error in errors]
    assert causes == ["Assertion Failed", "-1, -1", "{-5} beside Tensor[(2), float32], 100%s"]
    assert relax.keep("positive", np.int8(3), floats(1, 2)).read() == 3


def test_a_kernel_overwrites_its_argument_as_on_vm():
    library = CLibrary(IN_PLACE)
    x = library.value(floats(1, 2))
    assert (library(x).tolist(), x.read().tolist()) == ([4, 6], [2, 3])


def test_threads_share_values_and_two_libraries_share_a_process(relay, relax):
    shared, large = relay.keep("upto", 1000), relay.value(np.ones(400_000, "float32"))

    def work(number):
        longer = relay.value(ADT("Cons", (number, shared)))
        swapped = relax.keep("anything", (floats(1, 2), number)).read()[0]
        return int(relay.keep("count", longer).read() + relay.keep("sum", large, large).read().sum() + swapped)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(120))) == [801_001 + number for number in range(120)]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_child_of_a_fork_can_call(relay):
    large = relay.value(np.ones(400_000, "float32"))
    relay.keep("sum", large, large)
    if not (child := os.fork()):
        try:
            os._exit(int(relay.keep("sum", large, large).read()[-1]))
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
