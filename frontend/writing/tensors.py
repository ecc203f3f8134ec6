"""A tensor as the converters see it, and `R`, which applies one of Relax's operators to such tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from pyrsistent import pvector

from ...base.errors import CompileError, known_as
from ...ir import expr
from ...ir.dtypes import INDEX, INTEGERS, NAMES, NARROW_FLOATS
from ...ir.expr import Apply, Expr, MatchCast, Projection, ShapeExpr, Var
from ...ir.loop_builder import OperatorError
from ...ir.operator import Operator
from ...ir.provenance import in_order
from ...ir.symbolic import Size, Symbol
from ...ir.types import ANY, ShapeType, TensorType, TupleType, Type
from ...ops.calls.relax_calls import bind_call
from ...passes.type_rules.broadcast_sizes import meeting_sizes
from ...passes.type_rules.derive_types import derived_type
from .known_sizes import MAX_SYMBOLIC, array_of, known_result
from .questions import MAX_OPEN_RANK, decided
from .ranks import Ranks
from .scope import ModelError, current_scope
from .sizes import broadcast_size, product, stretched_size


class Origin(NamedTuple):
    """The application that made a tensor, so that a transposition can undo the one before."""

    operator: Any
    operands: list[Any]


def _infix(name: str, is_swapped: bool = False) -> Callable[[Tensor, Tensor | float], Tensor]:
    def method(self: Tensor, other: Tensor | float) -> Tensor:
        operands = self, other if isinstance(other, Tensor) else constant(other, self.dtype)
        return R(name, *operands[:: -1 if is_swapped else 1])

    return method


class Tensor:
    """Each size is a number or a symbolic one. A Python number beside a tensor takes that one's dtype."""

    __array_ufunc__ = None
    __add__, __radd__ = _infix("add"), _infix("add", is_swapped=True)
    __sub__, __rsub__ = _infix("subtract"), _infix("subtract", is_swapped=True)
    __mul__, __rmul__ = _infix("multiply"), _infix("multiply", is_swapped=True)
    __truediv__, __rtruediv__ = _infix("divide"), _infix("divide", is_swapped=True)
    __lt__, __le__, __gt__, __ge__ = map(_infix, ("less", "less_equal", "greater", "greater_equal"))
    __and__, __or__, __matmul__ = _infix("logical_and"), _infix("logical_or"), _infix("matmul")

    def __init__(self, type: Any, atom: Expr | None, known: np.ndarray | None = None) -> None:
        """Make one with `constant`, `of_sizes` or `tensor_of`. One that holds symbolic sizes has no atom."""
        self._type, self.atom, self.known = type, atom, known
        self._ranks: Ranks | None = None
        self._transposed: dict[tuple[int, ...], Tensor] = {}  # of a weight, which each round of a loop may ask for
        self.dtype: str = type.dtype
        self.origin: Origin | None = None
        self.unrounded: Tensor | None = None  # see `halves.py`

    def __neg__(self) -> Tensor:
        return R("negative", self)

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no truth while the model is read")

    def _in_this_case(self) -> Tensor:
        return current_scope().ranked.get(self, self) if self._type.is_open else self

    @property
    def type(self) -> Any:
        return self._in_this_case()._type

    @property
    def ranks(self) -> Ranks | None:
        """None if it may have any shape."""
        shape = self.type.shape
        return self._ranks if shape is None else Ranks({len(shape): shape}, constant(len(shape), INDEX))

    def with_ranks(self, ranks: Ranks) -> Tensor:
        tensor = Tensor(self._type, self.atom)
        tensor._ranks = ranks
        return tensor

    def ranked(self, options: Sequence[int] | None = None) -> Tensor:
        """The same with a known rank. If that is open, this asks for it (`choices.py`), and it must be an option."""
        if not self.type.is_open:
            return self._in_this_case()
        shapes, number = self._ranks or ({}, R("vm.rank_of", self))
        if options is not None:
            fits = reduce(partial(R, "logical_or"), [R("equal", number, constant(each, INDEX)) for each in options])
            require(fits, number, f"an input must have the rank {' or '.join(map(str, options))}, but has {{}}")
            if not (options := [each for each in options if each in shapes or (each >= 0 and not shapes)]):
                raise ModelError("an input has the wrong rank")
        options = options or sorted(shapes, reverse=True)
        rank = decided(number, options) if options else _small_number(number, "an undeclared rank")
        sizes = shapes.get(rank, (None,) * rank)
        scope = current_scope()
        cast = tensor_of(scope.add(MatchCast(self.expr(), TensorType(sizes, self.dtype))))
        scope.ranked = scope.ranked.set(self, cast)
        return cast

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.ranked()._type.shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def array(self) -> np.ndarray | None:
        """The content, if it is constant."""
        return None if self.known is None or self.known.dtype == object else self.known

    @property
    def narrow(self) -> Tensor:
        """What it is a cast of, if that is a constant of 16-bit floats, which folding does not widen."""
        is_cast = self.origin is not None and self.origin.operator.relax_name == "astype" and self.array is None
        return (
            self.origin.operands[0]
            if self.origin and is_cast and self.origin.operands[0].dtype in NARROW_FLOATS
            else self
        )

    def expr(self) -> Expr:
        if (atom := self._in_this_case().atom) is not None:
            return atom
        assert self.known is not None
        add, content = current_scope().add, self.known.ravel().tolist()
        if not self.shape:
            return add(_application("full", (), content[0], self.dtype))
        vector = add(_application("shape_to_tensor", content))
        vector = vector if self.dtype == INDEX else add(_application("astype", vector, self.dtype))
        return vector if self.rank == 1 else add(_application("reshape", vector, self.shape))

    def astype(self, dtype: str) -> Tensor:
        return self if dtype == self.dtype else R("astype", self, dtype)

    def reshape(self, shape: Sequence[Size]) -> Tensor:
        """One size may be -1. A 0 is a size of 0."""
        if tuple(shape) == self.type.shape:
            return self
        if 0 in shape:  # Relax reads it as a code
            self._require_empty()
            return full([0 if size == -1 else size for size in shape], 0, self.dtype)
        return R("reshape", self, shape)

    def _require_empty(self) -> None:
        count, message = R("flatten", self).shape[0], "a tensor of {} elements cannot be reshaped to hold none"
        if isinstance(count, int) and count:
            raise ModelError(message.format(count))
        if count != 0:
            require(of_sizes(count) < 1, of_sizes(count), message)

    def transpose(self, axes: Sequence[int]) -> Tensor:
        """Two in a row become one."""
        if sorted(axes) != list(range(self.rank)):
            raise ModelError(f"{list(axes)} is no order of the axes of rank {self.rank}")
        if self.known is None and self.origin and self.origin.operator.relax_name == "permute_dims":
            earlier = self.origin.operands[0].transpose([self.origin.operator.axes[axis] for axis in axes])
            return earlier.with_shape([self.shape[axis] for axis in axes])
        if list(axes) == list(range(self.rank)):
            return self
        if (result := self._transposed.get(tuple(axes))) is None:
            result = R("permute_dims", self, list(axes))
            self._transposed |= {} if result.array is None else {tuple(axes): result}
        return result

    def moved(self, source: int, target: int) -> Tensor:
        """One axis takes another place, and the others keep their order."""
        axes = [axis for axis in range(self.rank) if axis != self.axis(source)]
        axes.insert(self.axis(target), self.axis(source))
        return self.transpose(axes)

    def tiled(self, counts: Sequence[Size]) -> Tensor:
        """Repeated as a whole, so many times along each axis."""
        if all(isinstance(count, int) and count > 0 for count in counts):
            return R("tile", self, counts) if set(counts) - {1} else self
        pairs = list(zip(counts, self.shape, strict=True))
        spread = self.reshape([each for size in self.shape for each in (1, size)])
        return R("broadcast_to", spread, [each for pair in pairs for each in pair]).reshape(list(map(product, pairs)))

    def axis(self, axis: int, more: int = 0) -> int:
        """Counted from the start, in a shape with `more` further axes."""
        if not -(rank := self.rank + more) <= axis < rank:
            raise ModelError(f"axis {axis} is out of range for rank {rank}")
        return axis % rank

    def numbers(self, role: str) -> list[Any]:
        """The elements of what must be a constant."""
        if (array := self.array) is None:
            raise ModelError(f"`{role}` must be a constant: an initializer, or bound with `params`")
        return array.ravel().tolist()

    def integers(self, role: str) -> list[int]:
        self._require_integers(role)
        return self.numbers(role)

    def _require_integers(self, role: str) -> None:
        if self.dtype not in INTEGERS:
            raise ModelError(f"`{role}` must hold integers, not {self.dtype}")

    def sizes(self, role: str, count: int | None = None) -> list[Size]:
        """The elements of a few integers. Those that only the run gives become new symbols.

        If it also gives their number, that must be `count`, or else is asked for.
        """
        self._require_integers(role)
        if self.known is not None:
            return self.known.ravel().tolist()
        if isinstance(length := R("flatten", self).shape[0], int) or count is None:
            count = length if isinstance(length, int) else _small_number(of_sizes(length), f"the length of `{role}`")
        if count > MAX_SYMBOLIC:
            raise ModelError(f"`{role}` must have a length of at most {MAX_SYMBOLIC}")
        symbols, scope = tuple(Symbol(role) for _ in range(count)), current_scope()
        shape = scope.add(_application("tensor_to_shape", self.reshape([count]).astype(INDEX).expr()))
        scope.add(MatchCast(shape, ShapeType(symbols)))
        return list(symbols)

    def scalar(self) -> Tensor:
        """ONNX often gives one number as a vector."""
        return self.reshape([])

    def with_shape(self, shape: Sequence[Size | None]) -> Tensor:
        """For sizes that the converter knows better than the operator does. They are checked when it runs."""
        if self.type.is_open:
            return self.ranked([len(shape)]).with_shape(shape)
        wanted = [own if size is None else size for own, size in zip(self.shape, shape, strict=True)]
        if tuple(wanted) == self.shape:
            return self
        cast = tensor_of(current_scope().add(MatchCast(self.expr(), TensorType(tuple(wanted), self.dtype))))
        cast.origin = self.origin
        return cast


