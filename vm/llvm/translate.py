"""Translate bytecode to LLVM. Each instruction has a method of its mnemonic's name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from ...base.errors import known_as
from ...base.ordering import dependencies_first
from ...ir.dtypes import BYTES, DTYPES, as_bits
from ...ir.vectors import VectorUnit
from ...kernels.abi import Holding, TensorWord
from ...kernels.llvm import FunctionText, literal
from ...kernels.operands import Opener
from ..bytecode import instructions as op
from ..bytecode.instructions import Code, Reg
from ..bytecode.layouts import ENUM, OBJECT, ClosureCode, Layout
from ..bytecode.program import Program, Routine
from ..faults import NO_CLAUSE
from ..runtime.fields import NOTHING, Field, Status
from ..runtime.library import template
from . import drops
from .call_stack import CallStack
from .casts import branch_on_outline, layout_number
from .conventions import ANY_CLOSURE, Conventions, packed, received_result, result_type, returned, unpacked
from .holes import Hole, holes_of
from .native_module import NativeModule, from_word, load_words, rep_type, store_word, to_word
from .tight_loops import ROUNDS_BETWEEN_POLLS, TightLoop, tight_loop

# LLVM's optimiser takes more than linear time in the length of a function. A longer routine is an unrolled model,
# whose time goes into its kernels, so it becomes a plain list of calls. One that loops is worth more effort.
_MAX_OPTIMISED_INSTRUCTIONS = 1_000
_MAX_OPTIMISED_INSTRUCTIONS_OF_A_LOOP = 6_000
_MAX_INLINED_LOOP = 24
_MAX_UNCHECKED_FRAMES = 16
_MAX_WAITING_HOLES = 1 << 26  # more calls than the stack would hold


_marks = cache(lambda: template("marks.ll"))


class _Whole(NamedTuple):
    """What the translations of all routines share."""

    native: NativeModule
    program: Program
    conventions: Conventions
    fallible: set[int]
    requests: dict[op.Instruction, int]
    has_drop: bool
    loops: list[TightLoop | None]
    kept_apart: set[int]


def translate(program: Program, unit: VectorUnit | None = None) -> NativeModule:
    """Exports `enter<N>` for each routine that Python may call. Imports the table `constants`."""
    native = NativeModule(program, has_batches=program.has_batches, unit=unit)
    codes = [f"ptr {_code_of(layout)}" for layout in program.layouts.all]
    native.text.tables["closure_code"] = f"[{len(codes)} x ptr]", f"[{', '.join(codes)}]"
    native.text.declare("@constants = external constant i64")
    requests: dict[op.Instruction, int] = {request: number for number, request in enumerate(program.requests())}
    fallible = _fallible_callees(program, native.checking_kernels)
    loops, has_drop = (
        [tight_loop(routine, number, native.may_wait) for number, routine in enumerate(program.routines)],
        drops.write_drop(native.text, program),
    )
    whole = _Whole(
        native, program, Conventions(program), fallible, requests, has_drop, loops, _kept_apart(program, loops)
    )
    native.text.has_checked_loops = any(map(_indexes_tensors, program.routines, loops))
    for number, unchecked in enumerate(_unchecked_callees(program)):
        _Translator(whole, number, unchecked).write()
    for number in callable_routines(program):
        _write_entry(whole, number)
    return native


def callable_routines(program: Program) -> list[int]:
    return [*program.entries.values(), *program.closure_routines()]


def _unchecked_callees(program: Program) -> list[set[int]]:
    """For each routine, those that it calls without a stack check. Every cycle and every long chain has one."""
    calls = {number: routine.callees() for number, routine in enumerate(program.routines)}
    heights: dict[int, int] = {}
    unchecked: list[set[int]] = [set() for _ in calls]
    for number in dependencies_first(calls, calls):
        below = {callee: heights[callee] for callee in calls[number] if callee in heights}
        heights[number] = 1 + max(below.values(), default=0)
        band = heights[number] // _MAX_UNCHECKED_FRAMES
        unchecked[number] = {callee for callee, height in below.items() if height // _MAX_UNCHECKED_FRAMES == band}
    return unchecked


def _kept_apart(program: Program, loops: Sequence[TightLoop | None]) -> set[int]:
    """Loops that are not inlined: a call costs them little, and LLVM is slow on a long function."""

    def is_apart(number: int, routine: Routine) -> bool:
        is_small = sum(1 for _ in routine.instructions()) <= _MAX_INLINED_LOOP
        return number in routine.callees() and not is_small and not _indexes_tensors(routine, loops[number])

    return {number for number, routine in enumerate(program.routines) if is_apart(number, routine)}


def _indexes_tensors(routine: Routine, loop: TightLoop | None) -> bool:
    return loop is not None and any(
        reg in loop.fixed and routine.registers[reg] == OBJECT for call in loop.kernels for reg in call.args
    )


def _fallible_callees(program: Program, checking_kernels: set[int]) -> set[int]:
    """The routines that can end in a fault of the program's own. Only calls of these go on the call stack."""
    callers: defaultdict[int, list[int]] = defaultdict(list, {n: [ANY_CLOSURE] for n in program.closure_routines()})
    waiting: list[int] = []
    for number, routine in enumerate(program.routines):
        for each in routine.instructions():
            if isinstance(each, op.Call | op.CallClosure):
                callers[each.function if isinstance(each, op.Call) else ANY_CLOSURE].append(number)
            elif isinstance(each, op.FailMatch | op.Expect | op.CallHost) or (
                isinstance(each, op.CallKernel) and each.kernel in checking_kernels
            ):
                waiting.append(number)
    return set(dependencies_first(waiting, callers))


