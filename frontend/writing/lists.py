"""The recursive functions behind sequences and optionals."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...ir.dtypes import INDEX
from ...ir.expr import Expr, MatchCast
from ...ir.relations import join
from ...ir.types import DataType, TensorType, TupleType, Type, TypeVar
from .choices import by_cases
from .flow import cases, checked, recursive, when
from .forms import atoms_in, bundled
from .questions import decided
from .scope import ModelError, current_scope
from .tensors import R, Tensor, constant, full, tensor_of
from .values import COUNT, Maybe, TensorList, Value, construct, value_of


def _type_of(atom: Expr) -> Any:
    return current_scope().module.type_of(atom)


def placeholder(type: Any) -> Expr:
    """An empty value of this type, as far as the type allows."""
    if isinstance(type, DataType):
        return construct("Nil")
    return full([size or 0 for size in type.sizes], 0, type.dtype).expr()


def moved(source: Expr, target: Expr, count: Tensor | None = None) -> tuple[Expr, Expr, Tensor]:
    """Take `count` elements, or all, off one list and put each on the other. Gives both lists and how many moved."""
    kind = join(_type_of(source), _type_of(target))
    if isinstance(_type_of(source).args[0], TypeVar):
        return source, target, constant(0, INDEX)

    def body(again: Callable[..., Expr], source: Expr, target: Expr, done: Expr) -> Expr:
        def stop() -> Expr:
            return bundled([source, target, done])

        def move(first: Expr, rest: Expr) -> Expr:
            return again(rest, construct("Cons", first, target), (tensor_of(done) + 1).expr())

        goes_on = constant(True) if count is None else tensor_of(done) < count
        return when(goes_on, lambda: cases(source, Cons=move, Nil=stop), stop)

    move = recursive(
        "move", [("source", kind), ("target", kind), ("done", COUNT)], TupleType((kind, kind, COUNT)), body
    )
    rest, longer, done = atoms_in(move(source, target, constant(0, INDEX).expr()), 3)
    return rest, longer, tensor_of(done)


def from_list(forwards: Expr) -> TensorList:
    _, backwards, count = moved(forwards, construct("Nil"))
    return TensorList(None, count, backwards)


def outer_form(value: Value) -> Expr:
    """As an entry gives it, and as an optional holds it."""
    if not isinstance(value, TensorList):
        return value.expr()
    if value.items is not None:
        return TensorList.of(value.items[::-1]).as_list()
    return moved(value.as_list(), construct("Nil"))[1]


def from_outer_form(atom: Expr) -> Value:
    return from_list(atom) if getattr(_type_of(atom), "name", "") == "List" else value_of(atom)


def as_optional(value: Value) -> Maybe:
    return value if isinstance(value, Maybe) else Maybe(construct("Some", outer_form(value)))


def held_like(value: Value, other: Value) -> Value:
    """For two values that take the same place: if the other is an optional, this one becomes one."""
    return as_optional(value) if isinstance(other, Maybe) else value


def content_of(optional: Maybe) -> Value:
    if isinstance(type := optional.type.parts[0], TypeVar):
        raise ModelError("the optional is always empty")
    zero = checked(constant(0, INDEX), has_content(optional), "the optional is empty")

    def content() -> Expr:
        return cases(optional.atom, Some=lambda content: content, None_=lambda: placeholder(type))

    return from_outer_form(when(zero < 1, content, lambda: placeholder(type)))  # which keeps the check alive


def has_content(optional: Maybe) -> Tensor:
    return tensor_of(cases(optional.atom, Some=lambda _: constant(True).expr(), None_=constant(False).expr))


def _element_type(sequence: TensorList) -> Any:
    if isinstance(sequence.element, TypeVar):
        raise sequence.why_empty or ModelError("the sequence is always empty")
    return sequence.element


def element_at(sequence: TensorList, from_end: Tensor) -> Tensor:
    """The position is in range, and 0 is the last."""
    element, chain = _element_type(sequence), sequence.as_list()

    def body(again: Callable[..., Expr], chain: Expr, left: Expr) -> Expr:
        def look(first: Expr, rest: Expr) -> Expr:
            return when(tensor_of(left) > 0, lambda: again(rest, (tensor_of(left) - 1).expr()), lambda: first)

        return cases(chain, Cons=look, Nil=lambda: placeholder(element))

    find = recursive("element_at", [("chain", _type_of(chain)), ("left", COUNT)], element, body)
    return tensor_of(find(chain, from_end.expr()))


def without_first(chain: Expr) -> Expr:
    return cases(chain, Cons=lambda _, rest: rest, Nil=lambda: chain)


def turned(sequence: TensorList) -> TensorList:
    return TensorList(None, sequence.count, outer_form(sequence))


def popped(sequence: TensorList) -> tuple[Tensor, TensorList]:
    """The last tensor of a sequence that has one, and the others."""
    rest = TensorList(None, sequence.count - 1, without_first(sequence.as_list()))
    return element_at(sequence, constant(0, INDEX)), rest


def joined(sequence: TensorList, axis: int, is_new: bool, is_reversed: bool = False) -> Tensor:
    """Concatenate, or stack along a new axis. Halves are joined in turn, so each element is copied log(n) times."""
    if sequence.items:
        return R("stack" if is_new else "concat", sequence.items[:: -1 if is_reversed else 1], axis)
    return by_cases(lambda: [_joined_list(sequence, _common_element(sequence), axis, is_new, is_reversed)])[0]


def _common_element(sequence: TensorList) -> TensorType:
    """Tensors that can be joined have the rank of the last."""
    if not (element := _element_type(sequence)).is_open:
        return element
    if (ranks := sequence.ranks) is None:
        return TensorType((None,) * element_at(sequence, constant(0, INDEX)).rank, element.dtype)
    return TensorType(ranks.shapes[decided(ranks.number, sorted(ranks.shapes, reverse=True))], element.dtype)


def _joined_list(sequence: TensorList, element: TensorType, axis: int, is_new: bool, is_reversed: bool) -> Tensor:
    chain, axis = sequence.as_list(), Tensor(element, None).axis(axis, more=is_new)
    whole: Type = element.with_sizes([*element.sizes[:axis], None, *element.sizes[axis + (not is_new) :]])

    def single(first: Expr, rest: Expr) -> Expr:
        first = current_scope().add(MatchCast(first, element)) if _type_of(first).is_open else first
        return bundled([R("expand_dims", tensor_of(first), axis).expr() if is_new else first, rest])

    def body(again: Callable[..., Expr], chain: Expr, count: Expr) -> Expr:
        def halves() -> Expr:
            later, rest = atoms_in(again(chain, (half := tensor_of(count) / 2).expr()), 2)
            earlier, rest = atoms_in(again(rest, (tensor_of(count) - half).expr()), 2)
            parts = [tensor_of(earlier), tensor_of(later)]
            return bundled([R("concat", parts[:: -1 if is_reversed else 1], axis).expr(), rest])

        def at_most_one() -> Expr:
            return cases(chain, Cons=single, Nil=lambda: bundled([placeholder(whole), chain]))

        return when(tensor_of(count) > 1, halves, at_most_one)

    kind = _type_of(chain)
    join_all = recursive("join", [("chain", kind), ("count", COUNT)], TupleType((whole, kind)), body)
    return tensor_of(atoms_in(join_all(chain, sequence.count.expr()), 2)[0])
