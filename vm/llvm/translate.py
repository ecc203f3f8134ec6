"""Translate bytecode to LLVM. Each instruction has a method of its mnemonic's name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

from ...base.ordering import dependencies_first
from ...ir.dtypes import BYTES, DTYPES, as_bits
from ...kernels.abi import TensorWord
from ...kernels.llvm import FunctionText, literal
from ..bytecode import instructions as op
from ..bytecode.instructions import Code, Reg
from ..bytecode.layouts import ENUM, OBJECT, ClosureCode, Layout, Rep
from ..bytecode.program import Program, Routine
from ..faults import NO_CLAUSE
from ..runtime.fields import Field, Status
from ..runtime.library import template
from .casts import branch_on_outline, layout_number
from .native_module import NativeModule, from_word, load_words, rep_type, store_word, to_word

# LLVM's optimiser takes more than linear time in the length of a function. A longer routine is an unrolled model,
# whose time goes into its kernels, so it becomes a plain list of calls. One that loops is worth more effort.
_MAX_OPTIMISED_INSTRUCTIONS = 1_000
_MAX_OPTIMISED_INSTRUCTIONS_OF_A_LOOP = 6_000
# Further arguments go through the context. LLVM 22 miscompiles a `musttail` call that needs more room for
# arguments on the stack than its caller has, so none may go there.
_REGISTER_ARGUMENTS = 5
_MAX_UNCHECKED_FRAMES = 16
_ANY_CLOSURE = -1  # in the place of the number of a routine


_marks = cache(lambda: template("marks.ll"))


def translate(program: Program) -> NativeModule:
    """Exports `enter<N>` for each routine that Python may call. Imports the table `constants`."""
    native = NativeModule(program)
    codes = [f"ptr {_code_of(layout)}" for layout in program.layouts.all]
    native.text.tables["closure_code"] = f"[{len(codes)} x ptr]", f"[{', '.join(codes)}]"
    native.text.declare("@constants = external constant i64")
    requests: dict[op.Instruction, int] = {request: number for number, request in enumerate(program.requests())}
    fallible = _fallible_callees(program, native.checking_kernels)
    for number, unchecked in enumerate(_unchecked_callees(program)):
        _Translator(native, program, number, unchecked, fallible, requests).write()
    for number in callable_routines(program):
        _write_entry(native, program, number)
    return native


def callable_routines(program: Program) -> list[int]:
    return [*program.entries.values(), *program.closure_routines()]


def _unchecked_callees(program: Program) -> list[set[int]]:
    """For each routine, those that it calls without a stack check. Every cycle and every long chain has one."""
    calls = {
        number: [each.function for each in routine.instructions() if isinstance(each, op.Call)]
        for number, routine in enumerate(program.routines)
    }
    heights: dict[int, int] = {}
    unchecked: list[set[int]] = [set() for _ in calls]
    for number in dependencies_first(calls, calls):
        below = {callee: heights[callee] for callee in calls[number] if callee in heights}
        heights[number] = 1 + max(below.values(), default=0)
        band = heights[number] // _MAX_UNCHECKED_FRAMES
        unchecked[number] = {callee for callee, height in below.items() if height // _MAX_UNCHECKED_FRAMES == band}
    return unchecked


def _fallible_callees(program: Program, checking_kernels: set[int]) -> set[int]:
    """The routines that can end in a fault of the program's own. Only calls of these go on the call stack."""
    callers: defaultdict[int, list[int]] = defaultdict(list, {n: [_ANY_CLOSURE] for n in program.closure_routines()})
    waiting: list[int] = []
    for number, routine in enumerate(program.routines):
        for each in routine.instructions():
            if isinstance(each, op.Call | op.CallClosure):
                callers[each.function if isinstance(each, op.Call) else _ANY_CLOSURE].append(number)
            elif isinstance(each, op.FailMatch | op.Expect | op.CallHost) or (
                isinstance(each, op.CallKernel) and each.kernel in checking_kernels
            ):
                waiting.append(number)
    return set(dependencies_first(waiting, callers))


