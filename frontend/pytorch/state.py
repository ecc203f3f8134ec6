"""What a model holds between calls: its weights, and in TorchScript its other attributes.

The program that is written keeps nothing between calls. So if the model changes some of this, it is read a second time
with a *probe* in that place, and is refused if the result depends on the probe.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...base.errors import Span, known_as
from ...ir.expr import Var
from ..writing.scope import ModelError, current_scope
from ..writing.tensors import Tensor
from .examples import example_of
from .memory import Cell, DictCell, Handle, ListCell, Lost
from .numbers import Number, as_tensor, dtype_of_number
from .payloads import constant_payload


class Change(NamedTuple):
    """Of something that a call changes."""

    keeps_its_type: bool  # so that a probe can stand for it
    lost: Lost


def _lost(name: str, span: Span | None) -> Lost:
    advice = "An imported model keeps nothing between calls, so pass it in and return it"
    return Lost(f"the model changes `{name}` and its result depends on that. {advice}", span)


def _keeps_its_type(before: Any, after: Any) -> bool:
    """A storage that is lost was still only written to."""
    if isinstance(before, Handle) and isinstance(after, Handle):
        return getattr(before.first.storage.first, "type", None) is getattr(after.read(), "type", False)
    if isinstance(before, Number | int | float) and isinstance(after, int | float | Number):
        return dtype_of_number(before) == dtype_of_number(after)
    return isinstance(before, Tensor)


class Instance:
    """A module of TorchScript, or an object of one of its classes."""

    def __init__(self, state: State, original: Any, path: str, born: int) -> None:
        self._state, self.original, self._path, self.born = state, original, path, born
        self._cells: dict[str, Cell] = {}

    def cell(self, name: str) -> Cell:
        if name not in self._cells:
            path = f"{self._path}.{name}".removeprefix(".")
            is_made = self.original is None
            cell = Cell(None) if is_made else self._state.attribute(self.original.getattr(name), path)
            cell.born = self.born if is_made else cell.born
            self._cells[name] = cell
        return self._cells[name]


class State:
    def __init__(self, weights: Mapping[str, Any], changed: Mapping[str, Change]) -> None:
        """`weights` are to be parameters of the program, by name. `changed` is from an earlier reading."""
        self._names = {tensor._cdata: name for name, tensor in reversed(list(weights.items()))}
        self._changed = changed
        self._handles: dict[int, tuple[Any, Handle]] = {}  # with the tensor, whose address must stay its own
        self._storages: dict[int, list[Cell]] = {}
        self._cells: list[tuple[str, Cell]] = []
        self.parameters: dict[str, tuple[Var, np.ndarray]] = {}
        self.probes: dict[Var, Lost] = {}

    def changed(self) -> dict[str, Change]:
        changes = dict(self._changed)
        for path, cell in self._cells:
            if cell.peek() is not cell.first and (path not in changes or changes[path].keeps_its_type):
                lost = changes[path].lost if path in changes else _lost(path, cell.written_at)
                changes[path] = Change(_keeps_its_type(cell.first, cell.peek()), lost)
        return changes

    def _lasting(self, cell: Any, path: str) -> Any:
        """It was there before any branch or loop, though it is only made when it is first read."""
        cell.born = -cell.born - 1
        self._cells.append((path, cell))
        return cell

    def _probe(self, like: Tensor, path: str) -> Tensor:
        self.probes[var := Var("probe", like.type)] = self._changed[path].lost
        return Tensor(like.type, var)

    def handle(self, tensor: Any, path: str) -> Handle:
        if tensor._cdata not in self._handles:
            handle = self._lasting(Handle.of(payload := self._payload(tensor, path)), path)
            handle.first.example = None if isinstance(payload, Lost) else example_of(payload, tensor.stride())
            self._lasting(handle.storage, path)
            if not isinstance(payload, Lost) and tensor.numel():
                sharers = self._storages.setdefault(tensor.untyped_storage().data_ptr(), [])
                handle.storage.overlap(sharers)
                sharers.append(handle.storage)
            self._handles[tensor._cdata] = tensor, handle
        return self._handles[tensor._cdata][1]

    def _payload(self, tensor: Any, path: str) -> Any:
        try:
            payload = constant_payload(tensor)
        except ModelError as fault:
            return Lost(f"cannot import `{path}`: {fault}")
        if change := self._changed.get(path):
            return self._probe(payload, path) if change.keeps_its_type and isinstance(payload, Tensor) else change.lost
        if not isinstance(payload, Tensor):
            return payload
        if (name := self._names.get(tensor._cdata)) is None:
            return payload
        self.parameters[name] = Var(name, payload.type, span=current_scope().span), known_as(np.ndarray, payload.array)
        return Tensor(payload.type, self.parameters[name][0])

    def attribute(self, value: Any, path: str) -> Cell:
        if not (change := self._changed.get(path)) or hasattr(value, "_cdata"):
            return self._lasting(Cell(self.value_of(value, path)), path)
        if change.keeps_its_type and isinstance(value, int | float):
            return self._lasting(Cell(Number(self._probe(as_tensor(value), path))), path)
        return self._lasting(Cell(ListCell(change.lost) if isinstance(value, list) else change.lost), path)

    def value_of(self, value: Any, path: str) -> Any:
        if hasattr(value, "_cdata"):
            return self.handle(value, path)
        if isinstance(value, tuple):
            return tuple(self.value_of(item, path) for item in value)
        if isinstance(value, list):
            return self._lasting(ListCell([self.value_of(item, path) for item in value]), path)
        if isinstance(value, dict):
            return self._lasting(DictCell({key: self.value_of(item, path) for key, item in value.items()}), path)
        return Instance(self, value, path, -1) if type(value).__name__ == "ScriptModule" else value
