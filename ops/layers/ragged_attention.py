"""Attention within each of several sequences that lie end to end."""

from __future__ import annotations

import itertools
from typing import Any, Literal

import numpy as np

from ...ir.loop_builder import Operand, Stored, TensorSpec, let, loop, require
from ...ir.operator import Operator
from ...ir.scalar import Dim, equal
from ..backward import clear
from ..indices import as_index, require_indices
from ..registry import operator
from ..rules import Array, common_shape, replaced, require_rank
from ..starts import require_rising, rising
from ..views import View
from .attention import Attention


def _sequence(x: Operand, starts: Operand, number: Dim) -> View:
    first = as_index(starts[number])
    length = let(as_index(starts[number + 1]) - first)
    return View(x, replaced(x.shape, 1, length), lambda at: replaced(at, 1, at[1] + first))


@operator(
    relax="nn.attention_var_len(queries, keys, values, seqstart_q, max_seqlen_q, seqstart_k=None, max_seqlen_k=None, "
    "scale=None, causal_mask=None, window_size=None)"
)
class RaggedAttention(Operator):
    """`nn.attention` within each sequence of a batch of one. The starts end with the end of the last sequence.

    A query outside all sequences gives zeros. The greatest lengths are not read.
    """

    scale: float | None = None
    causal_mask: Literal["TopLeft", "BottomRight"] | None = None
    window_size: int | None = None

    @classmethod
    def complete_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {f"{name}_k": given[f"{name}_q"] for name in ("seqstart", "max_seqlen") if given[f"{name}_k"] is None}

    @property
    def _within_one(self) -> Attention:
        return Attention(**self.attributes)

    def infer(self, query: Operand, key: Operand, value: Operand, *extents: Operand) -> TensorSpec:
        result = self._within_one.infer(query, key, value)
        require(equal(query.shape[0], 1), "the sequences must lie in a batch of one, not of {}", query.shape[0])
        for starts in extents[::2]:
            require_indices(starts, "the starts")
            require_rank(starts, 1, "the starts")
        common_shape(extents[0].shape, extents[2].shape)
        return result

    def reference(
        self,
        query: Array,
        key: Array,
        value: Array,
        query_starts: Array,
        longest_query: Array,
        key_starts: Array,
        longest_key: Array,
    ) -> Array:
        starts = rising(query_starts, query.shape[1], "the starts"), rising(key_starts, key.shape[1], "the starts")
        cuts = [itertools.starmap(slice, itertools.pairwise(each)) for each in starts]
        result = np.zeros((*query.shape[:3], value.shape[3]), query.dtype)
        for queries, keys in zip(*cuts, strict=True) if result.size else ():
            result[:, queries] = self._within_one.reference(query[:, queries], key[:, keys], value[:, keys])
        return result

    def compute(self, out: Stored, query: Operand, key: Operand, value: Operand, *extents: Operand) -> None:
        query_starts, key_starts = extents[::2]
        require_rising(query_starts, query.shape[1], "the starts")
        require_rising(key_starts, key.shape[1], "the starts")
        clear(out)
        with loop(query_starts.size - 1) as number:
            by_query = [_sequence(x, query_starts, number) for x in (out, query)]
            self._within_one.compute(*by_query, *[_sequence(x, key_starts, number) for x in (key, value)])
