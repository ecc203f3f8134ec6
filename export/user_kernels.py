"""Write into users' kernels what they mean here and not in TVM: zeros to start from, checks, and loops in order."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ..ir import loops
from ..ir.expr import CallKernel
from ..ir.loops import Body, Buffer, Statement, walk
from ..ir.module import Module
from ..ir.scalar import Local
from ..ir.traversal import map_children
from ..ir.user_kernel import UserKernel, standing_alone
from ..kernels.independence import has_independent_rounds
from ..kernels.prim_funcs.safety import made_safe
from ..passes.machinery.module_builder import ModuleBuilder
from ..passes.type_rules.kernel_calls import argument_types
from .kernel_guards import guarded
from .kernel_storage import late_buffers, with_late_buffers_in_place, with_zeroing


def guard_user_kernels(module: Module) -> Module:
    """Which parameters are new outputs is up to the call, so a kernel that is called in two ways gets a copy."""
    members = ModuleBuilder(module)
    names: dict[tuple[str, range], str] = {}

    def visit(node: Any) -> Any:
        if not isinstance(node, CallKernel) or node.kernel not in module.kernels:
            return map_children(node, visit)
        given = len(argument_types(node, module))
        if (key := (node.kernel, range(given, given + node.inplace.count(-1)))) not in names:
            names[key] = members.free_name(node.kernel) if node.kernel in names.values() else node.kernel
            members.update(names[key], _guarded_kernel(module.kernels[node.kernel], key[1]))
        return replace(node, kernel=names[key])

    functions = {name: visit(function) for name, function in module.sorted_functions()} if module.kernels else {}
    return members.module.with_functions(functions)


def _guarded_kernel(kernel: UserKernel, outputs: range) -> UserKernel:
    buffers = {at: param for at, param in enumerate(kernel.params) if isinstance(param, Buffer)}
    openings = [
        loops.Allocate(b, 0, is_zeroed=True) if at in outputs else loops.View(b, b) for at, b in buffers.items()
    ]
    sizes = [standing_alone(size) for buffer in buffers.values() for size in buffer.shape]
    safe = made_safe((*openings, *kernel.body), [size for size in sizes if size is not None])
    body = guarded(
        kernel.params, with_zeroing(_without_checks_of_parameters(safe, kernel), kernel.params), is_users=True
    )
    if kernel.written.issubset(outputs) and not late_buffers(body):
        hinted = {
            each.counter for each in walk(*kernel.body) if isinstance(each, loops.For) and each.kind == "parallel"
        }
        body = tuple([_parallel_if_safe(statement, hinted) for statement in body])
    return replace(kernel, body=with_late_buffers_in_place(body, kernel.span))


def _without_checks_of_parameters(body: Body, kernel: UserKernel) -> Body:
    """The caller has allocated those."""
    opened = [at for at, each in enumerate(body) if getattr(each, "buffer", None) in kernel.params]
    end = max([at for at in opened if not isinstance(body[at], loops.Store)], default=0)
    return tuple([each for at, each in enumerate(body) if at > end or not isinstance(each, loops.Check | loops.View)])


def _parallel_if_safe(statement: Statement, hinted: set[Local]) -> Statement:
    """TVM may overlook a check that fails in a parallel loop."""
    if isinstance(statement, loops.For) and statement.counter in hinted:
        may_fail = any(isinstance(each, loops.Check) for each in walk(statement))
        if not may_fail and has_independent_rounds(statement):
            return replace(statement, kind="parallel")
    return loops.with_bodies(statement, lambda body: tuple([_parallel_if_safe(each, hinted) for each in body]))
