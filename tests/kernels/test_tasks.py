"""Which loops are shared among threads, and that they give what they gave in order."""

import numpy as np
import pytest
from batonvm.ir import loops
from batonvm.ir.loop_builder import TensorSpec, allocate, grid, loop, require
from batonvm.ir.operator import Operator
from batonvm.kernels import codegen
from batonvm.ops.registry import RELAY_OPERATORS
from support import function, script

N = 300_000


@pytest.fixture
def shared(monkeypatch):
    """The `Tasks` of every kernel that the test compiles."""
    found, with_tasks = [], codegen.with_tasks

    def recording(kernel):
        kernel = with_tasks(kernel)
        found.extend(node for node in loops.walk(*kernel.body) if isinstance(node, loops.Tasks))
        return kernel

    monkeypatch.setattr(codegen, "with_tasks", recording)
    return found


def in_place(rounds, statement):
    vector = f'R.Tensor(({N},), "int32")'
    kernel = f"""
        @T.prim_func
        def kernel(A: T.Buffer(({N},), "int32"), B: T.Buffer(({N},), "int32")):
            for {rounds}:
                {statement}"""
    return function(
        script(
            kernel, f"def main(a: {vector}, b: {vector}): return R.call_tir_inplace(Module.kernel, (a, b), 0, {vector})"
        )
    )


@pytest.mark.parametrize(
    ("rounds", "statement", "is_shared"),
    [
        (f"i in range({N})", "A[i] = A[i] + B[i]", True),
        (f"i in range(7, {N})", f"A[{N} - i] = B[i - 1] + i", True),
        (f"i in range({N // 2})", "A[2 * i] = A[2 * i + 1] + B[i]", True),
        (f"i, j in T.grid({N // 4}, 4)", "A[i * 4 + j] = B[i] + j", True),
        (f"i, j in T.grid({N // 4}, 4)", "A[i * 3 + j] = B[i] + j", False),
        (f"i in T.parallel(1, {N})", "A[i] = A[i - 1] + B[i]", False),
        (f"i in T.parallel({N})", "A[0] = A[0] + B[i]", False),
        (f"i in range({N})", "A[i // 2] = B[i] + i", False),
        (f"i in range({N})", "A[B[i]] = i", False),
        (f"i in range({N})", "A[i] = i // (B[i] + 1)", False),
        ("i in range(100)", "A[i] = B[i]", False),
    ],
)
def test_only_large_independent_loops_without_checks_are_shared(shared, rounds, statement, is_shared):
    a, b = np.random.default_rng(0).integers(0, 9, (2, N), "int32")
    names = {"A": a.tolist(), "B": b.tolist(), "grid": np.ndindex}
    exec(f"for {rounds.replace('T.parallel', 'range').replace('T.', '')}: {statement}", names)
    assert in_place(rounds, statement)(a, b).tolist() == names["A"]
    assert bool(shared) == is_shared


def test_arguments_that_overlap_are_walked_in_order():
    main, whole = in_place(f"i in range({N})", "A[i] = B[i] + 1"), np.zeros(N + 1, "int32")
    for _ in range(5):
        whole[:] = 0
        main(whole[1:], whole[:-1])
        assert np.array_equal(whole, np.arange(N + 1))


@pytest.mark.parametrize(
    "shape", [(1, 1, N), (3, N // 3 + 1, 1), (N, 2, 1), (5, 7, 9001), (0, N, 2), (N, 0, 2), (2, 2, 2)]
)
@pytest.mark.parametrize("is_static", [True, False])
def test_a_grid_is_covered_whatever_its_shape(shape, is_static):
    x = np.arange(np.prod(shape), dtype="int32").reshape(shape)
    main = function(f"def @main(%x: Tensor[{shape if is_static else '(?, ?, ?)'}, int32]) {{ %x * 3 + 1 }}")
    assert np.array_equal(main(x), x * 3 + 1)


class MirroredRows(Operator):
    """Moves each row to a place that no proof follows, and reverses it through scratch memory."""

    name = relax_name = "mirrored_rows"
    is_checked: bool = False

    def infer(self, x):
        return TensorSpec(x.shape, x.dtype)

    def reference(self, x):
        return np.roll(x[:, ::-1], 1, axis=0)

    def compute(self, out, x):
        rows, width = x.shape
        with grid([rows], parallel=True) as (row,):
            scratch = allocate([width], x.dtype)
            require(x[row, 0] >= 0 if self.is_checked else True, "a row starts below zero")
            with loop(width) as column:
                scratch[width - 1 - column] = x[row, column]
            with loop(width) as column:
                out[(row + 1) % rows, column] = scratch[column]


@pytest.mark.parametrize(
    ("width", "is_checked", "is_shared"), [(500, False, True), (500, True, False), ("?", False, False)]
)
def test_a_loop_declared_parallel_has_scratch_for_each_task(
    monkeypatch, shared, executor, width, is_checked, is_shared
):
    monkeypatch.setitem(RELAY_OPERATORS.loaded, MirroredRows.name, MirroredRows)
    main = function(
        f"def @main(%x: Tensor[(?, {width}), int32]) {{ mirrored_rows(%x, is_checked={is_checked}) }}", executor
    )
    x = np.arange(N, dtype="int32").reshape(-1, 500)
    assert np.array_equal(main(x), MirroredRows().reference(x))
    assert bool(shared) == (is_shared and executor != "debug")


@pytest.mark.parametrize("length", [6, N])
@pytest.mark.parametrize("is_static", [True, False])
def test_a_rank_0_result_is_not_left_in_a_task(executor, length, is_static):
    vector = f'R.Tensor(({length if is_static else -1},), "float32")'
    main = function(script(f"def main(x: {vector}, y: {vector}): return R.matmul(x, y)"), executor)
    assert main(np.ones(length, "float32"), np.full(length, 2, "float32")) == 2 * length
