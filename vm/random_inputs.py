"""Seeded random arguments for a function."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..adt.value import ADT
from ..ir.dtypes import FLOATS
from ..ir.errors import ExecutionError
from ..ir.expr import Constructor, Var
from ..ir.limits import deep_recursion
from ..ir.module import Module
from ..ir.types import DataType, TensorType, TupleType, Type, TypeVar
from .faults import out_of_memory

_MAX_CONSTRUCTORS = 12  # after that many, each value ends as soon as it can


class RandomInputs:
    """Floats lie in [-1, 1) and integers in [1, 8]. Every `?` is the same size, so that operands fit each other."""

    def __init__(self, module: Module, seed: int) -> None:
        self._module, self._random = module, np.random.default_rng(seed)
        self._unknown_size = int(self._random.integers(2, 6))
        self._budget = 0

    def for_parameter(self, param: Var) -> Any:
        self._budget = _MAX_CONSTRUCTORS
        if self._height(param.type, frozenset()) is None:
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
        return self._tensor(type if isinstance(type, TensorType) else TensorType((), "int32"))

    def _tensor(self, type: TensorType) -> np.ndarray:
        shape = [self._unknown_size if size is None else size for size in type.shape]
        if type.dtype in FLOATS:
            return np.asarray(self._random.uniform(-1, 1, shape)).astype(type.dtype)
        return np.asarray(self._random.integers(*((0, 2) if type.dtype == "bool" else (1, 9)), shape)).astype(
            type.dtype
        )

    def _constructor(self, type: DataType) -> Constructor:
        self._budget -= 1
        constructors = self._module.types[type.name].constructors
        heights = {
            c: h for c in constructors if (h := self._height(TupleType(c.fields_at(type)), frozenset())) is not None
        }
        if self._budget <= 0:
            return min(heights, key=heights.__getitem__)
        weights = np.array([1.0 + height for height in heights.values()])
        return list(heights)[self._random.choice(len(heights), p=weights / weights.sum())]

    def _height(self, type: Type, enclosing: frozenset[Type]) -> int | None:
        """How many constructors deep the smallest value is. None if there is none, or it needs a function or a cell."""
        if isinstance(type, TupleType):
            heights = [self._height(field, enclosing) for field in type.fields]
            return None if None in heights else max(filter(None, heights), default=0)
        if not isinstance(type, DataType):
            return 0 if isinstance(type, TensorType | TypeVar) else None
        if type in enclosing or sum(getattr(outer, "name", None) == type.name for outer in enclosing) > 4:
            return None
        fields = [TupleType(each.fields_at(type)) for each in self._module.types[type.name].constructors]
        heights = [self._height(each, enclosing | {type}) for each in fields]
        return min((height + 1 for height in heights if height is not None), default=None)
