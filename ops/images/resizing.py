"""Operators that change the spatial sizes of an image."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np

from ...ir.dtypes import FLOATS, INDEX, INTEGERS, NUMBERS
from ...ir.expr import Expr, ShapeExpr, constant
from ...ir.limits import MAX_ELEMENTS
from ...ir.loop_builder import Operand, Stored, TensorSpec, let, require
from ...ir.operator import Operator
from ...ir.scalar import Const, Dim, Scalar, as_dim, cast, const, equal, primitive
from ..attributes import DType, Ints
from ..derivatives import Refused, Term, call, number
from ..literals import plain, repeated
from ..registry import operator
from ..rules import Array, Sizes, axes_of, common_shape, replaced, require_dtype, require_rank
from ..shapes.shape_values import sizes_of
from ..usage import Scalars, Usage
from .sampling import Mode, Rounding, Sampling, Stretch, pick_alike, resample, resample_array, spread, spread_array
from .windows import spatial_letters

Method: TypeAlias = Literal["nearest_neighbor", "linear", "bilinear", "trilinear", "cubic", "bicubic", "tricubic"]
_IN_RELAY = (
    "data, size, roi=None, layout=..., method=..., coordinate_transformation_mode=..., rounding_method='', "
    "cubic_alpha=..., cubic_exclude=..., extrapolation_value=..., out_dtype=None"
)


def _plain(method: Method) -> str:
    return method.removeprefix("bi").removeprefix("tri")


class Resampling(Operator):
    """A subclass says how to sample, and gives the new sizes both from operands and from arrays."""

    spatial: ClassVar[str] = "HW"
    layout: str = "NCHW"

    def sampling(self) -> Sampling:
        raise NotImplementedError

    def targets(self, sizes: Sequence[Dim], *others: Operand) -> Sequence[Dim]:
        raise NotImplementedError

    def array_targets(self, sizes: Sequence[int], *others: Array) -> Sequence[Any]:
        return self.targets(sizes)

    def region(self, *others: Any) -> Sequence[Any]:
        """Where the crop starts on each spatial axis, then where it ends."""
        return (0.0,) * 2 * len(self.spatial)

    def result_dtype(self, dtype: str) -> str:
        return dtype

    def axes(self) -> list[int]:
        letters = re.sub(r"\d", "", self.layout)
        return [letters.index(letter) for letter in self.spatial]

    def infer(self, x: Operand, *others: Operand) -> TensorSpec:
        self._require_layout(x)
        require_dtype(x, (*NUMBERS, "bool") if self.sampling().is_nearest else NUMBERS)
        shape, axes = x.shape, self.axes()
        for axis, target in zip(axes, self.targets([x.shape[axis] for axis in axes], *others), strict=True):
            require(target >= 0, "the new size {} is negative", target)
            require((x.shape[axis] > 0) | equal(target, 0), "an empty axis cannot be resized to {}", target)
            shape = replaced(shape, axis, target)
        return TensorSpec(shape, self.result_dtype(x.dtype))

    def _require_layout(self, x: Operand) -> None:
        whole = re.sub(r"[1-9]\d*[nc]", "", self.layout)  # batches and channels may be split, as in NCHW4c
        message = 'the layout must be an order of the letters NC{}, not "{}"'
        require(sorted(whole) == sorted(f"NC{self.spatial}"), message, self.spatial, self.layout)
        require_rank(x, sum(map(str.isalpha, self.layout)), f"data in the layout {self.layout}")

    def _stretches(self, targets: Sequence[Dim], others: Sequence[Any]) -> list[Stretch]:
        region, count = self.region(*others), len(self.spatial)
        return [Stretch(*fields) for fields in zip(self.axes(), targets, region[:count], region[count:], strict=True)]

    def resampled(self, x: Array, *others: Array) -> Array:
        targets = self.array_targets([x.shape[axis] for axis in self.axes()], *others)
        return resample_array(self.sampling(), x, self._stretches(targets, others), self.result_dtype(x.dtype.name))

    def compute(self, out: Stored, x: Operand, *others: Operand) -> None:
        resample(self.sampling(), out, x, self._stretches([out.shape[axis] for axis in self.axes()], others))

    def region_term(self, *others: Term) -> Term:
        return number(self.region(), "float32")

    def pullback(self, gradient: Term, result: Term, x: Term, *others: Term) -> tuple[Any, ...]:
        how = {name: getattr(self.sampling(), name) for name in ResampleLike.sampled_by}
        operands = gradient.cast(x.dtype), x, self.region_term(*others)
        back = call(ResampleLike.relay_name, *operands, axes=self.axes(), is_transposed=True, **how)
        return back, *[None] * len(others)


@operator(relax="vm.resample_like")
class ResampleLike(Operator):
    """Made for gradients: resamples `axes` to the sizes of `like`, or is the transpose of resampling from those."""

    sampled_by: ClassVar = ("method", "mode", "rounding_method", "cubic_alpha", "cubic_exclude")
    axes: Ints
    is_transposed: bool = False
    method: Literal["nearest_neighbor", "linear", "cubic"] = "linear"
    mode: Mode = "half_pixel"
    rounding_method: Rounding | Literal["round_to_even"] = ""
    cubic_alpha: float = -0.5
    cubic_exclude: bool = False

    @property
    def _sampling(self) -> Sampling:
        return Sampling(**self.attributes_named(*self.sampled_by))

    def infer(self, x: Operand, like: Operand, region: Operand) -> TensorSpec:
        require_dtype(region, FLOATS)
        require_rank(like, x.rank, "the tensor that gives the sizes")
        require(bool(self.axes) and min(self.axes) >= 0, "the axes {} must count from the start", self.axes)
        common_shape(region.shape, (2 * len(axes_of(self.axes, x.rank)),))
        require_dtype(x, FLOATS if self.is_transposed else NUMBERS)
        old, new = (like, x) if self.is_transposed else (x, like)
        for axis in self.axes:
            size, target = old.shape[axis], new.shape[axis]
            require((size > 0) | equal(target, 0), "an empty axis cannot be resized to {}", target)
        return TensorSpec([(like if axis in self.axes else x).shape[axis] for axis in range(x.rank)], x.dtype)

    def _stretches(self, x: Any, like: Any, region: Any) -> list[Stretch]:
        new, count = x if self.is_transposed else like, len(self.axes)
        return [Stretch(axis, new.shape[axis], region[at], region[count + at]) for at, axis in enumerate(self.axes)]

    def reference(self, x: Array, like: Array, region: Array) -> Array:
        if not self.is_transposed:
            return resample_array(self._sampling, x, self._stretches(x, like, region), x.dtype.name)
        shape = [(like if axis in self.axes else x).shape[axis] for axis in range(x.ndim)]
        return spread_array(self._sampling, x, self._stretches(x, like, region), shape)

    def compute(self, out: Stored, x: Operand, like: Operand, region: Operand) -> None:
        (spread if self.is_transposed else resample)(self._sampling, out, x, self._stretches(x, like, region))

    def pullback(self, gradient: Term, result: Term, x: Term, like: Term, region: Term) -> tuple[Any, ...]:
        attributes = self.attributes | {"is_transposed": not self.is_transposed}
        return call(self.relay_name, gradient, x, region, **attributes), None, _region_gradient(self._sampling)


def _region_gradient(how: Sampling) -> Refused | None:
    return Refused("there is no rule for the region of a crop") if how.crops and not how.is_nearest else None


class SizedByAttributes(Resampling):
    def reference(self, x: Array) -> Array:
        return self.resampled(x)

    def in_relax(self, use: Usage, x: Expr) -> Expr | None:
        how, sizes = self.sampling(), [(use.shape_of(x)[axis], use.result.shape[axis]) for axis in self.axes()]
        if len(sizes) == 1 or how.crops or any(target is None for _, target in sizes):
            return None
        rounding = how.rounding if how.is_nearest else ""
        if rounding == "round":  # which in Relax takes halves to even
            other = replace(how, rounding_method=(rounding := "round_prefer_ceil"))
            if not all(size is not None and pick_alike(how, other, size, target) for size, target in sizes):
                return None
        named = (
            {"cubic_alpha": how.cubic_alpha, "cubic_exclude": int(how.cubic_exclude)} if how.method == "cubic" else {}
        )
        named |= {
            "method": how.method,
            "coordinate_transformation_mode": how.mode,
            "rounding_method": rounding or "round",
        }
        size, dtype = [target for _, target in sizes], getattr(self, "out_dtype", None)
        return use.call(f"image.resize{len(sizes)}d", x, size, layout=self.layout, out_dtype=dtype, **named)


class Resize(Resampling):
    method: Method = "linear"
    coordinate_transformation_mode: Mode = "half_pixel"
    rounding_method: Rounding = "round"
    cubic_alpha: float = -0.5
    cubic_exclude: int = 0
    extrapolation_value: float = 0.0
    out_dtype: DType | None = None

    def sampling(self) -> Sampling:
        mode, cubic = self.coordinate_transformation_mode, (self.cubic_alpha, bool(self.cubic_exclude))
        return Sampling(_plain(self.method), mode, self.rounding_method, *cubic, self.extrapolation_value)

    def result_dtype(self, dtype: str) -> str:
        return self.out_dtype or dtype


@operator(relay=f"image.resize2d({_IN_RELAY})")
class Resize2d(Resize, SizedByAttributes):
    """Resamples to `size`. With "tf_crop_and_resize", `roi` holds the crop's starts and then its ends, from 0 to 1."""

    size: Ints
    roi: tuple[float, ...] | None = None

    def targets(self, sizes: Sequence[Dim], *others: Operand) -> Sequence[Dim]:
        require(len(self.size) == len(sizes), "size must have {} entries, not {}", len(sizes), len(self.size))
        require(len(self.region()) == 2 * len(sizes), "roi must have {} entries", 2 * len(sizes))
        return self.size

    def region(self, *others: Any) -> Sequence[Any]:
        return super().region() if self.roi is None else self.roi


