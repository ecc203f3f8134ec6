"""Products of one weight wait for each other on `vm`, and nothing but the time shows it."""

import batonvm
import numpy as np
import pytest
from batonvm import ADT
from batonvm.api import unwrap
from batonvm.tools.profile import batch_report
from batonvm.vm.diagnosis.profiling import ProfilingExecutor
from support import assert_interruptible, failure, line_of

random = np.random.default_rng(0)
WEIGHT = random.normal(0, 0.1, (100, 100)).astype("float32")
ROWS = list(random.normal(size=(40, 1, 100)).astype("float32"))
ROW, MATRIX = "Tensor[(1, 100), float32]", "Tensor[(100, 100), float32]"

TREE = f"""
type Tree {{ Leaf({ROW}), Node(List[Tree]) }}
def @encode(%t: Tree, %w: {MATRIX}) -> {ROW} {{
  match (%t) {{
    Leaf(%x) => %x,
    Node(%children) => @foldl(fn (%sum, %child) {{
      %sum + tanh(nn.dense(@encode(%child, %w), %w)) }}, zeros(shape=[1, 100], dtype="float32"), %children),
  }}
}}
def @main(%trees: List[Tree], %w: {MATRIX}) {{ @map(fn (%t) {{ mean(@encode(%t, %w)) }}, %trees) }}
"""


def tree(depth):
    return ADT("Node", ([tree(depth - 1) for _ in range(3)],)) if depth else ADT("Leaf", (ROWS[random.integers(40)],))


def profiled(module, *args):
    executor = ProfilingExecutor(unwrap(module), ["main"], verify=True)
    result = executor["main"](*args)
    return result, "\n".join(batch_report(executor.profile))


@pytest.mark.parametrize("is_bound", [False, True])
def test_the_siblings_of_all_trees_in_a_list_share_their_products(is_bound):
    module, trees = batonvm.parse(TREE, {"w": WEIGHT} if is_bound else None), [tree(2) for _ in range(4)]
    args = (trees,) if is_bound else (trees, WEIGHT)
    assert batonvm.compare(module, *args)
    assert (
        profiled(module, *args)[1]
        == f"<text>:{line_of(TREE, 'nn.dense')}: 2 batches, of 24.0 rows on average and 36 at most"
    )


def test_floats_that_have_waited_are_saved_kept_and_interpreted(tmp_path):
    module, trees = batonvm.parse(TREE), [tree(1) for _ in range(4)]
    batonvm.compile(module).save(tmp_path / "tree.bvm")
    kept = batonvm.load_executable(tmp_path / "tree.bvm")["main"](trees, WEIGHT)
    expected = list(batonvm.create_executor(module, "bytecode")["main"](trees, WEIGHT))
    adding = batonvm.parse("def @main(%xs: List[float32]) { @foldl(fn (%a, %b) { %a + %b }, 0f, %xs) }")
    assert batonvm.compile(adding)["main"](kept) == pytest.approx(sum(expected), abs=1e-5)
    np.testing.assert_allclose(list(kept), expected, atol=1e-5)


def test_relax_batches_a_linear_layer_with_its_bias():
    module = batonvm.parse("""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((100,), "float32"), w: R.Tensor((100, 100), "float32"), n: R.Tensor((), "int32")
             ) -> R.Tensor((100,), "float32"):
        if R.equal(n, R.const(0)):
            y = x
        else:
            less = R.subtract(n, R.const(1))
            y = R.tanh(R.linear(R.add(Module.main(x, w, less), Module.main(R.cos(x), w, less)), w, x))
        return y
""")
    assert batonvm.compare(module, ROWS[0][0], WEIGHT, 4)
    module = batonvm.parse(str(module).replace("w, x)", "w, R.const([0.5]))").replace("bias=x", "bias=R.const([0.5])"))
    assert batonvm.compare(module, ROWS[0][0], WEIGHT, 4)
    assert "4 batches, of 3.8 rows on average and 8 at most" in profiled(module, ROWS[0][0], WEIGHT, 4)[1]


