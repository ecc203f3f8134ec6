"""What a type rule implies for operands whose ranks or dtypes are open, by an analysis of cases.

A rule is written for known ranks and dtypes. Here it gets operands that settle theirs only when it reads them, and each
such reading splits the case into all the possible answers. A `require` that fails ends its case with all that was still
unread, so the cases are few. The operands are refused only if every case fails, and the result has what all share.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Container, Iterator, Sequence
from functools import cache, cached_property
from itertools import count, islice
from typing import Any, NamedTuple

from ..ir.dtypes import DTYPES, FLOATS, bits, is_available
from ..ir.limits import MAX_RANK
from ..ir.loop_builder import OperatorError, Stored
from ..ir.loops import Buffer
from ..ir.relations import join, rank_of
from ..ir.scalar import Dim, Local
from ..ir.symbolic import Symbolic
from ..ir.types import ANY, TENSOR_TYPES, ShapeType, TupleType, Type, tensor_type
from .application import operand_of_type
from .rules import Shape, UnknownSizeError

# What is not proved within so many cases is left to the run: that the operands are wrong, or what the result is.
_CASES_TO_REFUSE = 5000
_CASES_TO_DESCRIBE = 200

_Place = tuple[int, ...]  # of an operand, then of a field or an axis in it
_DimFor = Callable[[Symbolic | None], Local]


class _Unknown(NamedTuple):
    kind: str  # "dtype", "rank" or "size"
    place: _Place


_Answers = dict[_Unknown, Any]


@cache
def _possible(kind: str) -> Sequence[Any]:
    """The likeliest first. A rule needs a size to be static only where it counts axes."""
    if kind != "dtype":
        return range(MAX_RANK + 1)
    return sorted(filter(is_available, DTYPES), key=lambda name: (name in FLOATS, bits(name)), reverse=True)


class Case:
    """One run of a rule. Beyond the `given` answers, each is like the last of its kind, as operands often must be."""

    def __init__(self, given: _Answers) -> None:
        self.given, self.answers = given, dict(given)
        self.places: dict[Dim, _Place] = {}  # of the sizes that are no numbers

    def answer(self, kind: str, place: _Place) -> Any:
        earlier = (answer for unknown, answer in reversed(self.answers.items()) if unknown.kind == kind)
        return self.answers.setdefault(_Unknown(kind, place), next(earlier, _possible(kind)[0]))

    def others(self, wanted_size: Dim | None) -> Iterator[_Answers]:
        """With this case they cover all that agrees with the given answers."""
        before = dict(self.given)
        for unknown, taken in list(self.answers.items())[len(before) :]:
            yield from (before | {unknown: answer} for answer in _possible(unknown.kind) if answer != taken)
            before[unknown] = taken
        if wanted_size in self.places:
            yield from (before | {_Unknown("size", self.places[wanted_size]): size} for size in _possible("size"))

    def operand(self, type: Type, place: _Place, dim_for: _DimFor) -> Any:
        if isinstance(type, TupleType) and all(isinstance(field, TENSOR_TYPES) for field in type.fields):
            return tuple(self.operand(field, (*place, at), dim_for) for at, field in enumerate(type.fields))
        if isinstance(type, ShapeType) and type.is_open:
            type = ShapeType((None,) * self.answer("rank", place))
        if not isinstance(type, TENSOR_TYPES):
            return operand_of_type(type, dim_for)
        return _OpenOperand(
            lambda: self._shape(type, place, dim_for), lambda: type.dtype or self.answer("dtype", place)
        )

    def _shape(self, type: Type, place: _Place, dim_for: _DimFor) -> Shape:
        sizes = (None,) * self.answer("rank", place) if rank_of(type) is None else type.sizes
        sizes = [self.answers.get(_Unknown("size", (*place, axis)), size) for axis, size in enumerate(sizes)]
        shape = tuple(size if isinstance(size, int) else dim_for(size) for size in sizes)
        self.places |= {dim: (*place, axis) for axis, dim in enumerate(shape) if not isinstance(dim, int)}
        return shape


class _OpenOperand(Stored):
    def __init__(self, shape: Callable[[], Shape], dtype: Callable[[], str]) -> None:
        self._shape, self._dtype = shape, dtype

    @cached_property
    def shape(self) -> Shape:  # type: ignore[override]
        return self._shape()

    @cached_property
    def dtype(self) -> str:  # type: ignore[override]
        return self._dtype()

    @cached_property
    def buffer(self) -> Buffer:  # type: ignore[override]
        return Buffer(self.shape, self.dtype)


class _Search:
    """The cases that agree with `settled` and that the rule accepts. It goes on from the one that failed latest."""

    def __init__(self, rule: Callable[[Case], Type], settled: _Answers, limit: int = _CASES_TO_DESCRIBE) -> None:
        self._rule, self._limit, self._order = rule, limit, count()
        self._waiting: list[tuple[list[int], int, Iterator[_Answers]]] = [([], next(self._order), iter([settled]))]
        self.faults: list[OperatorError] = []

    @property
    def is_complete(self) -> bool:
        return not self._waiting

    def __iter__(self) -> Iterator[tuple[Case, Type]]:
        for given in islice(iter(self._next_answers, None), self._limit):
            case = Case(given)
            try:
                result = self._rule(case)
            except OperatorError as fault:
                self.faults.append(fault)
                self._add(case.others(fault.size if isinstance(fault, UnknownSizeError) else None), _progress(fault))
            else:
                self._add(case.others(None), [0])
                yield case, result

    def _add(self, cases: Iterator[_Answers], progress: list[int]) -> None:
        heapq.heappush(self._waiting, ([-position for position in progress], next(self._order), cases))

    def _next_answers(self) -> _Answers | None:
        while self._waiting:
            if (given := next(self._waiting[0][-1], None)) is not None:
                return given
            heapq.heappop(self._waiting)
        return None


def open_result(rule: Callable[[Case], Type]) -> Type:
    """No rule's shapes depend on dtypes, nor its dtypes on shapes. So the two are varied in turn, from one case."""
    if (first := next(iter(search := _Search(rule, {}, _CASES_TO_REFUSE)), None)) is None:
        if search.is_complete:
            raise max(search.faults, key=_progress)
        return ANY
    case, result = first
    dtypes = {unknown: answer for unknown, answer in case.answers.items() if unknown.kind == "dtype"}
    ranks = {unknown: answer for unknown, answer in case.answers.items() if unknown.kind != "dtype"}
    shaped, _ = _shared(_Search(rule, dtypes), result, _without_shapes)
    typed, cases = _shared(_Search(rule, ranks), result, _without_dtypes)
    if cases == 1:  # as in TVM, the sum of a float32 and a tensor of open dtype does not tell which that is
        typed = _without_dtypes(typed, dtypes.values())
    return _combined(shaped, typed)


