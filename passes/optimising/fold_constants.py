"""Compute what is known before the run: operators on constants, known fields, and branches that are sure."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from pyrsistent import pvector

from ...ir.dtypes import INDEX
from ...ir.expr import (
    ATOMS,
    Apply,
    Binding,
    Block,
    Constant,
    Construct,
    Expr,
    Function,
    If,
    Match,
    PrimValue,
    Tuple,
    Var,
    VarPattern,
    constant,
)
from ...ir.module import Module
from ...ir.types import ShapeType, TensorType
from ...ops.application import map_tensors, tensors_of
from ...ops.folding import elements_in, folded
from ...ops.pointwise.conversion import CheckShape
from ..lowering.compile_matches import is_flat
from ..machinery.aliases import Aliases
from ..machinery.builder import BlockBuilder, evident_type
from ..machinery.forms import LOWERED, compiler_pass
from .propagate_copies import Propagator

_MAX_FOLDED = 1 << 27  # elements in all, which bounds the time and the memory that folding takes


@compiler_pass(needs=LOWERED)
def fold_constants(module: Module) -> Module:
    return module.map_functions(Folder(module, evaluates=True).visit)


@compiler_pass(needs=LOWERED)
def propagate_constants(module: Module) -> Module:
    """The same without running any operator, for when the result is to be compared with the references."""
    return module.map_functions(lambda function: with_constants_propagated(function, module))


def with_constants_propagated(function: Function, module: Module) -> Function:
    return Folder(module, evaluates=False).visit(function)


class Folder(Propagator):
    copied = ATOMS

    def __init__(self, module: Module, evaluates: bool) -> None:
        super().__init__(module)
        self._evaluates, self._allowance = evaluates, _MAX_FOLDED
        self._constructed: dict[Expr, Construct] = {}
        self._results: dict[Expr, tuple[Var, Apply]] = {}  # of operators, under each of their names

    def _known_clause(self, match: Match, var: Var) -> Block | None:
        """The body that a flat match takes for a value that was constructed in sight, with its variables bound."""
        if (known := self._constructed.get(self.visit(match.value))) is None or not all(map(is_flat, match.clauses)):
            return None
        fitting = (
            each
            for each in match.clauses
            if getattr(each.pattern, "constructor", known.constructor) is known.constructor
        )
        if (clause := next(fitting, None)) is None or self.module.type_of(clause.body.result) is not var.type:
            return None
        fields = zip(getattr(clause.pattern, "fields", ()), known.args, strict=False)
        named = [Binding(each.var, arg) for each, arg in fields if isinstance(each, VarPattern)]
        return clause.body.preceded_by(named)

    def simplified(self, binding: Binding, out: BlockBuilder) -> Expr:
        var, value = binding.var, binding.value
        if isinstance(value, If) and isinstance(condition := self.visit(value.condition), Constant):
            taken = value.then if condition.value else value.otherwise
            if self.module.type_of(taken.result) is var.type:  # else a tail call would be followed by a renaming
                return self.splice(taken, out)
        if isinstance(value, Match) and (body := self._known_clause(value, var)):
            return self.splice(body, out)
        written, value = value, super().simplified(binding, out)
        if isinstance(value, Construct):
            self._constructed[var] = value
        if proved := self._already_checked(value, var):
            return proved
        if isinstance(value, Apply) and isinstance(written, Apply):
            return (self.evaluated(value, var) if self._evaluates else None) or _as_typed(value, written, out)
        return value

    def _already_checked(self, value: Expr, var: Var) -> Var | None:
        """Inlining brings a check of a shape together with the operator whose result has that shape."""
        if isinstance(value, Apply) and isinstance(value.operator, CheckShape) and value.args[0] in self._results:
            source, apply = self._results[value.args[0]]
            if source.type is var.type is evident_type(apply, self.module):
                return source
        if result := (var, value) if isinstance(value, Apply) else self._results.get(value):
            self._results[var] = result
        return None

    @cached_property
    def _aliases(self) -> Aliases:
        return Aliases(self.module)

    def may_be_constant(self, var: Var) -> bool:
        """A write in place must show through every name of a tensor, and a constant is copied first."""
        is_tensors = all(isinstance(type, TensorType) for type in var.type.parts or [var.type])
        return is_tensors and not self._aliases.may_be_overwritten(var)

    def _fields(self, operand: Expr) -> Any:
        type = self.module.type_of(operand)
        if isinstance(type, ShapeType) and not type.is_open and not type.has_unknown_dim and not type.symbols:
            return tuple(constant(np.array(size, INDEX)) for size in type.sizes)
        if isinstance(operand, PrimValue) and not type.symbols:
            return operand.as_constant()
        known = self.tuples.get(operand, operand)
        return tuple(known.fields) if isinstance(known, Tuple) else operand

    def evaluated(self, apply: Apply, var: Var) -> Expr | None:
        if not self.may_be_constant(var):
            return None
        type, operands = var.type, [self._fields(arg) for arg in apply.args]
        atoms = [atom for operand in operands for atom in tensors_of(operand)]
        if not all(isinstance(atom, Constant) for atom in atoms) or elements_in(type) > self._allowance:
            return None
        arrays = [map_tensors(operand, lambda atom: atom.value) for operand in operands]
        if (result := folded(apply.operator, arrays, type)) is None:
            return None
        self._allowance -= elements_in(type)
        constants = map_tensors(result, lambda array: constant(array, apply.span))
        return Tuple(pvector(constants), span=apply.span) if isinstance(constants, tuple) else constants


def _as_typed(apply: Apply, written: Apply, out: BlockBuilder) -> Apply:
    """A constant that took a variable's place must not change what a type rule says: it keeps a name."""
    if not apply.operator.types_from_constants:
        return apply
    pairs = zip(apply.args, written.args, strict=True)
    return replace(
        apply,
        args=pvector([out.emit(new) if isinstance(new, Constant) and new is not old else new for new, old in pairs]),
    )
