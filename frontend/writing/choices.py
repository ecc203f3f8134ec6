"""Write code once for each case of what only the run decides: a condition, a rank, the length of a shape.

A converter just asks, with `holds`, `decided` or `Tensor.shape`. It is then called anew for each answer, in a branch of
its own, so it must ask the same questions each time, and ask before it writes what is dear. A case in which it raises
`ModelError` becomes a fault of the run that gets there, and only if all do is the error passed on. The
faults have been written by then, so a scope in which one is caught is good for nothing but to fail.
"""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import field
from functools import reduce
from itertools import count
from typing import Any

import numpy as np
from pyrsistent import pvector

from ...base.classes import dataclass
from ...base.errors import known_as
from ...ir.dtypes import FLOATS, INDEX
from ...ir.expr import Block, Expr, If, Tuple
from ...ir.relations import rank_of
from .blocks import bundled
from .forms import Form, atoms_of, form_of, unbundled
from .known_sizes import MAX_SYMBOLIC
from .questions import Undecided, answering
from .scope import ModelError, Scope, current_scope, entered, inner_scope
from .tensors import R, Tensor, constant
from .values import Value

_MAX_TRIALS = 5000  # of one step, in all its cases
Values = ChainMap[Any, Any]


def by_cases(write: Callable[[], Sequence[Value]]) -> list[Any]:
    """What `write` gives. A tensor whose rank differs between the cases remembers its shape in each."""
    cases = Cases(values := ChainMap())
    cases.run(lambda own: own.update(enumerate(write())))
    cases.merge(cases.names())
    return [values[at] for at in range(len(values))]


def fail(fault: ModelError) -> None:
    """End the run that gets here."""
    scope = current_scope()
    own, scope.span = scope.span, fault.span or scope.span
    scope.keep(R("vm.require", constant(False), constant(0, INDEX), str(fault)).expr())
    scope.span = own


@dataclass
class _Case:
    scope: Scope
    values: Values
    condition: Expr | None = None  # in the scope around it
    parts: list[_Case] = field(default_factory=list)  # none, or at least two, of which exactly one holds
    fault: ModelError | None = None

    def leaves(self) -> list[_Case]:
        return [leaf for part in self.parts for leaf in part.leaves()] or [self]


class Cases:
    """The open cases of the current scope. Each has its own table of values, in front of the given one."""

    def __init__(self, values: Values) -> None:
        self._whole = _Case(current_scope(), values)

    def __len__(self) -> int:
        return len(self._whole.leaves())

    def run(self, write: Callable[[Values], None]) -> None:
        """Take a step in each case."""
        self._run(self._whole, write, (), count())
        if self._whole.fault:
            raise self._whole.fault

    def _run(self, case: _Case, write: Callable[[Values], None], answers: Sequence[int], trials: Iterator[int]) -> None:
        if next(trials) > _MAX_TRIALS:
            raise ModelError("too many of its ranks depend on the run; declare the shapes of the model's inputs")
        options = () if case.parts else _attempt(case, write, answers)
        for at, part in enumerate(case.parts):
            self._run(part, write, [*answers, *options[at : at + 1]], trials)
        if case.parts:
            _drop_failed_parts(case)

    def names(self) -> list[Hashable]:
        """Of the values that were written in the cases."""
        case, names = self._whole, []
        while case.parts:
            case = case.parts[0]
            names += case.values.maps[0]
        return names

    def differ_in(self, name: Hashable) -> bool:
        """Whether a rank would have to be asked for again after a merge."""
        return len(set(self._in_each(lambda values: _rank_in(values.get(name))))) > 1

    def _in_each(self, compute: Callable[[Values], Any]) -> list[Any]:
        results = []
        for leaf in self._whole.leaves():
            with entered(leaf.scope):
                results.append(compute(leaf.values))
        return results

    def convert(self, name: Hashable, like: Callable[[Any, Any], Any]) -> None:
        """In each case, replace the value by what `like` makes of it and of that of each case."""
        others = self._in_each(lambda values: values[name])
        self._in_each(lambda values: values.update({name: reduce(like, others, values[name])}))

    def merge(self, names: Iterable[Hashable]) -> None:
        """Close the branches, and put these values in the given table."""
        whole, differing, forms = self._whole, [], []
        if not whole.parts:
            return
        for name in names:
            first, *others = self._in_each(lambda values, name=name: values[name])
            if all(_is_same(first, other) for other in others):
                whole.values[name] = first
            else:
                differing.append(name)
                each = self._in_each(lambda values, name=name: form_of(values[name], whole.scope.symbols))
                forms.append(reduce(Form.joined, each))
        result = _branches(whole.parts, lambda values: bundled(atoms_of([values[name] for name in differing], forms)))
        whole.values.update(zip(differing, unbundled(result, forms), strict=True))
        whole.parts = []


def _attempt(case: _Case, write: Callable[[Values], None], answers: Sequence[int]) -> Sequence[int]:
    """If the step asks a further question, the case gets a part for each of the options, which are returned."""
    ranked = case.scope.ranked
    with entered(case.scope) as scope:
        try:
            with answering(answers):
                write(case.values)
        except Undecided as asked:
            scope.ranked = ranked  # each part must be asked all over again
            conditions = [_is(asked.question, option).expr() for option in asked.options]
            case.parts = [_Case(inner_scope(), case.values.new_child(), each) for each in conditions]
            return asked.options
        except ModelError as fault:
            case.fault = fault
            fail(fault)
    return ()


def _is(question: Tensor, option: int) -> Tensor:
    if question.dtype == "bool":
        return question if option else R("logical_not", question)
    return R("equal", question, constant(option, question.dtype))


def _drop_failed_parts(case: _Case) -> None:
    """They become checks, and a part that is left alone needs no branch."""
    nothing, failed = Tuple(pvector()), [part for part in case.parts if part.fault]
    for part in failed:
        case.scope.add(If(known_as(Expr, part.condition), part.scope.block(nothing), Block(pvector(), nothing)))
    case.parts = [part for part in case.parts if not part.fault]
    if not case.parts:
        votes = Counter(str(part.fault) for part in failed)
        case.fault = max((part.fault for part in failed), key=lambda fault: votes[str(fault)])
    elif len(case.parts) == 1:
        (only,) = case.parts
        case.scope.absorb(only.scope)
        case.values.update(only.values.maps[0])
        case.parts = only.parts


def _branches(parts: Sequence[_Case], result: Callable[[Values], Expr]) -> Expr:
    def block(cases: Sequence[_Case]) -> Block:
        with entered(cases[0].scope if len(cases) == 1 else inner_scope()) as scope:
            inner = cases[0].parts if len(cases) == 1 else cases
            return scope.block(_branches(inner, result) if inner else result(cases[0].values))

    return current_scope().add(If(known_as(Expr, parts[0].condition), block(parts[:1]), block(parts[1:])))


def _rank_in(value: Any) -> Hashable:
    """The length of a known vector is as good as a rank."""
    if not isinstance(value, Tensor):
        return None
    return value.type.shape if value.known is not None and value.dtype == INDEX else rank_of(value.type)


def _is_same(first: Any, other: Any) -> bool:
    if first is other:
        return True
    if not all(isinstance(x, Tensor) and x.known is not None and x.known.size <= MAX_SYMBOLIC for x in (first, other)):
        return False
    return first.type is other.type and first.dtype not in FLOATS and np.array_equal(first.known, other.known)
