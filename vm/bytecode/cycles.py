"""Which writes to references may close a cycle, so that the collector must be told."""

from __future__ import annotations

from collections import defaultdict
from functools import cache, cached_property

from ...base.ordering import reached
from ...ir.expr import Function
from ...ir.module import Module
from ...ir.traversal import FreeVariables, nodes_in
from ...ir.types import AnyType, DataType, FuncType, RefType, Type, TypeVar
from ...passes.machinery.flows import without_sizes


class Cycles:
    def __init__(self, module: Module, free: FreeVariables) -> None:
        self._module, self._free = module, free
        self.may_pass = cache(self._may_pass)

    @cached_property
    def _captured(self) -> defaultdict[int, list[Type]]:
        """The types of what closures hold, by their arity."""
        found = defaultdict[int, list[Type]](list)
        for function in self._module.functions.values():
            for closure in nodes_in(function.body, Function):
                found[len(closure.params)] += [var.type for var in self._free.of(closure)]
        return found

    def _held_by(self, type: Type) -> list[Type]:
        if isinstance(type, FuncType):
            return self._captured[len(type.params)]
        if not isinstance(type, DataType):
            return list(type.parts)
        definition = self._module.types[type.name]
        fields = [field for each in definition.constructors for field in each.fields]
        return [*type.parts, *fields]

    def _may_pass(self, content: Type) -> bool:
        """Whether a value of this type may lead back to a reference that holds it."""
        declared = {param for each in self._module.types.values() for param in each.params}

        def is_like_its_holder(type: Type) -> bool:
            if isinstance(type, RefType):
                return bool(type.variables) or without_sizes(type.content) == without_sizes(content)
            return isinstance(type, AnyType) or (isinstance(type, TypeVar) and type not in declared)

        return bool(content.variables) or any(map(is_like_its_holder, reached([content], self._held_by)))
