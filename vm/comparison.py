"""Run a function on `debug` and on `vm`, and find the first value on which they differ."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..adt.value import ADT, constructor_of
from ..ir.errors import ExecutionError, printable
from ..ir.module import Module
from ..passes.pipeline import COMPILING, COMPILING_UNFOLDED
from .debug import DebugExecutor
from .executor import Executor
from .faults import TOO_DEEP
from .native import NativeExecutor
from .tensor_arguments import described
from .values import Closure, Reference

# Rounding accumulates in proportion to the terms of a sum, not to its result, so the tolerance also scales with
# the largest finite value of the tensor.
_TOLERANCES = {"float16": 2e-2, "float32": 1e-4, "float64": 1e-9}
_MAX_PATH = 12


@dataclass(frozen=True)
class Report:
    """True when the executors agree: on a result, or on failing at the same line."""

    difference: str | None
    summary: str

    def __bool__(self) -> bool:
        return self.difference is None

    def __str__(self) -> str:
        return self.summary if self.difference is None else f"{self.summary}: {self.difference}"


def compare(module: Module, entry: str, args: Sequence[Any], seed: int | None = None) -> Report:
    """`seed` is only reported: it made the arguments, if they are random."""
    reference = DebugExecutor(module, [entry], verify=True)
    reference[entry].checked_arguments(args)
    expected, inputs = outcome(reference, entry, args), "" if seed is None else f" on random inputs (seed {seed})"
    for name, passes in (("vm", COMPILING), ("vm without constant folding", COMPILING_UNFOLDED)):
        actual = outcome(NativeExecutor(module, [entry], verify=True, passes=passes), entry, args)
        if difference := _difference_of_outcomes(expected, actual):
            return Report(printable(difference), f"debug and {name} differ{inputs}")
    failure = f": both fail with {_failure(expected)}" if isinstance(expected, ExecutionError) else ""
    return Report(None, f"debug and vm agree{inputs}{printable(failure)}")


def outcome(executor: Executor, entry: str, args: Sequence[Any]) -> Any:
    try:
        return executor[entry](*(with_own_arrays(tuple(args)) if executor.overwrites_arguments else args))
    except ExecutionError as error:
        return error


def with_own_arrays(value: Any, copies: dict[int, np.ndarray] | None = None) -> Any:
    copies = {} if copies is None else copies
    if type(value) is tuple:
        return tuple([with_own_arrays(field, copies) for field in value])
    array = np.from_dlpack(value) if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray) else value
    return (
        copies.setdefault(id(value), array.copy()) if isinstance(array, np.ndarray) and array.flags.writeable else value
    )


def _failure(error: ExecutionError) -> str:
    return f'"{error.message}"' + (f" at line {error.line}" if error.line else "")


def _difference_of_outcomes(expected: Any, actual: Any) -> str | None:
    failed = [isinstance(each, ExecutionError) for each in (expected, actual)]
    if not any(failed):
        return first_difference(expected, actual)
    if all(failed) and (expected.line == actual.line or expected.message == actual.message == TOO_DEEP):
        return None
    ours, theirs = (
        f"fails with {_failure(o)}" if f else "succeeds" for o, f in zip((expected, actual), failed, strict=True)
    )
    return f"debug {ours}, and vm {theirs}"


def first_difference(expected: Any, actual: Any, names: tuple[str, str] = ("debug", "vm")) -> str | None:
    """Where two results differ by more than rounding. Closures cannot be compared, and pass."""
    waiting: list[tuple[Any, Any, Any]] = [(expected, actual, None)]  # a path is (earlier path, step)
    seen: dict[tuple[int, int], object] = {}
    while waiting:
        left, right, path = waiting.pop()
        if (id(left), id(right)) in seen:
            continue
        seen[id(left), id(right)] = left, right
        if _outline(left) != _outline(right):
            return f"at {_path_text(path)}, {_both(described(left), described(right), names)}"
        if isinstance(left, np.ndarray) and (difference := _tensor_difference(left, right, names)):
            return f"at {_path_text(path)}{difference}"
        if isinstance(left, int | float | str) and _tensor_difference(np.array(left), np.array(right), names):
            return f"at {_path_text(path)}, {_both(described(left), described(right), names)}"
        pairs = list(zip(_parts(left), _parts(right), strict=True))
        waiting += [(a, b, (path, step)) for (step, a), (_, b) in reversed(pairs)]
    return None


def _both(left: Any, right: Any, names: tuple[str, str]) -> str:
    return f"{names[0]} gives {left} and {names[1]} gives {right}"


def _outline(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape
    return (
        Closure
        if isinstance(value, Closure)
        else (type(value), [step for step, _ in _parts(value)], constructor_of(value))
    )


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
    return f"result{skipped}{''.join(reversed(steps[:_MAX_PATH]))}"


def _tensor_difference(left: np.ndarray, right: np.ndarray, names: tuple[str, str]) -> str | None:
    if tolerance := _TOLERANCES.get(left.dtype.name):
        wide = left.astype("float64")
        scale = np.abs(wide[np.isfinite(wide)]).max(initial=0)
        with np.errstate(all="ignore"):
            agree = np.isclose(right, wide, rtol=tolerance, atol=tolerance * max(scale, 0.01) / 10, equal_nan=True)
    else:
        agree = np.equal(left, right)
    if agree.all():
        return None
    at = tuple(int(index) for index in np.unravel_index(np.argmin(agree), left.shape))
    share = f" ({left.size - np.count_nonzero(agree)} of {left.size} elements differ)" if left.ndim else ""
    return f"{list(at) if at else ''}, {_both(left[at], right[at], names)}{share}"
