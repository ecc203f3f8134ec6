"""Copy objects out of a call's heap, so that they outlive it.

A kept object never changes, and refers only to kept ones. Calls do not count their references to it, so any number of
them can read it at once. Its count changes only under the host's lock, which in Python is the GIL.
"""

from __future__ import annotations

from ...kernels.abi import Holding, TensorWord
from .containers import CONTAINER_WORDS, CONTENT, LENGTH, enter_value, look_up, push, top
from .dialect import external, half, inlined, native, scratch, word
from .fields import LARGE_PREFIX, MEDIUM_BYTES, MOST_SPARE_BYTES, NOTHING, ROW_BYTES, Row
from .heap import (
    BLOCK_BYTES,
    KEPT,
    KEPT_REFERENCES,
    KEPT_SHARED,
    add_kept_bytes,
    bytes_of,
    count_of_links,
    detach,
    is_refused,
    is_tensor,
    release_kept,
)
from .outside import block_size, free, malloc, memcpy, take_block
from .tensors import data_bytes, describe_tensor, dims_of, tensor_bytes

# The words of a walk, which is the state of one conversion. Its stacks are in memory, so a value may be of any depth.
CONTEXT = 0  # or 0, if nothing may be taken from the heap
LAYOUTS = 1
INNER_FRAMES = 2
KEPT_COPIES = INNER_FRAMES + CONTAINER_WORDS
BINDINGS = KEPT_COPIES + CONTAINER_WORDS
KEEPING_WORDS = BINDINGS + CONTAINER_WORDS

_SOURCE, _COPY, _SLOT = range(3)
_FRAME_BYTES = 24
BOUND, _FREE = 1, 2


# The host defines these two. The second gives 0.
@external
def has_room(size: int) -> int: ...
@external
def lack_of_memory() -> int: ...


@native
def new_frame(stack: int, size: int) -> int:
    if not has_room(size):
        return 0
    frame = push(stack, size)
    return frame if frame else lack_of_memory()


@native
def remember(table: int, key: int, other_key: int, value: int) -> int:
    return enter_value(table, key, other_key, value) or lack_of_memory()


