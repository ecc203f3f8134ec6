"""TVM's passes: each shows its effect, and keeps what the program computes."""

import re
from collections import Counter

import batonvm
import batonvm.compat as tvm
import numpy as np
import pytest
from batonvm.compat import relax, relay

IMAGE = "%x: Tensor[(1, 4, 6, 6), float32]"
CONV = f"{IMAGE}, %w: Tensor[(4, 4, 3, 3), float32]"
VECTORS = ", ".join(f"%{name}: Tensor[(4), float32]" for name in "abcd")
MATRICES = ", ".join(f"%{name}: Tensor[(4, 4), float32]" for name in "xabc")
passes = relay.transform


def operators(module):
    text = module.astext().partition("#[metadata]")[0]
    return Counter(re.findall(r"(?<![\w.@%])(?:R\.)?([a-z][\w.]*)\(", text))


def assert_same_results(before, after, tolerance=1e-5):
    random, function = np.random.default_rng(0), batonvm.api.unwrap(before).functions["main"]
    sizes = [[3 if not isinstance(size, int) else size for size in param.type.shape] for param in function.params]
    args = [random.uniform(0.5, 1.5, shape).astype("float32") for shape in sizes]
    assert batonvm.parse(after.astext()).astext()
    expected, actual = (batonvm.create_executor(each, "debug")["main"](*args) for each in (before, after))
    for ours, theirs in zip(*[each if isinstance(each, tuple) else [each] for each in (actual, expected)], strict=True):
        np.testing.assert_allclose(ours.astype("float32"), theirs, rtol=tolerance, atol=tolerance)


RELAY_ROWS = [
    (passes.EliminateCommonSubexpr(), IMAGE, "exp(%x) + exp(%x)", {"exp": 1}),
    (passes.EliminateCommonSubexpr(lambda call: call.op.name == "exp"), IMAGE, "exp(%x) + exp(%x)", {"exp": 2}),
    (passes.FoldConstant(), IMAGE, 'cast(sum(shape_of(%x)), dtype="float32") * %x', {"shape_of": 0, "sum": 0}),
    (
        passes.SimplifyExpr(),
        IMAGE,
        "reshape(nn.batch_flatten(%x * 1f), newshape=[4, -1])",
        {"reshape": 1, "nn.batch_flatten": 0, "multiply": 0},
    ),
    (passes.SimplifyExpr(), IMAGE, "transpose(transpose(%x, axes=[0, 2, 3, 1]), axes=[0, 1, 3, 2])", {"transpose": 1}),
    (
        passes.SimplifyExpr(),
        IMAGE,
        'cast(cast(%x, dtype="float64"), dtype="float32") + zeros_like(%x)',
        {"cast": 0, "add": 0},
    ),
    (passes.SimplifyExpr(), IMAGE, 'cast(cast(%x, dtype="int8"), dtype="float32")', {"cast": 2}),
    (passes.SimplifyExpr(), IMAGE, "clip(clip(%x, a_min=0f, a_max=0.7f), a_min=1f, a_max=2f)", {"clip": 1}),
    (
        passes.SimplifyInference(),
        f"{IMAGE}, {VECTORS}",
        "nn.dropout(nn.batch_norm(%x, %a, %b, %c, %d).0).0",
        {"nn.batch_norm": 0, "nn.dropout": 0},
    ),
    (passes.SimplifyInference(), f"{IMAGE}, {VECTORS}", "nn.layer_norm(%x, %a, %b, axis=1)", {"nn.layer_norm": 0}),
    (passes.CanonicalizeOps(), f"{IMAGE}, {VECTORS}", "nn.bias_add(%x, %a)", {"nn.bias_add": 0, "add": 1}),
    (passes.FastMath(), IMAGE, "nn.softmax(exp(%x), axis=1)", {"fast_exp": 1, "nn.fast_softmax": 1}),
    (passes.DivToMul(), IMAGE, "%x / 4f", {"divide": 0}),
    (
        passes.FoldExplicitPadding(),
        CONV,
        "nn.conv2d(nn.pad(%x, 0f, pad_width=[[0, 0], [0, 0], [1, 2], [0, 1]]), %w, padding=[1, 0])",
        {"nn.pad": 0},
    ),
    (
        passes.FoldExplicitPadding(),
        CONV,
        "nn.avg_pool2d(nn.pad(%x, 0f, pad_width=[[0, 0], [0, 0], [1, 1], [0, 1]]), pool_size=[2, 2])",
        {"nn.pad": 0},
    ),
    (
        passes.FoldExplicitPadding(),
        CONV,
        "nn.max_pool2d(nn.pad(-%x, 0f, pad_width=[[0, 0], [0, 0], [1, 1], [0, 1]]), pool_size=[2, 2])",
        {"nn.pad": 1},
    ),
    (
        passes.DynamicToStatic(),
        IMAGE,
        'dyn.zeros(shape_of(dyn.reshape(%x, shape_of(transpose(%x)))), dtype="float32")',
        {"dyn.reshape": 0, "dyn.zeros": 0},
    ),
    (
        passes.CombineParallelDense(),
        MATRICES,
        "(nn.dense(%x, %a), nn.dense(%x, exp(%b)), nn.dense(%x, %c))",
        {"nn.dense": 1},
    ),
    (passes.CombineParallelDense(2), MATRICES, "nn.dense(%x, nn.dense(%x, %a))", {"nn.dense": 2}),
    (passes.CombineParallelConv2D(2), CONV, "nn.conv2d(%x, %w, channels=4) - nn.conv2d(%x, -%w)", {"nn.conv2d": 1}),
    (
        passes.ConvertLayout({"nn.conv2d": ["NHWC", "default"]}),
        f"{CONV}, {VECTORS}",
        "nn.conv2d(nn.max_pool2d(nn.relu(nn.bias_add(nn.conv2d(%x, %w), %a) * %b), pool_size=[2, 2]), %w)",
        {"transpose": 5},
    ),
]


