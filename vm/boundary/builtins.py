"""The functions `vm.builtin.*` of TVM's run time that programs call by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from ...base.errors import ExecutionError
from ...ir.dtypes import FLOATS, INTEGERS
from ..values import Shape
from .tensor_arguments import described

BUILTINS: dict[str, Callable[..., Any]] = {}
_GREEDY_TEMPERATURE = 1e-6
_CPU_CODE = 1  # in DLPack


def _builtin(function: Callable[..., Any]) -> Callable[..., Any]:
    """Whatever NumPy or Python refuses is a fault of the arguments."""
    name = f"vm.builtin.{function.__name__}"

    def call(*args: Any) -> Any:
        try:
            inspect.signature(function).bind(*args)
            with np.errstate(all="ignore"):
                return function(*args)
        except (TypeError, ValueError, IndexError) as fault:
            kind = TypeError if isinstance(fault, TypeError) else ValueError
            raise ExecutionError(f"`{name}`: {fault}").of_kind(kind) from None

    BUILTINS[name] = call
    return function


def _tensor(value: Any, dtypes: tuple[str, ...] | None = None) -> np.ndarray:
    if not isinstance(value, np.ndarray) or (dtypes and value.dtype.name not in dtypes):
        content = " of floats" if dtypes == FLOATS else " of integers" if dtypes else ""
        raise TypeError(f"expected a tensor{content}, but got {described(value)}")
    return value


def _row(value: Any, dtypes: tuple[str, ...] = FLOATS) -> np.ndarray:
    """A view of a tensor whose sizes are 1 but for the last."""
    if not (tensor := _tensor(value, dtypes)).ndim or set(tensor.shape[:-1]) - {1}:
        raise ValueError(f"expected one row, but got {described(value)}")
    return tensor[(0,) * (tensor.ndim - 1)]


@_builtin
def copy(value: Any) -> Any:
    return value


@_builtin
def null_value() -> None:
    return None


@_builtin
def make_tuple(*fields: Any) -> tuple[Any, ...]:
    return fields


@_builtin
def tuple_getitem(fields: Any, index: int) -> Any:
    if type(fields) is not tuple:
        raise TypeError(f"expected a tuple, but got {described(fields)}")
    if index < 0:
        raise IndexError(f"a tuple has no field {index}")
    return fields[index]


@_builtin
def shape_of(tensor: Any) -> Shape:
    return Shape(_tensor(tensor).shape)


@_builtin
def tensor_to_shape(tensor: Any) -> Shape:
    return Shape(_row(tensor, INTEGERS).tolist())


@_builtin
def reshape(tensor: Any, shape: Any) -> np.ndarray:
    return _tensor(tensor).reshape(tuple(shape))


@_builtin
def ensure_zero_offset(tensor: Any) -> np.ndarray:
    return _tensor(tensor)


@_builtin
def to_device(tensor: Any, device_type: int, device_id: int, memory_scope: str = "global") -> np.ndarray:
    if device_type != _CPU_CODE:
        raise ValueError(f"the device of type {device_type} is not supported: batonvm runs on the CPU")
    return _tensor(tensor).copy()


# Sampling the next token


@_builtin
def multinomial_from_uniform(probabilities: Any, samples: Any) -> np.ndarray:
    """For each row, the first position at which the running sum passes its sample, or else the last."""
    rows, draws = _tensor(probabilities, FLOATS), _tensor(samples, FLOATS)
    if rows.ndim != 2 or not rows.shape[1] or draws.size != len(rows):
        raise ValueError(f"{described(draws)} does not hold one sample for each row of {described(rows)}")
    return _first_past(np.cumsum(rows, axis=1), draws.reshape(-1, 1))[:, None]


def _first_past(sums: np.ndarray, limit: Any) -> np.ndarray:
    is_past = sums > limit
    is_past[..., -1] = True
    return is_past.argmax(axis=-1).astype("int64")


@_builtin
def sample_top_p_from_prob(probabilities: Any, top_p: float, sample: float) -> int:
    """Draws among the fewest of the likeliest tokens that together reach `top_p`."""
    row = _row(probabilities)
    if not (order := np.argsort(-row, kind="stable")[: np.count_nonzero(row >= 0)]).size:
        raise ValueError("no token has a probability")
    sums = np.cumsum(row[order])
    nucleus = sums[: np.searchsorted(sums, top_p) + 1]
    return int(order[_first_past(nucleus / nucleus[-1], sample)])


@_builtin
def sample_top_p_from_logits(logits: Any, temperature: float, top_p: float, sample: float) -> int:
    if temperature < _GREEDY_TEMPERATURE:
        return int(_row(logits).argmax())
    return sample_top_p_from_prob(_softmax(_row(logits), temperature), top_p, sample)


def _softmax(row: np.ndarray, temperature: float) -> np.ndarray:
    powers = np.exp((row - row.max()) / temperature)
    return powers / powers.sum()


# These overwrite the logits, so they are for Python to call


@_builtin
def apply_softmax_with_temperature(logits: Any, temperature: float) -> None:
    _row(logits)[:] = _softmax(_row(logits), temperature)


@_builtin
def apply_repetition_penalty(logits: Any, token_ids: Any, penalty: float) -> None:
    row = _row(logits)
    for token in _tokens(token_ids, row):
        row[token] = row[token] * penalty if row[token] <= 0 else row[token] / penalty


@_builtin
def apply_presence_and_frequency_penalty(
    logits: Any, token_ids: Any, counts: Any, presence: float, frequency: float
) -> None:
    row = _row(logits)
    np.subtract.at(row, _tokens(token_ids, row), _row(counts, INTEGERS) * frequency + presence)


def _tokens(token_ids: Any, row: np.ndarray) -> np.ndarray:
    if (((tokens := _row(token_ids, INTEGERS)) < 0) | (tokens >= len(row))).any():
        raise IndexError(f"a token is not among the {len(row)} that have logits")
    return tokens
