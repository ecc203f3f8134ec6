"""A program's kernels as LLVM, and what both compiled executors need to write calls of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, partial

from ...base import progress
from ...ir.dtypes import DTYPES, FLOATS, bits
from ...ir.limits import deep_recursion
from ...ir.loops import Kernel
from ...ir.vectors import VectorUnit, targeting
from ...kernels.codegen import passed_type, returned_type, scheduled, write_kernel
from ...kernels.empty_results import with_early_finish
from ...kernels.families import Families, Member
from ...kernels.jit import vector_unit
from ...kernels.llvm import FunctionText, ModuleText, Unit, value_type
from ...kernels.lowering import Recipe, lower
from ...kernels.operands import Opener, opened_params
from ...kernels.unit_strides import with_unit_strides
from ...kernels.waiting import Patience, with_waiting
from ...kernels.wide import is_wide, lower_wide
from ..bytecode.layouts import OBJECT, Rep, packed_reps
from ..bytecode.program import Program
from ..bytecode.recipes import operand_reps
from ..runtime.library import batches, runtime, template


def rep_type(rep: Rep) -> str:
    if fields := packed_reps(rep):
        return f"{{{', '.join(map(rep_type, fields))}}}"
    return value_type(rep) if rep in DTYPES else "i64"


def to_word(out: FunctionText, value: str, rep: Rep) -> str:
    """The bits of a value, zero-extended."""
    if rep in FLOATS:
        value = out.value(f"bitcast {value_type(rep)} {value} to i{bits(rep)}")
    return out.value(f"zext i{bits(rep)} {value} to i64") if rep in DTYPES and bits(rep) < 64 else value


def from_word(out: FunctionText, word: str, rep: Rep) -> str:
    if rep in DTYPES and bits(rep) < 64:
        word = out.value(f"trunc i64 {word} to i{bits(rep)}")
    return out.value(f"bitcast i{bits(rep)} {word} to {value_type(rep)}") if rep in FLOATS else word


def load_words(out: FunctionText, pointer: str, reps: Sequence[Rep], first: int = 0) -> list[str]:
    return [_load_word(out, out.word_address(pointer, at), rep) for at, rep in enumerate(reps, first)]


def _load_word(out: FunctionText, address: str, rep: Rep) -> str:
    """A number lies in a word's first bytes. Given the whole word, LLVM would widen the arithmetic on it."""
    if rep in DTYPES and bits(rep) >= 8:
        return out.value(f"load {value_type(rep)}, ptr {address}")
    return from_word(out, out.value(f"load i64, ptr {address}"), rep)


def store_word(out: FunctionText, pointer: str, index: int, value: str, rep: Rep) -> None:
    out.do(f"store i64 {to_word(out, value, rep)}, ptr {out.word_address(pointer, index)}")


def move_words(out: FunctionText, target: str, source: str, count: int) -> None:
    out.module.declare("declare void @llvm.memmove.p0.p0.i64(ptr, ptr, i64, i1)")
    out.do(f"call void @llvm.memmove.p0.p0.i64(ptr {target}, ptr {source}, i64 {8 * count}, i1 false)")


