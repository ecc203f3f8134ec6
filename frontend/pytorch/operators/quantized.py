"""Statically quantized models. Their integers are multiplied as floats, which hold them exactly."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ....ir.dtypes import lowest
from ...writing.tensors import R, Tensor
from ..converters import Arguments, Operand, converts
from ..functional import aten, computed
from ..library import name_of_dtype, operator_named, short_name, torch
from ..numbers import as_tensor
from ..payloads import QUANTIZED_DTYPES, Quantized, constant_payload, mapped
from .complex import MOVES, QUESTIONS
from .elementwise import clamp
from .products import convolution, linear

_ON_CODES = MOVES | QUESTIONS | {"max_pool1d", "max_pool2d", "max_pool3d", "pixel_shuffle", "channel_shuffle"}
_ON_CODES |= {"upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d", "dropout"}
_KEEP_THE_SCALE = {"avg_pool2d", "adaptive_avg_pool2d", "_adaptive_avg_pool2d", "mean", "upsample_bilinear2d"}
_on_quantized: Callable[..., Any] = partial(converts, of=Quantized)


def _centred(x: Quantized) -> Tensor:
    return x.codes.astype("float32") - x.zero_point


def _quantized(x: Tensor, scale: Operand, zero_point: Operand, dtype: str, factor: Tensor | None = None) -> Quantized:
    """`x` times the `factor` is the value over the scale."""
    scale, zero_point = (as_tensor(each, "float32").scalar() for each in (scale, zero_point))
    codes = R("quantize", x, 1 / scale if factor is None else factor, zero_point, None, dtype, multiplies=True)
    return Quantized(codes, scale, zero_point)


@converts("quantize_per_tensor")
def quantize(x: Tensor, scale: Operand, zero_point: Operand, dtype: Any, /) -> Quantized:
    names = {theirs: ours for ours, theirs in QUANTIZED_DTYPES.items()}
    return _quantized(x, scale, zero_point, names.get(dtype) or name_of_dtype(dtype))


@_on_quantized("dequantize")
def dequantize(x: Quantized, /) -> Tensor:
    return R("dequantize", x.codes, x.scale, x.zero_point, None, in_float32=True)


_on_quantized("int_repr")(lambda x, /: x.codes)
_on_quantized("q_scale")(lambda x, /: aten("item", x.scale))
_on_quantized("q_zero_point")(lambda x, /: aten("Int.Tensor", x.zero_point))


@_on_quantized("*")
def with_the_same_scale(operator: Any, arguments: Arguments) -> Any:
    name, x = short_name(operator), next(iter(arguments.values()))
    if not isinstance(x, Quantized) or name not in _ON_CODES | _KEEP_THE_SCALE:
        return NotImplemented
    if name in _ON_CODES:
        result = computed(operator, mapped(arguments, Quantized, lambda each: each.codes))
        return mapped(result, Tensor, lambda codes: x.map(lambda _: codes))
    steps = computed(operator, mapped(arguments, Quantized, _centred))
    return _quantized(steps, x.scale, x.zero_point, x.codes.dtype, as_tensor(1, "float32"))


@_on_quantized("relu")
def relu(x: Quantized, /) -> Quantized:
    return x.map(lambda codes: R("maximum", codes, x.zero_point.astype(codes.dtype)))


@_on_quantized("hardtanh", "relu6", "quantized::relu6")
def limited(x: Quantized, /, min_val: float = 0, max_val: float = 6, inplace: bool = False) -> Quantized:
    return (
        NotImplemented
        if inplace
        else _quantized(clamp(dequantize(x), min_val, max_val), x.scale, x.zero_point, x.codes.dtype)
    )


@_on_quantized("sigmoid")
def sigmoid(x: Quantized, /) -> Quantized:
    return _quantized(R("sigmoid", dequantize(x)), 1 / 256, lowest(x.codes.dtype), x.codes.dtype)


def _requantized(y: Tensor, scale: Operand, zero_point: Operand, like: Quantized, rectifies: bool) -> Quantized:
    result = _quantized(y, scale, zero_point, like.codes.dtype)
    return relu(result) if rectifies else result


def _weighted(rectifies: bool, x: Quantized, packed: Any, scale: Operand, zero_point: Operand, /) -> Quantized:
    """A linear layer or a convolution, whose weight and bias PyTorch keeps in an object."""
    is_linear = "Linear" in packed._type().name()
    weight, bias = mapped(
        operator_named("quantized::linear_unpack")(packed) if is_linear else packed.unpack(),
        torch.Tensor,
        constant_payload,
    )
    if is_linear:
        sums = linear(_centred(x), _centred(weight), None)
    else:
        stride, padding, dilation = map(list, (packed.stride(), packed.padding(), packed.dilation()))
        options = packed.groups(), packed.transpose(), list(packed.output_padding())
        sums = convolution(_centred(x), _centred(weight), None, stride, padding, dilation, *options)
    by_channel = [-1, *[1] * (0 if is_linear else sums.rank - 2)]
    unit = weight.scale.reshape(by_channel) * x.scale
    sums = sums if bias is None else sums + bias.reshape(by_channel) / unit
    result = _quantized(sums, scale, zero_point, x.codes.dtype, unit / as_tensor(scale, "float32"))
    return relu(result) if rectifies else result


def _along_one_axis(rectifies: bool, x: Quantized, packed: Any, scale: Operand, zero_point: Operand, /) -> Quantized:
    """Its weight is packed as that of an image with one row."""
    y = _weighted(rectifies, x.map(lambda codes: R("expand_dims", codes, 2)), packed, scale, zero_point)
    return y.map(lambda codes: R("squeeze", codes, [2]))


def _of_two(
    name: str, rectifies: bool, a: Quantized, b: Quantized, /, scale: Operand, zero_point: Operand
) -> Quantized:
    return _requantized(R(name, dequantize(a), dequantize(b)), scale, zero_point, a, rectifies)


def _joined(
    rectifies: bool, parts: list[Quantized], dim: int, scale: Operand | None, zero_point: Operand | None, /
) -> Quantized:
    scale, zero_point = (
        own if given is None else given for given, own in ((scale, parts[0].scale), (zero_point, parts[0].zero_point))
    )
    return _requantized(aten("cat", list(map(dequantize, parts)), dim), scale, zero_point, parts[0], rectifies)


for _suffix, _rectifies in (("", False), ("_relu", True)):
    _on_quantized(*[f"quantized::{name}{_suffix}" for name in ("linear", "conv2d", "conv3d")])(
        partial(_weighted, _rectifies)
    )
    _on_quantized(f"quantized::conv1d{_suffix}")(partial(_along_one_axis, _rectifies))
    _on_quantized(f"quantized::add{_suffix}")(partial(_of_two, "add", _rectifies))
    _on_quantized(f"quantized::mul{_suffix}")(partial(_of_two, "multiply", _rectifies))
    _on_quantized(f"quantized::cat{_suffix}")(partial(_joined, _rectifies))
_on_quantized("quantized::conv_transpose2d", "quantized::conv_transpose3d")(partial(_weighted, False))
_on_quantized("quantized::conv_transpose1d")(partial(_along_one_axis, False))


@_on_quantized("cat")
def cat(parts: list[Quantized], dim: int, /) -> Quantized:
    return _joined(False, parts, dim, None, None)


def _through_floats(name: str, operator: Any, arguments: Arguments) -> Quantized:
    """PyTorch's own operator of this name, with the scale and the zero point of the result among the arguments."""
    *operands, scale, zero_point = arguments.values()
    operands = [each for key, each in zip(arguments, operands, strict=False) if key != "inplace"]
    y = aten(name, *mapped(operands, Quantized, dequantize))
    return _quantized(y, scale, zero_point, operands[0].codes.dtype)


for _name in ("hardswish", "leaky_relu", "sigmoid", "layer_norm", "group_norm"):
    _on_quantized(f"quantized::{_name}")(partial(_through_floats, _name))


def _faked(x: Tensor, scale: Tensor, zero_point: Tensor, lowest_code: int, highest_code: int) -> Tensor:
    return (clamp(R("round", x * (1 / scale)) + zero_point, lowest_code, highest_code) - zero_point) * scale


@converts("fake_quantize_per_tensor_affine")
def fake_quantize(x: Tensor, scale: Operand, zero_point: Operand, quant_min: int, quant_max: int, /) -> Tensor:
    return _faked(x, as_tensor(scale, x.dtype).scalar(), as_tensor(zero_point, x.dtype).scalar(), quant_min, quant_max)


@converts("fake_quantize_per_channel_affine")
def fake_quantize_channels(
    x: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int, /
) -> Tensor:
    shape = [-1, *[1] * (x.rank - 1 - x.axis(axis))]
    return _faked(
        x, scale.astype(x.dtype).reshape(shape), zero_point.astype(x.dtype).reshape(shape), quant_min, quant_max
    )
