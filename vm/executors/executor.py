"""What the three executors share: finding a function, checking its arguments, and converting its result."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cached_property, partial
from operator import getitem
from traceback import clear_frames
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...base.contexts import setting
from ...base.errors import CompileError, ExecutionError, Span, counted, kind_of, known_as
from ...base.recent import Recent
from ...ir.expr import PRINT, Function
from ...ir.limits import deep_recursion
from ...ir.loop_builder import OperatorError
from ...ir.module import Module
from ...ir.operator import Operator
from ...ir.traversal import types_within
from ...ir.types import AnyType, FuncType, Hole, RefType, Type, TypeTooLargeError, substitute
from ...ops.application import evaluate
from ...passes.type_rules.kernel_calls import overwritten_kinds
from ..boundary.adapting import usable_type
from ..boundary.context import borrowed_context, take_context
from ..boundary.conventions import Conventions
from ..boundary.crossing import Crossing
from ..boundary.host import host_function
from ..boundary.host_calls import call_host
from ..boundary.plans import Case, Plan, Plans, Use
from ..boundary.tensor_arguments import MisfitError, misfit_text
from ..boundary.transfer import Transfer
from ..bytecode.layouts import OBJECT, Layouts, Rep
from ..faults import out_of_memory
from ..runtime.words import word_at, write_words
from ..values import Closure, Reference

_SHALLOW_TYPE = 50  # levels that fit on any Python stack
_KEPT_SIGNATURES = 256
_is_muted = ContextVar("is muted", default=False)


def muted() -> AbstractContextManager[bool]:
    """Programs that this thread runs print nothing. `redirect_stdout` would also take other threads' output."""
    return setting(_is_muted, True)


def _run_in_python(operator: Operator, *args: Any) -> Any:
    try:
        return np.True_ if _is_muted.get() and operator.name == "py.print" else evaluate(operator, args)
    except OperatorError as fault:
        raise ExecutionError(str(fault)) from None


class Role(NamedTuple):
    """How an error speaks of an argument, and where it points."""

    text: str
    name: str
    span: Span | None