@operator(relay=f"image.resize1d({_IN_RELAY})")
class Resize1d(Resize2d):
    """As `image.resize2d`, along one axis."""

    spatial = "W"
    layout: str = "NCW"


@operator(relay=f"image.resize3d({_IN_RELAY})")
class Resize3d(Resize2d):
    """As `image.resize2d`, along three axes."""

    spatial = "DHW"
    layout: str = "NCDHW"


@operator(
    relay="image.resize(data, size, layout=..., method=..., coordinate_transformation_mode=..., rounding_method=..., "
    "bicubic_alpha=..., bicubic_exclude=..., out_dtype=None)"
)
class OlderResize(SizedByAttributes):
    """`image.resize2d` under the name and attributes that it had before TVM 0.8."""

    size: Ints
    method: Method = "bilinear"
    coordinate_transformation_mode: Mode = "half_pixel"
    rounding_method: Rounding = ""
    bicubic_alpha: float = -0.5
    bicubic_exclude: int = 0
    out_dtype: DType | None = None

    def sampling(self) -> Sampling:
        cubic = self.bicubic_alpha, bool(self.bicubic_exclude)
        return Sampling(_plain(self.method), self.coordinate_transformation_mode, self.rounding_method, *cubic)

    def targets(self, sizes: Sequence[Dim], *others: Operand) -> Sequence[Dim]:
        require(len(self.size) == 2, "size must have 2 entries, not {}", len(self.size))
        require(not self.sampling().crops, 'the mode "tf_crop_and_resize" needs the roi of image.resize2d')
        return self.size

    def result_dtype(self, dtype: str) -> str:
        return self.out_dtype or dtype


