"""Turn what the native functions cannot take as it is into what they can, or say what is wrong with it."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum
from typing import TYPE_CHECKING, Any

import numpy as np

from ...adt.value import ADT, LIST_CONSTRUCTORS
from ...base.errors import counted
from ...ir.dtypes import DTYPES, NAMES
from ...ir.expr import Constructor
from ...ir.types import (
    ANY,
    UNIT,
    DataType,
    FuncType,
    Hole,
    PrimType,
    RefType,
    ShapeType,
    TensorType,
    TupleType,
    Type,
    substitute,
)
from ...kernels.abi import Holding
from ...ops.python.texts import CHARACTER, code_points
from ...passes.lowering.size_code import erased
from ...passes.type_rules.unification import MismatchError
from ..bytecode.layouts import Kind, Text
from ..bytecode.outlines import head_of, misfit_of
from ..runtime.words import word_at
from ..values import Closure, HostObject, KeptTensor, PythonFunction, Record, Reference, Shape
from .bridge import UnreadADT
from .foreign_tensors import is_lazy
from .native.formats import HandleWord
from .plans import Case, Plan, Use, case_behind
from .relax_arguments import narrowed, scalars_of
from .tensor_arguments import MisfitError, as_tensor, described, own_type, shape_fits

if TYPE_CHECKING:
    from .crossing import Crossing

_TEXT = TensorType((None,), CHARACTER)
Adapted = tuple[Any, Plan | Case]


def adapted(crossing: Crossing, value: Any, plan: Plan) -> Adapted:
    if (type := plan.type) is None:
        return _as_it_came_out(crossing, value, plan)
    if type.variables and (settled := _settled(crossing, value, type)) is not type:
        return value, plan.become(plan.plans.of(settled))
    if isinstance(type, DataType):
        return _data(crossing, value, plan, type)
    if isinstance(value, Closure | Reference):
        _check_returned(crossing, value, type)
        return value.content if isinstance(value, Closure) else value, plan.plans.of(None, Use.HIDDEN)
    if isinstance(type, FuncType) and callable(value):
        return _python_function(crossing, value, type), plan.plans.of(None, Use.HIDDEN)
    if plan.plans.conventions.module.is_relax:
        return _of_relax(crossing, value, plan, type)
    if isinstance(type, TensorType):
        return _tensor(crossing, code_points(value) if isinstance(value, str) and type is _TEXT else value, plan, type)
    if isinstance(type, TupleType) and isinstance(value, tuple) and len(value) == len(type.fields):
        return tuple(value), plan
    if type is UNIT and value is None:
        return (), plan
    raise _misfit(value, type)


def _misfit(value: Any, type: Type) -> MisfitError:
    advice = ": only one that this executable returned will do" if isinstance(type, RefType) else ""
    return MisfitError(f"expected {type}, but got {described(value)}{advice}")


def _of_relax(crossing: Crossing, value: Any, plan: Plan, type: Type) -> Adapted:
    if isinstance(value, str | HostObject | None) and type is ANY:
        return crossing.guest(Text(value)), plan.plans.word
    if isinstance(type := narrowed(value, type), TensorType):
        return _tensor(crossing, value, plan, type)
    if isinstance(type, ShapeType | PrimType):
        return Record(head_of(type), scalars_of(value, type)), plan.plans.of(None, Use.HIDDEN)
    items = tuple(value) if isinstance(value, tuple | list) and not isinstance(value, Shape) else None
    if isinstance(type, TupleType) and items is not None and len(items) == len(type.fields):
        return items, plan
    raise _misfit(value, type)


def _as_it_came_out(crossing: Crossing, value: Any, plan: Plan) -> Adapted:
    if isinstance(opened := crossing.opened(value), np.ndarray):
        return _array(crossing, opened, plan)
    if not isinstance(opened, tuple):
        return _kept(crossing, opened, plan)
    head, fields = opened
    if isinstance(head, Text):
        return crossing.guest(head), plan.plans.word
    if head is Kind.REFERENCE:
        return crossing.cell_of(value), plan.plans.word
    return tuple(fields), plan.case(plan.plans.conventions.layouts.of(head, len(fields)))


def _kept(crossing: Crossing, handle: Any, plan: Plan) -> Adapted:
    crossing.handles[id(handle)] = handle
    return word_at(id(handle) + 8 * HandleWord.KEPT), plan.plans.word


# Tensors


def _tensor(crossing: Crossing, value: Any, plan: Plan, type: TensorType) -> Adapted:
    is_overwritten = (type.dtype, len(type.shape)) in plan.plans.conventions.overwritten and not crossing.is_running
    if isinstance(value, KeptTensor) and type.shape and not is_overwritten:
        if NAMES[value.dtype] != type.dtype or not shape_fits(value.shape, type.shape):
            raise _misfit(value, type).of_kind(ValueError)
        return _kept(crossing, value.handle, plan)
    array = as_tensor(value, type)
    return _array(crossing, _overwritable(crossing, value, array) if is_overwritten else array, plan)


def _overwritable(crossing: Crossing, value: Any, array: np.ndarray) -> np.ndarray:
    """A kernel writes to plain memory. So any other array has a stand-in, whose changes are copied back."""
    if is_lazy(value):
        raise MisfitError("the program may write to it, but it is a lazy view: pass its `clone()`")
    own = value if isinstance(value, np.ndarray) else array
    if own.flags.writeable and not (own.flags.carray and own.dtype.isnative):
        stand_in = np.array(array, order="C")
        return crossing.stand_ins.setdefault(id(value), (own, stand_in, stand_in.tobytes()))[1]
    if array is value and array.ndim and array.flags.writeable:
        crossing.returned[id(array)] = array
    return array


def _array(crossing: Crossing, array: np.ndarray, plan: Plan) -> Adapted:
    """One that fits the plan's type."""
    dtype = NAMES[array.dtype]
    if not array.ndim and (scalar := plan if plan.rep in DTYPES else plan.plans.boxed(dtype)):
        return np.asarray(array).view(dtype), scalar
    if not (array.flags.c_contiguous and array.flags.aligned):
        is_writable, array = array.flags.writeable, np.array(array, order="C")
        array.flags.writeable = is_writable
    return array, plan.plans.checked_tensor(dtype, Holding.RETURNED if id(array) in crossing.returned else Holding.LENT)


