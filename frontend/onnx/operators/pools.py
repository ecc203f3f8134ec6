"""Pools."""

from __future__ import annotations

from ....ir.dtypes import lowest
from ..converters import Node, converts
from ..sizes import quotient, smaller
from ..tensors import R, Tensor, constant
from .slices import sliced
from .windows import Windows, windows_of


def _pooled(kind: str, x: Tensor, windows: Windows, rounds_up: bool, counts_padding: bool = False) -> Tensor:
    """Unlike ours, ONNX's `ceil_mode` adds no window that would start after the data."""
    x, windows = windows.with_fixed_pads(x, lowest(x.dtype) if kind == "max" else 0)
    name, rank = f"nn.{kind}_pool{windows.rank}d", windows.rank
    y = R(name, x, windows.taps, windows.strides, windows.pads, windows.dilations, rounds_up, counts_padding)
    for axis, stride in enumerate(windows.strides):
        if rounds_up and windows.pads[rank + axis] + stride > windows.spans[axis]:
            starts_in_time = quotient(x.shape[2 + axis] + windows.pads[axis] + (stride - 1), stride)
            y = sliced(y, 2 + axis, 0, smaller(y.shape[2 + axis], starts_in_time))
    return y


def _rounds_up(ceil_mode: int, auto_pad: str) -> bool:
    return bool(ceil_mode) and auto_pad == "NOTSET"


@converts("MaxPool")
def max_pool(
    node: Node,
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> list[Tensor]:
    windows = windows_of(x, kernel_shape, strides, dilations, pads, auto_pad)
    return [_pooled("max", x, windows, _rounds_up(ceil_mode, auto_pad))]


@converts("AveragePool")
def average_pool(
    node: Node,
    x: Tensor,
    *,
    kernel_shape: list[int],
    auto_pad: str,
    count_include_pad: int,
    strides: list[int] | None = None,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    ceil_mode: int = 0,
) -> Tensor:
    windows = windows_of(x, kernel_shape, strides, dilations, pads, auto_pad)
    mean = _pooled("avg", x, windows, _rounds_up(ceil_mode, auto_pad), bool(count_include_pad))
    if count_include_pad or windows.has_fixed_pads:
        return mean
    ones = R("broadcast_to", constant(1, x.dtype), [1, 1, *x.shape[2:]])
    return mean / _pooled("avg", ones, windows, False)  # the share of each window that is data


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node, x: Tensor) -> Tensor:
    is_mean, rank = node.op_type == "GlobalAveragePool", x.rank - 2
    if is_mean and 1 <= rank <= 3:
        return R(f"nn.adaptive_avg_pool{rank}d", x, 1)
    if rank == 2:
        return R("relay.nn.global_max_pool2d", x)
    return R("mean" if is_mean else "max", x, list(range(2, x.rank)), True) if rank > 0 else x
