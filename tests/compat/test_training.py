"""TVM's passes for gradients, and `relax.training`."""

import batonvm
import batonvm.compat as tvm
import numpy as np
import pytest
from batonvm.compat import relax, relay
from batonvm.compat.relax.training import AppendLoss, SetupTrainer, Trainer, loss, optimizer
from batonvm.compat.script import relax as R
from support import floats

MODELS = """
@I.ir_module
class Module:
    I.module_attrs({"param_num": 2, "state_num": 1})

    @R.function
    def backbone(x: R.Tensor(("n", 2), "float32"), w: R.Tensor((2, 2), "float32"), b: R.Tensor((2,), "float32"),
                 calls: R.Tensor((), "float32")):
        with R.dataflow():
            y = R.matmul(x, w) + b
            more = calls + R.const(1, "float32")
            R.output(y, more)
        return (y, more)

    @R.function
    def main(x: R.Tensor(("n",), "float32"), pair: R.Tuple(R.Tensor((), "float32"), R.Tensor((2,), "float32"))):
        with R.dataflow():
            squares = x * x
            both = (squares, R.grad.no_grad(x))
            total = R.sum(R.concat(both) * R.grad.start_checkpoint(pair[0]))
            R.output(total, squares)
        return (squares, total)

    @R.function
    def calling(x: R.Tensor((2,), "float32"), pair: R.Tuple(R.Tensor((), "float32"), R.Tensor((2,), "float32"))):
        both = Module.main(x, pair)
        return both[1]
"""
X, PAIR = floats(1, 2), (np.float32(3), floats(5, 5))


@pytest.fixture(scope="module")
def models():
    return tvm.script.from_source(MODELS)


def listed(value):
    return [listed(each) for each in value] if isinstance(value, tuple) else value.tolist()


def run(module, name, *args, kind="debug"):
    return listed(batonvm.create_executor(module, kind)[name](*args))


@pytest.mark.parametrize("mode", ["first_order", "higher_order"])
def test_a_relay_gradient_is_seeded_with_ones_and_runs_without_its_module(mode):
    x, y = relay.var("x", shape=(2,)), relay.var("y", shape=())
    backward = relay.testing.run_infer_type(relay.transform.gradient(relay.Function([x, y], x * x * y), mode=mode))
    result, gradients = relay.create_executor().evaluate(backward)(X, np.float32(3))
    assert [each.numpy().tolist() for each in (result, *gradients)] == [[3, 12], [6, 12], 5]


def test_relay_gradients_go_through_recursion_and_share_a_module(executor):
    module = tvm.relay.parse("""#[version = "0.0.5"]
        def @power(%x: float32, %n: int32) -> float32 { if (%n == 0) { 1f } else { %x * @power(%x, %n - 1) } }
        def @cube(%x: float32) { @power(%x, 3) }""")
    module["first"] = relay.transform.gradient(module["cube"], module)
    x = relay.var("x", shape=())
    slope = relay.Function([x], relay.TupleGetItem(relay.TupleGetItem(module.get_global_var("first")(x), 1), 0))
    module["second"] = relay.transform.gradient(slope, module)
    assert run(module, "second", np.float32(2), kind=executor) == [12, [12]]


@pytest.mark.parametrize(("mode", "slope"), [("first_order", 3), ("higher_order", 2)])
def test_the_modes_seed_a_tuple_as_in_tvm_and_an_integer_gets_zero(mode, slope):
    x, n = relay.var("x", shape=()), relay.var("n", shape=(), dtype="int32")
    backward = relay.transform.gradient(relay.Function([x, n], relay.Tuple([x + x, x])), mode=mode)
    assert run(tvm.IRModule({"backward": backward}), "backward", np.float32(1), 7)[1] == [slope, 0]


def test_an_adjoint_lets_a_gradient_through_relu_at_zero():
    x = relax.Var("x", R.Tensor((), "float32"))
    module = relax.transform.Gradient("main")(tvm.IRModule({"main": relax.Function([x], R.nn.relu(x))}))
    assert run(module, "main_adjoint", np.float32(0)) == [0, [1]]


def test_check_numerical_grads_takes_lists_and_dicts():
    tvm.testing.check_numerical_grads(lambda x: np.sum(x * x), [X], [2 * X])
    with pytest.raises(AssertionError, match="input x"):
        tvm.testing.check_numerical_grads(lambda x: np.sum(x * x), {"x": X}, {"x": X})


