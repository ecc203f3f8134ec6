"""The native context of one call: its stack, its heap, and the way in and out.

A call shares no mortal object with any other, so counts need no atomics. A fault jumps straight back to Python and
the whole heap is then emptied, so compiled code has no clean-up paths, and cycles of references cannot outlast a call.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import re
import resource
import signal
import time
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cache, partial
from pathlib import Path
from string import Template
from typing import Any

from ...base import memory
from ...base.forks import new_lock
from ...ir.limits import MAX_SCRATCH_BYTES
from ...kernels import jit
from ...kernels.abi import MAX_FAULT_VALUES, VIEW_MARK, TensorWord
from ...kernels.llvm import Unit
from .threads import MAX_THREADS, thread_count
from .ticker import Ticker

SMALL_BYTES = 512  # the largest size class
LOG_CAPACITY = 1 << 16  # marks of the profiler
_CHUNK_BYTES = 1 << 20
_IDLE_TICKS = 40  # starting a thread takes as long as many a call, so the ticker waits for the next one
_LIMITS = {
    "SMALL_BYTES": SMALL_BYTES,
    "CHUNK_BYTES": _CHUNK_BYTES,
    "VIEW_MARK": VIEW_MARK,
    "LARGE_PREFIX": 32,
    "LEAST_SPARE_BYTES": 1 << 16,
    "SPARE_BYTES": min(256 << 20, memory.capacity() // 16),
    "SPARE_BLOCKS": 64,
    "PAGE_BYTES": mmap.PAGESIZE,
    "HUGE_PAGE_BYTES": 2 << 20,
    "USE_HUGE_PAGES": getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL),
    "DISCARD_PAGES": mmap.MADV_DONTNEED,
    "WORKER_STACK_BYTES": MAX_SCRATCH_BYTES + (1 << 20),
    "LOG_CAPACITY": LOG_CAPACITY,
    "MONOTONIC_CLOCK": time.CLOCK_MONOTONIC,
    "WALL_CLOCK": time.CLOCK_REALTIME,
    "TICK_NANOSECONDS": 50_000_000,
    "IDLE_TICKS": _IDLE_TICKS,
    "LAST_TICK": _IDLE_TICKS + 1,
    "MAX_THREADS": MAX_THREADS,
    "SET_SIGNAL_MASK": int(signal.SIG_SETMASK),
    "ASK_FOR_PAUSE": -1,  # as a stack limit, like the next
    "ABANDON_TASKS": -2,
    "IDLE_LOOKS": 500,  # each is a system call, so a few hundred microseconds in all
}
_STACK_BYTES = 1 << 30
# What an idle context keeps of its stack, and as much of its heap. One may keep a lot, and the others a little.
_LARGE_RESERVE_BYTES, _SMALL_RESERVE_BYTES = 20 << 20, 1 << 20
_OWN_BYTES = 16 << 20  # the fields, with room for as many arguments as a program can have
_STACK_MARGIN = 16 << 20  # for the frames between two checks, the C library and signal handlers
_JUMP_BUFFER_WORDS = 128  # more than any C library's `jmp_buf`

# The process's memory as 64-bit words: `WORDS[address // 8 - 1]` is the word at `address`.
WORDS = memoryview((ctypes.c_char * (1 << 62)).from_address(8)).cast("B").cast("Q")


class Field(IntEnum):
    """The words of a context."""

    STACK_LIMIT = 0
    NEXT_BYTE = 1
    CHUNK_END = 2
    LAYOUTS = 3  # of the running program: (bytes, counted fields, code) for each
    BLAME = 4  # 1 + a site, or 0
    STACK_TOP = 5
    STACK_POINTER = 6
    STATUS = 7
    SITE = 8
    FIRST_CHUNK = 9
    CHUNK_LINK = 10  # the address that holds the address of the next chunk
    CARVED_BYTES = 11
    ALLOWANCE = 12  # bytes that the heap may take before it must ask for more
    LARGE_RING = 13  # and the word after it
    LARGE_BYTES = 15
    LARGE_PEAK = 16  # since the profiler last looked
    LARGE_RECORD = 17  # the peak of all calls
    CALLER = 18  # the innermost of a chain on the stack: (the next, the site of a call that waits)
    FREE_LISTS = 19  # by size in words
    FAULT_VALUES = FREE_LISTS + SMALL_BYTES // 8 + 1
    HOST_REGISTERS = FAULT_VALUES + MAX_FAULT_VALUES
    GUEST_REGISTERS = HOST_REGISTERS + _JUMP_BUFFER_WORDS
    ARGUMENTS = GUEST_REGISTERS + _JUMP_BUFFER_WORDS  # those that a call does not pass in registers


class Status(IntEnum):
    """Why native code came back. From 0 up, the status is the number of one of the program's messages."""

    FINISHED = -1
    PAUSED = -2
    OUT_OF_MEMORY = -3
    OUT_OF_STACK = -4
    WAITING = -5  # for the answer to the request that is in ARGUMENTS
    POLLED = -6  # by a kernel, whose use of the stack the margin covers
    WANTS_MEMORY = -7  # as many bytes as the first of FAULT_VALUES says


