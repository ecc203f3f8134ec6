import json

import batonvm
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from saved import Table, params_file
from support import floats, refusal, run


def every_kind_of_node():
    t = Table()
    header, param = t("GlobalTypeVar", name_hint=b"Maybe"), t("TypeVar", name_hint=b"A")
    just = t("relay.Constructor", name_hint=b"Just", inputs=[param], belong_to=header)
    nothing = t("relay.Constructor", name_hint=b"Nothing", inputs=[], belong_to=header)
    data = t("relay.TypeData", header=header, type_vars=[param], constructors=[just, nothing])
    x, c, cell, v = (
        t.var("x", t.tensor_type("float32", None)),
        t.var("c", t.tensor_type("bool")),
        t.var("cell"),
        t.var("v"),
    )
    shared = t.call("add", x, t.constant(floats(10, 20)))
    summed = t.call("sum", shared, attrs=t("relay.attrs.ReduceAttrs", axis=[t.integer(0)], keepdims=1, exclude=0))
    option = t(
        "relay.If",
        cond=c,
        true_branch=t.call(just, t("relay.Tuple", fields=[shared, summed])),
        false_branch=t.call(nothing),
    )
    pair = t("relay.PatternTuple", patterns=[t("relay.PatternWildcard"), t("relay.PatternVar", var=v)])
    write = t("relay.RefWrite", ref=cell, value=v)
    clause = t("relay.Clause", lhs=t("relay.PatternConstructor", constructor=just, patterns=[pair]), rhs=write)
    both = t(
        "relay.Tuple",
        fields=[t("relay.Match", data=option, clauses=[clause], complete=0), t("relay.RefRead", ref=cell)],
    )
    last = t("relay.TupleGetItem", tuple_value=both, index=1)
    body = t("relay.Let", var=cell, value=t("relay.RefCreate", value=t.constant(floats(0))), body=last)
    return t.text(t.module(t.function([x, c], body), types=[header, data]))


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
    ],
)
def test_a_damaged_module_is_refused_by_name(damage, cause, tmp_path):
    (tmp_path / "m.json").write_text(damage(every_kind_of_node()))
    with pytest.raises(batonvm.CompileError, match=r"m\.json") as caught:
        batonvm.load(tmp_path / "m.json")
    assert cause in str(caught.value)


@settings(max_examples=300)
@given(st.data())
def test_a_wrong_link_gives_a_module_or_an_error(data):
    document = json.loads(every_kind_of_node())
    links = [
        (held, key)
        for node in document["nodes"]
        for held in (node.get("attrs", {}), node.get("data", []))
        for key in (held if isinstance(held, dict) else range(len(held)))
    ]
    held, key = data.draw(st.sampled_from(links))
    held[key] = type(held[key])(data.draw(st.integers(-1, len(document["nodes"]))))
    try:
        module = batonvm.parse(json.dumps(document))
    except batonvm.CompileError:
        return
    assert batonvm.parse(module.astext()) == module


def with_metadata(program, mark="#[metadata]", version="0.19.0"):
    t = Table()
    root = t.add("Map", keys=["relay.Constant"], data=[t.field([t.constant(np.array([[[1, 2], [3, 4]]], "int32"))])])
    return f"{program}\n{mark}\n{t.text(root, version)}"


PRODUCT = "def @main() { nn.batch_matmul(meta[relay.Constant][0], meta[relay.Constant][0]) }"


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


MODEL = "def @main(%x: Tensor[(2), float32], %weight: Tensor[(2), float32], %mask) { where(%mask, %x * %weight, %x) }"
WEIGHTS = {"mask": np.array([True, False]), "weight": floats(3, 4)}


def test_params_are_bound_by_name(tmp_path, executor):
    (tmp_path / "w.params").write_bytes(params_file(**WEIGHTS))
    main = batonvm.create_executor(batonvm.parse(MODEL, params=tmp_path / "w.params"), executor)["main"]
    assert main(floats(1, 2)).tolist() == [3, 2]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (params_file(**WEIGHTS)[:-3], "it is truncated"),
        (b"PK\x03\x04 something else", "does not start as a file of TVM parameters"),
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


def test_params_of_a_recursive_entry(executor):
    text = "def @main(%n: int32, %k: float64) -> float64 { if (%n == 0) { %k } else { @main(%n - 1, %k * 2f64) } }"
    assert batonvm.create_executor(batonvm.parse(text, params={"k": 3}), executor)["main"](4) == 48


def test_a_weight_whose_name_the_printer_changed():
    module = batonvm.parse(
        "def @main(%v0.weight: Tensor[(2), float32]) { %v0.weight }", params={"0.weight": floats(1, 2)}
    )
    assert batonvm.create_executor(module, "debug")["main"]().tolist() == [1, 2]
