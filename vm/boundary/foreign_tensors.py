"""Read the tensors of other libraries. DLPack and NumPy describe memory, which is not always the tensor's value."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ...ir.dtypes import EMULATED_FLOATS, advice_on, as_bits, is_available

_NO_DATA = "it has no data of its own"


def is_of_pytorch(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def is_lazy(value: Any) -> bool:
    """Whether the elements are worked out when they are read, so that there is no memory to share or to write to."""
    return is_of_pytorch(value) and (value.is_neg() or value._is_zerotensor())


def foreign_array(value: Any) -> np.ndarray:
    """A view of a DLPack object or of a subclass of arrays, or a read-only copy of a lazy one. Raises `BufferError`."""
    if isinstance(value, np.ndarray):
        if (masked := sys.modules.get("numpy.ma")) and masked.is_masked(value):
            raise BufferError("some of its elements are masked; `filled` gives them a value")
        return np.asarray(value)
    if is_of_pytorch(value) and (name := str(value.dtype).removeprefix("torch.")) in EMULATED_FLOATS:
        if not is_available(name):
            raise BufferError(advice_on(name))
        bits = value.resolve_neg().view(getattr(sys.modules["torch"], as_bits(name)))  # which NumPy's DLPack takes
        return foreign_array(bits).view(name)
    if str(getattr(value, "dtype", "")) in EMULATED_FLOATS and hasattr(value, "__array__"):
        return np.asarray(value)
    array = np.from_dlpack(value)
    if not array.size:
        return array
    if is_of_pytorch(value) and not value._is_zerotensor():
        _require_storage(value, array)
    if is_lazy(value):
        array = np.from_dlpack(value.clone())
        array.flags.writeable = False
    elif array.flags.owndata:  # NumPy takes a null pointer as a request for new memory
        raise BufferError(_NO_DATA)
    return array


def _require_storage(tensor: Any, array: np.ndarray) -> None:
    """A subclass may only wrap or pretend, and sharded training frees the storage of tensors that keep their shapes."""
    if type(tensor).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__:
        raise BufferError(_NO_DATA)
    last = sum((size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True))
    storage = tensor.untyped_storage()
    if last + (tensor.storage_offset() + 1) * array.itemsize > storage.nbytes() or not storage.data_ptr():
        raise BufferError("its storage does not hold all of its elements")
