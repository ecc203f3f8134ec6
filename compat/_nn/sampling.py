"""Draw tokens from rows of probabilities, with uniform numbers that the caller gives."""

from __future__ import annotations

from typing import Any

from .operators import operator
from .tensors import R, Tensor, emitted


def _rows(prob: Tensor, uniform_sample: Tensor, sample_indices: Tensor | None) -> Any:
    """The row that each sample is drawn from. Unless those are given, there is one sample for each row."""
    if sample_indices is not None:
        return sample_indices
    count = prob.shape[0]
    return R.reshape(R.arange(0, count, 1, "int64"), uniform_sample.shape)


def _count(condition: Any) -> Any:
    return R.sum(R.astype(condition, "int64"), 1, True)


def _last_kept(totals: Tensor, top_p: Tensor, top_k: Tensor) -> Tensor:
    """In each row of running totals, the position of the last token that neither limit leaves out."""
    length = totals.shape[1]
    is_next_kept = R.logical_and(R.less(totals, top_p), R.less(R.arange(1, length + 1, 1, top_k.dtype), top_k))
    return emitted(R.minimum(_count(is_next_kept), R.full([], length - 1, "int64")), "last_kept")


@operator
def multinomial_from_uniform(
    prob: Tensor,
    uniform_sample: Tensor,
    sample_indices: Tensor | None = None,
    dtype: str = "int64",
    name: str = "multinomial_from_uniform",
) -> Tensor:
    rows = _rows(prob, uniform_sample, sample_indices)
    return emitted(R.multinomial_from_uniform(prob, uniform_sample, rows, dtype), name)


@operator
def sample_top_p_top_k_from_sorted_prob(
    sorted_prob: Tensor,
    sorted_index: Tensor,
    top_p: Tensor,
    top_k: Tensor,
    uniform_sample: Tensor,
    sample_indices: Tensor | None = None,
) -> Tensor:
    rows = emitted(R.reshape(_rows(sorted_prob, uniform_sample, sample_indices), uniform_sample.shape[:1]), "rows")
    totals = emitted(R.cumsum(sorted_prob, 1), "totals")
    last = _last_kept(totals, top_p, top_k)
    shares = R.divide(totals, R.gather_elements(totals, last, 1))
    position = R.minimum(_count(R.less_equal(R.take(shares, rows, 0), uniform_sample)), R.take(last, rows, 0))
    return emitted(R.gather_elements(R.take(sorted_index, rows, 0), position, 1), "sample")


@operator
def renormalize_top_p_top_k_prob(prob: Tensor, sorted_prob: Tensor, top_p: Tensor, top_k: Tensor) -> Tensor:
    """A token that is as likely as the last that is kept stays too."""
    last = _last_kept(emitted(R.cumsum(sorted_prob, 1), "totals"), top_p, top_k)
    is_kept = R.greater_equal(prob, R.gather_elements(sorted_prob, last, 1))
    kept = emitted(R.where(is_kept, prob, R.const(0, prob.dtype)), "kept")
    return emitted(R.divide(kept, R.sum(kept, 1, True)), "renormalized")
