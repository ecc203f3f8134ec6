"""Scalar literals such as `1`, `2i64` and `0.5f`, in both directions."""

from __future__ import annotations

import re

import numpy as np

from ...ir.dtypes import FLOATS, NAMES, TABLE, advice_on, highest, is_available, lowest

_NUMBER = re.compile(r"(inf|nan|[\d.]+(?:[eE][-+]?\d+)?)(?:([a-z]+)(\d*))?")
_BY_SUFFIX = {row.suffix: name for name, row in TABLE.items()}
_MAX_DIGITS = 400


def read_number(text: str, is_negative: bool) -> tuple[int | float, str]:
    """The value and dtype of a number token. A fraction without a suffix is float32, as in TVM 0.7."""
    parts = _NUMBER.fullmatch(text)
    if parts is None or len(text) > _MAX_DIGITS:
        raise ValueError("this number is malformed or too long")
    digits, kind, width = "-" * is_negative + parts[1], parts[2], parts[3]
    is_whole = parts[1].isdigit()
    if kind is None and is_whole:
        kind, width = "i", "32" if lowest("int32") <= int(digits) <= highest("int32") else "64"
    suffix = (kind or "f") + (width or "32")
    if not is_available(dtype := _BY_SUFFIX.get(suffix, f"with the suffix {suffix}")):
        raise ValueError(f"the dtype {dtype} is not supported; {advice_on(dtype)}")
    if dtype in FLOATS:
        return float(digits), dtype
    if not is_whole or not lowest(dtype) <= int(digits) <= highest(dtype):
        raise ValueError(f"{digits} is not a value of {dtype}")
    return int(digits), dtype


def scalar_array(value: int | float, dtype: str) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.array(value, dtype)


def number_text(scalar: np.ndarray) -> str | None:
    """A literal that reads back to the same bits, if there is one. Some NaNs have none."""
    dtype = NAMES[scalar.dtype]
    if dtype in ("bool", "int32"):
        return str(scalar.item())
    digits = str(scalar[()]).removesuffix(".0")
    text = digits + ("f" if dtype == "float32" else TABLE[dtype].suffix)
    read_back = scalar_array(*read_number(text.removeprefix("-"), text.startswith("-")))
    return text if read_back.tobytes() == scalar.tobytes() else None
