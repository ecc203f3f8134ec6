"""Operators that put new elements around or between those of a tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from ...ir.dtypes import FLOATS
from ...ir.expr import Expr
from ...ir.limits import MAX_ELEMENTS
from ...ir.loop_builder import Operand, Stored, TensorSpec, grid, let, require
from ...ir.operator import Operator
from ...ir.scalar import Dim, Scalar, all_of, cast, clamp, const, equal, maximum, minimum, select
from ..attributes import Ints
from ..derivatives import Term, added_at, call, counters, counting, number, zeros
from ..registry import operator
from ..rules import Array, cast_array, replaced
from ..sizes import checked_product, integer_at, integer_terms, listed, only_element
from ..usage import Usage

Widths = Sequence[Sequence[Dim]]  # for each axis, what goes before it and what after
_CUTS_TOO_MUCH = "the widths {} cut more than the {} elements of an axis"


def number_as(value: float, dtype: str) -> Scalar:
    """An attribute's value, converted as `cast` would."""
    return cast(const(value, "float64"), dtype)


def require_pairs(widths: Widths, count: int, role: str) -> None:
    fits = len(widths) == count and all(len(pair) == 2 for pair in widths)
    require(fits, "{} must be {} pairs, not {}", role, count, widths)
    bounded = all_of((width >= -MAX_ELEMENTS) & (width <= MAX_ELEMENTS) for pair in widths for width in pair)
    require(bounded, "{} {} are too large", role, widths)


def _fill(out: Stored, value: Scalar) -> None:
    value = let(value)
    with grid(out.shape) as at:
        out[at] = value


class _Padding(Operator):
    """A subclass defines `widths(x, *others)` and `fill_value(x, *others)`. A negative width cuts elements off."""

    widths: ClassVar[Callable[..., Widths]]
    fill_value: ClassVar[Callable[..., Scalar]]

    @property
    def border(self) -> Any:
        """What is put there, under NumPy's name: "constant", "edge", "reflect", "symmetric" or "wrap"."""
        raise NotImplementedError

    def infer(self, x: Operand, *others: Operand) -> TensorSpec:
        widths = self.widths(x, *others)
        require_pairs(widths, x.rank, "the widths")
        self.fill_value(x, *others)
        return TensorSpec([self._padded(size, *pair) for size, pair in zip(x.shape, widths, strict=True)], x.dtype)

    def _padded(self, size: Dim, before: Dim, after: Dim) -> Dim:
        padded, pair = let(size + (before + after)), (before, after)
        require((before + after >= 0) | (padded >= 0), _CUTS_TOO_MUCH, pair, size)
        if self.border != "constant":
            narrowest, widest = minimum(before, after), maximum(before, after)
            require((narrowest >= 0) | (size + narrowest >= 0), _CUTS_TOO_MUCH, pair, size)
            reach = {"reflect": size - 1, "symmetric": size}.get(self.border, select(size > 0, MAX_ELEMENTS, 0))
            message = "an axis of size {} is too short for {} padding by {}"
            require((widest <= 0) | (widest <= reach), message, size, self.border, pair)
        return padded

    def by_numpy(self, x: Array, widths: Sequence[Sequence[int]], value: Array) -> Array:
        shape = [size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)]
        result = np.full(shape, cast_array(value.reshape(()), x.dtype.name))
        if result.size == 0:
            return result
        if self.border == "constant":
            taken = [slice(max(-a, 0), max(size + min(b, 0), 0)) for size, (a, b) in zip(x.shape, widths, strict=True)]
            kept = x[tuple(taken)]
            result[tuple(slice(max(a, 0), max(a, 0) + n) for n, (a, _) in zip(kept.shape, widths, strict=True))] = kept
            return result
        for axis, (before, after) in enumerate(widths):
            sources = np.pad(np.arange(x.shape[axis]), (max(before, 0), max(after, 0)), self.border)
            x = x.take(sources[max(-before, 0) :][: shape[axis]], axis)
        return x

    def compute(self, out: Stored, x: Operand, *others: Operand) -> None:
        widths = self.widths(x, *others)
        if self.border == "constant":
            _fill(out, self.fill_value(x, *others))
            return _copy_inside(out, x, widths)
        with grid(out.shape) as at:
            out[at] = x[[self._source(i, size, *pair) for i, size, pair in zip(at, x.shape, widths, strict=True)]]

    def _source(self, index: Dim, size: Dim, before: Dim, after: Dim) -> Dim:
        index = index - before
        if ((before <= 0) & (after <= 0)) is True:
            return index
        if self.border == "edge":
            return clamp(index, 0, size - 1)
        if self.border == "wrap":
            return index % maximum(size, 1)
        repeated = int(self.border == "symmetric")
        return select(index < 0, -index - repeated, select(index < size, index, 2 * (size - 1) + repeated - index))

    def by_data(self, gradient: Term, x: Term, widths: Sequence[Sequence[Any]]) -> Term:
        if self.border == "constant":
            return _padded_term(gradient, [[-width for width in pair] for pair in widths])
        for axis, pair in enumerate(widths):
            if tuple(pair) != (0, 0):
                sources = _padded_term(counting(x.dims[axis]), [pair], self.border)
                added = added_at([*counters(gradient.dims[:axis], axis + 1), sources], gradient)
                gradient = added.to(zeros(replaced(gradient.dims, axis, x.dims[axis]), x.dtype))
        return gradient

    def by_value(self, gradient: Term, x: Term, widths: Sequence[Sequence[Any]], value: Term) -> Term | None:
        if self.border != "constant":
            return None
        is_data = _padded_term(number(1, "bool").stretched(x.sizes), widths)
        return call("sum", gradient.only_if(call("logical_not", is_data))).cast(value.dtype).reshaped(value.sizes)

    def pullback(self, gradient: Term, result: Term, x: Term, *value: Term) -> tuple[Term | None, ...]:
        widths = self.widths(x)
        return self.by_data(gradient, x, widths), *[self.by_value(gradient, x, widths, each) for each in value]


