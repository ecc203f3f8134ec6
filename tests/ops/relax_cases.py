"""Relax's rows of the operator table. Operands are `a`, `b` and so on, and `n3` is a size of 3 that one of them has."""

import numpy as np
from table import case, declared, f32, i32, i64

INT, BOOL, HALF = ("int32",), ("bool",), ("float32", "float16")
BOTH = ("float32", "int32")
POSITIVE, REPEATS = f32([0.5, 1.5, 2.0]), i32([[3, 1, 3], [2, 2, 0], [3, 1, 3], [2, 1, 9]])
QUERY, KEY, VALUE = (2, 3, 4, 5), (2, 6, 4, 5), (2, 6, 4, 7)
GRID = f32(np.random.default_rng(0).uniform(-2.5, 2.5, (2, 2, 3, 4)))


def together(names, arguments):
    return f"({', '.join(f'R.{name}({arguments})' for name in names.split())})"


ELEMENTWISE = [
    case("(R.onnx.log1p(R.abs(a)), R.onnx.expm1(a))", (4,)),
    case("R.dequantize(a, b, c, axis=0, out_dtype='float32')", (2, 3), (2,), ()),
    case("R.dequantize(a, b, c, axis=None, out_dtype='float32')", (2, 3), (3,), (2, 1)),
    case(together("add subtract multiply divide maximum minimum", "a, b"), (2, 3), (3,), dtypes=BOTH),
    case(together("mod floor_divide floor_mod", "a, b"), (2, 3), (3,), dtypes=BOTH),
    case(together("equal not_equal less less_equal greater greater_equal", "a, b"), (2, 3), (3,), dtypes=INT),
    case(together("bitwise_and bitwise_or bitwise_xor", "a, b"), (2, 3), (3,), dtypes=INT),
    case(together("left_shift right_shift", "a, b"), (2, 3), i32([0, 1, 4]), dtypes=INT),
    case(together("logical_and logical_or logical_xor", "a, b"), (2, 3), (3,), dtypes=BOOL),
    case(together("logical_not bitwise_not", "a"), (5,), dtypes=BOOL),
    case(together("power atan2 log_add_exp", "a, b"), POSITIVE, (2, 3)),
    case(together("negative abs sign floor ceil trunc square", "a"), (2, 3)),
    case(together("exp sin cos tan sinh cosh tanh atan asinh erf sigmoid", "a"), (5,)),
    case(together("log sqrt rsqrt", "a"), POSITIVE),
    case("(R.asin(a), R.acos(a), R.atanh(a), R.acosh(b))", f32([-0.5, 0.25]), f32([1.5])),
    case(together("isnan isinf isfinite", "a"), f32([1, np.nan, -np.inf])),
    case(together("nn.relu nn.relu6 nn.leakyrelu nn.gelu nn.gelu_tanh nn.silu nn.selu nn.softplus", "a"), (2, 5)),
    case("R.nn.softplus(a, beta=2.0, threshold=1.0)", (7,), dtypes=HALF),
    case("R.round(a)", f32([0.5, 1.5, -2.5, 2.6]), expect=f32([0, 2, -2, 3])),
    case("R.ewise_fma(a, b, c)", (2, 3), (2, 3), (2, 3), dtypes=BOTH),
    case("(R.clip(a, -1, n3), R.clip(a, R.prim_value(0), 1.5))", (2, 3), dtypes=BOTH),
    case("R.clip(a, -1000, 5)", np.array([-128, 9], "int8"), expect=np.array([-128, 5], "int8")),
    case("R.where(R.less(a, b), a, b)", (2, 3), (3,)),
    case("R.masked_fill(a, b, R.const(7.0))", (2, 3), np.array([True, False, True])),
    case("(R.astype(a, 'int8'), R.wrap_param(R.const(2), 'float16'))", (4,)),
    case("R.nn.prelu(a, b)", (2, 3, 4), (3,)),
    case("R.nn.dropout(a)", (2, 3)),
    case("R.quantize(a, R.const(0.01), R.const(3, 'int8'))", (2, 3)),
    case("R.quantize(a, b, c, axis=0, out_dtype='uint8')", (3, 2), POSITIVE, np.array([0, 9, 5], "int8")),
    case("R.dequantize(a, b, c)", (2, 3), POSITIVE, np.array([0, 9, -5], "int8"), dtypes=("int8",)),
    case(
        "R.quantize(a, b, R.const(1.0), None, multiplies=True)",
        f32([3, 5, 1e9]),
        f32([[0.5], [-1]]),
        expect=np.int8([[3, 3, 127], [-2, -4, -128]]),
    ),
    case(
        "R.quantize(a, R.const(1.0), R.const(0), None, 'int16', precision='float16')",
        f32([2049, 2051]),
        expect=np.int16([2048, 2052]),
    ),
    case(
        "R.dequantize(a, b, R.const(1), None, in_float32=True)",
        i32([2**24 + 1, 9]),
        f32([1, 1e38]),
        expect=f32([2**24 - 1, np.inf]),
    ),
    case("R.add(R.dequantize(R.quantize(R.negative(a), b, b, axis=0), b, b, axis=0), c)", (3, 2), POSITIVE, (4, 3, 2)),
]

