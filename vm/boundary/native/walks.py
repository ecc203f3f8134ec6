"""The state of one conversion. Its stacks are in memory, so a value may be of any depth."""

from __future__ import annotations

from ...runtime.containers import CONTAINER_WORDS, CONTENT, enter_value, push
from ...runtime.dialect import native, word
from ...runtime.outside import free, memset
from .cpython import Py_DecRef, PyErr_NoMemory, PyList_Append, PyList_New, has_room

HOST = 0  # the Python object that is asked for help
CONTEXT = 1  # or 0, if nothing may be taken from the heap
LAYOUTS = 2
HELD = 3  # a list of what must stay alive
READER = 4  # for the handles
COPIES_ARRAYS = 5
FRAMES = 6
SEEN = FRAMES + CONTAINER_WORDS  # what shared parts have become
INNER_FRAMES = SEEN + CONTAINER_WORDS  # of keeping, like the rest
KEPT_COPIES = INNER_FRAMES + CONTAINER_WORDS
BINDINGS = KEPT_COPIES + CONTAINER_WORDS
WALK_WORDS = BINDINGS + CONTAINER_WORDS


@native
def start_walk(walk: int, host: int, context: int, layouts: int) -> int:
    memset(walk, 0, 8 * WALK_WORDS)
    word[walk, HOST], word[walk, CONTEXT], word[walk, LAYOUTS] = host, context, layouts
    return walk


@native
def end_walk(walk: int) -> None:
    Py_DecRef(word[walk, HELD])
    Py_DecRef(word[walk, READER])
    for container in range((WALK_WORDS - FRAMES) // CONTAINER_WORDS):
        if content := word[walk, FRAMES + CONTAINER_WORDS * container + CONTENT]:
            free(content)


@native
def hold(walk: int, object: int) -> int:
    if not word[walk, HELD]:
        word[walk, HELD] = PyList_New(0)
    return word[walk, HELD] and PyList_Append(word[walk, HELD], object) == 0


@native
def new_frame(stack: int, size: int) -> int:
    if not has_room(size):
        return 0
    frame = push(stack, size)
    return frame if frame else PyErr_NoMemory()


@native
def remember(table: int, key: int, other_key: int, value: int) -> int:
    return enter_value(table, key, other_key, value) or PyErr_NoMemory()
