"""Expressions and patterns.

As read or built, expressions nest and share nodes. In normal form every operand is an atom, every branch and
function body is a `Block`, and values are shared by name only. In Relax an operand may also be a literal, or a tuple
of operands. Nodes compare by identity, and symbolic sizes occur only within the types that they hold.

The generic traversal reads the annotations here: a field holds sub-nodes if its annotation names a node class,
and it brings variables into scope if that name is `Binder`.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import field
from enum import Enum
from typing import Any, TypeAlias

import numpy as np
from pyrsistent import pmap, pvector
from pyrsistent.typing import PMap, PVector

from ..base.classes import dataclass
from ..base.errors import Span
from ..base.immutable import immutable
from . import types
from .dtypes import NAMES
from .operator import Operator
from .provenance import in_order, place_of
from .types import ANY, DataType, FuncType, PrimType, ShapeType, TensorType, Type

NOTHING: PMap[str, Any] = pmap()


@dataclass(frozen=True, slots=True, eq=False, weakref_slot=True)
class Constructor:
    name: str
    fields: tuple[Type, ...]
    result: DataType  # the data type applied to its own parameters

    def fields_at(self, instance: DataType) -> tuple[Type, ...]:
        """The types of the fields in a value of type `instance`."""
        if not instance.args:
            return self.fields
        arguments = dict(zip(self.result.args, instance.args, strict=True))
        return tuple([types.substitute(type, arguments) for type in self.fields])


@immutable
class Node:
    span: Span | None = field(default=None, kw_only=True)


@immutable
class Expr(Node):
    pass


@immutable
class Var(Expr):
    """A variable is its identity. The name is a hint, and empty for a temporary."""

    name: str
    type: Type  # holds holes until types are inferred


Binder: TypeAlias = Var


@immutable
class Global(Expr):
    name: str


@immutable
class Constant(Expr):
    value: np.ndarray  # read-only, and in C order unless `in_order` leaves it: make one with `constant`

    @property
    def type(self) -> TensorType:
        return TensorType(self.value.shape, NAMES[self.value.dtype])

    def __reduce__(self) -> tuple[Any, ...]:
        return constant, (self.value, self.span)  # a copied array is writable, and a kernel would overwrite it


@immutable
class ShapeExpr(Expr):
    type: ShapeType  # gives every size


@immutable
class PrimValue(Expr):
    type: PrimType  # gives the value of an integer or a bool
    real: float = 0.0  # the value of a float

    def as_constant(self) -> Constant:
        """The tensor of rank 0 with the same value, which must not be symbolic."""
        return constant(np.array(self.real if self.type.value is None else self.type.value).astype(self.type.dtype))


@immutable
class Text(Expr):
    """A string, or None. A program can only pass it on."""

    value: str | None

    @property
    def type(self) -> Type:
        return ANY


@immutable
class Apply(Expr):
    """A tensor operator, with its attributes, applied to operands."""

    operator: Operator
    args: PVector[Expr]


@immutable
class Call(Expr):
    callee: Expr
    args: PVector[Expr]


@immutable
class Tuple(Expr):
    fields: PVector[Expr]


@immutable
class Projection(Expr):
    value: Expr
    index: int


@immutable
class Construct(Expr):
    constructor: Constructor
    args: PVector[Expr]


@immutable
class RefNew(Expr):
    value: Expr


@immutable
class RefRead(Expr):
    ref: Expr


@immutable
class RefWrite(Expr):
    ref: Expr
    value: Expr


@immutable
class MatchCast(Expr):
    """Gives `value`, or fails unless that is of `type`. A new symbol gets its value where it first stands alone."""

    value: Expr
    type: Type


@immutable
class CallKernel(Expr):
    """Call a user's kernel with `args`, then the results that are new, and then the sizes of the shapes in `sizes`.

    Result k has `shapes[k]` and `dtypes[k]`. It is argument `inplace[k]` itself, or new if that is -1. A call without
    results is a direct one: it gives `()`, and whatever the kernel writes is overwritten.
    """

    kernel: str
    args: Expr  # a tuple, or one tensor
    shapes: PVector[Expr]
    sizes: PVector[Expr]
    dtypes: tuple[str, ...]
    inplace: tuple[int, ...]

    @property
    def is_inplace(self) -> bool:
        return any(index >= 0 for index in self.inplace)


@immutable
class CallHost(Expr):
    """Call a function in Python by its registered name. Its result is checked against `type`."""

    function: str
    args: PVector[Expr]
    type: Type
    is_pure: bool


@immutable
class MakeClosure(Expr):
    """A global function with values for its last parameters."""

    function: Expr
    captured: PVector[Expr]


@immutable
class InvokeClosure(Expr):
    """Call a value that is known to be a function only when it runs. Its result is checked against `type`."""

    closure: Expr
    args: PVector[Expr]
    type: Type
    is_pure: bool


class Flow(Enum):
    """Where a binding stands. Neighbours that are not `ORDINARY` form one of Relax's dataflow blocks."""

    ORDINARY = "ordinary"
    LOCAL = "local"  # its variable ends with the dataflow block
    OUTPUT = "output"


