"""Operators that trade square blocks of pixels for channels."""

from __future__ import annotations

from ....writing.scope import ModelError
from ....writing.tensors import R, Tensor
from ...converters import Node, converts


@converts("DepthToSpace")
def depth_to_space(node: Node, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return R("relay.nn.depth_to_space", x, block_size=blocksize, mode=mode)


@converts("SpaceToDepth")
def space_to_depth(node: Node, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    """Relay has only the mode "DCR", in which the place in a block varies slower than the channel."""
    if mode not in ("DCR", "CRD"):
        raise ModelError('`mode` must be "DCR" or "CRD"')
    deep = R("relay.nn.space_to_depth", x, block_size=blocksize)
    if mode == "DCR":
        return deep
    by_place = deep.reshape([x.shape[0], blocksize**2, x.shape[1], *deep.shape[2:]])
    return by_place.transpose([0, 2, 1, 3, 4]).reshape(deep.shape)
