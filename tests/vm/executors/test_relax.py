"""The Relax language, on every executor."""

import sys

import batonvm
import numpy as np
import pytest
from batonvm import Shape
from batonvm.ir.expr import Call, tail_binding
from batonvm.vm.boundary.host import HOST_FUNCTIONS
from batonvm.vm.bytecode import instructions
from support import after, failure, floats, function, line_of, run, script


def test_one_compilation_serves_every_size(executor):
    text = script("""
        def main(x: R.Tensor(("n", 2), "float32"), size: R.Shape(["a", "n + 1"])):
            n, a = T.int64(), T.int64()
            flat = R.reshape(x + x, (n * 2,))
            return flat, R.shape([a * n, n // 2]), R.prim_value(n % 2 == 0), R.zeros((a, T.min(n, 1)), "int8")""")
    main = function(text, executor)
    for n in (0, 1, 4):
        flat, shape, is_even, zeros = main(np.ones((n, 2), "float32"), Shape([3, n + 1]))
        assert (flat.tolist(), zeros.shape) == ([2] * 2 * n, (3, min(n, 1)))
        assert (type(shape), shape, is_even) == (Shape, (3 * n, n // 2), n % 2 == 0)
    error = failure(main, np.ones((2, 2), "float32"), Shape([3, 5]))
    assert (error.message, error.line) == ("dimension 1 of parameter `size` must be n + 1 = 3, but it is 5", 4)


def test_a_parameter_may_use_a_symbol_that_a_later_one_defines(executor):
    text = script('def main(x: R.Tensor(("n * 2",), "float32"), k: R.Prim(value="n")): return R.prim_value(n - 1)')
    assert run(text, floats(1, 2, 3, 4), 2, executor=executor) == "1"
    assert "n * 2 = 6" in failure(function(text, executor), floats(1, 2), 3).message
    assert "parameter `k`" in failure(function(text, executor), floats(1, 2), np.array(1)).message


CASTS = script("""
    def main(value: R.Any):
        n = T.int64()
        pair = R.match_cast(value, R.Tuple(R.Tensor((n, n), "int32"), R.Shape([n]), R.Prim("float64")))
        return R.shape([n]), pair[2]""")
SQUARE = np.zeros((2, 2), "int32")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (SQUARE, 'expected R.Tuple(R.Any, R.Any, R.Any), but got R.Tensor((2, 2), dtype="int32")'),
        ((1, 2), "expected R.Tuple(R.Any, R.Any, R.Any), but got R.Tuple(R.Any, R.Any)"),
        ("text", "expected R.Tuple(R.Any, R.Any, R.Any), but got a string or None"),
        ((np.int32(1), Shape([2]), 0.5), 'expected R.Tensor(dtype="int32", ndim=2), but got R.Tensor((), dtype="int32")'),
        ((SQUARE.astype("int8"), Shape([2]), 0.5), 'expected R.Tensor(dtype="int32", ndim=2), but got R.Tensor((2, 2), dtype="int8")'),
        ((SQUARE, (2,), 0.5), "expected R.Shape(ndim=1), but got R.Tuple(R.Any)"),
        ((SQUARE, Shape([2]), 1), 'expected R.Prim("float64"), but got R.Prim("int64")'),
        ((SQUARE[:1], Shape([1]), 0.5), "dimension 1 of field 0 of `value` must be n = 1, but it is 2"),
        ((SQUARE, Shape([3]), 0.5), "dimension 0 of field 1 of `value` must be n = 2, but it is 3"),
    ],
)  # fmt: skip
def test_a_cast_checks_every_part(executor, value, message):
    main = function(CASTS, executor)
    error = failure(main, value)
    assert (error.message, error.line) == (message, line_of(CASTS, "match_cast"))
    assert main((SQUARE, Shape([2]), 0.5)) == (Shape([2]), 0.5)


def test_unused_casts_and_annotations_are_checked(executor):
    text = script("""
        def main(x: R.Tensor(ndim=1, dtype="float32")) -> R.Tensor((2,), "float32"):
            n = T.int64()
            _ = R.match_cast(x, R.Tensor((n,), "float32"))
            _ = R.match_cast(x, R.Tensor((n // 2 * 2,), "float32"))
            few: R.Tensor((2,), "float32") = R.unique(x)
            return x""")
    main = function(text, executor)
    assert main(floats(1, 2)).tolist() == [1, 2]
    lines = [failure(main, x).line for x in (floats(1), floats(1, 1), floats(1, 1, 2, 2))]
    assert lines == [line_of(text, piece) for piece in ("n // 2", "few", "return x")]


