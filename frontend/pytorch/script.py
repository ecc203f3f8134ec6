"""Read TorchScript, traced or scripted, by running its graph on tensors of ours."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from ...base.errors import CompileError, Span, counted
from ...ir.expr import Var
from ...ir.types import TensorType
from ..writing.known_sizes import MAX_SYMBOLIC
from ..writing.scope import ModelError
from ..writing.tensors import Tensor
from .builtins import builtin_for
from .calls import call
from .control import branched, looped
from .converters import parameters_of
from .custom import by_the_user, custom_converters
from .examples import example_of
from .library import RaisedError, UnsupportedError, name_of_dtype, operator_named, torch
from .lists import is_of_type, items_of
from .memory import UNSET, Chain, DictCell, Handle, ListCell, Perhaps, now, usable
from .numbers import Number, chosen
from .payloads import is_static, mapped
from .places import place_in_script, reading
from .reader import Imported, import_model
from .squeezing import squeezed
from .state import Instance, State

Inputs = Mapping[str, tuple[Any, str]]  # the shape and the dtype for each name


def traced_dtypes(script: Any) -> list[str | None]:
    """For each input of a TorchScript module or function, the dtype that its graph records."""
    if not isinstance(script, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        advice = "make one with torch.jit.trace or torch.jit.script"
        raise CompileError(f"expected a TorchScript module, but got a {type(script).__name__}", help=advice)
    is_module = isinstance(script, torch.jit.ScriptModule)
    if is_module and not script._c._has_method("forward"):
        raise CompileError("the TorchScript module has no method `forward`")
    graph = script.graph  # the inputs do not keep it alive
    inputs = list(graph.inputs())[is_module:]
    for value in inputs:
        if value.type().kind() != "TensorType":
            raise CompileError(f"the input `{value.debugName()}` is a {value.type()}, and only tensors are supported")
    return [value.type().dtype() and dtype_name(value.type().dtype()) for value in inputs]


def dtype_name(dtype: Any) -> str:
    """NumPy's name for one of PyTorch's dtypes, or for one of its names, such as "float" or "long"."""
    if not isinstance(found := getattr(torch, str(dtype).removeprefix("torch."), None), torch.dtype):
        raise CompileError(f"`{dtype}` is not a dtype of PyTorch")
    try:
        return name_of_dtype(found)
    except ModelError as fault:
        raise CompileError(str(fault)) from None


def import_script(script: Any, inputs: Inputs, separator: str, span: Span | None) -> Imported:
    """The names of the weights have `separator` in place of dots."""
    is_module = isinstance(script, torch.jit.ScriptModule)
    if is_module and (script._forward_hooks or script._forward_pre_hooks):
        raise CompileError("hooks on the outermost module are not supported", span, "wrap it in another module")
    modules = script.named_modules() if is_module else []
    tensors = [
        each for path, own in modules for each in (*own.named_parameters(path, False), *own.named_buffers(path, False))
    ]
    weights = {name.replace(".", separator): tensor for name, tensor in tensors if _can_be_a_parameter(tensor)}
    if clashes := [name for name in inputs if name in weights]:
        raise CompileError(f"the input `{clashes[0]}` has the name of a weight", span)

    def forward(state: State) -> tuple[list[Var], Any]:
        params = [Var(name, TensorType(tuple(shape), dtype), span=span) for name, (shape, dtype) in inputs.items()]
        handles = [Handle.of(x, example_of(x)) for x in (Tensor(param.type, param) for param in params)]
        itself = [state.value_of(script._c, "")] if is_module else []
        result = _Frame(state).run(script.graph, [*itself, *handles])[0]
        fields = _field_names(next(script.graph.outputs())) if isinstance(result, tuple) else None
        return params, dict(zip(fields, result, strict=True)) if fields else result

    return import_model(forward, weights, span, keeps_unread=False)


def _field_names(value: Any) -> list[str]:
    """Of a named tuple. Python is shown them only in the text of the node that gives it."""
    _, _, text = str(value.node()).partition(f"%{value.debugName()} : NamedTuple(")
    names, depth = [], 0
    for name, bracket in re.findall(r"(\w+) : |([()])", text):
        if (depth := depth + (bracket == "(") - (bracket == ")")) < 0:
            break
        names += [name] if name and not depth else []
    return names


def _can_be_a_parameter(tensor: Any) -> bool:
    """The others may decide a shape or a branch."""
    return tensor.numel() > MAX_SYMBOLIC or bool(tensor.is_floating_point() and tensor.ndim and tensor.numel())


class _Frame:
    """One run of a graph."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._values: dict[int, Any] = {}

    def run(self, block: Any, args: Sequence[Any]) -> list[Any]:
        """A graph, or a block of this one."""
        self._values.update(zip([each.unique() for each in block.inputs()], args, strict=True))
        return self._from(list(block.nodes()), block)

    def _from(self, nodes: list[Any], block: Any) -> list[Any]:
        for at, node in enumerate(nodes):
            kind = node.kind()
            with reading(kind, None if kind in _PLACELESS else place_in_script(node)):
                operands = [self._values[each.unique()] for each in node.inputs()]
                is_squeeze = kind == "aten::squeeze" and kind not in custom_converters.get({})
                if is_squeeze and not is_static(usable(operands[0]).read()):
                    return squeezed(*map(_contents, operands), then=partial(self._after, nodes[at:], block))
                results = _STRUCTURES[kind](self, node, *operands) if kind in _STRUCTURES else _applied(node, operands)
            self._values.update(zip([each.unique() for each in node.outputs()], results, strict=True))
        return [self._values[each.unique()] for each in block.outputs()]

    def _after(self, nodes: list[Any], block: Any, result: Any) -> list[Any]:
        self._values[nodes[0].output().unique()] = result
        return self._from(nodes[1:], block)

    def called(self, graph: Any, args: Sequence[Any]) -> list[Any]:
        return _Frame(self.state).run(graph, args)


