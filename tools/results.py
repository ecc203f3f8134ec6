"""Save a result in NumPy's formats."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import numpy as np

from ..base.atomic import write_atomically
from ..base.errors import ExecutionError
from ..vm.boundary.tensor_arguments import described
from ..vm.values import Shape

OTHER_FORMATS = (".csv", ".h5", ".json", ".mat", ".params", ".pb", ".pkl", ".pt", ".pth", ".safetensors", ".txt")


def save_result(result: Any, path: Path) -> None:
    """A `.npy` file holds one tensor. Any other name gets a `.npz` archive."""
    tensors = _named_tensors(result)
    if path.suffix.lower() != ".npy":
        return write_atomically(path, lambda file: np.savez(file, **tensors))
    if len(tensors) != 1:
        message = f"a .npy file holds one tensor, but the result has {len(tensors)}"
        raise ExecutionError(message, help=f"write `-o {path.with_suffix('.npz')}`")
    content = io.BytesIO()  # NumPy would seek in a file, which may be a pipe
    np.save(content, *tensors.values())
    write_atomically(path, lambda file: file.write(content.getbuffer()))


def _named_tensors(result: Any) -> dict[str, Any]:
    """A tensor is `result`, and the fields of a tuple are `result.0`, `result.1` and so on."""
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
    return tensors
