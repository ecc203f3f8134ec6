"""Relax's operators on the bytes of a tensor."""

from __future__ import annotations

import math
from typing import Any

from ...ir.dtypes import BYTES, as_bits
from ...ir.expr import Expr, Tuple
from ...ir.loop_builder import Operand, TensorSpec, let, require
from ...ir.operator import Operator
from ...ir.scalar import Dim, Index, Scalar, all_of, cast, equal, primitive
from ..attributes import DType
from ..derivatives import Term
from ..indices import as_index, size_in
from ..registry import operator
from ..rules import Array, Sizes
from ..sizes import checked_product, ravel, unravel
from ..usage import Usage
from .shape_values import sizes_of


def _is_absent(argument: Any) -> bool:
    """TVM prints an empty tuple for an argument that was left out."""
    return argument is None or (isinstance(argument, Tuple) and not argument.fields)


@operator(relax="memory.view(data, shape=None, dtype=None, relative_byte_offset: number = None)")
class MemoryView(Operator):
    """The bytes from an offset on, as a tensor of another shape or dtype. The offset must not cut the narrower dtype.

    Unlike in TVM it is a copy, so a kernel that overwrites one of the two tensors leaves the other as it was.
    """

    dtype: DType | None = None
    keeps_shape: bool = False  # then the operand `shape` is empty
    types_from_constants = True

    @classmethod
    def complete_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        defaults = {"shape": [], "dtype": None, "relative_byte_offset": 0}
        absent = {name: value for name, value in defaults.items() if _is_absent(given[name])}
        return absent | {"keeps_shape": "shape" in absent}

    def restore_arguments(self, written: dict[str, Any]) -> dict[str, Any]:
        return {"shape": None} if self.keeps_shape else {}

    def infer(self, x: Operand, shape: tuple[Operand, ...], offset: Operand) -> TensorSpec:
        require(not (self.keeps_shape and shape), "a view that keeps the shape takes no other")
        sizes, dtype = x.shape if self.keeps_shape else sizes_of(shape), self.dtype or x.dtype
        require(all_of(size >= 0 for size in sizes), "the shape {} has a negative size", sizes)
        start, unit = size_in(offset, "the offset"), min(BYTES[x.dtype], BYTES[dtype])
        is_whole = self.keeps_shape and BYTES[dtype] == BYTES[x.dtype]
        require(not is_whole or equal(start, 0), "a view of the whole tensor cannot start at byte {}", start)
        held, wanted = let(x.size * BYTES[x.dtype]), let(checked_product(sizes) * BYTES[dtype])
        require(wanted <= held, "a view of {} bytes does not fit a tensor of {}", wanted, held)
        require(start <= held - wanted, "a view of {} bytes from byte {} leaves a tensor of {}", wanted, start, held)
        require(equal(start % unit, 0), "an offset of {} cuts an element of {} bytes", start, unit)
        return TensorSpec(sizes, dtype)

    def reference(self, x: Array, shape: Sizes, offset: Array) -> Array:
        sizes, dtype = x.shape if self.keeps_shape else [int(size) for size in shape], self.dtype or x.dtype.name
        kept = x.flatten().view("uint8")[int(offset) :][: math.prod(sizes) * BYTES[dtype]].copy()
        return (kept != 0 if dtype == "bool" else kept.view(dtype)).reshape(sizes)

    def formulas(self, out: TensorSpec, x: Operand, shape: tuple[Operand, ...], offset: Operand) -> Any:
        old, new, word = BYTES[x.dtype], BYTES[out.dtype], as_bits(out.dtype)
        start = let(as_index(offset[()]) // min(old, new))

        def bits_at(position: Dim) -> Scalar:
            value = x[unravel(position, x.shape)]
            return cast(value, "uint8") if x.dtype == "bool" else primitive("bitcast", value, dtype=as_bits(x.dtype))

        def element(at: Index) -> Scalar:
            first = let(start + ravel(at, out.shape) * max(new // old, 1))
            if new < old:
                whole = bits_at(first // (old // new))
                bits = cast(whole >> cast(first % (old // new) * (8 * new), whole.dtype), word)
            else:
                bits = cast(bits_at(first), word)
                for part in range(1, new // old):
                    bits |= cast(bits_at(first + part), word) << 8 * old * part
            return cast(bits, "bool") if out.dtype == "bool" else primitive("bitcast", bits, dtype=out.dtype)

        return element


@operator(relax="memory.ensure_zero_offset(data)")
class EnsureZeroOffset(Operator):
    """Its operand, since no tensor has an offset here."""

    is_identity = True

    def infer(self, x: Operand) -> TensorSpec:
        return x

    def reference(self, x: Array) -> Array:
        return x

    def in_relay(self, use: Usage, x: Expr) -> Expr:
        return x

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        return (gradient,)
