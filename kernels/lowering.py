"""Turn a group of operators into one kernel in loop IR."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..base.classes import dataclass
from ..base.errors import known_as
from ..ir.loop_builder import (
    Operand,
    OperatorError,
    ScalarOperand,
    Stored,
    TensorSpec,
    allocate,
    building,
    current_builder,
    grid,
    let,
)
from ..ir.loops import Buffer, Kernel, Takeover
from ..ir.operator import Operator
from ..ir.scalar import Dim, Index, Local, Scalar, Value, as_scalar, const, equal
from ..ir.types import TensorType
from ..ops.application import infer, map_tensors, operand_of_type, tensors_of, write_kernel
from .user import UserRecipe, lower_user_kernel


@dataclass(frozen=True, slots=True)
class Literal:
    """A scalar constant, compiled into the kernel. Held as bytes, so that equal literals have equal bits."""

    content: bytes
    dtype: str


@dataclass(frozen=True, slots=True)
class Result:
    """A step's result, or the field at `index` if that is a tuple."""

    step: int
    index: int = 0


@dataclass(frozen=True, slots=True)
class Step:
    """An operand is a `Literal`, a `Result`, an input's number, or a tuple of those."""

    operator: Operator
    operands: tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class Waiting:
    """Of a kernel that may meet values which wait for a batch. Only the executor `vm` heeds it."""

    pending: tuple[int, ...]  # the inputs that may wait. A scalar among them is given as an object
    boxes_results: bool = False  # whether its scalars are objects too
    batch: tuple[int, ...] = ()  # of a product: the kernel for a whole batch, and any that packs its weight
    rows: int = 0  # the input that has those


@dataclass(frozen=True, slots=True)
class Recipe:
    """All that decides a kernel's code, so equal recipes share one kernel. The pass `fuse` says what may be in one."""

    inputs: tuple[TensorType, ...]
    steps: tuple[Step, ...]
    results: tuple[TensorType, ...]
    outputs: tuple[Result, ...] = ()  # by default, all that the last step gives
    may_share: bool = False  # whether a result may have an input's memory, as nothing overwrites either
    reusable: tuple[int, ...] = ()  # the inputs that the result can be written over, if the call says that one is spent
    overwrites: bool = False  # it has no result, and writes to the input `updated` instead
    waiting: Waiting | None = None

    @property
    def name(self) -> str:
        return "+".join(step.operator.name for step in self.steps)

    @property
    def updated(self) -> int | None:
        """The input with which the result starts, if that could be the result."""
        last = self.steps[-1]
        return last.operands[0] if last.operator.starts_with_first and (self.reusable or self.overwrites) else None

    def in_place(self) -> Recipe:
        return replace(self, results=(), may_share=False, reusable=(), overwrites=True)


def reusable_inputs(recipe: Recipe) -> tuple[int, ...]:
    """The one that an update starts with, or those of the result's type that only pointwise steps lead from."""
    if len(recipe.results) != 1 or not (result := recipe.results[0]).shape:
        return ()
    if (last := recipe.steps[-1]).operator.starts_with_first:
        uses = [operand for step in recipe.steps for operand in _operands_of(step)]
        return (first,) if isinstance(first := last.operands[0], int) and uses.count(first) == 1 else ()
    if any(step.operator.writes_once for step in recipe.steps):
        return ()
    return tuple(at for at, type in enumerate(recipe.inputs) if type == result and _is_read_in_step(recipe, at))


def _operands_of(step: Step) -> list[Any]:
    return [each for operand in step.operands for each in tensors_of(operand)]


def _is_read_in_step(recipe: Recipe, input: int) -> bool:
    """Whether each element of the one result comes from that of the input at its own index, and from no other."""
    dependent: set[int | Result] = {input}
    for number, step in enumerate(recipe.steps):
        reads = [at for at, operand in enumerate(_operands_of(step)) if operand in dependent]
        if reads and not (step.operator.is_elementwise or (step.operator.keeps_positions and reads == [0])):
            return False
        dependent |= {Result(number)} if reads else set()
    return (recipe.outputs or [Result(len(recipe.steps) - 1)])[0] in dependent