CREATION = [
    case("R.hamming_window(5, True, a, b, 'float32')", (), ()),
    case(
        "(R.zeros((n2, n3 + 1), 'int8'), R.ones(R.shape([n3]), 'bool'), R.full((n2,), R.const(2.5), 'int32'))", (2, 3)
    ),
    case("(R.zeros_like(a), R.ones_like(a, 'int8'), R.full_like(a, R.const(2)), R.size(a))", (2, 3)),
    case("R.zeros((n2 - n3,), 'int8')", (2, 3), fails="negative size"),
    case("(R.arange(n3), R.arange(1, n3 * 3, 2, 'float32'), R.arange(n3, -2, -2))", (3,)),
    case("R.arange(0.5, 2, 0.5)", expect=f32([0.5, 1, 1.5])),
    case("R.arange(R.prim_value(5), R.prim_value(2), R.prim_value(1), dtype='int32')", expect=i32([])),
    case("(R.eye(n3), R.eye(n2, 4, k=1, dtype='int32'), R.eye_like(a, -1))", (2, 3)),
    case("(R.tril(a), R.triu(a, k=n2 - 1), R.tril(a, R.prim_value(-1)))", (2, 3, 4)),
    case("(R.hamming_window(5, True, 0.54, 0.46, 'float32'), R.hamming_window(4, False, 0.5, 0.5, 'float32'))"),
    case("R.one_hot(a, R.prim_value(T.float32(1)), R.prim_value(T.float32(-1)), 4, axis=0)", i32([[0, 3, 7]])),
    case("R.one_hot(a, 1, 0, 2)", i32([1]), expect=i64([[0, 1]])),
    case("R.meshgrid((a, b))", (2,), (3,)),
    case("R.shape_to_tensor(R.shape_of(a))", (2, 3), expect=i64([2, 3])),
    case("R.shape_to_tensor(R.tensor_to_shape(a))", i64([4, 5]), expect=i64([4, 5])),
]

