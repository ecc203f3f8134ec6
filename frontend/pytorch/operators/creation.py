"""New tensors, conversions, and the way between tensors and numbers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ....ir.dtypes import FLOATS, INDEX, SIGNED
from ....ir.symbolic import Size
from ...writing.counts import at_least
from ...writing.lists import joined
from ...writing.scope import ModelError
from ...writing.sizes import product
from ...writing.tensors import R, Tensor, constant, of_sizes
from ...writing.values import TensorList
from ...writing.windows import multiples
from ..converters import Dtype, Operand, converts
from ..library import default_float
from ..numbers import Number, Scalar, as_tensor, calculated, dtype_of_number, number_of, require, require_none
from ..payloads import found_in
from ..promotion import promoted


def filled(shape: Sequence[Size], value: Operand, dtype: str) -> Tensor:
    scalar = cast(as_tensor(value), dtype)
    return R("broadcast_to", scalar, [at_least(0, size, "size") for size in shape]) if shape else scalar.scalar()


def cast(x: Tensor, dtype: str) -> Tensor:
    """Our casts saturate. In PyTorch a float goes to a narrow integer through a wide one, and so wraps."""
    is_narrowed = x.dtype in FLOATS and dtype in ("uint8", "int8", "int16", "uint16", "uint32")
    return (x.astype(SIGNED[-1]) if is_narrowed else x).astype(dtype)


def _full(value: int, size: list[Size], /, dtype: Dtype | None) -> Tensor:
    return filled(size, value, dtype or default_float())


@converts("new_full")
def new_full(x: Tensor, size: list[Size], /, fill_value: Scalar, dtype: Dtype | None) -> Tensor:
    return filled(size, fill_value, dtype or x.dtype)


def _like(value: int, x: Tensor, /, dtype: Dtype | None = None) -> Tensor:
    return filled(x.shape, value, dtype or x.dtype)


for _name, _value in {"zeros": 0, "ones": 1, "empty": 0}.items():
    converts(_name)(partial(_full, _value))
    converts(f"new_{_name}")(partial(new_full, fill_value=_value))
    converts(f"{_name}_like")(partial(_like, _value))
converts("zero")(partial(_like, 0))


@converts("empty_strided", "empty_permuted")
def empty_in_a_layout(size: list[Size], layout: Any, /, dtype: Dtype | None) -> Tensor:
    return filled(size, 0, dtype or default_float())


@converts("full")
def full(size: list[Size], value: Scalar, /, dtype: Dtype | None) -> Tensor:
    return filled(size, value, dtype or promoted(value))


@converts("full_like", "fill")
def full_like(x: Tensor, value: Operand, /, dtype: Dtype | None = None) -> Tensor:
    return filled(x.shape, value, dtype or x.dtype)


@converts("scalar_tensor")
def scalar_tensor(value: Scalar, /, dtype: Dtype | None) -> Tensor:
    return filled([], value, dtype or default_float())


@converts("prim::NumToTensor")
def number_as_tensor(value: Scalar, /) -> Tensor:
    return as_tensor(value)


@converts("tensor", "as_tensor")
def tensor(data: TensorList | Any, /, dtype: Dtype | None) -> Tensor:
    if isinstance(data, TensorList):
        data = joined(data, 0, is_new=True)
        dtype = dtype or (default_float() if data.dtype in FLOATS else data.dtype)
    if isinstance(data, Tensor):
        return cast(data, dtype or data.dtype)
    numbers = found_in(data, Number | int | float)
    dtype = dtype or (promoted(*numbers) if numbers else default_float())
    if not found_in(data, Number):
        return cast(constant(data), dtype)

    def nested(item: Any) -> Tensor:
        return R("stack", list(map(nested, item)), 0) if isinstance(item, list) else cast(as_tensor(item), dtype)

    return nested(data)


@converts("arange")
def arange(end: Scalar, /, dtype: Dtype | None) -> Tensor:
    return arange_between(0, end, dtype=dtype)


@converts("arange.start", "arange.start_step")
def arange_between(start: Scalar, end: Scalar, /, step: Scalar = 1, dtype: Dtype | None = None) -> Tensor:
    if not found_in([start, end, step], Number):
        return NotImplemented
    dtype = dtype or (default_float() if "float64" in map(dtype_of_number, (start, end, step)) else INDEX)
    if dtype == INDEX and "float64" in map(dtype_of_number, (start, end, step)):
        raise ModelError("an integer range with bounds that are floats needs them before the run")
    if promoted(start, end, step) in FLOATS:
        count = calculated("ceil", calculated("div", calculated("sub", end, start), step))
    else:
        count = calculated("neg", calculated("floordiv", calculated("sub", start, end), step))
        count = calculated("sub", end, start) if step == 1 else count
    size = at_least(0, count.as_size("length") if isinstance(count, Number) else count, "the length of the range")
    working = "float64" if promoted(start, end, step) in FLOATS else INDEX
    steps = R("arange", 0, size, 1, INDEX).with_shape([size]).astype(working)
    steps = steps if step == 1 else steps * as_tensor(step, working)
    return cast(steps if start == 0 else steps + as_tensor(start, working), dtype)


@converts("eye")
def eye(n: Size, /, dtype: Dtype | None, m: Size | None = None) -> Tensor:
    return R("equal", multiples(1, n).reshape([n, 1]), multiples(1, n if m is None else m)).astype(
        dtype or default_float()
    )


@converts("one_hot")
def one_hot(x: Tensor, /, num_classes: Size) -> Tensor:
    count = at_least(0, (R("max", x) + 1).sizes("classes")[0], "classes") if num_classes == -1 else num_classes
    require_none((x < 0) | (x >= of_sizes(count)), "a class is negative or too large")
    return R("equal", R("expand_dims", x, x.rank), multiples(1, count)).astype(INDEX)


@converts("to", "_to_copy", "type_as")
def to(x: Tensor, /, dtype: Dtype | None = None, other: Tensor | None = None, copy: bool = False) -> Tensor:
    return cast(x, dtype or (x if other is None else other).dtype)


@converts("copy")
def copy(x: Tensor, source: Operand, /) -> Tensor:
    source = cast(as_tensor(source), x.dtype)
    return source if source.shape == x.shape else R("broadcast_to", source, x.shape)


@converts("view.dtype")
def reinterpreted(x: Tensor, dtype: Dtype, /) -> Tensor:
    return R("relay.reinterpret", x, dtype=dtype)


@converts("item", "_local_scalar_dense", "ScalarImplicit", "prim::ImplicitTensorToNum")
def item(x: Tensor, /) -> Scalar:
    require(calculated("eq", number_of(product(x.shape)), 1), "only a tensor with one element can become a number")
    return number_of(x)


def _as_a_number(calculation: str, x: Tensor, /) -> Scalar:
    return calculated(calculation, item(x))


converts("Int", "IntImplicit")(partial(_as_a_number, "Int"))
converts("Float", "FloatImplicit")(partial(_as_a_number, "Float"))
converts("Bool", "is_nonzero")(partial(_as_a_number, "Bool"))


@converts("equal")
def are_equal(a: Tensor, b: Tensor, /) -> Scalar:
    if a.shape != b.shape:
        is_decided = a.rank != b.rank or all(isinstance(size, int) for size in (*a.shape, *b.shape))
        return False if is_decided else NotImplemented
    dtype = promoted(R("flatten", a), R("flatten", b))
    return number_of(R("sum", R("not_equal", a.astype(dtype), b.astype(dtype)).astype(INDEX)) < 1)


@converts("_shape_as_tensor")
def shape_as_tensor(x: Tensor, /) -> Tensor:
    return of_sizes(list(x.shape)) if x.shape else constant([], INDEX)
