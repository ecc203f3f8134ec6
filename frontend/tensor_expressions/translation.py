"""From the scalars of tensor expressions to those of a kernel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ...base.errors import Span
from ...base.ordering import reached
from ...ir import loops
from ...ir.dtypes import INDEX
from ...ir.limits import MAX_NESTING, deep_recursion
from ...ir.loop_builder import emit
from ...ir.loops import Buffer, Divisor, Load, parts, with_parts
from ...ir.scalar import Choice, Const, Dim, Local, Primitive, Scalar, as_dim, cast
from ...ir.symbolic import COMPARISONS, CONNECTIVES, Size, Symbol, Symbolic, fold
from ..relax import kernel_operations as operations
from ..relax.kernel_operations import Measures, OperandError
from ..relax.kernel_printer import scalar_text
from .scalars import Count, Placed
from .tensors import Element, Tensor, Total

_COUNTING = ("add", "sub", "mul", "div", "rem", "floordiv", "floormod", "min", "max")
_TOO_LARGE = "the expression is too large", "make its parts tensors of their own"


class Frame:
    """What the tensors, sizes and variables of a tensor expression are in one kernel."""

    def __init__(self) -> None:
        self.buffers: dict[Tensor, Buffer] = {}
        self.variables: dict[Symbol | Local, Local] = {}
        self.free: dict[Symbol | Local, Span | None] = {}  # the variables that nothing has given a value
        self.places: list[Span | None] = []
        self.span: Span | None = None  # of the stage in hand

    def origin(self, span: Span | None = None) -> int:
        if not self.places or self.places[-1] is not (span or self.span):
            self.places.append(span or self.span)
        return len(self.places)

    def declare(self, variable: Symbol | Local) -> Local:
        if variable not in self.variables:
            self.variables[variable] = Local(getattr(variable, "dtype", INDEX), variable.name)
        return self.variables[variable]

    def variable(self, variable: Symbol | Local) -> Local:
        if variable not in self.variables:
            self.free[variable] = self.span
        return self.declare(variable)

    def size(self, size: Size) -> Scalar:
        return fold(size, lambda x: Const(x, INDEX) if isinstance(x, int) else self.variable(x), self._combined)

    def _combined(self, name: str, *args: Scalar) -> Scalar:
        if name in CONNECTIVES:
            return getattr(operations, name)(*args)
        if name == "select":
            return operations.choice(*args)
        wide = [cast(arg, INDEX) for arg in args]
        if name in operations.DIVISIONS:
            return operations.division(name, self.origin(), *wide)
        return (operations.comparison if name in COMPARISONS else operations.arithmetic)(name, *wide)

    def shape(self, tensor: Tensor) -> tuple[Dim, ...]:
        return tuple(as_dim(self.size(size)) for size in tensor.shape)


class Translation:
    """For scalars that are evaluated at one point of a kernel. `bound` has the counters and totals that exist there.

    Arithmetic on indices and sizes is done in 64 bits, where it cannot wrap, so that its bounds can be proved.
    """

    def __init__(self, frame: Frame, bound: Mapping[Local, Scalar]) -> None:
        self._frame, self._bound = frame, bound
        self._done: dict[Scalar, Scalar] = {}
        self._wide: dict[Scalar, Scalar] = {}  # for a translation that only narrows, its operand
        self._named: set[Scalar] = set()
        self._span, self._depth = frame.span, 0

    def values(self, roots: Sequence[Scalar]) -> list[Scalar]:
        """What they share, and evaluate in any case, gets a name first."""
        uses = Counter([*roots, *[part for node in loops.walk(*roots) for part in parts(node)]])
        certain = reached(roots, lambda node: [node.condition] if isinstance(node, Choice) else parts(node))
        self._named = {node for node in certain if uses[node] > 1 and node.dtype != "bool"}
        return [self._small(self._scalar(root)) for root in roots]

    def index(self, position: Scalar) -> Scalar:
        return self._as_index(*self.values([position]))

    def _as_index(self, value: Scalar) -> Scalar:
        return cast(self._wide.get(value, value), INDEX)

    def _small(self, value: Scalar) -> Scalar:
        if Measures().is_too_large(value):
            raise OperandError(*_TOO_LARGE)
        return value

    def _scalar(self, node: Scalar) -> Scalar:
        if node not in self._done:
            self._depth += 1
            if self._depth > MAX_NESTING:
                raise OperandError(*_TOO_LARGE)
            value = self._translated(node)
            self._depth -= 1
            self._done[node] = self._let(value) if node in self._named else value
        return self._done[node]

    def _let(self, value: Scalar) -> Scalar:
        if value in self._wide:
            return self._narrowed(self._let(self._wide[value]), value.dtype)
        if isinstance(value, Const | Local):
            return value
        emit(loops.Let(local := Local(value.dtype), self._small(value)))
        return local

    def _translated(self, node: Scalar) -> Scalar:
        match node:
            case Count(Local() as counter, dtype):
                return self._narrowed(self.counter(counter), dtype)
            case Count(Symbolic() as size, dtype):
                return self._narrowed(self._frame.size(size), dtype)
            case Local():
                return self._bound[node] if node in self._bound else self._frame.variable(node)
            case Element(tensor, index, span, dtype):
                positions = tuple([self._as_index(self._scalar(each)) for each in index])
                return Load(self._frame.buffers[tensor], positions, dtype, self._frame.origin(span))
            case Placed(value, span):
                outer, self._span = self._span, span
                value, self._span = self._scalar(value), outer
                return value
            case Divisor(value, dtype):
                return self._widened(Divisor(self._scalar(value), dtype, self._frame.origin(self._span)))
        return self._widened(with_parts(node, self._scalar))

    def counter(self, counter: Local) -> Scalar:
        if counter not in self._bound:
            raise OperandError(
                f"the axis `{counter.name}` is used outside the reduction or the formula that runs over it"
            )
        return self._bound[counter]

    def _narrowed(self, wide: Scalar, dtype: str) -> Scalar:
        if (narrow := cast(wide, dtype)) is not wide and wide.dtype == INDEX:
            self._wide[narrow] = wide
        return narrow

    def _widened(self, node: Any) -> Scalar:
        """Its parts are translated."""
        operands = parts(node)[isinstance(node, Choice) :]
        if not any(x in self._wide for x in operands) or not all(
            x in self._wide or isinstance(x, Const) for x in operands
        ):
            return node
        wide = tuple(map(self._as_index, operands))
        match node:
            case Primitive("cast", _, dtype):
                return cast(wide[0], dtype)
            case Primitive(name) if name in COMPARISONS:
                return Primitive(name, wide, "bool")
            case Primitive(name, _, dtype) if name in _COUNTING:
                return self._narrowed(Primitive(name, wide, INDEX), dtype)
            case Choice(condition, _, _, dtype):
                return self._narrowed(Choice(condition, wide[0], wide[1], INDEX), dtype)
            case Divisor(_, dtype, origin):
                return self._narrowed(Divisor(wide[0], INDEX, origin), dtype)
        return node


class _ForShowing(Translation):
    def counter(self, counter: Local) -> Scalar:
        return counter

    def _translated(self, node: Scalar) -> Scalar:
        if isinstance(node, Element):
            self._frame.buffers.setdefault(node.tensor, Buffer((), node.dtype, node.tensor.name))
        return Local(node.dtype, "total") if isinstance(node, Total) else super()._translated(node)

    def text(self, scalar: Scalar) -> str:
        value = self._small(self._scalar(scalar))
        return scalar_text(self._wide.get(value, value))


def formula_text(scalar: Scalar) -> str:
    if isinstance(scalar, Total):
        axes = ", ".join(axis.counter.name for axis in scalar.reduction.axes)
        return f"reduce({formula_text(scalar.reduction.terms[scalar.position])}, axis=[{axes}])"
    try:
        with deep_recursion():
            return _ForShowing(Frame(), {}).text(scalar)
    except OperandError:
        return "<a large expression>"
