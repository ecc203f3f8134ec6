"""What must hold of the program of a seed. Every program gets the cheap checks, and a share of them each dear one."""

import gc
import re
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field
from random import Random
from unittest import mock

import batonvm
import numpy as np
from batonvm.api import unwrap
from batonvm.export.encode import tags_of
from batonvm.export.verify import encoded
from batonvm.ir.expr import Apply
from batonvm.ir.traversal import walk
from batonvm.kernels import jit
from batonvm.passes.gradients.entries import with_gradient
from batonvm.passes.pipeline import COMPILING, COMPILING_UNFOLDED
from batonvm.passes.requested.relax_to_relay import relax_to_relay
from batonvm.vm.boundary.bridge import bridge
from batonvm.vm.diagnosis.differences import LEAST_SCALE, difference_of_values
from batonvm.vm.diagnosis.profiling import ProfilingExecutor
from batonvm.vm.diagnosis.reference_runs import with_own_arrays
from batonvm.vm.executable import Executable, restored
from batonvm.vm.executors.debug import DebugExecutor
from batonvm.vm.executors.interpreter import BytecodeExecutor
from batonvm.vm.executors.native import NativeExecutor
from batonvm.vm.runtime.library import batches, collector, runtime
from c_checks import outcomes_from_c
from long_loops import LongLoops
from relax_graphs import RelaxGraph
from relay_functions import RelayFunctions
from relay_graphs import RelayGraph
from samples import Dice, chance, recent, weighted
from stock_tvm import built_by_tvm
from updates import Updates

WRITERS = {RelayGraph: 41, RelaxGraph: 34, RelayFunctions: 16.5, Updates: 8, LongLoops: 0.5}
SHARES = {
    "optimised by LLVM": 0.15,  # which takes several times as long as all the rest
    "without constant folding": 0.25,
    "bytecode": 0.25,
    "export": 0.15,
    "read back after a pass": 0.15,
    "saved and loaded": 0.04,
    "profiled": 0.03,  # which also does without inlining
    "differentiated": 0.1,
    "called from C": 0.004,  # which takes seconds
}
CHAINED = "calls with kept values"
_MOST_INTERPRETED = 2000  # elements of arguments, for an export: `debug` runs its kernels in Python
_MAY_FAIL = re.compile("singular matrix|cannot change a list")  # a gradient, where its function does not
_BEYOND_TVM = re.compile(
    "of unknown rank or dtype|runs in Python|only in batonvm's own"
)  # what an export may refuse here


class FaultError(Exception):
    pass


@dataclass
class Trial:
    """What was done with a seed, and what came of it."""

    seed: int
    checks: list = field(default_factory=list)
    operators: list = field(default_factory=list)
    instructions: list = field(default_factory=list)
    refusals: list = field(default_factory=list)
    has_result: bool = False
    fault: str = ""
    seconds: float = 0


def program_of(seed, is_harsh=False):
    """A harsh one has more extreme values, and is likelier to loop for long."""
    random = Dice(seed, is_harsh)
    return weighted(random, WRITERS | {LongLoops: 4} if is_harsh else WRITERS)(random).generate()


def check(program, trial, everything=False):
    random = Random(f"checks {trial.seed}")
    trial.checks = [name for name, share in SHARES.items() if chance(random, share) or everything]
    module = batonvm.parse(program.text)
    if batonvm.parse(module.astext()) != module:
        raise FaultError("the printed module reads back as another")
    expected = _outcomes(DebugExecutor(unwrap(module), ["main"], verify=True), program.calls)
    _require_as_generated(program, expected)
    trial.has_result = not all(isinstance(each, batonvm.ExecutionError) for each in expected)
    stages = _check_vm(unwrap(module), program, expected, trial)
    for name, executor in _OTHER_EXECUTORS.items():
        if name in trial.checks:
            with quick_code():
                _require_same(expected, _run_compiled(executor(unwrap(module)), program.calls, trial), name)
    if "read back after a pass" in trial.checks:
        name, stage = random.choice(stages)
        text = batonvm.Module(stage).astext()
        _require_same(expected, _outcomes(_read_back(text), program.calls), f"the text after {name}", places=False)
    if "export" in trial.checks:
        _check_export(module, program.calls, expected, trial)
    if "differentiated" in trial.checks:
        _check_gradient(unwrap(module), program.calls, expected, trial)
    if "called from C" in trial.checks:
        _check_library(module, program.calls, expected, trial)


def _check_library(module, calls, expected, trial):
    """A cast or an assertion that fails is worded otherwise."""
    reference = DebugExecutor(unwrap(module), ["main"])["main"]
    if (actual := outcomes_from_c(module, reference, calls)) is None:
        return trial.checks.remove("called from C")
    for wanted, given in zip(expected, actual, strict=True):
        if isinstance(wanted, tuple):
            wanted = wanted[0], reference.checked_arguments(wanted[1])
        is_worded_by_c = "assert_op" in module.astext() or "but got" in getattr(given, "message", "")
        _require_same([wanted], [given], "C", places=not is_worded_by_c)


