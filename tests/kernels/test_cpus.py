"""`BATONVM_CPU`, which a process reads once."""

import os
import platform
import subprocess
import sys

import pytest
from batonvm.kernels import jit
from batonvm.kernels.cpus import named_target
from support import ROOT

IS_X86 = platform.machine() == "x86_64"


def under(cpu, *words):
    settings = os.environ | {"BATONVM_CPU": cpu}
    return subprocess.run([sys.executable, *words], env=settings, capture_output=True, text=True)


def refusal(cpu):
    done = under(cpu, "-m", "batonvm", "run", str(ROOT / "examples" / "distances.rly"), "--random")
    assert (done.returncode, done.stdout) == (1, "")
    return done.stderr


def test_a_misspelt_name_is_refused():
    assert "error: BATONVM_CPU is 'haswel', which is no CPU that LLVM knows" in refusal("haswel")


def test_a_cpu_whose_code_cannot_run_here_is_refused():
    rare = {"xop": "bdver2", "avx512f": "skylake-avx512"} if IS_X86 else {"sve": "a64fx", "faminmax": "olympus"}
    lacking = [cpu for feature, cpu in rare.items() if not jit.host_features().get(feature, True)]
    if not lacking:
        pytest.skip("this machine tells of nothing that it lacks")
    assert f"BATONVM_CPU is '{lacking[0]}', whose code this CPU cannot run: it lacks" in refusal(lacking[0])


def test_the_variable_chooses_the_vector_unit():
    cpu, unit = ("haswell", (32, 16, "in pairs", "")) if IS_X86 else ("cortex-a53", (16, 32, "", "in pairs"))
    assert under(cpu, "-c", "from batonvm.kernels import jit; print(tuple(jit.vector_unit()))").stdout == f"{unit}\n"


@pytest.mark.parametrize(("cpu", "width"), [("x86-64", 16), ("haswell", 32), ("znver4", 64)])
def test_the_name_gives_the_width_of_vectors(cpu, width):
    assert jit.vector_unit(named_target("x86_64-unknown-linux-gnu", cpu)).bytes == width
