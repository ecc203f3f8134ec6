"""The quick way into and out of native code, for tensors, numbers, tuples and data values as they usually come.

It refuses nothing. At the first argument that is wrong or merely unusual it gives up, and `crossing.py` starts anew.
"""

from __future__ import annotations

import struct
from array import array
from collections.abc import Callable, Collection, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np

from ...adt.value import ADT
from ...base.memory import OBJECT_BYTES, require_room
from ...ir.dtypes import BYTES, DTYPES, EMULATED_FLOATS, FLOATS, INTEGERS, finite_range
from ...ir.module import Module
from ...ir.types import DataType, TensorType, TupleType, Type, TypeTooLargeError
from ..bytecode.layouts import OBJECT, Kind, Layout, Layouts, Rep
from ..runtime.words import data_address, scalar_bits, scalar_from_bits, word_at, words_at
from ..values import met_again
from .crossing import builder_for
from .tensor_arguments import shape_fits

_FLOAT_CODES = {name: np.dtype(name).char for name in FLOATS if name not in EMULATED_FLOATS}


class _UnusualError(Exception):
    pass


class Frame:
    """A call's frame, followed by its arguments as immortal objects."""

    def __init__(self, words: list[int], links: list[int], lent: dict[int, np.ndarray]) -> None:
        """The words at `links` hold positions in `words`, as do the keys of `lent`."""
        self._memory = memory = array("Q", words)
        self.address = start = memory.buffer_info()[0]
        for link in links:
            memory[link] = start + 8 * memory[link]
        self.lent = {start + 8 * position: tensor for position, tensor in lent.items()}  # those it may overwrite
        self.lent_ids = set(map(id, lent.values())) if lent else ()


class _Encoding:
    """How a value of one type gets into a register or a field. This one stands for the types that cannot."""

    def __init__(self) -> None:
        self.key = id(self) << 64  # plus a value's id, it names that value in this encoding
        self.is_lent = False

    def write(self, value: Any, start: int, pending: list[Any]) -> int | list[int]:
        """A word, or the words of an object that is to be put at `start`, whose fields then join `pending`."""
        raise _UnusualError


class _Scalar(_Encoding):
    def __init__(self, dtype: str, box: Layout | None) -> None:
        super().__init__()
        self._dtype, self._mask = np.dtype(dtype), (1 << 8 * BYTES[dtype]) - 1
        self._as_float = struct.Struct(f"<{_FLOAT_CODES[dtype]}").pack if dtype in _FLOAT_CODES else None
        self._python_type = float if self._as_float else int if dtype in INTEGERS else bool if dtype == "bool" else None
        self._low, self._high = finite_range(dtype)
        self._box, self._immediate = box, box.immediate if box and box.is_immediate else 0

    def write(self, value: Any, start: int, pending: list[Any]) -> int | list[int]:
        if type(value) is self._python_type and self._low <= value <= self._high:
            bits = int.from_bytes(self._as_float(value), "little") if self._as_float else value & self._mask
        elif type(value) in (np.ndarray, self._dtype.type) and value.dtype == self._dtype and not value.ndim:
            bits = scalar_bits(value)
        else:
            raise _UnusualError
        if self._box is None:
            return bits
        return bits << 32 | self._immediate if self._immediate else [self._box.number << 32, bits]


class _Tensor(_Encoding):
    def __init__(self, type: TensorType, is_overwritten: bool) -> None:
        super().__init__()
        self._dtype, self._shape = np.dtype(type.dtype), type.shape
        self._dtype_number, self.is_lent = DTYPES.index(type.dtype), is_overwritten

    def write(self, value: Any, start: int, pending: list[Any]) -> int | list[int]:
        if type(value) is not np.ndarray or (value.dtype is not self._dtype and value.dtype != self._dtype):
            raise _UnusualError
        if (shape := value.shape) != self._shape and not shape_fits(shape, self._shape):
            raise _UnusualError
        if (flags := value.flags).carray:
            return [0, data_address(value), 0, self._dtype_number, len(shape), *shape]
        if self.is_lent or not (flags.c_contiguous and flags.aligned):
            raise _UnusualError
        return [0, data_address(value), value.nbytes << 1 | 1, self._dtype_number, len(shape), *shape]


class _Record(_Encoding):
    """A tuple, or the fields of one constructor."""

    def __init__(self, writer: ArgumentWriter, head: Any, types: Sequence[Type]) -> None:
        super().__init__()
        self._writer, self._types, self._layout = writer, types, writer.layouts.of(head, len(types))
        self._blank = [self._layout.number << 32] * (len(types) + 1) if types else self._layout.immediate

    @cached_property
    def _fields(self) -> list[tuple[int, _Encoding, int]]:
        encodings = map(self._writer.encoding, self._types, self._layout.reps)
        return list(zip(range(len(self._types)), encodings, self._layout.slots, strict=True))

    def write(self, value: Any, start: int, pending: list[Any]) -> int | list[int]:
        if type(value) is not tuple or len(value) != len(self._types):
            raise _UnusualError
        for index, encoding, slot in self._fields:
            pending.append((value[index], encoding, start + slot))
        return self._blank


