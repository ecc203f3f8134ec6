"""Where an operator that TVM builds gives another result than ours, and the function that makes up for it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any

import numpy as np
from pyrsistent import pvector

from ..base.errors import known_as
from ..frontend.relax.vocabulary import apply_operator as R
from ..ir.dtypes import FLOATS, INTEGERS, NARROW_FLOATS, SIGNED, highest, lowest, working_dtype
from ..ir.expr import Apply, Block, Constant, Expr, Function, If, PrimValue, Var, as_block, constant
from ..ir.module import Module
from ..ir.symbolic import Symbol, combine
from ..ir.types import ANY, PrimType, TensorType
from ..ops.reductions.reduction import OverAxes
from ..ops.static_types import may_check_more
from ..passes.machinery.builder import BlockBuilder
from ..passes.machinery.rewriting import with_attributes
from ..passes.type_rules.derive_types import derived_type
from .sizes import may_be_zero

_MAX_NARROW_TERMS = 4096  # added in order, so many float32s still err by less than one part in 10,000


@dataclass(frozen=True)
class Guard:
    """`body` takes the `Use` and the operands. Without one, the operator becomes a kernel of ours."""

    difference: str  # of TVM's bare operator
    prefix: str = ""  # of the function's name
    body: Callable[..., Expr] | None = None
    of_no_terms: float | None = None  # the result's value, if an axis that is folded may be empty
    shortcut: Callable[..., tuple[Expr, Expr]] | None = None  # gives a condition, and a cheaper body for when it holds


class Use:
    """An operator with the types of its operands. Calling it applies the operator to others."""

    def __init__(self, apply: Apply, module: Module) -> None:
        self.apply = apply
        self.operator: Any = apply.operator
        self.types: list[Any] = [module.type_of(arg) for arg in apply.args]
        self.result: Any = derived_type(apply, module)
        self.dtype = next((type.dtype for type in self.types if isinstance(type, TensorType)), "")

    def __call__(self, *args: Expr) -> Apply:
        return Apply(self.apply.operator, pvector(args))

    def number(self, value: float, dtype: str = "") -> Expr:
        with np.errstate(over="ignore"):
            return constant(np.array(value, dtype or self.dtype))

    def may_be_nan(self, position: int) -> bool:
        operand = self.apply.args[position]
        return self.dtype in FLOATS and not (isinstance(operand, Constant) and not np.isnan(operand.value).any())


_RULES: dict[str, Any] = {}  # each takes a `Use`, and gives its guard or None


def _rule(names: str) -> Callable[[Any], Any]:
    return lambda rule: _RULES.update(dict.fromkeys(names.split(), rule))


def guard_for(use: Use) -> Guard | None:
    name = use.operator.relax_name
    if may_check_more(use.operator, use.types, use.apply.args):
        return Guard("checks no index, divisor or size, and may read foreign memory or crash")
    guard = _RULES[name](use) if name in _RULES else None
    return _also_for_no_terms(guard, use) if may_be_zero(math.prod(_folded_sizes(use))) else guard


def guarding_call(guard: Guard, use: Use, module: Module) -> tuple[Function, list[Expr]] | None:
    """The function and its arguments. Each size that is not a number is a symbol of its own there."""
    pairs = list(zip(use.apply.args, use.types, strict=True))
    if guard.body is None or any(type.symbols for _, type in pairs if not isinstance(type, TensorType)):
        return None
    symbols: dict[Any, Symbol] = {}
    params: dict[int, Var] = {}
    for at, type in enumerate(use.types):
        if isinstance(type, TensorType):
            sizes = [n if isinstance(n, int) else symbols.setdefault(n, Symbol(f"n{len(symbols)}")) for n in type.sizes]
            params[at] = Var("xyzuvw"[len(params)], type.with_sizes(sizes))
    declared = Function(pvector(params.values()), as_block(use.apply), ANY, is_private=True)
    out = (outer := BlockBuilder(module)).scope(declared.params)
    inner = Use(use(*[params.get(at, arg) for at, (arg, _) in enumerate(pairs)]), module)
    result = guard.body(use, *inner.apply.args)
    if guard.shortcut:
        holds, cheaper = guard.shortcut(use, *inner.apply.args)
        result = If(out.assign(holds, "is_usual"), _block(cheaper, out.scope()), _block(result, out.scope()))
    if guard.of_no_terms is not None:
        is_empty = PrimValue(PrimType("bool", combine("eq", math.prod(_folded_sizes(inner)), 0)))
        value, shape = use.number(guard.of_no_terms, use.result.dtype), list(inner.result.shape)
        filled = R("broadcast_to", value, shape) if shape else value
        result = If(is_empty, _block(filled, out.scope()), _block(result, out.scope()))
    function = out.finish_function(declared, out.assign(result, "result"), outer, None)
    return function, [use.apply.args[at] for at in params]


def _block(value: Expr, out: BlockBuilder) -> Block:
    return out.finish(out.assign(value, "result"), None)


# Folds of nothing

_OF_NO_TERMS = {"sum": 0, "matmul": 0, "nn.adaptive_avg_pool2d": 0, "prod": 1}
_OF_NO_TERMS |= dict.fromkeys(("mean", "variance", "std"), np.nan)


def _folded_sizes(use: Use) -> Sequence[Any]:
    """Those of the axes from which an element of the result is made."""
    name, operator, shape = use.operator.relax_name, use.operator, use.types[0].sizes
    if isinstance(operator, OverAxes):
        return [shape[axis] for axis in operator.axes(len(shape))]
    if name.startswith("nn.conv"):
        return [size for letter, size in zip(operator.kernel_layout, use.types[1].shape, strict=True) if letter != "O"]
    if name == "nn.adaptive_avg_pool2d":
        return [shape[operator.layout.index(letter)] for letter in "HW"]
    if name == "take":
        return shape if operator.axis is None else [shape[operator.axis]]
    return shape[-1:] if name in ("matmul", "linear") else ()


def _also_for_no_terms(guard: Guard | None, use: Use) -> Guard:
    """TVM starts a total with its first term."""
    name, dtype, difference = use.operator.relax_name, use.result.dtype, "gives garbage over an axis that is empty"
    value = (_OF_NO_TERMS | {"max": lowest(dtype), "min": highest(dtype)}).get(name)
    if guard is None:
        guard = Guard(difference, "possibly_empty", Use.__call__)
    else:
        guard = replace(guard, difference=f"{guard.difference}; {difference}")
    return replace(guard, body=None) if value is None else replace(guard, of_no_terms=value)


# NaN and the infinities

_DROPS_NAN = "gives a number for NaN"


@_rule("nn.relu sign clip maximum minimum")
def _elementwise(use: Use) -> Guard | None:
    suspects = [at for at, type in enumerate(use.types) if isinstance(type, TensorType) and use.may_be_nan(at)]

    def body(use: Use, *args: Expr) -> Expr:
        result = use(*args)
        for at in suspects:
            result = R("where", R("isnan", args[at]), args[at], result)
        return result

    return Guard(_DROPS_NAN, "nan_keeping", body) if suspects else None


@_rule("not_equal")
def _not_equal(use: Use) -> Guard | None:
    guard = Guard("is false for NaN", "nan_aware", lambda use, x, y: R("logical_not", R("equal", x, y)))
    return guard if use.dtype in FLOATS else None


@_rule("max min nn.max_pool1d nn.max_pool2d nn.max_pool3d")
def _extreme(use: Use) -> Guard | None:
    def body(use: Use, x: Expr) -> Expr:
        is_pool = not isinstance(use.operator, OverAxes)
        return _exact_extreme(
            use, x, use(x), use if is_pool else partial(_over_axes, use, "max", use.operator.keepdims)
        )

    return Guard(f"{_DROPS_NAN} and for an infinity", "nan_keeping", body) if use.dtype in FLOATS else None


def _exact_extreme(use: Use, x: Expr, bare: Expr, highest_of: Callable[[Expr], Expr]) -> Expr:
    """TVM skips NaN, and starts from a finite number. So NaN is graded 2, and the infinity before that 0."""
    start = use.number(np.inf if "min" in use.operator.relax_name else -np.inf)
    grade = highest_of(R("where", R("isnan", x), use.number(2), R("astype", R("not_equal", x, start), use.dtype)))
    number = R("where", R("equal", grade, use.number(0)), start, bare)
    return R("where", R("equal", grade, use.number(2)), use.number(np.nan), number)


def _over_axes(use: Use, name: str, keepdims: bool, x: Expr) -> Expr:
    axis = use.operator.axis
    return R(name, x, list(axis) if isinstance(axis, tuple) else axis, keepdims)


@_rule("argmax argmin")
def _position(use: Use) -> Guard:
    def of_floats(use: Use, x: Expr) -> Expr:
        bare = _over_axes(use, use.operator.relax_name.removeprefix("arg"), True, x)
        best = _exact_extreme(use, x, bare, partial(_over_axes, use, "max", True))
        is_best = R("logical_or", R("equal", x, best), R("isnan", x))
        return _over_axes(use, "argmax", use.operator.keepdims, R("astype", is_best, "int8"))

    difference = "gives -1 if every element is at the end of the dtype's range"
    if use.dtype in FLOATS:
        return Guard(f"{difference}, and passes over NaN", "nan_aware", of_floats)
    return Guard(difference, "in_range", lambda use, x: R("maximum", use(x), use.number(0, use.result.dtype)))


# Detection


@_rule("image.affine_grid")
def _affine_grid(use: Use) -> Guard:
    return Guard("misses the regular grid by 1e-7, which shows where large terms cancel")


@_rule("image.grid_sample")
def _grid_sample(use: Use) -> Guard:
    return Guard("gives any result for a coordinate that is NaN or huge")


@_rule("vision.get_valid_counts")
def _valid_counts(use: Use) -> Guard | None:
    has_known_columns = isinstance(use.types[0].sizes[-1], int)
    return None if has_known_columns else Guard("reads foreign memory if a row lacks the column of its score or class")


@_rule("vision.non_max_suppression")
def _suppression(use: Use) -> Guard:
    return Guard("reads foreign memory for a count beyond the rows, and sorts NaN anywhere")


@_rule("vision.multibox_transform_loc")
def _decoding(use: Use) -> Guard | None:
    return Guard(f"{_DROPS_NAN} when it clips") if use.operator.clip else None


# Conversion and division


@_rule("astype")
def _cast(use: Use) -> Guard | None:
    def body(use: Use, x: Expr) -> Expr:
        dtype = use.result.dtype
        low, high, zero = [use.number(each, dtype) for each in (lowest(dtype), highest(dtype), 0)]
        below = R("where", R("isnan", x), zero, low) if dtype in SIGNED else zero
        within = R("where", R("greater", x, use.number(lowest(dtype))), use(x), below)
        return R("where", R("greater_equal", x, use.number(highest(dtype) + 1.0)), high, within)

    guard = Guard("gives any integer for NaN and for a float that is out of range", "saturating", body)
    return guard if use.dtype in FLOATS and use.result.dtype in INTEGERS else None


@_rule("divide mod floor_divide floor_mod")
def _division(use: Use) -> Guard | None:
    name, divisor = use.operator.relax_name, use.apply.args[1]
    if use.dtype in SIGNED and isinstance(divisor, Constant) and (divisor.value == -1).any():
        return Guard("may crash on the lowest integer over -1")
    if use.dtype in FLOATS and name == "floor_mod":
        return Guard("is inexact for a large quotient, and gives NaN for an infinite divisor")
    return (
        _widening(use, "rounds the quotient first") if use.dtype in NARROW_FLOATS and name == "floor_divide" else None
    )


# Sums

_STALLS = "adds in the operands' dtype, so a long sum stalls"


def _widening(use: Use, difference: str = _STALLS, wide: str = "float32") -> Guard:
    def body(use: Use, *args: Expr) -> Expr:
        return R("astype", use(*[R("astype", arg, wide) for arg in args]), use.dtype)

    return Guard(difference, "wide", None if getattr(use.operator, "out_dtype", None) else body)


def _is_long(sizes: Sequence[Any]) -> bool:
    return not all(isinstance(size, int) for size in sizes) or math.prod(sizes) > _MAX_NARROW_TERMS


@_rule("sum mean prod variance std nn.avg_pool1d nn.avg_pool2d nn.avg_pool3d nn.adaptive_avg_pool2d")
def _total(use: Use) -> Guard | None:
    """Ours are in float64, so they neither overflow nor cancel on the way."""
    return _widening(use, wide="float64") if working_dtype(use.dtype) == "float32" else None


def _if_long(use: Use, sizes: Sequence[Any]) -> Guard | None:
    dtype = use.result.dtype
    if working_dtype(dtype) == "float32" and _is_long(sizes):
        return _widening(use, wide="float64")
    return _widening(use) if dtype in NARROW_FLOATS else None


@_rule("matmul linear nn.conv1d nn.conv2d nn.conv3d")
def _product(use: Use) -> Guard | None:
    return _if_long(use, _folded_sizes(use))


@_rule("nn.conv1d_transpose nn.conv2d_transpose nn.conv3d_transpose")
def _transposed_convolution(use: Use) -> Guard | None:
    """TVM multiplies the weights with the zeros that it puts between the data too."""
    wide, weight, difference = (
        _if_long(use, _folded_sizes(use)),
        use.apply.args[1],
        "spreads a weight that is not finite between the strides",
    )
    is_finite = use.dtype not in FLOATS or (isinstance(weight, Constant) and np.isfinite(weight.value).all())
    if is_finite or max(use.operator.strides) == 1:
        return wide
    if use.operator.out_dtype or use.types[1].symbols:
        return Guard(difference)
    plain = (wide and wide.body) or Use.__call__

    def shortcut(use: Use, x: Expr, weight: Expr) -> tuple[Expr, Expr]:
        return R("isfinite", R("sum", R("abs", weight))), plain(use, x, weight)

    def body(use: Use, x: Expr, weight: Expr) -> Expr:
        tamed = R("where", R("isfinite", weight), weight, R("sign", weight))
        return R("add", plain(use, x, tamed), R("astype", _infinite_terms(use, x, weight), use.dtype))

    return Guard(f"{difference}; {_STALLS}" if wide else difference, "finite_between_strides", body, shortcut=shortcut)


def _infinite_terms(use: Use, x: Expr, weight: Expr) -> Expr:
    """What the weights that are not finite add to each sum that meets them: NaN unless those terms have one sign."""
    conv, (_, channels, *sizes), reach = use.operator, known_as(Var, x).type.sizes, use.types[1].shape[2:]
    zero, one, infinity, nan = (use.number(each, "float32") for each in (0, 1, np.inf, np.nan))
    margins = [slide.span(taps) for slide, taps in zip(conv.slides, reach, strict=True)]  # the padding counts as data
    cut = [margin * slide.stride for margin, slide in zip(margins, conv.slides, strict=True)] * 2
    edges = [*[slide.before for slide in conv.slides], *[slide.after for slide in conv.slides]]
    counting = with_attributes(conv, padding=tuple(map(add, edges, cut)))
    ones = R(
        "broadcast_to", one, [1, channels, *[size + 2 * margin for size, margin in zip(sizes, margins, strict=True)]]
    )
    met = Apply(counting, pvector([ones, R("where", R("isfinite", weight), zero, one)]))
    signs = [R("astype", R("sign", each), "float32") for each in (x, weight)]
    balance = use(signs[0], R("where", R("isinf", weight), signs[1], zero))
    unbounded = R("where", R("equal", R("abs", balance), met), R("multiply", balance, infinity), nan)
    return R("where", R("equal", met, zero), zero, unbounded)


@_rule("nn.softmax nn.log_softmax")
def _softmax(use: Use) -> Guard | None:
    return _if_long(use, [use.types[0].shape[use.operator.axis]])


@_rule("nn.batch_norm")
def _batch_norm(use: Use) -> Guard | None:
    return Guard(_STALLS) if use.operator.training else None


@_rule("nn.layer_norm nn.rms_norm")
def _norm(use: Use) -> Guard:
    """TVM has neither in float64, so this is their formula. It builds them only over the last axes."""

    def body(use: Use, x: Expr, scale: Expr, shift: Expr | None = None) -> Expr:
        axes, wide = list(range(-len(use.types[1].shape), 0)), R("astype", x, "float64")
        centred = wide if shift is None else R("subtract", wide, R("mean", wide, axes, True))
        spread = R("add", R("mean", R("square", centred), axes, True), use.number(use.operator.epsilon, "float64"))
        scaled = R("multiply", R("astype", R("divide", centred, R("sqrt", spread)), use.dtype), scale)
        return scaled if shift is None else R("add", scaled, shift)

    return Guard(_STALLS, "wide", body)
