"""Layer, RMS and group norms, with the sums and look-ups before them."""

from __future__ import annotations

from .....ir.dtypes import INDEX
from ....writing.norms import layer_norm
from ....writing.scope import ModelError
from ....writing.tensors import R, Tensor, constant, full
from ...converters import Node, converts
from ...protos import dtype_of
from ..norms import layer_normalization
from .gelus import plus

_SINGLE = 1  # ONNX's code of float32


@converts("com.microsoft.LayerNormalization")
def early_layer_norm(
    node: Node,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = _SINGLE,
) -> list[Tensor]:
    """ONNX Runtime writes it into models of opsets that do not have it yet."""
    return layer_normalization(node, x, scale, bias, axis=axis, epsilon=epsilon, stash_type=stash_type)


@converts("com.microsoft.SimplifiedLayerNormalization")
def rms_norm(
    node: Node, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = _SINGLE
) -> list[Tensor | None]:
    axes = list(range(x.axis(axis), x.rank))
    weight = scale if scale.rank == len(axes) else R("broadcast_to", scale, x.shape[axes[0] :])
    result = R("nn.rms_norm", x, weight.astype(x.dtype), axes, epsilon).astype(scale.dtype)
    if not any(map(node.wants, (1, 2))):
        return [result, None]
    wide = x.astype(dtype_of(stash_type))
    return [result, R("rsqrt", R("mean", wide * wide, axes, True) + epsilon)]


@converts("com.microsoft.SkipLayerNormalization")
def skip_layer_norm(
    node: Node,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None,
    bias: Tensor | None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = plus(x, bias) + skip
    return [*early_layer_norm(node, total, gamma, beta, epsilon=epsilon), total]


@converts("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    node: Node, x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None, *, epsilon: float = 1e-12
) -> list[Tensor | None]:
    """The mean that it subtracts is 0."""
    total = plus(x, bias) + skip
    result, inverse_root = rms_norm(node, total, gamma, epsilon=epsilon)
    return [result, None if inverse_root is None else R("zeros_like", inverse_root), inverse_root, total]


@converts("com.microsoft.EmbedLayerNormalization")
def embedding_norm(
    node: Node,
    input_ids: Tensor,
    segment_ids: Tensor | None,
    word_embedding: Tensor,
    position_embedding: Tensor,
    segment_embedding: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    position_ids: Tensor | None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Tensor]:
    """The second output counts the ones in each row of the mask. `mask_index_type` only tells whether it is read."""
    if (segment_ids is None) != (segment_embedding is None):
        raise ModelError("`segment_ids` and `segment_embedding` must be given together")
    batch, length = input_ids.ranked([2]).shape
    positions = R("arange", 0, length, 1, INDEX) if position_ids is None else position_ids
    total = R("take", word_embedding, input_ids, 0) + R("take", position_embedding, positions, 0)
    total = total if segment_ids is None else total + R("take", segment_embedding, segment_ids, 0)
    ones = full([batch, 1], 0, "bool") if mask is None else R("equal", mask, constant(1, mask.dtype))
    return [layer_norm(total, 2, epsilon, gamma, beta), R("sum", ones.astype("int32"), [1]), total]


@converts("com.microsoft.GroupNorm")
def group_norm(
    node: Node,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    groups: int,
    activation: int,
    epsilon: float = 1e-5,
    channels_last: int = 1,
) -> Tensor:
    if activation not in (0, 1):
        raise ModelError(f"`activation` must be 0 for none or 1 for SiLU, not {activation}")
    channels = x.axis(-1 if channels_last else 1)
    others = [axis for axis in range(1, x.rank) if axis != channels]
    result = R("nn.group_norm", x, gamma, beta, groups, channels, others, epsilon)
    return R("nn.silu", result) if activation else result


@converts("com.microsoft.SkipGroupNorm")
def skip_group_norm(
    node: Node,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    skip: Tensor,
    bias: Tensor | None,
    *,
    groups: int,
    activation: int,
    epsilon: float = 1e-5,
    channels_last: int = 1,
) -> list[Tensor]:
    if not channels_last:
        raise ModelError("`channels_last` must be 1")
    total = plus(x, bias) + (R("expand_dims", skip, [1, 2]) if skip.rank == 2 else skip)
    return [group_norm(node, total, gamma, beta, groups=groups, activation=activation, epsilon=epsilon), total]
