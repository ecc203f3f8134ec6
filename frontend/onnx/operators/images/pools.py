"""Pools."""

from __future__ import annotations

from collections.abc import Callable
from typing import Unpack

from ....writing.reductions import p_norm
from ....writing.scope import ModelError
from ....writing.sizes import product
from ....writing.tensors import R, Tensor, constant, full
from ....writing.windows import multiples, pooled, window_sums, winners
from ...converters import Node, converts
from .windows import Placement, windows_of


def _rounds_up(ceil_mode: int, placement: Placement) -> bool:
    return bool(ceil_mode) and placement.get("auto_pad") == "NOTSET"


def _flat_positions(x: Tensor, is_column_major: bool) -> Tensor:
    order = [0, 1, *range(2, x.rank)[:: -1 if is_column_major else 1]]
    return multiples(1, product(x.shape)).reshape([x.shape[axis] for axis in order]).transpose(order)


@converts("MaxPool")
def max_pool(
    node: Node, x: Tensor, *, ceil_mode: int = 0, storage_order: int = 0, **placement: Unpack[Placement]
) -> list[Tensor]:
    windows = windows_of(x, placement)
    y = pooled("max", x, windows, _rounds_up(ceil_mode, placement))
    return [y, winners(x, _flat_positions(x, bool(storage_order)), windows, y.shape)] if node.wants(1) else [y]


@converts("AveragePool")
def average_pool(
    node: Node, x: Tensor, *, count_include_pad: int, ceil_mode: int = 0, **placement: Unpack[Placement]
) -> Tensor:
    windows = windows_of(x, placement)
    mean = pooled("avg", x, windows, _rounds_up(ceil_mode, placement), bool(count_include_pad))
    is_dilated = set(windows.dilations) != {1}
    if count_include_pad and is_dilated and mean.shape != pooled("avg", x, windows, False).shape:
        raise ModelError(  # without dilations, ONNX's tests too leave it out, as PyTorch does
            "`ceil_mode` with `count_include_pad` and `dilations` is not supported: ONNX's tests count the part of a "
            "window that is past the padding, and ONNX Runtime does not"
        )
    if count_include_pad or windows.has_fixed_pads:
        return mean
    ones = full([1, 1, *x.shape[2:]], 1, x.dtype)
    return mean / pooled("avg", ones, windows, False)  # the share of each window that is data


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node, x: Tensor) -> Tensor:
    is_mean, rank = node.op_type == "GlobalAveragePool", x.rank - 2
    if is_mean and 1 <= rank <= 3:
        return R(f"nn.adaptive_avg_pool{rank}d", x, 1)
    if rank == 2:
        return R("relay.nn.global_max_pool2d", x)
    return R("mean" if is_mean else "max", x, list(range(2, x.rank)), True) if rank > 0 else x


def _norm(x: Tensor, p: float, summed: Callable[[Tensor], Tensor]) -> Tensor:
    if p <= 0:
        raise ModelError(f"`p` must be positive, not {p}")
    return p_norm(x, p, summed)


@converts("LpPool")
def norm_pool(node: Node, x: Tensor, *, p: int, ceil_mode: int = 0, **placement: Unpack[Placement]) -> Tensor:
    windows = windows_of(x, placement)
    return _norm(x, p, lambda powers: window_sums(powers, windows, _rounds_up(ceil_mode, placement)))


@converts("GlobalLpPool")
def global_norm_pool(node: Node, x: Tensor, *, p: int) -> Tensor:
    return _norm(x, p, lambda powers: R("sum", powers, list(range(2, x.rank)), True) if x.rank > 2 else powers)


@converts("LRN")
def local_response_norm(node: Node, x: Tensor, *, size: int, alpha: float, beta: float, bias: float) -> Tensor:
    """A window of an even size reaches one channel further up than down."""
    if size % 2 or size < 1:
        return R("relay.nn.lrn", x, size=size, axis=1, bias=bias, alpha=alpha, beta=beta)
    squares = (x * x).reshape([x.shape[0], x.shape[1], product(x.shape[2:])])
    means = R("nn.avg_pool1d", squares, size, 1, [size // 2 - 1, size // 2], count_include_pad=True, layout="NWC")
    return x / R("power", means.reshape(x.shape) * alpha + bias, constant(beta, x.dtype))
