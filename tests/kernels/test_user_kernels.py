"""What a `T.prim_func` means, interpreted and compiled, and what is refused."""

import math
from textwrap import dedent, indent

import batonvm
import ml_dtypes
import numpy as np
import pytest
from batonvm.frontend.relax.kernel_operations import BINARY_FUNCTIONS, UNARY_FUNCTIONS
from batonvm.frontend.relax.kernel_printer import kernel_lines
from batonvm.ir.dtypes import FLOATS, INTEGERS, is_float
from user_kernels import Compiled, interpreted, lowered, read

HEAD = """@T.prim_func(s_tir=True)
def f(a: T.handle, X: T.Buffer((4,), "int32"), p: T.int64, Out: T.Buffer(4, "float64")):
    n = T.int64()
    A = T.match_buffer(a, (n,))
"""


def source(body):
    """The body starts on line 5."""
    return HEAD + indent(dedent(body).strip("\n"), "    ")


def outcome(text, *args):
    """The fault and the arguments afterwards, which printing, reading back and compiling must not change."""
    kernel = read(text)
    assert read("\n".join(kernel_lines("f", kernel))).structure == kernel.structure
    expected, found = [array.copy() for array in args], [array.copy() for array in args]
    fault = interpreted(kernel, expected)
    assert Compiled(kernel)(found) == fault
    for one, other in list(zip(expected, found, strict=True))[: -1 if fault else None]:
        if is_float(one):
            limits, wide = ml_dtypes.finfo(one.dtype), (one.astype("float64"), other.astype("float64"))
            np.testing.assert_allclose(*wide, rtol=8 * float(limits.eps), atol=float(limits.tiny))
        else:
            np.testing.assert_array_equal(one, other)
    return fault, expected


def usual_outcome(body):
    args = np.array([0.5, 1.5, -2.5], "float32"), np.array([7, -7, 2, 0], "int32"), np.array(2), np.zeros(4)
    return outcome(source(body), *args)


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        ("X[1] // X[2], X[1] % X[2], T.Div(X[1], X[2]), T.truncmod(X[1], X[2])", [-4, 1, -3, -1]),
        ("T.ceildiv(X[0], 2), X[1] >> 1, X[0] << p, ~X[0] ^ 1 | 16 & X[1]", [4, -4, 28, -7]),
        ("T.uint8(200) + 100, T.uint8(200) + T.uint8(100), X[1] + T.uint32(0), X[0] * 0.5", [300, 44, 2**32 - 7, 3.5]),
        ("0.1, T.float32(0.1), T.float64(1) * 0.1, A[0] + 1e-9", [0.1, float(np.float32(0.1)), 0.1, 0.5]),
        ("T.round(A[0]), T.round(A[2]), A[2].astype('int8'), T.Cast('uint8', A[1] * 1e9)", [0, -2, -2, 255]),
        ("T.min_value('float16'), T.max_value('int8'), T.abs(X[1]), T.clz(X[0])", [-65504, 127, 7, 29]),
        ("p < n and A[p] < 0, n < p and A[9] > 0, p < n or A[9] > 0, not 0 < p < 2", [1, 0, 1, 1]),
        ("T.if_then_else(p > 5, A[9], 1), T.Select(p > 5, 1, A[0]), A.shape[0], len(X.shape)", [1, 0.5, 3, 1]),
        (
            "T.reinterpret('int32', A[0]), T.float32('-inf'), T.isnan(A[0]), T.sigmoid(X[3])",
            [63 << 24, -np.inf, 0, 0.5],
        ),
        (
            "T.uint64(18446744073709551615), 1 / T.float32(-0.0), A[X[3].astype('uint8')], 7 / 2",
            [2**64, -np.inf, 0.5, 3.5],
        ),
    ],
)
def test_expressions(items, expected):
    fault, args = usual_outcome(f"Out[0], Out[1], Out[2], Out[3] = {items}")
    assert (fault, args[-1].tolist()) == (None, expected)


