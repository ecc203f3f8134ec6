"""Sequences whose length only the run gives, held to Python's lists."""

import re
import tracemalloc

import batonvm
import numpy as np
import pytest
from onnx_support import as_list, assert_same, check, ints, load, model_of, normal
from support import failure

NUMBERS = {name: np.int64(number) for number, name in enumerate(("zero", "one", "two", "three", "four"))}
CONSTANTS = NUMBERS | {"yes": np.array(True), "axis": ints(0)}
X = normal(3, 2)
ITEMS = {  # nodes that make `item` of `scaled` and the round `i`, and the same in NumPy
    "one shape": ("item = Identity(scaled)", lambda x, i: x),
    "several sizes": (
        "size = Mod(i, four) end = Unsqueeze(size, axis) item = Slice(scaled, axis, end)",
        lambda x, i: x[: i % 4],
    ),
    "several ranks": (
        """left = Mod(i, two) is_odd = Equal(left, one)
        item = If<then_branch = t () => (float[] a) { a = Gather(scaled, zero) }, else_branch = e () => (float[] b) { b = Identity(scaled) }>(is_odd)""",
        lambda x, i: x[0] if i % 2 else x,
    ),
}
EDITS = [  # by their codes
    ("SequenceInsert(s, item)", lambda items, item, at: items.append(item)),
    ("SequenceErase(s)", lambda items, item, at: items.pop()),
    ("SequenceErase(s, zero)", lambda items, item, at: items.pop(0)),
    ("SequenceInsert(s, item, at)", lambda items, item, at: items.insert(at, item)),
    ("SequenceErase(s, at)", lambda items, item, at: items.pop(at)),
]


def editor(item, edits):
    """Round `i` applies the edit `codes[i]` at `places[i]`."""
    nodes = f"t0 = {edits[0]}"
    for code, edit in enumerate(edits[1:], 1):
        nodes = f"""is{code} = Equal(code, {list(NUMBERS)[code]})
        t{code} = If<then_branch = t () => (seq(float[]) a{code}) {{ a{code} = {edit} }},
                     else_branch = e () => (seq(float[]) t{code - 1}) {{ {nodes} }}>(is{code})"""
    return f"""empty = SequenceEmpty()
    all = Loop<body = b (int64 i, bool c, seq(float[]) s) => (bool go, seq(float[]) t{len(edits) - 1}) {{
        go = Identity(c) code = Gather(codes, i) at = Gather(places, i) factor = Cast<to=1>(i) scaled = Mul(x, factor)
        {item} {nodes}
    }}>(n, yes, empty)"""


@pytest.mark.parametrize("kind", ITEMS)
def test_random_edits(kind):
    nodes, item_of = ITEMS[kind]
    random, items, codes, places, states = np.random.default_rng(0), [], [], [], {}
    for i in range(60):
        codes.append(random.choice(5, p=[0.35, 0.15, 0.2, 0.2, 0.1]) if items else 0)
        places.append(random.integers(-len(items), len(items) + (codes[-1] != 4)))
        EDITS[codes[-1]][1](items, item_of(X * np.float32(i), i), places[-1])
        states[i + 1] = list(items)
    inputs = {"x": X, "codes": ints(*codes), "places": ints(*places), "n": np.int64(60)}
    module = load(model_of(editor(nodes, [edit for edit, _ in EDITS]), inputs, CONSTANTS))
    assert batonvm.parse(module.astext()) == module
    for executor, rounds in (("debug", [60]), ("vm", states)):
        main = batonvm.create_executor(module, executor)["main"]
        for n in rounds:
            assert_same(main(X, codes, places, n), states[n])


def test_a_sequence_is_unchanged_by_those_made_of_it(executor):
    nodes = """short = SequenceErase(s) a = SequenceInsert(short, x) y = Neg(x) b = SequenceInsert(short, y)
    c = SequenceInsert(s, x) d = SequenceInsert(s, y) e = SequenceAt(s, last)"""
    rows = [normal(2, 2), normal(0, 2), normal(4, 2)]
    model = model_of(nodes, {"s": rows, "x": X}, {"last": np.int64(-1)}, outputs="abcde")
    expected = [[*rows[:2], X], [*rows[:2], -X], [*rows, X], [*rows, -X], rows[2]]
    assert_same(batonvm.create_executor(load(model), executor)["main"](rows, X), expected)


