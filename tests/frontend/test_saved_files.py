import re

import batonvm
import numpy as np
import pytest
from saved import MODEL, PRODUCT, WEIGHTS, Table, every_kind_of_node, params_file, with_metadata
from support import floats, refusal, run


def test_a_saved_module_runs(executor, tmp_path):
    (tmp_path / "m.json").write_text(every_kind_of_node())
    module = batonvm.load(tmp_path / "m.json")
    assert batonvm.parse(module.astext()) == module
    main = batonvm.create_executor(module, executor)["main"]
    assert main(floats(1, 2), True).tolist() == [33]
    with pytest.raises(batonvm.ExecutionError, match=r"m\.json:\d+:\d+: no clause"):
        main(floats(1, 2), False)


def test_a_long_saved_function_needs_no_recursion():
    t = Table()
    value = x = t.var("x", t.tensor_type("int32"))
    for _ in range(3000):
        value = t.call("add", value, x)
    assert run(t.text(t.function([x], value)), 2, executor="debug") == "6002"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:900], "truncated or is not JSON"),
        (lambda text: '{"name": "other"}', "was not written by TVM: 'nodes' is missing"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: text.replace('"sum"', '"summ"'), "did you mean `sum`?"),
        (lambda text: text.replace('"keepdims"', '"keep_dims"'), "did you mean `keepdims`?"),
        (lambda text: text.replace("relay.If", "relax.expr.If"), "relax.expr.If is not part of Relay"),
        (lambda text: text.replace('"repr_str": "main"', '"repr_str": 7'), "a node is malformed"),
        (lambda text: re.sub(r'("data": \[\s*)(\d+)', r"\1[\2]", text), "a node is malformed"),
        (lambda text: re.sub(r'"root": (\d+)', r'"root": \1.0', text), "a node is malformed"),
    ],
)
def test_a_damaged_module_is_refused_by_name(damage, cause, tmp_path):
    (tmp_path / "m.json").write_text(damage(every_kind_of_node()))
    with pytest.raises(batonvm.CompileError, match=r"m\.json") as caught:
        batonvm.load(tmp_path / "m.json")
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (with_metadata(PRODUCT), "[[[7, 10], [15, 22]]]"),
        (with_metadata(PRODUCT, version="0.7.0"), "[[[5, 11], [11, 25]]]"),
        (with_metadata(f"v0.0.4\n{PRODUCT}", mark="METADATA:", version="0.6.0"), "[[[5, 11], [11, 25]]]"),
        ("def @main() { 1 }\n\nattributes {\n  'executor' = graph{\"link-params\": T.bool(False)}\n}\n", "1"),
    ],
    ids=["0.19", "0.7", "0.6", "build settings"],
)
def test_text_of_each_version(text, expected):
    assert run(text, executor="debug") == expected


def test_free_variables_become_parameters():
    assert (
        run('#[version = "0.0.5"]\nfree_var %x: int32;\n%0 = negative(%x);\nfree_var %y: int32;\nadd(%0, %y)', 1, 5)
        == "4"
    )


def test_damaged_metadata():
    assert "the metadata section is truncated" in refusal(with_metadata(PRODUCT)[:-40]).message
    assert "has no meta[relay.Constant][3]" in refusal(with_metadata(PRODUCT.replace("[0])", "[3])"))).message


def test_params_are_bound_by_name(tmp_path, executor):
    (tmp_path / "w.params").write_bytes(params_file(**WEIGHTS))
    main = batonvm.create_executor(batonvm.parse(MODEL, params=tmp_path / "w.params"), executor)["main"]
    assert main(floats(1, 2)).tolist() == [3, 2]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (params_file(**WEIGHTS)[:-3], "it is truncated"),
        (b"something else", "does not start as a file of TVM parameters"),
        (params_file(wieght=floats(3, 4)), "did you mean `weight`?"),
        (params_file(weight=floats(3, 4, 5)), "is Tensor[(3), float32], but the parameter is Tensor[(2), float32]"),
        (params_file(weight=np.ones(2)), "is Tensor[(2), float64], but the parameter is Tensor[(2), float32]"),
    ],
    ids=["truncated", "foreign", "name", "shape", "dtype"],
)
def test_params_that_do_not_fit(content, cause, tmp_path):
    (tmp_path / "w.params").write_bytes(content)
    with pytest.raises(batonvm.CompileError, match=r"w\.params") as caught:
        batonvm.parse(MODEL, params=tmp_path / "w.params")
    assert cause in str(caught.value)


@pytest.mark.parametrize(("offset", "value"), [(6, 255), (8, 1), (10, 99)], ids=["version", "encrypted", "method"])
def test_an_archive_that_python_cannot_open(offset, value, tmp_path):
    np.savez(path := tmp_path / "w.npz", **WEIGHTS)
    content = bytearray(path.read_bytes())
    content[content.index(b"PK\x01\x02") + offset] = value
    path.write_bytes(content)
    with pytest.raises(batonvm.CompileError, match=r"cannot read .* as a \.npz file"):
        batonvm.parse(MODEL, params=path)


def test_params_of_a_recursive_entry(executor):
    text = "def @main(%n: int32, %k: float64) -> float64 { if (%n == 0) { %k } else { @main(%n - 1, %k * 2f64) } }"
    assert batonvm.create_executor(batonvm.parse(text, params={"k": 3}), executor)["main"](4) == 48


def test_a_weight_whose_name_the_printer_changed():
    module = batonvm.parse(
        "def @main(%v0.weight: Tensor[(2), float32]) { %v0.weight }", params={"0.weight": floats(1, 2)}
    )
    assert batonvm.create_executor(module, "debug")["main"]().tolist() == [1, 2]
