"""Follow the sizes of `?` through a block, to tell which of an operator's checks are sure to pass."""

from __future__ import annotations

from contextlib import suppress

from ...ir.expr import Apply, Binding, Expr, Projection, Tuple
from ...ir.loop_builder import OperatorError
from ...ir.module import Module
from ...ir.symbolic import Symbol
from ...ir.types import TensorType, TupleType, Type
from ...ops.application import needs_python
from ...ops.static_types import may_check_more, result_type


class NamedSizes:
    """A `?` gets a new symbol, unless an operator's type rule derives it from earlier ones."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._types: dict[Expr, Type] = {}

    def follow(self, binding: Binding) -> None:
        if binding.var.type.has_unknown_dim:
            with suppress(OperatorError):  # the run will report it
                self._types[binding.var] = _named(self._derived(binding.value) or binding.var.type)

    def may_misfit(self, apply: Apply) -> bool:
        """Whether it checks its operands' content, or compares sizes that may differ."""
        types = [self.type_of(arg) for arg in apply.args]
        return needs_python(apply, self._module) or may_check_more(apply.operator, types, apply.args)

    def _derived(self, value: Expr) -> Type | None:
        match value:
            case Apply(operator, args) if not needs_python(value, self._module):
                return result_type(operator, [self.type_of(arg) for arg in args], args)
            case Tuple(fields):
                return TupleType(tuple(map(self.type_of, fields)))
            case Projection(whole, index) if isinstance(type := self.type_of(whole), TupleType):
                return type.fields[index]
        return None

    def type_of(self, atom: Expr) -> Type:
        if atom not in self._types:
            self._types[atom] = self._derived(atom) or _named(self._module.type_of(atom))
        return self._types[atom]


def _named(type: Type) -> Type:
    if isinstance(type, TupleType):
        return TupleType(tuple(_named(field) if isinstance(field, TensorType) else field for field in type.fields))
    if isinstance(type, TensorType):
        return type.with_sizes([Symbol("size") if size is None else size for size in type.shape])
    return type
