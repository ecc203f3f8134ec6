"""The Relax operators that mean what a Relay operator means.

An operator that both languages declare as one class is its own twin. The others have a rule here, which gives None
for operands or attributes that it cannot carry over.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pyrsistent import pvector

from ..base.errors import CompileError
from ..frontend.relax.operands import UsageError
from ..frontend.relax.vocabulary import apply_operator
from ..ir.dtypes import FLOATS, INDEX
from ..ir.expr import Apply, Constant, Expr, Tuple, constant
from ..ir.relations import Fit, fit, outline
from ..ir.traversal import map_children
from ..ops.calls.relax_calls import written_call
from ..ops.rules import axes_of
from ..passes.machinery.builder import BlockBuilder
from ..passes.type_rules.derive_types import derived_type
from .buildable import attributes_beyond_relax

_IMPLIED = ("channels", "kernel_size", "units")  # attributes that only repeat what the operands' shapes say


class _Call:
    """What a rule is shown. The operator's attributes are its own, and `R(...)` makes an application."""

    def __init__(self, apply: Apply, values: Sequence[Expr], out: BlockBuilder) -> None:
        self._apply, self._values = apply, values
        self.types: list[Any] = [out.module.type_of(arg) for arg in apply.args]
        self.result: Any = derived_type(apply, out.module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._apply.operator, name)

    @property
    def shape(self) -> list[int] | None:
        """Of the result, if it is static and no size is 0, which a reshape would read as a code."""
        return list(self.result.shape) if all(self.result.shape) else None

    @property
    def rank(self) -> int:
        return len(self.types[0].shape)

    def number(self, position: int) -> Any:
        """The operand, if it is a constant of one element."""
        value = self._values[position]
        return value.value.item() if isinstance(value, Constant) and value.value.size == 1 else None

    def reduced_axes(self) -> list[int]:
        return list(self.axes(self.rank))

    def has_unproved_attributes(self) -> bool:
        """One that repeats a size of the weight is a check, or changes the meaning, where that size is unknown."""
        is_repeated = any(name in _IMPLIED for name in self.attributes)
        return is_repeated and any(type.has_unknown_dim for type in self.types[1:])


def R(name: str, /, *args: Any, **named: Any) -> Expr:
    return apply_operator(name, *args, **named)


_RULES: dict[str, Any] = {}


def _rule(names: str) -> Callable[[Any], Any]:
    return lambda rule: _RULES.update(dict.fromkeys(names.split(), rule))


def twin(apply: Apply, values: Sequence[Expr], out: BlockBuilder) -> Expr | None:
    """The same value by Relax's operators, after any bindings that it needs. `values` show constant operands."""
    trial = out.scope()
    try:
        call = _Call(apply, values, out)
        if call.has_unproved_attributes():
            return None
        if (made := _RULES.get(apply.operator.name, _as_declared)(call, *apply.args)) is None:
            return None
        result = trial.assign(_placed(made, apply))
    except (UsageError, CompileError):
        return None  # Relax's operator is the narrower
    if outline(result.type) is not outline(call.result) or fit(result.type, call.result) == Fit.NEVER:
        return None
    out.bindings += trial.bindings[:-1]
    return trial.bindings[-1].value


def _placed(made: Any, original: Apply) -> Any:
    if not isinstance(made, Apply | Tuple):
        return made
    return replace(map_children(made, lambda child: _placed(child, original)), span=original.span)


def _as_declared(call: _Call, *args: Expr) -> Expr | None:
    operator = call._apply.operator
    if operator.is_identity:
        return args[0]
    if operator.relax_name.startswith(("relay.", "vm.")):
        return None
    if not attributes_beyond_relax(operator).issubset(_IMPLIED):
        return None
    name, positional, named = written_call(call._apply)
    return R(name, *positional, **named)


# Elementwise


@_rule("copy")
def _copy(call: _Call, x: Expr) -> Expr:
    return x


@_rule("cast_like")
def _cast_like(call: _Call, x: Expr, like: Expr) -> Expr:
    return R("astype", x, call.result.dtype)


@_rule("trunc_divide trunc_mod fast_exp fast_erf fast_tanh")
def _under_another_name(call: _Call, *args: Expr) -> Expr | None:
    if call.name == "trunc_divide" and call.result.dtype in FLOATS:
        return R("trunc", R("divide", *args))
    return R(call.name.partition("_")[2], *args)


