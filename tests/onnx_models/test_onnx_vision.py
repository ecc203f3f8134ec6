"""Resizing, sampling and the operators on boxes."""

import batonvm
import numpy as np
import pytest
from onnx_support import check, check_reading, check_sparingly, ints, load, model_of, normal, refusal

IMAGE, RAMP = normal(1, 2, 5, 8), np.arange(5, dtype="float32")
SCALES, CROP = np.float32([1, 1, 1.7, 0.4]), np.float32([0, 0, -0.2, 0.1, 1, 1, 0.9, 0.8])
TRANSFORMATIONS = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric tf_crop_and_resize"
BOXES = np.float32([[[0, 0, 2, 2], [2, 2.2, 0, 0.2], [0, 1, 2, 3], [5, 5, 6, 6], [5, 5, 5, 5]]])
SCORES = np.float32([[[0.9, 0.8, 0.7, 0.7, 0.1], [0.2, 0.6, 0.3, 0, 0]]])


@pytest.mark.parametrize("transformation", TRANSFORMATIONS.split())
def test_a_transformation_of_coordinates(transformation):
    nodes = f'z = Resize<mode="linear", coordinate_transformation_mode="{transformation}", extrapolation_value=9.0>'
    check_reading(f"{nodes}(x, r, s)", {"r": CROP, "s": SCALES}, x=IMAGE)
    check_reading(f"{nodes}(x, r, , s)", {"r": CROP, "s": ints(1, 2, 1, 11)}, x=IMAGE)


@pytest.mark.parametrize(
    "attributes",
    [
        'nearest_mode="round_prefer_floor"',
        'nearest_mode="round_prefer_ceil"',
        'nearest_mode="floor"',
        'nearest_mode="ceil"',
        'mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1',
        'mode="cubic", antialias=1',
        'mode="linear", keep_aspect_ratio_policy="not_larger"',
        'mode="linear", keep_aspect_ratio_policy="not_smaller"',
    ],
)
def test_a_way_to_resize(attributes):
    check_reading(f"z = Resize<axes=[-1, 2], {attributes}>(x, , , s)", {"s": ints(4, 10)}, x=IMAGE)


def test_constant_scales_leave_only_the_passes_over_the_data():
    nodes, scales = 'y = Resize(x, , s) z = Resize<mode="linear">(y, , s)', {"s": np.float32([1, 1, 2, 1.5])}
    text = check(nodes, scales, symbolic=False, x=IMAGE).astext()
    assert (text.count("R.take("), text.count("R.onnx.blend("), text.count("R.arange(")) == (2, 2, 0)


def test_scales_that_the_run_gives():
    check('z = Resize<mode="linear", antialias=1, axes=[3]>(x, , s)', symbolic=False, x=IMAGE, s=SCALES[3:])


def test_sizes_that_the_run_gives():
    check("z = Resize<axes=[2]>(x, , , s)", x=IMAGE, s=ints(7))


def test_an_axis_that_keeps_its_size_does_not_mix_its_slices():
    x, expected = np.float32([[np.nan] * 2, [0, 4]]), np.float32([[np.nan] * 4, [0, 1, 3, 4]])
    check_reading('z = Resize<mode="linear">(x, , s)', x=x, s=np.float32([1, 2]), expected=expected)


def test_interpolated_integers_round_and_saturate():
    check_reading('z = Resize<mode="cubic">(x, , s)', {"s": np.float32([2])}, x=np.uint8([0, 0, 255, 255, 90]))


@pytest.mark.parametrize(
    ("nodes", "opset", "scale", "expected"),
    [
        ("z = Upsample<scales=[1.5]>(x)", 7, 1, [0, 0, 1, 2, 2, 3, 4]),
        ('z = Upsample<mode="linear">(x, s)', 9, 2, [0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 4]),
        ("z = Resize(x, s)", 10, 0.7, [0, 2, 3]),
        ('z = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn">(x, e, s)', 11, 0.5, [1, 3]),
    ],
)
def test_older_ways_to_resize(nodes, opset, scale, expected):
    constants = {"s": np.float32([scale]), "e": np.float32([])}
    check_reading(nodes, constants, opset=opset, x=RAMP, expected=np.float32(expected))