MANIPULATION = [
    case("R.split(a, [3, 1])", (4, 2)),
    case("R.onnx.pad(a, b, R.const(0.0), 'wrap')", (2, 3), i64([[3, 1], [-1, 2]])),
    case("(R.reshape(a, (-1, 2)), R.reshape(a, (0, -1)), R.reshape(a, R.shape([n4, n2 * n3])))", (2, 3, 4)),
    case("R.reshape(a, R.shape([0, 3, 0]))", (0, 2), expect=np.zeros((0, 3, 0), "float32")),
    case("R.reshape(a, (5, -1))", (2, 3), fails="cannot be reshaped"),
    case("R.reshape(a, (n2 - n3, 6))", (2, 3), fails="negative size"),
    case(together("flatten nn.batch_flatten permute_dims", "a"), (2, 3, 4)),
    case("(R.permute_dims(a, [1, -1, 0]), R.expand_dims(a, [0, -2]), R.expand_dims(a, 1), R.squeeze(a, 1))", (2, 1, 3)),
    case("R.squeeze(a, [0, -1])", i32([[1, 2]]), expect=i32([1, 2])),
    case("R.squeeze(a)", (1, 2, 1), dynamic=False),
    case("(R.concat([a, b], axis=-1), R.stack((a, a), 1))", (2, 3), (2, 4)),
    case("R.split(a, 3, axis=1)", (2, 7)),
    case("R.split(a, [2, 3, 9])", (5, 2)),
    case("R.split(a, 1)", (5,)),
    case("R.split(a, 4)", (5,), fails="does not divide"),
    case("(R.tile(a, 2), R.tile(a, [2, 1, 2]), R.repeat(a, 2), R.repeat(a, 3, axis=0), R.flip(a, -1))", (2, 3)),
    case("R.reverse_sequence(a, b)", (2, 4), i32([3, 2])),
    case("R.broadcast_to(a, (2, n3, 4))", (3, 1)),
    case("(R.collapse_sum_to(a, (n3, 1)), R.collapse_sum_like(a, b))", (2, 3, 4), (4,)),
    case("R.nn.pixel_shuffle(a, 2)", (2, 8, 3, 5)),
    case("(R.nn.pad(a, [1, 0, 2, 1], pad_value=1.5), R.nn.pad(a, [1, 1, 2, 0], 'reflect'))", (2, 3)),
    case("(R.nn.pad(a, [1, 0, 2, 4], 'replicate'), R.nn.pad(a, [1, 2, 2, 3], 'circular'))", (2, 3)),
    case("R.nn.pad(a, [1, 0], 7, 'constant')", i32([1]), expect=i32([7, 1])),
]

INDEXING = [
    case("R.index_put(a, (b, c), d)", (3, 2, 2), i64([[1], [-2]]), i64([0, 1]), (2, 2, 1)),
    case("(R.unique(a), R.unique(a, False, True, axis=1)[0])", (2, 3)),
    case("(R.take(a, b, axis=1), R.take(a, R.prim_value(1), 0))", (2, 3), i64([[2, 0]])),
    case("(R.take(a, b, 1, 'clip'), R.take(a, b, 1, 'wrap'), R.take(a, b, 1, 'nan'))", (2, 3), i64([-1, 1, 4])),
    case("R.take(a, b)", (3,), i32([3]), fails="out of bounds"),
    case("R.strided_slice(a, [0, 1], [1, -1], [n4, -9], [2, -1])", (4, 5)),
    case("R.strided_slice(a, axes=[-1], begin=[n4 - 3], end=[2**63 - 1])", (4, 5)),
    case("R.strided_slice(a, (R.prim_value(0),), (R.prim_value(0),), (R.prim_value(-1),), assume_inbound=False)", (4,)),
    case("R.dynamic_strided_slice(a, b, c, d)", (4, 5), i64([1, 4]), i64([9, 0]), i64([2, -1])),
    case("R.slice_scatter(a, b, 1, 5, 2, axis=1)", (3, 6), (3, 2)),
    case("R.gather_elements(a, b, axis=1)", (2, 3), i64([[2, 0], [1, 1]])),
    case("R.gather_nd(a, b)", (2, 3, 4), i64([[1, 2], [0, 0], [1, 1]])),
    case("R.gather_nd(a, b, batch_dims=1)", (2, 3, 4), i64([[2], [0]])),
    case("R.index_tensor(a, [b, c])", (2, 3, 4), i64([[1], [0]]), i64([2, -1, 0])),
    case("R.scatter_elements(a, b, c, axis=1, reduction='add')", (2, 3), i64([[1, 1], [0, 2]]), (2, 2)),
    case("R.scatter_nd(a, b, c)", (4, 3), i64([[3], [1]]), (2, 3)),
    case("R.index_put(a, (b, c), d)", (2, 3), i64([0, 1]), i64([-1, 0]), (2,)),
    case("R.index_put(a, (b,), c, True)", f32([1, 2]), i64([1, 1]), f32([3, 4]), expect=f32([1, 9])),
    case("R.index_put(a, (b,), c)", (2,), i64([2]), (1,), fails="out of bounds"),
]

