"""What the two executors of bytecode share: getting the program, and compiling what had to wait for a run."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pyrsistent import pvector

from ..ir.errors import CompileError, ExecutionError
from ..ir.expr import Apply, Function, Var
from ..ir.module import Module
from ..ir.names import NameSupply
from ..ir.operator import Operator
from ..ir.relations import outline
from ..ir.traversal import used_by
from ..ir.types import ANY, TupleType, Type
from ..passes.builder import BlockBuilder
from ..passes.dedup import fresh_copy
from ..passes.pipeline import COMPILING, Pass, run_passes
from ..passes.specialise import sharpened, with_parameter_types
from .executor import Entry, Executor, can_trade_closures
from .generate import generate
from .program import Program
from .relax_arguments import argument_type, narrowed
from .values import Shape


def compile_program(
    module: Module, entries: Sequence[str], verify: bool = False, passes: Iterable[Pass] = COMPILING
) -> Program:
    return generate(run_passes(used_by(entries, module), passes, verify), entries)


class CompiledExecutor(Executor):
    def __init__(
        self, module: Module, entries: Sequence[str], verify: bool = False, passes: Iterable[Pass] = COMPILING
    ) -> None:
        super().__init__(module, entries)
        self._verify, self._passes = verify, tuple(passes)
        self._variants: dict[Any, Entry] = {}
        self._variants_lock = threading.Lock()
        self.program = compile_program(module, list(self._entries), verify, self._passes)
        self._link()

    def _link(self) -> None:
        raise NotImplementedError

    def _variant(self, key: Any, build: Callable[[], tuple[Module, str]]) -> Entry:
        with self._variants_lock:
            if key not in self._variants:
                module, name = build()
                self._variants[key] = type(self)(module, [name], self._verify, self._passes)[name]
            return self._variants[key]

    def specialised(self, name: str, args: Sequence[Any]) -> tuple[Executor, str]:
        function = self._entries[name]
        params = function.type.params
        types = tuple(sharpened(param, argument_type(arg, param)) for arg, param in zip(args, params, strict=True))
        if types == params or (self.program.closure_routines() and can_trade_closures(function, self._module)):
            return self, name

        def build() -> tuple[Module, str]:
            copy = NameSupply([*self._module.functions, *self._module.kernels]).fresh(name)
            return self._module.with_functions({copy: with_parameter_types(fresh_copy(function), types)}), copy

        entry = self._variant((name, types), build)
        return entry.executor, entry.name

    def apply_open(self, operator: Operator, *args: Any) -> Any:
        """Apply an operator whose kernel waited for the ranks and dtypes of its operands."""
        types = tuple(map(_form, args))

        try:
            return self._variant((operator, types), lambda: (_module_applying(operator, types), "main"))(*args)
        except CompileError as error:
            raise ExecutionError(error.message.partition(": ")[2]) from None


def _module_applying(operator: Operator, types: Sequence[Type]) -> Module:
    params, out = [Var(f"x{n}", type) for n, type in enumerate(types)], BlockBuilder(Module(is_relax=True))
    result = out.assign(Apply(operator, pvector(params)))
    return out.module.with_functions({"main": Function(pvector(params), out.finish(result, None), result.type)})


def _form(value: Any) -> Type:
    if isinstance(value, tuple) and not isinstance(value, Shape):
        return TupleType(tuple(map(_form, value)))
    return outline(argument_type(value, narrowed(value, ANY)))
