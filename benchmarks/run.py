"""Time each workload beside its baseline, in turns, after checking that their results agree.

    python benchmarks/run.py [NAME ...]

Exits with 1 if a ratio misses its target, which lies about a fifth under its usual value.
"""

import gc
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import baselines
import batonvm
import calls
import deployed
import growth
import libraries
import networks
import numpy as np
from batonvm import ADT
from programs import loops

ROUNDS = 9
ATTEMPTS = 3  # of so many rounds, before a miss counts
CALLS_IN_A_TURN = 5  # where threads must first wake up
SPINNING_SECONDS = 0.15  # for which the threads of BLAS and PyTorch keep their cores after a call


@dataclass
class Contest:
    baseline_name: str
    target: float | None  # the least ratio of the baseline's time to ours
    baseline: Callable
    ours: Callable
    has_threads: bool = False
    tolerance: float | None = 1e-4  # None if the sides do different work, and have checked their own results
    time_baseline: Callable | None = None  # for one that times itself
    time_ours: Callable | None = None


def compiled(name, params=None):
    return batonvm.compile(batonvm.load(Path(__file__).parent / "workloads" / f"{name}.rly", params=params))["main"]


def against_cpython(name, size, target):
    main = compiled(name)
    return Contest("CPython", target, lambda: getattr(baselines, name)(size), lambda: main(size))


@cache
def ocaml_program():
    folder = tempfile.TemporaryDirectory()
    source = shutil.copy(Path(__file__).parent / "workloads/workloads.ml", folder.name)
    subprocess.run(["ocamlopt", source], cwd=folder.name, check=True)
    return folder


def against_ocaml(name, size, target):
    def printed(column):
        command = f"ulimit -s unlimited; ./a.out {name} {size}"
        return float(subprocess.check_output(command, shell=True, cwd=ocaml_program().name).split()[column])

    main = compiled(name)
    return Contest("OCaml", target, lambda: printed(0), lambda: main(size), time_baseline=lambda: printed(1))


def cost_of(sides, baseline_name, target, repeats):
    ours, theirs = [partial(timeit.timeit, side, number=repeats) for side in sides]
    return Contest(baseline_name, target, theirs, ours, tolerance=None)


def treelstm():
    params, trees = baselines.treelstm_data(seed=0)
    main = compiled("treelstm", params)
    phrases = [baselines.fold(tree, lambda x: ADT("Word", (x,)), lambda *pair: ADT("Pair", pair)) for tree in trees]
    baseline = baselines.treelstm_torch(params, trees)
    return Contest("PyTorch eager", 7.5, baseline, lambda: [main(p) for p in phrases], has_threads=True)


def lstm():
    params, tokens = baselines.lstm_data(seed=0)
    main, sentence = compiled("lstm", params), ADT("Stop")
    for token in tokens[::-1]:
        sentence = ADT("Token", (token, sentence))
    return Contest(
        "torch.nn.LSTM", 0.85, baselines.lstm_torch(params, tokens), lambda: main(sentence), has_threads=True
    )


def dense(rows, depth, units, target):
    random = np.random.RandomState(0)
    x, weight = baselines.uniform(random, rows, depth), baselines.uniform(random, units, depth)
    params = f"%x: Tensor[{x.shape}, float32], %weight: Tensor[{weight.shape}, float32]"
    main = batonvm.compile(batonvm.parse(f"def @main({params}) {{ nn.dense(%x, %weight) }}"))["main"]
    return Contest("NumPy's BLAS", target, lambda: x @ weight.T, lambda: main(x, weight), has_threads=True)


def image_network(network, target):
    layers, image = networks.RelayLayers(network), np.random.default_rng(0).random(networks.IMAGE, "float32")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "network.rly").write_text(layers.text)
        main = batonvm.compile(batonvm.load(path, params=layers.params))["main"]
    baseline = networks.in_torch(network, layers.params, image)
    return Contest("PyTorch eager", target, baseline, lambda: main(image), has_threads=True)