def test_check_grad_notices_a_gradient_that_is_cut():
    x = relay.var("x", shape=(1, 1, 3, 3), dtype="float64")
    relay.testing.check_grad(relay.Function([x], relay.nn.avg_pool2d(x * x, (2, 2))), scale=1)
    with pytest.raises(AssertionError):
        relay.testing.check_grad(relay.Function([x], relay.Call(relay.op.get("stop_gradient"), [x])))


def test_an_adjoint_is_one_dataflow_block_that_prints_and_runs(models, executor):
    after = relax.transform.Gradient("main", target_index=1)(models)
    assert len(after["main_adjoint"].body.blocks) == 1
    assert after["main_adjoint"].ret_struct_info.fields[1].fields[0].shape[0].name == "n"
    again = batonvm.parse(after.astext())
    assert run(again, "main_adjoint", X, PAIR, kind=executor) == [[[1, 4], 24], [[6, 12], [8, [0, 0]]]]


def test_gradients_come_in_the_order_asked_for_and_may_be_of_inner_variables(models):
    main = models["main"]
    after = relax.transform.Gradient("main", [main.body.blocks[0].bindings[0].var, main.params[0]], 1)(models)
    assert run(after, "main_adjoint", X, PAIR)[1] == [[3, 3], [6, 12]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["main"], "must be a scalar float"),
        (["main", None, 2], "`target_index` is 2"),
        (["main", relax.Var("z", R.Tensor((), "float32")), 1], "`z` is not a variable"),
        (["calling"], "passes only through operators"),
        (["absent"], "not a Relax function"),
    ],
)
def test_what_has_no_adjoint_is_refused(models, arguments, message):
    with pytest.raises(tvm.TVMError, match=message):
        relax.transform.Gradient(*arguments)(models)


@pytest.mark.parametrize(
    ("made", "targets", "expected"),
    [
        (loss.L1Loss("sum"), floats([1, 4]), 3),
        (loss.MSELoss(), floats([1, 4]), 4.5),
        (loss.CrossEntropyLoss(), np.array([1]), np.log(2)),
        (loss.CategoricalCrossEntropyLoss("sum"), np.array([[0, 1]]), np.log(2)),
        (loss.CategoricalCrossEntropyLoss("sum", ignore_index=1), np.array([[0, 1]]), 0),
    ],
)
def test_a_loss_is_appended_before_the_other_outputs(models, made, targets, expected):
    function = made(R.Tensor((1, 2), "float32"), R.Tensor(targets.shape, targets.dtype.name))
    args = floats([0, 0]), np.eye(2, dtype="float32"), floats(1, 1), np.float32(0), targets
    assert run(AppendLoss("backbone", function)(models), "backbone_loss", *args) == pytest.approx([expected, 1])


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        (optimizer.SGD(0.5, weight_decay=1), -1.25),
        (optimizer.MomentumSGD(0.5, momentum=0.5, dampening=0.5), -0.25),
        (optimizer.MomentumSGD(0.5, momentum=0.5, nesterov=True), -2.25),
        (optimizer.Adam(0.5), 0),
    ],
)
def test_two_steps_of_an_optimiser(made, expected):
    step = tvm.IRModule({"step": made.init(relax.Var("w", R.Tensor((), "float64"))).get_function()})
    params, state = [1.0], [each.numpy() for each in made.state]
    for _ in range(2):
        params, state = run(step, "step", tuple(params), (2.0,), tuple(state))
    assert (params, state[0]) == (pytest.approx([expected], abs=1e-6), 2)


def test_a_trainer_fits_a_line_and_keeps_its_states(models):
    types = [R.Tensor((4, 2), "float32")] * 2
    module = SetupTrainer(loss.MSELoss(), optimizer.MomentumSGD(0.3, 0.5), types)(models)
    trainer = Trainer(module, relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu()), tvm.cpu(), False)
    x = floats([0, 0], [0, 1], [1, 0], [1, 1])
    with pytest.raises(RuntimeError, match="`w` has no value"):
        trainer.predict(x)
    trainer.xaiver_uniform_init_params()
    trainer.load_states({"calls": np.float32(0)})
    for _ in range(200):
        trainer.update(x, 2 * x + 1)
    np.testing.assert_allclose(trainer.predict(x).numpy(), 2 * x + 1, atol=1e-3)
    assert trainer.export_states()["calls"].numpy() == 200
