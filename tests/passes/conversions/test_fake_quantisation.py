"""Regions between `qnn.dequantize` and `qnn.quantize` become integer operators, with nearly the same result."""

import batonvm
import batonvm.compat as tvm
import numpy as np
import pytest
from batonvm.api import checked, unwrap
from batonvm.compat import relay
from batonvm.ir.expr import Apply
from batonvm.passes.conversions.fake_quantisation import in_integers
from batonvm.passes.optimising.drop_dead_code import drop_dead_code
from batonvm.passes.pipeline import run_passes
from support import nodes

TEXT = """def @main(%a: Tensor[(?, 4, 6, 6), int8], %b: Tensor[(3, 4, 1, 1), int8], %scales: Tensor[(3), float32]) {{
  let %x = qnn.dequantize(%a, 0.05f, -9);
  let %w = qnn.dequantize(%b, %scales, 2, axis=0);
  {}
}}"""
RANDOM = np.random.default_rng(0)
ARGS = [RANDOM.integers(-128, 128, shape).astype("int8") for shape in [(2, 4, 6, 6), (3, 4, 1, 1)]]


def converted(body, **options):
    module = batonvm.parse(TEXT.format(body), {"scales": np.float32([0.001, 0.002, 0.004])})
    return module, run_passes(unwrap(module), [drop_dead_code, lambda each: in_integers(each, **options)], verify=True)


def results(*modules):
    return [batonvm.create_executor(each, "debug")["main"](*ARGS) for each in modules]


def names_in(module):
    return [each.operator.name for each in nodes(module, Apply)]


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    "region",
    [
        "%x",
        'nn.relu(nn.bias_add(nn.conv2d(%x, %w), ones(shape=[3], dtype="float32")))',
        "clip(transpose(nn.conv2d(%x, %w), axes=[0, 2, 3, 1]), a_min=-1f, a_max=1f)",
        "nn.avg_pool2d(%x, pool_size=[2, 2], padding=[1, 1], count_include_pad=True)",
        "nn.global_avg_pool2d(nn.pad(%x, 1f, pad_width=[[0, 0], [0, 0], [1, 0], [0, 1]]))",
        "concatenate((split(%x, indices_or_sections=2, axis=1).1, tanh(%x)), axis=1)",
        "nn.leaky_relu(%x, alpha=0.1f)",
        "(%x - 9f) / 4f",
        "maximum(%x * sigmoid(%x) * 0.1f, %x)",
    ],
)
def test_a_region_is_computed_on_integers(region, dtype):
    zero = 3 if dtype == "int8" else 131
    before, after = converted(f'qnn.quantize({region}, 0.1f, {zero}, out_dtype="{dtype}")', must_convert=True)
    assert "qnn.dequantize" not in names_in(after)
    expected, actual = results(before, checked(after, None, "main"))
    assert actual.dtype == dtype and np.abs(expected.astype(int) - actual).max() <= 1


def test_a_region_with_an_operator_that_has_no_rule_stays_or_is_refused():
    body = 'qnn.quantize(nn.relu(\n  sin(%x)), 0.1f, 0, out_dtype="int8")'
    assert names_in(converted(body)[1]) == ["qnn.dequantize", "sin", "nn.relu", "qnn.quantize"]
    with pytest.raises(batonvm.CompileError, match="`sin` cannot work on integers") as caught:
        converted(body, must_convert=True)
    assert caught.value.line == 5


def test_softmax_changes_only_on_request():
    body = 'qnn.quantize(nn.softmax(%x), 0.004f, -128, out_dtype="int8")'
    assert "nn.softmax" in names_in(converted(body)[1])
    assert "qnn.softmax" in names_in(converted(body, optional=["nn.softmax"])[1])


def test_without_a_quantize_the_dequantize_moves_down():
    before, after = converted("sin(nn.relu(nn.conv2d(%x, %w)))", without_quantize=True)
    assert names_in(after) == ["qnn.conv2d", "maximum", "qnn.dequantize", "sin"]
    np.testing.assert_allclose(*results(before, checked(after, None, "main")), atol=1e-5)


def test_a_script_adds_a_rule():
    def negative(call, types):
        (x,), coding = call.args, types[call.args[0]]
        return x, tvm.ir.TensorAffineType(-coding.scale, coding.zero_point, coding.dtype)

    floats = relay.qnn.dequantize(relay.var("x", shape=(2,), dtype="int8"), relay.const(2.0), relay.const(1))
    module = tvm.IRModule.from_expr(relay.qnn.op.quantize(-floats, relay.const(1.0), relay.const(0)))
    assert relay.analysis.list_fake_quantized_op_freqs(module) == {"negative": 1}
    with relay.testing.temp_op_attr.TempOpAttr("negative", "FTVMFakeQuantizationToInteger", negative):
        module = relay.transform.FakeQuantizationToInteger(hard_fail=True)(module)
    assert "dequantize" not in module.astext()
    assert relay.create_executor("debug", module).evaluate()(np.int8([4, -1])).numpy().tolist() == [-6, 4]
