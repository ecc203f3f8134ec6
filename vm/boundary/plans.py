"""Describe to the native functions how the values of each type cross. A plan's cases are made when one is first met."""

from __future__ import annotations

import math
import struct
import weakref
from array import array
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from functools import cached_property, partial
from typing import Any

import numpy as np

from ...adt.value import ADT, LIST_CONSTRUCTORS
from ...ir.dtypes import DTYPES, FLOATS, INTEGERS, finite_range
from ...ir.expr import Constructor
from ...ir.limits import deep_recursion
from ...ir.types import ANY, DataType, FuncType, TensorType, TupleType, Type, TypeTooLargeError
from ...kernels.abi import Holding, TensorWord
from ..bytecode.layouts import OBJECT, Kind, Layout, Primitive, Rep, Text
from ..runtime.words import word_at, words_at
from ..values import Closure, KeptTensor, Record, Shape
from .bridge import bridge, object_at
from .conventions import Conventions
from .native.formats import CaseWord, ComesAs, Gives, HandleWord, Keeps, PlanWord, Takes

_PYTHON_CLASSES = {"bool": bool, "float32": float, "float64": float} | dict.fromkeys(INTEGERS, int)


class Use(Enum):
    """Who gets the values that come out. Only those of the user's are checked when they go in."""

    USER = auto()
    KEEPER = auto()  # a user who wants tensors kept
    HIDDEN = auto()  # nobody: a closure or a reference holds them, as handles or else as `Record`s
    INTERPRETER = auto()


class _Words:
    """What the native functions read. They refer to this object by its address."""

    def __init__(self, plans: Plans, takes: Takes, words: Mapping[Any, int], rest: Sequence[int] = ()) -> None:
        self.plans = plans
        words = {PlanWord.TAKES: takes, PlanWord.OBJECT: id(self), PlanWord.LAYOUTS: plans.conventions.rows, **words}
        self._words = array("q", [*[words.get(at, 0) for at in range(max(words) + 1)], *rest])
        self.address = self._words.buffer_info()[0]


class _Cases(dict[Any, int]):
    def __init__(self, case_for: Callable[[Any], Case | None]) -> None:
        self._case_for = case_for

    def __missing__(self, key: Any) -> int:
        return self.setdefault(key, case.address) if (case := self._case_for(key)) else 0


class Plan(_Words):
    """Without a type, values go in as they came out, and describe themselves."""

    def __init__(
        self, plans: Plans, type: Type | None, use: Use, rep: Rep = OBJECT, takes: Takes = Takes.STRUCTURE, **words: Any
    ) -> None:
        self.type, self.use, self.rep = type, use, rep
        self._cases: dict[Layout, Case] = {}
        self._incoming = _Cases(self._case_for)
        self._outgoing = _Cases(lambda number: self.case(plans.conventions.layouts.all[number]))
        dims, cases = words.pop("DIMS", ()), {"INCOMING": id(self._incoming), "OUTGOING": id(self._outgoing)}
        numbered = {PlanWord.TARGET: 0} | {PlanWord[name]: word for name, word in (words | cases).items()}
        super().__init__(plans, takes, numbered, dims)

    @cached_property
    def kept_verdicts(self) -> weakref.WeakKeyDictionary[Plan, bool]:
        """Whether the values that each of those plans kept can go in as they are."""
        return weakref.WeakKeyDictionary()

    def become(self, other: Plan) -> Plan:
        """When a value has settled the type."""
        self._words[PlanWord.TARGET], self._words[PlanWord.TAKES] = other.address, Takes.ALIAS
        return other

    def case(self, layout: Layout) -> Case:
        if layout not in self._cases:
            with deep_recursion():
                self._cases.setdefault(layout, _case_of(self, layout))
        return self._cases[layout]

    def adapted(self, value: Any) -> tuple[Any, Plan | Case] | None:
        """For a subclass that has its own way with what the native functions do not take."""

    def constructors(self) -> dict[str, Constructor]:
        definitions = self.plans.conventions.module.types
        constructors = definitions[self.type.name].constructors if isinstance(self.type, DataType) else ()
        return {each.name: each for each in constructors}

    def _case_for(self, key: Any) -> Case | None:
        layouts, type = self.plans.conventions.layouts, self.type
        if isinstance(key, int):
            is_tuple = type is ANY or (isinstance(type, TupleType) and len(type.fields) == key)
            return self.case(layouts.of(Kind.TUPLE, key)) if is_tuple else None
        constructors = self.constructors()
        if key is list:
            key = "Cons" if _is_list(constructors, type) else None
        if not isinstance(type, DataType) or (constructor := constructors.get(key)) is None:
            return None
        constructor.fields_at(type)  # which refuses a type that has grown too large
        return self.case(layouts.of(constructor, len(constructor.fields)))


def _is_list(constructors: Mapping[str, Constructor], type: Any) -> bool:
    if constructors.keys() != set(LIST_CONSTRUCTORS) or constructors["Nil"].fields:
        return False
    return constructors["Cons"].fields_at(type)[1:] == (type,)


