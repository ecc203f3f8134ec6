"""Which bindings matter beyond their value."""

from __future__ import annotations

from ...ir.expr import Apply, Block, Call, CallHost, CallKernel, Expr, If, InvokeClosure, Match, MatchCast, RefWrite
from ...ir.module import Module
from ...ops.application import can_fail


class Effects:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._of_block: dict[Block, bool] = {}

    def is_observable(self, value: Expr) -> bool:
        """Whether evaluating `value` can write, fail or run for ever."""
        match value:
            case Apply():
                return can_fail(value, self._module)
            case If(_, then, otherwise):
                return self._in_block(then) or self._in_block(otherwise)
            case Match(_, clauses, complete):
                return not complete or True in [self._in_block(clause.body) for clause in clauses]
        return isinstance(value, Call | CallHost | CallKernel | InvokeClosure | MatchCast | RefWrite)

    def _in_block(self, block: Block) -> bool:
        if block not in self._of_block:
            self._of_block[block] = True in [self.is_observable(binding.value) for binding in block.bindings]
        return self._of_block[block]
