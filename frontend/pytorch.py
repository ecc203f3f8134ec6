"""Have PyTorch write a model as ONNX, which the reader then takes."""

from __future__ import annotations

import importlib
import importlib.util
import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..ir.errors import CompileError

_OPSET = 20  # the last that the exporter of TorchScript writes


def _package(name: str) -> Any:
    if not importlib.util.find_spec(name):
        raise CompileError(f"importing this PyTorch model needs the package `{name}`", help=f"pip install {name}")
    return importlib.import_module(name)


@contextmanager
def _exporting() -> Iterator[None]:
    """The exporter's notices are about a step that the user did not ask for."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (RuntimeError, ValueError, TypeError) as fault:
        lines = str(fault.__cause__ or fault).strip().split("\n")
        cause = lines[-1] if "TorchScript interpreter" in lines[0] else lines[0]  # there a traceback comes first
        raise CompileError(f"PyTorch cannot export the model to ONNX: {cause}") from fault
    finally:
        logger.setLevel(level)


def traced_dtypes(script: Any) -> list[str | None]:
    """For each input of a TorchScript module or function, the dtype that its graph records."""
    torch = _package("torch")
    if not isinstance(script, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        advice = "make one with torch.jit.trace or torch.jit.script"
        raise CompileError(f"expected a TorchScript module, but got a {type(script).__name__}", help=advice)
    graph = script.graph  # the inputs do not keep it alive
    inputs = list(graph.inputs())[isinstance(script, torch.jit.ScriptModule) :]
    for value in inputs:
        if value.type().kind() != "TensorType":
            raise CompileError(f"the input `{value.debugName()}` is a {value.type()}, and only tensors are supported")
    return [value.type().dtype() and dtype_name(value.type().dtype()) for value in inputs]


def dtype_name(dtype: Any) -> str:
    """NumPy's name for one of PyTorch's dtypes, or for one of its names, such as "float" or "long"."""
    torch = _package("torch")
    if not isinstance(found := getattr(torch, str(dtype).removeprefix("torch."), None), torch.dtype):
        raise CompileError(f"`{dtype}` is not a dtype of PyTorch")
    return str(found).removeprefix("torch.")


def onnx_of_script(script: Any, inputs: Mapping[str, tuple[Any, str]]) -> Any:
    """`inputs` gives each a name, a shape and a dtype. The weights keep their names, and none are merged."""
    try:
        written = _exported_script(script, inputs, 1)
    except CompileError:  # ones suit counts and divisors, but only zeros are sure to be indices
        written = _exported_script(script, inputs, 0)
    return _with_inputs(_package("onnx").ModelProto.FromString(written), inputs)


def _exported_script(script: Any, inputs: Mapping[str, tuple[Any, str]], fill: int) -> bytes:
    """The exporter runs the model once, here on inputs that are `fill` throughout."""
    torch, file = _package("torch"), io.BytesIO()
    with _exporting():
        examples = tuple(torch.full(shape, fill, dtype=getattr(torch, dtype)) for shape, dtype in inputs.values())
        options = {"opset_version": _OPSET, "do_constant_folding": False, "keep_initializers_as_inputs": True}
        torch.onnx.export(script, examples, file, input_names=list(inputs), dynamo=False, **options)
    return file.getvalue()


def _with_inputs(model: Any, inputs: Mapping[str, tuple[Any, str]]) -> Any:
    """The exporter drops an input that is not read."""
    helper, written = _package("onnx").helper, [value.name for value in model.graph.input]
    for position, (name, (shape, dtype)) in enumerate(inputs.items()):
        if name not in written:
            code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            model.graph.input.insert(position, helper.make_tensor_value_info(name, code, shape))
    return model


def onnx_of_program(program: Any) -> Any:
    """Of an `ExportedProgram`. It is not optimised, so that the weights stay as they are."""
    torch = _package("torch")
    if not isinstance(program, torch.export.ExportedProgram):
        advice = "make one with torch.export.export"
        raise CompileError(f"expected an ExportedProgram, but got a {type(program).__name__}", help=advice)
    _package("onnxscript")
    with _exporting():
        return torch.onnx.export(program, dynamo=True, opset_version=_OPSET, optimize=False, verbose=False).model_proto


def parameters_of(program: Any) -> dict[str, np.ndarray]:
    """Under the names that its export gives them."""
    with _exporting():
        return {name: tensor.numpy(force=True).copy() for name, tensor in program.named_parameters()}
