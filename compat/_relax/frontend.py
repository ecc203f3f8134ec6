"""`relax.frontend`: models of ONNX and of `torch.export` as Relax."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from pyrsistent import pvector

from ...base.names import NameSupply
from ...export.finishing import form_dataflow
from ...frontend.onnx.overrides import Overrides
from ...ir.expr import Function, Tuple
from ...ir.module import Module
from ...ir.types import TupleType
from ...passes.machinery.builder import BlockBuilder
from .._core.importing import MODEL, dtypes_in, refuse_options, require_onnx_model, require_torch, shapes_in
from .._core.modules import IRModule
from .._core.namespaces import offered
from .._core.objects import blamed, here, refused
from .._core.values import NDArray
from .functions import definitions_in


def _finished(module: Module, arrays: Mapping[str, np.ndarray], counts_inputs: bool, has_params: bool) -> IRModule:
    """The weights travel in an attribute of `main`, until `detach_params` takes them."""
    result = IRModule._of(form_dataflow(module))
    main, weights = result["main"], [NDArray(array.copy()) for array in arrays.values()]
    attrs = {"num_input": len(main.params) - len(weights)} if counts_inputs else {}
    result["main"] = main.with_attrs(attrs | ({"params": weights} if has_params else {}))
    return result


@offered("relax.frontend.onnx relax.frontend.onnx.onnx_frontend")
def from_onnx(
    model: Any,
    shape_dict: Any = None,
    dtype_dict: Any = "float32",
    opset: int | None = None,
    keep_params_in_input: bool = False,
    sanitize_input_names: bool = True,
) -> IRModule:
    """As in TVM, a shape under a name that no input has is ignored."""
    with blamed():
        require_onnx_model(model)
        from ...frontend.onnx import reader

        inputs, weights = reader.input_names(model), reader.weights_of(model, MODEL) if keep_params_in_input else {}
        shapes = {name: shape for name, shape in shapes_in(shape_dict, "shape_dict").items() if name in inputs}
        supply = NameSupply()
        names = {name: supply.fresh(_sanitized(name) if sanitize_input_names else name) for name in inputs}
        names |= {name: supply.fresh(name.removeprefix("onnx::")) for name in weights}
        overrides = Overrides(shapes, dtypes_in(dtype_dict, inputs), opset, weights, names, names_are_sizes=True)
        return _finished(reader.import_model(model, MODEL, None, overrides), weights, True, bool(weights))


def _sanitized(name: str) -> str:
    name = name.replace(".", "_")
    return name if name[:1].isalpha() or name.startswith("_") else f"input_{name}"


@offered("relax.frontend.torch relax.frontend.torch.exported_program_translator")
def from_exported_program(
    exported_program: Any,
    *,
    keep_params_as_input: bool = False,
    unwrap_unit_return_tuple: bool = False,
    no_bind_return_tuple: bool = False,
    custom_convert_map: Any = None,
    run_ep_decomposition: bool = True,
) -> IRModule:
    """Only an operator that has no converter is decomposed, whatever `run_ep_decomposition` says."""
    refuse_options(custom_convert_map=custom_convert_map)
    with blamed():
        require_torch()
        from ...frontend.pytorch.exported import import_program

        module, weights = import_program(exported_program, keep_params_as_input, here())
        if len(exported_program.graph_signature.user_outputs) != 1 or not unwrap_unit_return_tuple:
            module = module.map_functions(lambda main: _giving_a_tuple(main, module, not no_bind_return_tuple))
        return _finished(module, weights, keep_params_as_input, keep_params_as_input)


def _giving_a_tuple(function: Function, module: Module, is_bound: bool) -> Function:
    out, type = BlockBuilder(module), function.result_type
    result = out.splice(function.body)
    if not isinstance(result, Tuple):
        result, type = Tuple(pvector([result]), span=function.span), TupleType((type,))
    return replace(function, body=out.finish(out.emit(result) if is_bound else result, function.span), result_type=type)


@offered("relax.frontend relax.frontend.common")
def detach_params(mod: IRModule) -> tuple[IRModule, dict[str, list[NDArray]]]:
    detached, params = mod.clone(), {}
    for name, function in definitions_in(mod):
        if "params" in function.attrs:
            params[name] = function.attrs["params"]
            if not isinstance(params[name], list) or not all(isinstance(each, NDArray) for each in params[name]):
                raise refused(f"the attribute `params` of `{name}` must be a list of tensors")
            detached[name] = function.without_attr("params")
    return detached, params
