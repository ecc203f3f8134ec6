"""What a compiled kernel expects of the machine that calls it.

A kernel takes the machine's context, the number of its first operator among the program's sites, and its operands.
It borrows the operands and returns a struct of new results. A scalar is passed as itself, and any other tensor as
the address of its header. On a fault it calls `@fail`, which does not return. The machine defines:

    i64 @new_tensor(ptr context, i32 site, i64 elements, i64 element_bytes, i64 rank, i64 dtype)
    i64 @new_view(ptr context, i32 site, i64 tensor, i64 rank), a header for the same data
    void @retain(i64 object)
    void @release(ptr context, i64 object)
    i1 @poll_host(ptr context), true if the running task is to be abandoned
    ptr @fault_values(ptr context)
    void @fail(ptr context, i32 site, i32 message)
    void @run_tasks(ptr context, ptr function, ptr captures, i64 count)

The last calls `void function(ptr context, ptr captures, i64 task)`, with a context that serves only for polls.
"""

from __future__ import annotations

from enum import IntEnum

MAX_FAULT_VALUES = 256
VIEW_MARK = 2


class TensorWord(IntEnum):
    """The 64-bit words of a tensor's header. Word 0 is the header of every object."""

    DATA = 1
    BYTES = 2  # of the allocation that holds the header and the data, plus VIEW_MARK if the data is elsewhere
    DTYPE = 3  # a position in DTYPES
    RANK = 4
    DIMS = 5