def from_c(module, argument, has_threads):
    main, (result, timer) = batonvm.compile(module)["main"], libraries.timer_in_c(module, [argument], CALLS_IN_A_TURN)
    return Contest("vm", 0.85, lambda: main(argument), lambda: result, has_threads, time_ours=timer)


def resnet_from_c():
    layers, image = networks.RelayLayers(networks.resnet18), np.random.default_rng(0).random(networks.IMAGE, "float32")
    return from_c(batonvm.parse(layers.text, layers.params), image, True)


def onnx_model(name, target, other_inputs=lambda *inputs: []):
    """`other_inputs` makes, of the timed inputs, some of other sizes on which the results must agree too."""
    import models
    import onnxruntime

    (path, inputs), options = getattr(models, name)(), onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = len(os.sched_getaffinity(0)), 3
    session, main = onnxruntime.InferenceSession(path, options), batonvm.compile(batonvm.load(path))["main"]
    names = [given.name for given in session.get_inputs()]

    def theirs(inputs):
        return session.run(None, dict(zip(names, inputs, strict=True)))

    for others in other_inputs(*inputs):
        assert_agree(main(*others), theirs(others), 1e-3)
    return Contest("ONNX Runtime", target, lambda: theirs(inputs), lambda: main(*inputs), True, 1e-3)


def deployed_model(model, target):
    """A turn takes all its inputs."""
    path, inputs = model()
    theirs, ours = deployed.in_onnx_runtime(path), deployed.in_batonvm(path)
    deployed.assert_as_exact(model, ours, theirs, inputs)
    sides = [partial(deployed.on_each, side, inputs) for side in (theirs, ours)]
    return Contest("ONNX Runtime", target, *sides, has_threads=True, tolerance=None)


def tree_batches(width, with_gradient, target):
    import trees

    return Contest("PyTorch by hand", target, *trees.sides(width, with_gradient), has_threads=True)


def resized(*shapes):
    return lambda *inputs: [[np.resize(given, shape) for given in inputs] for shape in shapes]


def relax_program(name):
    return batonvm.compile(batonvm.load(Path(__file__).parent / "workloads" / f"{name}.py"))["main"]


def relax_fib():
    relay, relax = compiled("fib"), relax_program("fib")
    return Contest("Relay fib", 0.75, lambda: relay(29), lambda: relax(29))


def prim_func():
    main, (x, y) = relax_program("elementwise"), np.random.default_rng(0).random((2, 10**6), "float32")
    return Contest("NumPy", 1.3, lambda: x * np.float32(2) + y, lambda: main(x, y))


def on_logits(body, baseline, target):
    """What a decoder ends in. A call is short, so a turn makes a hundred."""
    x = np.random.default_rng(0).standard_normal(32_000, "float32")
    main = batonvm.compile(batonvm.parse(f"def @main(%x: Tensor[({x.size}), float32]) {{ {body} }}"))["main"]
    assert_agree(main(x), baseline(x), 0)
    return cost_of([partial(main, x), partial(baseline, x)], "NumPy", target, 100)


def plain_python(name, target):
    """On its largest example. A program that changes its arguments starts by setting them."""
    program = importlib.import_module(f"programs.{name}")
    sides = [partial(main, *program.EXAMPLES[-1]) for main in (batonvm.jit(program.main), program.main)]
    np.testing.assert_allclose(*[numbers_in(side()) for side in sides], 1e-8)
    return cost_of(sides, "undecorated", target, 1)


def numbers_in(result):
    if isinstance(result, list | tuple):
        return [number for part in result for number in numbers_in(part)]
    return [result if np.isscalar(result) else hash(result)]


def against_numba(name, target):
    import numba

    function = getattr(loops, name)
    sides = numba.njit(boundscheck=True)(function), batonvm.jit(function)
    return Contest("Numba", target, *[partial(side, *deepcopy(loops.CASES[function])) for side in sides])


