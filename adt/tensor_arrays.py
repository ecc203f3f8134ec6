"""The prelude's tensor arrays: lists of wrapped tensors, under TVM's names.

There is a family of definitions for each dtype, and one for each dtype and shape. A name says which it belongs to, so
its Relay text is written when a program uses it.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from ..ir.dtypes import DTYPES, is_available
from ..ir.limits import MAX_RANK

SOURCE_NAME = "<tensor arrays>"
NO_MATCH = "an element is not written yet, or has the wrong rank"

Shape = tuple[int | None, ...]
_RANKS = range(7)  # in a family without a shape
_INDICES = "Tensor[(?), int32]"
_SIZES = rf"(?:any|0|[1-9]\d{{0,8}})(?:_(?:any|0|[1-9]\d{{0,8}})){{0,{MAX_RANK - 2}}}"
_NAME = (
    rf"(?P<role>\w+?)_(?P<dtype>{'|'.join(DTYPES)})(?P<batch>_batch1)?(?:_(?P<shape>scalar|{_SIZES}|(?=_indices)))?"
    rf"(?:_(?P<operand>indices|value)_(?P<sizes>{_SIZES}))?"
)


def sizes_text(shape: Shape) -> str:
    return "_".join("any" if size is None else str(size) for size in shape)


def _shape_in(text: str) -> Shape:
    return () if text in ("", "scalar") else tuple(None if size == "any" else int(size) for size in text.split("_"))


class Family(NamedTuple):
    dtype: str
    shape: Shape | None = None
    is_single: bool = False  # its arrays are known to have one element, so a stack has a static first size

    @property
    def type(self) -> str:
        return f"tensor_{self.dtype}_t" if self.shape is None else f"static_tensor_{self.dtype}{self._sizes}_t"

    @property
    def _sizes(self) -> str:
        return "" if self.shape is None else f"_{sizes_text(self.shape) or 'scalar'}"

    def name(self, role: str) -> str:
        if role == "tensor_t":
            return self.type
        is_marked = self.is_single and role not in ("tensor_nil", "tensor_constructor")
        return f"{role}_{self.dtype}{'_batch1' * is_marked}{self._sizes}"

    @property
    def shapes(self) -> list[Shape]:
        """That its tensors may have."""
        return [(None,) * rank for rank in _RANKS] if self.shape is None else [self.shape]

    def wrapper(self, rank: int) -> str:
        return self.name(f"tensor{rank}" if self.shape is None else "tensor_constructor")

    def tensor_type(self, shape: Shape) -> str:
        return f"Tensor[({', '.join('?' if size is None else str(size) for size in shape)}), {self.dtype}]"

    def with_shape(self, change: Callable[[Shape], Shape]) -> Family:
        return self if self.shape is None else self._replace(shape=change(self.shape))

    @property
    def joined(self) -> Family:
        """That of a result with any number of rows."""
        return self.with_shape(lambda shape: (None, *shape[1:]))

    @property
    def stacked(self) -> Family:
        return self.with_shape(lambda shape: (1 if self.is_single else None, *shape))

    @property
    def roles(self) -> list[str]:
        """Of its functions."""
        if self.shape is None:
            return [*_OF_ANY_RANK, *_WITH_ROWS, *[f"{_UNSTACK}_tensor{rank}" for rank in _RANKS[1:]]]
        return [*_OF_ANY_RANK, "tensor_get_data", *([*_WITH_ROWS, _UNSTACK] if self.shape else [])]


def _parsed(name: str) -> tuple[re.Match[str], Family] | None:
    found = re.fullmatch(_NAME, name) if "tensor" in name else None
    if not found or not is_available(found["dtype"]) or (found["shape"] is None and (found["batch"] or found["sizes"])):
        return None
    shape = None if found["shape"] is None else _shape_in(found["shape"])
    return found, Family(found["dtype"], shape, bool(found["batch"]))


def family_of_type(name: str) -> Family | None:
    parsed = _parsed(name.removesuffix("_t"))
    return parsed[1] if parsed and parsed[1].type == name else None


def type_with_constructor(name: str) -> str | None:
    if not (parsed := _parsed(name)):
        return None
    family = parsed[1]
    return (
        family.type if name in [family.name("tensor_nil"), *[family.wrapper(len(s)) for s in family.shapes]] else None
    )


def type_text(name: str) -> str | None:
    if not (family := family_of_type(name)):
        return None
    wrappers = [f"{family.wrapper(len(shape))}({family.tensor_type(shape)})" for shape in family.shapes]
    return f"type {name} {{ {family.name('tensor_nil')}, {', '.join(wrappers)} }}"


def function_text(name: str) -> str | None:
    """A name may end with the shape of the indices of a scatter, which changes nothing, or of the value of a split."""
    if not (parsed := _parsed(name)) or (role := parsed[0]["role"]) not in parsed[1].roles:
        return None
    found, family = parsed
    if found["operand"] == "value":
        value = family._replace(shape=_shape_in(found["sizes"]))
        return f"def @{name}{_split(family, value)}" if role == "tensor_array_split" else None
    if role.startswith(_UNSTACK):
        return f"def @{name}{_unstack(family, family.shape or (None,) * int(role[-1]))}"
    return f"def @{name}{({'tensor_get_data': _get_data} | _OF_ANY_RANK | _WITH_ROWS)[role](family)}"


# Each of the following gives a function's text after its name.


def _by_rank(value: str, family: Family, ranks: range, clause: Callable[[int], str]) -> str:
    held = [len(shape) for shape in family.shapes if family.shape is not None or len(shape) in ranks]
    return f"match? ({value}) {{ {', '.join(map(clause, held))} }}"


def _length(tensor: str) -> str:
    return f'take(shape_of({tensor}, dtype="int32"), 0)'


def _get_data(family: Family) -> str:
    body = f"match? (%t) {{ {family.wrapper(0)}(%x) => %x }}"
    return f"(%t: {family.type}) -> {family.tensor_type(family.shapes[0])} {{ {body} }}"


def _take(family: Family) -> str:
    rows = 'take(%x, arange(%start, %stop, 1, dtype="int32"), axis=0)'
    body = _by_rank(
        "%t", family, _RANKS[1:], lambda n: f"{family.wrapper(n)}(%x) => {family.joined.wrapper(n)}({rows})"
    )
    return f"(%t: {family.type}, %start: int32, %stop: int32) -> {family.joined.type} {{ {body} }}"


def _concatenate(family: Family) -> str:
    def clause(rank: int) -> str:
        wrapper = family.wrapper(rank)
        return f"({wrapper}(%x), {wrapper}(%y)) => {family.joined.wrapper(rank)}(concatenate((%x, %y)))"

    body = _by_rank("(%s, %t)", family, _RANKS[1:], clause)
    return f"(%s: {family.type}, %t: {family.type}) -> {family.joined.type} {{ {body} }}"


def _expand_dims(family: Family) -> str:
    def clause(rank: int) -> str:
        return f"{family.wrapper(rank)}(%x) => {family.stacked.wrapper(rank + 1)}(expand_dims(%x, axis=0))"

    return f"(%t: {family.type}) -> {family.stacked.type} {{ {_by_rank('%t', family, _RANKS[:-1], clause)} }}"


def _new(family: Family) -> str:
    longer = f"Cons({family.name('tensor_nil')}, @{family.name('tensor_array')}(%length - 1))"
    return f"(%length: int32) -> List[{family.type}] {{ if (%length <= 0) {{ Nil }} else {{ {longer} }} }}"


def _read(family: Family) -> str:
    return f"(%array: List[{family.type}], %index: int32) -> {family.type} {{ @nth(%array, %index) }}"


def _write(family: Family) -> str:
    array = f"List[{family.type}]"
    return f"(%array: {array}, %index: int32, %t: {family.type}) -> {array} {{ @update(%array, %index, %t) }}"


def _unstack(family: Family, shape: Shape) -> str:
    rows = family.with_shape(lambda shape: shape[1:])
    return f"""(%x: {family.tensor_type(shape)}) -> List[{rows.type}] {{
  let %before = fn (%count: int32, %later: List[{rows.type}]) -> List[{rows.type}] {{
    if (%count == 0) {{ %later }} else {{
      %before(%count - 1, Cons({rows.wrapper(len(shape) - 1)}(take(%x, %count - 1, axis=0)), %later))
    }}
  }};
  %before({_length("%x")}, Nil)
}}"""


def _scatter(family: Family) -> str:
    array = f"List[{family.type}]"
    return f"""(%array: {array}, %indices: {_INDICES}, %values: {array}) -> {array} {{
  let %from = fn (%at: int32, %written: {array}, %left: {array}) -> {array} {{
    if (%at == {_length("%indices")}) {{ %written }} else {{
      %from(%at + 1, @update(%written, take(%indices, %at), @hd(%left)), @tl(%left))
    }}
  }};
  %from(0, %array, %values)
}}"""


def _gather(family: Family) -> str:
    array = f"List[{family.type}]"
    return f"""(%array: {array}, %indices: {_INDICES}) -> {family.stacked.type} {{
  let %before = fn (%count: int32, %later: {array}) -> {array} {{
    if (%count == 0) {{ %later }} else {{ %before(%count - 1, Cons(@nth(%array, take(%indices, %count - 1)), %later)) }}
  }};
  @{family.name("tensor_array_stack")}(%before({_length("%indices")}, Nil))
}}"""


def _split(family: Family, value: Family | None = None) -> str:
    array, value = f"List[{family.joined.type}]", value or family
    return f"""(%array: {array}, %value: {value.type}, %lengths: {_INDICES}) -> {array} {{
  let %from = fn (%at: int32, %start: int32, %left: {array}) -> {array} {{
    if (%at == {_length("%lengths")}) {{ %left }} else {{
      let %stop = %start + take(%lengths, %at);
      Cons(@{value.name("tensor_take")}(%value, %start, %stop), %from(%at + 1, %stop, @tl(%left)))
    }}
  }};
  %from(0, 0, %array)
}}"""


def _concat(family: Family) -> str:
    joined = family.joined
    return f"""(%array: List[{joined.type}]) -> {joined.type} {{
  match (%array) {{
    Cons(%first, %rest) => @foldl(@{joined.name("tensor_concatenate")}, %first, %rest),
    Nil => {joined.name("tensor_nil")},
  }}
}}"""


def _stack(family: Family) -> str:
    joined = f"@foldl(@{family.stacked.name('tensor_concatenate')}, @hd(%rows), @tl(%rows))"
    return f"""(%array: List[{family.type}]) -> {family.stacked.type} {{
  let %rows = @map(@{family.name("tensor_expand_dims")}, %array);
  {"@hd(%rows)" if family.is_single else joined}
}}"""


_UNSTACK = "tensor_array_unstack"
_OF_ANY_RANK: dict[str, Callable[[Family], str]] = {
    "tensor_expand_dims": _expand_dims,
    "tensor_array": _new,
    "tensor_array_read": _read,
    "tensor_array_write": _write,
    "tensor_array_scatter": _scatter,
    "tensor_array_gather": _gather,
    "tensor_array_stack": _stack,
}
_WITH_ROWS: dict[str, Callable[[Family], str]] = {
    "tensor_take": _take,
    "tensor_concatenate": _concatenate,
    "tensor_array_split": _split,
    "tensor_array_concat": _concat,
}
