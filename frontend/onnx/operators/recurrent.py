"""`RNN`, `GRU` and `LSTM`. The inputs of all steps are multiplied at once, and a loop does the rest."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ....ir.dtypes import INDEX
from ...writing.flow import unless_any
from ...writing.scans import scanned
from ...writing.scope import ModelError
from ...writing.slices import sliced
from ...writing.tensors import R, Tensor, constant, full, of_sizes
from ..converters import Node, converts
from .named_activations import Activation, clipped, named_activation


class _Cell(NamedTuple):
    """The weights of one direction. The gates lie side by side along the last axis."""

    recurrence: Tensor
    activations: list[Activation]
    clip: float | None
    peepholes: Tensor | None
    hidden_bias: Tensor | None  # of a GRU that resets after its product; else it is added to the inputs
    couples_gates: bool

    def gates(self, x: Tensor, count: int) -> list[Tensor]:
        return R("split", x, count, -1)

    def activated(self, which: int, x: Tensor) -> Tensor:
        return self.activations[which](x if self.clip is None else clipped(x, -self.clip, self.clip))


def _rnn_step(cell: _Cell, hidden: Tensor, x: Tensor) -> list[Tensor]:
    return [cell.activated(0, hidden @ cell.recurrence + x)]


def _gru_step(cell: _Cell, hidden: Tensor, x: Tensor) -> list[Tensor]:
    size, (x_update, x_reset, x_new) = hidden.shape[-1], cell.gates(x, 3)
    if cell.hidden_bias is None:
        h_update, h_reset = cell.gates(hidden @ sliced(cell.recurrence, 1, 0, 2 * size), 2)
        h_new = (cell.activated(0, x_reset + h_reset) * hidden) @ sliced(cell.recurrence, 1, 2 * size, 3 * size)
    else:
        h_update, h_reset, h_new = cell.gates(hidden @ cell.recurrence + cell.hidden_bias, 3)
        h_new = cell.activated(0, x_reset + h_reset) * h_new
    update = cell.activated(0, x_update + h_update)
    return [(1 - update) * cell.activated(1, x_new + h_new) + update * hidden]


def _lstm_step(cell: _Cell, hidden: Tensor, memory: Tensor, x: Tensor) -> list[Tensor]:
    def gate(total: Tensor, which: int, seen: Tensor) -> Tensor:
        return cell.activated(
            0, total if cell.peepholes is None else total + cell.gates(cell.peepholes, 3)[which] * seen
        )

    inward, outward, forget, new = cell.gates(hidden @ cell.recurrence + x, 4)
    let_in = gate(inward, 0, memory)
    memory = (1 - let_in if cell.couples_gates else gate(forget, 2, memory)) * memory + let_in * cell.activated(1, new)
    return [gate(outward, 1, memory) * cell.activations[2](memory), memory]


# For each: the step, how many gates and states it has, and its default activations.
_KINDS: dict[str, tuple[Callable[..., list[Tensor]], int, int, list[str]]] = {
    "RNN": (_rnn_step, 1, 1, ["tanh"]),
    "GRU": (_gru_step, 3, 1, ["sigmoid", "tanh"]),
    "LSTM": (_lstm_step, 4, 2, ["sigmoid", "tanh", "tanh"]),
}
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}  # whether each runs backwards


@converts(*_KINDS)
def recurrent(
    node: Node,
    x: Tensor,
    weights: Tensor,
    recurrences: Tensor,
    biases: Tensor | None,
    lengths: Tensor | None,
    first_hidden: Tensor | None,
    first_memory: Tensor | None,
    peepholes: Tensor | None,
    *,
    direction: str,
    hidden_size: int | None = None,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    layout: int = 0,
    input_forget: int = 0,
    linear_before_reset: int = 0,
) -> list[Tensor | None]:
    step, gates, states, usual = _KINDS[node.op_type]
    if (ways := _DIRECTIONS.get(direction)) is None:
        raise ModelError(f"`direction` must be one of {', '.join(_DIRECTIONS)}")
    swap = [1, 0, 2] if layout else [0, 1, 2]
    x, size = x.transpose(swap), hidden_size or recurrences.shape[-1]
    recurrences = recurrences.with_shape([len(ways), gates * size, size])
    shape = [len(ways), x.shape[1], size]
    firsts = [
        full(shape, 0, x.dtype) if given is None else given.transpose(swap).with_shape(shape)
        for given in (first_hidden, first_memory)[:states]
    ]
    alphas, betas = iter(activation_alpha), iter(activation_beta)
    functions = [named_activation(name, alphas, betas) for name in activations or usual * len(ways)]
    results = []
    for way, is_backwards in enumerate(ways):

        def own(stacked: Any, way: int = way) -> Any:
            return None if stacked is None else R("take", stacked, way, 0)

        of_inputs, of_hidden = _biases(own(biases), gates * size, x.dtype, are_apart=bool(linear_before_reset))
        own_functions = functions[way * len(usual) :]
        cell = _Cell(
            own(recurrences).transpose([1, 0]), own_functions, clip, own(peepholes), of_hidden, bool(input_forget)
        )
        inputs = x @ own(weights).transpose([1, 0]) + of_inputs
        results.append(_run(partial(step, cell), list(map(own, firsts)), inputs, lengths, is_backwards, node.wants(0)))
    lasts = [R("stack", [each[at] for each in results], 0).transpose(swap) for at in range(states)]
    steps = R("stack", [each[-1] for each in results], 1) if node.wants(0) else None
    return [steps.transpose([2, 0, 1, 3]) if steps is not None and layout else steps, *lasts]


def _biases(both: Tensor | None, width: Any, dtype: str, are_apart: bool) -> tuple[Tensor, Tensor | None]:
    both = full([2 * width], 0, dtype) if both is None else both.with_shape([2 * width])
    of_inputs, of_hidden = R("split", both, 2, 0)
    return (of_inputs, of_hidden) if are_apart else (of_inputs + of_hidden, None)


def _run(
    step: Callable[..., list[Tensor]],
    firsts: list[Tensor],
    inputs: Tensor,
    lengths: Tensor | None,
    is_backwards: bool,
    collects: bool,
) -> list[Tensor]:
    """The last states, and then all the hidden ones if it `collects`. Past its length, an item's state stays."""
    scans = [inputs] if lengths is None else [inputs, _within_lengths(lengths, inputs)]

    def one(*args: Tensor) -> list[Tensor]:
        new, zero = step(*args[: len(firsts) + 1]), constant(0, inputs.dtype)
        if lengths is None:
            return [*new, *new[:collects]]
        kept = [R("where", args[-1], fresh, old) for fresh, old in zip(new, args, strict=False)]
        return [*kept, *[R("where", args[-1], new[0], zero)] * collects]

    return scanned(firsts, scans, one, [is_backwards] * len(scans), [is_backwards] * collects)


def _within_lengths(lengths: Tensor, inputs: Tensor) -> Tensor:
    (steps, batch, _), lengths = inputs.shape, lengths.astype(INDEX)
    is_stray = (lengths < 0) | (lengths > of_sizes(steps))
    lengths = unless_any(is_stray, lengths, "{} of `sequence_lens` are negative or longer than the input")
    return R("arange", 0, steps, 1, INDEX).reshape([steps, 1, 1]) < lengths.reshape([batch, 1])
