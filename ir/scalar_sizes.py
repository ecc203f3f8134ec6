"""Read the integers of the loop IR as symbolic sizes."""

from __future__ import annotations

from collections.abc import Collection
from typing import ClassVar

from .dtypes import INDEX, INTEGERS
from .loops import Divisor
from .scalar import Choice, Const, Primitive, Scalar
from .symbolic import COMBINATIONS, Size, SizeTooLargeError, combine


class SizeReader:
    """Gives None for what it cannot read. A subclass narrows what is read, and says what a variable stands for."""

    dtypes: ClassVar[Collection[str]] = (*INTEGERS, "bool")
    operations: ClassVar[Collection[str]] = COMBINATIONS

    def __init__(self) -> None:
        self.known: dict[Scalar, Size | None] = {}

    def size(self, scalar: Scalar | int) -> Size | None:
        if isinstance(scalar, int):
            return scalar
        if scalar not in self.known:
            size = self._read(scalar) if scalar.dtype in self.dtypes else None
            self.known[scalar] = size if size is not None and self.admits(size, scalar.dtype) else None
        return self.known[scalar]

    def unknown(self, scalar: Scalar) -> Size | None:
        """For a variable that is not `known`, a load, or another operation."""
        return None

    def admits(self, size: Size, dtype: str) -> bool:
        return True

    def _read(self, scalar: Scalar) -> Size | None:
        match scalar:
            case Const(value):
                return int(value)
            case Divisor(value):
                return self.size(value)
            case Primitive("cast", (value,), dtype) if dtype == INDEX:
                return self.size(value)
            case Choice(condition, then, otherwise):
                return self._combined("select", (condition, then, otherwise))
            case Primitive(name, args):
                return self._combined(name, args)
        return self.unknown(scalar)

    def _combined(self, name: str, args: Collection[Scalar]) -> Size | None:
        if name not in self.operations:
            return None
        sizes = [size for size in map(self.size, args) if size is not None]
        try:
            return combine(name, *sizes) if len(sizes) == len(args) else None
        except SizeTooLargeError:
            return None
