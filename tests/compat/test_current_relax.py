"""Relax as TVM 0.27 has it: its errors, its view of types, macros, builtins, analyses and `tvm_ffi`."""

import pickle
import subprocess
import sys

import batonvm
import batonvm.compat as tvm
import numpy as np
import pytest
from batonvm.compat import relax, tirx
from batonvm.compat.relax import analysis
from batonvm.compat.script import ir as I
from batonvm.compat.script import relax as R
from batonvm.compat.script import tirx as T

X = np.array([1, 2, 3], "float32")
VECTOR = R.Tensor((3,), "float32")
equal = tvm.ir.structural_equal


@pytest.fixture(params=["debug", "bytecode", "vm"])
def main_of(request):
    def entry(module):
        module = tvm.IRModule({"main": module}) if isinstance(module, relax.Function) else module
        return batonvm.create_executor(module, request.param)["main"]

    return entry


def tensor(*shape, dtype="float32"):
    return relax.Var(name="x", ty=R.Tensor(shape, dtype))


def type_of(call):
    return relax.BlockBuilder().normalize(call).ty


def kinds_of(error):
    return [kind for kind in (TypeError, ValueError) if isinstance(error, kind)]


# Errors

N = tirx.Var("n", ty="int64")
FAULTS = {
    "dtypes": (TypeError, lambda: type_of(tensor(2) + tensor(2, dtype="int8"))),
    "dtype": (TypeError, lambda: type_of(R.exp(tensor(2, dtype="int8")))),
    "kind": (TypeError, lambda: type_of(R.exp(relax.ShapeExpr([2])))),
    "arity": (TypeError, lambda: R.exp(tensor(2), tensor(2))),
    "shapes": (ValueError, lambda: type_of(tensor(2) + tensor(3))),
    "axis": (ValueError, lambda: type_of(R.sum(tensor(2), axis=1))),
    "symbols": (ValueError, lambda: type_of(R.matmul(tensor(2, N), tensor(N + 1, 2)))),
    "choice": (ValueError, lambda: R.take(tensor(2), tensor(1, dtype="int64"), mode="nearest")),
    "attribute": (ValueError, lambda: R.nn.max_pool2d(tensor(1, 1, 4, 4), strides=(1, 2, 3))),
    "ndim": (ValueError, lambda: R.Tensor((2,), ndim=3)),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_refusal_is_of_one_kind_and_has_its_line(name):
    kind, attempt = FAULTS[name]
    with pytest.raises(batonvm.CompileError) as caught:
        attempt()
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert isinstance(error, batonvm.CompileError) and isinstance(error, tvm.error.InternalError)
        assert (kinds_of(error), error.line) == ([kind], attempt.__code__.co_firstlineno)


def test_operands_are_not_checked_until_a_call_is_normalised():
    assert R.nn.max_pool2d(tensor(4), strides=(2, 2)).op.name == "relax.nn.max_pool2d"


def test_a_failed_call_is_of_one_kind(main_of):
    @R.function
    def main(x: VECTOR, y: R.Any):
        return R.match_cast(y, R.Tensor(ndim=1, dtype="float32"))

    call = main_of(main)
    calls = [(TypeError, (X,)), (TypeError, ("text", X)), (ValueError, (X[:2], X))]
    for kind, args in [*calls, (TypeError, (X, (X,))), (ValueError, (X, X[None]))]:
        with pytest.raises(batonvm.ExecutionError) as caught:
            call(*args)
        assert kinds_of(caught.value) == [kind]


def test_an_unchecked_script_is_refused_when_it_is_used():
    @I.ir_module(check_well_formed=False, s_tir=True)
    class Module:
        @R.function
        def main(x: VECTOR):
            y: R.Tensor((4,), "float32") = R.exp(x)
            return y

    assert analysis.check_well_formed(Module, check_ty=False)
    assert not analysis.check_well_formed(Module) and not analysis.well_formed(Module)
    with pytest.raises(batonvm.CompileError, match="the value of `y` must be"):
        analysis.well_formed(Module)
    with pytest.raises(batonvm.CompileError, match="the value of `y` must be"):
        tvm.compile(Module)


# Types


def test_types_compare_as_they_are_viewed():
    kept = type_of(R.sum(relax.Var("x", R.Tensor("float32", ndim=2)), axis=1, keepdims=True))
    assert kept.shape is None and kept == R.Tensor("float32", ndim=2) and kept == R.Tensor((-1, 1), "float32")
    assert tvm.ir.structural_hash(kept) == tvm.ir.structural_hash(R.Tensor("float32", ndim=2))
    for other in (
        R.Tensor("float32", ndim=3),
        R.Tensor(ndim=2),
        R.Tensor((-1, 2), "float32"),
        R.Tensor((2, 1), "float32"),
    ):
        assert not equal(kept, other)
    assert not equal(VECTOR, R.Tensor("float32", ndim=1))
    assert not equal(tvm.relay.TensorType((tvm.relay.Any(), 1)), tvm.relay.TensorType((tvm.relay.Any(),) * 2))
    assert equal(R.Prim("int64", 2), tvm.ir.PrimType("int64")) and not equal(R.Prim("int64", 2), R.Prim("int64", 3))


def test_a_shape_may_be_a_variable():
    shape, other = (relax.Var("s", R.Shape(ndim=2)) for _ in range(2))
    assert equal(type_of(R.ones(shape, "float32")), relax.TensorType(shape))
    assert equal(relax.TensorType(shape), relax.TensorType(shape))
    assert not equal(relax.TensorType(shape), relax.TensorType(other))


def test_a_type_may_be_missing():
    x = relax.Var("x")
    assert isinstance(x.ty, tvm.ir.Type) and x.ty.is_missing() and R.exp(x).ty.is_missing() and not VECTOR.is_missing()
    assert isinstance(tvm.ir.TupleType([VECTOR]), relax.TupleType)
    assert isinstance(tvm.ir.TupleType([tvm.relay.TensorType(())]), tvm.relay.TupleType)


def test_a_variable_may_be_a_size(main_of):
    n = relax.Var("n", tvm.ir.PrimType("int64"))
    x = relax.Var("x", R.Tensor([n], "float32"))
    main = main_of(relax.Function([n, x], x + x))
    assert main(3, X).tolist() == [2, 4, 6]
    with pytest.raises(batonvm.ExecutionError, match="must be n = 2"):
        main(2, X)


def test_binding_sharpens_types():
    @R.function
    def main(x: R.Tensor):
        y = R.exp(x)
        return y

    assert main.bind_params({"x": X}).ret_ty == VECTOR


def test_analyses_of_types():
    sized, ranked = R.Tensor((N + 1, 2), "int32"), R.Tensor("int32", ndim=2)
    bases = (R.Shape(), ranked, sized, ranked)
    derived = (sized, R.Tensor("int32"), ranked, sized)
    assert list(map(analysis.type_base_check, bases, derived)) == list(analysis.BaseCheckResult)
    assert analysis.get_static_type(sized) == analysis.erase_to_well_defined(sized) == ranked
    assert analysis.erase_to_well_defined(sized, {N: 4}) == R.Tensor((5, 2), "int32")
    assert equal(analysis.tir_vars_in_type(sized), [N]) and not analysis.definable_tir_vars_in_type(sized)
    assert equal(analysis.collect_non_negative_expressions(sized), [N + 1])


# Scripts


def test_macros(main_of):
    step = 1.0

    @R.macro
    def early(x, times=2):
        y = x + R.const(step * times)
        return y

    @R.macro(hygienic=False)
    def late(x):
        return x + y + R.const(step)  # noqa: F821 (it is the caller's)

    step = np.float32(100)

    @R.function
    def main(y: VECTOR):
        with R.dataflow():
            scale = I.meta_var(R.const(step.item()))
            z = early(early(y), times=10)
            return R.to_vdevice(late(z) + scale, "llvm")

    assert main_of(main)(X).tolist() == (2 * X + 212).tolist()


MACROS = """
@R.macro
def twice(x):
    y = x + x
    return y

@R.macro
def forever(x):
    return forever(x)

@R.function
def main(x: R.Tensor((3,), "float32")):
    z = twice(x)
    return {}
"""


def test_macros_in_a_file():
    assert batonvm.compile(batonvm.parse(MACROS.format("twice(z)")))["main"](X).tolist() == [4, 8, 12]
    for result, message, line in [
        ("y", "`y` is not defined", 14),
        ("twice()", "missing", 14),
        ("forever(x)", "nest", 9),
    ]:
        with pytest.raises(batonvm.CompileError, match=message) as caught:
            batonvm.parse(MACROS.format(result))
        assert caught.value.line == line


def test_only_the_cpu_holds_a_tensor():
    gpu = tvm.ir.VDevice("cuda")
    for attempt in (lambda: R.Tensor((1,), "int8", gpu), lambda: R.to_vdevice(tensor(1), gpu)):
        with pytest.raises(batonvm.CompileError, match="runs on the CPU"):
            attempt()


def test_calls_of_the_run_time(main_of):
    def add_in_place(a, b):
        return a.copyfrom(a.numpy() + b.numpy())

    tvm.register_global_func("tests.add_in_place", add_in_place, override=True)

    @R.function
    def main(x: VECTOR, draws: R.Tensor((2, 1), "float32")):
        zeros = R.builtin.alloc_tensor(R.shape([3]), "float32", 0)
        y = R.call_inplace_packed("tests.add_in_place", zeros, x, inplace_indices=0, ty_args=VECTOR)
        rows = R.stack((y, y)) / R.const(6.0)
        tokens = R.call_pure_packed("vm.builtin.multinomial_from_uniform", rows, draws, ty_args=R.Tensor)
        return tokens, R.call_pure_packed("vm.builtin.shape_of", rows, ty_args=R.Shape)

    tokens, shape = main_of(main)(X, np.array([[0.3], [1.5]], "float32"))
    assert (tokens.tolist(), tuple(shape)) == ([[1], [2]], (2, 3))


def test_sampling():
    def builtin(name, *args):
        return tvm.get_global_func(f"vm.builtin.{name}")(*args)

    chances, ids = np.array([[0.2, 0.5, 0.3]], "float32"), np.array([0, 2], "int32")
    assert [builtin("sample_top_p_from_prob", chances, 0.7, draw) for draw in (0.6, 0.65, 0.99)] == [1, 2, 2]
    assert [builtin("sample_top_p_from_logits", np.log(chances), heat, 1.0, 0.9) for heat in (0.0, 1.0)] == [1, 0]
    logits = tvm.runtime.tensor(np.array([-1, 5, 4], "float32"))
    builtin("apply_repetition_penalty", logits, ids, 2.0)
    builtin("apply_presence_and_frequency_penalty", logits, ids, np.array([1, 3], "int32"), 1.0, 0.5)
    assert logits.numpy().tolist() == [-3.5, 5, -0.5]
    with pytest.raises(ValueError, match="not among the 3"):
        builtin("apply_repetition_penalty", logits, ids + 1, 2.0)
    with pytest.raises(batonvm.ExecutionError, match="no token has a probability"):
        builtin("sample_top_p_from_prob", chances * np.nan, 0.5, 0.5)


# Analyses and edits of functions


@I.ir_module
class Model:
    @R.function(private=True)
    def square(x: R.Tensor(("n",), "float32")):
        return x * x

    @R.function
    def forever(x: VECTOR) -> VECTOR:
        return Model.forever(x)

    @R.function
    def main(x: VECTOR, w: R.Tensor(("m",), "float32")):
        R.func_attr({"num_input": 1})
        m = T.int64()
        with R.dataflow():
            squares = Model.square(w)
            ones = R.ones((m,), "float32")  # noqa: F841
            y = x + squares
            R.output(y)
        return y


def test_analyses_of_functions():
    main = Model["main"]
    assert [var.name for var in analysis.computable_at_compile_time(main)] == ["w", "squares", "ones"]
    assert [[var.name_hint for var in group] for group in analysis.detect_recursion(Model)] == [["forever"]]
    assert [len(block.bindings) for block in analysis.remove_all_unused(main.body).blocks] == [2]
    assert {var.name for var in analysis.used_vars(analysis.name_to_binding(main)["y"][0].value)} == {"x", "squares"}
    assert not analysis.free_symbolic_vars(main)


def test_edits_of_a_function(main_of):
    main = Model["main"]
    assert main_of(main.inline_functions({"square": Model["square"]}))(X, X).tolist() == [2, 6, 12]
    with pytest.raises(batonvm.CompileError, match="calls itself"):
        Model["forever"].inline_functions({"forever": Model["forever"]})
    squares, ones, _ = [binding.var for binding in main.body.blocks[0].bindings]
    edit = relax.DataflowBlockRewrite(main.body.blocks[0], main)
    with pytest.raises(batonvm.CompileError, match="is used"):
        edit.remove_unused(squares)
    edit.replace_all_uses(squares, ones)
    edit.remove_unused(squares)
    assert main_of(edit.mutated_root_fn())(X, X).tolist() == [2, 3, 4]


def test_the_gradient_of_one_operator(main_of):
    x, flags, seed, builder = tensor(3), tensor(3, dtype="bool"), tensor(3), relax.BlockBuilder()
    with builder.function("main", [x, flags, seed]):
        gradients = []
        for call in (x * x, R.where(flags, x, seed)):
            gradients += call.op.get_attr("FPrimalGradient")(builder.emit(call), call, seed, builder)
        builder.emit_func_output(gradients)
    assert gradients[2].op.name == "relax.grad.no_grad"
    found = main_of(builder.get())(X, X > 1, 10 * X)
    assert [found[at].tolist() for at in (0, 1, 3, 4)] == [[10, 40, 90], [10, 40, 90], [0, 20, 30], [10, 0, 0]]


# tvm_ffi


def test_the_command_serves_tvm_ffi():
    code = """import tvm_ffi, tvm, tvm_ffi.container
assert tvm_ffi.structural_equal(tvm.relax.AnyType(), tvm.relax.AnyType()) and tvm_ffi.container.Shape([1]) == [1]
assert tvm_ffi.get_global_func("test.vm.add_scalar")(1, 2) == 3 and isinstance((), tvm_ffi.Array)"""
    subprocess.run([sys.executable, "-m", "batonvm", "python", "-c", code], check=True)


def test_the_containers_of_the_real_tvm_ffi():
    ffi = pytest.importorskip("tvm_ffi")

    @R.function
    def main(pair: R.Tuple(VECTOR, R.Any)):
        return pair

    machine = relax.VirtualMachine(tvm.compile(tvm.IRModule({"main": main})), tvm.cpu())
    x, shape = machine["main"](ffi.Array([ffi.from_dlpack(X), ffi.Shape([2, 3])]))
    assert x.numpy().tolist() == [1, 2, 3] and isinstance(shape, tvm.runtime.ShapeTuple) and shape == (2, 3)
    assert R.Tensor(ffi.Array([3]), ffi.dtype("float32")) == R.Tensor(ffi.Shape([3]), "float32") == VECTOR
    assert tvm.runtime.tensor(ffi.from_dlpack(X)).numpy().tolist() == [1, 2, 3]
    assert main.with_attrs(ffi.Map({"sizes": [1, 2]})).attrs["sizes"] == [1, 2]
