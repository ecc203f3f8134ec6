"""A small detector as Relay text, with the post-processing that TVM's importers wrote for three frameworks."""

import json
import os
from functools import cache

import batonvm
import batonvm.compat as tvm
import numpy as np
import pytest
from batonvm.api import checked, unwrap
from batonvm.compat import relay
from batonvm.passes.requested.cut_detections import cut_detections
from stock_tvm import built_by_tvm
from support import function, refusal
from table import assert_same, f32

# TVM knows no class of attributes for the operators that suppress, so it prints theirs as metadata.
DETECTOR = """#[version = "0.0.5"]
def @main(%image: Tensor[(1, 3, 8, 8), float32], %w: Tensor[(4, 3, 2, 2), float32],
          %w_class: Tensor[(9, 4, 1, 1), float32], %w_box: Tensor[(12, 4, 1, 1), float32]) {
  let %features = nn.relu(nn.conv2d(%image, %w, strides=[2, 2], padding=[0, 0, 0, 0], channels=4, kernel_size=[2, 2]));
  let %logits = reshape(transpose(nn.conv2d(%features, %w_class), axes=[0, 2, 3, 1]), newshape=[0, -1, 3]);
  let %scores = nn.softmax(%logits, axis=2);
  let %offsets = nn.batch_flatten(transpose(nn.conv2d(%features, %w_box), axes=[0, 2, 3, 1]));
  let %anchors = vision.multibox_prior(%features, sizes=[0.5f, 0.7f], ratios=[1f, 2f], steps=[-1f, -1f],
                                       offsets=[0.5f, 0.5f]);
  %0 = vision.multibox_transform_loc(transpose(%scores, axes=[0, 2, 1]), %offsets, %anchors, threshold=0.3f,
                                     variances=[0.1f, 0.1f, 0.2f, 0.2f]);
  let %mxnet = vision.non_max_suppression(%0.0, %0.1, %0.1, -1 /* ty=int32 */, 0.45f /* ty=float32 */,
                                          meta[relay.attrs.NonMaximumSuppressionAttrs][0]);
  let %tflite = vision.get_valid_counts(%mxnet, 0f /* ty=float32 */, meta[relay.attrs.GetValidCountsAttrs][0]);
"""
OTHER_ENDINGS = """
  %1 = split(%0.0, indices_or_sections=[1, 2], axis=2);
  let %regular = vision.regular_non_max_suppression(%anchors, %scores, max_detections_per_class=4, max_detections=6,
                                                    num_classes=2, iou_threshold=0.45f, score_threshold=0.3f);

  %2 = squeeze(%1.1, axis=[0, 2]);
  %3 = shape_of(%2, dtype="int32");
  %4 = expand_dims(arange(0, squeeze(%3), 1, dtype="int32"), axis=0);
  %5 = expand_dims(add(subtract(%2, min(%2)), 1f), axis=-1);
  %6 = expand_dims(concatenate((%5, squeeze(%1.2, axis=[0])), axis=-1), axis=0);
  %7 = vision.non_max_suppression(%6, %3, %4, -1, 0.45f, force_suppress=True, coord_start=1, score_index=0,
                                  id_index=-1);
  %8 = dyn.strided_slice(squeeze(%7.0, axis=[0]), zeros(shape=[1], dtype="int32"), squeeze(%7.1, axis=[1]),
                         ones(shape=[1], dtype="int32"), begin=None, end=None, strides=None, slice_mode="size",
                         axes=None);
  let %torchvision = cast(%8, dtype="int64");
  %9 = nn.pad(take(squeeze(%1.2, axis=[0]), %torchvision, axis=0), 0f, pad_width=[[0, 0], [1, 0]]);
  let %pooled = vision.roi_align(%features, %9, pooled_size=[2, 2], spatial_scale=4f, sample_ratio=2);
"""
RESULTS = "%0.0, %mxnet, %tflite.0, %tflite.1", "%regular.0, %regular.1, %regular.2, %regular.3, %torchvision, %pooled"
ATTRIBUTES = {
    "relay.attrs.GetValidCountsAttrs": {"id_index": "0", "score_index": "1", "score_threshold": "0"},
    "relay.attrs.NonMaximumSuppressionAttrs": {
        **{"coord_start": "2", "force_suppress": "0", "id_index": "0", "invalid_to_bottom": "0"},
        **{"return_indices": "0", "score_index": "1", "top_k": "-1"},
    },
}
RANDOM = np.random.default_rng(0)
ARGS = [f32(RANDOM.normal(0, 0.7, shape)) for shape in [(1, 3, 8, 8), (4, 3, 2, 2), (9, 4, 1, 1), (12, 4, 1, 1)]]


