"""A function for each of Relay's operators."""

from __future__ import annotations

from typing import Any

from ...ops.registry import RELAY_OPERATORS
from .._core.modules import Op
from .._core.namespaces import offer
from .expressions import Call


def _offer(path: str) -> None:
    def function(*args: Any, **attrs: Any) -> Any:
        return Call(Op.get(path), args, attrs)

    family, _, name = f".{path}".rpartition(".")
    offer(f"relay{family} relay.op{family}", **{name: function})


for _path in RELAY_OPERATORS:
    _offer(_path)
