"""`relax.frontend`: models of ONNX, `torch.export` and `torch.fx` as Relax."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from pyrsistent import pvector

from ...base.names import NameSupply
from ...export.finishing import form_dataflow
from ...frontend.onnx.overrides import Overrides
from ...frontend.relax import vocabulary
from ...ir.expr import Function, Tuple
from ...ir.module import Module
from ...ir.symbolic import Symbol
from ...ir.types import TensorType, TupleType
from ...passes.machinery.builder import BlockBuilder
from .._core.importing import MODEL, dtypes_in, require_onnx_model, require_torch, shapes_in
from .._core.modules import IRModule
from .._core.namespaces import offered
from .._core.objects import blamed, here, refused, unwrapped
from .._core.values import NDArray
from .functions import definitions_in
from .torch_graphs import GraphImporter
from .types import said

_TORCH = "relax.frontend.torch"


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


@offered(f"{_TORCH}.base_fx_graph_translator", "BaseFXGraphImporter")
@offered(f"{_TORCH}.exported_program_translator", "ExportedProgramImporter")
@offered(f"{_TORCH}.fx_translator", "TorchFXImporter")
class TorchImporter(GraphImporter):
    def from_exported_program(
        self,
        exported_program: Any,
        keep_params_as_input: bool = False,
        unwrap_unit_return_tuple: bool = False,
        no_bind_return_tuple: bool = False,
        custom_convert_map: Any = None,
    ) -> IRModule:
        require_torch()
        from ...frontend.pytorch.exported import import_program

        with blamed(), self._converting(custom_convert_map):
            module, weights = import_program(exported_program, keep_params_as_input, here())
            is_tuple = len(exported_program.graph_signature.user_outputs) != 1 or not unwrap_unit_return_tuple
            return self._finished(module, weights, keep_params_as_input, is_tuple, not no_bind_return_tuple)

    def from_fx(
        self,
        model: Any,
        input_info: Any,
        keep_params_as_input: bool = False,
        unwrap_unit_return_tuple: bool = False,
        no_bind_return_tuple: bool = False,
        custom_convert_map: Any = None,
    ) -> IRModule:
        require_torch()
        from ...frontend.pytorch.fx import gives_a_tuple, import_graph

        self.named_modules = dict(getattr(model, "named_modules", dict)())
        with blamed(), self._converting(custom_convert_map):
            module, weights = import_graph(model, _input_types(input_info), keep_params_as_input, here())
            has_several = isinstance(module.functions["main"].result_type, TupleType)
            is_tuple = has_several or (gives_a_tuple(model) and not unwrap_unit_return_tuple)
            return self._finished(module, weights, keep_params_as_input, is_tuple, not no_bind_return_tuple)

    def _finished(self, module: Module, weights: Any, has_params: bool, is_tuple: bool, is_bound: bool) -> IRModule:
        if is_tuple:
            module = module.map_functions(lambda main: _giving_a_tuple(main, module, is_bound))
        return _finished(self._with_definitions(module), weights, has_params, has_params)


@offered(f"{_TORCH} {_TORCH}.exported_program_translator")
def from_exported_program(
    exported_program: Any,
    *,
    keep_params_as_input: bool = False,
    unwrap_unit_return_tuple: bool = False,
    no_bind_return_tuple: bool = False,
    custom_convert_map: Any = None,
    run_ep_decomposition: bool = True,
) -> IRModule:
    """The whole graph is decomposed only for custom converters, whose keys name the operators that this leaves."""
    if custom_convert_map and run_ep_decomposition and hasattr(exported_program, "run_decompositions"):
        exported_program = exported_program.run_decompositions()
    options = keep_params_as_input, unwrap_unit_return_tuple, no_bind_return_tuple, custom_convert_map
    return TorchImporter().from_exported_program(exported_program, *options)


@offered(f"{_TORCH} {_TORCH}.fx_translator")
def from_fx(
    model: Any,
    input_info: Any,
    *,
    keep_params_as_input: bool = False,
    unwrap_unit_return_tuple: bool = False,
    no_bind_return_tuple: bool = False,
    custom_convert_map: Any = None,
    default_image_layout: str = "NCHW",
) -> IRModule:
    if default_image_layout != "NCHW":
        raise refused(f"the `default_image_layout` {default_image_layout} is not supported: PyTorch computes in NCHW")
    options = keep_params_as_input, unwrap_unit_return_tuple, no_bind_return_tuple, custom_convert_map
    return TorchImporter().from_fx(model, input_info, *options)


def _input_types(input_info: Any) -> list[TensorType]:
    """A size may be symbolic, or a name."""
    from ...frontend.pytorch.script import dtype_name

    types, symbol_named = [], cache(Symbol)
    for info in input_info if isinstance(input_info, list | tuple) else [input_info]:
        match unwrapped(info):
            case ([*shape], dtype) if all(isinstance(size, str | Symbol) or _is_natural(size) for size in shape):
                sizes = [symbol_named(size) if isinstance(size, str) else size for size in shape]
                types.append(said(vocabulary.tensor, [sizes, dtype_name(dtype)]))
            case _:
                raise refused(f"an input is (shape, dtype), with numbers, names or variables as sizes, not {info}")
    return types


def _is_natural(size: Any) -> bool:
    return isinstance(size, int) and size >= 0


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
