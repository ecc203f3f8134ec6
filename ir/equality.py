"""Structural equality: the same program up to the names of variables and results, and the places in the source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .expr import RESULT_NAMES, Binding, Block, Constructor, Function, MatchCast, Node, Var
from .limits import deep_recursion
from .module import Module, TypeDefinition
from .operator import Operator
from .relations import symbol_values
from .symbolic import Symbol, substituted
from .traversal import slots
from .types import FuncType, Hole, PrimType, Type, TypeVar
from .user_kernel import UserKernel

_COUNTED = ("params", "args", "fields", "bindings", "clauses")
_ATTRIBUTE_TOLERANCE = 1e-9  # as in TVM
_TABLES = ("types", "functions", "kernels")

_Comparable = Module | TypeDefinition | Node | Type | UserKernel


def structurally_equal(left: _Comparable, right: _Comparable) -> bool:
    """Compare modules, types or expressions in normal form. Constants must have the same bits."""
    with deep_recursion():
        return _Comparison().same(left, right)


def first_difference(
    left: Any, right: Any, is_lenient: bool = False, maps_free_variables: bool = False, is_coarse: bool = False
) -> str | None:
    """Where the two differ, in words.

    If `is_lenient`, a type that is left to inference equals any other, and an operator's floats need only be close.

    If `is_coarse`, types say only what those of TVM's Relax can. A shape that lacks a size then equals one of its rank
    that gives none, and the type of a number need not say which it is.
    """
    comparison = _Comparison(is_lenient, maps_free_variables, is_coarse)
    with deep_recursion():
        if comparison.same(left, right):
            return None
    ours, theirs = comparison.unequal[0]
    spans = [
        next((s for pair in comparison.unequal if (s := getattr(pair[side], "span", None))), None) for side in (0, 1)
    ]
    places = [f" at {span}" if span else "" for span in spans]
    function = f"in `{comparison.member}`, " if comparison.member else ""
    return f"{function}the left has {_described(ours)}{places[0]}, and the right has {_described(theirs)}{places[1]}"


def _described(part: Any) -> str:
    if isinstance(part, Var):
        return f"the variable `{part.name}`" if part.name else "a temporary"
    if isinstance(part, Module):
        names = sorted([*part.types, *part.functions, *part.kernels])
        return f"a module with {names} and the attributes {dict(part.attrs)}"
    if isinstance(part, Node | UserKernel):
        counts = [f" with {len(getattr(part, name))} {name}" for name in _COUNTED if hasattr(part, name)]
        return f"a {type(part).__name__}{''.join(counts)}"
    return (
        f"the tensor {np.array2string(part, threshold=8)} of {part.dtype}"
        if isinstance(part, np.ndarray)
        else repr(part)
    )


def _are_close(left: Any, right: Any) -> bool:
    are_floats = isinstance(left, float) and isinstance(right, float)
    return repr(left) == repr(right) or (are_floats and abs(left - right) < _ATTRIBUTE_TOLERANCE)


def _hides(coarse: Type, other: Type) -> bool:
    """Whether `coarse` gives no size, and that is all that TVM could say of the sizes of `other`."""
    is_blank = len(coarse.sizes) == len(other.sizes) and set(coarse.sizes) == {None}
    return is_blank and (None in other.sizes or isinstance(other, PrimType))


class _Comparison:
    def __init__(self, is_lenient: bool = False, maps_free_variables: bool = False, is_coarse: bool = False) -> None:
        self._is_lenient, self._maps_free_variables, self._is_coarse = is_lenient, maps_free_variables, is_coarse
        self.unequal: list[tuple[Any, Any]] = []  # the first pair that differs, and then those that hold it
        self.member = ""
        self._right_of: dict[object, object] = {}
        self._left_of: dict[object, object] = {}
        self._symbols: dict[Symbol, Symbol] = {}  # the right one for each left one in scope, innermost last

    def same(self, left: Any, right: Any) -> bool:
        if not (is_same := self._same(left, right)):
            self.unequal.append((left, right))
        return is_same

    def _same(self, left: Any, right: Any) -> bool:
        if type(left) is not type(right):
            return self._is_lenient and (isinstance(left, Hole) or isinstance(right, Hole))
        if self._maps_free_variables and isinstance(left, Var | TypeVar) and left not in self._right_of:
            return right not in self._left_of and self._pair([left], [right])
        match left:
            case Var() | TypeVar():
                return self._right_of.get(left, left) is right and self._left_of.get(right, right) is left
            case Block() | Function() | FuncType():
                return self._same_scope(left, right)
            case Node():
                return self._same_node(left, right)
            case Type():
                return self._same_type(left, right)
            case Module():
                tables = (self._same_table(getattr(left, name), getattr(right, name)) for name in _TABLES)
                return all(tables) and left.heading == right.heading
            case UserKernel():
                return left.structure == right.structure
            case float():
                return repr(left) == repr(right)
            case Operator() if self._is_lenient and left != right:
                return all(_are_close(getattr(left, name), getattr(right, name)) for name in left.defaults)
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

    def _same_scope(self, left: Any, right: Any) -> bool:
        outer = len(self._symbols)
        if not isinstance(left, Block) and len(left.params) == len(right.params):
            self._define(*[[getattr(param, "type", param) for param in each.params] for each in (left, right)])
        is_same = self._same_type(left, right) if isinstance(left, Type) else self._same_node(left, right)
        while len(self._symbols) > outer:
            self._symbols.popitem()
        return is_same

    def _define(self, left: Sequence[Type], right: Sequence[Type]) -> None:
        for ours, theirs in symbol_values(left, right).items():
            if isinstance(theirs, Symbol) and ours not in self._symbols and theirs not in self._symbols.values():
                self._symbols[ours] = theirs

    def _same_node(self, left: Node, right: Any) -> bool:
        if isinstance(left, Binding) and isinstance(left.value, MatchCast) and isinstance(right.value, MatchCast):
            self._define([left.value.type], [right.value.type])
        if isinstance(left, Function) and not self._pair(left.type_params, right.type_params):
            return False
        for slot in slots(type(left)):
            ours, theirs = getattr(left, slot.name), getattr(right, slot.name)
            if slot.name == "attrs" and isinstance(left, Function):
                ours, theirs = ours.discard(RESULT_NAMES), theirs.discard(RESULT_NAMES)
            if not slot.is_sequence:
                ours, theirs = [ours], [theirs]
            if slot.binds:
                self._pair(ours, theirs)
                ours, theirs = [var.type for var in ours], [var.type for var in theirs]
            if slot.name != "type_params" and not self._all_same(ours, theirs):
                return False
        return True

    def _same_type(self, left: Type, right: Any) -> bool:
        if isinstance(left, Hole) or (left is right and not left.variables and not left.symbols):
            return True
        if isinstance(left, FuncType):
            is_alike = (left.is_pure, left.is_variadic) == (right.is_pure, right.is_variadic)
            return (
                is_alike and self._pair(left.type_params, right.type_params) and self._all_same(left.parts, right.parts)
            )
        if self._maps_free_variables:
            self._define([left], [right])
        sizes = [substituted(size, self._symbols) for size in left.sizes]
        if self._is_coarse and (_hides(left, right) or _hides(right, left)):
            sizes = right.sizes
        return self._all_same(left.parts, right.parts) and left.with_sizes(sizes).with_parts(right.parts) is right

    def _same_definition(self, left: TypeDefinition, right: TypeDefinition) -> bool:
        if not self._pair(left.params, right.params) or not self._all_same(left.constructors, right.constructors):
            return False
        pairs = zip(left.constructors, right.constructors, strict=True)
        return all(self._all_same(ours.fields, theirs.fields) for ours, theirs in pairs)

    def _same_table(self, left: Any, right: Any) -> bool:
        if set(left) != set(right):
            return False
        self.member = next((name for name in sorted(left) if not self.same(left[name], right[name])), "")
        return not self.member
