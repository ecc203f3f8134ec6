"""The kernels for transposed, narrow and 3 by 3 convolutions, and the order of axes between them."""

import re

import batonvm
import numpy as np
import pytest
from batonvm.ir.types import TensorType
from batonvm.vm.diagnosis.differences import first_difference
from batonvm.vm.llvm import native_module
from test_tiles import AVX2, AVX512, SSE, any_image, assert_agrees, lowered_operators, random_arrays


@pytest.fixture
def use_unit(monkeypatch):
    monkeypatch.setenv("BATONVM_CACHE", "off")
    return lambda unit: monkeypatch.setattr(native_module, "vector_unit", lambda: unit)


def of_any_size(body, shape, weight):
    """The data is `%x`, of which only the channels are known, and the constant weight `%w`."""
    data = TensorType((None, shape[1], *[None] * (len(shape) - 2)), "float32")
    text = f"def @main(%x: {data}, %w: Tensor[{weight.shape}, float32]) {{ {body} }}"
    return batonvm.parse(text, {"w": weight})


def with_sizes(body, weight, *shapes):
    module = of_any_size(body, shapes[0], random_arrays({"w": weight})["w"])
    assert_agrees(module, *[random_arrays({"x": shape}) for shape in shapes])
    return lowered_operators(module)


@pytest.mark.parametrize(
    ("attributes", "weight", "unit"),
    [
        ("strides=[4], padding=[2]", (5, 19, 8), AVX512),
        ("strides=[4], dilation=[6], padding=[3, 0], output_padding=[2], groups=2", (6, 9, 3), AVX2),
        ("strides=[2, 3], padding=[1, 0, 0, 1], output_padding=[1, 0]", (4, 8, 3, 2), SSE),
    ],
)
def test_each_phase_of_a_transposed_convolution_meets_its_own_taps(use_unit, attributes, weight, unit):
    use_unit(unit)
    rank = len(weight) - 2
    shapes = [(images, weight[0], *[size] * rank) for images, size in [(2, 7), (1, 1), (0, 3)]]
    assert "vm.packed_conv_transpose" in with_sizes(f"nn.conv{rank}d_transpose(%x, %w, {attributes})", weight, *shapes)


def test_a_convolution_to_one_channel_keeps_the_order_of_its_data():
    body = "nn.conv2d_transpose(nn.conv2d(%x, %w), strided_slice(%w, begin=[0, 0], end=[17, 1]), strides=[2, 2])"
    assert with_sizes(body, (17, 2, 3, 3), (2, 2, 5, 6)).count("transpose") == 2


@pytest.mark.parametrize(
    ("attributes", "weight", "shape", "unit"),
    [
        ("groups=103, padding=[2, 1, 0, 2]", (103, 1, 5, 3), (2, 103, 11, 19), AVX512),
        ("groups=5, strides=[2, 3], dilation=[1, 2], padding=[1]", (20, 4, 3, 3), (1, 20, 18, 50), AVX2),
        ("groups=3, padding=[1]", (24, 8, 2, 2), (1, 24, 3, 4), SSE),
        ("groups=7, padding=[20, 3]", (14, 1, 9), (1, 7, 70), AVX2),
    ],
)
def test_narrow_groups_agree_across_patches(use_unit, attributes, weight, shape, unit):
    use_unit(unit)
    with_sizes(f"nn.conv{len(shape) - 2}d(%x, %w, {attributes})", weight, shape, (0, *shape[1:]))


@pytest.mark.parametrize(
    ("weight", "padding", "unit"),
    [((83, 101, 3, 3), [1, 0, 0, 1], AVX512), ((17, 19, 3, 3), [1], AVX2), ((140, 200, 3, 3), [1], SSE)],
)
def test_winograd_s_method_is_within_the_tolerance(use_unit, weight, padding, unit):
    use_unit(unit)
    random = np.random.default_rng(0)
    module = of_any_size(f"nn.conv2d(%x, %w, padding={padding})", weight, random.standard_normal(weight, "float32"))
    assert "vm.winograd_conv" in lowered_operators(module)
    reference, checking = [batonvm.create_executor(module, kind)["main"] for kind in ("debug", "bytecode")]
    for images, *sizes in [(2, 15, 22), (1, 2, 2), (0, 5, 5)]:
        expected = reference(x := random.standard_normal((images, weight[1], *sizes), "float32"))
        np.testing.assert_allclose(checking(x), expected, rtol=0, atol=5e-6 * np.abs(expected).max(initial=0))


