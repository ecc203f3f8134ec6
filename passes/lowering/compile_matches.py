"""Turn each match into a tree of flat ones, whose patterns are one constructor over variables, or `_`.

A miss becomes a `match?` without clauses. What several paths lead to is copied if it is small, and otherwise
becomes a local function that they all call, so the code stays in proportion to the decision graph.
"""

from __future__ import annotations

from collections import Counter

from pyrsistent import pvector

from ...adt.decision import Chosen, Decision, Place, Test, decide, variables_of
from ...ir.expr import (
    Binding,
    Block,
    Call,
    Clause,
    Constructor,
    ConstructorPattern,
    Expr,
    Function,
    Match,
    Pattern,
    Projection,
    Var,
    VarPattern,
    Wildcard,
    constant,
    tail_binding,
)
from ...ir.module import Module
from ...ir.traversal import map_blocks, size_up_to
from ...ir.types import DataType, Type
from ..machinery.builder import BlockBuilder
from ..machinery.dedup import fresh_copy
from ..machinery.forms import CHECKED, Form, compiler_pass

_COPY_BUDGET = 200  # nodes that copying one shared decision may add
_TEST_COST = 10
_Atoms = dict[Place, Expr]


@compiler_pass(needs=CHECKED, leaves=[Form.FLAT_MATCHES])
def compile_matches(module: Module) -> Module:
    def rewrite(block: Block) -> Block:
        out = BlockBuilder(module)
        for binding in block.bindings:
            if isinstance(binding.value, Match) and not _is_flat(binding.value, module):
                value = _MatchCompiler(binding.value, binding.var.type, module).write(out)
                binding = Binding(binding.var, value, span=binding.span)
            out.bindings.append(binding)
        return block.with_bindings(out.bindings)

    return module.map_functions(lambda function: map_blocks(function, rewrite))


def _is_flat(match: Match, module: Module) -> bool:
    """Whether the match names each constructor once and looks no deeper, which is how most are written."""
    patterns = [clause.pattern for clause in match.clauses if is_flat(clause)]
    flat = [pattern.constructor for pattern in patterns if isinstance(pattern, ConstructorPattern)]
    all_named = module.types[flat[0].result.name].constructors if flat else ()
    return match.complete == bool(flat) and len(match.clauses) == len(flat) == len(set(flat)) == len(all_named)


def _successors(decision: Decision) -> list[Decision]:
    return [*decision.cases.values(), *filter(None, [decision.default])] if isinstance(decision, Test) else []


def _anchor(place: Place) -> Place:
    """The matched value or constructor field that holds `place`, within tuples only."""
    while place.parent and not place.constructor:
        place = place.parent
    return place


