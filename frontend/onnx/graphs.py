"""Convert the nodes of a graph in order. A node is a converter's call, or else a function body to be expanded."""

from __future__ import annotations

import inspect
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from ...base.errors import CompileError, Span, counted
from ...ir.expr import Var
from ...ir.symbolic import SizeTooLargeError
from ...ir.types import TypeVar
from ..writing.lists import content_of
from ..writing.scope import ModelError, Scope, current_scope, entered
from ..writing.steps import write_in_order
from ..writing.tensors import R, Tensor, constant
from ..writing.values import KIND_NAMES, Maybe, TensorList, Value
from . import protos
from .converters import Node, converters, parameters_of
from .halves import in_singles
from .input_ranks import with_specified_ranks
from .listing import Listing, node_name, shown
from .protos import domain_of, opsets_of
from .schemas import attributes_of, defaults_of, full_name, schema_for

_MAX_DEPTH = 64  # of subgraphs and function bodies
_MAX_CONVERSIONS = 1_000_000  # of nodes, counting each copy of a function and each trial of a loop's types
_INVALID = (ValueError, IndexError, ArithmeticError, SizeTooLargeError)


class MalformedError(Exception):
    """A node is wrong whatever its inputs are, so the model is refused even if the node never runs."""


@dataclass
class Model:
    """What all the graphs of a model share."""

    listing: Listing
    functions: dict[tuple[str, str, str], onnx.FunctionProto]
    conversions: int = 0
    main_scope: Scope = field(default_factory=current_scope)

    @cached_property
    def seed_of_call(self) -> Tensor:
        """It takes a call of Python, so it is drawn once, outside all loops and branches, and only if it is needed."""
        with entered(self.main_scope):
            return R("onnx.fresh_seed")


