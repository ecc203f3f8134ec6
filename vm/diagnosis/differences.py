"""Find where two values differ by more than rounding."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...adt.value import ADT, constructor_of
from ...base.errors import ExecutionError
from ...ir.dtypes import NAMES, TABLE, is_float
from ..boundary.tensor_arguments import described
from ..faults import TOO_DEEP
from ..values import Closure, KeptTensor, Reference

# Rounding accumulates in proportion to the terms of a sum, not to its result, so the tolerance also scales with
# the largest finite value of the tensor, or with `LEAST_SCALE` if terms may have cancelled in all of it.
LEAST_SCALE = 0.01
_MAX_PATH = 12


class Difference(NamedTuple):
    """At the first place where there is one. The error is the largest in that tensor, and NaN beside a NaN."""

    path: str | None  # None if a side has failed
    expected: str
    actual: str
    error: float | None = None
    elements: tuple[int, int] | None = None  # how many differ, of how many

    def text(self, names: tuple[str, str] = ("debug", "vm"), root: str = "result") -> str:
        if self.path is None:
            return f"{names[0]} {self.expected}, and {names[1]} {self.actual}"
        sizes = [f"{self.elements[0]} of {self.elements[1]} elements differ"] if self.elements else []
        sizes += [f"by {'up to ' * bool(sizes)}{self.error:.3g}"] if self.error and self.error > 0 else []
        size = f" ({', '.join(sizes)})" if sizes else ""
        return f"at {root}{self.path}, {names[0]} gives {self.expected} and {names[1]} gives {self.actual}{size}"


def failure_text(error: ExecutionError) -> str:
    return f'"{error.message}"' + (f" at line {error.line}" if error.line else "")


def difference_of_outcomes(expected: Any, actual: Any) -> Difference | None:
    """An outcome is a result or an `ExecutionError`. Two errors agree if they are at one line."""
    failed = [isinstance(each, ExecutionError) for each in (expected, actual)]
    if not any(failed):
        return difference_of_values(expected, actual)
    if all(failed) and (expected.line == actual.line or expected.message == actual.message == TOO_DEEP):
        return None
    sides = [
        f"fails with {failure_text(o)}" if f else "succeeds" for o, f in zip((expected, actual), failed, strict=True)
    ]
    return Difference(None, sides[0], sides[1])


def first_difference(expected: Any, actual: Any, names: tuple[str, str] = ("debug", "vm")) -> str | None:
    found = difference_of_values(expected, actual)
    return found and found.text(names)


def difference_of_values(expected: Any, actual: Any, least_scale: float = LEAST_SCALE) -> Difference | None:
    """Closures cannot be compared, and pass. A `least_scale` of 0 holds the smallest numbers to the tolerance too."""
    waiting: list[tuple[Any, Any, Any]] = [(expected, actual, None)]  # a path is (earlier path, step)
    seen: dict[tuple[int, int], object] = {}
    while waiting:
        left, right, path = waiting.pop()
        if (id(left), id(right)) in seen:
            continue
        seen[id(left), id(right)] = left, right
        left, right = [np.asarray(each) if isinstance(each, KeptTensor) else each for each in (left, right)]
        if _outline(left) != _outline(right) or (isinstance(left, str) and left != right):
            return Difference(_path_text(path), described(left), described(right))
        if isinstance(left, np.ndarray | int | float) and (found := _of_tensors(left, right, least_scale)):
            return found._replace(path=f"{_path_text(path)}{found.path}")
        pairs = list(zip(_parts(left), _parts(right), strict=True))
        waiting += [(a, b, (path, step)) for (step, a), (_, b) in reversed(pairs)]
    return None


def float_tensors(root: Any) -> list[np.ndarray]:
    found, waiting, seen = [], [root], {}
    while waiting:
        if id(value := waiting.pop()) not in seen:
            seen[id(value)] = value
            waiting += [part for _, part in _parts(value)]
            found += [np.asarray(value)] if isinstance(value, np.ndarray | float) else []
    return [each for each in found if is_float(each)]


def _outline(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape
    if isinstance(value, Closure):
        return Closure
    return ADT if isinstance(value, ADT) else type(value), [step for step, _ in _parts(value)], constructor_of(value)


def _parts(value: Any) -> list[tuple[str, Any]]:
    if isinstance(value, ADT):
        return [(f".{value.constructor}[{index}]", field) for index, field in enumerate(value.fields)]
    if isinstance(value, Reference):
        return [(".value", value.value)]
    return [(f".{index}", field) for index, field in enumerate(value)] if isinstance(value, tuple) else []


def _path_text(path: Any) -> str:
    steps = []
    while path:
        path, step = path
        steps.append(step)
    skipped = f"...({len(steps) - _MAX_PATH} steps)" if len(steps) > _MAX_PATH else ""
    return f"{skipped}{''.join(reversed(steps[:_MAX_PATH]))}"


@np.errstate(all="ignore")
def _of_tensors(expected: Any, actual: Any, least_scale: float) -> Difference | None:
    left, right = np.asarray(expected), np.asarray(actual)
    if is_float(left):
        tolerance = TABLE[NAMES[left.dtype]].tolerance
        wide = left.astype("float64")
        scale = np.abs(wide[np.isfinite(wide)]).max(initial=least_scale)
        differs = ~np.isclose(
            right.astype("float64"), wide, rtol=tolerance, atol=tolerance * scale / 10, equal_nan=True
        )
    else:
        differs = np.not_equal(left, right)
    if not differs.any():
        return None
    at = tuple(int(index) for index in np.unravel_index(np.argmax(differs), left.shape))
    errors = np.abs(left[differs].astype(object) - right[differs].astype(object)).astype(
        "float64"
    )  # exact for integers
    share = (int(np.count_nonzero(differs)), left.size) if left.ndim else None
    return Difference(str(list(at)) if at else "", str(left[at]), str(right[at]), float(errors.max()), share)
