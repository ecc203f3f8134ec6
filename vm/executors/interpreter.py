"""The executor `bytecode`: a Python loop over the instructions, which calls the compiled kernels.

It keeps a count on every object and checks each use, retain and release against it. So a fault in the counts, which
native code would turn into a crash or a leak, is an `InternalError` here. Each instruction has a method of its
mnemonic's name.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from ...base.classes import dataclass
from ...base.errors import ExecutionError, InternalError
from ...base.memory import OBJECT_BYTES, require_room
from ...ir.dtypes import NAMES
from ...kernels.llvm import FunctionText
from ...kernels.lowering import Recipe
from ...kernels.user import UserRecipe
from ..boundary.context import Context, borrowed_context
from ..boundary.crossing import Crossing
from ..boundary.plans import Case, Plan, Plans, Use
from ..boundary.transfer import Transfer
from ..bytecode import instructions as op
from ..bytecode.instructions import INSTRUCTIONS, Instruction, Reg
from ..bytecode.layouts import OBJECT, Kind, Layout, Rep, Text, kernel_rep
from ..bytecode.outlines import Opened, misfit_of
from ..bytecode.program import Routine
from ..bytecode.recipes import operand_reps
from ..faults import MAX_INTERPRETED_DEPTH, NO_CLAUSE, TOO_DEEP, add_calls, fault
from ..llvm.machine_code import MachineCode
from ..llvm.native_module import NativeModule, load_words, store_word
from ..runtime.fields import Status
from ..values import Closure
from .compiled import CompiledExecutor
from .executor import interpret

_IMMORTAL = -1


@dataclass(slots=True, eq=False, repr=False)
class _Object:
    """A tensor or a boxed scalar has its array for a field. An unboxed scalar is a bare array, and an enum a layout."""

    layout: Layout
    fields: list[Any]
    count: int


@dataclass(slots=True, eq=False)
class _Frame:
    """A routine or a branch that is running. A branch shares the registers of its routine."""

    code: Iterator[Instruction]
    routine: Routine
    registers: list[Any]
    depth: int
    waiting: Reg = 0  # for the value of the frame above
    call: int | None = None  # the site of the call that it waits for, if it is no branch


class Interpretation:
    def __init__(self, executor: BytecodeExecutor, crossing: Crossing, context: Context) -> None:
        """The kernels run in `context`, which is not that of the call's arguments."""
        self.transfer = Transfer(crossing, self)
        self._executor, self._program, self._context = executor, executor.program, context
        self._handlers = {declared: getattr(self, f"_{declared.mnemonic}") for declared in INSTRUCTIONS}
        self._frames: list[_Frame] = []
        self._live = 0
        self._references: set[_Object] = set()
        self._blamed_site = -1
        self._result: Any = None

    # The invocation

    def call(self, name: str, args: list[Any]) -> Any:
        return self._run(self._program.entries[name], args)

    def call_closure(self, closure: Any, args: list[Any]) -> Any:
        return self._run(closure.layout.head.function, [closure, *args])

    def _run(self, number: int, args: list[Any]) -> Any:
        frames, handlers = self._frames, self._handlers
        self._push(number, list(map(self._from_host, args, self._program.routines[number].registers)), 0)
        try:
            while frames:
                frame = frames[-1]
                instruction = next(frame.code)
                handlers[type(instruction)](instruction, frame.registers)
        except ExecutionError as error:
            add_calls(error, [self._program.sites[each.call] for each in frames[-2::-1] if each.call is not None])
            raise
        finally:
            frames.clear()  # or their objects would wait for the collector of cycles
        return self._result

    def check_for_leaks(self, result: Any) -> None:
        self._drop(result)
        while self._references:  # emptying the cells breaks every cycle
            cell = self._references.pop()
            self._drop(cell.fields.pop())
        if self._live:
            raise InternalError(f"{self._live} objects are left on the heap after the call")

    def _from_host(self, value: Any, rep: Rep) -> Any:
        if isinstance(value, _Object):
            return value if rep == OBJECT else value.layout
        return _Object(self._array_layout(value), [value], _IMMORTAL) if rep == OBJECT else value

    def _array_layout(self, array: np.ndarray) -> Layout:
        return (
            self._program.layouts.of(Kind.TENSOR, 0) if array.ndim else self._program.layouts.of(NAMES[array.dtype], 1)
        )

    def make(self, head: Any, fields: list[Any]) -> Any:
        if type(head) is Text:  # among the program's layouts, it would stay for good
            return _Object(Layout(-1, head, ()), [], _IMMORTAL)
        layout = self._program.layouts.of(head, len(fields))
        made = _Object(layout, list(map(self._from_host, fields, layout.reps)), _IMMORTAL)
        if head is Kind.REFERENCE:
            self._references.add(made)
        return made

    def open(self, value: Any) -> Opened:
        if isinstance(value, Layout | np.ndarray):
            return (value.head, ()) if isinstance(value, Layout) else value
        return value.fields[0] if _alive(value).layout.holds_array else (value.layout.head, value.fields)

    def array_in(self, value: Any) -> Any:
        """That of a tensor or a scalar, boxed or not. Any other value stays itself."""
        return value.fields[0] if isinstance(value, _Object) and value.layout.holds_array else value

    def set_content(self, reference: Any, content: Any) -> None:
        reference.fields[0] = self._from_host(content, OBJECT)

    # Objects

    def _new(self, layout: Layout, fields: list[Any]) -> _Object:
        self._live += 1
        return _Object(layout, fields, 1)

    def _drop(self, first: Any) -> None:
        waiting = [first]
        while waiting:
            value = waiting.pop()
            if isinstance(value, _Object) and _alive(value).count != _IMMORTAL:
                value.count -= 1
                if value.count == 0:
                    self._live -= 1
                    self._references.discard(value)
                    waiting += value.fields
                    value.fields = []

    def _load_scalar(self, load: op.LoadScalar, registers: list[Any]) -> None:
        registers[load.dst] = load.value

    def _load_constant(self, load: op.LoadConstant, registers: list[Any]) -> None:
        registers[load.dst] = self._from_host(self._program.constants[load.constant], OBJECT)

    def _box(self, box: op.Box, registers: list[Any]) -> None:
        value = registers[box.src]
        is_enum = isinstance(value, Layout)
        registers[box.dst] = self._new(value, []) if is_enum else self._new(self._array_layout(value), [value.copy()])

    def _unbox(self, unbox: op.Unbox, registers: list[Any]) -> None:
        box = _alive(registers[unbox.src])
        registers[unbox.dst] = box.fields[0].copy() if box.fields else box.layout

    def _make(self, make: op.Make, registers: list[Any]) -> None:
        if self._frames[-1].routine.registers[make.dst] != OBJECT:
            registers[make.dst] = make.layout
            return
        if make.cell is not None:
            self._give_up_cell(make.cell, len(make.fields), registers)
        registers[make.dst] = made = self._new(make.layout, _read(registers, make.fields))
        if make.layout.head is Kind.REFERENCE:
            self._references.add(made)

    def _get_field(self, get: op.GetField, registers: list[Any]) -> None:
        if _alive(registers[get.obj]).layout is not get.layout:
            raise InternalError(f"a {registers[get.obj].layout} is read as a {get.layout}")
        registers[get.dst] = registers[get.obj].fields[get.index]

    def _pack(self, pack: op.Pack, registers: list[Any]) -> None:
        registers[pack.dst] = tuple(_read(registers, pack.fields))

    def _unpack(self, unpack: op.Unpack, registers: list[Any]) -> None:
        for dst, value in zip(unpack.dsts, registers[unpack.src], strict=True):
            registers[dst] = value

    def _unshare(self, unshare: op.Unshare, registers: list[Any]) -> None:
        (tensor,) = (cell := _alive(registers[unshare.ref])).fields
        if tensor.count != 1:
            cell.fields[0] = self._new(tensor.layout, [tensor.fields[0].copy()])
            self._drop(tensor)

    def _read_ref(self, read: op.ReadRef, registers: list[Any]) -> None:
        registers[read.dst] = _retained(_alive(registers[read.ref]).fields[0])

    def _write_ref(self, write: op.WriteRef, registers: list[Any]) -> None:
        cell, content = _read(registers, (write.ref, write.src))
        old, cell.fields[0] = cell.fields[0], content
        self._drop(old)

    def _writable(self, writable: op.Writable, registers: list[Any]) -> None:
        tensor = _alive(registers[writable.src])
        (array,) = tensor.fields
        registers[writable.dst] = (
            _retained(tensor) if array.flags.writeable else self._new(tensor.layout, [array.copy()])
        )

    def _expect(self, expect: op.Expect, registers: list[Any]) -> None:
        obj = _alive(registers[expect.obj])
        opened = obj.fields[0] if obj.layout.holds_array else (obj.layout.head, obj.fields)
        if misfit := misfit_of(opened, expect.form):
            raise self._fault(str(misfit), expect.site).of_kind(misfit.kind)

    def _call_host(self, call: op.CallHost, registers: list[Any]) -> None:
        args, span = _read(registers, call.args), self._program.sites[call.site]
        registers[call.dst] = self._from_host(self.transfer.call_host(call.callee, args, call.result, span), OBJECT)

    def _retain(self, retain: op.Retain, registers: list[Any]) -> None:
        _retained(registers[retain.obj])

    def _release(self, release: op.Release, registers: list[Any]) -> None:
        self._drop(registers[release.obj])

    def _dismantle(self, dismantle: op.Dismantle, registers: list[Any]) -> None:
        for index in dismantle.kept:
            _retained(_alive(registers[dismantle.obj]).fields[index])
        if dismantle.cell is not None:
            self._live += 1
            registers[dismantle.cell] = len(dismantle.layout.reps)
        self._drop(registers[dismantle.obj])

    def _free_cell(self, free: op.FreeCell, registers: list[Any]) -> None:
        self._give_up_cell(free.cell, len(free.layout.reps), registers)

    def _give_up_cell(self, cell: Reg, fields: int, registers: list[Any]) -> None:
        """A cell is its number of fields. It counts as an object, so one that no path uses shows as a leak."""
        if registers[cell] != fields:
            raise InternalError("a cell is used twice, or for an object of another size")
        registers[cell], self._live = None, self._live - 1

    def _mark(self, mark: op.Mark, registers: list[Any]) -> None:
        raise InternalError("only the vm is profiled")

    # Kernels

    def _may_wait(self, test: op.MayWait, registers: list[Any]) -> None:
        _read(registers, (test.rows, test.weight))
        registers[test.dst] = np.array(False)

    def _await(self, instruction: op.Await, registers: list[Any]) -> None:
        _read(registers, instruction.objs)

    def _call_kernel(self, call: op.CallKernel, registers: list[Any]) -> None:
        context, (arguments, results) = self._context, self._executor.kernel_plans[call.kernel]
        crossing, args = Crossing(self._executor, context, arguments.plans), _read(registers, call.args)
        crossing.send(arguments, (call.site, *map(self.array_in, args)), context.frame)
        status = context.run(self._executor.kernel_entries[call.kernel], self._executor.conventions.rows)
        if status != Status.FINISHED:
            raise self._executor.native.error(context.words, status, self._blamed_site)
        arrays = [crossing.receive(plan, context.frame + 8 * at) for at, plan in enumerate(results)]
        context.clear()
        for dst, array in zip(call.dsts, arrays, strict=True):
            is_object = self._frames[-1].routine.registers[dst] == OBJECT
            registers[dst] = self._new(self._array_layout(array), [array]) if is_object else array
        require_room(sum([array.nbytes for array in arrays]), is_taken=True)

    # Control

    def _push(self, number: int, args: list[Any], depth: int) -> None:
        require_room(OBJECT_BYTES)
        routine = self._program.routines[number]
        registers = args + [None] * (len(routine.registers) - len(args))
        self._frames.append(_Frame(iter(routine.code), routine, registers, depth))

    def _suspend(self, dst: Reg | None, call: int | None = None) -> _Frame:
        """Let the running frame wait for `dst`. Without one, what follows replaces it."""
        if dst is None:
            return self._frames.pop()
        self._frames[-1].waiting, self._frames[-1].call = dst, call
        return self._frames[-1]

    def _invoke(self, dst: Reg | None, number: int, args: list[Any], site: int) -> None:
        depth = self._suspend(dst, site).depth + (dst is not None)
        if depth > MAX_INTERPRETED_DEPTH:
            raise self._fault(TOO_DEEP, site)
        self._push(number, args, depth)

    def _call(self, call: op.Call, registers: list[Any]) -> None:
        self._invoke(call.dst, call.function, _read(registers, call.args), call.site)

    def _call_closure(self, call: op.CallClosure, registers: list[Any]) -> None:
        args = _read(registers, (call.closure, *call.args))
        self._invoke(call.dst, args[0].layout.head.function, args, call.site)

    def _branch(self, dst: Reg | None, code: op.Code) -> None:
        frame = self._suspend(dst)
        self._frames.append(_Frame(iter(code), frame.routine, frame.registers, frame.depth))

    def _if(self, branch: op.If, registers: list[Any]) -> None:
        self._branch(branch.dst, branch.branches[0 if registers[branch.condition] else 1])

    def _switch(self, switch: op.Switch, registers: list[Any]) -> None:
        value = registers[switch.obj]
        layout = value if isinstance(value, Layout) else _alive(value).layout
        self._branch(switch.dst, switch.branches[[layout in case for case in switch.cases].index(True)])

    def _return(self, instruction: op.Return | op.Yield, registers: list[Any]) -> None:
        self._frames.pop()
        (self._result,) = _read(registers, (instruction.src,))
        if self._frames:
            self._frames[-1].registers[self._frames[-1].waiting] = self._result

    _yield = _return

    def _fail_match(self, fail: op.FailMatch, registers: list[Any]) -> None:
        raise self._fault(NO_CLAUSE, fail.site)

    def _blame(self, blame: op.Blame, registers: list[Any]) -> None:
        self._blamed_site = blame.site

    def _fault(self, message: str, site: int) -> ExecutionError:
        sites = self._program.sites
        return fault(message, sites[site], sites[self._blamed_site] if self._blamed_site >= 0 else None)


