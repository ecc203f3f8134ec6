"""Turn Relay into Relax, and rid Relax of the data types and the operators that it has borrowed from Relay.

A data value is `(tag, fields)` and is typed `R.Any`, as are references and values of a type parameter. A match is a
chain of tests of the tag. A reference is a list of one element. An operator that Relax cannot write stays, and
`stock.py` makes a kernel of it. The data types that `anchors.py` chooses have two more parts after the fields.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from pyrsistent import pmap, pvector

from ..base.errors import Span
from ..base.names import NameSupply
from ..ir import expr
from ..ir.expr import Block, Constructor, Expr, Function, Global, Var, constant
from ..ir.module import EMPTY_RELAX, Module
from ..ir.relations import Fit, fit
from ..ir.traversal import map_children, map_types, walk
from ..ir.types import ANY, BOOL, DataType, FuncType, PrimType, TensorType, TupleType, Type, TypeVar
from ..ops.registry import RELAX_OPERATORS
from ..passes.machinery.builder import BlockBuilder
from ..passes.machinery.respelling import in_relax
from ..passes.type_rules.derive_types import derived_type
from ..vm.executors.executor import own_functions
from .anchors import anchored_types, convert_at_entries, links_of
from .library import Library

_TAG = TensorType((), "int32")
_PAIR, _ANCHORED = TupleType((_TAG, ANY)), TupleType((_TAG, ANY, ANY, ANY))
_FIRST = expr.PrimValue(PrimType("int64", 0))


def tags_of(module: Module) -> dict[str, int]:
    """A name has one tag, even if several types have a constructor of that name."""
    return {name: tag for tag, name in enumerate(dict.fromkeys(each.name for each in module.constructors()))}


def encode_relax(module: Module, library: Library) -> Module:
    """Takes flat matches."""
    applied = (node.operator for f in module.functions.values() for node in walk(f) if isinstance(node, expr.Apply))
    is_plain = not module.types and all(operator.is_of_relax for operator in applied)
    return module if is_plain else replace(_Encoding(module, library).module(), attrs=module.attrs)


def encode_relay(module: Module, library: Library) -> Module:
    """Takes flat matches."""
    return _RelayEncoding(module, library).module()


class _Encoding:
    def __init__(self, module: Module, library: Library) -> None:
        anchored = anchored_types(module)
        self._source = source = convert_at_entries(module, anchored)
        self._tags = tags_of(source)
        self._names = NameSupply([*source.functions, *source.kernels, *library.names.values()])
        self._atoms: dict[Expr, Expr] = {}
        self._constants: dict[Expr, Expr] = {}  # of the variables that name one
        self._helpers: dict[Any, Global] = {}
        self._out = replace(EMPTY_RELAX, kernels=source.kernels)
        self._anchored, self._library = anchored, library
        self._out = self._library.added_to(self._out) if anchored else self._out

    def module(self) -> Module:
        own = own_functions(self._source)
        signatures = {name: self._signature(function) for name, function in self._source.sorted_functions()}
        self._out = self._out.with_functions(signatures)
        for name, function in self._source.sorted_functions():
            encoded = replace(
                self._function(function, signatures[name]), is_private=function.is_private or name not in own
            )
            self._out = self._out.with_functions({name: encoded})
        return self._out

    def _type(self, type: Type) -> Type:
        return ANY if isinstance(type, DataType) else type.with_parts([self._type(part) for part in type.parts])

    def _variable(self, var: Var) -> Var:
        self._atoms[var] = encoded = replace(var, type=self._type(var.type))
        return encoded

    def _signature(self, function: Function) -> Function:
        params, result = pvector(map(self._variable, function.params)), self._type(function.result_type)
        return replace(function, params=params, result_type=result)

    def _function(self, function: Function, signature: Function) -> Function:
        return replace(signature, body=self._block(function.body, signature.result_type, BlockBuilder(self._out)))

    def _block(self, block: Block, type: Type, out: BlockBuilder) -> Block:
        for binding in block.bindings:
            var, value = self._variable(binding.var), binding.value
            if isinstance(value, expr.Constant) or value in self._constants:
                self._constants[var] = self._constants.get(value, value)
            lowered, known = self._value(value, var.type, out)
            out.bind(
                var,
                lowered
                if fit(known, var.type) == Fit.ALWAYS
                else self._cast(out.emit(lowered, known), var.type, value.span),
            )
        return out.finish(self._as(block.result, type, out, block.span), block.span)

    def _cast(self, atom: Expr, type: Type, span: Span | None) -> Expr:
        return expr.MatchCast(atom, type, span=span)

    def _atom(self, atom: Expr) -> Expr:
        return map_children(atom, self._atom) if isinstance(atom, expr.Tuple) else self._atoms.get(atom, atom)

    def _as(self, atom: Expr, type: Type, out: BlockBuilder, span: Span | None) -> Expr:
        encoded = self._atom(atom)
        return (
            encoded
            if fit(self._out.type_of(encoded), type) == Fit.ALWAYS
            else out.emit(self._cast(encoded, type, span), type)
        )

    def _value(self, value: Expr, type: Type, out: BlockBuilder) -> tuple[Expr, Type]:
        """The value in Relax, and the type that it has there."""
        span = value.span
        match value:
            case Function():
                return (function := self._function(value, self._signature(value))), function.type
            case expr.If(condition, then, otherwise):
                branches = [self._block(branch, type, BlockBuilder(self._out)) for branch in (then, otherwise)]
                return expr.If(self._atom(condition), *branches, span=span), type
            case expr.Match():
                return self._match(value, type, out), type
            case expr.Apply(operator, args):
                applied = expr.Apply(operator, pvector([self._atom(arg) for arg in args]), span=span)
                return self._applied(applied, out) or applied, type
            case expr.Call(callee, args):
                encoded: Expr = expr.Call(self._atom(callee), pvector([self._atom(arg) for arg in args]), span=span)
            case expr.Construct(constructor, args):
                encoded = expr.Call(
                    self._constructor(constructor, args), pvector([self._atom(arg) for arg in args]), span=span
                )
            case expr.RefNew() | expr.RefRead() | expr.RefWrite():
                operands = [self._atom(getattr(value, name)) for name in ("ref", "value") if hasattr(value, name)]
                encoded = expr.Call(self._reference_helper(value.__class__), pvector(operands), span=span)
            case expr.Tuple(fields):
                encoded = expr.Tuple(pvector([self._atom(field) for field in fields]), span=span)
            case expr.Projection(whole, index):
                encoded = expr.Projection(self._atom(whole), index, span=span)
            case Var():
                encoded = self._atom(value)
            case _:
                encoded = map_types(map_children(value, self._atom), self._type)
        return encoded, self._type_of(encoded)

    def _applied(self, apply: expr.Apply, out: BlockBuilder) -> Expr | None:
        return None if apply.operator.is_of_relax else in_relax(apply, out, self._constants)

    def _type_of(self, encoded: Expr) -> Type:
        return derived_type(encoded, self._out)

    # Data types

    def _match(self, match: expr.Match, type: Type, out: BlockBuilder) -> Expr:
        span = match.span
        if not match.clauses:
            return self._failure(type, out, span)
        first = match.clauses[0].pattern
        is_pair = not isinstance(first, expr.ConstructorPattern) or first.constructor.result.name not in self._anchored
        form = ANY if isinstance(first, expr.Wildcard) else _PAIR if is_pair else _ANCHORED
        cell = out.bind(Var("cell", form), self._cast(self._atom(match.value), form, span))
        tag = out.bind(Var("tag", _TAG), expr.Projection(cell, 0, span=span)) if len(match.clauses) > 1 else cell
        chain = self._clause(match.clauses[-1], cell, type)
        for clause in match.clauses[:-1][::-1]:
            assert isinstance(clause.pattern, expr.ConstructorPattern)
            test, wanted = BlockBuilder(self._out), self._tag(clause.pattern.constructor)
            fits = test.emit(expr.Apply(RELAX_OPERATORS["equal"](), pvector([tag, wanted]), span=span), BOOL)
            chain = test.finish(
                test.emit(expr.If(fits, self._clause(clause, cell, type), chain, span=span), type), span
            )
        result = out.splice(chain)
        return out.bindings.pop().value if expr.tail_binding(chain) else result

    def _clause(self, clause: expr.Clause, cell: Var, type: Type) -> Block:
        out, pattern, span = BlockBuilder(self._out), clause.pattern, clause.span
        patterns = pattern.fields if isinstance(pattern, expr.ConstructorPattern) else ()
        bound = {
            index: self._variable(each.var) for index, each in enumerate(patterns) if isinstance(each, expr.VarPattern)
        }
        if bound:
            types = TupleType(tuple(bound[index].type if index in bound else ANY for index in range(len(patterns))))
            fields = out.bind(
                Var("fields", types), self._cast(out.emit(expr.Projection(cell, 1, span=span)), types, span)
            )
            for index, var in bound.items():
                out.bind(var, expr.Projection(fields, index, span=span))
        return self._block(clause.body, type, out)

    def _failure(self, type: Type, out: BlockBuilder, span: Span | None) -> Expr:
        """A cast that cannot succeed is the one way to fail that is pure."""
        nothing = out.bind(Var("nothing", ANY), self._cast(expr.Tuple(pvector()), ANY, span))
        out.bind(Var("no_clause_fits", _TAG), self._cast(nothing, _TAG, span))
        return self._cast(nothing, type, span)

    def _tag(self, constructor: Constructor) -> Expr:
        return constant(np.int32(self._tags[constructor.name]))

    # Functions that the encoding adds

    def _helper(
        self, name: str, params: Sequence[str], body: Callable[..., Sequence[Expr]], is_pure: bool, form: object = None
    ) -> Global:
        """Its result is hidden behind `R.Any`, or TVM would refuse the casts of the other constructors' clauses."""
        key = name, len(params), form
        if key not in self._helpers:
            variables, out = [Var(param, ANY) for param in params], BlockBuilder(self._out)
            result = [out.assign(value) for value in body(*variables)][-1]
            function = Function(pvector(variables), out.finish(result, None), ANY, (), pmap(), is_pure, True)
            self._helpers[key] = Global(self._names.fresh(name))
            self._out = self._out.with_functions({self._helpers[key].name: function})
        return self._helpers[key]

    def _constructor(self, constructor: Constructor, args: Sequence[Expr]) -> Global:
        tag, params = self._tag(constructor), [f"field{n}" for n in range(len(constructor.fields))]
        pairs = zip(constructor.fields, args, strict=True)
        types = [self._source.type_of(arg) if isinstance(field, TypeVar) else field for field, arg in pairs]
        links = tuple(links_of(TupleType(tuple(types)), self._anchored))

        def pair(*fields: Expr) -> list[Expr]:
            return [expr.MatchCast(expr.Tuple(pvector([tag, expr.Tuple(pvector(fields))])), ANY)]

        def cell(*fields: Expr) -> list[Expr]:
            below = [_part(fields[at], types[at], path) for at, *path in links]
            deepest = [reduce(partial(self._library.call, "deeper_cell"), below)] if below else []
            maker = "cell_above" if below else "first_cell"
            return [self._library.call(maker, tag, expr.Tuple(pvector(fields)), *deepest)]

        if constructor.result.name in self._anchored:
            return self._helper(constructor.name, params, cell, True, links)
        return self._helper(constructor.name + "_pair" * (not constructor.result.name), params, pair, True)

    def _reference_helper(self, kind: type) -> Global:
        """Each is a function, since TVM reuses the storage of a tensor that goes straight to a packed call."""

        def call_host(name: str, *args: Expr) -> Expr:
            return expr.CallHost(name, pvector(args), ANY, False)

        if kind is expr.RefNew:
            return self._helper("ref.new", ["value"], lambda value: [call_host(expr.LIST_NEW, value)], False)
        if kind is expr.RefRead:
            return self._helper("ref.read", ["ref"], lambda ref: [call_host(expr.LIST_GET, ref, _FIRST)], False)
        unit = expr.MatchCast(expr.Tuple(pvector()), ANY)
        return self._helper(
            "ref.write",
            ["ref", "value"],
            lambda ref, value: [call_host(expr.LIST_SET, ref, _FIRST, value), unit],
            False,
        )


