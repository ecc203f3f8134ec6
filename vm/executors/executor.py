"""What the three executors share: finding a function, checking its arguments, and converting its result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import partial
from operator import getitem
from traceback import clear_frames
from typing import Any, Protocol

import numpy as np

from ...base.contexts import setting
from ...base.errors import CompileError, ExecutionError, Span, counted
from ...ir.expr import PRINT, Function
from ...ir.limits import deep_recursion, usual_recursion
from ...ir.module import Module
from ...ir.operator import Operator
from ...ir.traversal import types_within
from ...ir.types import ANY, UNIT, AnyType, FuncType, Hole, RefType, Type, TypeTooLargeError, substitute
from ...passes.type_rules.kernel_calls import overwritten_kinds
from ..boundary.crossing import Boundary, Memory, RecordMemory
from ..boundary.host import host_function
from ..boundary.tensor_arguments import MisfitError
from ..faults import out_of_memory
from ..values import Closure

Roles = Sequence[tuple[str, Span | None]]  # how an error names each argument, and where it points
_SHALLOW_TYPE = 50  # levels that fit on any Python stack
_is_muted = ContextVar("is muted", default=False)


def muted() -> AbstractContextManager[bool]:
    """Programs that this thread runs print nothing. `redirect_stdout` would also take other threads' output."""
    return setting(_is_muted, True)


class Invocation(Memory, Protocol):
    """One call: the memory that its values live in, and the means to run it."""

    def call(self, name: str, args: list[Any]) -> Any: ...

    def call_closure(self, closure: Any, args: list[Any]) -> Any: ...

    def check_for_leaks(self, result: Any) -> None:
        """Release the result. Any object that remains is a bug."""


class UnknownFunctionError(CompileError, KeyError):
    pass


def own_functions(module: Module) -> dict[str, Function]:
    """Those that the user wrote, as opposed to the prelude's."""
    return {name: f for name, f in module.sorted_functions() if not f.is_library}


def find_function(functions: Mapping[str, Function], name: str) -> Function:
    if name not in functions:
        known = ", ".join(f"@{each}" for each in functions) or "no function"
        raise UnknownFunctionError(f"there is no function `@{name}`; the module has {known}")
    return functions[name]


def can_trade_closures(function: Function, module: Module) -> bool:
    within = types_within(function.type.parts, module.types)
    return bool(function.type_params) or any(isinstance(type, AnyType | FuncType | RefType) for type in within)


class Executor:
    """Runs the functions `entries` of a module."""

    def __init__(self, module: Module, entries: Sequence[str]) -> None:
        self._module = module
        self.entries = {name: module.functions[name] for name in entries}
        self._overwritten = overwritten_kinds(module)

    def __getitem__(self, name: str) -> Entry:
        return Entry(self, name, self.entries[name])

    def __reduce__(self) -> tuple[Any, ...]:
        """As its module, to be compiled again. An `Executable` travels with its code."""
        from ..saving.archive import archived  # on first use, to keep start-up short

        return type(self)._unpickled, (archived(self._module), list(self.entries))

    @classmethod
    def _unpickled(cls, module: bytes, entries: Sequence[str]) -> Executor:
        from ..saving.archive import unarchived

        return cls(unarchived(module), entries)

    def _invocation(self) -> AbstractContextManager[Invocation]:
        raise NotImplementedError

    @property
    def overwrites_arguments(self) -> bool:
        return bool(self._overwritten)

    def specialised(self, name: str, args: Sequence[Any]) -> tuple[Executor, str]:
        """What runs the function `name` best, now that the arguments show the ranks and dtypes that it leaves open."""
        return self, name

    def apply_open(self, operator: Operator, *args: Any) -> Any:
        raise NotImplementedError

    def call_host(
        self, memory: Memory, callee: str | Operator, args: Sequence[Any], type: Type, span: Span | None
    ) -> Any:
        """Python gets copies of the arguments, and the program a copy of the result."""
        boundary = Boundary(memory, self._module, self, copies=True)
        try:
            function = host_function(callee) if isinstance(callee, str) else partial(self.apply_open, callee)
            copies = [boundary.receive(arg, ANY) for arg in args]
            with usual_recursion():
                result = () if callee == PRINT and _is_muted.get() else function(*copies)
            if result is None:
                _require_unwritten(callee, copies, Boundary(memory, self._module, self, copies=True), args)
            return boundary.send(() if result is None and type is UNIT else result, type)
        except MisfitError as misfit:
            raise ExecutionError(f"the result of `{callee}`: {misfit}", span) from None
        except MemoryError:
            raise ExecutionError(out_of_memory(), span) from None
        except ExecutionError as error:
            raise (error if error.span else error.__class__(error.message, span, error.help)) from None

    def call_closure(self, closure: Closure, args: Sequence[Any]) -> Any:
        try:
            type = Boundary.usable_type(closure)
        except MisfitError as misfit:
            raise ExecutionError(str(misfit)) from None
        assert isinstance(type, FuncType)
        if len(args) != len(type.params):
            raise ExecutionError(f"{closure} takes {counted(len(type.params), 'argument')}, but is given {len(args)}")
        return self.run(closure, type, args, [(f"argument {n + 1} of {closure}", None) for n in range(len(args))])

    def run(self, callee: str | Closure, type: FuncType, args: Sequence[Any], roles: Roles) -> Any:
        try:
            if type.type_params or type.depth > _SHALLOW_TYPE:
                with deep_recursion():
                    return self._run(callee, _instantiated(type), args, roles)
            return self._run(callee, type.parts, args, roles)
        except ExecutionError as error:
            if error.message.startswith(out_of_memory()):  # whoever handles it may want that memory
                clear_frames(error.__traceback__)
            raise
        except MemoryError:
            pass  # to be rid of its traceback, whose frames hold the memory that the error needs
        raise ExecutionError(out_of_memory(), self.entries[callee].span if isinstance(callee, str) else None)

    def _run(self, callee: str | Closure, types: Sequence[Type], args: Sequence[Any], roles: Roles) -> Any:
        with self._invocation() as invocation:
            boundary = Boundary(invocation, self._module, self, self._overwritten)
            sent = _send_all(boundary, args, types, roles)
            try:
                if isinstance(callee, str):
                    returned = invocation.call(callee, sent)
                else:
                    returned = invocation.call_closure(boundary.send_closure(callee), sent)
                result = boundary.receive(returned, boundary.solver.resolve(types[-1]))
            finally:
                boundary.finish()
            invocation.check_for_leaks(returned)
            return result