STATISTICS = [
    case("R.onnx.det(a)", (2, 3, 3)),
    case("(R.onnx.dft(a, 3), R.onnx.dft(b, 5, 0, True))", (2, 4, 2), (3, 2, 1)),
    case(together("sum mean prod max min variance std argmax argmin median", "a"), (2, 3)),
    case(together("sum mean max variance std", "a, axis=[0, -1], keepdims=True"), (2, 3, 4)),
    case(together("min variance argmax argmin cumsum cumprod", "a, axis=1"), (2, 3, 4)),
    case("R.cumsum(a, dtype='int64', exclusive=True)", (2, 3), dtypes=INT),
    case("R.median(a, axis=1)", (2, 4, 3)),
    case("(R.sort(a), R.sort(a, 0, descending=True), R.argsort(a), R.argsort(a, 0, True, 'int64'))", (3, 4)),
    case("R.topk(a, k=2)", (3, 4)),
    case("R.topk(a, k=5, ret_type='values')", i32([1, 3, 2]), expect=i32([3, 2, 1])),
    case("R.topk(a, 2, 0, 'indices', largest=False, dtype='int64')", (3, 4)),
    case("R.unique(a)", REPEATS, expect=i32([0, 1, 2, 3, 9])),
    case("R.unique(a, R.prim_value(0), R.prim_value(0), R.prim_value(0), R.prim_value(0))", REPEATS),
    case("R.unique(a, False, True, True, True)", REPEATS.ravel()),
    case("R.unique(a, True, True, True, True, axis=0)", REPEATS),
    case("R.unique(a, axis=-1)", (2, 9), dtypes=BOOL),
    case("R.unique(a)", f32([np.nan, 1, np.nan]), expect=f32([1, np.nan])),
    case("(R.nonzero(a), R.nonzero(R.const(1)))", (3, 4), dtypes=BOOL),
    case("(R.bucketize(a, b), R.bucketize(b, b, out_int32=True, right=True))", (2, 3), POSITIVE),
]

PRODUCTS = [
    case("R.matmul(a, b)", (2, 1, 3, 5), (4, 5, 6), dtypes=(*HALF, "int32")),
    case("(R.matmul(a, b), R.matmul(b, a), R.matmul(a, a))", (5,), (2, 5, 5)),
    case("R.matmul(a, b, out_dtype='int32')", (3, 5), (5, 2), dtypes=("int8",)),
    case("R.matmul(a, b)", (2, 3), (4, 2), fails="do not fit"),
    case("(R.linear(a, b, c), R.linear(a, b))", (2, 3, 5), (6, 5), (6,)),
    case("(R.outer(a, b), R.einsum((a, b), 'i,j->ji'))", (2,), (3,)),
    case("R.nn.attention(a, b, c)", QUERY, KEY, VALUE, dtypes=HALF),
    case("R.nn.attention(a, b, c, d, scale=T.float32(0.3), causal_mask='TopLeft')", QUERY, KEY, VALUE, (2, 1, 3, 6)),
    case("R.nn.attention_bias(a, b, c, d, causal_mask='BottomRight')", QUERY, KEY, VALUE, (2, 4, 3, 6)),
    case("R.nn.attention(a, b, b, causal_mask='BottomRight', window_size=2)", QUERY, (2, 6, 2, 5)),
    case(
        "R.nn.attention(a, a, b, causal_mask='TopLeft', window_size=2)",
        np.zeros((1, 3, 1, 1), "float32"),
        f32([2, 4, 8]).reshape(1, 3, 1, 1),
        expect=f32([2, 3, 6]).reshape(1, 3, 1, 1),
    ),
]

