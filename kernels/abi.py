"""What a compiled kernel expects of the machine that calls it.

A kernel takes the machine's context, the number of its first operator among the program's sites, and its operands.
It borrows the operands and returns a struct of new results. A scalar is passed as itself, and any other tensor as
the address of its header. On a fault it calls `@fail`, which does not return. The machine defines:

    i64 @new_tensor, @new_view, @reused_tensor, @updated_tensor and @extended_tensor, in `vm/runtime/tensors.py`
    i64 @compact(ptr context, i32 site, i64 tensor, i64 axes)
    void @drop_compact(ptr context, i64 compact, i64 tensor)
    i64 @room_of(i64 tensor)
    void @retain(i64 object)
    void @release(ptr context, i64 object)
    i1 @poll_host(ptr context), true if the running task is to be abandoned
    ptr @fault_values(ptr context)
    void @fail(ptr context, i32 site, i32 message)
    void @run_tasks(ptr context, ptr function, ptr captures, i64 count)

The last calls `void function(ptr context, ptr captures, i64 task)`, with a context that serves only for polls.
A kernel that may wait for a batch also uses the functions of `vm/runtime/batches.py` and `vm/runtime/waiting.ll`.
"""

from __future__ import annotations

from enum import IntEnum

MAX_FAULT_VALUES = 256


class TensorWord(IntEnum):
    """The 64-bit words of a tensor's header. Word 0 is the header of every object."""

    OWNER = 1  # of the data, if that is elsewhere
    DATA = 2  # or 0 if there are gaps between the elements, which only a window can have
    BYTES = 3  # of this object
    HOLDING = 4
    GROWTH = 5  # of a window, the axis; of its store, the length that is claimed; else how often it was appended to
    DTYPE = 6  # a position in DTYPES
    RANK = 7
    WAITS = 8  # 0 unless kernels that wait for a batch will read or write its data. See `vm/runtime/batches.py`
    DIMS = 9


class Holding(IntEnum):
    """Where a tensor's data is. The owner of the last two kinds is a tensor, to which they hold a reference."""

    OWN = 0  # after its sizes
    LENT = 1  # in an array of the caller's, which is the owner
    RETURNED = 2  # the same, and as a result it is that very array
    GIVEN_UP = 3  # and the program may even update it in place
    READ_ONLY = 4  # in an array or a constant that not even a user's kernel may write to
    VIEW = 5
    WINDOW = 6  # at the start of a store with the same sizes, but for one axis along which that is longer
