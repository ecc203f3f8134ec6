"""For each operator on floats, how it is computed on the levels that stand for them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...ir.dtypes import bits, highest, lowest
from ...ir.loop_builder import require
from ...ops.derivatives import Term, call, number
from ...ops.products.byte_products import BYTE_DTYPES, signed_offset
from ...ops.quantised.conversions import quantised_array
from ...ops.quantised.parameters import Affine, term_along
from ..gradients.code import Code, term

_SAME_SCALE = 1e-5  # relative. A bias's scale is a product that its framework has rounded


@dataclass(frozen=True)
class Coding:
    """What levels stand for. The axis counts from the end, so broadcasting keeps it."""

    scale: Term
    zero: Term
    dtype: str
    axis: int = -1

    @property
    def is_per_tensor(self) -> bool:
        return all(size == 1 for size in (*self.scale.shape, *self.zero.shape))

    @property
    def has_no_offset(self) -> bool:
        return self.zero.known is not None and not self.zero.known.any()

    def is_like(self, other: Coding) -> bool:
        """But for the dtype."""
        on_one_axis = self.axis == other.axis or self.is_per_tensor or other.is_per_tensor
        return on_one_axis and _are_close(self.scale, other.scale, _SAME_SCALE) and _are_close(self.zero, other.zero, 0)


def _are_close(a: Term, b: Term, tolerance: float) -> bool:
    if a.known is None or b.known is None:
        return a.atom is b.atom
    sizes = a.known.size, b.known.size
    return (1 in sizes or sizes[0] == sizes[1]) and np.allclose(a.known, b.known, tolerance, 0)


def coding_of(x: Term, scale: Term, zero: Term, dtype: str, axis: int) -> Coding:
    coding = Coding(scale, zero, dtype)
    return coding if coding.is_per_tensor or not x.rank else replace(coding, axis=axis % x.rank - x.rank)


@dataclass(frozen=True)
class Levels:
    term: Term
    coding: Coding

    def recoded(self, wanted: Coding) -> Levels:
        (x, own), dtype = (self.term, self.coding), wanted.dtype
        if own.is_like(wanted) and dtype in (own.dtype, "int32"):
            return Levels(x.cast(dtype), wanted)
        if not wanted.is_per_tensor:  # which `qnn.requantize` cannot give
            return quantised(self.as_floats(), wanted)
        parameters = own.scale, own.zero, wanted.scale, wanted.zero
        return Levels(call("qnn.requantize", x, *parameters, axis=own.axis, out_dtype=dtype), wanted)

    def as_floats(self) -> Term:
        return call("qnn.dequantize", self.term, self.coding.scale, self.coding.zero, axis=self.coding.axis)

    def widened(self) -> Levels:
        return self.recoded(replace(self.coding, dtype="int32"))


def quantised(x: Term, coding: Coding) -> Levels:
    return Levels(call("qnn.quantize", x, coding.scale, coding.zero, axis=coding.axis, out_dtype=coding.dtype), coding)


@dataclass(frozen=True)
class Step:
    """One operator of a region. An operand is `Levels`, a tuple of them, or the `Term` of a constant or of integers."""

    operator: Any
    operands: list[Any]
    out: Code
    goal: Coding | None  # of the region's result
    is_last: bool

    def applied_to(self, *operands: Term) -> Any:
        result = self.out.apply(self.operator, [each.atom for each in operands])
        return tuple(map(term, self.out.fields(result))) if result.type.parts else term(result)

    def levels(self, position: int = 0, per_tensor: bool = False) -> Levels:
        x = self.operands[position]
        require(isinstance(x, Levels), "operand {} is not dequantised", position + 1)
        require(not per_tensor or x.coding.is_per_tensor, "operand {} has a scale for each channel", position + 1)
        return x

    def goal_in(self, dtype: str) -> Coding:
        """For an operator whose result has its operand's dtype. Bytes of the other sign cover the same numbers."""
        require(self.goal is not None and self.goal.is_per_tensor, "no single scale is known for its result")
        assert self.goal is not None
        if dtype == self.goal.dtype or dtype == "int32":
            return replace(self.goal, dtype=dtype)
        require(
            bits(dtype) == bits(self.goal.dtype) == 8, "its operand is {}, and the result {}", dtype, self.goal.dtype
        )
        return replace(
            self.goal, dtype=dtype, zero=self.goal.zero + (signed_offset(dtype) - signed_offset(self.goal.dtype))
        )


Rule = Callable[[Step], Any]  # gives `Levels` or a tuple of them, and refuses with `require`
RULES: dict[str, Rule] = {}
OPTIONAL_RULES: dict[str, Rule] = {}  # these lose much precision


def _rule(names: str, table: dict[str, Rule] = RULES) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        table.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


