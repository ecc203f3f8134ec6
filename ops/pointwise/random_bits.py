"""Random bits as a pure function of a key and a counter, and the one operator that gives a new key."""

from __future__ import annotations

import numpy as np

from ...base.seeds import next_seed
from ...ir.loop_builder import TensorSpec, let
from ...ir.operator import Operator
from ...ir.scalar import Scalar, cast
from ..elementwise import Elementwise
from ..registry import operator
from ..rules import Array

BITS = "uint64"
_ROUNDS = 20
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = 0x1BD11BDA


@operator(relax="onnx.threefry(key, counter)")
class Threefry(Elementwise):
    """64 random bits by Threefry-2x32 with 20 rounds. The low half of each uint64 is its first word."""

    accepts = (BITS,)

    def reference(self, key: Array, counter: Array) -> Array:
        key, counter = np.broadcast_arrays(key, counter)
        keys, state = (each.flatten().view("uint32").reshape(-1, 2).T for each in (key, counter))
        schedule = np.stack([*keys, keys[0] ^ keys[1] ^ _PARITY])
        state += keys
        for done in range(_ROUNDS):
            state[0] += state[1]
            state[1] = (state[1] << _ROTATIONS[done % 8] | state[1] >> 32 - _ROTATIONS[done % 8]) ^ state[0]
            if done % 4 == 3:
                state += np.roll(schedule, -(injection := done // 4 + 1), 0)[:2]
                state[1] += injection
        return state.T.flatten().view(BITS).reshape(key.shape)

    def scalar(self, key: Scalar, counter: Scalar) -> Scalar:
        """It only adds, rotates and takes exclusive ors of 32 bits, which every vector unit has."""
        keys, (low, high) = _words(key), _words(counter)
        keys.append(let(keys[0] ^ keys[1] ^ _PARITY))
        low, high = let(low + keys[0]), let(high + keys[1])
        for group in range(1, _ROUNDS // 4 + 1):
            for distance in _ROTATIONS[:4] if group % 2 else _ROTATIONS[4:]:
                low = let(low + high)
                high = let((high << distance | high >> 32 - distance) ^ low)
            low, high = let(low + keys[group % 3]), let(high + keys[(group + 1) % 3] + group)
        return cast(high, BITS) << 32 | cast(low, BITS)


def _words(bits: Scalar) -> list[Scalar]:
    return [let(cast(half, "uint32")) for half in (bits, bits >> 32)]


@operator(relax="onnx.fresh_seed()")
class FreshSeed(Operator):
    """Another uint64 each time that it runs: from the system, or the next that follows from `batonvm.seed`."""

    runs_in_python = True
    export_advice = "give each random node of the model a `seed` attribute"

    def infer(self) -> TensorSpec:
        return TensorSpec((), BITS)

    def reference(self) -> Array:
        return np.array(next_seed(), BITS)
