"""Which of Relax's operators stock TVM 0.27 builds. `guards.py` says where they differ. Tests hold both to TVM."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import isfinite, isinf
from typing import Any

from ..ir.dtypes import EMULATED_FLOATS, FLOATS, LARGEST_FLOAT32, NARROW_FLOATS, NUMBERS, SIGNED
from ..ir.expr import Apply, Constant, Expr, PrimValue
from ..ir.operator import Operator
from ..ir.types import PrimType, TensorType, Type
from ..ops.calls.relax_calls import attributes_beyond_relax
from ..ops.images.sampling import picks_surely
from ..ops.reductions.reduction import OverAxes
from ..passes.machinery.rewriting import with_attributes
from .kernel_guards import is_extreme
from .sizes import is_always_empty

_ANY_DTYPE = """astype broadcast_to concat expand_dims flatten flip full full_like ones ones_like
    permute_dims repeat reshape shape_of shape_to_tensor size split squeeze stack take tensor_to_shape tile where
    zeros zeros_like nn.batch_flatten strided_slice"""
_ON_NUMBERS = """equal not_equal add argmax argmin greater greater_equal less less_equal matmul max maximum
    min minimum multiply nn.relu prod subtract sum tril triu divide floor_divide floor_mod mod
    bitwise_and bitwise_or bitwise_xor bitwise_not image.resize2d image.resize3d"""
_CONVOLUTIONS = [f"nn.conv{rank}d{suffix}" for rank in (1, 2, 3) for suffix in ("", "_transpose")]
_ON_FLOATS = """acos acosh asin asinh atan atanh ceil clip cos cosh erf exp floor isfinite isinf log mean power
    round rsqrt sigmoid sin sinh sqrt square std tan tanh trunc variance nn.adaptive_avg_pool2d nn.avg_pool1d
    nn.avg_pool2d nn.avg_pool3d nn.batch_norm nn.gelu nn.gelu_tanh
    nn.leakyrelu nn.log_softmax nn.max_pool1d nn.max_pool2d nn.max_pool3d nn.pad nn.silu
    nn.softmax linear"""
_ON_BOOLS = "logical_and logical_or logical_xor logical_not"
_DTYPES = {
    name: dtypes
    for names, dtypes in (
        (_ANY_DTYPE, (*NUMBERS, "bool")),
        (_ON_NUMBERS, NUMBERS),
        (_ON_FLOATS, [name for name in FLOATS if name not in NARROW_FLOATS]),
        (_ON_BOOLS, ("bool",)),
    )
    for name in names.split()
}
_DTYPES |= dict.fromkeys(_CONVOLUTIONS, ("float32", "float64", "int32"))
_DTYPES |= dict.fromkeys(("abs", "negative", "sign"), SIGNED + FLOATS) | {"isnan": FLOATS}
_ON_FLOAT32 = """nn.layer_norm nn.rms_norm image.affine_grid image.grid_sample vision.get_valid_counts
    vision.multibox_transform_loc vision.non_max_suppression vision.roi_align vision.roi_pool"""
_DTYPES |= dict.fromkeys(_ON_FLOAT32.split(), ("float32",))
# Here these take a number as a tensor or as a primitive value, and in TVM only as one of the two.
_NUMBERS_AS = {"full": TensorType, "full_like": TensorType, "tril": PrimType, "triu": PrimType, "clip": PrimType}
_FILLS = ("full", "full_like")
_OVERFLOWING = ("add", "subtract", "multiply")
_SPOILT_BY_ZERO = ("multiply", "divide", "floor_divide", "floor_mod", "mod")
_PLAIN_LAYOUTS = (None, "", "NCW", "NCHW", "NCDHW", "NHWC")
_EXACT_IN_FLOAT32 = ("float32", "int8", "uint8", "int16", "uint16")


def _has_plain_layouts(operator: Any) -> bool:
    layouts = [getattr(operator, name) for name in ("layout", "data_layout") if name in operator.defaults]
    plain = (*_PLAIN_LAYOUTS, "NWC", "NDHWC") if operator.has_weight or "resize" in operator.name else _PLAIN_LAYOUTS
    return all(layout in plain for layout in layouts) and not getattr(operator, "out_layout", None)


def _has_plain_weight(conv: Any, *operands: Any) -> bool:
    if not conv.is_transposed:
        return conv.kernel_layout.isalpha()
    is_within_strides = all(extra < slide.stride for extra, slide in zip(conv.extensions, conv.slides, strict=True))
    return (conv.data_layout[:2], conv.kernel_layout) == ("NC", f"IO{conv.data_layout[2:]}") and is_within_strides


def _resizes_alike(resize: Any, x: Any, size: Any) -> bool:
    """TVM takes every element through float32, and its coordinates may differ from ours in the last bit."""
    how, sizes = resize.sampling(), list(zip([x.shape[axis] for axis in resize.axes()], size.sizes, strict=True))
    if how.crops or resize.out_dtype not in (None, x.dtype) or not all(type(n) is int for pair in sizes for n in pair):
        return False
    if min(target for _, target in sizes) < 2:
        return False
    if how.is_nearest:
        return x.dtype in _EXACT_IN_FLOAT32 and all(picks_surely(how, *pair) for pair in sizes)
    return x.dtype == "float32" and min(source for source, _ in sizes) > 1  # or it drops an infinity times 0


def _are_last(axes: Sequence[int], x: Any) -> bool:
    rank = len(x.shape)
    return [axis % rank for axis in axes] == list(range(rank - len(axes), rank))


def _has_plain_windows(pool: Any, *operands: Any) -> bool:
    """TVM's type rule drops a last window that starts in the padding, and its kernel does not."""
    pairs = zip(pool.slides, pool.pool_size, strict=True)
    return not pool.trimmed_ceil_mode or all(slide.after + slide.stride <= slide.span(taps) for slide, taps in pairs)