LAYERS = [
    case(together("nn.softmax nn.log_softmax", "a, axis=0"), (2, 3)),
    case("R.nn.batch_norm(a, b, c, b, d, axis=1, momentum=0.25)", (2, 3, 4), (3,), (3,), POSITIVE),
    case("R.nn.batch_norm(a, b, c, b, d, axis=-1, training=False)", (2, 3), (3,), (3,), POSITIVE),
    case("(R.nn.layer_norm(a, b, c, axes=[1, -1]), R.nn.rms_norm(a, b, [1, 2]))", (2, 3, 4), (3, 4), (3, 4)),
    case("(R.nn.layer_norm(a, b, b, -1), R.nn.rms_norm(a, b))", (2, 4), (4,), dtypes=HALF),
    case("R.nn.group_norm(a, b, c, num_groups=2, channel_axis=1, axes=[2, 3])", (2, 4, 3, 5), (4,), (4,)),
    case("R.nn.group_norm(a, b, c, 2, -1, [1])", (2, 3, 4), (4,), (4,)),
    case("R.nn.instance_norm(a, b, c, channel_axis=1, axes=[2, 3])", (2, 4, 3, 5), (4,), (4,)),
    case("(R.nn.nll_loss(a, b), R.nn.nll_loss(a, b, c, 'none', ignore_index=2))", (2, 3), i64([2, 0]), POSITIVE),
    case("(R.nn.cross_entropy_with_logits(a, a), R.nn.cross_entropy_with_logits(b, b))", (2, 3), (3,)),
    case("R.nn.conv1d(a, b, strides=2, padding=[1, 0], groups=2)", (2, 4, 7), (6, 2, 3), dynamic=False),
    case("R.nn.conv2d(a, b, padding=1, data_layout='NHWC', kernel_layout='HWIO')", (1, 5, 4, 2), (3, 3, 2, 4)),
    case("R.nn.conv3d(a, b, dilation=(1, 2, 1), out_dtype='float32')", (1, 2, 3, 4, 3), (2, 2, 2, 2, 2), dynamic=False),
    case("R.nn.conv1d_transpose(a, b, strides=2, output_padding=1)", (1, 2, 4), (2, 3, 3), dynamic=False),
    case("R.nn.conv2d_transpose(a, b, 2, (1, 0), groups=2)", (1, 4, 3, 3), (4, 3, 3, 2), dynamic=False),
    case("R.nn.conv3d_transpose(a, b)", (1, 2, 2, 3, 2), (2, 1, 2, 2, 2), dynamic=False),
    case(together("nn.max_pool1d nn.avg_pool1d", "a, 3, 2, 1"), (2, 3, 7)),
    case(together("nn.max_pool2d nn.avg_pool2d", "a, (3, 2), 2, (1, 0), ceil_mode=True"), (1, 2, 6, 5)),
    case(together("nn.max_pool3d nn.avg_pool3d", "a, 2, padding=1, layout='NDHWC'"), (1, 2, 3, 3, 2), dynamic=False),
    case("(R.nn.adaptive_avg_pool1d(a, 3), R.nn.adaptive_avg_pool1d(a))", (2, 3, 7)),
    case("R.nn.adaptive_avg_pool2d(a, (2, 3), layout='NHWC')", (1, 5, 7, 2)),
    case("R.nn.adaptive_avg_pool3d(a, 2)", (1, 2, 3, 4, 5), dynamic=False),
]

IMAGES = [
    case("R.image.resize2d(a, (n3 * 2, 5))", (1, 2, 3, 4)),
    case("R.image.resize2d(a, 7, method='cubic')", (1, 2, 3, 4), dynamic=False),
    case("R.image.resize2d(a, (6, 8), None, 'NCHW', 'nearest_neighbor', 'asymmetric')", (1, 2, 3, 4), dynamic=False),
    case("R.image.resize3d(a, (3, 4, 2), method='nearest_neighbor')", (1, 2, 2, 3, 4), dynamic=False),
    case("R.image.grid_sample(a, b)", (2, 3, 4, 5), GRID),
    case("R.image.grid_sample(a, b, 'nearest', padding_mode='border', align_corners=True)", (2, 3, 4, 5), GRID),
    case("R.image.grid_sample(a, b, 'bilinear', padding_mode='reflection', align_corners=True)", (2, 3, 4, 5), GRID),
    case("R.image.grid_sample(a, b, 'bicubic', padding_mode='reflection')", (2, 3, 4, 5), GRID, dynamic=False),
    case("R.image.grid_sample(a, b, layout='NCDHW')", (1, 2, 3, 4, 5), (1, 3, 2, 2, 2), dynamic=False),
    case("(R.image.affine_grid(a, (3, 4)), R.image.affine_grid(a, 2, align_corners=False))", (4, 2, 3)),
]

