"""Random operators. An element follows from a seed, its node, the rounds of the loops around it and its index."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from ....ir.dtypes import FLOATS, INDEX, working_dtype
from ....ir.symbolic import Size
from ....ops.pointwise.random_bits import BITS
from ...writing.scope import ModelError, current_scope
from ...writing.sizes import product
from ...writing.tensors import R, Tensor, constant, of_sizes, require
from ..converters import Node, converts
from ..protos import dtype_of

# The series of the sine, from its last term. Within a quarter turn of 0 it is as exact as float32, and it vectorises.
_SINE_TERMS = [(-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(7))]


def _hashed(value: object) -> Tensor:
    return constant(int.from_bytes(hashlib.blake2b(ascii(value).encode(), digest_size=8).digest()), BITS)


def _bits(node: Node, seed: float | None, shape: Sequence[Size]) -> Tensor:
    """A node goes by its outputs' names, so editing other nodes leaves its stream alone."""
    rounds = [number.astype(BITS) for number in current_scope().rounds]
    indices = R("arange", 0, product(shape), 1, INDEX).reshape(shape).astype(BITS)
    counters = [_hashed((node.path, node.outputs)), *rounds, indices]
    return reduce(partial(R, "onnx.threefry"), counters, node.seed_of_call() if seed is None else _hashed(seed))


def _field(bits: Tensor, first: int, count: int, dtype: str) -> Tensor:
    """So many of the bits, as a float in [0, 1)."""
    field = R("bitwise_and", R("right_shift", bits, constant(first, BITS)), constant(2**count - 1, BITS))
    return field.astype("int32" if count < 32 else INDEX).astype(dtype) * 2.0**-count


def _unit_uniform(node: Node, seed: float | None, shape: Sequence[Size], dtype: str) -> Tensor:
    digits = np.finfo(dtype).nmant + 1
    return _field(_bits(node, seed, shape), 64 - digits, digits, dtype)


def _sine(x: Tensor) -> Tensor:
    if x.dtype == "float64":
        return R("sin", x)
    square = x * x
    return x * reduce(lambda total, term: total * square + term, _SINE_TERMS[1:], constant(_SINE_TERMS[0], x.dtype))


def _float_dtype(code: int, default: str) -> str:
    if (dtype := dtype_of(code) if code else default) not in FLOATS:
        raise ModelError(f"it draws floats, not {dtype}")
    return dtype


def _shape(shape: Sequence[int]) -> Sequence[int]:
    if min(shape, default=0) < 0:
        raise ModelError(f"the shape {list(shape)} has a negative size")
    return shape


@converts("RandomUniform", "RandomUniformLike")
def uniform(
    node: Node,
    like: Tensor | None,
    *,
    low: float,
    high: float,
    shape: Sequence[int] = (),
    dtype: int = 0,
    seed: float | None = None,
) -> Tensor:
    """No rounding reaches `high`."""
    result = _float_dtype(dtype, "float32" if like is None else like.dtype)
    unit = _unit_uniform(node, seed, _shape(shape) if like is None else like.shape, working_dtype(result))
    drawn = (unit * (high - low) + low).astype(result)
    bounds = np.array([high, low]).astype(result)
    return R("minimum", drawn, constant(np.nextafter(*bounds))) if low < high else drawn


@converts("RandomNormal", "RandomNormalLike")
def normal(
    node: Node,
    like: Tensor | None,
    *,
    mean: float,
    scale: float,
    shape: Sequence[int] = (),
    dtype: int = 0,
    seed: float | None = None,
) -> Tensor:
    """By the method of Box and Muller. Half a turn gives the sine all its values, each as often as a whole one does."""
    sizes = _shape(shape) if like is None else like.shape
    wide = working_dtype(result := _float_dtype(dtype, "float32" if like is None else like.dtype))
    bits = _bits(node, seed, sizes)
    radius = R("sqrt", R("log", _field(bits, 33, 31, wide) + 2.0**-32) * -2)
    angle = (_field(bits, 0, 31, wide) - 0.5) * math.pi
    return (radius * _sine(angle) * scale + mean).astype(result)


@converts("Bernoulli")
def bernoulli(node: Node, chance: Tensor, *, dtype: int = 0, seed: float | None = None) -> Tensor:
    """A 1 has that chance. ONNX's own body has it the other way round, against its text."""
    wide = working_dtype(_float_dtype(0, chance.dtype))
    is_hit = _unit_uniform(node, seed, chance.shape, wide) < chance.astype(wide)
    return is_hit.astype(dtype_of(dtype) if dtype else chance.dtype)


@converts("Multinomial")
def multinomial(node: Node, logits: Tensor, *, sample_size: int, dtype: int, seed: float | None = None) -> Tensor:
    """Each sample is searched for among the running sums of its row's chances."""
    batch, classes = logits.ranked([2]).shape
    require(of_sizes(classes) > 0, of_sizes(classes), "there is no class to draw")
    sums = R("cumsum", R("nn.softmax", logits.astype("float64"), 1), 1)
    targets = _unit_uniform(node, seed, [batch, *_shape([sample_size])], "float64") * R("max", sums, [1], True)
    found = R("relay.searchsorted", sums, targets, right=True, dtype=INDEX)
    return R("minimum", found, of_sizes(classes - 1)).astype(dtype_of(dtype))  # a row with NaN finds none


@converts("Dropout")
def dropout(
    node: Node, x: Tensor, ratio: Tensor | None, training_mode: Tensor | None, *, seed: int | None = None
) -> list[Tensor]:
    """Out of training it drops a share of 0."""
    if training_mode is None or any(_is_zero(each) for each in (ratio, training_mode)):
        return [x, R("ones_like", x, "bool" if node.opset >= 10 else x.dtype)]
    zero, given = constant(0, x.dtype), constant(0.5) if ratio is None else ratio.scalar()
    share = R("where", training_mode.scalar(), given.astype(x.dtype), zero)
    require((share >= 0) & (share < 1), constant(0, INDEX), "`ratio` must be at least 0 and less than 1")
    is_kept = _unit_uniform(node, seed, x.shape, x.dtype) >= share
    return [R("where", is_kept, x / (1 - share), zero), is_kept]


def _is_zero(x: Tensor | None) -> bool:
    return x is not None and x.array is not None and not x.array.any()
