"""Relax as scripts for TVM write it: decorators, the block builder, passes and the VM."""

from __future__ import annotations

import inspect

import batonvm
import batonvm.compat as tvm
import numpy as np
import pytest
from batonvm.compat import relax
from batonvm.compat.relax.dpl import is_op, rewrite_call, wildcard
from batonvm.compat.script import ir as I
from batonvm.compat.script import relax as R
from batonvm.compat.script import tir as T

X = np.array([-1, 0, 2, 3], "float32")
VECTOR = R.Tensor((4,), "float32")


@pytest.fixture(params=["debug", "bytecode", "vm"])
def run(request):
    return lambda module, *args: batonvm.create_executor(module, request.param)["main"](*args)


def calls_in(function):
    values = [binding.value for block in function.body.blocks for binding in block.bindings]
    return [value.op.name for value in values if isinstance(value, relax.Call) and isinstance(value.op, tvm.ir.Op)]


def scaled(size, factor, dtype="float32"):
    @I.ir_module
    class Module:
        @T.prim_func
        def scale(a: T.Buffer((size,), dtype), b: T.Buffer((size,), dtype)):
            for i in range(size):
                b[i] = a[i] * factor

        @R.function
        def main(x: R.Tensor((size,), dtype)):
            y = R.call_tir(Module.scale, (x,), out_sinfo=x.struct_info)
            return y + relax.const(np.ones(size, dtype))

    return Module


@I.ir_module
class Layer:
    @R.function
    def main(x: VECTOR, w: VECTOR):
        with R.dataflow():
            total = R.add(x, w)
            out = R.nn.relu(total)
            R.output(out)
        return out


def test_a_script_sees_the_variables_around_it(run):
    np.testing.assert_array_equal(run(scaled(4, 3), X), X * 3 + 1)


def test_an_error_is_at_the_line_of_the_script():
    line = inspect.currentframe().f_lineno
    with pytest.raises(tvm.error.DiagnosticError) as caught:

        @R.function
        def main(x: VECTOR, y: R.Tensor((5,), "float32")):
            return R.add(x, y)

    assert (caught.value.span.source.name, caught.value.line) == (__file__, line + 5)


def test_from_source_reads_what_script_prints_and_runs_nothing():
    tvm.ir.assert_structural_equal(tvm.script.from_source(Layer.script()), Layer)
    tvm.ir.assert_structural_equal(tvm.script.from_source(Layer["main"].script()), Layer["main"])
    with pytest.raises(tvm.TVMError, match="`print` is not defined"):
        tvm.script.from_source("@R.function\ndef f(x: R.Tensor):\n    return print(x)")


def test_the_block_builder_makes_what_a_script_does():
    builder, x, w = relax.BlockBuilder(), relax.Var("x", VECTOR), relax.Var("w", VECTOR)
    with builder.function("main", [x, w]):
        with builder.dataflow():
            out = builder.emit_output(relax.op.nn.relu(x + w))
        builder.emit_func_output(out)
    tvm.ir.assert_structural_equal(builder.get(), Layer)
    inner, output = (binding.var for binding in builder.get()["main"].body.blocks[0].bindings)
    assert (inner.name_hint, type(inner), output.name_hint, type(output)) == ("lv", relax.DataflowVar, "gv", relax.Var)


def test_sizes_are_symbolic_in_struct_info():
    n = tvm.tir.Var("n", "int64")
    x = relax.Var("x", relax.TensorStructInfo([n, 4], "float32"))
    assert relax.BlockBuilder().normalize(relax.op.flatten(x)).struct_info.shape[0] == n * 4


def test_a_function_built_by_hand_is_normalised(run):
    x, flag, y = relax.Var("x", VECTOR), relax.Var("flag", R.Tensor((), "bool")), relax.Var("y")
    block = relax.BindingBlock([relax.VarBinding(y, (x + x) * x)])
    module = tvm.IRModule.from_expr(relax.Function([x, flag], relax.SeqExpr([block], relax.If(flag, -y, x))))
    assert not relax.analysis.well_formed(module)
    assert relax.analysis.well_formed(relax.transform.Normalize()(module))
    np.testing.assert_array_equal(run(module, X, np.array(True)), -2 * X * X)