WILD = f32([np.nan, np.inf, -np.inf, 1e30, -1e30, 0, 1, 2.5])
WILD_BOXES = np.random.default_rng(0).choice(WILD, (1, 40, 4), p=[0.04] * 5 + [0.3, 0.25, 0.25])
WILD_REGIONS = np.random.default_rng(1).choice(WILD, (40, 4), p=[0.04] * 5 + [0.3, 0.25, 0.25])
ALIGNED = "R.onnx.roi_align(a, b, c, (2, 1)"

FOR_ONNX_IMAGES = [
    case("R.onnx.pad(a, b, R.const(0), 'wrap')", i32([1, 2]), i64([[3, 1]]), expect=i32([2, 1, 2, 1, 2, 1])),
    case(
        "R.onnx.blend(a, b, c, 0)",
        f32([2, np.inf, 4]),
        i64([[-(2**63), 2**63 - 1], [0, 1]]),
        f32([[0.5, 2], [1, 0]]),
        expect=f32([9, 2]),
    ),
    case("R.onnx.blend(a, b, c, -2)", (2, 5, 3), np.arange(-4, 16).reshape(2, 10), (2, 10)),
    case("R.onnx.suppress_boxes(a, b, (30,), R.const(0.2))", WILD_BOXES, WILD_REGIONS.T[None].copy()),
    case("R.onnx.suppress_boxes(a, b, (9,), R.const(0.2), R.const(0.0))", WILD_BOXES, WILD_REGIONS.T[None].copy()),
    case(f"({ALIGNED}, 2), {ALIGNED}, 2, 'max'))", (1, 3, 4, 2), WILD_REGIONS, i64([0] * 40)),
    case(f"{ALIGNED})", (1, 3, 4, 2), f32([[0, 0, np.nan, 1], [0, 0, 1, 1e30]]), i64([0, 0]), fails="1 is too large"),
    case(f"{ALIGNED})", (2, 3, 4, 2), f32([[0, 0, 1, 1]]), i64([2]), fails="is in image 2, but there are 2"),
    case(
        "R.onnx.grid_sample(a, b, 'bicubic', 'NCHW', 'border', False)", (5, 1, 3, 4), WILD_REGIONS.reshape(5, 2, 4, 4)
    ),
]

GRADIENTS = [
    case("(R.grad.end_checkpoint(R.grad.start_checkpoint(a)), R.grad.no_grad(b))", (3,), f32([1, 2])),
    case("R.grad.max_pool2d_backward(a, b, (2, 2), (2, 2))", (1, 2, 2, 2), (1, 2, 4, 5), dynamic=False),
    case("R.grad.avg_pool2d_backward(a, b, (2, 2), (2, 2))", (1, 2, 2, 2), (1, 2, 4, 5), dynamic=False),
    case("R.grad.nll_loss_backward(a, b, c)", (), (2, 3), i64([2, 0])),
    case("R.grad.take_backward(a, b, c, 0)", (2, 3), (4, 3), i64([1, 1])),
]

CASES = [
    *GRADIENTS,
    *ELEMENTWISE,
    *CREATION,
    *MANIPULATION,
    *INDEXING,
    *STATISTICS,
    *PRODUCTS,
    *LAYERS,
    *IMAGES,
    *FOR_ONNX_IMAGES,
    *[row for rows in declared("RELAX_CASES").values() for row in rows],
]
