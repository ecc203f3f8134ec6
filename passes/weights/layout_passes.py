"""The passes that change the order in which weights and images lie in memory.

Their work loads most families of operators, so it is imported only for a module that has weights.
"""

from __future__ import annotations

from ...ir.dtypes import BYTES
from ...ir.expr import Apply, Constant
from ...ir.module import Module
from ..machinery.forms import LOWERED, compiler_pass
from ..machinery.rewriting import applies


def _reads_narrow_constant(apply: Apply) -> bool:
    constants = [arg.type for arg in apply.args[:2] if isinstance(arg, Constant)]
    return any(type.shape and BYTES[type.dtype] <= 2 and type.dtype != "bool" for type in constants)


@compiler_pass(needs=LOWERED)
def delay_widening(module: Module) -> Module:
    if not applies(module, _reads_narrow_constant):
        return module
    from .widening import with_widening_delayed

    return with_widening_delayed(module)


@compiler_pass(needs=LOWERED)
def pack_narrow_weights(module: Module) -> Module:
    if not applies(module, _reads_narrow_constant):
        return module
    from .narrow_products import with_narrow_products

    return with_narrow_products(module)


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
