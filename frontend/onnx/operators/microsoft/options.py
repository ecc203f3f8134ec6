"""Refuse the inputs, attributes and outputs that a converter takes only to name them."""

from __future__ import annotations

from ....writing.tensors import Tensor
from ...graphs import MalformedError


def require_unset(**options: Tensor | float | None) -> None:
    """Exporters write out a 0 for what they do not use."""
    for name, value in options.items():
        if isinstance(value, Tensor) or value:
            raise MalformedError(f"`{name}` is not supported")
