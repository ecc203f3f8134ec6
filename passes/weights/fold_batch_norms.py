"""Turn a batch norm with constant statistics into arithmetic, which fusion puts into the store of the operator before.

The weights of a convolution stay as they are. Scaling them would save no pass over memory, and round differently.
"""

from __future__ import annotations

import numpy as np
from pyrsistent import pvector

from ...ir.dtypes import NARROW_FLOATS
from ...ir.expr import Expr, Tuple, constant
from ...ir.module import Module
from ...ops.folding import derived
from ..graph_patterns import is_const, op, wildcard
from ..machinery.forms import LOWERED, compiler_pass
from ..machinery.rewriting import Rule, Site, rewritten
from ..optimising.fold_constants import propagate_constants

_X, _VECTORS = wildcard(), [is_const() for _ in range(4)]
_NORM = op("nn.batch_norm", "relay.nn.batch_norm")(_X, *_VECTORS)


@compiler_pass(needs=LOWERED)
def fold_batch_norms(module: Module) -> Module:
    folded = rewritten(module, [Rule(_NORM, _as_arithmetic)])
    return module if folded is module else propagate_constants(folded)


def _as_arithmetic(site: Site) -> Expr | None:
    norm, x, vectors = site.operator(_NORM), site[_X], [site.constant(each) for each in _VECTORS]
    type, (gamma, beta, mean, variance) = site.tensor(x), [vector.value for vector in vectors]
    if getattr(norm, "training", False) or site.root.var.type.parts[:1] != (type,):
        return None
    if type.dtype in NARROW_FLOATS or type.shape[norm.axis] != len(mean):
        return None  # 16 bits would be rounded after each step, and an unknown size is still to be checked
    factor = derived(_factor, gamma if norm.scale else 1, variance, norm.epsilon, type.dtype)
    steps = [("subtract", mean), ("multiply", factor), ("add", beta)]
    for name, vector in steps if norm.center else steps[:-1]:
        x = site.call(name, x, constant(norm.along_axis(vector, len(type.shape))))
    return Tuple(pvector([x, *vectors[2:]]), span=x.span)


def _factor(gamma: np.ndarray | int, variance: np.ndarray, epsilon: float, dtype: str) -> np.ndarray:
    with np.errstate(all="ignore"):
        return (gamma / np.sqrt(variance.astype("float64") + epsilon)).astype(dtype)