@operator(relay="dyn.image.resize2d")
class DynamicResize2d(Resize):
    """`image.resize2d` with `size` and `roi` as operands."""

    ignored_attributes = ("size", "roi")

    def targets(self, sizes: Sequence[Dim], *others: Operand) -> Sequence[Dim]:
        size, roi = others
        for name, vector, length, dtypes in (("size", size, 2, INTEGERS), ("roi", roi, 4, FLOATS)):
            require_dtype(vector, dtypes)
            fits = vector.rank == 1 and equal(vector.shape[0], length)
            require(fits, "{} must have the shape ({}), not {}", name, length, vector.shape)
        return [let(as_dim(size[axis])) for axis in range(2)]

    def array_targets(self, sizes: Sequence[int], *others: Array) -> Sequence[Any]:
        return others[0].tolist()

    def region(self, *others: Any) -> Sequence[Any]:
        return [others[1][position] for position in range(4)]

    def reference(self, x: Array, size: Array, roi: Array) -> Array:
        return self.resampled(x, size, roi)

    def region_term(self, *others: Term) -> Term:
        return others[1]

    def pullback(self, gradient: Term, result: Term, x: Term, *others: Term) -> tuple[Any, ...]:
        return super().pullback(gradient, result, x, *others)[0], None, _region_gradient(self.sampling())


