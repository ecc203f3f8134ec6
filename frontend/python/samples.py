"""What the arguments of calls have been seen to hold, at any depth. A function is compiled for that."""

from __future__ import annotations

import dataclasses
import reprlib
import sys
import types
import typing
from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import Any, TypeGuard

import numpy as np

from ...base.errors import CompileError
from ...base.ordering import reached
from ...ir.dtypes import NAMES, TABLE
from .instances import Layout, fields_of, is_opaque, layout_of, object_layout
from .kinds import Static, is_number_class

_MAX_DEPTH = 5  # beyond which lists and tuples are taken to hold themselves
_MAX_FIXED_LENGTH = 16
_MAX_FIXED_ARRAYS = 512  # in a tuple, which then holds a model's weights or state
COLLECTIONS = (list, tuple, dict, set)


class Sample:
    """Of a parameter, field or element. A leaf is a class, a dtype and rank, a `Static` or a layout."""

    def __init__(self, depth: int = 0) -> None:
        self.depth = depth
        self.leaves: dict[Hashable, None] = {}
        self.tuples: dict[int, list[Sample]] = {}  # by length
        self.elements: dict[type, Sample] = {}  # by the collection. Those of a dict are pairs

    def _inner(self) -> Sample:
        return Sample(self.depth + 1) if self.depth < _MAX_DEPTH else self

    def element(self, collection: type) -> Sample:
        return self.elements.get(collection) or self.elements.setdefault(
            collection, Sample(min(self.depth, _MAX_DEPTH - 1)) if collection is dict else self._inner()
        )

    def items(self, length: int) -> list[Sample]:
        return self.tuples.get(length) or self.tuples.setdefault(length, [self._inner() for _ in range(length)])

    def absorb(self, other: Sample) -> None:
        """The parts that only `other` has are shared, since it may hold itself."""

        def merge(pair: tuple[Sample, Sample]) -> list[tuple[Sample, Sample]]:
            ours, theirs = pair
            ours.leaves |= theirs.leaves
            ours.tuples, ours.elements = theirs.tuples | ours.tuples, theirs.elements | ours.elements
            return _inner_pairs(ours, theirs)

        list(reached([(self, other)], merge))


class Samples:
    def __init__(self) -> None:
        self.roots: dict[Hashable, Sample] = {}
        self.fields: dict[Layout, list[Sample]] = {}
        self.functions: dict[Layout, Any] = {}  # one closure of each layout, for its code and its globals
        self.tables: set[Layout] = set()  # of the dicts that get or lose keys, and so are no records

    def _all(self) -> list[Sample]:
        def inner(sample: Sample) -> list[Sample]:
            return [*sample.elements.values(), *[item for items in sample.tuples.values() for item in items]]

        return list(reached([*self.roots.values(), *[each for own in self.fields.values() for each in own]], inner))

    def count(self) -> int:
        """It grows with all that is newly seen."""
        return sum(1 + len(each.leaves) + len(each.tuples) + len(each.elements) for each in self._all())

    def copy(self) -> Samples:
        made, twins = Samples(), {each: Sample(each.depth) for each in self._all()}
        for old, new in twins.items():
            new.leaves, new.elements = dict(old.leaves), {kind: twins[each] for kind, each in old.elements.items()}
            new.tuples = {length: [twins[each] for each in items] for length, items in old.tuples.items()}
        made.roots, made.functions = {root: twins[each] for root, each in self.roots.items()}, dict(self.functions)
        made.fields = {layout: [twins[each] for each in own] for layout, own in self.fields.items()}
        made.tables = set(self.tables)
        return made

    def take_as_tables(self, layout: Layout) -> None:
        """The dicts of these keys, and all others that stand where they do."""
        table = Sample()
        keys, values = table.element(dict).items(2)
        keys.leaves[str] = None
        holders = [sample for sample in self._all() if layout in sample.leaves]
        layouts = dict.fromkeys([layout, *[leaf for each in holders for leaf in each.leaves if _is_dict(leaf)]])
        self.tables.update(layouts)
        for field in [field for each in layouts for field in self.fields.pop(each)]:
            values.absorb(field)
        self.roots[Sample] = table  # so that the dicts among its own values are found
        while found := [sample for sample in self._all() if not self.tables.isdisjoint(sample.leaves)]:
            for sample in found:
                sample.leaves = {leaf: None for leaf in sample.leaves if leaf not in self.tables}
                sample.absorb(table)
        del self.roots[Sample]

    def observe(self, root: Hashable, value: Any, name: str) -> None:
        """`name` is for an error."""
        waiting, seen = [(self.roots.setdefault(root, Sample()), value)], {}
        while waiting:
            sample, value = waiting.pop()
            if (key := (id(sample), id(value))) not in seen:
                seen[key] = value
                waiting += self._parts(sample, value, name)

    def _parts(self, sample: Sample, value: Any, name: str) -> Iterable[tuple[Sample, Any]]:
        kind = type(value)
        if (leaf := _leaf(value)) is not None:
            sample.leaves[leaf] = None
            return ()
        if (layout := layout_of(value)) and layout not in self.tables:
            sample.leaves[layout] = None
            self.functions.update({layout: value} if layout.function else {})
            return zip(self._fields_of(layout), fields_of(value, layout), strict=True)
        if kind is tuple and _has_fixed_length(value) and sample.depth < _MAX_DEPTH:
            return zip(sample.items(len(value)), value, strict=True)
        if kind not in COLLECTIONS:
            raise CompileError(
                f"`{name}` holds {_described(value)}, which compiled code cannot take", help=_advice(value)
            )
        element = sample.element(kind)
        if kind is dict:
            return [pair for item in value.items() for pair in zip(element.items(2), item, strict=True)]
        classes = set(map(type, value))
        is_plain = all(each is str or is_number_class(each) for each in classes)
        element.leaves.update(dict.fromkeys(sorted(classes, key=repr) if is_plain else ()))
        return () if is_plain else [(element, item) for item in reversed(list(value))]

    def _fields_of(self, layout: Layout) -> list[Sample]:
        return self.fields.get(layout) or self.fields.setdefault(layout, [Sample() for _ in layout.fields])

    def expect_annotated(self) -> None:
        """Where a field is annotated as one of several classes, expect them all, so that one compilation serves."""
        list(reached(list(self.fields), self._annotated))

    def _annotated(self, layout: Layout) -> list[Layout]:
        found: list[Layout] = []
        for sample, options in zip(self._fields_of(layout), _options_by_field(layout), strict=True):
            is_new = not (sample.leaves or sample.tuples or sample.elements)
            for option in options if is_new or any(isinstance(each, Layout) for each in sample.leaves) else ():
                if isinstance(option, Layout) and (option in self.fields or _is_fully_annotated(option)):
                    found.append(option)
                if (option in found or not isinstance(option, Layout)) and (
                    is_new or option not in (int, float, bool, str)
                ):
                    sample.leaves[option] = None
        return found

    def agree_with(self, other: Samples) -> bool:
        """Whether one compilation can serve both without mixing numbers, arrays or functions of two sorts."""
        roots = [(sample, other.roots[root]) for root, sample in self.roots.items() if root in other.roots]
        fields = [
            pair for layout, own in self.fields.items() for pair in zip(own, other.fields.get(layout, ()), strict=False)
        ]
        if any(_outline(ours) != _outline(theirs) for ours, theirs in roots):
            return False
        for ours, theirs in reached([*roots, *fields], lambda pair: _inner_pairs(*pair)):
            mine, yours = _sorts(ours), _sorts(theirs)
            if not (mine <= yours or yours <= mine):
                return False
        return True