@cache
def detector(is_whole=True):
    nodes = [{"type_key": ""}, {"type_key": "Map", "keys": list(ATTRIBUTES), "data": [2, 3]}]
    nodes += [{"type_key": "Array", "data": [position]} for position in (4, 5)]
    nodes += [{"type_key": name, "attrs": fields} for name, fields in ATTRIBUTES.items()]
    text = f"{DETECTOR}{OTHER_ENDINGS * is_whole}({', '.join(RESULTS[: 1 + is_whole])}) }}\n#[metadata]\n"
    return batonvm.parse(text + json.dumps({"root": 1, "nodes": nodes, "b64ndarrays": []}))


@cache
def detections(executor):
    return batonvm.create_executor(detector(), executor)["main"](*ARGS)


def greedy(boxes, scores, classes, limit):
    """The textbook's suppression."""

    def overlap(a, b):
        shared = max(min(a[2], b[2]) - max(a[0], b[0]), 0) * max(min(a[3], b[3]) - max(a[1], b[1]), 0)
        return shared and shared / (sum((x[2] - x[0]) * (x[3] - x[1]) for x in (a, b)) - shared)

    kept, boxes = [], boxes.tolist()
    for at in sorted(range(len(boxes)), key=lambda at: -scores[at]):
        if not any(classes[at] == classes[other] and overlap(boxes[at], boxes[other]) > limit for other in kept):
            kept.append(at)
    return kept


def test_the_executors_find_what_the_textbook_does(executor):
    (rows,), _, (count,), (found,), *_, numbers, pooled = detections(executor)
    valid = rows[rows[:, 0] >= 0]
    kept = greedy(valid[:, 2:], valid[:, 1], valid[:, 0], 0.45)
    assert 5 < count < len(valid) < len(rows)
    assert found[:count].tolist() == valid[kept].tolist()
    assert numbers.tolist() == greedy(rows[:, 2:], rows[:, 1] - rows[:, 1].min() + 1, [0] * len(rows), 0.45)
    assert pooled.shape == (len(numbers), 4, 2, 2)
    assert_same(detections(executor), detections("debug"), executor)


def test_stock_tvm_finds_the_same():
    """TVM is slow to build the other endings, so they wait for BATONVM_ALL_ROWS=1."""
    pytest.importorskip("tvm")
    script = batonvm.to_relax(detector(is_whole := bool(os.environ.get("BATONVM_ALL_ROWS"))))
    assert "R.vision.get_valid_counts(" in script
    assert_same(tuple(built_by_tvm(script)(*ARGS)), detections("debug")[: None if is_whole else 4], "on TVM")


def test_enough_boxes_for_vectors_and_several_rounds_of_comparisons():
    lows = RANDOM.uniform(0, 1, (600, 2))
    boxes, scores = f32(np.c_[lows, lows + 0.15]), f32(RANDOM.integers(0, 50, 600))
    text = """def @main(%boxes: Tensor[(1, 600, 4), float32], %scores: Tensor[(1, 1, 600), float32]) {
      vision.all_class_non_max_suppression(%boxes, %scores, -1, 0.5f, 10f)
    }"""
    rows, (count,) = function(text)(boxes[None], scores[None, None])
    assert count > 128
    assert rows[:count, 2].tolist() == [at for at in greedy(boxes, scores, [0] * 600, 0.5) if scores[at] > 10]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("vision.get_valid_counts(%x, 0f, score_index=6)", "score_index is 6, but a row has 6 columns"),
        ("vision.get_valid_counts(%x)", "it needs a score threshold"),
        ("vision.non_max_suppression(%x, %n, %n, 1, 0.5f, coord_start=3)", "coord_start is 3"),
        ("vision.non_max_suppression(%x, %n, %n, 1, 0.5f)", "the shapes (1) and (1, 5) differ"),
        ("vision.yolo_reorg(expand_dims(%x, axis=0), stride=2)", "does not divide into blocks of 2"),
    ],
)
def test_what_does_not_fit_is_refused(call, message):
    error = refusal(f"def @main(%x: Tensor[(1, 5, 6), float32], %n: Tensor[(1), int32]) {{\n{call} }}")
    assert (error.line, message in error.message) == (2, True)


