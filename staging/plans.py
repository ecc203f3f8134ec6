"""The marshaller's plans for Python's own values, from their forms. They take no class for another."""

from __future__ import annotations

import collections
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from ..frontend.containers import constructors
from ..frontend.python.forms import Form, Option, factory_of
from ..frontend.python.instances import Layout, builder_of, fields_of, is_foreign, layout_of
from ..frontend.python.kinds import Array, Number, Static, Text
from ..ir.dtypes import DTYPES, NAMES
from ..kernels.abi import Holding
from ..vm.boundary.native.formats import ComesAs, Gives, Takes
from ..vm.boundary.plans import Case, Plan, Plans, Use
from ..vm.boundary.tensor_arguments import MisfitError
from ..vm.bytecode import layouts
from ..vm.bytecode.layouts import OBJECT, Kind, Rep

given_records: ContextVar[Callable[[int], Any]] = ContextVar("given records")  # by their numbers, during a call
_COMES_AS = {int: ComesAs.INT, float: ComesAs.FLOAT, bool: ComesAs.BOOL}


def is_of(value: Any, kind: Any, python_class: type) -> bool:
    """Judging by its outermost layer."""
    if isinstance(kind, Static):
        return value is kind.value
    if type(value) is not python_class:
        return False
    if isinstance(kind, Array):
        return (NAMES[value.dtype], value.ndim) == (kind.dtype, kind.rank)
    return layout_of(value) == kind.of.origin if hasattr(kind, "of") else True


def option_for(value: Any, form: Form) -> Option | None:
    """A dict is a record rather than a table, if it can be."""
    options = sorted([each for each in form.options or () if each.kind], key=lambda each: each.layout is None)
    return next((each for each in options if is_of(value, each.kind, _class_of(each))), None)


def _class_of(option: Option) -> type:
    return option.kind.python_class if option.layout or not option.parts else option.parts[0].python_class


def items_of(collection: Any) -> tuple[Any, ...]:
    return tuple(collection.items() if isinstance(collection, dict) else collection)


class FormPlans(Plans):
    def inward(self, form: Form, rep: Rep = OBJECT) -> Plan:
        return self._once((_Inward, form, rep), partial(_Inward, self, form, rep))

    def outward(self, form: Form, rep: Rep = OBJECT) -> Plan:
        if isinstance(form.kind, Number):
            return self.number(form, rep, _COMES_AS.get(form.python_class, ComesAs.NUMPY_SCALAR))
        if isinstance(form.kind, Array) and form.options is None:
            return self.of(form.type, Use.USER, rep)
        return self._once((_Outward, form), partial(_Outward, self, form))

    def number(self, form: Form, rep: Rep, comes_as: ComesAs = ComesAs.ARRAY) -> Plan:
        dtype = form.kind.dtype
        return self.scalar(dtype, 0 if rep in DTYPES else self.conventions.layouts.of(dtype, 1).header, comes_as)

    def case_for(self, layout: layouts.Layout, parts: list[Form], plan_for: Callable[..., Plan], **words: Any) -> Case:
        """The one field of an immediate is its payload."""
        self.conventions.describe_layouts()
        plans = [plan_for(part, rep) for part, rep in zip(parts, layout.reps, strict=True)]
        if layout.has_payload:
            is_outward = plan_for == self.outward and isinstance(parts[0].kind, Number)
            comes_as = _COMES_AS.get(parts[0].python_class, ComesAs.NUMPY_SCALAR) if is_outward else ComesAs.ARRAY
            payload = self.scalar(layout.reps[0], layout.header, comes_as)
            plans = [payload if plan_for == self.outward else _Inward(self, parts[0], OBJECT, payload)]
        case = Case(self, list(zip(layout.slots, plans, strict=True)), layout.header, **words)
        case.layout, case.held = layout, plans  # type: ignore[attr-defined]
        return case


