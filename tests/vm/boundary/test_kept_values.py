"""Values that stay on the machine's side between calls."""

import copy
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import batonvm
import numpy as np
import pytest
from batonvm import KeptTensor
from batonvm.vm.boundary import context
from batonvm.vm.boundary.bridge import UnreadADT
from batonvm.vm.runtime.library import runtime
from support import assert_interruptible, failure, function, in_new_process, kept_bytes

SEARCH = """type Set { Empty, Node(Set, int64, Set) }
def @insert(%t: Set, %key: int64) -> Set {
  match (%t) {
    Empty => Node(Empty, %key, Empty),
    Node(%l, %k, %r) => if (%key < %k) { Node(@insert(%l, %key), %k, %r) } else { Node(%l, %k, @insert(%r, %key)) },
  }
}
def @total(%t: Set) -> int64 { match (%t) { Empty => 0i64, Node(%l, %k, %r) => @total(%l) + %k + @total(%r) } }
def @build(%keys: List[int64]) { @foldl(@insert, Empty, %keys) }
def @with_count(%t: Set, %divisor: int64) { let %new = @insert(%t, 5i64); (%new, (@total(%new) / %divisor, Some(%t))) }
def @forever(%t: Set) -> int32 { @forever(match (@insert(%t, 1i64)) { Node(_, _, _) => %t, Empty => Empty }) }
def @summer(%t: Set) { fn (%more: int64) { @total(%t) + %more } }
def @same[A](%x: A) { %x }"""
CACHE = """def @main(%cache: Tensor[(2, ?, 3), float32], %x: Tensor[(2, 1, 3), float32], %divisor: int32) {
  let %longer = concatenate((%cache, %x), axis=1);
  (%longer, sum(%longer), 1 / %divisor)
}
def @rows(%cache: Tensor[(?, ?, 3), float32]) { (reshape(%cache, newshape=[-1, 3]), Some(%cache)) }
def @wrong(%cache: Tensor[(3, ?, 3), float32]) { %cache }"""
KEYS = [int(key) for key in np.random.default_rng(0).permutation(300)]


def executable(text, executor="vm"):
    return batonvm.create_executor(batonvm.parse(text), executor)


@pytest.mark.parametrize("origin", ["debug", "bytecode", "vm", "saved"])
def test_a_tree_passes_between_functions_without_being_read(origin):
    search = pickle.loads(pickle.dumps(executable(SEARCH))) if origin == "saved" else executable(SEARCH, origin)
    tree = search["build"](KEYS)
    longer, (total, option) = search["with_count"](tree, 1)
    (before,) = option.fields
    assert (total, search["total"](before), search["summer"](search["same"](longer))(1)) == (44855, 44850, 44856)
    assert {type(tree), type(longer), type(before)} == {UnreadADT}
    assert before == tree != longer


def test_a_new_version_shares_the_old_one_and_each_is_freed_with_its_last_reference():
    search, start = executable(SEARCH), kept_bytes()
    tree = search["build"](KEYS)
    whole = kept_bytes() - start
    newer = search["insert"](tree, 7)
    assert whole == 300 * 32 and kept_bytes() - start < whole + 30 * 32
    del tree
    assert kept_bytes() - start == whole + 32
    left = newer.fields[0]
    del newer
    assert 0 < kept_bytes() - start < whole
    del left
    assert kept_bytes() == start


def test_a_write_to_an_array_that_was_read_goes_back_in(executor):
    search = executable(SEARCH, executor)
    tree = search["build"]([2, 1, 3])
    other = search["same"](tree)
    tree.fields[0].fields[1][...] = 100
    assert (search["total"](tree), search["total"](other)) == (105, 6)


def test_another_executable_takes_it_by_its_value(executor):
    tree = executable(SEARCH)["build"](KEYS)
    assert executable(SEARCH.replace("type Set", "type A { First(int8) } type Set"), executor)["total"](tree) == 44850
    narrow = executable(SEARCH.replace("int64", "int32").replace("i64", ""), executor)["total"]
    assert "at t.fields[0]" in failure(narrow, executable(SEARCH)["build"](KEYS)).message