def _code_of(layout: Layout) -> str:
    return f"@routine{layout.head.function}" if isinstance(layout.head, ClosureCode) else "null"


def _pass_arguments(out: FunctionText, values: Sequence[str], reps: Sequence[Rep]) -> str:
    for position in range(_REGISTER_ARGUMENTS, len(values)):
        store_word(out, "%context", Field.ARGUMENTS + position, values[position], reps[position])
    typed = [f"{rep_type(rep)} {value}" for value, rep in zip(values[:_REGISTER_ARGUMENTS], reps, strict=False)]
    return ", ".join(["ptr %context", *typed])


def _write_entry(native: NativeModule, program: Program, number: int) -> None:
    """The frame holds the result and then the arguments, a word each."""
    out, routine = FunctionText(native.text), program.routines[number]
    reps = routine.registers[: routine.params]
    args = _pass_arguments(out, load_words(out, "%frame", reps, first=1), reps)
    result = out.value(f"call tailcc {rep_type(routine.result)} @routine{number}({args}) noinline")
    store_word(out, "%frame", 0, result, routine.result)
    out.do("ret void")
    out.finish(f"void @enter{number}(ptr %context, ptr %frame)", routine.name)


def _is_huge(routine: Routine, unchecked: set[int]) -> bool:
    code = list(routine.instructions())
    may_loop = any(isinstance(each, op.Call) and each.function not in unchecked for each in code)
    return len(code) > (_MAX_OPTIMISED_INSTRUCTIONS_OF_A_LOOP if may_loop else _MAX_OPTIMISED_INSTRUCTIONS)


