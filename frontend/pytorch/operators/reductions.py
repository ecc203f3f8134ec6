"""Reductions and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from ....ir.dtypes import FLOATS, INDEX, NARROW_FLOATS, highest, lowest, working_dtype
from ...writing.reductions import log_sum_exp, p_norm
from ...writing.scans import scanned
from ...writing.sizes import product
from ...writing.tensors import R, Tensor, constant, of_sizes
from ...writing.windows import multiples
from ..converters import Dtype, converts
from ..numbers import Scalar, as_tensor, require
from ..payloads import mapped
from ..promotion import computed_in, floating
from .shapes import axis_of

Dims = int | list[int] | None  # None and an empty list are all of them


def along(x: Tensor, dim: int, function: Callable[[Tensor, int], Any]) -> Any:
    """A scalar is taken as a vector, and gives scalars."""
    return (
        function(x, x.axis(dim)) if x.rank else mapped(function(x.reshape([1]), axis_of(x, dim)), Tensor, Tensor.scalar)
    )


def _axes(x: Tensor, dim: Dims) -> list[int]:
    named = [axis_of(x, each) for each in ([dim] if isinstance(dim, int) else dim or range(x.rank))]
    return sorted(named) if x.rank else []


def reduced(name: str, x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    return R(name, x, axes, keepdim) if (axes := _axes(x, dim)) else x


def _count(x: Tensor, dim: Dims) -> Tensor:
    return of_sizes(product(x.shape[axis] for axis in _axes(x, dim)))


def _accumulated(x: Tensor, dtype: str | None) -> str:
    return dtype or (x.dtype if x.dtype in FLOATS else INDEX)


def _total(name: str, x: Tensor, /, dim: Dims = None, keepdim: bool = False, dtype: Dtype | None = None) -> Tensor:
    dtype = _accumulated(x, dtype)
    working = INDEX if dtype == "bool" else working_dtype(dtype)
    return reduced(name, x.astype(dtype).astype(working), dim, keepdim).astype(dtype)


for _name in ("sum", "prod", "mean"):
    converts(_name)(partial(_total, _name))


def _running(name: str, x: Tensor, dim: int, /, dtype: Dtype | None) -> Tensor:
    """As on PyTorch's CPUs, floats add up in float64."""
    dtype = _accumulated(x, dtype)
    working = "float64" if dtype in FLOATS else INDEX
    return along(x.astype(dtype).astype(working), dim, partial(R, name)).astype(dtype)


converts("cumsum")(partial(_running, "cumsum"))
converts("cumprod")(partial(_running, "cumprod"))


def _row_by_row(x: Tensor, dim: int, firsts: list[Tensor], step: Callable[..., list[Tensor]]) -> Any:
    """Each state after each row. `step` takes the states, which start as `firsts`, and a row and its number."""

    def of_an_axis(x: Tensor, axis: int) -> tuple[Tensor, ...]:
        rows, forwards = x.moved(axis, 0), [0] * len(firsts)
        start = [R("broadcast_to", first, rows.shape[1:]) for first in firsts]
        results = scanned(start, [rows, multiples(1, rows.shape[0])], lambda *args: step(*args) * 2, [0, 0], forwards)
        return tuple(each.moved(0, axis) for each in results[len(firsts) :])

    return along(x, dim, of_an_axis)


@converts("logcumsumexp")
def log_running_sum(x: Tensor, dim: int, /) -> Tensor:
    def step(total: Tensor, row: Tensor, _: Tensor) -> list[Tensor]:
        return [log_sum_exp(R("stack", [total, row], 0), [0], False)]

    return _row_by_row(x.astype("float64"), dim, [constant(-math.inf)], step)[0].astype(x.dtype)


def _running_extreme(is_largest: bool, x: Tensor, dim: int, /) -> Any:
    """The last of equal ones counts, and a NaN beats any number."""

    def step(best: Tensor, place: Tensor, row: Tensor, number: Tensor) -> list[Tensor]:
        wins = (row >= best if is_largest else row <= best) | R("not_equal", row, row)
        return [R("where", wins, row, best), R("where", wins, number, place)]

    worst = constant((lowest if is_largest else highest)(x.dtype), x.dtype)
    return _row_by_row(x, dim, [worst, constant(0, INDEX)], step)


