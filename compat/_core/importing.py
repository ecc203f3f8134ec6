"""What the importers of both languages do with TVM's arguments."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...frontend.files import require_onnx
from ...ir.symbolic import Symbol
from .objects import refused, unwrapped

MODEL = "<model>"  # what errors call it


def require_torch() -> None:
    if not importlib.util.find_spec("torch"):
        raise refused("importing a PyTorch model needs the package `torch`", "pip install torch")


def require_onnx_model(model: Any) -> None:
    require_onnx()
    from onnx import ModelProto

    if not isinstance(model, ModelProto):
        raise refused(f"expected an ONNX model, but got a {type(model).__name__}", "read one with onnx.load(path)")


def shapes_in(given: Any, keyword: str) -> dict[str, Any]:
    if not isinstance(given or {}, Mapping):
        raise refused(f"`{keyword}` must be a dict from the names of inputs to their shapes")
    return {name: _sizes(shape) for name, shape in (given or {}).items()}


def _sizes(shape: Any) -> Any:
    if not isinstance(sizes := unwrapped(shape.tolist() if isinstance(shape, np.ndarray) else shape), list | tuple):
        return sizes
    return [size.name if isinstance(size, Symbol) else size for size in sizes]


def dtypes_in(given: Any, inputs: list[str]) -> dict[str, str]:
    """As in TVM, one dtype for all yields to those that the model declares, and a name of no input is ignored."""
    listed = given.items() if isinstance(given, Mapping) else ()
    return {name: getattr(dtype, "__name__", str(dtype)) for name, dtype in listed if name in inputs}


def refuse_options(**options: Any) -> None:
    for name, value in options.items():
        if value:
            raise refused(f"`{name}` is not supported")


def converters_in(given: Any) -> Mapping[Any, Callable[..., Any]]:
    if not isinstance(converters := given or {}, Mapping) or not all(map(callable, converters.values())):
        raise refused("`custom_convert_map` must be a dict from the names of operators to functions")
    return converters