def test_pythons_functions_give_results_that_unpack():
    rows = f32([[[0, 0.5, 0, 0, 1, 1], [0, 0.125, 5, 5, 6, 6], [0, 0.75, 0, 0, 1, 1]]])
    count, valid, numbers = relay.vision.get_valid_counts(relay.const(rows), 0.25)
    kept, total = relay.vision.non_max_suppression(valid, count, numbers)
    boxes, scores = relay.const(rows[..., 2:]), relay.const(rows[..., 1:2])
    *_, merged = relay.vision.regular_non_max_suppression(boxes, scores, 5, 5, 1, 0.5, 0)
    *_, found = relay.vision.all_class_non_max_suppression(
        boxes, relay.const(rows[None, ..., 1]), 1, 0.5, 0, "tensorflow"
    )
    _, decoded = relay.vision.multibox_transform_loc(
        relay.const(f32([[[0, 1, 0], [1, 0, 1]]])), relay.zeros((1, 12), "float32"), boxes
    )
    module = tvm.IRModule.from_expr(relay.Tuple([kept, total, merged, found, decoded]))
    results = batonvm.create_executor(module, "debug")["main"]()
    assert [each.tolist() for each in results] == [[[2, -1, -1]], [[1]], [2], [1], [2]]


def test_rows_are_cut_to_their_count_as_in_tvms_build():
    text = """@I.ir_module
class Module:
    @R.function
    def find(boxes: R.Tensor((1, 2, 4), "float32"), scores: R.Tensor((1, 1, 2), "float32")):
        with R.dataflow():
            found = R.vision.all_class_non_max_suppression(boxes, scores, R.const(9), R.const(0.5), R.const(0.0))
            rows: R.Tensor((2, 3), "int64") = found[0]
            R.output(rows)
        return rows

    @R.function
    def main(boxes: R.Tensor((1, 2, 4), "float32"), scores: R.Tensor((1, 1, 2), "float32")):
        return R.negative(Module.find(boxes, scores))"""
    module, args = batonvm.parse(text), (f32([[[0, 0, 1, 1]] * 2]), f32([[[1, 2]]]))
    cut = checked(cut_detections(cut_detections(unwrap(module))), None, "main")
    assert batonvm.create_executor(module, "debug")["main"](*args).tolist() == [[0, 0, -1], [0, 0, 0]]
    assert batonvm.create_executor(cut, "debug")["main"](*args).tolist() == [[0, 0, -1]]


def test_equal_terms_share_the_gradient_of_a_largest_sample_and_a_nan_takes_none(executor):
    text = """def @main(%g: Tensor[(1, 1, 1, 2), float32], %x: Tensor[(1, 2, 2, 2), float32], %r: Tensor[(1, 4), float32], %i: Tensor[(1), int64]) {
      relax.vm.roi_align_gradient(%g, %x, %r, %i, bins=[1, 1], samples=1, mode="max")
    }"""
    x = np.float32([[[[3, 3], [3, np.nan]], [[1, 1], [1, 1]]]])
    gradient = batonvm.create_executor(batonvm.parse(text), executor)["main"]([[[[8, 8]]]], x, [[0, 0, 1, 1]], [0])
    assert gradient.tolist() == [[[[1, 0], [1, 0]], [[0, 0], [0, 0]]]]
