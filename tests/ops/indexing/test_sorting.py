"""Sorts and searches in vectors give the reference's very bits. `bytecode` checks each access."""

import batonvm
import numpy as np
import pytest
from batonvm.ir.vectors import VectorUnit
from batonvm.vm.llvm import native_module

AVX512, AVX2, SSE = VectorUnit(64, 32), VectorUnit(32, 16), VectorUnit(16, 16)
LENGTHS = [1, 2, 5, 14, 15, 31, 33, 64, 99, 101, 129, 257, 1023, 1025, 2049, 4500, 9001]
TARGETS = [
    ("float32", AVX512),
    ("float32", SSE),
    ("float64", AVX2),
    ("float64", AVX512),
    ("float16", AVX2),
    ("int64", SSE),
    ("uint64", AVX512),
    ("int32", AVX512),
    ("uint32", AVX2),
    ("int8", AVX2),
]


def extremes(dtype):
    if np.dtype(dtype).kind != "f":
        limits = np.iinfo(dtype)
        return np.array([limits.min, limits.min + 1, 0, 1, limits.max - 1, limits.max], dtype)
    limits, size = np.finfo(dtype), np.dtype(dtype).itemsize
    positive = np.array([0, limits.smallest_subnormal, limits.max, np.inf, np.nan, np.nan], dtype)
    positive.view(f"u{size}")[-1] = (1 << 8 * size - 1) - 1  # the NaN with every bit set
    return np.concatenate([positive, -positive])


def rows(length, dtype):
    """Random, sorted, reversed, with few distinct values, with extreme ones, and close together beside an outlier."""
    random, special = np.random.default_rng(length), extremes(dtype)
    plain = random.integers(-30_000, 30_000, length).astype(dtype)
    mixed = np.where(random.random(length) < 0.02, random.choice(special, length), plain)
    close = (np.ones(length, dtype).view(f"u{plain.itemsize}") + random.integers(0, 99, length, "uint8")).view(dtype)
    close[length // 2] = special[2] if plain.dtype.kind == "f" else special[-1]
    twins = np.resize(random.integers(0, 256, (length + 1) // 2 * plain.itemsize, "uint8").view(dtype), length)
    twins.view(f"u{plain.itemsize}")[: length // 2] ^= 1
    few = [random.choice(values, length) for values in (plain[:3], special, special[:: len(special) // 2])]
    constant = [np.full(length, value) for value in special[[0, 3, -3, -1]]]
    return np.stack([plain, np.sort(plain), np.sort(plain)[::-1], mixed, close, twins, *few, *constant])


def checker(body, dtype, shape="?, ?", more_params="", kind="bytecode"):
    module = batonvm.parse(f"def @main(%x: Tensor[({shape}), {dtype}]{more_params}) {{ {body} }}")
    reference, compiled = [batonvm.create_executor(module, each)["main"] for each in ("debug", kind)]

    def check(*args):
        for ours, theirs in zip(compiled(*args), reference(*args), strict=True):
            np.testing.assert_array_equal(ours.view(f"u{ours.itemsize}"), theirs.view(f"u{theirs.itemsize}"))

    return check


@pytest.fixture(params=TARGETS, ids=lambda target: f"{target[0]}-{target[1].bytes}")
def dtype(request, monkeypatch):
    monkeypatch.setattr(native_module, "vector_unit", lambda: request.param[1])
    monkeypatch.setenv("BATONVM_CACHE", "off")
    return request.param[0]


def test_sorts_are_stable_at_any_length(dtype):
    check = checker("(sort(%x), sort(%x, is_ascend=False), argsort(%x))", dtype)
    for length in [0, *LENGTHS]:
        check(rows(length, dtype) if length else np.zeros((2, 0), dtype))


def test_topk_takes_the_first_of_equals(dtype):
    check = checker("dyn.topk(%x, %k)", dtype, more_params=", %k: int32")
    for length in LENGTHS:
        for k in {1, min(7, length), length // 5, length // 5 + 1, length}:
            check(rows(length, dtype), np.int32(k))


def test_searches_find_the_first_or_the_last(dtype):
    calls = [f"arg{end}(%x, axis=1, select_last_index={last})" for end in ("max", "min") for last in (False, True)]
    check = checker(f"({', '.join(calls)}, argmax(%x, keepdims=True))", dtype)
    for length in LENGTHS:
        check(rows(length, dtype))


@pytest.mark.parametrize("length", [2, 3, 9, 17, 47, 128, 301])
@pytest.mark.parametrize("name", ["float32", "int64"])
def test_static_lengths(name, length):
    x = rows(length, name)
    body = "(sort(%x), argsort(%x, is_ascend=False), topk(%x, k=2, is_ascend=True).1, argmin(%x, axis=1))"
    checker(body, name, f"{len(x)}, {length}", kind="vm")(x)


def test_a_search_computes_its_operand_in_many_threads():
    x = np.tile(rows(5003, "float32"), (9, 1))
    checker("(argmax(-%x, axis=1), argmin(abs(%x), axis=1))", "float32", kind="vm")(x)
