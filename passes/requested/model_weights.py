"""A Relax model whose attribute `num_input` says that the parameters after those are its weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from pyrsistent import pmap, pvector

from ...base.errors import CompileError
from ...ir.expr import Binding, Block, Function, Projection, Tuple, Var
from ...ir.graphs import with_variables
from ...ir.module import Module
from ...ir.relations import standing_alone, symbols_defined
from ...ir.traversal import FreeVariables, globals_used, nodes_in
from ...ir.types import Hole, TupleType, Type
from ..checking.normalize_relax import Normalizer
from ..composites.binding_graph import Barriers
from ..machinery.dataflow import beside, with_sound_dataflow
from ..machinery.dedup import with_own_symbols
from ..machinery.definitions import symbols_used
from ..type_rules.derive_types import derived_type

INPUTS = "num_input"


def _models(module: Module) -> list[tuple[str, Function, int]]:
    models = [(name, each, int(each.attrs[INPUTS])) for name, each in module.sorted_functions() if INPUTS in each.attrs]
    called = {name for function in module.functions.values() for name in globals_used(function)}
    for name, function, inputs in models:
        if name in called or not 0 <= inputs <= len(function.params):
            cause = "is called within the module" if name in called else f"has no {inputs} parameters"
            raise CompileError(f"`{name}` has the attribute {INPUTS}, but {cause}", function.span)
    return models


def _bundled(function: Function, inputs: int, name: str) -> Function:
    weights, first = function.params[inputs:], function.body.bindings[:1]
    whole = Var(name, TupleType(tuple(each.type for each in weights)), span=function.span)
    fields = [Binding(each, Projection(whole, at, span=each.span), span=each.span) for at, each in enumerate(weights)]
    body = function.body.preceded_by(beside(first[0], fields) if first else fields)
    return with_sound_dataflow(replace(function, params=function.params[:inputs].append(whole), body=body))


def bundle_weights(module: Module, name: str) -> Module:
    """They become one tuple."""
    return module.with_functions({each: _bundled(function, inputs, name) for each, function, inputs in _models(module)})


def lift_weight_transforms(module: Module) -> Module:
    """What depends on the weights alone moves into `<name>_transform_params`, whose results are the new weights."""
    barriers = Barriers(module)
    for name, function, inputs in _models(module):
        if (lifted := f"{name}_transform_params") in module.functions:
            raise CompileError(f"the module has a function `{lifted}` already", module.functions[lifted].span)
        module = module.with_functions(dict(zip((lifted, name), _split(function, inputs, barriers), strict=True)))
    return module


def _split(function: Function, inputs: int, barriers: Barriers) -> tuple[Function, Function]:
    free, weights = FreeVariables(), function.params[inputs:]
    known, symbols = dict.fromkeys(weights), set(standing_alone(each.type for each in weights))
    shared = symbols.intersection(standing_alone(each.type for each in function.params[:inputs]))
    early, late, may_be_changed = list[Binding](), list[Binding](), False
    for binding in function.body.bindings:
        may_be_changed |= barriers.is_barrier(binding)
        is_early = (reads := free.of(binding.value)) and all(each in known for each in reads)
        if (
            is_early
            and not may_be_changed
            and shared.issuperset(symbols_used([binding]))
            and not symbols_defined(binding.value)
        ):
            known[binding.var] = None
            early.append(binding)
        else:
            late.append(binding)
    body = replace(function.body, bindings=pvector(late))
    needed = set(free.of(body))
    passed = [var for var in known if var in needed or (var in weights and not shared.issuperset(var.type.symbols))]
    result = Tuple(pvector(passed), span=function.span)
    type = TupleType(tuple(var.type for var in passed))
    transform = Function(weights, Block(pvector(early), result), type, attrs=pmap({INPUTS: 0}), span=function.span)
    model = replace(function, params=function.params[:inputs].extend(passed), body=body)
    return with_own_symbols(_bundled(transform, 0, "params")), with_sound_dataflow(model)


def with_parameter_types(module: Module, type_for: Callable[[Var], Type | None]) -> Module:
    """The types that followed from the old ones are derived again."""

    def retyped(function: Function) -> Function:
        new = {param: replace(param, type=type) for param in function.params if (type := type_for(param))}
        bindings = [each for each in nodes_in(function, Binding) if not isinstance(each.value, Function)]
        derived = [each.var for each in bindings if derived_type(each.value, module) is each.var.type]
        untyped = with_variables(function, new | {var: replace(var, type=Hole()) for var in derived})
        return Normalizer(module).function(replace(untyped, result_type=Hole())) if new else function

    return module.map_functions(retyped)
