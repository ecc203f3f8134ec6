"""Neither calls nor data are limited by Python's stack."""

import pickle

import pytest
from batonvm import ADT
from batonvm.vm.executors import debug, interpreter
from support import function

CHAIN = """type Chain { Link(Chain), End }
def @main(%n: int32) -> Chain { if (%n == 0) { End } else { Link(@main(%n - 1)) } }
def @count(%chain: Chain, %n: int32) -> int32 { match (%chain) { Link(%rest) => @count(%rest, %n + 1), End => %n } }
def @both(%n: int32) -> int32 { @count(@main(%n), 0) }"""


def test_deep_recursion(executor):
    depth = 2_000_000 if executor == "vm" else 100_000
    assert function(CHAIN, executor, "both")(depth) == depth


@pytest.mark.parametrize(
    "text",
    [
        "def @main(%n: int32) -> int32 { if (%n == 0) { 7 } else { @main(%n - 1) } }",
        """def @main(%n: int32) -> int32 { if (%n == 0) { 7 } else { @other(%n, 1, 2, 3, 4, 5, 6, Some(%n)) } }
        def @other(%n, %a, %b, %c, %d, %e, %f, %o: Option[int32]) -> int32 {
          match (%o) { Some(%m) => @main(%m - %a), None => %n + %b + %c + %d + %e + %f }
        }""",
        """def @apply[A, B](%f: fn(A) -> B, %x: A) -> B { %f(%x) }
        def @main(%n: int32) -> int32 { if (%n == 0) { 7 } else { @apply(fn (%k: int32) { @main(%k - 1) }, %n) } }""",
        "def @main(%n: int32) -> int32 { let %r = (let %k = %n - 1; if (%n == 0) { 7 } else { @main(%k) }); %r }",
    ],
    ids=["itself", "mutual", "closure", "through a let"],
)
def test_tail_calls_take_no_stack(text, executor, monkeypatch):
    for module in (debug, interpreter):
        monkeypatch.setattr(module, "MAX_INTERPRETED_DEPTH", 10)
    assert function(text, executor)(10**8 if executor == "vm" else 1000) == 7


def test_a_long_chain_crosses_into_python_and_back():
    length = 200_000
    chain = function(CHAIN)(length)
    assert repr(chain) == "ADT('Link', (" * length + "ADT('End', ())" + ",))" * length
    assert pickle.loads(pickle.dumps(chain)) == chain != ADT("Link", (chain,))
    assert function(CHAIN, name="count")(chain, 0) == length


def test_a_deep_tree_is_freed_without_recursion():
    text = """type T { Fork(T, Tensor[(1), int32], T), Leaf }
    def @grow(%n: int32, %t: T) -> T {
      let %x = %n + ones(shape=[1], dtype="int32");
      if (%n == 0) { %t } else { @grow(%n - 1, if (mod(%n, 3) == 0) { Fork(Leaf, %x, %t) } else { Fork(%t, %x, Leaf) }) }
    }
    def @main(%n: int32) { @grow(%n, Leaf); %n }"""
    assert function(text)(1_000_000) == 1_000_000


def test_sharing_survives_the_boundary(executor):
    text = """type T { Fork(T, T), Leaf }
    def @main(%n: int32, %t: T) -> T { if (%n == 0) { %t } else { @main(%n - 1, Fork(%t, %t)) } }"""
    main = function(text, executor)
    tree = main(40, main(40, ADT("Leaf")))
    assert tree.fields[0] is tree.fields[1]
    assert tree == main(80, ADT("Leaf"))
