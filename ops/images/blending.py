"""Weighted sums of slices, which is what any separable interpolation does along one axis."""

from __future__ import annotations

import numpy as np

from ...ir.dtypes import INDEX
from ...ir.loop_builder import Operand, Stored, TensorSpec, grid, let, loop, require
from ...ir.operator import Operator
from ...ir.scalar import Dim, Scalar, clamp, equal, select
from ..derivatives import Term, call, number, zeros
from ..layers.axis_terms import laid_along, permuted, summed_onto
from ..registry import operator
from ..rules import Array, axis_of, common_dtype, common_shape, replaced, require_dtype, require_rank

_MAX_WRITTEN_OUT = 8  # taps


@operator(relax="onnx.blend(x, sources, weights, axis)")
class Blend(Operator):
    """Slice `i` along `axis` sums the slices `sources[i]` times `weights[i]`.

    A source outside the axis is its nearer end. A weight of 0 drops even an infinity or a NaN.
    """

    axis: int

    def infer(self, x: Operand, sources: Operand, weights: Operand) -> TensorSpec:
        require_dtype(x, ("float32", "float64"))
        require_dtype(sources, (INDEX,))
        require_rank(sources, 2, "the sources")
        axis, (count, _) = axis_of(self.axis, x.rank), common_shape(sources.shape, weights.shape)
        require((x.shape[axis] > 0) | equal(count, 0), "an empty axis cannot be resized to {}", count)
        return TensorSpec(replaced(x.shape, axis, count), common_dtype(x, weights))

    def reference(self, x: Array, sources: Array, weights: Array) -> Array:
        rows = np.moveaxis(x, self.axis, -1)
        total = np.zeros((*rows.shape[:-1], len(sources)), x.dtype)
        for places, factors in zip(sources.T, weights.T, strict=True) if total.size else ():
            total += np.where(factors == 0, 0, rows[..., places.clip(0, rows.shape[-1] - 1)] * factors)
        return np.moveaxis(total, -1, self.axis)

    def compute(self, out: Stored, x: Operand, sources: Operand, weights: Operand) -> None:
        axis, taps = self.axis % x.rank, sources.shape[1]
        with grid(out.shape[: axis + 1]) as (*outer, step):

            def tap(number: Dim) -> tuple[Dim, Scalar]:
                return let(clamp(sources[step, number], 0, x.shape[axis] - 1)), let(weights[step, number])

            def term(source: Dim, weight: Scalar, inner: tuple[Dim, ...]) -> Scalar:
                return select(equal(weight, 0), 0, x[*outer, source, *inner] * weight)

            is_short = isinstance(taps, int) and 0 < taps <= _MAX_WRITTEN_OUT
            written_out = [tap(number) for number in range(taps)] if is_short else []  # type: ignore[arg-type]
            with grid(out.shape[axis + 1 :]) as inner:
                out[*outer, step, *inner] = sum(term(*each, inner) for each in written_out)
            if not is_short:
                with loop(taps) as number:
                    source, weight = tap(number)
                    with grid(out.shape[axis + 1 :]) as inner:
                        out[*outer, step, *inner] += term(source, weight, inner)

    def pullback(self, gradient: Term, result: Term, x: Term, sources: Term, weights: Term) -> tuple[Term | None, ...]:
        axis = self.axis % x.rank
        order = [axis, *replaced(range(x.rank), axis)]
        rows, by_tap = permuted(x, order), call("expand_dims", permuted(gradient, order), axis=1)
        places = call("minimum", call("maximum", sources, number(0)), x.sizes[axis] - 1)
        terms, start = by_tap * laid_along(weights, [0, 1], by_tap.rank), zeros([x.sizes[at] for at in order], x.dtype)
        total = call("scatter_nd", start, call("expand_dims", places, axis=0), terms, mode="add")
        of_weights = summed_onto(by_tap * call("take", rows, places, axis=0), [0, 1])
        return permuted(total, np.argsort(order).tolist()), None, of_weights
