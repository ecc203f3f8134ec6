"""A compiled function as a `torch.autograd.Function`. Its backward pass runs the function again, with its gradient."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
import torch  # pyright: ignore[reportMissingImports]

from ..adt.value import ADT
from .decorator import jit
from .derivatives import request_for
from .gradients import differentiated


def _parts(value: Any) -> Sequence[Any]:
    if isinstance(value, ADT):
        return value.fields
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, tuple | list) else ()


def _with_parts(value: Any, parts: list[Any]) -> Any:
    if isinstance(value, ADT):
        return ADT(value.constructor, tuple(parts))
    if isinstance(value, tuple | list | dict):
        items = zip(value, parts, strict=True) if isinstance(value, dict) else parts
        return getattr(type(value), "_make", type(value))(items)
    made = copy.copy(value)
    for field, part in zip(dataclasses.fields(value), parts, strict=True):
        object.__setattr__(made, field.name, part)
    return made


class _Leaves:
    """The parts of a value that are of some classes, in order. Only the containers that hold one are built anew."""

    def __init__(self, whole: Any, classes: Any) -> None:
        self._nodes: list[tuple[Any, int, int]] = [(whole, 0, 0)]  # with its whole's place here, and its own in that
        for place, (value, _, _) in enumerate(self._nodes):
            self._nodes += [(part, place, at) for at, part in enumerate(_parts(value))]
        self._places = [place for place, (value, _, _) in enumerate(self._nodes) if isinstance(value, classes)]
        self.values = [self._nodes[place][0] for place in self._places]

    def replaced(self, leaves: Sequence[Any]) -> Any:
        new, changes = dict(zip(self._places, leaves, strict=True)), dict[int, list[Any]]()
        for place, (value, whole, at) in reversed(list(enumerate(self._nodes))):
            if place in changes:
                new[place] = _with_parts(value, changes[place])
            if place in new and place:
                changes[whole] = changes.get(whole) or list(_parts(self._nodes[whole][0]))
                changes[whole][at] = new[place]
        return new.get(0, self._nodes[0][0])

    def counterparts(self, other: Any) -> Iterator[Any]:
        """In a value of the same structure. Below a None there is None."""
        found = [other]

        @cache
        def parts(place: int) -> Sequence[Any]:
            """A module gives a `List` for a list."""
            return list(found[place]) if isinstance(self._nodes[place][0], list) else _parts(found[place])

        for _, whole, at in self._nodes[1:]:
            found.append(None if found[whole] is None else parts(whole)[at])
        return (found[place] for place in self._places)

    def top_position(self, leaf: int) -> int:
        place = self._places[leaf]
        while self._nodes[place][1]:
            place = self._nodes[place][1]
        return self._nodes[place][2]


class TorchFunction:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = jit(function) if isinstance(function, FunctionType) else function
        self._pullbacks: dict[tuple[int, ...], Any] = {}

    def __call__(self, *args: Any) -> Any:
        call = _Call(self, _Leaves(args, torch.Tensor))
        tensors = _Applied.apply(call, *call.inputs.values)
        return call.outputs.replaced(tensors)

    def pullback(self, positions: tuple[int, ...]) -> Any:
        if positions not in self._pullbacks:
            self._pullbacks[positions] = differentiated(
                self.function, request_for(positions, False, takes_weights=True)
            )
        return self._pullbacks[positions]


@dataclasses.dataclass
class _Call:
    layer: TorchFunction
    inputs: _Leaves
    outputs: Any = None

    def arguments(self, tensors: Sequence[Any]) -> tuple[Any, ...]:
        """They cannot be written to, since PyTorch would not know of it."""
        arrays = [tensor.detach().numpy() for tensor in tensors]
        for array in arrays:
            array.flags.writeable = False
        return self.inputs.replaced(arrays)


class _Applied(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: Any) -> tuple[Any, ...]:
        ctx.call, args = call, call.arguments(tensors)
        ctx.save_for_backward(*tensors)
        call.outputs = _Leaves(call.layer.function(*args), np.ndarray | np.generic | float)
        return tuple([torch.from_numpy(np.require(each, requirements="W")) for each in call.outputs.values])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:  # type: ignore[override]
        call, needs = ctx.call, ctx.needs_input_grad[1:]
        positions = tuple(sorted({call.inputs.top_position(at) for at, is_needed in enumerate(needs) if is_needed}))
        args, weights = call.arguments(ctx.saved_tensors), [each.contiguous().numpy() for each in gradients]
        found = dict(zip(positions, call.layer.pullback(positions)(call.outputs.replaced(weights), *args), strict=True))
        arrays = call.inputs.counterparts([found.get(at) for at in range(len(args))])
        return None, *[torch.as_tensor(x) if is_needed else None for x, is_needed in zip(arrays, needs, strict=True)]
