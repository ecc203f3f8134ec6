"""Run a user's kernel as it is written, with a check at each access. This is the reference for its compiled form.

Each statement and expression becomes a closure over a frame, which maps variables to numbers and buffers to arrays.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ...base.errors import InternalError
from ...base.memory import require_room
from ...ir import loops
from ...ir.dtypes import BYTES, FLOATS, INDEX, highest, lowest, wrapped
from ...ir.limits import deep_recursion
from ...ir.loops import BY_ZERO, Buffer, Divisor, Load, Statement
from ...ir.scalar import Choice, Const, Local, Primitive, Scalar, as_scalar
from ...ir.user_kernel import UserKernel
from .arithmetic import function_of, number
from .signature import GivenShapes, allocation_checks, given_shapes, signature_checks

_Frame = dict[Any, Any]
_Code = Callable[[_Frame], Any]
_prepared: WeakKeyDictionary[UserKernel, tuple[GivenShapes, _Code]] = WeakKeyDictionary()


class KernelError(Exception):
    """`origin` is 0 for the call, or else one more than a position in the kernel's places."""

    def __init__(self, message: str, origin: int) -> None:
        super().__init__(message, origin)
        self.message, self.origin = message, origin


def run_kernel(kernel: UserKernel, args: Sequence[np.ndarray]) -> None:
    """`args` has an array of the right rank and dtype for each parameter, outputs and scalars included."""
    with deep_recursion(), np.errstate(all="ignore"):
        if kernel not in _prepared:
            given = given_shapes(kernel)
            _prepared[kernel] = given, _body([*signature_checks(kernel, given), *kernel.body])
        given, code = _prepared[kernel]
        frame: _Frame = {}
        for param, arg in zip(kernel.params, args, strict=True):
            if isinstance(param, Buffer):
                frame[param] = arg
                frame.update(zip(given[param], arg.shape, strict=True))
            else:
                frame[param] = number(arg[()], param.dtype)
        code(frame)


def new_buffer(shape: Sequence[int], dtype: str, origin: int = 0) -> np.ndarray:
    """Zeros, or the fault that a compiled kernel reports for this shape."""
    _body(allocation_checks(shape, origin))({})
    try:
        require_room(math.prod(shape) * BYTES[dtype])
        return np.zeros(shape, dtype)
    except MemoryError:
        raise KernelError("out of memory", origin) from None


# Statements


def _body(statements: Sequence[Statement]) -> _Code:
    steps = [_statement(statement) for statement in statements]

    def run(frame: _Frame) -> None:
        for step in steps:
            step(frame)

    return steps[0] if len(steps) == 1 else run


def _statement(statement: Statement) -> _Code:
    match statement:
        case loops.Let(local, value):
            evaluate = _scalar(value)
            return lambda frame: frame.__setitem__(local, evaluate(frame))
        case loops.When(condition, body, otherwise):
            return _choice(_scalar(condition), _body(body), _body(otherwise))
        case loops.Allocate():
            return _allocate(statement)
        case loops.Store():
            return _store(statement)
        case loops.For():
            return _for(statement)
        case loops.While():
            return _while(statement)
        case loops.Check():
            return _check(statement)
    raise InternalError(f"a user's kernel holds a {type(statement).__name__}")


def _allocate(statement: loops.Allocate) -> _Code:
    buffer = statement.buffer
    sizes = [_scalar(as_scalar(size, INDEX)) for size in buffer.shape]

    def run(frame: _Frame) -> None:
        shape = tuple([size(frame) for size in sizes])
        if buffer in frame and frame[buffer].shape == shape:  # from the last round of a loop
            frame[buffer].fill(0)
        else:
            frame[buffer] = new_buffer(shape, buffer.dtype, statement.origin)

    return run


def _store(store: loops.Store) -> _Code:
    buffer, value, index = store.buffer, _scalar(store.value), _index(store.buffer, store.index, store.origin)

    def run(frame: _Frame) -> None:
        frame[buffer][index(frame)] = value(frame)  # Python too evaluates the value first

    return run


def _for(loop: loops.For) -> _Code:
    counter, start, stop, body = loop.counter, _scalar(loop.start), _scalar(loop.stop), _body(loop.body)

    def run(frame: _Frame) -> None:
        for frame[counter] in range(start(frame), stop(frame)):  # noqa: B020
            body(frame)

    return run


def _while(loop: loops.While) -> _Code:
    condition, body = _scalar(loop.condition), _body(loop.body)

    def run(frame: _Frame) -> None:
        while condition(frame):
            body(frame)

    return run


def _check(check: loops.Check) -> _Code:
    condition, values = _scalar(check.condition), [_scalar(value) for value in check.values]

    def run(frame: _Frame) -> None:
        if not condition(frame):
            raise KernelError(check.message.format(*[value(frame) for value in values]), check.origin)

    return run


# Expressions


def _scalar(scalar: Scalar) -> _Code:
    match scalar:
        case Const(value, dtype):
            constant = number(value, dtype)
            return lambda _: constant
        case Local():
            return itemgetter(scalar)
        case Load(buffer, index, dtype, origin):
            at = _index(buffer, index, origin)
            if dtype in FLOATS:
                return lambda frame: frame[buffer][at(frame)]
            return lambda frame: frame[buffer].item(at(frame))
        case Choice(condition, then, otherwise):
            return _choice(_scalar(condition), _scalar(then), _scalar(otherwise))
        case Divisor(value, _, origin):
            divisor = _scalar(value)
            return lambda frame: divisor(frame) or _fail(BY_ZERO, origin)
        case Primitive():
            return _primitive(scalar)
    raise InternalError(f"a user's kernel holds a {type(scalar).__name__}")


def _fail(message: str, origin: int) -> None:
    raise KernelError(message, origin)


def _choice(condition: _Code, then: _Code, otherwise: _Code) -> _Code:
    return lambda frame: then(frame) if condition(frame) else otherwise(frame)


def _index(buffer: Buffer, index: Sequence[Scalar], origin: int) -> _Code:
    axes = list(enumerate([_scalar(position) for position in index]))

    def run(frame: _Frame) -> tuple[int, ...]:
        shape, at = frame[buffer].shape, ()
        for axis, evaluate in axes:
            position = evaluate(frame)
            if not 0 <= position < shape[axis]:
                raise KernelError(buffer.out_of_bounds(axis).format(position, shape[axis]), origin)
            at += (position,)
        return at

    return run


def _primitive(primitive: Primitive) -> _Code:
    if primitive.name == "cast" and (primitive.args[0].dtype, primitive.dtype) == ("int32", INDEX):
        return _scalar(primitive.args[0])  # as in most indices
    dtype, apply = primitive.dtype, _applied(function_of(primitive), [_scalar(arg) for arg in primitive.args])
    if dtype in FLOATS or dtype == "bool":
        return apply
    low, high = lowest(dtype), highest(dtype)
    return lambda frame: value if low <= (value := apply(frame)) <= high else wrapped(value, dtype)


def _applied(function: Callable[..., Any], args: list[_Code]) -> _Code:
    first, last = args[0], args[-1]
    if len(args) == 1:
        return lambda frame: function(first(frame))
    if len(args) == 2:
        return lambda frame: function(first(frame), last(frame))
    return lambda frame: function(*[arg(frame) for arg in args])