def _require_unwritten(callee: str | Operator, copies: Sequence[Any], boundary: Boundary, args: Sequence[Any]) -> None:
    """A function that returns nothing may mean to write to its arguments, and the program would not see that."""
    for copy, arg in zip(copies, args, strict=True):
        if isinstance(copy, np.ndarray) and copy.tobytes() != boundary.receive(arg, ANY).tobytes():
            advice = "return the new tensor, or call the function with R.call_dps_packed"
            raise ExecutionError(f"`{callee}` writes to an argument, which is not supported", help=advice)


def _send_all(boundary: Boundary, args: Sequence[Any], types: Sequence[Type], roles: Roles) -> list[Any]:
    sent = []
    for arg, type, (role, span) in zip(args, types, roles, strict=False):
        try:
            sent.append(boundary.send(arg, type))
        except (MisfitError, TypeTooLargeError) as misfit:
            raise ExecutionError(f"{role}: {misfit}", span) from None
        except MemoryError:
            raise ExecutionError(f"{role}: {out_of_memory()}", span) from None
    return sent


def _instantiated(type: FuncType) -> list[Type]:
    holes = {param: Hole() for param in type.type_params}
    return [substitute(part, holes) for part in type.parts]


class Entry:
    """A global function. Arguments go by position or by name. It pickles as a member of `owner`."""

    def __init__(self, executor: Executor, name: str, function: Function, owner: Any = None) -> None:
        self.executor, self.function, self._owner = executor, function, owner
        self.name = self.__name__ = name
        self._type = self.function.type
        self._has_open_params = any(type.is_open for type in self._type.params)
        self._roles = [(f"parameter `{param.name}` of @{self.name}", param.span) for param in self.function.params]

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if named or len(args) != len(self._roles):
            args = in_parameter_order(self.name, self.function, args, named)
        executor, name = (
            self.executor.specialised(self.name, args) if self._has_open_params else (self.executor, self.name)
        )
        return executor.run(name, self._type, args, self._roles)

    def checked_arguments(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """As the function would give them back: numbers and lists have become arrays and data values."""
        with deep_recursion():
            boundary = Boundary(RecordMemory(), self.executor._module, self.executor)
            sent = _send_all(boundary, args, _instantiated(self._type), self._roles)
            return tuple([boundary.receive(value, None) for value in sent])

    def __repr__(self) -> str:
        return f"<@{self.name}: {self._type}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return getitem, (self._owner or self.executor, self.name)


def in_parameter_order(name: str, function: Function, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...]:
    names = [param.name for param in function.params]
    takes = f"@{name} takes {counted(len(names), 'argument')}" + f" ({', '.join(names)})" * bool(names)
    for given in named:
        if given not in names[len(args) :]:
            fault = "is given twice" if given in names else "is not one of them"
            raise ExecutionError(f"{takes}, and `{given}` {fault}", function.span)
    missing = [each for each in names[len(args) :] if each not in named]
    if missing or len(args) > len(names):
        lack = f": `{missing[0]}` is missing" if missing else ""
        raise ExecutionError(f"{takes}, but is given {len(args) + len(named)}{lack}", function.span)
    return (*args, *[named[each] for each in names[len(args) :]])
