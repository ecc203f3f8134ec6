"""Which values of a module may be computed from which others.

The answer errs towards yes. It tells the fields of a tuple apart, but not those of a data value, nor the references of
one type, nor the closures of one arity. A *leaf* is a variable or a function's result, with a path through its tuples.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import product
from typing import Any

from ...base.ordering import reached
from ...ir import expr
from ...ir.expr import Block, Expr, Function, Global, Var
from ...ir.module import Module
from ...ir.relations import outline
from ...ir.traversal import binders_in
from ...ir.types import TupleType, Type, TypeVar

Leaf = tuple[Any, tuple[int, ...]]
_Place = tuple[Hashable, tuple[int, ...], Type]  # an owner, a path through tuples, and the type there


class Flows:
    def __init__(
        self,
        module: Module,
        carries: Callable[[Type], bool],
        stops: Callable[[expr.Apply], bool] = lambda _: False,
        follows_references: bool = True,
        joins_kernels: bool = False,
    ) -> None:
        """Only values of the types that `carries` accepts count.

        With `joins_kernels`, each result of a fused kernel comes from all its operands, as they are written together.
        """
        self._joins_kernels = joins_kernels
        self._module, self._carries, self._stops, self._follows_references = module, carries, stops, follows_references
        self.feeds: defaultdict[Leaf, list[Leaf]] = defaultdict(list)
        self.needs: defaultdict[Leaf, list[Leaf]] = defaultdict(list)
        self._locals: dict[Expr, Function] = {}  # by the variables that name them
        self._pools: dict[Hashable, _Place] = {}
        for function in module.functions.values():
            self._block(function.body, _result_of(function))
        for generic, other in product([x for x in self._pools.values() if x[2].variables], self._pools.values()):
            self._mix([generic], other)
            self._mix([other], generic)

    def leaves(self, owner: Expr) -> list[Leaf]:
        return self._leaves(_result_of(owner) if isinstance(owner, Function) else self._place(owner))

    def after(self, sources: Iterable[Leaf]) -> set[Leaf]:
        return set(reached(sources, self.feeds.__getitem__))

    def before(self, sinks: Iterable[Leaf]) -> set[Leaf]:
        return set(reached(sinks, self.needs.__getitem__))

    def _named_by(self, atom: Expr) -> Function | None:
        return self._module.functions.get(atom.name) if isinstance(atom, Global) else self._locals.get(atom)

    def _place(self, atom: Any) -> _Place:
        if function := self._named_by(atom):
            self._as_closure(function)
        return atom, (), self._module.type_of(atom)

    def _leaves(self, place: _Place) -> list[Any]:
        owner, path, type = place
        if isinstance(type, TupleType):
            return [leaf for at in range(len(type.fields)) for leaf in self._leaves(_field(place, at))]
        return [(owner, path)] if self._carries(type) else []

    def _flow(self, source: _Place, target: _Place) -> None:
        ours, theirs = source[2], target[2]
        if isinstance(ours, TupleType) and isinstance(theirs, TupleType) and len(ours.fields) == len(theirs.fields):
            for at in range(len(ours.fields)):
                self._flow(_field(source, at), _field(target, at))
        else:
            self._mix([source], target)

    def _mix(self, sources: Iterable[_Place], target: _Place) -> None:
        for early, late in product([leaf for source in sources for leaf in self._leaves(source)], self._leaves(target)):
            self.feeds[early].append(late)
            self.needs[late].append(early)

    def _block(self, block: Block, target: _Place) -> None:
        for binding in block.bindings:
            if isinstance(function := binding.value, Function):
                self._locals[binding.var] = function
                self._block(function.body, _result_of(function))
            else:
                self._value(binding.value, self._place(binding.var))
        self._flow(self._place(block.result), target)

    def _value(self, value: Expr, target: _Place) -> None:
        match value:
            case expr.Apply(_, args) if not self._stops(value):
                self._mix(map(self._place, args), target)
            case expr.CallKernel(_, args):
                self._mix([self._place(args)], target)
            case expr.Construct(_, args):
                self._mix(map(self._place, args), target)
            case expr.Tuple(fields):
                for at, field in enumerate(fields):
                    self._flow(self._place(field), _field(target, at))
            case expr.Projection(whole, at):
                self._flow(_field(self._place(whole), at), target)
            case expr.If(_, then, otherwise):
                self._block(then, target)
                self._block(otherwise, target)
            case expr.Match(matched, clauses):
                for clause in clauses:
                    for var in binders_in(clause.pattern):
                        self._mix([self._place(matched)], self._place(var))
                    self._block(clause.body, target)
            case expr.Call():
                self._call(value, target)
            case expr.RefNew() | expr.RefRead() | expr.RefWrite() if self._follows_references:
                self._reference(value, target)
            case expr.MatchCast(operand):
                self._flow(self._place(operand), target)
            case Var() | Global():
                self._flow(self._place(value), target)

    def _reference(self, value: Any, target: _Place) -> None:
        if isinstance(value, expr.RefNew):
            return self._mix([self._place(value.value)], target)
        content = value.ref.type.content
        written = self._pools.setdefault(key := without_sizes(content), ((expr.RefWrite, key), (), content))
        if isinstance(value, expr.RefWrite):
            return self._flow(self._place(value.value), written)
        self._flow(written, target)
        self._mix([self._place(value.ref)], target)

    def _as_closure(self, function: Function) -> None:
        *params, result = _closure_places(len(function.params))
        for shared, param in zip(params, function.params, strict=True):
            self._mix([shared], self._place(param))
        self._mix([_result_of(function)], result)

    def _call(self, call: expr.Call, target: _Place) -> None:
        if function := self._named_by(call.callee):
            *params, result = *map(self._place, function.params), _result_of(function)
        else:
            *params, result = _closure_places(len(call.args))
        for arg, param in zip(call.args, params, strict=True):
            self._flow(self._place(arg), param)
        self._flow(result, target)
        if self._joins_kernels and function and function.is_primitive:
            self._mix(map(self._place, call.args), target)


def _field(place: _Place, at: int) -> _Place:
    owner, path, type = place
    return (owner, (*path, at), type.fields[at]) if isinstance(type, TupleType) else place


def _result_of(function: Function) -> _Place:
    return function, (), function.result_type


def _closure_places(arity: int) -> list[_Place]:
    return [((arity, at), (), _ANYTHING) for at in range(arity + 1)]


def without_sizes(type: Type) -> Hashable:
    return (type.__class__, *map(without_sizes, type.parts)) if type.parts else outline(type)


_ANYTHING = TypeVar("A")
