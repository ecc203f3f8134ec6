"""Small classifiers in the manner of MobileNet, as TVM's importers print quantised models."""

import batonvm
import numpy as np
from batonvm.frontend.relay.node_graph import constants_section
from batonvm.ir.types import TensorType


class _Text:
    """Weights are parameters, and vectors of scales are in the metadata. A tensor is its name, scale and zero point."""

    def __init__(self, image):
        self.random, self.image = np.random.default_rng(1), image
        self.params, self._constants, self._lines = {}, [], []

    def bind(self, call):
        self._lines.append(f"  %{len(self._lines)} = {call} /* span=layer_{len(self._lines)}:0:0 */;")
        return f"%{len(self._lines) - 1}"

    def param(self, array):
        self.params[name := f"v_param_{len(self.params)}"] = array
        return f"%{name}"

    def constant(self, value):
        if isinstance(value, int):
            return f"{value} /* ty=int32 */"
        if not np.ndim(value):
            return f"{value:.6g}f /* ty=float32 */"
        self._constants.append(np.asarray(value, "float32"))
        return f"meta[relay.Constant][{len(self._constants) - 1}]"

    def call(self, name, operands, numbers, attributes=""):
        return self.bind(f"{name}({', '.join([*operands, *map(self.constant, numbers), *filter(None, [attributes])])})")

    def module(self, result):
        types = {"input": self.image} | {name: TensorType(x.shape, x.dtype.name) for name, x in self.params.items()}
        header = f"def @main({', '.join(f'%{name}: {type}' for name, type in types.items())}) {{"
        lines = ['#[version = "0.0.5"]', header, *self._lines, f"  {result}", "}"]
        metadata = ["#[metadata]", constants_section(self._constants)] * bool(self._constants)
        return batonvm.parse("\n".join(lines + metadata), self.params)