def require(condition: Tensor, count: Tensor, message: str) -> None:
    """A check that stays though nothing reads it. A `{}` in the message stands for `count`, an int64 scalar."""
    current_scope().keep(R("vm.require", condition, count, message).expr())


def _small_number(number: Tensor, subject: str) -> int:
    require(number <= MAX_OPEN_RANK, number, f"{subject} must be at most {MAX_OPEN_RANK}, but is {{}}")
    return decided(number, range(MAX_OPEN_RANK + 1))


def constant(value: Any, dtype: str | None = None) -> Tensor:
    with np.errstate(all="ignore"):
        array = in_order(np.asarray(value, dtype)).view()
    array.flags.writeable = False
    return Tensor(TensorType(array.shape, NAMES[array.dtype]), expr.Constant(array, span=current_scope().span), array)


def full(shape: Sequence[Size], value: float, dtype: str) -> Tensor:
    return R("broadcast_to", constant(value, dtype), shape)


def of_sizes(sizes: Any, dtype: str = INDEX) -> Tensor:
    """A size, or a list or an array of them, as a tensor."""
    known = array_of(sizes, dtype)
    return Tensor(TensorType(known.shape, dtype), None, known) if known.dtype == object else constant(known)


def tensor_of(atom: Expr, hints: Sequence[Size | None] = ()) -> Tensor:
    """A size that the type leaves unknown becomes its hint, or a new symbol."""
    scope = current_scope()
    if (type := scope.module.type_of(atom)).has_unknown_dim:
        known = [hints[at] if size is None and at < len(hints) else size for at, size in enumerate(type.sizes)]
        sizes = [scope.new_dimension("size") if size is None else size for size in known]
        atom = scope.add(MatchCast(atom, type := type.with_sizes(sizes)))
    scope.bounds.note_shape(type.sizes)
    return Tensor(type, atom)


