"""What the library's own functions take from the C library, the `.ll` files and the tables."""

from __future__ import annotations

from ...vm.runtime.dialect import Int32, Pointer, Text, external, inlined, word


@external
def strlen(text: Pointer) -> int: ...
@external
def strcmp(left: Pointer, right: Pointer) -> Int32: ...
@external
def strtol(text: Pointer, end: Pointer, base: Int32) -> int: ...
@external
def getenv(name: Text) -> int: ...
@external
def atexit(function: Pointer) -> Int32: ...
@external
def munmap(start: Pointer, size: int) -> Int32: ...
@external
def sched_yield() -> Int32: ...
@external
def pthread_mutex_init(mutex: Pointer, attributes: Pointer) -> Int32: ...
@external
def pthread_mutex_lock(mutex: Pointer) -> Int32: ...
@external
def pthread_mutex_unlock(mutex: Pointer) -> Int32: ...
@external
def pthread_atfork(before: Pointer, in_parent: Pointer, in_child: Pointer) -> Int32: ...


# The run-time library
@external
def reset_pool(workers: int) -> None: ...
@external
def retire_workers() -> None: ...
@external
def limit_spares(size: int) -> None: ...


# posix.ll, and the files for each system and family
@external
def format_text(target: int, room: int, format: int, first: int, second: int) -> None: ...
@external
def map_memory(size: int) -> int: ...
@external
def give_back(start: int, size: int) -> None: ...
@external
def physical_bytes() -> int: ...
@external
def usable_cpus() -> int: ...
@external
def feature_bits(question: int, subleaf: int, register: int) -> int: ...


@external
def description() -> int: ...


@inlined
def described(which: int) -> int:
    return word[description(), which]


@inlined
def rows_in(table: int) -> int:
    return word[table, -1]


@inlined
def row_at(table: int, number: int, words: int) -> int:
    return table + 8 * words * number
