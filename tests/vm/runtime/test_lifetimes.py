"""What outlives a call or an executable, what does not, and what happens when memory runs out."""

import gc
import os
import resource
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import batonvm
import numpy as np
import pytest
from batonvm.kernels import jit
from support import failure, floats, function, in_new_process, script

MIB = 1 << 20
on_linux = pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads sizes as Linux gives them")

RESULTS = """def @main(%x: Tensor[(?), float32], %w: Tensor[(9000), float32]) {
  let %twice = %x + %x;
  (%twice, reshape(%twice, newshape=[2, -1]), %w, Cons(%x * 3f, Nil), fn (%k: float32) { %twice * %k + %w }, ref(%w))
}"""
LISTS = """def @count(%n: int32) -> List[int32] { if (%n == 0) { Nil } else { Cons(%n, @count(%n - 1)) } }
def @main(%n: int32, %divisor: int32, %x: Tensor[(?), float32]) { (%x + %x, @length(@count(%n)) / %divisor) }"""
GROWING = """def @main(%n: int32, %held: List[Tensor[(9000), int32]]) -> int32 {
  if (%n == 0) { @length(%held) } else {
    @main(%n - 1, Cons(full(%n, shape=[9000], dtype="int32"), %held)) } }"""


@pytest.mark.parametrize("origin", ["debug", "bytecode", "vm", "saved"])
def test_results_outlive_their_executable(origin, tmp_path):
    def results(x, weight):
        module = batonvm.parse(RESULTS, params={"w": weight})
        if origin != "saved":
            return batonvm.create_executor(module, origin)["main"](x)
        batonvm.compile(module).save(tmp_path / "m.bvm")
        return batonvm.load_executable(tmp_path / "m.bvm")["main"](x)

    x = np.arange(9000, dtype="float32")
    tensors, closure = results(x.copy(), -x)[:4], results(x.copy(), -x)[4]
    reference = results(x.copy(), -x)[5]
    for _ in range(2):  # to take over whatever memory was freed
        gc.collect()
        results(np.zeros_like(x), np.zeros_like(x))
    twice, view, weight, listed = tensors
    seen = twice, view.ravel(), weight, listed.fields[0], closure(5), reference.value
    assert np.array_equal(seen, np.outer([2, 2, -1, 3, 9, -1], x))


def test_code_is_unloaded_although_its_arrays_live(monkeypatch):
    function(LISTS)  # the run-time library stays
    libraries, link = weakref.WeakSet(), jit.link
    monkeypatch.setattr(jit, "link", lambda *args: libraries.add(library := link(*args)) or library)
    main = function(LISTS)
    doubled, _ = main(1, 1, np.ones(100_000, "float32"))
    assert len(libraries) == 1
    del main
    gc.collect()
    assert (len(libraries), doubled.sum()) == (0, 200_000)


@pytest.mark.parametrize(("side", "cause"), [(10**7, "out of memory"), (2**32, "too large"), (2**62 + 1, "too large")])
def test_a_size_from_the_data_that_cannot_be_had(side, cause, executor):
    relay = 'def @main(%n: int64) {\n let %s = stack((%n, %n));\n dyn.ones(%s, dtype="float32") }'
    relax = script(
        """
        @T.prim_func
        def f(N: T.Buffer((), "int64"), A: T.Buffer((1, 1), "float32")):
            scratch = T.alloc_buffer((N[()], N[()]), "float32")
            A[0, 0] = scratch[0, 0] + 1.0""",
        'def main(n: R.Tensor((), "int64")): return R.call_tir(Module.f, (n,), R.Tensor((1, 1), "float32"))',
    )
    for text, line in ((relay, 3), (relax, 5)):
        main = function(text, executor)
        error = failure(main, side)
        assert (error.line, cause in error.message) == (line, True)
        assert main(1).tolist() == [[1]]


def test_an_argument_that_cannot_be_copied():
    main = function("\ndef @main(%x: Tensor[(?), int8]) { sum(%x) }")
    error = failure(main, np.broadcast_to(np.int8(1), 2**48))
    assert (error.line, "out of memory" in error.message) == (2, True)


# These measure or limit a whole process, and so each gets its own.


def process_bytes(is_resident=True):
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[is_resident]) * resource.getpagesize()


def call_from_eight_threads():
    main, x = function(LISTS), np.ones(20_000, "float32")

    def call(number):
        length = 700_000 if number % 1000 < 8 else number % 100
        if number % 3 == 0:
            assert failure(main, length, 0, x).line == 2
        elif number % 7 == 0:
            assert "parameter `x`" in failure(main, length, 1, "no tensor").message
        else:
            assert main(length, 1, x)[1] == length

    main(1, 1, x)
    before = process_bytes()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda first: [call(number) for number in range(first, 10_000, 8)], range(8)))
    page_tables = 0 if can_limit_the_address_space() else 8 * 6 * MIB  # QEMU's own, for the stack of each call
    assert (grown := process_bytes() - before) < 64 * MIB + page_tables, grown


def make_and_drop_executables():
    os.environ["BATONVM_CACHE"], sizes = "off", []
    for _ in range(2):
        for _ in range(40):
            assert function("def @main(%x: Tensor[(1), float32]) { %x + %x }")(floats(1)) == 2
        sizes.append(process_bytes())
    assert sizes[1] - sizes[0] < MIB, sizes


def exhaust_the_address_space():
    mains = [function(GROWING, kind) for kind in ("vm", "bytecode", "debug")]
    assert [main(3, []) for main in mains] == [3] * 3
    hard = resource.getrlimit(resource.RLIMIT_AS)[1]
    resource.setrlimit(resource.RLIMIT_AS, (process_bytes(is_resident=False) + 64 * MIB, hard))
    for main in mains:
        error = failure(main, 2**30, [])
        assert (error.line in (1, 3), "out of memory" in error.message) == (True, True)  # 1 if Python itself ran out
        assert main(500, []) == 500


def can_limit_the_address_space():
    soft, hard = limits = resource.getrlimit(resource.RLIMIT_AS)
    if soft != resource.RLIM_INFINITY:
        return True
    resource.setrlimit(resource.RLIMIT_AS, (1 << 60, hard))
    has_changed = resource.getrlimit(resource.RLIMIT_AS) != limits
    resource.setrlimit(resource.RLIMIT_AS, limits)
    return has_changed


@on_linux
@pytest.mark.parametrize("check", [call_from_eight_threads, make_and_drop_executables, exhaust_the_address_space])
def test_the_memory_of_a_process(check):
    if check is exhaust_the_address_space and not can_limit_the_address_space():
        pytest.skip("QEMU ignores the limit, which would hold for the emulator too")
    in_new_process(check)