@pytest.mark.parametrize("executor", ["debug", "vm"])
def test_scales_at_the_edge_of_their_range(executor):
    model = model_of('z = Resize<mode="linear", antialias=1>(x, , s)', {"x": RAMP, "s": SCALES[:1]})
    main = batonvm.create_executor(load(model), executor)["main"]
    assert main(RAMP, np.float32([1e-30])).shape == (0,)
    for scale in (np.nan, np.inf, 0, -1):
        with pytest.raises(batonvm.ExecutionError, match="a scale must be positive and finite"):
            main(RAMP, np.float32([scale]))
    with pytest.raises(batonvm.ExecutionError):
        main(RAMP, np.float32([1e30]))


def test_an_empty_axis_cannot_grow():
    model = model_of('z = Resize<mode="linear">(x, , , s)', {"x": RAMP}, {"s": ints(2)}, symbolic=True)
    with pytest.raises(batonvm.ExecutionError, match="an empty axis cannot be resized to 2"):
        batonvm.create_executor(load(model), "debug")["main"](RAMP[:0])


def test_suppression_with_limits_that_the_run_gives():
    limits = {"m": ints(2**63 - 1), "i": np.float32([0.5]), "t": np.float32([0.1])}
    expected = np.int64([[0, 0, 0], [0, 0, 2], [0, 0, 3], [0, 1, 1], [0, 1, 2]])
    check_sparingly("z = NonMaxSuppression(b, s, m, i, t)", expected=expected, b=BOXES, s=SCORES, **limits)


@pytest.mark.parametrize("call", ["(b, s)", "(b, s, m)", "(b, s, m, i)", "<center_point_box=1>(b, s, m, i, i)"])
def test_suppression_with_constant_limits(call):
    check_reading(f"z = NonMaxSuppression{call}", {"m": ints(4), "i": np.float32(0.25)}, b=BOXES, s=SCORES)


@pytest.mark.parametrize(
    ("run", "attributes"),
    [
        (check_sparingly, "spatial_scale=0.5"),
        (check_reading, 'mode="max", sampling_ratio=2'),
        (check_reading, 'coordinate_transformation_mode="output_half_pixel"'),
    ],
)
def test_regions_inside_and_outside_the_image(run, attributes):
    regions = np.float32([[1, 0.5, 7, 4], [-6, -5, 30, 9], [3, 3, 3, 3.2], [40, 40, 44, 44]])
    nodes = f"z = RoiAlign<output_height=2, output_width=3, {attributes}>(x, r, i)"
    run(nodes, x=normal(2, 3, 5, 8) - 1, r=regions, i=ints(1, 0, 0, 1))


@pytest.mark.parametrize(
    ("run", "rank", "attributes"),
    [
        (check_sparingly, 2, 'padding_mode="border"'),
        (check_reading, 2, 'mode="cubic", padding_mode="reflection"'),
        (check_reading, 3, 'mode="nearest", align_corners=1'),
    ],
)
def test_sampling_at_a_grid(run, rank, attributes):
    run(f"z = GridSample<{attributes}>(x, g)", x=normal(2, 2, *[4, 3, 5][:rank]), g=normal(2, *[2] * rank, rank))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("z = Resize(x)", "it needs either `scales` or `sizes`"),
        ("z = Resize(x, , r)", "`scales` must be 4 numbers"),
        ("z = Resize<axes=[0, 1, 2, 3, -1]>(x, , s)", "name one axis twice"),
        ('z = Resize<mode="area">(x, , s)', "`mode` cannot be 'area'"),
        ('z = Resize<coordinate_transformation_mode="tf_crop_and_resize">(x, , s)', "needs the input `roi`"),
        ("z = NonMaxSuppression(x, x)", "the boxes must have the rank 3"),
        ("z = GridSample(r, r)", "two or three spatial axes"),
    ],
)
def test_a_refusal(nodes, message):
    assert message in refusal(model_of(nodes, {"x": IMAGE}, {"r": CROP, "s": SCALES})).message
