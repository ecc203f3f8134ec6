"""A routine's machine code: calls, branches and loops. An instruction has a method of its mnemonic's name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from ...base.errors import known_as
from ...kernels.operands import Opener
from ..bytecode import instructions as op
from ..bytecode.instructions import Code, Reg
from ..bytecode.layouts import OBJECT, Rep
from ..faults import NO_CLAUSE
from ..runtime.fields import NOTHING, Field, Status
from ..runtime.library import template
from .call_stack import CallStack
from .casts import branch_on_outline, layout_number
from .conventions import (
    ANY_CLOSURE,
    REGISTER_ARGUMENTS,
    received_result,
    result_type,
    returned,
)
from .holes import Hole
from .native_module import rep_type, store_word
from .objects import ObjectWriter
from .survey import Survey
from .tight_loops import ROUNDS_BETWEEN_POLLS, TightLoop

_MAX_WAITING_HOLES = 1 << 26  # more calls than the stack would hold

_marks = cache(lambda: template("marks.ll"))


class _Join(NamedTuple):
    """Where the branches of an instruction meet."""

    label: str
    incoming: list[str]  # the phi's inputs
    has_broken_call_stack: bool


class RoutineWriter(ObjectWriter):
    def __init__(self, survey: Survey, number: int, holes: dict[op.Instruction, Hole]) -> None:
        self._number, self._routine, self._holes = number, survey.program.routines[number], holes
        super().__init__(survey, self._routine.registers)
        self._param_reps = self._routine.registers[: self._routine.params]
        self._call_stack = CallStack(self._out)
        self._has_checked_stack = False  # on the path to this point
        self._joins: list[_Join] = []
        self._loop: TightLoop | None = None
        self._done_ahead: set[op.Instruction] = set()
        self._opener = Opener(self._out)  # ahead of the loop

    def write(self) -> None:
        out, reps = self._out, self._param_reps
        self._param_slots = [out.stack_slot(rep_type(rep)) for rep in reps]
        self._loop = None if self._holes else self._survey.loops[self._number]
        params, args = self._survey.conventions.received(out, self._number, reps)
        if self._holes:
            self._place_holes(lambda words: out.stack_slot(f"[{words} x i64]"))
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
        self._out.finish(signature, self._routine.name, is_streaming=True)

    def _start_loop(self, args: Sequence[str]) -> None:
        """The rounds run in strips, with a poll between two."""
        out, (fixed, ahead, kernels) = self._out, known_as(TightLoop, self._loop)
        self._values.update({reg: value for reg, value in enumerate(args) if reg in fixed})
        self._code(tuple(ahead))
        self._done_ahead.update(ahead)
        for call in [each for each in kernels if each.kernel not in self._native.wide]:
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

    def _repeat_with(self, args: Sequence[Reg]) -> None:
        self._restart([self._values[arg] for arg in args])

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
        store_word(self._out, "%context", Field.ARGUMENTS, str(self._survey.requests[request]), OBJECT)
        self._store_words("%context", Field.ARGUMENTS + 1, args)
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
        if is_checked := call.function not in self._survey.unchecked[self._number]:
            self._check_stack(call.site)
        if call.dst is None and call.function == self._number:
            return self._repeat_with(call.args)
        result = self._program.routines[call.function].result
        may_inline = not is_checked and call.function not in self._survey.kept_apart
        self._invoke(call, call.function, result, f"@routine{call.function}", call.args, may_inline)

    def _call_closure(self, call: op.CallClosure) -> None:
        out = self._out
        row = f"getelementptr inbounds ptr, ptr @closure_code, i64 {layout_number(out, self._values[call.closure])}"
        code = out.value(f"load ptr, ptr {out.value(row)}")
        self._check_stack(call.site)
        self._invoke(call, ANY_CLOSURE, OBJECT, code, (call.closure, *call.args), may_inline=True)

    def _check_stack(self, site: int) -> None:
        """Tail calls check too, so that every loop can be interrupted."""
        if not self._has_checked_stack:
            self._out.do(f"call void @check_stack(ptr %context, i32 {site})")
            self._has_checked_stack = True

    def _invoke(
        self,
        invoked: op.Call | op.CallClosure,
        callee: int,
        result: Rep,
        code: str,
        args: Sequence[Reg],
        may_inline: bool,
    ) -> None:
        """Inlining stops where stack checks do, or a long chain of functions would take quadratic time."""
        if (dst := invoked.dst) is not None and callee in self._survey.fallible:
            self._call_stack.before_call(invoked.site)
        elif callee in self._survey.fallible:
            self._call_stack.mend()
        near, far = args[:REGISTER_ARGUMENTS], args[REGISTER_ARGUMENTS:]
        values, reps = [self._values[arg] for arg in near], [self._rep(arg) for arg in near]
        if dst is None:
            self._opener.close()
        self._store_words("%context", Field.ARGUMENTS + REGISTER_ARGUMENTS, far)
        passed = self._survey.conventions.passed(self._out, callee, values, reps)
        call = f"call {result_type(result)} {code}({passed}){'' if may_inline else ' noinline'}"
        if dst is not None:  # LLVM could make a loop of `1 + f(x)`, and endless recursion would then never fail
            self._values[dst] = received_result(self._out, self._rep(dst), self._out.value(f"notail {call}"))
            return
        if self._holes:
            has_hole, has_none = self._out.branch(self._out.value(f"icmp ne i64 {self._word(self._hole_count, 0)}, 0"))
            self._out.start(has_hole)
            self._finish_with(self._out.value(f"notail {call}"))
            self._out.start(has_none)
        self._tail_call(call, code, near)

    def _tail_call(self, call: str, code: str, near: Sequence[Reg]) -> None:
        """`call` is the text of a call of `code`, whose arguments in registers are `near`."""
        self._out.do(f"ret {result_type(self._routine.result)} {self._out.value(f'musttail {call}')}")

    def _return(self, instruction: op.Return) -> None:
        self._opener.close()
        self._finish_with(self._values[instruction.src])

    def _finish_with(self, result: str) -> None:
        if self._holes:
            self._fill_hole(result)
            result = self._word(self._root, 0)
        self._give(result)

    def _give(self, result: str) -> None:
        self._out.do(f"ret {result_type(self._routine.result)} {returned(self._out, self._routine.result, result)}")

    def _fail_match(self, fail: op.FailMatch) -> None:
        self._call_stack.mend()
        self._out.do(f"call void @fail(ptr %context, i32 {fail.site}, i32 {self._native.message_number(NO_CLAUSE)})")
        self._out.do("unreachable")

    def _blame(self, blame: op.Blame) -> None:
        store_word(self._out, "%context", Field.BLAME, str(blame.site + 1), OBJECT)

    # Holes

    def _place_holes(self, room_for: Callable[[int], str]) -> None:
        """`room_for` gives the address of so many words."""
        self._root, self._hole, self._hole_count, self._hole_link = map(room_for, (1, 1, 1, 2))

    def _start_without_holes(self) -> None:
        self._out.do(f"store ptr {self._root}, ptr {self._hole}")
        self._out.do(f"store i64 0, ptr {self._hole_count}")
        if self._number in self._survey.fallible:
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
        if self._number in self._survey.fallible:
            repeated_site = out.value(f"or i64 {out.value(f'shl i64 {earlier}, 32')}, {call.site}")
            self._call_stack.start_at(self._hole_link, repeated_site)
            self._call_stack.is_broken = False
        self._repeat_with(call.args)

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

    def _mark(self, mark: op.Mark) -> None:
        self._native.text.declare(_marks())
        self._call_stack.mend()
        with self._out.when(self._out.value(f"call i1 @mark(ptr %context, i64 {mark.mark})")):
            self._ask_host(mark, [])