@dataclass(frozen=True)
class Frame:
    """The names in scope. In a function, `attributes` are those of its call."""

    model: Model
    opsets: Mapping[str, int]
    values: ChainMap[str, Value | None]
    attributes: Mapping[str, Any]
    depth: int = 0
    path: tuple[str, ...] = ()  # see `Node`

    def inner(self, **changes: Any) -> Frame:
        if self.depth >= _MAX_DEPTH:
            raise MalformedError(f"graphs and functions nest more than {_MAX_DEPTH} deep")
        return replace(self, **{"values": self.values.new_child(), "depth": self.depth + 1} | changes)

    def _inside(self, node: onnx.NodeProto) -> Frame:
        return replace(self, path=(*self.path, *node.output))

    def value(self, name: str) -> Any:
        if name and name not in self.values:
            raise MalformedError(f"nothing before it gives `{shown(name)}`")
        return self.values[name] if name else None

    def convert(self, nodes: Iterable[onnx.NodeProto], outputs: Iterable[str]) -> None:
        scope, outer_span = current_scope(), current_scope().span

        def write(node: onnx.NodeProto, values: Any) -> None:
            (self if values is self.values else replace(self, values=values))._blamed(node, outer_span)

        try:
            write_in_order(list(nodes), write, _names_read, self.values, outputs)
        except ModelError as fault:
            fault.span = fault.span or (None if scope.span is outer_span else scope.span)
            raise
        finally:
            scope.span = outer_span

    def _blamed(self, node: onnx.NodeProto, outer_span: Span | None) -> None:
        """A fault is that of the innermost node that the listing has."""
        current_scope().span = (own_span := self.model.listing.span(node)) or outer_span
        try:
            self._node(node, is_listed=own_span is not None)
        except (ModelError, MalformedError, *_INVALID) as cause:
            text = f"its inputs or attributes are not valid ({cause})" if isinstance(cause, _INVALID) else str(cause)
            if getattr(cause, "span", None):
                raise
            if own_span is None:
                raise (MalformedError if isinstance(cause, MalformedError) else ModelError)(text) from None
            text = f"{shown(node.op_type)} node {node_name(node)}: {text}"
            if isinstance(cause, MalformedError):
                raise CompileError(text, own_span) from None
            raise ModelError(text, own_span) from None

    def _node(self, node: onnx.NodeProto, is_listed: bool) -> None:
        self.model.conversions += 1
        if self.model.conversions > _MAX_CONVERSIONS:
            raise CompileError(f"the model expands to more than {_MAX_CONVERSIONS:,} nodes", current_scope().span)
        results = self._results(node, [self.value(name) for name in node.input])
        for index, name in enumerate(node.output):
            if name and (index >= len(results) or results[index] is None):
                raise MalformedError(f"it has no output {index + 1}")
            if name:
                self.values[name] = _named(results[index], protos.text(name) if is_listed else "")

    def _results(self, node: onnx.NodeProto, inputs: list[Any]) -> Sequence[Any]:
        attributes = self._attributes(node)
        if function := self.model.functions.get((domain_of(node), node.op_type, node.overload)):
            return self._inside(node)._call(function, inputs, attributes)
        opset = self.opsets.get("", 0)
        if (schema := schema_for(node.op_type, domain_of(node), opset)) is None:
            raise ModelError(f"the operator {shown(node.op_type)} is not supported")
        _check_attributes(attributes, schema)
        inputs = with_specified_ranks(full_name(schema), inputs, getattr(attributes.get("block_size"), "i", 0) != 0)
        if converter := converters().get(full_name(schema)):
            given = {name: _attribute_value(each) for name, each in attributes.items()}
            defaults = {name: protos.attribute_value(each) for name, each in defaults_of(schema).items()}
            described = Node(node.op_type, opset, tuple(node.output), self.path, lambda: self.model.seed_of_call)
            return in_singles(schema, inputs, lambda inputs: _converted(converter, described, inputs, given, defaults))
        body = _body_of(schema, node, opset, inputs, attributes)
        return self._inside(node)._call(body, inputs, {**defaults_of(schema), **attributes})

    def _attributes(self, node: onnx.NodeProto) -> dict[str, Any]:
        """A graph is closed over this frame at once, since a function may be given it."""
        found = {}
        for each in node.attribute:
            if not each.ref_attr_name:
                is_graph = each.type == onnx.AttributeProto.GRAPH
                found[each.name] = Subgraph(each.g, self._inside(node)) if is_graph else each
            elif each.ref_attr_name in self.attributes:
                found[each.name] = self.attributes[each.ref_attr_name]
        return found

    def _call(self, function: onnx.FunctionProto, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[Any]:
        if len(inputs) > len(function.input):
            raise MalformedError(f"it takes {counted(len(function.input), 'input')}, but is given {len(inputs)}")
        arguments = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        defaults = {each.name: each for each in function.attribute_proto}
        frame = self.inner(
            opsets={**self.opsets, **opsets_of(function.opset_import)},
            values=self.values.new_child(arguments),  # ONNX's bodies copy in a graph, which may read outer names
            attributes={**defaults, **attributes},
        )
        frame.convert(function.node, function.output)
        return [frame.values.maps[0].get(name) for name in function.output]


@dataclass(frozen=True)
class Subgraph:
    """A graph as the value of an attribute. Calling it converts it into the current scope."""

    graph: onnx.GraphProto
    outer: Frame

    def __call__(self, *args: Value) -> list[Any]:
        graph, frame = self.graph, self.outer.inner()
        if len(args) != len(graph.input):
            raise MalformedError(f"its graph takes {counted(len(graph.input), 'input')}, but is given {len(args)}")
        frame.values.update((name, constant(array)) for name, array in initial_values(graph).items())
        frame.values.update((value.name, arg) for value, arg in zip(graph.input, args, strict=True))
        return outputs_of(graph, frame)

    @property
    def output_count(self) -> int:
        return len(self.graph.output)


def initial_values(graph: onnx.GraphProto) -> dict[str, np.ndarray]:
    named = [(each.name, each) for each in graph.initializer] + [
        (each.values.name, each) for each in graph.sparse_initializer
    ]
    return {name: protos.array_of(tensor) for name, tensor in named}


def outputs_of(graph: onnx.GraphProto, frame: Frame) -> list[Any]:
    """Convert the graph, whose inputs the frame has."""
    frame.convert(graph.node, [output.name for output in graph.output])
    for output in graph.output:
        if frame.values.get(output.name) is None:
            raise MalformedError(f"nothing gives the output `{shown(output.name)}`")
    return [frame.values[output.name] for output in graph.output]


def _names_read(node: onnx.NodeProto) -> list[str]:
    """With those in its graphs."""
    nodes = list(protos.all_nodes([node]))
    outputs = [output.name for each in nodes for graph in protos.subgraphs(each) for output in graph.output]
    return [name for name in (*outputs, *[name for each in nodes for name in each.input]) if name]


def _named(value: Value, name: str) -> Value:
    if name and isinstance(value, Tensor) and isinstance(value.atom, Var) and not value.atom.name:
        value.atom = current_scope().named(value.atom, name)
    return value


def _attribute_value(attribute: Any) -> Any:
    return attribute if isinstance(attribute, Subgraph) else protos.attribute_value(attribute)


def _check_attributes(attributes: Mapping[str, Any], schema: Any) -> None:
    declared = attributes_of(schema)
    for name, attribute in attributes.items():
        if name not in declared and schema.domain:
            raise MalformedError(f"its attribute `{shown(name)}` is not supported")
        if name not in declared:
            raise MalformedError(f"it has no attribute `{shown(name)}` in this opset")
        if getattr(attribute, "type", onnx.AttributeProto.GRAPH) != int(declared[name].type):
            raise MalformedError(f"its attribute `{name}` must be of the type {declared[name].type.name}")
    for name, each in declared.items():
        if each.required and name not in attributes:
            raise MalformedError(f"its attribute `{name}` is missing")


def _converted(
    converter: Callable[..., Any], node: Node, inputs: list[Any], given: dict[str, Any], defaults: dict[str, Any]
) -> Any:
    args, named, rest, attributes = [], {}, list(inputs), defaults | given
    for parameter in parameters_of(converter):
        name = parameter.name
        if parameter.kind is parameter.KEYWORD_ONLY:
            named |= {name: attributes[name]} if name in attributes else {}
        elif parameter.kind is parameter.VAR_POSITIONAL:
            args, rest = args + [_of_kind(value, parameter) for value in rest], []
        else:
            value = rest.pop(0) if rest else _as_input(attributes[name]) if name in attributes else None
            args.append(_of_kind(value, parameter))
    if any(value is not None for value in rest):
        raise MalformedError(f"it takes at most {counted(len(args), 'input')}, but is given {len(inputs)}")
    for name in given.keys() - {parameter.name for parameter in parameters_of(converter)}:
        if name not in defaults or repr(given[name]) != repr(defaults[name]):
            raise MalformedError(f"its attribute `{name}` is not supported")
    results = converter(node, *args, **named)
    return results if isinstance(results, list | tuple) else [results]


def _as_input(attribute: Any) -> Tensor:
    return constant(attribute, "float32" if np.asarray(attribute).dtype.kind == "f" and np.size(attribute) else "int64")


def _of_kind(value: Any, parameter: inspect.Parameter) -> Any:
    """Where a loop's state is an optional in one round and a plain value in the next, it stays an optional here."""
    allowed = parameter.annotation.split(" | ")
    if value is None and "None" not in allowed:
        raise MalformedError(f"its input `{parameter.name}` is missing")
    if value is None or "Value" in allowed or type(value).__name__ in allowed:
        return value
    if isinstance(value, Maybe):
        return _of_kind(content_of(value), parameter)
    raise ModelError(f"its input `{parameter.name}` cannot be {KIND_NAMES[type(value)]}")


def _body_of(
    schema: Any, node: onnx.NodeProto, opset: int, inputs: Sequence[Any], attributes: Mapping[str, Any]
) -> onnx.FunctionProto:
    """ONNX's own definition of the operator by others. It may depend on the attributes and the inputs' types."""
    plain, dependent = protos.function_versions(schema)
    if not plain and not dependent:
        raise ModelError(f"the operator {node.op_type} is not supported")
    version = max((each for each in [*plain, *dependent] if each <= opset), default=min([*plain, *dependent]))
    if version in plain:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    call = onnx.NodeProto(op_type=node.op_type, output=node.output)
    call.input.extend(name if value is not None else "" for name, value in zip(node.input, inputs, strict=True))
    for name, each in attributes.items():
        call.attribute.append(onnx.helper.make_attribute(name, each.graph) if isinstance(each, Subgraph) else each)
        call.attribute[-1].name = name
    types = [_type_message(value).SerializeToString() for value in inputs]
    try:
        body = schema.get_context_dependent_function_with_opset_version(version, call.SerializeToString(), types)
    except (RuntimeError, onnx.shape_inference.InferenceError) as fault:
        raise ModelError(str(fault)) from None
    if not (function := onnx.FunctionProto.FromString(body)).node:
        raise ModelError("ONNX does not define it for these inputs and attributes")
    return function


def _type_message(value: Any) -> onnx.TypeProto:
    type = value.element if isinstance(value, TensorList) else value.type if isinstance(value, Tensor) else None
    if type is None or isinstance(type, TypeVar):
        return onnx.TypeProto()
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(type.dtype))
    shape = type.shape and [size if isinstance(size, int) else None for size in type.shape]
    tensor = onnx.helper.make_tensor_type_proto(code, shape)
    return onnx.helper.make_sequence_type_proto(tensor) if isinstance(value, TensorList) else tensor
