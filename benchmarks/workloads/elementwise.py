@I.ir_module
class Module:
    @T.prim_func(private=True)
    def scale_and_add(x: T.handle, y: T.handle, out: T.handle):
        n = T.int64()
        X, Y, Out = T.match_buffer(x, (n,)), T.match_buffer(y, (n,)), T.match_buffer(out, (n,))
        for i in range(n):
            with T.block("out"):
                vi = T.axis.spatial(n, i)
                Out[vi] = X[vi] * T.float32(2) + Y[vi]

    @R.function
    def main(x: R.Tensor(("n",), "float32"), y: R.Tensor(("n",), "float32")):
        n = T.int64()
        return R.call_tir(Module.scale_and_add, (x, y), R.Tensor((n,), "float32"))
