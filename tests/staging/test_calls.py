"""What `batonvm.jit` does around the compiled code: specialising, globals, changed arguments, errors and `lower`."""

from __future__ import annotations

import enum
import linecache
import os
import pickle
import subprocess
import sys
import traceback
from collections import Counter, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

import batonvm
import numpy as np
import pytest
from plain import agrees, assert_same, refusal


@dataclass(frozen=True)
class Leaf:
    value: int


@dataclass(frozen=True)
class Pair:
    left: Leaf | Pair
    right: Leaf | Pair


class Point(NamedTuple):
    x: float
    name: str


@dataclass
class Account:
    balance: int = 0
    log: list = field(default_factory=list)
    other: Account | None = None

    @batonvm.jit
    def pay(self, amount):
        self.balance -= amount
        self.log.append(amount)
        return self


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


def compilations(compiled):
    return [each for own in compiled._specialisations.values() for each in own]


def total(tree):
    return tree.value if isinstance(tree, Leaf) else total(tree.left) + total(tree.right)


@batonvm.jit
def double(x):
    """Twice."""
    return x + x


VALUES = [
    *[1, 2.5, True, None, "é\ud800😀", "\ufeffa", "", np.float32(1), np.int8(-3), np.True_, np.float16(2), np.uint64(2**63), float("inf")],
    *[np.array(3), np.ones((2, 0)), np.arange(6).reshape(2, 3).T, (), (1, ("a", None)), [], [[], [1]], [1, "a", None, 2.0]],
    *[{"a": 1, "b": [np.ones(2)]}, {1: "a", 2: "b"}, {}, {(1, 2), (3, 4)}, Point(1.0, "p"), Pair(Leaf(1), Leaf(2))],
    *[Account(3, [1], Account()), [Colour.RED, Colour.BLUE], tuple(range(40)), (1, [(2, []), (3, [(4, [(5, [(6, [])])])])])],
]  # fmt: skip


def test_values_come_back_as_they_went_in(executor):
    agrees(lambda *values: values, tuple(VALUES), executor=executor)


def test_no_class_is_taken_for_another():
    calls = [(1,), (True,), (1.0,), (np.float64(1),), (np.float32(1),), (np.array(1.0),), ([1],), ((1,),), ("1",)]
    agrees(double.__wrapped__, *calls, *calls)


def test_collections_that_the_program_makes_come_out_as_their_classes():
    def make(xs):
        groups = defaultdict(list)
        for x in xs:
            groups[x % 2].append(x)
        return groups, Counter(xs), deque(xs), set(xs)

    agrees(make, ([1, 2, 3, 1],))


def test_a_new_size_or_shape_of_tree_compiles_nothing():
    compiled = agrees(total, (Leaf(1),), (Pair(Leaf(1), Pair(Leaf(2), Leaf(3))),))
    (first,) = compilations(compiled)
    compiled(Leaf(5))
    assert compilations(compiled) == [first]
    compiled = agrees(lambda x, xs: x.sum() + len(xs), (np.ones(1), [1]), (np.ones(5), []), (np.ones(9), [1, 2]))
    assert len(compilations(compiled)) == 1


def test_arguments_go_by_position_keyword_or_default():
    def scaled(x, /, factor=2, *more, shift=0, **others):
        return x * factor + shift + sum(more) + len(others)

    compiled = batonvm.jit(scaled)
    assert [compiled(1), compiled(1, 3, 4, 5), compiled(1, shift=4, factor=1), compiled(1, a=1)] == [2, 12, 5, 3]
    with pytest.raises(TypeError):
        compiled()


def test_an_axis_may_be_an_argument():
    agrees(lambda x, axis, n: x.sum(axis) * n, *[(np.eye(2, 3), axis, n) for axis in (0, 1, 0) for n in (2, 3)])


def test_functions_may_be_arguments():
    def adder(n):
        return lambda x: x + n

    compiled = agrees(lambda f, x: f(x), (adder(1), 2), (adder(5), 2), (abs, -2), (double, 4), (np.tanh, 0.5))
    assert compiled(Account(5).pay, 2).balance == 3


def test_deep_and_shared_arguments():
    tall = shared = Leaf(1)  # a failure must not show them
    for _ in range(100_000):
        tall = Pair(tall, Leaf(1))
    for _ in range(100):
        shared = Pair(shared, shared)
    count, result = batonvm.jit(total)(tall), batonvm.jit(lambda tree: tree)(shared)
    is_shared = result.left is result.right
    assert count == 100_001 and is_shared


