"""Write small ONNX models as text, and hold batonvm to ONNX's own evaluator on them."""

import re
import tempfile
import warnings
from pathlib import Path

import batonvm
import numpy as np
import onnx
import pytest
from batonvm import ADT
from batonvm.api import unwrap
from batonvm.frontend.notation import module_text
from batonvm.passes.pipeline import passes_up_to, run_passes
from onnx import helper, numpy_helper, parser
from onnx.reference import ReferenceEvaluator


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def ints(*values):
    return np.array(values, "int64")


def model_of(nodes, inputs, constants=None, opset=21, symbolic=False, outputs=None):
    """`nodes` is ONNX's text, and the last one gives the outputs. With `symbolic`, no size of an input is declared."""
    parsed = parser.parse_graph(f"g () => () {{ {nodes} }}").node
    declared = [_declared(name, value, symbolic) for name, value in inputs.items()]
    results = [onnx.ValueInfoProto(name=name) for name in outputs or parsed[-1].output if name]
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()]
    graph = helper.make_graph(parsed, "g", declared, results, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])


def _declared(name, value, symbolic):
    sample = np.asarray(value[0] if isinstance(value, list) else value)
    code = helper.np_dtype_to_tensor_dtype(sample.dtype)
    if isinstance(value, list):
        return helper.make_tensor_sequence_value_info(name, code, [None] * sample.ndim)
    is_free = symbolic and (sample.dtype != "int64" or sample.ndim > 1)  # the length of a shape decides a rank
    return helper.make_tensor_value_info(name, code, [None] * sample.ndim if is_free else sample.shape)


def load(model, params=None):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(parser.parse_model(model) if isinstance(model, str) else model, path := Path(folder, "model.onnx"))
        return batonvm.load(path, params)


def refusal(model):
    with pytest.raises(batonvm.CompileError) as caught:
        load(model)
    return caught.value


def assert_same(actual, expected, tolerance=1e-4):
    if isinstance(expected, list | tuple):
        actual = as_list(actual) if isinstance(actual, ADT) else actual
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, tolerance)
    else:
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, strict=True)


def as_list(value):
    items = []
    while value.fields:
        first, value = value.fields
        items.append(first)
    return items


def evaluated(model, inputs):
    results = ReferenceEvaluator(model).run(None, inputs)
    return results[0] if len(results) == 1 else results


def assert_runs(model, inputs, expected=None, tolerance=1e-4):
    """On every executor, and on `debug` once more after export. It must print and read back. Gives the module."""
    expected, module = evaluated(model, inputs) if expected is None else expected, load(model)
    for kind in ("debug", "bytecode", "vm"):
        assert_same(batonvm.create_executor(module, kind)["main"](*inputs.values()), expected, tolerance)
    assert batonvm.parse(module.astext()) == module
    if "R.data." not in module.astext().partition("def main")[2].partition("\n")[0]:  # an export's lists are tuples
        with warnings.catch_warnings(action="ignore"):
            exported = batonvm.parse(batonvm.to_relax(module))
        assert_same(batonvm.create_executor(exported, "debug")["main"](*inputs.values()), expected, tolerance)
    return module


def check(nodes, constants=None, *, opset=21, expected=None, tolerance=1e-4, symbolic=True, outputs=None, **inputs):
    """Unless `symbolic` is off, the inputs' sizes are left to the run, and `debug` also has a go with them declared."""
    declared = model_of(nodes, inputs, constants, opset, False, outputs)
    if not symbolic:
        return assert_runs(declared, inputs, expected, tolerance)
    expected = evaluated(declared, inputs) if expected is None else expected
    assert_same(batonvm.create_executor(load(declared), "debug")["main"](*inputs.values()), expected, tolerance)
    return assert_runs(model_of(nodes, inputs, constants, opset, True, outputs), inputs, expected, tolerance)


def check_reading(nodes, constants=None, *, opset=21, expected=None, tolerance=1e-4, outputs=None, **inputs):
    """Only on `debug`, with sizes declared and not: for a variant that needs no kernel of its own."""
    models = [model_of(nodes, inputs, constants, opset, symbolic, outputs) for symbolic in (False, True)]
    expected = evaluated(models[0], inputs) if expected is None else expected
    for model in models:
        assert_same(batonvm.create_executor(load(model), "debug")["main"](*inputs.values()), expected, tolerance)


def check_sparingly(nodes, constants=None, **others):
    """Compiles only for declared sizes, since a kernel for any size takes long to compile."""
    check(nodes, constants, symbolic=False, **others)
    check_reading(nodes, constants, **others)


def assert_fails(nodes, message, *, opset=21, **inputs):
    """When it runs, both interpreted and as machine code."""
    module = load(model_of(nodes, inputs, opset=opset))
    for kind in ("debug", "vm"):
        with pytest.raises(batonvm.ExecutionError, match=re.escape(message)):
            batonvm.create_executor(module, kind)["main"](*inputs.values())


def after_idioms(module):
    return module_text(run_passes(unwrap(module), passes_up_to("find_idioms"), verify=True))
