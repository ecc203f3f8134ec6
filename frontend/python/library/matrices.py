"""NumPy's products and linear algebra, as far as they are made of other functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....base.errors import CompileError
from ..functions.arrays import into
from ..functions.builtin import index, is_constant, refuse
from ..functions.objects import construct
from ..table import implements, outlined


@implements(np.dot, (np.ndarray, "dot"))
def _dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if not a.ndim or not b.ndim:
        return into(out, a * b)
    return into(out, a @ b if b.ndim <= 2 else np.tensordot(a, b, (-1, -2)))


@implements(np.inner)
def _inner(a: Any, b: Any, /) -> Any:
    return np.tensordot(a, b, (-1, -1))[()] if np.ndim(a) and np.ndim(b) else np.dot(a, b)


@implements(np.vdot)
def _flat_dot(a: Any, b: Any, /) -> Any:
    return np.asarray(a).flatten() @ np.asarray(b).flatten()


@implements(np.outer)
def _outer(a: Any, b: Any) -> Any:
    return np.asarray(a).flatten()[:, None] * np.asarray(b).flatten()


@implements(np.kron)
def _kronecker(a: Any, b: Any) -> Any:
    if not (rank := max(np.ndim(a), np.ndim(b))):
        return np.multiply(a, b)
    a, b = np.array(a, ndmin=rank), np.array(b, ndmin=rank)
    evens, odds = tuple(range(0, 2 * rank, 2)), tuple(range(1, 2 * rank, 2))
    shape = tuple(ours * theirs for ours, theirs in zip(a.shape, b.shape, strict=True))
    return (np.expand_dims(a, odds) * np.expand_dims(b, evens)).reshape(shape)


@implements(np.cross)
def _cross(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.shape[-1] not in (2, 3) or b.shape[-1] not in (2, 3):
        raise ValueError("incompatible dimensions for cross product")
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise CompileError("a cross product needs vectors of 3: write `a[0] * b[1] - a[1] * b[0]`")
    return a[..., [1, 2, 0]] * b[..., [2, 0, 1]] - a[..., [2, 0, 1]] * b[..., [1, 2, 0]]


@implements(np.trace, (np.ndarray, "trace"))
def _trace(a: Any, offset: int = 0) -> Any:
    return np.diagonal(a, offset).sum()


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = np.asarray(a), np.asarray(v)
    if not len(a) or not len(v) or mode not in ("full", "same", "valid"):
        raise ValueError("a and v cannot be empty, and the mode must be 'full', 'same' or 'valid'")
    full = np.zeros(len(a) + len(v) - 1, np.result_type(a, v))
    for at, weight in enumerate(v):
        full[at : at + len(a)] += weight * a
    short, long = min(len(a), len(v)), max(len(a), len(v))
    return full if mode == "full" else full[short - 1 : long] if mode == "valid" else full[(short - 1) // 2 :][:long]


@implements(np.correlate)
def _correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    if len(a) < len(v):
        return np.convolve(v, np.flip(a), mode)[::-1].copy()
    return np.convolve(a, np.flip(v), mode)


def _as_real(a: Any) -> Any:
    return array if (array := np.asarray(a)).dtype.kind == "f" else array.astype(float)


@implements(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    array = _as_real(x)
    if isinstance(axis, tuple) and len(axis) == 1:
        return np.linalg.norm(array, ord, axis[0], keepdims)
    if axis is None and ord is not None and (array.ndim not in (1, 2) or (array.ndim == 1 and ord == "fro")):
        raise ValueError("Improper number of dimensions to norm.")
    is_matrix = isinstance(axis, tuple) or (axis is None and array.ndim != 1)
    if ord is None or ord == "fro" or (ord == 2 and not is_matrix):
        return np.sqrt((array * array).sum(axis, keepdims=keepdims))
    sizes = np.abs(array)
    if is_matrix:
        if not is_constant(ord) or ord not in (1, np.inf) or axis is not None or keepdims:
            refuse("of a matrix, `norm` only has the orders None, 1 and `np.inf` in compiled code", "call it outside")
        return sizes.sum(0 if ord == 1 else 1).max()
    if abs(ord) == np.inf:
        return sizes.max(axis, keepdims=keepdims, initial=0) if ord > 0 else sizes.min(axis, keepdims=keepdims)
    if ord == 0:
        return (sizes != 0).sum(axis, array.dtype, keepdims=keepdims)
    return (sizes**ord).sum(axis, keepdims=keepdims) ** (1 / ord)


def _square(a: Any) -> Any:
    if (array := np.asarray(a)).ndim < 2 or array.shape[-1] != array.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    return array


@implements(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    a, b = _as_real(_square(a)), _as_real(b)
    if a.ndim != 2 or b.ndim > 2:
        refuse("`solve` and `inv` take one matrix in compiled code", "loop over the stack")
    solved = _eliminated(np.column_stack((a, b)).astype(float)).astype(np.result_type(a, b))
    return solved if b.ndim == 2 else solved[:, 0].copy()


@outlined
def _eliminated(rows: Any) -> Any:
    """Gauss's method with the largest pivots, on a matrix beside its right-hand sides."""
    if not _made_triangular(rows):
        raise np.linalg.LinAlgError("Singular matrix")
    size = len(rows)
    for at in reversed(range(size)):
        rows[at, size:] /= rows[at, at]
        for row in range(at):
            _subtract_row(rows, row, at, rows[row, at], size)
    return rows[:, size:]