def test_what_cannot_cross_is_refused():
    looped = [1]
    looped.append(looped)
    assert "`x` holds the complex" in refusal(lambda x: x, 1j).message
    assert "holds itself" in refusal(lambda x: len(x), looped).message
    assert "cannot be returned" in refusal(lambda x: lambda: x, 1).message
    with pytest.raises(OverflowError):
        double(2**70)
    with pytest.raises(TypeError, match="written in Python"):
        batonvm.jit(len)


# Globals

SCALE, TABLE, SEEN = 2, np.arange(3), []


def helper(x):
    return x


def test_a_global_that_is_rebound_or_changed_is_seen(monkeypatch):
    compiled = batonvm.jit(lambda i: helper(TABLE[i] * SCALE))
    assert compiled(1) == 2
    for name, value in [("SCALE", 3), ("SCALE", 4), ("SCALE", 0.5), ("TABLE", np.ones(2, "int8")), ("TABLE", [7, 8]), ("helper", abs)]:  # fmt: skip
        monkeypatch.setitem(globals(), name, value)
        assert_same(compiled(1), compiled.__wrapped__(1))
    TABLE[1] = -10
    assert compiled(1) == 5.0


def test_a_global_is_changed_by_the_program():
    note = batonvm.jit(lambda x: SEEN.append(x))
    note(1), note(2)
    assert SEEN == [1, 2]


# Changed arguments


def test_changes_show_in_the_arguments_themselves(executor):
    def change(grid, rows, table, accounts, seen):
        grid[0] += 1
        rows[1][0] = 5
        rows.append(np.zeros(1))
        table["count"] += 1
        accounts[0].balance = 9
        seen.add(3)

    args = np.ones((2, 2)).T, [np.zeros(2), np.zeros(3)], {"count": 1, "kept": [1]}, [Account(), Account()], {1}
    agrees(change, args, executor=executor)


def test_an_array_is_written_where_it_is_and_what_is_returned_keeps_its_identity():
    def fill(x, y):
        x[::2] = 1
        return x, y, y.copy()

    whole, other = np.zeros(6), np.zeros(2)
    x, y, copy = batonvm.jit(fill)(part := whole[1:4], other)
    assert x is part and y is other and copy is not other
    assert whole.tolist() == [0, 1, 0, 1, 0, 0]
    log = (account := Account(5)).log
    assert account.pay(2) is account and account.log is log and account == Account(3, [2])


def test_writes_before_an_exception_show():
    def fill(x, log, account):
        for i in range(5):
            log.append(i)
            account.balance += 1
            x[i] = 1

    agrees(fill, (np.zeros(3), [], Account()), (np.zeros(6)[::2], [7], Account()))


def test_a_read_only_array_is_not_written():
    (x := np.zeros(2)).flags.writeable = False
    compiled = batonvm.jit(lambda x, n: [x.fill(1) for _ in range(n)])
    compiled(x, 0)
    with pytest.raises(ValueError, match="read-only"):
        compiled(x, 1)
    assert not x.any()


def test_arguments_that_are_one_are_refused_if_one_is_written():
    def shift(target, source):
        target[0] = source[0] + 1
        return source[0]

    x, xs = np.zeros(4), [1]
    for args, names in [((x, x), "`target` and `source`"), ((x[1:], x[:3]), "`source` and `target`"), ((xs, xs), "`target` and `source`")]:  # fmt: skip
        error = refusal(shift, *args)
        assert names in error.message and "target[0] =" in str(error)
    assert batonvm.jit(shift)(x[::2], x[1::2]) == 0
    assert "`rows[0]` and `rows[1]`" in refusal(lambda rows: rows[0].append(1), [xs, xs]).message


def test_a_result_that_holds_itself_is_refused():
    def ring():
        first = Account()
        first.other = Account(1, [], first)
        return first

    assert "holds itself" in refusal(ring).message


# Errors


def test_a_fault_has_the_lines_of_the_calls():
    def inner(xs, i):
        return xs[i] + 1

    def outer(xs):
        return inner(xs, 0) + inner(xs, len(xs))

    with pytest.raises(IndexError, match="list index out of range") as raised:
        batonvm.jit(outer)([1, 2])
    *_, caller, callee = traceback.extract_tb(raised.value.__traceback__)
    assert (caller.name, caller.line) == ("outer", "return inner(xs, 0) + inner(xs, len(xs))")
    assert (callee.name, callee.line) == ("inner", "return xs[i] + 1")