class _RelayEncoding(_Encoding):
    """Relay also has references and type parameters, and its functions do not say whether they are pure."""

    @cached_property
    def _is_pure(self) -> bool:
        return not any(isinstance(node, _REFERENCES) for f in self._source.functions.values() for node in walk(f))

    def _type(self, type: Type) -> Type:
        parts = [self._type(part) for part in type.parts] if isinstance(type, TupleType | FuncType) else []
        if isinstance(type, FuncType):
            return FuncType(tuple(parts[:-1]), parts[-1], is_pure=self._is_pure)
        return type.with_parts(parts) if isinstance(type, TensorType | TupleType) else ANY

    def _signature(self, function: Function) -> Function:
        params, result = pvector(map(self._variable, function.params)), self._type(function.result_type)
        return Function(params, expr.as_block(expr.Text(None)), result, is_pure=self._is_pure, span=function.span)

    def _applied(self, apply: expr.Apply, out: BlockBuilder) -> Expr | None:
        return in_relax(apply, out, self._constants)

    def _type_of(self, encoded: Expr) -> Type:
        is_call = isinstance(encoded, expr.Call)
        return self._out.type_of(encoded.callee).parts[-1] if is_call else super()._type_of(encoded)


def _part(whole: Expr, type: Type, path: Sequence[int]) -> Expr:
    for index in path:
        whole = expr.Projection(expr.MatchCast(whole, TupleType((ANY,) * len(type.parts))), index)
        type = type.parts[index]
    return whole


_REFERENCES = (expr.RefNew, expr.RefRead, expr.RefWrite)
