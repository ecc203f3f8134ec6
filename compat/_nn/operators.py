"""`nn.op`: Relax's operators under the names and parameters that models use. `name` names the result's variable."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from .._core.importing import refuse_options
from .._core.namespaces import offer, offered
from .._core.objects import refused, unwrapped
from .._relax.expressions import const
from .tensors import OP, R, Tensor, as_tensor, emitted, get_default_dtype

operator = offered(OP)


def _unary(path: str) -> Callable[..., Tensor]:
    function, own = reduce(getattr, path.split("."), R), path.rpartition(".")[2]
    return lambda x, name=own: emitted(function(x), name)


def _binary(own: str) -> Callable[..., Tensor]:
    return lambda a, b, name=own: emitted(getattr(R, own)(a, b), name)


def _extreme(own: str) -> Callable[..., Tensor]:
    return lambda x1, x2, name=own: emitted(getattr(R, own)(x1, x2), name)


def _reduction(own: str) -> Callable[..., Tensor]:
    return lambda x, axis=None, keepdims=False, name=own: emitted(getattr(R, own)(x, axis, keepdims), name)


def _filled(own: str) -> Callable[..., Tensor]:
    return lambda shape, dtype="float32", name=own: emitted(getattr(R, own)(shape, dtype), name)


for _make, _paths in {
    _unary: "exp floor log negative sigmoid sqrt square tanh nn.relu nn.relu6 nn.silu",
    _binary: "add subtract multiply divide less less_equal greater greater_equal equal not_equal",
    _extreme: "maximum minimum",
    _reduction: "sum max min",
    _filled: "zeros ones",
}.items():
    offer(OP, **{path.rpartition(".")[2]: _make(path) for path in _paths.split()})
offer(OP, empty=_filled("zeros"))  # so that all executors agree


# Elements


@operator
def astype(x: Tensor, dtype: Any, name: str = "astype") -> Tensor:
    return x.astype(dtype, name)


@operator
def gelu(x: Tensor, approximate: str | None = None, name: str = "gelu") -> Tensor:
    return emitted((R.nn.gelu_tanh if approximate == "tanh" else R.nn.gelu)(x), name)


@operator
def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0, name: str = "softplus") -> Tensor:
    return emitted(R.nn.softplus(x, beta, threshold), name)


@operator
def prelu(x: Tensor, alpha: Tensor, name: str = "prelu") -> Tensor:
    return emitted(R.nn.prelu(x, alpha), name)


@operator
def where(condition: Tensor, x1: Tensor, x2: Tensor, name: str = "where") -> Tensor:
    return emitted(R.where(condition.astype("bool"), x1, x2), name)


@operator
def full(shape: Sequence[Any], fill_value: Any, dtype: str = "float32", name: str = "full") -> Tensor:
    return emitted(R.full(shape, as_tensor(fill_value, dtype), dtype), name)


@operator
def arange(start: Any, end: Any = None, step: Any = 1, dtype: str | None = "float32", name: str = "arange") -> Tensor:
    return emitted(R.arange(start, end, step, dtype), name)


# Arrangements


@operator
def reshape(x: Tensor, shape: Sequence[Any], name: str = "reshape") -> Tensor:
    return emitted(R.reshape(x, shape), name)


@operator
def broadcast_to(x: Tensor, shape: Sequence[Any], name: str = "broadcast_to") -> Tensor:
    return emitted(R.broadcast_to(x, shape), name)


@offered(OP, "permute_dims", "permute")
def permute_dims(x: Tensor, axes: Sequence[int] | None = None, name: str | None = None) -> Tensor:
    return emitted(R.permute_dims(x, axes), name or "permute_dims")


@operator
def unsqueeze(x: Tensor, dim: int, name: str = "unsqueeze") -> Tensor:
    return emitted(R.expand_dims(x, dim), name)


@operator
def squeeze(x: Tensor, axis: Any = -1, name: str = "squeeze") -> Tensor:
    return emitted(R.squeeze(x, axis), name)


@operator
def concat(x: Sequence[Tensor], dim: int, name: str = "concat") -> Tensor:
    return emitted(R.concat(list(x), dim), name)


@operator
def split(ary: Tensor, indices_or_sections: Any, axis: int = 0, name: str = "split") -> tuple[Tensor, ...]:
    return emitted(R.split(ary, indices_or_sections, axis), name)


@operator
def chunk(x: Tensor, chunks: int, dim: int = 0, name: str = "chunk") -> tuple[Tensor, ...]:
    return split(x, chunks, dim, name)


@operator
def repeat(x: Tensor, repeats: int, axis: int | None = None, name: str = "repeat") -> Tensor:
    return emitted(R.repeat(x, repeats, axis), name)


@operator
def take(x: Tensor, indices: Tensor, axis: int | None = None, name: str = "take") -> Tensor:
    return emitted(R.take(x, indices, axis), name)


@operator
def triu(x: Tensor, diagonal: Any = 0, name: str = "triu") -> Tensor:
    return emitted(R.triu(x, diagonal), name)


@operator
def pad(x: Tensor, pad: Sequence[int], mode: str = "constant", value: float = 0.0, name: str = "pad") -> Tensor:
    return emitted(R.nn.pad(x, pad, mode, value), name)


# Along an axis


@operator
def softmax(x: Tensor, axis: int = -1, name: str = "softmax") -> Tensor:
    return emitted(R.nn.softmax(x, axis), name)


@operator
def cumsum(data: Tensor, axis: Any = None, dtype: Any = None, exclusive: Any = None, name: str = "cumsum") -> Tensor:
    return emitted(R.cumsum(data, axis, dtype, bool(exclusive)), name)


@operator
def sort(x: Tensor, axis: int = -1, descending: bool = False, name: str = "sort") -> Tensor:
    return emitted(R.sort(x, axis, descending), name)


@operator
def argsort(
    data: Tensor, axis: int = -1, descending: bool = False, dtype: str = "int32", name: str = "argsort"
) -> Tensor:
    return emitted(R.argsort(data, axis, descending, dtype), name)


@operator
def topk(
    data: Tensor,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    largest: bool = True,
    dtype: str = "int32",
    name: str = "topk",
) -> Any:
    return emitted(R.topk(data, k, axis, ret_type, largest, dtype), name)


# Products


@operator
def matmul(a: Tensor, b: Tensor, out_dtype: Any = None, name: str = "matmul") -> Tensor:
    return emitted(R.matmul(a, b, out_dtype), name)


@operator
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    is_causal: bool | None = False,
    scale: float | None = None,
    name: str = "scaled_dot_product_attention",
) -> Tensor:
    """The axes are the batch, the sequence, the heads and their size."""
    refuse_options(attn_mask=attn_mask is not None)
    return emitted(R.nn.attention(query, key, value, scale=scale, causal_mask="TopLeft" if is_causal else None), name)


def _with_bias(result: Any, bias: Tensor | None, layout: str, name: str) -> Tensor:
    if bias is not None:
        result = R.add(result, R.reshape(bias, [math.prod(bias.shape) if axis == "C" else 1 for axis in layout]))
    return emitted(result, name)


def _convolution(own: str, usual_layout: str) -> Callable[..., Tensor]:
    def convolution(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        data_layout: str = usual_layout,
        name: str = own,
    ) -> Tensor:
        result = getattr(R.nn, own)(x, weight, stride, padding, dilation, groups, data_layout)
        return _with_bias(result, bias, data_layout, name)

    return offered(OP, own)(convolution)


conv1d, conv2d, conv3d = map(_convolution, ("conv1d", "conv2d", "conv3d"), ("NCW", "NCHW", "NCDHW"))


@operator
def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    name: str = "conv1d_transpose",
) -> Tensor:
    result = R.nn.conv1d_transpose(x, weight, stride, padding, output_padding, dilation, groups)
    return _with_bias(result, bias, "NCW", name)


# Norms


def _affine(weight: Tensor | None, bias: Tensor | None, shape: Sequence[Any], dtype: str) -> tuple[Any, Any]:
    return R.ones(shape, dtype) if weight is None else weight, R.zeros(shape, dtype) if bias is None else bias


@operator
def layer_norm(
    x: Tensor,
    normalized_shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    name: str = "layer_norm",
) -> Tensor:
    shape = list(normalized_shape) if isinstance(normalized_shape, list | tuple) else [normalized_shape]
    return emitted(R.nn.layer_norm(x, *_affine(weight, bias, shape, x.dtype), range(-len(shape), 0), eps), name)


@operator
def rms_norm(x: Tensor, weight: Tensor, axes: Any, epsilon: float = 1e-5, name: str = "rms_norm") -> Tensor:
    return emitted(R.nn.rms_norm(x, weight, axes, epsilon), name)


@operator
def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float = 1e-5,
    channel_axis: int = 1,
    axes: Sequence[int] | None = None,
    name: str = "group_norm",
) -> Tensor:
    affine = _affine(weight, bias, x.shape[channel_axis:][:1], x.dtype)
    axes = range(2, x.ndim) if axes is None else axes
    return emitted(R.nn.group_norm(x, *affine, num_groups, channel_axis, axes, eps), name)


# Images


@operator
def interpolate(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool | None = None,
    data_layout: str = "NCHW",
    name: str = "interpolate",
) -> Tensor:
    refuse_options(recompute_scale_factor=recompute_scale_factor, antialias=antialias)
    if size is None:
        lengths = [length for axis, length in zip(data_layout, x.shape, strict=False) if axis not in "NC"]
        size = list(map(_scaled, lengths, _pair(scale_factor)))
    if mode.startswith("nearest"):
        method, positions = "nearest_neighbor", "asymmetric"
    else:
        method, positions = mode.removeprefix("bi"), "align_corners" if align_corners else "half_pixel"
    return emitted(R.image.resize2d(x, _pair(size), None, data_layout, method, positions), name)


def _pair(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value, value]


def _scaled(length: Any, factor: Any) -> Any:
    if not isinstance(factor := unwrapped(factor), int | float) or not 0 < factor < math.inf:
        raise refused("`interpolate` needs a `size`, or a positive `scale_factor`")
    if isinstance(length, int):
        return int(length * factor)
    numerator, denominator = factor.as_integer_ratio()
    if max(numerator, denominator) > 1 << 16:
        raise refused(f"a symbolic size cannot be scaled by {factor}", "give the `size`")
    return length * numerator // denominator


@operator
def get_timestep_embedding(
    x: Tensor,
    embedding_dim: int,
    flip_sin_to_cos: bool = False,
    downscale_freq_shift: float = 1,
    scale: float = 1,
    max_period: int = 10000,
    name: str = "get_timestep_embedding",
) -> Tensor:
    """A row of sines and cosines for each step, and a zero after them if `embedding_dim` is odd."""
    count, wide = embedding_dim // 2, "float32"
    logarithms = const(-math.log(max_period), wide) * R.arange(0, count, 1, wide)
    frequencies = R.exp(logarithms / const(count - downscale_freq_shift, wide))
    angles = R.expand_dims(R.astype(x, wide), 1) * R.expand_dims(frequencies, 0)
    angles = angles if scale == 1 else angles * const(scale, wide)
    waves = R.concat([R.sin(angles), R.cos(angles)][:: -1 if flip_sin_to_cos else 1], -1)
    return emitted(R.astype(R.nn.pad(waves, [0, 0, 0, 1]) if embedding_dim % 2 else waves, get_default_dtype()), name)
