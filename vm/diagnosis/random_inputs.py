"""Seeded random arguments for a function."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...adt.value import ADT
from ...base.errors import ExecutionError
from ...ir.dtypes import FLOATS
from ...ir.expr import Constructor, Var
from ...ir.limits import deep_recursion
from ...ir.module import Module
from ...ir.symbolic import Symbol, substituted
from ...ir.types import (
    ANY,
    DataType,
    FuncType,
    OpenTensorType,
    PrimType,
    RefType,
    ShapeType,
    TensorType,
    TupleType,
    Type,
)
from ..faults import out_of_memory
from ..values import Shape

_USUAL_RANGE = (-1.0, 1.0, False)
_MAX_CONSTRUCTORS = 12  # after that many, each value ends as soon as it can


class RandomInputs:
    """Numbers lie in their `input_ranges`. Each `?` has one size, so that operands fit; symbols differ."""

    def __init__(self, module: Module, seed: int) -> None:
        from .input_ranges import input_ranges  # on first use, to keep start-up short

        self._module, self._random = module, np.random.default_rng(seed % 2**64)
        self._unknown_size = int(self._random.integers(2, 6))
        self._symbols: dict[Symbol, int] = {}
        self._by_name: dict[str, int] = {}  # a model has a symbol for each dimension that it gives one name
        self._ranges = input_ranges(module)
        self._budget, self._range = 0, _USUAL_RANGE
        self._known: dict[tuple[Type, int], bool] = {}

    def for_parameter(self, param: Var) -> Any:
        self._budget, self._range = _MAX_CONSTRUCTORS, self._ranges.get(param, _USUAL_RANGE)
        if self._height(param.type) is None:
            raise ExecutionError(f"parameter `{param.name}`: no random value of {param.type} can be made", param.span)
        try:
            with deep_recursion():
                return self._value(param.type)
        except MemoryError:
            raise ExecutionError(f"parameter `{param.name}`: {out_of_memory()}", param.span) from None

    def _value(self, type: Type) -> Any:
        if isinstance(type, TupleType):
            return tuple([self._value(field) for field in type.fields])
        if isinstance(type, DataType):
            constructor = self._constructor(type)
            return ADT(constructor.name, [self._value(field) for field in constructor.fields_at(type)])
        if isinstance(type, ShapeType):
            return Shape(self._sizes(type))
        if isinstance(type, PrimType):
            return self._tensor(TensorType((), type.dtype)).item() if type.value is None else self._sizes(type)[0]
        if type is ANY or isinstance(type, OpenTensorType):
            return self._tensor(TensorType(self._sizes(type), getattr(type, "dtype", None) or "float32"))
        return self._tensor(type if isinstance(type, TensorType) else TensorType((), "int32"))

    def _sizes(self, type: Type) -> tuple[int, ...]:
        sizes = (None, None) if getattr(type, "shape", ()) is None else type.sizes
        for symbol in sorted(type.symbols - self._symbols.keys(), key=lambda symbol: symbol.name):
            size = 2 + (self._unknown_size - 2 + len(self._by_name)) % 4  # unlike its neighbours
            self._symbols[symbol] = self._by_name.setdefault(symbol.name, size)
        known = [substituted(size, self._symbols) for size in sizes]
        return tuple(max(size, 0) if isinstance(size, int) else self._unknown_size for size in known)

    def _tensor(self, type: TensorType) -> np.ndarray:
        shape = self._sizes(type)
        low, high, is_of_indices = self._range
        if type.dtype in FLOATS:
            return np.asarray(self._random.uniform(low, high, shape)).astype(type.dtype)
        bounds = (0, 2) if type.dtype == "bool" else (0, int(high)) if is_of_indices else (1, 9)
        return np.asarray(self._random.integers(*bounds, shape)).astype(type.dtype)

    def _constructor(self, type: DataType) -> Constructor:
        self._budget -= 1
        constructors = self._module.types[type.name].constructors
        heights = {c: h for c in constructors if (h := self._height(TupleType(c.fields_at(type)))) is not None}
        if self._budget <= 0:
            return min(heights, key=heights.__getitem__)
        weights = np.array([1.0 + height for height in heights.values()])
        return list(heights)[self._random.choice(len(heights), p=weights / weights.sum())]

    def _height(self, type: Type) -> int | None:
        """How many constructors deep the smallest value is. None if there is none, or it needs a function or a cell."""
        limit = len(self._module.types) + type.depth + _MAX_CONSTRUCTORS
        return next((height for height in range(limit) if self._has_value(type, height)), None)

    def _has_value(self, type: Type, height: int) -> bool:
        if isinstance(type, TupleType):
            return False not in [self._has_value(field, height) for field in type.fields]
        if not isinstance(type, DataType):
            return not isinstance(type, FuncType | RefType)
        if (type, height) not in self._known:
            constructors = self._module.types[type.name].constructors if height else ()
            options = [self._has_value(TupleType(each.fields_at(type)), height - 1) for each in constructors]
            self._known[type, height] = any(options)
        return self._known[type, height]