class _Translator:
    def __init__(
        self,
        native: NativeModule,
        program: Program,
        number: int,
        unchecked: set[int],
        fallible: set[int],
        requests: dict[op.Instruction, int],
    ) -> None:
        self._requests, self._fallible = requests, fallible
        self._link: str | None = None  # this frame's part of the call stack
        self._native, self._program, self._number, self._unchecked = native, program, number, unchecked
        self._routine, self._out = program.routines[number], FunctionText(native.text)
        self._is_huge = _is_huge(self._routine, unchecked)
        self._values: dict[Reg, str] = {}
        self._param_reps = self._routine.registers[: self._routine.params]
        self._param_slots = [self._out.stack_slot(rep_type(rep)) for rep in self._param_reps]
        self._has_checked_stack = False  # on the path to this point
        self._joins: list[tuple[str, list[str]]] = []  # for each open branch: where it ends, and the phi's inputs

    def write(self) -> None:
        out, reps = self._out, self._param_reps
        names = [f"%r{reg}" for reg in range(len(reps[:_REGISTER_ARGUMENTS]))]
        further = load_words(out, "%context", reps[_REGISTER_ARGUMENTS:], Field.ARGUMENTS + _REGISTER_ARGUMENTS)
        self._restart(names + further)
        out.start("start")
        for reg, slot in enumerate(self._param_slots):
            self._values[reg] = out.value(f"load {rep_type(reps[reg])}, ptr {slot}")
        self._code(self._routine.code)
        params = _pass_arguments(out, names, reps)
        signature = f"internal tailcc {rep_type(self._routine.result)} @routine{self._number}({params})"
        self._out.finish(signature, self._routine.name, is_optimised=not self._is_huge)

    def _restart(self, args: Sequence[str]) -> None:
        for value, rep, slot in zip(args, self._param_reps, self._param_slots, strict=True):
            self._out.do(f"store {rep_type(rep)} {value}, ptr {slot}")
        self._out.do("br label %start")

    def _code(self, code: Code) -> None:
        for instruction in code:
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
        elif rep != ENUM and not (layout := self._program.layouts.of(rep, 1)).is_immediate:
            value = self._allocated(layout, [box.src], box.site)
        elif rep != ENUM:
            payload = out.value(f"shl i64 {to_word(out, value, rep)}, 32")
            value = out.value(f"or i64 {payload}, {self._program.layouts.of(rep, 1).immediate}")
        self._values[box.dst] = value

    def _unbox(self, unbox: op.Unbox) -> None:
        rep, word = self._rep(unbox.dst), self._values[unbox.src]
        if rep in self._program.layouts.stored_scalars:
            bits = self._out.value(f"load i{8 * BYTES[rep]}, ptr {self._data(word)}")
            word = to_word(self._out, bits, as_bits(rep))
        elif rep != ENUM and self._program.layouts.of(rep, 1).is_immediate:
            word = self._out.value(f"lshr i64 {word}, 32")
        elif rep != ENUM:
            word = self._word(self._pointer(unbox.src), 1)
        self._values[unbox.dst] = from_word(self._out, word, rep)

    def _make(self, make: op.Make) -> None:
        layout = make.layout
        self._values[make.dst] = (
            self._allocated(layout, make.fields, make.site, make.cell) if make.fields else str(layout.immediate)
        )

    def _allocated(self, layout: Layout, fields: Sequence[Reg], site: int, cell: Reg | None = None) -> str:
        out, wanted = self._out, f"ptr %context, i32 {site}, i64 {layout.bytes}"
        pointer = out.value(
            f"call ptr @allocate({wanted})" if cell is None else f"call ptr @reuse({wanted}, ptr {self._values[cell]})"
        )
        out.do(f"store i64 {layout.number << 32 | 1}, ptr {pointer}")
        for reg, slot in zip(fields, layout.slots, strict=True):
            store_word(out, pointer, slot, self._values[reg], self._rep(reg))
        return out.value(f"ptrtoint ptr {pointer} to i64")

    def _get_field(self, get: op.GetField) -> None:
        word = self._word(self._pointer(get.obj), get.layout.slots[get.index])
        self._values[get.dst] = from_word(self._out, word, self._rep(get.dst))

    def _read_ref(self, read: op.ReadRef) -> None:
        self._values[read.dst] = self._word(self._pointer(read.ref), 1)
        self._retain(op.Retain(read.dst))

    def _write_ref(self, write: op.WriteRef) -> None:
        cell = self._pointer(write.ref)
        old = self._word(cell, 1)
        store_word(self._out, cell, 1, self._values[write.src], OBJECT)
        self._out.do(f"call void @release(ptr %context, i64 {old})")
        if write.may_cycle:
            self._native.text.declare("declare void @suspect(ptr, i32, i64) nounwind")
            self._out.do(f"call void @suspect(ptr %context, i32 {write.site}, i64 {self._values[write.ref]})")

    def _writable(self, writable: op.Writable) -> None:
        call = f"call i64 @writable(ptr %context, i32 {writable.site}, i64 {self._values[writable.src]})"
        self._values[writable.dst] = self._out.value(call)

    def _expect(self, expect: op.Expect) -> None:
        fits, misfits = branch_on_outline(self._out, self._values[expect.obj], expect.form, self._program.layouts)
        self._out.start(misfits)
        self._ask_host(expect, [expect.obj])  # which says what the object is instead, and ends the call
        self._out.do("unreachable")
        self._out.start(fits)

    # Calls

    def _ask_host(self, request: op.Expect | op.CallHost | op.Mark, args: Sequence[Reg]) -> None:
        for position, word in enumerate([str(self._requests[request]), *[self._values[arg] for arg in args]]):
            store_word(self._out, "%context", Field.ARGUMENTS + position, word, OBJECT)
        self._out.do(f"call preserve_mostcc void @pause(ptr %context, i32 {request.site}, i32 {Status.WAITING})")

    def _call_host(self, call: op.CallHost) -> None:
        self._ask_host(call, call.args)
        self._values[call.dst] = self._word("%context", Field.ARGUMENTS)

    def _call_kernel(self, call: op.CallKernel) -> None:
        args, spent = [self._values[arg] for arg in call.args], "0" if call.spent is None else self._values[call.spent]
        results = self._native.call_kernel(self._out, call.kernel, str(call.site), args, spent)
        for dst, result in zip(call.dsts, results, strict=True):
            self._values[dst] = result

    def _call(self, call: op.Call) -> None:
        if is_checked := call.function not in self._unchecked:
            self._check_stack(call.site)
        if call.dst is None and call.function == self._number:
            return self._restart([self._values[arg] for arg in call.args])
        result = self._program.routines[call.function].result
        with self._on_call_stack(call, call.function):
            self._invoke(call.dst, f"{rep_type(result)} @routine{call.function}", call.args, may_inline=not is_checked)

    def _call_closure(self, call: op.CallClosure) -> None:
        out = self._out
        row = f"getelementptr inbounds ptr, ptr @closure_code, i64 {layout_number(out, self._values[call.closure])}"
        code = out.value(f"load ptr, ptr {out.value(row)}")
        self._check_stack(call.site)
        with self._on_call_stack(call, _ANY_CLOSURE):
            self._invoke(call.dst, f"i64 {code}", (call.closure, *call.args))

    def _on_call_stack(self, call: op.Call | op.CallClosure, callee: int) -> AbstractContextManager[None]:
        return self._linked(call.site) if call.dst is not None and callee in self._fallible else nullcontext()

    @contextmanager
    def _linked(self, site: int) -> Iterator[None]:
        out, outer = self._out, self._word("%context", Field.CALLER)
        self._link = self._link or out.stack_slot("[2 x i64]")
        store_word(out, self._link, 0, outer, OBJECT)
        store_word(out, self._link, 1, str(site), OBJECT)
        store_word(out, "%context", Field.CALLER, out.value(f"ptrtoint ptr {self._link} to i64"), OBJECT)
        yield
        store_word(out, "%context", Field.CALLER, self._word(self._link, 0), OBJECT)

    def _check_stack(self, site: int) -> None:
        """Tail calls check too, so that every loop can be interrupted."""
        if not self._has_checked_stack:
            self._out.do(f"call void @check_stack(ptr %context, i32 {site})")
            self._has_checked_stack = True

    def _invoke(self, dst: Reg | None, callee: str, args: Sequence[Reg], may_inline: bool = True) -> None:
        """Inlining stops where stack checks do, or a long chain of functions would take quadratic time."""
        passed = _pass_arguments(self._out, [self._values[arg] for arg in args], [self._rep(arg) for arg in args])
        call = f"call tailcc {callee}({passed}){'' if may_inline else ' noinline'}"
        if dst is None:
            self._out.do(f"ret {rep_type(self._routine.result)} {self._out.value(f'musttail {call}')}")
        else:  # LLVM could make a loop of `1 + f(x)`, and endless recursion would then never fail
            self._values[dst] = self._out.value(f"notail {call}")

    def _return(self, instruction: op.Return) -> None:
        self._out.do(f"ret {rep_type(self._routine.result)} {self._values[instruction.src]}")

    def _fail_match(self, fail: op.FailMatch) -> None:
        self._out.do(f"call void @fail(ptr %context, i32 {fail.site}, i32 {self._native.message_number(NO_CLAUSE)})")
        self._out.do("unreachable")

    def _blame(self, blame: op.Blame) -> None:
        store_word(self._out, "%context", Field.BLAME, str(blame.site + 1), OBJECT)

    # Branches

    def _if(self, branch: op.If) -> None:
        self._branches(branch.dst, self._out.branch(self._values[branch.condition]), branch.branches)

    def _switch(self, switch: op.Switch) -> None:
        out, word, labels = self._out, self._values[switch.obj], [self._out.label() for _ in switch.cases]
        targets = [(layout, label) for label, case in zip(labels, switch.cases, strict=True) for layout in case]
        immediates = {layout.immediate: label for layout, label in targets if layout.is_immediate}
        objects = {layout.number: label for layout, label in targets if not layout.is_immediate}
        if immediates and objects:
            is_immediate, is_object = out.branch(out.value(f"trunc i64 {word} to i1"))
            out.start(is_immediate)
            self._jump(word, immediates)
            out.start(is_object)
        self._jump(self._layout_number(switch.obj) if objects else word, objects or immediates)
        self._branches(switch.dst, labels, switch.branches)

    def _layout_number(self, reg: Reg) -> str:
        address = self._out.value(f"getelementptr inbounds i32, ptr {self._pointer(reg)}, i64 1")
        return self._out.value(f"zext i32 {self._out.value(f'load i32, ptr {address}')} to i64")

    def _jump(self, value: str, targets: dict[int, str]) -> None:
        *cases, (_, default) = targets.items()
        self._out.do(f"switch i64 {value}, label %{default} [{' '.join(f'i64 {k}, label %{v}' for k, v in cases)}]")

    def _branches(self, dst: Reg | None, labels: Sequence[str], branches: Sequence[Code]) -> None:
        has_checked = self._has_checked_stack
        self._joins.append((self._out.label(), []))
        for label, code in zip(labels, branches, strict=True):
            self._out.start(label)
            self._code(code)
            self._has_checked_stack = has_checked
        after, incoming = self._joins.pop()
        if dst is not None:
            self._out.start(after)
            phi = f"phi {rep_type(self._rep(dst))} {', '.join(incoming)}"
            self._values[dst] = self._out.value(phi) if incoming else "poison"  # every branch fails

    def _yield(self, instruction: op.Yield) -> None:
        after, incoming = self._joins[-1]
        incoming.append(f"[{self._values[instruction.src]}, %{self._out.block}]")
        self._out.do(f"br label %{after}")

    # Counts

    def _retain(self, retain: op.Retain) -> None:
        self._out.do(f"call void @retain(i64 {self._values[retain.obj]})")

    def _release(self, release: op.Release) -> None:
        self._out.do(f"call void @release(ptr %context, i64 {self._values[release.obj]})")

    def _dismantle(self, dismantle: op.Dismantle) -> None:
        out, layout, pointer = self._out, dismantle.layout, self._pointer(dismantle.obj)
        counted = [index for index, rep in enumerate(layout.reps) if rep == OBJECT]
        fields = {index: self._word(pointer, layout.slots[index]) for index in counted}
        after = out.label()
        is_last, is_shared = out.branch(out.value(f"call i1 @count_down(i64 {self._values[dismantle.obj]})"))
        out.start(is_last)
        if dismantle.cell is None:
            out.do(f"call void @deallocate(ptr %context, ptr {pointer}, i64 {layout.bytes})")
        for index in sorted(set(counted).difference(dismantle.kept)):
            out.do(f"call void @release(ptr %context, i64 {fields[index]})")
        out.do(f"br label %{after}")
        out.start(is_shared)
        for index in dismantle.kept:
            out.do(f"call void @retain(i64 {fields[index]})")
        out.do(f"br label %{after}")
        out.start(after)
        if dismantle.cell is not None:
            self._values[dismantle.cell] = out.value(f"phi ptr [{pointer}, %{is_last}], [null, %{is_shared}]")

    def _free_cell(self, free: op.FreeCell) -> None:
        out, cell = self._out, self._values[free.cell]
        with out.when(out.value(f"icmp ne ptr {cell}, null")):
            out.do(f"call void @deallocate(ptr %context, ptr {cell}, i64 {free.layout.bytes})")

    def _mark(self, mark: op.Mark) -> None:
        self._native.text.declare(_marks())
        with self._out.when(self._out.value(f"call i1 @mark(ptr %context, i64 {mark.mark})")):
            self._ask_host(mark, [])
