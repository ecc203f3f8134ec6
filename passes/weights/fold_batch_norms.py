"""Turn a batch norm with constant statistics into arithmetic, which fusion puts into the store of the operator before.

The weights of a convolution stay as they are. Scaling them would save no pass over memory, and round differently.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from pyrsistent import pvector

from ...ir.expr import Apply, Binding, Constant, Expr, Tuple, constant
from ...ir.module import Module
from ...ops.layers.normalization import BatchNorm
from ...ops.pointwise.arithmetic import Add, Multiply, Subtract
from ..machinery.builder import BlockBuilder
from ..machinery.forms import LOWERED, compiler_pass
from ..machinery.rewriting import applies, emit_like, known_tensor_type, map_bindings
from ..optimising.fold_constants import propagate_copies


@compiler_pass(needs=LOWERED)
def fold_batch_norms(module: Module) -> Module:
    if module.overwritten or not applies(module, _has_constant_statistics):
        return module
    return propagate_copies(map_bindings(module, _folded))


def _has_constant_statistics(apply: Apply) -> bool:
    is_inferring = isinstance(apply.operator, BatchNorm) and not getattr(apply.operator, "training", False)
    return is_inferring and all(isinstance(arg, Constant) for arg in apply.args[1:])


def _folded(binding: Binding, out: BlockBuilder) -> Expr | None:
    apply: Any = binding.value
    if not isinstance(apply, Apply) or not _has_constant_statistics(apply):
        return None
    norm: Any = apply.operator
    x, *vectors = apply.args
    gamma, beta, mean, variance = [vector.value for vector in vectors if isinstance(vector, Constant)]
    type = known_tensor_type(x, out.module)
    if type is None or type.dtype == "float16" or type.shape[norm.axis] != len(mean):
        return None  # float16 would be rounded after each step, and an unknown size is still to be checked
    if binding.var.type.parts[:1] != (type,):
        return None
    with np.errstate(all="ignore"):
        factor = (gamma if norm.scale else 1) / np.sqrt(variance.astype("float64") + norm.epsilon)
        steps = [(Subtract(), mean), (Multiply(), factor.astype(type.dtype)), (Add(), beta)]
    for operator, vector in steps if norm.center else steps[:-1]:
        x = emit_like(apply, operator, [x, constant(norm.along_axis(vector, len(type.shape)))], type, out)
    return Tuple(pvector([x, *vectors[2:]]), span=apply.span)
