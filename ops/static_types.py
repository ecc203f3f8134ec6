"""The type of an operator's result, from the one rule that also computes shapes at run time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice, product
from typing import Any

import numpy as np

from ..ir import loops
from ..ir.dtypes import FLOATS, INDEX
from ..ir.expr import Constant, Expr, PrimValue, constant
from ..ir.loop_builder import Builder, OperatorError, building
from ..ir.operator import Operator
from ..ir.scalar import Const, Dim, Local, Primitive, Scalar
from ..ir.symbolic import COMBINATIONS, Size, SizeTooLargeError, Symbolic, combine
from ..ir.types import OpenTensorType, PrimType, ShapeType, TensorType, TupleType, Type, tensor_type
from .application import infer, known_operand, operand_of_type, operands_of, write_kernel

_TRIED_RANKS = (1, 2, 4, 3, 0, 5)
_TRIED_DTYPES = ("float32", "float64", "int32", "int64", "bool")
_MAX_TRIALS = 250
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


def _by_rule(operator: Operator, operands: Sequence[Type | Constant]) -> Type:
    with building() as builder:
        sizes = _Sizes(builder)
        given = [known_operand(x.value) if isinstance(x, Constant) else operand_of_type(x, sizes.dim) for x in operands]
        result = infer(operator, given)
        if operator.result_class is ShapeType:
            return ShapeType(tuple(sizes.size(scalar.value) for scalar in result))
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


class _Sizes:
    """Lends each symbolic size to a type rule as a value of the loop IR, and reads the rule's arithmetic back."""

    def __init__(self, builder: Builder) -> None:
        self._statements = builder.bodies[0]
        self._dims: dict[Symbolic, Local] = {}
        self._sizes: dict[Scalar, Size | None] = {}

    def dim(self, size: Symbolic | None) -> Local:
        if size is None:
            return Local()
        self._sizes[self._dims.setdefault(size, Local())] = size
        return self._dims[size]

    def type_of(self, spec: Any) -> Type:
        if isinstance(spec, tuple):
            return TupleType(tuple(self.type_of(field) for field in spec))
        return TensorType(tuple(self.size(dim) for dim in spec.shape), spec.dtype)

    def size(self, dim: Dim) -> Size | None:
        if isinstance(dim, int | Const):
            return dim if isinstance(dim, int) else int(dim.value)
        if not self._dims:
            return None
        while self._statements:
            if isinstance(statement := self._statements.pop(0), loops.Let):
                self._sizes[statement.local] = self._read(statement.value)
        return self._read(dim)

    def presumes(self, condition: Scalar, values: Mapping[Any, Scalar]) -> bool:
        """Whether the condition is proved, or only bounds sizes."""
        match values.get(condition, condition):
            case Const(value):
                return bool(value)
            case Primitive("and" | "or" as name, args, "bool"):
                return (all if name == "and" else any)([self.presumes(arg, values) for arg in args])
            case Primitive("eq" | "ne" | "lt" | "le" as name, args):
                left, right = map(self.size, args)
                return left is not None and right is not None and (name != "eq" or left == right)
        return False

    def _read(self, scalar: Scalar) -> Size | None:
        if isinstance(scalar, Const) and scalar.dtype == INDEX:
            return int(scalar.value)
        if scalar not in self._sizes:
            self._sizes[scalar] = self._combined(scalar) if isinstance(scalar, Primitive) else None
        return self._sizes[scalar]

    def _combined(self, scalar: Primitive) -> Size | None:
        if scalar.dtype != INDEX or scalar.name not in COMBINATIONS:
            return None
        args: list[Any] = [self._read(arg) for arg in scalar.args]
        try:
            size = None if None in args else combine(scalar.name, *args)
        except SizeTooLargeError:
            return None
        return size if getattr(size, "parts", 1) <= _MAX_INFERRED_PARTS else None


@lru_cache(maxsize=1024)
def _open_result(operator: Operator, types: tuple[Type, ...]) -> Type:
    """A rule needs ranks and dtypes. So try some, and keep of the result what does not depend on the choice."""
    leaves = [leaf for type in types for leaf in type.parts or [type] if leaf.is_open]
    unranked = list(dict.fromkeys(leaf for leaf in leaves if getattr(leaf, "shape", ()) is None))
    lacks_dtype = any(isinstance(leaf, OpenTensorType) and leaf.dtype is None for leaf in leaves)
    results, faults = [], []
    for dtype in _TRIED_DTYPES if lacks_dtype else _TRIED_DTYPES[:1]:
        for trial in islice(_trials(types, bool(unranked), dtype), _MAX_TRIALS):
            try:
                results.append(_closed_result(operator, trial))
                break
            except OperatorError as fault:
                faults.append(fault)
    if not results:
        raise faults[0]
    return _common_part(results, keeps_shape=not unranked, keeps_dtype=not lacks_dtype or len(results) > 1)


def _trials(types: tuple[Type, ...], lacks_rank: bool, dtype: str) -> Iterator[tuple[Type, ...]]:
    """Each operand that is open takes each rank. Unless it comes first it also tries int64, as indices do."""

    def closed(type: Any, rank: int, dtype: str) -> Type:
        if not type.is_open or isinstance(type, TupleType):
            return type.with_parts([closed(part, rank, dtype) for part in type.parts])
        shape = (None,) * rank if getattr(type, "shape", ()) is None else type.sizes
        return (
            ShapeType(shape) if isinstance(type, ShapeType) else TensorType(shape, getattr(type, "dtype", "") or dtype)
        )

    ranks = _TRIED_RANKS if lacks_rank else _TRIED_RANKS[:1]
    for dtypes in ([dtype] * len(types), [dtype, *[INDEX] * len(types)], ["bool", *[dtype] * len(types)]):
        options = [
            dict.fromkeys(closed(type, rank, each) for rank in ranks) for type, each in zip(types, dtypes, strict=False)
        ]
        yield from islice(product(*options), _MAX_TRIALS // 3)


def _common_part(results: Sequence[Any], keeps_shape: bool, keeps_dtype: bool) -> Type:
    first = results[0]
    if isinstance(first, TupleType):
        fields = zip(*[result.fields for result in results], strict=True)
        return TupleType(tuple(_common_part(alike, keeps_shape, keeps_dtype) for alike in fields))
    if isinstance(first, TensorType):
        has_dtype = keeps_dtype and all(result.dtype == first.dtype for result in results)
        return tensor_type(first.shape if keeps_shape else None, first.dtype if has_dtype else None)
    return ShapeType(None) if isinstance(first, ShapeType) and not keeps_shape else first
