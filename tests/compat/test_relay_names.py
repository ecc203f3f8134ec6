"""Building, inspecting and running Relay through TVM's names."""

import sys

import batonvm
import batonvm.compat as tvm
import numpy as np
import pytest
from batonvm.compat import relay
from batonvm.compat.contrib import graph_executor, graph_runtime
from batonvm.compat.relay.loops import while_loop
from batonvm.compat.runtime.vm import VirtualMachine
from support import floats

KINDS = ["debug", "vm", "graph"]


def line():
    return sys._getframe(1).f_lineno


def with_box():
    mod, box, item = tvm.IRModule(), relay.GlobalTypeVar("Box"), relay.TypeVar("A")
    full, empty = relay.Constructor("Full", [item], box), relay.Constructor("Empty", [], box)
    mod[box] = relay.TypeData(box, [item], [full, empty])
    return mod, box, full, empty


@pytest.mark.parametrize("kind", ["debug", "vm"])
def test_a_data_value_goes_out_and_comes_back(kind):
    mod, box, full, empty = with_box()
    given, x = relay.Var("given", box(relay.scalar_type("int32"))), relay.Var("x")
    clauses = [
        relay.Clause(relay.PatternConstructor(full, [relay.PatternVar(x)]), full(x + x)),
        relay.Clause(relay.PatternWildcard(), empty()),
    ]
    mod["main"] = relay.Function([given], relay.Match(given, clauses))
    main = relay.create_executor(kind, mod).evaluate()
    result = main(main(full(relay.const(3))))
    assert (result.tag, getattr(result, "fields", result)[0].numpy()) == (full.tag, 12)
    assert main(empty()).tag == empty.tag != full.tag
    assert batonvm.compare(mod) and batonvm.parse(mod.astext()) == batonvm.parse(str(mod))


@pytest.mark.parametrize("kind", KINDS)
def test_scopes_loops_and_references(kind):
    i, total = relay.var("i", "int32"), relay.var("total", "int32")
    loop = while_loop(lambda i, _: i < relay.const(5), [i, total], lambda i, total: [i + relay.const(1), total + i])
    scopes = relay.ScopeBuilder()
    cell = scopes.let("cell", relay.RefCreate(relay.TupleGetItem(loop(i, relay.const(0)), 1)))
    with scopes.if_scope(relay.equal(i, relay.const(0))):
        scopes.let("_", relay.RefWrite(cell, -relay.RefRead(cell)))
        scopes.ret(relay.RefRead(cell))
    with scopes.else_scope():
        scopes.ret(relay.RefRead(cell))
    main = relay.create_executor(kind).evaluate(relay.Function([i], scopes.get()))
    assert (main(0).numpy(), main(i=3).asnumpy()) == (-10, 7)


def test_the_prelude_and_a_long_list():
    prelude = relay.Prelude()
    _, cons, nil = prelude.mod.get_type("List")
    items, x = nil(), relay.Var("x")
    for _ in range(3000):
        items = cons(relay.const(2), items)
    executor = relay.create_executor(mod=prelude.mod)
    squares = executor.evaluate(prelude.map(relay.Function([x], x * x), items))
    assert executor.evaluate(prelude.sum)(squares).numpy() == 12_000


def test_inferred_types_keep_the_graph():
    x, w = relay.var("x", shape=(relay.Any(), 3)), relay.var("w")
    shared = relay.nn.dense(x, w, units=4)
    with pytest.raises(ValueError, match="InferType"):
        _ = shared.checked_type
    main = relay.transform.InferType()(tvm.IRModule.from_expr(shared + shared))["main"]
    assert main.params[1].checked_type == relay.TensorType((4, 3))
    assert main.body.args[0].same_as(main.body.args[1])
    assert (main.body.op.name, main.body.args[0].attrs.units, main.body.checked_type.shape[1]) == ("add", 4, 4)
    assert isinstance(main.body.checked_type.shape[0], tvm.tir.Any)


def test_inferring_keeps_the_order_of_effects():
    cell, unit = relay.Var("cell"), relay.Var("unit")
    later = relay.Let(unit, relay.RefWrite(cell, relay.const(10)), relay.RefRead(cell))
    body = relay.Let(cell, relay.RefCreate(relay.const(1)), relay.RefRead(cell) - later)
    assert relay.create_executor().evaluate(relay.testing.run_infer_type(body)).numpy() == -9


def test_analysis():
    mod, _, full, empty = with_box()
    a, b = relay.Var("a"), relay.Var("b")
    let = relay.Let(a, b, a)
    assert (relay.analysis.free_vars(let), relay.analysis.bound_vars(let)) == ([b], [a])
    assert relay.analysis.well_formed(let)
    assert not relay.analysis.well_formed(relay.Tuple([let, a]))
    assert not relay.analysis.well_formed(relay.Let(a, let, b))
    nested = relay.PatternConstructor(full, [relay.PatternConstructor(empty)])
    missed = relay.analysis.unmatched_cases(relay.Match(a, [relay.Clause(nested, a)]), mod)
    assert [(case.constructor, [inner.constructor for inner in case.patterns]) for case in missed] == [
        (full, [full]),
        (empty, []),
    ]