TOUR = """
    "A docstring."
    T.func_attr({"tir.noalias": T.bool(True), "list": [1, "two"]})
    S = T.alloc_buffer((), "int32")
    for i, j in T.grid(2, T.int64(3)):
        with T.block("sum"):
            vi = T.axis.spatial(2, i)
            vk = T.axis.reduce((1, 4), j + 1)
            T.where(j < 2)
            T.reads(X[0:4])
            with T.init():
                Out[vi] = T.float64(100)
            Out[vi] += X[vk] * (vi + 1)
    for i in T.parallel(1, n):
        T.attr({"pragma_scope": "seq"})
        with T.sblock():
            v = T.axis.remap("R", [i])
            w: T.let[T.int32] = T.Cast("int32", A[v])
            S[()] = S[()] + T.max(w, -9)
    k = 0
    while k < 3:
        if k == 0:
            T.evaluate(0)
        elif not k % 2:
            Out[2] = S[()]
        else:
            assert p > 0, "p {must} be positive"
        k += 1
    for i in range(3, -1, -p):
        Out[3] = Out[3] * 10 + i
"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (TOUR, [95, 90, -1, 31]),
        ("a, b = X[0], X[1]\nX[0] = 0\na, b = b, a\nOut[0] = a\nOut[1] = b", [-7, 7, 0, 0]),
        ("for i in T.unroll(4):\n S = T.decl_buffer((p,), 'int8')\n S[1] += 1\n Out[i] = S[1]", [1, 1, 1, 1]),
        ("S = T.alloc_buffer((X[2],))\nX[2] = 0\nOut[0] = S.shape[0] + S[1]", [2, 0, 0, 0]),
        ("for k in range(p, 4):\n with T.block():\n  v = T.axis.remap('R', [k])\n  Out[0] += v\n"
         "  with T.init():\n   Out[0] = 10", [15, 0, 0, 0]),
    ],
)  # fmt: skip
def test_statements(body, expected):
    fault, args = usual_outcome(body)
    assert (fault, args[-1].tolist()) == (None, expected)


@pytest.mark.parametrize(
    ("body", "message", "line"),
    [
        ("for i in range(4):\n A[i] = i", "the index 3 is out of bounds for axis 0 of `A`, whose size is 3", 6),
        ("Out[0] = (1 +\n X[-1])", "the index -1 is out of bounds for axis 0 of `X`, whose size is 4", 6),
        ("for i in range(4):\n X[i] = 14 // X[i]", "integer division by zero", 6),
        ("assert p > n, 'p {} n'", "p {} n", 5),
        ("for i in range(0, 4, X[3]):\n pass", "the step of a loop cannot be 0", 5),
        ("S = T.alloc_buffer((p - n, 2))", "the shape (-1, 2) has a negative size", 5),
        ("S = T.alloc_buffer((2**32, 2**32))", "a tensor of shape (4294967296, 4294967296) is too large", 5),
    ],
)
def test_faults(body, message, line):
    assert usual_outcome(body)[0] == (message, line)


def test_a_size_that_differs_from_the_signature_is_the_fault_of_the_call():
    text = """
        @T.prim_func
        def f(A: T.Buffer(("n * 2",)), Out: T.Buffer(("n",))):
            pass"""
    fault, _ = outcome(text, np.zeros(5, "float32"), np.zeros(2, "float32"))
    assert fault == ("the kernel's `A` must have the shape (4), but it has (5)", 0)


def test_round_takes_halves_away_from_zero_in_the_older_dialect():
    text = "@T.prim_func\ndef f(A: T.Buffer(4)):\n for i in range(4):\n  A[i] = T.round(A[i])"
    assert outcome(text, np.array([0.5, -2.5, 0.49999997, 8388609], "float32"))[1][0].tolist() == [1, -3, 0, 8388609]


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS])
def test_the_interpreter_and_the_compiler_agree_on_extreme_values(dtype):
    forms = ["a + b", "a - b", "a * b", "-a", "T.min(a, b)", "T.max(a, b)", "T.abs(a)", "a < b", "a != b"]
    forms += [f"a.astype('{other}')" for other in ("bool", "uint8", "int64", "float16", "float32")]
    if dtype in FLOATS:
        values = [0.0, -0.0, 0.5, -1.5, 3.0, 300.0, math.inf, -math.inf, math.nan]
        forms += [f"T.{name}(a)" for name in (*UNARY_FUNCTIONS, "floor", "nearbyint", "rsqrt", "isinf")]
        forms += [f"T.{name}(a, b)" for name in ("fmod", "Div", *BINARY_FUNCTIONS) if name != "nextafter"]
    else:
        values = [0, 1, 7, -1, -7, np.iinfo(dtype).min, np.iinfo(dtype).max // 2, np.iinfo(dtype).max // 2 + 1]
        forms += ["a << b", "a >> b", "~a", "T.popcount(a)", "T.clz(a)"]
        forms += [f"T.{name}(a, b) if b != 0 else a" for name in ("Div", "Mod", "FloorDiv", "FloorMod")]
    count, array = len(values), np.array(values).astype(dtype)
    text = f"""