class Case(_Words):
    """The plan for one layout, or for the arguments of a call."""

    def __init__(
        self,
        plans: Plans,
        fields: Sequence[tuple[int, Plan | Case]],
        header: int = 0,
        gives: Gives = Gives.TUPLE,
        name: Any = None,
        keeps: Keeps = Keeps.NEVER,
        nil: int = 0,
        takes: Takes = Takes.FIELDS,
        reader: Callable[[Any], Any] | None = None,
    ) -> None:
        self._name, self._reader, self.is_cons = name, reader, bool(nil)
        words = {CaseWord.GIVES: gives, CaseWord.HEADER: header, CaseWord.NAME: id(name), CaseWord.KEEPS: keeps}
        words |= {CaseWord.NIL: nil, CaseWord.READER: id(reader) if reader else 0, CaseWord.COUNT: len(fields)}
        super().__init__(plans, takes, words, [word for slot, plan in fields for word in (slot, plan.address)])

    plan: Plan
    layout: Layout

    def wrap(self, host: Any, handle: Any) -> Any:
        if self.plan.use is Use.HIDDEN:
            return handle
        return _kept_tensor(handle) if self.layout.holds_array else self._closure(host, handle)

    def build(self, host: Any, fields: tuple[Any, ...]) -> Any:
        head, use = self.layout.head, self.plan.use
        if use is Use.INTERPRETER:
            return host.memory.make(head, list(fields))
        if use is Use.HIDDEN:
            return Record(head, fields)
        if isinstance(head, Constructor):  # a bare option
            return fields[0] if fields else None
        if isinstance(head, Primitive):
            return fields[0].item()
        return Shape(fields) if head is Kind.SHAPE else self._closure(host, Record(head, fields))

    def _closure(self, host: Any, content: Any) -> Closure:
        head: Any = self.layout.head
        type = self.plan.type if isinstance(self.plan.type, FuncType) else None
        if self.plans.conventions.module.is_relax:  # such a closure checks its own arguments
            type = FuncType(type.params if type and len(type.params) == head.arity else (ANY,) * head.arity, ANY)
        return Closure(head, content, type, host.owner)


def case_behind(handle: Any) -> Case:
    return object_at(word_at(id(handle) + 8 * HandleWord.CASE) + 8 * PlanWord.OBJECT)


def _kept_tensor(handle: Any) -> KeptTensor | np.ndarray:
    """A scalar is as cheap to convert as to keep."""
    place, plan = id(handle) + 8 * HandleWord.KEPT, case_behind(handle).plans.of(None)
    header = words_at(word_at(place), TensorWord.DIMS)
    shape = tuple(words_at(word_at(place) + 8 * TensorWord.DIMS, header[TensorWord.RANK]))
    read = partial(bridge().receive, handle, 0, plan.address, place)
    return KeptTensor(handle, shape, np.dtype(DTYPES[header[TensorWord.DTYPE]]), read) if shape else read()


def _case_of(plan: Plan, layout: Layout) -> Case:
    plans, head = plan.plans, layout.head
    plans.conventions.describe_layouts()
    gives, nil = _what_it_gives(plan, layout), 0
    name: Any = head.name if isinstance(head, Constructor) else None
    if gives is Gives.CONSTANT:
        name = ADT(name)
    elif name == "Cons" and _is_list(plan.constructors(), plan.type):
        nil = plans.conventions.layouts.of(plan.constructors()["Nil"], 0).immediate
    fields = list(zip(layout.slots, _field_plans(plan, layout), strict=True))
    case = Case(plans, fields, layout.header, gives, name, _when_it_is_kept(plan, layout, gives), nil)
    case.plan, case.layout = plan, layout
    return case


def _what_it_gives(plan: Plan, layout: Layout) -> Gives:
    head, use = layout.head, plan.use
    if head is Kind.TENSOR:
        return {Use.HIDDEN: Gives.SHARED_ARRAY, Use.INTERPRETER: Gives.ORIGINAL_ARRAY}.get(use, Gives.ARRAY)
    if layout.holds_array:
        return Gives.SCALAR
    if head is Kind.REFERENCE or isinstance(head, Text):
        return Gives.LEAF
    if use in (Use.HIDDEN, Use.INTERPRETER):
        return Gives.BUILT
    if isinstance(head, Constructor) and not (head.result.name == "Option" and plan.plans.conventions.has_bare_options):
        return Gives.DATA if head.fields else Gives.CONSTANT
    return Gives.TUPLE if head is Kind.TUPLE else Gives.BUILT


def _when_it_is_kept(plan: Plan, layout: Layout, gives: Gives) -> Keeps:
    is_closure = hasattr(layout.head, "arity")
    is_kept = {Use.USER: gives is Gives.DATA or is_closure, Use.HIDDEN: True, Use.INTERPRETER: False}
    is_kept[Use.KEEPER] = is_kept[Use.USER] or gives is Gives.ARRAY
    if not is_kept[plan.use]:
        return Keeps.NEVER
    return Keeps.IF_UNBOUND if is_closure or plan.plans.conventions.may_be_bound(plan.type) else Keeps.ALWAYS


