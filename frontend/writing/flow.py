"""Write checks, and loops whose state widens until a round keeps to it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...ir.dtypes import INDEX
from ...ir.expr import Expr, Var
from .blocks import Params, bundled, bundled_type, recursive, when
from .choices import by_cases
from .forms import Form, atoms_of, form_of, unbundled, values_in
from .questions import decided
from .scope import ModelError, current_scope
from .tensors import R, Tensor, require
from .values import TensorList, Value


def for_each_axis(x: Tensor, axis: Tensor, write: Callable[[int], Tensor]) -> Tensor:
    """An axis that only the run gives chooses among a branch for each."""
    if axis.array is not None:
        return write(x.axis(axis.integers("axis")[0]))
    given = axis.scalar().astype(INDEX)
    require((given >= -x.rank) & (given < x.rank), given, f"axis {{}} is out of range for rank {x.rank}")
    position = R("where", given < 0, given + x.rank, given)
    return by_cases(lambda: [write(x.axis(decided(position, range(max(x.rank, 1)))))])[0]


def checked(count: Tensor, condition: Tensor, message: str) -> Tensor:
    """`count`, an int64 scalar, if the condition holds. A `{}` in the message stands for it."""
    return R("vm.require", condition, count, message)


def unless_any(is_wrong: Tensor, indices: Tensor, message: str) -> Tensor:
    """`indices`, after a check. A `{}` in the message stands for the number of wrong ones."""
    count = R("sum", is_wrong.astype(INDEX))
    return indices + checked(count, count < 1, message)


class TooNarrowError(Exception):
    """A round has widened the forms of its loop's state."""


def widening_loop(
    name: str, counters: Params, state: Callable[[], Params], body: Callable[..., Expr]
) -> Callable[..., Expr]:
    """A `recursive` function that gives its last state. It is written again until a round keeps to its forms."""
    while True:
        params = state()
        with suppress(TooNarrowError):
            return recursive(name, [*counters, *params], bundled_type([type for _, type in params]), body)


def repeat(
    start: Sequence[Value],
    goes_on: Callable[..., Tensor],
    step: Callable[..., Sequence[Value]],
    name: str = "loop",
    hints: Sequence[str] = (),
) -> list[Any]:
    """`while goes_on(*state): state = step(*state)`, as a tail-recursive function. `hints` name its first parameters.

    The forms of the state start as those of `start`, and are widened until a round keeps to them. A fault that a
    node of the body has been blamed for is one of the run, since there may be no round.
    """
    forms, symbols, faults = [_first_form(value) for value in start], current_scope().symbols, []
    names = [*hints, *[f"state{n}" for n in range(len(hints), len(forms))]]

    def typed_names() -> Params:
        return [(own, type) for own, form in zip(names, forms, strict=False) for type in form.types]

    def body(again: Callable[..., Expr], *params: Var) -> Expr:
        def go_on() -> Expr:
            try:
                following = by_cases(lambda: step(*state))
            except ModelError as fault:
                if fault.span is None:
                    raise
                faults.append(fault)
                return bundled(params)  # the fault has been written
            wider = [form.joined(form_of(value, symbols)) for form, value in zip(forms, following, strict=True)]
            if wider != forms:
                forms[:] = wider
                raise TooNarrowError
            return again(*atoms_of(following, forms))

        state = values_in(params, forms)
        return when(by_cases(lambda: [goes_on(*state)])[0], go_on, lambda: bundled(params))

    call = widening_loop(name, [], typed_names, body)
    last = unbundled(call(*atoms_of(start, forms)), forms)
    return [replace(x, why_empty=faults[0]) if faults and isinstance(x, TensorList) else x for x in last]


def _first_form(value: Value) -> Form:
    """A cache that starts with no rows will grow, and the code that reads it must be typed for that."""
    if isinstance(value, Tensor) and len(value.type.sizes) > 1 and 0 in value.type.sizes:
        value = Tensor(value.type.with_sizes([None if size == 0 else size for size in value.type.sizes]), None)
    return form_of(value, current_scope().symbols)