# Every call needs these, and an enum's members are slow to look up.
_STATUS, _BLAME, _LAYOUTS, _CALLER = map(int, (Field.STATUS, Field.BLAME, Field.LAYOUTS, Field.CALLER))
FINISHED = int(Status.FINISHED)
_RESUMABLE = int(Status.PAUSED), int(Status.WAITING), int(Status.POLLED), int(Status.WANTS_MEMORY)


def template(name: str) -> str:
    constants = {field.name: 8 * field for field in Field} | {status.name: int(status) for status in Status}
    constants |= {f"TENSOR_{word.name}": 8 * word for word in TensorWord}
    return Template(Path(__file__).with_name(name).read_text("utf-8")).substitute(constants | _LIMITS)


class Runtime:
    """The run-time library, compiled once for the process."""

    def __init__(self) -> None:
        workers = thread_count() - 1
        text = "".join(map(template, ["runtime.ll", "spare_blocks.ll", "pool.ll", "ticker.ll"]))
        fast_paths = template("fast_paths.ll")
        public = re.findall(r"^define (?!internal)(.*@(\w+)\(.*\).*) #0 \{", text, re.MULTILINE)
        self._library = jit.load(Unit(text + fast_paths), [name for _, name in public])
        self.symbols = {name: self._library[name] for _, name in public}
        self.header = "".join(f"declare {signature} nounwind\n" for signature, _ in public) + fast_paths
        self.enter, self.resume = self._function("enter", 3), self._function("resume", 1)
        self.detach, self.free_block = self._function("detach", 2), self._function("free_block", 1)
        self.release, self.empty_heap = self._function("release_from_host", 2), self._function("empty_heap", 2)
        self.small_bytes_in_use = self._function("small_bytes_in_use", 1)
        self.abandon_job = self._function("abandon_job", 1)
        jit.keep_loaded(self._library)
        reset_pool = partial(self._function("reset_pool", 1), workers)
        reset_pool()
        os.register_at_fork(before=self._function("retire_workers", 0), after_in_child=reset_pool)
        self.ticker = Ticker(self.symbols)

    def _function(self, name: str, arity: int) -> Any:
        return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * arity)(self.symbols[name])


_first_use = new_lock()
_cached_runtime = cache(Runtime)


def runtime() -> Runtime:
    with _first_use:
        return _cached_runtime()


