"""Save a result as a NumPy archive."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ..ir.atomic import write_atomically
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
    write_atomically(path, lambda file: np.savez(file, **tensors))
