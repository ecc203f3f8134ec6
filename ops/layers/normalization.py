"""Layers that rescale elements by statistics of their neighbours. Statistics are summed in float64."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base.errors import known_as
from ...ir.dtypes import FLOATS, working_dtype
from ...ir.expr import Expr
from ...ir.loop_builder import Operand, Stored, TensorSpec, allocate, grid, let, loop, require
from ...ir.operator import Operator
from ...ir.scalar import Dim, Index, Scalar, all_of, cast, equal, maximum, primitive, product
from ..attributes import Ints
from ..derivatives import Term, call, number
from ..pointwise.activations import PerChannel
from ..reductions.totals import by_rows, double, squared, sums
from ..reductions.variance import mean_array, means_of, moments
from ..registry import operator
from ..rules import Array, Shape, axes_of, common_dtype, replaced, require_dtype, working
from ..usage import Usage
from ..views import View
from .axis_terms import Standardised, laid_along, sum_over, summed_onto, widened


class Normalization(PerChannel):
    """Standardises, then multiplies by `gamma` if `scale` is on and adds `beta` if `center` is."""

    epsilon: float = 1e-5
    center: bool = True
    scale: bool = True

    def affine_array(self, standard: Array, gamma: Array, beta: Array) -> Array:
        scaled = standard * self.along_axis(gamma, standard.ndim) if self.scale else standard
        return (scaled + self.along_axis(beta, standard.ndim) if self.center else scaled).astype(gamma.dtype)

    def affine(self, standard: Scalar, channel: Dim | Index, gamma: Operand, beta: Operand) -> Scalar:
        scaled = standard * working(gamma[channel]) if self.scale else standard
        return cast(scaled + working(beta[channel]) if self.center else scaled, gamma.dtype)

    def inverse_deviation(self, variance: Scalar) -> Scalar:
        return 1 / primitive("sqrt", double(variance) + self.epsilon)

    def parameter_axes(self, rank: int) -> Sequence[int]:
        return [self.axis % rank]

    def pull_back_affine(self, gradient: Term, standard: Term, gamma: Term) -> tuple[Term, Term | None, Term | None]:
        """The gradients of the standardised data, which stays in the working dtype, of `gamma` and of `beta`."""
        axes, gradient = self.parameter_axes(gradient.rank), widened(gradient)
        return (
            gradient * laid_along(widened(gamma), axes, gradient.rank) if self.scale else gradient,
            summed_onto(gradient * standard, axes).cast(gamma.dtype) if self.scale else None,
            summed_onto(gradient, axes).cast(gamma.dtype) if self.center else None,
        )

    def namesake(self, use: Usage, operands: Sequence[Expr], **attributes: object) -> Expr:
        """The other language's norm of this name."""
        return use.call(self.name, *operands, **attributes, **self.attributes_named("epsilon", "center", "scale"))


@operator(
    relay="nn.batch_norm(data, gamma, beta, moving_mean, moving_var, axis=1, epsilon=1e-05, center=True, scale=True)"
)
class BatchNorm(Normalization):
    """As in inference: standardises by the given mean and variance, which are also the second and third results."""

    keeps_positions = True

    def infer(self, x: Operand, *vectors: Operand) -> Any:
        result = super().infer(x, *vectors)
        statistic = TensorSpec((x.shape[self.axis],), x.dtype)
        return result, statistic, statistic

    def reference(self, x: Array, gamma: Array, beta: Array, mean: Array, variance: Array) -> tuple[Array, ...]:
        middle, spread = (self.along_axis(vector.astype("float64"), x.ndim) for vector in (mean, variance))
        return self.affine_array((x - middle) / np.sqrt(spread + self.epsilon), gamma, beta), mean, variance

    def formulas(self, out: Any, *operands: Operand) -> Any:
        x, gamma, beta, mean, variance = operands
        factors = allocate(mean.shape, working_dtype(x.dtype))
        with grid(mean.shape) as at:
            factors[at] = cast(self.inverse_deviation(variance[at]), factors.dtype)

        def normalized(at: Index) -> Scalar:
            channel = mean.stretched(self.channel(at, x))
            standard = (working(x.broadcast(at)) - working(mean[channel])) * factors[channel]
            return self.affine(standard, channel, gamma, beta)

        return normalized, mean.broadcast, variance.broadcast

    def pullback(self, gradients: tuple[Term, ...], result: Any, x: Term, *vectors: Term) -> tuple[Term | None, ...]:
        (gamma, _, mean, variance), axes = vectors, self.parameter_axes(x.rank)
        factor = 1 / call("sqrt", widened(variance) + self.epsilon)
        standard = (widened(x) - laid_along(widened(mean), axes, x.rank)) * laid_along(factor, axes, x.rank)
        inner, of_gamma, of_beta = self.pull_back_affine(gradients[0], standard, gamma)
        of_mean = gradients[1] - (summed_onto(inner, axes) * factor).cast(x.dtype)
        of_variance = gradients[2] - (summed_onto(inner * standard, axes) * factor * factor / 2).cast(x.dtype)
        return (inner * laid_along(factor, axes, x.rank)).cast(x.dtype), of_gamma, of_beta, of_mean, of_variance

    def in_relax(self, use: Usage, *operands: Expr) -> Expr:
        return self.namesake(use, operands, axis=self.axis % use.rank_of(operands[0]), training=False)