def _progress(fault: OperatorError) -> list[int]:
    """The fault that stands latest in the rule is the program's own. Earlier ones only rule out cases."""
    positions, call = [], fault.__traceback__
    while call:
        positions.append(call.tb_lasti)
        call = call.tb_next
    return positions


def _shared(search: _Search, result: Type, loosened: Callable[[Type], Type]) -> tuple[Type, int]:
    """What all the cases' results share, and how many it took. That ends once `loosened` has nothing to remove."""
    cases = 0
    for _, other in search:
        result, cases = join(result, other), cases + 1
        if result is loosened(result):
            break
    return result if search.is_complete else loosened(result), cases


def _without_shapes(type: Type) -> Type:
    if isinstance(type, TENSOR_TYPES):
        return tensor_type(None, type.dtype)
    return ShapeType(None) if isinstance(type, ShapeType) else type.with_parts([*map(_without_shapes, type.parts)])


def _without_dtypes(type: Type, among: Container[str | None] = DTYPES) -> Type:
    if isinstance(type, TENSOR_TYPES):
        return tensor_type(type.shape, None) if type.dtype in among else type
    return type.with_parts([_without_dtypes(part, among) for part in type.parts])


def _combined(shaped: Type, typed: Type) -> Type:
    if isinstance(shaped, TENSOR_TYPES) and isinstance(typed, TENSOR_TYPES):
        return tensor_type(shaped.shape, typed.dtype)
    if isinstance(shaped, TupleType) and isinstance(typed, TupleType):
        return TupleType(tuple(map(_combined, shaped.fields, typed.fields)))
    return shaped