# Data values


def _data(crossing: Crossing, value: Any, plan: Plan, type: DataType) -> Adapted:
    constructors, handle = plan.constructors(), UnreadADT.content.__get__(value) if isinstance(value, UnreadADT) else ()
    if not isinstance(handle, tuple) and _takes_kept(crossing, handle, plan, type):
        return _kept(crossing, handle, plan)
    if type.name == "Option" and plan.plans.conventions.has_bare_options:
        value = _as_option(value)
    if isinstance(value, list | tuple | set | dict) and constructors.keys() == set(LIST_CONSTRUCTORS):
        value = _as_chain(list(value.items() if isinstance(value, dict) else value))
    elif not isinstance(value, ADT):
        value = _by_its_class(value, constructors)
    if not isinstance(value, ADT) or not isinstance(value.constructor, str):
        raise MisfitError(f"expected an ADT of type {type}, but got {described(value)}")
    if (constructor := constructors.get(value.constructor)) is None:
        raise MisfitError(f"`{value.constructor}` is no constructor of {type}, which has {', '.join(constructors)}")
    if len(constructor.fields_at(type)) != len(fields := tuple(value.fields)):
        raise MisfitError(f"`{value.constructor}` has {counted(len(constructor.fields), 'field')}, not {len(fields)}")
    return fields, plan.case(plan.plans.conventions.layouts.of(constructor, len(fields)))


