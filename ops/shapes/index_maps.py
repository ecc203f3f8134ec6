"""Relax's `layout_transform`, and the maps from old indices to new ones that it takes."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...base.signatures import signature_of
from ...ir.dtypes import FLOATS
from ...ir.limits import MAX_ELEMENTS, MAX_RANK
from ...ir.loop_builder import Operand, OperatorError, Stored, TensorSpec, grid, let, require
from ...ir.operator import Operator
from ...ir.scalar import Dim, any_of, cast, equal, maximum
from ...ir.symbolic import FUNCTIONS, Size, SizeTooLargeError, Symbol, Symbolic, exactly, fold, size_text
from ..derivatives import Term, call, counters, number
from ..literals import plain
from ..registry import operator
from ..rules import Array, Shape, cast_array
from ..sizes import checked_product
from .padding import number_as

_SYNTAX = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "floordiv", ast.Mod: "floormod"}
_FORM = "an index map may only add and subtract its indices, and apply `*`, `//` and `%` to them with numbers"
_Range = tuple[Dim, Dim]  # the least value and the greatest


class _Traced:
    """What a Python function is given for an index."""

    def __init__(self, size: Size) -> None:
        self.size = size

    def __neg__(self) -> _Traced:
        return _Traced(-self.size)

    def __bool__(self) -> bool:
        raise OperatorError(_FORM)


def _untraced(value: Any) -> Any:
    return value.size if isinstance(value, _Traced) else value.item() if isinstance(value, np.integer) else value


def _traced(name: str, is_swapped: bool) -> Callable[[_Traced, Any], _Traced]:
    def method(self: _Traced, other: Any) -> _Traced:
        require(isinstance(other := _untraced(other), int | Symbolic), _FORM)
        return _Traced(exactly(name, other, self.size) if is_swapped else exactly(name, self.size, other))

    return method


for _name in _SYNTAX.values():
    setattr(_Traced, f"__{_name.replace('floormod', 'mod')}__", _traced(_name, is_swapped=False))
    setattr(_Traced, f"__r{_name.replace('floormod', 'mod')}__", _traced(_name, is_swapped=True))


class IndexMap:
    """It prints as the lambda that makes it."""

    def __init__(self, indices: Sequence[Symbol], results: Any) -> None:
        self.indices = list(indices)
        self.results: list[Any] = [*map(_untraced, results if isinstance(results, list | tuple) else [results])]
        for result in self.results:
            require(isinstance(result, int | Symbolic), _FORM)
            fold(result, self._checked_leaf, _checked_step)

    def _checked_leaf(self, leaf: Size) -> int | None:
        require(abs(leaf) <= MAX_ELEMENTS if isinstance(leaf, int) else leaf in self.indices, _FORM)
        return leaf if isinstance(leaf, int) else None

    @classmethod
    def from_func(cls, mapping_function: Callable[..., Any], ndim: int | None = None, **unused: Any) -> IndexMap:
        count = len(signature_of(mapping_function).parameters) if ndim is None else ndim
        indices = [Symbol(f"i{axis}") for axis in range(min(count, MAX_RANK + 1))]
        try:
            return cls(indices, mapping_function(*map(_Traced, indices)))
        except (TypeError, SizeTooLargeError):
            raise OperatorError(_FORM) from None

    @classmethod
    def from_text(cls, text: str) -> IndexMap:
        try:
            tree: Any = ast.parse(text, mode="eval").body
            indices = {arg.arg: Symbol(arg.arg) for arg in tree.args.args}
            return cls(list(indices.values()), [_size_in(each, indices) for each in tree.body.elts])
        except (SyntaxError, ValueError, AttributeError, KeyError, RecursionError, MemoryError, SizeTooLargeError):
            raise OperatorError("`index_map` must be a lambda that gives a tuple of indices") from None

    def __repr__(self) -> str:
        own = [Symbol(f"i{axis}") for axis in range(len(self.indices))]  # so that terms are ordered by position
        results = [size_text(result) for result in self.applied(own, exactly)]
        return f"lambda {', '.join(each.name for each in own)}: ({', '.join(results)}{',' * (len(results) == 1)})"

    def applied(self, at: Sequence[Any], apply: Callable[..., Any] | None = None, leaf: Any = None) -> list[Any]:
        """On anything that has Python's arithmetic, or else by `apply`, with `leaf` to convert numbers."""
        values = dict(zip(self.indices, at, strict=True))

        def value(each: Size) -> Any:
            return values[each] if isinstance(each, Symbol) else leaf(each) if leaf else each

        return [fold(size, value, apply or (lambda name, *args: FUNCTIONS[name](*args))) for size in self.results]