# Each takes the operator and the types of its operands.
_CONDITIONS: dict[str, Callable[..., bool]] = {
    "nn.layer_norm": lambda norm, x, *_: norm.center and norm.scale and _are_last(norm.named_axes, x),
    "nn.rms_norm": lambda norm, x, _: _are_last(norm.axes, x),
    **dict.fromkeys(_CONVOLUTIONS, _has_plain_weight),
    **dict.fromkeys(("image.resize2d", "image.resize3d"), _resizes_alike),
    "nn.batch_flatten": lambda _, x: len(x.shape) > 1,
    "repeat": lambda _, x: len(x.shape) > 0,
    "nn.leakyrelu": lambda relu, _: relu.alpha != 0,
    "strided_slice": lambda cut, *types: min(cut.axes, default=0) >= 0 or not any(type.symbols for type in types),
    "image.affine_grid": lambda _, x, size: len(size.sizes) == 2 and all(type(n) is int and n > 1 for n in size.sizes),
    "image.grid_sample": lambda how, x, grid: (
        grid.dtype == x.dtype and (how.layout, how.method) != ("NCDHW", "bicubic")
    ),
    **dict.fromkeys(("vision.roi_align", "vision.roi_pool"), lambda _, x, regions: regions.dtype == x.dtype),
    "where": lambda _, condition, *choices: condition.dtype == "bool",
    "flip": lambda flip, _: flip.axis is not None,
    "nn.pad": lambda pad, *_: pad.pad_mode == "constant",
    # TVM does not clip the positions to the axis.
    "split": lambda split, x: not (x.symbols and isinstance(split.indices_or_sections, tuple)),
    **{f"nn.{kind}_pool{rank}d": _has_plain_windows for kind in ("max", "avg") for rank in (1, 2, 3)},
}


def runs_in_tvms_runtime(operator: Operator) -> bool:
    """Such an operator needs no kernel, so the size of its result need not be known."""
    return operator.relax_name in ("shape_of", "tensor_to_shape") or (
        operator.relax_name == "unique" and not operator.attributes
    )


def without_promises(operator: Operator) -> Operator:
    """A slice clips its bounds whatever `assume_inbound` says, but TVM's would rely on it."""
    return with_attributes(operator, assume_inbound=False) if operator.attributes.get("assume_inbound") else operator


def _has_awkward_number(apply: Apply) -> bool:
    """TVM works out windows and paddings in 32 bits, and reads a float as a float32."""
    values = [*apply.operator.attributes.values(), *[arg.real for arg in apply.args if isinstance(arg, PrimValue)]]
    numbers = [number for value in values for number in (value if isinstance(value, tuple) else [value])]
    if any(isinstance(n, float) and not (abs(n) <= LARGEST_FLOAT32 or isinf(n)) for n in numbers):
        return True
    return apply.operator.relax_name != "strided_slice" and any(
        isinstance(n, int) and abs(n) >= 1 << 30 for n in numbers
    )


def _is_awkward(operand: Expr, name: str) -> bool:
    """TVM writes a constant of rank 0 into the kernel. There it refuses some, and simplifies others wrongly."""
    if not isinstance(operand, Constant) or operand.value.ndim or name == "where":
        return False
    number, dtype = operand.value.item(), operand.value.dtype.name
    if name == "astype" or is_extreme(number, dtype) or (dtype in ("uint32", "uint64") and name in _OVERFLOWING):
        return True
    return dtype in FLOATS and (name in _SPOILT_BY_ZERO if number == 0 else name in _FILLS and not isfinite(number))


def _converts_unsafely(operator: Operator, operands: Sequence[Any], result: Any) -> bool:
    if operator.relax_name in _FILLS:
        return operands[-1].dtype != result.dtype
    if not getattr(operator, "out_dtype", None):
        return False
    return result.dtype == "bool" or (operands[0].dtype in FLOATS and result.dtype not in FLOATS)


def _computes_an_emulated_float(operator: Operator, types: Sequence[Type]) -> bool:
    """TVM computes it in float32 too, but leaves out roundings as it sees fit."""
    only_passes = operator.only_moves or runs_in_tvms_runtime(operator)
    return not only_passes and any(getattr(type, "dtype", "") in EMULATED_FLOATS for type in types)


def is_buildable(apply: Apply, operands: Sequence[Type], result: Type) -> bool:
    operator, name = apply.operator, apply.operator.relax_name
    parts = [part for type in (*operands, result) for part in type.parts or [type]]
    dtype = next((type.dtype for type in parts if isinstance(type, TensorType | PrimType)), "int64")
    return (
        dtype in _DTYPES.get(name, ())
        and not _computes_an_emulated_float(operator, parts)
        and not any(is_always_empty(type) for type in parts if isinstance(type, TensorType))
        and all(isinstance(type, _NUMBERS_AS.get(name, object)) for type in operands[1:])
        and not (attributes_beyond_relax(operator) or _has_awkward_number(apply))
        and not (any(_is_awkward(arg, name) for arg in apply.args) or _converts_unsafely(operator, operands, result))
        and not (isinstance(operator, OverAxes) and not operator.axes(len(operands[0].sizes)))
        and _has_plain_layouts(operator)
        and (name not in _CONDITIONS or _CONDITIONS[name](operator, *operands))
    )
