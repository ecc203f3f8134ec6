"""Programs of one operator each, with hard arguments, and what an export on stock TVM makes of them."""

import itertools
import re
from typing import NamedTuple

import batonvm
import ml_dtypes
import numpy as np
import test_operators
import test_relax_operators
from batonvm.ir.dtypes import DTYPES, FLOATS, bits, highest, lowest
from batonvm.ops.application import operands_of
from batonvm.ops.elementwise import Elementwise
from batonvm.ops.registry import RELAX_OPERATORS, RELAY_OPERATORS
from stock_tvm import built_by_tvm
from table import TOLERANCES

_LONG = 300_000
_NEVER_EXPORTED = "python_texts", "batches"  # these run in Python, or arise only in the compiler's last passes


class Row(NamedTuple):
    text: str
    calls: list


def extremes(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype not in FLOATS:
        near = [-7, -2, -1, 0, 1, 2, 3, bits(dtype) - 1, bits(dtype), 100, 2**53 + 1]
        ends = [lowest(dtype), lowest(dtype) + 1, highest(dtype) // 2 + 1, highest(dtype) - 1, highest(dtype)]
        return np.array([each for each in near + ends if lowest(dtype) <= each <= highest(dtype)], dtype)
    limits = ml_dtypes.finfo(dtype)
    sizes = [
        0,
        limits.tiny,
        1e-4,
        0.49999997,
        0.5,
        1,
        1.5,
        2.5,
        3,
        12,
        89,
        300,
        2.0**31,
        1e10,
        2.0**63,
        1e20,
        limits.max,
    ]
    sizes = [size for size in sizes if size <= float(limits.max)] + [np.inf]
    return np.array([np.nan, *sizes, *[-size for size in sizes], -0.0], dtype)


# The tables of operators, on their own arguments and on spoilt ones


def table_rows():
    for case in (case for name, cases in test_operators.TABLE.items() if name not in _NEVER_EXPORTED for case in cases):
        for text, args in test_operators.variants(case):
            yield Row(f"def @main{text}", [args, *_spoilt_calls(case, args), *_resized_calls(case, text, args)])
    for case in test_relax_operators.CASES:
        for text, args in test_relax_operators.variants(case):
            yield Row(
                f"@R.function\ndef main{text}\n", [args, *_spoilt_calls(case, args), *_resized_calls(case, text, args)]
            )


def _resized_calls(case, text, args):
    """Where sizes are unknown, each in turn is 0, and then 1."""
    shapes = [each for each in case.operands if isinstance(each, tuple)] * bool(re.search(r"\?|'n\d'", text))
    for size, smaller in itertools.product(sorted({size for shape in shapes for size in shape} - {1}), (0, 1)):
        yield [
            arg if operand is arg else arg[(*[slice(smaller if n == size else n) for n in arg.shape], ...)].copy()
            for operand, arg in zip(case.operands, args, strict=True)
        ]


def _spoilt_calls(case, args):
    """A given operand may be a size, so where one can be, it is kept modest."""
    random, has_sizes = np.random.default_rng(0), re.search(r"dyn\.|arange|to_shape|dynamic|sparse", case.text)
    if has_sizes and case.fails:  # a size that is too large could become one that is merely huge
        return
    kinds = [0] * 3 + [1, 2, 3, 4]
    for position, kind in itertools.product([None, *range(len(args))][: 1 if len(args) == 1 else None], kinds):
        yield [
            _spoilt(arg, kind, has_sizes and operand is arg, random) if position in (None, at) else arg
            for at, (operand, arg) in enumerate(zip(case.operands, args, strict=True))
        ]


def _spoilt(array, kind, is_modest, random):
    dtype = array.dtype.name
    if is_modest:
        values = np.array([-9, -1, 0, 1, 9]).astype(dtype)
    else:
        values = np.array([np.nan, np.inf, -np.inf, 0], dtype) if dtype in FLOATS else extremes(dtype)
    if kind >= 2:
        return np.full_like(
            array, values[kind - 2] if dtype in FLOATS or is_modest else [lowest(dtype), highest(dtype), 0][kind - 2]
        )
    return np.where(random.random(array.shape) < (0.1, 0.4)[kind], random.choice(values, array.shape), array)


# Elementwise operators, on every pair of extreme values


def _elementwise(count):
    operators = {name: each for name, each in RELAY_OPERATORS.items() if each.relax_name.startswith("relay.")}
    operators = {f"relay.{name}": each for name, each in operators.items()} | dict(RELAX_OPERATORS)
    for name, declared in operators.items():
        is_plain = issubclass(declared, Elementwise) and "dtype" not in declared.defaults and "clip" not in name
        if is_plain and len(operands_of(declared)) == count and not name.startswith("vm."):
            yield from [(name, dtype) for dtype in declared.accepts]


def _relax(result, *args):
    params = [f"{name}: R.Tensor({arg.shape}, '{arg.dtype}')" for name, arg in zip("abcde", args, strict=False)]
    return f"@R.function\ndef main({', '.join(params)}):\n    return {result}\n"


def elementwise_rows():
    for name, dtype in _elementwise(1):
        yield Row(_relax(f"R.{name}(a)", extremes(dtype)), [[extremes(dtype)]])
    for name, dtype in _elementwise(2):
        left, right = extremes(dtype)[:, None], extremes(dtype)
        divisors = np.where(right == 0, right.dtype.type(1), right)
        yield Row(_relax(f"(R.{name}(a, b), R.{name}(b, b))", left, right), [[left, right], [left, divisors]])
    for dtype in DTYPES:
        casts = ", ".join(f"R.astype(a, '{target}')" for target in DTYPES)
        yield Row(_relax(f"({casts})", extremes(dtype)), [[extremes(dtype)]])
        args = [extremes(dtype), np.float32([1]), np.float32([2])]
        yield Row(_relax("R.where(a, b, c)", *args), [args])


def constant_rows():
    """TVM puts a constant of rank 0 into the kernel, and simplifies that as if floats were real numbers."""
    constants = {
        "float32": ["0", "1", "-2", "float('nan')", "float('inf')", "float('-inf')"],
        "float16": ["0", "3"],
        "int32": ["0", "-1", "3", "-3", "-2147483648", "2147483647"],
        "int8": ["-1", "-128", "127"],
        "int64": ["3", str(-(2**63)), str(2**63 - 1), str(2**62)],
        "uint8": ["0", "255"],
        "uint32": ["0", "3", "2147483648"],
        "uint64": ["0", "3", str(2**64 - 1)],
    }
    for name, dtype in _elementwise(2):
        x = extremes(dtype)
        for call in ("a, {}", "{}, a", "{0}, {0}") if dtype in constants else ():
            numbers = constants[dtype]
            if re.search("div|mod", name) and dtype not in FLOATS:
                x, numbers = x[x != 0], [each for each in numbers if each != "0"]
            results = [f"R.{name}({call.format(f'R.const({each}, {dtype!r})')})" for each in numbers]
            yield Row(_relax(f"({', '.join(results)})", x), [[x]])
    for dtype, numbers in constants.items():
        casts = [
            f"R.astype(R.const({each}, '{dtype}'), '{to}')" for each in numbers for to in ("int8", "bool", "float16")
        ]
        fills = [f"R.full((2,), R.const({each}, '{dtype}'), '{to}')" for each in numbers for to in (dtype, "int8")]
        yield from [Row(_relax(f"({', '.join(results)})"), [[]]) for results in (casts, fills)]


# Attributes at which TVM's operators go astray


def attribute_rows():
    x, image = extremes("float32"), np.resize(extremes("float32"), (1, 2, 7, 6))
    for low, high in [("-inf", "inf"), ("0", "inf"), ("2", "1"), ("nan", "1"), ("0", "nan"), ("-1e300", "1e300")]:
        yield Row(_relax(f"R.clip(a, float('{low}'), float('{high}'))", x), [[x]])
    for value in ("nan", "-inf", "1e300"):
        yield Row(_relax(f"R.nn.pad(a, [1, 2], 'constant', float('{value}'))", x), [[x]])
    for alpha in (0.0, -1.0, 2.0):
        yield Row(_relax(f"R.nn.leakyrelu(a, {alpha})", x), [[x]])
    random, calm = np.random.default_rng(0), np.arange(84, dtype="float32").reshape(image.shape)
    for kind, _ in itertools.product(("max", "avg"), range(40)):
        window = [tuple(random.integers(1, 4, 2).tolist()) for _ in range(2)]
        window += [tuple(random.integers(0, 3, 4).tolist()), tuple(random.choice([1, 1, 2], 2).tolist())]
        flags = random.choice([False, True], 2).tolist()
        text = _relax(f"R.nn.{kind}_pool2d(a, {', '.join(map(str, window + flags))})", image)
        yield Row(text, [[calm], [image], [np.full_like(calm, -np.inf)]])
    for dtype, name, axis in itertools.product(DTYPES, ("max", "min"), (None, 0, -1)):
        pairs = np.array(list(itertools.product(extremes(dtype), repeat=2)))
        operand = np.ascontiguousarray(pairs.T) if axis == 0 else pairs
        yield Row(_relax(f"(R.{name}(a, {axis}), R.arg{name}(a, {axis}, True))", operand), [[operand]])


def size_rows():
    """Symbolic sizes that are negative, or divide by zero, for some lengths."""
    sizes = ["(n - 3, n - 3)", "(7 // (n - 2) + 7,)", "(T.max(7 % n, 1),)", "(T.Select(n < 4 and 1 < n, 2, n),)"]
    results = [f"R.sum(R.ones({each}, 'float32'))" for each in sizes]
    results += ["R.nn.max_pool2d(R.broadcast_to(a, (1, 1, n, n)), 4)", "R.reshape(R.concat((a, a)), (n - 1, -1))"]
    results += [f"R.{name}(a)" for name in ("prod", "max", "min", "argmax", "mean", "std")]
    results += ["R.matmul(a, a)", "R.max(R.astype(a, 'int8'))", "R.take(a, R.const([7]), 0, 'wrap')"]
    results += ["R.nn.adaptive_avg_pool2d(R.broadcast_to(a, (1, 1, 2, n)), (1, 2))"]
    results += ["R.ones((T.Select(n < 4 or 4 < n, 2, 3),), 'int8')"]
    results += ["R.full((), n == 2, 'int64')", "R.ones(((n < 2) * (n < 3) + 1, n == 2), 'int8')"]
    for result in results:
        text = f"@R.function\ndef main(a: R.Tensor(('n',), 'float32')):\n    n = T.int64()\n    return {result}\n"
        yield Row(text, [[np.ones(length, "float32")] for length in range(6)])


# Long sums

_SUMS = {
    "R.sum(a), R.mean(a), R.variance(a), R.std(a), R.prod(a), R.max(a), R.argmin(a)": [(_LONG,)],
    "R.sum(a, axis=0), R.mean(a, axis=0), R.cumsum(a, axis=0)": [(_LONG, 2)],
    "R.matmul(a, b)": [(2, _LONG), (_LONG, 2)],
    "R.linear(a, b, c), R.relay.nn.dense(a, b), R.einsum((a, b), 'ik,jk->ij')": [(2, _LONG), (2, _LONG), (2,)],
    "R.nn.softmax(a), R.nn.log_softmax(a)": [(1, _LONG)],
    "R.nn.layer_norm(a, b, b, axes=[1]), R.nn.rms_norm(a, b, axes=[1])": [(1, _LONG), (_LONG,)],
    "R.nn.batch_norm(a, b, b, b, b, axis=1), R.nn.group_norm(a, b, b, 1, 1, [2])": [(1, 2, _LONG), (2,)],
    "R.nn.conv1d(a, b)": [(1, _LONG // 3, 4), (2, _LONG // 3, 3)],
    "R.nn.conv2d(a, b), R.nn.conv2d(a, b, data_layout='NCHW', out_layout='NHWC')": [(1, 999, 17, 17), (2, 999, 17, 17)],
    "R.nn.conv2d_transpose(a, b)": [(1, _LONG, 1, 1), (_LONG, 1, 1, 2)],
    "R.nn.adaptive_avg_pool2d(a, (1, 1)), R.nn.avg_pool2d(a, (500, 600))": [(1, 1, 500, 600)],
    "R.relay.nn.global_avg_pool2d(a), R.collapse_sum_to(a, (1, 1))": [(1, 1, 500, 600)],
    "R.nn.attention(a, b, b)": [(1, 1, 1, 2), (1, _LONG, 1, 2)],
}  # fmt: skip


def long_rows():
    for (results, shapes), dtype in itertools.product(_SUMS.items(), ("float16", "float32")):
        random = np.random.default_rng(0)
        level = [np.full(shape, 0.1, dtype) for shape in shapes]
        shifted = [random.uniform(0.1, 0.11, shape).astype(dtype) for shape in shapes]
        yield Row(_relax(f"({results})", *level), [level, shifted])


def all_rows():
    return [*table_rows(), *elementwise_rows(), *constant_rows(), *attribute_rows(), *size_rows(), *long_rows()]


# Running a row


def _arrays(result):
    return (
        [array for field in result for array in _arrays(field)] if isinstance(result, tuple) else [np.asarray(result)]
    )


def _outcome(main, args):
    try:
        return _arrays(main(*map(np.asarray, args)))
    except batonvm.ExecutionError as error:
        return error.message


def faults_of(row):
    """Where `vm` too differs from `debug`, as when the order of a short sum decides, TVM may side with either."""
    module = batonvm.parse(row.text)
    exported = built_by_tvm(batonvm.to_relax(module))
    debug, native = batonvm.create_executor(module, "debug")["main"], None
    for args in row.calls:
        actual = _outcome(exported, args)
        if difference := _difference(_outcome(debug, args), actual):
            native = native or batonvm.create_executor(module, "vm")["main"]
            if max([arg.size for arg in args], default=0) > _LONG // 2 or _difference(_outcome(native, args), actual):
                yield f"{difference}, given {[arg.ravel()[:12].tolist() for arg in args]}"


def _difference(expected, actual):
    if isinstance(expected, str) or isinstance(actual, str):
        ends = [f"fails with {each!r}" if isinstance(each, str) else "succeeds" for each in (expected, actual)]
        return None if type(expected) is type(actual) else f"debug {ends[0]} and TVM {ends[1]}"
    found = [(at, _of_arrays(*pair)) for at, pair in enumerate(zip(expected, actual, strict=True))]
    return "; ".join(f"result {at}{difference}" for at, difference in found if difference)


@np.errstate(all="ignore")
def _of_arrays(ours, theirs):
    """Each element is held to its own size, so that a huge one hides no other."""
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return f" is {ours.dtype}{ours.shape}, and on TVM {theirs.dtype}{theirs.shape}"
    if tolerance := TOLERANCES.get(ours.dtype.name):
        tolerance *= 5 if ours.size > 1000 and ours.itemsize == 4 else 1
        differs = ~np.isclose(theirs.astype("float64"), ours.astype("float64"), tolerance, tolerance, equal_nan=True)
    else:
        differs = np.asarray(ours != theirs)
    at = tuple(np.argwhere(differs)[0].tolist()) if differs.any() else None
    return None if at is None else f"{list(at)} is {ours[at]}, and on TVM {theirs[at]} ({differs.sum()} differ)"
