"""What the two executors of bytecode share: getting the program, and compiling what had to wait for a run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any, Self

from pyrsistent import pvector

from ...base import progress
from ...base.errors import CompileError, ExecutionError
from ...base.forks import new_lock
from ...base.recent import Recent
from ...ir.dtypes import INTEGERS
from ...ir.expr import Apply, Function, Var
from ...ir.limits import MAX_RANK
from ...ir.module import EMPTY_RELAX, Module
from ...ir.operator import Operator
from ...ir.provenance import for_kernels
from ...ir.relations import outline
from ...ir.traversal import for_entries
from ...ir.types import ANY, TensorType, TupleType, Type
from ...passes.lowering.guard_shapes import may_have_false_sizes
from ...passes.lowering.specialise import sharpened, with_parameter_types
from ...passes.machinery.builder import BlockBuilder
from ...passes.machinery.dedup import fresh_copy
from ...passes.pipeline import COMPILING, Pass, run_passes
from ..boundary.bridge import beside_libraries
from ..boundary.conventions import Conventions
from ..boundary.relax_arguments import argument_type, narrowed
from ..bytecode.generate import generate
from ..bytecode.program import Compiled, Program
from ..values import Shape
from .executor import Entry, Executor, can_trade_closures

KEPT_VARIANTS = 64  # of one function or operator; each holds a few hundred kilobytes


def compile_program(
    module: Module,
    entries: Sequence[str],
    verify: bool = False,
    passes: Iterable[Pass] = COMPILING,
    keeps_references: bool = False,
) -> Program:
    module = for_entries(entries, module)
    lowered = run_passes(module, passes, verify)
    progress.now("bytecode")
    program = generate(lowered, entries, keeps_references)
    program.constants = list(map(for_kernels, program.constants))
    program.guards_sizes = may_have_false_sizes(module)
    return program


class CompiledExecutor(Executor):
    keeps_references = False  # whether they can be read after a fault

    def __init__(
        self,
        module: Module,
        entries: Sequence[str],
        verify: bool = False,
        passes: Iterable[Pass] = COMPILING,
        compiled: Compiled | None = None,
    ) -> None:
        super().__init__(module, entries)
        self._verify, self._passes, self._saved = verify, tuple(passes), compiled
        self.is_saved = compiled is not None
        self._variants: dict[str | Operator, Recent[Entry | str]] = {}
        self._is_linked, self._linking = False, new_lock()
        if not all(_waits_for_arguments(function, module) for function in self.entries.values()):
            self.linked()

    @cached_property
    def program(self) -> Program:
        if self._saved:
            return self._saved.program
        return compile_program(self._module, list(self.entries), self._verify, self._passes, self.keeps_references)

    @cached_property
    def conventions(self) -> Conventions:
        return Conventions(self._module, self.program.layouts, self._overwritten, self.program.guards_sizes)

    def caller_of_python(self, arity: int) -> Any:
        return layout.head if (layout := self.program.python_callers.get(arity)) else None

    def linked(self) -> Self:
        with self._linking:
            if not self._is_linked:
                with progress.showing_progress():
                    beside_libraries(self._link)
                self.conventions  # noqa: B018 (two threads must not make one each)
                self._is_linked = True
        return self

    def _link(self) -> None:
        raise NotImplementedError

    def _variants_of(self, callee: str | Operator) -> Recent[Any]:
        return self._variants.get(callee) or self._variants.setdefault(callee, Recent(KEPT_VARIANTS))

    def _compiled(self, module: Module, name: str) -> Entry:
        return type(self)(module, [name], self._verify, self._passes).linked()[name]

    def specialised(self, name: str, args: Sequence[Any]) -> tuple[Executor, str]:
        function = self.entries[name]
        types = sharpened_types(function, args)
        is_own = self._is_linked and self.program.closure_routines() and can_trade_closures(function, self._module)
        if types is None or is_own:
            return self if self._is_linked else self.linked(), name
        entry = self._variants_of(name).get(types, lambda: self._compiled(*with_copy_for(self._module, name, types)))
        return entry.executor, entry.name

    def apply_open(self, operator: Operator, *args: Any) -> Any:
        """Apply an operator whose kernel waited for the ranks and dtypes of its operands. Some need sizes too."""
        variants, operator = self._variants_of(operator), operator.for_arrays(*args)
        whole, found = tuple(map(_type_of, args)), ""
        for known in (outline, _with_counts_of_axes, lambda type: type):
            types = tuple(map(known, whole))
            if not isinstance(found := variants.get((operator, types), partial(self._applying, operator, types)), str):
                return found(*args)
        raise ExecutionError(found)

    def _applying(self, operator: Operator, types: tuple[Type, ...]) -> Entry | str:
        """Or why it is refused."""
        try:
            return self._compiled(_module_applying(operator, types), "main")
        except CompileError as error:
            return error.message.partition(": ")[2]


def _waits_for_arguments(function: Function, module: Module) -> bool:
    """Nearly every call runs a copy for its ranks and dtypes, so the code for all of them is seldom needed."""
    return any(type.is_open for type in function.type.params) and not can_trade_closures(function, module)


def _with_counts_of_axes(type: Type) -> Type:
    """Only the sizes that may count axes, as the length of a new shape does."""
    if isinstance(type, TensorType) and type.dtype in INTEGERS:
        return type.with_sizes([size if isinstance(size, int) and size <= MAX_RANK else None for size in type.shape])
    return outline(type)


def sharpened_types(function: Function, args: Sequence[Any]) -> tuple[Type, ...] | None:
    """Those of the parameters, if the arguments tell more of them."""
    params = function.type.params
    types = tuple(sharpened(param, argument_type(arg, param)) for arg, param in zip(args, params, strict=True))
    return None if types == params else types


def with_copy_for(module: Module, name: str, types: Sequence[Type]) -> tuple[Module, str]:
    copy = module.name_supply().fresh(name)
    return module.with_functions({copy: with_parameter_types(fresh_copy(module.functions[name]), types)}), copy


def _module_applying(operator: Operator, types: Sequence[Type]) -> Module:
    params, out = [Var(f"x{n}", type) for n, type in enumerate(types)], BlockBuilder(EMPTY_RELAX)
    result = out.assign(Apply(operator, pvector(params)))
    return out.module.with_functions({"main": Function(pvector(params), out.finish(result, None), result.type)})


def _type_of(value: Any) -> Type:
    if isinstance(value, tuple) and not isinstance(value, Shape):
        return TupleType(tuple(map(_type_of, value)))
    return argument_type(value, narrowed(value, ANY))
