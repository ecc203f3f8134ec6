"""Relay's operator functions take what TVM's take."""

import inspect

import batonvm.compat as tvm
import numpy as np
import pytest
from batonvm.base.errors import CompileError
from batonvm.compat import relay
from batonvm.ops.registry import RELAY_SIGNATURES

nn = relay.nn
x, y, z, n = (relay.var(name) for name in "xyzn")
DATA = np.arange(12, dtype="float32").reshape(3, 4) ** 1.5

# A value for each attribute that some function requires.
ATTRIBUTES = {
    **dict.fromkeys(["shape", "newshape", "reps", "begin", "end", "size", "strides", "block_shape"], (1, 2)),
    **dict.fromkeys(["pad_width", "paddings", "crops"], ((1, 2), (3, 4))),
    **dict.fromkeys(["axis", "a_min", "a_max", "eps", "repeats", "depth", "num_groups", "block_size"], 1),
    **dict.fromkeys(["equation", "src_layout", "dst_layout"], "AB"),
    **dict.fromkeys(["pooled_size", "crop_size", "scales", "ratios"], (1, 2)),
    **dict.fromkeys(["spatial_scale", "stride", "feature_stride", "threshold", "iou_loss", "rpn_min_size"], 1),
    **dict.fromkeys(["rpn_pre_nms_top_n", "rpn_post_nms_top_n", "max_displacement", "stride1", "stride2"], 1),
    **{"kernel_size": 1, "padding": (1, 2), "is_multiply": True, "layout": "NCHW", "target_shape": (1, 2)},
    **dict.fromkeys(["multiplier", "shift", "units", "channels", "alpha", "num_samples"], 1),
    **dict.fromkeys(["pool_size", "window_shape", "dilation"], (1, 2)),
    **{"dtype": "int8", "indices_or_sections": 2, "output_shape": (3,)},
}


def value_of(expr):
    result = relay.create_executor("debug").evaluate(expr.astuple() if isinstance(expr, relay.TupleWrapper) else expr)
    return result.numpy() if hasattr(result, "numpy") else [field.numpy() for field in result]


@pytest.mark.parametrize("name", RELAY_SIGNATURES)
def test_required_arguments_reach_their_operands_and_attributes(name):
    path = {"contrib_reverse_reshape": "reverse_reshape", "nn.dropout": "nn.dropout_raw"}.get(name, name)
    family, _, last = path.replace("NCHWc", "nchwc").rpartition(".")
    function = getattr(getattr(relay.op, family) if family else relay.op, last)
    required = [key for key, each in inspect.signature(function).parameters.items() if each.default is each.empty]
    sets = {each.name: each.attribute for each in RELAY_SIGNATURES[name].parameters if each.attribute}
    attributes = {key: ATTRIBUTES[key] for key in required if key in sets}
    call = function(*[attributes[key] if key in attributes else relay.var(key) for key in required])
    call = call.astuple() if isinstance(call, relay.TupleWrapper) else call
    assert (function.__name__, call.op.name) == (last, name)
    names = [arg.name_hint for arg in call.args if isinstance(arg, relay.Var)]
    assert names == [key for key in required if key not in attributes]
    for key, value in attributes.items():  # a number may be repeated for each axis, and a padding for both ends
        stored = np.ravel(call.attrs[sets[key]])
        assert np.array_equal(stored, np.resize(value, max(stored.size, np.size(value))))