def start_up():
    def python(*words):
        return lambda: (
            subprocess.run([sys.executable, *words], env=settings, capture_output=True, check=True).returncode
        )

    # The first run writes Python's bytecode, which an installed package has.
    settings = os.environ | {"BATONVM_CACHE": "off", "PYTHONDONTWRITEBYTECODE": ""}
    ours = python("-m", "batonvm", "run", Path(__file__).parent / "workloads/fib.rly", "20")
    return Contest("three imports", 0.5, python("-c", "import numpy, llvmlite.binding, typer"), ours)


LOOP_TARGETS = {"edit_distance": 0.7, "sieve": 0.55, "stencil": 0.5, "insertion_sort": 0.4, "histogram": 0.5}
LOOP_TARGETS |= {"matrix_product": 0.45, "nearest": 0.2, "collatz": 0.35}
WORKLOADS = {
    "fib": lambda: against_cpython("fib", 29, target=40),
    "closures": lambda: against_cpython("closures", 200_000, target=100),
    "rbtree": lambda: against_cpython("rbtree", 50_000, target=14),
    "ocaml_fib": lambda: against_ocaml("fib", 32, 1.3),
    "ocaml_closures": lambda: against_ocaml("closures", 200_000, 6),
    "ocaml_rbtree": lambda: against_ocaml("rbtree", 50_000, 1.3),
    "ocaml_bintrees": lambda: against_ocaml("bintrees", 2000, 1.2),
    "ocaml_msort": lambda: against_ocaml("msort", 100_000, 1.5),
    "ocaml_interp": lambda: against_ocaml("interp", 27, 1),
    "ocaml_cps": lambda: against_ocaml("continuations", 30, 0.85),
    "ocaml_staged": lambda: against_ocaml("staged", 27, 0.5),
    "one_array": lambda: cost_of(calls.sum_of(1), "ONNX Runtime", 2.4, 10_000),
    "ten_arrays": lambda: cost_of(calls.sum_of(10), "ONNX Runtime", 5, 10_000),
    "tree_in": lambda: cost_of(calls.tree_in(), "CPython", 1, 10),
    "tree_out": lambda: cost_of(calls.tree_out(), "CPython", 1, 10),
    "kept_closure": lambda: cost_of(calls.kept_closure(), "a small one", 0.8, 1000),
    "row_updates": lambda: cost_of(calls.row_updates(), "a small table", 0.8, 10),
    "appended_rows": lambda: cost_of(calls.appended_rows(), "ten short runs", 0.7, 10),
    "algebra": lambda: plain_python("algebra", 80),
    "shortest_paths": lambda: plain_python("shortest_paths", 110),
    "adaptive_solver": lambda: plain_python("adaptive_solver", 4.5),
    "tree_lstm": lambda: plain_python("tree_lstm", 12),
    "beam_search": lambda: plain_python("beam_search", 2.6),
    **{name: partial(against_numba, name, target) for name, target in LOOP_TARGETS.items()},
    "treelstm": treelstm,
    "trees_64": lambda: tree_batches(64, False, 1.5),
    "trees_256": lambda: tree_batches(256, False, 0.95),
    "tree_grads_64": lambda: tree_batches(64, True, 1),
    "tree_grads_256": lambda: tree_batches(256, True, 0.9),
    "lstm": lstm,
    "dense": lambda: dense(1024, 1024, 1024, 1),
    "dense_odd": lambda: dense(131, 389, 1531, 1),
    "dense_row": lambda: dense(1, 2048, 2048, 0.8),
    "argmax": lambda: on_logits("argmax(%x)", np.argmax, 0.6),
    "sort": lambda: on_logits("sort(%x)", np.sort, 0.7),
    "topk": lambda: on_logits("topk(%x, k=50)", partial(baselines.topk, k=50), 3),
    "resnet18": lambda: image_network(networks.resnet18, 2.5),
    "mobilenet": lambda: image_network(networks.mobilenet, 1.7),
    **{model.__name__: partial(deployed_model, model, target) for model, target in deployed.TARGETS.items()},
    "onnx_resnet18": lambda: onnx_model("resnet18", 1.25),
    "onnx_decoder": lambda: onnx_model("decoder", 20, lambda h, _: [[h, np.array(most)] for most in (1, 7, 30)]),
    "onnx_bilstm": lambda: onnx_model("bilstm", 0.65, resized((1, 1, 64), (7, 1, 64), (300, 1, 64))),
    "relax_fib": relax_fib,
    "prim_func": prim_func,
    "c_rbtree": lambda: from_c(batonvm.load(Path(__file__).parent / "workloads/rbtree.rly"), np.int32(50_000), False),
    "c_resnet18": resnet_from_c,
    "start_up": start_up,
}
NEED_TORCH = ("treelstm", "lstm", "resnet18", "mobilenet", "one_array", "ten_arrays")
NEED_TORCH += tuple(name for name in WORKLOADS if name.startswith(("onnx", "trees_", "tree_grads_")))
NEED_TORCH += (*[model.__name__ for model in deployed.TARGETS], "starts")


