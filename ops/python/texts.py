"""The operators that Python itself runs: to write numbers as text, to print, and to raise an exception."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import numpy as np

from ...ir.loop_builder import Operand, OperatorError, TensorSpec, require
from ...ir.operator import Operator
from ...ir.scalar import Local
from ..registry import operator
from ..rules import Array

CHARACTER = "uint32"  # a string is a vector of its code points
TEXT_METHODS = {  # with the dtype that each gives
    **dict.fromkeys(("upper", "lower", "title", "capitalize", "strip", "lstrip", "rstrip", "replace"), CHARACTER),
    **dict.fromkeys(("isdigit", "isalpha", "isalnum", "isspace", "isupper", "islower", "isidentifier"), "bool"),
    **{"int": "int64", "float": "float64"},
}


def code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), CHARACTER)


def text_of(codes: Array) -> str:
    require(bool((codes <= sys.maxunicode).all()), "a string holds what is no character")
    return codes.tobytes().decode("utf-32-le", "surrogatepass")


@contextmanager
def _as_faults() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        raise OperatorError(f"{type(error).__name__}: {error}") from None


def _require_text(x: Operand) -> None:
    require((x.rank, x.dtype) == (1, CHARACTER), "a string must be a vector of {}", CHARACTER)


@operator(relay="py.format")
class Format(Operator):
    """The text of `x` in an f-string. It stands for a Python number, a NumPy scalar, an array or a string."""

    runs_in_python = True
    stands_for: Literal["number", "scalar", "array", "string"]
    conversion: Literal["", "s", "r", "a"] = ""

    def infer(self, x: Operand, spec: Operand) -> TensorSpec:
        _require_text(spec)
        if self.stands_for == "string":
            _require_text(x)
        require(x.rank == 0 or self.stands_for in ("array", "string"), "a number must have rank 0")
        return TensorSpec([Local()], CHARACTER)

    def reference(self, x: Array, spec: Array) -> Array:
        readers = {"number": np.ndarray.item, "scalar": lambda x: x[()], "array": np.array, "string": text_of}
        value = readers[self.stands_for](x)
        converted = {"s": str, "r": repr, "a": ascii}.get(self.conversion, lambda same: same)(value)
        with _as_faults():
            return code_points(format(converted, text_of(spec)))


@operator(relay="py.text")
class TextMethod(Operator):
    """A method of the first string, given the others, or else `int` or `float` of it."""

    runs_in_python = True
    method: Literal[tuple(TEXT_METHODS)]  # type: ignore[valid-type]

    def infer(self, texts: tuple[Operand, ...]) -> TensorSpec:
        require(len(texts) > 0, "a string is needed")
        for text in texts:
            _require_text(text)
        return TensorSpec([Local()] * (TEXT_METHODS[self.method] == CHARACTER), TEXT_METHODS[self.method])

    def reference(self, texts: tuple[Array, ...]) -> Array:
        function = {"int": int, "float": float}.get(self.method) or getattr(str, self.method)
        with _as_faults():
            result = function(*map(text_of, texts))
            return code_points(result) if isinstance(result, str) else np.array(result, TEXT_METHODS[self.method])


@operator(relay="py.print")
class Print(Operator):
    """Writes a string to `sys.stdout` or `sys.stderr`."""

    runs_in_python = True
    stream: Literal["stdout", "stderr"] = "stdout"
    flush: bool = False

    def infer(self, text: Operand) -> TensorSpec:
        _require_text(text)
        return TensorSpec((), "bool")

    def reference(self, text: Array) -> Array:
        print(text_of(text), end="", file=getattr(sys, self.stream), flush=self.flush)
        return np.array(True)


@operator(relay="py.raise")
class Raise(Operator):
    """Fails with a string as its message."""

    runs_in_python = True

    def infer(self, message: Operand) -> TensorSpec:
        _require_text(message)
        return TensorSpec((), "bool")

    def reference(self, message: Array) -> Array:
        raise OperatorError(text_of(message))