def _applied(node: Any, operands: list[Any]) -> Sequence[Any]:
    count = node.outputsSize()
    if node.kind() in custom_converters.get({}):
        result = _by_the_user(node, list(map(_contents, operands)))
    elif (result := builtin_for(node.kind(), list(map(usable, operands)))) is NotImplemented:
        result = call(_operator_of(node), list(map(_contents, operands)))
    return list(map(_held, [result] if count == 1 else result if count else []))


def _by_the_user(node: Any, operands: list[Any]) -> Any:
    result, count = by_the_user(node.kind(), node, operands.__getitem__, next(iter(operands), None)), node.outputsSize()
    if count == 1 and node.output().type().kind() == "ListType" and isinstance(result, tuple):
        return list(result)
    is_tuple = count > 1 or (count == 1 and node.output().type().kind() == "TupleType")
    if count and (isinstance(result, tuple) != is_tuple or (count > 1 and len(result) != count)):
        raise ModelError(f"the custom converter must give {counted(count, 'result')}")
    return result


def _operator_of(node: Any) -> Any:
    if (schema := node.schema()) == "(no schema)":
        raise UnsupportedError(node.kind())
    operator = operator_named(schema.partition("(")[0])
    if any(each.is_written and each.type != "Tensor" for each in parameters_of(operator)):
        raise UnsupportedError(node.kind(), "it changes a list or a dict")
    return operator


def _contents(value: Any) -> Any:
    return mapped(usable(value), ListCell | DictCell, lambda cell: _contents(cell.get()))


def _held(value: Any) -> Any:
    if isinstance(value, Chain):
        return ListCell(value)
    if isinstance(value, list):
        return ListCell([_held(item) for item in value])
    return DictCell({key: _held(item) for key, item in value.items()}) if isinstance(value, dict) else value


_STRUCTURES: dict[str, Callable[..., Sequence[Any]]] = {}  # the nodes that have blocks, attributes or no one schema
_PLACELESS = {"prim::Constant", "prim::GetAttr", "prim::ListConstruct", "prim::TupleConstruct"}


def _reads(*kinds: str) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        _STRUCTURES.update({f"prim::{kind}": function for kind in kinds})
        return function

    return register


@_reads("Constant")
def _constant(frame: _Frame, node: Any) -> list[Any]:
    if node.output().type().kind() == "FunctionType":
        return [None]
    value = node.output().toIValue()
    return [frame.state.value_of(value, f"%{node.output().debugName()}, a constant of the graph")]


@_reads("GetAttr")
def _attribute(frame: _Frame, node: Any, owner: Any) -> list[Any]:
    return [_instance(owner).cell(node.s("name")).peek()]


@_reads("SetAttr")
def _set_attribute(frame: _Frame, node: Any, owner: Any, value: Any) -> list[Any]:
    _instance(owner).cell(node.s("name")).set(value)
    return []


def _instance(value: Any) -> Instance:
    if not isinstance(usable(value), Instance):
        raise ModelError(f"an object of the class {type(value).__name__} is not supported")
    return value


@_reads("CreateObject")
def _new_object(frame: _Frame, node: Any) -> list[Any]:
    return [Instance(frame.state, None, "", now())]


