"""Checks and zeroing are left out where they are needless, and nowhere else."""

from random import Random

import numpy as np
import pytest
from batonvm.frontend.relax.kernel_printer import kernel_lines
from batonvm.ir import loops
from batonvm.kernels import jit
from batonvm.kernels.codegen import scheduled, write_kernel
from batonvm.vm.bytecode.program import Program
from batonvm.vm.llvm.native_module import NativeModule
from hypothesis import given, settings
from hypothesis import strategies as st
from user_kernels import Compiled, interpreted, lowered, read

HEAD = """@T.prim_func
def f(a: T.handle, x: T.handle, p: T.int64, q: T.int8, out: T.handle):
    n, m = T.int64(), T.int32()
    A = T.match_buffer(a, (n,), "int32")
    X = T.match_buffer(x, (m, 4), "int32")
    Out = T.match_buffer(out, (n, 4), "int32")
"""


def kernel_of(body):
    return read(HEAD + "".join(f"    {line}\n" for line in body.split("\n")))


def checks_in(*statements):
    return [node for node in loops.walk(*statements) if isinstance(node, loops.InBounds | loops.Divisor)]


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(1, n - 1):\n A[i] = A[i - 1] + A[i + 1]",
        "for i in range(n):\n A[n - 1 - i] = T.if_then_else(1 <= i and i < 5, A[i - 1], 0)",
        "for i, j in T.grid((n + 7) // 8, 8):\n with T.block():\n  T.where(i * 8 + j < n)\n  A[i * 8 + j] = 1",
        "for i in range(n * 4):\n Out[i // 4, i % 4] = 1",
        "for i in range(m):\n X[i, T.max(T.min(X[i, 0], 3), 0)] = X[i, X[i, 1] & 3]",
        "for i in range(n):\n for j in range(i):\n  A[j] = A[(j + p) % n] // (i + 1)",
        "for i in range(n - 1, -1, -2):\n A[i] = 1",
        "assert 0 <= p < n\nA[p] = 1",
    ],
)
def test_a_provable_access_has_no_check(body):
    assert not checks_in(*lowered(kernel_of(body)).body)


@pytest.mark.parametrize("index", ["i + p", "i * p + q", "i // p", "m - i"])
def test_a_check_that_depends_on_sizes_is_hoisted(index):
    choice = lowered(kernel_of(f"for i in range(m):\n A[{index}] = 1")).body[-1]
    assert not [check for check in checks_in(*choice.body) if isinstance(check, loops.InBounds)]
    assert checks_in(*choice.otherwise)


@pytest.mark.parametrize(
    ("body", "is_zeroed"),
    [
        ("for i, j in T.grid(n, 4):\n Out[i, j] = 1", False),
        ("for j, i, k in T.grid(2, n, 2):\n Out[i, j * 2 + k] = 1", False),
        ("for i, j in T.grid(n, 4):\n if A[i] > 0:\n  Out[i, j] = 1\n else:\n  Out[i, j] = 2", False),
        ("for i, j in T.grid(n, 4):\n if A[i] > 0:\n  Out[i, j] = 1", True),
        ("for i, j in T.grid(n, 4):\n Out[i, j] += 1", True),
        ("for i, j in T.grid(n, 3):\n Out[i, j] = 1", True),
        ("for i, j, k in T.grid(n, 4, m):\n Out[i, j] = 1", True),
        ("for i in range(4):\n Out[i, i] = 1", True),
    ],
)
def test_an_output_is_zeroed_unless_all_of_it_is_written(body, is_zeroed):
    (allocation,) = [each for each in lowered(kernel_of(body)).body if isinstance(each, loops.Allocate)]
    assert allocation.is_zeroed == is_zeroed


@pytest.mark.parametrize("size", ["1000000", "n", "m"])
@pytest.mark.parametrize("store", ["Out[i] = A[i] * 2 + B[i]", "A[i] = T.max(A[i], 0) * B[i]", "Out[i] = T.exp(A[i])"])
def test_an_elementwise_loop_is_vectorised_without_checks_or_zeroing(size, store):
    out = f"Out = T.match_buffer(out, ({size},))" if "Out" in store else f"C = T.match_buffer(out, ({size},))"
    kernel = lowered(
        read(f"""
        @T.prim_func
        def f(a: T.handle, b: T.handle, out: T.handle):
            n, m = T.int64(), T.int32()
            A = T.match_buffer(a, ({size},))
            B = T.match_buffer(b, ({size},))
            {out}
            for i in range({size}):
                {store}""")
    )
    native = NativeModule(Program(layouts=None))
    write_kernel(native.text, "kernel0", scheduled(kernel), native.message_number)
    unit = native.units()[0]
    text = str(jit.optimised(unit._replace(text=unit.text.replace("define internal {", "define {"))))
    assert " x float>" in text
    assert "memset" not in text
    assert not checks_in(*kernel.body)


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(n):\n A[T.Cast('int8', i)] = 1",
        "for i in range(m):\n A[T.Cast('int8', i) + q] = 1",
        "for i in range(m):\n X[i * 2**30 // 2**30, 0] = 1",
        "for i in range(m):\n A[i * 2**30 // 2**30] = 1",
        "for i in range(n):\n A[i * 2**62 // 2**62] = 1",
        "if 0 <= p and p + 1 < n:\n A[p] = 1",
        "for i in range(m):\n A[i + (p - 1) - p] = 1",
        "for i in range(m):\n A[i // (q - 2)] = 1",
    ],
)
def test_an_index_that_wraps_is_still_checked(body):
    kernel = kernel_of(body)
    tensors = np.zeros(200, "int32"), np.zeros((100, 4), "int32")
    args = [*tensors, np.array(2**63 - 1), np.array(100 if "+ q" in body else 1, "int8"), np.zeros((200, 4), "int32")]
    fault = interpreted(kernel, args)
    assert "is out of bounds" in fault[0]
    assert Compiled(kernel)(args) == fault