def test_a_users_pass_in_a_sequence():
    class AddToMultiply(relay.ExprMutator):
        def visit_call(self, call):
            call = super().visit_call(call)
            return relay.multiply(*call.args) if call.op == tvm.ir.Op.get("add") else call

    @relay.transform.function_pass(opt_level=3)
    def rewrite(function, mod, ctx):
        return AddToMultiply().visit(function)

    x = relay.var("x", "int32")
    mod = tvm.IRModule.from_expr(x - (relay.const(3) + relay.const(4)))
    passes = tvm.transform.Sequential([rewrite, relay.transform.FoldConstant()])
    for options, expected in [
        ({}, 7),
        ({"opt_level": 3}, 12),
        ({"required_pass": ["rewrite"]}, 12),
        ({"opt_level": 3, "disabled_pass": ["rewrite"]}, 7),
    ]:
        with tvm.transform.PassContext(config={"any": 1}, **options):
            assert passes(mod)["main"].body.args[1].data.numpy() == expected
    assert isinstance(mod["main"].body.args[1], relay.Call)


def test_the_first_difference_has_its_place():
    x, y = relay.var("x", shape=(2,)), relay.var("y", shape=(2,))
    left = relay.Function([x], relay.exp(x) + x)
    right, place = relay.Function([y], relay.tanh(y) + y), line()
    tvm.ir.assert_structural_equal(left, relay.Function([y], relay.exp(y) + y))
    with pytest.raises(ValueError, match=rf"has exp\(\).*has tanh\(\) at .*test_relay_names.py:{place}:"):
        tvm.ir.assert_structural_equal(left, right)
    assert tvm.ir.structural_equal(x + x, y + y, map_free_vars=True) and not tvm.ir.structural_equal(x + x, y + y)


def test_an_error_points_at_the_script():
    x = relay.var("x", shape=(2,), dtype="int32")
    misfit, first = x + relay.var("y", shape=(3,), dtype="int32"), line()
    quotient, second = x / x, line()
    with pytest.raises(tvm.TVMError) as refused:
        relay.transform.InferType()(tvm.IRModule.from_expr(misfit))
    with pytest.raises(tvm.TVMError, match="by zero") as failed:
        relay.create_executor("vm").evaluate(relay.Function([x], quotient))(np.zeros(2, "int32"))
    assert (refused.value.line, failed.value.line) == (first, second)
    assert "add(%x, %y)" in str(misfit)


def test_the_graph_executor_old_and_new():
    x, w = relay.var("x", shape=(2,)), relay.var("w", shape=(2,))
    function = relay.Function([x, w], relay.Tuple([x * w, relay.Tuple([x - w])]))
    with relay.build_config(opt_level=3):
        graph, lib, params = relay.build(function, tvm.target.create("llvm -mcpu=haswell"), params={"w": floats(2, 3)})
    bound = graph_runtime.create(graph, lib, ctx=tvm.context("llvm", 0))
    bound.set_input(**params)
    free = graph_executor.GraphModule(relay.build(function, "llvm")["default"](tvm.cpu()))
    free.load_params(relay.save_param_dict({"w": tvm.nd.array(floats(2, 3))}))
    for runner in (bound, free):
        runner.set_input("x", np.array([1.0, 2.0]))
        runner.run()
        assert runner.get_num_outputs() == 2
        assert (runner.get_output(0).numpy().tolist(), runner.get_output(1, tvm.nd.empty((2,))).numpy().tolist()) == (
            [2, 6],
            [-1, -1],
        )
    assert len(free.module.time_evaluator("run", tvm.cpu(), number=2, repeat=3)().results) == 3


def test_the_virtual_machine():
    x, y = relay.var("x", "int32"), relay.var("y", "int32")
    vm = VirtualMachine(relay.vm.compile(tvm.IRModule.from_expr(relay.Tuple([x - y, x])), "llvm"), tvm.cpu())
    assert vm.invoke("main", 5, 2)[0].numpy() == vm.run(2, x=5)[0].numpy() == 3
    vm.set_input("main", y=1, x=9)
    vm.invoke_stateful("main")
    assert [each.numpy() for each in vm.get_outputs()] == [8, 9]
    assert vm.benchmark(tvm.cpu(), 1, 2, repeat=2).mean > 0


def test_tensors_cross_by_dlpack():
    array = floats(1, 2)
    shared = tvm.nd.from_dlpack(tvm.nd.from_dlpack(array).to_dlpack())
    copy = tvm.runtime.tensor(array)
    np.from_dlpack(shared)
    array[0] = 7
    assert (shared.numpy().tolist(), copy.numpy().tolist(), copy.dtype) == ([7, 2], [1, 2], "float32")


def test_targets_and_devices():
    with tvm.target.Target("llvm -mcpu=skylake", host="llvm") as target:
        assert (tvm.target.Target.current(), target.kind.name, target.mcpu) == (target, "llvm", "skylake")
    assert not tvm.cuda().exist
    for use in (
        lambda: tvm.target.Target("cuda"),
        lambda: tvm.nd.array([1], tvm.cuda()),
        lambda: relay.build(relay.const(1), "cuda"),
    ):
        with pytest.raises(tvm.TVMError, match="`cuda` is not supported"):
            use()
