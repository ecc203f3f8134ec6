"""A long routine is cut into pieces, which changes nothing but the time that LLVM takes."""

import re

import batonvm
import numpy as np
from batonvm import ADT
from batonvm.vm.llvm import cutting, machine_code
from batonvm.vm.llvm.translate import translate
from support import failure, function, line_of


def each(count, pattern, separator=", "):
    return separator.join(pattern.format(i=i, next=i + 1) for i in range(count))


SMALL = f"""
type Code {{ {each(12, "C{i}(int32)")}, Leaf, Pair(Code, Code) }}
def @decoded(%c: Code) -> int32 {{
  let %n = match (%c) {{ {each(12, "C{i}(%x) => %x * {next}")}, Leaf => 0, Pair(%a, %b) => @decoded(%a) - @decoded(%b) }};
  %n + 1
}}
def @even(%n: int32, %a: float32, %b: int8, %c: bool, %d: float64, %e: int32, %f: float32) -> (int32, float32, int8) {{
  if (%n == 0) {{ (%e, %a + %f, %b) }} else {{ @odd(%n - 1, %f, %b, %c, %d, %e + 2, %a) }}
}}
def @odd(%n: int32, %a: float32, %b: int8, %c: bool, %d: float64, %e: int32, %f: float32) -> (int32, float32, int8) {{
  if (%n < 0) {{ @odd(%n + 1, %a, %b, %c, %d, %e, %f) }} else {{ @even(%n - 1, %a, %b, %c, %d, %e, %f) }}
}}
def @countdown(%n: int32) -> List[int32] {{ if (%n == 0) {{ Nil }} else {{ Cons(%n, @countdown(%n - 1)) }} }}
def @shares(%xs: List[int32], %less: int32) -> List[int32] {{
  match (%xs) {{
    Cons(%x, %rest) => Cons(12 / (%x - %less),
      @shares(%rest, %less)),
    Nil => Nil,
  }}
}}
def @total(%xs: List[int32], %sum: int32) -> int32 {{
  match (%xs) {{ Cons(%x, %rest) => @total(%rest, %sum + %x), Nil => %sum }}
}}
def @main(%c: Code, %rounds: int32, %length: int32, %less: int32) {{
  let %first = @decoded(%c);
  let %parts = @shares(@countdown(%length), %less);
  (%first, @even(%rounds, 1f, -3i8, True, 0f64, 0, 0.5f), @total(%parts, 0))
}}"""


def text_for_llvm(main):
    return "".join(unit.text for unit in translate(main.executor.program).units())


def test_the_smallest_pieces_keep_tail_calls_holes_and_call_stacks(monkeypatch):
    for name in ("_MAX_INSTRUCTIONS", "_MAX_INSTRUCTIONS_OF_A_LOOP"):
        monkeypatch.setattr(cutting, name, 0)
    monkeypatch.setattr(cutting, "_PIECE_WEIGHT", 4)
    monkeypatch.setattr(machine_code, "folder", lambda: None)  # the key of the cache knows nothing of those
    main, code = function(SMALL), ADT("Pair", (ADT("C11", (2,)), ADT("Pair", (ADT("C0", (5,)), ADT("Leaf")))))
    assert "_piece5(" in text_for_llvm(main)
    assert main(code, 60_000_000, 3, 0) == (20, (60_000_000, 1.5, -3), 4 + 6 + 12)  # more calls than the stack holds
    expected = failure(function(SMALL, "debug"), code, 0, 5, 2)
    assert (str(fault := failure(main, code, 0, 5, 2)), fault.line) == (str(expected), line_of(SMALL, "12 /"))
    assert f":{line_of(SMALL, '@shares(%rest')}:" in str(fault)


def test_a_long_and_wide_function():
    count = 280
    main = function(
        f"""def @main({each(count, "%x{i}: int32")}, %ys: ({each(count, "Tensor[(2), int32]")})) {{
          let %all = ({each(count, "%ys.{i} * %x{i}")});
          (%all, stack(%all, axis=0),
           7 / %x{count - 1})
        }}""",
    )
    rows = np.arange(2 * count, dtype="int32").reshape(count, 2)
    scaled, stacked, share = main(*range(-count, 0), tuple(rows))
    np.testing.assert_array_equal([scaled, stacked], [rows * np.arange(-count, 0)[:, None]] * 2)
    assert (share, failure(main, *[0] * count, tuple(rows)).line) == (-7, 4)
    bodies = re.findall(r"^define [^\n]*@routine.*?^}", text_for_llvm(main), re.DOTALL | re.MULTILINE)
    assert max(body.count("\n") for body in bodies) < 2000


def test_a_wide_tuple_is_taken_apart_whether_or_not_it_is_shared():
    type = f"({each(70, 'Tensor[(2), int32]')})"
    main = function(f"""
        def @turned(%t: {type}, %n: int32) -> {type} {{
          if (%n == 0) {{ %t }} else {{ @turned(({each(68, "%t.{next}")}, %t.0 + %t.0, %t.1), %n - 1) }}
        }}
        def @main(%t: {type}) {{ let %once = @turned(%t, 1); (%once, @turned(%once, 2)) }}""")
    states = [list(np.arange(140, dtype="int32").reshape(70, 2))]
    for _ in range(3):
        states.append([*states[-1][1:69], 2 * states[-1][0], states[-1][1]])
    np.testing.assert_array_equal(main(tuple(states[0])), states[1::2])


def test_a_match_of_many_constructors():
    types = f"type T {{ {each(300, 'C{i}(int32)')} }}"
    main = batonvm.compile(
        batonvm.parse(f"{types} def @main(%t: T) {{ match (%t) {{ {each(300, 'C{i}(%x) => %x + {i}')} }} }}")
    )["main"]
    assert [main(ADT(f"C{number}", (1,))) for number in range(300)] == list(range(1, 301))
