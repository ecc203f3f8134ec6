"""Converters that the user gives. They take atoms and sizes of Relax, and write a block for a node's result."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from ...ir.expr import ATOMS, Block, Expr, Projection, Var
from ...ir.module import Module
from ...ir.script_text import script_type
from ...ir.types import TENSOR_TYPES, TupleType
from ...passes.machinery.dedup import fresh_copy
from ..writing.scope import ModelError, current_scope
from ..writing.tensors import Tensor, tensor_of
from .examples import example_of
from .memory import Chain, Handle, Perhaps, usable
from .numbers import Number
from .payloads import found_in, mapped

# It is given the node, and a function from the node's inputs to their values. The module has what the block calls.
Converter = Callable[[Any, Callable[[Any], Any]], tuple[Block, Module]]
custom_converters: ContextVar[Mapping[Any, Converter]] = ContextVar("custom_converters")


def by_the_user(key: Any, node: Any, value_of: Callable[[Any], Any], first: Any) -> Any:
    """`first` is the node's first operand. An operator whose name ends in `_` writes its result to that."""
    block, module = custom_converters.get()[key](node, lambda input: _in_relax(value_of(input)))
    scope, renamed = current_scope(), dict[Var, Expr]()
    scope.module = module
    for binding in block.bindings:
        value = fresh_copy(binding.value, renamed)
        renamed[binding.var] = value if isinstance(value, ATOMS) else scope.add(value)
    result = _of_the_model(fresh_copy(block.result, renamed))
    name = key.partition(".")[0] if isinstance(key, str) else ""
    if not (name.endswith("_") and isinstance(first, Handle) and isinstance(result, Handle)):
        return result
    if result.read().dtype != first.read().dtype or len(result.read().shape) != len(first.read().shape):
        raise ModelError("the converter of an operator that works in place must keep the rank and the dtype")
    first.get().write(result.read().with_shape(first.read().shape))
    return first


def _in_relax(value: Any) -> Any:
    if found_in(usable(value), Chain | Perhaps):
        raise ModelError("a custom converter cannot take a list or an optional that depends on the run")
    return mapped(value, Handle | Number, _atom)


def _atom(value: Handle | Number) -> Any:
    payload = value.read() if isinstance(value, Handle) else value.tensor
    if not isinstance(payload, Tensor):
        raise ModelError("a custom converter cannot take a complex or a quantized tensor")
    return value.as_size("size") if isinstance(value, Number) and payload.dtype == "int64" else payload.ranked().expr()


def _of_the_model(atom: Expr) -> Any:
    scope = current_scope()
    if isinstance(type := scope.module.type_of(atom), TupleType):
        return tuple(_of_the_model(scope.add(Projection(atom, at))) for at in range(len(type.fields)))
    if not isinstance(type, TENSOR_TYPES) or type.is_open:
        raise ModelError(f"a custom converter must give tensors of known rank and dtype, not {script_type(type)}")
    return Handle.of(tensor := tensor_of(atom), example_of(tensor))