def assert_agree(ours, theirs, tolerance):
    if isinstance(theirs, list):  # of several results
        for pair in zip(ours if isinstance(ours, list | tuple) else [ours], theirs, strict=True):
            assert_agree(*pair, tolerance)
    else:
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


def seconds(work):
    gc.collect()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def turn(work, has_threads):
    if not has_threads:
        return seconds(work)
    time.sleep(SPINNING_SECONDS)
    return min(timeit.repeat(work, number=1, repeat=CALLS_IN_A_TURN))


def run(name):
    """Print the workload's row, and say whether it meets its target."""
    contest = WORKLOADS[name]()
    results = contest.ours(), contest.baseline()  # which warms both up
    if contest.tolerance is not None:
        assert_agree(*results, contest.tolerance)
    time_baseline = contest.time_baseline or partial(turn, contest.baseline, contest.has_threads)
    time_ours, times = contest.time_ours or partial(turn, contest.ours, contest.has_threads), []
    for _ in range(ATTEMPTS):
        times += [[time_baseline(), time_ours()] for _ in range(ROUNDS)]
        theirs, ours = np.min(times, axis=0)
        if holds := theirs / ours >= (contest.target or 0):
            break
    verdict = f"at least {contest.target}: {'holds' if holds else 'MISSED'}" if contest.target else ""
    print(f"{name:16}{contest.baseline_name:16}{theirs * 1e3:9.2f}{ours * 1e3:9.2f}{theirs / ours:8.2f}  {verdict}")
    sys.stdout.flush()
    return holds


def main(names):
    every = {name: partial(run, name) for name in WORKLOADS}
    every |= {
        "starts": deployed.run_starts,
        "c_start": libraries.run_start,
        "growth": partial(growth.run, seconds),
        "wide": partial(growth.run_wide, seconds),
    }
    if unknown := set(names) - set(every):
        sys.exit(f"no benchmark {', '.join(sorted(unknown))}; there are {', '.join(every)}")
    print(f"{'workload':16}{'baseline':16}{'its ms':>9}{'our ms':>9}{'ratio':>8}")
    holds = []
    for name in [name for name in every if name in names or not names]:
        if name in NEED_TORCH and not importlib.util.find_spec("torch"):
            print(f"{name:16}skipped: its baseline needs torch, from the extra `bench`")
        elif hasattr(loops, name) and not importlib.util.find_spec("numba"):
            print(f"{name:16}skipped: its baseline needs numba, from the extra `bench`")
        elif name.startswith("ocaml") and not shutil.which("ocamlopt"):
            print(f"{name:16}skipped: its baseline needs ocamlopt")
        elif name.startswith("c_") and not shutil.which("cc"):
            print(f"{name:16}skipped: it needs a C compiler")
        else:
            holds.append(every[name]())
    return 0 if all(holds) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
