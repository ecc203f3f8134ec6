"""The checks that a call makes are still made once the callee's body stands in its place."""

import batonvm
from batonvm.api import unwrap
from batonvm.ir.expr import Call
from batonvm.passes.pipeline import run_passes
from batonvm.passes.requested.inline_functions import inline_private_functions
from support import failure, floats, nodes, script

VECTOR = 'R.Tensor(ndim=1, dtype="float32")'


def inlined_main(callee, caller, executor):
    module = unwrap(batonvm.parse(script(f"@R.function(private=True)\n{callee}", caller)))
    module = run_passes(module, [inline_private_functions], verify=True)
    assert not nodes(module, Call)
    return batonvm.create_executor(batonvm.Module(module), executor)["main"]


def test_a_size_that_a_later_parameter_defines(executor):
    main = inlined_main(
        'def first(x: R.Tensor(("n * 2",), "float32"), y: R.Tensor(("n",), "float32")): return x',
        f"def main(x: {VECTOR}, y: {VECTOR}): return Module.first(x, y)",
        executor,
    )
    assert main(floats(1, 2), floats(3)).tolist() == [1, 2]
    assert "n * 2" in failure(main, floats(1, 2, 3), floats(3)).message


def test_the_annotation_of_the_last_value(executor):
    main = inlined_main(
        f'def twice(x: {VECTOR}):\n    y: R.Tensor((2,), "float32") = x + x\n    return y',
        f"def main(x: {VECTOR}):\n    z: {VECTOR} = Module.twice(x)\n    return z",
        executor,
    )
    assert main(floats(1, 2)).tolist() == [2, 4]
    assert "`y`" in failure(main, floats(1, 2, 3)).message
