"""Keep tensors from TVM's memory planner where it goes wrong. It leaves alone a tensor that is passed to a function.

It loses sight of a tensor at a cast, which `stock.py` sees to. It also gives the storage of a branch's temporaries to
later code, although that storage is allocated only if the branch has run.
"""

from __future__ import annotations

from dataclasses import replace

from pyrsistent import pvector

from ..ir import expr
from ..ir.expr import Binding, Block, Call, Expr, Function, Global, Var
from ..ir.module import Module
from ..ir.traversal import walk
from ..ir.types import ANY
from ..passes.machinery.module_builder import ModuleBuilder

_AT_ONCE = 8  # temporaries that one call keeps, and so holds in memory until then


def keeping_storage(value: Expr, members: ModuleBuilder) -> Call:
    param = Var("value", ANY)
    identity = Function(pvector([param]), expr.as_block(param), ANY, is_private=True)
    return Call(Global(members.add(identity, "keep_storage")), pvector([value]))


def keep_temporaries_of_branches(module: Module) -> Module:
    members = ModuleBuilder(module)
    functions = {name: _Keeping(function, members).function() for name, function in module.sorted_functions()}
    return members.module.with_functions(functions)


class _Keeping:
    """It goes through a function backwards."""

    def __init__(self, function: Function, members: ModuleBuilder) -> None:
        self._function, self._members = function, members
        self._unplanned = {each for node in walk(function) for each in _handed_on(node)}
        self._has_later_temporaries = False

    def function(self) -> Function:
        return replace(self._function, body=self._block(self._function.body, is_branch=False))

    def _block(self, block: Block, is_branch: bool) -> Block:
        bindings, temporaries = list(block.bindings), []
        must_keep = is_branch and self._has_later_temporaries
        for at, binding in reversed(list(enumerate(bindings))):
            if isinstance(value := binding.value, expr.If):
                otherwise, then = [self._block(branch, is_branch=True) for branch in (value.otherwise, value.then)]
                bindings[at] = replace(binding, value=replace(value, then=then, otherwise=otherwise))
            elif isinstance(value, expr.Apply | expr.CallKernel) and binding.var not in self._unplanned:
                self._has_later_temporaries = True
                temporaries.append(at)
        for first in range(0, len(temporaries) if must_keep else 0, _AT_ONCE):
            places = temporaries[first : first + _AT_ONCE]
            kept = expr.Tuple(pvector([bindings[at].var for at in reversed(places)]))
            bindings.insert(places[0] + 1, Binding(Var("kept", ANY), keeping_storage(kept, self._members)))
        return replace(block, bindings=pvector(bindings))


def _handed_on(node: object) -> list[object]:
    """What a call, a condition or the end of a block takes. The planner leaves that alone."""
    if isinstance(node, Call | expr.MakeClosure | expr.InvokeClosure):
        return list(walk(node))
    return [node.condition] if isinstance(node, expr.If) else list(walk(node.result)) if isinstance(node, Block) else []
