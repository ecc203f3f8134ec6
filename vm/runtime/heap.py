"""The slow paths of a call's heap, as native functions. `fast_paths.ll` has the others."""

from __future__ import annotations

import mmap

from ...kernels.abi import Holding, TensorWord
from .dialect import (
    RARE,
    Int32,
    Linkage,
    Pointer,
    Storage,
    call_at,
    half,
    inlined,
    linked,
    native,
    public,
    word,
)
from .fields import (
    CHUNK_BYTES,
    LARGE_PREFIX,
    MEDIUM_BYTES,
    MEDIUM_STEP,
    MOST_SPARE_BYTES,
    NOTHING,
    ROW_BYTES,
    SIZE_CLASSES,
    SMALL_BYTES,
    STACK_SLACK,
    Field,
    Row,
    Status,
)
from .outside import (
    block_size,
    count_down,
    deallocate,
    free,
    free_block,
    getpagesize,
    leave,
    madvise,
    memset,
    pause,
    release,
    take_block,
)

KEPT = -(1 << 31)  # the count of an object that outlives calls is this, plus its references from others of its kind
KEPT_SHARED = 1 << 30  # a bit of such a count: more than one object has referred to it
KEPT_REFERENCES = KEPT_SHARED - 1

# A large object follows the words of a ring, by which a call that fails still frees it.
NEXT_BLOCK, PREVIOUS_BLOCK, BLOCK_BYTES = range(3)

_countdown, _kept_bytes = Storage(1), Storage(1)


@public
def fail_allocation(number: int) -> int:
    """For tests: refuse that request for memory from now, counting from 1. Gives what was left of the last number."""
    left, word[_countdown] = word[_countdown], number
    return left


@public
def is_refused() -> int:
    if not word[_countdown]:
        return False
    word[_countdown] -= 1
    return not word[_countdown]


@public
def add_kept_bytes(size: int) -> int:
    """Gives the size of all kept objects."""
    word[_kept_bytes] += size
    return word[_kept_bytes]


@native
def _obtain(context: int, size: int, spare_budget: int) -> int:
    """malloc, within what the host allows: the system promises more memory than it has, and then kills the process."""
    word[context, Field.WANTED_BYTES] = size
    if size > word[context, Field.ALLOWANCE] or is_refused():
        return 0
    if block := take_block(size, spare_budget):
        word[context, Field.ALLOWANCE] -= size
    return block


@native
def _carve_from_next_chunk(context: int, size: int) -> int:
    """Small objects are carved from a list of chunks, each of which starts with the address of the next."""
    link = word[context, Field.CHUNK_LINK]
    if not (chunk := word[link]):
        if not (chunk := _obtain(context, CHUNK_BYTES, MOST_SPARE_BYTES)):
            return 0
        word[chunk], word[link] = 0, chunk
    word[context, Field.CHUNK_LINK] = chunk
    word[context, Field.CARVED_BYTES] += CHUNK_BYTES - 8 - _uncarved_bytes(context)
    word[context, Field.NEXT_BYTE], word[context, Field.CHUNK_END] = chunk + 8 + size, chunk + CHUNK_BYTES
    return chunk + 8


@inlined
def _uncarved_bytes(context: int) -> int:
    return word[context, Field.CHUNK_END] - word[context, Field.NEXT_BYTE]


