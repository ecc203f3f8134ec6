"""Element types, named as in NumPy. All that the compiler knows of one follows from its row in `TABLE`."""

from __future__ import annotations

import importlib
from functools import cache
from typing import Literal, NamedTuple

import numpy as np


class Row(NamedTuple):
    name: str
    kind: Literal["bool", "int", "uint", "float"]
    bits: int
    suffix: str  # of a literal in Relay
    dlpack_code: int  # which TVM's files hold too
    # The rest is for floats, which have a sign, an exponent and a fraction, with infinities and NaNs as in IEEE 754.
    fraction_bits: int = 0
    tolerance: float = 0  # the relative difference that `compare` puts down to rounding
    llvm_type: str = ""  # without one, a kernel holds the bits and computes in float32
    package: str = "numpy"  # whose import lets NumPy make arrays of it


# Machine code and saved files know a dtype by its position, so a new one goes last.
TABLE = {
    row.name: row
    for row in [
        Row("bool", "bool", 1, "", 6),
        *[Row(f"int{bits}", "int", bits, f"i{bits}", 0) for bits in (8, 16, 32, 64)],
        *[Row(f"uint{bits}", "uint", bits, f"u{bits}", 1) for bits in (8, 16, 32, 64)],
        Row("float16", "float", 16, "f16", 2, fraction_bits=10, tolerance=2e-2, llvm_type="half"),
        Row("float32", "float", 32, "f32", 2, fraction_bits=23, tolerance=1e-4, llvm_type="float"),
        Row("float64", "float", 64, "f64", 2, fraction_bits=52, tolerance=1e-9, llvm_type="double"),
        Row("bfloat16", "float", 16, "bf16", 4, fraction_bits=7, tolerance=1e-1, package="ml_dtypes"),
    ]
}

DTYPES = tuple(TABLE)
SIGNED, UNSIGNED, FLOATS = (tuple(x for x in TABLE if TABLE[x].kind == kind) for kind in ("int", "uint", "float"))
INTEGERS = SIGNED + UNSIGNED
NUMBERS = INTEGERS + FLOATS
NARROW_FLOATS = tuple(name for name in FLOATS if TABLE[name].bits < 32)
EMULATED_FLOATS = tuple(name for name in FLOATS if not TABLE[name].llvm_type)
INDEX = "int64"  # of dimensions and loop counters
BYTES = {name: (row.bits + 7) // 8 for name, row in TABLE.items()}


class _Names(dict[np.dtype, str]):
    """`numpy.dtype.name` is a hundred times slower. A name that is not in `TABLE` is of no dtype of ours."""

    def __missing__(self, dtype: np.dtype) -> str:
        return self.setdefault(dtype, dtype.name) if dtype.isnative and dtype.name in TABLE else dtype.str


NAMES = _Names()


def is_available(name: str) -> bool:
    """Whether it is a dtype of ours whose package is installed. From then on, NumPy knows it by this name."""
    return name in TABLE and _imports(TABLE[name].package)


@cache
def _imports(package: str) -> bool:
    try:
        return bool(importlib.import_module(package))
    except ImportError:
        return False


def advice_on(name: str) -> str:
    """For one that is not available."""
    return f"it needs `pip install {TABLE[name].package}`" if name in TABLE else f"the dtypes are {', '.join(TABLE)}"


def is_float(array: np.ndarray | np.generic) -> bool:
    return NAMES[array.dtype] in FLOATS


def bits(dtype: str) -> int:
    return TABLE[dtype].bits


def as_bits(dtype: str) -> str:
    """The unsigned dtype of the same size."""
    return f"uint{8 * BYTES[dtype]}"


def working_dtype(dtype: str) -> str:
    """The dtype that arithmetic on `dtype` is done in."""
    return "float32" if dtype in NARROW_FLOATS else "uint8" if dtype == "bool" else dtype


def lowest(dtype: str) -> int | float:
    return -np.inf if dtype in FLOATS else -(1 << bits(dtype) - 1) if dtype in SIGNED else 0


def highest(dtype: str) -> int | float:
    return np.inf if dtype in FLOATS else (1 << bits(dtype) - (dtype in SIGNED)) - 1


def finite_range(dtype: str) -> tuple[int | float, int | float]:
    if dtype not in FLOATS:
        return lowest(dtype), highest(dtype)
    largest = (2 - epsilon(dtype)) * 2.0 ** exponent_bias(dtype)
    return -largest, largest


def exponent_bias(dtype: str) -> int:
    return (1 << bits(dtype) - TABLE[dtype].fraction_bits - 2) - 1


def epsilon(dtype: str) -> float:
    """From 1 to the next float."""
    return 2.0 ** -TABLE[dtype].fraction_bits


def wrapped(value: int, dtype: str) -> int:
    """The integer of `dtype` with the same low bits."""
    low = int(lowest(dtype))
    return (value - low) % (1 << bits(dtype)) + low


LARGEST_FLOAT32 = finite_range("float32")[1]
