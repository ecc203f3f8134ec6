"""Where paths meet, after a branch or at the head of a loop, each value gets a *form* that fits it on every path.

A form takes a value apart into the atoms that travel through the program, and builds it again from those.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from itertools import combinations
from typing import Any, NamedTuple

from ...ir.expr import Expr
from ...ir.types import Type
from ..writing import forms
from ..writing.blocks import placeholder
from ..writing.scope import ModelError, Scope, current_scope, entered
from ..writing.tensors import Tensor, constant
from ..writing.values import TensorList
from .examples import example_of
from .library import torch
from .memory import UNSET, Cell, Chain, DictCell, Handle, ListCell, Lost, Perhaps, current_memory, using
from .numbers import Number, as_tensor, number_of
from .payloads import Complex

_CONSTANTS = (int, float, str, type(None), torch.device, torch.dtype)


class Path(NamedTuple):
    """The end of one way to a meeting. The first layer of `memory` has what was written on the way."""

    scope: Scope
    memory: ChainMap[Cell, Any]
    values: Sequence[Any]

    @contextmanager
    def resumed(self) -> Iterator[None]:
        with entered(self.scope), using(self.memory):
            yield


class Form:
    """Unless it says otherwise, it is made of `parts`, which are forms too."""

    parts: tuple[Form, ...] = ()

    def split(self, value: Any) -> Sequence[Any]:
        return ()

    def joined(self, parts: list[Any], made: dict[int, Cell]) -> Any:
        """The inverse of `split`. `made` gets each new cell under its number."""
        raise NotImplementedError

    def types(self) -> list[Type]:
        return [type for part in self.parts for type in part.types()]

    def atoms(self, value: Any) -> list[Expr]:
        pieces = [UNSET] * len(self.parts) if value is UNSET else self.split(value)
        return [atom for part, piece in zip(self.parts, pieces, strict=True) for atom in part.atoms(piece)]

    def built(self, atoms: Iterator[Expr], made: dict[int, Cell]) -> Any:
        return self.joined([part.built(atoms, made) for part in self.parts], made)


@dataclass(frozen=True)
class _Fixed(Form):
    """The same on every path. That never changes into another such value, so the forms need not compare it."""

    value: Any = field(compare=False)
    kind: type

    def joined(self, parts: list[Any], made: dict[int, Cell]) -> Any:
        return self.value


@dataclass(frozen=True)
class _Leaf(Form):
    """A tensor, a list of them, or a number."""

    written: forms.Form
    is_number: bool = False

    def types(self) -> list[Type]:
        return self.written.types

    def atoms(self, value: Any) -> list[Expr]:
        if value is not UNSET:
            return self.written.atoms_of(as_tensor(value) if self.is_number else value)
        return list(map(placeholder, self.types()))

    def built(self, atoms: Iterator[Expr], made: dict[int, Cell]) -> Any:
        value = self.written.value_in(atoms)
        return number_of(value) if self.is_number and isinstance(value, Tensor) else value


@dataclass(frozen=True)
class _Record(Form):
    """A tuple, a list of a fixed length, a dict, or the two parts of a complex tensor."""

    kind: Any
    keys: tuple[Any, ...]
    parts: tuple[Form, ...]

    def split(self, value: Any) -> Sequence[Any]:
        return [(vars(value) if self.kind is Complex else value)[key] for key in self.keys]

    def joined(self, parts: list[Any], made: dict[int, Cell]) -> Any:
        if self.kind is Complex:
            return Complex(*parts)
        return dict(zip(self.keys, parts, strict=True)) if self.kind is dict else self.kind(parts)


@dataclass(frozen=True)
class _Optional(Form):
    parts: tuple[Form, ...]

    def split(self, value: Any) -> Sequence[Any]:
        if isinstance(value, Perhaps):
            return value.is_present, value.value
        return constant(value is not None), UNSET if value is None else value

    def joined(self, parts: list[Any], made: dict[int, Cell]) -> Any:
        return Perhaps(*parts)


@dataclass(frozen=True)
class _Container(Form):
    kind: Any
    number: int
    parts: tuple[Form, ...]

    def split(self, value: Any) -> Sequence[Any]:
        return [value.peek()]

    def joined(self, parts: list[Any], made: dict[int, Cell]) -> Any:
        return made.setdefault(self.number, self.kind(*parts))


@dataclass(frozen=True)
class _Handled(Form):
    numbers: tuple[int, int]  # of the handle and of its storage
    is_contiguous: bool
    parts: tuple[Form, ...]

    def split(self, value: Any) -> Sequence[Any]:
        return [_content(value)]

    def joined(self, parts: list[Any], made: dict[int, Cell]) -> Any:
        has_example = self.is_contiguous and Lost not in map(type, parts[:1])
        handle = Handle.of(parts[0], example_of(parts[0]) if has_example else None)
        made.update(zip(self.numbers, (handle, handle.storage), strict=True))
        return handle


@dataclass(frozen=True)
class _Chained(Form):
    number: int | None  # of the cell for its storages, if it holds tensors
    parts: tuple[Form, ...]

    def split(self, value: Any) -> Sequence[Any]:
        return [chain_of(value).tensors]

    def joined(self, parts: list[Any], made: dict[int, Cell]) -> Any:
        return Chain(parts[0], None if self.number is None else made.setdefault(self.number, Cell(None)))


def chain_of(items: list[Any] | Chain) -> Chain:
    if isinstance(items, Chain):
        return Chain(items.read(), items.storage)
    if all(isinstance(item, Handle) and isinstance(item.read(), Tensor) for item in items):
        start, storage = TensorList.of([]), Cell(None, [item.storage for item in items])
        storage.overlap(items)
        return Chain(reduce(TensorList.appended, [item.read() for item in items], start), storage if items else None)
    if all(isinstance(item, Number | int | float) for item in items):
        return Chain(TensorList.of([as_tensor(item) for item in items]), None)
    raise ModelError("a list whose length or index only the run gives can hold only real tensors, or only numbers")


def _content(handle: Handle) -> Any:
    try:
        return handle.read()
    except ModelError as fault:
        return Lost(str(fault), fault.span)


_Cases = list[tuple[Path, Any]]  # a value on each of some paths


class Meeting:
    """Of the values of the paths, and of what the cells that were born before `since` hold."""

    def __init__(self, paths: Sequence[Path], since: int, symbols: Any) -> None:
        self._since, self._symbols = since, symbols
        self._origins: list[_Cases] = []  # for each new cell, those that it stands for
        self.is_exact = True  # whether every value can be told, with its rank
        written = {cell for path in paths for cell in path.memory.maps[0] if cell.born < since}
        self._cells = sorted(written, key=lambda cell: abs(cell.born))
        columns = zip(*map(self._all_values, paths), strict=True)
        parts = tuple(self._form(list(zip(paths, column, strict=True))) for column in columns)
        self._whole = _Record(list, tuple(range(len(parts))), parts)
        self._old = [
            {cell for _, own in cases for cell in (own, *own.overlaps) if cell.born < since} for cases in self._origins
        ]
        self._pairs = {(i, j) for i, j in combinations(range(len(self._origins)), 2) if self._may_be_one(i, j)}

    @property
    def outline(self) -> Any:
        """Two meetings with equal outlines give the same program."""
        return self._cells, self._whole, self._old, self._pairs

    def types(self) -> list[Type]:
        return self._whole.types()

    def atoms(self, path: Path) -> list[Expr]:
        with path.resumed():
            return self._whole.atoms(self._all_values(path))

    def built(self, atoms: Sequence[Expr]) -> list[Any]:
        """Gives the values, and fills the cells."""
        made: dict[int, Cell] = {}
        values = self._whole.built(iter(atoms), made)
        for number, cell in made.items():
            cell.overlap([*self._old[number], *[made[j] for i, j in self._pairs if i == number and j in made]])
        count = len(values) - len(self._cells)
        current_memory().update(zip(self._cells, values[count:], strict=True))
        return values[:count]

    def _all_values(self, path: Path) -> list[Any]:
        return [*path.values, *[path.memory.get(cell, cell.first) for cell in self._cells]]

    def _may_be_one(self, i: int, j: int) -> bool:
        pairs = [(a, b) for one, a in self._origins[i] for other, b in self._origins[j] if one is other]
        return any(a is b or a in b.overlaps for a, b in pairs)

    def _new_cell(self, cases: _Cases) -> int:
        self._origins.append(cases)
        return len(self._origins) - 1

    def _form(self, all_cases: _Cases) -> Form:
        cases = [(path, value) for path, value in all_cases if value is not UNSET]
        values = [value for _, value in cases]
        if lost := [value for value in values if isinstance(value, Lost)]:
            return _Fixed(lost[0], Lost)
        if not values:
            return _Fixed(UNSET, type(UNSET))
        if all(_is_same(value, values[0]) for value in values) and self._is_from_outside(cases):
            return _Fixed(values[0], object)
        try:
            return self._varying(cases, values)
        except ModelError as fault:
            self.is_exact = False
            return _Fixed(Lost(str(fault), fault.span), Lost)

    def _is_from_outside(self, cases: _Cases) -> bool:
        path, value = cases[0]
        is_old = getattr(value, "born", self._since) < self._since or path.scope is current_scope()
        return len(cases) > 1 or isinstance(value, _CONSTANTS) or is_old

    def _varying(self, cases: _Cases, values: list[Any]) -> Form:
        def are_all(kind: Any) -> bool:
            return all(isinstance(value, kind) for value in values)

        if any(value is None or isinstance(value, Perhaps) for value in values):
            inner = _each(cases, lambda value: _Optional(()).split(value)[1])
            return _Optional((_Leaf(forms.form_of(constant(True), ())), self._form(inner)))
        if are_all(Number | int | float):
            return _Leaf(self._common_form(_each(cases, as_tensor)), is_number=True)
        if are_all(Tensor):
            return _Leaf(self._common_form(cases))
        if are_all(Handle):
            return self._handled(cases)
        if are_all(ListCell) or are_all(DictCell):
            return _Container(type(values[0]), self._new_cell(cases), (self._form(_each(cases, Cell.peek)),))
        if (
            len(outlines := {(type(value), _keys_of(value)) for value in values}) == 1
            and _keys_of(values[0]) is not None
        ):
            kind, keys = outlines.pop()
            columns = zip(*[_Record(kind, keys, ()).split(value) for value in values], strict=True)
            paths = [path for path, _ in cases]
            return _Record(kind, keys, tuple(self._form(list(zip(paths, each, strict=True))) for each in columns))
        if are_all(list | Chain):
            return self._chained(_each(cases, chain_of))
        raise ModelError(
            "this value depends on a branch or a loop, which only tensors, numbers and their containers may"
        )

    def _common_form(self, cases: _Cases) -> forms.Form:
        each = _each(cases, lambda value: forms.form_of(value, self._symbols))
        common = reduce(forms.Form.joined, [form for _, form in each])
        self.is_exact &= getattr(common.type, "shape", ()) is not None
        return common

    def _handled(self, cases: _Cases) -> Form:
        examples = [example for _, example in _each(cases, lambda handle: handle.get().example)]
        is_contiguous = all(
            each is not None and each.is_contiguous() and not each.storage_offset() for each in examples
        )
        numbers = self._new_cell(cases), self._new_cell(_each(cases, lambda handle: handle.storage))
        return _Handled(numbers, is_contiguous, (self._form(_each(cases, _content)),))

    def _chained(self, chains: _Cases) -> Form:
        storages = [(path, chain.storage) for path, chain in chains if chain.storage]
        leaf = _Leaf(self._common_form([(path, chain.tensors) for path, chain in chains]))
        return _Chained(self._new_cell(storages) if storages else None, (leaf,))


def _each(cases: _Cases, function: Any) -> _Cases:
    results = []
    for path, value in cases:
        with path.resumed():
            results.append((path, function(value)))
    return results


def _is_same(left: Any, right: Any) -> bool:
    return left is right or (isinstance(left, _CONSTANTS) and type(left) is type(right) and repr(left) == repr(right))


def _keys_of(value: Any) -> Any:
    """Of a record, and None for any other value."""
    if type(value) in (tuple, list):
        return tuple(range(len(value)))
    return tuple(value) if isinstance(value, dict) else tuple(vars(value)) if isinstance(value, Complex) else None