@native
def free_containers(walk: int, end: int) -> None:
    """Those among its words up to `end`."""
    for container in range((end - INNER_FRAMES) // CONTAINER_WORDS):
        if content := word[walk, INNER_FRAMES + CONTAINER_WORDS * container + CONTENT]:
            free(content)


@inlined
def is_kept(object: int) -> int:
    return KEPT < half[object] < 0


@inlined
def is_shared(object: int) -> int:
    return half[object] & KEPT_SHARED != 0 if is_kept(object) else half[object] != 1


@inlined
def layout_number(object: int) -> int:
    return (object & 0xFFFFFFFF) >> 1 if object & 1 else half[object, 1]


@inlined
def retained(kept: int) -> int:
    half[kept] += half[kept] & KEPT_REFERENCES != KEPT_REFERENCES
    return kept


@native
def new_kept(size: int) -> int:
    if not has_room(size):
        return 0
    whole = block_size(size + LARGE_PREFIX) if size > MEDIUM_BYTES else size
    if is_refused() or not (block := take_block(whole, MOST_SPARE_BYTES) if size > MEDIUM_BYTES else malloc(size)):
        return lack_of_memory()
    add_kept_bytes(size)
    if size <= MEDIUM_BYTES:
        return block
    word[block, BLOCK_BYTES] = whole
    return block + LARGE_PREFIX


@native
def taken_from_heap(walk: int, tensor: int) -> int:
    """A large tensor becomes a kept one where it is."""
    detach(word[walk, CONTEXT], tensor)
    add_kept_bytes(word[tensor, TensorWord.BYTES])
    half[tensor] = KEPT + 1
    return tensor


@native
def _copied_tensor(walk: int, tensor: int) -> int:
    """Of one that is no view."""
    is_movable = word[walk, CONTEXT] and word[tensor, TensorWord.HOLDING] == Holding.OWN
    if is_movable and word[tensor, TensorWord.BYTES] > MEDIUM_BYTES:
        return taken_from_heap(walk, tensor)
    rank, size = word[tensor, TensorWord.RANK], data_bytes(tensor)
    if copy := new_kept(tensor_bytes(rank, size)):
        describe_tensor(copy, word[tensor, TensorWord.DTYPE], rank, size)
        memcpy(dims_of(copy), dims_of(tensor), 8 * rank)
        memcpy(word[copy, TensorWord.DATA], word[tensor, TensorWord.DATA], size)
        half[copy], word[copy, TensorWord.GROWTH] = KEPT + 1, word[tensor, TensorWord.GROWTH]
    return copy


@native
def _copied_object(walk: int, object: int) -> int:
    """What it links to is still to be kept, and a frame says so."""
    size, links = bytes_of(word[walk, LAYOUTS], object), count_of_links(word[walk, LAYOUTS], object)
    if not (copy := new_kept(size)):
        return 0
    memcpy(copy, object, size)
    half[copy] = KEPT + 1
    for slot in range(1, 1 + links):
        word[copy, slot] = NOTHING
    if links and not _open(walk, object, copy):
        release_kept(word[walk, LAYOUTS], copy)
        return 0
    return copy


@native
def _open(walk: int, object: int, copy: int) -> int:
    if frame := new_frame(walk + 8 * INNER_FRAMES, _FRAME_BYTES):
        word[frame, _SOURCE], word[frame, _COPY], word[frame, _SLOT] = object, copy, 1
    return frame


@native
def _keep_at(walk: int, object: int, target: int, is_linked: int) -> int:
    """Store a new reference to the kept form of an object. A tensor that NumPy was given is not ours to share."""
    if object & 1:
        word[target] = object
        return True
    holding = word[object, TensorWord.HOLDING] if is_tensor(object) else Holding.VIEW
    kept = object if is_kept(object) and holding != Holding.READ_ONLY else 0
    is_met_once = half[object] == 1
    if kept or (not is_met_once and (kept := look_up(walk + 8 * KEPT_COPIES, object, 0))):
        half[kept] |= KEPT_SHARED if is_linked else 0
        word[target] = retained(kept)
        return True
    if not (kept := _copied_object(walk, object) if holding >= Holding.VIEW else _copied_tensor(walk, object)):
        return False
    word[target] = kept
    return is_met_once or remember(walk + 8 * KEPT_COPIES, object, 0, kept)


@native
def keep(walk: int, root: int) -> int:
    """A new reference to the kept form of an object that is not bound."""
    frames, result = walk + 8 * INNER_FRAMES, scratch(1)
    word[result] = NOTHING
    is_whole = _keep_at(walk, root, result, False)
    while is_whole and word[frames, LENGTH]:
        frame = top(frames, _FRAME_BYTES)
        source, copy, slot = word[frame, _SOURCE], word[frame, _COPY], word[frame, _SLOT]
        word[frame, _SLOT] = slot + 1
        if slot == count_of_links(word[walk, LAYOUTS], source):
            word[frames, LENGTH] -= _FRAME_BYTES
        is_whole = _keep_at(walk, word[source, slot], copy + 8 * slot, True)
        if is_whole and is_tensor(copy) and word[copy, TensorWord.DATA]:
            word[copy, TensorWord.DATA] = word[word[copy, TensorWord.OWNER], TensorWord.DATA]
    if not is_whole:
        release_kept(word[walk, LAYOUTS], word[result])
    return word[result] if is_whole else 0


@native
def _known_binding(walk: int, object: int) -> int:
    """Or 0, if that depends on fields which have not been looked at."""
    bound = word[word[word[walk, LAYOUTS]] + ROW_BYTES * layout_number(object), Row.BOUND]
    if not object & 1 and is_kept(object):
        return _FREE
    if not object & 1 and is_tensor(object):
        return BOUND if bound >> word[object, TensorWord.DTYPE] & 1 else _FREE
    if bound or object & 1:
        return BOUND if bound else _FREE
    return look_up(walk + 8 * BINDINGS, object, 0)


@native
def binding_of(walk: int, root: int) -> int:
    """BOUND if it reaches an object that means something only within the call. Each object is looked at once."""
    frames, bindings, object = walk + 8 * INNER_FRAMES, walk + 8 * BINDINGS, root
    while (binding := _known_binding(walk, object)) != BOUND:
        if not binding and not _open(walk, object, 0):
            return 0
        while word[frames, LENGTH]:
            frame = top(frames, _FRAME_BYTES)
            if word[frame, _SLOT] <= count_of_links(word[walk, LAYOUTS], word[frame, _SOURCE]):
                break
            word[frames, LENGTH] -= _FRAME_BYTES
            if is_shared(word[frame, _SOURCE]) and not remember(bindings, word[frame, _SOURCE], 0, _FREE):
                return 0
        if not word[frames, LENGTH]:
            return _FREE
        frame = top(frames, _FRAME_BYTES)
        object = word[word[frame, _SOURCE], word[frame, _SLOT]]
        word[frame, _SLOT] += 1
    for at in range(word[frames, LENGTH] // _FRAME_BYTES):
        if not remember(bindings, word[word[frames, CONTENT] + at * _FRAME_BYTES, _SOURCE], 0, BOUND):
            return 0
    word[frames, LENGTH] = 0
    return BOUND
