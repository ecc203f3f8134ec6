"""Call a library through its C functions, with the values that `vm` takes and gives."""

import ctypes
import shutil
import tempfile
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_void_p
from pathlib import Path

import batonvm
import numpy as np
import pytest
from batonvm.api import unwrap
from batonvm.ir.dtypes import TABLE

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="a shared library needs a linker")
OK, BAD_ARGUMENT, FAILED, EXHAUSTED, UNSUPPORTED = range(5)
DTYPES = {(row.dlpack_code, max(row.bits, 8)): name for name, row in TABLE.items()}
CODES = {name: key for key, name in DTYPES.items()}


class Status(ctypes.Structure):
    _fields_ = (("code", c_int32), ("line", c_int32), ("message", ctypes.c_char * 1016))


class DLTensor(ctypes.Structure):
    _fields_ = (
        *[("data", c_void_p), ("device", c_int32 * 2), ("ndim", c_int32)],
        *[("code", ctypes.c_uint8), ("bits", ctypes.c_uint8), ("lanes", ctypes.c_uint16)],
        *[("shape", POINTER(c_int64)), ("strides", POINTER(c_int64)), ("byte_offset", ctypes.c_uint64)],
    )


def described(array, **changes):
    shape, strides = (
        (c_int64 * array.ndim)(*sizes) for sizes in (array.shape, np.divide(array.strides, array.itemsize).astype(int))
    )
    tensor = DLTensor(array.ctypes.data, (1, 0), array.ndim, *CODES[array.dtype.name], 1, shape, strides, 0)
    for name, value in changes.items():
        setattr(tensor, name, value)
    tensor.array = array
    return tensor


class CError(Exception):
    def __init__(self, status):
        self.code, self.line, self.message = status.code, status.line, status.message.decode()
        super().__init__(self.message)


class Value:
    def __init__(self, library, address):
        self.library, self._as_parameter_ = library, c_void_p(address)

    def __del__(self):
        if self.library.is_open:
            self.library.function("release", None)(self)

    @property
    def constructor(self):
        name = self.library.function("constructor", c_char_p)(self)
        return name if name is None else name.decode()

    @property
    def fields(self):
        return [
            self.library.make("field", self, at) for at in range(self.library.function("field_count", c_int32)(self))
        ]

    def read(self):
        if (name := self.constructor) is None:
            self.library.checked("view", c_int32, self, byref(view := DLTensor()))
            array = np.empty(view.shape[: view.ndim] if view.ndim else (), DTYPES[view.code, view.bits])
            ctypes.memmove(array.ctypes.data, view.data, array.nbytes)
            return array
        fields = tuple(field.read() for field in self.fields)
        if self.library.is_relax and name in ("Shape", "Prim"):
            return batonvm.Shape(tuple(map(int, fields))) if name == "Shape" else fields[0].item()
        return batonvm.ADT(name, fields) if name else fields


class CLibrary:
    def __init__(self, module, **options):
        module = batonvm.parse(module) if isinstance(module, str) else module
        self.is_relax, self.is_open = unwrap(module).is_relax, True
        with tempfile.TemporaryDirectory() as folder:
            batonvm.compile_library(module, path := Path(folder, "model.so"), **options)
            self._loaded, self.header = ctypes.CDLL(str(path)), path.with_suffix(".h").read_text()

    def close(self):
        self.is_open = False
        ctypes.CDLL(None).dlclose(c_void_p(self._loaded._handle))

    def function(self, name, result):
        function = self._loaded[f"model_{name}"]
        function.restype = result
        return function

    def checked(self, name, result, *args):
        given = self.function(name, result)(*args, byref(status := Status(code=-1)))
        assert bool(given) == (status.code == OK)
        if not given:
            raise CError(status)
        return given

    def make(self, name, *args):
        return Value(self, self.checked(name, c_void_p, *args))

    def _with_values(self, function, name, values):
        values = [self.value(each) for each in values]
        array = (c_void_p * len(values))(*[each._as_parameter_ for each in values])
        return self.make(function, *[name.encode()] * (function != "tuple"), array, len(values))

    def value(self, value):
        """A Python integer is an int32 in Relay, and a Python number is a primitive value in Relax."""
        if isinstance(value, Value):
            return value
        if isinstance(value, batonvm.Shape):
            return self._with_values("construct", "Shape", map(np.int64, value))
        if self.is_relax and type(value) in (int, float, bool):
            return self._with_values("construct", "Prim", [np.asarray(value)])
        if isinstance(value, batonvm.ADT):
            return self._with_values("construct", value.constructor, value.fields)
        if isinstance(value, tuple):
            return self._with_values("tuple", "", value)
        return self.make("tensor", byref(described(np.asarray(value, "int32" if type(value) is int else None))))

    def keep(self, name, *args):
        return self._with_values("call", name, args)

    def __call__(self, *args):
        return self.keep("main", *args).read()