@outlined
def _made_triangular(rows: Any) -> float:
    """The sign of the exchanges of rows, or 0 if the matrix is singular."""
    (size, width), sign = rows.shape, 1.0
    for at in range(size):
        pivot = at
        for row in range(at + 1, size):
            pivot = row if abs(rows[row, at]) > abs(rows[pivot, at]) else pivot
        if rows[pivot, at] == 0:
            return 0.0
        sign = sign if pivot == at else -sign
        for column in range(at, width):
            rows[at, column], rows[pivot, column] = rows[pivot, column], rows[at, column]
        for row in range(at + 1, size):
            _subtract_row(rows, row, at, rows[row, at] / rows[at, at], at)
    return sign


def _subtract_row(rows: Any, row: int, other: int, factor: Any, start: int) -> None:
    for column in range(start, rows.shape[1]):
        rows[row, column] -= factor * rows[other, column]


_SIGN_AND_LOGARITHM = type(np.linalg.slogdet([[1.0]]))


@implements(np.linalg.slogdet)
def _log_determinant(a: Any) -> Any:
    if (matrix := _as_real(_square(a))).ndim != 2:
        refuse("`slogdet` takes one matrix in compiled code", "loop over the stack")
    rows, scalar = matrix.astype(float), matrix.dtype.type
    if not (sign := _made_triangular(rows)):
        return construct(_SIGN_AND_LOGARITHM, scalar(0), scalar(-np.inf))
    pivots = np.diagonal(rows)
    sign = -sign if np.count_nonzero(pivots < 0) % 2 else sign
    return construct(_SIGN_AND_LOGARITHM, scalar(sign), scalar(np.log(np.abs(pivots)).sum()))


@implements(np.linalg.inv)
def _inverse(a: Any) -> Any:
    return np.linalg.solve(a, np.eye(len(a), dtype=_as_real(a).dtype))


@implements(np.linalg.matrix_power)
def _matrix_power(a: Any, n: int) -> Any:
    matrix, count = _square(a), abs(index(n))
    if n < 0 and matrix.dtype.kind != "f":
        raise CompileError("a negative power of a matrix of integers is not supported: call `.astype(float)` on it")
    if n == 1:
        return matrix
    if matrix.dtype.kind == "f" and n < 0:
        matrix = np.linalg.inv(matrix)
    power = np.full(matrix.shape, np.eye(matrix.shape[-1]), matrix.dtype)
    while count:
        power, count = power @ matrix if count & 1 else power, count >> 1
        matrix = matrix @ matrix if count else matrix
    return power


@implements(np.linalg.cholesky)
def _cholesky(a: Any, /) -> Any:
    if (matrix := _as_real(_square(a))).ndim != 2:
        refuse("`cholesky` takes one matrix in compiled code", "loop over the stack")
    return _factored(np.tril(matrix).astype(float)).astype(matrix.dtype)


@outlined
def _factored(lower: Any) -> Any:
    for row in range(len(lower)):
        for column in range(row + 1):
            rest = lower[row, column]
            for at in range(column):
                rest -= lower[row, at] * lower[column, at]
            if row == column and rest <= 0:
                raise np.linalg.LinAlgError("Matrix is not positive definite")
            lower[row, column] = np.sqrt(rest) if row == column else rest / lower[column, column]
    return lower
