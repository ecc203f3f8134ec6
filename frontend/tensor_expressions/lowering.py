"""Write stages as one user's kernel. Each has loops of its own, in the order in which they need one another."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from pyrsistent import pmap

from ...base.errors import CompileError
from ...ir import loops
from ...ir.dtypes import INDEX
from ...ir.limits import deep_recursion
from ...ir.loop_builder import OperatorError, building, current_builder, emit, grid, when
from ...ir.loops import Buffer, Load
from ...ir.scalar import Const, Local, Scalar, as_scalar
from ...ir.symbolic import Symbol
from ...ir.user_kernel import UserKernel
from ..relax.kernel_operations import OperandError
from .operator_loops import write_operator
from .scalars import Count, current_place
from .tensors import Applied, Axis, Compute, Element, Placeholder, Reduction, Scan, Stage, Tensor, stages_for, within
from .translation import Frame, Translation

Variable = Symbol | Local
_ATTRIBUTES = pmap({"tirx.noalias": True})


def kernel_of(params: Sequence[Tensor | Variable], results: Sequence[Tensor] = ()) -> UserKernel:
    """It fills the tensors among `params` that are no placeholders. Any other of `results` goes to scratch."""
    if len(set(params)) != len(params):
        raise OperandError("a tensor or a variable is among the arguments twice")
    stages = stages_for([*[each for each in params if isinstance(each, Tensor)], *results])
    for stage in stages:
        if isinstance(stage, Placeholder) and stage.outputs[0] not in params:
            raise OperandError(f"the placeholder `{stage.name}` is read, but it is not among the arguments")
    writer = KernelWriter(params, stages)
    for variable, span in writer.frame.free.items():
        advice = "list it among the arguments, or make it a whole dimension of one"
        raise CompileError(f"the arguments do not give `{variable.name}` a value", span or current_place.get(), advice)
    return writer.kernel(params, is_private=False)


class KernelWriter:
    """The variables that `params` give no value end up in `frame.free`."""

    def __init__(self, params: Sequence[Tensor | Variable], stages: Sequence[Stage]) -> None:
        self.frame = frame = Frame()
        self._bound: ChainMap[Local, Scalar] = ChainMap()
        tensors = [each for each in params if isinstance(each, Tensor)]
        for each in [*params, *[size for tensor in tensors for size in tensor.shape]]:
            if isinstance(each, Variable):
                frame.declare(each)
        with deep_recursion(), building() as builder:
            for tensor in tensors:
                frame.span = tensor.stage.span
                frame.buffers[tensor] = Buffer(frame.shape(tensor), tensor.dtype, tensor.name)
            for stage in stages:
                self._stage(stage)
        self._body = tuple(builder.bodies[0])

    def kernel(self, params: Sequence[Tensor | Variable], is_private: bool) -> UserKernel:
        frame = self.frame
        own = tuple(frame.buffers[each] if isinstance(each, Tensor) else frame.variables[each] for each in params)
        return UserKernel(own, self._body, tuple(frame.places), _ATTRIBUTES, is_private, current_place.get())

    def _stage(self, stage: Stage, row: Scalar | None = None) -> None:
        self.frame.span = stage.span
        try:
            if isinstance(stage, Applied):
                write_operator(stage, self.frame)
            elif isinstance(stage, Compute):
                self._allocate(stage.outputs)
                self._compute(stage, row)
            elif isinstance(stage, Scan):
                self._scan(stage)
        except (OperandError, OperatorError) as fault:
            raise CompileError(str(fault), stage.span, getattr(fault, "help", None)) from None

    def _allocate(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors:
            if tensor not in self.frame.buffers:
                self.frame.buffers[tensor] = buffer = Buffer(self.frame.shape(tensor), tensor.dtype, tensor.name)
                emit(loops.Allocate(buffer, self.frame.origin(), is_zeroed=True))

    # Loops and stores

    def _values(self, scalars: Sequence[Scalar], more: Mapping[Local, Scalar] | None = None) -> list[Scalar]:
        return Translation(self.frame, self._bound.new_child(dict(more or {}))).values(scalars)

    @contextmanager
    def _loop(self, counter: Local, start: Scalar, stop: Scalar) -> Iterator[Local]:
        """An axis may serve several stages, so each loop has a counter of its own."""
        own, bodies = Local(INDEX, counter.name), current_builder().bodies
        self._bound = self._bound.new_child({counter: own})
        bodies.append([])
        yield own
        self._bound, body = self._bound.parents, tuple(bodies.pop())
        emit(loops.For(own, start, stop, body))

    @contextmanager
    def _loops(self, axes: Sequence[Axis]) -> Iterator[None]:
        with ExitStack() as nest:
            for axis in axes:
                start, stop = [Translation(self.frame, self._bound).index(end) for end in (axis.start, axis.stop)]
                nest.enter_context(self._loop(axis.counter, start, stop))
            yield

    def _elements(self, stage: Compute) -> list[Load]:
        index = tuple(self._bound[axis.counter] for axis in stage.axes)
        return [Load(self.frame.buffers[each], index, each.dtype, self.frame.origin()) for each in stage.outputs]

    def _store(self, targets: Sequence[Load], values: Sequence[Scalar]) -> None:
        for target, value in zip(targets, values, strict=True):
            emit(loops.Store(target.buffer, target.index, value, target.origin))

    # Stages

    def _compute(self, stage: Compute, row: Scalar | None) -> None:
        """In a scan only one row is computed."""
        axes, reduction = stage.axes[row is not None :], stage.reduction
        self._bound = self._bound.new_child({} if row is None else {stage.axes[0].counter: row})
        if reduction is None:
            with self._loops(axes):
                self._store(self._elements(stage), self._values(stage.bodies))
        elif axes and _is_better_by_rows(reduction, axes[-1]) and len(stage.bodies) == 1:
            self._reduce_by_rows(stage, reduction, axes)
        else:
            with self._loops(axes):
                totals = self._reduce(reduction)
                self._store(self._elements(stage), [totals[body.position] for body in stage.bodies])  # type: ignore[attr-defined]
        self._bound = self._bound.parents

    def _reduce(self, reduction: Reduction) -> list[Load]:
        totals = [Load(Buffer((), each.dtype, "total"), (), each.dtype) for each in reduction.totals]
        for total in totals:
            emit(loops.Allocate(total.buffer, 0, is_zeroed=True))
        self._store(totals, self._values(reduction.starts))
        with self._loops(reduction.axes):
            self._round(reduction, totals)
        return totals

    def _reduce_by_rows(self, stage: Compute, reduction: Reduction, axes: Sequence[Axis]) -> None:
        """Each total takes its terms in the same order, but neighbours advance together, which makes vectors."""
        with self._loops(axes[:-1]):
            with self._loops(axes[-1:]):
                self._store(self._elements(stage), self._values(reduction.starts))
            with self._loops([*reduction.axes, axes[-1]]):
                self._round(reduction, self._elements(stage))

    def _round(self, reduction: Reduction, totals: Sequence[Load]) -> None:
        with ExitStack() as guard:
            if reduction.condition is not None:
                guard.enter_context(when(*self._values([reduction.condition])))
            terms = [_named(term, "term") for term in self._values(reduction.terms)]
            variables = dict(zip([*reduction.totals, *reduction.nexts], [*totals, *terms], strict=True))
            combined = self._values(reduction.combined, variables)
            self._store(totals, [_named(each, "next") for each in combined] if len(totals) > 1 else combined)

    def _scan(self, scan: Scan) -> None:
        self._allocate(scan.outputs)
        frame, outer = self.frame, self.frame.buffers
        for init, output in zip(scan.inits, scan.outputs, strict=True):
            with grid(outer[init].shape) as at:
                index = tuple(as_scalar(each, INDEX) for each in at)
                emit(loops.Store(outer[output], index, Load(outer[init], index, init.dtype), frame.origin()))
        frame.buffers = {tensor: buffer for tensor, buffer in outer.items() if tensor.stage not in scan.steps}
        for output, state, update in zip(scan.outputs, scan.states, scan.updates, strict=True):
            frame.buffers[state] = frame.buffers[update] = outer[output]
        self._allocate([tensor for step in scan.steps for tensor in step.outputs])
        first, end = [frame.size(tensors[0].shape[0]) for tensors in (scan.inits, scan.states)]
        with self._loop(Local(INDEX, "row"), first, end) as row:
            for step in scan.steps:
                self._stage(step, row)
        frame.buffers = outer


def _named(value: Scalar, name: str) -> Scalar:
    if isinstance(value, Const | Local):
        return value
    emit(loops.Let(local := Local(value.dtype, name), value))
    return local


def _is_better_by_rows(reduction: Reduction, last: Axis) -> bool:
    """Whether the last axis of the result walks along the operands' memory, as in `A[i, k] * B[k, j]`."""

    def moves(*scalars: Scalar) -> bool:
        return any(isinstance(node, Count) and node.value is last.counter for node in within(*scalars))

    if len(reduction.terms) > 1 or moves(*[end for axis in reduction.axes for end in (axis.start, axis.stop)]):
        return False
    indices = [node.index for node in within(*reduction.terms) if isinstance(node, Element)]
    return any(moves(*index[-1:]) for index in indices) and not any(moves(*index[:-1]) for index in indices)
