import numpy as np
from table import case, f32

CASES = [
    case(
        "nn.max_pool2d_grad(%a, %b, pool_size=[1, 2])",
        *(f32([[[[1, 10, 100, 1000]]]]), f32([[[[3, 3, 5, np.nan, np.nan]]]])),
        expect=f32([[[[1, 0, 10, 1100, 0]]]]),
    ),
    case("nn.max_pool2d_grad(%a, %b, pool_size=[3, 2], strides=[2, 1], padding=[3, 0])", (2, 3, 5, 4), (2, 3, 5, 5)),
    case(
        'nn.avg_pool2d_grad(%a, %b, pool_size=[2, 2], dilation=[1, 2], padding=[1], layout="NHWC")',
        *((1, 4, 4, 3), (1, 3, 4, 3)),
        dtypes=["float32", "float16"],
    ),
    case("relax.vm.adaptive_max_pool1d_gradient(%a, %b, output_size=[3])", (2, 2, 3), (2, 2, 5), dynamic=False),
    case('nn.max_pool2d_grad(%a, %b, pool_size=[2, 2], padding=[1, 0], layout="NHWC")', (1, 3, 2, 70), (1, 2, 3, 70)),
    case("relax.vm.max_pool1d_choice(%a, %b, pool_size=[2], padding=[2, 0])", (2, 2, 5), (2, 2, 5), dynamic=False),
    case("nn.avg_pool2d_grad(%a, %a, pool_size=[2, 2])", (1, 1, 3, 3), fails="differ"),
]
