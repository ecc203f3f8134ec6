"""Operators for the gradients that no other operators can express at a fair cost."""

from __future__ import annotations

from functools import cached_property
from typing import Any, ClassVar

from ..ir.dtypes import FLOATS
from ..ir.loop_builder import Operand, Stored, TensorSpec, grid
from ..ir.operator import Operator
from .attributes import annotations_of
from .derivatives import Term, call
from .registry import operator
from .rules import common_dtype, common_shape, require_dtype


class Backward(Operator):
    """Takes the gradient of `forward`'s result and then its operands, and gives the gradient of one of those."""

    position: ClassVar[int] = 0  # of that operand
    _forward_class: ClassVar[type[Operator]]
    _declared: ClassVar[dict[tuple[type, type], str]] = {}

    @classmethod
    def declare(cls, forward: type[Operator], *, relay: str = "", relax: str = "") -> None:
        """Make the operator for `forward`, which has the same attributes."""
        members = {"__annotations__": annotations_of(forward), "_forward_class": forward}
        members |= {"__doc__": cls.__doc__, "__module__": cls.__module__}
        made = operator(relay=relay, relax=relax)(type(cls.__name__, (cls,), members | forward.defaults))
        cls._declared[cls, forward] = made.relay_name

    @classmethod
    def of(cls, forward: Operator, gradient: Term, *operands: Term) -> Term:
        return call(cls._declared[cls, type(forward)], gradient, *operands, **forward.attributes)

    @cached_property
    def forward(self) -> Any:
        return self._forward_class(**self.attributes)

    def again(self, *operands: Term) -> Term:
        """`forward` of other operands."""
        return call(self.forward.relay_name, *operands, **self.attributes)

    def infer(self, gradient: Operand, *operands: Operand) -> TensorSpec:
        require_dtype(gradient, FLOATS)
        result = self.forward.infer(*operands)
        common_dtype(gradient, result)
        common_shape(gradient.shape, result.shape)
        return TensorSpec(operands[self.position].shape, operands[self.position].dtype)


def clear(out: Stored) -> None:
    with grid(out.shape) as at:
        out[at] = 0
