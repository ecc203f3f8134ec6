"""An operator's spellings stand at the operator, and the export and `relax_to_relay` follow them."""

import subprocess
import sys

import batonvm
import numpy as np
import pytest
from support import function

# It runs in a process of its own, since other tests ask for rows for every operator that is declared.
NEW_OPERATOR = """
import batonvm
import numpy as np
from batonvm.api import unwrap
from batonvm.frontend.relay.printer import print_relay
from batonvm.ir.scalar import minimum
from batonvm.ops.elementwise import Elementwise
from batonvm.ops.registry import operator
from batonvm.passes.pipeline import run_passes
from batonvm.passes.requested.relax_to_relay import relax_to_relay
from batonvm.vm.executable import EXECUTORS


@operator(relay="cap(data, level=1.0)", relax="nn.cap(x, at_most: level = 6.0)")
class Cap(Elementwise):
    level: float = 1.0

    def reference(self, x):
        return np.minimum(x, self.level)

    def scalar(self, x):
        return minimum(x, self.level)

    def in_relax(self, use, x):
        return use.call("clip", x, -np.inf, self.level) if self.level > 0 else None


RELAY = "def @main(%x: Tensor[(2), float32]) {{ cap(%x, level={}f) }}"
relay = batonvm.parse(RELAY.format(2))
relax = batonvm.parse('@R.function\\ndef main(x: R.Tensor((2,), "float32")):\\n    return R.nn.cap(x, at_most=2.0)\\n')
assert "cap(%x, level=2f)" in str(relay) and "R.nn.cap(x, at_most=2.0)" in str(relax)

composed, as_kernel = batonvm.to_relax(relay), batonvm.to_relax(relax)
assert "R.clip(" in composed and "T.prim_func" not in composed
assert "T.prim_func" in as_kernel and "T.prim_func" in batonvm.to_relax(batonvm.parse(RELAY.format(-2)))

back = print_relay(run_passes(unwrap(relax), [relax_to_relay], verify=True))
assert " cap(%x, level=2f)" in back

for text in (str(relay), str(relax), composed, as_kernel, back):
    for kind in EXECUTORS:
        assert batonvm.create_executor(batonvm.parse(text), kind)["main"](np.float32([1, 3])).tolist() == [1, 2]
"""


def test_one_class_gives_a_new_operator_both_spellings():
    subprocess.run([sys.executable, "-c", NEW_OPERATOR], check=True)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("relax.expand_dims(%x, axis=[0, 2])", [[[1], [3]]]),
        ("relax.clip(%x, 0f, 2f)", [1, 2]),
        ("relax.take(%x, 0, axis=0)", 1),
    ],
)
def test_a_borrowed_operator_is_not_exported_as_its_namesake(call, expected, executor):
    text = batonvm.to_relax(batonvm.parse(f"def @main(%x: Tensor[(2), float32]) {{ {call} }}"))
    assert function(text, executor)(np.float32([1, 3])).tolist() == expected
