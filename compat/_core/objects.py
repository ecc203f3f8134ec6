"""TVM's objects as views of our immutable nodes, and the place in the user's script that made each."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import FrameType
from typing import Any, Generic, Self, TypeVar

import numpy as np

from ...base.errors import CompileError, Error, ExecutionError, Span, kind_of
from ...frontend.python_lines import line_span
from ...frontend.relax.operands import UsageError
from ...ir.limits import deep_recursion
from ...ir.loop_builder import OperatorError
from ...ir.symbolic import SizeTooLargeError
from ...ir.types import TypeTooLargeError
from ...vm.boundary.foreign_tensors import foreign_array
from ...vm.saving.records import Table
from .namespaces import offer, offered

offer("tvm error base _ffi.base", TVMError=Error)
offer("error", InternalError=Error, DiagnosticError=CompileError, OpError=CompileError, OpNotImplemented=CompileError)
offer("error", OpAttributeInvalid=CompileError, OpAttributeUnImplemented=CompileError, RPCError=ExecutionError)
offer("error", OpAttributeRequired=CompileError)

_T = TypeVar("_T")
_PACKAGE = __name__.partition(".")[0]


@offered("tvm runtime runtime.object ffi ffi.core", "Object")
@offered("ir ir.base", "Node")
class Object:
    """Two views of one node are equal."""

    _node: Any

    @classmethod
    def _of(cls, node: Any) -> Self:
        view = object.__new__(cls)
        view._node = node
        return view

    def _key(self) -> Any:
        return id(self._node)

    def __getstate__(self) -> tuple[list[Any], dict[str, Any]]:
        """With its nodes listed first, operands before their users, `pickle` and `deepcopy` need not recurse."""
        nodes = []
        with suppress(CompileError):  # it is a view of something else
            nodes = Table(vars(self).get("_node", ())).objects
        return nodes, vars(self)

    def __setstate__(self, state: tuple[list[Any], dict[str, Any]]) -> None:
        vars(self).update(state[1])

    def same_as(self, other: object) -> bool:
        return isinstance(other, Object) and self._key() == other._key()

    def is_(self, other: object) -> bool:
        return self.same_as(other)

    def __eq__(self, other: object) -> bool:
        return self.same_as(other)

    def __hash__(self) -> int:
        return hash(self._key())


class Views(dict[type, Any]):
    """The class that views each class of our nodes."""

    def of(self, *node_classes: type) -> Callable[[Any], Any]:
        def register(view_class: Any) -> Any:
            self.update(dict.fromkeys(node_classes, view_class))
            return view_class

        return register


def unwrapped(value: Any) -> Any:
    """A Python value with our own nodes, numbers and arrays in place of TVM's."""
    if hasattr(type(value), "_unwrapped"):
        return value._unwrapped()
    if isinstance(value, Object):
        return value._node
    if isinstance(value, list | tuple | range):
        return (tuple if isinstance(value, tuple) else list)(map(unwrapped, value))
    if isinstance(value, Mapping):
        return {unwrapped(key): unwrapped(item) for key, item in value.items()}
    if isinstance(value, np.dtype):
        return value.name
    if is_of_ffi(value) and not isinstance(value, str):
        return _from_ffi(value)
    return value.item() if isinstance(value, np.generic) else str(value) if isinstance(value, str) else value


def is_of_ffi(value: Any) -> bool:
    """Whether it comes from the real package `tvm_ffi`, which need not be installed."""
    return "tvm_ffi" in sys.modules and any(kind.__module__.startswith("tvm_ffi") for kind in type(value).__mro__)


def _from_ffi(value: Any) -> Any:
    if hasattr(value, "__dlpack__"):
        return foreign_array(value)
    return list(map(unwrapped, value)) if isinstance(value, Sequence) else value


class _Union(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, vars(cls)["members"])

    def __getitem__(cls, item: Any) -> Any:
        return cls  # in an annotation

    def __call__(cls, *args: Any, **named: Any) -> Any:
        return vars(cls)["make"](*args, **named)


def union(name: str, make: Callable[..., Any], *members: type, **attributes: Any) -> type:
    """One of TVM's classes that several of ours stand for. `make` is its constructor."""
    return _Union(name, (), {"make": make, "members": members, **attributes})


class Array(list[Any]):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))


offer("ir ir.container container ffi ffi.container", Array=union("Array", Array, list, tuple))
offer("ir ir.container container ffi ffi.container", Map=union("Map", dict, Mapping))


class Viewed(Mapping[Any, Any]):
    """A table that may be large, so only what is read of it goes through `view`."""

    def __init__(self, values: Mapping[Any, Any], view: Callable[[Any], Any]) -> None:
        self._values, self._view = values, view

    def __getitem__(self, key: Any) -> Any:
        return self._view(self._values[unwrapped(key)])

    def __contains__(self, key: object) -> bool:
        return unwrapped(key) in self._values

    def __iter__(self) -> Iterator[Any]:
        return map(self._view, self._values)

    def __len__(self) -> int:
        return len(self._values)


@offered("ir ir.attrs", "DictAttrs", "Attrs")
class Attrs(Viewed):
    """Read by key or by attribute."""

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_") or key not in self._values:
            raise AttributeError(f"there is no attribute `{key}`")
        return self[key]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._values))

    def __repr__(self) -> str:
        return repr(dict(self))

    def get_int_tuple(self, key: str) -> tuple[int, ...]:
        return tuple(self._values[key])

    get_int = get_str = Viewed.__getitem__


class Entered(threading.local, Generic[_T]):
    """The objects whose `with` statements a thread is in."""

    def __init__(self) -> None:
        self.stack: list[_T] = []

    @property
    def innermost(self) -> _T | None:
        return self.stack[-1] if self.stack else None


# A frame that calls a function for a script that is being read, and the place of that call in the script.
calling_for: ContextVar[tuple[FrameType, Span] | None] = ContextVar("calling for a script", default=None)


def here() -> Span:
    """The innermost line that is running outside batonvm, or that is being read."""
    frame, call = sys._getframe(1), calling_for.get()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in (_PACKAGE, "contextlib"):
        if call and call[0] is frame:
            return call[1]
        frame = frame.f_back
    return line_span(frame.f_code.co_filename, frame.f_lineno)


def refused(message: str, help: str | None = None) -> CompileError:
    return CompileError(message, here(), help)


@contextmanager
def blamed(subject: str = "") -> Iterator[None]:
    """Give a fault that has no place yet the line of the script."""
    try:
        with deep_recursion():
            yield
    except (OperatorError, UsageError, SizeTooLargeError, TypeTooLargeError) as fault:
        raise refused(f"{subject}: {fault}" if subject else str(fault)).of_kind(kind_of(fault)) from None
    except Error as error:
        if error.span is None:
            error.span = here()
        raise
