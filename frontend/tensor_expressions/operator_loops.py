"""An operator's plain loops as part of a user's kernel, which knows fewer statements and primitives."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from ...ir import expr, loops
from ...ir.dtypes import FLOATS, INDEX, INTEGERS
from ...ir.loop_builder import ScalarOperand, Stored, building, emit, require
from ...ir.loops import Body, Buffer, Divisor, Load, Statement, with_parts
from ...ir.scalar import Choice, Const, Dim, Local, Primitive, Scalar, as_scalar, cast, const, equal, maximum
from ...ir.wide_totals import with_wide_totals
from ...ops.application import infer, known_operand, tensors_of
from ..relax.kernel_operations import converted
from ..relax.kernel_printer import as_tvm_can_build
from ..relax.operands import as_size, as_sizes
from .tensors import Applied, Tensor
from .translation import Frame

_DIVISIONS = ("div", "rem", "floordiv", "floormod")


def write_operator(stage: Applied, frame: Frame) -> None:
    """An output that has no buffer yet is allocated."""
    operator = stage.apply.operator
    with building() as builder:
        operands = [_operand(arg, stage, frame) for arg in stage.apply.args]
        specs = infer(operator, operands)
        outs = [_output(x, spec.shape, stage, frame) for x, spec in zip(stage.outputs, tensors_of(specs), strict=True)]
        operator.compute(tuple(outs) if isinstance(specs, tuple) else outs[0], *operands)
    body = with_wide_totals(tuple(builder.bodies[0]), results=[out.buffer for out in outs])
    for statement in _Rewriting(frame.origin(), {*[out.buffer for out in outs], *frame.variables.values()}).body(body):
        emit(statement)


def _stored(buffer: Buffer, shape: tuple[Dim, ...]) -> Stored:
    stored = Stored(shape, buffer.dtype)
    stored.buffer = buffer
    return stored


def _operand(arg: Any, stage: Applied, frame: Frame) -> Any:
    match arg:
        case expr.Tuple(fields):
            return tuple(_operand(field, stage, frame) for field in fields)
        case expr.ShapeExpr():
            return tuple(ScalarOperand(frame.size(size)) for size in as_sizes(arg))
        case expr.PrimValue(type, real) if type.dtype in FLOATS:
            return ScalarOperand(const(real, type.dtype))
        case expr.PrimValue(type):
            return ScalarOperand(cast(frame.size(as_size(arg)), type.dtype))
        case expr.Constant():
            return ScalarOperand(known_operand(arg.value)[()])
    buffer = frame.buffers[stage.operands[arg]]
    return _stored(buffer, buffer.shape)


def _output(tensor: Tensor, shape: tuple[Dim, ...], stage: Applied, frame: Frame) -> Stored:
    for size, found in zip(tensor.shape, shape, strict=True):
        if size in stage.new_sizes and size in frame.variables:
            declared = frame.variables[size]  # type: ignore[index]
            require(equal(declared, found), "`{}` must have a size of {}, not {}", tensor.name, found, declared)
        elif size in stage.new_sizes:
            emit(loops.Let(frame.declare(size), as_scalar(found, INDEX)))  # type: ignore[arg-type]
    if tensor not in frame.buffers:
        frame.buffers[tensor] = Buffer(frame.shape(tensor), tensor.dtype, tensor.name)
        emit(loops.Allocate(frame.buffers[tensor], 0))
    return _stored(frame.buffers[tensor], frame.buffers[tensor].shape)


class _Rewriting:
    """It gives what the reader would make of the printed loops."""

    def __init__(self, origin: int, kept: Collection[Buffer | Local]) -> None:
        self._origin = origin
        self._kept = kept  # later stages name these
        self._behind: dict[Buffer, Buffer] = {}  # the memory of each view
        self._scratch: dict[Buffer, Buffer] = {}
        self._done: dict[Scalar, Scalar] = {}

    def body(self, body: Body) -> Body:
        return tuple([each for statement in body for each in self._statement(statement)])

    def _statement(self, statement: Any) -> list[Statement]:
        match statement:
            case loops.Let(local, value) if local not in self._kept and isinstance(self._scalar(value), Const | Local):
                self._done[local] = self._scalar(value)
                return []
            case loops.Allocate(buffer) if buffer in self._kept:
                return [loops.Allocate(buffer, self._origin, is_zeroed=True)]
            case loops.View(view, buffer):
                self._behind[view] = self._behind.get(buffer, buffer)
                return []
            case loops.Allocate(buffer):
                shape = tuple(size if isinstance(size, int) else self._scalar(size) for size in buffer.shape)
                self._scratch[buffer] = Buffer(shape, buffer.dtype, buffer.name or "scratch")
                return [loops.Allocate(self._scratch[buffer], self._origin, is_zeroed=True)]
            case loops.Store(buffer, index, value):
                return [loops.Store(*self._place(buffer, index), self._scalar(value), self._origin)]
            case loops.For(counter, start, stop, body):
                return [loops.For(counter, self._scalar(start), self._scalar(stop), self.body(body))]
            case loops.When(condition) | loops.While(condition):
                return [loops.with_bodies(replace(statement, condition=self._scalar(condition)), self.body)]
            case loops.Check():
                return [replace(with_parts(statement, self._scalar), origin=self._origin)]
        return [with_parts(statement, self._scalar)]

    def _place(self, buffer: Buffer, index: tuple[Scalar, ...]) -> tuple[Buffer, tuple[Scalar, ...]]:
        if buffer in self._behind:
            buffer, index = self._behind[buffer], _in_shape(index, buffer.shape, self._behind[buffer].shape)
        return self._scratch.get(buffer, buffer), tuple([self._scalar(each) for each in index])

    def _scalar(self, node: Any) -> Any:
        if not isinstance(node, Scalar):
            return node
        if node not in self._done:
            self._done[node] = self._rewritten(node)
        return self._done[node]

    def _rewritten(self, node: Scalar) -> Scalar:
        match node:
            case Load(buffer, index, dtype):
                return Load(*self._place(buffer, index), dtype, self._origin)
            case Primitive("cast", (value,), dtype):
                return converted(self._scalar(value), dtype)
            case Primitive("select", args, dtype):
                condition, then, otherwise = [self._scalar(arg) for arg in args]
                return Choice(condition, then, otherwise, dtype)
            case Primitive() if (plainer := as_tvm_can_build(node)) is not None:
                return self._scalar(plainer)
            case Primitive(name, (left, right), dtype) if name in _DIVISIONS and dtype in INTEGERS:
                return Primitive(name, (self._scalar(left), self._divisor(self._scalar(right))), dtype)
        return with_parts(node, self._scalar)

    def _divisor(self, value: Scalar) -> Scalar:
        """An operator has checked a divisor that matters, and counts on no fault from any other."""
        if isinstance(value, Const):
            return value if value.value else const(1, value.dtype)
        nonzero = Choice(as_scalar(equal(value, 0)), const(1, value.dtype), value, value.dtype)
        return Divisor(nonzero, value.dtype, self._origin)


def _in_shape(index: tuple[Scalar, ...], shape: tuple[Dim, ...], other: tuple[Dim, ...]) -> tuple[Scalar, ...]:
    """The index of the same element under another shape."""
    offset: Any = 0
    for position, size in zip(index, shape, strict=True):
        offset = offset * size + position
    inner: list[Any] = []
    for size in reversed(other[1:]):
        offset, inner = offset // maximum(size, 1), [offset % maximum(size, 1), *inner]
    return tuple(as_scalar(each, INDEX) for each in [offset, *inner][: len(other)])
