"""Read a model: its file, its external data, and its main graph as the function `main`."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from ...base.errors import CompileError, Span, nearest
from ...ir.dtypes import DTYPES, is_float
from ...ir.expr import Function, Var
from ...ir.limits import MAX_ELEMENTS, MAX_RANK, deep_recursion
from ...ir.module import EMPTY_RELAX, Module
from ...ir.relations import symbol_values, with_values, within
from ...ir.symbolic import Size, Symbol
from ...ir.types import TENSOR_TYPES, DataType, Type, tensor_type
from ...passes.type_rules.derive_types import require_possible
from ..containers import with_containers
from ..writing.blocks import bundled
from ..writing.known_sizes import MAX_SYMBOLIC
from ..writing.lists import from_outer_form, outer_form
from ..writing.scope import ModelError, Scope, entered
from ..writing.tensors import constant
from . import protos
from .graphs import Frame, MalformedError, Model, initial_values, outputs_of
from .listing import Listing, shown
from .model_files import ModelFiles
from .overrides import NO_OVERRIDES, Overrides
from .survey import require_supported
from .wire import without_data

_NO_NAMES = ("", "?", "*", "-1", "None")  # what exporters call every unknown size alike
_READ_FLOATS_AS_SIZES = ("OneHot", "Range", "Resize", "Upsample")
Binder = Callable[[Sequence[Var]], Mapping[Var, np.ndarray]]


def read_model(files: ModelFiles) -> onnx.ModelProto:
    """Its tensors' data stays in the files."""
    path = files.path
    try:
        model = onnx.ModelProto.FromString(without_data(files.own.content))
    except DecodeError:
        raise CompileError(f"cannot read {path} as ONNX: it is cut short or damaged, or no model") from None
    if not model.HasField("graph") or not model.opset_import:
        raise CompileError(f"cannot read {path} as ONNX: it has no graph or no opset, so it is cut short or no model")
    for tensor in external_tensors(model):
        protos.external_bytes(tensor, files)  # refuses what is missing, even if nothing reads it
    return model


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    nodes = protos.all_nodes([*model.graph.node, *[node for each in model.functions for node in each.node]])
    tensors = [*protos.initializers_of(model.graph), *[each for node in nodes for each in protos.tensors_of(node)]]
    return [tensor for tensor in tensors if external_data_helper.uses_external_data(tensor)]


def input_names(model: onnx.ModelProto) -> list[str]:
    """Of the inputs that have no initializer."""
    initialized = {tensor.name for tensor in protos.initializers_of(model.graph)}
    return [value.name for value in model.graph.input if value.name not in initialized]


def weights_of(model: onnx.ModelProto, name: str) -> dict[str, np.ndarray]:
    """The initializers that can be parameters. The others may decide a shape, an axis or which operator is meant."""
    _require_loaded(model, name)
    nodes = protos.all_nodes(model.graph.node)
    sizes = {each for node in nodes if node.op_type in _READ_FLOATS_AS_SIZES for each in node.input}
    try:
        arrays = initial_values(model.graph)
    except ModelError as fault:
        raise CompileError(f"cannot read the initializers of {name}: {fault}") from None
    return {
        key: array
        for key, array in arrays.items()
        if array.size > MAX_SYMBOLIC or (is_float(array) and array.ndim and array.size and key not in sizes)
    }


def _require_loaded(model: onnx.ModelProto, name: str) -> None:
    if missing := external_tensors(model):
        raise CompileError(f"the external data of `{shown(missing[0].name)}` in {name} has not been loaded")


def import_model(
    model: onnx.ModelProto,
    name: str,
    bind: Binder | None = None,
    overrides: Overrides = NO_OVERRIDES,
    files: ModelFiles | None = None,
) -> Module:
    """`name` is what errors call the model. `bind` is shown the inputs, and gives constants for some of them."""
    if files is None:
        _require_loaded(model, name)
    listing, opsets = Listing(model, name), protos.opsets_of(model.opset_import)
    opsets |= {} if overrides.opset is None else {"": overrides.opset}
    require_supported(model, opsets, listing)
    functions = {(protos.domain_of(each), each.name, each.overload): each for each in model.functions}
    with deep_recursion(), protos.reading_from(files), entered(Scope()) as scope:
        scope.span = listing.whole
        try:
            main = _main(model.graph, Frame(Model(listing, functions), opsets, ChainMap(), {}), scope, bind, overrides)
        except (ModelError, MalformedError) as fault:
            raise CompileError(str(fault), getattr(fault, "span", None) or scope.span) from None
    return with_containers(EMPTY_RELAX.with_functions({"main": main}))