class SelfNormalization(Normalization):
    """Standardises by the data's own mean and variance over `axes` of the shape `grouped`."""

    writes_once = True

    def axes(self, rank: int) -> tuple[int, ...]:
        raise NotImplementedError

    def grouped(self, shape: Shape) -> Shape:
        return shape

    def ungrouped(self, at: Index, shape: Shape) -> Index:
        """The data's index from one into the grouped `shape`."""
        return at

    def parameter_index(self, at: Index) -> Index:
        return (at[self.axis],)

    def reference(self, x: Array, gamma: Array, beta: Array) -> Array:
        shape = [known_as(int, size) for size in self.grouped(x.shape)]
        data, axes = x.astype("float64").reshape(shape), self.axes(x.ndim)
        count = math.prod(shape[axis] for axis in axes)
        centred = data - data.sum(axes, keepdims=True) / count
        standard = centred / np.sqrt(np.square(centred).sum(axes, keepdims=True) / count + self.epsilon)
        return self.affine_array(standard.reshape(x.shape), gamma, beta)

    def compute(self, out: Stored, x: Operand, gamma: Operand, beta: Operand) -> None:
        shape, axes = tuple(let(size) for size in self.grouped(x.shape)), self.axes(x.rank)
        count = let(double(product(shape[axis] for axis in axes)))
        with by_rows(shape, axes) as (part, in_whole):
            data = View(x, part, lambda at: self.ungrouped(in_whole(at), shape))
            means = sums(part, axes, data.element).map(lambda total: total / count, "float64")
            squares = sums(part, axes, lambda at: squared(double(data[at]) - means[at]))
            factors = squares.map(lambda total: self.inverse_deviation(total / count), "float64")
            with grid(part) as at:
                place = self.ungrouped(in_whole(at), shape)
                standard = cast((double(data[at]) - means[at]) * factors[at], working_dtype(x.dtype))
                out[place] = self.affine(standard, self.parameter_index(place), gamma, beta)

    def grouped_term(self, x: Term) -> Term:
        return x

    def ungrouped_term(self, x: Term) -> Term:
        return x

    def pullback(self, gradient: Term, result: Term, x: Term, gamma: Term, beta: Term) -> tuple[Term | None, ...]:
        standard = Standardised(self.grouped_term(x), self.axes(x.rank), self.epsilon)
        inner, of_gamma, of_beta = self.pull_back_affine(gradient, self.ungrouped_term(standard.value), gamma)
        return self.ungrouped_term(standard.pull_back(self.grouped_term(inner))).cast(x.dtype), of_gamma, of_beta


@operator(relay="nn.layer_norm(data, gamma, beta, axis=-1, epsilon=1e-05, center=True, scale=True)")
class LayerNorm(SelfNormalization):
    """Standardises along `axis`, then applies `gamma` and `beta`."""

    axis: int = -1

    def axes(self, rank: int) -> tuple[int, ...]:
        return (self.axis % rank,)

    def in_relax(self, use: Usage, *operands: Expr) -> Expr:
        return self.namesake(use, operands, axes=[self.axis])


