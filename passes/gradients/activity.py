"""Find the *active* floats: those that vary with a differentiated parameter, and on which the result depends.

The answer errs towards yes. It tells the fields of a tuple apart, but not those of a data value, nor the references of
one type, nor the closures of one arity.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import product
from typing import Any

from ...base.ordering import reached
from ...ir import expr
from ...ir.expr import Block, Expr, Function, Global, Var
from ...ir.module import Module
from ...ir.relations import outline
from ...ir.traversal import binders_in
from ...ir.types import TupleType, Type, TypeVar
from ...ops.derivatives import is_flat

_Place = tuple[Hashable, tuple[int, ...], Type]  # an owner, a path through tuples, and the type there


class Activity:
    def __init__(self, module: Module, carries: Callable[[Type], bool]) -> None:
        """`carries` tells whether a value of a type may hold a float."""
        self._module, self._carries = module, carries
        self._feeds: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        self._needs: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        self._active: set[Hashable] = set()
        for function in module.functions.values():
            self._block(function.body, _result_of(function))

    def spread(self, function: Function, params: Sequence[int], results: Sequence[tuple[int, ...]]) -> None:
        """`results` are paths into the function's result."""
        sources = [leaf for at in params for leaf in self._leaves(self._place(function.params[at]))]
        sinks = [
            leaf for leaf in self._leaves(_result_of(function)) if any(leaf[1][: len(path)] == path for path in results)
        ]
        self._active = set(reached(sources, self._feeds.__getitem__)).intersection(
            reached(sinks, self._needs.__getitem__)
        )

    def is_active(self, var: Var, path: tuple[int, ...] = ()) -> bool:
        return (var, path) in self._active

    def _place(self, atom: Any) -> _Place:
        if isinstance(atom, Global):
            self._as_closure(self._module.functions[atom.name])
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
            self._feeds[early].append(late)
            self._needs[late].append(early)

    def _block(self, block: Block, target: _Place) -> None:
        for binding in block.bindings:
            self._value(binding.value, self._place(binding.var))
        self._flow(self._place(block.result), target)

    def _value(self, value: Expr, target: _Place) -> None:
        match value:
            case expr.Apply(operator, args) if type(operator).pullback is not is_flat:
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
            case expr.Call() | Function():
                self._call(value, target) if isinstance(value, expr.Call) else self._local_function(value, target)
            case expr.RefNew() | expr.RefRead() | expr.RefWrite():
                self._reference(value, target)
            case Var():
                self._flow(self._place(value), target)

    def _reference(self, value: Any, target: _Place) -> None:
        if isinstance(value, expr.RefNew):
            return self._mix([self._place(value.value)], target)
        content = value.ref.type.content
        written = (expr.RefWrite, _without_sizes(content)), (), content
        if isinstance(value, expr.RefWrite):
            return self._flow(self._place(value.value), written)
        self._flow(written, target)
        self._mix([self._place(value.ref)], target)

    def _local_function(self, function: Function, target: _Place) -> None:
        self._block(function.body, _result_of(function))
        self._as_closure(function)

    def _as_closure(self, function: Function) -> None:
        *params, result = _closure_places(len(function.params))
        for shared, param in zip(params, function.params, strict=True):
            self._mix([shared], self._place(param))
        self._mix([_result_of(function)], result)

    def _call(self, call: expr.Call, target: _Place) -> None:
        if isinstance(call.callee, Global):
            function = self._module.functions[call.callee.name]
            *params, result = *map(self._place, function.params), _result_of(function)
        else:
            *params, result = _closure_places(len(call.args))
        for arg, param in zip(call.args, params, strict=True):
            self._flow(self._place(arg), param)
        self._flow(result, target)


def _field(place: _Place, at: int) -> _Place:
    return place[0], (*place[1], at), place[2].parts[at]


def _result_of(function: Function) -> _Place:
    return function, (), function.result_type


def _closure_places(arity: int) -> list[_Place]:
    return [((arity, at), (), _ANYTHING) for at in range(arity + 1)]


def _without_sizes(type: Type) -> Hashable:
    return (
        outline(type)
        if not type.parts
        else (type.__class__, *map(_without_sizes, type.parts))
        if not type.variables
        else None
    )


_ANYTHING = TypeVar("A")
