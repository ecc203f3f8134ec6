"""TVM's binary form of one tensor, and the `.params` file that holds named ones. Faults are `ValueError`s."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ...ir.dtypes import BYTES, TABLE, advice_on, is_available
from ...ir.limits import MAX_RANK

_TENSOR_MAGIC = 0xDD5E40F096B4A13F
_PARAMS_MAGIC = 0xF7E58D4F05049CB7
_TENSOR_HEADER = struct.Struct("<QQiiiBBH")  # magic, reserved, device type and number, rank, kind, bits, lanes
_DTYPES = {(row.dlpack_code, 8 * BYTES[name]): name for name, row in TABLE.items()}
_OLD_BOOL = (1, 1)  # up to TVM 0.19


class _Bytes:
    def __init__(self, content: bytes) -> None:
        self._rest = memoryview(content)

    def take(self, count: int) -> memoryview:
        if not 0 <= count <= len(self._rest):
            raise ValueError("it is truncated")
        taken, self._rest = self._rest[:count], self._rest[count:]
        return taken

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def tensor(self) -> np.ndarray:
        magic, _, _, _, rank, kind, bits, lanes = self.unpack(_TENSOR_HEADER.format)
        if magic != _TENSOR_MAGIC or not 0 <= rank <= MAX_RANK:
            raise ValueError("a tensor's header is damaged")
        dtype = "bool" if (kind, bits) == _OLD_BOOL else _DTYPES.get((kind, bits), f"of kind {kind} and {bits} bits")
        if not is_available(dtype) or lanes != 1:
            raise ValueError(f"the dtype {dtype}{f'x{lanes}' * (lanes != 1)} is not supported; {advice_on(dtype)}")
        *shape, size = self.unpack(f"<{rank + 1}q")
        if min(shape, default=0) < 0 or size != math.prod(shape) * BYTES[dtype]:
            raise ValueError(f"a tensor of {dtype} and shape {tuple(shape)} cannot take {size} bytes")
        stored = np.dtype("uint8" if dtype == "bool" else dtype).newbyteorder("<")
        return np.frombuffer(self.take(size), stored).astype(dtype).reshape(shape)


def decode_tensor(record: bytes) -> np.ndarray:
    return _Bytes(record).tensor()


def encode_tensor(array: np.ndarray, is_recent: bool = False) -> bytes:
    is_old_bool = array.dtype == bool and not is_recent
    kind, bits = _OLD_BOOL if is_old_bool else (TABLE[array.dtype.name].dlpack_code, array.itemsize * 8)
    header = _TENSOR_HEADER.pack(_TENSOR_MAGIC, 0, 1, 0, array.ndim, kind, bits, 1)
    sizes = struct.pack(f"<{array.ndim + 1}q", *array.shape, array.nbytes)
    return header + sizes + array.astype(array.dtype.newbyteorder("<")).tobytes()


def encode_params(params: Mapping[str, np.ndarray]) -> bytes:
    return b"".join(params_pieces(params))


def params_pieces(params: Mapping[str, np.ndarray], is_recent: bool = False) -> Iterator[bytes]:
    names = [struct.pack("<Q", len(name.encode())) + name.encode() for name in params]
    count = struct.pack("<Q", len(params))
    yield b"".join([struct.pack("<QQ", _PARAMS_MAGIC, 0), count, *names, count])
    yield from (encode_tensor(array, is_recent) for array in params.values())


def decode_params(content: bytes) -> dict[str, np.ndarray]:
    data = _Bytes(content)
    if not content.startswith(struct.pack("<Q", _PARAMS_MAGIC)):
        raise ValueError("it does not start as a file of TVM parameters does")
    _, _, count = data.unpack("<3Q")
    names = [str(data.take(*data.unpack("<Q")), "utf-8") for _ in range(count)]
    if data.unpack("<Q") != (count,):
        raise ValueError("its names and its tensors differ in number")
    return {name: data.tensor() for name in names}
