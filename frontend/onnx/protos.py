"""Read ONNX's messages as Python values: dtypes, tensors, attributes and schemas."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import AttributeProto, TensorProto, numpy_helper

from ...base.contexts import setting
from ...ir.dtypes import DTYPES, is_available
from ...ir.loop_builder import OperatorError, require_valid_shape
from ...ir.provenance import derived
from ..writing.scope import ModelError
from .model_files import ModelFiles
from .names import text as text
from .wire import RAW_DATA, delimited, field_of

DTYPE_OF: dict[int, str] = {
    onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)): name for name in filter(is_available, DTYPES)
}
LEAST_OPSET = 7
_PLAIN_FIELDS: dict[int, int] = {
    TensorProto.FLOAT: TensorProto.FLOAT_DATA_FIELD_NUMBER,
    TensorProto.DOUBLE: TensorProto.DOUBLE_DATA_FIELD_NUMBER,
}
_files: ContextVar[ModelFiles | None] = ContextVar("the model's files", default=None)


def dtype_name(code: int) -> str:
    """As ONNX spells it."""
    return TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else f"number {code}"


def dtype_of(code: int) -> str:
    if code not in DTYPE_OF:
        raise ModelError(f"the dtype {dtype_name(code)} is not supported")
    return DTYPE_OF[code]


def array_of(tensor: Any) -> np.ndarray:
    """Of a dense tensor or a sparse one."""
    try:
        require_valid_shape(list(tensor.dims))
        if isinstance(tensor, TensorProto):
            return _in_files(tensor) if tensor.data_location == TensorProto.EXTERNAL else _in_message(tensor)
        values, indices = array_of(tensor.values), array_of(tensor.indices)
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
        return dense
    except (OperatorError, ValueError, TypeError, IndexError, MemoryError, DecodeError) as fault:
        raise ModelError(f"a tensor's data does not fit its shape {list(tensor.dims)}: {fault}") from None


def _in_message(tensor: TensorProto) -> np.ndarray:
    return numpy_helper.to_array(tensor).astype(dtype_of(tensor.data_type), copy=False)


def reading_from(files: ModelFiles | None) -> AbstractContextManager[Any]:
    """Where `array_of` finds external data."""
    return setting(_files, files)


def _entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: text(entry.value) for entry in tensor.external_data}


def external_bytes(tensor: TensorProto, files: ModelFiles) -> np.ndarray:
    return files.part(_entries(tensor), text(tensor.name))


def _in_files(tensor: TensorProto) -> np.ndarray:
    """A view of the file, if that holds the elements as NumPy does."""
    if (files := _files.get()) is None:
        raise ValueError("its external data has not been loaded")
    data, dtype, shape = external_bytes(tensor, files), np.dtype(dtype_of(tensor.data_type)), tuple(tensor.dims)
    field = field_of(_entries(tensor))
    if field in (RAW_DATA, _PLAIN_FIELDS.get(tensor.data_type)) and data.size == math.prod(shape) * dtype.itemsize:
        return data.view(dtype).reshape(shape)
    return derived(_decoded, data, field, tensor.data_type, shape)


def _decoded(data: np.ndarray, field: int, data_type: int, shape: tuple[int, ...]) -> np.ndarray:
    tensor = TensorProto(data_type=data_type, dims=shape)
    tensor.MergeFromString(delimited(field, data.data))
    return _in_message(tensor)


def attribute_value(attribute: AttributeProto) -> Any:
    """Graphs and types stay messages."""
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type in (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR):
        return array_of(value)
    if attribute.type == AttributeProto.STRINGS:
        return [text(item) for item in value]
    return text(value) if attribute.type == AttributeProto.STRING else value


def domain_of(message: Any) -> str:
    return "" if message.domain == "ai.onnx" else text(message.domain)


def opsets_of(imports: Iterable[Any]) -> dict[str, int]:
    return {domain_of(each): each.version for each in imports}


@cache
def schema_of(op_type: str, opset: int, domain: str) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, opset, domain)
    except (onnx.defs.SchemaError, TypeError):  # the second for a version past 32 bits
        return None


def function_versions(schema: Any) -> tuple[list[int], list[int]]:
    """The opsets in which ONNX defines the operator by others: in one way, and in a way that depends on the node."""
    return schema.function_opset_versions, schema.context_dependent_function_opset_versions


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """With those of their subgraphs, each after the node that holds it."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def tensors_of(node: onnx.NodeProto) -> Iterator[TensorProto]:
    """Those in its attributes, and the initializers of its subgraphs."""
    for attribute in node.attribute:
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        yield from [attribute.sparse_tensor.values] * attribute.HasField("sparse_tensor")
    for graph in subgraphs(node):
        yield from initializers_of(graph)


def initializers_of(graph: onnx.GraphProto) -> list[TensorProto]:
    return [*graph.initializer, *[sparse.values for sparse in graph.sparse_initializer]]
