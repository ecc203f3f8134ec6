"""The executor `vm`: the whole program as machine code. No Python runs between entry and return."""

from __future__ import annotations

from collections.abc import Sequence

from ...base.errors import ExecutionError, InternalError, UnplacedError, known_as
from ...ir.limits import deep_recursion
from ..boundary.context import FINISHED
from ..boundary.crossing import Crossing
from ..boundary.transfer import RecordMemory, Transfer
from ..bytecode.instructions import Expect, Mark
from ..bytecode.layouts import OBJECT, Rep
from ..bytecode.outlines import misfit_of
from ..faults import add_calls
from ..llvm.machine_code import MachineCode
from ..llvm.translate import callable_routines, translate
from ..runtime.fields import Field
from ..runtime.library import batches, collector
from ..runtime.words import ConstantTable, word_at, words_at, write_words
from ..values import Closure
from .compiled import CompiledExecutor


class NativeExecutor(CompiledExecutor):
    def _link(self, imports: dict[str, int] | None = None) -> None:
        program = self.program
        # A cycle of references may rightly stay until the heap is emptied. `bytecode` checks such programs.
        may_cycle = program.may_cycle
        self.checks_leaks = self._verify and not may_cycle
        self._constants = ConstantTable(program.constants)
        libraries = (collector().symbols if may_cycle else {}) | (batches().symbols if program.has_batches else {})
        self.native = MachineCode(
            program,
            "vm",
            deep_recursion()(lambda: translate(program)),
            [f"enter{number}" for number in callable_routines(program)],
            {"constants": self._constants.address, **libraries, **(imports or {})},
            self._saved,
        )
        self.requests = program.requests()
        self._entry_points = {number: self.native.symbols[f"enter{number}"] for number in callable_routines(program)}

    def empty_log(self) -> None:
        """The profiler's log is full."""

    def representations(self, name: str) -> Sequence[Rep]:
        routine = self.program.routines[self.program.entries[name]]
        return [*routine.registers[: routine.params], routine.result]

    def invoke(self, crossing: Crossing, callee: str | Closure) -> None:
        context, program = crossing.context, self.program
        number = program.entries[callee] if isinstance(callee, str) else callee.head.function
        if self.checks_leaks:
            routine = program.routines[number]
            args = words_at(context.frame + 8, routine.params)
            crossing.held.append(([args[at] for at in routine.borrowed], routine.result))
        try:
            status = context.run(self._entry_points[number], self.conventions.rows, self._answer, crossing)
            if status != FINISHED:
                raise self.native.error(context.words, status, context.words[Field.BLAME] - 1)
        except ExecutionError as error:
            add_calls(error, map(program.sites.__getitem__, context.waiting_calls()))
            raise

    def _answer(self, crossing: Crossing) -> None:
        """The frame holds the number of a request and its operands, and then the answer."""
        frame = crossing.context.frame
        request = self.requests[word_at(frame)]
        if isinstance(request, Mark):
            return self.empty_log()
        span = self.program.sites[request.site]
        if isinstance(request, Expect):
            value = Transfer(crossing, memory := RecordMemory()).take(frame + 8)
            misfit = known_as(UnplacedError, misfit_of(memory.open(value), request.form))
            raise ExecutionError(str(misfit), span).of_kind(misfit.kind)
        places = range(frame + 8, frame + 8 * (1 + len(request.args)), 8)
        write_words(frame, [self.call_host(crossing, request.callee, places, request.result, span)])

    def _check_for_leaks(self, crossing: Crossing) -> None:
        context, (borrowed, result) = crossing.context, crossing.held[-1]
        for word in [*borrowed, *[word_at(context.frame)] * (result == OBJECT)]:
            context.runtime.release(context.address, word)
        if context.holds_objects():
            raise InternalError("objects are left on the heap after the call")