@pytest.mark.parametrize("claimed", ["?", "1000000"])
def test_sizes_that_were_not_checked_are_checked(claimed, executor):
    both = executable(
        f"""def @make(%x: Tensor[(?), int32]) -> List[Tensor[({claimed}), int32]] {{ Cons(%x, Nil) }}
        def @use(%xs: List[Tensor[(1000000), int32]]) {{ sum(@hd(%xs)) }}
        def @guarded(%xs: List[Tensor[(1000000), int32]], %y: Tensor[(?), int32]) {{ sum(@hd(%xs)) + %y }}""",
        executor,
    )
    assert "at xs[0], expected Tensor[(1000000), int32]" in failure(both["use"], both["make"]([1])).message
    assert "1000000" in failure(both["guarded"], both["make"]([1]), [1]).message


def test_it_survives_a_failed_and_an_interrupted_call():
    search = executable(SEARCH)
    tree = search["build"](KEYS)
    failure(search["with_count"], tree, 0)
    assert_interruptible(search["forever"], tree)
    assert tree == search["build"](KEYS)


def test_threads_share_it():
    search, start = executable(SEARCH), kept_bytes()
    insert, total, trees = search["insert"], search["total"], [search["build"](KEYS)]

    def work(key):
        mine = trees[0]
        for _ in range(200):
            mine = insert(mine, key)
        return int(total(mine)) - 200 * key, trees[0].fields[1].item()

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(work, range(32))) == {(44850, KEYS[0])}
    trees.clear()
    assert kept_bytes() == start


@pytest.mark.parametrize("width", [3, 3000])
def test_a_kept_cache_grows_and_its_older_versions_stay(width, executor):
    model = executable(CACHE.replace(", 3)", f", {width})").replace(", 3]", f", {width}]"), executor)
    steps = np.random.default_rng(0).integers(9, size=(20, 2, 1, width)).astype("float32")
    versions = [np.zeros((2, 0, width), "float32")]
    for x in steps:
        if len(versions) % 7 == 0:
            failure(model["main"].keep, versions[-1], x + 50, 0)
        cache, total, _ = model["main"].keep(versions[-1], x, 1)
        versions.append(cache)
    branch, _, _ = model["main"](versions[12], steps[0], 1)
    whole = np.concatenate(steps, axis=1)
    assert (type(cache), cache.shape, cache.dtype, total) == (KeptTensor, whole.shape, "float32", whole.sum())
    assert all(np.array_equal(version, whole[:, :length]) for length, version in enumerate(versions))
    assert np.array_equal(branch, np.concatenate([whole[:, :12], steps[0]], axis=1))
    rows, option = model["rows"](cache)
    assert np.array_equal(rows, whole.reshape(-1, width)) and np.array_equal(option.fields[0], whole)
    assert f"but got Tensor[(2, 20, {width}), float32]" in failure(model["wrong"], cache).message


def test_a_kept_cache_is_not_copied_for_each_step():
    main, x, start = function(CACHE), np.ones((2, 1, 3), "float32"), kept_bytes()
    versions = [x]
    for _ in range(1000):
        versions.append(main.keep(versions[-1], x, 1)[0])
    assert kept_bytes() - start < 1000 * (100 + 5 * x.nbytes)


def test_keep_reaches_the_tensors_of_a_data_value(executor):
    cache = "Tensor[(?, 3), float32]"
    text = f"""def @main(%caches: List[{cache}], %x: Tensor[(1, 3), float32]) {{
      @map(fn (%cache: {cache}) {{ concatenate((%cache, %x)) }}, %caches) }}"""
    main, x = function(text, executor), np.ones((1, 3), "float32")
    layers = [x, 2 * x]
    for round in range(6):
        layers = main.keep(list(layers) if round % 2 else layers, x)
    assert layers == main([np.asarray(each)[:-1] for each in layers], x)
    assert [(type(each), np.asarray(each).sum()) for each in layers] == [(KeptTensor, 21), (KeptTensor, 24)]
    assert [each.sum() for each in main(layers, x)] == [24, 27]
    assert [each.sum() for each in pickle.loads(pickle.dumps(layers))] == [21, 24]


def test_threads_append_to_one_kept_tensor():
    main, cache = function(CACHE), np.zeros((2, 0, 3), "float32")
    for _ in range(5):
        cache = main.keep(cache, np.zeros((2, 1, 3), "float32"), 1)[0]
    with ThreadPoolExecutor(8) as pool:
        longer = list(pool.map(lambda n: main.keep(cache, np.full((2, 1, 3), n, "float32"), 1)[0], range(64)))
    assert [np.asarray(each).sum() for each in longer] == [6 * n for n in range(64)]


