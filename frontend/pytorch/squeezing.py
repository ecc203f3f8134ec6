"""`squeeze` in TorchScript. That becomes Relay, in which no value has a rank that only the run gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from ...base.contexts import setting
from ..writing.scope import ModelError
from ..writing.sizes import is_equal
from .calls import call
from .control import branched
from .library import operator_named
from .memory import Handle
from .numbers import calculated, number_of, require

_MOST_SPLITS = 3  # within one another, each of which doubles the code that follows
_splits: ContextVar[int] = ContextVar("splits", default=0)


def squeezed(x: Handle, dims: int | list[int] | None = None, *, then: Callable[[Handle], Sequence[Any]]) -> Any:
    """`then` reads the rest of the block. Where a size is open, it does so for a size of 1 and for any other."""
    sizes = x.read().shape
    named = range(len(sizes)) if dims is None else [dims] if isinstance(dims, int) else dims
    if not all(isinstance(dim, int) and -max(len(sizes), 1) <= dim < max(len(sizes), 1) for dim in named):
        raise ModelError("its axes must be known before the run, and within the rank")
    return _from_the_last(x, sorted({dim % len(sizes) for dim in named if sizes}), then)


def _from_the_last(x: Handle, axes: list[int], then: Callable[[Handle], Sequence[Any]]) -> Any:
    if not axes:
        return then(x)
    *others, axis = axes

    def dropped() -> Any:
        return _from_the_last(call(operator_named("select.int"), [x, axis, 0]), others, then)

    if (is_one := is_equal(size := x.read().shape[axis], 1)) is not None:
        return _from_the_last(call(operator_named("squeeze.dim"), [x, axis]) if is_one else x, others, then)
    condition = calculated("eq", number_of(size), 1)
    with setting(_splits, _splits.get() + 1):
        with suppress(ModelError):
            if _splits.get() <= _MOST_SPLITS:
                return branched(condition, dropped, lambda: _from_the_last(x, others, then), must_be_exact=True)
        message = "`squeeze` meets a size of 1, and Relay cannot express a result whose rank depends on the run"
        require(calculated("__not__", condition), message)
        return _from_the_last(x, others, then)
