import numpy as np
from table import case, i64

PLACES, NO_STRIPS = i64([[0, 40], [3, 20]]), np.zeros((0, 3, 16), "float32")

CASES = [
    case("vm.may_wait(%a, %b, least_bytes=0)", (3,), (3, 3), expect=np.array(False)),
    case("vm.strips(%a)", (5, 19)),
    case("vm.strips(%a, by_columns=True)", (19, 37)),
    case("vm.batch_product(%a, %b, %c, vm.strips(%c))", (60,), PLACES, (3, 19)),
    case("vm.batch_product(%a, %b, %c, %d, by_columns=True)", (60,), PLACES, (19, 3), NO_STRIPS),
    case("vm.batch_product(%a, %b, %c, %c, %d, units=19)", (60,), PLACES, (2, 3, 16), (19,), dynamic=False),
    case("vm.batch_product(%a, %b, %c, %d)", (58,), PLACES, (3, 19), NO_STRIPS, fails="outside the memory"),
]
