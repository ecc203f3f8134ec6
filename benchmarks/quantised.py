"""Time a quantised convolution against the same in float32. Set BATONVM_THREADS=1 for the figures in the docs."""

import timeit
from functools import partial

import batonvm
import numpy as np
from batonvm.ir.types import TensorType

SIDE = 56
LAYERS = {"3 x 3": (3, 64, 1), "1 x 1": (1, 128, 1), "depthwise 3 x 3": (3, 128, 128)}  # window, channels and groups
IN_INT8 = """
  %0 = nn.bias_add(qnn.conv2d(%x, %w, -128, 0, 0.1f, %scales, {}), %bias, axis=3);
  clip(qnn.requantize(%0, %scales, 0, 0.5f, -128, axis=3, out_dtype="int8"), a_min=-128f, a_max=100f)"""
IN_FLOAT32 = "clip(nn.bias_add(nn.conv2d(%x, %w, {}), %bias, axis=3), a_min=0f, a_max=6f)"


def milliseconds(body, dtype, window, channels, groups):
    random = np.random.default_rng(0)
    x = random.integers(-128, 128, (1, SIDE, SIDE, channels)).astype(dtype)
    params = {
        "w": random.integers(-127, 128, (window, window, channels // groups, channels)).astype(dtype),
        "bias": random.integers(-99, 99, channels).astype("int32" if dtype == "int8" else dtype),
        "scales": random.uniform(1e-4, 1e-3, channels).astype("float32"),
    }
    typed = [f"%{name}: {TensorType(each.shape, each.dtype.name)}" for name, each in ({"x": x} | params).items()]
    attributes = f'padding=[{window // 2}], groups={groups}, data_layout="NHWC", kernel_layout="HWIO"'
    main = batonvm.compile(batonvm.parse(f"def @main({', '.join(typed)}) {{ {body.format(attributes)} }}", params))[
        "main"
    ]
    return min(timeit.repeat(partial(main, x), number=1, repeat=40)) * 1e3


if __name__ == "__main__":
    for name, layer in LAYERS.items():
        times = milliseconds(IN_INT8, "int8", *layer), milliseconds(IN_FLOAT32, "float32", *layer)
        print("{}: {:.2f} ms in int8, {:.2f} ms in float32".format(name, *times))