def _application(name: str, /, *args: Any, **named: Any) -> Apply:
    try:
        operator, operands = bind_call(name, args, named)
    except OperatorError as fault:
        raise ModelError(str(fault)) from None
    return Apply(operator, pvector(operands), span=current_scope().span)


def R(name: str, /, *args: Any, **named: Any) -> Any:
    """Takes what `R.<name>` takes in TVMScript, and gives a tensor or a list of them. What is known is computed now."""
    tensors: dict[Expr, Tensor] = {}

    def stand_in(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [stand_in(item) for item in value]
        if not isinstance(value, Tensor):
            return value
        value = value.ranked() if value._ranks else value._in_this_case()  # any other is known when the entry is called
        tensors[atom := value.atom or Var("", value.type)] = value
        return atom

    apply = _application(name, *map(stand_in, args), **{key: stand_in(value) for key, value in named.items()})
    operands = [_operand(arg, tensors) for arg in apply.args]
    if (result := _computed(apply, operands)) is None:
        result = _emitted(apply, tensors, _hints(apply.operator, operands))
    if isinstance(result, Tensor):
        result.origin = Origin(apply.operator, operands)
    return result


def _operand(arg: Any, tensors: dict[Expr, Tensor]) -> Any:
    """A tensor, or a tuple of them."""
    if isinstance(arg, expr.Tuple):
        return tuple(tensors[field] for field in arg.fields)
    if isinstance(arg, ShapeExpr):
        return tuple(map(of_sizes, arg.type.sizes))
    if isinstance(arg, expr.PrimValue):
        return of_sizes(arg.type.value) if arg.type.symbols else constant(arg.as_constant().value)
    return tensors[arg]


def _type_of(apply: Apply) -> Type:
    try:
        return derived_type(apply, current_scope().module)
    except CompileError as error:
        raise ModelError(error.message.partition(": ")[2]) from None


def _computed(apply: Apply, operands: Sequence[Any]) -> Tensor | list[Tensor] | None:
    type = _type_of(apply)
    known = [tuple(each.known for each in x) if isinstance(x, tuple) else x.known for x in operands]
    if any(array is None for each in known for array in (each if isinstance(each, tuple) else [each])):
        return None
    if (result := known_result(apply.operator, known, type)) is None:
        return None
    pairs = zip(result, type.parts, strict=True) if isinstance(result, tuple) else [(result, type)]
    made = [of_sizes(x, known_as(TensorType, part).dtype) if x.dtype == object else constant(x) for x, part in pairs]
    return made if isinstance(result, tuple) else made[0]


def _emitted(apply: Apply, tensors: dict[Expr, Tensor], hints: Sequence[Size | None]) -> Tensor | list[Tensor]:
    def written(arg: Expr) -> Expr:
        if isinstance(arg, expr.Tuple):
            return expr.Tuple(pvector(map(written, arg.fields)))
        return tensors[arg].expr() if arg in tensors else arg

    scope = current_scope()
    result = scope.add(Apply(apply.operator, pvector(map(written, apply.args)), span=apply.span))
    if isinstance(result.type, TupleType):
        return [
            tensor_of(scope.add(Projection(result, index, span=scope.span))) for index in range(len(result.type.fields))
        ]
    return tensor_of(result, hints)


def _hints(operator: Operator, operands: Sequence[Any]) -> list[Size | None]:
    meetings = meeting_sizes(operator, [x.type if isinstance(x, Tensor) else ANY for x in operands])
    return [reduce(stretched_size, [size for size in sizes if size is not None]) for sizes in meetings]


def broadcast_shape(*shapes: Sequence[Size]) -> list[Size | None]:
    result: list[Size | None] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis in range(-len(shape), 0):
            result[axis] = None if (size := result[axis]) is None else broadcast_size(size, shape[axis])
    return result
