"""Find everything in a model that is not supported, so that one error can list it all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import onnx

from ...base.errors import refusal_of_all
from .converters import converters
from .listing import Listing, node_name, shown
from .protos import (
    DTYPE_OF,
    LEAST_OPSET,
    all_nodes,
    domain_of,
    dtype_name,
    function_versions,
    initializers_of,
    opsets_of,
    subgraphs,
    tensors_of,
)
from .schemas import full_name, schema_for

_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
_SHOWN_USERS = 10


def require_supported(model: onnx.ModelProto, opsets: Mapping[str, int], listing: Listing) -> None:
    found: defaultdict[str, list[tuple[str, Any]]] = defaultdict(list)
    for what, user, message in _unsupported(model, opsets):
        found[what].append((user, message))
    if not found:
        return
    lines = [f"{what}: {_users([user for user, _ in users])}" for what, users in found.items()]
    spans = [listing.span(message) for users in found.values() for _, message in users]
    raise refusal_of_all("the model uses what is not supported:", lines, next(filter(None, spans), listing.whole))


def _users(users: list[str]) -> str:
    users = list(dict.fromkeys(users))
    more = f" and {len(users) - _SHOWN_USERS} more" if len(users) > _SHOWN_USERS else ""
    return ", ".join(users[:_SHOWN_USERS]) + more


def _unsupported(model: onnx.ModelProto, opsets: Mapping[str, int]) -> Iterator[tuple[str, str, Any]]:
    """What it is, who uses it, and the message that holds it."""
    own = {(domain_of(each), each.name) for each in model.functions}
    for value in [*model.graph.input, *model.graph.output]:
        yield from ((what, f"the value `{shown(value.name)}`", value) for what in _in_type(value.type))
    for tensor in initializers_of(model.graph):
        yield from ((what, f"the initializer `{shown(tensor.name)}`", None) for what in _in_dtype(tensor.data_type))
    bodies = [(model.graph.node, opsets), *[(each.node, opsets_of(each.opset_import)) for each in model.functions]]
    for nodes, versions in bodies:
        for node in all_nodes(nodes):
            causes = (
                [] if (domain_of(node), node.op_type) in own else [*_in_operator(node, versions), *_in_attributes(node)]
            )
            yield from ((what, f"node {node_name(node)}", node) for what in causes)


def _in_operator(node: onnx.NodeProto, opsets: Mapping[str, int]) -> Iterator[str]:
    name, domain = shown(node.op_type), domain_of(node)
    if domain:
        yield from [] if schema_for(name, domain, 0) else [f"the operator {name} of the domain {shown(domain)}"]
    elif not LEAST_OPSET <= (opset := opsets.get("", 0)) <= onnx.defs.onnx_opset_version():
        yield f"opset {opset} (opsets {LEAST_OPSET} to {onnx.defs.onnx_opset_version()} are read)"
    elif (schema := schema_for(name, "", opset)) is None:
        yield f"the operator {name}, which opset {opset} does not have"
    elif not (full_name(schema) in converters() or any(function_versions(schema))):
        yield f"the operator {name}"


def _in_attributes(node: onnx.NodeProto) -> Iterator[str]:
    codes = [each.i for each in node.attribute if each.name in _DTYPE_ATTRIBUTES and each.i]
    codes += [onnx.TensorProto.STRING for each in node.attribute if each.name in ("value_string", "value_strings")]
    for code in [*codes, *[tensor.data_type for tensor in tensors_of(node)]]:
        yield from _in_dtype(code)
    for graph in subgraphs(node):
        yield from (what for value in [*graph.input, *graph.output] for what in _in_type(value.type))


def _in_dtype(code: int) -> list[str]:
    return [] if code in DTYPE_OF else [f"the dtype {dtype_name(code)}"]


def _in_type(type: onnx.TypeProto) -> list[str]:
    kind = type.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return _in_type(getattr(type, kind).elem_type)
    if kind == "tensor_type":
        return _in_dtype(type.tensor_type.elem_type) if type.tensor_type.elem_type else []
    return [f"the {kind.replace('_', ' ')}"] if kind else []
