"""The object that `batonvm.jit` gives: it finds or makes the specialisation for each call."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from ..api import Module
from ..base.errors import CompileError, Span
from ..base.forks import new_lock
from ..base.signatures import signature_of
from ..frontend.python.instances import is_constant, is_foreign
from ..frontend.python.reader import Call, Translation, read
from ..frontend.python.samples import Samples
from ..frontend.python.scopes import NeedsConstantError
from ..frontend.python.sources import definition_of
from .derivatives import Derivative
from .lowering import lowered
from .specialisation import Misfit, Specialisation

_KEPT_SPECIALISATIONS = 64  # for one way to pass the arguments
_Arguments = Mapping[Any, Any]  # by position or by keyword


class Jitted:
    def __init__(self, function: FunctionType | Derivative, executor: str = "vm") -> None:
        self._source = _source_of(function)
        functools.update_wrapper(self, self._source or function, updated=())
        self._function, self.executor, self._lock = function, executor, new_lock()
        self._specialisations: dict[Hashable, list[Specialisation]] = {}  # the latest used first
        self._volatile: set[Hashable] = set()

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        key, values = ((len(args), *named), (*args, *named.values())) if named else (len(args), args)
        candidates = self._specialisations.get(key) or []
        for candidate in candidates:
            try:
                result = candidate.run(values)
            except Misfit:
                continue
            if candidate is not candidates[0]:
                self._specialisations[key] = [candidate, *[each for each in candidates if each is not candidate]]
            return result
        return self._run_anew(key, dict(enumerate(args)) | named)

    def _run_anew(self, key: Hashable, arguments: _Arguments) -> Any:
        with self._lock:
            specialisation = self._specialised(key, arguments)
        try:
            return specialisation.run(tuple(arguments.values()))
        except Misfit as misfit:
            cause = str(misfit)
        if "int64" in cause:
            raise OverflowError("an argument holds an int beyond 64 bits, which compiled code cannot")
        raise self._refusal(f"the arguments cannot be passed to compiled code: {cause}")

    def _specialised(self, key: Hashable, arguments: _Arguments) -> Specialisation:
        """It takes the place of one whose samples agree with the arguments."""
        names, current = self._names(arguments), []
        for each in self._specialisations.get(key, ()):
            self._volatile.update(changed := each.changed_watches())
            current += [] if changed else [each]
        samples = self._observed(Samples(), arguments, names)
        for each in current:
            if _same_constants(each.call.constants, arguments) and each.samples.agree_with(
                self._with_globals(samples, each)
            ):
                samples = self._with_globals(self._observed(each.samples.copy(), arguments, names), each)
                if samples.count() == each.samples.count():
                    return each
                current.remove(each)
                break
        call, translation = self._translated(arguments, names, samples)
        made = Specialisation(call, samples, translation, self.executor)
        self._specialisations[key] = [made, *current][:_KEPT_SPECIALISATIONS]
        return made

    def _observed(self, samples: Samples, arguments: _Arguments, names: Mapping[Hashable, str]) -> Samples:
        try:
            for root, value in arguments.items():
                samples.observe(root, value, names[root])
        except CompileError as error:
            raise self._refusal(error.message, error.help) from None
        samples.expect_annotated()
        return samples

    def _with_globals(self, samples: Samples, earlier: Specialisation) -> Samples:
        samples, outsides = samples.copy(), earlier.outside_values()
        with suppress(CompileError):  # reading finds it again, and knows the line
            for key, (name, value) in outsides.items():
                samples.observe(key, value, name)
        return samples

    def _names(self, arguments: _Arguments) -> dict[Hashable, str]:
        """Arguments that Python would refuse are refused in the same way."""
        count = sum(type(root) is int for root in arguments)
        if not isinstance(function := self._function, FunctionType):
            function = function.function if not function.request.takes_weights else None
        signature = signature_of(function if isinstance(function, FunctionType) else _any, follow_wrapped=False)
        signature.bind(*range(count), **{root: None for root in arguments if isinstance(root, str)})
        names = [each.name for each in signature.parameters.values() if each.kind <= each.VAR_POSITIONAL]
        return {root: names[min(root, len(names) - 1)] if isinstance(root, int) else str(root) for root in arguments}

    def _translated(
        self, arguments: _Arguments, names: Mapping[Hashable, str], samples: Samples
    ) -> tuple[Call, Translation]:
        """It is compiled for the values of as few arguments as it needs."""

        def translated(roots: Sequence[Hashable]) -> tuple[Call, Translation]:
            call = Call(self._function, self._span(), names, {root: arguments[root] for root in roots})
            return call, read(call, samples, self._volatile)

        try:
            return translated([])
        except NeedsConstantError:
            if not (needed := [root for root, value in arguments.items() if _may_be_compiled_in(value)]):
                raise
        found = translated(needed)
        for root in list(needed) if len(needed) > 1 else ():
            with suppress(NeedsConstantError):
                found = translated([each for each in needed if each != root])
                needed.remove(root)
        return found

    def _span(self) -> Span | None:
        definition = self._source and definition_of(self._source, None)
        return definition and definition.file.span(definition.node)

    def _refusal(self, message: str, help: str | None = None) -> CompileError:
        return CompileError(message, self._span(), help)

    def lower(self, /, *args: Any, **named: Any) -> Module:
        """The program for such arguments. The globals that it reads are bound to their present values."""
        arguments = dict(enumerate(args)) | named
        names = self._names(arguments)
        _, translation = self._translated(arguments, names, self._observed(Samples(), arguments, names))
        return lowered(translation)

    def compiled_callee(self) -> tuple[Any, ...]:
        """What other compiled code calls in its place."""
        return (self._function,)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<batonvm.jit of {getattr(self._function, '__qualname__', self._function)}>"

    def __reduce__(self) -> Any:
        """By its name, as a function pickles, if it has taken that of the plain one."""
        module, name = sys.modules.get(self._function.__module__), getattr(self._function, "__qualname__", "")
        is_named = functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module) is self
        return name if is_named else (type(self), (self._function,))


def _any(*argument: Any, **named: Any) -> None:
    """Its signature stands for that of what is not a plain function."""


def _source_of(callee: Any) -> FunctionType | None:
    """The user's function that a call of it comes to, for errors to point at."""
    if isinstance(callee, FunctionType):
        return None if is_foreign(callee) else callee
    if isinstance(callee, Jitted):
        return callee._source
    inner = [getattr(callee, name, None) for name in ("function", "func", "__func__")]  # of a derivative, and so on
    found = next(filter(None, [*inner, vars(type(callee)).get("__call__")]), None)
    return _source_of(found) if found and not inspect.ismethoddescriptor(found) else None


def _same_constants(constants: _Arguments, arguments: _Arguments) -> bool:
    return all(repr(value) == repr(arguments[root]) for root, value in constants.items())


def _may_be_compiled_in(value: Any) -> bool:
    return isinstance(value, int | str | tuple | np.integer) and is_constant(value)
