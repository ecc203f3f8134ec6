"""Optimise LLVM IR for the CPU, and load it into this process."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from ..ir import progress
from ..ir.vectors import VectorUnit
from .cache import cached
from .llvm import Unit

# The widest vectors lower the clock, so code that waits for memory anyway is a sixth faster without them.
_ATTRIBUTES = """
attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }
attributes #1 = { nounwind "min-legal-vector-width"="0" "prefer-vector-width"="256" }"""
_PROBE = """
define <16 x float> @probe(<16 x float> %x) #0 {
  %twice = fadd <16 x float> %x, %x
  ret <16 x float> %twice
}"""
_lock = threading.RLock()  # a target machine serves one module at a time
_library_numbers = count()


@cache
def target() -> tuple[str, str, str]:
    """The triple, the CPU and its features."""
    triple, chosen = llvm.get_process_triple(), os.environ.get("BATONVM_CPU")
    baseline = "+64bit,+cx8" if triple.startswith("x86_64") else ""  # or an unknown name aborts LLVM
    return (
        (triple, chosen, baseline)
        if chosen
        else (triple, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    )


@cache
def _target_machine(is_optimising: bool) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, cpu, features = target()
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu, features, opt=2 * is_optimising, reloc="pic", codemodel="small"
    )


@cache
def vector_unit() -> VectorUnit:
    """LLVM does not list the features of a CPU that is given by name, but shows them in the code that it writes."""
    triple, _, features = target()
    if not triple.startswith("x86_64"):
        return VectorUnit(16, 32)
    if os.environ.get("BATONVM_CPU"):
        with _lock:
            code = _target_machine(True).emit_assembly(llvm.parse_assembly(_PROBE + _ATTRIBUTES))
        features = "+avx512f" if "zmm" in code else "+avx" if "ymm" in code else ""
    present = features.split(",")
    return VectorUnit(64, 32) if "+avx512f" in present else VectorUnit(32 if "+avx" in present else 16, 16)


@cache
def _linker() -> Any:
    _target_machine(True)
    return llvm.create_lljit_compiler()


def optimised(unit: Unit) -> Any:
    """The LLVM module for `unit`, after whatever optimisation it is to get."""
    with _lock:
        machine = _target_machine(unit.is_optimised)
        module = llvm.parse_assembly(f'target datalayout = "{machine.target_data}"\n{unit.text}\n{_ATTRIBUTES}\n')
        module.triple = machine.triple
        module.verify()
        if not unit.is_optimised:
            return module
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = tuning.slp_vectorization = True
        builder = llvm.create_pass_builder(machine, tuning)
        builder.getModulePassManager().run(module, builder)
        return module


def object_code(unit: Unit) -> bytes:
    with _lock:
        progress.now("optimising with LLVM")
        module = optimised(unit)
        progress.now("generating machine code")
        return _target_machine(unit.is_optimised).emit_object(module)


def load(unit: Unit, exports: Iterable[str]) -> Any:
    """A library that imports nothing of ours, compiled or from the cache."""
    return link(cached(lambda: repr((target(), unit)).encode(), lambda: [object_code(unit)]), exports, {})


def link(objects: Iterable[bytes], exports: Iterable[str], imports: Mapping[str, int]) -> Any:
    """The result maps each export to its address; the code lives as long as it does."""
    with _lock:
        builder = llvm.JITLibraryBuilder()
        for code in objects:
            builder.add_object_img(code)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        return builder.add_current_process().link(_linker(), f"library{next(_library_numbers)}")


def keep_loaded(library: Any) -> None:
    """For code that threads may still be running while Python shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, _linker())))


@cache
def _float16_library() -> Any:
    return load(Unit(Path(__file__).with_name("float16.ll").read_text("utf-8")), _FLOAT16_HELPERS)


_FLOAT16_HELPERS = ("__extendhfsf2", "__truncdfhf2", "__truncsfhf2")


def float16_imports() -> dict[str, int]:
    """What code that uses `half` must import."""
    with _lock:
        return {name: _float16_library()[name] for name in _FLOAT16_HELPERS}
