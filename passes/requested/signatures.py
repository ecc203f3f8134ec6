"""Change what a Relax module's private functions take and give, together with all their calls."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pyrsistent import pvector

from ...ir.expr import Binding, Call, Expr, Function, Global, Projection, ShapeExpr, Tuple, Var, global_called
from ...ir.graphs import with_variables
from ...ir.module import Module
from ...ir.relations import standing_alone, symbol_values, with_values
from ...ir.traversal import map_nodes, nodes_in
from ...ir.types import Hole, ShapeType, TupleType
from ..checking.normalize_relax import Normalizer
from ..machinery.dataflow import with_sound_dataflow
from ..machinery.definitions import reads_in, symbols_used
from .tidying import tidied, tidied_function

_Arguments = Callable[[Sequence[Expr]], Sequence[Expr]]


def _only_called(module: Module) -> list[str]:
    """The private functions that are never a value, and that no back end relies on."""
    named = Counter(each.name for each in nodes_in(module, Global))
    named.subtract(map(global_called, nodes_in(module, Call)))
    functions = module.sorted_functions()
    return [name for name, each in functions if each.is_private and not named[name] and "Composite" not in each.attrs]


def _with_calls(module: Module, name: str, function: Function, arguments: _Arguments) -> Module:
    def redirected(call: Call) -> Call:
        return replace(call, args=pvector(arguments(call.args))) if global_called(call) == name else call

    changed = module.with_functions({name: function}).map_functions(lambda each: map_nodes(each, Call, redirected))
    return _normal(changed)


def _normal(module: Module) -> Module:
    return module.map_functions(lambda function: with_sound_dataflow(Normalizer(module).function(function)))


def remove_unused_parameters(module: Module) -> Module:
    """The sizes that a removed parameter gave, and that are still needed, arrive in a shape."""
    for name in _only_called(module):
        function = module.functions[name]
        if not all(reads_in([function.body])[param] for param in function.params):
            module = _without_unused_parameters(module, name, function)
    return module


def _without_unused_parameters(module: Module, name: str, function: Function) -> Module:
    reads = reads_in([function.body])
    kept = [param for param in function.params if reads[param]]
    lost = set(standing_alone(function.type.params)).difference(standing_alone(param.type for param in kept))
    shape = ShapeType(tuple(each for each in symbols_used([replace(function, params=pvector(kept))]) if each in lost))
    sizes = [Var("sizes", shape, span=function.span)] if shape.sizes else []

    def shape_for(args: Sequence[Expr]) -> Any:
        return with_values(shape, symbol_values(function.type.params, [module.type_of(arg) for arg in args]))

    def arguments(args: Sequence[Expr]) -> list[Expr]:
        used = [arg for param, arg in zip(function.params, args, strict=True) if reads[param]]
        return [*used, *[ShapeExpr(shape_for(args)) for _ in sizes]]

    if any(shape_for(call.args).has_unknown_dim for call in nodes_in(module, Call) if global_called(call) == name):
        return module
    return _with_calls(module, name, replace(function, params=pvector([*kept, *sizes])), arguments)


def expand_tuple_parameters(module: Module) -> Module:
    for name in _only_called(module):
        if any(isinstance(type, TupleType) for type in module.functions[name].type.params):
            module = _with_fields_as_parameters(module, name, module.functions[name])
    return tidied(module)


def _with_fields_as_parameters(module: Module, name: str, function: Function) -> Module:
    params, bindings = list[Var](), list[Binding]()

    def expand(var: Var) -> Var:
        if not isinstance(var.type, TupleType):
            params.append(var)
            return var
        fields = [expand(Var(f"{var.name}_{at}", type, span=var.span)) for at, type in enumerate(var.type.fields)]
        bindings.append(Binding(var, Tuple(pvector(fields), span=var.span), span=var.span))
        return var

    def leaves(value: Expr, type: Any) -> Iterator[Expr]:
        if not isinstance(type, TupleType):
            yield value
        for at, field in enumerate(type.fields if isinstance(type, TupleType) else ()):
            yield from leaves(
                value.fields[at] if isinstance(value, Tuple) else Projection(value, at, span=value.span), field
            )

    def arguments(args: Sequence[Expr]) -> list[Expr]:
        return [leaf for arg, type in zip(args, function.type.params, strict=True) for leaf in leaves(arg, type)]

    for param in function.params:
        expand(param)
    expanded = replace(function, params=pvector(params), body=function.body.preceded_by(bindings))
    return _with_calls(module, name, expanded, arguments)


def remove_unused_results(module: Module) -> Module:
    for name in _only_called(module):
        if isinstance(module.functions[name].result_type, TupleType):
            module = _without_unused_results(module, name, module.functions[name])
    return module


def _without_unused_results(module: Module, name: str, function: Function) -> Module:
    results = {each.var for each in nodes_in(module, Binding) if global_called(each.value) == name}
    fields = [each for each in nodes_in(module, Projection) if each.value in results]
    used = sorted({field.index for field in fields})
    is_read_whole = sum(each in results for each in nodes_in(module, Var)) > len(fields)
    if is_read_whole or not results or len(used) == len(function.result_type.parts):
        return module
    result = function.body.result
    kept = [
        result.fields[at] if isinstance(result, Tuple) else Projection(result, at, span=function.span) for at in used
    ]
    types = TupleType(tuple(function.result_type.parts[at] for at in used))
    shorter = replace(function, body=replace(function.body, result=Tuple(pvector(kept))), result_type=types)

    def renumbered(field: Projection) -> Projection:
        return replace(field, index=used.index(field.index)) if field.value in results else field

    untyped = {var: replace(var, type=Hole()) for var in results}
    module = module.with_functions({name: shorter})
    module = _normal(
        module.map_functions(lambda each: with_variables(map_nodes(each, Projection, renumbered), untyped))
    )
    return module.with_functions({name: tidied_function(module.functions[name], module)})
