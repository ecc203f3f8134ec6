"""`call_tir_inplace` really overwrites, and nothing else does."""

import batonvm
import numpy as np
import pytest
from support import floats, function, run, script

DOUBLE = """
    @T.prim_func
    def double(a: T.handle):
        n = T.int64()
        A = T.match_buffer(a, (n,))
        for i in range(n):
            A[i] = A[i] * 2.0"""
BUMP = """
    @T.prim_func
    def bump(A: T.Buffer((), "int32")):
        A[()] = A[()] + 1"""


def doubled(name):
    return f'R.call_tir_inplace(Module.double, {name}, 0, R.Tensor((2,), "float32"))'


def program(*statements, params='x: R.Tensor((2,), "float32")'):
    return script(DOUBLE, BUMP, "\n    ".join([f"def main({params}):", *statements]))


def test_a_variable_may_hold_the_arguments(executor):
    x = floats(1, 2)
    assert run(program("args = (x,)", f"return {doubled('args')}"), x, executor=executor) == "[2.0, 4.0]"
    assert x.tolist() == [2, 4]


def test_a_write_shows_through_names_but_not_through_results(executor):
    text = program(
        "y = x + x",
        "same, twin, early, view = (y,), x + x, R.negative(y), R.reshape(y, (2,))",
        f"z = {doubled('y')}",
        "return same[0], twin, early + z, view",
    )
    assert run(text, floats(1, 2), executor=executor) == "([4.0, 8.0], [2.0, 4.0], [2.0, 4.0], [2.0, 4.0])"


def test_a_write_in_a_callee_is_not_moved_past(executor):
    text = script(
        DOUBLE,
        f'def write(x: R.Tensor((2,), "float32")): return {doubled("x")}',
        'def main(x: R.Tensor((2,), "float32")):\n    before = R.negative(x)\n    return before + Module.write(x)',
    )
    assert run(text, floats(1, 2), executor=executor) == "[1.0, 2.0]"


def test_constants_and_read_only_arrays_are_copied_first(executor):
    text = program(
        "c, ones = R.const([1.0, 2.0]), R.ones((2,), 'float32')", f"y = {doubled('c')}, {doubled('ones')}, {doubled('x')}",
        "return y[0], y[2], c, ones, x",
    )  # fmt: skip
    main, x = function(text, executor), floats(3, 4)
    x.flags.writeable = False
    for _ in range(2):
        assert [each.tolist() for each in main(x)] == [[2, 4], [6, 8], [1, 2], [2, 2], [3, 4]]


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_a_strided_argument_is_written(executor, dtype):
    whole = np.arange(4, dtype=dtype)
    function(program(f"return {doubled('x')}"), executor)(whole[1::2])
    assert whole.tolist() == [0, 2, 2, 6]


def test_a_kernel_sees_its_own_write_through_another_scalar_parameter(executor):
    kernel = """
        @T.prim_func
        def twice(A: T.Buffer((), "int32"), B: T.Buffer((), "int32")):
            A[()] = A[()] + B[()]
            A[()] = A[()] + B[()]"""
    call = 'R.call_tir_inplace(Module.twice, ({}, {}), 0, R.Tensor((), "int32"))'.format
    main = f"""
        def main(x: R.Tensor((), "int32")):
            y, z, c = x + x, x + x, R.const(5)
            return {call("y", "y")}, {call("z", "c")}, {call("c", "c")}, {call("x", "x")}"""
    assert run(script(kernel, main), np.array(1, "int32"), executor=executor) == "(8, 12, 15, 4)"


def test_a_scalar_is_written(executor):
    bump = 'R.call_tir_inplace(Module.bump, {}, 0, R.Tensor((), "int32"))'.format
    text = program(
        "y, c = x + x, R.const(7)",
        "held = R.match_cast((y,), R.Any)",
        f"done = {bump('x')}, {bump('y')}, {bump('y')}, {bump('c')}",
        "return x + y, held, c, done[3]",
        params='x: R.Tensor((), "int32")',
    )
    x = np.array(1, "int32")
    assert run(text, x, executor=executor) == "(6, (4,), 7, 8)"
    assert x == 2


def test_a_plain_call_never_writes_its_arguments(executor):
    scribble = """
        @T.prim_func
        def scribble(A: T.Buffer((2,)), B: T.Buffer((2,))):
            A[0] = 5.0
            B[1] = A[0] + A[1]"""
    text = script(
        scribble,
        'def main(x: R.Tensor((2,), "float32")): return R.call_dps_packed("scribble", x, R.Tensor((2,), "float32")), x',
    )
    assert run(text, floats(1, 2), executor=executor) == "([0.0, 7.0], [1.0, 2.0])"


def test_a_direct_call_writes(executor):
    text = script(
        DOUBLE, '@R.function(pure=False)\ndef main(x: R.Tensor((2,), "float32")):\n    Module.double(x)\n    return x'
    )
    assert run(text, floats(1, 2), executor=executor) == "[2.0, 4.0]"


def test_compare_gives_each_executor_its_own_arguments():
    x = floats(1, 2)
    assert batonvm.compare(batonvm.parse(program(f"return {doubled('x')}")), x)
    assert x.tolist() == [1, 2]


def test_a_write_never_reaches_a_shape_or_a_primitive_value(executor):
    text = program(
        'a = R.call_tir_inplace(Module.bump, shape[0], 0, R.Tensor((), "int64"))',
        'b = R.call_tir_inplace(Module.bump, number[0], 0, R.Tensor((), "int64"))',
        'return a, b, shape, number, R.zeros(R.shape(["n"]), "int8")',
        params='shape: R.Shape(["n"]), number: R.Prim("int64")',
    ).replace("int32", "int64")
    assert run(text, batonvm.Shape([2]), 7, executor=executor) == "(3, 8, Shape([2]), 7, [0, 0])"


@pytest.mark.parametrize("other", ["R.Tensor((), 'int32')", "R.Any"])
def test_an_overwritten_argument_comes_back_as_itself(executor, other):
    x = floats(1, 2)
    main = function(program(f"return {doubled('x')}", params=f'x: R.Tensor((2,), "float32"), y: {other}'), executor)
    assert main(x, 1) is x