@pytest.mark.parametrize(
    ("call", "name", "attributes"),
    [
        (nn.leaky_relu(x), "nn.leaky_relu", {"alpha": 0.01}),
        (nn.batch_matmul(x, y), "nn.batch_matmul", {"transpose_b": True, "out_dtype": ""}),
        (
            nn.conv2d(x, y, 2, (1, 3), 1, 4, 8, 3),
            "nn.conv2d",
            {"strides": [2, 2], "padding": [1, 3, 1, 3], "groups": 4},
        ),
        (nn.max_pool2d(x, 3, 2, 1, 1), "nn.max_pool2d", {"pool_size": [3, 3], "padding": [1, 1, 1, 1]}),
        (nn.global_avg_pool3d(x), "nn.adaptive_avg_pool3d", {"output_size": [1, 1, 1]}),
        (nn.matmul(x, y, 5, transpose_b=True), "nn.dense", {"units": 5}),
        (relay.sum(x, 1, True), "sum", {"axis": [1], "keepdims": True}),
        (relay.cast(x, np.int8), "cast", {"dtype": "int8"}),
        (relay.reshape(x, relay.const([2, -1])), "reshape", {"newshape": [2, -1]}),
        (relay.reshape(x, np.array([2, 3])), "reshape", {"newshape": [2, 3]}),
        (relay.matrix_set_diag(x, y, (-1, 2), "LEFT_RIGHT"), "matrix_set_diag", {"k1": -1, "sub_diag_right_align": 1}),
        (relay.unique(x, False).astuple(), "unique", {"sorted": False}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_attributes_are_stored_as_tvm_stores_them(call, name, attributes):
    assert call.op.name == name
    assert {key: getattr(call.attrs, key) for key in attributes} == attributes


@pytest.mark.parametrize(
    ("name", "call", "position"),
    [
        ("zeros", relay.zeros(n, "int8"), 0),
        ("full", relay.full(x, n), 1),
        ("reshape", relay.reshape(x, n), 1),
        ("one_hot", relay.one_hot(x, y, z, n, -1, "int8"), 3),
        ("strided_slice", relay.strided_slice(x, [0], n), 2),
        ("nn.pad", nn.pad(x, n, 2), 1),
        ("nn.upsampling", nn.upsampling(x, 2, n), 2),
        ("image.resize2d", relay.image.resize2d(x, n), 1),
        ("topk", relay.topk(x, n, ret_type="values"), 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_computed_attribute_chooses_the_dynamic_twin(name, call, position):
    assert call.op.name == f"dyn.{name}"
    assert call.args[position] == n


def test_results_of_known_length_unpack():
    calls = [relay.split(x, 3), relay.split(x, [1]), relay.topk(x), relay.unique(x, True, True), relay.meshgrid([x])]
    assert [len(list(call)) for call in [*calls, nn.batch_norm(x, y, y, z, z)]] == [3, 2, 2, 5, 1, 3]


def test_functions_of_several_operators_compute_what_numpy_does():
    data, close = relay.const(DATA), lambda expr, wanted: np.testing.assert_allclose(value_of(expr), wanted, rtol=1e-5)
    close(relay.std(data, 1, unbiased=True), DATA.std(1, ddof=1))
    close(relay.mean_variance(data, 0), [DATA.mean(0), DATA.var(0)])
    close(relay.mean_std(data, 0, exclude=True), [DATA.mean(1), DATA.std(1)])
    close(relay.logsumexp(data, 1), np.log(np.exp(DATA).sum(1)))
    close(relay.arange(3), [0, 1, 2])
    close(relay.collapse_sum_to(data, (1, 4)), DATA.sum(0, keepdims=True))
    close(relay.segment_sum(data, relay.const([0, 2, 0])), [DATA[0] + DATA[2], np.zeros(4), DATA[1]])
    close(relay.strided_slice(data, relay.copy(relay.const([-2, 1])), [3, 3]), DATA[-2:, 1:3])
    close(relay.sparse_to_dense(relay.const([1]), [3], relay.const([2.5])), [0, 2.5, 0])
    close(nn.pad(data, ((1, 0), (0, 0)), 7), np.pad(DATA, ((1, 0), (0, 0)), constant_values=7))
    close(relay.annotation.on_device(nn.dropout(data), tvm.cpu()), DATA)


def test_a_function_is_the_same_under_each_path():
    assert relay.add is relay.op.add is relay.op.tensor.add
    assert nn.dense is relay.op.nn.dense is relay.op.nn.nn.dense
    assert str(inspect.signature(nn.dense)) == "(data, weight, units=None, out_dtype='')"


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: relay.add(x, 1), "`rhs` must be an expression, not 1; write `relay.const"),
        (lambda: nn.conv2d(x, y, stride=2), "there is no parameter `stride`"),
        (lambda: nn.conv2d(x, y, padding="SAME"), "`padding` must be a list"),
        (lambda: relay.concatenate([], 0), "at least one tensor"),
        (lambda: relay.std(), "missing a required argument"),
        (lambda: relay.trilu(x, 2**40), "`k` must be an expression or numbers that fit"),
        (lambda: relay.strided_slice(x, n, n, axes=[0]), "`axes` cannot be given"),
        (lambda: relay.device_copy(x, "cpu", "cuda"), "cuda"),
    ],
)
def test_bad_arguments_are_refused_at_their_line(build, message):
    with pytest.raises(CompileError, match=message) as caught:
        build()
    span = caught.value.span
    assert span.source.text[span.start :].startswith(inspect.getsource(build).strip())


def test_operands_types_are_the_type_arguments_of_a_checked_call():
    product = nn.dense(relay.var("a", shape=(4, 2)), relay.var("b"), units=3)
    assert not product.type_args
    assert relay.testing.run_infer_type(product).type_args[1] == relay.TensorType((3, 2))
    relay.transform.InferTypeLocal(product)
    assert tvm.topi.utils.get_const_tuple(product.checked_type.shape) == (4, 3)


def test_type_variables_are_told_apart():
    a, b = relay.TypeVar("a"), relay.TypeVar("b")
    function = relay.Function([relay.Var("p", a), relay.Var("q", b)], relay.const(1), None, [a])
    assert relay.analysis.bound_type_vars(function) == [a]
    assert relay.analysis.free_type_vars(function) == [b]


def test_a_text_with_given_constants_is_compiled_saved_and_loaded():
    text = "def @main(%x: float) { %x * meta[relay.Constant][0] }"
    compiler = relay.vm.VMCompiler()
    compiler.lower(relay.parse(text, init_meta_table={"relay.Constant": [relay.const(DATA)]}), "llvm")
    loaded = tvm.runtime.vm.Executable.load_exec(*compiler.get_exec().save())
    result = tvm.runtime.vm.VirtualMachine(loaded, tvm.cpu()).run(np.float32(2))
    np.testing.assert_array_equal(result.numpy(), DATA * 2)


def test_the_graph_executor_converts_arrays_to_the_dtype_of_their_inputs():
    function = relay.Function([a := relay.var("a", shape=(2,))], -a)
    assert relay.create_executor("graph").evaluate(function)(np.ones(2, "float16")).numpy().tolist() == [-1, -1]


def test_the_mlp_of_the_tutorials_runs():
    module, params = relay.testing.mlp.get_workload(2, image_shape=(1, 4, 4))
    result = relay.create_executor("debug", module).evaluate()(np.ones((2, 1, 4, 4), "float32"), **params)
    assert params["fc1_weight"].shape == (128, 16)
    np.testing.assert_allclose(result.numpy().sum(1), [1, 1], rtol=1e-5)


def test_resnet_parameters_get_their_shapes_from_inference():
    module, params = relay.testing.resnet.get_workload(num_layers=8, num_classes=5, image_shape=(3, 28, 28))
    assert module["main"].ret_type == relay.TensorType((1, 5))
    assert params["stage3_unit1_sc_weight"].shape == (64, 32, 1, 1)
    assert params["bn1_moving_var"].numpy().tolist() == [1] * 64
