"""`topi.nn` and `topi.image`, as calls of our operators."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ..relax.kernel_operations import OperandError
from .operators import alike, as_dtype, op, plain
from .tensors import Tensor
from .topi import last_two_swapped, listed

# For each layout of the data: that of the weight, unless the call gives another.
_KERNEL_LAYOUTS = {"NCW": "OIW", "NWC": "WIO", "NCHW": "OIHW", "NHWC": "HWIO", "HWCN": "HWIO"}
_KERNEL_LAYOUTS |= {"NCDHW": "OIDHW", "NDHWC": "DHWIO"}
_CHANNELS_FIRST = ("NCW", "NCHW", "NCDHW")


def _matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    bias: Any = None,
    out_dtype: Any = None,
    transpose_a: Any = False,
    transpose_b: Any = False,
) -> Tensor:
    dtype = out_dtype or tensor_a.dtype
    a, b = alike([last_two_swapped(tensor_a, transpose_a), last_two_swapped(tensor_b, transpose_b)])
    product = op("matmul", a, b, None if dtype == a.dtype else dtype)
    return product if bias is None else op("add", product, as_dtype(bias, dtype))


def _padding(padding: Any, weight: Tensor, layout: str, dilation: Any = 1) -> Any:
    """With "SAME", the padding is one less than the window, and its larger half comes first."""
    if not isinstance(padding, str) or padding == "VALID":
        return 0 if isinstance(padding, str) else padding
    window = [size for letter in "DHW" for axis, size in zip(layout, weight.shape, strict=False) if axis == letter]
    if padding != "SAME" or not all(isinstance(size, int) for size in window):
        raise OperandError('the padding is given by numbers, by "VALID", or for a window of known size by "SAME"')
    totals = [(size - 1) * step for size, step in zip(window, listed(dilation) * len(window), strict=False)]
    return [*[(total + 1) // 2 for total in totals], *[total // 2 for total in totals]]


def _conv(
    inp: Tensor,
    filt: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    data_layout: str,
    kernel_layout: str = "",
    out_dtype: Any = None,
) -> Tensor:
    if not (kernel_layout := kernel_layout or _KERNEL_LAYOUTS.get(data_layout, "")) or not 3 <= len(inp.shape) <= 5:
        raise OperandError(f"a convolution of rank {len(inp.shape)} in the layout `{data_layout}` is not supported")
    window = stride, _padding(padding, filt, kernel_layout, dilation), dilation, groups
    name = f"nn.conv{len(inp.shape) - 2}d"
    return op(name, *alike([inp, filt]), *window, data_layout, kernel_layout, out_dtype=out_dtype or inp.dtype)


def _conv1d(
    data: Tensor,
    kernel: Tensor,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    groups: int = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "",
    out_dtype: Any = None,
) -> Tensor:
    return _conv(data, kernel, strides, padding, dilation, groups, data_layout, kernel_layout, out_dtype)


def _convolutions_in(layout: str) -> dict[str, Callable[..., Any]]:
    name = f"conv{len(layout) - 2}d_{layout.lower()}"
    usual = "float32" if layout in ("NHWC", "NDHWC") else None  # the dtype of the result, as in TVM

    def of_lines(
        data: Any, kernel: Any, strides: Any = 1, padding: Any = "VALID", dilation: Any = 1, out_dtype: Any = None
    ) -> Tensor:
        return _conv(data, kernel, strides, padding, dilation, 1, layout, "", out_dtype)

    def whole(Input: Any, Filter: Any, stride: Any, padding: Any, dilation: Any, out_dtype: Any = usual) -> Tensor:
        return _conv(Input, Filter, stride, padding, dilation, 1, layout, "", out_dtype)

    def grouped(
        Input: Any, Filter: Any, stride: Any, padding: Any, dilation: Any, groups: int, out_dtype: Any = None
    ) -> Tensor:
        dtype = out_dtype or (usual if len(layout) == 5 else None)
        return _conv(Input, Filter, stride, padding, dilation, groups, layout, "", dtype)

    return (
        {name: grouped} if len(layout) == 5 else {name: whole if "H" in layout else of_lines, f"group_{name}": grouped}
    )


def _depthwise(layout: str, data: Tensor, weight: Tensor, *window: Any) -> Tensor:
    """The weight has an axis for the channels, and after it one for how many results each gives."""
    stride, padding, dilation, out_dtype = window
    at = 0 if layout == "NCHW" else 2
    channels, multiplier = weight.shape[at : at + 2]
    merged = [channels * multiplier, 1, *weight.shape[2:]] if at == 0 else [*weight.shape[:2], 1, channels * multiplier]
    return _conv(data, op("reshape", weight, merged), stride, padding, dilation, channels, layout, "", out_dtype)  # type: ignore[arg-type]


def _depthwise_nhwc(
    Input: Any,
    Filter: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    kernel_layout: str = "HWOI",
    out_dtype: Any = None,
) -> Tensor:
    weight = last_two_swapped(Filter, kernel_layout == "HWIO")
    return _depthwise("NHWC", Input, weight, stride, padding, dilation, out_dtype)


def _transposed_conv(
    layout: str,
    data: Any,
    kernel: Any,
    strides: Any,
    padding: Any,
    out_dtype: Any,
    output_padding: Any,
    groups: int = 1,
) -> Tensor:
    name, padding = f"nn.conv{len(layout) - 2}d_transpose", _padding(padding, kernel, f"IO{layout[2:]}")
    return op(name, data, kernel, strides, padding, output_padding, groups=groups, out_dtype=out_dtype or None)


def _pool_kind(pool_type: Any) -> str:
    if pool_type not in ("max", "avg"):
        raise OperandError('the kind of a pool is "max" or "avg"')
    return pool_type


def _pools_in(usual: str) -> dict[str, Callable[..., Any]]:
    axes = len(usual) - 2

    def sliding(
        data: Tensor,
        kernel: Any,
        stride: Any,
        dilation: Any,
        padding: Any,
        pool_type: str,
        ceil_mode: Any = False,
        layout: str = usual,
        count_include_pad: Any = True,
    ) -> Tensor:
        name, counts_padding = f"nn.{_pool_kind(pool_type)}_pool{axes}d", count_include_pad and pool_type == "avg"
        return op(name, data, kernel, stride, padding, dilation, ceil_mode, bool(counts_padding), layout)

    def adaptive(data: Tensor, output_size: Any, pool_type: str, layout: str = usual) -> Tensor:
        name = f"{'relay.' * (pool_type == 'max')}nn.adaptive_{_pool_kind(pool_type)}_pool{axes}d"
        return op(name, data, output_size=listed(output_size), layout=layout)

    return {f"pool{axes}d": sliding, "adaptive_pool" + f"{axes}d" * (axes != 2): adaptive}


def _pad(mode: str, data: Tensor, pad_before: Any, pad_after: Any = None, pad_value: Any = 0.0) -> Tensor:
    pairs = list(zip(pad_before, pad_after or pad_before, strict=True))
    if mode == "SYMMETRIC":
        return op("relay.nn.mirror_pad", data, mode, pairs)
    if not isinstance(value := plain(pad_value), int | float) or (isinstance(value, int) and float(value) != value):
        return op("relay.nn.pad", data, as_dtype(pad_value, data.dtype), pad_width=pairs)
    return op("nn.pad", data, [width for pair in pairs for width in pair], mode, float(value))


def _pad_by(mode: str) -> Callable[..., Tensor]:
    return lambda data, pad_before, pad_after=None, name="": _pad(mode, data, pad_before, pad_after)


def _normalised(name: str, data: Tensor, gamma: Tensor, beta: Any, *settings: Any) -> Tensor:
    return op(name, data, gamma, gamma if beta is None else beta, *settings, center=beta is not None)


def _batch_norm(
    data: Tensor,
    gamma: Tensor,
    beta: Tensor,
    moving_mean: Tensor,
    moving_var: Tensor,
    axis: Any = None,
    epsilon: Any = None,
    center: Any = None,
    scale: Any = None,
    training: Any = None,
    momentum: Any = None,
) -> list[Tensor]:
    given = {"axis": axis, "epsilon": epsilon, "center": center, "scale": scale, "momentum": momentum}
    settings = {"axis": 1} | {name: value for name, value in given.items() if value is not None}
    return op("nn.batch_norm", data, gamma, beta, moving_mean, moving_var, training=bool(training), **settings)


def _resize_in(usual: str) -> Callable[..., Tensor]:
    name = f"{'relay.' * (usual == 'NCW')}image.resize{len(usual) - 2}d"

    def resize(
        data: Tensor,
        roi: Any,
        size: Any,
        layout: str = usual,
        method: str = "linear",
        coordinate_transformation_mode: str = "half_pixel",
        rounding_method: str = "",
        bicubic_alpha: float = -0.75,
        bicubic_exclude: int = 0,
        extrapolation_value: float = 0.0,
        out_dtype: Any = None,
        output_shape: Any = None,
    ) -> Tensor:
        sampling = {
            "coordinate_transformation_mode": coordinate_transformation_mode,
            "rounding_method": rounding_method,
        }
        sampling |= {"cubic_alpha": bicubic_alpha, "cubic_exclude": bicubic_exclude, "method": method}
        result = {"size": size, "layout": layout, "out_dtype": out_dtype or None}
        return op(name, data, roi=roi, extrapolation_value=extrapolation_value, **sampling, **result)

    return resize


def _rows(*tables: dict[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    return {name: function for table in tables for name, function in table.items()}


NN: dict[str, Callable[..., Any]] = {
    "relu": lambda x: op("nn.relu", x),
    "leaky_relu": lambda x, alpha: op("nn.leakyrelu", x, alpha),
    "softplus": lambda x, beta=1.0, threshold=20.0: op("nn.softplus", x, beta, threshold),
    "prelu": lambda x, slope, axis=1: op("nn.prelu", x, slope, axis),
    "softmax": lambda x, axis=-1: op("nn.softmax", x, axis),
    "fast_softmax": lambda x, axis=-1: op("relay.nn.fast_softmax", x, axis),
    "log_softmax": lambda x, axis=-1: op("nn.log_softmax", x, axis),
    "nll_loss": lambda predictions, targets, weights, reduction, ignore_index: op(
        "nn.nll_loss", predictions, targets, weights, reduction, ignore_index
    ),
    # Products
    "matmul": _matmul,
    "dense": lambda data, weight, bias=None, out_dtype=None: _matmul(data, weight, bias, out_dtype, False, True),
    "batch_matmul": lambda tensor_a, tensor_b, oshape=None, out_dtype=None, transpose_a=False, transpose_b=True: (
        _matmul(tensor_a, tensor_b, None, out_dtype, transpose_a, transpose_b)
    ),
    "conv": _conv,
    "conv1d": _conv1d,
    "conv2d": lambda input, filter, strides, padding, dilation, data_layout="NCHW", kernel_layout="", out_dtype=None: (
        _conv(input, filter, strides, padding, dilation, 1, data_layout, kernel_layout, out_dtype)
    ),
    **_rows(*map(_convolutions_in, _KERNEL_LAYOUTS)),
    "depthwise_conv2d_nchw": lambda Input, Filter, stride, padding, dilation, out_dtype=None: _depthwise(
        "NCHW", Input, Filter, stride, padding, dilation, out_dtype
    ),
    "depthwise_conv2d_nhwc": _depthwise_nhwc,
    **{
        f"{prefix}conv{len(layout) - 2}d_transpose_{layout.lower()}": partial(_transposed_conv, layout)
        for layout in _CHANNELS_FIRST
        for prefix in ("", "group_")
    },
    # Pools
    **_rows(*map(_pools_in, _CHANNELS_FIRST)),
    "global_pool": lambda data, pool_type, layout="NCHW": NN["adaptive_pool"](data, [1, 1], pool_type, layout),
    # Norms
    "batch_norm": _batch_norm,
    "layer_norm": lambda data, gamma, beta, axis, epsilon=1e-5: _normalised(
        "nn.layer_norm", data, gamma, beta, axis, epsilon
    ),
    "instance_norm": lambda data, gamma, beta, channel_axis, axis, epsilon=1e-5: _normalised(
        "nn.instance_norm", data, gamma, beta, channel_axis, axis, epsilon
    ),
    "group_norm": lambda data, gamma, beta, num_groups, channel_axis, axes, epsilon=1e-5: _normalised(
        "nn.group_norm", data, gamma, beta, num_groups, channel_axis, axes, epsilon
    ),
    "rms_norm": lambda data, weight, axis, epsilon=1e-5: op("nn.rms_norm", data, weight, axis, epsilon),
    "lrn": lambda data, size, axis=1, alpha=1e-4, beta=0.75, bias=2: op(
        "relay.nn.lrn", data, axis, size, bias, alpha, beta
    ),
    # Shapes
    "flatten": lambda data: op("nn.batch_flatten", data),
    "pad": lambda data, pad_before, pad_after=None, pad_value=0.0, name="", attrs=None: _pad(
        "constant", data, pad_before, pad_after, pad_value
    ),
    "mirror_pad": lambda data, pad_before, pad_after=None, mode="SYMMETRIC", name="": _pad(
        mode.replace("REFLECT", "reflect"), data, pad_before, pad_after
    ),
    **{f"{mode}_pad": _pad_by(mode) for mode in ("reflect", "replicate", "circular")},
    "dilate": lambda data, strides, dilation_value=0.0, name="": op("relay.nn.dilate", data, strides, dilation_value),
    "depth_to_space": lambda data, block_size, layout="NCHW", mode="DCR": op(
        "relay.nn.depth_to_space", data, block_size, layout, mode
    ),
    "space_to_depth": lambda data, block_size, layout="NCHW": op("relay.nn.space_to_depth", data, block_size, layout),
    "space_to_batch_nd": lambda data, block_shape, pad_before, pad_after, pad_value=0.0: op(
        "relay.nn.space_to_batch_nd", data, block_shape, list(zip(pad_before, pad_after, strict=True)), pad_value
    ),
    "batch_to_space_nd": lambda data, block_shape, crop_begin_list, crop_end_list: op(
        "relay.nn.batch_to_space_nd", data, block_shape, list(zip(crop_begin_list, crop_end_list, strict=True))
    ),
    "pixel_shuffle": lambda data, upscale_factor, name="": op("nn.pixel_shuffle", data, upscale_factor),
    "upsampling": lambda data, scale_h, scale_w, layout="NCHW", method="nearest_neighbor", align_corners=False: op(
        "relay.nn.upsampling", data, layout, method, align_corners, scale_h, scale_w
    ),
}

IMAGE: dict[str, Callable[..., Any]] = {
    **{f"resize{len(layout) - 2}d": _resize_in(layout) for layout in _CHANNELS_FIRST},
    "grid_sample": lambda data, grid, method="bilinear", layout="NCHW", padding_mode="zeros", align_corners=True: op(
        "image.grid_sample", data, grid, method, layout, padding_mode, align_corners
    ),
}
