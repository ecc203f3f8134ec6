"""The executor `vm`: the whole program as machine code. No Python runs between entry and return."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from ...base.errors import ExecutionError, InternalError, known_as
from ...ir.dtypes import DTYPES, NAMES
from ...ir.limits import deep_recursion
from ...ir.types import Type
from ..boundary.crossing import has_bare_options
from ..boundary.plain_values import ArgumentWriter, Frame, ResultReader, fields_at, frame_of
from ..bytecode.instructions import Expect, Mark, WriteRef
from ..bytecode.layouts import OBJECT, ClosureCode, Layout, Rep, Text
from ..bytecode.outlines import Opened, misfit_message
from ..faults import add_calls
from ..llvm.machine_code import MachineCode
from ..llvm.translate import callable_routines, translate
from ..runtime.context import FINISHED, Context, Field, borrowed_context
from ..runtime.words import Image, scalar_bits, scalar_from_bits, take_tensor, word_at, words_at, write_words
from ..values import Closure
from .compiled import CompiledExecutor
from .executor import Invocation, Roles, can_trade_closures


class NativeExecutor(CompiledExecutor):
    def _link(self, imports: dict[str, int] | None = None) -> None:
        program = self.program
        # A cycle of references rightly stays until the heap is emptied. `bytecode` checks such programs.
        self.checks_leaks = self._verify and not any(isinstance(each, WriteRef) for each in program.instructions())
        self._constants = Image()
        table = self._constants.add([self._constants.add_tensor(array) for array in program.constants])
        self._constants.flush()
        exports = ["layouts", *[f"enter{n}" for n in callable_routines(program)]]
        self.native = MachineCode(
            program,
            "vm",
            deep_recursion()(lambda: translate(program)),
            exports,
            {"constants": table, **(imports or {})},
            self._saved,
        )
        self.requests = program.requests()
        symbols = self.native.symbols
        self.layout_table = symbols["layouts"]
        self.entry_points = {number: symbols[f"enter{number}"] for number in callable_routines(program)}
        self._writer, self.result_reader = (
            ArgumentWriter(self._module, program.layouts, self._overwritten),
            ResultReader(program.layouts),
        )
        self._plain_encodings = {name: self._encodings(name) for name in self.entries}

    def _run(self, callee: str | Closure, types: Sequence[Type], args: Sequence[Any], roles: Roles) -> Any:
        if (
            isinstance(callee, str)
            and (encodings := self._plain_encodings[callee]) is not None
            and (frame := frame_of(args, encodings))
        ):
            with borrowed_context() as context:
                return _NativeCall(self, context).call_plainly(callee, frame)
        return super()._run(callee, types, args, roles)

    def empty_log(self) -> None:
        """The profiler's log is full."""

    def _encodings(self, name: str) -> list[Any] | None:
        """Of the function's parameters, if its calls can take the quick way."""
        function, routine = self.entries[name], self.program.routines[self.program.entries[name]]
        if can_trade_closures(function, self._module) or has_bare_options(self._module):
            return None
        return list(map(self._writer.encoding, function.type.params, routine.registers))

    @contextmanager
    def _invocation(self) -> Iterator[Invocation]:
        with borrowed_context() as context:
            yield _NativeCall(self, context)


