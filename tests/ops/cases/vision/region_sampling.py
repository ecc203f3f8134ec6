import numpy as np
from table import case, i64

REGIONS = np.array([[0.3, 0.2, 2.5, 3.1], [-2.2, 1.4, 4.3, 5.6], [1.1, 1.3, 0, 0]])

CASES = [
    case(
        f'relax.vm.roi_align_gradient(%a, %b, %c, %d, bins=[2, 1], mode="{mode}")',
        *((3, 2, 1, 3), (2, 4, 5, 3), REGIONS, i64([1, 0, 1])),
        dtypes=["float64"],
        dynamic=False,
    )
    for mode in ("avg", "max")
]
