"""Other code in the process behaves as it does without batonvm."""

import gc
import json
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import batonvm
import batonvm.compat as tvm
import numpy as np
import pytest
from batonvm import ADT
from batonvm.compat import relay
from batonvm.ir.limits import deep_recursion
from batonvm.vm.boundary.host import HOST_FUNCTIONS
from support import function, in_new_process, refusal, script

DEEP_JSON = "[" * 1_000_000
NESTED = "def @main(%x: int32) { " + "if (%x > 0) { abs(" * 600 + "%x" + ") } else { 0 }" * 600 + " }"


def on_another_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def room():
    try:
        return room() + 1
    except RecursionError:
        return 0


def test_only_the_compiling_thread_may_recurse_further():
    limit, usual = sys.getrecursionlimit(), room()
    with deep_recursion(), deep_recursion():
        assert (sys.getrecursionlimit(), on_another_thread(room) < limit < 100_000 < room()) == (limit, True)
    assert room() == usual


def test_a_limit_that_is_set_meanwhile_stays():
    limit, usual = sys.getrecursionlimit(), room()
    try:
        with deep_recursion():
            on_another_thread(lambda: sys.setrecursionlimit(limit + 77))
            assert room() > 100_000
        assert (sys.getrecursionlimit(), room()) == (limit + 77, usual + 77)
    finally:
        sys.setrecursionlimit(limit)


def test_a_registered_function_has_the_usual_limit(executor, monkeypatch):
    monkeypatch.setitem(HOST_FUNCTIONS, "decode", lambda: json.loads(DEEP_JSON))
    main = function(script('@R.function(pure=False)\ndef main(): return R.call_packed("decode")'), executor)
    with pytest.raises(RecursionError), deep_recursion():
        main()


@pytest.mark.parametrize(
    "text",
    [
        f"def @main() {{ 1 }}\n#[metadata]\n{DEEP_JSON}",
        '{"nodes": ' + DEEP_JSON,
        f"metadata = tvm.ir.load_json('{DEEP_JSON}')\n" + script("def main(): return metadata['a'][0]"),
        script(f"def main(x: R.Tensor(())): return x{'+x' * 300_000}"),
    ],
    ids=["Relay's metadata", "a saved module", "Relax's metadata", "Python"],
)
def test_deep_input_for_a_parser_in_c_is_refused(text):
    assert len(str(refusal(text))) < 500


def compile_near_the_limit_on_a_small_stack(with_reference):
    text = NESTED.replace("{ if", "{ let %r = ref(%x); if", 1).replace("(%x)" + " } else", "(ref_read(%r)) } else", 1)

    def descend():
        return descend() if room() > 60 else function(text if with_reference else NESTED)(7)

    threading.stack_size(4 << 20 if sys.version_info[:2] == (3, 13) else 128 << 10)  # 3.13 frees values recursively
    assert on_another_thread(descend) == 7


@pytest.mark.parametrize("with_reference", [False, True])
def test_a_deep_caller_with_a_small_stack_compiles_a_deep_program(with_reference):
    in_new_process(compile_near_the_limit_on_a_small_stack, with_reference)


def states_during(work):
    """Each value that the settings of the process had at some call."""
    seen = set()

    def look(*_):
        seen.add((gc.isenabled(), gc.get_threshold(), sys.getrecursionlimit(), id(sys.stdout), id(warnings.filters)))

    sys.setprofile(look)
    try:
        work()
    finally:
        sys.setprofile(None)
    return seen


def test_no_setting_of_the_process_changes_even_for_a_moment(executor):
    def work():
        value = function("def @main(%xs: List[int32]) { (@rev(%xs),) }", executor)([1, 2])[0]
        assert value == ADT("Cons", (2, ADT("Cons", (1, ADT("Nil"))))) and repr(value) and value.__reduce__()
        batonvm.parse(script('def main(x: R.Tensor(("n",))): return x'))

    assert len(states_during(work)) == 1


def test_a_script_with_an_odd_escape_leaves_the_warnings_alone():
    with warnings.catch_warnings(action="error"):
        filters = list(warnings.filters)
        batonvm.parse(script('def main(x: R.Tensor(())):\n    R.func_attr({"note": "\\d"})\n    return x'))
        assert warnings.filters == filters


def test_what_one_thread_has_entered_is_its_own():
    with tvm.transform.PassContext(opt_level=0), tvm.target.Target("llvm"):
        assert on_another_thread(lambda: tvm.transform.PassContext.current().opt_level) == 2
        assert on_another_thread(tvm.target.Target.current) is None


def test_a_workload_has_its_own_random_numbers():
    np.random.seed(1)
    expected = np.random.RandomState(1).rand()
    _, params = relay.testing.create_workload(relay.var("a_weight", shape=(3, 3)), seed=5)
    assert np.array_equal(params["a_weight"].numpy(), np.random.RandomState(5).uniform(-1, 1, (3, 3)).astype("float32"))
    assert np.random.rand() == expected


def test_numpy_may_be_set_to_raise_on_underflow(executor):
    relay_text = "def @main(%x: Tensor[(1), float16]) { (%x * 1e-7f16, 1e-60f) }"
    relax_text = script('def main(x: R.Tensor((1,), "float16")): return x * R.const([1e-9], "float16"), R.const(1e-40)')
    with np.errstate(all="raise"):
        for text in (relay_text, relax_text):
            assert function(batonvm.parse(text).astext(), executor)([1e-6])[0].tolist() == [0]
        assert relay.const(1e-60).data.numpy() == 0
        assert set(np.geterr().values()) == {"raise"}
