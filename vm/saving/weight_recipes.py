"""Write down how to make a program's constants from the model's files, and make them again.

Only the cache holds these recipes. A `.bvm` file has no way to name a function.
"""

from __future__ import annotations

import importlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import bytes_of
from ...base.ordering import finishing_order
from ...ir.dtypes import is_available
from ...ir.provenance import PACKAGE, Place, Source, derived, described, leaves, map_leaves


class _Step(NamedTuple):
    """A file or a call in plain values. In `operands` a place is a dict, whose source is a key and a part."""

    key: bytes
    module: str  # within the package. It is empty for a file
    function: str
    operands: tuple[Any, ...]


def recipes_of(arrays: Sequence[np.ndarray]) -> tuple[list[Any], list[Any]]:
    """The steps, and the arrays as operands. It raises `UnknownProvenanceError` rather than give a weight itself."""
    wanted = list(map(described, arrays))
    # The largest are made first, when their operands meet the fewest others in memory.
    order = finishing_order(sorted(_sources_in(wanted), key=lambda source: -source.size), _needed_by, set())
    return list({source.key: tuple(_step(source)) for source in order}.values()), map_leaves(wanted, _plain)


def _step(source: Source) -> _Step:
    module, name = (source.make.__module__, source.make.__name__) if source.make else ("", "")
    return _Step(source.key, module.removeprefix(PACKAGE), name, map_leaves(source.operands, _plain))


def _plain(leaf: Any) -> Any:
    return leaf._asdict() | {"source": (leaf.source.key, leaf.source.part)} if isinstance(leaf, Place) else leaf


def _sources_in(operands: Any) -> list[Source]:
    return [leaf.source for leaf in leaves(operands) if isinstance(leaf, Place)]


def _needed_by(source: Source) -> list[Source]:
    return _sources_in(source.operands)


def made_again(recipes: tuple[list[Any], list[Any]], files: Mapping[bytes, np.ndarray]) -> list[np.ndarray]:
    """`files` gives the content for a digest. What a step makes is dropped after its last use."""
    steps, wanted = [_Step(*step) for step in recipes[0]], recipes[1]
    operands = leaves([wanted, *[step.operands for step in steps]])
    uses = Counter(leaf["source"][0] for leaf in operands if isinstance(leaf, dict))
    made: dict[bytes, Any] = {}

    def operand(leaf: Any) -> Any:
        if not isinstance(leaf, dict):
            return leaf
        key, part = leaf["source"]
        uses[key] -= 1
        result = made[key] if uses[key] else made.pop(key)
        return _viewed(result if part is None else result[part], Place(**leaf))

    for key, module, function, given in steps:
        made[key] = derived(_named(module, function), *map_leaves(given, operand)) if module else files[key]
    return map_leaves(wanted, operand)


def _viewed(whole: np.ndarray, place: Place) -> np.ndarray:
    """The array itself if that is meant, since `derived` shares it only while it lives."""
    is_available(place.dtype)  # NumPy then knows it
    if place[1:] == (0, whole.dtype.name, whole.shape, whole.strides):
        return whole
    return np.ndarray(place.shape, place.dtype, bytes_of(whole), place.offset, place.strides)


def _named(module: str, function: str) -> Any:
    return getattr(importlib.import_module(PACKAGE + module), function)
