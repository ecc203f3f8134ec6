"""What is differentiated in the place of a user's function, and the walks over a value that gradients need."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..functions.gradients import as_loss, as_pair, stopped_number, with_keywords
from ..functions.objects import fields_with, holds_fields, with_fields
from ..functions.sequences import is_fixed
from ..table import implements, outlined


@implements((object, "loss"))
def _loss(function: Any, request: Any, names: Any, keywords: Any, *args: Any) -> Any:
    if request.takes_weights:
        return _weighted(function(*args[1:]), args[0]), None
    result = with_keywords(function, names, keywords)(*args)
    loss, aux = as_pair(result) if request.has_aux else (result, None)
    return as_loss(loss), aux


@outlined
def _weighted(result: Any, weights: Any) -> Any:
    if weights is None:
        return 0.0
    if isinstance(result, dict):
        return _weighted(list(result.values()), list(weights.values()))
    if holds_fields(result):
        return _weighted(fields_with(result), fields_with(weights))
    if not isinstance(result, (tuple, list)):
        return float(np.sum(result * weights))
    total = 0.0
    for ours, theirs in zip(result, weights):  # noqa: B905
        total += _weighted(ours, theirs)
    return total


def _rebuilt(value: Any, change: Any) -> Any:
    """With `change` applied to each part."""
    if holds_fields(value):
        return value if callable(value) else with_fields(value, change)
    if isinstance(value, dict):
        return {key: change(item) for key, item in value.items()}
    if isinstance(value, tuple) and is_fixed(value):
        return tuple(map(change, value))
    if isinstance(value, (list, tuple)):
        items = [change(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


@outlined
def stopped(value: Any) -> Any:
    return stopped_number(value) if isinstance(value, (float, np.floating, np.ndarray)) else _rebuilt(value, stopped)


@implements((object, "renewed"))
@outlined
def _renewed(value: Any) -> Any:
    return _rebuilt(value, _renewed)
