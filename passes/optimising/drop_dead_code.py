"""Remove the bindings that nothing reads and that can neither fail nor have an effect."""

from __future__ import annotations

from ...ir.module import Module
from ..machinery.effects import Effects
from ..machinery.forms import CHECKED, compiler_pass
from ..machinery.liveness import without_dead_bindings


@compiler_pass(needs=CHECKED)
def drop_dead_code(module: Module) -> Module:
    must_stay = Effects(module).is_observable
    return module.map_functions(lambda function: without_dead_bindings(function, must_stay))