def test_endless_recursion_is_an_error_and_the_function_stays_usable():
    def depth(n):
        return 0 if n == 0 else 1 + depth(n - 1)

    compiled = batonvm.jit(depth)
    with pytest.raises(RecursionError):
        compiled(-1)
    assert compiled(100_000) == 100_000


def run(tmp_path, text, **environment):
    (script := tmp_path / "my script.py").write_bytes(text.encode())
    done = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, env=os.environ | environment, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_loop_can_be_interrupted_and_its_writes_show(tmp_path):
    text = """
import batonvm, numpy as np, signal
@batonvm.jit
def spin(x, n):
    for i in range(n):
        x[0] = i
x = np.zeros(1)
spin(x, 1)
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.1)
try:
    spin(x, 10**18)
except KeyboardInterrupt:
    print(x[0] > 0)
"""
    assert run(tmp_path, text) == "True\n"


# Where it is used


def test_a_second_process_takes_the_code_from_the_cache(tmp_path):
    text = "\ufeff# café\r\nimport batonvm\r\n\r\n@batonvm.jit\r\ndef f(xs, s):\r\n    a, b = 'é', 0\r\n    for x in sorted(xs):\r\n        a, b = a + s, b + x\r\n    return len(a), b\r\nprint(f([2, 1], 'x'))\r\n"
    files = []
    for seed in "12":
        assert run(tmp_path, text, BATONVM_CACHE=str(tmp_path / "cache"), PYTHONHASHSEED=seed) == "(3, 3)\n"
        files.append(sorted((tmp_path / "cache").rglob("*")))
    assert files[0] == files[1]


def test_a_notebook_cell_is_read_from_the_line_cache(monkeypatch):
    cell = "import batonvm\n@batonvm.jit\ndef f(x):\n    return x + 1\n"
    monkeypatch.setitem(linecache.cache, "<cell-1>", (len(cell), None, cell.splitlines(True), "<cell-1>"))
    exec(compile(cell, "<cell-1>", "exec"), names := {})
    assert names["f"](1) == 2
    exec(cell, names)
    with pytest.raises(batonvm.CompileError, match="cannot be found"):
        names["f"](1)


def test_threads_and_pickle():
    compiled = batonvm.jit(total)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compiled, [Pair(Leaf(n), Leaf(1)) for n in range(40)])) == list(range(1, 41))
    assert pickle.loads(pickle.dumps(compiled))(Leaf(3)) == 3
    assert pickle.loads(pickle.dumps(double)) is double and double.__doc__ == "Twice."


def test_a_lowered_module_prints_compares_and_saves(tmp_path):
    def score(tree, points, options, scale):
        return total(tree) * TABLE * options["k"] + sum((p.x for p in points if p.name != "b"), 0.0), scale is None

    args = Pair(Leaf(1), Leaf(2)), [Point(1.0, "a"), Point(2.0, "b")], {"k": 2, "unused": [None, 1]}, None
    module = batonvm.jit(score).lower(*args)
    assert batonvm.parse(str(module)) == module
    assert batonvm.compare(module, *args)
    batonvm.compile(module).save(tmp_path / "score.bvm")
    np.testing.assert_array_equal(batonvm.load_executable(tmp_path / "score.bvm")["main"](*args)[0], score(*args)[0])


def test_a_lowered_module_gives_the_changes_beside_its_result(executor):
    def bump(x):
        x[0] += 1
        return 5

    result, changes = batonvm.create_executor(batonvm.jit(bump).lower(x := np.zeros(2)), executor)["main"](x)
    assert (result, [change.fields[0].tolist() for change in changes], x[0]) == (5, [[1, 0]], 0)


def test_the_text_of_a_program_is_the_same_each_time():
    source = "def total(xs):\n    return [x * y for x in xs for y in xs]\n"
    texts = []
    for name in ("<first>", "<other>"):
        linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
        exec(compile(source, name, "exec"), names := {})
        texts.append(str(batonvm.jit(names["total"]).lower([1, 2])))
    assert "%at2_" in texts[0]
    assert texts[0] == texts[1]
