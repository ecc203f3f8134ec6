"""Run `run.py` of the current folder, after loading what each of its forked cases would otherwise load again."""

import importlib
import runpy
import sys

from batonvm.vm.context import runtime

if "tvm" in sys.argv:
    importlib.import_module("tvm.script.relax")
else:
    runtime()
runpy.run_path("run.py", run_name="__main__")