def lower(recipe: Recipe | UserRecipe) -> Kernel:
    if isinstance(recipe, UserRecipe):
        return lower_user_kernel(recipe)
    with building() as builder:
        inputs = [operand_of_type(type) if type.shape else ScalarOperand(Local(type.dtype)) for type in recipe.inputs]
        spent = Local() if recipe.reusable else None
        try:
            results = tuple(map(_in_kernel, _Lowering(recipe, inputs, spent).write()))
        except OperatorError as fault:  # a literal can reveal a fault that the types did not
            if fault.check is None:
                raise
            builder.bodies[0].append(fault.check)
            results = tuple(_in_kernel(allocate([0] * len(t.shape), t.dtype)) for t in recipe.results)
    params = tuple(known_as(Local, x.value) if isinstance(x, ScalarOperand) else x.buffer for x in inputs)
    return Kernel(recipe.name, (*params, spent) if spent is not None else params, tuple(builder.bodies[0]), results)


def _in_kernel(result: Operand) -> Buffer | Scalar:
    return result.buffer if result.rank and isinstance(result, Stored) else result[()]


class _Lowering:
    """Writes each step's checks in order, and then the loops of all that was left to be computed on demand."""

    def __init__(self, recipe: Recipe, inputs: Sequence[Operand], spent: Local | None) -> None:
        self._spent = spent
        self._recipe, self._inputs, self._builder = recipe, inputs, current_builder()
        self._results: list[tuple[Operand, ...]] = []
        self._anchor: _Anchor | None = None

    def write(self) -> list[Operand]:
        for number, step in enumerate(self._recipe.steps):
            self._builder.origin = number
            operands = [map_tensors(operand, self._resolve) for operand in step.operands]
            self._results.append(tensors_of(self._step(step.operator, operands)))
        outputs = [self._resolve(output) for output in self._recipe.outputs] or self._results[-1]
        stored = self._store([x for x in dict.fromkeys(outputs) if isinstance(x, _OnDemand | _Anchor)])
        return [stored.get(x, x) for x in outputs]

    def _resolve(self, operand: int | Literal | Result) -> Operand:
        if isinstance(operand, Literal):
            return ScalarOperand(const(np.frombuffer(operand.content, operand.dtype)[0].item(), operand.dtype))
        return self._inputs[operand] if isinstance(operand, int) else self._results[operand.step][operand.index]

    def _step(self, operator: Operator, operands: Sequence[Any]) -> Any:
        if operator.is_elementwise and all(x.rank == 0 for x in operands):
            infer(operator, operands)
            return ScalarOperand(let(operator.element((), *operands)))
        is_last = len(self._results) == len(self._recipe.steps) - 1
        if operator.is_pointwise or (operator.only_moves and (self._recipe.outputs or not is_last)):
            specs = map_tensors(infer(operator, operands), _with_sizes_evaluated)
            pairs = zip(tensors_of(specs), tensors_of(operator.formulas(specs, *operands)), strict=True)
            return tuple(_OnDemand(spec, formula, operator.is_pointwise) for spec, formula in pairs)
        if is_last and operator.is_identity and not self._recipe.may_share and operands[0].rank:
            spec = _with_sizes_evaluated(infer(operator, operands))
            return _OnDemand(spec, operands[0].element, False)  # a write to either must not show in the other
        if is_last and self._recipe.overwrites:
            infer(operator, operands)
            operands[0].starts_filled = True
            return operator.compute(operands[0], *operands) or ()
        if is_last:
            return write_kernel(operator, operands, self._takeover(operator, operands))
        self._anchor = _Anchor(operator, operands)
        return self._anchor

    def _takeover(self, operator: Operator, operands: Sequence[Any]) -> Takeover | None:
        """How the result of the last step gets the memory of its first operand."""
        first = next(iter(tensors_of(operands[0])), None) if operands else None
        if type(first) is not Stored or first not in self._inputs:
            return None
        if operator.keeps_order:
            return Takeover("view", first.buffer) if self._recipe.may_share else None
        if (axis := operator.appended_axis(first.rank)) is not None:
            may_grow = self._recipe.may_share and not isinstance(first.shape[axis], int)
            return Takeover("append", first.buffer, axis=axis) if may_grow else None
        return Takeover("update", first.buffer, self._spent) if self._spent is not None else None

    def _store(self, outputs: list[Operand]) -> dict[Operand, Stored]:
        """Outputs of one shape share a loop, which is the anchor's if they can."""
        stored: dict[Operand, Stored] = {}
        if anchor := self._anchor:
            fits = all(_have_one_shape(x, anchor) for x in outputs)  # a later step may stretch a size of `?`
            stored = anchor.write(outputs if fits else [anchor])
        reuse = None if self._spent is None else Takeover("reuse", spent=self._spent)
        pending = {x: allocate(x.shape, x.dtype, reuse) for x in outputs if x not in stored}
        while pending:
            first = next(iter(pending))
            alike = {x: pending.pop(x) for x in list(pending) if _have_one_shape(x, first)}
            with grid(first.shape) as at:
                _store_elements(alike, at, at)
            stored |= alike
        return stored


