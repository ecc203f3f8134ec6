"""Replace the formulas of `table.py` by their operators, while Relax's types still say which sizes are equal."""

from __future__ import annotations

from ...ir.module import Module
from ..machinery.forms import CHECKED, compiler_pass
from ..machinery.rewriting import rewritten
from .table import IDIOMS


@compiler_pass(needs=CHECKED)
def find_idioms(module: Module) -> Module:
    return rewritten(module, IDIOMS)
