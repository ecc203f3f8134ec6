"""`ADT`, a value of a data type as Python sees it. Nothing here recurses, so a value may be of any depth."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir.dtypes import NAMES, TABLE

LIST_CONSTRUCTORS = "Cons", "Nil"


@dataclass(frozen=True, slots=True, weakref_slot=True, init=False, eq=False, repr=False)
class ADT:
    """A constructor's name and its fields: `ADT("Cons", (1, ADT("Nil", ())))`."""

    constructor: str
    fields: tuple[Any, ...]

    def __init__(self, constructor: str, fields: Iterable[Any] = ()) -> None:
        _set_constructor(self, constructor)
        _set_fields(self, tuple(fields))

    def __eq__(self, other: object) -> bool:
        """The same constructors, around tensors of the same shapes and values."""
        return _are_equal(self, other) if isinstance(other, ADT) else NotImplemented

    def __iter__(self) -> Iterator[Any]:
        """The elements of a `List`. Those that are still kept come as copies, and stay kept."""
        if self.constructor not in LIST_CONSTRUCTORS:
            raise TypeError(f"only a list of Cons and Nil can be iterated over, and this is a {self.constructor}")
        return _elements(self)

    @property
    def _passing_fields(self) -> tuple[Any, ...]:
        return self.fields

    def __repr__(self) -> str:
        return nested_text(self, _leaf_repr, _constructor_repr)

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_table, _as_table(self)

    def __dask_tokenize__(self) -> bytes:
        """Dask names a task by its arguments, and would take a dataclass apart by recursion."""
        return pickle.dumps(self)


# The slots' own setters get past `frozen` in half the time that `object.__setattr__` takes.
_set_constructor, _set_fields = vars(ADT)["constructor"].__set__, vars(ADT)["fields"].__set__


def _elements(chain: Any) -> Iterator[Any]:
    while isinstance(chain, ADT) and chain.constructor == "Cons":
        *firsts, chain = chain._passing_fields
        yield from firsts
    yield from chain if isinstance(chain, list) else ()


def _parts(value: Any) -> tuple[Any, ...] | None:
    return value.fields if isinstance(value, ADT) else value if isinstance(value, tuple) else None


def constructor_of(value: Any) -> str | None:
    return value.constructor if isinstance(value, ADT) else None


def _is_scalar_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 0


def _are_equal(first: ADT, second: ADT) -> bool:
    waiting: list[tuple[Any, Any]] = [(first, second)]
    compared: dict[int, Any] = {}  # for each shared part, what it was last compared with
    while waiting:
        left, right = waiting.pop()
        if isinstance(left, ADT) and isinstance(right, ADT):
            if left.constructor != right.constructor:
                return False
            left, right = left.fields, right.fields
        if isinstance(left, np.ndarray) and isinstance(right, np.ndarray) and left.ndim == 0 == right.ndim:
            if left.item() != right.item():
                return False
        elif not (isinstance(left, tuple) and isinstance(right, tuple)):
            if isinstance(left, ADT | tuple) or isinstance(right, ADT | tuple) or not np.array_equal(left, right):
                return False
        elif len(left) != len(right):
            return False
        elif compared.get(id(left)) is not right:
            compared[id(left)] = right
            waiting += zip(left, right)  # noqa: B905 (`strict` doubles the cost)
    return True


def converted(root: Any, opened: Callable[[Any], tuple[Any, Iterable[Any] | None]]) -> Any:
    """Rebuild a tree. `opened` gives a finished value and None, or a builder and the parts that it is to be given."""
    unfinished: list[tuple[Any, Iterator[Any], list[Any]]] = [(None, iter([root]), [])]
    while True:
        build, parts, made = unfinished[-1]
        for part in parts:
            result, inner = opened(part)
            if inner is not None:
                unfinished.append((result, iter(inner), []))
                break
            made.append(result)
        else:
            if build is None:
                return made[0]
            unfinished.pop()
            unfinished[-1][2].append(build(made))


def _leaf_repr(value: Any) -> str:
    return repr(value[()] if _is_scalar_array(value) else value)  # NumPy takes 20 times as long to show an array


def _constructor_repr(value: ADT) -> tuple[str, str]:
    return f"ADT({value.constructor!r}, (", ",))" if len(value.fields) == 1 else "))"


def nested_text(value: Any, leaf: Callable[[Any], str], brackets: Callable[[ADT], tuple[str, str]]) -> str:
    """Write tuples and data values: `brackets` gives what stands before and after a constructor's fields."""
    pieces: list[str] = []
    unfinished = [(enumerate((value,)), "")]
    while unfinished:
        for position, item in unfinished[-1][0]:
            if position:
                pieces.append(", ")
            if isinstance(item, ADT):
                (opening, closing), item = brackets(item), item.fields
            elif type(item) is tuple:
                opening, closing = "(", ",)" if len(item) == 1 else ")"
            else:
                pieces.append(leaf(item))
                continue
            pieces.append(opening)
            unfinished.append((enumerate(item), closing))
            break
        else:
            pieces.append(unfinished.pop()[1])
    return "".join(pieces)


def _as_table(root: ADT) -> tuple[list[Any], list[int]]:
    """Rows, fields first, and the row numbers of all their fields. Sharing is kept.

    A row is `(name, number of fields)` with None for a tuple's name, `(dtype, number, 0)` for a scalar, which NumPy
    would pickle ten times as slowly, or `(any other value,)`.
    """
    rows: list[Any] = []
    links: list[int] = []
    row_of: dict[int, int] = {}
    path = [(root, iter(root.fields))]
    while path:
        for part in path[-1][1]:
            if id(part) in row_of:
                continue
            if (inner := _parts(part)) is not None:
                path.append((part, iter(inner)))
                break
            row_of[id(part)] = len(rows)
            is_number = _is_scalar_array(part) and NAMES[part.dtype] in TABLE and part.dtype.isbuiltin == 1
            rows.append((NAMES[part.dtype], part.item(), 0) if is_number else (part,))
        else:
            whole = path.pop()[0]
            fields = _parts(whole) or ()
            links += [row_of[id(field)] for field in fields]
            row_of[id(whole)] = len(rows)
            rows.append((constructor_of(whole), len(fields)))
    return rows, links


def _from_table(rows: list[Any], links: list[int]) -> ADT:
    values: list[Any] = []
    used = 0
    for row in rows:
        if len(row) != 2:
            values.append(np.array(row[1], row[0]) if row[1:] else row[0])
            continue
        fields = tuple([values[link] for link in links[used : used + row[1]]])
        values.append(fields if row[0] is None else ADT(row[0], fields))
        used += row[1]
    return values[-1]
