"""Inline a recursive function into itself: whole if it is small, and otherwise the clauses that end the recursion."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from pyrsistent import pvector

from ...ir.expr import (
    Binding,
    Block,
    Call,
    Clause,
    Construct,
    ConstructorPattern,
    Expr,
    Function,
    Match,
    Var,
    Wildcard,
    global_called,
    tail_binding,
    tail_values,
)
from ...ir.traversal import binders_in, map_nodes, nodes_in, size_up_to
from ...ir.types import TensorType
from ..lowering.compile_matches import is_flat
from ..machinery.inlining import inlined, keeps_tail_calls, map_calls

# In nodes.
SMALL = 60
_MAX_SELF_INLINED = 300
_MAX_LEAF = 12
_MAX_GROWTH_BY_LEAVES = 1_000
_MAX_ROUNDS = 4


def calls_of(root: Function | Block, name: str) -> list[Call]:
    return [call for call in nodes_in(root, Call) if global_called(call) == name]


def inlined_into_itself(function: Function, name: str) -> Function:
    if function.type_params or function.is_library:
        return function
    if size_up_to(function, SMALL) > SMALL:
        return _with_leaves_inlined(function, name)
    result = function
    for _ in range(_MAX_ROUNDS):  # each saves a level of calls
        if not (waiting := _waiting_calls(result, name)):
            break
        larger = _expanded(result, waiting, lambda site, call: inlined(function, site, call))
        if size_up_to(larger, _MAX_SELF_INLINED) > _MAX_SELF_INLINED:
            break
        result = larger
    return result


def _expanded(function: Function, calls: set[Call], expand: Callable[[Binding, Call], list[Binding]]) -> Function:
    def expand_if_chosen(site: Binding, call: Call) -> list[Binding] | None:
        return expand(site, call) if call in calls and keeps_tail_calls(function, site) else None

    return map_calls(function, expand_if_chosen)


def _waiting_calls(function: Function, name: str) -> set[Call]:
    """Its own calls that are no tail calls. None, if machine code makes loops of them all (`vm/llvm/holes.py`)."""
    tails = tail_values(function.body)
    values: dict[Expr, Expr] = {binding.var: binding.value for binding in nodes_in(function, Binding)}
    waiting = set(calls_of(function, name)).difference(tails)
    built = [each for each in tails if isinstance(each, Construct)]
    fields = [[values[arg] for arg in each.args if values.get(arg) in waiting] for each in built]
    return set() if waiting <= {calls[-1] for calls in fields if calls} else waiting


def _with_leaves_inlined(function: Function, name: str) -> Function:
    """Half the nodes of a tree are leaves, and an interpreter takes longer to call itself for one than to handle it."""
    last = tail_binding(function.body)
    if not last or len(function.body.bindings) > 1 or not isinstance(match := last.value, Match):
        return function
    if not all(map(is_flat, match.clauses)):
        return function
    leaves = [clause for clause in match.clauses if _is_leaf(clause, name)]
    waiting = _waiting_calls(function, name) if leaves else set()
    if not 0 < len(waiting) * len(leaves) * _MAX_LEAF <= _MAX_GROWTH_BY_LEAVES:
        return function

    def expand(site: Binding, call: Call) -> list[Binding]:
        # It gets its span afterwards, or the call stack would list the call twice.
        again = Binding(Var("", last.var.type), Call(call.callee, pvector(function.params)))
        others = Clause(Wildcard(), Block(pvector([again]), again.var))
        shallow = replace(last, value=replace(match, clauses=pvector([*leaves, others]), complete=True))
        *passed, result = inlined(replace(function, body=Block(pvector([shallow]), last.var)), site, call)
        return [*passed, map_nodes(result, Call, lambda each: each if each.span else replace(each, span=call.span))]

    return _expanded(function, waiting, expand)


def _is_leaf(clause: Clause, name: str) -> bool:
    """It holds only scalars. Beside work on tensors, a call costs nothing."""
    if not isinstance(clause.pattern, ConstructorPattern) or size_up_to(clause.body, _MAX_LEAF) > _MAX_LEAF:
        return False
    made = [binding.var.type for binding in nodes_in(clause.body, Binding)]
    holds_scalars = all(isinstance(var.type, TensorType) and not var.type.shape for var in binders_in(clause.pattern))
    has_tensors = any(isinstance(type, TensorType) and type.shape for type in made)
    return holds_scalars and not has_tensors and not calls_of(clause.body, name)
