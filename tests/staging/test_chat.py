"""`examples/chat.py`, around a decoder of one small layer."""

import importlib

import batonvm
import numpy as np
import pytest
from batonvm.ir.expr import Apply
from batonvm.ir.traversal import nodes_in
from onnx_support import ints, load, model_of, normal
from support import ROOT, after

WORDS, WIDTH = 24, 8
CONFIG = {"num_key_value_heads": 1, "num_attention_heads": 1, "hidden_size": WIDTH, "num_hidden_layers": 1}
STEP = """
    words = Gather(table, ids)
    places = Gather(table, positions)
    x = Add(words, places)
    heads = Unsqueeze(x, one)
    keys = Concat <axis = 2> (past_keys, heads)
    values = Concat <axis = 2> (past_values, heads)
    turned = Transpose <perm = [0, 1, 3, 2]> (keys)
    scores = MatMul(heads, turned)
    weights = Softmax(scores)
    mixed = MatMul(weights, values)
    y = Squeeze(mixed, one)
    logits = MatMul(y, out)
"""


@pytest.fixture(scope="module")
def chat():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples")
        return importlib.import_module("chat")


@pytest.fixture(scope="module")
def generate(chat):
    ids, past = np.zeros((1, 2), "int64"), normal(1, 1, 3, WIDTH)
    inputs = {"ids": ids, "mask": ids, "positions": ids, "past_keys": past, "past_values": past}
    constants = {"table": normal(WORDS, WIDTH), "out": normal(WIDTH, WORDS, seed=1), "one": ints(1)}
    model = model_of(STEP, inputs, constants, symbolic=True, outputs=["logits", "keys", "values"])
    for given in model.graph.input[3:]:
        given.type.tensor_type.shape.dim[-1].dim_value = WIDTH
    return chat.generator(batonvm.compile(load(model))["main"])


def arguments(chat, end, temperature):
    return ints(3, 1, 4), chat.empty_cache(CONFIG), end, 12, temperature, np.random.default_rng(5)


@pytest.mark.parametrize("temperature", [0.0, 2.0])
def test_the_compiled_loop_prints_the_tokens_of_the_plain_one(chat, generate, temperature, capsys):
    assert generate.__wrapped__(*arguments(chat, -1, temperature)) == 12
    tokens = capsys.readouterr().out.split()
    assert len(set(tokens)) > 2
    assert (generate(*arguments(chat, -1, temperature)), capsys.readouterr().out.split()) == (12, tokens)
    assert generate(*arguments(chat, int(tokens[5]), temperature)) == tokens.index(tokens[5])


def test_only_the_last_logits_are_computed(chat, generate):
    module = after("drop_unread_rows", str(generate.lower(*arguments(chat, -1, 1.0))))
    products = [each for each in nodes_in(module.functions["generate"], Apply) if each.operator.has_weight]
    rows = [module.type_of(each.args[0]).shape[:-1] for each in products if WORDS in module.type_of(each.args[1]).shape]
    assert rows and all(set(sizes) <= {1} for sizes in rows)
