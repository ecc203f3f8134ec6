"""Tensors and containers as TVM's run time has them, and their way to and from an executor."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import Any

import numpy as np

from ...adt import value as data
from ...base.atomic import write_atomically
from ...base.errors import ExecutionError
from ...frontend.containers import CONTAINERS
from ...frontend.files import read_tensors
from ...frontend.relay.tensor_records import decode_params, encode_params
from ...ir import types
from ...ir.dtypes import advice_on, bits, is_available
from ...vm.boundary.foreign_tensors import foreign_array, is_lazy, is_of_pytorch
from ...vm.boundary.host import HOST_FUNCTIONS, host_function
from ...vm.values import Closure, Shape
from .namespaces import offer, offered
from .numbers import viewed
from .objects import blamed, here, is_of_ffi, refused, unwrapped
from .targets import Device, checked_device

_ND = "nd ndarray runtime.ndarray"
_OTHER_NAMES = {"int": "int32", "uint": "uint32", "float": "float32", "uint1": "bool"}


@offered("ffi", "dtype")
@offered("tvm runtime")
class DataType(str):
    def __new__(cls, name: Any) -> DataType:
        name = getattr(name, "dtype", name) if hasattr(name, "_node") else name
        text: str = name if isinstance(name, str) else np.dtype(name).name
        if not is_available(name := _OTHER_NAMES.get(text, text)):
            raise refused(f"the dtype `{name}` is not supported", advice_on(name))
        return super().__new__(cls, name)

    @property
    def bits(self) -> int:
        return bits(self)

    itemsize = property(lambda self: np.dtype(self).itemsize)
    dtype = property(lambda self: str(self))  # in TVM 0.27 a tensor's type holds the type of a number, which has this
    lanes = 1


@offered("ffi", "Tensor")
@offered(f"{_ND} runtime", "NDArray", "Tensor")
class NDArray:
    device = ctx = context = Device("cpu")

    def __init__(self, array: np.ndarray) -> None:
        self._array = array

    def _unwrapped(self) -> np.ndarray:
        return self._array

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def ndim(self) -> int:
        return self._array.ndim

    @property
    def dtype(self) -> str:
        return DataType(self._array.dtype)

    def numpy(self) -> np.ndarray:
        return self._array.copy()

    asnumpy = numpy

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._array, dtype, copy=copy)

    def copyfrom(self, source_array: Any) -> NDArray:
        source = _as_numpy(unwrapped(source_array))
        if source.shape != self.shape:
            raise ValueError(f"an array of shape {source.shape} cannot be copied to one of shape {self.shape}")
        self._array[...] = source
        return self

    def copyto(self, target: Any) -> NDArray:
        return target.copyfrom(self) if isinstance(target, NDArray) else array(self, target)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._array[index if self.ndim else ...] = _as_numpy(value) if is_of_pytorch(value) else unwrapped(value)

    def same_as(self, other: object) -> bool:
        """Whether the two are one piece of memory, as an argument and the result of updating it in place are."""
        return isinstance(other, NDArray) and other._array.__array_interface__ == self._array.__array_interface__

    __eq__ = same_as

    def __hash__(self) -> int:
        return hash(self._array.__array_interface__["data"])

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def __str__(self) -> str:
        return str(self._array)

    def __repr__(self) -> str:
        return f"<tvm.nd.NDArray shape={self.shape}, {self.device}>\n{self._array!r}"


@offered("runtime", "tensor")
@offered(_ND)
def array(arr: Any, device: Any = None, mem_scope: Any = None, *, ctx: Any = None) -> NDArray:
    checked_device(device or ctx)
    copy = np.array(_as_numpy(arr), order="C")
    return NDArray(copy.astype(DataType(copy.dtype), copy=False))


@offered(f"{_ND} runtime")
def empty(shape: Any, dtype: Any = "float32", device: Any = None, mem_scope: Any = None, *, ctx: Any = None) -> NDArray:
    checked_device(device or ctx)
    return NDArray(np.zeros(unwrapped(shape), DataType(dtype)))


class _Capsule:
    """NumPy takes only an object that can make a capsule, and scripts also pass the capsule."""

    def __init__(self, capsule: Any) -> None:
        self.__dlpack__ = lambda **_: capsule


@offered(f"{_ND} runtime ffi")
def from_dlpack(dltensor: Any, **requirements: Any) -> NDArray:
    """It shares the memory."""
    if is_lazy(dltensor):
        raise refused("a lazy view has no memory to share", "pass its `clone()`")
    return NDArray(_read(dltensor if hasattr(dltensor, "__dlpack__") else _Capsule(dltensor)))


def _read(tensor: Any) -> np.ndarray:
    try:
        return foreign_array(tensor)
    except (BufferError, RuntimeError) as fault:
        raise refused(f"the tensor cannot be read: {fault}") from None


def _as_numpy(value: Any) -> np.ndarray:
    if is_of_pytorch(value) or isinstance(value, np.ndarray):
        return _read(value)
    return np.asarray(unwrapped(value) if is_of_ffi(value) else value)


offer("runtime runtime.container ffi.core", String=str)


@offered("ffi ffi.container", "Shape")
@offered("runtime runtime.container")
class ShapeTuple(Shape):
    """It also equals a list."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = Shape.__hash__


