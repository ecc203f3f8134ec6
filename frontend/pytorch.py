"""Have PyTorch write a model as ONNX, which the reader then takes."""

from __future__ import annotations

import importlib
import importlib.util
import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..ir.errors import CompileError

_OPSET = 20  # the last that the exporter of TorchScript writes
WRAPPER_PREFIX = "wrapped_script."
Inputs = Mapping[str, tuple[Any, str]]  # the shape and the dtype for each name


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
    except Exception as fault:  # the exporters have no common class of errors
        lines = str(fault.__cause__ or fault).strip().split("\n")
        cause = lines[-1] if "TorchScript interpreter" in lines[0] else lines[0]  # there a traceback comes first
        raise CompileError(f"PyTorch cannot export the model to ONNX: {cause.partition('  [Caused by')[0]}") from fault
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


def onnx_of_script(script: Any, inputs: Inputs) -> Any:
    """The weights keep their names, perhaps after `WRAPPER_PREFIX`, and none are merged."""
    attempts = [
        lambda: _by_torchscript(script, inputs, fill=1),  # ones suit counts and divisors
        lambda: _by_torchscript(script, inputs, fill=0),  # only zeros are sure to be indices
        lambda: _by_torch_export(script, inputs),
    ]
    faults = []
    for attempt in attempts:
        try:
            return _with_inputs(attempt(), inputs)
        except CompileError as fault:
            faults.append(fault)
    advice = None if importlib.util.find_spec("onnxscript") else "pip install onnxscript, for PyTorch's other exporter"
    raise CompileError(faults[0].message, help=advice) from faults[0]


def _examples(inputs: Inputs, fill: int) -> tuple[Any, ...]:
    torch = _package("torch")
    return tuple(torch.full(shape, fill, dtype=getattr(torch, dtype)) for shape, dtype in inputs.values())


def _by_torchscript(script: Any, inputs: Inputs, fill: int) -> Any:
    """This exporter keeps control flow. It runs the model once, and prints the whole graph if it fails."""
    from unittest.mock import patch  # slow to import

    torch, onnx, file = _package("torch"), _package("onnx"), io.BytesIO()
    options = {"opset_version": _OPSET, "do_constant_folding": False, "keep_initializers_as_inputs": True}
    with _exporting(), patch.object(torch._C, "_jit_onnx_log", create=True):
        torch.onnx.export(script, _examples(inputs, fill), file, input_names=list(inputs), dynamo=False, **options)
    return onnx.ModelProto.FromString(file.getvalue())


def _by_torch_export(script: Any, inputs: Inputs) -> Any:
    """It has the ranks that the other exporter loses, as in attention, but takes TorchScript only inside a module."""
    torch = _package("torch")
    _package("onnxscript")

    class Wrapper(torch.nn.Module):
        def forward(self, *args: Any) -> Any:
            return self.wrapped_script(*args)

    wrapper: Any = Wrapper()
    wrapper.wrapped_script = script
    with _exporting():
        program = torch.export.export(wrapper, _examples(inputs, 0), strict=False)
    return onnx_of_program(program, tuple(inputs))


def _with_inputs(model: Any, inputs: Inputs) -> Any:
    """The exporter drops an input that is not read."""
    helper, written = _package("onnx").helper, [value.name for value in model.graph.input]
    for position, (name, (shape, dtype)) in enumerate(inputs.items()):
        if name not in written:
            code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            model.graph.input.insert(position, helper.make_tensor_value_info(name, code, shape))
    return model


def onnx_of_program(program: Any, input_names: Sequence[str] | None = None) -> Any:
    """Of an `ExportedProgram`. It is not optimised, so that the weights stay as they are."""
    torch = _package("torch")
    if not isinstance(program, torch.export.ExportedProgram):
        advice = "make one with torch.export.export"
        raise CompileError(f"expected an ExportedProgram, but got a {type(program).__name__}", help=advice)
    _package("onnxscript")
    options = {"opset_version": _OPSET, "optimize": False, "verbose": False}
    with _exporting():
        return torch.onnx.export(program, input_names=input_names, dynamo=True, **options).model_proto


def parameters_of(program: Any) -> dict[str, np.ndarray]:
    """Under the names that its export gives them."""
    with _exporting():
        return {name: tensor.numpy(force=True).copy() for name, tensor in program.named_parameters()}
