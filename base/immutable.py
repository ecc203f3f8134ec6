"""Declare the classes of which programs are made."""

from __future__ import annotations

from dataclasses import field
from typing import TypeVar, dataclass_transform

from .classes import dataclass

_T = TypeVar("_T")


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def immutable(declared: type[_T]) -> type[_T]:
    """Its objects compare by identity. A generated `==`, hash or `repr` would recurse."""
    is_root = declared.__base__ is object
    return dataclass(frozen=True, slots=True, eq=False, repr=False, weakref_slot=is_root)(declared)
