"""`relay.frontend`: models of ONNX and of TorchScript as Relay."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ...base.contexts import setting
from ...base.errors import CompileError, counted
from ...frontend.onnx.overrides import Overrides
from ...ir import expr
from ...ir.expr import Block
from ...ir.module import EMPTY_RELAX, Module
from ...ir.symbolic import Symbolic
from ...passes.lowering.size_code import erased
from ...passes.machinery.dedup import fresh_copy
from ...passes.pipeline import run_passes, verification_is_on
from ...passes.requested.relax_to_relay import relax_to_relay
from .._core.importing import (
    MODEL,
    converters_in,
    dtypes_in,
    refuse_options,
    require_onnx_model,
    require_torch,
    shapes_in,
)
from .._core.modules import IRModule
from .._core.namespaces import offered
from .._core.objects import blamed, here, refused, unwrapped
from .._core.values import NDArray
from .expressions import Function, RelayExpr, Tuple, view, views

Imported = tuple[IRModule, dict[str, NDArray]]
_TYPE_NAMES = {int: "int32", float: "float32", bool: "bool", str: "str", list: "ListType"}  # as converters get them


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
        keep_quantized_weight=keep_quantized_weight,
        export_renamed_c_graph_path=export_renamed_c_graph_path,
    )
    with blamed():
        require_torch()
        from ...frontend.pytorch import script as reader
        from ...frontend.pytorch.custom import custom_converters

        inputs = _inputs(unwrapped(input_infos), reader.traced_dtypes(script_module), default_dtype)
        converters = {name: partial(_converted, each) for name, each in converters_in(custom_convert_map).items()}
        with setting(custom_converters, converters):
            imported = reader.import_script(script_module, inputs, "_" if use_parser_friendly_name else ".", here())
        return _as_relay(*imported)


def _converted(converter: Callable[..., Any], node: Any, value_at: Callable[[int], Any]) -> tuple[Block, Module]:
    """Call a user's converter with Relay's expressions. The reader writes Relax, which borrows their operators."""
    atoms: dict[expr.Var, expr.Expr] = {}
    inputs = [_in_relay(value_at(at), atoms) for at in range(node.inputsSize())]
    result = converter(inputs, list(map(_type_name, inputs)))
    body = Tuple(result) if isinstance(result, list | tuple) else result
    function = Function(views(atoms), body)._as_module()._ir.functions["main"]
    for each in (binding.value for binding in function.body.bindings):
        if not isinstance(each, (expr.Apply, expr.Tuple, expr.Projection, *expr.ATOMS)):
            raise CompileError("a custom converter may only apply operators and make tuples", each.span)
    return fresh_copy(function.body, dict(zip(function.params, atoms.values(), strict=True))), EMPTY_RELAX


def _in_relay(value: Any, atoms: dict[expr.Var, expr.Expr]) -> Any:
    """As in TVM, a constant scalar is a number of Python."""
    if isinstance(value, list | tuple):
        return [_in_relay(part, atoms) for part in value]
    if isinstance(value, expr.Constant):
        return view(value) if value.value.ndim else value.value.item()
    if isinstance(value, Symbolic):
        from ...frontend.writing.tensors import of_sizes

        value = of_sizes(value).expr()
    if not isinstance(value, expr.Var):
        return value
    atoms[var := expr.Var(value.name or "input", erased(value.type), span=value.span)] = value
    return view(var)


def _type_name(value: Any) -> str:
    if isinstance(value, RelayExpr):
        return value._node.type.dtype
    return _TYPE_NAMES.get(type(value), "UnsupportedType")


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
