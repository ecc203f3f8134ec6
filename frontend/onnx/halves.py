"""Compute nodes on 16-bit floats in float32, and round only where those are needed, as ONNX Runtime does on a CPU.

That is faster, and exported formulas rely on it: in float16, `log(sum(exp(x)))` loses all of a small term.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...ir.dtypes import NARROW_FLOATS
from ..writing.tensors import Tensor

_EXACT = ("BitCast", "Cast", "CastLike", "Gather", "Identity", "Loop", "Scan", "Shape", "Size")


def in_singles(schema: Any, inputs: Sequence[Any], convert: Callable[[list[Any]], Sequence[Any]]) -> Sequence[Any]:
    """The outputs that ONNX gives the type of such an input get its dtype again, and remember the float32."""
    if not any(map(_is_half, inputs)):
        return convert(list(inputs))
    halves = {
        _formal(schema.inputs, n).type_str: x.dtype for n, x in enumerate(inputs) if _is_half(x) and schema.inputs
    }
    holds_others = "Sequence" in schema.name or "Optional" in schema.name
    if schema.name in _EXACT or holds_others or halves.keys().isdisjoint(x.type_str for x in schema.outputs):
        return convert(list(inputs))
    results = convert([_single(x) if _is_half(x) else x for x in inputs])
    return [_half(x, halves.get(_formal(schema.outputs, at).type_str)) for at, x in enumerate(results)]


def _formal(declared: Sequence[Any], at: int) -> Any:
    return declared[min(at, len(declared) - 1)]  # the last may be variadic


def _is_half(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in NARROW_FLOATS


def _single(half: Tensor) -> Tensor:
    return half.astype("float32") if half.unrounded is None else half.unrounded


def _half(single: Tensor | None, dtype: str | None) -> Tensor | None:
    if single is None or dtype is None or single.dtype != "float32":
        return single
    half = single.astype(dtype)
    half.unrounded = single
    return half