def test_winograd_s_method_spreads_no_nan_and_no_overflow():
    arrays = random_arrays({"x": (1, 16, 13, 13), "w": (70, 16, 3, 3)})
    x = arrays["x"]
    x[0, 3, 0, 0], x[0, 5, 6, 6], x[0, 0, 12, 3] = np.inf, np.nan, -np.inf
    module = of_any_size("nn.conv2d(%x, %w, padding=[1])", x.shape, arrays["w"] / 1024)
    reference, native = [batonvm.create_executor(module, kind)["main"] for kind in ("debug", "vm")]
    for data in (x, np.full_like(x, 2.0**127)):
        assert first_difference(reference(data), native(data)) is None


def test_the_channels_stay_last_through_a_decoder(tmp_path):
    body = """
      %0 = nn.conv2d(%x, %w, strides=[2, 2], padding=[1]);
      %1 = nn.upsampling(take(%0, arange(0, 3, 1, dtype="int32"), axis=2), scale_h=2, scale_w=2);
      %2 = nn.pad(%1 - mean(%1, axis=[1], keepdims=True), pad_width=[[0, 0], [0, 0], [1, 0], [0, 0]]);
      %3 = nn.conv2d(%x, %u);
      %4 = strided_slice(%2 + %3, begin=[4], end=[12], strides=[1], axes=[1]);
      nn.conv2d(transpose(tanh(transpose(concatenate((%4, %3), axis=1), axes=[0, 2, 3, 1])), axes=[0, 3, 1, 2]), %v)"""
    module = any_image(tmp_path, body)
    assert lowered_operators(module).count("transpose") == 2
    assert_agrees(module, random_arrays({"x": (2, 3, 7, 6)}), kind="vm")


def test_a_resized_empty_image_is_shown_in_the_order_that_the_user_wrote(tmp_path):
    module = any_image(tmp_path, 'take(nn.conv2d(%x, %w), arange(0, 3, 1, dtype="int32"), axis=2)')
    with pytest.raises(batonvm.ExecutionError, match=re.escape("nothing to take from shape (2, 16, 0, 4)")):
        batonvm.compile(module)["main"](np.ones((2, 3, 2, 6), "float32"))


@pytest.mark.parametrize(("channels", "groups"), [(1, 1), (16, 1), (16, 16)])
def test_weights_that_are_not_finite_reach_the_same_places(channels, groups):
    x, weight = np.ones((1, channels, 6, 6), "float32"), np.ones((channels, channels // groups, 3, 3), "float32")
    weight[0, 0, 0, 0], weight[-1, 0, 2, 1] = np.inf, np.nan
    window = f"strides=[2, 2], padding=[1, 0], groups={groups}"
    gradient = f"relax.vm.conv2d_data_gradient(ones_like(nn.conv2d(%x, %w, {window})), %x, %w, {window})"
    module = of_any_size(f"(nn.conv2d_transpose(%x, %w, {window}), {gradient})", x.shape, weight)
    expected, actual = [batonvm.create_executor(module, kind)["main"](x) for kind in ("debug", "vm")]
    assert first_difference(expected, actual) is None
    assert np.isfinite(actual[0][0, 0, ::2, ::2]).all()  # which neither tap reaches


@pytest.mark.parametrize("window", ["strides=[3, 2], dilation=[2, 1]", "strides=[2, 4], padding=[1, 0, 0, 2]"])
def test_a_gradient_reaches_the_positions_that_the_strides_leave_out(window):
    gradient = f"relax.vm.conv2d_data_gradient(nn.conv2d(%x, %w, {window}), %x, %w, {window})"
    with_sizes(gradient, (16, 16, 3, 3), *[(2, 16, size, size + 1) for size in range(5, 9)])
