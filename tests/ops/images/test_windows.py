"""What the type checker says of convolutions and pools."""

import re

import batonvm
import numpy as np
import pytest
from support import function

OPERANDS = "%x: Tensor[(1, 4, 5, 5), float32], %w: Tensor[(4, 4, 3, 3), float32]"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("nn.conv2d(%x, %w, strides=[0, 1])", "strides must hold values from 1"),
        ("nn.conv2d(%x, %w, dilation=[1])", "dilation must have length 2"),
        ("nn.conv2d(%x, %w, padding=[1, 1, 1])", "padding must have length 1 or 2 or 4"),
        ("nn.conv2d(%x, %w, padding=[-1])", "padding must hold values from 0"),
        ("nn.conv2d(%x, %w, groups=0)", "groups must be from 1"),
        ("nn.conv2d(%x, %w, groups=2, channels=3)", "3 channels do not divide into 2 groups"),
        ("nn.conv2d(%x, %w, kernel_size=[3])", "kernel_size must have length 2"),
        ('nn.conv2d(%x, %w, data_layout="NCHW4c")', 'data_layout is "NCHW4c", but the shape is (1, 4, 5, 5)'),
        ('nn.conv2d(%x, %w, out_layout="NCHW3c")', "a size of 4 does not divide into blocks of 3"),
        ('nn.conv2d(%x, %w, kernel_layout="OOHW")', "kernel_layout must be a permutation of OIHW"),
        ("nn.conv1d(%x, %w)", 'data_layout is "NCW", but the shape is (1, 4, 5, 5)'),
        ("nn.conv2d_transpose(%x, %w, output_padding=[])", "output_padding must have length 1 or 2"),
        ('image.dilation2d(%x, sum(%w, axis=[0]), out_dtype="bool")', "out_dtype must be a number, not bool"),
        ("nn.max_pool2d(%x, pool_size=[0, 1])", "pool_size must hold values from 1"),
        ('nn.global_max_pool2d(%x, layout="NHW2w")', "hold HW unsplit"),
        ('nn.global_max_pool2d(%x, out_layout="NHW")', "out_layout must be a permutation"),
        ("nn.adaptive_avg_pool2d(%x, output_size=[1, 2, 3])", "output_size must have length 0 or 1 or 2"),
    ],
)
def test_bad_attributes_are_named(call, message):
    with pytest.raises(batonvm.CompileError, match=re.escape(message)):
        batonvm.create_executor(batonvm.parse(f"def @main({OPERANDS}) {{ {call} }}"), "debug")


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        ('nn.conv2d(%x, %w, groups=2, channels=6, kernel_size=[1, 5], kernel_layout="HWIO")', (1, 5, 2, 6)),
        ("nn.conv2d_transpose(%x, %w, groups=2, channels=6, kernel_size=[1, 5])", (4, 3, 1, 5)),
    ],
)
def test_a_weight_without_a_type_gets_one(call, shape):
    module = batonvm.parse(f"def @main(%x: Tensor[(1, 4, 5, 5), float32], %w) {{ {call} }}")
    result = batonvm.create_executor(module, "debug")["main"](np.ones((1, 4, 5, 5), "f"), np.ones(shape, "f"))
    assert result.shape[1] == 6


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize(("layout", "shape"), [("NCHW", (1, 2, 5, 601)), ("NHWC", (1, 5, 4, 300))])
def test_pools_of_rows_that_take_several_stretches(kind, layout, shape):
    call = f'nn.{kind}_pool2d(%x, pool_size=[3, 3], strides=[2, 2], padding=[1, 2], ceil_mode=True, layout="{layout}")'
    text = f"def @main(%x: Tensor[(1, ?, ?, ?), float32]) {{ {call} - 1f }}"
    x = np.random.default_rng(0).normal(size=shape).astype("float32")
    np.testing.assert_allclose(function(text)(x), function(text, "debug")(x), atol=1e-6)


@pytest.mark.parametrize("kind", ["debug", "bytecode", "vm"])
@pytest.mark.parametrize("size", [5, '"n"'])
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("max_pool1d(x, 2, 2, 1, ceil_mode=True)", [1, 3, 5]),
        ("max_pool1d(x, 2, 2, ceil_mode=True)", [2, 4, 5]),
        ("avg_pool1d(x, 1, 3, ceil_mode=True)", [1, 4]),
        ("avg_pool1d(x, 1, 1, [0, 3], ceil_mode=True)", [1, 2, 3, 4, 5, 0, 0]),  # only the very last is dropped
    ],
)
def test_ceil_mode_in_relax_drops_a_last_window_that_starts_after_the_data(call, expected, size, kind):
    text = f'@R.function\ndef main(x: R.Tensor((1, 1, {size}), "float32")):\n    return R.nn.{call}'
    assert function(text, kind)(np.float32([[[1, 2, 3, 4, 5]]])).tolist() == [[expected]]


def test_ceil_mode_in_relay_keeps_that_window():
    call = "nn.avg_pool1d(%x, pool_size=[1], strides=[3], ceil_mode=True)"
    main = function(f"def @main(%x: Tensor[(1, 1, 5), float32]) {{ {call} }}")
    assert main(np.float32([[[1, 2, 3, 4, 5]]])).tolist() == [[[1, 4, 0]]]


@pytest.mark.parametrize("kind", ["debug", "vm"])
def test_bicubic_sampling_moves_only_the_taps_into_the_image(kind):
    operands = 'x: R.Tensor((1, 1, 1, 4), "float32"), grid: R.Tensor((1, 2, 1, 1), "float32")'
    text = f'@R.function\ndef main({operands}):\n    return R.image.grid_sample(x, grid, "bicubic", "NCHW", "border")'
    at_the_edge = function(text, kind)(np.float32([[[[0, 32, 64, 96]]]]), np.float32([[[[-1]], [[0]]]]))
    assert at_the_edge.item() == -3  # half a pixel out, the taps are 0, 0, 0 and 32, and the last weighs -3/32
