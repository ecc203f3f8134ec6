"""How routines take their arguments and give their results in machine code."""

from __future__ import annotations

from collections.abc import Sequence

from ...kernels.llvm import FunctionText
from ..bytecode import instructions as op
from ..bytecode.layouts import OBJECT, Rep, pack_of, packed_reps
from ..bytecode.program import Program
from ..runtime.fields import Field
from .native_module import from_word, load_words, rep_type, store_word, to_word

REGISTER_ARGUMENTS = 5  # further ones go through the context
_REGISTER_RESULTS = 2  # likewise
ANY_CLOSURE = -1  # in the place of the number of a routine


class Conventions:
    """LLVM promises a tail call only between functions of one signature, so those that need it take five words.

    Its convention `tailcc` has no such rule, but there each callee pops the stack, which makes every call slower.
    """

    def __init__(self, program: Program) -> None:
        self._uniform = {ANY_CLOSURE, *program.closure_routines()}
        for number, routine in enumerate(program.routines):
            for each in routine.instructions():
                callee = getattr(each, "function", ANY_CLOSURE)
                if isinstance(each, op.Call | op.CallClosure) and each.dst is None and callee != number:
                    self._uniform.update((number, callee))

    def is_uniform(self, routine: int) -> bool:
        """As is each that makes a tail call of another."""
        return routine in self._uniform

    def _in_registers(self, routine: int, reps: Sequence[Rep]) -> Sequence[Rep]:
        return [OBJECT] * REGISTER_ARGUMENTS if routine in self._uniform else reps[:REGISTER_ARGUMENTS]

    def passed(self, out: FunctionText, callee: int, values: Sequence[str], reps: Sequence[Rep]) -> str:
        """The text of a call's first arguments. The caller puts any others in `Field.ARGUMENTS`, at their positions."""
        typed = ["ptr %context"]
        for at, rep in enumerate(self._in_registers(callee, reps)):
            value = values[at] if at < len(values) else "poison"
            if at < len(values) and reps[at] != rep:
                value = to_word(out, value, reps[at])
            typed.append(f"{rep_type(rep)} {value}")
        return ", ".join(typed)

    def received(self, out: FunctionText, routine: int, reps: Sequence[Rep]) -> tuple[str, list[str]]:
        """The text of a routine's parameters, and their values."""
        params = [f"{rep_type(rep)} %r{at}" for at, rep in enumerate(self._in_registers(routine, reps))]
        values = [f"%r{at}" for at in range(len(reps[:REGISTER_ARGUMENTS]))]
        if routine in self._uniform:
            values = [from_word(out, value, rep) for value, rep in zip(values, reps, strict=False)]
        further = load_words(out, "%context", reps[REGISTER_ARGUMENTS:], Field.ARGUMENTS + REGISTER_ARGUMENTS)
        return ", ".join(["ptr %context", *params]), values + further


def packed(out: FunctionText, rep: Rep, values: Sequence[str]) -> str:
    whole = "poison"
    for at, (own, value) in enumerate(zip(packed_reps(rep), values, strict=True)):
        whole = out.value(f"insertvalue {rep_type(rep)} {whole}, {rep_type(own)} {value}, {at}")
    return whole


def unpacked(out: FunctionText, rep: Rep, whole: str) -> list[str]:
    return [out.value(f"extractvalue {rep_type(rep)} {whole}, {at}") for at in range(len(packed_reps(rep)))]


def _in_registers(result: Rep) -> Rep:
    return pack_of(reps[:_REGISTER_RESULTS]) if (reps := packed_reps(result)) else result


def result_type(result: Rep) -> str:
    return rep_type(_in_registers(result))


def returned(out: FunctionText, result: Rep, value: str) -> str:
    if _in_registers(result) == result:
        return value
    fields = unpacked(out, result, value)
    for at, rep in list(enumerate(packed_reps(result)))[_REGISTER_RESULTS:]:
        store_word(out, "%context", Field.ARGUMENTS + at, fields[at], rep)
    return packed(out, _in_registers(result), fields[:_REGISTER_RESULTS])


def received_result(out: FunctionText, result: Rep, value: str) -> str:
    if _in_registers(result) == result:
        return value
    further = load_words(out, "%context", packed_reps(result)[_REGISTER_RESULTS:], Field.ARGUMENTS + _REGISTER_RESULTS)
    return packed(out, result, [*unpacked(out, _in_registers(result), value), *further])
