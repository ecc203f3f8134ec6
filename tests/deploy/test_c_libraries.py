"""Making a library, and C programs that use one."""

import mmap
import os
import platform
import re
import shutil
import subprocess
import sys

import batonvm
import numpy as np
import pytest
from batonvm.base import memory
from batonvm.deploy import targets
from batonvm.kernels import jit
from batonvm.vm.runtime.fields import LIMITS
from c_caller import needs_cc
from from_c import built_driver, decoder, driven
from support import ROOT, line_of, script

IS_X86_LINUX = (sys.platform, platform.machine()) == ("linux", "x86_64")
needs_valgrind = pytest.mark.skipif(not (shutil.which("valgrind") and IS_X86_LINUX), reason="needs valgrind on x86")
VALGRIND = ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full", "--errors-for-leak-kinds=all"]
TRIVIAL = "def @main(%x: int32) { %x + 1 }"


def batonvm_in(folder, *words):
    return subprocess.run(
        [sys.executable, "-m", "batonvm", *map(str, words)], cwd=folder, capture_output=True, text=True
    )


@needs_cc
def test_the_example_runs_and_is_clean_under_valgrind(tmp_path):
    cpu = ["--cpu", "x86-64-v2"] * IS_X86_LINUX  # valgrind lacks the newest instructions
    assert batonvm_in(tmp_path, "compile", ROOT / "examples" / "formula.rly", "-o", "formula.so", *cpu).returncode == 0
    strictly = ["-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror"]
    command = ["cc", *strictly, ROOT / "examples" / "formula.c", "-I.", "formula.so", "-Wl,-rpath,.", "-o", "formula"]
    subprocess.run(command, cwd=tmp_path, check=True)
    checker = VALGRIND * bool(shutil.which("valgrind") and IS_X86_LINUX)
    lines = subprocess.run([*checker, "./formula"], cwd=tmp_path, capture_output=True, check=True).stdout.splitlines()
    assert lines[:2] == [b"values: 2 6 12", b"slopes: 3 5 7"] and lines[2].startswith(b"refused at line 25: ")


@needs_cc
def test_a_decoder_loop_gives_the_tokens_of_vm(tmp_path):
    module, args = decoder(), [np.int32(3), np.int32(30)]
    tokens, _ = driven([built_driver(module, tmp_path)], args, times=2)
    assert tokens == batonvm.compile(module)["main"](*args) and len(set(map(int, tokens))) > 3


@needs_cc
@needs_valgrind
def test_a_cpu_that_lacks_instructions_is_told(tmp_path):
    driver = built_driver(batonvm.parse(TRIVIAL), tmp_path, cpu="skylake-avx512")
    with pytest.raises(AssertionError, match="4 0 this CPU lacks avx512f: the library was made for skylake-avx512"):
        driven([*VALGRIND[:2], driver], [np.int32(1)])


@needs_cc
def test_two_object_files_link_into_one_program_whatever_their_names(tmp_path):
    hostile = 'def @"a */ b /* ??/\\\\"(%x: int32) { %x * 2 }'
    batonvm.compile_library(batonvm.parse(hostile), tmp_path / "3 d.o")
    batonvm.compile_library(batonvm.parse(TRIVIAL), tmp_path / "new.o")  # the run-time library has a `new_tensor` too
    (tmp_path / "both.c").write_text("""#include "3 d.h"
        #include "new.h"
        int main(void) {
            int32_t x = 20;
            DLTensor given = {&x, {kDLCPU, 0}, 0, {kDLInt, 32, 1}, NULL, NULL, 0}, between, last;
            model_3_d_value *first = model_3_d_tensor(&given, NULL);
            model_3_d_view(model_3_d_call("a */ b /* ?" "?/\\\\", &first, 1, NULL), &between, NULL);
            new_value *second = new_tensor(&between, NULL);
            return new_view(new_call("main", &second, 1, NULL), &last, NULL) ? *(int32_t *)last.data : 0;
        }""")
    subprocess.run(["cc", "-Wall", "-Werror", "both.c", "3 d.o", "new.o", "-lm", "-pthread"], cwd=tmp_path, check=True)
    assert subprocess.run(tmp_path / "a.out").returncode == 41


