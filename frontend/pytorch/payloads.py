"""What a tensor of PyTorch holds at one moment: a tensor of ours, or a few of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ...ir.dtypes import EMULATED_FLOATS, as_bits
from ...ir.symbolic import Size
from ..writing.scope import ModelError
from ..writing.tensors import Tensor, constant
from .library import name_of_dtype, torch


@dataclass(frozen=True, eq=False)
class Complex:
    real: Tensor
    imag: Tensor

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.real.shape

    def map(self, function: Callable[[Tensor], Tensor]) -> Complex:
        return Complex(function(self.real), function(self.imag))


@dataclass(frozen=True, eq=False)
class Quantized:
    """It stands for `(codes - zero_point) * scale`. Those two are scalars, or broadcast along the channels."""

    codes: Tensor
    scale: Tensor
    zero_point: Tensor

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.codes.shape

    def map(self, function: Callable[[Tensor], Tensor]) -> Quantized:
        if self.scale.rank:
            raise ModelError("a tensor that is quantized by channel can only be a weight")
        return replace(self, codes=function(self.codes))


Payload: TypeAlias = Tensor | Complex | Quantized
QUANTIZED_DTYPES = {"uint8": torch.quint8, "int8": torch.qint8, "int32": torch.qint32}


def torch_dtype(payload: Payload) -> Any:
    if isinstance(payload, Quantized):
        return QUANTIZED_DTYPES[payload.codes.dtype]
    return torch_dtype(payload.real).to_complex() if isinstance(payload, Complex) else getattr(torch, payload.dtype)


def is_static(payload: Payload) -> bool:
    is_ranked = not isinstance(payload, Tensor) or payload.type.shape is not None
    return is_ranked and all(isinstance(size, int) for size in payload.shape)


def constant_payload(tensor: Any) -> Payload:
    """A copy of a real tensor."""
    if tensor.layout != torch.strided or tensor.is_nested:
        kind = "nested" if tensor.is_nested else str(tensor.layout).removeprefix("torch.")
        raise ModelError(f"a {kind} tensor is not supported, only a dense one")
    if tensor.is_meta or type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise ModelError(f"a {'meta tensor' if tensor.is_meta else type(tensor).__name__} has no elements to import")
    if tensor.is_quantized:
        return _quantized_constant(tensor)
    if tensor.is_complex():
        return Complex(_copied(tensor.real), _copied(tensor.imag))
    return _copied(tensor)


def _copied(tensor: Any) -> Tensor:
    dtype = name_of_dtype(tensor.dtype)
    held = tensor.detach().resolve_neg().view(getattr(torch, as_bits(dtype))) if dtype in EMULATED_FLOATS else tensor
    return constant(held.numpy(force=True).copy().view(dtype))


def _quantized_constant(tensor: Any) -> Quantized:
    if tensor.dtype not in QUANTIZED_DTYPES.values():
        name_of_dtype(tensor.dtype)
    if tensor.qscheme() == torch.per_tensor_affine:
        scale, zero_point = torch.tensor(tensor.q_scale()), torch.tensor(tensor.q_zero_point())
    else:
        shape = [-1] + [1] * (tensor.ndim - 1 - tensor.q_per_channel_axis())
        scale, zero_point = tensor.q_per_channel_scales().view(shape), tensor.q_per_channel_zero_points().view(shape)
    return Quantized(_copied(tensor.int_repr()), _copied(scale.float()), _copied(zero_point.float()))


def real_tensor(payload: Payload) -> Any:
    """The inverse of `constant_payload`. None unless it is a plain constant."""
    if not isinstance(payload, Tensor) or payload.array is None:
        return None
    return torch.from_numpy(payload.array.copy().view(as_bits(payload.dtype))).view(getattr(torch, payload.dtype))


def mapped(value: Any, kind: Any, function: Callable[[Any], Any]) -> Any:
    """Replace each value of a kind in nested lists, tuples and dicts."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return {key: mapped(item, kind, function) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(mapped(item, kind, function) for item in value)
    return value


def found_in(value: Any, kind: Any) -> list[Any]:
    found: list[Any] = []
    mapped(value, kind, found.append)
    return found
