from table import case


def gradients(attributes):
    calls = [f"relax.vm.grid_sample_{operand}_gradient(%a, %b, %c, {attributes})" for operand in ("data", "grid")]
    return case(f"({', '.join(calls)})", (2, 3, 2, 4), (2, 3, 4, 5), (2, 2, 2, 4), dtypes=["float64"], dynamic=False)


CASES = [gradients('padding_mode="reflection"'), gradients('method="bicubic", align_corners=True')]
