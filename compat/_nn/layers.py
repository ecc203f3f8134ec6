"""The ready-made modules. Their attributes, and so the names and the order of their parameters, are TVM's."""

from __future__ import annotations

from typing import Any, ClassVar

from .._core.importing import refuse_options
from .._core.namespaces import offered
from .._core.objects import refused
from . import operators as op
from .effects import MODULES
from .modules import Module, ModuleList
from .tensors import Parameter, R, Tensor, emitted

layer = offered(MODULES)


def _optional(is_wanted: bool, size: Any, dtype: Any) -> Parameter | None:
    return Parameter([size], dtype) if is_wanted else None


def _plus(x: Tensor, bias: Parameter | None) -> Tensor:
    return x if bias is None else x + bias


@layer
class Identity(Module):
    def forward(self, x: Tensor) -> Tensor:
        return x


@layer
class ReLU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return emitted(R.nn.relu(x), "relu")


@layer
class SiLU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return emitted(R.nn.silu(x), "silu")


@layer
class GELU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return op.gelu(x)


@layer
class Linear(Module):
    def __init__(
        self, in_features: Any, out_features: Any, bias: bool = True, dtype: Any = None, out_dtype: Any = None
    ) -> None:
        self.in_features, self.out_features, self.out_dtype = in_features, out_features, out_dtype
        self.weight = Parameter([out_features, in_features], dtype)
        self.bias = _optional(bias, out_features, out_dtype or dtype)

    def forward(self, x: Tensor) -> Tensor:
        return _plus(op.matmul(x, op.permute_dims(self.weight), self.out_dtype), self.bias)

    def to(self, dtype: Any = None) -> None:
        """The bias stays in `out_dtype`, if there is one."""
        (super() if self.out_dtype is None else self.weight).to(dtype)


@layer
class Embedding(Module):
    def __init__(self, num: Any, dim: Any, dtype: Any = None) -> None:
        self.num, self.dim, self.weight = num, dim, Parameter([num, dim], dtype)

    def forward(self, x: Tensor) -> Tensor:
        return op.take(self.weight, x, axis=0)


# Convolutions


class _Convolution(Module):
    _layout: ClassVar[str]

    def __init__(
        self,
        in_channels: Any,
        out_channels: Any,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: Any = None,
        data_layout: str | None = None,
    ) -> None:
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.data_layout, rank = data_layout or self._layout, len(self._layout) - 2
        window = list(kernel_size) if isinstance(kernel_size, list | tuple) else [kernel_size] * rank
        self.kernel_size = window if rank > 1 else kernel_size
        self.weight = Parameter([*self._channels(), *window], dtype)
        self.bias = _optional(bias, out_channels, dtype)

    def _channels(self) -> tuple[Any, Any]:
        """The first two sizes of the weight."""
        return self.out_channels, self.in_channels // self.groups

    def forward(self, x: Tensor) -> Tensor:
        convolution = (op.conv1d, op.conv2d, op.conv3d)[len(self._layout) - 3]
        window = self.stride, self.padding, self.dilation
        return convolution(x, self.weight, self.bias, *window, self.groups, self.data_layout)


@layer
class Conv1D(_Convolution):
    _layout = "NCW"


@layer
class Conv2D(_Convolution):
    _layout = "NCHW"


@layer
class Conv3D(_Convolution):
    _layout = "NCDHW"


@layer
class ConvTranspose1D(_Convolution):
    _layout = "NCW"

    def __init__(
        self,
        in_channels: Any,
        out_channels: Any,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        dtype: Any = None,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias, dtype)
        self.output_padding = output_padding

    def _channels(self) -> tuple[Any, Any]:
        return self.in_channels, self.out_channels // self.groups

    def forward(self, x: Tensor) -> Tensor:
        window = self.stride, self.padding, self.output_padding, self.dilation
        return op.conv1d_transpose(x, self.weight, self.bias, *window, self.groups)


# Norms


