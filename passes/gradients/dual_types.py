"""The *dual* of a type: the same, but each tensor of floats is paired with its total.

A reference to such a tensor becomes two references, so the tensor can still be updated in place. Any other reference
that leads to floats is paired with a flag, which says that it is the copy of an argument's.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from ...base.errors import CompileError
from ...ir.dtypes import FLOATS
from ...ir.expr import Constructor
from ...ir.module import TypeDefinition
from ...ir.traversal import types_within
from ...ir.types import BOOL, DataType, PrimType, RefType, TensorType, TupleType, Type, TypeVar
from .totals import Additions, Totals


def is_real(type: Type) -> bool:
    return isinstance(type, TensorType) and type.dtype in FLOATS


class DualTypes:
    def __init__(self, additions: Additions, totals: Totals) -> None:
        self._additions, self._totals, self._definitions = additions, totals, additions.module.types
        self._names: dict[str, str] = {}
        self._constructors: dict[Constructor, Constructor] = {}
        self.of, self.within = cache(self._of), cache(lambda type: types_within([type], self._definitions))
        self.carries = cache(lambda type: bool(type.variables) or self.has_floats(type) or isinstance(type, PrimType))

    def has_floats(self, type: Type) -> bool:
        return any(map(is_real, self.within(type)))

    def _of(self, type: Type) -> Any:
        if is_real(type):
            return TupleType((type, self._totals.type_for(type)))
        if isinstance(type, RefType) and is_real(type.content):
            return TupleType((type, RefType(self._totals.type_for(type.content))))
        if isinstance(type, RefType) and self.has_floats(type):
            return TupleType((RefType(self.of(type.content)), BOOL))
        if isinstance(type, RefType) and type.variables:
            message = f"a gradient cannot pass through generic code with a reference of type {type}"
            raise CompileError(message, self._additions.span, "give that function plain types")
        if isinstance(type, DataType):
            return DataType(self._name_for(type.name), tuple(map(self.of, type.args)))
        return type if isinstance(type, TypeVar) else type.with_parts(list(map(self.of, type.parts)))

    def _name_for(self, name: str) -> str:
        definition = self._definitions[name]
        if name not in self._names and self.has_floats(DataType(name, definition.params)):
            self._names[name] = self._additions.type_names.fresh(f"Dual{name}")
            type = DataType(self._names[name], definition.params)
            own = {
                each: Constructor(each.name, tuple(map(self.of, each.fields)), type) for each in definition.constructors
            }
            self._additions.add_type(TypeDefinition(type.name, definition.params, tuple(own.values())))
            self._constructors |= own
        return self._names.get(name, name)

    def constructor(self, constructor: Constructor) -> Constructor:
        self._name_for(constructor.result.name)
        return self._constructors.get(constructor, constructor)
