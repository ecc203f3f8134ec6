from table import case


def gradients(name, attributes, result, data, weight, **options):
    calls = [f"relax.vm.{name}_{operand}_gradient(%a, %b, %c, {attributes})" for operand in ("data", "weight")]
    return case(f"({', '.join(calls)})", result, data, weight, **options)


LAST = 'data_layout="NWC", kernel_layout="WIO"'

CASES = [
    gradients("conv1d", f"padding=[1, 3], dilation=[2], groups=2, {LAST}", (3, 21, 18), (3, 21, 8), (3, 4, 18)),
    gradients("conv2d", "strides=[2, 1], padding=[1, 0]", (2, 9, 4, 6), (2, 5, 8, 7), (9, 5, 3, 2), dynamic=False),
    # A stride leaves data over, beside a result of one element.
    gradients("conv1d", "strides=[2]", (16, 24, 1), (16, 20, 4), (24, 20, 3), dynamic=False),
    gradients(
        "conv1d", "strides=[2], padding=[1], groups=3, channels=6", (2, 6, 5), (2, 3, 9), (3, 2, 3), dynamic=False
    ),
    gradients(
        "conv1d_transpose", "strides=[2], output_padding=[1], groups=2", (2, 6, 12), (2, 4, 5), (4, 3, 3), dynamic=False
    ),
]
