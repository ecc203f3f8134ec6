"""A function as it is compiled for some kinds of argument, and the calls of that."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from ..base.errors import ExecutionError
from ..frontend.python.forms import Form
from ..frontend.python.kinds import Items
from ..frontend.python.reader import Call, Translation
from ..frontend.python.samples import Samples
from ..passes.pipeline import CHECKING, run_passes, verification_is_on
from ..vm.boundary.context import take_context
from ..vm.boundary.crossing import Crossing
from ..vm.boundary.plans import Use
from ..vm.boundary.tensor_arguments import MisfitError
from ..vm.bytecode.layouts import Kind
from ..vm.executable import EXECUTORS
from ..vm.executors.native import NativeExecutor
from ..vm.runtime.fields import Field
from ..vm.runtime.words import word_at, write_words
from ..vm.values import Record
from .changes import Target, Watcher, apply_changes
from .faults import as_python_error
from .plans import FormPlans, given_records


class Misfit(Exception):
    """It was not compiled for these arguments. Nothing has run."""


class _Machine(NativeExecutor):
    keeps_references = True


class Specialisation:
    def __init__(self, call: Call, samples: Samples, translation: Translation, kind: str) -> None:
        self.call, self.samples, self._translation = call, samples, translation
        self.watches, self._getters = list(translation.watches.values()), [each.get for each in translation.outsides]
        self._constants = [(at, call.constants[root]) for at, root in enumerate(call.names) if root in call.constants]
        # Only machine code leaves its state on the heap, where it can be read after a fault.
        self._is_in_two_steps = bool(translation.changes) and kind == "vm"
        entries = ["attempt", "changes"] if self._is_in_two_steps else ["main"]
        self._executor = (_Machine if kind == "vm" else EXECUTORS[kind])(
            run_passes(translation.module, CHECKING, verification_is_on()), entries, verification_is_on()
        )
        self._executor.checks_leaks = False
        self._make_plans(entries[0])
        names = [
            *[name for root, name in call.names.items() if root not in call.constants],
            *[each.name for each in translation.outsides],
        ]
        self._watcher = translation.changes and Watcher(translation.arguments, names)

    def _make_plans(self, entry: str) -> None:
        self._plans = plans = FormPlans(self._executor.conventions)
        forms, result, changes = self._translation.arguments, self._translation.result, self._translation.changes
        *reps, result_rep = self._executor.representations(entry)
        arguments: list[Any] = list(map(plans.inward, forms, reps[self._is_in_two_steps :]))
        if self._is_in_two_steps:  # the register goes in twice, so that a reference to it is left
            register: Any = self._executor.entries[entry].params[0].type
            self._empty = plans.of(None, Use.HIDDEN).case(plans.conventions.layouts.of(Kind.REFERENCE, 1))
            nothing = next(
                each for each in plans.conventions.module.types[register.content.name].constructors if not each.fields
            )
            self._register = (Record(nothing, ()),)
            arguments = [self._empty, *arguments, self._empty]
        elif changes:
            result = Form(Items(tuple, ()), self._executor.entries[entry].result_type, [result, changes])
        self._arguments, self._result = plans.arguments(arguments), plans.outward(result, result_rep)
        self._changes = changes and plans.outward(changes)

    def changed_watches(self) -> list[Hashable]:
        return [key for key, (get, value) in self._translation.watches.items() if get() is not value]

    def outside_values(self) -> dict[Hashable, tuple[str, Any]]:
        return {each.key: (each.name, each.get()) for each in self._translation.outsides}

    def run(self, args: tuple[Any, ...]) -> Any:
        for get, value in self.watches:
            if get() is not value:
                raise Misfit
        if self._constants:
            args = self._without_constants(args)
        if self._getters:
            args = (*args, *[get() for get in self._getters])
        context = take_context()
        try:
            crossing = Crossing(self._executor, context, self._plans)
            try:
                crossing.send(
                    self._arguments,
                    (self._register, *args, self._register) if self._is_in_two_steps else args,
                    context.frame,
                )
            except (MisfitError, AttributeError) as misfit:
                raise Misfit(str(misfit)) from None
            if self._watcher:
                return self._run_changing(crossing, self._watcher.targets(args), len(args))
            self._executor.invoke(crossing, "main")
            return crossing.receive(self._result, context.frame)
        except ExecutionError as fault:
            error = as_python_error(fault, self._translation.errors)
        finally:
            context.hand_back()
        raise error

    def _without_constants(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        if any(repr(args[at]) != repr(value) for at, value in self._constants):
            raise Misfit
        return tuple([arg for at, arg in enumerate(args) if at not in dict(self._constants)])

    def _run_changing(self, crossing: Crossing, targets: Sequence[Target], count: int) -> Any:
        frame, token = crossing.context.frame, given_records.set(lambda number: targets[number - 1].owner)
        register, changes = word_at(frame + 8 * (count + 2)), ()
        try:
            self._executor.invoke(crossing, "attempt" if self._is_in_two_steps else "main")
            result = crossing.receive(self._result, frame)
            if not self._is_in_two_steps:
                result, changes = result
            return result
        finally:
            # A batch that was interrupted has left results that are only partly there.
            if self._is_in_two_steps and not crossing.context.words[Field.IS_RUNNING_WAITING]:
                write_words(frame + 8, [register])
                self._executor.invoke(crossing, "changes")
                changes = crossing.receive(self._changes, frame)  # type: ignore[arg-type]
            given_records.reset(token)
            apply_changes(targets, changes)
