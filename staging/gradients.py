"""The gradient of whatever a user can call: a Python function, a function of a module, or a module."""

from __future__ import annotations

from typing import Any

from ..api import Module, checked, unwrap
from ..base.errors import CompileError
from ..ir import module as ir
from ..ir.traversal import used_by
from ..passes.gradients.requests import Request, gradient_module
from ..passes.lowering.specialise import specialise
from ..passes.pipeline import run_passes, verification_is_on
from ..passes.requested.relax_to_relay import relax_to_relay
from ..vm.executable import EXECUTORS, Executable
from ..vm.executors.executor import Entry, find_function, own_functions
from .derivatives import Derivative
from .jitted import Jitted


def differentiated(function: Any, request: Request) -> Any:
    if isinstance(function, Module):
        return _of_module(unwrap(function), "main", request)
    if isinstance(function, Entry):
        executor = function.executor
        if (whole := function.whole_module()) is None:
            raise CompileError("a saved executable has no gradient", help="save the gradient of the module instead")
        kind = next(name for name, each in EXECUTORS.items() if type(executor) is each)
        module = unwrap(_of_module(whole, function.name, request))
        return Executable(module, kind, verification_is_on())[function.name]
    if not callable(function):
        raise TypeError(f"a gradient is that of a function or a module, not of a {type(function).__name__}")
    return Jitted(Derivative(function, request), function.executor if isinstance(function, Jitted) else "vm")


def _of_module(module: ir.Module, name: str, request: Request) -> Module:
    find_function(own_functions(module), name)
    if module.is_relax:
        module = relax_to_relay(used_by([name], run_passes(used_by([name], module), [specialise])))
    return checked(gradient_module(module, name, request), None, name)
