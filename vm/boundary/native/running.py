"""Enter compiled code from Python, and clear up after it."""

from __future__ import annotations

from ...runtime.dialect import public, word
from ...runtime.fields import Field
from ...runtime.heap import empty_heap
from ...runtime.outside import enter, resume, watch_call
from .cpython import PyEval_RestoreThread, PyEval_SaveThread, PyLong_FromLongLong, integer_at, known, new_reference
from .formats import Known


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
def clear(module: int, args: int, count: int) -> int:
    """clear(context, kept chunks)"""
    empty_heap(integer_at(args, 0), integer_at(args, 1))
    return new_reference(known(Known.NONE))