@_reads("CallMethod", "CallFunction")
def _call(frame: _Frame, node: Any, *args: Any) -> list[Any]:
    if node.kind() == "prim::CallMethod" and (module := _instance(args[0]).original) is not None:
        return frame.called(module._get_method(node.s("name")).graph, args)
    return frame.called(_inlined(node), args)


def _inlined(node: Any) -> Any:
    """Python cannot get at the graph of a function, but PyTorch will inline a call of it."""
    graph = torch._C.Graph()

    def copy(value: Any) -> Any:
        parameter = graph.addInput()
        parameter.setType(value.type())
        is_function = value.type().kind() == "FunctionType"
        return (
            graph.insertNode(graph.createClone(value.node(), lambda each: each)).output() if is_function else parameter
        )

    copies = iter([copy(value) for value in node.inputs()])
    for output in graph.insertNode(graph.createClone(node, lambda _: next(copies))).outputs():
        graph.registerOutput(output)
    torch._C._jit_pass_inline(graph)
    if [each.kind() for each in graph.nodes()][-1:] == [node.kind()]:
        raise ModelError("a call through an interface is supported only on a module")
    return graph


@_reads("PythonOp", "fork")
def _subgraph(frame: _Frame, node: Any, *args: Any) -> list[Any]:
    """A trace records what a `torch.autograd.Function` does."""
    if not node.hasAttribute("Subgraph"):
        raise UnsupportedError("prim::PythonOp", f"it calls `{node.pyname()}` in Python")
    graph = node.g("Subgraph")
    constants = [each.output().toIValue() for each in graph.findAllNodes("prim::Constant")]
    if any(isinstance(each, torch.Tensor) and each.ndim for each in constants):
        raise UnsupportedError("prim::PythonOp", f"`{node.pyname()}` makes a tensor in a way that a trace cannot see")
    results = frame.called(graph, args[: len(list(graph.inputs()))])
    return [tuple(results)] if node.outputsSize() == 1 < len(results) else results


@_reads("If")
def _branch(frame: _Frame, node: Any, condition: Any) -> Sequence[Any]:
    then, otherwise = node.blocks()
    return branched(usable(condition), lambda: frame.run(then, []), lambda: frame.run(otherwise, []))


@_reads("Loop")
def _loop(frame: _Frame, node: Any, count: Any, goes_on: Any, *start: Any) -> Sequence[Any]:
    def body(number: Any, state: Sequence[Any]) -> tuple[Any, list[Any]]:
        still, *following = frame.run(next(node.blocks()), [number, *state])
        return usable(still), following

    return looped(usable(count), usable(goes_on), start, body)


@_reads("RaiseException")
def _raise(frame: _Frame, node: Any, message: Any, kind: Any = None) -> list[Any]:
    raise RaisedError(message if isinstance(message, str) else "the model raises an exception")


@_reads("Uninitialized")
def _unset(frame: _Frame, node: Any) -> list[Any]:
    return [UNSET]


@_reads("unchecked_cast", "unchecked_unwrap_optional")
def _narrowed(frame: _Frame, node: Any, value: Any) -> list[Any]:
    return [value.value if isinstance(value, Perhaps) and node.output().type().kind() != "OptionalType" else value]


@_reads("TupleConstruct")
def _tuple(frame: _Frame, node: Any, *items: Any) -> list[Any]:
    return [items]


@_reads("ListConstruct")
def _list(frame: _Frame, node: Any, *items: Any) -> list[Any]:
    return [ListCell(list(items))]


@_reads("TupleUnpack", "ListUnpack")
def _unpacked(frame: _Frame, node: Any, whole: Any) -> Sequence[Any]:
    return items_of(usable(whole), node.outputsSize())


@_reads("TupleSlice")
def _part_of_a_tuple(frame: _Frame, node: Any, items: Any) -> list[Any]:
    return [usable(items)[node.i("beg") : node.i("end")]]


@_reads("ConstantChunk")
def _chunks(frame: _Frame, node: Any, x: Any) -> Sequence[Any]:
    return call(operator_named("chunk"), [usable(x), node.i("chunks"), node.i("dim")])


@_reads("Enter", "Exit")
def _context(frame: _Frame, node: Any, manager: Any) -> list[Any]:
    if not (name := str(node.input().type())).startswith("__torch__.torch.autograd."):
        raise ModelError(f"`with {name.rpartition('.')[2]}` is not supported")
    return [None]


@_reads("isinstance")
def _is_instance(frame: _Frame, node: Any, value: Any) -> list[Any]:
    plain = value.value if isinstance(value, Perhaps) else usable(value)
    matches, takes_none = (any(is_of_type(each, type) for type in node.tys("types")) for each in (plain, None))
    return [chosen(Number(value.is_present), matches, takes_none) if isinstance(value, Perhaps) else matches]
