"""A stack and a hash table for native functions. Each is three words, which start as zeros, and `free` ends it."""

from __future__ import annotations

from .dialect import inlined, native, word
from .heap import is_refused
from .outside import calloc, free, malloc, memcpy

CONTENT, LENGTH, CAPACITY = range(3)
CONTAINER_WORDS = 3
KEY, OTHER_KEY, VALUE = range(3)
ENTRY_BYTES = 24
_SCRAMBLER = 0x9E3779B97F4A7C15


@inlined
def emptied(container: int) -> int:
    word[container, CONTENT] = word[container, LENGTH] = word[container, CAPACITY] = 0
    return container


@native
def push(stack: int, size: int) -> int:
    """The address of `size` more bytes, or 0 if memory is lacking. What the stack holds may have moved."""
    length = word[stack, LENGTH]
    if length + size > word[stack, CAPACITY]:
        capacity = 2 * length + 16 * size
        if is_refused() or not (content := malloc(capacity)):
            return 0
        memcpy(content, word[stack, CONTENT], length)
        free(word[stack, CONTENT])
        word[stack, CONTENT], word[stack, CAPACITY] = content, capacity
    word[stack, LENGTH] = length + size
    return word[stack, CONTENT] + length


@inlined
def top(stack: int, size: int) -> int:
    return word[stack, CONTENT] + word[stack, LENGTH] - size


@native
def _place(table: int, key: int, other_key: int) -> int:
    at = (key + other_key * 31) * _SCRAMBLER >> 24
    while True:
        entry = word[table, CONTENT] + ENTRY_BYTES * (at & word[table, CAPACITY] - 1)
        if not word[entry, KEY] or (word[entry, KEY] == key and word[entry, OTHER_KEY] == other_key):
            return entry
        at += 1


@native
def look_up(table: int, key: int, other_key: int) -> int:
    """The value, or 0."""
    return word[_place(table, key, other_key), VALUE] if word[table, LENGTH] else 0


@native
def enter_value(table: int, key: int, other_key: int, value: int) -> int:
    """Neither `key` nor `value` is 0. Says whether there was the memory. Only a new key moves the entries."""
    is_full = 2 * word[table, LENGTH] >= word[table, CAPACITY]
    if is_full and not look_up(table, key, other_key) and not _enlarge(table):
        return False
    entry = _place(table, key, other_key)
    word[table, LENGTH] += not word[entry, KEY]
    word[entry, KEY], word[entry, OTHER_KEY], word[entry, VALUE] = key, other_key, value
    return True


@native
def _enlarge(table: int) -> int:
    old, count = word[table, CONTENT], word[table, CAPACITY]
    if is_refused() or not (content := calloc(max(2 * count, 16), ENTRY_BYTES)):
        return False
    word[table, CONTENT], word[table, CAPACITY] = content, max(2 * count, 16)
    for at in range(count):
        if word[entry := old + ENTRY_BYTES * at, KEY]:
            memcpy(_place(table, word[entry, KEY], word[entry, OTHER_KEY]), entry, ENTRY_BYTES)
    free(old)
    return True
