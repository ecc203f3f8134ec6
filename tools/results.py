"""Save a result as a NumPy archive."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from ..ir.errors import ExecutionError
from ..vm.tensor_arguments import described
from ..vm.values import Shape


def save_result(result: Any, path: Path) -> None:
    """A tensor is stored as `result`, and the fields of a tuple as `result.0`, `result.1` and so on."""
    tensors, waiting = {}, [("result", result)]
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, Shape | int | float):
            tensors[name] = np.array(value, "int64" if isinstance(value, Shape) else None)
        elif isinstance(value, tuple):
            waiting += reversed([(f"{name}.{index}", field) for index, field in enumerate(value)])
        elif isinstance(value, np.ndarray):
            tensors[name] = value
        else:
            raise ExecutionError(f"--output stores tensors and tuples of them, but {name} is {described(value)}")
    partial = path.parent / f".{path.name}.{os.getpid()}.partial"
    try:
        try:
            with partial.open("wb") as file:
                np.savez(file, **tensors)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise ExecutionError(f"cannot write {path}: {error.strerror}") from None