def test_a_wrong_result_annotation_fails_only_when_it_runs(executor):
    main = function(script('def main(x: R.Tensor((2,), "float32")) -> R.Tensor((), "int32"): return x'), executor)
    assert "but got R.Tensor((2,)" in failure(main, floats(1, 2)).message


def test_branches_may_differ_in_type(executor):
    text = script("""
        def main(mode: R.Tensor((), "int8"), x: R.Tensor((2,), "float32")):
            if mode:
                y = R.sum(x)
            elif R.prim_value(False):
                y = R.shape_of(x)
            else:
                y = (x, R.prim_value(1.5), R.str("a"))
            return y""")
    assert run(text, 3, floats(1, 2), executor=executor) == "3.0"
    assert run(text, 0, floats(1, 2), executor=executor) == "([1.0, 2.0], 1.5, 'a')"


OPEN = script(
    "def twice(x: R.Tensor) -> R.Tensor: return R.add(x, x)",
    "def main(x: R.Tensor, y: R.Tensor): return R.multiply(Module.twice(x), twice(y)), R.shape_of(x)",
)


def test_unknown_ranks_and_dtypes_run(executor):
    main = function(OPEN, executor)
    for x in (np.int8(3), floats(1, 2), np.arange(6).reshape(1, 2, 3)):
        product, shape = main(x, x)
        assert (product.dtype, product.tolist(), shape) == (x.dtype, (4 * x * x).tolist(), x.shape)
    assert failure(main, floats(1), np.int8(1)).line == line_of(OPEN, "multiply")


def test_an_open_function_is_specialised_and_runs_no_python():
    main = function(OPEN)
    main(floats(1), floats(2))
    executor, _ = main.executor.specialised("main", [floats(1, 2), floats(3, 4)])
    assert not any(isinstance(each, instructions.CallHost) for each in executor.program.instructions())
    assert len(main.executor._variants["main"].kept) == 1


def test_an_open_operator_may_need_static_sizes(executor):
    main = function(script("def main(x: R.Tensor): return R.squeeze(x)"), executor)
    for shape, squeezed in [((1, 2), (2,)), ((3, 1), (3,)), ((3, 2), (3, 2))]:
        assert main(np.ones(shape)).shape == squeezed


def test_a_rank_that_depends_on_the_run(executor):
    text = script("""
        def main(n: R.Tensor((), "int32"), x: R.Tensor(dtype="float32")) -> R.Tensor(dtype="float32"):
            if n:
                y = R.expand_dims(Module.main(n - R.const(1), x), 0) * R.const(2.0)
            else:
                y = x
            return y""")
    assert run(text, 3, np.float32(1), executor=executor) == "[[[8.0]]]"


CLOSURES = script(
    'def scale(x: R.Tensor((), "int32"), k: R.Tensor((), "int32")): return x * k',
    """
    def adder(x: R.Tensor(("n",), "float32")):
        n = T.int64()
        @R.function
        def add(y: R.Tensor((n,), "float32")):
            return x + y
        return add""",
    'def apply(f: R.Callable((R.Tensor(("k",), "float32"),), R.Tensor(("k",), "float32")), x: R.Tensor((2,), "float32")): return f(f(x))',
    'def make(k: R.Tensor((), "int32")): return R.make_closure(Module.scale, (k,))',
    'def invoke(f: R.Any, x: R.Any): return R.invoke_pure_closure(f, (x,), ty_args=R.Tensor((), "int32"))',
)


def test_closures_keep_their_sizes_and_check_their_arguments(executor):
    functions = batonvm.create_executor(batonvm.parse(CLOSURES), executor)
    add = functions["adder"](floats(1, 2))
    assert add(floats(10, 20)).tolist() == [11, 22]
    assert functions["apply"](add, floats(0, 0)).tolist() == [2, 4]
    assert "must be n = 2" in failure(add, floats(1)).message
    triple = functions["make"](3)
    assert functions["invoke"](triple, np.int32(5)) == 15
    assert "but got R.Prim" in failure(functions["invoke"], triple, 5).message
    assert "expected R.Callable" in failure(functions["invoke"], np.int32(1), 5).message
    assert 'expected R.Tensor((), dtype="int32")' in failure(functions["invoke"], add, floats(1, 1)).message


