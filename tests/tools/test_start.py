"""A plain `run` goes past Typer, and loads no more than its program needs."""

import os
import subprocess
import sys

import pytest
from batonvm.base.parallel import usable_cpus
from support import ROOT, script

RELAY = "def @main(%x: Tensor[(2), int32]) { sum(%x) / take(%x, 0) }"
RELAX = script('def main(x: R.Tensor((2,), "int32")): return R.sum(R.nn.relu(x), axis=[0]) + R.const(1)')


def started(*words, **options):
    command = [sys.executable, "-X", "importtime", "-m", "batonvm", "run", *words]
    settings = os.environ | {"BATONVM_CACHE": "off"}
    return subprocess.run(command, env=settings, stderr=subprocess.PIPE, text=True, timeout=120, **options)


@pytest.mark.parametrize(("name", "text", "result"), [("p.rly", RELAY, "4\n"), ("p.py", RELAX, "9\n")])
def test_a_small_program_imports_little(tmp_path, name, text, result):
    (tmp_path / name).write_text(text)
    ended = started(tmp_path / name, "[2, 6]", stdout=subprocess.PIPE)
    assert (ended.returncode, ended.stdout) == (0, result)
    assert "batonvm.ops.elementwise" in ended.stderr
    assert " typer" not in ended.stderr and "batonvm.ops.vision" not in ended.stderr
    assert ("dialect_compiler" in ended.stderr) == (usable_cpus() == 1)  # or else the forerunner used it


def test_an_error_is_reported_as_with_options():
    ended = started(ROOT / "benchmarks/workloads/fib.rly", "True")
    assert ended.returncode == 1 and "\nerror: " in ended.stderr and "Traceback" not in ended.stderr


def test_a_reader_may_have_gone():
    reader, writer = os.pipe()
    os.close(reader)
    ended = started(ROOT / "benchmarks/workloads/fib.rly", "5", stdout=writer)
    os.close(writer)
    assert ended.returncode == 1 and "BrokenPipe" not in ended.stderr