def _has_fixed_length(items: tuple[Any, ...]) -> bool:
    return len(items) <= (_MAX_FIXED_ARRAYS if set(map(type, items)) == {np.ndarray} else _MAX_FIXED_LENGTH)


def _leaf(value: Any) -> Hashable | None:
    kind = type(value)
    if kind is np.ndarray and value.dtype.kind in "biuf" and NAMES[value.dtype] in TABLE:
        return NAMES[value.dtype], value.ndim
    if kind is str or is_number_class(kind):
        return kind
    return Static(value) if is_opaque(value) else None


def _is_dict(leaf: Hashable) -> TypeGuard[Layout]:
    return isinstance(leaf, Layout) and leaf.python_class is dict


def _described(value: Any) -> str:
    return (
        f"an array of {value.dtype}"
        if type(value) is np.ndarray
        else f"the {type(value).__name__} {reprlib.repr(value)}"
    )


def _advice(value: Any) -> str:
    if hasattr(value, "__array__") and type(value) is not np.ndarray:
        return "convert it with numpy.asarray"
    return "pass numbers, strings and real arrays, in tuples, lists, dicts, sets or instances of your own classes"


def _sorts(sample: Sample) -> set[Hashable]:
    return {
        leaf
        for leaf in sample.leaves
        if leaf != Static(None) and (not isinstance(leaf, Layout) or leaf.function or leaf.python_class is dict)
    }


def _outline(sample: Sample) -> Any:
    has_tuples = bool(sample.tuples) or tuple in sample.elements
    return _sorts(sample), has_tuples, set(sample.elements) - {tuple}


def _inner_pairs(ours: Sample, theirs: Sample) -> list[tuple[Sample, Sample]]:
    pairs = [(sample, theirs.elements[kind]) for kind, sample in ours.elements.items() if kind in theirs.elements]
    return pairs + [
        pair for length, own in ours.tuples.items() for pair in zip(own, theirs.tuples.get(length, ()), strict=False)
    ]


def _options_by_field(layout: Layout) -> list[list[Any]]:
    """The leaves that each annotation allows, with None in the place of one that it does not settle."""
    hints: dict[str, Any] = {}
    if dataclasses.is_dataclass(layout.python_class) or issubclass(layout.python_class, tuple):
        with suppress(Exception):  # an annotation is any expression, and may name what is not in reach
            hints = typing.get_type_hints(layout.python_class, vars(sys.modules[layout.python_class.__module__]))
    unions = [hints.get(name) for name in layout.fields]
    options = [
        typing.get_args(each) if typing.get_origin(each) in (typing.Union, types.UnionType) else [each]
        for each in unions
    ]
    return [leaves if None not in (leaves := list(map(_annotated_leaf, each))) else [] for each in options]


def _annotated_leaf(hint: Any) -> Hashable | None:
    if hint in (int, float, bool, str, type(None)):
        return Static(None) if hint is type(None) else hint
    if isinstance(hint, type) and issubclass(hint, tuple) and hasattr(hint, "_fields"):
        return Layout(hint, hint._fields)  # type: ignore[attr-defined]
    return object_layout(hint, ()) if isinstance(hint, type) and dataclasses.is_dataclass(hint) else None


def _is_fully_annotated(layout: Layout) -> bool:
    def within(each: Layout) -> list[Layout]:
        return [option for options in _options_by_field(each) for option in options if isinstance(option, Layout)]

    return all(all(_options_by_field(each)) for each in reached([layout], within))
