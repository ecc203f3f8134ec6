"""`save_json`, `structural_hash`, and the analyses that count."""

from pathlib import Path

import batonvm
import batonvm.compat as tvm
import numpy as np
import pytest
from batonvm.compat import relax, relay
from batonvm.compat.script import relax as R

X, W = relay.var("x", shape=(2, 3)), relay.const(np.arange(12, dtype="float32").reshape(4, 3))
LAYER = relay.Function([X], relay.nn.relu(relay.nn.dense(X, W)))


@R.function
def doubled(x: R.Tensor(("n",), "float32")):
    return x + x


@pytest.mark.parametrize(
    "value",
    [
        tvm.IRModule.from_expr(LAYER),
        LAYER,
        X + X,
        X.type_annotation,
        tvm.IRModule({"f": doubled}),
        doubled,
        R.Tensor((2,)),
        [relax.const(1), 2],
    ],
    ids=lambda value: type(value).__name__,
)
def test_json_reads_back(value):
    again = tvm.ir.load_json(tvm.ir.save_json(value))
    assert isinstance(again, type(value)) and tvm.ir.structural_equal(again, value, map_free_vars=True)
    assert tvm.ir.structural_hash(again, True) == tvm.ir.structural_hash(value, True)


def test_saved_json_is_a_program_for_good(executor):
    module = batonvm.load(Path(__file__).with_name("saved_layer.json"))
    assert batonvm.create_executor(module, executor)["main"](np.eye(2, 3, dtype="float32")).tolist() == [
        [0, 3, 6, 9],
        [1, 4, 7, 10],
    ]


def test_damaged_json_and_json_of_no_module_are_refused():
    with pytest.raises(batonvm.CompileError, match="cannot be read"):
        tvm.ir.load_json(tvm.ir.save_json(LAYER)[:-40] + '"}')
    with pytest.raises(batonvm.CompileError, match="other than a module"):
        batonvm.parse(tvm.ir.save_json(X))


def test_a_hash_tells_weights_and_operands_apart():
    y = relay.var("y", shape=(2, 3))
    values = [X - y, y - X, X * relay.const(1.0), X * relay.const(2.0), relay.sum(X, 0), relay.sum(X, 1)]
    assert len(set(map(tvm.ir.structural_hash, values))) == len(values)


def test_a_program_is_counted():
    analysis, module = relay.analysis, tvm.IRModule.from_expr(LAYER)
    assert analysis.list_op_freqs(module) == {"nn.dense": 1, "nn.relu": 1}
    assert (analysis.get_total_mac_number(LAYER), analysis.count_layers(LAYER, ["nn.relu", "nn.dense"])) == (24, 2)
    assert analysis.Feature.fGraph in analysis.detect_feature((y := -X) + y) - analysis.detect_feature(module)
    assert (analysis.CallGraph(module).ref_count("main"), analysis.CallGraph(module).is_recursive("main")) == (0, False)


def test_what_branches_share_gets_a_let():
    shared = -X
    branching = relay.Function([X], relay.If(relay.const(True), shared, shared + X))
    with pytest.raises(batonvm.CompileError, match="two scopes"):
        relay.analysis.check_basic_block_normal_form(branching)
    named = relay.transform.ToBasicBlockNormalForm()(branching)["main"]
    assert relay.analysis.check_basic_block_normal_form(named)
    assert isinstance(relay.transform.ToGraphNormalForm()(named)["main"].body, relay.If)
