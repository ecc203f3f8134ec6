"""Users' kernels as Relax calls them, on every executor."""

import numpy as np
from support import assert_interruptible, failure, floats, function


def module(kernel, params, call):
    """The kernel's `def` is on line 4."""
    lines = ["@I.ir_module", "class Module:", "    @T.prim_func", *[f"    {line}" for line in kernel.split("\n")]]
    return "\n".join([*lines, "    @R.function", f"    def main({params}):", f"        y = {call}", "        return y"])


SHIFTED = module(
    'def f(A: T.Buffer(("n",)), B: T.Buffer(("m",))):\n for i in range(n):\n  A[i] = A[i] + B[i + 1]',
    'a: R.Tensor(("n",), "float32"), b: R.Tensor(("m",), "float32")',
    'R.call_tir_inplace(Module.f, (a, b), [0], R.Tensor((n,), "float32"))',
)


def test_a_fault_in_a_hoisted_loop_comes_after_the_earlier_stores(executor):
    main, a = function(SHIFTED, executor), floats(1, 2, 3)
    error = failure(main, a, floats(0, 10, 20))
    assert (error.message, error.line) == ("the index 3 is out of bounds for axis 0 of `B`, whose size is 3", 6)
    assert a.tolist() == [11, 22, 3]
    assert main(a, floats(0, 1, 1, 1)).tolist() == [12, 23, 4]


def test_arguments_may_overlap(executor):
    memory = np.ones(101, "float32")
    text = SHIFTED.replace("B[i + 1]", "B[i]")
    assert function(text, executor)(memory[1:], memory[:-1]).tolist() == list(range(2, 102))


def test_buffers_of_rank_zero(executor):
    text = module(
        'def f(Seen: T.Buffer((), "bool"), X: T.Buffer((), "int8"), Y: T.Buffer((), "int8"), Z: T.Buffer(())):\n'
        " Seen[()] = not Seen[()]\n Y[()] += X[()]",
        'seen: R.Tensor((), "bool"), x: R.Tensor((), "int8")',
        "R.call_tir_inplace(Module.f, (seen, x), [0, -1, -1], "
        '[R.Tensor((), "bool"), R.Tensor((), "int8"), R.Tensor((), "float32")])',
    )
    seen = np.array(False)
    assert [each.item() for each in function(text, executor)(seen, np.int8(-3))] == [True, -3, 0]
    assert seen


def test_what_a_kernel_does_not_write_is_zero_in_every_call(executor):
    text = module(
        'def f(K: T.Buffer((), "int32"), B: T.Buffer(4)):\n for i in range(K[()]):\n  B[i] = 7',
        'k: R.Tensor((), "int32")',
        'R.call_tir(Module.f, (k,), R.Tensor((4,), "float32"))',
    )
    main = function(text, executor)
    assert [main(k).tolist() for k in (4, 1)] == [[7, 7, 7, 7], [7, 0, 0, 0]]


def test_a_scratch_buffer_too_large_for_memory(executor):
    text = module(
        'def f(K: T.Buffer((), "int64"), B: T.Buffer(1)):\n S = T.alloc_buffer((K[()],), "int64")\n B[0] = S[0]',
        'k: R.Tensor((), "int64")',
        'R.call_tir(Module.f, (k,), R.Tensor((1,), "float32"))',
    )
    main = function(text, executor)
    error = failure(main, 2**47)
    assert (error.message.partition(":")[0], error.line) == ("out of memory", 5)
    assert main(1).tolist() == [0]


def test_an_endless_loop_can_be_interrupted(executor):
    text = module(
        "def f(A: T.Buffer(1), B: T.Buffer(1)):\n while A[0] > 0:\n  B[0] += 1",
        'a: R.Tensor((1,), "float32")',
        'R.call_tir(Module.f, (a,), R.Tensor((1,), "float32"))',
    )
    main = function(text, executor)
    assert main(floats(0)).tolist() == [0]
    assert_interruptible(main, floats(1))