@offered("runtime runtime.container")
class ADT(Sequence[Any]):
    """A data value or a tuple, as Relay's VM gives them."""

    def __init__(self, tag: int, fields: Iterable[Any]) -> None:
        self.tag, self._fields = tag, list(fields)

    def __getitem__(self, index: Any) -> Any:
        return self._fields[index]

    def __len__(self) -> int:
        return len(self._fields)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._fields)

    def __repr__(self) -> str:
        return f"ADT({self.tag}, {self._fields})"


@offered("runtime.container")
def tuple_object(fields: Iterable[Any] = ()) -> ADT:
    return ADT(0, fields)


def as_argument(value: Any) -> Any:
    """For an executor of Relax."""
    if is_of_ffi(value) and isinstance(value, Sequence) and not isinstance(value, str):
        value = Shape(value) if isinstance(value, tuple) else list(value)
    if isinstance(value, list | tuple | ADT) and not isinstance(value, Shape):
        return tuple([as_argument(field) for field in value])
    if callable(value) and not isinstance(value, Closure) and unwrapped(value) is value:
        return _called_as_by_tvm(value)
    return Shape(value) if isinstance(value, Shape) else value if isinstance(value, np.generic) else unwrapped(value)


def _called_as_by_tvm(function: Callable[..., Any]) -> Callable[..., Any]:
    return wraps(function, updated=())(lambda *args: as_argument(function(*map(as_result, args))))


def call_entry(entry: Any, args: Iterable[Any], named: Mapping[str, Any]) -> Any:
    """TVM has tuples for ONNX's sequences, so one will do for a parameter that is a `List`."""
    params = entry.function.params
    lists = {key for at, param in enumerate(params) if _is_container(param.type) for key in (at, param.name)}

    def fitted(key: int | str, value: Any) -> Any:
        return list(value) if key in lists and type(value) is tuple else value

    return entry(*itertools.starmap(fitted, enumerate(args)), **{key: fitted(key, arg) for key, arg in named.items()})


def _is_container(type: Any) -> bool:
    return isinstance(type, types.DataType) and type.name in CONTAINERS


def as_result(value: Any) -> Any:
    """From an executor of Relax. A closure stays as it is, and its results are TVM's too."""
    if isinstance(value, data.ADT):
        return tuple([as_result(item) for item in value])
    if type(value) is tuple:
        return tuple([as_result(field) for field in value])
    if isinstance(value, Shape):
        return ShapeTuple(value)
    return (
        NDArray(value) if isinstance(value, np.ndarray) else VMClosure(value) if isinstance(value, Closure) else value
    )


class VMClosure:
    def __init__(self, closure: Closure) -> None:
        self._closure = closure

    def _unwrapped(self) -> Closure:
        return self._closure

    def __call__(self, *args: Any) -> Any:
        with blamed():
            return as_result(self._closure(*map(as_argument, args)))


# Functions that a program can call

_REGISTRY = "tvm _ffi _ffi.registry ffi ffi.registry"
_registered: dict[str, Callable[..., Any]] = {}
REPLACEABLE: set[str] = set()  # TVM has these only once a script imports them, so it may use their names


@offered(_REGISTRY, "register_func", "register_global_func")
def register_func(func_name: Any, f: Any = None, override: bool = False) -> Any:
    if callable(func_name):
        return register_func(func_name.__name__, func_name, override)
    if f is None:
        return lambda function: register_func(func_name, function, override)
    if func_name in HOST_FUNCTIONS and not override and func_name not in REPLACEABLE:
        raise refused(f"a function is already registered as `{func_name}`", "pass override=True")
    REPLACEABLE.discard(func_name)
    _registered[func_name] = f
    HOST_FUNCTIONS[func_name] = _called_as_by_tvm(f)
    return f


@offered(_REGISTRY)
def get_global_func(name: str, allow_missing: bool = False) -> Any:
    if name in _registered or (allow_missing and name not in HOST_FUNCTIONS):
        return _registered.get(name)
    with blamed():
        function = host_function(name)
    return lambda *args: as_result(function(*map(as_argument, args)))


@offered(_REGISTRY)
def remove_global_func(name: str) -> None:
    _registered.pop(name, None)
    del HOST_FUNCTIONS[name]


offer("ffi", convert=viewed)

# Parameters

_PARAMS = "runtime runtime.params relay relay.param_dict"


def as_arrays(params: Mapping[Any, Any] | None) -> dict[str, np.ndarray]:
    return {
        getattr(name, "name_hint", name): _as_numpy(getattr(value, "data", value) if hasattr(value, "_node") else value)
        for name, value in (params or {}).items()
    }


@offered(_PARAMS)
def save_param_dict(params: Mapping[str, Any]) -> bytearray:
    return bytearray(encode_params({name: array(value)._array for name, value in as_arrays(params).items()}))


@offered(_PARAMS)
def load_param_dict(param_bytes: bytes) -> dict[str, NDArray]:
    try:
        return {name: NDArray(value) for name, value in decode_params(bytes(param_bytes)).items()}
    except ValueError as fault:
        raise ExecutionError(f"the parameters cannot be read: {fault}", here()) from None


@offered(_PARAMS)
def save_param_dict_to_file(params: Mapping[str, Any], path: Any) -> None:
    with blamed():
        write_atomically(Path(path), lambda file: file.write(save_param_dict(params)))


@offered(_PARAMS)
def load_param_dict_from_file(path: Any) -> dict[str, NDArray]:
    with blamed():
        return {name: NDArray(value) for name, value in read_tensors(Path(path)).items()}
