"""Code that stands in for a value: what it really was in a run, or the plainest one of its type."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from math import prod
from typing import Any

import numpy as np
from pyrsistent import pvector

from ..ir import expr
from ..ir.expr import Binding, Block, Constructor, Expr, Var, constant
from ..ir.module import Module
from ..ir.types import DataType, FuncType, PrimType, RefType, ShapeType, TensorType, TupleType, Type
from ..ops.shapes.creation import Ones, OnesOfShape
from ..vm.bytecode.layouts import Kind
from ..vm.diagnosis.reference_runs import outcome
from ..vm.executors.debug import DebugExecutor, Evaluation
from ..vm.values import Record, Shape
from .candidates import Candidate
from .children import Ending, in_child

_MAX_ELEMENTS = 1 << 16  # of a constant
_MAX_DEPTH = 4  # of a value that is written out
_MAX_READS = 200_000  # after which a recording stops, so that an endless loop has one too
_RECORDING_SECONDS = 20.0
_PLAIN_SIZE = 2

_Place = tuple[str, int]  # lowering makes new variables, but keeps their names and spans


def _place(var: Var) -> _Place | None:
    return (var.name, var.span.start) if var.span and not var.span.source.is_library else None


class Recording:
    """The last value that was read from each variable, in a run on `debug`."""

    def __init__(self, candidate: Candidate) -> None:
        found = {} if candidate.args is None else in_child(lambda: _record(candidate), _RECORDING_SECONDS)
        self._values: Mapping[_Place | None, Any] = {} if isinstance(found, Ending) else found

    def of(self, var: Var) -> Any:
        """None if it is not known, or too large."""
        return self._values.get(_place(var))


def _record(candidate: Candidate) -> dict[_Place | None, Any]:
    seen: dict[Var, Any] = {}
    reads = count(1)

    class Recorder(Evaluation):
        def _atom(self, atom: Any, env: dict[Expr, Any]) -> Any:
            if next(reads) > _MAX_READS:
                raise TimeoutError
            if isinstance(atom, Var):
                seen[atom] = env[atom]
            return super()._atom(atom, env)

    class Recorded(DebugExecutor):
        evaluation = Recorder

    with suppress(Exception):  # what was read until then is still of use
        outcome(Recorded(candidate.module, [candidate.entry]), candidate.entry, candidate.args or ())
    return {_place(var): _portable(value, _MAX_DEPTH) for var, value in seen.items() if _place(var)}


def _portable(value: Any, depth: int) -> Any:
    if not isinstance(value, Record):
        return value if np.size(value) <= _MAX_ELEMENTS else None
    if not depth:
        return None
    if value.head is Kind.SHAPE:
        return Shape(value.fields)
    fields = tuple([_portable(field, depth - 1) for field in value.fields])
    return (value.head.name, fields) if isinstance(value.head, Constructor) else (None, fields)


def stand_in(type: Type, value: Any, module: Module) -> Block | None:
    """Code that gives `value`, from a `Recording`. Where that says nothing, it gives any value of `type`."""
    writer = _Writer(module)
    try:
        result = writer.atom(type, value, _MAX_DEPTH)
    except _NoValueError:
        return None
    return Block(pvector(writer.bindings), result)


class _NoValueError(Exception):
    pass


class _Writer:
    def __init__(self, module: Module) -> None:
        self._module = module
        self.bindings: list[Binding] = []

    def atom(self, type: Type, value: Any, depth: int) -> Expr:
        if isinstance(value, np.ndarray | np.generic):
            return constant(value)
        if isinstance(value, Shape):
            return expr.ShapeExpr(ShapeType(tuple(value)))
        if depth < 0:
            raise _NoValueError
        name, fields = value or (None, ())
        match type:
            case TensorType():
                return self._ones(TensorType(_plain_sizes(type), type.dtype))
            case ShapeType():
                return expr.ShapeExpr(ShapeType(_plain_sizes(type)))
            case PrimType(dtype):
                number = fields[0].item() if fields else np.ones((), dtype).item()
                is_real = isinstance(number, float)
                return expr.PrimValue(PrimType(dtype), number) if is_real else expr.PrimValue(PrimType(dtype, number))
            case TupleType():
                return self._named(expr.Tuple(self._atoms(type.fields, fields, depth)), type)
            case DataType():
                chosen = self._constructor(type, name)
                return self._named(expr.Construct(chosen, self._atoms(chosen.fields_at(type), fields, depth)), type)
            case RefType(content):
                return self._named(expr.RefNew(self._atoms([content], fields, depth)[0]), type)
            case FuncType():
                return self._named(self._function(type, depth), type)
        raise _NoValueError

    def _atoms(self, types: Sequence[Type], values: Sequence[Any], depth: int) -> Any:
        pairs = zip(types, values or [None] * len(types), strict=True)
        return pvector([self.atom(type, value, depth - 1) for type, value in pairs])

    def _named(self, value: Expr, type: Type) -> Var:
        self.bindings.append(Binding(Var("", type), value))
        return self.bindings[-1].var

    def _ones(self, type: TensorType) -> Expr:
        """An operator is easier to read than a table of constants."""
        shape = _plain_sizes(type)
        if not shape or (self._module.is_relax and prod(shape) <= _PLAIN_SIZE**3):
            return constant(np.ones(shape, type.dtype))
        if self._module.is_relax:
            sizes = expr.ShapeExpr(ShapeType(shape))
            return self._named(expr.Apply(OnesOfShape(dtype=type.dtype), pvector([sizes])), type)
        return self._named(expr.Apply(Ones(shape=shape, dtype=type.dtype), pvector()), type)

    def _constructor(self, type: DataType, name: str | None) -> Constructor:
        constructors = self._module.types[type.name].constructors
        if not constructors:
            raise _NoValueError
        return min(constructors, key=lambda each: (each.name != name, type in each.fields_at(type), len(each.fields)))

    def _function(self, type: FuncType, depth: int) -> expr.Function:
        params, inner = [Var("", each) for each in type.params], _Writer(self._module)
        passed_on = next((param for param in params if param.type is type.result), None)
        result = passed_on or inner.atom(type.result, None, depth - 1)
        body = Block(pvector(inner.bindings), result)
        return expr.Function(pvector(params), body, type.result, type.type_params, is_pure=type.is_pure)


def _plain_sizes(type: Type) -> tuple[int, ...]:
    return tuple([size if isinstance(size, int) else _PLAIN_SIZE for size in type.sizes])