@T.prim_func
def f(A: T.Buffer({count}, "{dtype}"), Out: T.Buffer(({count}, {count}, {len(forms)}), "{dtype}")):
    for i, j in T.grid({count}, {count}):
        a, b = A[i], A[j]
""" + "".join(f"        Out[i, j, {n}] = {form}\n" for n, form in enumerate(forms))
    fault, (_, out) = outcome(text, array, np.zeros((count, count, len(forms)), dtype))
    assert fault is None
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(out[:, :, 2], np.multiply.outer(array, array))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("for i in T.thread_binding(4, thread='threadIdx.x'): pass", "`T.thread_binding` cannot be run: threads"),
        ("S = T.alloc_buffer((4,), scope='shared')", "the scope `shared`"),
        ("S = T.alloc_buffer((4,), 'float32x4')", "vector lanes"),
        ("A[0:2] = T.Broadcast(1.0, 2)", "vector lanes"),
        ("S = T.decl_buffer((4,), data=A.data)", "pointers"),
        ("T.call_extern('int32', 'system', 0)", "`T.call_extern` cannot be run"),
        ("A[0] = T.expp(1.0)", "`T.expp` is not supported"),
        ("A[0] = __import__('os').getpid()", "`__import__` is not defined"),
        ("A[0] = X[0] / 2", "ambiguous"),
        ("A[0, 0] = 1", "`A` has rank 1"),
        ("A[A[0]] = 1", "an index must be an integer"),
        ("m = T.int64(); A[m] = 1", "do not give `m` a value"),
        ("while p > 0: p = p - 1", "`p` cannot be changed"),
        ("for i in range(4): break", "`break`"),
        ("T.attr(0, 'virtual_thread', 2)", "`virtual_thread`"),
        ("with T.init(): pass", "inside a block"),
        ("A[0] = 9**9**9", "too large"),
        (f"A[0] = {'T.isnan(' * 40}A[0]{')' * 40}", "too large"),
    ],
)
def test_refusals(line, words):
    with pytest.raises(batonvm.CompileError) as caught:
        read(source(line))
    assert words in caught.value.message
    assert caught.value.line == 5


@pytest.mark.parametrize("length", [2, 5])
def test_a_deletion_gives_a_kernel_or_a_located_error(length):
    text, survivors = source(TOUR), 0
    for start in range(text.index("("), len(text), length):
        try:
            kernel = read(text[:start] + text[start + length :])
        except batonvm.CompileError as error:
            assert error.line
        else:
            survivors += 1
            if survivors % 8 == 0:
                lowered(kernel)
                assert read("\n".join(kernel_lines("f", kernel))).structure == kernel.structure
    assert survivors


def test_a_test_for_nan_is_printed_as_tvm_needs_it():
    assert "T.isnan(A[p])" in kernel_lines("f", read(source("Out[0] = T.isnan(A[p])")))[-1]


def test_the_structure_ignores_only_names_and_places():
    first, renamed = read(source("Out[0] = A[p] + 0.0")), read(source("\n\nOut[0] = A[p] + 0.0").replace("A", "B"))
    assert first.structure == renamed.structure
    assert first.structure != read(source("Out[0] = A[p] + -0.0")).structure
    assert first.structure != read(source("Out[0] = A[n] + 0.0")).structure
    assert (first.param_names, first.written) == (("A", "X", "p", "Out"), {3})


def test_the_types_of_the_parameters_share_their_symbols():
    kernel = read("""
        @T.prim_func
        def f(A: T.Buffer((k, "n"), "int8"), k: T.int32, B: T.Buffer(("(n + k) * 2", k << 1))):
            pass""")
    first, scalar, second = kernel.param_types
    assert first.shape[0] is scalar.value
    assert second.shape == (2 * first.shape[1] + 2 * scalar.value, None)