converts("cummax")(partial(_running_extreme, True))
converts("cummin")(partial(_running_extreme, False))


def _require_elements(x: Tensor, dim: Dims) -> None:
    require(_count(x, dim) > 0, "there is no largest or smallest of no elements")


def _extreme(name: str, x: Tensor, /, dim: Dims = None, keepdim: bool = False) -> Tensor:
    _require_elements(x, dim)
    return reduced(name, x.astype("uint8") if x.dtype == "bool" else x, dim, keepdim).astype(x.dtype)


def _position(name: str, x: Tensor, /, dim: int | None = None, keepdim: bool = False) -> Tensor:
    _require_elements(x, dim)
    x = x.astype("uint8") if x.dtype == "bool" else x
    if dim is None or x.rank == 0:
        return R(f"arg{name}", R("flatten", x), 0).reshape([1] * x.rank if keepdim else [])
    return R(f"arg{name}", x, x.axis(dim), keepdim)


def _extreme_and_position(name: str, x: Tensor, /, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    return _extreme(name, x, dim, keepdim), _position(name, x, dim, keepdim)


for _name in ("max", "min"):
    converts(f"{_name}.default", f"a{_name}")(partial(_extreme, _name))
    converts(f"{_name}.dim")(partial(_extreme_and_position, _name))
    converts(f"arg{_name}")(partial(_position, _name))


def _truth(name: str, x: Tensor, /, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Here an empty list is no axis. Bytes stay bytes."""
    truths = x.astype("bool") if name == "any" else R("logical_not", x.astype("bool"))
    found = truths if dim == [] else reduced("max", truths.astype("uint8"), dim, keepdim) > 0
    return (found if name == "any" else R("logical_not", found)).astype("uint8" if x.dtype == "uint8" else "bool")


converts("any")(partial(_truth, "any"))
converts("all")(partial(_truth, "all"))


def _spread(
    takes_root: bool,
    gives_mean: bool,
    x: Tensor,
    /,
    dim: Dims = None,
    keepdim: bool = False,
    unbiased: bool = True,
    correction: Scalar | None = None,
) -> Any:
    wide = x.astype("float32") if x.dtype in NARROW_FLOATS else x
    distance = wide - reduced("mean", wide, dim, True)
    freedom = _count(x, dim).astype("float64") - as_tensor(
        int(unbiased) if correction is None else correction, "float64"
    )
    variance = reduced("sum", distance * distance, dim, keepdim) / R("maximum", freedom, constant(0.0)).astype(
        wide.dtype
    )
    spread = (R("sqrt", variance) if takes_root else variance).astype(x.dtype)
    return (spread, reduced("mean", wide, dim, keepdim).astype(x.dtype)) if gives_mean else spread


for _name in ("var", "std", "var_mean", "std_mean"):
    converts(_name)(partial(_spread, _name.startswith("std"), _name.endswith("mean")))


@converts("logsumexp")
def logsumexp(x: Tensor, dim: list[int], /, keepdim: bool) -> Tensor:
    return computed_in(floating(x), lambda x: log_sum_exp(x, _axes(x, dim), keepdim) if x.rank else x, x)


@converts("linalg_vector_norm")
def vector_norm(x: Tensor, /, ord: float, dim: Dims, keepdim: bool, dtype: Dtype | None) -> Tensor:
    def norm(x: Tensor) -> Tensor:
        total, sizes = partial(reduced, "sum", dim=dim, keepdim=keepdim), R("abs", x)
        if math.isinf(ord):
            return _extreme("max" if ord > 0 else "min", sizes, dim, keepdim)
        return p_norm(x, ord, total) if ord else total(sizes.astype("bool").astype(x.dtype))

    return computed_in(dtype or x.dtype, norm, x)
