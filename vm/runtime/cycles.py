"""Free the cycles of references that a running call has dropped, as native functions.

Every cycle holds a reference that has been written to: a *suspect*. Among all that the suspects reach, an object with
more references than those objects account for is held from outside. A suspect that no such object reaches is dead,
and emptying it lets the counts do the rest. The idea is that of CPython's collector.
"""

from __future__ import annotations

from .containers import (
    CAPACITY,
    CONTAINER_WORDS,
    CONTENT,
    ENTRY_BYTES,
    KEY,
    LENGTH,
    emptied,
    enter_value,
    look_up,
    push,
    top,
)
from .dialect import Int32, Pointer, address_of, half, inlined, native, public, scratch, word
from .fields import NOTHING, Field, Status
from .heap import bytes_in_use, count_of_links, heap_bytes, is_tensor
from .outside import free, leave, memcpy, release, retain

_LEAST_COLLECTED_BYTES = 4 << 20
_HELD = -1  # in the place of a tally


@public
def suspect(context: Pointer, site: Int32, reference: int) -> None:
    """After a write to it. The table has a reference to each suspect."""
    suspects = context + 8 * Field.SUSPECTS
    if _may_link(word[reference, 1]) and not look_up(suspects, reference, 0):
        word[context, Field.COLLECTOR] = address_of(_collect)
        word[context, Field.COLLECTION_BYTES] = max(word[context, Field.COLLECTION_BYTES], _LEAST_COLLECTED_BYTES)
        if not enter_value(suspects, reference, 0, True):
            word[context, Field.WANTED_BYTES] = 0
            leave(context, site, Status.OUT_OF_MEMORY)
        retain(reference)


@inlined
def _may_link(object: int) -> int:
    return not object & 1 and half[object] > 0 and not is_tensor(object)


@inlined
def _key_at(table: int, at: int) -> int:
    return word[word[table, CONTENT] + ENTRY_BYTES * at, KEY]


@native
def _collect(context: int) -> int:
    """The heap may double before the next time, unless this has freed half of it. So the work is linear in all."""
    size, in_use = heap_bytes(context), bytes_in_use(context)
    tallies, waiting = emptied(scratch(CONTAINER_WORDS)), emptied(scratch(CONTAINER_WORDS))
    if _tally(context, tallies, waiting) and _mark_held(context, tallies, waiting):  # or memory is lacking for that
        _free_the_others(context, tallies)
    free(word[tallies, CONTENT])
    free(word[waiting, CONTENT])
    if 2 * (in_use - bytes_in_use(context)) < size:
        word[context, Field.COLLECTION_BYTES] = max(2 * size, word[context, Field.COLLECTION_BYTES])
    return True


@native
def _tally(context: int, tallies: int, waiting: int) -> int:
    """For each object that the suspects reach, count the references that it has from those and from their table."""
    suspects = context + 8 * Field.SUSPECTS
    for at in range(word[suspects, CAPACITY]):
        if (reference := _key_at(suspects, at)) and not _visit(tallies, waiting, reference, False):
            return False
    return _spread(context, tallies, waiting, False)


@native
def _mark_held(context: int, tallies: int, waiting: int) -> int:
    for at in range(word[tallies, CAPACITY]):
        object = _key_at(tallies, at)
        if object and half[object] > look_up(tallies, object, 0) and not _visit(tallies, waiting, object, True):
            return False
    return _spread(context, tallies, waiting, True)


@native
def _visit(tallies: int, waiting: int, object: int, is_held: int) -> int:
    tally = look_up(tallies, object, 0)
    if tally == _HELD:
        return True
    if not enter_value(tallies, object, 0, _HELD if is_held else tally + 1):
        return False
    if is_held or not tally:
        if not (place := push(waiting, 8)):
            return False
        word[place] = object
    return True


@native
def _spread(context: int, tallies: int, waiting: int, is_held: int) -> int:
    while word[waiting, LENGTH]:
        object = word[top(waiting, 8)]
        word[waiting, LENGTH] -= 8
        for slot in range(1, 1 + count_of_links(word[context, Field.LAYOUTS], object)):
            if _may_link(word[object, slot]) and not _visit(tallies, waiting, word[object, slot], is_held):
                return False
    return True


@native
def _free_the_others(context: int, tallies: int) -> None:
    suspects, old = context + 8 * Field.SUSPECTS, scratch(CONTAINER_WORDS)
    memcpy(old, suspects, 8 * CONTAINER_WORDS)
    emptied(suspects)
    for at in range(word[old, CAPACITY]):
        if not (reference := _key_at(old, at)):
            continue
        if look_up(tallies, reference, 0) != _HELD:
            content, word[reference, 1] = word[reference, 1], NOTHING
            release(context, content)
        elif enter_value(suspects, reference, 0, True):
            continue
        release(context, reference)
    free(word[old, CONTENT])