def test_a_local_loop_takes_no_stack(executor):
    text = script("""
        def main(limit: R.Tensor((), "int64"), x: R.Tensor(("n",), "float32")):
            @R.function
            def loop(i: R.Tensor((), "int64"), y: R.Tensor(("n",), "float32")) -> R.Tensor(("n",), "float32"):
                if i < limit:
                    out = loop(i + R.const(1, "int64"), y)
                else:
                    out = y + R.astype(i, "float32")
                return out
            return loop(R.const(0, "int64"), x)""")
    program = function(text).executor.program
    assert all(each.dst is None for each in program.instructions() if isinstance(each, instructions.Call))
    assert run(text, 1000, floats(1), executor=executor) == "[1001.0]"


REPORTS = script("""
    @R.function(pure=False)
    def main(x: R.Tensor((2,), "int32"), ok: R.Prim("bool")):
        R.print(x, R.shape_of(x), format="\\x1b{} of {}")
        R.assert_op(ok, x, format="bad: {}")
        R.print((x, ok))
        return x""")


def test_print_and_assert_run_in_order(executor, capsys):
    main = function(REPORTS, executor)
    main([1, 2], True)
    assert capsys.readouterr().out == "\\x1b[1 2] of Shape([2])\n([1 2], True)\n"
    error = failure(main, [3, 4], False)
    assert (error.message, error.line) == ("bad: [3 4]", line_of(REPORTS, "assert_op"))
    assert capsys.readouterr().out.count("\n") == 1


def test_no_python_runs_for_an_assertion_that_holds():
    text = script('@R.function(pure=False)\ndef main(ok: R.Tensor((), "bool")):\n    R.assert_op(ok)\n    return ok')
    main, entered = function(text), []
    sys.setprofile(lambda frame, event, _: entered.append(frame.f_code.co_name))
    main(True)
    sys.setprofile(None)
    assert "_answer" not in entered
    assert failure(main, False).message == "Assertion Failed"


def test_registered_functions(executor, monkeypatch):
    monkeypatch.setitem(HOST_FUNCTIONS, "reverse", lambda x, text: x[::-1] if text == "yes" else None)
    monkeypatch.setitem(HOST_FUNCTIONS, "negate", lambda x, out: np.negative(x, out=out))
    text = script("""
        def main(x: R.Tensor(("n",), "float32"), text: R.Any):
            y = R.call_pure_packed("reverse", x + x, text, ty_args=R.Tensor(("n",), "float32"))
            return R.call_dps_packed("negate", (y,), R.Tensor(("n",), "float32")) + y * y""")
    x = np.arange(10_000, dtype="float32") % 7
    np.testing.assert_array_equal(function(text, executor)(x, "yes"), (4 * x * x - 2 * x)[::-1])
    assert "the result of `reverse`" in failure(function(text, executor), x, "no").message
    monkeypatch.delitem(HOST_FUNCTIONS, "negate")
    assert failure(function(text, executor), x, "yes").line == line_of(text, "negate")


def test_compare_makes_up_sizes_shapes_and_numbers():
    text = script("""
        def main(x: R.Tensor(("n", "n + 1"), "float32"), s: R.Shape(["n"]), k: R.Prim("int64"), y: R.Tensor):
            return R.sum(x), R.shape_to_tensor(s), k, R.exp(y)""")
    assert str(batonvm.compare(batonvm.parse(text))) == "debug and vm agree on random inputs (seed 0)"


def test_weights_give_symbols_their_values(executor):
    text = script(
        'def main(x: R.Tensor(("k * 2",), "float32"), w: R.Tensor(("k",), "float32")): return x * R.tile(w, 2)'
    )
    module = batonvm.parse(text, {"w": floats(1, 2)})
    assert "R.Tensor((4,)" in module.astext()
    assert batonvm.create_executor(module, executor)["main"](floats(1, 1, 2, 2)).tolist() == [1, 2, 2, 4]
    with pytest.raises(batonvm.CompileError, match="`w` in params must be"):
        batonvm.parse(text, {"w": np.zeros((2, 2), "float32")})


def test_branches_may_give_functions_of_different_types(executor):
    text = script(
        'def square(x: R.Tensor((2,), "float32")): return x * x',
        'def repeat(x: R.Tensor(("m",), "float32")): return R.concat((x, x))',
        """
        def main(repeats: R.Prim("bool"), x: R.Tensor(("n",), "float32")):
            if repeats:
                f = Module.repeat
            else:
                f = Module.square
            return f(x)""",
    )
    main = function(text, executor)
    assert [main(True, floats(3)).tolist(), main(False, floats(2, 3)).tolist()] == [[3, 3], [4, 9]]
    assert "must be 2, but it is 1" in failure(main, False, floats(3)).message


