"""Recurrent layers and packed sequences. The inputs of all steps are multiplied at once, and a loop does the rest."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from ....ir.dtypes import INDEX
from ....ir.symbolic import Size
from ...writing.counts import at_least
from ...writing.scans import scanned
from ...writing.scope import ModelError
from ...writing.sizes import larger
from ...writing.slices import sliced
from ...writing.tensors import R, Tensor, of_sizes
from ...writing.windows import multiples
from ..converters import converts
from ..numbers import Scalar, require
from .creation import filled
from .indexing import index, index_put
from .products import linear

_Cell = Callable[..., list[Tensor]]  # takes the product of the input, that of the hidden state, and the states
_SWAP = [1, 0, 2]


def _plain_cell(activation: str, of_input: Tensor, of_hidden: Tensor, hidden: Tensor) -> list[Tensor]:
    return [R(activation, of_input + of_hidden)]


def _gru_cell(of_input: Tensor, of_hidden: Tensor, hidden: Tensor) -> list[Tensor]:
    (x_reset, x_update, x_new), (h_reset, h_update, h_new) = (R("split", each, 3, -1) for each in (of_input, of_hidden))
    new = R("tanh", x_new + R("sigmoid", x_reset + h_reset) * h_new)
    return [new + R("sigmoid", x_update + h_update) * (hidden - new)]


def _lstm_cell(of_input: Tensor, of_hidden: Tensor, hidden: Tensor, memory: Tensor) -> list[Tensor]:
    inward, forget, new, outward = R("split", of_input + of_hidden, 4, -1)
    memory = R("sigmoid", forget) * memory + R("sigmoid", inward) * R("tanh", new)
    return [R("sigmoid", outward) * R("tanh", memory), memory]


def _one_way(
    cell: _Cell, x: Tensor, firsts: list[Tensor], weights: list[Any], is_live: Tensor | None, is_backwards: bool
) -> list[Tensor]:
    """The last states, and then all the hidden ones. Where a step is not live, an item's state stays."""
    of_input, of_hidden, input_bias, hidden_bias, *projection = weights
    recurrence = of_hidden.transpose([1, 0])

    def step(*args: Tensor) -> list[Tensor]:
        states, (row, *live) = args[: len(firsts)], args[len(firsts) :]
        product = states[0] @ recurrence
        hidden, *others = cell(row, product if hidden_bias is None else product + hidden_bias, *states)
        new = [linear(hidden, projection[0], None) if projection else hidden, *others]
        new = [R("where", live[0], fresh, old) for fresh, old in zip(new, states, strict=True)] if live else new
        return [*new, new[0]]

    scans = [linear(x, of_input, input_bias), *([] if is_live is None else [R("expand_dims", is_live, 2)])]
    return scanned(firsts, scans, step, [is_backwards] * len(scans), [is_backwards])


def _layers(
    cell: _Cell,
    x: Tensor,
    /,
    hx: list[Tensor] | Tensor,
    params: list[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool = False,
    batch_sizes: Tensor | None = None,
) -> Any:
    if train and dropout and num_layers > 1:
        raise ModelError("in training, its dropout is random; call `eval()` on the model")
    starts, ways, is_live = hx if isinstance(hx, list) else [hx], 1 + bidirectional, None
    if batch_sizes is not None:
        x, is_live = _unpacked(x, batch_sizes, starts[0].shape[1], 0)
    x, each, lasts = x.transpose(_SWAP) if batch_first else x, len(params) // (num_layers * ways), []
    for number in range(num_layers * ways):
        own = params[number * each :][:each]
        firsts = [R("take", start, number, 0).with_shape([x.shape[1], None]) for start in starts]
        lasts.append(
            _one_way(
                cell, x, firsts, own if has_biases else [*own[:2], None, None, *own[2:]], is_live, number % ways == 1
            )
        )
        if number % ways == ways - 1:
            x = R("concat", [lasts[-2][-1], lasts[-1][-1]], 2) if bidirectional else lasts[-1][-1]
    x = x.transpose(_SWAP) if batch_first else x if is_live is None else index(x, [is_live])
    return x, *[R("stack", [each[at] for each in lasts], 0) for at in range(len(starts))]


converts("lstm")(partial(_layers, _lstm_cell))
converts("gru")(partial(_layers, _gru_cell))
converts("rnn_tanh")(partial(_layers, partial(_plain_cell, "tanh")))
converts("rnn_relu")(partial(_layers, partial(_plain_cell, "nn.relu")))


def _one_step(
    cell: _Cell,
    x: Tensor,
    hx: list[Tensor] | Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    /,
    b_ih: Tensor | None,
    b_hh: Tensor | None,
) -> Any:
    states = hx if isinstance(hx, list) else [hx]
    new = cell(linear(x, w_ih, b_ih), linear(states[0], w_hh, b_hh), *states)
    return tuple(new) if isinstance(hx, list) else new[0]


converts("lstm_cell")(partial(_one_step, _lstm_cell))
converts("gru_cell")(partial(_one_step, _gru_cell))


def _unpacked(data: Tensor, batch_sizes: Tensor, batch: Size, fill: Scalar) -> tuple[Tensor, Tensor]:
    """By step and item, and where there is data."""
    is_live = multiples(1, batch) < R("expand_dims", batch_sizes, 1)
    return index_put(filled([*is_live.shape, *data.shape[1:]], fill, data.dtype), [is_live], data, False), is_live


@converts("_pack_padded_sequence")
def pack(x: Tensor, lengths: Tensor, batch_first: bool, /) -> tuple[Tensor, Tensor]:
    x = x.transpose([1, 0, *range(2, x.rank)]) if batch_first else x
    steps, batch = x.shape[:2]
    lengths = lengths.with_shape([batch])
    rises = R("sum", (sliced(lengths, 0, 1, batch) > sliced(lengths, 0, 0, batch - 1)).astype(INDEX))
    require((rises < 1) & (R("min", lengths) > 0), "the lengths must be positive, and sorted from the longest down")
    longest = at_least(1, R("max", lengths).sizes("longest")[0], "longest")
    require(of_sizes(longest) <= of_sizes(steps), "a length is more than the number of steps")
    is_live = R("expand_dims", multiples(1, longest), 1) < lengths
    return index(sliced(x, 0, 0, longest), [is_live]), R("sum", is_live.astype(INDEX), [1])


@converts("_pad_packed_sequence")
def pad_packed(data: Tensor, batch_sizes: Tensor, batch_first: bool, fill: Scalar, total_length: Size, /) -> Any:
    batch = at_least(1, R("take", batch_sizes, 0, 0).sizes("batch")[0], "batch")
    more = larger(total_length - batch_sizes.shape[0], 0)
    x, is_live = _unpacked(data, R("concat", [batch_sizes, filled([more], 0, INDEX)], 0), batch, fill)
    return x.transpose([1, 0, *range(2, x.rank)]) if batch_first else x, R("sum", is_live.astype(INDEX), [0])
