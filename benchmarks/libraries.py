"""A library for C beside `vm`, and what a whole process with a trivial one takes."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import batonvm
import numpy as np

sys.path.append(str(Path(__file__).parent.parent / "tests" / "deploy"))

from from_c import built_driver, driven, written

MOST_MILLISECONDS, MOST_MEGABYTES = 10, 10
_folders = []


def timer_in_c(module, args, calls):
    """Gives the result, and a function that gives the seconds of the quickest of so many calls."""
    _folders.append(folder := tempfile.TemporaryDirectory())
    driver = built_driver(module, folder.name)
    return driven([driver], args)[0], lambda: driven([driver], args, calls)[1]


def run_start():
    """From `exec` to the exit."""
    with tempfile.TemporaryDirectory() as folder:
        driver, times = built_driver(batonvm.parse("def @main(%x: int32) { %x + 1 }"), folder), []
        for _ in range(20):
            start = time.perf_counter()
            assert driven([driver], [np.int32(1)])[0] == 2
            times.append(time.perf_counter() - start)
        ended = subprocess.run([driver], input=written(np.int32(1)), capture_output=True)
    milliseconds, megabytes = min(times) * 1e3, int(ended.stderr.split()[1]) / 1e3
    holds = milliseconds <= MOST_MILLISECONDS and megabytes <= MOST_MEGABYTES
    print(f"c_start         {milliseconds:.1f} ms and {megabytes:.1f} MB, 10 at most: {'holds' if holds else 'MISSED'}")
    return holds