@pytest.mark.parametrize(
    ("target", "start", "machine"),
    [
        ("aarch64-linux-gnu", b"\x7fELF", (18, b"\xb7\0")),
        ("arm64-apple-darwin", b"\xcf\xfa\xed\xfe", (4, b"\x0c\0\0\1")),
    ],
)
def test_an_object_file_for_another_machine_needs_no_tool(tmp_path, monkeypatch, target, start, machine):
    monkeypatch.setenv("PATH", "")
    weight = np.random.default_rng(0).random(77, "float32")
    module = batonvm.parse("def @main(%x: Tensor[(77), float32], %w: Tensor[(77), float32]) { %x * %w }", {"w": weight})
    batonvm.compile_library(module, tmp_path / "m.o", target=target)
    code, declared = (tmp_path / "m.o").read_bytes(), re.findall(r"\b(m_\w+)\(", (tmp_path / "m.h").read_text())
    assert code.startswith(start) and code.startswith(machine[1], machine[0]) and weight.tobytes() in code
    assert len(declared) == 12 and all(f"{name}\0".encode() in code for name in declared) and b"\0api_" not in code


@pytest.mark.parametrize(
    ("text", "piece", "message"),
    [
        (script("@R.function(pure=False)\ndef main(x: R.Tensor((), 'int32')):\n    R.print(x)\n    return x"), "R.print", "R.print needs Python"),
        (script("def main(x: R.Tensor((), 'int32')):\n    return R.call_pure_packed('f', x, ty_args=R.Any)"), "return", "function `f` needs Python"),
        (script("def main(x: R.Tensor):\n    return R.add(x, x)"), "return", "is compiled when a run shows the ranks"),
        ("\ndef @main(%r: ref(int32)) { ref_read(%r) }", "@main", "its parameter `r` may hold a reference"),
        ("type N[A] { E, D(A, N[(A, A)]) }\ndef @main(%n: N[int32]) { 1 }", "@main", "ever larger"),
    ],
)  # fmt: skip
def test_what_c_cannot_run_is_refused_with_its_line(tmp_path, text, piece, message):
    with pytest.raises(batonvm.CompileError, match=message) as caught:
        batonvm.compile_library(batonvm.parse(text), tmp_path / "m.o")
    assert caught.value.line == line_of(text, piece) and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "riscv64-linux-gnu"}, "cannot be made for 'riscv64-linux-gnu'"),
        ({"target": "aarch64-linux-gnu", "cpu": 'a" b'}, "no CPU that LLVM knows"),
        ({"prefix": "a b"}, "cannot start a name in C"),
        ({"functions": ["mian"]}, "there is no function `@mian`"),
    ],
)
def test_a_wrong_option_is_refused(tmp_path, options, message):
    with pytest.raises(batonvm.CompileError, match=message):
        batonvm.compile_library(batonvm.parse(TRIVIAL), tmp_path / "m.o", **options)


@pytest.mark.parametrize(("linker", "message"), [("no-such-linker", "needs a linker"), ("false", "could not link")])
def test_without_a_linker_the_old_file_stays(tmp_path, monkeypatch, linker, message):
    monkeypatch.setenv("CC", linker)
    (path := tmp_path / "m.so").write_text("old")
    with pytest.raises(batonvm.CompileError, match=message):
        batonvm.compile_library(batonvm.parse(TRIVIAL), path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_the_constants_of_this_system_are_pythons():
    constants, names = targets.system_constants(jit.target()), os.sysconf_names
    assert constants == LIMITS | {
        "PRIVATE_MEMORY": mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS,
        "GIVE_BACK": memory.GIVE_BACK,
        "PAGE_SIZE": names["SC_PAGESIZE"],
        "PHYSICAL_PAGES": names["SC_PHYS_PAGES"],
        "ONLINE_CPUS": names["SC_NPROCESSORS_ONLN"],
    }
