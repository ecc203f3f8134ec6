"""Learn the ranks and dtypes that Relax's annotations leave open, so that operators compile ahead of the run.

A function with an open parameter is copied for each form of argument that it is called with. What would then be a
fault keeps its open types, and fails only if it runs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pyrsistent import pvector

from ...base.errors import CompileError
from ...ir.dtypes import INDEX
from ...ir.expr import BRANCHING, Apply, Binding, Block, Call, Constant, Expr, Function, Global, If, Var, constant
from ...ir.module import Module
from ...ir.relations import Fit, fit, meet, outline, rank_of, refined, within
from ...ir.traversal import FreeVariables, binders_in, map_children
from ...ir.types import ANY, TupleType, Type
from ...ops.shapes.shape_values import RankOf
from ..machinery.builder import BlockBuilder
from ..machinery.forms import CHECKED, compiler_pass
from ..type_rules.derive_types import derived_type

_MAX_CALL_DEPTH = 500
_MAX_COPIES = 64  # of one function


@compiler_pass(needs=CHECKED)
def specialise(module: Module) -> Module:
    if not any(var.type.is_open or var.type is ANY for var in binders_in(module)):
        return module
    specialiser = _Specialiser(module)
    for name, function in module.sorted_functions():
        specialiser.instance(name, function.type.params)
    return specialiser.module


def sharpened(declared: Type, actual: Type) -> Type:
    """`declared` with the ranks and dtypes that it leaves open taken from `actual`, if the two can agree."""
    if not declared.is_open or fit(outline(actual), declared) == Fit.NEVER:
        return declared
    if isinstance(declared, TupleType) and isinstance(actual, TupleType):
        return TupleType(tuple([sharpened(*pair) for pair in zip(declared.fields, actual.fields, strict=True)]))
    return meet(declared, outline(actual))


def with_parameter_types(function: Function, types: Sequence[Type]) -> Function:
    """The same body behind sharper parameters."""
    params = [replace(param, type=type) for param, type in zip(function.params, types, strict=True)]
    renamings = [Binding(old, new, span=new.span) for old, new in zip(function.params, params, strict=True)]
    return replace(function, params=pvector(params), body=function.body.preceded_by(renamings))


class _Specialiser:
    def __init__(self, module: Module) -> None:
        self.module = self._original = module
        self._names = module.name_supply()
        self._instances: dict[str, dict[tuple[Type, ...], str]] = {name: {} for name in module.functions}
        self._depth = 0

    def instance(self, name: str, args: Sequence[Type]) -> str:
        function, instances = self._original.functions[name], self._instances[name]
        types = tuple([sharpened(param.type, arg) for param, arg in zip(function.params, args, strict=True)])
        is_copy = types != function.type.params
        if types in instances or self._depth > _MAX_CALL_DEPTH or (is_copy and len(instances) > _MAX_COPIES):
            return instances.get(types, name)
        instances[types] = name = self._names.fresh(name) if is_copy else name
        function = replace(function, is_private=function.is_private or is_copy)
        self.module = self.module.with_functions({name: with_parameter_types(function, types)})  # for its own calls
        self._depth += 1
        function = _Rewrite(self).function(function, types, BlockBuilder(self.module))
        self._depth -= 1
        self.module = self.module.with_functions({name: function})
        return name


class _Rewrite:
    def __init__(self, specialiser: _Specialiser) -> None:
        self._specialiser = specialiser
        self._renamed: dict[Expr, Var] = {}
        self._from_ranks: dict[Expr, np.ndarray] = {}  # the scalars that follow from ranks which are now known

    def function(self, function: Function, types: Sequence[Type], outer: BlockBuilder) -> Function:
        params = [self._rename(param, type) for param, type in zip(function.params, types, strict=True)]
        out = outer.scope(params)
        symbols, result = set(out.symbols), self._bindings(function.body, out)
        if fit(self._type(result), function.result_type) == Fit.NEVER:
            result = self._loosened(function.body.result, out)
        type = refined(function.result_type, self._type(result), symbols)
        return replace(function, params=pvector(params), body=out.finish(result, function.body.span), result_type=type)

    def _type(self, operand: Expr) -> Type:
        return self._specialiser.module.type_of(operand)

    def _rename(self, var: Var, type: Type) -> Var:
        self._renamed[var] = replace(var, type=type)
        return self._renamed[var]

    def _sharp(self, node: Any) -> Any:
        return self._renamed[node] if isinstance(node, Var) else map_children(node, self._sharp)

    def _loosened(self, node: Any, out: BlockBuilder) -> Any:
        """With operands of the types that they had."""
        if isinstance(node, Var):
            return out.emit(self._renamed[node], node.type)
        return map_children(node, lambda child: self._loosened(child, out))

    def _bindings(self, block: Block, out: BlockBuilder) -> Expr:
        for binding in block.bindings:
            var, value = binding.var, binding.value
            if isinstance(value, Function):
                self._local_function(var, value, out)
            else:
                value, type = self._value(var, self._decided(var, value), out)
                out.define_symbols(value)
                out.bind(self._rename(var, meet(var.type, within(type, out.symbols))), value)
        return self._sharp(block.result)

    def _local_function(self, var: Var, written: Function, out: BlockBuilder) -> None:
        itself = self._rename(var, var.type)
        function = self.function(written, written.type.params, out)
        if itself in FreeVariables().of(function):
            out.bind(itself, replace(function, result_type=written.result_type))
        else:
            out.bind(self._rename(var, function.type), function)

    def _decided(self, var: Var, value: Expr) -> Expr:
        """A constant in place of a rank, or of a comparison of one."""
        match (value.operator, *value.args) if isinstance(value, Apply) else ():
            case RankOf(), x if (rank := rank_of(self._type(self._sharp(x)))) is not None:
                self._from_ranks[var] = np.array(rank, INDEX)
            case operator, x, Constant(number) if x in self._from_ranks and operator.relax_name == "equal":
                self._from_ranks[var] = np.asarray(self._from_ranks[x] == number)
        return constant(self._from_ranks[var], value.span) if var in self._from_ranks else value

    def _value(self, var: Var, written: Expr, out: BlockBuilder) -> tuple[Expr, Type]:
        if isinstance(written, If) and written.condition in self._from_ranks:
            value = self._bindings(written.then if self._from_ranks[written.condition] else written.otherwise, out)
            return value, self._type(value)
        value = self._with_branches(written, out) if isinstance(written, BRANCHING) else self._sharp(written)
        if isinstance(value, Call) and isinstance(value.callee, Global):
            name = self._specialiser.instance(value.callee.name, [self._type(arg) for arg in value.args])
            value = replace(value, callee=replace(value.callee, name=name))
        try:
            type = derived_type(value, self._specialiser.module)
        except CompileError:
            if isinstance(value, If) and isinstance(written, If):
                return replace(value, condition=self._loosened(written.condition, out)), var.type
            return self._loosened(written, out), var.type
        if fit(type, var.type) == Fit.NEVER:
            return out.emit(out.emit(value, within(type, out.symbols)), ANY), var.type
        return value, type

    def _with_branches(self, node: Any, outer: BlockBuilder) -> Any:
        if isinstance(node, Block):
            out = outer.scope()
            return out.finish(self._bindings(node, out), node.span)
        if isinstance(node, Var):
            return self._renamed[node]
        return map_children(
            node, lambda part: self._with_branches(part, outer), lambda var: self._rename(var, var.type)
        )