def _check_gradient(module, calls, expected, trial):
    """Of the sum of all floats. Kinks and huge values defeat differences, which `smooth_functions.py` takes."""
    try:
        relay = relax_to_relay(module) if module.is_relax else module
        both = with_gradient(relay, "main", "gradient", range(len(relay.functions["main"].params)))
    except batonvm.CompileError as error:
        trial.refusals.append(error.message)
        return trial.checks.remove("differentiated")
    both = unwrap(batonvm.parse(batonvm.Module(both).astext()))
    with quick_code():
        executors = DebugExecutor(both, ["gradient"]), NativeExecutor(both, ["gradient"], verify=True)
    for args, wanted in zip(calls, expected, strict=True):
        ours, theirs = [_outcome(each["gradient"], *args) for each in executors]
        if isinstance(wanted, tuple) and isinstance(ours, tuple) and not module.is_relax:
            _require_same([wanted[0]], [ours[0]], "the value beside the gradient")
        if isinstance(ours, tuple) != isinstance(theirs, tuple) or _has_only_tame_floats((args, ours)):
            # Its terms start as ones, even where they all cancel, as they do for the gain of a norm.
            _require_same([ours], [theirs], "the gradient on vm", places=False, least_scale=1)
        if isinstance(wanted, tuple) and not isinstance(ours, tuple) and not _MAY_FAIL.search(ours.message):
            raise FaultError(f"the gradient fails: {ours.message}")


def _has_only_tame_floats(value):
    """Where a gradient has cancelled or overflowed, rounding decides what it is."""
    if isinstance(value, tuple | batonvm.ADT):
        return all(map(_has_only_tame_floats, getattr(value, "fields", value)))
    is_float = isinstance(value, np.ndarray) and value.dtype.kind not in "biu"
    return not is_float or (value.dtype.itemsize > 2 and bool(np.all(np.abs(value) < 1e3)))


def _require_as_generated(program, outcomes):
    """The executors share the readers and the first passes, so they would agree on a fault there."""
    for outcome in outcomes:
        if isinstance(outcome, batonvm.ExecutionError):
            if not program.may_fail:
                raise FaultError(f"the program has no fault, but debug {_ending(outcome, places=True)}")
            continue
        for index, known in enumerate(program.fields):
            if known is not None and (difference := difference_of_values(known, outcome[0][index])):
                raise FaultError(difference.text(("the generator", "debug"), f"result.{index}"))


def _check_vm(module, program, expected, trial):
    """Gives the module after each pass."""
    stages, steps = [], COMPILING_UNFOLDED if "without constant folding" in trial.checks else COMPILING
    with nullcontext() if "optimised by LLVM" in trial.checks else quick_code():
        native = NativeExecutor(module, ["main"], verify=True, passes=[_recording(step, stages) for step in steps])
        native.linked()  # which an entry of open type would put off
        _require_same(expected, _run_compiled(native, program.calls, trial), "vm")
    if program.gives_a_state:
        trial.checks.append(CHAINED)
        _check_chained_calls(DebugExecutor(module, ["main"])["main"], native["main"], program.calls, Random(trial.seed))
    if not native.checks_leaks and "bytecode" not in trial.checks:  # only that can tell a leak from a cycle
        trial.checks.append("bytecode")
    stages = stages[: len(steps)]  # without those of what is compiled during a call
    trial.operators = sorted(_operators_in(module) | _operators_in(stages[-1][1]))
    return stages


def _check_chained_calls(reference, main, calls, random):
    """Each takes the state that some earlier one gave. `debug` gets copies, and `vm` the very values."""
    start, versions = _kept_bytes(), [(deepcopy(calls[0][0]), calls[0][0])]
    for _ in range(12):
        (plain, kept), (_, *others) = recent(random, versions), random.choice(calls)
        expected = _outcome(reference, plain, *others)
        actual = _outcome(main.keep if chance(random, 0.8) else main, kept, *others)
        if isinstance(expected, tuple) and isinstance(actual, tuple):
            versions.append((deepcopy(expected[0]), actual[0]))
            expected, actual = expected[1:], actual[1:]
        _require_same([expected], [actual], "vm with kept values")
        if chance(random, 0.2):
            _read_at_last(versions.pop(random.randrange(len(versions))) if versions[1:] else versions[0])
    while versions:
        _read_at_last(versions.pop())
    del kept, expected, actual
    if _kept_bytes() > start:
        raise FaultError("kept values are left after their last reference has gone")


