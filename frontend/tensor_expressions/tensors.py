"""Tensors, and the stages that define them. Faults are `OperandError`s and `OperatorError`s."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from ...base.errors import Span, counted
from ...base.immutable import immutable
from ...base.ordering import finishing_order, reached
from ...ir.dtypes import INDEX
from ...ir.expr import Apply, Expr, Var
from ...ir.loop_builder import require_valid_shape
from ...ir.loops import parts
from ...ir.scalar import Local, Scalar
from ...ir.symbolic import Size, Symbol
from ...ir.types import TensorType, Type, held_types
from ..relax import kernel_operations as operations
from ..relax.kernel_operations import OperandError
from .scalars import Count, as_extent, as_scalar, current_place, typed


def plain_name(name: Any) -> str:
    """It will stand in scripts and in the templates of messages."""
    return re.sub(r"\W", "_", str(name), flags=re.ASCII) or "_"


@immutable
class Tensor:
    stage: Stage
    position: int  # among the stage's outputs
    name: str
    shape: tuple[Size, ...]
    dtype: str
    var: Var  # stands for it as the operand of an operator


class Stage:
    """What computes some tensors together. `index_dtype` is the dtype in which their sizes were written."""

    inputs: Sequence[Tensor] = ()

    def __init__(self, name: str, types: Sequence[TensorType], index_dtype: str) -> None:
        self.name, self.index_dtype, self.span = plain_name(name), index_dtype, current_place.get()
        names = [self.name if len(types) == 1 else f"{self.name}_v{at}" for at in range(len(types))]
        self.outputs = tuple(
            Tensor(self, at, name, type.sizes, type.dtype, Var(name, type))  # type: ignore[arg-type]
            for at, (name, type) in enumerate(zip(names, types, strict=True))
        )


def stages_for(tensors: Iterable[Tensor]) -> list[Stage]:
    """Each after those that it reads."""
    return finishing_order([each.stage for each in tensors], lambda stage: [x.stage for x in stage.inputs], set())


def widest(dtypes: Iterable[str]) -> str:
    return INDEX if INDEX in list(dtypes) else "int32"


def read_shape(shape: Any) -> tuple[tuple[Size, ...], str]:
    extents = [as_extent(size, "a size") for size in (shape if isinstance(shape, list | tuple) else [shape])]
    sizes = tuple(size for size, _ in extents)
    require_valid_shape(sizes)  # type: ignore[arg-type]
    return sizes, widest(dtype for _, dtype in extents)


class Placeholder(Stage):
    def __init__(self, shape: Any, dtype: Any, name: str) -> None:
        sizes, index_dtype = read_shape(shape)
        super().__init__(name, [TensorType(sizes, operations.checked_dtype(dtype))], index_dtype)


@immutable
class Element(Scalar):
    tensor: Tensor
    index: tuple[Scalar, ...]
    span: Span | None
    dtype: str


def element(tensor: Tensor, index: Sequence[Any]) -> Element:
    if len(index) != len(tensor.shape):
        raise OperandError(f"`{tensor.name}` has rank {len(tensor.shape)}, but the index has rank {len(index)}")
    positions = tuple(operations.integer(typed(each), "an index") for each in index)
    return Element(tensor, positions, current_place.get(), tensor.dtype)


@immutable
class Axis:
    index: Count
    start: Scalar
    stop: Scalar
    is_reduced: bool

    @property
    def counter(self) -> Local:
        return self.index.value  # type: ignore[return-value]


def new_axis(name: str, start: Any, stop: Any, is_reduced: bool) -> Axis:
    bounds = [operations.integer(typed(bound), "an axis's bound") for bound in (start, stop)]
    dtype = INDEX if operations.bits(operations.common_dtype(*bounds)) > 32 else "int32"
    return Axis(Count(Local(INDEX, plain_name(name)), dtype), bounds[0], bounds[1], is_reduced)


def axes_over(shape: Any, names: Sequence[str]) -> list[Axis]:
    sizes, dtype = read_shape(shape)
    if len(names) != len(sizes):
        raise OperandError(f"the shape has rank {len(sizes)}, but the formula takes {counted(len(names), 'argument')}")
    stops = [operations.converted(size, dtype) if isinstance(size, int) else Count(size, dtype) for size in sizes]
    return [new_axis(name, 0, stop, False) for name, stop in zip(names, stops, strict=True)]


@immutable
class Reduction:
    """The totals begin as `starts`. Each round that meets the condition sets them to `combined`."""

    axes: tuple[Axis, ...]
    condition: Scalar | None
    terms: tuple[Scalar, ...]
    starts: tuple[Scalar, ...]
    totals: tuple[Local, ...]  # in `combined`, these stand for the totals so far
    nexts: tuple[Local, ...]  # and these for the terms
    combined: tuple[Scalar, ...]

    @property
    def scalars(self) -> list[Scalar]:
        bounds = [bound for axis in self.axes for bound in (axis.start, axis.stop)]
        conditions = [] if self.condition is None else [self.condition]
        return [*bounds, *conditions, *self.terms, *self.starts, *self.combined]


@immutable
class Total(Scalar):
    reduction: Reduction
    position: int
    dtype: str


def reduced(
    axes: Sequence[Axis],
    condition: Any,
    terms: Sequence[Scalar],
    starts: Sequence[Any],
    variables: tuple[Sequence[Local], Sequence[Local]],
    combined: Sequence[Any],
) -> list[Total]:
    """`variables` are the totals and the next terms, as `combined` names them."""
    if not all(axis.is_reduced for axis in axes) or len(set(axes)) != len(axes):
        raise OperandError("a reduction runs over distinct axes that `te.reduce_axis` has made")
    if not len(terms) == len(starts) == len(combined):
        found = f"{counted(len(starts), 'starting value')} and {counted(len(combined), 'result')}"
        raise OperandError(f"the reduction has {counted(len(terms), 'operand')}, but {found}")

    def like_terms(values: Sequence[Any]) -> tuple[Scalar, ...]:
        return tuple(operations.converted(typed(x), term.dtype) for x, term in zip(values, terms, strict=True))

    test = None if condition is None else operations.condition(typed(condition))
    totals, nexts = map(tuple, variables)
    reduction = Reduction(tuple(axes), test, tuple(terms), like_terms(starts), totals, nexts, like_terms(combined))
    return [Total(reduction, at, term.dtype) for at, term in enumerate(terms)]


def within(*roots: Scalar) -> list[Any]:
    """Every scalar in `roots`, once."""
    return list(reached(roots, lambda node: node.reduction.scalars if isinstance(node, Total) else parts(node)))


class Compute(Stage):
    """Each output has a formula for its element at `axes`."""

    def __init__(self, name: str, shape: Any, axes: Sequence[Axis], bodies: Sequence[Any]) -> None:
        sizes, index_dtype = read_shape(shape)
        self.axes, self.bodies = tuple(axes), tuple(map(as_scalar, bodies))
        if not self.bodies:
            raise OperandError("the formula gives no value")
        nodes, reductions = within(*self.bodies), {getattr(body, "reduction", None) for body in self.bodies}
        if len(reductions) > 1 or any(isinstance(part, Total) for node in nodes for part in _inside(node)):
            advice = "give the reduction a `te.compute` of its own, and read that"
            raise OperandError("a reduction must be the whole of a formula", advice)
        self.reduction: Reduction | None = reductions.pop()
        self.inputs = list(dict.fromkeys(node.tensor for node in nodes if isinstance(node, Element)))
        super().__init__(name, [TensorType(sizes, body.dtype) for body in self.bodies], index_dtype)


def _inside(node: Scalar) -> list[Scalar]:
    return node.reduction.scalars if isinstance(node, Total) else parts(node)


class Applied(Stage):
    """An operator. A size that its type leaves unknown becomes one of `new_sizes`."""

    def __init__(self, apply: Apply, operands: Mapping[Expr, Tensor], result: Type) -> None:
        self.apply, self.operands, self.result = apply, operands, result
        self.inputs, self.new_sizes = list(operands.values()), list[Symbol]()
        types = [type.with_sizes(tuple(map(self._named, type.sizes))) for type in held_types(result) or [result]]
        name = apply.operator.relax_name.rpartition(".")[2]
        super().__init__(f"T_{name}", types, widest(x.stage.index_dtype for x in self.inputs))  # type: ignore[arg-type]

    def _named(self, size: Size | None) -> Size:
        if size is None:
            self.new_sizes.append(size := Symbol("size"))
        return size


class Scan(Stage):
    """Each output starts with the rows of its `init`. Its `update` gives each later row from the earlier ones."""

    def __init__(self, name: str, inits: Sequence[Tensor], updates: Sequence[Tensor], states: Sequence[Tensor]) -> None:
        if not len(inits) == len(updates) == len(states) > 0:
            raise OperandError("a scan needs as many initial values and updates as states")
        self.inits, self.updates, self.states = inits, updates, states
        for init, update, state in zip(inits, updates, states, strict=True):
            _check_state(init, update, state)
            if (init.shape[0], state.shape[0]) != (inits[0].shape[0], states[0].shape[0]):
                raise OperandError("the states of a scan must have equally many rows, and so must their initial values")
        if not all(isinstance(step, Compute) and step.axes for step in self.steps):
            raise OperandError("between a scan's state and its update there can only be `te.compute`s over its rows")
        read = [*inits, *[tensor for step in self.steps for tensor in step.inputs]]
        self.inputs = [each for each in dict.fromkeys(read) if each not in states and each.stage not in self.steps]
        super().__init__(name, [TensorType(each.shape, each.dtype) for each in states], states[0].stage.index_dtype)

    @cached_property
    def steps(self) -> list[Any]:
        """The stages that run once for each row."""
        steps, last = list[Stage](), {update.stage for update in self.updates}
        for stage in stages_for(self.updates):
            if stage in last or any(each in self.states or each.stage in steps for each in stage.inputs):
                steps.append(stage)
        return steps


def _check_state(init: Tensor, update: Tensor, state: Tensor) -> None:
    if not isinstance(state.stage, Placeholder) or not state.shape or not init.shape:
        raise OperandError("the state of a scan must be a placeholder with rows, and its initial value must have rows")
    if (update.shape, init.shape[1:], update.dtype, init.dtype) != (state.shape, state.shape[1:], *[state.dtype] * 2):
        raise OperandError(f"the rows of `{init.name}` and `{update.name}` must be like those of `{state.name}`")
