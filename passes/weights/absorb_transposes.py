"""Let a product read a transposed matrix where it lies. Relax writes every linear layer with such a transpose."""

from __future__ import annotations

from ...ir.expr import Expr
from ...ir.module import Module
from ..graph_patterns import op, wildcard
from ..machinery.forms import LOWERED, compiler_pass
from ..machinery.rewriting import Rule, Site, rewritten

_DATA, _MATRIX = wildcard(), wildcard()
_TRANSPOSED = op("permute_dims")(_MATRIX)
_OF_RELAX = op("matmul")(_DATA, _TRANSPOSED)
_OF_RELAY = op("relay.nn.dense", "relay.nn.matmul")(_DATA, _TRANSPOSED)


@compiler_pass(needs=LOWERED)
def absorb_transposes(module: Module) -> Module:
    return rewritten(module, [Rule(_OF_RELAX | _OF_RELAY, _absorbed)])


def _absorbed(site: Site) -> Expr | None:
    product, operands = site.operator(_OF_RELAX if _OF_RELAX in site else _OF_RELAY), (site[_DATA], site[_MATRIX])
    (data, matrix), (transposes_data, transposes_weight) = map(site.tensor, operands), product.transposes
    if len(matrix.shape) != 2 or (site.operator(_TRANSPOSED).axes or (1, 0))[0] % 2 == 0:
        return None
    if not all(isinstance(size, int) for size in (*matrix.shape, data.shape[-1 - transposes_data])):
        return None  # the message of a fault would show the other shape
    if _OF_RELAX in site:
        return site.call("linear", *operands, out_dtype=product.out_dtype)
    shared = {"units": product.units, "out_dtype": product.out_dtype, "transpose_a": transposes_data}
    return site.call("relay.nn.matmul", *operands, **shared, transpose_b=not transposes_weight)