@_rule("reshape squeeze strided_slice expand_dims broadcast_to take split max min nn.batch_flatten nn.depth_to_space")
def _moved(step: Step) -> Any:
    x = step.levels(per_tensor=True)
    result = step.applied_to(x.term, *step.operands[1:])
    return tuple(Levels(each, x.coding) for each in result) if isinstance(result, tuple) else Levels(result, x.coding)


@_rule("topk")
def _best(step: Step) -> Any:
    require(step.operator.ret_type == "values", "it gives indices")
    return _moved(step)


@_rule("transpose")
def _transposed(step: Step) -> Levels:
    x = step.levels()
    if x.coding.is_per_tensor:
        return _moved(step)
    rank = x.term.rank
    axes = [axis % rank - rank for axis in step.operator.axes or reversed(range(rank))]
    return Levels(step.applied_to(x.term), replace(x.coding, axis=axes.index(x.coding.axis) - rank))


@_rule("nn.max_pool2d image.resize2d")
def _within_channels(step: Step) -> Levels:
    x, layout = step.levels(), step.operator.layout
    keeps_axis = layout[x.coding.axis] == "C" and getattr(step.operator, "out_layout", "") in ("", layout)
    require(x.coding.is_per_tensor or keeps_axis, "its scales do not lie along the channels")
    return Levels(step.applied_to(x.term), x.coding)


@_rule("mean nn.global_avg_pool2d nn.adaptive_avg_pool1d nn.adaptive_avg_pool2d nn.avg_pool2d")
def _mean(step: Step) -> Levels:
    """The last of a region works in the result's scale, which may be finer."""
    x, pool = step.levels(per_tensor=True), step.operator
    has_goal = step.is_last and step.goal is not None and step.goal.is_per_tensor and pool.name != "mean"
    counts_padding = getattr(pool, "count_include_pad", False) and any(pool.padding)
    if pool.name == "nn.avg_pool2d" and x.coding.dtype in BYTE_DTYPES and not counts_padding:
        coding = step.goal_in(x.coding.dtype) if has_goal else x.coding
        return Levels(call("qnn.avg_pool2d", x.term, *_parameters(x.coding, coding), **pool.attributes), coding)
    wide = step.goal_in("int32") if has_goal else replace(x.coding, dtype="int32")
    wide = replace(wide, zero=number(0, "int32")) if counts_padding else wide
    result = Levels(step.applied_to(x.recoded(wide).term), wide)
    return result if has_goal else result.recoded(x.coding)


def _parameters(*codings: Coding) -> list[Term]:
    return [each for coding in codings for each in (coding.scale, coding.zero)]


@_rule("nn.conv2d nn.conv2d_transpose nn.dense nn.batch_matmul")
def _product(step: Step) -> Levels:
    x, weight, plain = step.levels(0, per_tensor=True), step.levels(1), step.operator
    data, own = x.coding, weight.coding
    if layout := getattr(plain, "kernel_layout", None):
        filter_axis, axis = layout.index("O") - 4, (plain.out_layout or plain.data_layout).index("C") - 4
    else:
        filter_axis, axis = -2 if plain.transposes[1] else -1, -1
    require(own.is_per_tensor or own.axis == filter_axis, "the scales of its weight do not lie along the filters")
    attributes = plain.attributes_named(*plain.defaults) | {"out_dtype": "int32"}
    sums = call(f"q{plain.name}", x.term, weight.term, data.zero, own.zero, data.scale, own.scale, **attributes)
    return Levels(sums, coding_of(sums, data.scale * own.scale, number(0, "int32"), "int32", axis))


@_rule("nn.bias_add")
def _biased(step: Step) -> Levels:
    x, bias = step.levels().widened(), step.operands[1]
    on_axis = x.coding.is_per_tensor or x.coding.axis == step.operator.axis % x.term.rank - x.term.rank
    require(on_axis, "its scales do not lie along the axis of the bias")
    coding = Coding(x.coding.scale, number(0, "int32"), "int32")
    levels = bias.recoded(coding) if isinstance(bias, Levels) else quantised(bias, coding)
    return Levels(step.applied_to(x.term, levels.term), x.coding)


@_rule("concatenate")
def _joined(step: Step) -> Levels:
    parts = step.operands[0]
    require(all(isinstance(each, Levels) for each in parts), "a part is not dequantised")
    if len({each.coding.dtype for each in parts}) > 1:
        parts = [each.widened() for each in parts]
    coding, lists = (
        step.goal_in(parts[0].coding.dtype),
        zip(*[(x.term, *_parameters(x.coding)) for x in parts], strict=True),
    )
    return Levels(call("qnn.concatenate", *lists, *_parameters(coding), axis=step.operator.axis), coding)


