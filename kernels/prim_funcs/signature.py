"""The checks that come before a user's loops, as loop IR, so that every executor words them alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ...ir.dtypes import INDEX
from ...ir.limits import MAX_ELEMENTS
from ...ir.loops import Buffer, Check, Let, Statement
from ...ir.scalar import Dim, Local, Scalar, all_of, as_scalar, cast, equal, maximum, product
from ...ir.user_kernel import UserKernel, standing_alone

GivenShapes = Mapping[Buffer, tuple[Local, ...]]


def given_shapes(kernel: UserKernel) -> GivenShapes:
    """A variable for each size of each argument."""
    return {param: tuple(Local() for _ in param.shape) for param in kernel.params if isinstance(param, Buffer)}


def signature_checks(kernel: UserKernel, given: GivenShapes) -> list[Statement]:
    """Give the kernel's symbolic sizes their values, then hold each argument to its declared shape."""
    statements: list[Statement] = []
    bound = set(kernel.params)
    for buffer, shape in given.items():
        for declared, size in zip(buffer.shape, shape, strict=True):
            if (symbol := standing_alone(declared)) is not None and symbol not in bound:
                bound.add(symbol)
                statements.append(Let(symbol, cast(size, symbol.dtype)))
    for buffer, shape in given.items():
        fits = as_scalar(all_of(map(equal, shape, buffer.shape)), "bool")
        message = f"the kernel's `{buffer.name}` must have the shape {_blanks(shape)}, but it has {_blanks(shape)}"
        statements.append(Check(fits, message, _scalars([*buffer.shape, *shape]), 0))
    return statements


def allocation_checks(shape: Sequence[Dim], origin: int) -> list[Statement]:
    if not shape:
        return []
    sizes = _scalars(shape)
    is_natural = as_scalar(all_of(size >= 0 for size in sizes), "bool")
    elements = as_scalar(product(cast(maximum(size, 1), "float64") for size in sizes))  # floats cannot wrap
    return [
        Check(is_natural, f"the shape {_blanks(shape)} has a negative size", sizes, origin),
        Check(elements <= MAX_ELEMENTS, f"a tensor of shape {_blanks(shape)} is too large", sizes, origin),
    ]


def _scalars(sizes: Sequence[Dim]) -> tuple[Scalar, ...]:
    return tuple(as_scalar(size, INDEX) for size in sizes)


def _blanks(shape: Sequence[Dim]) -> str:
    return f"({', '.join(['{}'] * len(shape))})"