def test_a_mutator_rewrites_calls(run):
    @relax.expr_functor.mutator
    class Multiplying(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            return relax.op.multiply(*call.args) * call.args[0] if call.op.name == "relax.add" else call

    @relax.transform.function_pass(opt_level=0)
    def multiplying(function, module, context):
        return Multiplying(module).visit_expr(function)

    np.testing.assert_array_equal(run(multiplying(Layer), X, X), np.maximum(X**3, 0))
    kernels = scaled(4, 3)
    np.testing.assert_array_equal(run(multiplying(kernels), X), (X * 3) ** 2)


def test_patterns_fuse_and_rewrite(run):
    inner = wildcard()
    pattern = is_op("relax.nn.relu")(inner)
    seen = []
    whole = is_op("relax.nn.relu")(wildcard() + wildcard())
    check = lambda context: not seen.append(context.matched_expr.op.name)  # noqa: E731
    fused = relax.transform.FuseOpsByPattern([("lib.layer", whole, {}, check)])(Layer)
    assert fused["fused_relax_add_relax_nn_relu"].attrs["Composite"] == "lib.layer"
    assert seen == ["relax.nn.relu"]
    np.testing.assert_array_equal(run(fused, X, X), np.maximum(2 * X, 0))
    assert calls_in(rewrite_call(pattern, lambda _, found: found[inner], Layer["main"])) == ["relax.add"]


def test_private_functions_are_inlined_and_parameters_bound(run):
    @I.ir_module
    class Module:
        @R.function(private=True)
        def square(x: R.Tensor(("n",), "float32")):
            with R.dataflow():
                unused = R.exp(x)  # noqa: F841
                y = x * x
                R.output(y)
            return y

        @R.function
        def main(x: VECTOR, w: VECTOR):
            return Module.square(x) + Module.square(w)

    steps = relax.transform
    module = tvm.transform.Sequential(
        [steps.InlinePrivateFunctions(), steps.BindParams("main", {"w": X}), steps.DeadCodeElimination()]
    )(Module)
    assert [var.name_hint for var in module.get_global_vars()] == ["main"]
    assert calls_in(module["main"]) == ["relax.multiply", "relax.multiply", "relax.add"]
    np.testing.assert_array_equal(run(module, X + 1), (X + 1) ** 2 + X**2)


def test_inference_uses_the_moving_statistics(run):
    @R.function
    def main(x: R.Tensor((2, 4), "float32"), ones: VECTOR, zeros: VECTOR):
        return R.nn.batch_norm(x, ones, zeros, zeros, ones, axis=1, epsilon=0.0)[0]

    module, x = relax.transform.DecomposeOpsForInference()(tvm.IRModule({"main": main})), np.stack([X, X + 4])
    np.testing.assert_allclose(run(module, x, np.ones_like(X), np.zeros_like(X)), x)


def test_registered_functions_are_called_and_their_exceptions_pass(run):
    @R.function(pure=False)
    def main(x: VECTOR):
        y = R.call_dps_packed("test.fill", (x,), out_sinfo=VECTOR)
        return R.call_packed("test.last", y, sinfo_args=VECTOR)

    def failing(y):
        raise fault

    module, fault = tvm.IRModule({"main": main}), LookupError("from Python")
    tvm.register_func("test.fill", lambda x, out: out.copyfrom(x.numpy() + 1), override=True)
    tvm.register_func("test.last", failing, override=True)
    with pytest.raises(LookupError) as caught:
        run(module, X)
    assert caught.value is fault
    tvm.register_func("test.last", lambda y: tvm.nd.array(y.numpy() * 2), override=True)
    np.testing.assert_array_equal(run(module, X), (X + 1) * 2)


def test_a_python_function_as_an_argument_gets_tvms_arrays():
    @R.function(pure=False)
    def main(f: R.Callable([VECTOR], VECTOR), x: VECTOR):
        return f(x)

    vm = relax.VirtualMachine(relax.build(tvm.IRModule({"main": main}), "llvm"), tvm.cpu())
    doubled = vm["main"](lambda x: tvm.nd.array(x.numpy() * 2), tvm.nd.array(X))
    np.testing.assert_array_equal(doubled.numpy(), X * 2)


def test_a_write_that_the_program_would_not_see_is_refused(run):
    @R.function(pure=False)
    def main(x: VECTOR):
        R.call_packed("test.clear", x, sinfo_args=R.Tuple())
        return x

    tvm.register_func("test.clear", lambda x: x.__setitem__(slice(None), 0), override=True)
    with pytest.raises(tvm.TVMError, match="writes to an argument"):
        run(tvm.IRModule({"main": main}), X)
    np.testing.assert_array_equal(run(tvm.IRModule({"main": main}), np.zeros_like(X)), 0)


def test_the_ways_to_call_the_virtual_machine():
    module, x = scaled(4, 2), tvm.nd.array(X)
    vm = relax.VirtualMachine(relax.build(relax.get_pipeline()(module), "llvm"), tvm.cpu())
    vm.set_input("main", x=x)
    vm.invoke_stateful("main")
    vm.save_function("main", "saved", x)
    for result in (vm["main"](x), vm.get_outputs("main"), vm["saved"]()):
        np.testing.assert_array_equal(result.numpy(), X * 2 + 1)
    assert len(vm.time_evaluator("saved", tvm.cpu(), number=1, repeat=2)().results) == 2
    tvm.build(module["scale"], target="llvm")(x, out := tvm.nd.empty((4,)))
    np.testing.assert_array_equal(out.numpy(), X * 2)


def test_an_exported_executable_loads_again(tmp_path):
    relax.build(scaled(4, 2), "llvm").export_library(tmp_path / "model.so")
    vm = relax.VirtualMachine(tvm.runtime.load_module(tmp_path / "model.so"), tvm.cpu())
    np.testing.assert_array_equal(vm["main"](X).numpy(), X * 2 + 1)


def test_a_failed_assertion_is_an_assertion_error():
    @R.function(pure=False)
    def main(x: R.Tensor(("n",), "float32")):
        n = T.int64()
        R.assert_op(R.prim_value(n > 1), format="too short")
        return R.shape([n])

    vm = relax.VirtualMachine(relax.build(main), tvm.cpu())
    assert vm["main"](X) == [4]
    with pytest.raises(AssertionError, match="too short"):
        vm["main"](X[:1])


def test_a_dataflow_block_pass_replaces_bindings(run):
    @relax.transform.dataflowblock_pass(opt_level=0)
    def subtracting(block, module, context):
        first, second = block.bindings
        return relax.DataflowBlock([relax.VarBinding(first.var, relax.op.subtract(*first.value.args)), second])

    np.testing.assert_array_equal(run(subtracting(Layer), X, -X), np.maximum(2 * X, 0))


def test_copies_go_and_their_originals_outlive_the_block(run):
    @R.function
    def main(x: VECTOR):
        with R.dataflow():
            y = x + x
            pair = (y, x)
            z = pair[0]
            R.output(z)
        return z

    steps = tvm.transform.Sequential([relax.transform.CanonicalizeBindings(), relax.transform.DeadCodeElimination()])
    module = steps(tvm.IRModule({"main": main}))
    assert len(module["main"].body.blocks[0].bindings) == 1
    assert relax.analysis.well_formed(module)
    np.testing.assert_array_equal(run(module, X), 2 * X)


def test_the_pattern_registered_last_comes_first():
    relax.backend.pattern_registry.register_patterns([("ordered.a", wildcard()), ("ordered.b", wildcard())])
    assert [each.name for each in relax.backend.get_patterns_with_prefix("ordered.")] == ["ordered.b", "ordered.a"]