def test_a_branch_may_end_with_a_call_for_its_effect(executor, capsys):
    text = script("""
        @R.function(pure=False)
        def main(c: R.Prim("bool")):
            if c:
                R.print(format="yes")
            else:
                R.assert_op(c, format="no")
            return c""")
    assert batonvm.parse(batonvm.parse(text).astext()) == batonvm.parse(text)
    main = function(text, executor)
    assert (main(True), capsys.readouterr().out) == (True, "yes\n")
    assert failure(main, False).line == line_of(text, "assert_op")


def test_a_wrong_result_type_fails_beside_an_open_parameter(executor):
    text = script('def main(x: R.Tensor, y: R.Tensor((2,), "float32")) -> R.Tensor((2, 2), "float32"): return y')
    error = failure(function(text, executor), floats(1), floats(1, 2))
    assert (error.line, 'but got R.Tensor((2,), dtype="float32")' in error.message) == (4, True)


COUNTDOWN = script("""
    def main(x: R.Any, k: R.Tensor((), "int32")) -> R.Tensor((2,), "float32"):
        if k > R.const(0):
            y = Module.main(x, k - R.const(1))
        else:
            y = x
        return y""")


def test_a_result_is_checked_in_the_branch_that_needs_it(executor):
    main = function(COUNTDOWN, executor)
    error = failure(main, floats(1), 3)
    assert (error.message, error.line) == ("dimension 0 of the result must be 2, but it is 1", 9)
    assert main(floats(1, 2), 3).tolist() == [1, 2]


def test_a_check_in_another_branch_leaves_a_tail_call():
    choice = tail_binding(after("lower_relax", COUNTDOWN).functions["main"].body).value
    assert isinstance(tail_binding(choice.then).value, Call)


def test_one_name_may_take_all_of_a_grids_variables(executor):
    text = script(
        """
        @T.prim_func
        def turn(A: T.Buffer((1, 2), "float32"), B: T.Buffer((2, 1), "float32")):
            for iters in T.grid(*A.shape):
                with T.block("turn"):
                    i, j = T.axis.remap("SS", iters)
                    B[j, i] = A[iters]""",
        'def main(x: R.Tensor((1, 2), "float32")): return R.call_tir(Module.turn, x, R.Tensor((2, 1), "float32"))',
    )
    assert run(text, floats([3, 4]), executor=executor) == "[[3.0], [4.0]]"


@pytest.mark.parametrize(("sizes", "shape"), [("-1, n", (4, 3)), ("0, n - 1, -1", (3, 2, 2)), ("0, n + 1", (3, 4))])
def test_the_codes_of_a_reshape_read_back_once_its_shape_is_computed(executor, sizes, shape):
    text = script(f"""
        def main(x: R.Tensor(("n", 4), "float32")):
            n = T.int64()
            return R.reshape(x, [{sizes}])""")
    assert not any(keyword in batonvm.parse(text).astext() for keyword in ("inferred", "copied"))
    lowered = batonvm.Module(after("lower_relax", text)).astext()
    assert function(lowered, executor)(np.ones((3, 4), "float32")).shape == shape


def test_a_code_of_a_reshape_must_have_an_axis():
    with pytest.raises(batonvm.CompileError, match="not all axes"):
        batonvm.parse(script('def main(x: R.Tensor((4,), "float32")): return R.reshape(x, [2, 2], inferred=[2])'))


def test_what_a_symbol_names_in_one_branch_proves_nothing_in_the_other(executor):
    text = script("""
        def main(c: R.Tensor((), "bool"), x: R.Tensor(("a",), "float32"), y: R.Tensor(("b",), "float32"), z: R.Tensor(ndim=1)):
            a, b, s = T.int64(), T.int64(), T.int64()
            if c:
                _ = R.match_cast(R.shape([T.Select(a == 1, b, a)]), R.Shape([s]))
                result = x
            else:
                _ = R.match_cast(z, R.Tensor((s,)))
                total = x + y
                result = R.match_cast(total, R.Tensor((s,), "float32"))
            return result""")
    assert "must be" in failure(function(text, executor), False, floats(1), floats(1, 2), floats(1, 2, 3)).message
