"""Arguments and results on the command line: `3`, `-1.5`, `[[1, 2], [3, 4]]`, `(1, True)`, `Cons(1, Nil)`."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Collection
from dataclasses import field
from pathlib import Path
from typing import Any

import numpy as np

from ..adt.value import ADT, nested_text
from ..base.classes import dataclass
from ..base.errors import ExecutionError, printable
from ..frontend.files import read_tensor
from ..ir.dtypes import EMULATED_FLOATS
from ..vm.values import Reference

_TOKEN = re.compile(
    r"""\s*(?:
      (?P<number>[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:inf(?:inity)?|nan)))(?:[fiu]\d*)?(?![\w.(])
    | (?P<opening>(?:[^\W\d][\w.]*\s*)?\(|\[)
    | (?P<name>[^\W\d][\w.]*)
    | (?P<other>.|$)
    )""",
    re.VERBOSE,
)
_TRUTH = {"True": True, "False": False, "true": True, "false": False}
_SUFFIX = re.compile(r"\.[A-Za-z]\w*$")
_ELIDED_ABOVE = 1000  # elements


@dataclass
class _Open:
    opening: str
    items: list[Any] = field(default_factory=list)
    has_comma: bool = False

    def closed(self) -> Any:
        if self.opening == "[":
            return self.items
        if self.opening != "(":
            return ADT(self.opening[:-1].strip(), self.items)
        return self.items[0] if len(self.items) == 1 and not self.has_comma else tuple(self.items)


def read_argument(text: str, constructors: Collection[str] = ()) -> Any:
    """Numbers stay Python numbers, and get their dtype from the parameter that they are given to.

    One of `constructors` may be called `Inf` or `NaN`, which is a number otherwise.
    """
    if _names_file(text):
        return read_tensor(Path(text))
    stack, wants_value = [_Open("")], True
    for token in _TOKEN.finditer(text):
        kind, top = str(token.lastgroup), stack[-1]
        if kind == "opening" and wants_value:
            stack.append(_Open(token[kind]))
        elif kind in ("number", "name") and wants_value:
            top.items.append(ADT(token[kind]) if token[kind] in constructors else _leaf(kind, token[kind]))
            wants_value = False
        elif token[kind] == "," and top.opening and not wants_value:
            top.has_comma = wants_value = True
        elif top.opening and token[kind] == ("]" if top.opening == "[" else ")"):
            stack[-2].items.append(stack.pop().closed())
            wants_value = False
        elif not token[kind] and not top.opening and not wants_value:
            break
        else:
            fault = (
                f"unexpected `{token[kind]}` at character {token.start(kind) + 1}"
                if token[kind]
                else "it ends too early"
            )
            advice = (
                "an argument is a .npy file or a literal such as 3, -1.5, [[1, 2], [3, 4]], (1, True) or Cons(1, Nil)"
            )
            raise ExecutionError(f"cannot read the argument `{text[:200]}`: {fault}", help=advice)
    return stack[0].items[0]


def _names_file(text: str) -> bool:
    """A literal may hold a dot too, as `List.Nil` does, so under any other suffix the file must exist."""
    is_path = text.lower().endswith((".npy", ".npz")) or "/" in text.partition("(")[0].partition("[")[0]
    return is_path or bool(_SUFFIX.search(text) and os.path.exists(text))


def _leaf(kind: str, text: str) -> Any:
    if kind == "name":
        return _TRUTH.get(text, ADT(text))
    return int(text) if text.lstrip("+-").isdigit() and len(text) < 400 else float(text)


def result_text(value: Any, elide: bool = False) -> str:
    """With `elide`, a large tensor shows only its corners. A reference shows its content, but not a further cell's."""

    def plain(leaf: Any) -> str:
        return _tensor_text(leaf, elide) if isinstance(leaf, np.ndarray) else printable(repr(leaf))

    def opened(leaf: Any) -> str:
        return f"ref({nested_text(leaf.value, plain, _brackets)})" if isinstance(leaf, Reference) else plain(leaf)

    return nested_text(value, opened, _brackets)


def _tensor_text(tensor: np.ndarray, elide: bool) -> str:
    if not tensor.size and math.prod(outer := tensor.shape[: tensor.shape.index(0)]) > _ELIDED_ABOVE:
        return "[" * len(outer) + "[]" + ", ...]" * len(outer)  # there may be 2^40 of them
    if elide and tensor.size > _ELIDED_ABOVE:
        return " ".join(np.array2string(tensor, separator=", ", threshold=0, formatter={"all": str}).split())
    if tensor.dtype.name in EMULATED_FLOATS:  # NumPy makes no text of these
        tensor = np.reshape([float(str(number)) for number in tensor.flat], tensor.shape)
    return str(tensor.astype(str).tolist()).replace("'", "")


def _brackets(data: ADT) -> tuple[str, str]:
    name = printable(data.constructor)
    return (f"{name}(", ")") if data.fields else (name, "")
