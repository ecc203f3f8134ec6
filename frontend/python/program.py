"""What the rounds of reading have found out about one program, and the functions and data types of the last round."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import field, replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from pyrsistent import pmap, pvector

from ...base.classes import dataclass
from ...base.errors import Span
from ...base.names import NameSupply
from ...base.ordering import reached
from ...ir import expr
from ...ir.expr import Constructor, Expr, Function, Global, Var
from ...ir.module import Module, TypeDefinition
from ...ir.traversal import data_types_used
from ...ir.types import DataType, Type
from ..containers import definitions
from . import lists
from .instances import Layout
from .kinds import (
    TEXT,
    Array,
    Cell,
    Class,
    Items,
    Kind,
    List,
    ListPlace,
    Number,
    Place,
    Record,
    Slot,
    Static,
    Union,
    join,
    types_of,
)
from .samples import Sample, Samples
from .scopes import Scope, emit, here
from .values import entering

# Further fields of a record that has assigned ones: a bit for each that was, and its number among the changeable parts
# of the arguments, or 0 if the program made it.
CHANGED, NUMBER = "#changed", "#number"
SMALL = Number(np.int32)


class Shape(NamedTuple):
    """A class as a constructor."""

    of: Class
    constructor: Constructor
    fields: dict[str, Kind]
    names: list[str]  # of the atoms


class Outside(NamedTuple):
    """A global, or the like, that may change. Each call passes it as a further argument."""

    key: Hashable
    name: str
    get: Callable[[], Any]


@dataclass
class Program:
    samples: Samples
    volatile: set[Hashable]  # the globals that have been rebound, and so are no constants
    frame: Any  # the class that reads a function's body
    tables: Any  # makes the kind of a dict or a set
    numbers: Any = field(default_factory=count)
    type_names: NameSupply = field(default_factory=lambda: NameSupply(["List", "Option"]))
    function_names: NameSupply = field(default_factory=lambda: NameSupply(["main", "attempt", "changes"]))
    classes: dict[Hashable, Class] = field(default_factory=dict)
    instances: dict[Hashable, Any] = field(default_factory=dict)
    watches: dict[Hashable, tuple[Callable[[], Any], Any]] = field(default_factory=dict)  # what must stay as it is
    errors: dict[str, type[BaseException]] = field(default_factory=dict)  # by the name that starts a message
    copies: dict[Span, tuple[Place, Place]] = field(default_factory=dict)  # that NumPy may make as views instead
    given: set[ListPlace] = field(default_factory=set)  # of the lists among the arguments
    joined: Module = field(default_factory=lambda: Module(types=pmap(definitions())))  # the models that it calls
    is_settled: bool = False  # whether a list that has no elements by now will never have any
    awaits_settling: bool = False
    _once: dict[Hashable, Any] = field(default_factory=dict)

    stored = staticmethod(lists.stored)
    filled_list = staticmethod(lists.filled)

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        if key not in self._once:
            self._once[key] = make()
        return self._once[key]

    def start_over(self) -> None:
        """Kinds only widen, so all must be found out again once the samples have lost something."""
        vars(self).update(vars(Program(self.samples, self.volatile, self.frame, self.tables)))
        here().is_stale = True

    def slot(self, site: Hashable) -> Slot:
        return self.once((Slot, site), lambda: Slot(site))

    def place(self, site: Hashable) -> Place:
        return self.once((Place, site), Place)

    def list_place(self, site: Hashable) -> ListPlace:
        return self.once((ListPlace, site), lambda: ListPlace(site))

    def given_places(self) -> set[ListPlace]:
        return {place.root for place in self.given}

    def class_for(self, layout: Layout) -> Class:
        if layout not in self.classes:
            name = layout.function[0].co_name if layout.function else layout.python_class.__name__
            self.classes[layout] = Class(name, layout.python_class, layout.fields, layout)
        return self.classes[layout]

    def error_name(self, error: type[BaseException]) -> str:
        name = error.__name__
        while self.errors.setdefault(name, error) is not error:
            name += "_"
        return name

    # Samples

    def kind_of_root(self, root: Hashable) -> Kind:
        for layout, samples in self.samples.fields.items():
            (of := self.class_for(layout)).is_made = True
            for slot, sample in zip(of.fields.values(), samples, strict=True):
                slot.widen(self._kind_of(sample, set()))
        return self._kind_of(self.samples.roots[root], set())

    def _kind_of(self, sample: Sample, opened: set[Sample]) -> Any:
        members = [self._kind_of_leaf(leaf, sample) for leaf in sample.leaves]
        members += [
            Items(tuple, tuple([self._kind_of(each, opened) for each in items])) for items in sample.tuples.values()
        ]
        for collection, element in sample.elements.items():
            is_table = collection in (dict, set)
            members.append(
                self.tables(collection, sample) if is_table else List(collection, self.list_place((sample, collection)))
            )
            places = [each.place for each in getattr(members[-1], "items", members[-1:])]
            self.given.add(places[0])
            parts = element.tuples.get(2, ()) if collection is dict else [element]
            for place, part in zip(places, parts, strict=False) if sample not in opened else ():
                place.element.widen(self._kind_of(part, opened | {sample}))
        whole = None
        for member in members:
            whole = join(whole, member, sample)
        return whole

    def _kind_of_leaf(self, leaf: Any, sample: Sample) -> Kind:
        if isinstance(leaf, Layout):
            return Record(self.class_for(leaf))
        if isinstance(leaf, tuple):
            return Array(leaf[0], leaf[1], self.place((sample, leaf)))
        return leaf if isinstance(leaf, Static) else TEXT if leaf is str else Number(leaf)

    # Data types

    def shape_of(self, of: Class) -> Shape:
        fields: dict[str, Any] = {
            name: Cell(slot) if name in of.written else slot.kind for name, slot in of.fields.items()
        }
        if of.written:
            (flags := self.slot(CHANGED)).widen(SMALL)
            fields |= {CHANGED: Cell(flags), NUMBER: SMALL}
        fields = {name: kind or Static(None) for name, kind in fields.items()}
        names = [name.strip("#=") for name, kind in fields.items() for _ in kind.types()]
        types = [type for kind in fields.values() for type in kind.types()]
        return Shape(of, self.constructor(of.family.type, of, of.name, types), fields, names)

    def constructor(self, type: DataType, key: Hashable, name: str, fields: Sequence[Type]) -> Constructor:
        """Within a round that is not stale, a key has always the same fields."""
        known: dict[Hashable, Constructor] = here().made.setdefault(type, {})
        if key not in known or known[key].fields != tuple(fields):
            others = NameSupply([each.name for other, each in known.items() if other != key])
            known[key] = Constructor(others.fresh(name if name.isidentifier() else "closure"), tuple(fields), type)
        return known[key]

    def empty_constructor(self, type: Any) -> Constructor:
        return self.constructor(type, None, "None", ())

    def tree_type(self, place: ListPlace) -> DataType:
        """Lists share one if their elements have the same types. Those of a list that holds itself would name it."""
        element = place.element.kind
        key = place if holds_list(element, place) else tuple(types_of(element))
        type = self.once((DataType, key), lambda: DataType(self.type_names.fresh("Items")))
        here().made.setdefault((ListPlace, type), place)
        return type

    def node_constructor(self, place: ListPlace) -> Constructor:
        type = self.tree_type(place)
        return self.constructor(type, type, "Node", [*[type] * lists.CHILDREN, *types_of(place.element.kind)])

    # Functions

    def helper(
        self, key: Hashable, hint: str, types: Sequence[Type], result: Type, write: Callable[..., None]
    ) -> Callable[..., Var]:
        """A global function of atoms. `write` is given a way to call it and its parameters, and finishes each path."""
        name = self.once((Function, key), lambda: self.function_names.fresh(hint))

        def call(*args: Expr) -> Var:
            return emit(expr.Call, Global(name), pvector(args), type=result)

        if (Function, name) not in (reading := here()).made:
            reading.made[Function, name] = None
            params, outer, body = [Var("", type, span=reading.span) for type in types], reading.scope, Scope()
            with entering(body):
                write(call, *params)
            self.define(name, params, body, result)
            reading.scope = outer
        return call

    def define(self, name: str, params: Sequence[Var], body: Scope, result: Type) -> None:
        here().made[Function, name] = Function(pvector(params), body.block(result), result, span=here().span)

    def module(self) -> Module:
        made = here().made
        for of in list(self.classes.values()):
            if of.is_made:
                self.shape_of(of)
            if of.family.root.has_none:
                self.empty_constructor(of.family.type)
        done: set[Hashable] = set()
        while trees := [key for key in made if isinstance(key, tuple) and key[0] is ListPlace and key not in done]:
            done.update(trees)
            for key in trees:
                self.empty_constructor(self.node_constructor(made[key]).result)
        types = {
            key.name: TypeDefinition(key.name, (), tuple(found.values()))
            for key, found in made.items()
            if isinstance(key, DataType)
        }
        functions = {
            key[1]: function for key, function in made.items() if isinstance(key, tuple) and key[0] is Function
        }
        module, types = self.joined.with_functions(functions), self.joined.types.update(types)
        return replace(
            module, types=pmap({name: types[name] for name in data_types_used(module.functions.values(), (), types)})
        )


def holds_list(kind: Kind | None, place: ListPlace) -> bool:
    """Without a record on the way, whose type has a name of its own."""
    return any(
        isinstance(each, List) and each.place.root is place for each in kinds_within([kind], opens_records=False)
    )


def kinds_within(roots: Sequence[Kind | None], opens_records: bool = True) -> list[Any]:
    """They, and the kinds of all their parts."""

    def parts(kind: Any) -> list[Any]:
        match kind:
            case Items(_, items) | Union(items):
                return list(items)
            case List(_, place):
                return [place.element.kind]
            case Cell(content):
                return [content.kind]
        return [slot.kind for slot in kind.of.fields.values()] if isinstance(kind, Record) and opens_records else []

    return [kind for kind in reached(roots, parts) if kind]