def _size_in(node: Any, indices: dict[str, Symbol]) -> Size:
    if isinstance(node, ast.BinOp):
        return exactly(_SYNTAX[type(node.op)], _size_in(node.left, indices), _size_in(node.right, indices))
    value = indices[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node)
    require(isinstance(value, int | Symbol), _FORM)
    return value


def _checked_step(name: str, *args: int | None) -> None:
    """An argument is None unless it is a number."""
    factor = args[-1]
    require(name in ("add", "sub") or (name in _SYNTAX.values() and factor is not None), _FORM)
    require(
        name not in ("floordiv", "floormod") or (factor or 0) > 0, "an index map may only divide by positive numbers"
    )


def _range_of(name: str, left: _Range, right: Any) -> _Range:
    (low, high), factor = left, right[0]
    if name == "floormod":
        return 0, factor - 1
    if name == "mul":
        checked_product([maximum(maximum(high, -low), 1), abs(factor)])
    if name in ("mul", "floordiv"):
        ends = let(FUNCTIONS[name](low, factor)), let(FUNCTIONS[name](high, factor))
        return ends if factor >= 0 else (ends[1], ends[0])
    return (let(low + right[0]), let(high + right[1])) if name == "add" else (let(low - right[1]), let(high - right[0]))


@operator(relax="layout_transform(x, index_map, pad_value=None)")
class MappedLayout(Operator):
    """Moves each element to where `index_map` says, such as `lambda n, c: (n, c // 4, c % 4)`.

    Each new size is the greatest index plus 1, and what no element reaches is `pad_value` or 0. The map may add
    indices, and apply `*`, `//` and `%` to them with numbers. Where elements meet, the last in row-major order wins.
    """

    index_map: str
    pad_value: int | float | None = None

    @classmethod
    def complete_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        mapping = given["index_map"]
        require(callable(mapping) or isinstance(mapping, IndexMap | str), "`index_map` must be a lambda")
        mapping = IndexMap.from_func(mapping) if callable(mapping) else mapping
        return {"index_map": str(mapping), "pad_value": plain(given["pad_value"])}

    def restore_arguments(self, written: dict[str, Any]) -> dict[str, Any]:
        return {"index_map": self._map}

    @cached_property
    def _map(self) -> IndexMap:
        return IndexMap.from_text(self.index_map)

    def _ranges(self, shape: Shape) -> list[_Range]:
        return self._map.applied([(0, size - 1) for size in shape], _range_of, lambda value: (value, value))

    def _new_shape(self, shape: Shape) -> Any:
        """A size is held at 0 only if an empty axis could take it lower, so that most stay plain in types."""
        ranges, least = self._ranges(shape), self._ranges(tuple(size if isinstance(size, int) else 0 for size in shape))
        for low, _ in ranges:
            require((low >= 0) | any_of(equal(size, 0) for size in shape), "the index map may give {}", low)
        pairs = zip(ranges, least, strict=True)
        return tuple(let(high + 1 if lowest >= -1 else maximum(high + 1, 0)) for (_, high), (_, lowest) in pairs)

    def infer(self, x: Operand) -> TensorSpec:
        count = len(self._map.indices)
        require(x.rank == count, "the index map takes {} indices, but the shape is {}", count, x.shape)
        is_whole = not isinstance(self.pad_value, float) or self.pad_value.is_integer()
        require(is_whole or x.dtype in FLOATS, "the dtype {} cannot hold a pad_value of {}", x.dtype, self.pad_value)
        return TensorSpec(self._new_shape(x.shape), x.dtype)

    def reference(self, x: Array) -> Array:
        result = np.full(self._new_shape(x.shape), cast_array(np.array(self.pad_value or 0), x.dtype.name))
        if x.size:
            places = np.broadcast_arrays(x, *self._map.applied(np.indices(x.shape, sparse=True)))[1:]
            np.put(result, np.ravel_multi_index(places, result.shape) if places else [0] * x.size, x)
        return result

    def compute(self, out: Stored, x: Operand) -> None:
        value = self.pad_value or 0
        fill = let(number_as(value, x.dtype) if isinstance(value, float) else cast(value, x.dtype))
        if not self._only_permutes:
            with grid(out.shape) as at:
                out[at] = fill
        with grid(x.shape) as at:
            out[self._map.applied(at)] = x[at]

    @property
    def _only_permutes(self) -> bool:
        return len(self._map.results) == len(self._map.indices) and set(self._map.results) == set(self._map.indices)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        places = self._map.applied(counters(x.dims, x.rank), leaf=number)
        return (
            call("relax.index_tensor", gradient, places).stretched(x.sizes) if places else gradient.stretched(x.sizes),
        )
