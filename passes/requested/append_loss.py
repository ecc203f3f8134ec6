"""Join a Relax model and its loss in one function, so that the loss can be differentiated."""

from __future__ import annotations

from dataclasses import replace

from pyrsistent import pvector

from ...base.errors import CompileError, counted
from ...ir.expr import Binding, Call, Function, Global, Tuple, Var
from ...ir.module import Module
from ...ir.relations import symbol_values, with_values
from ...ir.types import TensorType
from ..gradients.adjoints import as_one_block
from ..machinery.dedup import with_own_symbols
from ..machinery.inlining import inlined_with_checks


def append_loss(module: Module, name: str, loss: Function, output_count: int, new_name: str) -> Module:
    """The loss takes the model's first outputs. The new function also takes its targets, and gives the others."""
    module.require_relax_function(name)
    model, loss = with_own_symbols(module.functions[name]), with_own_symbols(loss)
    outputs = list(model.body.result.fields) if isinstance(model.body.result, Tuple) else [model.body.result]
    if not 0 <= output_count <= min(len(outputs), len(loss.params)):
        have = f"`{name}` has {counted(len(outputs), 'output')} and the loss {counted(len(loss.params), 'parameter')}"
        raise CompileError(f"the loss cannot take {counted(output_count, 'output')}: {have}", model.span)
    if not isinstance(loss.result_type, TensorType) or loss.result_type.shape != ():
        raise CompileError(f"a loss must give a scalar, not {loss.result_type}", loss.span)
    fed, others = outputs[:output_count], outputs[output_count:]
    found = symbol_values(loss.type.params[:output_count], [module.type_of(each) for each in fed])
    sizes = {symbol: size for symbol, size in found.items() if size is not None}
    targets = [replace(param, type=with_values(param.type, sizes)) for param in loss.params[output_count:]]
    call = Call(Global(new_name), pvector([*fed, *targets]), span=loss.span)
    site = Binding(Var("loss", loss.result_type, span=loss.span), call, span=loss.span)
    result = Tuple(pvector([site.var, *others])) if others else site.var
    body = as_one_block([*model.body.bindings, *inlined_with_checks(loss, site, call, module)], result, module)
    joined = replace(model, params=model.params.extend(targets), body=body, result_type=module.type_of(result))
    return module.with_functions({new_name: replace(joined, is_pure=model.is_pure and loss.is_pure)})
