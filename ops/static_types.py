"""The type of an operator's result, from the one rule that also computes shapes at run time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ..ir import loops
from ..ir.dtypes import FLOATS, INDEX
from ..ir.expr import Constant, Expr, PrimValue, constant
from ..ir.loop_builder import Builder, OperatorError, building
from ..ir.operator import Operator
from ..ir.scalar import Const, Dim, Local, Primitive, Scalar
from ..ir.scalar_sizes import SizeReader
from ..ir.symbolic import Size, Symbolic, combine
from ..ir.types import TENSOR_TYPES, PrimType, ShapeType, TensorType, TupleType, Type, tensor_type
from .application import infer, known_operand, operand_of_type, operands_of, write_kernel
from .open_types import Case, open_result

_MAX_INFERRED_PARTS = 40  # a longer size is of no use to a reader, and is left unknown


def result_type(operator: Operator, types: Sequence[Type], args: Sequence[Expr]) -> Type:
    """Faults are `OperatorError`s."""
    for declared, type in zip(operands_of(operator.__class__), types, strict=False):
        if declared.is_shape != isinstance(type, ShapeType):
            raise OperatorError(f"the operand `{declared.name}` must be {declared.kind}, not {type}")
    if True in [type.is_open for type in types]:
        return _open_result(operator, tuple(types))
    if not operator.types_from_constants:
        return _closed_result(operator, tuple(types))
    return _by_rule(operator, [_constant_or(type, arg) for arg, type in zip(args, types, strict=True)])


def _constant_or(type: Type, arg: Expr) -> Type | Constant:
    if isinstance(arg, PrimValue) and arg.type.dtype in FLOATS:
        return constant(np.array(arg.real, arg.type.dtype))
    return arg if isinstance(arg, Constant) else type


@lru_cache(maxsize=4096)
def _closed_result(operator: Operator, types: tuple[Type, ...]) -> Type:
    return _by_rule(operator, types)


@lru_cache(maxsize=1024)
def _open_result(operator: Operator, types: tuple[Type, ...]) -> Type:
    return open_result(lambda case: _by_rule(operator, types, case))


def _by_rule(operator: Operator, operands: Sequence[Type | Constant], case: Case | None = None) -> Type:
    def stand_in(position: int, x: Type | Constant) -> Any:
        if isinstance(x, Constant):
            return known_operand(x.value)
        return case.operand(x, (position,), sizes.dim) if case else operand_of_type(x, sizes.dim)

    with building() as builder:
        sizes = _Sizes(builder)
        result = infer(operator, [stand_in(*each) for each in enumerate(operands)])
        if operator.result_class is ShapeType:
            return ShapeType(tuple(sizes.size_of(scalar.value) for scalar in result))
        return PrimType(result[0].dtype) if operator.result_class is PrimType else sizes.type_of(result)


def may_check_more(operator: Operator, types: Sequence[Type], args: Sequence[Expr]) -> bool:
    """Whether the kernel checks its operands' content, or that two sizes are equal, beyond what the types prove."""
    with building() as builder:
        sizes = _Sizes(builder)
        operands = [
            known_operand(arg.value)
            if isinstance(arg, Constant) and not arg.value.ndim
            else operand_of_type(type, sizes.dim)
            for arg, type in zip(args, types, strict=True)
        ]
        try:
            write_kernel(operator, operands)
        except OperatorError:
            return True
        statements = list(loops.walk(*builder.bodies[0]))
        values = {each.local: each.value for each in statements if isinstance(each, loops.Let)}
        return not all(sizes.presumes(each.condition, values) for each in statements if isinstance(each, loops.Check))


@lru_cache(maxsize=4096)
def certain_fault(operator: Operator, types: tuple[Type, ...]) -> str | None:
    """The message of a check that fails whatever the symbols are, as one that `n` equals `n + 2` does."""
    if not any(type.symbols for type in types) or any(type.is_open for type in types):
        return None
    with building() as builder:
        sizes = _Sizes(builder)
        try:
            infer(operator, [operand_of_type(type, sizes.dim) for type in types])
        except OperatorError:  # it needs the values of its constants
            return None
        statements = list(builder.bodies[0])
        values = {each.local: each.value for each in statements if isinstance(each, loops.Let)}
        for check in statements:
            if isinstance(check, loops.Check) and sizes.refutes(check.condition, values):
                return check.message.format(*["?" if (n := sizes.size_of(x)) is None else n for x in check.values])
    return None


def require_usable_attributes(operator: Operator, types: Sequence[Type], args: Sequence[Expr]) -> None:
    """Refuse an application for a wrong value, if no other shapes of its tensors would mend it."""
    shapeless = [tensor_type(None, type.dtype) if isinstance(type, TENSOR_TYPES) else type for type in types]
    if _value_fault(operator, types, args) and (fault := _value_fault(operator, shapeless, args)):
        raise fault


def _value_fault(operator: Operator, types: Sequence[Type], args: Sequence[Expr]) -> OperatorError | None:
    try:
        result_type(operator, types, args)
    except OperatorError as fault:
        return fault if fault.kind is ValueError else None
    return None


class _Sizes(SizeReader):
    """Lends each symbolic size to a type rule as a value of the loop IR, and reads the rule's arithmetic back."""

    dtypes = (INDEX,)

    def __init__(self, builder: Builder) -> None:
        super().__init__()
        self._statements = builder.bodies[0]
        self._dims: dict[Symbolic, Local] = {}

    def dim(self, size: Symbolic | None) -> Local:
        if size is None:
            return Local()
        self.known[self._dims.setdefault(size, Local())] = size
        return self._dims[size]

    def type_of(self, spec: Any) -> Type:
        if isinstance(spec, tuple):
            return TupleType(tuple(self.type_of(field) for field in spec))
        return TensorType(tuple(self.size_of(dim) for dim in spec.shape), spec.dtype)

    def size_of(self, dim: Dim) -> Size | None:
        if isinstance(dim, int | Const):
            return dim if isinstance(dim, int) else int(dim.value)
        if not self._dims:
            return None
        while self._statements:
            if isinstance(statement := self._statements.pop(0), loops.Let):
                self.known[statement.local] = self.size(statement.value)
        return self.size(dim)

    def presumes(self, condition: Scalar, values: Mapping[Any, Scalar]) -> bool:
        """Whether the condition is proved, or only bounds sizes."""
        match values.get(condition, condition):
            case Const(value):
                return bool(value)
            case Primitive("and" | "or" as name, args, "bool"):
                return (all if name == "and" else any)([self.presumes(arg, values) for arg in args])
            case Primitive("eq" | "ne" | "lt" | "le" as name, args):
                left, right = map(self.size_of, args)
                return left is not None and right is not None and (name != "eq" or left == right)
        return False

    def refutes(self, condition: Scalar, values: Mapping[Any, Scalar]) -> bool:
        match values.get(condition, condition):
            case Primitive("and" | "or" as name, args, "bool"):
                return (any if name == "and" else all)([self.refutes(arg, values) for arg in args])
            case Primitive("eq" | "ne" | "lt" | "le" as name, args):
                left, right = map(self.size_of, args)
                return left is not None and right is not None and combine(name, left, right) == 0
        return False

    def admits(self, size: Size, dtype: str) -> bool:
        return getattr(size, "parts", 1) <= _MAX_INFERRED_PARTS