class Context:
    def __init__(self) -> None:
        self.runtime = runtime()
        address_space = resource.getrlimit(resource.RLIMIT_AS)[0]
        size = _STACK_BYTES if address_space == resource.RLIM_INFINITY else _STACK_BYTES // 4
        try:
            self._stack = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        except OSError:
            raise MemoryError from None
        self.words = memoryview(self._stack).cast("q")[: Field.ARGUMENTS]  # below the stack
        self.address = bottom = ctypes.addressof(ctypes.c_char.from_buffer(self._stack))
        self._end, self._floor = bottom + size, bottom + _OWN_BYTES + _STACK_MARGIN
        # The limit goes down in steps, and so tells how much of the stack may be in memory.
        self._limit = self.words[Field.STACK_LIMIT] = self._end - _SMALL_RESERVE_BYTES
        self.words[Field.STACK_TOP] = bottom + size - 4096
        self.words[Field.LARGE_RING] = self.words[Field.LARGE_RING + 1] = self.address + 8 * Field.LARGE_RING
        self.words[Field.ALLOWANCE] = memory.STEP
        self._granted_heap, self._has_grants = 0, False
        self.clear()
        _all_contexts.append(self)

    def __enter__(self) -> Context:
        self._watched_before = self.runtime.ticker.watch(self.address)
        return self

    def __exit__(self, *exception: object) -> None:
        self.runtime.ticker.restore(self._watched_before)
        self.clear()
        if idle_contexts and self._keeps_a_lot() and any(map(Context._keeps_a_lot, idle_contexts)):
            self.clear(_SMALL_RESERVE_BYTES)
        idle_contexts.append(self)

    def run(self, function: int, frame: int, answer: Callable[[], None] | None = None, layouts: int = 0) -> int:
        """Call `void function(context, frame)` without the GIL, and give its status."""
        words = self.words
        words[_LAYOUTS] = layouts
        try:
            self.runtime.enter(self.address, function, frame)
            while (status := words[_STATUS]) in _RESUMABLE:  # Python handles its signals here
                if status == Status.WAITING and answer:
                    answer()
                if status == Status.WANTS_MEMORY:
                    if not self._extend_heap(words[Field.FAULT_VALUES] - words[Field.ALLOWANCE]):
                        return Status.OUT_OF_MEMORY
                elif status != Status.POLLED and not self._extend_stack(words[Field.STACK_POINTER]):
                    return Status.OUT_OF_STACK
                words[Field.STACK_LIMIT] = self._limit
                self.runtime.resume(self.address)
        except BaseException:
            self.runtime.abandon_job(self.address)
            raise
        return status

    def _extend_heap(self, lacking: int) -> bool:
        if is_granted := self._ask_for(size := max(lacking, memory.STEP)):
            self._granted_heap += size
            self.words[Field.ALLOWANCE] += size
        return is_granted

    def _extend_stack(self, pointer: int) -> bool:
        while pointer < self._limit:
            kept = self._end - _LARGE_RESERVE_BYTES
            lower = kept if self._limit > kept else max(self._limit - memory.STEP, self._floor)
            if pointer < self._floor or (self._limit - lower >= memory.STEP and not self._ask_for(self._limit - lower)):
                return False
            self._limit = lower
        return True

    def _ask_for(self, size: int) -> bool:
        self._has_grants = True
        return memory.grants.ask(self, size)

    def give_back_grants(self) -> None:
        """When what they were for has left the heap."""
        if self._has_grants:
            memory.grants.give_back(self)
            self.words[Field.ALLOWANCE] -= self._granted_heap
            self._granted_heap, self._has_grants = 0, False

    def waiting_calls(self) -> Iterator[int]:
        """Their sites, innermost first, after the code has left or paused."""
        link = self.words[_CALLER]
        while link:
            yield WORDS[link >> 3]
            link = WORDS[(link >> 3) - 1]

    def holds_objects(self) -> bool:
        has_large = self.words[Field.LARGE_RING] != self.address + 8 * Field.LARGE_RING
        return has_large or self.runtime.small_bytes_in_use(self.address) != 0

    def clear(self, reserve: int = _LARGE_RESERVE_BYTES) -> None:
        self.runtime.empty_heap(self.address, reserve // _CHUNK_BYTES)
        self.words[_BLAME] = self.words[_CALLER] = 0
        self.give_back_grants()
        if self._limit < self._end - reserve:
            self._stack.madvise(mmap.MADV_DONTNEED, _OWN_BYTES, len(self._stack) - reserve - _OWN_BYTES)
            self._limit = self.words[Field.STACK_LIMIT] = self._end - reserve

    def _keeps_a_lot(self) -> bool:
        return max(self._end - self._limit, memory.STEP - self.words[Field.ALLOWANCE]) > _SMALL_RESERVE_BYTES


idle_contexts: list[Context] = []
_all_contexts: list[Context] = []  # the ticker may write to one that an interrupt has kept from becoming idle


def borrowed_context() -> Context:
    """A context with an empty heap, for this thread alone until the `with` statement ends."""
    try:
        return idle_contexts.pop()
    except IndexError:
        return Context()
