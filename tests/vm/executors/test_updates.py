"""A kernel takes over the memory of an operand that nothing else holds, and no program can tell."""

import batonvm
import numpy as np
import pytest
from batonvm.api import unwrap
from batonvm.tools.profile import profile_table
from batonvm.vm.diagnosis.profiling import ProfilingExecutor
from support import script

TABLE = "Tensor[(?, 64), float32]"
UPDATE = 'scatter_nd({}, reshape(mod(%i, 8), newshape=[1, 1]), ones(shape=[1, 64], dtype="float32"), mode="add")'
ROUNDS, TABLE_BYTES = 50, 8 * 64 * 4


def loop(state, step, start="%table", end="%state", before=""):
    return f"""{before}
    def @go(%state: {state}, %i: int32) {{ if (%i == 0) {{ {end} }} else {{
      @go({step}, %i - 1) }} }}
    def @main(%table: {TABLE}) {{ @go({start}, {ROUNDS}) }}"""


def run(text, *args):
    """The profile of a run, which must agree with `debug` and leave its arguments alone."""
    module, before = batonvm.parse(text), [arg.copy() for arg in args]
    assert batonvm.compare(module, *args)
    executor = ProfilingExecutor(unwrap(module), ["main"], verify=True)
    executor["main"](*args)
    assert all(map(np.array_equal, args, before))
    return executor.profile


def ramp(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape) % 7 / 7


ONE_COPY = {
    "a parameter": loop(TABLE, UPDATE.format("%state")),
    "after pointwise steps": loop(TABLE, UPDATE.format("tanh(%state) * 2f")),
    "a view": loop(TABLE, UPDATE.format("reshape(reshape(%state, newshape=[-1]), newshape=[-1, 64])")),
    "a helper": loop(TABLE, "@set(%state, %i)", before=f"def @set(%t: {TABLE}, %i: int32) {{ {UPDATE.format('%t')} }}"),
    "a tuple": loop(f"({TABLE}, int32)", f"({UPDATE.format('%state.0')}, %state.1 + 1)", "(%table, 0)"),
    "a data value": loop(f"List[{TABLE}]", f"match? (%state) {{ Cons(%t, %rest) => Cons({UPDATE.format('%t')}, %rest) }}", "Cons(%table, Nil)"),
    "a reference": loop(f"ref({TABLE})", f"(ref_write(%state, {UPDATE.format('ref_read(%state)')}), %state).1", "ref(%table)", "ref_read(%state)"),
    "a tuple in a reference": loop(f"ref(({TABLE}, int32))", f"let %s = ref_read(%state); (ref_write(%state, ({UPDATE.format('%s.0')}, %s.1 + 1)), %state).1", "ref((%table, 0))", "ref_read(%state)"),
    "a fold": f"def @main(%table: {TABLE}) {{ @foldl(fn (%t, %i: int32) {{ {UPDATE.format('%t')} }}, %table, Cons(1, Cons(2, Cons(3, Nil)))) }}",
    "a slice": loop(TABLE, 'strided_set(%state, ones(shape=[1, 64], dtype="float32"), reshape(mod(%i, 8), newshape=[1]), reshape(mod(%i, 8) + 1, newshape=[1]), ones(shape=[1], dtype="int32"))'),
}  # fmt: skip


@pytest.mark.parametrize("kind", ONE_COPY)
def test_only_the_callers_array_is_copied(kind):
    assert run(ONE_COPY[kind], ramp(8, 64)).copied_bytes.sum() <= TABLE_BYTES


SHARED = {
    "read later": loop(TABLE, f"{UPDATE.format('%state')} - %state"),
    "held by a list": loop(f"List[{TABLE}]", f"Cons({UPDATE.format('@hd(%state)')}, %state)", "Cons(%table, Nil)"),
    "held by a view": loop(TABLE, f"let %v = reshape(%state, newshape=[-1]); {UPDATE.format('%state')} - sum(%v) / 900f"),
    "a view of what is held": loop(TABLE, f"{UPDATE.format('reshape(%state, newshape=[8, 64])')} - %state"),
    "its own update": loop(TABLE, "scatter_nd(%state, reverse(reshape(arange(8, dtype=\"int32\"), newshape=[1, 8]), axis=1), %state)".replace("arange(8,", "arange(0, 8, 1,")),
}  # fmt: skip


@pytest.mark.parametrize("kind", SHARED)
def test_what_is_still_held_is_not_written_to(kind):
    copied = run(SHARED[kind], ramp(8, 64)).copied_bytes.sum()
    assert copied == ROUNDS * TABLE_BYTES or kind == "its own update"


def test_the_profile_shows_the_line_of_a_copy():
    (row,) = [
        line for line in profile_table(run(SHARED["read later"], ramp(8, 64)), 0).splitlines() if "kernel" in line
    ]
    assert "100.0 KiB  kernel   scatter_nd" in row and row.endswith(":3")


