"""What the converters of NumPy's functions share: arrays and their views, operands, dtypes and axes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import reduce, wraps
from typing import Any, TypeAlias

import numpy as np

from ....ir import expr
from ....ir.dtypes import INDEX, NAMES
from ....ir.expr import Expr
from ....ir.types import UNIT
from ..calls import call
from ..kinds import INT, Array, Number, is_number_class
from ..numbers import (
    as_index,
    atom_of,
    both,
    cast,
    constant_index,
    converted,
    dtype_of,
    equal,
    evaluated,
    is_number,
    is_python_number,
    require,
    times,
)
from ..operations import is_array
from ..records import as_tuple
from ..scopes import NeedsConstantError, apply, emit, failure, here, refusal, type_of, within
from ..table import converts
from ..values import Derived, Value, base_of, class_of, each, is_known, of_open_size, tensor_in

ArrayLike: TypeAlias = Any  # such a parameter gets an array or a number, whatever NumPy would take for one


def numpy_function(*names: Hashable, **options: bool) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Declare a converter. A string among the names is that of a method or an attribute of arrays."""

    def declare(function: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(function)
        defaults = {
            name: param.default for name, param in signature.parameters.items() if param.annotation == "ArrayLike"
        }

        @converts(*[(np.ndarray, name) if isinstance(name, str) else name for name in names], **options)
        @wraps(function)
        def converter(*args: Any, **named: Any) -> Any:
            bound = signature.bind(*args, **named)
            given = [name for name, default in defaults.items() if bound.arguments.get(name, default) is not default]

            def applied(*values: Any) -> Any:
                bound.arguments.update(zip(given, values, strict=True))
                return function(*bound.args, **bound.kwargs)

            return each(applied, *as_operands([bound.arguments[name] for name in given]))

        return converter

    return declare


def as_operand(value: Any, label: Hashable = ()) -> Any:
    with within((as_operand, label)):
        return each(lambda one: one if is_array(one) or is_number(one) else call(np.asarray, one), value)


def as_operands(values: Sequence[Any]) -> list[Any]:
    return [as_operand(value, at) for at, value in enumerate(values)]


def new_array(tensor: Expr, label: Hashable = ()) -> Value:
    type, reading = type_of(tensor), here()
    kind = Array(type.dtype, len(type.shape), reading.program.place((reading.site, reading.span, label)))
    if not kind.place.is_written:
        return Value(kind, (tensor,))
    return Value(kind, (emit(expr.RefNew, of_open_size(tensor), type=kind.types()[0]),))


def result_of(tensor: Expr, label: Hashable = ()) -> Value:
    """NumPy gives a scalar in the place of an array without axes."""
    type = type_of(tensor)
    return new_array(tensor, label) if type.shape else Value(Number(np.dtype(type.dtype).type), (tensor,))


def dtype_in(operand: Any) -> str:
    return operand.kind.dtype if is_array(operand) else dtype_of(operand)


def rank_of(operand: Any) -> int:
    return operand.kind.rank if is_array(operand) else 0


def tensor_of(operand: Any, dtype: str | None = None) -> Expr:
    dtype = dtype or dtype_in(operand)
    return cast(tensor_in(operand), dtype) if is_array(operand) else converted(operand, dtype)


def weak_dtype(operand: Any) -> Any:
    """For NumPy's rules of promotion, in which Python's numbers give way."""
    return class_of(operand) if class_of(operand) in (int, float) else np.dtype(dtype_in(operand))


def common_dtype(*operands: Any) -> str:
    return NAMES[np.result_type(*[kind() if isinstance(kind, type) else kind for kind in map(weak_dtype, operands)])]


def widest_dtype(*operands: Any) -> str:
    """Here Python's numbers count as arrays."""
    return NAMES[np.result_type(*map(dtype_in, operands))]


def named_dtype(dtype: Any, default: str) -> str:
    if dtype is None:
        return default
    if not is_number_class((found := evaluated(np.dtype, known(dtype, "a dtype"))).type) or found.kind not in "biuf":
        raise refusal(f"arrays of {found} are not supported", "use bools, integers or floats")
    return NAMES[found]


def known(value: Any, role: str) -> Any:
    if not is_known(value):
        raise NeedsConstantError(role)
    return value


def sizes_of(operand: Any) -> tuple[Any, ...]:
    if not is_array(operand):
        return ()
    if operand.kind.is_view:
        return layout_of(operand)[1]
    tensor = base_of(operand)
    sizes = enumerate(type_of(tensor).shape)
    return tuple(
        [Value(INT, (apply("relax.vm.size_of", tensor, axis=at),)) if size is None else size for at, size in sizes]
    )


def product(sizes: Sequence[Any]) -> Any:
    return reduce(times, sizes, 1)


def indices(numbers: Sequence[Any]) -> list[Expr]:
    return [atom_of(number, INDEX) for number in numbers]


def shape_atom(sizes: Sequence[Any]) -> Expr:
    return apply("relax.vm.make_shape", indices(sizes))


def integers_of(value: Any, role: str) -> Any:
    """One integer or a fixed number of them, as a tuple."""
    if isinstance(value := as_tuple(value), tuple):
        return each(lambda *items: tuple(map(as_index, items)), *value)
    if issubclass(class_of(value), list | tuple) or rank_of(value):
        raise NeedsConstantError(f"the length of {role}", "write a tuple")
    return (as_index(value),)


def axis_of(axis: Any, rank: int) -> int:
    if not -rank <= (axis := constant_index(axis, "an axis")) < rank:
        raise failure(np.exceptions.AxisError, f"axis {axis} is out of bounds for array of dimension {rank}")
    return axis % rank


def axes_of(axes: Any, rank: int) -> tuple[int, ...]:
    found = tuple(range(rank) if axes is None else [axis_of(each, rank) for each in integers_of(axes, "the axes")])
    if len(set(found)) < len(found):
        raise failure(ValueError, "duplicate value in 'axis'")
    return found


# Views

Layout = tuple[Any, tuple[Any, ...], tuple[Any, ...]]  # a start, sizes and strides


def compact_strides(sizes: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([product(sizes[axis + 1 :]) for axis in range(len(sizes))])


def layout_of(array: Value) -> Layout:
    if not array.kind.is_view:
        return 0, (sizes := sizes_of(array)), compact_strides(sizes)
    numbers = [int(atom.value) if isinstance(atom, expr.Constant) else Value(INT, (atom,)) for atom in array.atoms[1:]]
    return numbers[0], tuple(numbers[1 : 1 + array.kind.rank]), tuple(numbers[1 + array.kind.rank :])


def new_view(array: Value, layout: Layout, derive: Callable[[Expr], Expr] | None, is_compact: bool = False) -> Value:
    """`derive` gives its tensor from that of the array, with operators that the passes know well."""
    start, sizes, strides = layout
    kind = replace(array.kind, rank=len(sizes), base_rank=len(array.kind.base_type.shape), is_compact=is_compact)
    atoms = (array.atom, *indices([start, *sizes, *strides]))
    if derive is None or (array.kind.is_view and not isinstance(array, Derived)):
        return Value(kind, atoms)
    return Derived(kind, atoms, lambda: derive(tensor_in(array)))


def as_array(operand: Any) -> Value:
    return operand if is_array(operand) else new_array(tensor_of(operand), "operand")


def of_numpy(operand: Any) -> Any:
    """Some functions give a scalar of NumPy's back as it is, and one of Python's as an array."""
    return as_array(operand) if is_python_number(operand) else operand


def doubtful_copy(source: Any, tensor: Expr) -> Value:
    """NumPy may make a view instead. So the program is refused if it writes to either."""
    copy = new_array(apply("copy", tensor))
    here().program.copies[here().span] = as_array(source).kind.place, copy.kind.place
    return copy


def update(array: Value, changed: Callable[[Expr], Expr]) -> None:
    """Replace the tensor that it is or shows."""
    array.kind.place.note_write()
    emit(expr.RefWrite, array.atom, of_open_size(changed(base_of(array))), type=UNIT)


def write(array: Value, values: Expr) -> None:
    """`array[...] = values`, which have its dtype."""
    start, sizes, strides = layout_of(array)
    while len(type_of(values).shape) > len(sizes):
        values = apply("squeeze", values, axis=0)

    def changed(base: Expr) -> Expr:
        if not type_of(base).shape:
            return apply("reshape", changed(apply("reshape", base, newshape=(1,))), newshape=())
        return apply("py.with_view", base, *indices([start]), indices(sizes), indices(strides), values)

    update(array, changed)


@converts()
def into(out: Any, result: Any) -> Any:
    """What a function gives for its parameter `out`, which has the shape of its result."""
    if out is None:
        return result
    if not is_array(out):
        raise failure(TypeError, "output must be an array")
    fits = rank_of(out) == rank_of(result) and reduce(both, map(equal, sizes_of(out), sizes_of(result)), True)
    require(fits, ValueError, "the output array does not have the shape of the result")
    if dtype_in(out) != dtype_in(result):
        raise refusal(f"`out` must have the dtype of the result, {dtype_in(result)}", "write `out[...] = ` instead")
    write(out, tensor_of(result))
    return out
