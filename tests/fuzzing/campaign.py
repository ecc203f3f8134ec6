"""Generates programs and checks them. Each job is a process, so a crash or a hang costs only its seed."""

import argparse
import faulthandler
import gc
import json
import multiprocessing
import os
import sys
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import numpy as np

sys.path += [str(Path(__file__).parent.parent / folder) for folder in ("ops", "export", "deploy", "staging")]

from batonvm.tools.literals import result_text
from checks import FaultError, Trial, check, check_on_tvm, program_of
from mutations import limit_memory
from python_checks import check_python, python_summary
from python_functions import FUNCTIONS, PythonFunctions
from smooth_functions import check_smooth, smooth_program
from summary import summary

_PATIENCE = 120  # seconds for one program
_PROGRAMS_FOR_A_PROCESS = 1000  # LLVM never gives all its memory back
_PROGRAMS_BETWEEN_COLLECTIONS = 20


def _program_and_check(seed, options):
    if options.python:
        return PythonFunctions(seed).generate(), check_python
    if options.smooth:
        return smooth_program(seed), check_smooth
    return program_of(seed, is_harsh=options.tvm), check_on_tvm if options.tvm else check


def _serve(connection, options):
    os.environ.update(BATONVM_VERIFY="1", BATONVM_CACHE="off")
    if not options.tvm:  # whose libraries alone take more
        limit_memory()
    faulthandler.enable()
    warnings.simplefilter("error")
    served = 0
    while (seed := connection.recv()) is not None:
        trial, start = Trial(seed), time.process_time()
        try:
            program, checked = _program_and_check(seed, options)
            connection.send(program)
            checked(program, trial, options.everything)
        except FaultError as fault:
            trial.fault = str(fault)
        except Exception as error:
            trial.fault = f"{type(error).__name__}: {error}\n{traceback.format_exc(-12)}"
        trial.seconds = time.process_time() - start
        connection.send(trial)
        if (served := served + 1) % _PROGRAMS_BETWEEN_COLLECTIONS == 0:
            gc.collect()
            gc.freeze()  # or the checks for leaks would go through all modules and caches each time


class _Worker:
    def __init__(self, options):
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, options), daemon=True)
        self._process.start()
        theirs.close()
        self.programs_left = _PROGRAMS_FOR_A_PROCESS

    def run(self, seed):
        """The trial, and its program if that was made."""
        self.programs_left, program = self.programs_left - 1, None
        self._connection.send(seed)
        try:
            while self._connection.poll(_PATIENCE):
                if isinstance(answer := self._connection.recv(), Trial):
                    return answer, program
                program = answer
            fault = f"no answer in {_PATIENCE} seconds"
        except EOFError:
            self._process.join()
            fault = f"the process ended with status {self._process.exitcode}"
        self.programs_left = 0
        return Trial(seed, fault=fault), program

    def stop(self):
        self._process.kill()
        self._process.join()


def _job(seeds, trials, options):
    worker = _Worker(options)
    for seed in seeds:
        if not worker.programs_left:
            worker.stop()
            worker = _Worker(options)
        trial, program = worker.run(seed)
        trials.append(trial)
        _record(trial, program, options)
        if len(trials) % 500 == 0:
            print(f"{len(trials):,} programs", file=sys.stderr, flush=True)
    worker.stop()


def _record(trial, program, options):
    if options.log:
        with options.log.open("a") as log:
            log.write(json.dumps(asdict(trial)) + "\n")
    if not trial.fault:
        return
    print(f"seed {trial.seed}: {trial.fault.splitlines()[0]}", flush=True)
    options.failures.mkdir(parents=True, exist_ok=True)
    path, calls = options.failures / str(trial.seed), program.calls if program else []
    path.with_suffix(".txt").write_text("\n".join([trial.fault, *[f"main{result_text(args)}" for args in calls], ""]))
    if program:
        path.with_suffix(program.suffix).write_text(program.text)
        if calls and all(isinstance(arg, np.ndarray) for arg in calls[0]):
            np.savez(path.with_suffix(".npz"), *calls[0])


def _options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, nargs="+", help="run these instead")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--everything", action="store_true", help="give every program every check")
    parser.add_argument("--tvm", action="store_true", help="only run exports on stock TVM, with harsher programs")
    parser.add_argument("--python", action="store_true", help=f"check `jit`, on {FUNCTIONS} functions a program")
    parser.add_argument("--smooth", action="store_true", help="check batches and gradients, on smooth functions")
    parser.add_argument("--failures", type=Path, default=Path("build/fuzzing"), help="the folder for failing programs")
    parser.add_argument("--log", type=Path, help="a file that gets a line of JSON for each program")
    return parser.parse_args()


def main():
    options, trials = _options(), []
    waiting = list(options.seeds or range(options.first, options.first + options.count))
    seeds = iter(waiting)  # which the jobs share
    with ThreadPoolExecutor(options.jobs) as pool:
        try:
            for job in [pool.submit(_job, seeds, trials, options) for _ in range(options.jobs)]:
                job.result()
        except KeyboardInterrupt:
            waiting.clear()
    print((python_summary if options.python else summary)(trials))
    return any(trial.fault for trial in trials)


if __name__ == "__main__":
    sys.exit(main())