class BytecodeExecutor(CompiledExecutor):
    interpretation: ClassVar[type[Interpretation]] = Interpretation  # a tool may put a subclass here

    def _link(self) -> None:
        names = [f"enter{number}" for number in range(len(self.program.kernels))]
        if names:
            self.native = MachineCode(
                self.program, f"kernels, bounds checked: {self._verify}", self._written, names, {}
            )
        self.kernel_entries = [self.native.symbols[name] for name in names]
        plans = Plans(self.conventions)
        self.kernel_plans = [_kernel_plans(plans, recipe) for recipe in self.program.kernels]

    def _written(self) -> NativeModule:
        native = NativeModule(self.program, check_bounds=self._verify)
        for number, recipe in enumerate(self.program.kernels):
            _write_kernel_entry(native, number, recipe)
        return native

    def invoke(self, crossing: Crossing, callee: str | Closure) -> None:
        with borrowed_context() as context:
            interpretation = self.interpretation(self, crossing, context)
            interpretation.check_for_leaks(interpret(interpretation, callee))


def _kernel_plans(plans: Plans, recipe: Recipe | UserRecipe) -> tuple[Case, list[Plan]]:
    arguments = [plans.of(None, Use.HIDDEN, rep) for rep in ("int32", *operand_reps(recipe))]
    return plans.arguments(arguments), [plans.of(None, Use.USER, kernel_rep(type)) for type in recipe.results]


def _write_kernel_entry(native: NativeModule, number: int, recipe: Recipe | UserRecipe) -> None:
    """From its second word, the frame holds the site and the arguments. The results go to its start."""
    out = FunctionText(native.text)
    (site,) = load_words(out, "%frame", ["int32"], first=1)
    if number in native.wide:
        native.call_wide(out, number, site, out.word_address("%frame", 2), "%frame")
    else:
        args = load_words(out, "%frame", operand_reps(recipe), first=2)
        for position, result in enumerate(native.call_kernel(out, number, site, args)):
            store_word(out, "%frame", position, result, kernel_rep(recipe.results[position]))
    out.do("ret void")
    out.finish(f"void @enter{number}(ptr %context, ptr %frame)", recipe.name)


def _alive(value: _Object) -> _Object:
    if value.count == 0:
        raise InternalError(f"a {value.layout} is used after it was freed")
    return value


def _retained(value: _Object) -> _Object:
    if _alive(value).count != _IMMORTAL:
        value.count += 1
    return value


def _read(registers: list[Any], wanted: Sequence[Reg]) -> list[Any]:
    return [_alive(value) if type(value := registers[reg]) is _Object else value for reg in wanted]
