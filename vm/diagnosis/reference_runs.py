"""Run the reference for a comparison, and say what such a run cannot show."""

from __future__ import annotations

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from ...base.errors import ExecutionError
from ...base.seeds import replaying
from ...ir.module import Module
from ..boundary.tensor_arguments import foreign_array
from ..executors.debug import DebugExecutor
from ..executors.executor import Executor
from ..faults import MAX_INTERPRETED_DEPTH, TOO_DEEP, is_exhaustion
from .differences import float_tensors

_QUICK_DEPTH = 20_000  # calls that `debug` nests in under a second


def reference_outcome(reference: DebugExecutor, module: Module, entry: str, args: Sequence[Any]) -> Any:
    """Before `debug` goes deep, which is slow, machine code finds out whether it would come to an end there."""
    reference.max_depth, deepest = min(_QUICK_DEPTH, reference.max_depth), reference.max_depth
    found = outcome(reference, entry, args)
    reference.max_depth = deepest
    if not _is_too_deep(found):
        return found
    from .profiling import DepthGauge  # on first use, to keep start-up short

    with redirect_stdout(io.StringIO()):  # the program may print
        is_too_deep = _is_too_deep(outcome(DepthGauge(module, [entry]), entry, args))
    return found if is_too_deep else outcome(reference, entry, args)


def _is_too_deep(found: Any) -> bool:
    return isinstance(found, ExecutionError) and found.message == TOO_DEEP


def obstacle(expected: Any, actual: Any) -> str | None:
    """Why two outcomes cannot be compared, if only the reference ran out of stack or memory."""
    if not is_exhaustion(expected) or is_exhaustion(actual):
        return None
    place = f" at line {expected.line}" if expected.line else ""
    if _is_too_deep(expected):
        return f"the calls{place} nest more than {MAX_INTERPRETED_DEPTH:,} deep, which is the limit of debug"
    return f"debug is out of memory{place}"


def caveat(result: Any) -> str:
    """What to add to "they agree", if some of `result` is no number."""
    tensors = float_tensors(result)
    total, finite = sum(each.size for each in tensors), sum(np.count_nonzero(np.isfinite(each)) for each in tensors)
    if finite == total:
        return ""
    if not finite:
        return ", but only on NaN and infinities, so no number was compared"
    return f", though {total - finite:,} of the result's {total:,} floats are NaN or infinite"


def outcome(executor: Executor, entry: str, args: Sequence[Any]) -> Any:
    try:
        with replaying():
            return executor[entry](*(with_own_arrays(tuple(args)) if executor.overwrites_arguments else args))
    except ExecutionError as error:
        return error


def with_own_arrays(value: Any, copies: dict[int, np.ndarray] | None = None) -> Any:
    copies = {} if copies is None else copies
    if type(value) is tuple:
        return tuple([with_own_arrays(field, copies) for field in value])
    array = foreign_array(value) if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray) else value
    return (
        copies.setdefault(id(value), array.copy()) if isinstance(array, np.ndarray) and array.flags.writeable else value
    )