def _signature(rank: int, rounding: str) -> str:
    return (
        f"image.resize{rank}d(data, size, roi=None, layout='NC{spatial_letters(rank)}', method='linear', "
        f"coordinate_transformation_mode='half_pixel', rounding_method='{rounding}', cubic_alpha=-0.75, "
        "cubic_exclude=0, extrapolation_value=0.0, out_dtype=None)"
    )


@operator(relax=_signature(2, "round"))
class ResizeToShape2d(Resize):
    """Resamples to `size`. With "tf_crop_and_resize", `roi` holds the crop's starts and then its ends, from 0 to 1."""

    roi: tuple[float, ...] | None = None

    @classmethod
    def complete_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        size, roi = given["size"], plain(repeated(given["roi"], 2 * len(cls.spatial)))
        return {
            "size": size if isinstance(size, ShapeExpr) else repeated(size, len(cls.spatial)),
            "roi": None if roi == [0] * 2 * len(cls.spatial) else roi,
        }

    def sampling(self) -> Sampling:
        """Halves round as `R.round` takes them."""
        how = super().sampling()
        return replace(how, rounding_method="round_to_even") if how.rounding == "round" else how

    def targets(self, sizes: Sequence[Dim], *others: Any) -> Sequence[Dim]:
        require(len(others[0]) == len(sizes), "size must have {} entries, not {}", len(sizes), len(others[0]))
        require(len(self.region()) == 2 * len(sizes), "roi must have {} entries", 2 * len(sizes))
        return sizes_of(others[0])

    def array_targets(self, sizes: Sequence[int], *others: Array) -> Sequence[Any]:
        return [int(size) for size in others[0]]

    def region(self, *others: Any) -> Sequence[Any]:
        return super().region() if self.roi is None else self.roi

    def reference(self, x: Array, size: Sizes) -> Array:
        return self.resampled(x, np.array(size))

    def in_relay(self, use: Usage, x: Expr, size: Scalars) -> Expr | None:
        if self.rounding_method == "round" and self.method == "nearest_neighbor":
            return None  # the two languages take halves different ways
        how = self.attributes_named(*Resize.defaults)
        if (sizes := use.numbers(size)) is not None:
            return use.call(self.name, x, size=sizes, roi=self.roi, **how)
        if len(size) != 2:
            return None
        region = constant(np.array(self.roi or (0, 0, 0, 0), "float32"))
        return use.call("dyn.image.resize2d", x, use.vector(size), region, **how)


@operator(relax=_signature(3, ""))
class ResizeToShape3d(ResizeToShape2d):
    """As `image.resize2d`, along three axes."""

    spatial = "DHW"


