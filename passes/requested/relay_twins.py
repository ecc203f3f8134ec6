"""The Relay operators that mean what a Relax operator means, in a module that `lower_relax` has been over.

A rule is given a shape as a list of int64 scalars. It gives None to keep the operator, which Relay then borrows.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pyrsistent import pvector

from ...ir.dtypes import FLOATS, INDEX
from ...ir.expr import ATOMS, Apply, Constant, Expr, Tuple, constant
from ...ir.limits import MAX_ELEMENTS
from ...ir.types import Type
from ...ops.attributes import instantiate
from ...ops.registry import RELAY_OPERATORS
from ..machinery.builder import BlockBuilder

Shape = list[Expr]
_RULES: dict[str, Callable[..., Expr | None]] = {}


class _Call:
    """What a rule is shown. The operator's attributes are its own."""

    def __init__(self, apply: Apply, result: Type, out: BlockBuilder) -> None:
        self._apply, self._out = apply, out
        self.result: Any = result

    def __getattr__(self, name: str) -> Any:
        return getattr(self._apply.operator, name)

    def type_of(self, atom: Expr) -> Any:
        return self._out.module.type_of(atom)

    def rank_of(self, atom: Expr) -> int:
        return len(self.type_of(atom).shape)

    def attributes(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    def relay(self, name: str, /, *args: Expr, **attributes: Any) -> Apply:
        operands = pvector([self._atom(arg) for arg in args])
        return Apply(instantiate(RELAY_OPERATORS[name], attributes), operands, span=self._apply.span)

    def tuple(self, fields: Sequence[Expr]) -> Tuple:
        return Tuple(pvector([self._atom(field) for field in fields]), span=self._apply.span)

    def vector(self, shape: Shape) -> Expr:
        if (sizes := _numbers(shape)) is not None:
            return constant(np.array(sizes, INDEX))
        return self.relay("stack", self.tuple(shape))

    def _atom(self, value: Expr) -> Expr:
        return value if isinstance(value, ATOMS) else self._out.emit(value)


def twin(apply: Apply, operands: Sequence[Expr | Shape], result: Type, out: BlockBuilder) -> Expr | None:
    """The same value by Relay's operators, after any bindings that it needs. Its type may say less than `result`."""
    rule = _RULES.get(apply.operator.relax_name)
    return rule(_Call(apply, result, out), *operands) if rule else None


def index(number: int) -> Constant:
    return constant(np.array(number, INDEX))


def _numbers(scalars: Sequence[Expr]) -> list[Any] | None:
    known = [each.value.item() for each in scalars if isinstance(each, Constant)]
    return known if len(known) == len(scalars) else None


def _rule(names: str) -> Callable[[Any], Any]:
    return lambda rule: _RULES.update({name: rule for name in names.split()})


# Shapes as values, which become tuples


@_rule("vm.make_shape")
def _make_shape(call: _Call, sizes: Expr) -> Expr:
    return sizes


@_rule("shape_of")
def _shape_of(call: _Call, x: Expr) -> Expr:
    return call.tuple([call.relay("relax.vm.size_of", x, axis=axis) for axis in range(call.rank_of(x))])


@_rule("tensor_to_shape")
def _tensor_to_shape(call: _Call, vector: Expr) -> Expr:
    sizes = [call.relay("take", vector, index(axis), axis=0) for axis in range(len(call.result.fields))]
    is_wide = call.type_of(vector).dtype == INDEX
    return call.tuple(sizes if is_wide else [call.relay("cast", size, dtype=INDEX) for size in sizes])


@_rule("shape_to_tensor")
def _shape_to_tensor(call: _Call, shape: Shape) -> Expr:
    return call.vector(shape)


# Operators that take shapes


def _to_a_shape(call: _Call, shape: Shape, *tensors: Expr, **attributes: Any) -> Expr:
    if (sizes := _numbers(shape)) is not None:
        return call.relay(call.relax_name, *tensors, shape=sizes, **attributes)
    return call.relay(f"dyn.{call.relax_name}", *tensors, call.vector(shape), **attributes)


@_rule("zeros ones full")
def _filled(call: _Call, shape: Shape, *value: Expr) -> Expr:
    return _to_a_shape(call, shape, *value, dtype=call.result.dtype)


@_rule("broadcast_to")
def _broadcast_to(call: _Call, x: Expr, shape: Shape) -> Expr:
    return _to_a_shape(call, shape, x)


@_rule("reshape")
def _reshape(call: _Call, x: Expr, shape: Shape) -> Expr:
    if not call.result.has_unknown_dim and _numbers(shape) is not None:
        return call.relay("reshape", x, newshape=call.result.shape, allowzero=0 in call.result.shape)
    for axis in call.copied:
        shape[axis] = call.relay("relax.vm.size_of", x, axis=axis) if axis < call.rank_of(x) else shape[axis]
    return call.relay("dyn.reshape", x, call.vector(shape), allowzero=True)


@_rule("strided_slice")
def _strided_slice(call: _Call, x: Expr, begin: Shape, end: Shape, strides: Shape | None = None) -> Expr:
    bounds = {"begin": begin, "end": end, "strides": strides or [index(1)] * len(begin)}
    if None not in (known := {name: _numbers(each) for name, each in bounds.items()}).values():
        return call.relay("strided_slice", x, axes=call.axes, **known)
    rank, vectors = call.rank_of(x), []
    for given, whole in zip(bounds.values(), (0, MAX_ELEMENTS, 1), strict=True):
        by_axis = {axis % rank: bound for axis, bound in zip(call.axes, given, strict=True)}
        vectors.append(call.vector([by_axis.get(axis) or index(whole) for axis in range(rank)]))
    return call.relay("dyn.strided_slice", x, *vectors)


@_rule("image.resize2d image.resize3d")
def _resize(call: _Call, x: Expr, size: Shape) -> Expr | None:
    if call.rounding_method == "round" and call.method == "nearest_neighbor":
        return None  # the two languages take halves different ways
    how = call.attributes("layout", "method", "coordinate_transformation_mode", "rounding_method", "out_dtype")
    how |= call.attributes("cubic_alpha", "cubic_exclude", "extrapolation_value")
    if (sizes := _numbers(size)) is not None:
        return call.relay(call.relax_name, x, size=sizes, roi=call.roi, **how)
    if len(size) != 2:
        return None
    region = constant(np.array(call.roi or (0, 0, 0, 0), "float32"))
    return call.relay("dyn.image.resize2d", x, call.vector(size), region, **how)


# Operators that Relay has in another form


@_rule("flatten")
def _flatten(call: _Call, x: Expr) -> Expr:
    return call.relay("reshape", x, newshape=[-1])


@_rule("squeeze")
def _squeeze(call: _Call, x: Expr) -> Expr:
    return call.relay("squeeze", x, axis=call.axis)


@_rule("expand_dims")
def _expand_dims(call: _Call, x: Expr) -> Expr:
    for axis in sorted(axis % len(call.result.shape) for axis in call.axis):
        x = call.relay("expand_dims", x, axis=axis)
    return x


@_rule("split")
def _split(call: _Call, x: Expr) -> Expr | None:
    sizes = [part.shape[call.axis] for part in call.result.parts]
    if not sizes or None in sizes or sum(sizes) != call.type_of(x).shape[call.axis]:
        return None
    return call.relay("split", x, indices_or_sections=np.cumsum(sizes[:-1]).tolist(), axis=call.axis)


@_rule("take")
def _take(call: _Call, x: Expr, indices: Expr) -> Expr | None:
    return None if call.mode == "nan" else call.relay("take", x, indices, **call.attributes("axis", "mode"))


@_rule("nn.pad")
def _pad(call: _Call, x: Expr) -> Expr | None:
    if call.border == "wrap":
        return None
    return call.relay("nn.pad", x, pad_width=call.widths(x), pad_mode=call.border, pad_value=call.pad_value)


@_rule("tril triu")
def _triangle(call: _Call, x: Expr, k: Expr) -> Expr:
    return call.relay("trilu", x, k, upper=call.upper)


@_rule("clip")
def _clip(call: _Call, x: Expr, *bounds: Expr) -> Expr | None:
    low, high = _numbers(bounds) or (math.nan, math.nan)
    return call.relay("clip", x, a_min=low, a_max=high) if call.result.dtype in FLOATS and low <= high else None


@_rule("matmul")
def _matmul(call: _Call, left: Expr, right: Expr) -> Expr | None:
    if call.rank_of(right) == 2:
        return call.relay("nn.matmul", left, right, out_dtype=call.out_dtype)
    if call.rank_of(left) == call.rank_of(right) == 3:
        return call.relay("nn.batch_matmul", left, right, out_dtype=call.out_dtype, transpose_b=False)
    return None


@_rule("linear")
def _linear(call: _Call, x: Expr, weight: Expr, bias: Expr | None = None) -> Expr | None:
    if call.rank_of(weight) != 2:
        return None
    product = call.relay("nn.dense", x, weight, out_dtype=call.out_dtype)
    return product if bias is None else call.relay("add", product, bias)


@_rule("nn.batch_norm")
def _batch_norm(call: _Call, *operands: Expr) -> Expr | None:
    return None if call.training else _norm(call, operands, axis=call.axis)


@_rule("nn.layer_norm")
def _layer_norm(call: _Call, *operands: Expr) -> Expr | None:
    return _norm(call, operands, axis=call.named_axes[0]) if len(call.named_axes) == 1 else None


@_rule("nn.instance_norm nn.group_norm")
def _channel_norm(call: _Call, *operands: Expr) -> Expr | None:
    if call.axis != 1 or list(call.named_axes) != list(range(2, len(call.result.shape))):
        return None
    return _norm(call, operands, **call.attributes(*["num_groups"] * (call.relax_name == "nn.group_norm")))


def _norm(call: _Call, operands: Sequence[Expr], **attributes: Any) -> Expr:
    return call.relay(call.relax_name, *operands, **attributes, **call.attributes("epsilon", "center", "scale"))
