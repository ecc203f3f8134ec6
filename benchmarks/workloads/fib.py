@I.ir_module
class Module:
    @R.function
    def main(n: R.Tensor((), "int32")) -> R.Tensor((), "int32"):
        if n < R.const(2):
            result = n
        else:
            result = Module.main(n - R.const(1)) + Module.main(n - R.const(2))
        return result
