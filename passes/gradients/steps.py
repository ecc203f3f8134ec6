"""Differentiate a *run*: operators that follow one another with no call or branch between them.

Its backward step is one closure. Within that, gradients are plain values, so they fuse. It saves the results of the
other operators and computes the pointwise ones again, which leaves the forward code fused as it was.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import product, zip_longest
from typing import Any

from pyrsistent import pvector

from ...base.contexts import setting
from ...base.errors import CompileError, Span
from ...base.ordering import strong_components
from ...ir.expr import ATOMS, Apply, Expr, Function, Projection, Tuple
from ...ir.loop_builder import OperatorError
from ...ir.operator import Operator
from ...ir.types import UNIT
from ...ops.derivatives import Added, Refused, RowProducts, Term, call, is_flat, number, writer, zeros
from ...ops.registry import RELAY_OPERATORS
from ..machinery.liveness import without_dead_bindings
from .code import Code, term, type_of
from .totals import STEP, Tape, Totals, with_static_sizes

_MOST_TOGETHER = 8  # as fusion allows


@dataclass(eq=False)
class Tracked:
    """A tensor of floats. It gets a total when code beyond its run needs one."""

    atom: Expr
    is_active: bool
    total: Any = None
    run: Run | None = None  # in which an operator made it
    whole: Expr | None = None  # the pair of both


@dataclass(eq=False)
class _Application:
    operator: Operator
    operands: list[Any]  # each is a `Tracked`, an atom or a tuple of those
    result: Any
    span: Span | None
    is_active: bool
    before: Code  # a gap just ahead of it


_Axis = tuple[Expr, int]


def _leaves(value: Any) -> list[Any]:
    return [leaf for part in value for leaf in _leaves(part)] if type(value) in (tuple, list) else [value]


def tracked_in(value: Any) -> list[Tracked]:
    return [leaf for leaf in _leaves(value) if isinstance(leaf, Tracked)]


def _atom_of(value: Any) -> Expr:
    return value.atom if isinstance(value, Tracked) else value


class Run:
    def __init__(self, start: Code, totals: Totals) -> None:
        self._start, self._totals = start, totals  # which is ahead of its operators
        self._applications: list[_Application] = []
        self.has_exported = False  # whether a value of its own may be read back

    def total_of(self, tensor: Tracked) -> Expr:
        self.has_exported = True
        tensor.total = tensor.total or self._totals.new(self._start, type_of(tensor.atom))
        return tensor.total

    def record(self, apply: Apply, operands: list[Any], result: Any, before: Code | None = None) -> None:
        inputs, outputs = [[each for each in tracked_in(part) if each.is_active] for part in (operands, result)]
        if type(apply.operator).pullback is is_flat:
            inputs = []
        if inputs and (outputs or apply.operator.result_class) and apply.operator.pullback is None:
            advice = "pass its result through `stop_gradient` if no derivative is wanted"
            raise CompileError(
                f"`{apply.operator.name}` has no derivative, and the gradient passes through it", apply.span, advice
            )
        for tensor in inputs if outputs else ():
            if tensor.run and tensor.run is not self:
                tensor.run.total_of(tensor)
        for tensor in outputs:
            tensor.is_active, tensor.run = bool(inputs), self
        is_active = bool(inputs and outputs)
        self._applications.append(
            _Application(apply.operator, operands, result, apply.span, is_active, before or self._start)
        )

    def finish(self, end: Code, tape: Tape, tape_atom: Expr) -> None:
        """Once all code after it has asked for its totals. `end` is where it ends."""
        out, step = Code(end.span), _Step(self._applications, self._totals, end)
        parts = [part for part in self._independent_parts() if _outputs_of(part)]
        with out.writing():
            for part in parts:
                step.write(out, part)
        if parts:
            function = Function(pvector(), out.block(out.tuple([])), UNIT, span=end.span)
            tape.push(end, tape_atom, end.bind(without_dead_bindings(function, _has_effects), STEP, "step"))

    def pull_back_here(self, target: Tracked, wanted: Sequence[Tracked], presumes_fit: bool) -> dict[Tracked, Term]:
        """In place of `finish`, for a run that is all there is. The gradients go where it starts, with no step."""
        backward = _Backward(_Step([], self._totals, self._start), self._start, presumes_fit)
        return backward.sums_for([each for each in self._applications if each.is_active], target, wanted)

    def _independent_parts(self) -> list[list[_Application]]:
        """One that no gradient has reached is skipped, as its infinities would turn zeros into NaNs."""
        active = [each for each in self._applications if each.is_active]
        makers = {tensor: each for each in active for tensor in tracked_in(each.result)}
        edges: dict[_Application, list[_Application]] = {each: [] for each in active}
        for late in active:
            for early in filter(None, map(makers.get, tracked_in(late.operands))):
                edges[late].append(early)
                edges[early].append(late)
        order = {each: at for at, each in enumerate(active)}
        return [sorted(part, key=order.__getitem__) for part in strong_components(edges)]


def _has_effects(value: Expr) -> bool:
    return not isinstance(value, (Apply, Tuple, Projection, *ATOMS))


class _Step:
    """What the parts of one step share: the values that the forward code saves for them."""

    def __init__(self, applications: Sequence[_Application], totals: Totals, forward: Code) -> None:
        self.totals, self._forward = totals, forward
        self.repeated = {each.result: each for each in applications if _is_computed_again(each)}
        self._saved = {_atom_of(x) for each in applications for x in _leaves([each.operands, each.result])}
        self._saved -= {tensor.atom for tensor in self.repeated}
        self._sizes: dict[tuple[Expr, int], Term] = {}
        # Where each tensor is asked for its sizes. At the end of the run, that would keep it from an update in place.
        self._asked: dict[Expr, tuple[Code, Expr]] = {}
        made = {_atom_of(x) for each in applications for x in _leaves(each.result)}
        for each in applications:
            operands = list(map(_atom_of, _leaves(each.operands)))
            for atom in operands:
                if atom not in made or (atom is operands[0] and each.operator.starts_with_first):
                    self._asked.setdefault(atom, (each.before, atom))
            if each.operator.starts_with_first:
                self._asked[_atom_of(each.result)] = self._asked[operands[0]]

    def _size_of(self, x: Term, axis: int) -> Term:
        code, atom = self._asked.get(x.atom, (self._forward, x.atom))
        return code.size_of(term(atom), axis)

    def saved_size(self, x: Term, axis: int) -> Any:
        """Or None, for a tensor that the step itself makes."""
        if x.atom in self._saved and (x.atom, axis) not in self._sizes:
            self._sizes[x.atom, axis] = self._size_of(x, axis) if x.shape[axis] is None else number(x.shape[axis])
        return self._sizes.get((x.atom, axis))

    def write(self, out: Code, part: Sequence[_Application]) -> None:
        empties = [term(self.totals.is_empty(out, x.total, type_of(x.atom))) for x in _outputs_of(part)]
        is_unreached = reduce(partial(call, "logical_and"), empties)
        out.either(is_unreached.atom, lambda _: None, lambda out: self._reached(out, part))

    def _reached(self, out: Code, part: Sequence[_Application]) -> None:
        """A `?` may be 1 and stretch. Code that presumes that none does can fuse, so it stands beside the other."""
        if not (pairs := _Meetings(self.repeated, part).pairs):
            return _Backward(self, out, presumes_fit=True).write(part)
        with self._forward.writing():
            tests = [call("equal", *[self.saved_size(term(atom), axis) for atom, axis in pair]) for pair in pairs]
            fits = reduce(partial(call, "logical_and"), tests)
        out.either(
            fits.atom,
            lambda out: _Backward(self, out, presumes_fit=True).write(part),
            lambda out: _Backward(self, out, presumes_fit=False).write(part),
        )


class _Meetings:
    """The pairs of axes of saved tensors that a broadcast brings together, unless both sizes are static."""

    def __init__(self, repeated: Mapping[Any, _Application], part: Sequence[_Application]) -> None:
        self.pairs: dict[tuple[_Axis, _Axis], None] = {}
        self._repeated, self._known = repeated, dict[Any, list[_Axis | None]]()
        for application in part:
            if application.operator.is_elementwise:
                self._meet(application)

    def _axes_of(self, x: Any) -> list[_Axis | None]:
        """From the last: one that has its size, or None for a size of 1."""
        if x not in self._known and x in self._repeated:
            self._meet(self._repeated[x])
        own = [None if size == 1 else (_atom_of(x), at) for at, size in enumerate(type_of(_atom_of(x)).shape)]
        return self._known.get(x, own[::-1])

    def _meet(self, application: _Application) -> None:
        columns = [
            list(dict.fromkeys(filter(None, each))) for each in zip_longest(*map(self._axes_of, application.operands))
        ]
        for first, *others in filter(None, columns):
            pairs = [(first, other) for other in others]
            self.pairs |= {pair: None for pair in pairs if None in [type_of(atom).shape[at] for atom, at in pair]}
        if application.result in self._repeated:
            self._known[application.result] = [column[0] if column else None for column in columns]


def _is_computed_again(application: _Application) -> bool:
    result = application.result
    is_inner = isinstance(result, Tracked) and not result.total
    return application.operator.is_elementwise and is_inner and bool(type_of(result.atom).shape)


def _outputs_of(part: Sequence[_Application]) -> list[Tracked]:
    return [tensor for each in part for tensor in tracked_in(each.result) if tensor.total and tensor.is_active]


def _waves(part: Sequence[_Application]) -> list[list[_Application]]:
    """From the last to the first, with as many elementwise ones in a row as can be. Those have the even numbers."""
    latest, waves = dict[Tracked, int](), defaultdict[int, list[_Application]](list)
    for application in reversed(part):
        number = max([latest.get(tensor, 0) for tensor in tracked_in(application.result)], default=0)
        waves[number := number + (number % 2 == application.operator.is_elementwise)].append(application)
        latest |= {tensor: max(number, latest.get(tensor, 0)) for tensor in tracked_in(application.operands)}
    return [waves[number] for number in sorted(waves)]


def _of_one_shape(wave: Sequence[_Application]) -> list[list[Tracked]]:
    """Groups of its operands, as long as no `?` stretches."""
    edges = defaultdict[Tracked, list[Tracked]](list)
    for each in wave:
        for result, operand in product(tracked_in(each.result), tracked_in(each.operands)):
            if type_of(result.atom).shape == type_of(operand.atom).shape:
                edges[result].append(operand)
                edges[operand].append(result)
    return strong_components(edges)


class _Backward:
    """Writes the gradients of one part. It is the writer of the terms of their rules."""

    def __init__(self, step: _Step, out: Code, presumes_fit: bool) -> None:
        self._step, self._out, self._presumes_fit = step, out, presumes_fit
        self._terms: dict[Tracked, Term] = {}
        self._unstored: set[Expr] = set()  # results of elementwise operators
        self._gradients: defaultdict[Tracked, list[Any]] = defaultdict(list)

    def call(self, name: str, operands: Sequence[Any], attributes: dict[str, Any]) -> Any:
        made = self._out.call(name, operands, attributes)
        if RELAY_OPERATORS[name].is_elementwise and made.rank:
            self._unstored.add(made.atom)
        return made

    def size_of(self, x: Term, axis: int) -> Term:
        return self._step.saved_size(x, axis) or self._out.size_of(x, axis)

    def _term(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(self._term, value))
        if value not in self._step.repeated:
            return term(_atom_of(value))
        if value not in self._terms:
            application = self._step.repeated[value]
            operands = [self._term(x).atom for x in application.operands]
            again = self._out.apply(application.operator, operands)
            self._terms[value] = term(self._out.as_type(again, type_of(value.atom)))
        return self._terms[value]

    def write(self, part: Sequence[_Application]) -> None:
        with setting(writer, self):
            for tensor in _outputs_of(part):
                saved = self._term(tensor)
                self._gradients[tensor].append(self._step.totals.take(self._out, tensor.total, saved.type, saved.sizes))
            for application in part:  # in order, so that a long chain takes no deep recursion
                self._term(application.result)
            for wave in _waves(part):
                for application in wave:
                    self._out.span = application.span
                    self._pull_back(application)
                if self._presumes_fit and wave[0].operator.is_elementwise:
                    self._share_loops(wave)
            for tensor, gradients in self._gradients.items():
                self._hand_over(tensor, gradients)

    def _share_loops(self, wave: Sequence[_Application]) -> None:
        """The gradients that it leaves have much in common, but fusion cannot see that they have one shape."""
        for tensors in _of_one_shape(wave):
            found = [term for x in tensors for term in self._gradients.get(x, ()) if isinstance(term, Term)]
            terms = list({term.atom: term for term in found if term.atom in self._unstored}.values())
            for some in [terms[at : at + _MOST_TOGETHER] for at in range(0, len(terms) - 1, _MOST_TOGETHER)]:
                stored = dict(zip([term.atom for term in some], call("vm.together", some), strict=True))
                for tensor in filter(self._gradients.__contains__, tensors):
                    parts = self._gradients[tensor]
                    self._gradients[tensor] = [stored.get(x.atom, x) if isinstance(x, Term) else x for x in parts]
        self._unstored.clear()

    def sums_for(self, part: Sequence[_Application], target: Tracked, wanted: Sequence[Tracked]) -> dict[Tracked, Term]:
        found: dict[Tracked, Term] = {}
        with setting(writer, self):
            self._gradients[target].append(number(1, self._term(target).dtype))
            for application in reversed(part):
                self._out.span = application.span
                for tensor in tracked_in(application.result):
                    if tensor in wanted and tensor in self._gradients:
                        found[tensor] = self._sum_for(tensor)
                        self._gradients[tensor].append(found[tensor])
                self._pull_back(application)
            return found | {tensor: self._sum_for(tensor) for tensor in wanted if tensor not in found}

    def _pull_back(self, application: _Application) -> None:
        if not any(tensor in self._gradients for tensor in tracked_in(application.result)):
            return
        operator, operands = application.operator, self._term(tuple(application.operands))
        sums = tuple([self._sum_for(x) if isinstance(x, Tracked) else None for x in _leaves(application.result)])
        try:
            gradient = sums if isinstance(application.result, tuple) else sums[0]
            found = operator.pullback(gradient, self._term(application.result), *operands)
        except OperatorError as fault:
            raise CompileError(f"`{operator.name}` has no derivative here: {fault}", application.span) from None
        for operand, own, part in zip(application.operands, operands, found, strict=False):
            parts = part if type(part) in (tuple, list) else [part] * len(_leaves(operand))
            for tensor, x, each in zip(_leaves(operand), _leaves(own), parts, strict=True):
                if isinstance(tensor, Tracked) and tensor.is_active and each is not None:
                    self._gradients[tensor].append(self._fitted(each, x, operator))

    def _fitted(self, gradient: Any, operand: Term, operator: Operator) -> Any:
        if isinstance(gradient, Refused):
            raise CompileError(f"`{operator.name}` has no derivative here: {gradient.reason}", self._out.span)
        if isinstance(gradient, Added) and not operand.rank:  # a scalar's total is not a tensor
            return gradient.to(number(0, operand.dtype))
        if not isinstance(gradient, Term) or not operator.is_elementwise:
            return gradient
        if not self._presumes_fit:
            return gradient.summed_to(operand)
        if leading := tuple(range(gradient.rank - operand.rank)):
            gradient = call("sum", gradient, axis=leading)
        units = tuple([at for at, size in enumerate(operand.shape) if size == 1 and gradient.shape[at] != 1])
        return call("sum", gradient, axis=units, keepdims=True) if units else gradient

    def _sum_for(self, tensor: Tracked) -> Term:
        gradients, own = self._gradients.pop(tensor, []), self._term(tensor)
        whole = [
            each.whole() if isinstance(each, RowProducts) else each for each in gradients if not isinstance(each, Added)
        ]
        total = reduce(Term.__add__, whole) if whole else zeros(own.sizes, own.dtype)
        for each in gradients:
            total = each.to(total) if isinstance(each, Added) else total
        return with_static_sizes(total, own.type)

    def _hand_over(self, tensor: Tracked, gradients: Sequence[Any]) -> None:
        whole, others = [[x for x in gradients if isinstance(x, Term) == is_whole] for is_whole in (True, False)]
        for gradient in [reduce(Term.__add__, whole), *others] if whole else others:
            self._step.totals.add(self._out, tensor.total, gradient, lambda: self._term(tensor).sizes)
