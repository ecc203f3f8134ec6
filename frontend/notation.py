"""How a module's own language writes things. A printer is imported on first use, since a run seldom needs one."""

from __future__ import annotations

from ..ir.module import Module
from ..ir.operator import Operator
from ..ir.script_text import script_type
from ..ir.types import Type, type_text


class RelayNotation:
    suffix, local_mark, global_mark = ".rly", "%", "@"

    def module(self, module: Module) -> str:
        from .relay.printer import print_relay

        return print_relay(module)

    def signature(self, module: Module, name: str) -> str:
        from .relay.printer import print_signature

        return print_signature(module, name)

    def type(self, type: Type, budget: int) -> str:
        return type_text(type, budget=budget)

    def operator(self, operator: Operator) -> str:
        return operator.name


class RelaxNotation:
    suffix, local_mark, global_mark = ".py", "", ""

    def module(self, module: Module) -> str:
        from .relax.printer import print_relax

        return print_relax(module)

    def signature(self, module: Module, name: str) -> str:
        from .relax.printer import print_signature

        return print_signature(module, name)

    def type(self, type: Type, budget: int) -> str:
        return script_type(type)

    def operator(self, operator: Operator) -> str:
        return f"R.{operator.relax_name}"


def notation_of(module: Module) -> RelayNotation | RelaxNotation:
    return RelaxNotation() if module.is_relax else RelayNotation()


def module_text(module: Module) -> str:
    return notation_of(module).module(module)


def signature_text(module: Module, name: str) -> str:
    return notation_of(module).signature(module, name)
