"""What a model can change in place, followed while it is read, so that the program that is written changes nothing.

Where only the run can tell whether two places are the same, they *overlap*: a write to one loses the other, and
reading that is refused.
"""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

from ...base.contexts import setting
from ...base.errors import Span
from ..writing.scope import ModelError, current_scope
from ..writing.tensors import Tensor
from ..writing.values import TensorList
from .payloads import Payload

_memory: ContextVar[ChainMap[Cell, Any]] = ContextVar("memory")
now = itertools.count().__next__


@dataclass(frozen=True)
class Lost:
    """In place of a value that cannot be told."""

    reason: str
    span: Span | None = None  # of the write that lost it


_OVERLAPPED = "a value that is read later may or may not share memory with what this changes; clone one of the two"


def usable(value: Any) -> Any:
    if isinstance(value, Lost):
        raise ModelError(value.reason, value.span)
    return value


def using(memory: ChainMap[Cell, Any]) -> AbstractContextManager[ChainMap[Cell, Any]]:
    return setting(_memory, memory)


current_memory = _memory.get


class Cell:
    def __init__(self, content: Any, may_be: Iterable[Cell] = ()) -> None:
        self.first, self.born = content, now()
        self.overlaps: set[Cell] = set()
        self.written_at: Span | None = None
        self.overlap([each for other in may_be for each in (other, *other.overlaps)])

    def overlap(self, others: Iterable[Cell]) -> None:
        for other in others:
            if other is not self:
                self.overlaps.add(other)
                other.overlaps.add(self)

    def peek(self) -> Any:
        return _memory.get().get(self, self.first)

    def get(self) -> Any:
        return usable(self.peek())

    def set(self, content: Any) -> None:
        self.written_at = current_scope().span
        _memory.get().update({**dict.fromkeys(self.overlaps, Lost(_OVERLAPPED, self.written_at)), self: content})


class Step(NamedTuple):
    """From a tensor to a view of it. `put` takes the tensor and the view's new content, and gives the new tensor."""

    take: Callable[[Any], Any]
    put: Callable[[Any, Any], Any]
    scatter: Callable[..., Any] | None = None  # if the view may repeat elements: `put` for any way to take a part of it


class View:
    """A way to look at a storage, which is a cell that holds a payload.

    `example` is a tensor without elements, with the strides that PyTorch would give it. None if those are unknown.
    """

    def __init__(self, storage: Cell, example: Any, base: View | None = None, step: Step | None = None) -> None:
        self.storage, self.example, self.base, self._step = storage, example, base, step
        self._seen: tuple[Any, Any] = None, None  # a content of the storage, and this view of it

    def derived(self, step: Step, payload: Payload, example: Any) -> View:
        view = View(self.storage, example, self, step)
        view._seen = self.storage.get(), payload
        return view

    def read(self) -> Any:
        content = self.storage.get()
        if self.base is None or self._step is None:
            return content
        return self._seen[1] if content is self._seen[0] else self._step.take(self.base.read())

    def write(self, payload: Payload) -> None:
        bases, steps, view = [], [], self
        while view.base is not None and view._step is not None:
            bases, steps, view = [view.base, *bases], [view._step, *steps], view.base
        for at, step in enumerate(steps[:-1]):
            if step.scatter:  # the repeats that were not written to must not put the old elements back
                return bases[at].write(step.scatter(partial(_taken, steps[at:]), bases[at].read(), payload))
        return bases[-1].write(steps[-1].put(bases[-1].read(), payload)) if steps else self.storage.set(payload)


def _taken(steps: list[Step], whole: Any) -> Any:
    return reduce(lambda part, step: step.take(part), steps, whole)


class Handle(Cell):
    """A tensor as the model has it. It holds a view, which `t_` or `squeeze_` replaces."""

    @classmethod
    def of(cls, payload: Payload, example: Any = None, may_share: Iterable[Cell] = ()) -> Handle:
        return cls(View(Cell(payload, may_share), example))

    def read(self) -> Any:
        return self.get().read()

    @property
    def storage(self) -> Cell:
        return self.get().storage


class ListCell(Cell):
    """It holds a list, which is never changed, or a `Chain`."""


class DictCell(Cell):
    """It holds a dict, which is never changed."""


@dataclass(frozen=True, eq=False)
class Chain:
    """A list whose length only the run gives. `storage` stands for those of its tensors, and numbers have none."""

    tensors: TensorList
    storage: Cell | None

    def read(self) -> TensorList:
        if self.storage:
            self.storage.get()
        return self.tensors


@dataclass(frozen=True, eq=False)
class Perhaps:
    """A value that is None in some runs."""

    is_present: Tensor
    value: Any


class _Unset:
    """TorchScript's stand-in for a value that this path never reads."""


UNSET = _Unset()
