"""Let a product read a transposed matrix where it lies. Relax writes every linear layer with such a transpose."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from pyrsistent import pvector

from ...ir.expr import Apply, Binding, Expr
from ...ir.module import Module
from ...ops.products.matrices import Dense, Linear, Matmul, NumpyMatmul
from ...ops.shapes.regrouping import Transpose
from ..machinery.builder import BlockBuilder
from ..machinery.forms import LOWERED, compiler_pass
from ..machinery.rewriting import applies, known_tensor_type, map_bindings


@compiler_pass(needs=LOWERED)
def absorb_transposes(module: Module) -> Module:
    if module.overwritten or not applies(module, lambda apply: isinstance(apply.operator, Transpose)):
        return module
    originals: dict[Expr, Expr] = {}

    def rewrite(binding: Binding, out: BlockBuilder) -> Expr | None:
        if not isinstance(apply := binding.value, Apply):
            return None
        if _transposes_a_matrix(apply, module):
            originals[binding.var] = apply.args[0]
        if type(apply.operator) not in (Dense, Matmul, NumpyMatmul) or apply.args[1] not in originals:
            return None
        return _absorbed(apply, originals[apply.args[1]], module)

    return map_bindings(module, rewrite)


def _transposes_a_matrix(apply: Apply, module: Module) -> bool:
    if not isinstance(apply.operator, Transpose) or not (type := known_tensor_type(apply.args[0], module)):
        return False
    is_static = all(isinstance(size, int) for size in type.shape)
    return is_static and len(type.shape) == 2 and (apply.operator.axes or (1, 0))[0] % 2 == 1


def _absorbed(apply: Any, original: Expr, module: Module) -> Apply | None:
    product, data = apply.operator, known_tensor_type(apply.args[0], module)
    transposes_data, transposes_weight = product.transposes
    if data is None or not isinstance(data.shape[-1 - transposes_data], int):
        return None  # the message of a fault would show the other shape
    if isinstance(product, NumpyMatmul):
        operator = Linear(out_dtype=product.out_dtype)
    else:
        shared = {"units": product.units, "out_dtype": product.out_dtype, "transpose_a": transposes_data}
        operator = Matmul(**shared, transpose_b=not transposes_weight)
    return replace(apply, operator=operator, args=pvector([apply.args[0], original]))