def _field_plans(plan: Plan, layout: Layout) -> list[Plan]:
    """Objects describe themselves. On the way out, types only tell those of closures, references and kept values."""
    plans, head, use = plan.plans, layout.head, plan.use
    if layout.holds_array or layout.is_immediate:
        return [plans.scalar(rep, layout.header) for rep in layout.reps]
    if use is Use.KEEPER and not (head is Kind.TUPLE or isinstance(head, Constructor)):
        use = Use.USER
    if hasattr(head, "arity") and use is Use.USER:
        use = Use.HIDDEN
    types = _field_types(plan.type, layout)
    return [plans.of(type, use, rep) for type, rep in zip(types, layout.reps, strict=True)]


def _field_types(type: Type | None, layout: Layout) -> Sequence[Type | None]:
    try:
        if isinstance(type, DataType) and isinstance(layout.head, Constructor):
            return layout.head.fields_at(type)
    except TypeTooLargeError:  # polymorphic recursion
        pass
    if isinstance(type, TupleType) and layout.head is Kind.TUPLE and len(type.fields) == len(layout.reps):
        return type.fields
    return [ANY if type is ANY and layout.head is Kind.TUPLE else None] * len(layout.reps)


class Plans:
    """Those of one signature. They stay where they are for as long as any of them lives."""

    def __init__(self, conventions: Conventions) -> None:
        self.conventions = conventions
        self._made: dict[Any, Any] = {}

    def _once(self, key: Any, make: Callable[[], Any]) -> Any:
        return self._made.get(key) or self._made.setdefault(key, make())

    def of(self, type: Type | None, use: Use = Use.USER, rep: Rep = OBJECT) -> Plan:
        """For a value in a register or a field of this representation."""
        return self.scalar(rep, 0) if rep in DTYPES else self._once((type, use), lambda: self._new(type, use))

    def _new(self, type: Type | None, use: Use) -> Plan:
        if not isinstance(type, TensorType) or (type.dtype, len(type.shape)) in self.conventions.overwritten:
            return Plan(self, type, use)
        if not type.shape:
            return self.boxed(type.dtype) or Plan(self, type, use)
        return self.tensor(type, use)

    def tensor(self, type: TensorType, use: Use, holding: Holding = Holding.LENT, takes: Takes = Takes.TENSOR) -> Plan:
        dims = [size if isinstance(size, int) else -1 for size in type.shape]
        words = _dtype_words(type.dtype) | {"HOLDING": holding, "RANK": len(dims), "DIMS": dims}
        return Plan(self, type, use, OBJECT, takes, **words)

    def boxed(self, dtype: str) -> Plan | None:
        """For a scalar as an object, unless that is a tensor."""
        layouts = self.conventions.layouts
        return None if dtype in layouts.stored_scalars else self.scalar(dtype, layouts.of(dtype, 1).header)

    def scalar(self, dtype: str, box: int, comes_as: ComesAs = ComesAs.ARRAY) -> Plan:
        return self._once((dtype, box, comes_as), lambda: self._new_scalar(dtype, box, comes_as))

    def _new_scalar(self, dtype: str, box: int, comes_as: ComesAs) -> Plan:
        lowest, highest = finite_range(dtype)
        if dtype in FLOATS:
            lowest, (highest,) = 0, struct.unpack("q", struct.pack("d", math.nan if dtype == "float64" else highest))
        words = _dtype_words(dtype) | {"BOX": box, "LOWEST": lowest, "HIGHEST": min(highest, 2**63 - 1)}
        words |= {"NUMPY_CLASS": id(np.dtype(dtype).type), "PYTHON_CLASS": id(_PYTHON_CLASSES.get(dtype))}
        words["COMES_AS"] = comes_as
        return Plan(self, TensorType((), dtype), Use.USER, dtype, Takes.SCALAR, **words)

    def checked_tensor(self, dtype: str, holding: Holding = Holding.LENT) -> Plan:
        words = _dtype_words(dtype) | {"HOLDING": holding}
        return self._once((holding, dtype), lambda: Plan(self, None, Use.USER, OBJECT, Takes.CHECKED_TENSOR, **words))

    @cached_property
    def word(self) -> Plan:
        return Plan(self, None, Use.HIDDEN, OBJECT, Takes.WORD)

    def single(self, plan: Plan | Case) -> Case:
        """To send one value."""
        return self._once(plan, lambda: self.arguments([plan]))

    def arguments(self, plans: Sequence[Plan | Case]) -> Case:
        return Case(self, list(enumerate(plans, 1)))


def _dtype_words(dtype: str) -> dict[str, Any]:
    return {"TARGET": DTYPES.index(dtype), "DESCRIPTOR": id(np.dtype(dtype))}