def _scaled_size(size: Dim, scale: Scalar, rounding: Literal["round", "roundeven"]) -> Dim:
    """The product is in float32, as in TVM."""
    message = "a scale must be positive, and small enough for the result to be a tensor"
    if isinstance(size, int) and isinstance(scale, Const):
        exact = const(const(size, "float32").value * const(scale.value, "float32").value, "float32").value
        require(scale.value > 0 and exact <= MAX_ELEMENTS, message)
        return round(exact) if rounding == "roundeven" else int(exact + 0.5)
    scaled = let(cast(size, "float32") * cast(scale, "float32"))
    require((scale > 0) & (scaled <= MAX_ELEMENTS), message)
    return let(cast(primitive(rounding, scaled), INDEX))


class ScaledByAttributes(SizedByAttributes):
    def scales(self) -> list[float]:
        return [getattr(self, f"scale_{letter.lower()}") for letter in self.spatial]

    def targets(self, sizes: Sequence[Dim], *others: Operand) -> Sequence[Dim]:
        scales = [const(scale, "float32") for scale in self.scales()]
        return [_scaled_size(size, scale, "roundeven") for size, scale in zip(sizes, scales, strict=True)]

    def array_targets(self, sizes: Sequence[int], *others: Array) -> Sequence[Any]:
        return np.rint(np.array(sizes, "float32") * np.array(self.scales(), "float32")).astype(INDEX).tolist()


class ScaledByOperands(Resampling):
    """Sizes round halves up here, and to even with static scales: TVM rounds one way as it runs, another before."""

    ignored_attributes = ("scale_d", "scale_h", "scale_w")

    def targets(self, sizes: Sequence[Dim], *others: Operand) -> Sequence[Dim]:
        for scale in others:
            require_dtype(scale, NUMBERS)
            require(equal(scale.size, 1), "a scale must be one number, but its shape is {}", scale.shape)
        return [
            _scaled_size(size, scale[(0,) * scale.rank], "round") for size, scale in zip(sizes, others, strict=True)
        ]

    def array_targets(self, sizes: Sequence[int], *others: Array) -> Sequence[Any]:
        scaled = np.array(sizes, "float32") * np.array([scale.item() for scale in others], "float32")
        return [int(size + 0.5) for size in scaled.tolist()]


class Upsampling2d(Resampling):
    method: Method = "nearest_neighbor"
    align_corners: bool = False

    def sampling(self) -> Sampling:
        return Sampling(_plain(self.method), "align_corners" if self.align_corners else "asymmetric")


class Upsampling3d(Resampling):
    spatial = "DHW"
    layout: str = "NCDHW"
    method: Method = "nearest_neighbor"
    coordinate_transformation_mode: Literal[
        "half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"
    ] = "half_pixel"

    def sampling(self) -> Sampling:
        return Sampling(_plain(self.method), self.coordinate_transformation_mode)


@operator(
    relay="nn.upsampling(data, scale_h=1, scale_w=1, layout='NCHW', method='nearest_neighbor', align_corners=False)"
)
class StaticUpsampling2d(Upsampling2d, ScaledByAttributes):
    """Resamples to the old sizes times the scales, rounded with halves to even."""

    scale_h: float
    scale_w: float


@operator(
    relay="nn.upsampling3d(data, scale_d=1, scale_h=1, scale_w=1, layout=..., method=..., "
    "coordinate_transformation_mode=...)"
)
class StaticUpsampling3d(Upsampling3d, ScaledByAttributes):
    """As `nn.upsampling`, along three axes."""

    scale_d: float
    scale_h: float
    scale_w: float


@operator(relay="dyn.nn.upsampling")
class DynamicUpsampling2d(Upsampling2d, ScaledByOperands):
    """`nn.upsampling` with the scales as operands. The new sizes round halves up."""

    def reference(self, x: Array, scale_h: Array, scale_w: Array) -> Array:
        return self.resampled(x, scale_h, scale_w)


@operator(relay="dyn.nn.upsampling3d")
class DynamicUpsampling3d(Upsampling3d, ScaledByOperands):
    """`nn.upsampling3d` with the scales as operands. The new sizes round halves up."""

    def reference(self, x: Array, scale_d: Array, scale_h: Array, scale_w: Array) -> Array:
        return self.resampled(x, scale_d, scale_h, scale_w)
