"""The native context of one call: its stack, its heap, and the way in and out.

A call shares no counted object with any other, so counts need no atomics. A fault jumps straight back to Python and
the whole heap is then emptied, so compiled code has no clean-up paths.
"""

from __future__ import annotations

import ctypes
import mmap
import resource
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from itertools import repeat
from typing import Any

from ...base import memory
from ..runtime.fields import (
    CHUNK_BYTES,
    CONTEXT_BYTES,
    IDLE_HEAP_BYTES,
    IDLE_STACK_BYTES,
    STACK_BYTES,
    STACK_MARGIN,
    Field,
    Status,
)
from ..runtime.library import runtime
from ..runtime.words import word_at
from .bridge import bridge

_SMALL_RESERVE_BYTES = 1 << 20  # one idle context may keep a lot of its stack and its heap, and the others this
_IDLE_CHUNKS = min(IDLE_HEAP_BYTES, memory.STEP) // CHUNK_BYTES

FINISHED = int(Status.FINISHED)  # every call needs it, and an enum's members are slow to look up
_RESUMABLE = Status.PAUSED, Status.WAITING, Status.POLLED, Status.WANTS_MEMORY


class Context:
    def __init__(self) -> None:
        self.runtime, self.bridge = runtime(), bridge()
        address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
        size = STACK_BYTES if address_space == resource.RLIM_INFINITY else STACK_BYTES // 4
        try:
            self._stack = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        except OSError:
            raise MemoryError from None
        self.words = memoryview(self._stack).cast("q")[: Field.ARGUMENTS]  # below the stack
        self.address = bottom = ctypes.addressof(ctypes.c_char.from_buffer(self._stack))
        self.frame = bottom + 8 * Field.ARGUMENTS  # the result of a call, and then its arguments
        self._end, self._floor = bottom + size, bottom + CONTEXT_BYTES + STACK_MARGIN
        # The limit goes down in steps, and so tells how much of the stack may be in memory.
        self._limit = self.words[Field.STACK_LIMIT] = self._end - _SMALL_RESERVE_BYTES
        self.bridge.set_up(bottom, size)
        self.words[Field.ALLOWANCE] = memory.STEP
        self._granted_heap = 0
        self._has_grown = False  # beyond the reserve, since it was cleared
        _all_contexts.append(self)

    def hand_back(self) -> None:
        """Only shrinking allocates, so this works when Python has no memory left."""
        try:
            self.bridge.clear(self.address, _IDLE_CHUNKS)  # not by `clear`, on whose entry an interrupt could come
            if self._has_grown:
                self._shrink(IDLE_STACK_BYTES)
            if idle_contexts and self._keeps_a_lot() and any(map(Context._keeps_a_lot, idle_contexts.copy())):
                self.clear_down_to(_SMALL_RESERVE_BYTES)
        except MemoryError:
            pass  # it shrinks after its next call
        finally:
            idle_contexts.append(self)

    def run(self, function: int, layouts: int, answer: Callable[[Any], None] | None = None, asker: Any = None) -> int:
        """Call `void function(context, frame)` without the GIL, and give its status. `answer` serves requests."""
        try:
            status = self.bridge.proceed(self.address, layouts, function)
            while status != FINISHED and status in _RESUMABLE:  # Python handles its signals here
                if status == Status.WAITING and answer:
                    answer(asker)
                if status == Status.WANTS_MEMORY:
                    if not self._extend_heap():
                        return Status.OUT_OF_MEMORY
                elif status != Status.POLLED and not self._extend_stack(self.words[Field.STACK_POINTER]):
                    return Status.OUT_OF_STACK
                self.words[Field.STACK_LIMIT] = self._limit
                status = self.bridge.proceed(self.address, layouts, 0)
        except BaseException:
            self.bridge.abandon(self.address)
            raise
        return status

    def make_room(self) -> None:
        """For an allocation that failed outside of compiled code."""
        if self.words[Field.WANTED_BYTES] <= self.words[Field.ALLOWANCE] or not self._extend_heap():
            raise MemoryError

    def _extend_heap(self) -> bool:
        allowance = self.words[Field.ALLOWANCE]
        size = max(self.words[Field.WANTED_BYTES] - allowance, memory.STEP)
        if is_granted := self._ask_for(size):
            # Both or neither: all but the last store can fail for want of memory.
            self.words[Field.ALLOWANCE], self._granted_heap = allowance + size, self._granted_heap + size
        return is_granted

    def _extend_stack(self, pointer: int) -> bool:
        while pointer < self._limit:
            kept = self._end - IDLE_STACK_BYTES
            lower = kept if self._limit > kept else max(self._limit - memory.STEP, self._floor)
            if pointer < self._floor or (self._limit - lower >= memory.STEP and not self._ask_for(self._limit - lower)):
                return False
            self._limit, self._has_grown = lower, self._has_grown or lower < kept
        return True

    def _ask_for(self, size: int) -> bool:
        self._has_grown = True
        return memory.grants.ask(self, size)

    def waiting_calls(self) -> Iterator[int]:
        """Their sites, innermost first, after a fault or during a request."""
        is_mended = self.words[Field.STATUS] >= 0 or self.words[Field.STATUS] == Status.WAITING
        link = self.words[Field.CALLER] if is_mended else 0
        while link:
            repeats, site = divmod(word_at(link + 8), 1 << 32)
            yield from repeat(site, 1 + repeats)
            link = word_at(link)

    def holds_objects(self) -> bool:
        return self.runtime.bytes_in_use(self.address) != 0

    def clear(self) -> None:
        self.bridge.clear(self.address, _IDLE_CHUNKS)
        if self._has_grown:
            self._shrink(IDLE_STACK_BYTES)

    def clear_down_to(self, reserve: int) -> None:
        """Keep so many bytes of the heap, and of the stack."""
        self.bridge.clear(self.address, reserve // CHUNK_BYTES)
        self._shrink(reserve)

    def _shrink(self, reserve: int) -> None:
        memory.grants.give_back(self)
        self.words[Field.ALLOWANCE] -= self._granted_heap
        self._granted_heap = 0
        if self._limit < self._end - reserve:
            with suppress(OSError):  # as for memory that is locked
                self._stack.madvise(memory.GIVE_BACK, CONTEXT_BYTES, len(self._stack) - reserve - CONTEXT_BYTES)
            self._limit = self.words[Field.STACK_LIMIT] = self._end - reserve
        self._has_grown = False

    def _keeps_a_lot(self) -> bool:
        return max(self._end - self._limit, memory.STEP - self.words[Field.ALLOWANCE]) > _SMALL_RESERVE_BYTES


idle_contexts: deque[Context] = deque()  # a list would allocate to take one back
_all_contexts: list[Context] = []  # the ticker may write to one that an interrupt has kept from becoming idle


def take_context() -> Context:
    """One with an empty heap, for this thread alone. The next statement must be a `try` that hands it back."""
    try:
        return idle_contexts.pop()
    except IndexError:
        return Context()


@contextmanager
def borrowed_context() -> Generator[Context]:
    context = take_context()
    try:
        yield context
    finally:
        context.hand_back()
