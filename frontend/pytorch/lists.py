"""The lists and tuples of TorchScript. A list is one of Python for as long as its length and indices are known."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from ..writing.lists import between, element_at, erased, overwritten, spliced, turned
from ..writing.scope import ModelError
from ..writing.tensors import Origin, R, Tensor, constant
from ..writing.values import TensorList
from .builtins import builtin, changing, known
from .forms import chain_of
from .functional import aten
from .memory import Cell, Chain, DictCell, Handle, ListCell, Lost
from .numbers import Number, as_tensor, calculated, dtype_of_number, number_of, require
from .payloads import found_in, is_static
from .state import Instance

_OUT_OF_RANGE = "list index out of range"


def _element(chain: Chain, tensor: Tensor) -> Any:
    if not chain.storage:
        return number_of(tensor)
    handle = Handle.of(tensor, None, [chain.storage])
    handle.overlap([chain.storage])
    return handle


def _any_element(chain: Chain) -> Any:
    return _element(chain, element_at(chain.read(), as_tensor(0)))


def _fixed(cell: ListCell) -> list[Any]:
    if isinstance(items := cell.get(), Chain):
        raise ModelError("it needs a list whose length is known before the run")
    return items


@builtin("len", of=ListCell | DictCell)
def _length(cell: Cell) -> Any:
    return number_of(items.tensors.count) if isinstance(items := cell.get(), Chain) else len(items)


def items_of(whole: Any, count: int) -> Sequence[Any]:
    """Of a tuple or a list that is unpacked."""
    if isinstance(whole, tuple):
        return whole
    require(calculated("eq", _length(whole), count), f"expected {count} elements in a list")
    return [_item(whole, index) for index in range(count)]


def _position(cell: ListCell, index: Any) -> Any:
    length = _length(cell)
    position = number_of(R("where", as_tensor(index) < 0, as_tensor(index) + as_tensor(length), as_tensor(index)))
    require(calculated("__and__", calculated("ge", position, 0), calculated("lt", position, length)), _OUT_OF_RANGE)
    return position


@builtin("__getitem__ select", of=ListCell)
def _item(cell: ListCell, index: Any) -> Any:
    items, position = cell.get(), _position(cell, index)
    if isinstance(items, list) and isinstance(position, int):
        return items[position]
    if isinstance(items, list) and (rows := _rows_of(items)) is not None:
        row = Handle.of(R("take", rows[0], as_tensor(position), rows[1]), None, [items[0].storage])
        row.overlap(items)
        return row
    chain = chain_of(items)
    return _element(chain, element_at(chain.read(), as_tensor(position)))


def _rows_of(items: list[Any]) -> tuple[Tensor, int] | None:
    """The tensor and the axis of which the items are the slices in order, as `unbind` gives them."""
    slices = list(map(_slice_behind, items))
    if not slices or slices[0] is None or slices != [(*slices[0][:3], at) for at in range(len(items))]:
        return None
    return slices[0][:2]


def _slice_behind(item: Any) -> tuple[Tensor, int, Cell, Any] | None:
    origin: Origin | None = getattr(item.read(), "origin", None) if isinstance(item, Handle) else None
    if not origin or origin.operator.relax_name != "take" or origin.operands[1].array is None:
        return None
    return origin.operands[0], origin.operator.axis, item.storage, origin.operands[1].array.tolist()


def _extended(items: Any, more: Any) -> Any:
    if isinstance(items, list) and isinstance(more, list):
        return items + more
    first, second = chain_of(items), chain_of(more)
    return _made_of(first, second, first.tensors.extended(second.tensors))


def _made_of(first: Chain, second: Chain, whole: TensorList) -> Chain:
    storages = [each.storage for each in (first, second) if each.storage]
    return Chain(whole, Cell(None, storages) if storages else None)


def _reversed(items: Any) -> Any:
    return Chain(turned(items.read()), items.storage) if isinstance(items, Chain) else items[::-1]


def _clamped(cell: ListCell, index: Any) -> Tensor:
    """As the bound of a slice."""
    given, length = as_tensor(index), as_tensor(_length(cell))
    return R("minimum", R("maximum", R("where", given < 0, given + length, given), as_tensor(0)), length)


def _is_known(cell: ListCell, *positions: Any) -> bool:
    return isinstance(cell.get(), list) and not found_in(list(positions), Number)


def _between(cell: ListCell, start: Any, end: Any) -> Any:
    if _is_known(cell, start, end):
        return cell.get()[start:end]
    whole, first = chain_of(cell.get()), None if start in (0, None) else _clamped(cell, start)
    last = None if end is None else R("maximum", _clamped(cell, end), as_tensor(0) if first is None else first)
    return Chain(between(whole.tensors, first, last), whole.storage)


@builtin("slice", ListCell)
def _sliced(cell: ListCell, start: Any, end: Any, step: Any) -> Any:
    if step != 1:
        return _fixed(cell)[slice(*known([start, end, step], "the bounds of a slice with a step"))]
    return _between(cell, start, end)


def _inserted(cell: ListCell, index: Any, item: Any) -> Any:
    if _is_known(cell, index):
        return [*cell.get()[:index], item, *cell.get()[index:]]
    whole, new, position = chain_of(cell.get()), chain_of([item]), _clamped(cell, index)
    return _made_of(whole, new, spliced(whole.tensors, position, position, new.tensors))


def _replaced(cell: ListCell, index: Any, *items: Any) -> Any:
    """By one item or none."""
    if _is_known(cell, position := _position(cell, index)):
        return [*cell.get()[:position], *items, *cell.get()[position + 1 :]]
    whole, new, at = chain_of(cell.get()), chain_of(list(items)), as_tensor(position)
    tensors = overwritten(whole.tensors, at, new.tensors) if items else erased(whole.tensors, at, as_tensor(index))
    return _made_of(whole, new, tensors)


def _removed(cell: ListCell, item: Any) -> Any:
    require(known(item, "the item") in _constants(cell), "list.remove(x): x not in list")
    return _replaced(cell, _constants(cell).index(item))


changing("append", lambda cell, item: cell.peek() if isinstance(cell.peek(), Lost) else _extended(cell.get(), [item]))
changing("extend add_", lambda cell, more: _extended(cell.get(), more.get()))
changing("clear", lambda cell: [])
changing("reverse", lambda cell: _reversed(cell.get()))
changing("insert", _inserted)
changing("_set_item Delete", _replaced)
changing("sort", lambda cell, is_reversed: sorted(_constants(cell), reverse=known(is_reversed, "`reverse`")))
changing("remove", _removed)
builtin("add", ListCell)(lambda cell, more: _extended(cell.get(), more.get()))
builtin("mul", ListCell)(lambda cell, count: _fixed(cell) * known(count, "the count"))
builtin("list copy", ListCell)(Cell.get)
builtin("prim::TupleIndex")(lambda items, index: items[known(index, "the index of a tuple")])


def _constants(cell: ListCell) -> list[Any]:
    if found_in(_fixed(cell), Cell):
        raise ModelError("it is supported only on a list of numbers or strings")
    return known(_fixed(cell), "the items of the list")


@builtin("pop", ListCell)
def _pop(cell: ListCell, index: Any) -> Any:
    item = _item(cell, index)
    cell.set(_replaced(cell, index))
    return item


def _are_numbers(items: Any) -> bool:
    return isinstance(items, list) and all(isinstance(item, Number | int | float) for item in items)


@builtin("eq", ListCell)
def _are_equal(left: ListCell, right: ListCell) -> Any:
    if len(_fixed(left)) != len(_fixed(right)):
        return False
    if not _are_numbers(_fixed(left)):
        return _constants(left) == _constants(right)
    return reduce(partial(calculated, "__and__"), map(partial(calculated, "eq"), _fixed(left), _fixed(right)), True)


builtin("ne", ListCell)(lambda left, right: calculated("__not__", _are_equal(left, right)))


def _folding(names: str, calculation: str, *start: Any) -> None:
    def fold(cell: ListCell, *others: Any) -> Any:
        if others or not _are_numbers(cell.get()) or not (start or cell.get()):
            return NotImplemented
        items = [calculated("Bool", item) for item in cell.get()] if calculation.startswith("__") else cell.get()
        return reduce(partial(calculated, calculation), items, *start)

    builtin(names, ListCell)(fold)


_folding("sum", "add", 0)
_folding("prim::min", "min")
_folding("prim::max", "max")
_folding("any", "__or__", False)
_folding("all", "__and__", True)


@builtin("__contains__", ListCell)
def _contains(cell: ListCell, item: Any) -> Any:
    if not _are_numbers([*_fixed(cell), item]):
        return item in _constants(cell)
    return reduce(partial(calculated, "__or__"), [calculated("eq", each, item) for each in _fixed(cell)], False)


@builtin("prim::tolist")
def _as_list(x: Handle, *_: Any) -> Any:
    def nested(tensor: Tensor) -> Any:
        if tensor.rank == 0:
            return number_of(tensor)
        if tensor.rank > 1 and not is_static(tensor):
            raise ModelError("it needs a vector, or a tensor whose shape is known before the run")
        rows = aten("unbind.int", tensor.astype(dtype_of_number(number_of(constant(0, tensor.dtype)))))
        return Chain(rows, None) if isinstance(rows, TensorList) else list(map(nested, rows))

    return nested(x.read())


def is_of_type(value: Any, type: Any) -> bool:
    kind, parts = type.kind(), type.containedTypes()
    if kind in ("OptionalType", "UnionType"):
        return (kind, value) == ("OptionalType", None) or any(is_of_type(value, part) for part in parts)
    if isinstance(value, Number | int | float):
        return kind in (
            "NumberType",
            {"int64": "IntType", "float64": "FloatType", "bool": "BoolType"}[dtype_of_number(value)],
        )
    if isinstance(value, tuple):
        return kind == "AnyTupleType" or (
            kind == "TupleType" and len(parts) == len(value) and all(map(is_of_type, value, parts))
        )
    if isinstance(value, ListCell) and kind == "ListType":
        items = value.get()
        return all(
            is_of_type(each, parts[0]) for each in ([_any_element(items)] if isinstance(items, Chain) else items)
        )
    if isinstance(value, Instance):
        raise ModelError("`isinstance` of an object is not supported")
    kinds = {
        Handle: "TensorType",
        str: "StringType",
        None.__class__: "NoneType",
        DictCell: "DictType",
        ListCell: "AnyListType",
    }
    return kind in ("AnyType", kinds.get(value.__class__))