@_rule("clip")
def _clip(call: _Call, x: Expr) -> Expr | None:
    limits = np.finfo(call.result.dtype) if call.result.dtype in FLOATS else None
    is_plain = limits and float(limits.min) <= call.a_min <= call.a_max <= float(limits.max)
    return R("clip", x, call.a_min, call.a_max) if is_plain else None


@_rule("nn.bias_add")
def _bias_add(call: _Call, x: Expr, bias: Expr) -> Expr | None:
    if call.types[1].shape[0] is None or call.types[0].shape[call.axis] is None:
        return None  # the sizes must be equal, and would broadcast
    return R("add", x, _along(bias, call.axis, call.rank))


def _along(vector: Expr, axis: int, rank: int) -> Expr:
    """A vector that broadcasts along one axis."""
    return R("expand_dims", vector, list(range(1, trailing + 1))) if (trailing := rank - 1 - axis % rank) else vector


# Creation


@_rule("zeros ones")
def _filled(call: _Call) -> Expr:
    return R(call.name, list(call.result.shape), call.result.dtype)


@_rule("full")
def _full(call: _Call, value: Expr) -> Expr:
    return R("full", list(call.result.shape), value, call.result.dtype)


@_rule("shape_of ndarray_size")
def _measure(call: _Call, x: Expr) -> Expr | None:
    if call.types[0].has_unknown_dim:
        return None
    sizes = np.array(call.types[0].shape, INDEX)
    return constant((sizes if call.name == "shape_of" else sizes.prod()).astype(call.result.dtype))


# Shapes


@_rule("reshape contrib_reverse_reshape reshape_like nn.batch_flatten")
def _reshape(call: _Call, x: Expr, *like: Expr) -> Expr | None:
    """A static result type has worked out the codes. Otherwise only 0 and -1 mean the same in Relax."""
    if call.name == "nn.batch_flatten":
        return R(call.name, x) if call.rank > 1 else None
    codes = getattr(call, "newshape", ())
    if not any(type.has_unknown_dim for type in call.types):
        return R("reshape", x, call.shape) if call.shape is not None else None
    is_plain = call.name == "reshape" and not call.allowzero and min(codes, default=0) >= -1
    return _reshape_by_codes(x, list(codes), call.result.shape) if is_plain else None


def _reshape_by_codes(x: Expr, codes: list[int], shape: Sequence[Any]) -> Expr | None:
    """Relay infers a -1 from the axes that it does not copy. Relax uses all, which fails if a copied one is empty."""
    if -1 not in codes or all(size for size, code in zip(shape, codes, strict=True) if code == 0):
        return R("reshape", x, codes)
    inferred = shape[codes.index(-1)]
    return R("reshape", x, [inferred if code == -1 else code for code in codes]) if inferred else None


@_rule("expand_dims")
def _expand_dims(call: _Call, x: Expr) -> Expr:
    first = call.axis % (call.rank + 1)
    return R("expand_dims", x, list(range(first, first + call.num_newaxis))) if call.num_newaxis else x


@_rule("squeeze")
def _squeeze(call: _Call, x: Expr) -> Expr | None:
    shape = call.types[0].shape
    ones = [axis for axis, size in enumerate(shape) if size == 1]
    axes = ones if call.axis is None else [call.axis] if isinstance(call.axis, int) else list(call.axis)
    return None if any(shape[axis] != 1 for axis in axes) else R("squeeze", x, axes) if axes else x


@_rule("broadcast_to broadcast_to_like")
def _broadcast_to(call: _Call, x: Expr, *like: Expr) -> Expr | None:
    return R("broadcast_to", x, call.shape) if call.shape and not any(t.has_unknown_dim for t in call.types) else None


@_rule("split")
def _split(call: _Call, x: Expr) -> Expr | None:
    sizes = [field.shape[call.axis] for field in call.result.fields]
    if len(sizes) < 2 or not all(sizes) or sum(sizes) != call.types[0].shape[call.axis]:
        return None
    return R("split", x, len(sizes) if len(set(sizes)) == 1 else np.cumsum(sizes[:-1]).tolist(), call.axis % call.rank)


