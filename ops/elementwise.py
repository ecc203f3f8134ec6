"""The shape of kernel that maps broadcast operands to a result, element by element."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from ..ir.dtypes import DTYPES, working_dtype
from ..ir.loop_builder import Operand, TensorSpec
from ..ir.operator import Operator
from ..ir.scalar import Index, Scalar, cast
from .rules import broadcast_shapes, common_dtype, require_dtype


class Elementwise(Operator):
    """A subclass defines `scalar(*values)`. The values arrive in their working dtype, and its result is cast back."""

    is_elementwise = True
    accepts: ClassVar[tuple[str, ...]] = DTYPES
    scalar: ClassVar[Callable[..., Any]]

    def result_dtype(self, *operands: Operand) -> str:
        require_dtype(operands[0], self.accepts)
        return common_dtype(*operands)

    def infer(self, *operands: Operand) -> TensorSpec:
        dtype = self.result_dtype(*operands)
        return TensorSpec(broadcast_shapes(*[x.shape for x in operands]), dtype)

    def element(self, at: Index, *operands: Operand) -> Scalar:
        values = [cast(x.broadcast(at), working_dtype(x.dtype)) for x in operands]
        return cast(self.scalar(*values), self.result_dtype(*operands))


class Predicate(Elementwise):
    def result_dtype(self, *operands: Operand) -> str:
        super().result_dtype(*operands)
        return "bool"
