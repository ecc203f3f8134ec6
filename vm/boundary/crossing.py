"""Carry values between Python and an executor's memory, checking those that go in. Nothing here recurses."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import Any, Protocol

import numpy as np

from ...adt.value import ADT
from ...base.errors import counted
from ...base.memory import OBJECT_BYTES, own_copy, require_room
from ...ir.expr import Constructor
from ...ir.module import Module
from ...ir.types import (
    ANY,
    DataType,
    FuncType,
    Hole,
    PrimType,
    RefType,
    ShapeType,
    TensorType,
    TupleType,
    Type,
    TypeTooLargeError,
    substitute,
)
from ...passes.lowering.size_code import erased
from ...passes.type_rules.unification import MismatchError, Solver
from ..bytecode.layouts import Kind, Primitive, Text
from ..bytecode.outlines import Opened, head_of, misfit_message
from ..values import Closure, Record, Reference, Shape, met_again
from .foreign_tensors import is_lazy
from .relax_arguments import narrowed, scalars_of
from .tensor_arguments import MisfitError, as_tensor, described, own_type


class Memory(Protocol):
    """How one executor holds values. An array can stand wherever one of its values can."""

    def make(self, head: Any, fields: list[Any]) -> Any: ...

    def open(self, value: Any) -> Opened:
        """An array of the caller's own, or a head and fields."""
        ...

    def array_behind(self, value: Any) -> Any:
        """The very array that went in as this value, if one did. Otherwise anything else."""
        ...

    def sharing(self, value: Any) -> int | None:
        """What tells this value from all others, or None if it can be met only once."""
        ...

    def set_content(self, reference: Any, content: Any) -> None: ...


class RecordMemory:
    """Values as `Record`s. What a closure or a reference holds is kept so, and `debug` computes on them."""

    def array_behind(self, value: Any) -> Any:
        return value

    def sharing(self, value: Any) -> int | None:
        return sharing_by_identity(value)

    def make(self, head: Any, fields: list[Any]) -> Any:
        return Record(head, fields)

    def open(self, value: Any) -> Opened:
        return (value.head, value.fields) if isinstance(value, Record) else own_copy(value)

    def set_content(self, reference: Any, content: Any) -> None:
        reference.fields[0] = content


# A visit gives a finished value, or a builder and the (value, type) pairs that it needs first.
_Builder = Callable[[list[Any]], Any]
_Visit = tuple[Any, Iterator[tuple[Any, Type | None]] | None]
_Plan = tuple[_Builder, Sequence[Any]]  # also the types of the fields
_HIDDEN = Hole()  # as the type of what Python holds on to but never looks into


def _convert(
    root: Any,
    type: Type | None,
    visit: Callable[[Any, Any], _Visit],
    sharing: Callable[[Any], Any],
    done: dict[Any, Any],
    again: Callable[[Any], Any] | None = None,
) -> Any:
    """Convert a graph of values, fields first. What is shared stays shared, unless `again` replaces it."""
    unfinished: list[tuple[Any, ...]] = []
    parts, made = iter([(root, type)]), []
    while True:
        for value, type in parts:
            if (key := sharing(value)) and (known := done.get(key := (key, type))):
                made.append(again(known[0]) if again and type is not _HIDDEN else known[0])
                continue
            result, inner = visit(value, type)
            if inner is not None:
                require_room(OBJECT_BYTES)
                unfinished.append((parts, made, result, key, value))
                parts, made = inner, []
                break
            made.append(result)
            if key:
                done[key] = result, value  # holding the value keeps its id from being used again
        else:
            if not unfinished:
                return made[0]
            fields, (parts, made, build, key, value) = made, unfinished.pop()
            made.append(build(fields))
            if key:
                done[key] = made[-1], value


def sharing_by_identity(value: Any) -> int | None:
    """A scalar is as cheap to convert again as to look up."""
    return None if type(value) in (int, float, bool) or (type(value) is np.ndarray and not value.ndim) else id(value)


def _hidden(fields: Sequence[Any]) -> Iterator[tuple[Any, Type]]:
    return zip(fields, repeat(_HIDDEN))


