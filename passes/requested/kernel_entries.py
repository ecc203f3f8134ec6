"""Let Python call a user's kernel by itself."""

from __future__ import annotations

from dataclasses import replace

from pyrsistent import pmap, pvector

from ...ir.expr import CallKernel, Function, Tuple, Var
from ...ir.module import Module
from ...ir.types import UNIT
from ..machinery.builder import BlockBuilder


def with_kernel_entry(module: Module, name: str) -> Module:
    """The module with the one function `<name>.entry`, which passes its arguments on to the kernel."""
    kernel, out = module.kernels[name], BlockBuilder(module)
    typed = zip(kernel.param_names, kernel.param_types, strict=True)
    params = pvector([Var(param, type, span=kernel.span) for param, type in typed])
    result = out.emit(CallKernel(name, Tuple(pvector(params)), pvector(), pvector(), (), (), span=kernel.span), UNIT)
    entry = Function(params, out.finish(result, kernel.span), UNIT, is_pure=False, span=kernel.span)
    return replace(module, functions=pmap({f"{name}.entry": entry}))