def _padded_term(x: Term, widths: Sequence[Sequence[Any]], border: str = "constant") -> Term:
    flat = [width for pair in widths for width in pair]
    if any(isinstance(width, Term) for width in flat):
        pairs = call("stack", flat).reshaped([x.rank, 2])
        return call("relax.onnx.pad", x, pairs, number(0, x.dtype), pad_mode=border)
    if border == "symmetric":
        return call("nn.mirror_pad", x, pad_width=widths)
    return call("relax.nn.pad", x, pad_width=flat, pad_mode="circular" if border == "wrap" else border)


def _copy_inside(out: Stored, x: Operand, widths: Widths) -> None:
    cuts = [let(maximum(-before, 0)) for before, _ in widths]
    shifts = [let(maximum(before, 0)) for before, _ in widths]
    kept = [let(maximum(size + minimum(a, 0) + minimum(b, 0), 0)) for size, (a, b) in zip(x.shape, widths, strict=True)]
    with grid(kept) as at:
        source = [index + cut for index, cut in zip(at, cuts, strict=True)]
        out[[index + shift for index, shift in zip(at, shifts, strict=True)]] = x[source]


class _PaddingByMode(_Padding):
    pad_mode: Literal["constant", "edge", "reflect"] = "constant"

    @property
    def border(self) -> str:
        return self.pad_mode


@operator(relay="nn.pad(data, pad_width, pad_value: number = 0, pad_mode='constant')")
class Pad(_PaddingByMode):
    """A negative width cuts elements off. The value is an operand, or as before TVM 0.8 the attribute `pad_value`."""

    pad_width: tuple[Ints, ...]
    pad_value: float = 0.0

    def widths(self, x: Operand, value: Operand | None = None) -> Widths:
        return self.pad_width

    def fill_value(self, x: Operand, value: Operand | None = None) -> Scalar:
        if value is None:
            return number_as(self.pad_value, x.dtype)
        require(self.pad_value == 0, "the value is given both as an operand and as `pad_value`")
        return cast(only_element(value, "the value"), x.dtype)

    def reference(self, x: Array, value: Array | None = None) -> Array:
        return self.by_numpy(x, self.pad_width, np.array(self.pad_value) if value is None else value)

    def in_relax(self, use: Usage, x: Expr, value: Expr | None = None) -> Expr | None:
        widths, number = [width for pair in self.pad_width for width in pair], value and use.number(value)
        if number is None or self.border != "constant" or min(widths, default=-1) < 0:
            return None
        return use.call("nn.pad", x, widths, "constant", float(number or 0)) if use.result.dtype in FLOATS else None


