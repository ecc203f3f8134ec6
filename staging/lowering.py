"""A translation as a module for the user, whose `@main` takes only the arguments."""

from __future__ import annotations

from typing import Any

from ..api import Module, checked
from ..base.errors import CompileError
from ..frontend.python.reader import Translation
from ..ir.expr import CallKernel
from ..ir.traversal import nodes_in
from ..vm.boundary.context import borrowed_context
from ..vm.boundary.crossing import Crossing
from ..vm.executors.executor import Executor
from .plans import FormPlans


def lowered(translation: Translation) -> Module:
    module, count = translation.module, len(translation.outsides)
    for call in nodes_in(module, CallKernel):
        raise CompileError("this kernel can be called from compiled code, but Relay has no text for it", call.span)
    names = [param.name for param in module.functions["main"].params][-count:] if count else []
    return checked(module, dict(zip(names, _globals_of(translation), strict=True)) or None, "main")


def _globals_of(translation: Translation) -> list[Any]:
    """As the values of a module."""
    values, executor = tuple([each.get() for each in translation.outsides]), Executor(translation.module, ["main"])
    plans, forms = FormPlans(executor.conventions), translation.arguments[len(translation.arguments) - len(values) :]
    with borrowed_context() as context:
        crossing = Crossing(executor, context, plans)
        crossing.send(plans.arguments(list(map(plans.inward, forms))), values, context.frame)
        return [crossing.receive(plans.of(form.type), context.frame + 8 * at) for at, form in enumerate(forms, 1)]