class Signature(NamedTuple):
    """The plans for calls of one function. A closure is its own first argument."""

    plans: Plans
    arguments: Case
    result: Plan
    is_simple: bool  # it has no holes to fill, and no deep types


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

    checks_leaks = False
    is_saved = False  # then its module has only the signatures

    def __init__(self, module: Module, entries: Sequence[str]) -> None:
        self._module = module
        self.entries = {name: module.functions[name] for name in entries}
        self._overwritten = overwritten_kinds(module)
        self._signatures: Recent[Signature] = Recent(_KEPT_SIGNATURES)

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

    @cached_property
    def conventions(self) -> Conventions:
        return Conventions(self._module, Layouts(self._module), self._overwritten, None)

    @cached_property
    def may_give_closures(self) -> bool:
        return any(can_trade_closures(function, self._module) for function in self.entries.values())

    def caller_of_python(self, arity: int) -> Any:
        """The head of a closure that calls the Python function which it captures, or None."""

    def representations(self, name: str) -> Sequence[Rep]:
        """Of the parameters of a function and then of its result, in the frame."""
        return [OBJECT] * len(self.entries[name].type.parts)

    def invoke(self, crossing: Crossing, callee: str | Closure) -> None:
        """Take the arguments from the context's frame, and put the result there."""
        raise NotImplementedError

    def _check_for_leaks(self, crossing: Crossing) -> None:
        """If `checks_leaks`. The result has been converted."""

    @property
    def overwrites_arguments(self) -> bool:
        return bool(self._overwritten)

    def specialised(self, name: str, args: Sequence[Any]) -> tuple[Executor, str]:
        """What runs the function `name` best, now that the arguments show the ranks and dtypes that it leaves open."""
        return self, name

    def apply_open(self, operator: Operator, *args: Any) -> Any:
        raise NotImplementedError

    def call_host(
        self, crossing: Crossing, callee: str | Operator, places: Sequence[int], type: Type, span: Span | None
    ) -> int:
        return call_host(crossing, self._host_function, callee, places, type, span)

    def _host_function(self, callee: str | Operator) -> Callable[..., Any]:
        if isinstance(callee, Operator):
            return partial(_run_in_python if callee.runs_in_python else self.apply_open, callee)
        return (lambda *_: ()) if callee == PRINT and _is_muted.get() else host_function(callee)

    def signature(self, callee: str | FuncType, keeps: bool = False) -> Signature:
        """For a function by its name, or for a closure by its type. One with holes serves a single call."""
        type = self.entries[callee].type if isinstance(callee, str) else callee
        make = deep_recursion()(partial(self._new_signature, callee, type, Use.KEEPER if keeps else Use.USER))
        return make() if type.type_params or type.variables else self._signatures.get((callee, keeps), make)

    def _new_signature(self, callee: str | FuncType, type: FuncType, use: Use) -> Signature:
        plans, holes = Plans(self.conventions), {param: Hole() for param in type.type_params}
        *params, result = [substitute(part, holes) for part in type.parts]
        *reps, result_rep = self.representations(callee) if isinstance(callee, str) else [OBJECT] * len(type.parts)
        arguments = [plans.of(param, Use.USER, rep) for param, rep in zip(params, reps, strict=True)]
        case = plans.arguments(arguments if isinstance(callee, str) else [plans.of(None, Use.HIDDEN), *arguments])
        is_simple = not (holes or type.variables) and type.depth <= _SHALLOW_TYPE
        return Signature(plans, case, plans.of(result, use, result_rep), is_simple)

    def call_closure(self, closure: Closure, args: Sequence[Any], keeps: bool = False) -> Any:
        try:
            type = known_as(FuncType, usable_type(closure))
        except MisfitError as misfit:
            raise ExecutionError(str(misfit)) from None
        if len(args) != len(type.params):
            raise ExecutionError(f"{closure} takes {counted(len(type.params), 'argument')}, but is given {len(args)}")

        def role(at: int) -> Role:
            return Role(f"argument {at} of {closure}" if at else str(closure), "argument", None)

        return self.run(closure, self.signature(type, keeps), (closure.content, *args), role)

    def content_of(self, reference: Reference) -> Any:
        with borrowed_context() as context:
            crossing = Crossing(self, context, plans := Plans(self.conventions))
            crossing.takes_copies = True
            crossing.send(plans.single(plans.of(None, Use.HIDDEN)), (reference.content,), context.frame)
            return crossing.receive(plans.of(reference.type and reference.type.parts[0]), context.frame + 8)

    def run(
        self, callee: str | Closure, signature: Signature, args: tuple[Any, ...], role: Callable[[int], Role]
    ) -> Any:
        try:
            if signature.is_simple:
                return self._run(callee, signature, args, role)
            with deep_recursion():
                return self._run(callee, signature, args, role)
        except ExecutionError as error:
            if error.message.startswith(out_of_memory()):  # whoever handles it may want that memory
                clear_frames(error.__traceback__)
            raise
        except MemoryError:
            pass  # to be rid of its traceback, whose frames hold the memory that the error needs
        raise ExecutionError(out_of_memory(), self.entries[callee].span if isinstance(callee, str) else None)

    def _run(
        self, callee: str | Closure, signature: Signature, args: tuple[Any, ...], role: Callable[[int], Role]
    ) -> Any:
        plans, arguments, plan, is_simple = signature
        crossing, context = None, take_context()
        try:
            crossing = Crossing(self, context, plans)
            _send_arguments(crossing, arguments, args, role)
            self.invoke(crossing, callee)
            if not is_simple and plan.type and plan.type.variables:
                plan = plans.of(crossing.solver.resolve(plan.type), plan.use)
            result = crossing.receive(plan, context.frame)
            if crossing.has_cells:
                crossing.commit()
            elif self.checks_leaks:
                self._check_for_leaks(crossing)
            return result
        finally:
            context.hand_back()
            if self._overwritten and crossing:
                crossing.write_back()


class Interpreter(Protocol):
    transfer: Transfer

    def call(self, name: str, args: list[Any]) -> Any: ...

    def call_closure(self, closure: Any, args: list[Any]) -> Any: ...


