"""Apply an operator to types, to arrays or to the operands of a kernel. Faults are `OperatorError`s."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..base.errors import InternalError, counted
from ..base.memory import require_room
from ..ir.dtypes import BYTES, NAMES
from ..ir.expr import Apply, Constant, Expr
from ..ir.limits import MAX_WRITTEN_OUT_PARTS
from ..ir.loop_builder import (
    Known,
    Operand,
    OperatorError,
    ScalarOperand,
    Stored,
    TensorSpec,
    allocate,
    building,
    require,
    require_valid_shape,
)
from ..ir.loops import Takeover
from ..ir.module import Module
from ..ir.operator import Operator
from ..ir.scalar import Local, as_scalar, cast, const
from ..ir.symbolic import Symbolic
from ..ir.types import PrimType, ShapeType, TensorType, TupleType, Type
from ..ir.vectors import vector_unit

_FEW_ROWS = 1 << 12  # of an empty tensor, which any reference passes over quickly


def map_tensors(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Operands and results are tensors or flat tuples of them."""
    return tuple(convert(item) for item in value) if isinstance(value, tuple) else convert(value)


def tensors_of(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


class OperandDeclaration(NamedTuple):
    name: str
    is_tuple: bool  # as the operator sees it, so a shape is one too
    is_optional: bool
    is_shape: bool

    @property
    def kind(self) -> str:
        return "a shape" if self.is_shape else "a tuple of tensors" if self.is_tuple else "a tensor"


@cache
def operands_of(declared: type[Operator]) -> list[OperandDeclaration]:
    """The signature of `reference` declares the operands."""
    params = list(inspect.signature(declared.reference).parameters.values())[1:]
    hints = [str(param.annotation) for param in params]
    return [
        OperandDeclaration(
            p.name, hint.startswith(("tuple", "Sizes")), p.default is not p.empty, hint.startswith("Sizes")
        )
        for p, hint in zip(params, hints, strict=True)
    ]


def require_arity(operator: Operator, count: int) -> None:
    declared = operands_of(type(operator))
    least = sum(not operand.is_optional for operand in declared)
    if not least <= count <= len(declared):
        fewest = f"{least} to " if least < len(declared) else ""
        raise OperatorError(f"it takes {fewest}{counted(len(declared), 'operand')}, but is given {count}")


def operand_of_type(type: Type, dim_for: Callable[[Symbolic | None], Local] = lambda size: Local()) -> Any:
    """Stands for any value of the type. By default each size that is no number becomes a dimension of its own."""
    dims = [size if isinstance(size, int) else dim_for(size) for size in type.sizes]
    if isinstance(type, TensorType):
        return Stored(dims, type.dtype)
    if isinstance(type, ShapeType):
        return tuple(ScalarOperand(as_scalar(dim)) for dim in dims)
    if isinstance(type, PrimType):
        return ScalarOperand(cast(dims[0], type.dtype))
    if isinstance(type, TupleType) and all(isinstance(field, TensorType) for field in type.fields):
        return tuple(operand_of_type(field, dim_for) for field in type.fields)
    raise OperatorError(f"an operand must be a tensor, not {type}")


def type_of_spec(spec: Any) -> Type:
    if isinstance(spec, tuple):
        return TupleType(tuple(type_of_spec(field) for field in spec))
    return TensorType(tuple(size if isinstance(size, int) else None for size in spec.shape), spec.dtype)


def infer(operator: Operator, operands: Sequence[Any]) -> Any:
    """`operator.infer`, with what every operator needs of its operands and results."""
    require_arity(operator, len(operands))
    for declared, operand in zip(operands_of(type(operator)), operands, strict=False):
        if declared.is_tuple != isinstance(operand, tuple):
            raise OperatorError(f"the operand `{declared.name}` must be {declared.kind}, not {type_of_spec(operand)}")
    result = operator.infer(*operands)
    for spec in tensors_of(result):
        require_valid_shape(spec.shape)
    return result


def write_kernel(operator: Operator, operands: Sequence[Any], takeover: Takeover | None = None) -> Any:
    """Add the operator's checks and loops to the kernel being built, and give its result."""
    specs = infer(operator, operands)
    if takeover and takeover.kind == "view":
        return allocate(specs.shape, specs.dtype, takeover)
    if operator.is_identity:
        return operands[0]
    require(not operator.needs_vectors or vector_unit() is not None, "it has no plain loops")
    out = map_tensors(specs, lambda spec: allocate(spec.shape, spec.dtype, takeover))
    operator.compute(out, *operands)
    return out


def needs_python(apply: Apply, module: Module) -> bool:
    """Whether it has no kernel, or one that must wait for the run to learn the rank or the dtype of an operand."""
    return apply.operator.runs_in_python or True in [module.type_of(arg).is_open for arg in apply.args]


def has_many_parts(operator: Operator, count: int) -> bool:
    """Whether its kernel is a loop over a table, with so many operands or results."""
    return count > MAX_WRITTEN_OUT_PARTS and bool(operator.infer_table or operator.part_at)


def is_wide(apply: Apply, result: Type, module: Module) -> bool:
    """Then it has a kernel to itself."""
    types = [result, *map(module.type_of, apply.args[:1])]
    return any(isinstance(type, TupleType) and has_many_parts(apply.operator, len(type.fields)) for type in types)


def can_fail(apply: Apply, module: Module) -> bool:
    """Whether the operator's kernel, for these operands, holds a run-time check."""
    if needs_python(apply, module):
        return True
    return _holds_check(apply.operator, tuple(_type_or_scalar(arg, module) for arg in apply.args))


def can_fail_on_an_element(apply: Apply, module: Module) -> bool:
    """Whether an elementwise operator checks values, as opposed to shapes."""
    described = [_type_or_scalar(arg, module) for arg in apply.args]
    scalars = tuple(TensorType((), item.dtype) if isinstance(item, TensorType) else item for item in described)
    return _holds_check(apply.operator, scalars)


def checks_scalars(operator: Operator, dtype: str, count: int) -> bool:
    """Whether an elementwise operator may refuse so many numbers of this dtype."""
    return _holds_check(operator, (TensorType((), dtype),) * count)


def _type_or_scalar(atom: Expr, module: Module) -> Type | tuple[Any, str]:
    if isinstance(atom, Constant) and atom.value.ndim == 0:
        return atom.value.item(), NAMES[atom.value.dtype]
    return module.type_of(atom)


@lru_cache(maxsize=4096)
def _holds_check(operator: Operator, described: tuple[Any, ...]) -> bool:
    def operands() -> list[Any]:
        return [operand_of_type(d) if isinstance(d, Type) else ScalarOperand(const(*d)) for d in described]

    return _writes_check(operator, operands)


def _writes_check(operator: Operator, operands: Callable[[], Sequence[Any]]) -> bool:
    with building() as builder:
        given = operands()
        try:
            write_kernel(operator, given)
        except OperatorError:
            return True
        return builder.checks > 0


def known_operand(array: np.ndarray) -> Operand:
    return Known(array, NAMES[array.dtype])


def _form(array: np.ndarray) -> tuple[tuple[int, ...], np.dtype[Any]]:
    return array.shape, array.dtype


def evaluate(operator: Operator, args: Sequence[Any]) -> Any:
    """Run the NumPy reference on arrays, after the type rule has accepted their real shapes."""
    forms = tuple([tuple(map(_form, arg)) if type(arg) is tuple else (arg.shape, arg.dtype) for arg in args])
    specs = _specs_from_shapes(operator, forms, tuple([type(arg) is tuple for arg in args]))
    open_size = 1
    if specs is None:
        with building():
            specs = infer(operator, [map_tensors(arg, known_operand) for arg in args])
        open_size = int(all(array.size for arg in args for array in tensors_of(arg)))
    require_room(sum([_least_bytes(spec, open_size) for spec in tensors_of(specs)]))
    with np.errstate(all="ignore"):
        result = map_tensors(specs, _empty) if _is_idle(operator, args, specs) else operator.reference(*args)
    if isinstance(specs, tuple):
        return tuple(_as_specified(operator, array, spec) for array, spec in zip(result, specs, strict=True))
    return _as_specified(operator, result, specs)


def _is_idle(operator: Operator, args: Sequence[Any], specs: Any) -> bool:
    """Whether there is nothing to compute or to check. NumPy may pass over every row of the shape (2^40, 0)."""
    for spec in tensors_of(specs):
        if 0 not in spec.shape or not all(isinstance(size, int) for size in spec.shape):
            return False
    shapes = [each.shape for value in (specs, *args) for each in tensors_of(value)]
    if operator.runs_in_python or all(math.prod(filter(None, shape)) <= _FEW_ROWS for shape in shapes):
        return False
    return not _writes_check(operator, lambda: [map_tensors(arg, known_operand) for arg in args])


def _empty(spec: Any) -> np.ndarray:
    return np.empty(spec.shape, spec.dtype)


def _least_bytes(spec: TensorSpec, open_size: int) -> int:
    """`open_size` is taken for a size that depends on the content."""
    return math.prod([size if type(size) is int else open_size for size in spec.shape], start=BYTES[spec.dtype])


@lru_cache(maxsize=4096)
def _specs_from_shapes(operator: Operator, forms: tuple[Any, ...], are_tuples: tuple[bool, ...]) -> Any:
    """The result of the type rule, or None if the rule depends on the operands' content."""
    operands = [
        tuple(Stored(shape, NAMES[dtype]) for shape, dtype in form) if is_tuple else Stored(form[0], NAMES[form[1]])
        for form, is_tuple in zip(forms, are_tuples, strict=True)
    ]
    with building() as builder:
        try:
            specs = infer(operator, operands)
        except OperatorError:
            return None  # the content may hold an earlier fault
    return None if builder.checks or type_of_spec(specs).has_unknown_dim else specs


def _as_specified(operator: Operator, result: Any, spec: TensorSpec) -> np.ndarray:
    array = np.asarray(result)
    fits = array.shape == spec.shape or (
        array.ndim == spec.rank
        and all(not isinstance(size, int) or size == real for size, real in zip(spec.shape, array.shape, strict=True))
    )
    if not fits or NAMES[array.dtype] != spec.dtype:
        raise InternalError(f"the reference of {operator} gave {array.dtype}{array.shape} for {type_of_spec(spec)}")
    return array
