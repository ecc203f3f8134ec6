"""A model's outputs by their names."""

import pickle
import warnings

import batonvm
import pytest
from batonvm.compat import relay
from onnx_support import assert_same, load, model_of, normal

X, Y = normal(3), normal(3, seed=1)
NAMES = ["sum/out:0", 'a "b"\\\n\té😀']


def named_model():
    model = model_of("a = Add(x, y) b = Neg(x)", {"x": X, "y": Y}, outputs="ab")
    for node, output, name in zip(model.graph.node, model.graph.output, NAMES, strict=True):
        node.output[0] = output.name = name
    return model


def assert_named(results):
    assert list(results) == NAMES
    assert_same(list(results.values()), [X + Y, -X])


def test_results_by_name(executor):
    main = batonvm.create_executor(load(named_model()), executor)["main"]
    assert_named(main.by_name(X, y=Y))
    assert isinstance(main(X, Y), tuple)


def test_one_name_is_for_the_whole_result(executor):
    main = batonvm.create_executor(load(model_of("only = Neg(x)", {"x": X})), executor)["main"]
    assert_same(main.by_name(X)["only"], -X)


def as_relay(_):
    return batonvm.parse(relay.frontend.from_onnx(named_model())[0].astext())


def exported(module):
    with warnings.catch_warnings(action="ignore"):
        return batonvm.parse(batonvm.to_relax(module))


@pytest.mark.parametrize(
    "copied", [lambda m: batonvm.parse(m.astext()), lambda m: pickle.loads(pickle.dumps(m)), as_relay, exported]
)
def test_a_copy_of_the_module_keeps_them(copied):
    assert_named(batonvm.create_executor(copied(load(named_model())), "debug")["main"].by_name(X, Y))


def test_binding_and_saving_keep_them(tmp_path):
    executable = batonvm.compile(load(named_model(), {"y": Y}))
    executable.save(tmp_path / "model.bvm")
    for each in (executable, batonvm.load_executable(tmp_path / "model.bvm"), pickle.loads(pickle.dumps(executable))):
        assert_named(each["main"].by_name(X))


def test_they_make_no_module_differ():
    module = load(named_model())
    lines = module.astext().splitlines()
    unnamed = [line for line in lines if "result_names" not in line]
    assert len(unnamed) == len(lines) - 1 and batonvm.parse("\n".join(unnamed)) == module
