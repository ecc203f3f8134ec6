"""The rows of the operator table, which are in `cases/`, one file for each file of operators."""

import re
import runpy
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import ml_dtypes  # noqa: F401 (NumPy then knows bfloat16)
import numpy as np
from batonvm.ir.dtypes import FLOATS
from batonvm.ops.application import tensors_of

TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-11, "bfloat16": 3e-2}


@dataclass(frozen=True)
class Case:
    text: str
    operands: tuple
    dtypes: tuple
    expect: object
    dynamic: bool
    fails: str | None


def case(text, *operands, dtypes=("float32",), expect=None, dynamic=True, fails=None):
    """`text` is an expression over `%a`, `%b`, and so on.

    An operand is an array, or a shape that is filled at random in each of `dtypes`. With the first dtype the case
    also runs with `?` for every size of those shapes, unless `dynamic` is off. `expect` is the result, known
    independently. `fails` is part of the message with which every executor must fail. What runs in float16 runs in
    bfloat16 too, unless it names a dtype.
    """
    is_generic = all(isinstance(each, tuple) for each in operands) and not re.search(r"float|\df\b|f16", text)
    dtypes = (*dtypes, "bfloat16") if "float16" in dtypes and is_generic and expect is None else dtypes
    return Case(text, operands, tuple(dtypes), expect, dynamic, fails)


@cache
def _families():
    return {path.stem: runpy.run_path(path) for path in sorted(Path(__file__).with_name("cases").rglob("*.py"))}


def declared(name):
    """By family, what the files of `cases/` give this name.

    `CASES` are rows in Relay, and `RELAX_CASES` in Relax. `WITHOUT_RULE` says of operators why they have no gradient,
    and `UNCHECKED` of the rows with some text why theirs is not checked.
    """
    return {family: names[name] for family, names in _families().items() if name in names}


def filled(shape, dtype, random):
    """Floats around zero; integers of both signs, never 0."""
    if dtype in FLOATS:
        return np.asarray(random.uniform(-2, 2, shape)).astype(dtype)
    if dtype == "bool":
        return np.asarray(random.integers(0, 2, shape)).astype(dtype)
    signs = random.choice([-1, 1], shape) if dtype.startswith("int") else 1
    return np.asarray(random.integers(1, 10, shape) * signs).astype(dtype)


def assert_same(actual, expected, context):
    for ours, theirs in zip(tensors_of(actual), tensors_of(expected), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), context
        if tolerance := TOLERANCES.get(ours.dtype.name):
            np.testing.assert_allclose(
                ours.astype("float64"), theirs.astype("float64"), rtol=tolerance, atol=tolerance, err_msg=context
            )
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=context)


def i32(values):
    return np.array(values, "int32")


def i64(values):
    return np.array(values, "int64")


def f32(values):
    return np.array(values, "float32")
