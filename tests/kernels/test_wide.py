"""Operators with many parts, and many operators that differ only in an integer, take little code."""

import batonvm
import numpy as np
from batonvm.ir.limits import MAX_WRITTEN_OUT_PARTS
from batonvm.vm.llvm.translate import translate
from support import failure, function, line_of, script

COUNT = MAX_WRITTEN_OUT_PARTS + 2
CUTS = [at * (at + 1) // 8 for at in range(1, COUNT)]


def each(count, pattern):
    return ", ".join(pattern.format(i=i, next=i + 1) for i in range(count))


def assert_all_equal(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_wide_operators_of_relay(executor):
    text = f"""def @main(%x: Tensor[(?, ?), int16], %n: int16, %rows: ({each(COUNT, "Tensor[(?, ?), int16]")})) {{
      let %grown = concatenate((concatenate((concatenate((%x, %x), axis=1), %x), axis=1), %x), axis=1);
      let %parts = split(%x + %x, indices_or_sections={CUTS}, axis=1);
      let %sections = split(%x, indices_or_sections={COUNT}, axis=-1);
      let %joined = concatenate((%grown, {each(COUNT, "%rows.{i}")}, %grown), axis=1);
      let %stacked = stack(({each(COUNT, "%sections.{i}")}, %rows.0), axis=1);
      (%parts, %sections, (%joined, %stacked, stack((-5i16, {each(COUNT, "%n")}, 7i16), axis=0)))
    }}"""
    main, x = function(text, executor), np.arange(6 * COUNT, dtype="int16").reshape(2, -1)
    rows = [np.full((2, (3 + at) % 4), at, "int16") for at in range(COUNT)]
    parts, sections, joined = main(x, 3, tuple(rows))
    assert_all_equal([*parts, *sections], [*np.split(x + x, CUTS, 1), *np.split(x, COUNT, 1)])
    numbers = np.array([-5, *[3] * COUNT, 7], "int16")
    assert_all_equal(joined, [np.hstack([*[x] * 4, *rows, *[x] * 4]), np.stack([*sections, rows[0]], 1), numbers])
    for given, first, last, message, piece in [
        (x[:, :5], rows[0], rows[0], "pass the size 5", "let %parts"),
        (x[:, 1:], rows[0], rows[0], f"does not divide into {COUNT} sections", "let %sections"),
        (x, rows[0], rows[0].T, f"the shapes (2, {12 * COUNT}) and (3, 2) may differ only on axis 1", "let %joined"),
        (x, rows[1], rows[0], "the shapes (2, 3) and (2, 0) differ", "let %stacked"),
    ]:
        fault = failure(main, given, 3, (first, *rows[1:-1], last))
        assert (message in str(fault), fault.line) == (True, line_of(text, piece))


def test_wide_splits_of_relax(executor):
    cuts = [-2, 9, 4, *CUTS, 1 << 62]
    main = function(
        script(f'def main(x: R.Tensor(("n",), "float32")): return R.split(x, {COUNT}), R.split(x, {cuts})'), executor
    )
    sections, parts = main(x := np.arange(2 * COUNT - 1, dtype="float32"))
    assert_all_equal(sections, np.split(x, range(2, 2 * COUNT, 2)))
    assert_all_equal(parts, np.split(x, [0, *cuts[1:]]))


def unrolled(count):
    steps = each(count, "take(%x, {i}, axis=0), strided_slice(%x, begin=[{i}], end=[{next}], axes=[1]), %n / {next}")
    return f"""def @main(%x: Tensor[(99, 99), int32], %n: int32) {{
      let %cut = split(%x, indices_or_sections={list(range(1, count))});
      (({steps}), concatenate(({each(count, "%cut.{i} + {i}")})))
    }}"""


def test_an_unrolled_loop_shares_its_kernels(executor):
    x = np.arange(99 * 99, dtype="int32").reshape(99, 99)
    steps, joined = function(unrolled(COUNT), executor)(x, 1000)
    assert_all_equal(steps, [y for at in range(COUNT) for y in (x[at], x[:, at : at + 1], np.int32(1000 // (at + 1)))])
    np.testing.assert_array_equal(joined, x + np.minimum(np.arange(99), COUNT - 1)[:, None])


def test_more_parts_need_no_more_loops():
    def kernels_with_loops(count):
        native = translate(batonvm.create_executor(batonvm.parse(unrolled(count)))["main"].executor.program)
        found = [x for x in native.text.definitions if x.symbol.startswith("kernel") and "noinline" in x.header]
        return len(found), sum(x.body.count("\n") for x in found)

    assert kernels_with_loops(COUNT) == kernels_with_loops(3 * COUNT)