def losses(w, rows, labels):
    return [(w @ row)[label] for row, label in zip(rows, labels, strict=False)]


def first_positive(w, rows):
    count = 0
    for row in rows:
        if (w @ row).sum() > 0:
            count += 1
    return count


def test_a_branch_on_every_value_soon_stops_the_waiting():
    rows = [row[0] for row in ROWS] * 10
    count, report = profiled(batonvm.jit(first_positive).lower(WEIGHT, rows), WEIGHT, rows)
    assert count == first_positive(WEIGHT, rows)
    assert f"{first_positive.__code__.co_firstlineno + 3}: batches ran early 8 times, as a value was needed" in report


def test_one_chain_is_compiled_as_if_there_were_no_batches():
    def chain(w, x, n):
        for _ in range(n):
            x = np.tanh(w @ x)
        return x

    assert not batonvm.compile(batonvm.jit(chain).lower(WEIGHT, ROWS[0][0], 3))["main"].executor.program.has_batches


def test_the_first_fault_is_met_first_and_earlier_writes_show():
    @batonvm.jit
    def fill(w, rows, labels, out):
        for at, label in enumerate(labels):
            out[at] = (w @ rows[at])[label]

    rows, out = [row[0] for row in ROWS[:5]] + [np.ones(3, "float32")], np.zeros(6, "float32")
    with pytest.raises(IndexError, match="index 100 is out of bounds"):
        fill(WEIGHT, rows, [0, 1, 2, 3, 100, 0], out)
    np.testing.assert_allclose(out, [*losses(WEIGHT, rows, range(4)), 0, 0], atol=1e-5)


def test_a_product_that_does_not_fit_fails_as_on_debug():
    text = TREE.replace(ROW, "Tensor[(1, ?), float32]")
    args = [tree(1), ADT("Node", ([ADT("Leaf", (np.ones((1, 3), "float32"),))],))], WEIGHT
    errors = [failure(batonvm.create_executor(batonvm.parse(text), kind)["main"], *args) for kind in ("debug", "vm")]
    assert str(errors[0]) == str(errors[1])


ENDLESS = f"""
def @main(%x: {ROW}, %w: {MATRIX}, %total: {ROW}, %n: int32) -> {ROW} {{
  if (%n == 0) {{ %total }} else {{ @main(cos(%x), %w, %total + nn.dense(%x, %w), %n - 1) }}
}}"""


def test_what_waits_is_bounded_and_can_be_interrupted():
    executor = ProfilingExecutor(unwrap(batonvm.parse(ENDLESS)), ["main"])
    executor["main"](ROWS[0], WEIGHT, ROWS[0], 20_000)
    assert executor.profile.peak_bytes.max() <= 2 << 20
    assert "as the room for waiting was full" in "".join(batch_report(executor.profile))
    main = batonvm.compile(batonvm.parse(ENDLESS))["main"]
    assert_interruptible(main, ROWS[0], WEIGHT, ROWS[0], -1)
    np.testing.assert_allclose(main(ROWS[0], WEIGHT, ROWS[0], 1), ROWS[0] + ROWS[0] @ WEIGHT.T, atol=1e-5)


def test_every_result_of_a_kernel_that_waits_is_awaited():
    """`%plain` does not depend on the product, but one kernel writes it and `%mixed`."""
    text = f"""
        def @main(%x: {ROW}, %w: {MATRIX}, %sums: ({ROW}, {ROW}), %n: int32) -> ({ROW}, {ROW}) {{
          if (%n == 0) {{ %sums }} else {{
            let %plain = sin(%x);
            let %mixed = %plain * nn.dense(%x, %w);
            let %first = %sums.0 + nn.softmax(%mixed);
            @main(cos(%x), %w, (%first, %sums.1 + nn.softmax(%plain)), %n - 1)
          }}
        }}"""
    args = ROWS[0], WEIGHT, (ROWS[1], ROWS[2]), 5
    results = [batonvm.create_executor(batonvm.parse(text), kind)["main"](*args) for kind in ("vm", "debug")]
    np.testing.assert_allclose(*results, atol=1e-4)
