"""Run `run.py` of the current folder, after loading what each of its forked cases would otherwise load again."""

import importlib
import runpy
import sys

import batonvm
from batonvm.vm.boundary.bridge import bridge

if "tvm" in sys.argv:
    tvm = importlib.import_module("tvm")
    script = batonvm.to_relax(batonvm.parse("def @main(%x: Tensor[(2), float32]) { round(%x + %x) }"))
    tvm.compile(tvm.script.from_source(script[script.index("@I.ir_module") :]), "llvm")
else:
    bridge()
if any("onnx" in word for word in sys.argv):
    importlib.import_module("batonvm.frontend.onnx.converters").converters()
    importlib.import_module("batonvm.frontend.onnx.reader")
runpy.run_path("run.py", run_name="__main__")
