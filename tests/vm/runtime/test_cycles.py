"""Cycles of references are freed while the call that dropped them runs."""

import batonvm
import pytest
from batonvm.api import unwrap
from batonvm.vm.bytecode.instructions import WriteRef
from batonvm.vm.diagnosis.profiling import ProfilingExecutor
from batonvm.vm.executors.compiled import compile_program

RING = """type Ring { End, Link(int32, List[int32], ref(Ring)) }
def @count(%n: int32) -> List[int32] { if (%n == 0) { Nil } else { Cons(%n, @count(%n - 1)) } }
def @ring(%n: int32, %length: int32) {
  let %back = ref(End);
  let %ring = Link(%n, @count(%length), ref(Link(1, Nil, %back)));
  ref_write(%back, %ring);
  %ring
}
def @walk(%ring: Ring, %steps: int32) -> int32 {
  match? (%ring) { Link(%n, %xs, %next) => if (%steps == 0) { %n + @length(%xs) } else { @walk(ref_read(%next), %steps - 1) } }
}
def @go(%n: int32, %length: int32, %held: List[Ring]) -> int32 {
  if (%n == 0) { @foldl(fn (%sum: int32, %ring: Ring) { %sum + @walk(%ring, 4) }, 0, %held) } else {
    let %ring = @ring(%n, %length);
    @go(%n - @walk(%ring, 3), %length, if (mod(%n, 1000) == 0) { Cons(%ring, %held) } else { %held })
  }
}
def @main(%n: int32, %length: int32) { @go(%n, %length, Nil) }"""
KNOT = """def @main(%n: int32, %sum: int32) -> int32 {
  if (%n == 0) { %sum } else {
    let %block = full(%n, shape=[50000], dtype="int32");
    let %cell = ref(fn (%k: int32) { 0 });
    ref_write(%cell, fn (%k: int32) { if (%k == 0) { take(%block, %k) } else { ref_read(%cell)(%k - 1) } });
    @main(%n - 1, %sum + ref_read(%cell)(2))
  }
}"""


@pytest.mark.parametrize(
    ("text", "args", "expected"),
    [(RING, (300_000, 0), 45_150_000), (RING, (5000, 400), 17_000), (KNOT, (500, 0), 125_250)],
    ids=["many", "with long lists", "with large tensors"],
)
def test_the_heap_stays_small_and_what_is_held_stays_whole(text, args, expected):
    executor = ProfilingExecutor(unwrap(batonvm.parse(text)), ["main"])
    assert executor["main"](*args) == expected
    assert executor.profile.peak_bytes.max() < 20 << 20


@pytest.mark.parametrize(
    ("type", "may_cycle"),
    [
        ("List[(int32, Tensor[(?), float32])]", False),
        ("ref(int32)", False),
        ("Ring", True),
        ("Option[fn() -> int32]", True),
        ("Option[fn(int32) -> int32]", False),
    ],
)
def test_only_a_type_that_can_form_a_cycle_pays(type, may_cycle):
    """The only closure takes no argument, and holds the reference."""
    body = "let %_ = ref_write(%r, %x); fn () { let %_ = ref_write(%r, %x); 1 }"
    text = f"type Ring {{ Link(ref(Ring)), End }} def @main(%r: ref({type}), %x: {type}) {{ {body} }}"
    program = compile_program(unwrap(batonvm.parse(text)), ["main"])
    assert {each.may_cycle for each in program.instructions() if isinstance(each, WriteRef)} == {may_cycle}
