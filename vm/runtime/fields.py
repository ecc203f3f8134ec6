"""The words of a context and of a layout's row, and the limits, which Python and native code must agree on."""

from __future__ import annotations

import mmap
import signal
import time
from enum import IntEnum

from ...ir.limits import MAX_SCRATCH_BYTES
from ...kernels.abi import MAX_FAULT_VALUES
from .threads import MAX_THREADS

NOTHING = 1  # an immediate, for a field that holds no object
SMALL_BYTES = 512  # up to this there is a size class for each number of words
MEDIUM_BYTES, MEDIUM_STEP = 1 << 14, 128  # and up to this one for each step
SIZE_CLASSES = SMALL_BYTES // 8 + (MEDIUM_BYTES - SMALL_BYTES) // MEDIUM_STEP
CHUNK_BYTES = 1 << 20
LARGE_PREFIX = 32
MOST_SPARE_BYTES, SPARE_SHARE = 256 << 20, 16  # and at most that part of the memory
# A context lies at the bottom of its stack.
STACK_BYTES = 1 << 30
CONTEXT_BYTES = 16 << 20  # the fields, with room for as many arguments as a program can have
STACK_MARGIN = 16 << 20  # for the frames between two checks, the C library and signal handlers
STACK_SLACK = 4096  # above its top
IDLE_STACK_BYTES, IDLE_HEAP_BYTES = 20 << 20, 64 << 20  # the most that an idle context keeps
LOG_CAPACITY = 1 << 16  # marks of the profiler
MAX_WEIGHTS, WEIGHT_WORDS = 128, 8  # of the products that wait for a batch
MAX_LEVELS, LEVEL_WORDS = 4096, 4
_IDLE_TICKS = 40  # starting a thread takes as long as many a call, so the ticker waits for the next one
_JUMP_BUFFER_WORDS = 128  # more than any C library's `jmp_buf`

LIMITS = {  # for the `.ll` files
    "SMALL_BYTES": SMALL_BYTES,
    "LEAST_SPARE_BYTES": 1 << 16,
    "SPARE_BLOCKS": 64,
    "HUGE_PAGE_BYTES": 2 << 20,
    "USE_HUGE_PAGES": getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL),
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


class Field(IntEnum):
    """The words of a context."""

    STACK_LIMIT = 0
    NEXT_BYTE = 1
    CHUNK_END = 2
    LAYOUTS = 3  # the address of a word with the address of the running program's `Row`s, to which Python may add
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
    CALLER = 18  # the innermost of a chain on the stack: (the next, repeats << 32 | the site of a call that waits)
    WANTED_BYTES = 19  # by the allocation that could not be made
    COPIED_BYTES = 20  # of tensors that could not be updated or read where they were, since the profiler last looked
    COLLECTOR = 21  # the function that frees cycles of references, once the call has written to one that can be in any
    COLLECTION_BYTES = 22  # the heap's size from which that runs
    SUSPECTS = 23  # a table of those references, in three words
    RUN_WAITING = 26  # the function that runs the kernels which wait for a batch, once the call has had any
    LEVELS_IN_USE = 27  # by those. 0 if none waits
    WEIGHTS_IN_USE = 28
    IS_RUNNING_WAITING = 29
    HEAP_BEFORE_WAITING = 30
    WAITING_ROOM = 31  # bytes that their small results may still take
    EAGER_PRODUCTS = 32  # how many more run at once, since batches have not paid
    MISSES = 33  # how often in a row they have not
    BATCH_LOG = 34  # the profiler's table of a `BatchRow` for each site, or 0
    FREE_LISTS = 35  # by size class
    FAULT_VALUES = FREE_LISTS + SIZE_CLASSES + 1
    HOST_REGISTERS = FAULT_VALUES + MAX_FAULT_VALUES
    GUEST_REGISTERS = HOST_REGISTERS + _JUMP_BUFFER_WORDS
    WEIGHTS = GUEST_REGISTERS + _JUMP_BUFFER_WORDS
    LEVELS = WEIGHTS + WEIGHT_WORDS * MAX_WEIGHTS
    ARGUMENTS = LEVELS + LEVEL_WORDS * (MAX_LEVELS + 1)  # those that a call does not pass in registers


class Status(IntEnum):
    """Why native code came back. From 0 up, the status is the number of one of the program's messages."""

    FINISHED = -1
    PAUSED = -2
    OUT_OF_MEMORY = -3
    OUT_OF_STACK = -4
    WAITING = -5  # for the answer to the request that is in ARGUMENTS
    POLLED = -6  # by a kernel, whose use of the stack the margin covers
    WANTS_MEMORY = -7


class BatchRow(IntEnum):
    """What the profiler learns of one site."""

    BATCHES = 0
    ROWS = 1
    MOST_ROWS = 2
    NEEDS = 3  # how often the waiting kernels had to run, since it needed a value
    LIMITS = 4  # or since too much was waiting


class Row(IntEnum):
    """The words that describe a layout."""

    BYTES = 0
    COUNTED = 1  # how many fields are objects. They come first
    BOUND = 2  # whether such an object means something only within its call. For tensors, a bit for each dtype


ROW_BYTES = 8 * len(Row)
