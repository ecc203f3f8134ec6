"""`BasePyModule`."""

import batonvm.compat as tvm
import pytest
from batonvm.compat.relax.base_py_module import BasePyModule
from batonvm.compat.relax.relax_to_pyfunc_converter import RelaxToPyFuncConverter
from batonvm.compat.script import ir as I
from batonvm.compat.script import relax as R
from batonvm.compat.script import tir as T

torch = pytest.importorskip("torch")


def test_python_kernels_and_relax_call_one_another():
    @I.ir_module
    class Mixed(BasePyModule):
        @T.prim_func
        def double(x: T.handle, y: T.handle):
            n = T.int64()
            X, Y = T.match_buffer(x, (n,), "float32"), T.match_buffer(y, (n,), "float32")
            for i in range(n):
                Y[i] = X[i] * T.float32(2)

        @I.pyfunc
        def backwards(self, x):
            return self.call_tir(self.double, [x.flip(0)], R.Tensor(("n",), "float32"))

        @R.function
        def square(x: R.Tensor(("n",), "float32")):
            return x * x

        @R.function
        def main(x: R.Tensor((2,), "float32")):
            return x + R.call_py_func("backwards", (x,), out_ty=R.Tensor((2,), "float32"))

    module, x = Mixed(tvm.cpu()), torch.tensor([1.0, 3.0], requires_grad=True)
    assert module.main(x).tolist() == [7, 5]
    assert "def backwards(self, x):" in module.script()
    assert RelaxToPyFuncConverter(Mixed).convert("square").pyfuncs["square"](x).tolist() == [1, 9]
    with pytest.raises(ValueError, match="no kernel `doubles`"):
        module.call_tir("doubles", [x], (2,))
