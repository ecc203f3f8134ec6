"""Complex tensors, as rotary embeddings and spectrograms have them on the way, and Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ....ir.symbolic import Size
from ...writing.sizes import product, quotient
from ...writing.slices import sliced
from ...writing.tensors import R, Tensor, constant, of_sizes
from ...writing.windows import multiples
from ..converters import Arguments, Operand, converts
from ..functional import aten, computed
from ..library import short_name, torch
from ..payloads import Complex, found_in, mapped
from .creation import filled
from .shapes import broadcast_together

MOVES = {"view", "reshape", "_unsafe_view", "view_as", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze"}
MOVES |= {"permute", "transpose", "t", "expand", "slice", "select", "narrow", "split", "split_with_sizes", "chunk"}
MOVES |= {"unbind", "flip", "roll", "repeat", "index", "index_select", "gather", "clone", "alias", "detach"}
MOVES |= {"contiguous", "lift_fresh", "lift_fresh_copy", "resolve_conj", "resolve_neg", "diagonal", "unfold"}
QUESTIONS = {"size", "sym_size", "dim", "numel", "sym_numel", "len", "prim::shape"}
_LINEAR = {"cat", "stack", "sum", "mean", "cumsum", "neg", "add", "sub", "copy", "slice_scatter", "select_scatter"}
_LINEAR |= {"zeros", "empty", "zeros_like", "empty_like", "new_zeros", "new_empty", "to", "_to_copy", "constant_pad_nd"}
_ADDENDS = {"self", "other", "src", "tensors", "value"}


def _parts(x: Any) -> tuple[Any, Any]:
    if isinstance(x, Complex | complex):
        return x.real, x.imag
    return x, filled(x.shape, 0, x.dtype) if isinstance(x, Tensor) else 0


def _joined(real: Any, imag: Any) -> Any:
    if isinstance(real, list | tuple):
        return type(real)(map(_joined, real, imag))
    return Complex(*broadcast_together([real, imag]))


@converts("*", of=Complex)
def on_each_part(operator: Any, arguments: Arguments) -> Any:
    def part(which: int) -> Any:
        def of(value: Any) -> Any:
            return mapped(value, Complex | Tensor | complex | int | float, lambda each: _parts(each)[which])

        own = mapped(arguments, torch.dtype, lambda dtype: dtype.to_real())
        return computed(operator, {name: of(value) if name in _ADDENDS else value for name, value in own.items()})

    name, dtype = short_name(operator), arguments.get("dtype")
    others = found_in([value for key, value in arguments.items() if key not in _ADDENDS], Complex | complex)
    if others or name not in MOVES | QUESTIONS | _LINEAR or (name == "to" and "other" in arguments):
        return NotImplemented
    if (
        name in QUESTIONS
        or (dtype and not dtype.is_complex)
        or (name == "copy" and isinstance(arguments["self"], Tensor))
    ):
        return part(0)
    return _joined(part(0), part(1))


def _on_complex(*names: str) -> Callable[[Any], Any]:
    return converts(*names, of=Complex)


@converts("complex")
def from_parts(real: Tensor, imag: Tensor, /) -> Complex:
    return _joined(real, imag)


@converts("polar")
def from_polar(size: Tensor, angle: Tensor, /) -> Complex:
    return _joined(size * R("cos", angle), size * R("sin", angle))


@converts("view_as_complex")
def from_pairs(x: Tensor, /) -> Complex:
    return Complex(R("take", x, 0, x.rank - 1), R("take", x, 1, x.rank - 1))


@_on_complex("view_as_real")
def as_pairs(z: Complex, /) -> Tensor:
    return R("stack", [z.real, z.imag], z.real.rank)


_on_complex("real")(lambda z, /: z.real)
_on_complex("imag")(lambda z, /: z.imag)
_on_complex("abs")(lambda z, /: aten("hypot", z.real, z.imag))
_on_complex("angle")(lambda z, /: R("atan2", z.imag, z.real))
_on_complex("conj", "_conj", "conj_physical", "_conj_physical")(lambda z, /: Complex(z.real, -z.imag))
_on_complex("exp")(lambda z, /: from_polar(R("exp", z.real), z.imag))


def _product(name: str, a: Operand | Complex | complex, b: Operand | Complex | complex, /) -> Complex:
    times, ((p, q), (r, s)) = partial(aten, name), map(_parts, (a, b))
    if not isinstance(a, Complex | complex) or not isinstance(b, Complex | complex):
        return _joined(times(p, r), times(q, r) if isinstance(a, Complex | complex) else times(p, s))
    return _joined(times(p, r) - times(q, s), times(p, s) + times(q, r))


_on_complex("mul")(partial(_product, "mul.Tensor"))
_on_complex("matmul", "mm.default", "bmm.default")(partial(_product, "matmul"))


@_on_complex("div")
def divide(a: Operand | Complex | complex, b: Operand | Complex | complex, /) -> Complex:
    if isinstance(b, complex):
        return _product("mul.Tensor", a, 1 / b)
    if not isinstance(b, Complex):
        return _joined(*[aten("div.Tensor", part, b) for part in _parts(a)])
    size = aten("hypot", b.real, b.imag)
    return divide(_product("mul.Tensor", a, Complex(b.real / size, -b.imag / size)), size)


def _transformed(pairs: Tensor, axes: list[int], normalization: int, is_inverse: bool) -> Tensor:
    """A `normalization` of 1 divides by the root of the length, and 2 by the length. Our inverse does the second."""
    for axis in axes:
        pairs = R("onnx.dft", pairs, pairs.shape[axis], axis, is_inverse)
    length = of_sizes(product(pairs.shape[axis] for axis in axes)).astype("float64")
    exponent = int(is_inverse) - normalization / 2
    return pairs * R("power", length, constant(exponent)).astype(pairs.dtype) if exponent else pairs


@converts("_fft_r2c")
def real_transform(x: Tensor, dim: list[int], normalization: int, onesided: bool, /) -> Complex:
    whole = _transformed(R("expand_dims", x, x.rank), dim[::-1], normalization, False)
    return from_pairs(sliced(whole, dim[-1], 0, quotient(x.shape[dim[-1]], 2) + 1) if onesided else whole)


@_on_complex("_fft_c2c")
def complex_transform(z: Complex, dim: list[int], normalization: int, forward: bool, /) -> Complex:
    return from_pairs(_transformed(as_pairs(z), dim, normalization, not forward))


@_on_complex("_fft_c2r")
def real_signal(z: Complex, dim: list[int], normalization: int, length: Size, /) -> Tensor:
    """The missing half of the last axis is the mirror image of the other, conjugated."""
    half, numbers = from_pairs(_transformed(as_pairs(z), dim[:-1], normalization, True)), multiples(1, length)
    sources, is_image = R("minimum", numbers, of_sizes(length) - numbers), numbers * 2 > of_sizes(length)
    whole = half.map(lambda part: R("take", part, sources, dim[-1]))
    imag = R("where", is_image.reshape([length, *[1] * (z.real.rank - 1 - dim[-1])]), -whole.imag, whole.imag)
    return from_pairs(_transformed(as_pairs(Complex(whole.real, imag)), dim[-1:], normalization, True)).real