class NativeModule:
    """Starts with the program's kernels, as `@kernel0` and so on. An executor adds its own functions."""

    def __init__(
        self, program: Program, check_bounds: bool = False, has_batches: bool = False, unit: VectorUnit | None = None
    ) -> None:
        self.text = ModuleText()
        self.messages: dict[str, int] = {}
        self.kernels: list[Kernel] = []
        self.patience: dict[int, Patience] = {}  # of those that may meet values which wait for a batch
        self._opened = cache(lambda number: opened_params(self.kernels[number]))
        self.checking_kernels: set[int] = set()  # those that can fail
        if has_batches:
            self.text.declare(batches().declarations + template("waiting.ll"))
        self.wide = {number for number, recipe in enumerate(program.kernels) if is_wide(recipe)}
        self._recipes = program.kernels
        with deep_recursion(), targeting(unit or vector_unit()):
            self._families = Families(program.kernels)
            for number, recipe in enumerate(program.kernels):
                progress.now(f"kernel {number + 1} of {len(program.kernels)}")
                if (head := self._member(number).head) != number:
                    self._add_as(number, head)
                    continue
                kernel = scheduled(self._lowered(number))
                if has_batches and isinstance(recipe, Recipe) and recipe.waiting:
                    kernel, self.patience[number] = with_waiting(kernel, recipe.waiting)
                self.kernels.append(kernel)
                write_kernel(self.text, f"kernel{number}", kernel, partial(self._kernel_message, number), check_bounds)

    def _member(self, number: int) -> Member:
        return self._families.members.get(number) or Member(number, ())

    def _add_as(self, number: int, head: int) -> None:
        self.kernels.append(self.kernels[head])
        self.patience |= {number: self.patience[head]} if head in self.patience else {}
        self.checking_kernels |= {number} if head in self.checking_kernels else set()

    def _lowered(self, number: int) -> Kernel:
        if not isinstance(recipe := self._recipes[number], Recipe):
            return lower(recipe)
        if number in self.wide:
            return with_unit_strides(lower_wide(recipe))
        return with_unit_strides(with_early_finish(self._families.kernels.get(number) or lower(recipe)))

    def may_wait(self, number: int) -> bool:
        return number in self.patience and self.patience[number].may_wait

    def _kernel_message(self, kernel: int, message: str) -> int:
        self.checking_kernels.add(kernel)
        return self.message_number(message)

    def message_number(self, message: str) -> int:
        return self.messages.setdefault(message, len(self.messages))

    def operands(self, opener: Opener, number: int, site: str, args: Mapping[int, str]) -> list[str]:
        """The text of these arguments of a kernel, by their positions."""
        params, opened, args = self.kernels[number].params, self._opened(self._member(number).head), dict(args)
        _, boxed, awaited = self.patience.get(number, Patience())
        for at in filter(args.__contains__, awaited):
            opener.await_value(args[at], site)
        args |= {at: opener.as_tensor(args[at], params[at].dtype, site) for at in boxed if at in args}
        return [
            opener.arguments(arg, len(param.shape), opened[param], site)  # type: ignore[union-attr]
            if (param := params[at]) in opened
            else f"{passed_type(param)} {arg}"
            for at, arg in args.items()
        ]

    def call_kernel(
        self,
        out: FunctionText,
        number: int,
        site: str,
        args: Sequence[str],
        spent: str = "0",
        opener: Opener | None = None,
    ) -> list[str]:
        if number in self.wide:
            return self._call_through_table(out, number, site, args)
        kernel, opener, (head, literals) = self.kernels[number], Opener(out, opener), self._member(number)
        integers = [str(int.from_bytes(each.content, "little", signed=True)) for each in literals]
        args = [*args, *integers, spent][: len(kernel.params)]  # one that can reuse an operand has a further parameter
        operands, type = self.operands(opener, number, site, dict(enumerate(args))), returned_type(kernel)
        results = out.value(f"call {type} @kernel{head}({', '.join(['ptr %context', f'i32 {site}', *operands])})")
        opener.close()
        return [out.value(f"extractvalue {type} {results}, {position}") for position in range(len(kernel.results))]

    def call_wide(self, out: FunctionText, number: int, site: str, inputs: str, results: str) -> None:
        """The last two point to words."""
        tables = ", ".join([f"i64 {out.value(f'ptrtoint ptr {table} to i64')}" for table in (inputs, results)])
        out.value(f"call {{}} @kernel{number}(ptr %context, i32 {site}, {tables})")

    def _call_through_table(self, out: FunctionText, number: int, site: str, args: Sequence[str]) -> list[str]:
        recipe = self._recipes[number]
        table = out.stack_slot(f"[{max(len(args), len(recipe.results))} x i64]")
        for position, (arg, rep) in enumerate(zip(args, operand_reps(recipe), strict=True)):
            store_word(out, table, position, arg, rep)
        self.call_wide(out, number, site, table, table)
        return load_words(out, table, [OBJECT] * len(recipe.results))

    def units(self) -> list[Unit]:
        return [unit._replace(text=runtime().header + unit.text) for unit in self.text.units()]
