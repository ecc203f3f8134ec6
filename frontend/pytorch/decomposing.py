"""An operator that has no converter is run as PyTorch defines it, from other operators, on tensors that only listen."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from ...base.contexts import setting
from ...base.errors import CompileError
from ...ir.symbolic import Symbolic
from ..writing.questions import Undecided
from ..writing.scope import ModelError
from ..writing.values import TensorList
from .converters import Arguments, called
from .examples import example_of
from .functional import is_random
from .library import UnsupportedError, first_line, torch
from .memory import Chain, Handle
from .numbers import Number, number_of
from .payloads import Quantized, constant_payload, found_in, mapped, real_tensor, torch_dtype
from .symbols import SYMBOLIC_TYPES, Symbols

_Tensor: Any = torch.Tensor
_DispatchMode: Any = importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode
_under_way: ContextVar[tuple[Any, ...]] = ContextVar("under_way", default=())
_MOST_REPEATS = 3  # of one operator within its own decomposition, as when it brings its operands to a common form
_SMALL = 64  # elements of a constant that C++ may read directly, as it does with lengths and indices


class _Listener(_Tensor):
    handle: Handle
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, *args: Any, **kwargs: Any) -> Any:
        return NotImplemented


class Listening(_DispatchMode):
    """For one run of some Python code. `call` is given each operator that the code applies."""

    def __init__(self, call: Callable[..., Any]) -> None:
        super().__init__()
        self._call, self._symbols = call, Symbols()
        self._handles: dict[int, tuple[Any, Handle]] = {}  # of real tensors, which this keeps alive

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first call imports PyTorch's compiler

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            result = self._call(operator, self.ours(args), self.ours(kwargs or {}))
        except (ModelError, CompileError, Undecided) as fault:
            self._symbols.fault = fault
            raise
        if not operator._schema.is_mutable:
            return self.theirs(result)
        given = {each.handle: each for each in found_in([args, kwargs], _Listener)}
        for handle in found_in(result, Handle):
            if handle in given and (fresh := self.theirs(handle)).shape != given[handle].shape:
                with torch._C._DisableTorchDispatch():
                    given[handle].data = fresh
        return mapped(result, Handle, lambda handle: given[handle] if handle in given else self.theirs(handle))

    def run(self, code: Callable[[], Any], error: type[ModelError] = ModelError) -> Any:
        try:
            with self:
                result = code()
        except Exception as fault:  # it may be any Python code
            raise self._symbols.fault or error(first_line(fault)) from None
        if self._symbols.fault:
            raise self._symbols.fault
        return result

    def ours(self, value: Any) -> Any:
        return mapped(mapped(value, torch.Tensor, self._handle_of), SYMBOLIC_TYPES, self._symbols.number_of)

    def _handle_of(self, tensor: Any) -> Handle:
        if isinstance(tensor, _Listener):
            return tensor.handle
        if id(tensor) not in self._handles:
            payload = constant_payload(tensor)
            self._handles[id(tensor)] = tensor, Handle.of(payload, example_of(payload))
        return self._handles[id(tensor)][1]

    def theirs(self, value: Any) -> Any:
        if found_in(value, Chain | TensorList):
            raise ModelError("the length of its lists must be known before the run")
        return mapped(mapped(value, Number, self._symbols.stand_in), Handle, self._listener_for)

    def lent(self, operands: Any) -> Any:
        return self.theirs(mapped(operands, Handle, self._operand))

    def _operand(self, handle: Handle) -> Any:
        payload = handle.read()
        is_small = (
            getattr(payload, "array", None) is not None and payload.dtype == "int64" and payload.array.size <= _SMALL
        )
        if not is_small:
            return self._listener_for(handle)
        tensor = real_tensor(payload)
        self._handles[id(tensor)] = tensor, handle
        return tensor

    def _listener_for(self, handle: Handle) -> Any:
        payload, example = handle.read(), handle.get().example
        if isinstance(payload, Quantized):
            raise ModelError("quantized operands are not supported")
        sizes = self.theirs(mapped(list(payload.shape), Symbolic, number_of))
        layout = {} if example is None else {"strides": example.stride(), "storage_offset": example.storage_offset()}
        listener = torch.Tensor._make_wrapper_subclass(
            _Listener, sizes, dtype=torch_dtype(payload), device="cpu", **layout
        )
        listener.handle = handle
        return listener


def _definition(operator: Any) -> Callable[..., Any] | None:
    if operator.namespace == "prims":
        return getattr(operator, "impl_aten", None)
    is_dispatched = torch._C._dispatch_has_kernel(operator.name())
    if is_dispatched and operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        return operator.decompose
    return importlib.import_module("torch._decomp").decomposition_table.get(operator)


def decomposed(operator: Any, arguments: Arguments, call: Callable[..., Any]) -> Any:
    """`call` is given each operator that it is made of."""
    name, outer = operator._schema.name, _under_way.get()
    if (definition := _definition(operator)) is None or outer.count(operator) >= _MOST_REPEATS:
        raise UnsupportedError(name, "its result is random" if is_random(operator) else "")

    mode = Listening(call)
    with setting(_under_way, (*outer, operator)):
        result = mode.run(partial(called, definition, operator, mode.lent(arguments)))
    if result is NotImplemented:
        raise UnsupportedError(name)
    return mode.ours(result)