def _code_of(layout: Layout) -> str:
    return f"@routine{layout.head.function}" if isinstance(layout.head, ClosureCode) else "null"


def _write_entry(whole: _Whole, number: int) -> None:
    """The frame holds the result and then the arguments, a word each."""
    out, routine = FunctionText(whole.native.text), whole.program.routines[number]
    reps = routine.registers[: routine.params]
    args = whole.conventions.passed(out, number, load_words(out, "%frame", reps, first=1), reps)
    result = out.value(f"call {rep_type(routine.result)} @routine{number}({args}) noinline")
    store_word(out, "%frame", 0, result, routine.result)
    if whole.native.patience:
        out.do("call void @await_all(ptr %context, i32 -1)")
    out.do("ret void")
    out.finish(f"void @enter{number}(ptr %context, ptr %frame)", routine.name)


def _is_huge(routine: Routine, unchecked: set[int]) -> bool:
    code = list(routine.instructions())
    may_loop = any(isinstance(each, op.Call) and each.function not in unchecked for each in code)
    return len(code) > (_MAX_OPTIMISED_INSTRUCTIONS_OF_A_LOOP if may_loop else _MAX_OPTIMISED_INSTRUCTIONS)


class _Join(NamedTuple):
    """Where the branches of an instruction meet."""

    label: str
    incoming: list[str]  # the phi's inputs
    has_broken_call_stack: bool