@operator(relay="dyn.nn.pad")
class DynamicPad(_PaddingByMode):
    ignored_attributes = ("pad_width",)

    def widths(self, x: Operand, widths: Operand, value: Operand) -> Widths:
        needed = x.rank, 2
        fits = widths.rank == 2 and all_of(equal(a, b) for a, b in zip(widths.shape, needed, strict=True))
        require(fits, "the widths must have shape {}, not {}", needed, widths.shape)
        return [[integer_at(widths, (axis, side)) for side in range(2)] for axis in range(x.rank)]

    def fill_value(self, x: Operand, widths: Operand, value: Operand) -> Scalar:
        return cast(only_element(value, "the value"), x.dtype)

    def reference(self, x: Array, widths: Array, value: Array) -> Array:
        return self.by_numpy(x, listed(widths), value)

    def pullback(self, gradient: Term, result: Term, x: Term, *others: Term) -> tuple[Term | None, ...]:
        given, value = others
        flat = integer_terms(given.reshaped([2 * x.rank]))
        widths = list(zip(flat[::2], flat[1::2], strict=True))
        return self.by_data(gradient, x, widths), None, self.by_value(gradient, x, widths, value)


@operator(relax="onnx.pad(x, widths, value, pad_mode='constant')")
class WrappingDynamicPad(DynamicPad):
    """`dyn.nn.pad`, which can also wrap around."""

    pad_mode: Literal["constant", "edge", "reflect", "wrap"] = "constant"  # type: ignore[assignment]


@operator(relax="nn.pad(data, pad_width, pad_mode='constant', pad_value=0.0)")
class FlatPad(_Padding):
    """`pad_width` lists what goes before and after each axis in turn. The last two arguments may swap places."""

    pad_width: Ints
    pad_mode: Literal["constant", "reflect", "replicate", "edge", "circular"] = "constant"
    pad_value: float = 0.0

    @classmethod
    def complete_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        mode, value = given["pad_mode"], given["pad_value"]
        if isinstance(mode, str):
            return {"pad_value": 0.0} if value is None else {}
        return {"pad_value": mode, "pad_mode": value if isinstance(value, str) else "constant"}  # as up to TVM 0.19

    @property
    def border(self) -> str:
        return {"replicate": "edge", "circular": "wrap"}.get(self.pad_mode, self.pad_mode)

    def widths(self, x: object) -> list[Ints]:
        return [self.pad_width[start : start + 2] for start in range(0, len(self.pad_width), 2)]

    def fill_value(self, x: Operand) -> Scalar:
        return number_as(self.pad_value, x.dtype)

    def reference(self, x: Array) -> Array:
        return self.by_numpy(x, self.widths(x), np.array(self.pad_value))

    def in_relay(self, use: Usage, x: Expr) -> Expr | None:
        if self.border == "wrap":
            return None
        return use.call("nn.pad", x, pad_width=self.widths(x), pad_mode=self.border, pad_value=self.pad_value)


@operator(relay="nn.mirror_pad(data, pad_width, mode='SYMMETRIC')")
class MirrorPad(_Padding):
    """Pads with a mirror image, which repeats the edge in the mode "SYMMETRIC" and not in "REFLECT"."""

    mode: Literal["SYMMETRIC", "REFLECT"] = "SYMMETRIC"
    pad_width: tuple[Ints, ...]

    @property
    def border(self) -> str:
        return self.mode.lower()

    def widths(self, x: Operand) -> Widths:
        return self.pad_width

    def fill_value(self, x: Operand) -> Scalar:
        return const(0, x.dtype)

    def reference(self, x: Array) -> Array:
        return self.by_numpy(x, self.pad_width, np.array(0))


@operator(relay="nn.dilate(data, strides, dilation_value=0.0)")
class Dilate(Operator):
    """Sets the elements `strides` apart, with `dilation_value` between them."""

    strides: Ints = (1, 1)
    dilation_value: float = 0.0

    def infer(self, x: Operand) -> TensorSpec:
        fits = len(self.strides) == x.rank and all(stride > 0 for stride in self.strides)
        require(fits, "`strides` must be {} positive numbers, not {}", x.rank, self.strides)
        pairs = zip(x.shape, self.strides, strict=True)
        shape = [let(checked_product([maximum(size - 1, 0), stride]) + minimum(size, 1)) for size, stride in pairs]
        return TensorSpec(shape, x.dtype)

    def reference(self, x: Array) -> Array:
        shape = [size and (size - 1) * stride + 1 for size, stride in zip(x.shape, self.strides, strict=True)]
        result = np.full(shape, cast_array(np.array(self.dilation_value), x.dtype.name))
        result[tuple(slice(None, None, stride) for stride in self.strides)] = x
        return result

    def compute(self, out: Stored, x: Operand) -> None:
        _fill(out, number_as(self.dilation_value, x.dtype))
        with grid(x.shape) as at:
            out[[index * stride for index, stride in zip(at, self.strides, strict=True)]] = x[at]

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (call("strided_slice", gradient, begin=[0] * x.rank, end=[MAX_ELEMENTS] * x.rank, strides=self.strides),)
