"""A model's names as text. This needs no `onnx`, which a start from the cache does not import."""

from __future__ import annotations

from ...base.errors import printable

_MAX_NAME = 200


def text(name: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


def shown(name: str | bytes) -> str:
    return printable(text(name)[:_MAX_NAME])