class _Translator:
    def __init__(self, whole: _Whole, number: int, unchecked: set[int]) -> None:
        (
            self._native,
            self._program,
            self._conventions,
            self._fallible,
            self._requests,
            self._has_drop,
            loops,
            self._kept_apart,
        ) = whole
        self._number, self._unchecked = number, unchecked
        self._routine, self._out = self._program.routines[number], FunctionText(self._native.text)
        self._call_stack = CallStack(self._out)
        self._is_huge = _is_huge(self._routine, unchecked)
        self._values: dict[Reg, str] = {}
        self._param_reps = self._routine.registers[: self._routine.params]
        self._param_slots = [self._out.stack_slot(rep_type(rep)) for rep in self._param_reps]
        self._has_checked_stack = False  # on the path to this point
        self._joins: list[_Join] = []
        self._holes = holes_of(self._routine, number, self._native.checking_kernels)
        # One link of the call stack can stand for many calls, but only at one site.
        if number in self._fallible and len(self._holes) > 1:
            self._holes = {}
        self._loop = None if self._is_huge or self._holes else loops[number]
        self._done_ahead: set[op.Instruction] = set()
        self._opener = Opener(self._out)  # ahead of the loop
        calls = [each for each in self._routine.instructions() if isinstance(each, op.CallKernel)]
        self._sites_that_may_wait = {call.site for call in calls if self._native.may_wait(call.kernel)}

    def write(self) -> None:
        out, reps = self._out, self._param_reps
        params, args = self._conventions.received(out, self._number, reps)
        if self._holes:
            self._start_without_holes()
        if self._loop:
            self._start_loop(args)
        else:
            self._restart(args)
        out.start("start")
        for reg, slot in enumerate(self._param_slots):
            self._values.setdefault(reg, out.value(f"load {rep_type(reps[reg])}, ptr {slot}"))
        self._code(self._routine.code)
        signature = f"internal {result_type(self._routine.result)} @routine{self._number}({params})"
        self._out.finish(signature, self._routine.name, is_optimised=not self._is_huge, is_streaming=True)

    def _start_loop(self, args: Sequence[str]) -> None:
        """The rounds run in strips, with a poll between two."""
        out, (fixed, ahead, kernels) = self._out, known_as(TightLoop, self._loop)
        self._values.update({reg: value for reg, value in enumerate(args) if reg in fixed})
        self._code(tuple(ahead))
        self._done_ahead.update(ahead)
        for call in kernels:
            tensors = {at: self._values[reg] for at, reg in enumerate(call.args) if reg in fixed}
            self._native.operands(self._opener, call.kernel, str(call.site), tensors)
        self._rounds_left = out.stack_slot("i64")
        self._restart(args, "strip")
        out.start("strip")
        out.do(f"store i64 {ROUNDS_BETWEEN_POLLS}, ptr {self._rounds_left}")
        out.do("br label %start")

    def _next_round(self, call: op.Call) -> None:
        out, args = self._out, [self._values[arg] for arg in call.args]
        store_word(
            out, self._rounds_left, 0, left := out.value(f"add nsw i64 {self._word(self._rounds_left, 0)}, -1"), OBJECT
        )
        goes_on, ends = out.branch(out.value(f"icmp ne i64 {left}, 0"))
        out.start(goes_on)
        self._restart(args)
        out.start(ends)
        self._check_stack(call.site)
        self._restart(args, "strip")

    def _restart(self, args: Sequence[str], label: str = "start") -> None:
        self._call_stack.mend()
        for value, rep, slot in zip(args, self._param_reps, self._param_slots, strict=True):
            self._out.do(f"store {rep_type(rep)} {value}, ptr {slot}")
        self._out.do(f"br label %{label}")

    def _code(self, code: Code) -> None:
        if code and isinstance(code[-1], op.FailMatch):  # the whole heap is about to be emptied
            code = tuple([each for each in code if not isinstance(each, op.Release | op.FreeCell)])
        for instruction in code:
            if isinstance(instruction, op.Call) and (hole := self._holes.get(instruction)):
                return self._leave_hole(instruction, hole)
            if instruction not in self._done_ahead:
                getattr(self, f"_{instruction.mnemonic}")(instruction)

    def _rep(self, reg: Reg) -> str:
        return self._routine.registers[reg]

    def _pointer(self, reg: Reg) -> str:
        return self._out.value(f"inttoptr i64 {self._values[reg]} to ptr")

    def _word(self, pointer: str, slot: int) -> str:
        return self._out.value(f"load i64, ptr {self._out.word_address(pointer, slot)}")

    def _data(self, tensor: str) -> str:
        header = self._out.value(f"inttoptr i64 {tensor} to ptr")
        return self._out.value(f"load ptr, ptr {self._out.word_address(header, TensorWord.DATA)}")

    # Values

    def _load_scalar(self, load: op.LoadScalar) -> None:
        rep = self._rep(load.dst)
        word = literal(int.from_bytes(load.value.tobytes(), "little"), "uint64")
        self._values[load.dst] = from_word(self._out, word, rep)

    def _load_constant(self, load: op.LoadConstant) -> None:
        self._values[load.dst] = self._word("@constants", load.constant)

    def _box(self, box: op.Box) -> None:
        out, rep, value = self._out, self._rep(box.src), self._values[box.src]
        if rep in self._program.layouts.stored_scalars:
            described = f"i64 1, i64 0, i64 {DTYPES.index(rep)}"
            value = out.value(f"call i64 @new_tensor(ptr %context, i32 {box.site}, {described})")
            bits = from_word(out, to_word(out, self._values[box.src], rep), as_bits(rep))
            out.do(f"store i{8 * BYTES[rep]} {bits}, ptr {self._data(value)}")
        elif rep != ENUM:
            value = self._built(self._program.layouts.of(rep, 1), [box.src], box.site)
        self._values[box.dst] = value

    def _unbox(self, unbox: op.Unbox) -> None:
        rep, word = self._rep(unbox.dst), self._values[unbox.src]
        if rep in self._program.layouts.waiting_scalars:
            word = self._out.value(f"call i64 @bits_of_float(i64 {word})")
            self._values[unbox.dst] = from_word(self._out, word, rep)
            return
        if rep in self._program.layouts.stored_scalars:
            bits = self._out.value(f"load i{8 * BYTES[rep]}, ptr {self._data(word)}")
            word = to_word(self._out, bits, as_bits(rep))
        elif rep != ENUM:
            word = self._field(unbox.src, self._program.layouts.of(rep, 1), 0)
        if rep == ENUM or (rep not in self._program.layouts.stored_scalars and BYTES[rep] <= 4):
            self._assume_immediate(unbox.src, True)
        self._values[unbox.dst] = from_word(self._out, word, rep)

    def _make(self, make: op.Make) -> None:
        self._values[make.dst] = self._built(make.layout, make.fields, make.site, make.cell)

    def _built(self, layout: Layout, fields: Sequence[Reg], site: int, cell: Reg | None = None) -> str:
        out, wanted = self._out, f"ptr %context, i32 {site}, i64 {layout.bytes}"
        if layout.is_immediate:
            payload = to_word(out, self._values[fields[0]], self._rep(fields[0])) if fields else "0"
            return out.value(f"or i64 {out.value(f'shl i64 {payload}, 32')}, {layout.immediate}")
        pointer = out.value(
            f"call ptr @allocate({wanted})" if cell is None else f"call ptr @reuse({wanted}, ptr {self._values[cell]})"
        )
        out.do(f"store i64 {layout.number << 32 | 1}, ptr {pointer}")
        for reg, slot in zip(fields, layout.slots, strict=True):
            store_word(out, pointer, slot, self._values[reg], self._rep(reg))
        return out.value(f"ptrtoint ptr {pointer} to i64")

    def _field(self, obj: Reg, layout: Layout, index: int) -> str:
        if layout.is_immediate:
            return self._out.value(f"lshr i64 {self._values[obj]}, 32")
        return self._word(self._pointer(obj), layout.slots[index])

    def _get_field(self, get: op.GetField) -> None:
        self._values[get.dst] = from_word(self._out, self._field(get.obj, get.layout, get.index), self._rep(get.dst))

    def _read_ref(self, read: op.ReadRef) -> None:
        self._values[read.dst] = self._word(self._pointer(read.ref), 1)
        self._retain(op.Retain(read.dst))

    def _unshare(self, unshare: op.Unshare) -> None:
        out = self._out
        tensor = out.value(f"inttoptr i64 {self._word(self._pointer(unshare.ref), 1)} to ptr")
        is_shared, holding = (
            out.value(f"icmp ne i32 {out.value(f'load i32, ptr {tensor}')}, 1"),
            self._word(tensor, TensorWord.HOLDING),
        )
        others = [out.value(f"icmp ne i64 {holding}, {each}") for each in (Holding.OWN, Holding.GIVEN_UP)]
        with out.when(out.value(f"or i1 {is_shared}, {out.value(f'and i1 {others[0]}, {others[1]}')}")):
            later = "_later" * (unshare.site in self._sites_that_may_wait)
            out.do(f"call void @unshare{later}(ptr %context, i32 {unshare.site}, i64 {self._values[unshare.ref]}) cold")

    def _pack(self, pack: op.Pack) -> None:
        self._values[pack.dst] = packed(self._out, self._rep(pack.dst), [self._values[reg] for reg in pack.fields])

    def _unpack(self, unpack: op.Unpack) -> None:
        self._values.update(
            zip(unpack.dsts, unpacked(self._out, self._rep(unpack.src), self._values[unpack.src]), strict=True)
        )

    def _write_ref(self, write: op.WriteRef) -> None:
        cell = self._pointer(write.ref)
        old = self._word(cell, 1)
        store_word(self._out, cell, 1, self._values[write.src], OBJECT)
        self._release_word(old)
        if write.may_cycle:
            self._native.text.declare("declare void @suspect(ptr, i32, i64) nounwind")
            self._out.do(f"call void @suspect(ptr %context, i32 {write.site}, i64 {self._values[write.ref]})")

    def _writable(self, writable: op.Writable) -> None:
        call = f"call i64 @writable(ptr %context, i32 {writable.site}, i64 {self._values[writable.src]})"
        self._values[writable.dst] = self._out.value(call)

    def _expect(self, expect: op.Expect) -> None:
        self._call_stack.mend()
        fits, misfits = branch_on_outline(self._out, self._values[expect.obj], expect.form, self._program.layouts)
        self._out.start(misfits)
        self._ask_host(expect, [expect.obj])  # which says what the object is instead, and ends the call
        self._out.do("unreachable")
        self._out.start(fits)

    # Calls

    def _ask_host(self, request: op.Expect | op.CallHost | op.Mark, args: Sequence[Reg]) -> None:
        self._call_stack.mend()
        if self._native.patience and not isinstance(request, op.Mark):
            self._out.do(f"call void @await_all(ptr %context, i32 {request.site})")
        for position, word in enumerate([str(self._requests[request]), *[self._values[arg] for arg in args]]):
            store_word(self._out, "%context", Field.ARGUMENTS + position, word, OBJECT)
        self._out.do(f"call preserve_mostcc void @pause(ptr %context, i32 {request.site}, i32 {Status.WAITING})")

    def _call_host(self, call: op.CallHost) -> None:
        self._ask_host(call, call.args)
        self._values[call.dst] = self._word("%context", Field.ARGUMENTS)

    def _may_wait(self, test: op.MayWait) -> None:
        operands = f"i64 {self._values[test.rows]}, i64 {self._values[test.weight]}, i64 {test.least_bytes}"
        has_batches = bool(self._native.patience)
        self._values[test.dst] = self._out.value(f"call i1 @may_wait(ptr %context, {operands})") if has_batches else "0"

    def _await(self, instruction: op.Await) -> None:
        for reg in instruction.objs if self._native.patience else ():
            Opener(self._out).await_value(self._values[reg], str(instruction.site))

    def _call_kernel(self, call: op.CallKernel) -> None:
        if call.kernel in self._native.checking_kernels:
            self._call_stack.mend()
        args, spent = [self._values[arg] for arg in call.args], "0" if call.spent is None else self._values[call.spent]
        results = self._native.call_kernel(self._out, call.kernel, str(call.site), args, spent, self._opener)
        for dst, result in zip(call.dsts, results, strict=True):
            self._values[dst] = result

    def _call(self, call: op.Call) -> None:
        if self._loop and call.dst is None and call.function == self._number:
            return self._next_round(call)
        if is_checked := call.function not in self._unchecked:
            self._check_stack(call.site)
        if call.dst is None and call.function == self._number:
            return self._restart([self._values[arg] for arg in call.args])
        result = self._program.routines[call.function].result
        may_inline = not is_checked and call.function not in self._kept_apart
        self._invoke(call, call.function, f"{result_type(result)} @routine{call.function}", call.args, may_inline)

    def _call_closure(self, call: op.CallClosure) -> None:
        out = self._out
        row = f"getelementptr inbounds ptr, ptr @closure_code, i64 {layout_number(out, self._values[call.closure])}"
        code = out.value(f"load ptr, ptr {out.value(row)}")
        self._check_stack(call.site)
        self._invoke(call, ANY_CLOSURE, f"i64 {code}", (call.closure, *call.args), may_inline=True)

    def _check_stack(self, site: int) -> None:
        """Tail calls check too, so that every loop can be interrupted."""
        if not self._has_checked_stack:
            self._out.do(f"call void @check_stack(ptr %context, i32 {site})")
            self._has_checked_stack = True

    def _invoke(
        self, invoked: op.Call | op.CallClosure, callee: int, code: str, args: Sequence[Reg], may_inline: bool
    ) -> None:
        """Inlining stops where stack checks do, or a long chain of functions would take quadratic time."""
        if (dst := invoked.dst) is not None and callee in self._fallible:
            self._call_stack.before_call(invoked.site)
        elif callee in self._fallible:
            self._call_stack.mend()
        values, reps = [self._values[arg] for arg in args], [self._rep(arg) for arg in args]
        if dst is None:
            self._opener.close()
        passed = self._conventions.passed(self._out, callee, values, reps)
        call = f"call {code}({passed}){'' if may_inline else ' noinline'}"
        if dst is not None:  # LLVM could make a loop of `1 + f(x)`, and endless recursion would then never fail
            self._values[dst] = received_result(self._out, self._rep(dst), self._out.value(f"notail {call}"))
            return
        if self._holes:
            has_hole, has_none = self._out.branch(self._out.value(f"icmp ne i64 {self._word(self._hole_count, 0)}, 0"))
            self._out.start(has_hole)
            self._finish_with(self._out.value(f"notail {call}"))
            self._out.start(has_none)
        self._out.do(f"ret {result_type(self._routine.result)} {self._out.value(f'musttail {call}')}")

    def _return(self, instruction: op.Return) -> None:
        self._opener.close()
        self._finish_with(self._values[instruction.src])

    def _finish_with(self, result: str) -> None:
        if self._holes:
            self._fill_hole(result)
            result = self._word(self._root, 0)
        self._out.do(f"ret {result_type(self._routine.result)} {returned(self._out, self._routine.result, result)}")

    def _fail_match(self, fail: op.FailMatch) -> None:
        self._call_stack.mend()
        self._out.do(f"call void @fail(ptr %context, i32 {fail.site}, i32 {self._native.message_number(NO_CLAUSE)})")
        self._out.do("unreachable")

    def _blame(self, blame: op.Blame) -> None:
        store_word(self._out, "%context", Field.BLAME, str(blame.site + 1), OBJECT)

    # Holes

    def _start_without_holes(self) -> None:
        out = self._out
        self._root, self._hole, self._hole_count = out.stack_slot("i64"), out.stack_slot("ptr"), out.stack_slot("i64")
        out.do(f"store ptr {self._root}, ptr {self._hole}")
        out.do(f"store i64 0, ptr {self._hole_count}")
        if self._number in self._fallible:
            self._hole_link = out.stack_slot("[2 x i64]")
            self._call_stack.save_start(self._hole_link)

    def _fill_hole(self, value: str) -> None:
        self._out.do(f"store i64 {value}, ptr {self._out.value(f'load ptr, ptr {self._hole}')}")

    def _leave_hole(self, call: op.Call, hole: Hole) -> None:
        out, make = self._out, hole.make
        self._check_stack(call.site)
        self._values[known_as(int, call.dst)] = str(NOTHING)
        self._code((*hole.preparation, make))
        self._fill_hole(self._values[make.dst])
        slot = make.layout.slots[make.fields.index(call.dst)]
        out.do(f"store ptr {out.word_address(self._pointer(make.dst), slot)}, ptr {self._hole}")
        earlier = self._word(self._hole_count, 0)
        store_word(out, self._hole_count, 0, out.value(f"add i64 {earlier}, 1"), OBJECT)
        with out.when(out.value(f"icmp eq i64 {earlier}, {_MAX_WAITING_HOLES}")):
            out.do(f"call void @fail(ptr %context, i32 {call.site}, i32 {Status.OUT_OF_STACK})")
        if self._number in self._fallible:
            repeated_site = out.value(f"or i64 {out.value(f'shl i64 {earlier}, 32')}, {call.site}")
            self._call_stack.start_at(self._hole_link, repeated_site)
            self._call_stack.is_broken = False
        self._restart([self._values[arg] for arg in call.args])

    # Branches

    def _if(self, branch: op.If) -> None:
        self._branches(branch.dst, self._out.branch(self._values[branch.condition]), branch.branches)

    def _switch(self, switch: op.Switch) -> None:
        out, word, labels = self._out, self._values[switch.obj], [self._out.label() for _ in switch.cases]
        targets = [(layout, label) for label, case in zip(labels, switch.cases, strict=True) for layout in case]
        immediates = {layout.immediate: label for layout, label in targets if layout.is_immediate}
        objects = {layout.number: label for layout, label in targets if not layout.is_immediate}
        low_half = out.value(f"trunc i64 {word} to i32")
        if immediates and objects:
            is_immediate, is_object = out.branch(out.value(f"trunc i64 {word} to i1"))
            out.start(is_immediate)
            self._jump(low_half, immediates)
            out.start(is_object)
        self._jump(self._layout_number(switch.obj) if objects else low_half, objects or immediates)
        self._branches(switch.dst, labels, switch.branches)

    def _layout_number(self, reg: Reg) -> str:
        address = self._out.value(f"getelementptr inbounds i32, ptr {self._pointer(reg)}, i64 1")
        return self._out.value(f"load i32, ptr {address}")

    def _jump(self, value: str, targets: dict[int, str]) -> None:
        *cases, (_, default) = targets.items()
        self._out.do(f"switch i32 {value}, label %{default} [{' '.join(f'i32 {k}, label %{v}' for k, v in cases)}]")

    def _branches(self, dst: Reg | None, labels: Sequence[str], branches: Sequence[Code]) -> None:
        has_checked = self._has_checked_stack
        self._joins.append(join := _Join(self._out.label(), [], self._call_stack.is_broken))
        for label, code in zip(labels, branches, strict=True):
            self._out.start(label)
            self._code(code)
            self._has_checked_stack, self._call_stack.is_broken = has_checked, join.has_broken_call_stack
        after, incoming, _ = self._joins.pop()
        if dst is not None:
            self._out.start(after)
            phi = f"phi {rep_type(self._rep(dst))} {', '.join(incoming)}"
            self._values[dst] = self._out.value(phi) if incoming else "poison"  # every branch fails

    def _yield(self, instruction: op.Yield) -> None:
        after, incoming, may_stay_broken = self._joins[-1]
        if not may_stay_broken:
            self._call_stack.mend()
        incoming.append(f"[{self._values[instruction.src]}, %{self._out.block}]")
        self._out.do(f"br label %{after}")

    # Counts

    def _assume_immediate(self, reg: Reg, holds: bool) -> None:
        """So that its counts need no test."""
        low_bit = self._out.value(f"and i64 {self._values[reg]}, 1")
        self._out.do(f"call void @llvm.assume(i1 {self._out.value(f'icmp eq i64 {low_bit}, {int(holds)}')})")

    def _retain(self, retain: op.Retain) -> None:
        self._out.do(f"call void @retain(i64 {self._values[retain.obj]})")

    def _release(self, release: op.Release) -> None:
        self._release_word(self._values[release.obj])

    def _release_word(self, word: str) -> None:
        if self._has_drop and not self._is_huge:
            return drops.release(self._out, word)
        self._out.do(f"call void @release(ptr %context, i64 {word})")

    def _dismantle(self, dismantle: op.Dismantle) -> None:
        if dismantle.layout.is_immediate:
            return
        out, layout, pointer = self._out, dismantle.layout, self._pointer(dismantle.obj)
        counted = [index for index, rep in enumerate(layout.reps) if rep == OBJECT]
        fields = {index: self._word(pointer, layout.slots[index]) for index in counted}
        self._assume_immediate(dismantle.obj, False)
        after = out.label()
        is_last, is_shared = out.branch(out.value(f"call i1 @count_down(i64 {self._values[dismantle.obj]})"))
        out.start(is_last)
        if dismantle.cell is None:
            out.do(f"call void @deallocate(ptr %context, ptr {pointer}, i64 {layout.bytes})")
        for index in sorted(set(counted).difference(dismantle.kept)):
            self._release_word(fields[index])
        has_died = out.block
        out.do(f"br label %{after}")
        out.start(is_shared)
        for index in dismantle.kept:
            out.do(f"call void @retain(i64 {fields[index]})")
        out.do(f"br label %{after}")
        out.start(after)
        if dismantle.cell is not None:
            self._values[dismantle.cell] = out.value(f"phi ptr [{pointer}, %{has_died}], [null, %{is_shared}]")

    def _free_cell(self, free: op.FreeCell) -> None:
        out, cell = self._out, self._values[free.cell]
        with out.when(out.value(f"icmp ne ptr {cell}, null")):
            out.do(f"call void @deallocate(ptr %context, ptr {cell}, i64 {free.layout.bytes})")

    def _mark(self, mark: op.Mark) -> None:
        self._native.text.declare(_marks())
        self._call_stack.mend()
        with self._out.when(self._out.value(f"call i1 @mark(ptr %context, i64 {mark.mark})")):
            self._ask_host(mark, [])
