"""What a library has once: its start, the lock around the counts of kept objects, and its idle contexts."""

from __future__ import annotations

from ...vm.runtime.dialect import Int32, Storage, address_of, byte, exchange, native, provided, public, scratch, word
from ...vm.runtime.fields import (
    CHUNK_BYTES,
    CONTEXT_BYTES,
    IDLE_HEAP_BYTES,
    MOST_SPARE_BYTES,
    SPARE_SHARE,
    STACK_BYTES,
    STACK_MARGIN,
    STACK_SLACK,
    Field,
)
from ...vm.runtime.heap import empty_heap, open_context
from ...vm.runtime.threads import MAX_THREADS
from ..formats import FEATURE_WORDS, Code, FeatureWord, Table
from .outside import (
    atexit,
    described,
    feature_bits,
    getenv,
    limit_spares,
    map_memory,
    munmap,
    physical_bytes,
    pthread_atfork,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_unlock,
    reset_pool,
    retire_workers,
    row_at,
    rows_in,
    sched_yield,
    strtol,
    usable_cpus,
)
from .statuses import say, set_status

_UNSTARTED, _STARTING, _READY, _UNUSABLE = range(4)
_LEAST_STACK_BYTES = 2 * (CONTEXT_BYTES + STACK_MARGIN)
_NEXT_IDLE = int(Field.HOST_REGISTERS)  # which an idle context has no other use for

_state, _threads, _memory_limit, _idle_contexts = Storage(1), Storage(1), Storage(1), Storage(1)
_mutex = Storage(16)  # larger than any C library's


@native
def lock() -> None:
    pthread_mutex_lock(_mutex)


@native
def unlock() -> None:
    pthread_mutex_unlock(_mutex)


@public
def api_check(status: int) -> Int32:
    """Every other function that can be the first starts with this."""
    while not exchange(_state, _READY, _READY):
        if exchange(_state, _UNSTARTED, _STARTING):
            exchange(_state, _STARTING, _READY if _start() else _UNUSABLE)
        elif exchange(_state, _UNUSABLE, _UNUSABLE):
            return _explain(status)
        else:
            sched_yield()
    set_status(status, Code.OK, 0)
    return True


@native
def _start() -> int:
    word[_threads] = _thread_count()
    if _lacking_feature() or not word[_threads]:
        return False
    pthread_mutex_init(_mutex, 0)
    reset_pool(word[_threads] - 1)
    _limit_memory(physical_bytes() // 4 * 3)
    pthread_atfork(address_of(lock), address_of(unlock), address_of(_after_fork))
    atexit(address_of(_stop))  # which also runs when the library is unloaded
    return True


@native
def _explain(status: int) -> int:
    set_status(status, Code.UNSUPPORTED, 0)
    if name := _lacking_feature():
        return say(status, "this CPU lacks %s: the library was made for %s", name, described(Table.CPU))
    return say(status, "BATONVM_THREADS must be a whole number from 1 to %lld", MAX_THREADS, 0)


@native
def _lacking_feature() -> int:
    for at in range(rows_in(described(Table.FEATURES))):
        row = row_at(described(Table.FEATURES), at, FEATURE_WORDS)
        bits = feature_bits(
            word[row, FeatureWord.QUESTION], word[row, FeatureWord.SUBLEAF], word[row, FeatureWord.REGISTER]
        )
        if not bits >> word[row, FeatureWord.BIT] & 1:
            return word[row, FeatureWord.NAME]
    return 0


@native
def _thread_count() -> int:
    """Or 0, if the setting is wrong."""
    if not (setting := getenv("BATONVM_THREADS")) or not byte[setting]:
        return min(max(usable_cpus(), 1), MAX_THREADS)
    count = strtol(setting, end := scratch(1), 10)
    return count if 1 <= count <= MAX_THREADS and not byte[word[end]] else 0


@native
def _after_fork() -> None:
    unlock()
    reset_pool(word[_threads] - 1)


@native
def _stop() -> None:
    retire_workers()
    lock()
    while context := word[_idle_contexts]:
        word[_idle_contexts] = word[context, _NEXT_IDLE]
        empty_heap(context, 0)
        munmap(context, word[context, Field.STACK_TOP] + STACK_SLACK - context)
    unlock()
    limit_spares(0)


@public
def api_limit_memory(size: int) -> None:
    if api_check(0):
        _limit_memory(size if 0 <= size <= 1 << 62 else 1 << 62)


@native
def _limit_memory(size: int) -> None:
    word[_memory_limit] = size
    limit_spares(min(MOST_SPARE_BYTES, size // SPARE_SHARE))


@native
def memory_limit() -> int:
    return word[_memory_limit]


@provided
def has_room(size: int) -> int:
    return size <= word[_memory_limit]


@provided
def lack_of_memory() -> int:
    return 0


@native
def borrowed_context() -> int:
    """Or 0."""
    lock()
    if context := word[_idle_contexts]:
        word[_idle_contexts] = word[context, _NEXT_IDLE]
    unlock()
    if context or (context := _new_context()):
        word[context, Field.ALLOWANCE] = word[_memory_limit]
    return context


@native
def _new_context() -> int:
    """Its stack is smaller where address space is short, or the system promises no more than it has."""
    size = STACK_BYTES
    while size >= _LEAST_STACK_BYTES:
        if context := map_memory(size):
            open_context(context, size)
            return context
        size //= 2
    return 0


@native
def hand_back(context: int) -> None:
    """One idle context may keep a lot of its heap, and the others a little."""
    empty_heap(context, 1 if word[_idle_contexts] else IDLE_HEAP_BYTES // CHUNK_BYTES)
    lock()
    word[context, _NEXT_IDLE], word[_idle_contexts] = word[_idle_contexts], context
    unlock()