def interpret(interpreter: Interpreter, callee: str | Closure) -> Any:
    """`Executor.invoke` for one that computes on objects of its own. Also gives the result as one of those."""
    transfer = interpreter.transfer
    count = len(transfer.owner.entries[callee].params) if isinstance(callee, str) else 1 + callee.head.arity
    args = [transfer.take(transfer.context.frame + 8 + 8 * at) for at in range(count)]
    result = interpreter.call(callee, args) if isinstance(callee, str) else interpreter.call_closure(args[0], args[1:])
    write_words(transfer.context.frame, [transfer.give(result)])
    transfer.hand_over()
    return result


def _send_arguments(crossing: Crossing, case: Case, args: tuple[Any, ...], role: Callable[[int], Role]) -> None:
    crossing.role = role
    try:
        crossing.send(case, args, crossing.context.frame)
    except (MisfitError, TypeTooLargeError, MemoryError) as misfit:
        text, name, span = role(word_at(crossing.context.frame))
        cause = out_of_memory() if isinstance(misfit, MemoryError) else misfit_text(misfit, name)
        raise ExecutionError(f"{text}: {cause}", span).of_kind(kind_of(misfit)) from None


class Entry:
    """A global function. Arguments go by position or by name. It pickles as a member of `owner`."""

    def __init__(self, executor: Executor, name: str, function: Function, owner: Any = None) -> None:
        self.executor, self.function, self._owner = executor, function, owner
        self.name = self.__name__ = name
        self._type = self.function.type
        self._has_open_params = any(type.is_open for type in self._type.params)
        self._count = len(function.params)
        self._signature: Signature | None = None  # once it is known to serve every call

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if self._signature is None or named or len(args) != self._count:
            return self._call(args, named, keeps=False)
        return self.executor.run(self.name, self._signature, args, self._role)

    def keep(self, /, *args: Any, **named: Any) -> Any:
        """Call it, but leave the tensors of the result on the machine's side, as `KeptTensor`s."""
        return self._call(args, named, keeps=True)

    def by_name(self, /, *args: Any, **named: Any) -> dict[str, Any]:
        """Call it, and give the results under the names that the model has for them."""
        if not (names := self.function.attrs.get("result_names")):
            raise ExecutionError(f"@{self.name} has no names for its results", self.function.span)
        result = self(*args, **named)
        return dict(zip(names, [result] if len(names) == 1 else result, strict=True))

    def _call(self, args: tuple[Any, ...], named: Mapping[str, Any], keeps: bool) -> Any:
        if named or len(args) != self._count:
            args = in_parameter_order(self.name, self.function, args, named)
        executor, name = self.executor, self.name
        if self._has_open_params:
            executor, name = executor.specialised(name, args)
        signature = executor.signature(name, keeps)
        if signature.is_simple and not (keeps or self._has_open_params):
            self._signature = signature
        return executor.run(name, signature, args, self._role)

    def _role(self, at: int) -> Role:
        param = self.function.params[at]
        return Role(f"parameter `{param.name}` of @{self.name}", param.name, param.span)

    def check_arguments(self, args: Sequence[Any]) -> None:
        """Raise the error with which a call would refuse them."""
        plans, arguments, _, _ = self.executor.signature(self.name)
        with deep_recursion(), borrowed_context() as context:
            _send_arguments(Crossing(self.executor, context, plans), arguments, tuple(args), self._role)

    def checked_arguments(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """As the function would give them back: numbers and lists have become arrays and data values."""
        checker = Executor(self.executor._module, [self.name])
        plans, arguments, _, _ = checker.signature(self.name)
        with deep_recursion(), borrowed_context() as context:
            _send_arguments(crossing := Crossing(checker, context, plans), arguments, tuple(args), self._role)
            return tuple([crossing.receive(plans.of(None), context.frame + 8 + 8 * at) for at in range(len(args))])

    def compiled_callee(self) -> tuple[Any, ...]:
        """What `batonvm.jit` calls in its place, and the first argument of that."""
        from ...frontend.python.functions.models import Model, call_model  # which only that needs

        return call_model, Model(self.whole_module(), self.name)

    def whole_module(self) -> Module | None:
        """None if it was loaded from a saved executable."""
        if self._owner is not None:
            return self._owner.whole_module()
        return None if self.executor.is_saved else self.executor._module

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
        raise ExecutionError(f"{takes}, but is given {len(args) + len(named)}{lack}", function.span).of_kind(TypeError)
    return (*args, *[named[each] for each in names[len(args) :]])