@_rule("strided_slice")
def _strided_slice(call: _Call, x: Expr) -> Expr | None:
    axes = list(range(len(call.begin)) if call.axes is None else axes_of(call.axes, call.rank))
    strides, sizes = list(call.strides or ()) + [1] * len(axes), call.types[0].shape
    if call.slice_mode != "end" or len(call.end) != len(axes) or any(sizes[axis] is None for axis in axes):
        return None
    ranges = [
        range(sizes[axis])[slice(*bounds)] for axis, *bounds in zip(axes, call.begin, call.end, strides, strict=False)
    ]
    if not axes or not all(each and each.step > 0 for each in ranges):
        return None
    return R(
        "strided_slice", x, axes, *[[getattr(each, part) for each in ranges] for part in ("start", "stop", "step")]
    )


@_rule("nn.pad")
def _pad(call: _Call, x: Expr, *value: Expr) -> Expr | None:
    widths, number = [width for pair in call.pad_width for width in pair], call.number(1) if value else None
    is_plain = call.pad_mode == "constant" and number is not None and min(widths, default=-1) >= 0
    return R("nn.pad", x, widths, "constant", float(number or 0)) if is_plain and call.result.dtype in FLOATS else None


@_rule("take")
def _take(call: _Call, x: Expr, indices: Expr) -> Expr | None:
    if call.batch_dims or call.types[1].dtype not in ("int32", INDEX):
        return None
    if not all(call.types[0].shape if call.axis is None else [call.types[0].shape[call.axis]]):
        return None  # there may be nothing to clip to
    return R("take", R("flatten", x) if call.axis is None else x, indices, call.axis or 0, call.mode)


@_rule("trilu")
def _trilu(call: _Call, x: Expr, k: Expr) -> Expr | None:
    return None if call.number(1) is None else R("triu" if call.upper else "tril", x, call.number(1))


# Reductions


@_rule("sum prod max min mean")
def _reduction(call: _Call, x: Expr) -> Expr | None:
    return R(call.name, x, axes, call.keepdims) if (axes := call.reduced_axes()) else None


@_rule("argmax argmin")
def _position(call: _Call, x: Expr) -> Expr | None:
    if len(axes := call.reduced_axes()) != 1 or call.select_last_index or not call.types[0].shape[axes[0]]:
        return None
    return R("astype", R(call.name, x, axes[0], call.keepdims), call.result.dtype)


# Layers


def _product(call: _Call, left: Expr, right: Expr, transposed: Sequence[bool]) -> Expr | None:
    operands = []
    for operand, type, is_transposed in zip((left, right), call.types, transposed, strict=True):
        *batch, rows, columns = range(len(type.shape))
        operands.append(R("permute_dims", operand, [*batch, columns, rows]) if is_transposed else operand)
    return R("matmul", *operands) if call.result.dtype == call.types[0].dtype else None


@_rule("nn.dense")
def _dense(call: _Call, x: Expr, weight: Expr) -> Expr | None:
    return _product(call, x, weight, (False, True)) if call.rank > 1 else None


@_rule("nn.matmul nn.batch_matmul")
def _matmul(call: _Call, left: Expr, right: Expr) -> Expr | None:
    return _product(call, left, right, (call.transpose_a, call.transpose_b)) if call.rank > 1 else None


@_rule("nn.batch_norm")
def _batch_norm(call: _Call, *args: Expr) -> Expr:
    return R("nn.batch_norm", *args, call.axis % call.rank, call.epsilon, call.center, call.scale, training=False)


@_rule("nn.layer_norm")
def _layer_norm(call: _Call, *args: Expr) -> Expr:
    return R("nn.layer_norm", *args, [call.axis], call.epsilon, call.center, call.scale)


@_rule("nn.global_avg_pool2d nn.global_max_pool2d")
def _global_pool(call: _Call, x: Expr) -> Expr | None:
    axes = [call.layout.index(letter) for letter in "HW"]
    is_plain = call.layout.isalpha() and all(call.types[0].shape[axis] for axis in axes)  # an empty window has a value
    return R("mean" if "avg" in call.name else "max", x, axes, True) if is_plain else None


@_rule("nn.dropout")
def _dropout(call: _Call, x: Expr) -> Expr:
    return Tuple(pvector([x, R("ones_like", x)]))


@_rule("nn.fast_softmax")
def _softmax(call: _Call, x: Expr) -> Expr:
    return R("nn.softmax", x, call.axis)
