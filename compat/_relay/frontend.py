"""`relay.frontend`: models of ONNX and of TorchScript as Relay."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...base.errors import counted
from ...frontend.onnx.overrides import Overrides
from ...ir.module import Module
from ...passes.pipeline import run_passes, verification_is_on
from ...passes.requested.relax_to_relay import relax_to_relay
from .._core.importing import MODEL, dtypes_in, refuse_options, require_onnx_model, require_torch, shapes_in
from .._core.modules import IRModule
from .._core.namespaces import offered
from .._core.objects import blamed, here, refused, unwrapped
from .._core.values import NDArray

Imported = tuple[IRModule, dict[str, NDArray]]


def _as_relay(module: Module, weights: Mapping[str, np.ndarray]) -> Imported:
    params = {name: NDArray(array.copy()) for name, array in weights.items()}
    return IRModule._of(run_passes(module, [relax_to_relay], verification_is_on())), params


@offered("relay.frontend relay.frontend.onnx")
def from_onnx(
    model: Any,
    shape: Any = None,
    dtype: Any = "float32",
    opset: int | None = None,
    freeze_params: bool = True,
    convert_config: Any = None,
    export_node_renamed_model_path: str | None = None,
) -> Imported:
    """`convert_config` only chooses between two ways to write one product."""
    refuse_options(export_node_renamed_model_path=export_node_renamed_model_path)
    with blamed():
        require_onnx_model(model)
        from ...frontend.onnx import reader

        weights = {} if freeze_params else reader.weights_of(model, MODEL)
        dtypes = dtypes_in(dtype, reader.input_names(model))
        overrides = Overrides(shapes_in(shape, "shape"), dtypes, opset, weights)
        return _as_relay(reader.import_model(model, MODEL, None, overrides), weights)


@offered("relay.frontend relay.frontend.pytorch")
def from_pytorch(
    script_module: Any,
    input_infos: Any,
    custom_convert_map: Any = None,
    default_dtype: str = "float32",
    use_parser_friendly_name: bool = False,
    keep_quantized_weight: bool = False,
    export_renamed_c_graph_path: str | None = None,
    preserve_pytorch_scopes: bool = False,
) -> Imported:
    """`preserve_pytorch_scopes` only names spans."""
    refuse_options(
        custom_convert_map=custom_convert_map,
        keep_quantized_weight=keep_quantized_weight,
        export_renamed_c_graph_path=export_renamed_c_graph_path,
    )
    with blamed():
        require_torch()
        from ...frontend.pytorch import script as reader

        inputs = _inputs(unwrapped(input_infos), reader.traced_dtypes(script_module), default_dtype)
        return _as_relay(*reader.import_script(script_module, inputs, "_" if use_parser_friendly_name else ".", here()))


def _inputs(infos: Any, traced_dtypes: list[str | None], default_dtype: str) -> dict[str, tuple[Any, str]]:
    """As in TVM, the dtype of a trace wins over the one that is given."""
    if not isinstance(infos, list | tuple) or len(infos) != len(traced_dtypes):
        raise refused(f"the model has {counted(len(traced_dtypes), 'input')}, and `input_infos` must list each")
    from ...frontend.pytorch.script import dtype_name

    inputs = {}
    for info, traced in zip(infos, traced_dtypes, strict=True):
        match info:
            case (str(name), ([*shape], str(dtype))) if _is_static(shape) and name not in inputs:
                inputs[name] = shape, traced or dtype_name(dtype)
            case (str(name), [*shape]) if _is_static(shape) and name not in inputs:
                inputs[name] = shape, traced or dtype_name(default_dtype)
            case _:
                raise refused(f"an input is (name, shape) or (name, (shape, dtype)) with a name of its own, not {info}")
    return inputs


def _is_static(shape: list[Any]) -> bool:
    return all(isinstance(size, int) and size >= 0 for size in shape)