class RandomKernel:
    """Mostly accesses near the bounds, so that many are provable and a wrong proof is soon caught."""

    def __init__(self, random):
        self.random, self.names, self.count = random, [], 0

    def pick(self, *options):
        return self.random.choice(options)

    def integer(self, depth=2):
        if depth == 0 or self.random.random() < 0.35:
            return self.pick(*self.names * 4, "n", "m", "p", "q", "T.int32(1)", "T.int32(2)", "T.int32(3)")
        a, b, small = self.integer(depth - 1), self.integer(depth - 1), self.pick(1, 1, 2, 3, 4)
        return self.pick(
            *[f"({a} {sign} {small})" for sign in ("+", "-", "*", "//", "%", ">>", "&")],
            *[f"({a} {sign} {b})" for sign in ("+", "-", "*", "//", "%")],
            *[f"T.{name}({a}, {b})" for name in ("min", "max", "truncdiv", "truncmod")],
            f"T.max(T.min({a}, {self.pick('n - 1', 'n', 'm - 1', 3)}), 0)",
            f"T.Cast('{self.pick('int8', 'uint8', 'int32', 'uint64')}', {a} * {self.pick(1, 100, 2**31, 2**62)})",
            f"({a} * {(scale := self.pick(2**30, 2**62))} // {scale})",
            f"(T.Cast('int8', {a} + 125) - 125)",
            f"T.if_then_else({self.condition(depth - 1)}, {a}, {self.element(depth - 1)})",
            self.element(depth - 1),
        )

    def condition(self, depth=1):
        test = f"{self.integer(depth)} {self.pick('<', '<=', '>', '>=', '==', '!=')} {self.integer(0)}"
        guard = f"0 <= {self.integer(0)} {self.pick('<', '<', '<=')} {self.pick('n', 'm', 4)}"
        return self.pick(test, guard, f"not ({test})", f"({test} or {guard})", f"({guard} and {test})")

    def element(self, depth=1):
        first, second = self.integer(depth), self.pick(self.integer(depth), f"{self.integer(0)} % 4")
        return self.pick(f"A[{first}]", f"X[{first}, {second}]", f"Out[{first}, {second}]")

    def statement(self, depth):
        kind = self.pick("store", "store", "let", *["for", "for", "for", "if", "fill"] * (depth > 0))
        name = f"v{self.count}"
        self.count += 1
        if kind == "store":
            return [f"{self.element(self.pick(0, 1, 2))} = {self.pick(self.element(0), self.integer(1))} + 1"]
        if kind == "let":
            line = self.pick(f"{name} = {self.integer()}", f"{name} = {self.integer()}; assert {self.condition()}")
            self.names.append(name)
            return [line]
        if kind == "if":
            return [f"if {self.condition()}:", *self.body(depth), "else:", *self.body(depth)]
        if kind == "fill":
            extents = f"{self.pick('n', 'n', 'm')}, 2, {self.pick(2, 2, 1)}, {self.pick(1, 1, 'm')}"
            column = self.pick("j * 2 + k", "j * 2 + k", "j + k", "j + k * 2")
            return [
                f"for i, j, k, _ in T.grid({extents}):",
                f"    Out[i, {column}] = {self.pick('5', self.element(0))}",
            ]
        stop = self.pick("n", "n", "m", 4, "n - 1", "n + 1", f"T.min(T.Cast('int8', {self.integer(1)}), 6)")
        header = f"for {name} in range({self.pick(0, 0, 0, 1, -1)}, {stop}, {self.pick(1, 1, 1, 2)}):"
        if self.random.random() < 0.2:
            header = f"for {name} in range({stop} - 1, {self.pick(-1, -1, -2, 0)}, {self.pick(-1, -2, -3)}):"
        return [header, *self.body(depth, name)]

    def body(self, depth, *names):
        outer, self.names = self.names, [*self.names, *names]
        lines = [f"    {line}" for _ in range(self.pick(1, 1, 2)) for line in self.statement(depth - 1)]
        self.names = outer
        return lines


@settings(max_examples=50)
@given(st.integers(0, 2**32))
def test_a_random_kernel_compiles_to_what_the_interpreter_does(seed):
    random = Random(seed)
    text = HEAD + "\n".join(RandomKernel(random).body(4))
    kernel = read(text)
    assert read("\n".join(kernel_lines("f", kernel))).structure == kernel.structure
    compiled, data = Compiled(kernel), np.random.default_rng(seed)
    for _ in range(25):
        n, m = random.choice([0, 1, 4, 6, 9]), random.choice([0, 1, 4, 6, 9])
        p, q = random.choice([0, 1, 2, 3, -1, 2**63 - 1, -(2**63), 2**32]), random.choice([0, 1, 2, -1, 127, -128])
        tensors = data.integers(0, 4, n, "int32"), data.integers(-1, 5, (m, 4), "int32")
        expected = [*tensors, np.array(p), np.array(q, "int8"), np.zeros((n, 4), "int32")]
        found = [array.copy() for array in expected]
        fault = interpreted(kernel, expected)
        assert compiled(found) == fault, text
        compared = slice(-1 if fault else None)  # a failed call gives no output
        assert [array.tolist() for array in found[compared]] == [array.tolist() for array in expected[compared]], text
