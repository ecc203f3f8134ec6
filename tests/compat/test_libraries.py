"""`export_library` and `load_module`, in each way that tutorials deploy a model."""

import subprocess
import sys

import batonvm
import batonvm.compat as tvm
import pytest
from batonvm.compat import relay
from batonvm.compat.contrib import graph_executor
from batonvm.compat.runtime.vm import VirtualMachine
from support import floats


def scaled():
    x, w = relay.var("x", shape=(2,)), relay.var("w", shape=(2,))
    return tvm.IRModule.from_expr(relay.Function([x, w], x * w))


@pytest.fixture
def library(tmp_path):
    relay.build(scaled(), "llvm", params={"w": floats(2, 3)}).export_library(tmp_path / "deploy lib.tar")
    return tmp_path / "deploy lib.tar"


def test_a_graph(library):
    graph = graph_executor.GraphModule(tvm.runtime.load_module(str(library))["default"](tvm.cpu()))
    graph.set_input("x", floats(1, 2))
    graph.run()
    assert graph.get_output(0).numpy().tolist() == [2, 6]
    assert batonvm.load_executable(library)["main"]([1, 1]).tolist() == [2, 3]


def test_the_relay_vm(tmp_path):
    relay.vm.compile(scaled(), "llvm").mod.export_library(tmp_path / "vm.so")
    machine = VirtualMachine(tvm.runtime.load_module(tmp_path / "vm.so"), tvm.cpu())
    assert machine.invoke("main", floats(1, 2), floats(3, 4)).numpy().tolist() == [3, 8]


def test_a_script_that_only_loads(library):
    code = "import sys, batonvm.compat as tvm; tvm.runtime.load_module(sys.argv[1])['default'](tvm.cpu())"
    subprocess.run([sys.executable, "-c", code, library], check=True)


def test_a_library_that_tvm_built_is_refused(tmp_path):
    (tmp_path / "model.so").write_bytes(b"\x7fELF" + bytes(100))
    with pytest.raises(batonvm.Error, match="a shared library, such as TVM itself builds"):
        tvm.runtime.load_module(tmp_path / "model.so")