def _level_of(value: float, x: Levels) -> Term:
    """It broadcasts against `x`."""
    coding, rank = x.coding, x.term.rank
    scale, zero = (term_along(each, rank, coding.axis) for each in (coding.scale, coding.zero))
    if scale.known is not None and zero.known is not None:
        with np.errstate(all="ignore"):
            return number(
                quantised_array(np.array(value, "float32"), Affine(scale.known, zero.known), coding.dtype), coding.dtype
            )
    return (call("round", value / scale) + zero.cast("float32")).cast(coding.dtype)


@_rule("nn.relu")
def _rectified(step: Step) -> Levels:
    x = step.levels()
    return Levels(call("maximum", x.term, _level_of(0, x)), x.coding)


@_rule("clip")
def _clipped(step: Step) -> Levels:
    x = step.levels()
    low, high = _level_of(step.operator.a_min, x), _level_of(step.operator.a_max, x)
    if low.known is not None and high.known is not None and not low.rank:
        return Levels(call("clip", x.term, a_min=low.known.item(), a_max=high.known.item()), x.coding)
    return Levels(call("maximum", call("minimum", x.term, high), low), x.coding)


@_rule("nn.pad")
def _padded(step: Step) -> Levels:
    x, value = step.levels(per_tensor=True), step.operands[1]
    filler = value.recoded(x.coding) if isinstance(value, Levels) else quantised(value.cast("float32"), x.coding)
    return Levels(step.applied_to(x.term, filler.term), x.coding)


def _both(step: Step) -> tuple[Levels, Levels]:
    """A constant takes the coding of the other operand, in int32 if it would saturate otherwise."""
    coding = next(each for each in step.operands if isinstance(each, Levels)).coding

    def as_levels(x: Any) -> Levels:
        if isinstance(x, Levels):
            return x
        if not coding.is_per_tensor:
            is_along = x.rank >= -coding.axis and x.shape[coding.axis] != 1
            return quantised(x, coding if is_along and step.operator.name == "add" else step.goal_in("int32"))
        scale, zero = coding.scale.known, coding.zero.known
        with np.errstate(all="ignore"):
            exact = np.inf if scale is None or zero is None else x.known / scale + zero
        fits = np.all((exact >= lowest(coding.dtype)) & (exact <= highest(coding.dtype)))
        return quantised(x, coding if fits else replace(coding, dtype="int32"))

    left, right = map(as_levels, step.operands)
    return (left, right) if left.coding.dtype == right.coding.dtype else (left.widened(), right.widened())


@_rule("add subtract multiply divide")
def _arithmetic(step: Step) -> Levels:
    name = step.operator.name
    if name in ("multiply", "divide") and (rescaled := _rescaled(step)):
        return rescaled
    require(name != "divide", "its divisor is not one positive constant")
    left, right = _both(step)
    a, b = left.coding, right.coding
    if name != "multiply" and a.dtype == "int32" and a.has_no_offset and a.is_like(b):
        return Levels(step.applied_to(left.term, right.term), a)
    coding, name = step.goal_in(a.dtype), "qnn.mul" if name == "multiply" else f"qnn.{name}"
    return Levels(
        call(name, left.term, right.term, *_parameters(a, b, coding), lhs_axis=a.axis, rhs_axis=b.axis), coding
    )


def _rescaled(step: Step) -> Levels | None:
    """A positive factor changes only what the levels stand for."""
    x, factor = step.operands
    if step.operator.name == "multiply" and isinstance(x, Term):
        x, factor = factor, x
    if not isinstance(x, Levels) or not isinstance(factor, Term) or factor.known is None or factor.rank:
        return None
    is_positive = 0 < factor.known < np.inf
    return Levels(x.term, replace(x.coding, scale=step.applied_to(x.coding.scale, factor))) if is_positive else None


@_rule("minimum maximum")
def _extreme(step: Step) -> Levels:
    left, right = _both(step)
    if left.coding.is_like(right.coding):
        return Levels(step.applied_to(left.term, right.term), left.coding)
    require(step.goal is not None, "its operands differ in scale, and none is known for its result")
    assert step.goal is not None
    coding = step.goal if step.is_last else step.goal_in("int32")
    return Levels(step.applied_to(left.recoded(coding).term, right.recoded(coding).term), coding)


@_rule("abs erf exp log rsqrt sigmoid sqrt tanh nn.leaky_relu")
@_rule("nn.softmax", OPTIONAL_RULES)
def _unary(step: Step) -> Levels:
    x, plain = step.levels(per_tensor=True), step.operator
    coding, name = step.goal_in(x.coding.dtype), f"qnn.{plain.name.removeprefix('nn.')}"
    return Levels(call(name, x.term, *_parameters(x.coding, coding), **plain.attributes_named(*plain.defaults)), coding)
