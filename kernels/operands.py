"""How a kernel takes its tensors. One that is inlined takes them *opened*: as their data, sizes and pitches.

A pitch is the size of the memory along an inner axis, which exceeds the tensor's own if that has gaps.
"""

from __future__ import annotations

from typing import Any

from ..ir import loops
from ..ir.dtypes import DTYPES
from ..ir.limits import MAX_ELEMENTS
from ..ir.loops import Buffer, Kernel, Takeover
from .abi import TensorWord
from .llvm import FunctionText


def is_straight(kernel: Kernel) -> bool:
    """Whether it has no loop and makes no tensor."""
    if loops.outer_loops(kernel.body) or any(isinstance(each, Buffer) for each in kernel.results):
        return False
    nodes = loops.walk(*kernel.body)
    return not any(isinstance(x, loops.Later) or (isinstance(x, loops.Allocate) and x.buffer.shape) for x in nodes)


def opened_params(kernel: Kernel) -> dict[Any, bool]:
    """With whether each must have no gaps."""
    if not is_straight(kernel):
        return {}
    flat = {buffer for node in loops.walk(*kernel.body) for buffer in taken_as_compact(node)}
    tensors = [each for each in kernel.params if isinstance(each, Buffer) and each.shape]
    return {each: each in flat and len(each.shape) > 1 for each in tensors}


def taken_as_compact(node: object) -> list[Buffer]:
    match node:
        case loops.Read(buffer) | loops.Prefetch(buffer) | loops.View(_, buffer):
            return [buffer]
        case loops.Allocate(shares=Takeover("view", Buffer() as source)):
            return [source]
    return []


def size_at(out: FunctionText, header: str, axis: int) -> str:
    limits = out.module.metadata(f"i64 0, i64 {2 * MAX_ELEMENTS + 1}")
    return out.value(f"load i64, ptr {out.word_address(header, TensorWord.DIMS + axis)}, !range {limits}")


class Opener:
    """Opens each tensor once. What `outer` has opened stays so for longer."""

    def __init__(self, out: FunctionText, outer: Opener | None = None) -> None:
        self._out, self._copies = out, list[tuple[str, str]]()
        self._known: dict[tuple[str, bool], str] = dict(outer._known) if outer else {}
        self._awaited: set[str] = set(outer._awaited) if outer else set()

    def await_value(self, object: str, site: str) -> None:
        if object not in self._awaited:
            self._awaited.add(object)
            self._out.do(f"call void @await(ptr %context, i32 {site}, i64 {object})")

    def as_tensor(self, scalar: str, dtype: str, site: str) -> str:
        """Of a float that is an object."""
        tensor = self._out.value(
            f"call i64 @as_tensor(ptr %context, i32 {site}, i64 {scalar}, i64 {DTYPES.index(dtype)})"
        )
        self._copies.append((tensor, scalar))
        return tensor

    def arguments(self, tensor: str, rank: int, is_flat: bool, site: str) -> str:
        if (tensor, is_flat) not in self._known:
            compact = (
                self._out.value(f"call i64 @compact(ptr %context, i32 {site}, i64 {tensor}, i64 0)")
                if is_flat
                else tensor
            )
            self._copies += [(compact, tensor)] * is_flat
            self._known[tensor, is_flat] = _opened(self._out, compact, rank)
        return self._known[tensor, is_flat]

    def close(self) -> None:
        """On each path that leaves."""
        for compact, tensor in self._copies:
            self._out.do(f"call void @drop_compact(ptr %context, i64 {compact}, i64 {tensor})")


def _opened(out: FunctionText, tensor: str, rank: int) -> str:
    room = out.value(f"call i64 @room_of(i64 {tensor})") if rank > 1 else tensor
    header, room = [out.value(f"inttoptr i64 {word} to ptr") for word in (tensor, room)]
    data = out.value(f"load ptr, ptr {out.word_address(room, TensorWord.DATA)}")
    numbers = [
        *[size_at(out, header, axis) for axis in range(rank)],
        *[size_at(out, room, axis) for axis in range(1, rank)],
    ]
    return ", ".join([f"ptr {data}", *[f"i64 {number}" for number in numbers]])
