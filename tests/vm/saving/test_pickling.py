import copy
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import batonvm
import batonvm.compat as tvm
import pytest
from batonvm import ADT
from batonvm.compat import relax, relay
from distributed import Client
from support import ROOT, failure, floats, function, script

TEXT = """def @main(%xs: List[int32]) { @map(fn (%x) { 60 / %x }, %xs) }
def @count(%xs: List[int32]) { @length(%xs) }"""


def as_list(*items):
    value = ADT("Nil")
    for item in reversed(items):
        value = ADT("Cons", (item, value))
    return value


def again(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("name", ["formula.rly", "running_sum.py"])
def test_a_module(name):
    module = batonvm.load(ROOT / "examples" / name)
    assert again(module) == module == copy.deepcopy(module)
    assert batonvm.compare(again(module))


def test_a_long_module():
    lets = "".join(f"let %v{n + 1} = %v{n} + 1; " for n in range(3000))
    module = batonvm.parse(f"def @main(%v0: int32) {{ {lets} %v3000 }}")
    assert again(module) == module


def test_an_executable_and_its_functions(executor):
    executable = batonvm.create_executor(batonvm.parse(TEXT), executor)
    assert repr(again(executable)) == repr(executable)
    assert again(executable)["count"]([1, 2]) == 2
    assert again(again(executable["main"]))([2, 3]) == as_list(30, 20)
    assert failure(again(executable["main"]), [0]).line == 1


def test_a_process_loads_an_executable_once():
    main = function(TEXT)
    assert again(main).executor is again(main).executor


def test_a_closure_is_refused(executor):
    closure = function("def @main(%n: int32) { fn () { %n } }", executor)(1)
    with pytest.raises(TypeError, match="pickle"):
        pickle.dumps(closure)


def test_a_pool_of_processes():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert list(pool.map(function(TEXT), [as_list(1), [2, 3]])) == [as_list(60), as_list(30, 20)]
        assert failure(pool.submit(function(TEXT), [0]).result).line == 1


def test_a_dask_cluster():
    def loaded():
        from batonvm.vm.executable import _recently_unpickled

        return [id(each) for each in _recently_unpickled.kept.values()]

    executable, long = batonvm.compile(batonvm.parse(TEXT)), as_list(*range(1, 5001))
    with Client(n_workers=2, threads_per_worker=2, dashboard_address=None) as client:

        def mapped(numbers):
            return client.gather(client.map(executable["main"], [as_list(n, 1) for n in numbers]))

        assert mapped(range(1, 31)) == [as_list(60 // n, 60) for n in range(1, 31)]
        before = client.run(loaded)
        assert mapped(range(31, 61)) == [as_list(1, 60)] * 30
        assert client.submit(executable["count"], long).result() == 5000
        assert client.submit(executable["main"], long).result() == executable["main"](long)
        assert failure(client.submit(executable["main"], as_list(0)).result).line == 1
        assert all(len(now) == 1 and before[worker] in ([], now) for worker, now in client.run(loaded).items())


def test_the_example_of_dask():
    printed = subprocess.run([sys.executable, ROOT / "examples" / "cluster.py"], capture_output=True, check=True).stdout
    assert printed.decode().splitlines()[2] == "x ** 3 at 2: value 8, slope 12"


COPIERS = pytest.mark.parametrize("copied", [again, copy.deepcopy])
OVERWRITING = script(
    """
    @T.prim_func
    def bump(A: T.Buffer((2,), "float32")):
        for i in range(2):
            A[i] = A[i] + T.float32(1)
    """,
    """
    def main():
        return R.call_tir_inplace(Module.bump, (R.const([1, 2], "float32"),), [0], R.Tensor((2,), "float32"))
    """,
)


def with_weight(module, *values):
    module = module.clone()
    module["main"] = module["main"].with_attr("params", [tvm.nd.array(floats(*values))])
    return module


@COPIERS
def test_attached_weights_travel_with_a_module_and_with_a_function(copied):
    module = with_weight(tvm.script.from_source(OVERWRITING), 2, 3)
    assert copied(module) == module != with_weight(module, 2, 4)
    (weight,) = relax.frontend.detach_params(copied(module))[1]["main"]
    assert weight.numpy().tolist() == copied(module["main"]).attrs["params"][0].numpy().tolist() == [2, 3]
    weight.copyfrom(floats(5, 6))


@COPIERS
def test_a_copied_constant_is_still_not_overwritten(copied):
    module = tvm.script.from_source(OVERWRITING)
    module["main"] = copied(module["main"])
    main = batonvm.compile(module)["main"]
    assert main().tolist() == main().tolist() == [2, 3]


@COPIERS
def test_a_deep_expression_keeps_its_variables(copied):
    total = x = relay.var("x", shape=())
    for _ in range(2000):
        total = relay.abs(total)
    total, x = copied((total, x))
    assert relay.analysis.free_vars(total) == [x]


@COPIERS
def test_what_relay_builds(copied):
    x = relay.var("x", shape=(2,))
    module = tvm.IRModule.from_expr(x + x)
    graph = tvm.contrib.graph_executor.GraphModule(copied(relay.build(module, "llvm"))["default"](tvm.cpu()))
    graph.set_input("x", floats(1, 2))
    (graph := copied(graph)).run()
    machine = tvm.runtime.vm.VirtualMachine(copied(relay.vm.compile(module, "llvm")), tvm.cpu())
    assert graph.get_output(0).numpy().tolist() == machine.run(floats(1, 2)).numpy().tolist() == [2, 4]


@COPIERS
def test_an_error_that_is_made_from_other_arguments(copied):
    with pytest.raises(AttributeError) as caught:
        _ = tvm.relay.no_such_name
    assert (type(copied(caught.value)), str(copied(caught.value))) == (caught.type, str(caught.value))