class _Inward(Plan):
    plans: FormPlans

    def __init__(self, plans: FormPlans, form: Form, rep: Rep, scalar: Plan | None = None) -> None:
        super().__init__(plans, form.type, Use.USER, rep, Takes.INSTANCE)
        self._form, self._by_option = form, dict[Any, Any]({None: scalar} if scalar else {})

    def _case_for(self, key: Any) -> Any:
        """For a class that tells it all."""
        form = self._form
        if form.options is None:
            is_told = (
                form.kind and form.python_class is key and (key is type(None) or not isinstance(form.kind, Static))
            )
            return self._plan_for(None) if is_told else None
        options = [each for each in form.options if each.kind and _class_of(each) is key]
        is_told = len(options) == 1 and (key is type(None) or not isinstance(options[0].kind, Static))
        return self._plan_for(options[0]) if is_told else None

    def adapted(self, value: Any) -> tuple[Any, Plan | Case]:
        form = self._form
        if option := option_for(value, form):
            return value, self._plan_for(option)
        if form.options is None and form.kind and is_of(value, form.kind, form.python_class):
            return value, self._plan_for(None)
        raise MisfitError("it is of another kind")

    def _plan_for(self, option: Option | None) -> Plan | Case:
        if option not in self._by_option:
            self._by_option.setdefault(option, self._of_option(option) if option else self._of_form(self._form))
        return self._by_option[option]

    def _case(self, head: Any, parts: list[Form], reader: Any, nil: int = 0) -> Case:
        layout = self.plans.conventions.layouts.of(head, len(parts))
        return self.plans.case_for(layout, parts, self.plans.inward, takes=Takes.READ_FIELDS, reader=reader, nil=nil)

    def _of_option(self, option: Option) -> Case:
        reader = _reader_of(option.layout) if option.layout else _alone if option.parts else _nothing
        return self._case(option.constructor, option.parts, reader)

    def _of_form(self, form: Any) -> Plan | Case:
        if isinstance(form.kind, Number) or (isinstance(form.kind, Array) and not form.kind.rank):
            return self.plans.number(form, self.rep)
        if isinstance(form.kind, Array | Text):
            takes = Takes.TEXT if isinstance(form.kind, Text) else Takes.TENSOR
            return self.plans.tensor(
                form.type, Use.USER, Holding.GIVEN_UP if form.written_at else Holding.RETURNED, takes
            )
        if not form.is_collection:
            return self._case(Kind.TUPLE, form.parts, _nothing if isinstance(form.kind, Static) else None)
        nil = self.plans.conventions.layouts.of(constructors()["Nil"], 0).immediate
        return self._case(
            constructors()["Cons"], [form.parts[0], form], None if form.python_class is list else items_of, nil
        )


def _alone(value: Any) -> tuple[Any]:
    return (value,)


def _nothing(value: Any) -> tuple[()]:
    return ()


def _reader_of(layout: Layout) -> Callable[[Any], Any] | None:
    """It gives None for a value of the same class but of another layout."""
    kind, names = layout.python_class, layout.fields
    if issubclass(kind, tuple):
        return None
    if kind is dict:
        return lambda value: tuple(value.values()) if tuple(value) == names else None
    if is_foreign(kind):
        return lambda value: fields_of(value, layout) if layout_of(value) == layout else None
    get = attrgetter(*names, *names[:1]) if names else _nothing  # one more, so that it gives a tuple
    if getattr(getattr(kind, "__dataclass_params__", None), "frozen", False) or not kind.__dictoffset__:
        return get
    return lambda value: get(value) if len(vars(value)) <= len(names) else None


class _Outward(Plan):
    plans: FormPlans

    def __init__(self, plans: FormPlans, form: Form) -> None:
        super().__init__(plans, form.type, Use.USER)
        self._form = form

    def case(self, layout: layouts.Layout) -> Case:
        return self._cases.get(layout) or self._cases.setdefault(layout, self._new_case(layout))

    def _new_case(self, layout: layouts.Layout) -> Case:
        form: Any = self._form
        case = partial(self.plans.case_for, layout, plan_for=self.plans.outward)
        if form.options is not None:
            option = next(each for each in form.options if each.constructor is layout.head)
            if isinstance(option.kind, Static) and not option.parts:
                return case([], gives=Gives.CONSTANT, name=option.kind.value)
            return case(
                option.parts,
                gives=Gives.CALLED,
                name=builder_of(option.layout) if option.layout else _same if option.kind else _given,
            )
        if form.is_collection:
            maker = _maker_of(form)
            return (
                case([form.parts[0], form], gives=Gives.LISTED, name=maker)
                if layout.reps
                else case([], gives=Gives.CALLED, name=maker)
            )
        if isinstance(form.kind, Static):
            return case([], gives=Gives.CONSTANT, name=form.kind.value)
        return case(form.parts, gives=Gives.TEXT if isinstance(form.kind, Text) else Gives.TUPLE)


def _same(value: Any) -> Any:
    return value


def _given(number: np.int32) -> Any:
    return given_records.get()(int(number))


def _maker_of(form: Form) -> Callable[..., Any]:
    """It takes the items, or nothing."""
    if form.python_class is collections.defaultdict:
        return partial(collections.defaultdict, factory_of(form.kind))
    if form.python_class is collections.Counter:
        return lambda pairs=(): collections.Counter(dict(pairs))
    return form.python_class