class _NativeCall:
    """A value is an `OBJECT` word, or an array that becomes one where that is needed. Arguments are immortal."""

    def __init__(self, executor: NativeExecutor, context: Context) -> None:
        self._executor, self._context, self._layouts = executor, context, executor.program.layouts
        self._lent: dict[int, np.ndarray] = {}  # that come back as themselves, by the address of their headers
        self._taken: list[np.ndarray] = []  # whose memory the heap's objects may still point to
        self._texts: list[Text] = []
        self._arrays: dict[int, np.ndarray] = {}  # that went in, by the address of their headers
        self._is_running = False

    @cached_property
    def _image(self) -> Image:
        return Image()

    def call(self, name: str, args: list[Any]) -> Any:
        return self._run(self._executor.program.entries[name], args)

    def call_closure(self, closure: Any, args: list[Any]) -> Any:
        self._image.flush()
        return self._run(known_as(ClosureCode, self._layout_of(closure).head).function, [closure, *args])

    def call_plainly(self, name: str, frame: Frame) -> Any:
        """Gives the result as Python sees it."""
        self._lent = frame.lent
        returned = self._enter(self._executor.program.entries[name], frame.address)
        result = returned
        if isinstance(returned, int):
            result = self._executor.result_reader.read(returned, self.open, frame.lent_ids)
        self.check_for_leaks(returned)
        return result

    def _run(self, number: int, args: list[Any]) -> Any:
        frame = self._image.add([0, *map(self._word, args, self._executor.program.routines[number].registers)])
        self._image.flush()
        return self._enter(number, frame)

    def _enter(self, number: int, frame: int) -> Any:
        executor, context = self._executor, self._context
        routine = executor.program.routines[number]
        self._is_running = True
        try:
            status = context.run(executor.entry_points[number], frame, self._answer, executor.layout_table)
            if status != FINISHED:
                raise executor.native.error(context, status, context.words[Field.BLAME] - 1)
        except ExecutionError as error:
            add_calls(error, map(executor.program.sites.__getitem__, context.waiting_calls()))
            raise
        finally:
            self._is_running = False
        return scalar_from_bits(word_at(frame), routine.result) if routine.result in DTYPES else word_at(frame)

    def _answer(self) -> None:
        """The arguments hold the number of a request and its operands, and then the answer."""
        executor, arguments = self._executor, self._context.address + 8 * Field.ARGUMENTS
        request = executor.requests[word_at(arguments)]
        if isinstance(request, Mark):
            return executor.empty_log()
        span = executor.program.sites[request.site]
        if isinstance(request, Expect):
            raise ExecutionError(str(misfit_message(self.open(word_at(arguments + 8)), request.form)), span)
        result = executor.call_host(
            self, request.callee, words_at(arguments + 8, len(request.args)), request.result, span
        )
        if (
            isinstance(result, np.ndarray) and result.ndim
        ):  # the code copies it to its heap, so a loop of calls keeps none
            result.flags.writeable = False
            self._last_answer = Image(32)
            write_words(arguments, [self._last_answer.add_tensor(result)])
            self._last_answer.flush()
        else:
            write_words(arguments, [self._word(result, OBJECT)])
            self._image.flush()

    def check_for_leaks(self, result: Any) -> None:
        if self._executor.checks_leaks:
            if isinstance(result, int):
                self._context.runtime.release(self._context.address, result)
            if self._context.holds_objects():
                raise InternalError("objects are left on the heap after the call")

    def _word(self, value: Any, rep: Rep) -> int:
        if isinstance(value, int):
            return value
        if rep != OBJECT:
            return scalar_bits(value)
        if value.ndim or NAMES[value.dtype] in self._layouts.stored_scalars:
            self._arrays[word := self._image.add_tensor(value)] = value
            return word
        layout = self._layouts.of(NAMES[value.dtype], 1)
        return scalar_bits(value) << 32 | layout.immediate if layout.is_immediate else self.make(layout.head, [value])

    def _layout_of(self, word: int) -> Layout:
        return self._layouts.all[(word & 0xFFFFFFFF) >> 1 if word & 1 else word_at(word) >> 32]

    def make(self, head: Any, fields: list[Any]) -> Any:
        if type(head) is Text:  # a layout for each would stay for good, so the payload tells which it is
            self._texts.append(head)
            return len(self._texts) << 32 | self._layouts.of(Text(None), 0).immediate
        layout = self._layouts.of(head, len(fields))
        if not fields:
            return layout.immediate
        words = [layout.number << 32] * (len(fields) + 1)
        for index, slot in enumerate(layout.slots):
            field = fields[index]
            words[slot] = field if type(field) is int else self._word(field, layout.reps[index])
        return self._image.add(words)

    def open(self, value: Any) -> Opened:
        if not isinstance(value, int):
            return value
        layout = self._layout_of(value)
        if not layout.number:  # a tensor
            if self._is_running:
                return take_tensor(self._context, value, copies=True)
            if value in self._lent:
                return self._lent[value]
            self._taken.append(tensor := take_tensor(self._context, value))
            return tensor
        if isinstance(layout.head, str):
            return scalar_from_bits(value >> 32 if value & 1 else word_at(value + 8), layout.head)
        if isinstance(layout.head, Text) and value >> 32:
            return self._texts[(value >> 32) - 1], ()
        return layout.head, fields_at(value, layout)

    def array_behind(self, value: Any) -> Any:
        return self._arrays.get(value) if isinstance(value, int) else value

    def sharing(self, value: Any) -> int | None:
        return value if type(value) is int and value & 1 == 0 and word_at(value) & 0xFFFFFFFF != 1 else None

    def set_content(self, reference: Any, content: Any) -> None:
        word = self._word(content, OBJECT)
        self._image.flush()
        write_words(reference + 8, [word])