@pytest.mark.parametrize("kind", ["one shape", "several sizes"])
@pytest.mark.parametrize("erase", ["SequenceErase(longer)", "SequenceErase(longer, zero)"])
def test_a_stack_or_a_queue_needs_no_more_memory_than_it_holds(kind, erase):
    nodes = f"""start = SequenceConstruct(x, x, x)
    all = Loop<body = b (int64 i, bool c, seq(float[]) s) => (bool go, seq(float[]) t) {{
        go = Identity(c) scaled = Neg(x) {ITEMS[kind][0]} longer = SequenceInsert(s, item) t = {erase}
    }}>(n, yes, start)"""
    x = normal(3, 10_000)
    main = batonvm.create_executor(load(model_of(nodes, {"x": x, "n": np.int64(0)}, CONSTANTS)), "debug")["main"]
    main(x, 10)
    tracemalloc.start()
    result = main(x, 100)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30 * x.nbytes
    assert_same(result, [ITEMS[kind][1](-x, i) for i in (97, 98, 99)] if "zero" in erase else [x, x, x])


@pytest.mark.parametrize("new_axis", [0, 1])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_joining_what_a_loop_has_collected(axis, new_axis):
    nodes = editor(ITEMS["one shape"][0], [edit for edit, _ in EDITS[:3]])
    nodes += f" z = ConcatFromSequence<axis={axis}, new_axis={new_axis}>(all)"
    inputs = {"x": X, "codes": ints(0, 0, 0, 1, 0, 2, 0), "places": ints(*[0] * 7), "n": np.int64(7)}
    expected = (np.stack if new_axis else np.concatenate)([X, 4 * X, 6 * X], axis)
    main = batonvm.create_executor(load(model_of(nodes, inputs, CONSTANTS, symbolic=True)), "debug")["main"]
    assert_same(main(**inputs), expected)


@pytest.mark.parametrize(("kind", "message"), [("several sizes", "may differ only"), ("several ranks", "the rank 2")])
def test_tensors_that_cannot_be_stacked(kind, message):
    nodes = editor(ITEMS[kind][0], [EDITS[0][0]]) + " [join] z = ConcatFromSequence<axis=0, new_axis=1>(all)"
    inputs = {"x": X, "codes": ints(0, 0), "places": ints(0, 0), "n": np.int64(2)}
    error = failure(
        batonvm.create_executor(load(model_of(nodes, inputs, CONSTANTS)), "debug")["main"], *inputs.values()
    )
    assert message in error.message and "join: z = " in str(error)


def test_tensors_that_are_known_one_by_one_are_picked_without_a_copy():
    nodes = "y = Neg(x) w = Concat<axis=0>(x, x) s = SequenceConstruct(x, y, w) z = SequenceAt(s, at)"
    module = check(nodes, x=X, at=np.int64(-2), expected=-X)
    assert not re.search("Cons|slice", module.astext())
    lone = load(model_of("s = SequenceConstruct(x) z = SequenceAt(s, at)", {"x": X, "at": np.int64(0)}))
    assert "has no position 1" in failure(batonvm.create_executor(lone, "debug")["main"], X, 1).message


def test_a_sequence_without_a_declared_shape(executor):
    module = load("""<ir_version: 9, opset_import: ["": 18]>
    g (seq(float[]) s, int64 at) => (seq(float[]) t) { t = SequenceErase(s, at) }""")
    rows = [normal(), normal(2, 0), normal(1, 2, 3), normal(4)]
    result = batonvm.create_executor(module, executor)["main"](rows, 1)
    assert_same(as_list(result), [rows[0], *rows[2:]])


def test_an_empty_sequence_cannot_be_joined(executor):
    main = batonvm.create_executor(load(model_of("z = ConcatFromSequence<axis=0>(s)", {"s": [X]})), executor)["main"]
    assert "there is nothing to join" in failure(main, []).message
