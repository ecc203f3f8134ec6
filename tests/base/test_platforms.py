"""Which systems and interpreters are refused, and what differs between the others."""

import importlib.util
import os
import runpy
import subprocess
import sys
from types import SimpleNamespace

import batonvm
import pytest
from batonvm.base import memory
from batonvm.compat import te


def output_of(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("pretence", "sentence"),
    [
        ("sys.platform = 'win32'; del sys.abiflags", "batonvm runs on Linux and macOS, not on Windows: install it in"),
        ("sys.abiflags = 't'", "batonvm cannot run on a free-threaded build of Python"),
        ("sys.implementation.name = 'pypy'", "batonvm needs CPython, and this is pypy"),
        ("sys.maxsize = 2**31 - 1", "batonvm needs a 64-bit Python"),
    ],
)
def test_a_platform_is_refused_before_anything_else_is_imported(pretence, sentence):
    absent = dict.fromkeys(["resource", "fcntl", "mmap", "ctypes", "numpy", "llvmlite"])
    done = output_of(f"import sys; sys.modules.update({absent}); {pretence}; import batonvm")
    assert done.stderr.splitlines()[-1].startswith(f"ImportError: {sentence}")
    assert done.stderr.count("Traceback") == 1


def test_a_sub_interpreter_is_refused():
    name = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    if not importlib.util.find_spec(name):
        pytest.skip("this Python cannot start one")
    inner = "try:\n import batonvm\nexcept ImportError as error:\n print(error, flush=True)"
    done = output_of(f"import {name} as many; many.run_string(one := many.create(), {inner!r}); many.destroy(one)")
    assert done.stdout.startswith("batonvm cannot run in a sub-interpreter")


def test_memory_is_measured_and_trimmed_by_the_functions_of_macos(monkeypatch):
    footprint = [memory.capacity()]

    def usage_of(process, version, usage):
        assert (process, version, len(bytes(usage))) == (os.getpid(), 0, 96)
        memoryview(usage).cast("B")[72:80] = footprint[0].to_bytes(8, "little")  # `ri_phys_footprint`

    def relieve(zone, goal):
        footprint[0] = 0
        return 1 << 20

    library = SimpleNamespace(proc_pid_rusage=usage_of, malloc_zone_pressure_relief=lambda zone, goal: 0)
    monkeypatch.setattr(memory, "_libc", library)
    with pytest.raises(MemoryError):
        memory.require_room(memory.STEP + 1)
    library.malloc_zone_pressure_relief = relieve
    memory.require_room(memory.STEP + 1)
    assert footprint == [0]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="an earlier Python evaluates annotations at once")
def test_annotations_may_name_what_is_never_defined(tmp_path):
    (file := tmp_path / "lazy.py").write_text(
        "import dataclasses\n"
        "@dataclasses.dataclass\n"
        "class Box:\n    content: Absent\n"
        "def twice(x: Absent) -> Absent.Too:\n"
        "    def add(y: Absent): return x + y\n"
        "    return add(Box(x).content)\n"
        "def formula(i: Absent): return i + 1\n"
    )
    names = runpy.run_path(str(file))
    assert batonvm.jit(names["twice"])(4) == 8
    assert len(te.compute((3,), names["formula"]).shape) == 1