def _read_at_last(version):
    plain, kept = version
    _require_same([plain], [kept], "a kept value")


def _kept_bytes():
    gc.collect()
    return runtime().function("add_kept_bytes", 1)(0)


def _outcome(function, *args):
    try:
        return function(*args)
    except batonvm.ExecutionError as error:
        return batonvm.ExecutionError(error.message, error.span)  # without the frames that hold the arguments


def _run_compiled(executor, calls, trial):
    trial.instructions = sorted({*trial.instructions, *[each.mnemonic for each in executor.program.instructions()]})
    return _outcomes(executor, calls)


def _saved_and_loaded(module):
    return restored(Executable(module, "vm", verify=True).saved_bytes(), "the saved program")["main"].executor


_OTHER_EXECUTORS = {
    "bytecode": lambda module: BytecodeExecutor(module, ["main"], verify=True),
    "saved and loaded": _saved_and_loaded,
    "profiled": lambda module: ProfilingExecutor(module, ["main"], verify=True),
}


def _recording(step, stages):
    def recorded(module):
        stages.append((step.__name__, step(module)))
        return stages[-1][1]

    recorded.__name__ = step.__name__
    return recorded


@contextmanager
def quick_code():
    """LLVM's quick code generator, for all but the run-time library."""
    bridge(), collector(), batches(), jit.float16_imports()
    object_code = jit.object_code
    with mock.patch.object(jit, "object_code", lambda unit: object_code(unit._replace(is_optimised=False))):
        yield


def _operators_in(module):
    nodes = (node for function in module.functions.values() for node in walk(function))
    operators = {node.operator for node in nodes if isinstance(node, Apply)}
    return {f"R.{each.relax_name}" if module.is_relax else each.name for each in operators}


def check_on_tvm(program, trial, everything=False):
    """Only the export, on stock TVM. It copies arguments, so what a kernel does to those is not compared."""
    module = batonvm.parse(program.text)
    expected, tags = _outcomes(DebugExecutor(unwrap(module), ["main"]), program.calls), tags_of(unwrap(module))
    trial.has_result = not all(isinstance(each, batonvm.ExecutionError) for each in expected)
    trial.operators = sorted(_operators_in(unwrap(module)))
    if (script := _exported(module)) is None:
        return
    trial.checks, main = ["export"], built_by_tvm(script)
    for args, wanted in zip(program.calls, expected, strict=True):
        try:
            actual = main(*encoded(args, tags))
        except batonvm.ExecutionError as error:
            actual = error
        wanted = wanted if isinstance(wanted, batonvm.ExecutionError) else encoded(wanted[0], tags)
        _require_same([wanted], [actual], "TVM", places=False)


def _exported(module):
    try:
        return batonvm.to_relax(module)
    except batonvm.CompileError as error:
        if not _BEYOND_TVM.search(error.message):
            raise
        return None


def _check_export(module, calls, expected, trial):
    if (script := _exported(module)) is None:
        return trial.checks.remove("export")
    tags = tags_of(unwrap(module))
    is_large = sum(getattr(arg, "size", 0) for arg in calls[0]) > _MOST_INTERPRETED
    with quick_code():
        exported = _read_back(script, NativeExecutor if is_large else DebugExecutor)
        actual = _outcomes(exported, [encoded(args, tags) for args in calls])
    wanted = [each if isinstance(each, batonvm.ExecutionError) else encoded(each, tags) for each in expected]
    _require_same(wanted, actual, "the export", places=False)


def _read_back(text, executor=DebugExecutor):
    return executor(unwrap(batonvm.parse(text)), ["main"])


def _outcomes(executor, calls):
    """For each call its error, or else its result with its arguments as they are afterwards."""
    outcomes = []
    for args in calls:
        args = with_own_arrays(args) if executor.overwrites_arguments else args
        try:
            outcomes.append((executor["main"](*args), args))
        except batonvm.ExecutionError as error:
            outcomes.append(error)
    return outcomes


def _require_same(expected, actual, name, places=True, least_scale=LEAST_SCALE):
    for ours, theirs in zip(expected, actual, strict=True):
        endings = [_ending(each, places) for each in (ours, theirs)]
        if endings[0] != endings[1]:
            raise FaultError(f"debug {endings[0]}, and {name} {endings[1]}")
        if not isinstance(ours, batonvm.ExecutionError):
            if difference := difference_of_values(ours, theirs, least_scale):
                raise FaultError(difference.text(("debug", name)))
        elif not ours.line:
            raise FaultError(f"an error has no line: {ours}")


def _ending(outcome, places):
    if not isinstance(outcome, batonvm.ExecutionError):
        return "succeeds"
    return f'fails with "{outcome.message}" at line {outcome.line}' if places else "fails"
