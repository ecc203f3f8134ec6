"""Put the bodies of the functions that a user names in the places of their calls, within one Relax function."""

from __future__ import annotations

from collections.abc import Collection

from ...base.errors import CompileError
from ...ir.expr import Binding, Call, Function, global_called
from ...ir.module import Module
from ..machinery.inlining import inlined_with_checks, map_calls


def with_calls_inlined(function: Function, names: Collection[str], module: Module) -> Function:
    finished: dict[str, Function | None] = {}  # None while its own calls are being inlined

    def expand(site: Binding, call: Call) -> list[Binding] | None:
        if (name := global_called(call)) not in names:
            return None
        if name not in finished:
            finished[name] = None
            finished[name] = map_calls(module.functions[name], expand)
        if (callee := finished[name]) is None:
            raise CompileError(f"`{name}` calls itself, so it cannot be inlined", call.span)
        return inlined_with_checks(callee, site, call, module)

    return map_calls(function, expand)