class _Data(_Encoding):
    def __init__(self, writer: ArgumentWriter, type: DataType) -> None:
        super().__init__()
        self._writer, self._type = writer, type

    @cached_property
    def _records(self) -> dict[str, _Record]:
        constructors = self._writer.module.types[self._type.name].constructors
        return {each.name: _Record(self._writer, each, each.fields_at(self._type)) for each in constructors}

    def write(self, value: Any, start: int, pending: list[Any]) -> int | list[int]:
        if type(value) is ADT and type(name := value.constructor) is str and (record := self._records.get(name)):
            return record.write(value.fields, start, pending)
        raise _UnusualError


class ArgumentWriter:
    """For the arguments of one program."""

    def __init__(self, module: Module, layouts: Layouts, overwritten: Any) -> None:
        self.module, self.layouts, self._overwritten = module, layouts, overwritten
        self.encoding: Callable[[Type, Rep], _Encoding] = cache(self._encoding)

    def _encoding(self, type: Type, rep: Rep) -> _Encoding:
        if isinstance(type, TensorType):
            is_overwritten = (type.dtype, len(type.shape)) in self._overwritten
            if type.shape:
                return _Tensor(type, is_overwritten)
            if not is_overwritten and type.dtype not in self.layouts.stored_scalars:
                return _Scalar(type.dtype, self.layouts.of(type.dtype, 1) if rep == OBJECT else None)
        if isinstance(type, TupleType):
            return _Record(self, Kind.TUPLE, type.fields)
        return _Data(self, type) if isinstance(type, DataType) else _Encoding()


def frame_of(args: Sequence[Any], encodings: Sequence[_Encoding]) -> Frame | None:
    """The caller keeps the arguments alive. What they share stays shared."""
    words, links, lent = [0] * (len(args) + 1), [], {}
    positions: dict[int, int] = {}
    pending = list(zip(args, encodings, range(1, len(words))))  # noqa: B905 (`strict` doubles the cost)
    try:
        while pending:
            value, encoding, slot = pending.pop()
            if (position := positions.get(key := encoding.key + id(value))) is None:
                made = encoding.write(value, position := len(words), pending)
                if isinstance(made, int):
                    words[slot] = made
                    continue
                words += made
                positions[key] = position
                if encoding.is_lent:
                    lent[position] = value
            words[slot] = position
            links.append(slot)
    except (_UnusualError, TypeTooLargeError):
        return None
    return Frame(words, links, lent)


class ResultReader:
    """For the results of one program, where they can hold no closure and no reference."""

    def __init__(self, layouts: Layouts) -> None:
        self._layouts = layouts
        self._reading = cache(self._how_to_read)

    def _how_to_read(self, number: int) -> tuple[Layout, Callable[[list[Any]], Any] | None, list[int]]:
        """Also what builds the value, unless it is a tensor or a scalar, and which of its fields are objects."""
        layout = self._layouts.all[number]
        return layout, builder_for(layout.head), [index for index, rep in enumerate(layout.reps) if rep not in DTYPES]

    def read(self, word: int, read_array: Callable[[int], Any], lent: Collection[int]) -> Any:
        """`lent` has the ids of the arguments that come back as themselves."""
        if self._reading((word & 0xFFFFFFFF) >> 1 if word & 1 else word_at(word) >> 32)[1] is None:
            return read_array(word)
        return self._graph(word, read_array, lent)

    def _graph(self, root: int, read_array: Callable[[int], Any], lent: Collection[int]) -> Any:
        """Each word among `fields` is replaced by its value, fields first."""
        shared: dict[int, Any] = {}
        unfinished: list[tuple[Any, ...]] = []
        fields: list[Any] = [root]
        unread = iter([0])
        while True:
            for index in unread:
                if (word := fields[index]) in shared:
                    fields[index] = met_again(shared[word], lent)
                    continue
                header = (word & 0xFFFFFFFF) >> 1 << 32 | 1 if word & 1 else word_at(word)
                layout, build, objects = self._reading(header >> 32)
                if build is None:
                    fields[index] = read_array(word)
                    continue
                require_room(OBJECT_BYTES)
                unfinished.append((fields, unread, index, build, header & 0xFFFFFFFF != 1))
                fields, unread = fields_at(word, layout), iter(objects)
                break
            else:
                if not unfinished:
                    return fields[0]
                parts, (fields, unread, index, build, is_shared) = fields, unfinished.pop()
                word, fields[index] = fields[index], build(parts)
                if is_shared:
                    shared[word] = fields[index]


def fields_at(word: int, layout: Layout) -> list[Any]:
    if word & 1:
        return []
    words = words_at(word, len(layout.slots) + 1)
    fields: list[Any] = [words[slot] for slot in layout.slots]
    for index, dtype in layout.scalar_fields:
        fields[index] = scalar_from_bits(fields[index], dtype)
    return fields
