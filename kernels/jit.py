"""Optimise LLVM IR for the CPU, and load it into this process."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from ..base import progress
from ..base.errors import CompileError
from ..base.forks import llvm_lock, new_lock
from ..ir.vectors import VectorUnit
from .cache import cached
from .cpus import EVERY_X86, features_by_probing
from .llvm import Unit

# The widest vectors lower the clock, so code that waits for memory anyway is a sixth faster without them.
_ATTRIBUTES = """
attributes #0 = { nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" }
attributes #1 = { nounwind "min-legal-vector-width"="0" "prefer-vector-width"="256" }"""
_dropped: deque[tuple[Any, Any]] = deque()  # code that nothing can run any more, and its linker


@cache
def target() -> tuple[str, str, str]:
    """The triple, the CPU and its features."""
    with llvm_lock:
        triple = llvm.get_process_triple()
        if chosen := os.environ.get("BATONVM_CPU"):
            baseline = "+64bit,+cx8" if triple.startswith("x86_64") else ""  # or an unknown name aborts LLVM
            return triple, chosen, baseline
        return triple, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


@cache
def _target_machine(is_optimising: bool) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, cpu, features = target()
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu, features, opt=2 * is_optimising, reloc="pic", codemodel="small"
    )


@cache
def _x86_features() -> frozenset[str]:
    """Those of the CPU that is compiled for. Another family of CPUs has none."""
    triple, cpu, features = target()
    if not triple.startswith("x86_64"):
        return frozenset()
    if not os.environ.get("BATONVM_CPU"):
        return frozenset(each[1:] for each in features.split(",") if each.startswith("+"))
    if EVERY_X86 not in (found := features_by_probing(_host_features(), optimised)):
        advice = "give a name such as x86-64-v3, haswell or znver3, or unset it to compile for this CPU"
        raise CompileError(f"BATONVM_CPU is {cpu!r}, which is no CPU that LLVM knows", help=advice)
    return found


@cache
def _host_features() -> Mapping[str, bool]:
    with llvm_lock:
        return dict(llvm.get_host_cpu_features())


def _require_runnable() -> None:
    """Or the process would end at the first instruction that this CPU lacks."""
    if lacking := sorted(name for name in _x86_features() if not _host_features().get(name, True)):
        shown = ", ".join(lacking[:4]) + " and more" * (len(lacking) > 4)
        raise CompileError(f"BATONVM_CPU is {target()[1]!r}, whose code this CPU cannot run: it lacks {shown}")


def vector_unit() -> VectorUnit:
    if not target()[0].startswith("x86_64"):
        return VectorUnit(16, 32)
    present = _x86_features()
    size = 64 if "avx512f" in present else 32 if "avx" in present else 16
    in_fours, in_pairs = {64: ("avx512vnni", "avx512bw"), 32: ("avxvnni", "avx2"), 16: ("", "ssse3")}[size]
    byte_products = "in fours" if in_fours in present else "in pairs" if in_pairs in present else ""
    return VectorUnit(size, 32 if size == 64 else 16, byte_products)


@contextmanager
def _optimised_module(unit: Unit) -> Iterator[Any]:
    """It has an LLVM context of its own, since a context keeps every type and constant that it has seen."""
    with llvm_lock, llvm.create_context() as context:
        machine = _target_machine(unit.is_optimised)
        text = f'target datalayout = "{machine.target_data}"\n{unit.text}\n{_ATTRIBUTES}\n'
        with llvm.parse_assembly(text, context) as module:
            module.triple = machine.triple
            module.verify()
            if unit.is_optimised:
                _optimise(module, machine, 3 if unit.has_checked_loops else 2)
            yield module


def _optimise(module: Any, machine: Any, level: int) -> None:
    tuning = llvm.create_pipeline_tuning_options(speed_level=level)
    tuning.loop_vectorization = tuning.slp_vectorization = True
    with llvm.create_pass_builder(machine, tuning) as builder:
        passes = builder.getModulePassManager()
        try:
            passes.run(module, builder)
        finally:  # its `close` frees nothing in llvmlite 0.50, where an empty method hides this one
            NewPassManager._dispose(passes)
            passes.detach()


def optimised(unit: Unit) -> str:
    """The LLVM IR of `unit`, after whatever optimisation it is to get."""
    with _optimised_module(unit) as module:
        return str(module)


def object_code(unit: Unit) -> bytes:
    progress.now("optimising with LLVM")
    with _optimised_module(unit) as module:
        progress.now("generating machine code")
        return _target_machine(unit.is_optimised).emit_object(module)


def cached_object_code(unit: Unit) -> bytes:
    return cached(repr((target(), unit)).encode(), lambda: [object_code(unit)])[0]


class Library:
    """Maps each export to its address. The code lives as long as this does.

    Each has a linker of its own, since a linker keeps some kilobytes for every library that it has ever loaded.
    """

    def __init__(self, builder: Any) -> None:
        linker = llvm.create_lljit_compiler(use_jit_link=True)  # the older one aborts if sections lie gigabytes apart
        self._code = builder.link(linker, "library")
        weakref.finalize(self, _drop, self._code, linker).atexit = False

    def __getitem__(self, name: str) -> int:
        return self._code[name]


def _drop(code: Any, linker: Any) -> None:
    """The collector runs this on any thread, which must not wait for another's compilation."""
    _dropped.append((code, linker))
    if llvm_lock.acquire(blocking=False):
        try:
            _unload_dropped()
        finally:
            llvm_lock.release()


def _unload_dropped() -> None:
    while _dropped:
        code, linker = _dropped.pop()
        code.close()  # in this order, which the collector of cycles would not keep by itself
        linker.close()


def load(unit: Unit, exports: Iterable[str]) -> Library:
    """A library that imports nothing of ours, compiled or from the cache."""
    return link([cached_object_code(unit)], exports, {})


def link(objects: Iterable[bytes], exports: Iterable[str], imports: Mapping[str, int]) -> Library:
    _require_runnable()
    with llvm_lock:
        _target_machine(True)  # sets LLVM up
        _unload_dropped()
        builder = llvm.JITLibraryBuilder()
        for code in objects:
            builder.add_object_img(code)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        return Library(builder.add_current_process())


def keep_loaded(library: Library) -> None:
    """For code that threads may still be running while Python shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(library))


@cache
def _float16_library() -> Library:
    return load(Unit(Path(__file__).with_name("float16.ll").read_text("utf-8")), _FLOAT16_HELPERS)


_first_use = new_lock()
_FLOAT16_HELPERS = ("__extendhfsf2", "__truncdfhf2", "__truncsfhf2")


def float16_imports() -> dict[str, int]:
    """What code that uses `half` must import."""
    with _first_use:
        return {name: _float16_library()[name] for name in _FLOAT16_HELPERS}
