"""The generator behind Relay's `random.` operators, bit for bit as TVM 0.19 runs it.

A key has ten uint64 words: four of a secret, two of the path of splits that led to it, two of a counter, and two with
one bit that marks where the path goes on. The path and the counter are the block that the secret enciphers.

The cipher is Threefry-4x64 of 20 rounds, with TVM's three departures: a mix adds its second word twice before the
exclusive or, the key is not added after the last round, and a draw counts in all four words of the block.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...ir.loop_builder import Operand, Stored, TensorSpec, allocate, grid, let, require, when
from ...ir.scalar import Dim, Scalar, cast, const, equal, negate, select
from ..rules import Array

WORD = "uint64"
KEY = TensorSpec((10,), WORD)
_ROTATIONS = ((14, 16), (52, 57), (23, 40), (5, 37), (25, 33), (46, 12), (58, 22), (32, 32))
_ROUNDS = 20
_PARITY = 0x1BD11BDAA9FC1A22
_ONES, _TOP = 2**64 - 1, 2**63
_NEW_PATH = (0, 0, 0, 0, _TOP, 0)  # the words after the secret


def key_of(seed: int) -> Array:
    return np.array([seed >> shift & _ONES for shift in range(0, 256, 64)] + list(_NEW_PATH), WORD)


def require_key(key: Operand) -> None:
    fits = key.dtype == WORD and key.rank == 1 and equal(key.shape[0], 10)
    require(fits, "a key must be ten uint64, not {} of shape {}", key.dtype, key.shape)


# By NumPy


def _enciphered_arrays(secret: Sequence[int], blocks: Array) -> Array:
    """Each row of `blocks`."""
    schedule = np.array([*secret, secret[0] ^ secret[1] ^ secret[2] ^ secret[3] ^ _PARITY], WORD)
    state = blocks.copy()
    for done in range(_ROUNDS):
        if done % 4 == 0:
            state += np.roll(schedule, -(done // 4))[:4] + np.array([0, 0, 0, done // 4], WORD)
        odd, turns = state[:, 1::2].copy(), np.array(_ROTATIONS[done % 8], WORD)
        state[:, ::2] += odd
        state[:, 1::2] = ((state[:, ::2] + odd) ^ (odd << turns | odd >> np.uint64(64) - turns))[:, ::-1]
    return state


def _renewed_list(words: list[int], block: Sequence[int]) -> list[int]:
    return [*_enciphered_arrays(words[:4], np.array([block], WORD))[0].tolist(), *_NEW_PATH]


def _turned_list(words: list[int], turn: int) -> list[int]:
    """One step further on the path: to the left for 0, and to the right for 1."""
    path = [words[4] | words[8] * turn, words[5] | words[9] * turn]
    return [*words[:4], *path, *words[6:8], words[8] >> 1, _TOP if words[8] == 1 else 0]


def split_arrays(key: Array) -> tuple[Array, ...]:
    words = key.tolist()
    words = words if words[8] else _renewed_list(words, words[4:8])
    return tuple(np.array(_turned_list(words, turn), WORD) for turn in (0, 1))


def drawn_arrays(key: Array, count: int) -> tuple[Array, Array]:
    """The next key, and a vector of random words."""
    words = key.tolist()
    if words[7] + count >= _ONES:
        words = _turned_list(words, 1) if words[8] else _renewed_list(words, [_ONES] * 4)
        words[6:8] = 0, 0
    whole = np.arange(count // 4, dtype=WORD)[:, np.newaxis].repeat(4, 1)
    steps = np.concatenate([whole, np.array([[0, 0, 0, whole.size]], WORD)])
    drawn = _enciphered_arrays(words[:4], np.array(words[4:8], WORD) + steps).ravel()[:count]
    words[6:8] = 0, (words[7] + count + -count % 4) & _ONES
    return np.array(words, WORD), drawn


# In kernels


def _enciphered(secret: Sequence[Scalar], block: Sequence[Scalar]) -> list[Scalar]:
    schedule = [*secret, let(secret[0] ^ secret[1] ^ secret[2] ^ secret[3] ^ _PARITY)]
    a, b, c, d = block
    for group in range(_ROUNDS // 4):
        a, b, c, d = (let(word + schedule[(group + at) % 5]) for at, word in enumerate((a, b, c, d + group)))
        for first, second in _ROTATIONS[4:] if group % 2 else _ROTATIONS[:4]:
            (a, d), (c, b) = _mixed(a, b, first), _mixed(c, d, second)
    return [a, b, c, d]


def _mixed(left: Scalar, right: Scalar, distance: int) -> tuple[Scalar, Scalar]:
    total = let(left + right)
    return total, let((total + right) ^ (right << distance | right >> 64 - distance))


def _fill(out: Stored, words: Sequence[Scalar | int]) -> None:
    for at, word in enumerate(words):
        out[at] = word


def _words(key: Operand) -> list[Scalar]:
    return [let(key[at]) for at in range(10)]


def _turn(out: Stored, words: list[Scalar], is_right: bool) -> None:
    path = [words[4] | words[8], words[5] | words[9]] if is_right else words[4:6]
    _fill(out, [*words[:4], *path, *words[6:8], words[8] >> 1, cast(equal(words[8], 1), WORD) << 63])


def split(left: Stored, right: Stored, key: Operand) -> None:
    _fill(left, words := _words(key))
    with when(equal(words[8], 0)):
        _fill(left, [*_enciphered(words[:4], words[4:8]), *_NEW_PATH])
    words = _words(left)
    _turn(left, words, is_right=False)
    _turn(right, words, is_right=True)


def draw(next_key: Stored, key: Operand, count: Dim) -> Stored:
    """Fills `next_key`, and gives a vector that starts with `count` random words."""
    _fill(next_key, words := _words(key))
    with when(words[7] >= const(_ONES, WORD) - cast(count, WORD)):
        with when(is_at_end := let(equal(words[8], 0))):
            _fill(next_key, [*_enciphered(words[:4], [const(_ONES, WORD)] * 4), *_NEW_PATH])
        with when(negate(is_at_end)):
            _turn(next_key, words, is_right=True)
        next_key[6] = next_key[7] = 0
    words, blocks = _words(next_key), let((count + 3) // 4)
    drawn = allocate([blocks * 4], WORD)
    with grid([blocks], parallel=True) as (block,):
        is_whole = block < count // 4  # TVM counts a last, partial block in another way
        steps = [*[select(is_whole, block, 0)] * 3, select(is_whole, block, block * 4)]
        counted = [word + cast(step, WORD) for word, step in zip(words[4:8], steps, strict=True)]
        for at, word in enumerate(_enciphered(words[:4], counted)):
            drawn[block * 4 + at] = word
    next_key[6], next_key[7] = 0, words[7] + cast(blocks * 4, WORD)
    return drawn