class _MatchCompiler:
    def __init__(self, match: Match, type: Type, module: Module) -> None:
        self._match, self._type, self._module, self._root = match, type, module, Place()
        self._first = decide([clause.pattern for clause in match.clauses], self._root, module, match.span)
        self._types = {self._root: module.type_of(match.value)}
        self._ways_in: Counter[Decision] = Counter()
        self._needs: dict[Decision, dict[Place, None]] = {}  # the anchors that it reads; successors come first
        self._shared: dict[Decision, Var] = {}
        self._written: set[int] = set()

    def write(self, out: BlockBuilder) -> Expr:
        self._survey(self._first)
        sizes: dict[Decision, int] = {}
        for decision in self._needs:
            ways = self._ways_in[decision]
            sizes[decision] = self._own_size(decision) + sum(sizes[after] for after in _successors(decision))
            if (ways - 1) * sizes[decision] > _COPY_BUDGET and sizes[decision] > 2 * _TEST_COST:
                self._shared[decision], sizes[decision] = out.emit(self._as_function(decision)), _TEST_COST
        return self._value(self._first, {self._root: self._match.value}, out)

    def _survey(self, decision: Decision) -> None:
        self._ways_in[decision] += 1
        if decision in self._needs:
            return
        for after in _successors(decision):
            self._survey(after)
        needs = [place for _, place in self._variables(decision)]
        if isinstance(decision, Test):
            later = [place for after in _successors(decision) for place in self._needs[after]]
            needs = [decision.place, *[place for place in later if place.parent is not decision.place]]
        self._needs[decision] = dict.fromkeys(map(_anchor, needs))

    def _variables(self, decision: Decision) -> list[tuple[Var, Place]]:
        is_chosen = isinstance(decision, Chosen)
        return variables_of(self._match.clauses[decision.clause].pattern, self._root) if is_chosen else []

    def _own_size(self, decision: Decision) -> int:
        if not isinstance(decision, Chosen):
            return _TEST_COST
        return size_up_to(self._match.clauses[decision.clause].body, _COPY_BUDGET)

    def _type_at(self, place: Place) -> Type:
        if place not in self._types and place.parent:
            whole = self._type_at(place.parent)
            fields = whole.parts
            if place.constructor and isinstance(whole, DataType):
                fields = place.constructor.fields_at(whole)
            self._types[place] = fields[place.index]
        return self._types[place]

    def _as_function(self, decision: Decision) -> Function:
        params = {place: Var("", self._type_at(place)) for place in self._needs[decision]}
        body = self._block(decision, dict(params))
        return Function(pvector(params.values()), body, self._type, span=self._match.span)

    def _block(self, decision: Decision, atoms: _Atoms) -> Block:
        out = BlockBuilder(self._module)
        return out.finish(out.emit(self._value(decision, atoms, out), self._type), self._match.span)

    def _value(self, decision: Decision, atoms: _Atoms, out: BlockBuilder) -> Expr:
        span = self._match.span
        if decision in self._shared:
            return Call(self._shared[decision], pvector([atoms[place] for place in self._needs[decision]]), span=span)
        if isinstance(decision, Chosen):
            return self._clause(decision, atoms, out)
        if not isinstance(decision, Test):
            return Match(constant(False), pvector(), complete=False, span=span)
        tested = self._atom(decision.place, atoms, out)
        clauses = [self._case(decision.place, case, after, atoms) for case, after in decision.cases.items()]
        if decision.default:
            clauses.append(Clause(Wildcard(), self._block(decision.default, self._passed(decision.default, atoms))))
        return Match(tested, pvector(clauses), span=span)

    def _passed(self, decision: Decision, atoms: _Atoms) -> _Atoms:
        return {place: atoms[place] for place in self._needs[decision] if place in atoms}

    def _case(self, place: Place, constructor: Constructor, after: Decision, atoms: _Atoms) -> Clause:
        atoms = self._passed(after, atoms)
        fields: list[Pattern] = []
        for index in range(len(constructor.fields)):
            field = place.step(constructor, index)
            if field in self._needs[after]:
                atoms[field] = var = Var("", self._type_at(field))
                fields.append(VarPattern(var))
            else:
                fields.append(Wildcard())
        return Clause(ConstructorPattern(constructor, pvector(fields)), self._block(after, atoms))

    def _atom(self, place: Place, atoms: _Atoms, out: BlockBuilder) -> Expr:
        if place not in atoms and place.parent:
            atoms[place] = out.emit(Projection(self._atom(place.parent, atoms, out), place.index))
        return atoms[place]

    def _clause(self, chosen: Chosen, atoms: _Atoms, out: BlockBuilder) -> Expr:
        """Write the clause's body, all but its last value, which the caller binds. So a tail call stays one."""
        aliases = [Binding(var, self._atom(place, atoms, out)) for var, place in self._variables(chosen)]
        body = self._match.clauses[chosen.clause].body.preceded_by(aliases)
        body = fresh_copy(body) if chosen.clause in self._written else body
        self._written.add(chosen.clause)
        last = tail_binding(body)
        if last is None or isinstance(last.value, Function):
            return out.splice(body)
        out.bindings += body.bindings[:-1]
        return last.value


def is_flat(clause: Clause) -> bool:
    if not isinstance(clause.pattern, ConstructorPattern):
        return isinstance(clause.pattern, Wildcard)
    return all(isinstance(field, VarPattern | Wildcard) for field in clause.pattern.fields)
