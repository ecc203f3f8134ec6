"""Operators that are made of others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from ...base.contexts import setting
from ...ir.expr import Constant
from ...ir.loop_builder import Operand, ScalarOperand, Stored, grid
from ...ir.operator import Operator
from ...ir.scalar import as_scalar, const
from ..application import map_tensors, type_of_spec, write_kernel
from ..attributes import instantiate
from ..derivatives import Term, writer
from ..registry import RELAY_OPERATORS


class Composed(Operator):
    """A subclass defines `reference`, and these:

    `check(*operands)`: states with `require` what it needs beyond that which its parts require in the same words.
    `result(*operands)`: the `TensorSpec` of the result.
    `composition(*terms)`: the result, written with other operators as a `pullback` is.

    The pass `decompose` puts the composition in its place, where the parts are folded and fused like any others. If
    `check` has to wait for the run, it stays, and its kernel is those of its parts, one after another.
    """

    is_composed = True
    check: ClassVar[Callable[..., None]]
    result: ClassVar[Callable[..., Any]]
    composition: ClassVar[Callable[..., Term]]

    def infer(self, *operands: Any) -> Any:
        self.check(*operands)
        return self.result(*operands)

    def compute(self, out: Stored, *operands: Any) -> None:
        with setting(writer, _KernelWriter()):
            result = _operand(self.composition(*[map_tensors(each, _term) for each in operands]))
        with grid(out.shape) as at:
            out[at] = result[at]


def _term(operand: Any) -> Term:
    return Term(operand, type_of_spec(operand))


def _operand(x: Any) -> Operand:
    """A composition makes only constants of rank 0 by itself."""
    return ScalarOperand(const(x.atom.value.item(), x.dtype)) if isinstance(x.atom, Constant) else x.atom


class _KernelWriter:
    def call(self, name: str, operands: Sequence[Any], attributes: dict[str, Any]) -> Term:
        given = [_operand(each) if isinstance(each, Term) else tuple(map(_operand, each)) for each in operands]
        return _term(write_kernel(instantiate(RELAY_OPERATORS[name], attributes), given))

    def size_of(self, x: Term, axis: int) -> Term:
        return _term(ScalarOperand(as_scalar(_operand(x).shape[axis])))