def in_tflites_style(dtype="int8", batch=1):
    """With int8, a scale for each channel. With uint8, one scale and a zero point for each weight."""
    out, low = _Text(TensorType((batch, 12, 12, 3), "float32")), int(np.iinfo(dtype).min)

    def layer(name, x, shape, count, attributes, axis, has_relu=True):
        (data, scale, zero), depth = x, np.prod(shape) // count
        weight = out.param(out.random.integers(low, low + 256, shape).astype(dtype))
        step = 0.02 / depth**0.5
        scales, weight_zero = (out.random.uniform(step / 2, step, count), 0) if low else (step, 131)
        sums = out.call(name, [data, weight], [zero, weight_zero, scale, scales], f'{attributes}, out_dtype="int32"')
        bias = out.param(out.random.integers(-900, 900, count).astype("int32"))
        sums, coding = out.bind(f"nn.bias_add({sums}, {bias}, axis={axis})"), (0.0235294, low + 120 * (not has_relu))
        levels = out.call("qnn.requantize", [sums], [scale * scales, 0, *coding], f'axis={axis}, out_dtype="{dtype}"')
        return out.bind(f"clip({levels}, a_min={low}f, a_max={low + 255}f)") if has_relu else levels, *coding

    def conv(x, inputs, count, size=1, stride=1, **options):
        padding = [size // 2 * (stride == 1)] * 2 + [size // 2] * 2
        window = f"strides=[{stride}, {stride}], padding={padding}, channels={count}, kernel_size=[{size}, {size}]"
        is_depthwise = size > 1 and inputs > 3
        layout = f'groups={inputs}, kernel_layout="HWOI"' if is_depthwise else 'kernel_layout="HWIO"'
        shape = size, size, inputs, count // inputs if is_depthwise else count
        return layer("qnn.conv2d", x, shape, count, f'{window}, data_layout="NHWC", {layout}', 3, **options)

    x = out.call("qnn.quantize", ["%input"], [0.0078125, low + 128], f'out_dtype="{dtype}"'), 0.0078125, low + 128
    x = conv(x, 3, 16, 3, stride=2)
    y = conv(conv(x, 16, 32, 3), 32, 16, has_relu=False)
    total = out.call("qnn.add", [x[0], y[0]], [*x[1:], *y[1:], 0.04, low + 70])
    wide = out.bind(f'cast({total}, dtype="int32")')
    mean = out.bind(f'nn.avg_pool2d({wide}, pool_size=[3, 3], strides=[3, 3], padding=[0, 0, 0, 0], layout="NHWC")')
    flat = out.bind(f'reshape(cast({mean}, dtype="{dtype}"), newshape=[-1, 64])'), 0.04, low + 70
    logits = layer("qnn.dense", flat, (40, 64), 40, "units=40", 1, has_relu=False)
    scores = out.bind(f"nn.softmax({out.call('qnn.dequantize', logits[:1], logits[1:])})")
    return out.module(f"({logits[0]}, argmax({scores}, axis=[1]))")


def in_pytorchs_style():
    out = _Text(TensorType((1, 3, 10, 10), "float32"))

    def layer(name, x, shape, attributes):
        """The weights and the biases are floats that the program quantises."""
        (data, scale, zero), count = x, shape[0]
        scales = out.random.uniform(0.01, 0.02, count) / np.prod(shape[1:]) ** 0.5
        floats = out.random.uniform(-127, 127, shape) * scales.reshape(-1, *[1] * (len(shape) - 1))
        weight = out.call(
            "qnn.quantize", [out.param(floats.astype("float32"))], [scales, 0], 'out_dtype="int8", axis=0'
        )
        sums = out.call(name, [data, weight], [zero, 0, scale, scales], f'{attributes}, out_dtype="int32"')
        bias = out.param(out.random.uniform(-0.2, 0.2, count).astype("float32"))
        bias = out.call("qnn.quantize", [bias], [scale * scales, 0], 'out_dtype="int32", axis=0')
        sums = out.bind(f"nn.bias_add({sums}, {bias})")
        wide = out.call("qnn.requantize", [sums], [scale * scales, 0, 0.02, 117], 'axis=1, out_dtype="int32"')
        return out.bind(f'cast(clip({wide}, a_min=0f, a_max=255f), dtype="uint8")'), 0.02, 117

    def conv(x, shape, more=""):
        if shape[-1] > 1:
            x = out.bind(f"nn.pad({x[0]}, {x[2]}f, pad_width=[[0, 0], [0, 0], [1, 1], [1, 1]])"), *x[1:]
        window = f"padding=[0, 0, 0, 0], channels={shape[0]}, kernel_size={list(shape[2:])}"
        return layer("qnn.conv2d", x, shape, window + more)

    x = out.call("qnn.quantize", ["%input"], [0.0186, 114], 'out_dtype="uint8", axis=1'), 0.0186, 114
    x = conv(x, (16, 3, 3, 3), ", strides=[2, 2]")
    x = out.call("qnn.hardswish", x[:1], [*x[1:], 0.01, 38]), 0.01, 38
    y = conv(conv(x, (16, 1, 3, 3), ", groups=16"), (16, 16, 1, 1))
    both = f"({x[0]}, {y[0]})", f"({x[1]}f, {y[1]}f)", f"({x[2]}, {y[2]})"
    joined = out.call("qnn.concatenate", both, y[1:], "axis=1")
    mean = out.bind(f'nn.adaptive_avg_pool2d(cast({joined}, dtype="int32"), output_size=[2, 2])')
    flat = out.bind(f'nn.batch_flatten(cast({mean}, dtype="uint8"))'), *y[1:]
    logits = layer("qnn.dense", flat, (20, 128), "units=20")
    return out.module(f"({logits[0]}, {out.call('qnn.dequantize', logits[:1], logits[1:])})")


def _images(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype("float32")


# Each gives a module and its argument.
CLASSIFIERS = {
    "tflite_int8": lambda: (in_tflites_style(), _images(1, 12, 12, 3)),
    "tflite_uint8_any_batch": lambda: (in_tflites_style("uint8", None), _images(2, 12, 12, 3)),
    "pytorch": lambda: (in_pytorchs_style(), _images(1, 3, 10, 10)),
}