def test_the_peak_of_a_profile_is_not_that_of_an_earlier_call():
    text = f"def @main(%x: {TABLE}) {{ %x + %x }}"
    batonvm.compile(batonvm.parse(text))["main"](ramp(8000, 64))
    assert run(text, ramp(2000, 64)).peak_bytes.max() < 1.2 * 2000 * 256


def test_pointwise_kernels_work_in_place_unless_their_operand_stretches():
    def peak(step, rows):
        text = loop(TABLE, step, "%table + %table")
        return run(text, ramp(rows, 64)).peak_bytes.max() / (rows * 256)

    assert peak("tanh(%state) + 1f", 2000) < 1.2 < peak("reverse(%state, axis=0) + %state * 0.5f", 2000)
    run(f"def @main(%x: {TABLE}, %y: {TABLE}) {{ annotation.stop_fusion(%x * 2f) + %y }}", ramp(1, 64), ramp(5, 64))


def growing(shape, axis, reader):
    sizes = ", ".join("?" if at == axis else str(size) for at, size in enumerate(shape))
    return f"""def @go(%all: Tensor[({sizes}), float32], %x: Tensor[{shape}, float32], %sum: float32, %i: int32) {{
      if (%i == 0) {{ (%all, %sum) }} else {{
        let %more = concatenate((%all, %x * cast(%i, dtype="float32") / 50f), axis={axis});
        @go(%more, %x, %sum + mean({reader}), %i - 1) }} }}
    def @main(%x: Tensor[{shape}, float32]) {{ @go(%x, %x, 0f, {ROUNDS}) }}"""


@pytest.mark.parametrize(
    ("shape", "axis", "reader"),
    [
        ((2, 3, 5), 0, "reshape(%more, newshape=[-1]) * 2f"),
        ((2, 3, 5), 1, 'take(%more, -1, axis=1, mode="wrap")'),
        ((2, 3, 5), 2, "nn.softmax(%more)"),
        ((2, 3, 1, 5), 2, "transpose(%more) * 2f"),
        ((3, 1, 40), 1, "nn.batch_matmul(%x, %more, transpose_b=True)"),
        ((3, 2, 40), 1, "nn.batch_matmul(%more, %more, transpose_a=True, transpose_b=False)"),
        ((3, 40, 1), 2, "nn.batch_matmul(%more, %more, transpose_b=True)"),
        ((3, 2, 40), 1, 'einsum((%x, %more), equation="bqd,bkd->bqk")'),
    ],
)
def test_appending_copies_each_element_a_few_times(shape, axis, reader):
    x = ramp(*shape)
    assert run(growing(shape, axis, reader), x).copied_bytes.sum() < 3 * ROUNDS * x.nbytes


@pytest.mark.parametrize(
    "reader",
    [
        "reshape(%more, newshape=[-1]) * 2f",
        "concatenate((%more, %more), axis=0)",
        "concatenate((%more, %all), axis=2)",
        "concatenate((%all, %x), axis=2) - %more",
        'nn.conv2d(%more, ones(shape=[8, 3, 1, 1], dtype="float32"))',
        'scatter(%more, zeros(shape=[1, 1, 1, 1], dtype="int32"), ones(shape=[1, 1, 1, 1], dtype="float32"), axis=0)',
        "copy(%more)",
    ],
)
def test_every_reader_sees_past_the_gaps(reader):
    run(growing((2, 3, 1, 5), 2, reader), ramp(2, 3, 1, 5))


def test_a_tensor_grows_along_two_axes_in_turn():
    wide = "let %w = concatenate((%state, sum(%state, axis=[1], keepdims=True) / 99f), axis=1); concatenate((%w, %w * 0f + 1f), axis=1)"
    text = loop(
        "Tensor[(?, ?), float32]",
        f"if (mod(%i, 20) == 0) {{ {wide} }} else {{ concatenate((%state, mean(%state, axis=[0], keepdims=True))) }}",
    )
    run(text, ramp(2, 64))


def test_attention_reads_a_cache_where_it_grows():
    cache, step = 'R.Tensor((2, "n", 4, 16), "float32")', 'R.Tensor((2, 1, 4, 16), "float32")'
    text = script(
        f"""def go(keys: {cache}, x: {step}, i: R.Tensor((), "int32")) -> {step}:
            if i > R.const(0, "int32"):
                more = R.concat([keys, x], axis=1)
                y = Module.go(more, R.tanh(R.nn.attention(x, more, more) + x), i - R.const(1, "int32"))
            else:
                y = x
            return y""".replace("\n        ", "\n"),
        f'def main(x: {step}): return Module.go(x, x, R.const({ROUNDS}, "int32"))',
    )
    x = ramp(2, 1, 4, 16)
    assert run(text, x).copied_bytes.sum() < 3 * ROUNDS * x.nbytes
