"""What both readers do with sequences and optionals. A position is an int64 scalar that has been checked."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from typing import Any

from ...ir.dtypes import INDEX
from ...ir.expr import Expr
from ...ir.types import DataType, TensorType
from .blocks import bundled, cases, construct, placeholder, switch, when
from .choices import by_cases
from .flow import checked, repeat
from .forms import Form, form_of, unbundled
from .packing import Layout, Packed
from .questions import decided
from .scope import ModelError, current_scope
from .sizes import product
from .tensors import R, Tensor, constant, require, tensor_of
from .values import Maybe, TensorList, Value


def outer_form(value: Value | None) -> Expr:
    """As an entry gives it."""
    if isinstance(value, Maybe) and (content := value.content) is not None:
        return when(value.is_present, lambda: construct("Some", outer_form(content)), lambda: construct("None"))
    if isinstance(value, Tensor):
        return value.expr()
    return value.as_list() if isinstance(value, TensorList) else construct("None")


def from_outer_form(atom: Expr) -> Any:
    if not isinstance(type := current_scope().module.type_of(atom), DataType):
        return tensor_of(atom)
    inner: Any = type.args[0]
    if type.name == "List":
        shapes = None if inner.is_open else {len(inner.shape): inner.shape}
        return TensorList(Layout(inner.dtype, shapes).from_list(atom), given=atom)
    is_present = tensor_of(cases(atom, Some=lambda _: constant(True).expr(), None_=constant(False).expr))
    return Maybe(is_present, from_outer_form(cases(atom, Some=lambda it: it, None_=lambda: placeholder(inner))))


def as_optional(value: Value) -> Maybe:
    return value if isinstance(value, Maybe) else Maybe(constant(True), value)


def held_like(value: Value, other: Value) -> Value:
    """For two values that take the same place: if the other is an optional, this one becomes one."""
    return as_optional(value) if isinstance(other, Maybe) else value


def content_of(optional: Maybe) -> Value:
    if optional.content is None:
        raise ModelError("the optional is always empty")
    require(optional.is_present, constant(0, INDEX), "the optional is empty")
    return optional.content


def _packed(sequence: TensorList) -> Packed:
    if sequence.items == ():
        raise sequence.why_empty or ModelError("the sequence is always empty")
    return sequence.packed()


def element_at(sequence: TensorList, position: Tensor) -> Tensor:
    if not (items := sequence.items):
        return _packed(sequence).at(position)
    if position.known is None and len(items) == 1:  # no branch would read the position, and so keep its check
        current_scope().keep(position.expr())
    form = reduce(Form.joined, [form_of(item, current_scope().symbols) for item in items])
    return unbundled(switch(position, range(len(items)), lambda at: bundled(form.atoms_of(items[at]))), [form])[0]


def between(sequence: TensorList, start: Tensor | None, stop: Tensor | None) -> TensorList:
    """None leaves an end where it is."""
    if sequence.items == ():
        return sequence
    part = sequence.packed().between(start, stop)
    return TensorList(part if start is None else part.compacted())


def spliced(sequence: TensorList, start: Tensor, stop: Tensor, new: TensorList) -> TensorList:
    """With `new` in place of the tensors between the two. Those after them are copied out, and back in."""
    if sequence.items == ():
        current_scope().keep(start.expr())
        return new
    packed = sequence.packed(new)
    rest = new.packed_as(packed.layout).extended(packed.between(stop, None))
    return TensorList(packed.between(None, start).extended(rest))


def erased(sequence: TensorList, position: Tensor, index: Tensor) -> TensorList:
    """`index` is the position as the model gives it. If that is the first or the last, nothing has to move."""
    given = None if index.array is None else index.array.item()
    if sequence.items and given in (0, -1):
        return TensorList.of(sequence.items[:-1] if given else sequence.items[1:])
    if sequence.items != () and given in (0, -1):
        return between(sequence, None, position) if given else between(sequence, position + 1, None)
    return spliced(sequence, position, position + 1, TensorList.of([]))


def overwritten(sequence: TensorList, position: Tensor, new: TensorList) -> TensorList:
    """`new` has one tensor."""
    if sequence.items == () or (packed := sequence.packed(new)).flat:
        return spliced(sequence, position, position + 1, new)
    row = new.packed_as(packed.layout).rows.content()
    return TensorList(replace(packed, rows=packed.rows.overwritten(position, row)))


def turned(sequence: TensorList) -> TensorList:
    if isinstance(packed := sequence.held, Packed):
        return TensorList(packed.layout.from_list(packed.as_list(is_reversed=True)))
    return TensorList.of(packed[::-1])


def joined(sequence: TensorList, axis: int, is_new: bool, is_reversed: bool = False) -> Tensor:
    """Concatenate, or stack along a new axis."""
    if sequence.items:
        return R("stack" if is_new else "concat", sequence.items[:: -1 if is_reversed else 1], axis)
    if (packed := _packed(sequence)).flat:
        return by_cases(lambda: [_joined_in_turn(packed, axis, is_new, is_reversed)])[0]
    stack = R("flip", packed.rows.content(), 0) if is_reversed else packed.rows.content()
    axis = Tensor(packed.layout.element, None).axis(axis, more=is_new)
    shape = (stack := stack.moved(0, axis)).shape
    return stack if is_new else stack.reshape([*shape[:axis], product(shape[axis : axis + 2]), *shape[axis + 2 :]])


def _joined_in_turn(packed: Packed, axis: int, is_new: bool, is_reversed: bool) -> Tensor:
    """Tensors that can be joined have the rank of the first."""
    count, ranks, zero = packed.rows.count, sorted(packed.layout.options), constant(0, INDEX)
    rank = ranks[0]
    if ranks[1:]:
        first = when(count > 0, lambda: packed.rank_at(zero).expr(), constant(rank, INDEX).expr)
        rank = decided(tensor_of(first), ranks[::-1])
    element = TensorType(packed.layout.options[rank], packed.layout.dtype)
    axis = Tensor(element, None).axis(axis, more=is_new)

    def piece(number: Tensor) -> Tensor:
        position = count - 1 - number if is_reversed else number
        if ranks[1:]:
            is_alike = R("equal", packed.rank_at(position), constant(rank, INDEX))
            position = checked(position, is_alike, f"its tensor {{}} does not have the rank {rank}, as the first has")
        item = packed.of_rank(position, rank)
        return R("expand_dims", item, axis) if is_new else item

    def step(number: Tensor, whole: Tensor) -> list[Value]:
        return [number + 1, R("concat", [whole, piece(number)], axis)]

    def join_all() -> Expr:
        return repeat([constant(1, INDEX), piece(zero)], lambda number, _: number < count, step, "join")[1].expr()

    empty = element.with_sizes([*element.sizes[:axis], None, *element.sizes[axis + (not is_new) :]])
    return tensor_of(when(count > 0, join_all, lambda: placeholder(empty)))
