"""Enter compiled code from Python, and clear up after it.

These are builtins. A call through ctypes needs memory, so it could fail when a context must be cleared.
"""

from __future__ import annotations

from ...runtime.dialect import public, word
from ...runtime.fields import Field
from ...runtime.heap import empty_heap, open_context
from ...runtime.outside import abandon_job, enter, resume, watch_call
from .cpython import PyEval_RestoreThread, PyEval_SaveThread, PyLong_FromLongLong, integer_at, known, new_reference
from .formats import Known


@public
def set_up(module: int, args: int, count: int) -> int:
    """set_up(context, size)"""
    open_context(integer_at(args, 0), integer_at(args, 1))
    return new_reference(known(Known.NONE))


@public
def proceed(module: int, args: int, count: int) -> int:
    """proceed(context, layouts, function) runs without the GIL, and gives the status. With no function it resumes."""
    context, function = integer_at(args, 0), integer_at(args, 2)
    word[context, Field.LAYOUTS] = integer_at(args, 1)
    watch_call(context)
    state = PyEval_SaveThread()
    if function:
        enter(context, function, context + 8 * Field.ARGUMENTS)
    else:
        resume(context)
    PyEval_RestoreThread(state)
    watch_call(0)
    return PyLong_FromLongLong(word[context, Field.STATUS])


@public
def abandon(module: int, args: int, count: int) -> int:
    """abandon(context) waits, without the GIL, for the workers to leave its tasks."""
    context = integer_at(args, 0)
    state = PyEval_SaveThread()
    abandon_job(context)
    PyEval_RestoreThread(state)
    return new_reference(known(Known.NONE))


@public
def clear(module: int, args: int, count: int) -> int:
    """clear(context, kept chunks)"""
    empty_heap(integer_at(args, 0), integer_at(args, 1))
    return new_reference(known(Known.NONE))
