"""Vectors that say where each of some parts starts, when the parts lie end to end."""

from __future__ import annotations

import numpy as np

from ..ir.loop_builder import Operand, Variable, loop, require
from ..ir.scalar import Dim
from .indices import as_index, index_array
from .rules import Array

_NOT_RISING = "{} must rise from 0 to at most {}, but number {} is {}"


def require_rising(vector: Operand, limit: Dim, role: str) -> None:
    """Neighbours may be equal, around an empty part."""
    before = Variable(0)
    with loop(vector.size) as at:
        start = as_index(vector[at])
        require((before.value <= start) & (start <= limit), _NOT_RISING, role, limit, at, start)
        before.value = start


def rising(vector: Array, limit: int, role: str) -> Array:
    """`require_rising` for a reference. Gives the vector as int64."""
    starts = index_array(vector)
    for at in np.flatnonzero((starts < np.append(0, starts[:-1])) | (starts > limit))[:1]:
        require(False, _NOT_RISING, role, limit, at, starts[at])
    return starts
