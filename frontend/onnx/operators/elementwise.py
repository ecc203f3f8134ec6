"""Arithmetic, comparisons, logic, casts and activations."""

from __future__ import annotations

from functools import partial, reduce

from ....ir.dtypes import FLOATS, INDEX, INTEGERS
from ...writing.known_sizes import MAX_SYMBOLIC
from ...writing.scope import ModelError
from ...writing.tensors import R, Tensor, constant
from ...writing.values import Value
from ..converters import Node, converts
from ..protos import dtype_of

_SAME_NAME = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsNaN Log Round Sigmoid Sign Sin Sinh
    Sqrt Tan Tanh"""
_UNARY = {name: name.lower() for name in _SAME_NAME.split()} | {
    "BitwiseNot": "bitwise_not",
    "Expm1": "onnx.expm1",
    "Log1p": "onnx.log1p",
    "Neg": "negative",
    "Not": "logical_not",
    "Relu": "nn.relu",
}
_BINARY = {
    "Add": "add",
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Div": "divide",
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Or": "logical_or",
    "Sub": "subtract",
    "Xor": "logical_xor",
}
_VARIADIC = {"Max": "maximum", "Mean": "add", "Min": "minimum", "Sum": "add"}


@converts(*_UNARY)
def unary(node: Node, x: Tensor) -> Tensor:
    if node.op_type == "Erf" and x.dtype in INTEGERS:
        return R("erf", x.astype("float64")).astype(x.dtype)
    return R(_UNARY[node.op_type], x)


@converts(*_BINARY)
def binary(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return R(_BINARY[node.op_type], a, b)


@converts(*_VARIADIC)
def variadic(node: Node, first: Tensor, *others: Tensor) -> Tensor:
    total = reduce(partial(R, _VARIADIC[node.op_type]), others, first)
    return total / (1 + len(others)) if node.op_type == "Mean" else total


@converts("Reciprocal")
def reciprocal(node: Node, x: Tensor) -> Tensor:
    return 1 / x


@converts("Mod")
def remainder(node: Node, a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    if fmod or a.dtype not in FLOATS:
        return R("mod" if fmod else "floor_mod", a, b)
    rest = R("mod", a, b)  # exact, unlike `a - floor(a / b) * b`
    zero = R("where", b < 0, constant(-0.0, a.dtype), constant(0.0, a.dtype))
    moved = R("where", R("logical_xor", rest < 0, b < 0), rest + b, rest)
    return R("where", R("equal", rest, constant(0, a.dtype)), zero, moved)


@converts("Pow")
def power(node: Node, base: Tensor, exponent: Tensor) -> Tensor:
    if exponent.array is not None and exponent.shape in ((), (1,) * bool(base.type.shape)) and exponent.array in (2, 3):
        return base * base if exponent.array == 2 else base * base * base  # `pow` does not vectorise
    if _holds_exactly(base.dtype, exponent):
        return R("power", base, exponent.astype(base.dtype))
    wide = INDEX if base.dtype in INTEGERS and exponent.dtype in INTEGERS else "float64"
    return R("power", base.astype(wide), exponent.astype(wide)).astype(base.dtype)


def _holds_exactly(dtype: str, x: Tensor) -> bool:
    if x.array is None or x.array.size > MAX_SYMBOLIC or (dtype in INTEGERS and x.dtype in FLOATS):
        return x.dtype == dtype
    return x.astype(dtype).numbers("exponent") == x.numbers("exponent")


@converts("BitShift")
def shift(node: Node, x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    if direction not in ("LEFT", "RIGHT"):
        raise ModelError('`direction` must be "LEFT" or "RIGHT"')
    return R(f"{direction.lower()}_shift", x, count)


@converts("IsInf")
def is_infinite(node: Node, x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    is_wanted = R("where", x < 0, constant(bool(detect_negative)), constant(bool(detect_positive)))
    return R("isinf", x) if detect_negative and detect_positive else R("isinf", x) & is_wanted


@converts("Where")
def where(node: Node, condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
    return R("where", condition, then, otherwise)


@converts("Clip")
def clip(node: Node, x: Tensor, min: Tensor | None, max: Tensor | None) -> Tensor:
    for name, bound in (("maximum", min), ("minimum", max)):
        x = x if bound is None else R(name, x, bound.scalar().astype(x.dtype))
    return x


@converts("Identity")
def identity(node: Node, x: Value) -> Value:
    return x


@converts("Cast")
def cast(node: Node, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "") -> Tensor:
    """The other attributes concern only floats of 8 bits."""
    return x.astype(dtype_of(to))


@converts("CastLike")
def cast_like(node: Node, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "") -> Tensor:
    return x.astype(like.dtype)


@converts("BitCast")
def reinterpret(node: Node, x: Tensor, *, to: int) -> Tensor:
    bits = x.astype("uint8") if x.dtype == "bool" else x
    return R("relay.reinterpret", bits, "uint8" if dtype_of(to) == "bool" else dtype_of(to)).astype(dtype_of(to))


@converts("Gelu")
def gelu(node: Node, x: Tensor, *, approximate: str) -> Tensor:
    return R("nn.gelu_tanh" if approximate == "tanh" else "nn.gelu", x)


@converts("LeakyRelu")
def leaky_relu(node: Node, x: Tensor, *, alpha: float) -> Tensor:
    return R("nn.leakyrelu", x, alpha)


@converts("PRelu")
def parametric_relu(node: Node, x: Tensor, slope: Tensor) -> Tensor:
    return R("where", x < 0, x * slope, x)


@converts("Softplus")
def softplus(node: Node, x: Tensor) -> Tensor:
    """ONNX's own body overflows."""
    return R("log_add_exp", x, constant(0, x.dtype))