@pytest.mark.parametrize(("step", "params", "body", "counts"), RELAY_ROWS, ids=[row[0].info.name for row in RELAY_ROWS])
def test_a_pass_of_relay(step, params, body, counts):
    before = relay.parse(f"def @main({params}) {{ {body} }}")
    after = step(before)
    assert {name: operators(after)[name] for name in counts} == counts
    assert_same_results(before, after)


def small_network(layout="NCHW"):
    random = np.random.default_rng(1)
    numbers = lambda *shape: relay.const(random.uniform(0.1, 0.5, shape).astype("float32"))  # noqa: E731
    x = relay.var("x", shape=(1, 4, 4, 4))
    y = relay.nn.conv2d(
        x * numbers(*((4, 1, 1) if layout == "NCHW" else (4,))), numbers(4, 4, 3, 3), data_layout=layout
    )
    y = relay.nn.batch_norm(y, *[numbers(4) for _ in range(4)], axis=layout.index("C"))[0]
    return tvm.IRModule.from_expr(
        relay.nn.softmax(relay.nn.dense(relay.nn.batch_flatten(relay.nn.relu(y)), numbers(3, 16)))
    )


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_batch_norm_and_a_scale_end_in_the_weight(layout):
    with tvm.transform.PassContext(opt_level=3):
        steps = tvm.transform.Sequential([passes.SimplifyInference(), passes.FoldConstant(), passes.FoldScaleAxis()])
        after = steps(before := small_network(layout))
    assert operators(after)["multiply"] == 0
    assert_same_results(before, after)


def test_channels_come_first_again_and_all_executors_agree():
    after = passes.ConvertLayout({"nn.conv2d": ["NCHW", "HWIO"]})(before := small_network("NHWC"))
    assert 'data_layout="NHWC"' not in after.astext() and 'kernel_layout="HWIO"' in after.astext()
    assert_same_results(before, after)
    assert batonvm.compare(after)
    with pytest.raises(batonvm.CompileError, match=r'test_passes_on_request.py:\d+.*not "NCHW4c"'):
        passes.ConvertLayout({"nn.conv2d": ["NCHW4c"]})(before)


def test_mixed_precision_narrows_products_and_not_a_softmax():
    after = passes.ToMixedPrecision()(before := small_network())
    softmax = after["main"].body
    assert [each.checked_type.dtype for each in (softmax, softmax.args[0].args[0])] == ["float32", "float16"]
    assert operators(after)["cast"] == 2 and batonvm.compare(after)
    assert_same_results(before, after, 5e-3)


@pytest.mark.parametrize(("keeps", "dtype"), [(False, "float16"), (True, "float32")])
def test_mixed_precision_narrows_the_result_unless_told(keeps, dtype):
    module = relay.parse(f"def @main({MATRICES}) {{ (nn.dense(%x, %a), nn.dense(%x, %b) + -1e9f) }}")
    with tvm.transform.PassContext(config={"relay.ToMixedPrecision.keep_orig_output_dtype": keeps}):
        assert [each.dtype for each in passes.ToMixedPrecision()(module)["main"].ret_type.fields] == [dtype, "float32"]


def test_only_marked_functions_are_inlined():
    text = "def @f(%x: float32, Inline=1) { exp(%x) } def @g(%x: float32) { %x } def @main(%x: float32) { @g(@f(%x)) }"
    after = passes.Inline()(before := relay.parse(text))
    assert "f" not in after and "g" in after
    assert_same_results(before, after)


def script(body, params="x: R.Tensor(('n', 4)F), w: R.Tensor((4, 4)F)", others="", flows=True):
    lines = "\n            ".join(body.split("; "))
    block = (
        f"with R.dataflow():\n            {lines}\n            R.output(y)"
        if flows
        else body.replace("; ", "\n        ")
    )
    text = f"@I.ir_module\nclass Module:\n    @R.function\n    def main({params}):\n        cls = Module\n        {block}\n        return y\n"
    return tvm.script.from_source((text + others).replace(")F)", "), 'float32')"))