@native
def _allocate_large(context: int, size: int) -> int:
    """The blocks in use and the spare ones together stay within 1.5 times the most that was ever in use."""
    size = block_size(size + LARGE_PREFIX)
    in_use = word[context, Field.LARGE_BYTES] + size
    most = max(in_use, word[context, Field.LARGE_RECORD])
    if not (block := _obtain(context, size, most + most // 2 - in_use)):
        return 0
    ring = context + 8 * Field.LARGE_RING
    word[block, NEXT_BLOCK], word[block, PREVIOUS_BLOCK], word[block, BLOCK_BYTES] = word[ring], ring, size
    word[word[ring], PREVIOUS_BLOCK] = block
    word[ring] = block
    word[context, Field.LARGE_BYTES], word[context, Field.LARGE_RECORD] = in_use, most
    word[context, Field.LARGE_PEAK] = max(in_use, word[context, Field.LARGE_PEAK])
    return block + LARGE_PREFIX


@inlined
def _class_of(size: int) -> int:
    return size // 8 if size <= SMALL_BYTES else (size - SMALL_BYTES - 1) // MEDIUM_STEP + SMALL_BYTES // 8 + 1


@inlined
def _size_of_class(number: int) -> int:
    return 8 * number if number <= SMALL_BYTES // 8 else SMALL_BYTES + (number - SMALL_BYTES // 8) * MEDIUM_STEP


@public
def try_to_allocate(context: Pointer, size: int) -> Pointer:
    """Gives 0 if memory is lacking, or the host's leave to take it."""
    if size > MEDIUM_BYTES:
        return _allocate_large(context, size)
    if cell := word[context, Field.FREE_LISTS + _class_of(size)]:
        word[context, Field.FREE_LISTS + _class_of(size)] = word[cell]
        return cell
    size = _size_of_class(_class_of(size))
    if size > _uncarved_bytes(context):
        return _carve_from_next_chunk(context, size)
    word[context, Field.NEXT_BYTE] += size
    return word[context, Field.NEXT_BYTE] - size


@inlined
def heap_bytes(context: int) -> int:
    return word[context, Field.CARVED_BYTES] + word[context, Field.LARGE_BYTES]


@linked(Linkage(is_public=True, attributes="noinline cold", convention=RARE))
def allocate_slowly(context: Pointer, site: Int32, size: int) -> Pointer:
    if word[context, Field.COLLECTOR] and heap_bytes(context) + size > word[context, Field.COLLECTION_BYTES]:
        call_at(word[context, Field.COLLECTOR], context)
    while not (object := try_to_allocate(context, size)):
        if word[context, Field.WANTED_BYTES] <= word[context, Field.ALLOWANCE]:
            leave(context, site, Status.OUT_OF_MEMORY)
        pause(context, site, Status.WANTS_MEMORY)
    return object


@public
def detach(context: Pointer, object: Pointer) -> Pointer:
    """Take a large object out of the heap. Whoever gets the block frees it."""
    block = object - LARGE_PREFIX
    word[word[block, PREVIOUS_BLOCK], NEXT_BLOCK] = word[block, NEXT_BLOCK]
    word[word[block, NEXT_BLOCK], PREVIOUS_BLOCK] = word[block, PREVIOUS_BLOCK]
    word[context, Field.ALLOWANCE] += word[block, BLOCK_BYTES]
    word[context, Field.LARGE_BYTES] -= word[block, BLOCK_BYTES]
    return block


@public
def free_slowly(context: Pointer, object: Pointer, size: int) -> None:
    if size > MEDIUM_BYTES:
        free_block(detach(context, object))
    else:
        word[object] = word[context, Field.FREE_LISTS + _class_of(size)]
        word[context, Field.FREE_LISTS + _class_of(size)] = object


@inlined
def row_of(layouts: int, object: int) -> int:
    return word[layouts] + ROW_BYTES * half[object, 1]


@inlined
def is_tensor(object: int) -> int:
    """A load of the whole header would wait for the last store of its count."""
    return half[object, 1] == 0


@inlined
def bytes_of(layouts: int, object: int) -> int:
    return word[object, TensorWord.BYTES] if is_tensor(object) else word[row_of(layouts, object), Row.BYTES]


@inlined
def count_of_links(layouts: int, object: int) -> int:
    """How many of its words, from the one after the header, refer to other objects."""
    if is_tensor(object):
        return word[object, TensorWord.HOLDING] >= Holding.VIEW
    return word[row_of(layouts, object), Row.COUNTED]


@inlined
def _is_last_reference(context: int, object: int) -> int:
    if context:
        return count_down(object)
    if object & 1 or half[object] & KEPT_REFERENCES == KEPT_REFERENCES:  # a count that is full stays so
        return False
    half[object] -= 1
    return half[object] & KEPT_REFERENCES == 0


@inlined
def _free(context: int, object: int, size: int) -> None:
    if context:
        deallocate(context, object, size)
    else:
        add_kept_bytes(-size)
        if size > MEDIUM_BYTES:
            free_block(object - LARGE_PREFIX)
        else:
            free(object)


@inlined
def _destroy(context: int, layouts: int, object: int) -> None:
    """Free an object and all that dies with it, in constant space. Without a context they are kept objects.

    One that still has fields to release waits in a chain: its first field links the chain, and its count is its next.
    """
    waiting, index = 0, 1
    while True:
        links = count_of_links(layouts, object)
        field = word[object, index] if links else NOTHING
        if index < links:
            word[object, 1], half[object], waiting = waiting, index + 1, object
        else:
            _free(context, object, bytes_of(layouts, object))
        if _is_last_reference(context, field):
            object, index = field, 1
        elif waiting:
            object, index, waiting = waiting, half[waiting], word[waiting, 1]
        else:
            return


@linked(Linkage(is_public=True, attributes="noinline", convention=RARE))
def destroy(context: Pointer, object: Pointer) -> None:
    if context:
        _destroy(context, word[context, Field.LAYOUTS], object)


@public
def release_object(context: Pointer, object: int) -> None:
    release(context, object)


@public
def release_kept(layouts: int, object: int) -> None:
    """Only one thread at a time may change the counts of kept objects."""
    if _is_last_reference(0, object):
        _destroy(0, layouts, object)


@public
def bytes_in_use(context: Pointer) -> int:
    total = heap_bytes(context) - _uncarved_bytes(context)
    for number in range(1, SIZE_CLASSES + 1):
        cell = context + 8 * (Field.FREE_LISTS + number)
        while cell := word[cell]:
            total -= _size_of_class(number)
    return total


@public
def open_context(context: Pointer, size: int) -> None:
    """In so many bytes of zeros. The host sets its limits."""
    word[context, Field.STACK_TOP] = context + size - STACK_SLACK
    word[context, Field.LARGE_RING] = word[context, Field.LARGE_RING + 1] = context + 8 * Field.LARGE_RING
    empty_heap(context, 0)


@public
def empty_heap(context: Pointer, kept_chunks: int) -> None:
    """Whatever it holds. Up to `kept_chunks` stay, which spares the next call their page faults."""
    memset(context + 8 * Field.FREE_LISTS, 0, 8 * (SIZE_CLASSES + 1))
    word[context, Field.NEXT_BYTE] = word[context, Field.CHUNK_END] = word[context, Field.CARVED_BYTES] = 0
    word[context, Field.BLAME] = word[context, Field.CALLER] = word[context, Field.COPIED_BYTES] = 0
    link = word[context, Field.CHUNK_LINK] = context + 8 * Field.FIRST_CHUNK
    while word[context, Field.LARGE_RING] != context + 8 * Field.LARGE_RING:
        free_block(detach(context, word[context, Field.LARGE_RING] + LARGE_PREFIX))
    if word[context, Field.COLLECTOR]:
        free(word[context, Field.SUSPECTS])
    memset(context + 8 * Field.COLLECTOR, 0, 8 * (Field.FREE_LISTS - Field.COLLECTOR))
    while word[link] and kept_chunks:
        link, kept_chunks = word[link], kept_chunks - 1
    while chunk := word[link]:
        word[link] = word[chunk]
        page = getpagesize()
        madvise(chunk + page & -page, CHUNK_BYTES - page, mmap.MADV_DONTNEED)  # or each thread's arena would keep them
        free(chunk)
        word[context, Field.ALLOWANCE] += CHUNK_BYTES