def _main(graph: onnx.GraphProto, frame: Frame, scope: Scope, bind: Binder | None, overrides: Overrides) -> Function:
    """An input that has an initializer is a constant, which `bind` may replace."""
    inputs = _inputs(graph, frame.model.listing, scope, overrides)
    constants = {name: array for name, array in initial_values(graph).items() if name not in overrides.weights}
    bound = {var: array.copy() for var, array in bind(list(inputs.values())).items()} if bind else {}
    known = symbol_values([var.type for var in bound], [constant(array).type for array in bound.values()])
    for var, array in bound.items():
        require_possible(
            constant(array).type, with_values(var.type, known), f"the tensor bound to `{var.name}`", var.span
        )
    constants |= {name: bound[var] for name, var in inputs.items() if var in bound}
    params = {
        name: Var(overrides.names.get(name, var.name), with_values(var.type, known), span=var.span)
        for name, var in inputs.items()
        if name not in constants
    }
    scope.symbols.update(*[param.type.symbols for param in params.values()])
    frame.values.update((name, constant(array)) for name, array in constants.items())
    frame.values.update((name, from_outer_form(param)) for name, param in params.items())
    result = bundled([outer_form(value) for value in outputs_of(graph, frame)])
    return scope.entry(list(params.values()), result, [protos.text(output.name) for output in graph.output])


def _inputs(graph: onnx.GraphProto, listing: Listing, scope: Scope, overrides: Overrides) -> dict[str, Var]:
    """Exporters give one name to dimensions that differ, so each gets a symbol of its own."""
    named: dict[str, Symbol] = {}

    def size(given: int | str | None, hint: str) -> Size:
        if isinstance(given, int) and 0 <= given <= MAX_ELEMENTS:
            return given
        if not isinstance(given, str) or given in _NO_NAMES:
            return scope.new_dimension(hint)
        symbol = scope.new_dimension(given)
        return named.setdefault(given, symbol) if overrides.names_are_sizes else symbol

    inputs = {}
    for value in graph.input:
        name, span = protos.text(value.name), listing.span(value)
        if value.name in inputs:
            raise CompileError(f"two inputs are called `{shown(name)}`", span)
        type = _overridden(_declared_type(value.type, name, size, span), name, size, overrides)
        inputs[value.name] = Var(name, type, span=span)
    for name in [*overrides.shapes, *overrides.dtypes]:
        if name not in inputs:
            raise CompileError(f"the model has no input `{shown(name)}`", help=nearest(name, inputs))
    weights = {name: Var(name, constant(array).type, span=scope.span) for name, array in overrides.weights.items()}
    return {name: var for name, var in inputs.items() if name not in weights} | weights


def _overridden(type: Type, name: str, size: Callable[[Any, str], Size], overrides: Overrides) -> Type:
    if name not in overrides.shapes and name not in overrides.dtypes:
        return type
    if not isinstance(type, TENSOR_TYPES):
        raise CompileError(f"the input `{shown(name)}` is no tensor, so it cannot be given a shape or a dtype")
    if (dtype := overrides.dtypes.get(name, type.dtype)) not in DTYPES:
        raise CompileError(f"the dtype `{dtype}` of the input `{shown(name)}` is not supported")
    if name not in overrides.shapes:
        return tensor_type(type.shape, dtype)
    shape = overrides.shapes[name]
    if not isinstance(shape, list | tuple) or len(shape) > MAX_RANK or not all(map(_is_size, shape)):
        raise CompileError(f"{shape!r} is not a shape for the input `{shown(name)}`")
    return tensor_type(tuple(size(each, f"{name}_{axis}") for axis, each in enumerate(shape)), dtype)


def _is_size(given: Any) -> bool:
    return -1 <= given <= MAX_ELEMENTS if isinstance(given, int) else isinstance(given, str | None)


def _declared_type(type: onnx.TypeProto, name: str, size: Callable[[Any, str], Size], span: Span | None) -> Type:
    if (kind := type.WhichOneof("value")) in ("sequence_type", "optional_type"):
        element = within(_declared_type(getattr(type, kind).elem_type, name, size, span), ())
        if isinstance(element, DataType) and (kind, element.name) != ("optional_type", "List"):
            raise CompileError(f"the input `{shown(name)}` nests sequences or optionals, which is not supported", span)
        return DataType("List" if kind == "sequence_type" else "Option", (element,))
    if not (tensor := type.tensor_type).elem_type or len(tensor.shape.dim) > MAX_RANK:
        raise CompileError(f"the input `{shown(name)}` must have a dtype, and at most {MAX_RANK} dimensions", span)
    dims = [dim.dim_value if dim.HasField("dim_value") else protos.text(dim.dim_param) for dim in tensor.shape.dim]
    shape = tuple(size(dim, f"{name}_{axis}") for axis, dim in enumerate(dims))
    return tensor_type(shape if tensor.HasField("shape") else None, protos.dtype_of(tensor.elem_type))
