"""Put Relax that was built by hand in normal form: name the calls that nest, and derive the types that are left out."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pyrsistent import pvector

from ...base.errors import CompileError
from ...base.ordering import dependencies_first
from ...ir.expr import (
    ATOMS,
    BRANCHING,
    LITERALS,
    Apply,
    Binding,
    Block,
    Clause,
    Expr,
    Flow,
    Function,
    Global,
    If,
    Match,
    Pattern,
    Tuple,
    Var,
    branches_of,
)
from ...ir.module import Module
from ...ir.relations import Fit, fit, meet, standing_alone, symbols_defined, within
from ...ir.symbolic import Symbol
from ...ir.traversal import binders, children, globals_used, map_children, walk
from ...ir.types import ANY, Hole, Type
from ...ops.static_types import certain_fault
from ..type_rules.derive_types import derived_type

OPERANDS = (*ATOMS, *LITERALS, Tuple)


class UntypedVariableError(CompileError):
    pass


def normalize_relax(module: Module) -> Module:
    """What a reader made is normal already, and stays as it is."""
    waiting = {name: function for name, function in module.sorted_functions() if not is_normal(function)}
    uses = {name: [each for each in globals_used(function) if each in waiting] for name, function in waiting.items()}
    module = module.with_functions({name: _with_signature(function) for name, function in waiting.items()})
    for name in dependencies_first(waiting, uses):
        module = module.with_functions({name: Normalizer(module).function(waiting[name])})
    return module


def is_normal(function: Function) -> bool:
    for node in walk(function, with_variables=False):
        if any(isinstance(var.type, Hole) for var in binders(node)):
            return False
        match node:
            case Function(result_type=Hole()) | Binding(value=Block()):
                return False
            case Function() | Binding() | Clause() | Pattern():
                continue
        operands = children(node)[: 1 if isinstance(node, BRANCHING) else None]
        if not all(isinstance(operand, (*OPERANDS, Binding)) for operand in operands):
            return False
    return True


def _known(type: Type) -> Type:
    return ANY if isinstance(type, Hole) else type


def _with_signature(function: Function) -> Function:
    params = pvector([replace(param, type=_known(param.type)) for param in function.params])
    return replace(function, params=params, result_type=_known(function.result_type))


def _unnamed(type: Type, flow: Flow, value: Expr) -> Var:
    return Var("", type, span=value.span)


class Normalizer:
    """A symbol counts as having a value unless it is seen to end, so that an expression can be typed by itself."""

    def __init__(self, module: Module, new_var: Callable[[Type, Flow, Expr], Var] = _unnamed) -> None:
        self.module, self._new_var = module, new_var
        self.bindings: list[Binding] = []
        self.flow = Flow.ORDINARY  # of the next temporary
        self.symbols: set[Symbol] = set()  # those that are known to have a value
        self.named: ChainMap[Expr, Expr] = ChainMap()  # what stands for a node that was met before
        self._typed: dict[Expr, Var] = {}  # for each variable that was made without a type

    def operand(self, node: Expr) -> Expr:
        if isinstance(node, Var):
            return self._typed.get(node, node)
        if isinstance(node, Global):
            self.module.require_relax_function(node.name, node.span)
        if isinstance(node, (*ATOMS, *LITERALS)):
            return node
        if node not in self.named:
            value = self.value(node)
            self.named[node] = value if isinstance(value, OPERANDS) else self.emit(value)
        return self.named[node]

    def value(self, node: Expr) -> Expr:
        """`node` as the right side of a binding may be."""
        match node:
            case Function():
                return replace(self.function(node), is_private=False) if node.is_private else self.function(node)
            case If(condition, then, otherwise):
                parts = self.operand(condition), self.block(then), self.block(otherwise)
                return node if parts == (condition, then, otherwise) else If(*parts, span=node.span)
            case Match(matched, clauses):
                normal = [map_children(each, self._in_clause) for each in clauses]
                parts = self.operand(matched), pvector(normal)
                return node if parts == (matched, clauses) else replace(node, value=parts[0], clauses=parts[1])
            case Block():
                return self._spliced(node)
        return self.operand(node) if isinstance(node, ATOMS) else map_children(node, self.operand)

    def _in_clause(self, part: Any) -> Any:
        return self.block(part) if isinstance(part, Block) else part

    def type_of(self, value: Expr) -> Type:
        """Of a normal value."""
        if isinstance(value, Block):
            return self._outside([value], self.module.type_of(value.result))
        for operand in children(value):
            if isinstance(operand, Var) and isinstance(operand.type, Hole):
                raise UntypedVariableError(f"the variable `{operand.name}` has no struct info", value.span)
        type = derived_type(value, self.module)
        if isinstance(value, Apply):
            self._refuse_certain_fault(value)
        return self._outside(branches_of(value), type)

    def _refuse_certain_fault(self, apply: Apply) -> None:
        if fault := certain_fault(apply.operator, tuple([self.module.type_of(arg) for arg in apply.args])):
            raise CompileError(f"R.{apply.operator.relax_name}: {fault}", apply.span).of_kind(ValueError)

    def _outside(self, blocks: list[Block], type: Type) -> Type:
        ended = [symbol for block in blocks for each in block.bindings for symbol in symbols_defined(each.value)]
        return within(type, self.symbols | type.symbols.difference(ended))

    def emit(self, value: Expr) -> Var:
        var = self._new_var(self.type_of(value), self.flow, value)
        self.append(Binding(var, value, self.flow, span=value.span))
        return var

    def append(self, binding: Binding) -> None:
        self.symbols.update(symbols_defined(binding.value))
        self.bindings.append(binding)

    def _spliced(self, block: Block) -> Expr:
        outer = self.flow
        for binding in block.bindings:
            self._switch(outer if binding.flow is Flow.ORDINARY else Flow.LOCAL)
            value, var = self.value(binding.value), binding.var
            if (type := self.variable_type(var, value)) is not var.type:
                self._typed[binding.var] = var = replace(var, type=type)
            flow = outer if binding.flow is Flow.ORDINARY else binding.flow
            is_same = (var, value, flow) == (binding.var, binding.value, binding.flow)
            self.append(binding if is_same else Binding(var, value, flow, span=binding.span))
        self._switch(outer)
        return self.operand(block.result)

    def variable_type(self, var: Var, value: Expr) -> Type:
        return self.type_of(value) if isinstance(var.type, Hole) else var.type

    def _switch(self, flow: Flow) -> None:
        if flow is not self.flow:
            self.named.maps[0].clear()  # a temporary ends with its dataflow block
        self.flow = flow

    @contextmanager
    def scope(self, params: Iterable[Var] = ()) -> Iterator[None]:
        outer = self.bindings, self.flow, self.symbols, self.named
        self.bindings, self.flow, self.named = [], Flow.ORDINARY, self.named.new_child()
        self.symbols = self.symbols.union(standing_alone(param.type for param in params))
        try:
            yield
        finally:
            self.bindings, self.flow, self.symbols, self.named = outer

    def block(self, block: Block) -> Block:
        with self.scope():
            result = self._spliced(block)
            return block.with_bindings(self.bindings, result)

    def function(self, function: Function) -> Function:
        """Its result type is the body's own where that is sharper, as for a function that is read."""
        self._typed |= {param: replace(param, type=ANY) for param in function.params if isinstance(param.type, Hole)}
        params = pvector([self._typed.get(param, param) for param in function.params])
        with self.scope(params):
            body, result = self.block(function.body), _known(function.result_type)
            if fit(type := _known(self.type_of(body)), result) != Fit.NEVER:
                result = meet(result, type)
        is_same = (params, body, result) == (function.params, function.body, function.result_type)
        return function if is_same else replace(function, params=params, body=body, result_type=result)