@layer
class LayerNorm(Module):
    def __init__(
        self, normalized_shape: Any, eps: float = 1e-5, elementwise_affine: bool = True, dtype: Any = None
    ) -> None:
        self.normalized_shape, self.eps, self.elementwise_affine = normalized_shape, eps, elementwise_affine
        self.weight, self.bias = (_optional(elementwise_affine, normalized_shape, dtype) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        return op.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


@layer
class RMSNorm(Module):
    def __init__(
        self, hidden_size: Any, axes: Any, epsilon: float = 1e-5, bias: bool = True, dtype: Any = None
    ) -> None:
        self.axes, self.epsilon = axes, epsilon
        self.weight, self.bias = Parameter([hidden_size], dtype), _optional(bias, hidden_size, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return _plus(op.rms_norm(x, self.weight, self.axes, self.epsilon), self.bias)


@layer
class GroupNorm(Module):
    def __init__(
        self, num_groups: int, num_channels: Any, eps: float = 1e-5, affine: bool = True, dtype: Any = None
    ) -> None:
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        self.weight, self.bias = (_optional(affine, num_channels, dtype) for _ in range(2))

    def forward(self, x: Tensor, channel_axis: int = 1, axes: Any = None) -> Tensor:
        return op.group_norm(x, self.num_groups, self.weight, self.bias, self.eps, channel_axis, axes)


# Parts of diffusion models


@layer
class Timesteps(Module):
    def __init__(self, num_channels: int, flip_sin_to_cos: bool = False, downscale_freq_shift: float = 1) -> None:
        self.num_channels, self.flip_sin_to_cos = num_channels, flip_sin_to_cos
        self.downscale_freq_shift = downscale_freq_shift

    def forward(self, x: Tensor) -> Tensor:
        return op.get_timestep_embedding(x, self.num_channels, self.flip_sin_to_cos, self.downscale_freq_shift)


def _activation(name: str) -> Module:
    if name != "silu":
        raise refused(f'the activation `{name}` is not supported: only "silu" is')
    return SiLU()


@layer
class TimestepEmbedding(Module):
    def __init__(
        self,
        in_channels: int,
        time_embed_dim: int,
        act_fn: str = "silu",
        out_dim: int | None = None,
        post_act_fn: str | None = None,
        cond_proj_dim: int | None = None,
    ) -> None:
        self.linear_1 = Linear(in_channels, time_embed_dim)
        self.cond_proj = None if cond_proj_dim is None else Linear(cond_proj_dim, in_channels, bias=False)
        self.act = _activation(act_fn)
        self.linear_2 = Linear(time_embed_dim, time_embed_dim if out_dim is None else out_dim)
        self.post_act = None if post_act_fn is None else _activation(post_act_fn)

    def forward(self, sample: Tensor, condition: Tensor | None = None) -> Tensor:
        if condition is not None:
            if self.cond_proj is None:
                raise refused("a TimestepEmbedding takes a condition only if it has a `cond_proj_dim`")
            sample = sample + self.cond_proj(condition)
        result = self.linear_2(self.act(self.linear_1(sample)))
        return result if self.post_act is None else self.post_act(result)


@layer
class Attention(Module):
    """As in TVM, the scores are scaled whatever `scale_qk` says."""

    def __init__(
        self,
        query_dim: int,
        cross_attention_dim: int | None = None,
        heads: int = 8,
        dim_head: int = 64,
        bias: bool = False,
        norm_num_groups: int | None = None,
        out_bias: bool = True,
        scale_qk: bool = True,
    ) -> None:
        self.query_dim, self.cross_attention_dim = query_dim, cross_attention_dim or query_dim
        self.heads, self.dim_head, self.inner_dim = heads, dim_head, heads * dim_head
        self.to_q = Linear(query_dim, self.inner_dim, bias)
        self.to_k, self.to_v = (Linear(self.cross_attention_dim, self.inner_dim, bias) for _ in range(2))
        self.group_norm = None if norm_num_groups is None else GroupNorm(norm_num_groups, query_dim)
        self.to_out = ModuleList([Linear(self.inner_dim, query_dim, out_bias)])

    def forward(
        self,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: Tensor | None = None,
        **cross_attention_kwargs: Any,
    ) -> Tensor:
        refuse_options(attention_mask=attention_mask is not None)
        x = hidden_states if self.group_norm is None else self.group_norm(hidden_states, channel_axis=2, axes=[1])
        context = x if encoder_hidden_states is None else encoder_hidden_states
        projected = self.to_q(x), self.to_k(context), self.to_v(context)
        by_head = [each.reshape(*each.shape[:2], self.heads, self.dim_head) for each in projected]
        return self.to_out(op.scaled_dot_product_attention(*by_head).reshape(*x.shape[:2], self.inner_dim))
