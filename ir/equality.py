"""Structural equality: the same program up to the names of variables and the places in the source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .expr import Constructor, Function, Node, Var
from .limits import deep_recursion
from .module import Module, TypeDefinition
from .traversal import slots
from .types import FuncType, Hole, Type, TypeVar

_Comparable = Module | TypeDefinition | Node | Type


def structurally_equal(left: _Comparable, right: _Comparable) -> bool:
    """Compare modules, types or expressions in normal form. Constants must have the same bits."""
    with deep_recursion():
        return _Comparison().same(left, right)


class _Comparison:
    def __init__(self) -> None:
        self._right_of: dict[object, object] = {}
        self._left_of: dict[object, object] = {}

    def same(self, left: Any, right: Any) -> bool:
        if type(left) is not type(right):
            return False
        match left:
            case Var() | TypeVar():
                return self._right_of.get(left, left) is right and self._left_of.get(right, right) is left
            case Node():
                return self._same_node(left, right)
            case Type():
                return self._same_type(left, right)
            case Module():
                return self._same_table(left.types, right.types) and self._same_table(left.functions, right.functions)
            case TypeDefinition():
                return self._same_definition(left, right)
            case Constructor():
                return (left.name, left.result.name) == (right.name, right.result.name)
            case np.ndarray():
                return (left.dtype, left.shape, left.tobytes()) == (right.dtype, right.shape, right.tobytes())
        return left == right

    def _all_same(self, left: Sequence[Any], right: Sequence[Any]) -> bool:
        if len(left) != len(right):
            return False
        for index, item in enumerate(left):  # noqa: SIM110 (a generator would recurse on the C stack)
            if not self.same(item, right[index]):
                return False
        return True

    def _pair(self, left: Sequence[Any], right: Sequence[Any]) -> bool:
        self._right_of.update(zip(left, right, strict=False))
        self._left_of.update(zip(right, left, strict=False))
        return len(left) == len(right)

    def _same_node(self, left: Node, right: Any) -> bool:
        if isinstance(left, Function) and not self._pair(left.type_params, right.type_params):
            return False
        for slot in slots(type(left)):
            ours, theirs = getattr(left, slot.name), getattr(right, slot.name)
            if not slot.is_sequence:
                ours, theirs = [ours], [theirs]
            if slot.binds:
                self._pair(ours, theirs)
                ours, theirs = [var.type for var in ours], [var.type for var in theirs]
            if slot.name != "type_params" and not self._all_same(ours, theirs):
                return False
        return True

    def _same_type(self, left: Type, right: Any) -> bool:
        if isinstance(left, Hole) or (left is right and not left.variables):
            return True
        if isinstance(left, FuncType):
            return self._pair(left.type_params, right.type_params) and self._all_same(left.parts, right.parts)
        return self._all_same(left.parts, right.parts) and left.with_parts(right.parts) is right

    def _same_definition(self, left: TypeDefinition, right: TypeDefinition) -> bool:
        if not self._pair(left.params, right.params) or not self._all_same(left.constructors, right.constructors):
            return False
        pairs = zip(left.constructors, right.constructors, strict=True)
        return all(self._all_same(ours.fields, theirs.fields) for ours, theirs in pairs)

    def _same_table(self, left: Any, right: Any) -> bool:
        return set(left) == set(right) and all(self.same(left[name], right[name]) for name in left)
