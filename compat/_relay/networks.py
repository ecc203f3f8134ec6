"""The networks that tutorials take from `relay.testing`, with TVM's names for their parameters."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .._core.modules import IRModule
from .._core.namespaces import namespace, offer, offered
from .._core.objects import refused
from .._core.values import array
from .expressions import Function, var

_nn = namespace("relay.nn")
_relay = namespace("relay")
_LAYERS = "relay.testing.layers"
# Units in each stage, by depth, for images of ImageNet's size.
_RESNET_UNITS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
    269: (3, 30, 48, 8),
}


@offered("relay.testing.init")
class Xavier:
    """Fills an array by the end of its name. Weights are uniform, and smaller where more of them meet."""

    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        if rnd_type != "uniform" or factor_type not in ("avg", "in", "out"):
            raise refused('`rnd_type` must be "uniform", and `factor_type` "avg", "in" or "out"')
        self._factor_type, self._magnitude = factor_type, magnitude

    def __call__(self, name: str, values: np.ndarray, random: np.random.RandomState | None = None) -> None:
        if name.endswith("weight") and values.ndim >= 2:
            fan_out, fan_in = (size * math.prod(values.shape[2:]) for size in values.shape[:2])
            fan = {"avg": (fan_in + fan_out) / 2, "in": fan_in, "out": fan_out}[self._factor_type]
            bound = math.sqrt(self._magnitude / fan)
            values[...] = (random or np.random).uniform(-bound, bound, values.shape)
        elif name.endswith(("gamma", "var", "bias", "beta", "mean")):
            values[...] = name.endswith(("gamma", "var"))
        else:
            raise refused(
                f"there is no rule for the initial value of `{name}`",
                "end its name in weight (for rank 2 or more), bias, gamma, beta, mean or var",
            )


@offered("relay.testing relay.testing.init")
def create_workload(net: Any, initializer: Callable[..., None] | None = None, seed: int = 0) -> tuple[Any, Any]:
    """The typed module, and a value for each parameter but `data`."""
    module = _relay.transform.InferType()(IRModule.from_expr(net))
    if initializer is None or type(initializer) is Xavier:
        initializer = partial(initializer or Xavier(), random=np.random.RandomState(seed))
    else:
        np.random.seed(seed)  # the only way for `seed` to reach a script's own initializer, which TVM promises
    params = {}
    for param in module["main"].params:
        if param.name_hint != "data":
            values = np.zeros(param.checked_type.concrete_shape, param.checked_type.dtype)
            initializer(param.name_hint, values)
            params[param.name_hint] = array(values)
    return module, params


def _parameter(given: Any, layer: str | None, role: str) -> Any:
    """Inference finds its type."""
    return var(f"{layer}_{role}") if given is None else given


@offered(_LAYERS)
def batch_norm_infer(
    data: Any, gamma: Any = None, beta: Any = None, moving_mean: Any = None, moving_var: Any = None, **options: Any
) -> Any:
    name = options.pop("name", None)
    given = {"gamma": gamma, "beta": beta, "moving_mean": moving_mean, "moving_var": moving_var}
    return _nn.batch_norm(data, *[_parameter(value, name, role) for role, value in given.items()], **options)[0]


def _with_weight(function: str) -> Callable[..., Any]:
    def layer(data: Any, weight: Any = None, name: str | None = None, **options: Any) -> Any:
        return getattr(_nn, function)(data, _parameter(weight, name, "weight"), **options)

    return layer


_conv2d = _with_weight("conv2d")
offer(_LAYERS, conv2d=_conv2d, conv3d=_with_weight("conv3d"), conv2d_transpose=_with_weight("conv2d_transpose"))


@offered(_LAYERS)
def dense_add_bias(
    data: Any, weight: Any = None, bias: Any = None, units: Any = None, name: str | None = None, **options: Any
) -> Any:
    product = _nn.dense(data, _parameter(weight, name, "weight"), units, **options)
    return _nn.bias_add(product, _parameter(bias, name, "bias"), axis=-1)


def _classifier(scores: Any) -> Function:
    probabilities = _nn.softmax(scores)
    return Function(_relay.analysis.free_vars(probabilities), probabilities)


@offered("relay.testing.mlp", "get_net")
def _mlp(batch_size: int, num_classes: int = 10, image_shape: Any = (1, 28, 28), dtype: str = "float32") -> Function:
    x = _nn.batch_flatten(var("data", shape=(batch_size, *image_shape), dtype=dtype))
    x = _nn.relu(dense_add_bias(x, units=128, name="fc1"))
    x = _nn.relu(dense_add_bias(x, units=64, name="fc2"))
    return _classifier(dense_add_bias(x, units=num_classes, name="fc3"))


offer("relay.testing.mlp", get_workload=lambda *args, **options: create_workload(_mlp(*args, **options)))


class _ResNet:
    """The variant that normalises and activates before each convolution."""

    def __init__(self, layout: str, has_bottlenecks: bool) -> None:
        self._layout, self._has_bottlenecks = layout, has_bottlenecks

    def norm(self, x: Any, name: str, **options: Any) -> Any:
        return batch_norm_infer(x, epsilon=2e-5, axis=self._layout.index("C"), name=name, **options)

    def conv(self, x: Any, name: str, channels: int, size: int, stride: int = 1) -> Any:
        layouts = {"data_layout": self._layout, "kernel_layout": "OIHW" if self._layout == "NCHW" else "HWIO"}
        return _conv2d(x, name=name, channels=channels, kernel_size=size, strides=stride, padding=size // 2, **layouts)

    def stem(self, x: Any, channels: int, is_small: bool) -> Any:
        x = self.norm(x, "bn_data", scale=False)
        if is_small:
            return self.conv(x, "conv0", channels, 3)
        x = _nn.relu(self.norm(self.conv(x, "conv0", channels, 7, stride=2), "bn0"))
        return _nn.max_pool2d(x, pool_size=3, strides=2, padding=1, layout=self._layout)

    def unit(self, x: Any, name: str, channels: int, stride: int, keeps_shape: bool) -> Any:
        narrow = channels // 4
        steps = [(narrow, 1), (narrow, 3), (channels, 1)] if self._has_bottlenecks else [(channels, 3)] * 2
        y = activated = _nn.relu(self.norm(x, f"{name}_bn1"))
        for number, (width, size) in enumerate(steps, start=1):
            y = y if number == 1 else _nn.relu(self.norm(y, f"{name}_bn{number}"))
            y = self.conv(y, f"{name}_conv{number}", width, size, stride if number == 1 else 1)
        return y + (x if keeps_shape else self.conv(activated, f"{name}_sc", channels, 1, stride))


def _resnet_plan(depth: int, height: int) -> tuple[Sequence[int], Sequence[int], bool]:
    """The units of each stage, the channels of the stem and of each stage, and whether units are bottlenecks."""
    if height > 28 and depth in _RESNET_UNITS:
        return _RESNET_UNITS[depth], (64, 256, 512, 1024, 2048) if depth >= 50 else (64, 64, 128, 256, 512), depth >= 50
    is_deep = depth >= 164
    units, rest = divmod(depth - 2, 9 if is_deep else 6)
    if height > 28 or rest:
        raise refused(f"there is no ResNet of {depth} layers for images of height {height}")
    return [units] * 3, (16, 64, 128, 256) if is_deep else (16, 16, 32, 64), is_deep


@offered("relay.testing.resnet", "get_net")
def _resnet(
    batch_size: int,
    num_classes: int,
    num_layers: int = 50,
    image_shape: Any = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
    **ignored: Any,
) -> Function:
    units, channels, has_bottlenecks = _resnet_plan(num_layers, image_shape[1])
    net = _ResNet(layout, has_bottlenecks)
    data = var("data", shape=(batch_size, *image_shape), dtype=dtype)
    x = net.stem(data, channels[0], is_small=image_shape[layout.index("H") - 1] <= 32)
    for stage, count in enumerate(units, start=1):
        for unit in range(1, count + 1):
            stride = 2 if unit == 1 and stage > 1 else 1
            x = net.unit(x, f"stage{stage}_unit{unit}", channels[stage], stride, keeps_shape=unit > 1)
    pooled = _nn.global_avg_pool2d(_nn.relu(net.norm(x, "bn1")), layout=layout)
    return _classifier(dense_add_bias(_nn.batch_flatten(pooled), units=num_classes, name="fc1"))


@offered("relay.testing.resnet", "get_workload")
def _resnet_workload(
    batch_size: int = 1,
    num_classes: int = 1000,
    num_layers: int = 18,
    image_shape: Any = (3, 224, 224),
    layout: str = "NCHW",
    dtype: str = "float32",
    **ignored: Any,
) -> tuple[Any, Any]:
    return create_workload(_resnet(batch_size, num_classes, num_layers, image_shape, layout, dtype))