def _by_its_class(value: Any, constructors: Mapping[str, Constructor]) -> Any:
    """An object stands for the constructor that has the name of its class, as in what `batonvm.jit` lowers to."""
    from ...frontend.python.instances import fields_of, layout_of  # on first use, to keep start-up short

    name = "None" if value is None else value.name if isinstance(value, Enum) else type(value).__name__
    if name not in constructors:
        return value
    if value is None or isinstance(value, Enum):
        return ADT(name)
    return ADT(name, fields_of(value, layout) if (layout := layout_of(value)) else (value,))


def _takes_kept(crossing: Crossing, handle: Any, plan: Plan, type: Type) -> bool:
    """If not, its fields are read, and checked like any others."""
    maker = case_behind(handle).plan
    if maker.type is None or maker.type.variables:
        return False
    if type.variables:
        try:
            crossing.solver.unify(type, maker.type)
        except MismatchError:
            return False
        return plan.plans.conventions.takes_kept(maker.plans.conventions, maker.type, crossing.solver.resolve(type))
    if (verdict := plan.kept_verdicts.get(maker)) is None:
        verdict = plan.kept_verdicts[maker] = plan.plans.conventions.takes_kept(
            maker.plans.conventions, maker.type, type
        )
    return verdict


def _as_option(value: Any) -> ADT:
    if isinstance(value, ADT) and value.constructor in ("Some", "None"):
        return value
    return ADT("None") if value is None else ADT("Some", (value,))


def _as_chain(items: list[Any]) -> ADT:
    chain = ADT("Nil")
    for item in reversed(items):
        chain = ADT("Cons", (item, chain))
    return chain


# Generic parameters


def _settled(crossing: Crossing, value: Any, type: Type) -> Type:
    """A generic parameter takes the type of the first value that it is given."""
    if isinstance(crossing.solver.head(type), Hole):
        crossing.solver.unify(type, _outline(crossing, value))
    return crossing.solver.resolve(type)


def _outline(crossing: Crossing, value: Any) -> Type:
    if isinstance(value, tuple):
        return TupleType(tuple(Hole() for _ in value))
    if isinstance(value, Closure | Reference) and value.type:
        return value.type
    if not isinstance(value, ADT):
        return own_type(value)
    constructors = crossing.plans.conventions.module.constructors()
    results = [each.result for each in constructors if each.name == value.constructor]
    if len(results) != 1:
        raise MisfitError(f"{counted(len(results), 'type')} of this module have the constructor `{value.constructor}`")
    return DataType(results[0].name, tuple(Hole() for _ in results[0].args))


# Functions and references


def usable_type(value: Closure | Reference) -> Type:
    """What the value's type leaves open may be chosen anew, unless a reference could remember an earlier choice."""
    if value.type is None or (value.type.variables and not getattr(value, "is_generic", False)):
        raise MisfitError(f"the type of {value} is not fully known")
    return substitute(value.type, {variable: Hole() for variable in value.type.variables})


def _check_returned(crossing: Crossing, value: Closure | Reference, type: Type) -> None:
    is_relax = crossing.plans.conventions.module.is_relax
    if not (type is ANY or isinstance(type, FuncType if isinstance(value, Closure) else RefType)):
        raise _misfit(value, type)
    if value.owner is not crossing.owner:
        raise MisfitError(f"expected {type}, but got one that another executable returned")
    if is_relax:
        if isinstance(value, Closure) and misfit_of((value.head, ()), erased(type)):
            raise MisfitError(f"expected {type}, but got {value}")
        return
    try:
        crossing.solver.unify(type, usable_type(value))
    except MismatchError:
        raise MisfitError(f"expected {type}, but got {value.type}") from None


def _python_function(crossing: Crossing, function: Any, type: FuncType) -> Record:
    """A closure that captures it, and whose code asks Python to call it."""
    if type.is_variadic or (head := crossing.owner.caller_of_python(len(type.params))) is None:
        cause = "its type must list its parameters" if type.is_variadic else "the signature must show that type"
        raise MisfitError(f"for a Python function to stand for {type}, {cause}")
    return Record(head, [Record(Text(PythonFunction(function, type, crossing.solver, crossing.origin())), ())])