def builder_for(head: Any) -> _Builder | None:
    """What makes Python's value from the fields of a tuple, a shape, a primitive value or a data value."""
    if isinstance(head, Constructor):
        return partial(ADT, head.name)
    if isinstance(head, Primitive):
        return lambda parts: parts[0].item()
    return tuple if head is Kind.TUPLE else Shape if head is Kind.SHAPE else None


def _as_option(value: Any) -> ADT:
    """Relax takes and gives an `Option` as the bare value, or None."""
    if isinstance(value, ADT) and value.constructor in ("Some", "None"):
        return value
    return ADT("None") if value is None else ADT("Some", (value,))


def _bare(fields: list[Any]) -> Any:
    return fields[0] if fields else None


class Boundary:
    """The crossings of one call. References keep their identity, and get their new content in `finish`."""

    def __init__(
        self,
        memory: Memory,
        module: Module,
        owner: Any,
        overwritten: Collection[tuple[str, int]] = (),
        copies: bool = False,
    ) -> None:
        """The program may write to the dtypes and ranks in `overwritten`. With `copies`, arrays go in as copies."""
        self._overwritten, self._copies = overwritten, copies
        self._stand_ins: dict[int, tuple[np.ndarray, np.ndarray, bytes]] = {}
        self._lent: dict[int, np.ndarray] = {}  # arguments that may be overwritten, and so come back as themselves
        self.solver = Solver(exact=True)
        self._memory, self._module, self._owner = memory, module, owner
        self._sent: dict[Any, Any] = {}
        self._received: dict[Any, Any] = {}
        self._cells: dict[Reference, Any] = {}
        self._references: dict[Hashable, Reference] = {}
        self._unfilled: list[Reference] = []
        self._closures: list[Closure] = []
        self._field_types: dict[tuple[Type | None, Any], _Plan] = {}

    # Into the executor

    def send(self, value: Any, type: Type) -> Any:
        sent = _convert(value, type, self._visit_argument, sharing_by_identity, self._sent)
        while self._unfilled:
            reference = self._unfilled.pop()
            content = _convert(reference.content, _HIDDEN, self._visit_argument, sharing_by_identity, self._sent)
            self._memory.set_content(self._cells[reference], content)
        return sent

    def send_closure(self, closure: Closure) -> Any:
        return self.send(closure.record, _HIDDEN)

    def _building(self, head: Any) -> _Builder:
        return partial(self._memory.make, head)

    def _visit_argument(self, value: Any, type: Type) -> _Visit:
        if type is _HIDDEN:
            return self._visit_hidden(value)
        if type.variables:
            type = self._settled(value, type)
        if self._module.is_relax:
            return self._visit_relax(value, type)
        if isinstance(type, TensorType):
            return as_tensor(value, type), None
        if isinstance(type, DataType):
            return self._visit_data(value, type)
        if isinstance(type, TupleType) and isinstance(value, tuple) and len(value) == len(type.fields):
            return self._building(Kind.TUPLE), zip(value, type.fields, strict=True)
        if isinstance(value, Closure | Reference) and isinstance(type, FuncType | RefType):
            self._check_returned(value, type)
            return self._visit_hidden(value.record if isinstance(value, Closure) else value)
        advice = ": only one that this executable returned will do" if isinstance(type, FuncType | RefType) else ""
        raise MisfitError(f"expected {type}, but got {described(value)}{advice}")

    def _visit_relax(self, value: Any, type: Type) -> _Visit:
        if isinstance(value, Closure) and (type is ANY or isinstance(type, FuncType)):
            if value.owner is not self._owner or misfit_message((value.record.head, ()), erased(type)):
                raise MisfitError(f"expected {type} from this executable, but got {value}")
            return self._visit_hidden(value.record)
        if isinstance(value, Reference) and type is ANY and value.owner is self._owner:
            return self._visit_hidden(value)
        if isinstance(type, DataType):
            return self._visit_data(_as_option(value) if type.name == "Option" else value, type)
        if isinstance(value, str | None) and type is ANY:
            return self._memory.make(Text(value), []), None
        if isinstance(type := narrowed(value, type), TensorType):
            return self._tensor(value, type), None
        if isinstance(type, ShapeType | PrimType):
            return self._memory.make(head_of(type), scalars_of(value, type)), None
        fields = value if isinstance(value, tuple | list) and not isinstance(value, Shape) else None
        if isinstance(type, TupleType) and fields is not None and len(fields) == len(type.fields):
            return self._building(Kind.TUPLE), zip(fields, type.fields, strict=True)
        raise MisfitError(f"expected {type}, but got {described(value)}")

    def _tensor(self, value: Any, type: TensorType) -> np.ndarray:
        """A kernel writes to plain memory. So any other array has a stand-in, whose changes `finish` copies back."""
        array = as_tensor(value, type)
        if self._copies:
            return np.array(array, order="C")
        if (type.dtype, array.ndim) not in self._overwritten:
            return array
        if is_lazy(value):
            raise MisfitError("the program may write to it, but it is a lazy view: pass its `clone()`")
        own = value if isinstance(value, np.ndarray) else array
        if own.flags.writeable and not (own.flags.carray and own.dtype.isnative):
            stand_in = np.array(array, order="C")
            return self._stand_ins.setdefault(id(value), (own, stand_in, stand_in.tobytes()))[1]
        if array is value and array.ndim and array.flags.writeable:
            self._lent[id(array)] = array
        return array

    def _visit_hidden(self, value: Any) -> _Visit:
        if isinstance(value, Record):
            return self._building(value.head), _hidden(value.fields)
        if isinstance(value, Reference) and value not in self._cells:
            self._cells[value] = cell = self._memory.make(Kind.REFERENCE, [self._memory.make(Kind.TUPLE, [])])
            self._references[cell] = value
            self._unfilled.append(value)
        return self._cells[value] if isinstance(value, Reference) else value, None

    def _visit_data(self, value: Any, type: DataType) -> _Visit:
        value = self._as_list(value, type) if isinstance(value, list) else value
        if not isinstance(value, ADT) or not isinstance(value.constructor, str):
            raise MisfitError(f"expected an ADT of type {type}, but got {described(value)}")
        if (plan := self._field_types.get((type, value.constructor))) is None:
            constructors = {constructor.name: constructor for constructor in self._module.types[type.name].constructors}
            if (constructor := constructors.get(value.constructor)) is None:
                raise MisfitError(
                    f"`{value.constructor}` is no constructor of {type}, which has {', '.join(constructors)}"
                )
            plan = self._field_types[type, value.constructor] = self._building(constructor), constructor.fields_at(type)
        build, types = plan
        if len(types) != len(value.fields):
            raise MisfitError(f"`{value.constructor}` has {counted(len(types), 'field')}, not {len(value.fields)}")
        return build, zip(value.fields, types)  # noqa: B905 (`strict` doubles the cost)

    def _as_list(self, items: list[Any], type: DataType) -> Any:
        if {constructor.name for constructor in self._module.types[type.name].constructors} != {"Cons", "Nil"}:
            return items
        chain = ADT("Nil")
        for item in reversed(items):
            chain = ADT("Cons", (item, chain))
        return chain

    def _settled(self, value: Any, type: Type) -> Type:
        """A generic parameter takes the type of the first value that it is given."""
        if isinstance(self.solver.head(type), Hole):
            self.solver.unify(type, self._outline(value))
        return self.solver.resolve(type)

    def _outline(self, value: Any) -> Type:
        if isinstance(value, tuple):
            return TupleType(tuple(Hole() for _ in value))
        if isinstance(value, Closure | Reference) and value.type:
            return value.type
        if not isinstance(value, ADT):
            return own_type(value)
        results = [each.result for each in self._module.constructors() if each.name == value.constructor]
        if len(results) != 1:
            raise MisfitError(
                f"{counted(len(results), 'type')} of this module have the constructor `{value.constructor}`"
            )
        return DataType(results[0].name, tuple(Hole() for _ in results[0].args))

    def _check_returned(self, value: Closure | Reference, type: Type) -> None:
        if value.owner is not self._owner:
            raise MisfitError(f"expected {type}, but got one that another executable returned")
        try:
            self.solver.unify(type, self.usable_type(value))
        except MismatchError:
            raise MisfitError(f"expected {type}, but got {value.type}") from None

    @staticmethod
    def usable_type(value: Closure | Reference) -> Type:
        """What the value's type leaves open may be chosen anew, unless a reference could remember an earlier choice."""
        if value.type is None or (value.type.variables and not getattr(value, "is_generic", False)):
            raise MisfitError(f"the type of {value} is not fully known")
        return substitute(value.type, {variable: Hole() for variable in value.type.variables})

    # Out of the executor

    def receive(self, value: Any, type: Type | None) -> Any:
        again = partial(met_again, lent=self._lent)
        return _convert(value, type, self._visit_result, self._memory.sharing, self._received, again)

    def finish(self) -> None:
        """Copy out the content of every reference that Python can reach, whether or not the call succeeded."""
        for own, stand_in, before in self._stand_ins.values():
            if stand_in.tobytes() != before:
                own[...] = stand_in
        self._unfilled = list(self._cells)
        while self._unfilled:
            reference = self._unfilled.pop()
            _, (content,) = self._memory.open(self._cells[reference])
            reference.content = self.receive(content, _HIDDEN)
        for closure in self._closures:
            closure.is_generic = not self._cells

    def _visit_result(self, value: Any, type: Type | None) -> _Visit:
        if value.__class__ is np.ndarray and not value.ndim:
            return value.copy(), None
        if isinstance(value, Reference):  # within the content of another
            value.type = value.type or (type if isinstance(type, RefType) else None)
            return value, None
        if self._lent and type is not _HIDDEN and id(array := self._memory.array_behind(value)) in self._lent:
            return array, None
        opened = self._memory.open(value)
        if isinstance(opened, np.ndarray):
            return opened, None
        head, fields = opened
        if plan := self._field_types.get((type, head)):
            return plan[0], zip(fields, plan[1])  # noqa: B905
        if head is Kind.REFERENCE:
            return self._reference(value, type), None
        if type is _HIDDEN:
            return lambda parts: Record(head, parts), _hidden(fields)
        if isinstance(head, Text):
            return head.value, None
        if (build := builder_for(head)) is None:
            return lambda parts: self._closure(Record(head, parts), type), _hidden(fields)
        if head is Kind.SHAPE or isinstance(head, Primitive):
            return build, _hidden(fields)
        build, types = self._result_plan(head, build, len(fields), type)
        return build, zip(fields, types, strict=True)

    def _result_plan(self, head: Any, build: _Builder, count: int, type: Type | None) -> _Plan:
        """Objects describe themselves. Types are followed only to learn those of closures and references."""
        if isinstance(head, Constructor) and head.result.name == "Option" and has_bare_options(self._module):
            build = _bare
        if not isinstance(type, TupleType | DataType):
            return build, [None] * count
        try:
            types = head.fields_at(type) if isinstance(type, DataType) and head is not Kind.TUPLE else type.parts
        except TypeTooLargeError:  # polymorphic recursion
            types = [None] * count
        self._field_types[type, head] = build, types
        return build, types

    def _closure(self, record: Record, type: Type | None) -> Closure:
        if self._module.is_relax:  # such a closure checks its own arguments
            is_told = isinstance(type, FuncType) and len(type.params) == record.head.arity
            type = FuncType(type.parts[:-1] if type and is_told else (ANY,) * record.head.arity, ANY)
        self._closures.append(Closure(record, type if isinstance(type, FuncType) else None, self._owner))
        return self._closures[-1]

    def _reference(self, cell: Any, type: Type | None) -> Reference:
        if cell not in self._references:
            self._references[cell] = reference = Reference(self._owner, self._reader())
            self._cells[reference] = cell
            self._unfilled.append(reference)
        return self._visit_result(self._references[cell], type)[0]

    def _reader(self) -> Callable[[Reference], Any]:
        module = self._module

        def read(reference: Reference) -> Any:
            type = reference.type.parts[0] if reference.type else None
            return Boundary(RecordMemory(), module, reference.owner).receive(reference.content, type)

        return read


def has_bare_options(module: Module) -> bool:
    """Whether an option crosses as its content or None, as in ONNX, and not as an `ADT`."""
    return module.is_relax and "Option" in module.types
