"""Keeps rounding from growing into a false difference between executors.

A tensor is exact if every executor must give the same numbers for it. Any other has shadows: copies that carry about
the error that an executor may have made so far. It goes only to continuous operators, and only if the shadows stay
well within the tolerance of the comparison.
"""

import re

import numpy as np
from batonvm.ir.dtypes import epsilon, is_float

SHADOWS = 2
_LARGEST = {"float16": 500, "bfloat16": 1e6, "float32": 1e6, "float64": 1e6}  # so that no order of a sum overflows
_ALLOWED_ERROR = {"float16": 8e-3, "bfloat16": 4e-2, "float32": 2e-5, "float64": 1e-10}
_EXACT_FAMILIES = re.compile(
    "broadcasting|conversion|convolution|creation|distinct|einsum|gathering|joining|layouts|logic|masking|packed"
    "|padding|matrices|regrouping|reshaping|scans|scattering|searching|slicing|sorting|unit_axes|shape_values"
)
_EXACT_NAMES = re.compile(
    r"add|subtract|multiply|negative|abs|sign|floor|ceil|trunc|round|clip|where|m(ax|in)(imum)?|sum|square|ewise_fma"
    r"|nn\.(relu6?|bias_add|prelu|dropout|\w*max_pool\dd)"
)
_ROUNDING_NAMES = re.compile("hamming_window|cumprod")
_JUMPS = re.compile(
    r"sign|floor|ceil|trunc|round|mod|sort|topk|unique|median|arange|one_hot|sequence|dyn\.|atan2|power|reinterpret"
    r"|logical|where|gather_nd|grid_sample|softplus|vision\.|crop_and_resize|deformable"
)


def is_continuous(operator, results):
    return all(map(is_float, results)) and not _JUMPS.search(operator.name)


def is_moderate(array):
    return not is_float(array) or _magnitude(array) <= _LARGEST[array.dtype.name]


def is_coarse(array):
    """Whether the numbers have so few digits that sums and products of them are not rounded."""
    if not is_float(array):
        return True
    finite = array[np.isfinite(array)].astype("float64")
    return _magnitude(array) <= (16 if array.itemsize == 2 else 256) and not np.any(finite * 16 % 1)


def stays_exact(operator, result):
    """Of a result from exact operands. An operator that is not known here is taken to round."""
    family = type(operator).__module__.rpartition(".")[2]
    is_known = _EXACT_FAMILIES.fullmatch(family) or _EXACT_NAMES.fullmatch(operator.name)
    return not is_float(result) or bool(is_known and not _ROUNDING_NAMES.search(operator.name) and is_coarse(result))


def with_noise(random, result, operator, operands):
    """A sum errs in proportion to its terms, and so an operator that may hold one in proportion to its operands."""
    floor = 0.05 if operator.is_elementwise else max([0.05, *[_magnitude(x) for x in operands if is_float(x)]])
    noise = np.random.default_rng(random.getrandbits(32)).choice([-1, -0.7, 0.7, 1], result.shape)
    ulps = 0.7 if result.itemsize == 2 else 3  # float16 is computed in float32
    with np.errstate(all="ignore"):
        error = noise * epsilon(result.dtype.name) * (ulps * np.abs(result.astype("float64")) + floor * ulps / 3)
        return np.asarray(np.where(np.isfinite(result), result + error, result)).astype(result.dtype)


def is_near(shadow, array):
    allowed = _ALLOWED_ERROR[array.dtype.name]
    return shadow.shape == array.shape and np.allclose(
        shadow.astype("float64"), array, allowed, allowed * max(_magnitude(array), 0.01) / 10, equal_nan=True
    )


def _magnitude(array):
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))