def _with_sizes_evaluated(spec: TensorSpec) -> TensorSpec:
    return TensorSpec([let(size) for size in spec.shape], spec.dtype)


def _have_one_shape(one: TensorSpec, other: TensorSpec) -> bool:
    return one.rank == other.rank and all(equal(a, b) is True for a, b in zip(one.shape, other.shape, strict=True))


def _store_elements(targets: dict[Operand, Stored], read_at: Index, at: Index) -> None:
    for target, value in [(target, let(x[read_at])) for x, target in targets.items()]:
        target[at] = value


class _OnDemand(Operand):
    """A result that is not in memory: each element is computed where it is read."""

    def __init__(self, spec: TensorSpec, formula: Callable[[Index], Scalar], is_pointwise: bool) -> None:
        super().__init__(spec.shape, spec.dtype)
        self._formula, self._is_pointwise = formula, is_pointwise
        self._last_read: tuple[Index, object, Scalar] | None = None

    def element(self, at: Index) -> Scalar:
        return self._read(at, at)

    def broadcast(self, at: Index) -> Scalar:
        # Pointwise operands stretch to the reader's shape just as they do to this one.
        return self._read(at, at if self._is_pointwise else self.stretched(at))

    def _read(self, asked: Index, at: Index) -> Scalar:
        # All readers ask at one index, so remembering the last read computes a shared value once.
        body = current_builder().bodies[-1]
        if self._last_read is None or self._last_read[0] != asked or self._last_read[1] is not body:
            self._last_read = asked, body, let(self._formula(at))
        return self._last_read[2]


class _Anchor(Stored):
    """The result of an operator that `writes_once`. Storing an element of it stores what the later steps make of it."""

    def __init__(self, operator: Operator, operands: Sequence[Any]) -> None:
        spec = _with_sizes_evaluated(infer(operator, operands))
        super().__init__(spec.shape, spec.dtype)
        self._operator, self._operands = operator, operands
        self._origin, self._position = current_builder().origin, len(current_builder().bodies[0])
        self._targets: dict[Operand, Stored] = {}
        self._in_hand: Scalar | None = None

    def write(self, outputs: list[Operand]) -> dict[Operand, Stored]:
        builder = current_builder()
        body, last_origin = builder.bodies[0], builder.origin
        later, body[self._position :] = body[self._position :], []  # a result that is too large is the earlier fault
        builder.origin = self._origin
        self._targets = {x: allocate(self.shape, x.dtype) for x in outputs}
        body += later
        self._operator.compute(self, *self._operands)
        builder.origin, self._in_hand = last_origin, None
        return dict(self._targets)

    def element(self, at: Index) -> Scalar:
        return self._targets[self][at] if self._in_hand is None else self._in_hand

    def __setitem__(self, at: Sequence[Dim] | Dim, value: Value) -> None:
        index, self._in_hand = self._full_index(at), let(as_scalar(value, self.dtype))
        _store_elements(self._targets, tuple(map(let, index)), index)
