"""Which functions C can call, and the types of the values that it can hold."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..base.errors import CompileError, Span
from ..ir.dtypes import DTYPES, INDEX
from ..ir.expr import ASSERT, FILL, PRINT, Function
from ..ir.limits import MAX_LIBRARY_TYPES, MAX_RANK
from ..ir.module import Module
from ..ir.operator import Operator
from ..ir.relations import Fit, fit
from ..ir.traversal import types_within
from ..ir.types import (
    ANY,
    TENSOR_TYPES,
    DataType,
    FuncType,
    PrimType,
    RefType,
    ShapeType,
    TensorType,
    TupleType,
    Type,
    TypeTooLargeError,
)
from ..passes.lowering.size_code import erased
from ..passes.type_rules.kernel_calls import overwritten_kinds
from ..vm.bytecode.instructions import CallHost
from ..vm.bytecode.layouts import Kind, Layout, Layouts, Primitive
from ..vm.bytecode.program import Program
from ..vm.executors.executor import find_function, own_functions

_OF_PYTHON = {PRINT: "R.print", FILL: "R.call_dps_packed"}


def offered_functions(module: Module, asked: Sequence[str] | None) -> tuple[list[str], dict[str, str]]:
    """Their names, and why each other one is left out. Unasked, they are `main` and all that C can call."""
    functions, overwritten = own_functions(module), overwritten_kinds(module)
    if asked is None:
        functions = {name: function for name, function in functions.items() if not function.is_private}
    else:
        functions = {name: find_function(functions, name) for name in asked}
    obstacles = {name: found for name, f in functions.items() if (found := _obstacle(f, module, overwritten))}
    for name, (cause, span) in obstacles.items():
        if asked is not None or name == "main" or len(obstacles) == len(functions):
            raise CompileError(f"C cannot call @{name}: {cause}", span)
    if not functions:
        raise CompileError("the library would have no function")
    return [name for name in functions if name not in obstacles], {name: why for name, (why, _) in obstacles.items()}


def _obstacle(
    function: Function, module: Module, overwritten: Collection[tuple[str, int]]
) -> tuple[str, Span | None] | None:
    if function.type_params:
        return "it is generic", function.span
    parts = [(f"its parameter `{each.name}`", each.type, each.span) for each in function.params]
    for role, type, span in [*parts, ("its result", function.result_type, function.span)]:
        if held := {_NOUNS.get(each.__class__) for each in types_within([type], module.types)} - {None}:
            return f"{role} may hold {min(map(str, held))}", span
    for role, type, span in parts:
        within = () if isinstance(type, TENSOR_TYPES) else types_within([type], module.types)
        if any(may_be_overwritten(each, overwritten) for each in within):
            return f"{role} may hold a tensor that a kernel overwrites, which must be a parameter of its own", span
    return None


_NOUNS: dict[type, str] = {FuncType: "a function", RefType: "a reference"}


def may_be_overwritten(type: Type, overwritten: Collection[tuple[str, int]]) -> bool:
    return any(fit(TensorType((None,) * rank, dtype), type) != Fit.NEVER for dtype, rank in overwritten)


def refuse_python(program: Program) -> None:
    for request in program.requests():
        if isinstance(request, CallHost) and request.callee != ASSERT:  # which the library words itself
            callee, advice = request.callee, None
            if not isinstance(callee, Operator):
                cause = f"{_OF_PYTHON.get(callee, f'the registered function `{callee}`')} needs Python"
            elif callee.runs_in_python:
                cause = f"`{callee.name}` needs Python"
            else:
                cause = f"`{callee.name}` is compiled when a run shows the ranks and dtypes of its operands"
                advice = "declare them, or cast with R.match_cast"
            raise CompileError(f"{cause}, so a library cannot hold it", program.sites[request.site], advice)


@dataclass(frozen=True)
class OneSize:
    """Stands for the type of a size that a shape's type gives."""

    size: int


class Types:
    """Those of the parameters and results, and all within them. A symbol is any size, as the program checks it.

    A *case* of a type is a layout that its values may have, with the types of the fields.
    """

    def __init__(self, module: Module, layouts: Layouts, functions: Sequence[Function]) -> None:
        self._module, self._layouts = module, layouts
        self.all: list[Type | OneSize] = []
        self._numbers: dict[Type | OneSize, int] = {}
        self.cases: defaultdict[Layout, list[tuple[int, list[int]]]] = defaultdict(list)
        for function in functions:
            try:
                self._add_all(function.type.parts)
            except TypeTooLargeError:
                message = (
                    f"the values that C could hold have more than {MAX_LIBRARY_TYPES:,} types, or ever larger ones"
                )
                raise CompileError(message, function.span) from None
        if ANY in self._numbers:  # by now every tuple has its layout
            self._add_all([TupleType((ANY,) * len(each.reps)) for each in layouts.all if each.head is Kind.TUPLE])
            self._add_all([ShapeType(None), *map(PrimType, DTYPES)] * module.is_relax)

    def number(self, type: Type | OneSize) -> int:
        if isinstance(type, DataType) and type.size > MAX_LIBRARY_TYPES:
            raise TypeTooLargeError
        type = erased(type) if isinstance(type, Type) else type
        if type not in self._numbers:
            if len(self.all) == MAX_LIBRARY_TYPES:
                raise TypeTooLargeError
            self._numbers[type] = len(self.all)
            self.all.append(type)
        return self._numbers[type]

    def _add_all(self, roots: Sequence[Type]) -> None:
        done = len(self.all)
        for root in roots:
            self.number(root)
        while done < len(self.all):
            for head, fields in self._forms(self.all[done]):
                self.cases[self._layouts.of(head, len(fields))].append((done, list(map(self.number, fields))))
            done += 1

    def _forms(self, type: Type | OneSize) -> Iterator[tuple[Any, Sequence[Type | OneSize]]]:
        size = TensorType((), INDEX)
        match type:
            case DataType():
                yield from [(each, each.fields_at(type)) for each in self._module.types[type.name].constructors]
            case TupleType(fields):
                yield Kind.TUPLE, fields
            case PrimType(dtype):
                yield Primitive(dtype), [TensorType((), dtype)]
            case ShapeType(None):
                yield from [(Kind.SHAPE, [size] * rank) for rank in range(MAX_RANK + 1)]
            case ShapeType():
                yield Kind.SHAPE, [OneSize(each) if isinstance(each, int) else size for each in type.sizes]

    def wider(self) -> dict[int, int]:
        """For each type that has cases, a bit for each such type that its values are of."""
        alike: defaultdict[Any, dict[int, Any]] = defaultdict(dict)
        for number, type in enumerate(self.all):
            if isinstance(type, DataType | TupleType | PrimType | ShapeType):
                alike[type.__class__, getattr(type, "name", None), len(type.parts)][number] = type
        return {
            number: sum(1 << other for other, wanted in group.items() if fit(type, wanted) == Fit.ALWAYS)
            for group in alike.values()
            for number, type in group.items()
        }
