"""The passes that change the order in which weights and images lie in memory.

Their work loads most families of operators, so it is imported only for a module that has weights.
"""

from __future__ import annotations

from ...ir.expr import Constant
from ...ir.module import Module
from ..machinery.forms import LOWERED, compiler_pass
from ..machinery.rewriting import applies


@compiler_pass(needs=LOWERED)
def put_channels_last(module: Module) -> Module:
    if not applies(module, lambda apply: apply.operator.has_weight):
        return module
    from .channels_last import with_channels_last

    return with_channels_last(module)


@compiler_pass(needs=LOWERED)
def pack_weights(module: Module) -> Module:
    if not applies(module, lambda apply: apply.operator.has_weight and isinstance(apply.args[1], Constant)):
        return module
    from .packing import with_packed_weights

    return with_packed_weights(module)