def test_a_kept_tensor_is_never_written_to(executor):
    update = 'scatter(%x, zeros(shape=[1], dtype="int32"), ones(shape=[1], dtype="float32"), axis=0)'
    main = function(f"def @main(%x: Tensor[(?), float32]) {{ {update} * 3f }}", executor)
    kept = main.keep(np.ones(9000, "float32"))
    np.asarray(kept)[:] = 0
    assert (main(kept)[:2].tolist(), np.from_dlpack(kept)[:2].tolist()) == ([3, 9], [3, 3])
    assert pickle.loads(pickle.dumps(kept)).sum() == copy.deepcopy(kept).sum() == 27000


def test_what_a_reference_holds_is_kept():
    main = function(SEARCH + "def @main(%keys: List[int64]) { let %t = ref(@build(%keys)); "
        "fn (%key: int64) { ref_write(%t, @insert(ref_read(%t), %key)); @total(ref_read(%t)) / %key } }")  # fmt: skip
    start, add = kept_bytes(), main(KEYS)
    failure(add, 0)
    assert (add(1), kept_bytes() - start) == (44851, 301 * 32)
    del add
    assert kept_bytes() == start


ALLOCATING = """def @main(%held: List[(Tensor[(?, 200), float32], int64)], %cache: Tensor[(2, ?), float32], %f: fn(int64) -> List[int64]) {
  let %more = @map(fn (%x: (Tensor[(?, 200), float32], int64)) { (concatenate((%x.0, %x.0 + 1f)), %x.1 + 1i64) }, %held);
  let %cell = ref(fn () { %more });
  ref_write(%cell, fn () { ref_read(%cell)() });
  (@concat(%more, %held), concatenate((%cache, %cache), axis=1), %f(3i64), fn () { %more }, %cell)
}
def @start(%x: Tensor[(?, 200), float32]) { Cons((%x, 1i64), Cons((%x * 2f, 2i64), Nil)) }
def @cache(%x: Tensor[(2, ?), float32]) { %x }"""


def summary(result):
    joined, cache, numbers, closure, _ = result
    return [(np.sum(x), int(n)) for x, n in (*joined, *closure())], np.asarray(cache).sum(), list(numbers)


@pytest.mark.parametrize("keeps", [False, True])
def test_each_allocation_of_a_call_fails_in_turn(keeps):
    in_new_process(fail_each_allocation, keeps)  # where its many collections have little to visit


def fail_each_allocation(keeps):
    model, refuse = executable(ALLOCATING), runtime().function("fail_allocation", 1)
    held, cache = model["start"](np.ones((30, 200), "float32")), model["cache"].keep(np.ones((2, 3000), "float32"))
    main = model["main"].keep if keeps else model["main"]
    expected, start = summary(main(held, cache, lambda n: [n, n])), kept_bytes()
    for number in itertools.count(1):
        context.idle_contexts[-1].clear_down_to(0)  # so that small objects need a new chunk
        refuse(number)
        try:
            outcome = summary(main(held, cache, lambda n: [n, n]))
        except (batonvm.ExecutionError, MemoryError) as error:  # the latter from reading a result
            outcome = expected if isinstance(error, MemoryError) or "out of memory" in error.message else error
        finally:
            is_past_the_last = refuse(0)
        assert outcome == expected
        assert kept_bytes() == start and not any(each.holds_objects() for each in context.idle_contexts)
        if is_past_the_last:
            break
    assert number > 30 and summary(main(held, cache, lambda n: [n, n])) == expected
    assert (type(held), [x.sum() for x, _ in held], np.asarray(cache).sum()) == (UnreadADT, [6000, 12000], 6000)


def test_a_large_tensor_in_a_data_value_is_read_once_or_copied():
    model = executable("def @main(%x: Tensor[(?), float32]) { Some(%x + %x) } def @same[A](%x: A) { %x }")
    first = model["main"](np.ones(9000, "float32"))
    second = model["same"](first)
    first.fields[0][:] = 0
    second.fields[0][0] = 0
    assert (first.fields[0].sum(), second.fields[0].sum()) == (0, 17998)
    assert first.fields[0].flags.owndata and not second.fields[0].flags.owndata