@operator(relay="nn.instance_norm(data, gamma, beta, axis=1, epsilon=1e-05, center=True, scale=True)")
class InstanceNorm(SelfNormalization):
    """Standardises over every axis but the first and `axis`, then applies `gamma` and `beta`."""

    def axes(self, rank: int) -> tuple[int, ...]:
        return tuple(axis for axis in range(1, rank) if axis != self.axis % rank)


@operator(relay="nn.group_norm(data, gamma, beta, num_groups, axis=1, epsilon=1e-05, center=True, scale=True)")
class GroupNorm(SelfNormalization):
    """Splits `axis` into groups and standardises each with all later axes, then applies `gamma` and `beta`."""

    num_groups: int = 0

    def infer(self, x: Operand, *vectors: Operand) -> Any:
        result, groups = super().infer(x, *vectors), self.num_groups
        require(0 < groups < 2**31, "num_groups must be a positive int32, not {}", groups)
        channels = x.shape[self.axis]
        require(equal(channels % groups, 0), "{} channels do not divide into {} groups", channels, groups)
        return result

    def axes(self, rank: int) -> tuple[int, ...]:
        return tuple(range(self.axis % rank + 1, rank + 1))

    def grouped(self, shape: Shape) -> Shape:
        return replaced(shape, self.axis % len(shape), self.num_groups, shape[self.axis] // self.num_groups)

    def ungrouped(self, at: Index, shape: Shape) -> Index:
        axis = self.axis % (len(shape) - 1)
        return (*at[:axis], at[axis] * shape[axis + 1] + at[axis + 1], *at[axis + 2 :])

    def grouped_term(self, x: Term) -> Term:
        """By the codes of Relay's `reshape`, which keep the sizes that are static."""
        return call("reshape", x, newshape=[*[0] * (self.axis % x.rank), -4, self.num_groups, -1, -2])

    def ungrouped_term(self, x: Term) -> Term:
        return call("reshape", x, newshape=[*[0] * (self.axis % (x.rank - 1)), -3, -2])


@operator(relay="nn.l2_normalize(data, eps, axis=None)")
class L2Normalize(Operator):
    """`x / sqrt(max(sum(x * x), eps))`, with the sum over `axis`. None is every axis."""

    eps: float
    axis: Ints | None = None

    def axes(self, rank: int) -> tuple[int, ...]:
        return tuple(range(rank)) if self.axis is None else axes_of(self.axis, rank)

    def infer(self, x: Operand) -> TensorSpec:
        require_dtype(x, FLOATS)
        self.axes(x.rank)
        return TensorSpec(x.shape, x.dtype)

    def reference(self, x: Array) -> Array:
        squares = np.square(x.astype("float64")).sum(self.axes(x.ndim), keepdims=True)
        return (x / np.sqrt(np.maximum(squares, self.eps))).astype(x.dtype)

    def compute(self, out: Stored, x: Operand) -> None:
        squares = sums(x.shape, self.axes(x.rank), lambda at: squared(double(x[at])))
        factors = squares.map(lambda total: 1 / primitive("sqrt", maximum(total, self.eps)), "float64")
        with grid(x.shape) as at:
            out[at] = cast(double(x[at]) * factors[at], out.dtype)

    def pullback(self, gradient: Term, result: Term, x: Term) -> tuple[Term]:
        axes, gradient, result = self.axes(x.rank), widened(gradient), widened(result)
        squares = sum_over(widened(x) * widened(x), axes)
        along = sum_over(gradient * result, axes).only_if(squares > self.eps)
        length = call("sqrt", call("maximum", squares, number(self.eps, squares.dtype)))
        return (((gradient - result * along) / length).cast(x.dtype),)


@operator(
    relax="nn.batch_norm(data, gamma, beta, moving_mean, moving_var, axis, epsilon=1e-5, center=True, scale=True,"
    " momentum=0.1, training=True)"
)
class TrainingBatchNorm(BatchNorm):
    """In `training` it standardises by the batch's own statistics, and moves the given ones towards them."""

    momentum: float = 0.1
    training: bool = True

    @property
    def keeps_positions(self) -> bool:  # type: ignore[override]
        return not self.training

    def _others(self, rank: int) -> tuple[int, ...]:
        return tuple(axis for axis in range(rank) if axis != self.axis % rank)

    def reference(self, x: Array, gamma: Array, beta: Array, mean: Array, variance: Array) -> tuple[Array, ...]:
        if not self.training:
            return super().reference(x, gamma, beta, mean, variance)
        middle = mean_array(x, self._others(x.ndim))
        own = middle.ravel(), mean_array(np.square(x - middle), self._others(x.ndim)).ravel()
        pairs = zip((mean, variance), own, strict=True)
        moved = [(1 - self.momentum) * old.astype("float64") + self.momentum * new for old, new in pairs]
        return super().reference(x, gamma, beta, *own)[0], *[each.astype(x.dtype) for each in moved]

    def compute(
        self, out: tuple[Stored, ...], x: Operand, gamma: Operand, beta: Operand, mean: Operand, variance: Operand
    ) -> None:
        if not self.training:
            return super().compute(out, x, gamma, beta, mean, variance)
        means, variances = moments(x, self._others(x.rank))
        factors = variances.map(self.inverse_deviation, "float64")
        with grid(x.shape) as at:
            standard = cast((double(x[at]) - means[at]) * factors[at], working_dtype(x.dtype))
            out[0][at] = self.affine(standard, at[self.axis], gamma, beta)
        for moved, old, new in zip(out[1:], (mean, variance), (means, variances), strict=True):
            with loop(old.size) as channel:
                blend = (1 - self.momentum) * double(old[channel]) + self.momentum * new[(channel,) * x.rank]
                moved[channel] = cast(blend, x.dtype)

    def pullback(self, gradients: tuple[Term, ...], result: Any, x: Term, *vectors: Term) -> tuple[Term | None, ...]:
        if not self.training:
            return super().pullback(gradients, result, x, *vectors)
        standard = Standardised(x, self._others(x.rank), self.epsilon)
        inner, of_gamma, of_beta = self.pull_back_affine(gradients[0], standard.value, vectors[0])
        count = math.prod([x.sizes[axis] for axis in self._others(x.rank)], start=number(1)).cast(inner.dtype)
        by_mean, by_variance = (
            laid_along(widened(each) * self.momentum / count, [self.axis % x.rank], x.rank) for each in gradients[1:]
        )
        of_data = standard.pull_back(inner) + by_mean + 2 * by_variance * standard.centred
        return of_data.cast(x.dtype), of_gamma, of_beta, *[each * (1 - self.momentum) for each in gradients[1:]]

    def in_relay(self, use: Usage, *operands: Expr) -> Expr | None:
        return None if self.training else self.namesake(use, operands, axis=self.axis)


def _spec_with_parameters(x: Operand, axes: Ints, *parameters: Operand) -> TensorSpec:
    """The rule for parameters that have one axis for each of `axes`."""
    require_dtype(x, FLOATS)
    sizes = [x.shape[axis] for axis in axes_of(axes, x.rank)]
    for parameter in parameters:
        fits = parameter.rank == len(sizes) and all_of(map(equal, parameter.shape, sizes))
        message = "a parameter of shape {} does not fit the axes {} of data of shape {}"
        require(fits, message, parameter.shape, axes, x.shape)
    return TensorSpec(x.shape, common_dtype(x, *parameters))


def _along_axes(parameter: Array, axes: Ints, rank: int) -> Array:
    """The parameter, shaped so that NumPy broadcasts it against the data."""
    return np.moveaxis(parameter.reshape(parameter.shape + (1,) * (rank - len(axes))), range(len(axes)), axes)


def _has_channels_first(norm: InstanceNormOverAxes | GroupNormOverAxes, use: Usage) -> bool:
    """And standardises over all the axes after them, as Relay does."""
    return (norm.axis, *norm.named_axes) == tuple(range(1, len(use.result.shape)))


class _OverNamedAxes(SelfNormalization):
    named_axes: Ints

    def axes(self, rank: int) -> tuple[int, ...]:
        return axes_of(self.named_axes, rank)


@operator(relax="nn.layer_norm(data, gamma, beta, axes: named_axes, epsilon=1e-5, center=True, scale=True)")
class LayerNormOverAxes(_OverNamedAxes):
    """Standardises over `axes`, whose sizes `gamma` and `beta` have."""

    def infer(self, x: Operand, *vectors: Operand) -> Any:
        return _spec_with_parameters(x, self.named_axes, *vectors)

    def along_axis(self, vector: Array, rank: int) -> Array:
        return _along_axes(vector, self.named_axes, rank)

    def parameter_index(self, at: Index) -> Index:
        return tuple(at[axis] for axis in self.named_axes)

    def parameter_axes(self, rank: int) -> Sequence[int]:
        return self.axes(rank)

    def in_relay(self, use: Usage, *operands: Expr) -> Expr | None:
        return self.namesake(use, operands, axis=self.named_axes[0]) if len(self.named_axes) == 1 else None


@operator(
    relax="nn.instance_norm(data, gamma, beta, channel_axis: axis, axes: named_axes, epsilon=1e-5, center=True,"
    " scale=True)"
)
class InstanceNormOverAxes(_OverNamedAxes):
    """Standardises over `axes`, then applies `gamma` and `beta` along `channel_axis`."""

    def infer(self, x: Operand, *vectors: Operand) -> Any:
        self.axes(x.rank)
        return super().infer(x, *vectors)

    def in_relay(self, use: Usage, *operands: Expr) -> Expr | None:
        return self.namesake(use, operands) if _has_channels_first(self, use) else None


@operator(
    relax="nn.group_norm(data, gamma, beta, num_groups, channel_axis: axis, axes: named_axes, epsilon=1e-5,"
    " center=True, scale=True)"
)
class GroupNormOverAxes(GroupNorm):
    """Splits `channel_axis` into groups, and standardises each together with `axes`."""

    named_axes: Ints

    def infer(self, x: Operand, *vectors: Operand) -> Any:
        axes_of((self.axis, *self.named_axes), x.rank)
        return super().infer(x, *vectors)

    def axes(self, rank: int) -> tuple[int, ...]:
        channel, *others = axes_of((self.axis, *self.named_axes), rank)
        return channel + 1, *[axis + (axis > channel) for axis in others]

    def in_relay(self, use: Usage, *operands: Expr) -> Expr | None:
        return self.namesake(use, operands, num_groups=self.num_groups) if _has_channels_first(self, use) else None


@operator(relax="nn.rms_norm(data, weight, axes=-1, epsilon=1e-5)")
class RmsNorm(Operator):
    """`x / sqrt(mean(x * x) + epsilon) * weight`, with the mean over `axes`, whose sizes the weight has."""

    axes: Ints
    epsilon: float = 1e-5

    def infer(self, x: Operand, weight: Operand) -> TensorSpec:
        return _spec_with_parameters(x, self.axes, weight)

    def reference(self, x: Array, weight: Array) -> Array:
        root = np.sqrt(mean_array(np.square(x.astype("float64")), self.axes) + self.epsilon)
        return (x / root * _along_axes(weight, self.axes, x.ndim)).astype(x.dtype)

    def compute(self, out: Stored, x: Operand, weight: Operand) -> None:
        squares = means_of(x.shape, axes_of(self.axes, x.rank), lambda at: squared(double(x[at])))
        factors = squares.map(lambda mean: 1 / primitive("sqrt", mean + self.epsilon), working_dtype(x.dtype))
        with grid(x.shape) as at:
            out[at] = cast(working(x[at]) * factors[at] * working(weight[[at[i] for i in self.axes]]), x.dtype)

    def pullback(self, gradient: Term, result: Term, x: Term, weight: Term) -> tuple[Term, Term]:
        axes, gradient = axes_of(self.axes, x.rank), widened(gradient)
        standard = Standardised(x, axes, self.epsilon, is_centred=False)
        of_data = standard.pull_back(gradient * laid_along(widened(weight), axes, x.rank))
        return of_data.cast(x.dtype), summed_onto(gradient * standard.value, axes).cast(x.dtype)
