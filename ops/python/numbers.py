"""Python's checks and arithmetic, where Relay's differ."""

from __future__ import annotations

from typing import Literal

import numpy as np

from ...ir.dtypes import FLOATS, INDEX, highest, lowest
from ...ir.loop_builder import Operand, Stored, TensorSpec, Variable, let, require, while_
from ...ir.operator import Operator
from ...ir.scalar import Condition, Const, Index, Scalar, cast, choose, equal, minimum, not_equal, primitive, select
from ..derivatives import is_flat
from ..elementwise import Elementwise
from ..registry import operator
from ..rules import Array, common_dtype, require_rank

TOO_LARGE = "OverflowError: an int has left 64 bits, which compiled code cannot hold"


def require_integers(*operands: Operand) -> None:
    require(all(x.rank == 0 and x.dtype == INDEX for x in operands), "an int64 scalar is needed")


@operator(relay="py.require")
class RequireWithValues(Operator):
    """Fails with `message` unless the condition holds. Each `{}` in it stands for one of the int64 scalars."""

    message: str

    def infer(self, condition: Operand, values: tuple[Operand, ...]) -> TensorSpec:
        require((condition.rank, condition.dtype) == (0, "bool"), "the condition must be a bool scalar")
        require_integers(*values)
        first, *others = self.message.split("{}", len(values))
        pieces = [first, *[piece for value, text in zip(values, others, strict=False) for piece in (value[()], text)]]
        require(not_equal(condition[()], 0), "{}" * len(pieces), *pieces)
        return TensorSpec((), "bool")

    def reference(self, condition: Array, values: tuple[Array, ...]) -> Array:
        return condition

    def element(self, at: Index, condition: Operand, values: tuple[Operand, ...]) -> Scalar:
        return condition[()]


@operator(relay="py.checked")
class CheckedArithmetic(Operator):
    """On two int64 scalars. It fails where the result would wrap."""

    operation: Literal["add", "subtract", "multiply"]
    is_elementwise = True

    def infer(self, a: Operand, b: Operand) -> TensorSpec:
        require_integers(a, b)
        return a

    def reference(self, a: Array, b: Array) -> Array:
        exact = getattr(np, self.operation)(int(a), int(b), dtype=object)
        require(lowest(INDEX) <= exact <= highest(INDEX), TOO_LARGE)
        return np.array(exact, INDEX)

    def element(self, at: Index, first: Operand, second: Operand) -> Scalar:
        a, b = let(first[()]), let(second[()])
        x, y = cast(a, "uint64"), cast(b, "uint64")  # in an export, TVM takes it that signed numbers never wrap
        result = let(cast({"add": x + y, "subtract": x - y, "multiply": x * y}[self.operation], INDEX))
        require(self._is_exact(a, b, result), TOO_LARGE)
        return result

    def _is_exact(self, a: Scalar, b: Scalar, result: Scalar) -> Condition:
        if self.operation != "multiply":
            return equal(b < 0, result < a if self.operation == "add" else result > a)
        for x, factor in ((a, b), (b, a)):
            if isinstance(factor, Const) and (k := int(factor.value)) > 0:
                return (x >= -(-lowest(INDEX) // k)) & (x <= highest(INDEX) // k)
        are_short = equal(a, cast(cast(a, "int32"), INDEX)) & equal(b, cast(cast(b, "int32"), INDEX))
        error = cast(a, "float64") * cast(b, "float64") - cast(result, "float64")  # 2**64 or more, if it has wrapped
        return choose(are_short, True, primitive("fabs", error) < 2.0**62)


@operator(relay="py.floor_divide")
class ExactFloorDivide(Elementwise):
    """`//` on floats, which goes by the exact remainder."""

    accepts = FLOATS
    pullback = is_flat

    def reference(self, a: Array, b: Array) -> Array:
        return np.floor_divide(a, b)

    def scalar(self, a: Scalar, b: Scalar) -> Scalar:
        rest = let(primitive("rem", a, b))
        is_opposed = not_equal(rest, 0) & ((rest < 0) ^ (b < 0))
        near = let((a - rest) / b - cast(is_opposed, a.dtype))
        whole = let(primitive("floor", near))
        rounded = select(equal(near, 0), primitive("copysign", 0, a / b), whole + cast(near - whole > 0.5, a.dtype))
        return select(equal(b, 0), a / b, rounded)


@operator(relay="py.compare")
class CompareVectors(Operator):
    """-1, 0 or 1, as strings compare: by the first elements that differ, and else by length."""

    def infer(self, a: Operand, b: Operand) -> TensorSpec:
        require_rank(a, 1, "a string")
        require_rank(b, 1, "a string")
        require(common_dtype(a, b) not in FLOATS, "a string must hold integers")
        return TensorSpec((), INDEX)

    def reference(self, a: Array, b: Array) -> Array:
        return np.array((a.tolist() > b.tolist()) - (a.tolist() < b.tolist()), INDEX)

    def compute(self, out: Stored, a: Operand, b: Operand) -> None:
        at, common = Variable(0), let(minimum(a.size, b.size))
        with while_(choose(at.value < common, equal(a[at.value], b[at.value]), False)):
            at.value = at.value + 1
        by_length = cast(a.size > b.size, INDEX) - cast(a.size < b.size, INDEX)
        out[()] = choose(at.value < common, select(a[at.value] < b[at.value], -1, 1), by_length)
