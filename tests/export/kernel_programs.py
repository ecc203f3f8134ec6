"""Users' kernels that mean something else to TVM. Each has calls, with the result or None for a failure."""

import numpy as np
from support import floats, script

NAN, INF, LOWEST = np.nan, np.inf, -(2**31)


def kernel(signature, body, result):
    """`main` passes its argument to the kernel as `X`, after it has left other numbers in TVM's pool of memory."""
    lines = "".join(f"\n        {line}" for line in body)
    return script(
        f"\n    @T.prim_func\n    def kernel(X: T.Buffer({signature}), Out: T.Buffer({result})):{lines}",
        f"""
        def main(x: R.Tensor({signature})):
            litter = R.sum(R.ones({result}) + R.ones({result}))
            return R.add(R.call_tir(Module.kernel, (x,), R.Tensor({result})), litter - litter)""",
    )


def integers(*values, dtype="int32"):
    return np.array(values, dtype)


def mixed(value):
    return (value * 0x9E3779B97F4A7C15 + 7 - value) % 2**64 >> 40


KERNELS = {
    "a histogram": (
        kernel("(3,), 'int32'", ["for i in range(3):", "    Out[X[i]] += 1"], "(4,), 'int32'"),
        [(integers(3, 0, 3), [1, 0, 0, 2]), (integers(0, 4, 0), None), (integers(0, -1, 0), None)]),
    "scratch in a loop": (
        kernel("(2,), 'int32'", ["for i in T.parallel(2):", "    S = T.alloc_buffer((300,), 'int32')", "    S[X[i]] += 5",
                                 "    Out[0] += S[7]"], "(1,), 'int32'"),
        [(integers(7, 7), [10])]),
    "a choice that TVM decides": (
        kernel("(1,), 'float32'", ["Out[0] = T.Select(X[0] > X[0], T.float32(2), X[0]) - X[0]"], "(1,), 'float32'"),
        [(floats(3), [0]), (floats(INF), [NAN])]),
    "a check in a parallel loop": (
        kernel("(8,), 'int32'", ["for i in T.parallel(8):", "    Out[i] = X[X[i]]"], "(8,), 'int32'"),
        [(integers(*range(8)), range(8)), (integers(9, *range(7)), None), (integers(*range(7), 9), None)]),
    "an index that is tested first": (
        kernel("(3,), 'int32'", ["while Out[0] < 3 and X[X[Out[0]]] > 0:", "    Out[0] += 1"], "(1,), 'int32'"),
        [(integers(1, 1, 1), [3]), (integers(1, 2, 0), [1]), (integers(1, 9, 0), None)]),
    "division": (
        kernel("(2,), 'int32'", ["Out[0] = X[0] // X[1]", "Out[1] = X[0] % X[1]", "Out[2] = T.truncdiv(X[0], X[1])"], "(3,), 'int32'"),
        [(integers(-7, 2), [-4, 1, -3]), (integers(LOWEST, -1), [LOWEST, 0, LOWEST]), (integers(1, 0), None)]),
    "integers that wrap": (
        kernel("(2,), 'int32'", ["Out[0] = T.Select(X[0] + 1 > X[0], 1, 2)", "Out[1] = X[0] * 2 // 2", "Out[2] = 1 << X[1]",
                                 "Out[3] = (X[0] - X[0]) // 2"], "(4,), 'int32'"),
        [(integers(2**31 - 1, 33), [2, -1, 2, 0])]),
    "casts that wrap": (
        kernel("(1,), 'uint8'", ["Out[0] = T.Cast('int8', X[0]) < 0", "Out[1] = T.Cast('uint8', T.Cast('int32', X[0]) - 300) > 100"], "(2,), 'int32'"),
        [(integers(200, dtype="uint8"), [1, 1])]),
    "a hash": (
        kernel("(1,), 'uint64'", ["Out[0] = (X[0] * T.uint64(0x9E3779B97F4A7C15) + T.uint64(7) - X[0]) >> T.uint64(40)"], "(1,), 'uint64'"),
        [(integers(value, dtype="uint64"), [mixed(value)]) for value in (0, 12345, 2**64 - 1)]),
    "NaN in arithmetic": (
        kernel("(2,), 'float32'", ["Out[0] = T.max(X[0], X[1])", "Out[1] = T.min(X[0], 0.0)", "Out[2] = X[0] * 0.0",
                                   "Out[3] = X[0] - X[0]", "Out[4] = X[1] / 0.0"], "(5,), 'float32'"),
        [(floats(NAN, 1), [NAN, NAN, NAN, NAN, INF]), (floats(INF, -1), [INF, 0, NAN, NAN, -INF])]),
    "NaN in tests": (
        kernel("(2,), 'float32'", ["a, b = X[0], X[1]", "Out[0] = a != b", "Out[1] = not a < b", "Out[2] = a == a", "Out[3] = a < b or b <= a",
                                   "Out[4] = T.Select(a < b, 1, T.Select(b <= a, 2, 3))"], "(5,), 'int32'"),
        [(floats(NAN, 1), [1, 1, 0, 0, 3]), (floats(1, 1), [0, 1, 1, 1, 2])]),
    "a constant that is overwritten": (
        script("""
    @T.prim_func
    def add_to(Total: T.Buffer((1,), "int32"), X: T.Buffer((1,), "int32")):
        Total[0] += X[0]""", """
        def main(x: R.Tensor((1,), "int32")):
            return R.call_tir_inplace(Module.add_to, (R.const([5]), x), [0], R.Tensor((1,), "int32"))"""),
        [(integers(1), [6]), (integers(2), [7])]),
    "a cast": (
        kernel("(4,), 'float32'", ["for i in range(4):", "    Out[i] = X[i]"], "(4,), 'int8'"),
        [(floats(NAN, 300, -INF, -1.5), [0, 127, -128, -1])]),
    "scratch whose size is data": (
        kernel("(2,), 'int32'", ["for row in range(2):", "    S = T.alloc_buffer((X[row],), 'int32')", "    for i in range(X[row]):",
                                 "        S[i] += i", "    Out[row] = S[X[row] - 1]"], "(2,), 'int32'"),
        [(integers(5, 1000), [4, 999]), (integers(5, -1), None)]),
}  # fmt: skip
