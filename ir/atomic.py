"""Write a file so that it is never seen in part."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from .errors import ExecutionError


def write_atomically(path: Path, write: Callable[[BinaryIO], object]) -> None:
    """Whatever happens, the path holds the old file or the whole new one."""
    partial = path.parent / f".{path.name}.{os.urandom(8).hex()}.partial"
    try:
        try:
            with partial.open("wb") as file:
                write(file)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise ExecutionError(f"cannot write {path}: {error.strerror}") from None
