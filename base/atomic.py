"""Write a file so that it is never seen in part."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from .errors import ExecutionError


def write_atomically(path: Path, write: Callable[[BinaryIO], object]) -> None:
    """Whatever happens, the path holds the old file or the whole new one. A link is followed, and stays."""
    try:
        if path.exists() and not path.is_file():  # renaming over a device or a pipe would remove it
            write(content := io.BytesIO())
            path.write_bytes(content.getvalue())
        else:
            _replace(Path(os.path.realpath(path)), write)
    except OSError as error:
        raise ExecutionError(f"cannot write {path}: {error.strerror}") from None


def _replace(path: Path, write: Callable[[BinaryIO], object]) -> None:
    partial = path.parent / f".{path.name}.{os.urandom(8).hex()}.partial"
    try:
        with partial.open("wb") as file:
            write(file)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
