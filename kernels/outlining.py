"""Make a function of a part of a kernel. It finds what it uses from outside in a block of words, its *captures*."""

from __future__ import annotations

from collections.abc import Callable, Collection

from ..ir import loops
from ..ir.loops import Body, Buffer
from ..ir.scalar import Dim, Local, Scalar
from .llvm import FunctionText

ACCESSES = loops.Load | loops.Store | loops.Read | loops.Write | loops.Prefetch


class Captures:
    def __init__(self, caller: FunctionText) -> None:
        self._caller, self.function = caller, FunctionText(caller.module)
        self._values: list[str] = []

    def __len__(self) -> int:
        return len(self._values)

    def passed(self, type: str, value: str) -> str:
        """A value of the caller's, as the function has it."""
        if not value.startswith("%"):  # a literal
            return value
        self._values.append(f"{type} {value}")
        return self.function.value(f"load {type}, ptr {self.function.word_address('%captures', len(self) - 1)}")

    def stored(self) -> str:
        block = self._caller.stack_slot(f"[{len(self)} x i64]")
        for position, value in enumerate(self._values):
            self._caller.do(f"store {value}, ptr {self._caller.word_address(block, position)}")
        return block


def shown_by(node: object) -> Buffer | None:
    """The buffer whose memory a `View` or a `Room` names anew."""
    return node.param if isinstance(node, loops.View) else node.tensor if isinstance(node, loops.Room) else None


def captured(
    body: Body, pitches: Callable[[Buffer], tuple[Dim, ...]], bound: Collection[Scalar]
) -> tuple[list[Local], list[Buffer]]:
    """What the body uses but does not make."""
    nodes = list(loops.walk(*body))
    made: set[object] = {*bound, *loops.set_within(*body), *[x.number for x in nodes if isinstance(x, loops.Tasks)]}
    made |= {node.buffer for node in nodes if isinstance(node, loops.Allocate | loops.View | loops.Room)}
    made |= {size for node in nodes if isinstance(node, loops.Room) for size in node.buffer.shape[1:]}
    used = [node.buffer if isinstance(node, ACCESSES | loops.Allocate) else shown_by(node) for node in nodes]
    buffers = dict.fromkeys(filter(None, used))
    sizes = [size for buffer in buffers for size in (*buffer.shape, *pitches(buffer)) if isinstance(size, Scalar)]
    scalars = dict.fromkeys(node for node in [*nodes, *loops.walk(*sizes)] if isinstance(node, Local))
    return [each for each in scalars if each not in made], [each for each in buffers if each not in made]


def mirrored_task(out: FunctionText, turn: str, count: str) -> str:
    """On odd turns each half of the tasks is reversed, since the pool's threads start from both ends."""
    half = out.value(f"lshr i64 {count}, 1")
    is_low, high_sum = out.value(f"icmp ult i64 %task, {half}"), out.value(f"add i64 {half}, {count}")
    ends = out.value(f"select i1 {is_low}, i64 {half}, i64 {high_sum}")
    mirrored = out.value(f"sub i64 {ends}, {out.value('add i64 %task, 1')}")
    return out.value(f"select i1 {out.value(f'trunc i64 {turn} to i1')}, i64 {mirrored}, i64 %task")
