"""Take the tensors' data out of a model's bytes, so that protobuf does not copy it.

Each tensor becomes one with external data, which lies in the model's own file. Whatever is unusual or damaged stays
as it is, for protobuf to judge.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

from ...base.snapshots import release
from .model_files import OWN

RAW_DATA = TensorProto.RAW_DATA_FIELD_NUMBER
_MAX_LEFT_BYTES = 32
_MAX_DEPTH = 100  # protobuf's own limit
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # the wire types


def _numbers(message: Any, *names: str) -> dict[int, Any]:
    """Of these fields, each with the description of its messages."""
    fields = [message.DESCRIPTOR.fields_by_name[name] for name in names]
    return {field.number: field.message_type and field.message_type.name for field in fields}


_TO_TENSORS = {
    "ModelProto": _numbers(ModelProto, "graph", "functions"),
    "FunctionProto": _numbers(FunctionProto, "node"),
    "GraphProto": _numbers(GraphProto, "node", "initializer"),
    "NodeProto": _numbers(NodeProto, "attribute"),
    "AttributeProto": _numbers(AttributeProto, "t", "g", "tensors", "graphs"),
}
_DATA = _numbers(TensorProto, "raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data")
_OF_EXTERNAL_DATA = _numbers(TensorProto, "external_data", "segment")


class _UnusualError(Exception):
    pass


class _Field(NamedTuple):
    number: int
    start: int
    content: int  # where that starts. It is `end` unless the field has a length
    end: int


def without_data(model: np.ndarray) -> bytes:
    skeleton = _stripped(model.data, "ModelProto", 0, model.size, 0)
    release(model)
    return bytes(skeleton)


def field_of(entries: Mapping[str, str]) -> int:
    """The field of a tensor whose encoding its external data has."""
    return int(entries.get("field", RAW_DATA)) if entries.get("location") == OWN else RAW_DATA


def delimited(number: int, content: bytes | memoryview) -> bytes:
    return _encoded(number << 3 | _DELIMITED) + _encoded(len(content)) + content


def _stripped(data: memoryview, kind: str, start: int, end: int, depth: int) -> bytes | memoryview:
    try:
        if depth < _MAX_DEPTH:
            return _tensor(data, start, end) if kind == "TensorProto" else _holder(data, kind, start, end, depth)
    except _UnusualError:
        pass
    return data[start:end]


def _holder(data: memoryview, kind: str, start: int, end: int, depth: int) -> bytes:
    pieces, inner = [], _TO_TENSORS[kind]
    for field in _fields(data, start, end):
        if field.number in inner and field.end - field.content > _MAX_LEFT_BYTES:
            content = _stripped(data, inner[field.number], field.content, field.end, depth + 1)
            pieces += [data[start : field.start], delimited(field.number, content)]
            start = field.end
    return b"".join([*pieces, data[start:end]])


def _tensor(data: memoryview, start: int, end: int) -> bytes:
    found = None
    for field in _fields(data, start, end):
        if field.number in _OF_EXTERNAL_DATA or (field.number in _DATA and found):
            raise _UnusualError
        found = field if field.number in _DATA else found
    if found is None or found.end - found.content <= _MAX_LEFT_BYTES:
        raise _UnusualError
    entries = {"location": OWN, "offset": found.content, "length": found.end - found.content, "field": found.number}
    pairs: Any = [{"key": key, "value": str(value)} for key, value in entries.items()]
    pointer = TensorProto(data_location=TensorProto.EXTERNAL, external_data=pairs)
    return b"".join([data[start : found.start], data[found.end : end], pointer.SerializeToString()])


def _fields(data: memoryview, at: int, end: int) -> Iterator[_Field]:
    while (start := at) < end:
        tag, at = _varint(data, at, end)
        if tag & 7 == _DELIMITED:
            length, content = _varint(data, at, end)
            at = content + length
        elif tag & 7 == _VARINT:
            content = at = _varint(data, at, end)[1]
        elif tag & 7 in _FIXED_BYTES:
            content = at = at + _FIXED_BYTES[tag & 7]
        else:
            raise _UnusualError
        if at > end or not tag >> 3:
            raise _UnusualError
        yield _Field(tag >> 3, start, content, at)


def _varint(data: memoryview, at: int, end: int) -> tuple[int, int]:
    """Its value and its end."""
    value = shift = 0
    while at < end and shift < 64:
        value |= ((byte := data[at]) & 127) << shift
        at, shift = at + 1, shift + 7
        if byte < 128:
            return value, at
    raise _UnusualError


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encoded(value >> 7)