def private(params, result):
    return f"    @R.function(private=True)\n    def f({params}):\n        return {result}\n"


ROWS, SQUARE = "R.Tensor(('m', 4)F)", "R.Tensor((4, 4)F)"
CONVOLVED = "x: R.Tensor(('n', 4, 5, 5)F), w: R.Tensor((4, 4, 3, 3)F)"
steps = relax.transform
RELAX_ROWS = [
    (steps.FoldConstant(), script("c = R.sum(R.concat([R.const([1.0]), R.const([2.0])])); y = x * c"), {"sum": 0}),
    (steps.EliminateCommonSubexpr(), script("y = R.exp(x + R.const(1.0)) * R.exp(x + R.const(1.0))"), {"exp": 1}),
    (steps.RemoveRedundantReshape(), script("y = R.reshape(R.reshape(w, (2, 8)), (4, 4)) + w"), {"reshape": 0}),
    (steps.CombineParallelMatmul(), script("y = R.matmul(x, w) - R.matmul(x, R.exp(w))"), {"matmul": 1, "dataflow": 1}),
    (steps.ToNonDataflow(), script("y = R.exp(x)"), {"dataflow": 0}),
    (steps.ConvertToDataflow(), script("y = R.exp(-x)", flows=False), {"dataflow": 1}),
    (
        steps.RemoveUnusedOutputs(),
        script("y = cls.f(x)[1]", others=private(f"a: {ROWS}", "(R.exp(a), -a)")),
        {"exp": 0},
    ),
    (
        steps.ConvertLayout({"relax.nn.conv2d": ["NHWC", "OHWI"]}),
        script("y = R.nn.conv2d(R.nn.relu(R.nn.conv2d(x, w)), w)", CONVOLVED),
        {"permute_dims": 4, "dataflow": 1},
    ),
    (
        steps.ToMixedPrecision(),
        script("y = R.nn.softmax(R.matmul(R.nn.relu(R.matmul(x, w) * R.const(0.01)), w))"),
        {"astype": 5, "dataflow": 1},
    ),
]


@pytest.mark.parametrize(("step", "before", "counts"), RELAX_ROWS, ids=[row[0].info.name for row in RELAX_ROWS])
def test_a_pass_of_relax(step, before, counts):
    after = step(before)
    assert {name: operators(after)[name] for name in counts} == counts
    assert_same_results(before, after, 1e-2 if step.info.name == "ToMixedPrecision" else 1e-5)


def test_a_private_function_changes_its_parameters_with_its_calls():
    before = script("y = cls.f((x, w), w)", others=private(f"p: R.Tuple({ROWS}, {SQUARE}), q: {SQUARE}", "R.exp(p[0])"))
    expanded = steps.ExpandTupleArguments()(before)
    shortened = steps.RemoveUnusedParameters()(expanded)
    assert [len(each["f"].params) for each in (expanded, shortened)] == [3, 1]
    assert_same_results(before, shortened)


def test_a_local_function_is_lifted_with_the_sizes_that_it_uses():
    before = tvm.script.from_source("""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n",), "float32")):
        n = T.int64()
        @R.function
        def inner(y: R.Tensor((n,), "float32")):
            return x * y + R.ones((n,), "float32")
        return inner(x)""")
    after = steps.LambdaLift()(before)
    assert "main_inner" in after
    assert_same_results(before, after)


def test_what_follows_from_the_weights_is_lifted():
    before = script("t = R.permute_dims(w); y = R.matmul(x, t)")
    before["main"] = before["main"].with_attr("num_input", 1)
    x, w = np.ones((1, 4), "float32"), np.arange(16, dtype="float32").reshape(4, 4)
    lifted = batonvm.create_executor(steps.LiftTransformParams()(before), "debug")
    assert lifted["main"](x, *lifted["main_transform_params"]((w,))).tolist() == [[6, 22, 38, 54]]
    assert batonvm.create_executor(steps.BundleModelParams()(before), "debug")["main"](x, (w,)).tolist() == [
        [6, 22, 38, 54]
    ]


@pytest.mark.parametrize(("order", "names"), [("depth-first", "acbdy"), ("breadth-first", "abcdy")])
def test_bindings_are_sorted(order, names):
    after = steps.TopologicalSort(order)(script("a = -x; b = R.exp(x); d = -b; c = -a; y = c + d"))
    assert "".join(each.var.name_hint for each in after["main"].body.blocks[0].bindings) == names


def test_instruments_that_were_entered_are_left_when_another_fails():
    class Failing(tvm.instrument.PassInstrument):
        def enter_pass_ctx(self):
            raise KeyError

    timing = tvm.instrument.PassTimingInstrument()
    with tvm.transform.PassContext(instruments=[timing]):
        passes.InferType()(small_network())
        assert timing.render().startswith("InferType: ")
    with pytest.raises(KeyError), (context := tvm.transform.PassContext(instruments=[timing, Failing()])):
        pass
    assert not context.instruments and tvm.transform.PassContext.current() is not context