@immutable
class Binding(Node):
    """`var` is in scope in `value` only if that is a function."""

    var: Binder
    value: Expr
    flow: Flow = Flow.ORDINARY


@immutable
class Block(Expr):
    """Bindings run in order, each exactly once."""

    bindings: PVector[Binding]
    result: Expr

    def preceded_by(self, bindings: Iterable[Binding]) -> Block:
        return self.with_bindings([*bindings, *self.bindings])

    def with_bindings(self, bindings: list[Binding], result: Expr | None = None) -> Block:
        """Unchanged, it is shared, and so is what is known about its function."""
        result = self.result if result is None else result
        is_same = result is self.result and bindings == list(self.bindings)
        return self if is_same else Block(pvector(bindings), result, span=self.span)


@immutable
class If(Expr):
    condition: Expr
    then: Block
    otherwise: Block


@immutable
class Pattern(Node):
    pass


@immutable
class Wildcard(Pattern):
    pass


@immutable
class VarPattern(Pattern):
    var: Binder


@immutable
class TuplePattern(Pattern):
    fields: PVector[Pattern]


@immutable
class ConstructorPattern(Pattern):
    constructor: Constructor
    fields: PVector[Pattern]


@immutable
class Clause(Node):
    pattern: Pattern
    body: Block


@immutable
class Match(Expr):
    """The first clause that fits wins. Unless `complete`, none need fit, and the run then fails."""

    value: Expr
    clauses: PVector[Clause]
    complete: bool = True


@immutable
class Function(Expr):
    params: PVector[Binder]
    body: Block
    result_type: Type
    type_params: tuple[types.TypeVar, ...] = ()
    attrs: PMap[str, Any] = NOTHING
    is_pure: bool = True  # only Relax declares these two
    is_private: bool = False

    @property
    def type(self) -> FuncType:
        return FuncType(tuple([param.type for param in self.params]), self.result_type, self.type_params, self.is_pure)

    @property
    def is_library(self) -> bool:
        return bool(self.span and self.span.source.is_library)

    @property
    def is_primitive(self) -> bool:
        return bool(self.attrs.get("Primitive"))


RESULT_NAMES = "result_names"  # an attribute of an entry: a name for each field of its result, or one for the whole
INLINE = "Inline"  # an attribute of a function: its body takes the place of its calls, however large it is
ATOMS = (Var, Global, Constant)
BRANCHING = (If, Match)
LITERALS = (ShapeExpr, PrimValue, Text)
PRINT, ASSERT = "relax.run.print", "relax.run.assert_op"  # their first argument is the format
APPLY = "a function of Python"  # takes that function, and then its arguments
LIST_NEW, LIST_GET, LIST_SET = "ffi.List", "ffi.ListGetItem", "ffi.ListSetItem"  # a list of one is a reference
FILL = "relax.run.call_dps_packed"  # takes a name, the arguments, the shape of each result and the dtype of each


def constant(value: Any, span: Span | None = None) -> Constant:
    """A constant with its own copy of `value`, unless that has a provenance and so never changes."""
    array = in_order(value) if isinstance(value, np.ndarray) and place_of(value) else np.array(value, order="C")
    array.flags.writeable = False
    return Constant(array, span=span)


class AttachedTensor(str):
    """A tensor among a function's attributes. It passes for the text of its type, and is printed as that."""

    array: np.ndarray

    def __new__(cls, array: np.ndarray) -> AttachedTensor:
        text = super().__new__(cls, f"{array.dtype.name}{list(array.shape)}")
        text.array = array
        return text

    def __eq__(self, other: object) -> bool:
        has_other_values = isinstance(other, AttachedTensor) and other.array.tobytes() != self.array.tobytes()
        return super().__eq__(other) is True and not has_other_values

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return AttachedTensor, (self.array,)


def as_block(expr: Expr) -> Block:
    """A new scope around `expr`."""
    return Block(pvector(), expr, span=expr.span)


def global_called(value: Node) -> str:
    """Its name if `value` is a direct call of one, and otherwise empty."""
    return value.callee.name if isinstance(value, Call) and isinstance(value.callee, Global) else ""


def branches_of(value: Expr) -> list[Block]:
    if isinstance(value, If):
        return [value.then, value.otherwise]
    return [clause.body for clause in value.clauses] if isinstance(value, Match) else []


def tail_binding(block: Block) -> Binding | None:
    """The last binding, if its value is the value of the block."""
    return block.bindings[-1] if block.bindings and block.bindings[-1].var is block.result else None


def tail_values(block: Block) -> list[Expr]:
    """The values after which the block has nothing left to do, on each path through it."""
    values, waiting = list[Expr](), [block]
    while waiting:
        if last := tail_binding(waiting.pop()):
            waiting += (branches := branches_of(last.value))[::-1]
            values += [last.value] * (not branches)
    return values
