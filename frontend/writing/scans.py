"""Loops that stack a tensor from each round, and loops over the rows of tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...ir.dtypes import INDEX
from ...ir.symbolic import Size
from .choices import by_cases
from .flow import repeat
from .forms import form_of
from .lists import held_like, joined
from .ranks import Shapes
from .scope import ModelError, current_scope
from .tensors import R, Tensor, constant, full, of_sizes
from .values import TensorList, Value


def collecting(
    start: Sequence[Value],
    count: int,
    goes_on: Callable[..., Tensor],
    step: Callable[..., Sequence[Value]],
    finish: Callable[[int, TensorList], Tensor],
    rounds: Size | None = None,
    hints: Sequence[str] = (),
    empty: Callable[[int], Tensor] | None = None,
) -> list[Any]:
    """A loop whose `step` takes the round's number and the state, and gives the state and `count` further tensors.

    Gives the last state, and what `finish` makes of each list of those. That has the rounds as its first axis.
    If the body always fails, only `empty` can tell what to give after no round.
    """
    symbols, outer_rounds, shapes = current_scope().symbols, current_scope().rounds, {}

    def whole_step(number: Tensor, *rest: Any) -> list[Value]:
        current_scope().rounds = (*outer_rounds, number)
        results = step(number, *rest[: len(start)])
        outputs = [x for x in results[len(start) :] if isinstance(x, Tensor)]
        if len(results) != len(start) + count or len(outputs) != count:
            raise ModelError(f"its body must give {len(start)} values of the state, and then only tensors")
        shapes.update(enumerate(form_of(x, symbols).shapes or {} for x in outputs))
        return [number + 1, *map(held_like, results, start), *map(TensorList.appended, rest[len(start) :], outputs)]

    def stacked(at: int, rows: TensorList) -> Tensor:
        if empty and at not in shapes:
            return empty(at)
        stack = finish(at, rows)
        return by_cases(lambda: [_shaped(stack, rounds, shapes[at])])[0]

    first = [constant(0, INDEX), *start, *[TensorList.of([])] * count]
    _, *last = repeat(first, lambda number, *rest: goes_on(number, *rest[: len(start)]), whole_step, hints=hints)
    return [*last[: len(start)], *map(stacked, range(count), last[len(start) :])]


def _shaped(stack: Tensor, rounds: Size | None, shapes: Shapes) -> Tensor:
    """The stack does not know its number of rounds as a size, and after no round may lack the others too."""
    known = [rounds, *shapes.get(stack.rank - 1, stack.shape[1:])]
    return stack.reshape([own if size is None else size for own, size in zip(stack.shape, known, strict=True)])


def scanned(
    start: Sequence[Value],
    inputs: Sequence[Tensor],
    step: Callable[..., Sequence[Value]],
    input_directions: Sequence[int],
    output_directions: Sequence[int],
    empty: Callable[[int], Tensor] | None = None,
) -> list[Any]:
    """`step` takes the state and a row of each input. A direction of 1 goes from the last row to the first."""
    rounds = inputs[0].shape[0]
    inputs = [x.with_shape([rounds, *x.shape[1:]]) for x in inputs]
    if rounds == 0:  # the body never runs, but it gives the results their types
        inputs = [full([1, *x.shape[1:]], 0, x.dtype) for x in inputs]

    def with_rows(number: Tensor, *state: Value) -> Sequence[Value]:
        positions = [of_sizes(rounds - 1) - number if backwards else number for backwards in input_directions]
        return step(*state, *[R("take", x, at, 0) for x, at in zip(inputs, positions, strict=True)])

    def stacked(at: int, rows: TensorList) -> Tensor:
        return joined(rows, 0, True, is_reversed=bool(output_directions[at]))

    def goes_on(number: Tensor, *state: Value) -> Tensor:
        return number < of_sizes(rounds)

    return collecting(start, len(output_directions), goes_on, with_rows, stacked, rounds, empty=empty)
