"""Optimise LLVM IR for the CPU, and load it into this process."""

from __future__ import annotations

import ctypes
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from ..base import progress
from ..base.contexts import setting
from ..base.errors import CompileError
from ..base.forks import llvm_lock, new_lock
from ..base.parallel import in_parallel
from ..ir.vectors import VectorUnit
from .cache import cached
from .cpus import FEATURES, Target, features_by_probing, features_from_linux, named_target
from .llvm import Unit

# The widest vectors lower the clock, so code that waits for memory anyway is a sixth faster without them.
_ATTRIBUTES = """
attributes #0 = {{ nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" {0} }}
attributes #1 = {{ nounwind "min-legal-vector-width"="0" "prefer-vector-width"="256" {0} }}"""
_dropped: deque[tuple[Any, Any]] = deque()  # code that nothing can run any more, and its linker
_is_covered = ContextVar("another thread holds the lock of LLVM for this one", default=False)


@cache
def target() -> Target:
    """That of the code which this process runs."""
    with llvm_lock:
        triple = llvm.get_process_triple()
        if chosen := os.environ.get("BATONVM_CPU"):
            return named_target(triple, chosen)
        features = sorted("-+"[is_present] + name for name, is_present in host_features().items())
        return Target(triple, llvm.get_host_cpu_name(), ",".join(features))  # what is lacking comes last, and so wins


@cache
def _backend(triple: str) -> Any:
    """Sets LLVM up."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if triple != llvm.get_process_triple():
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple)


def target_machine(chosen: Target, is_optimising: bool) -> Any:
    triple, cpu, features = chosen
    return _backend(triple).create_target_machine(cpu, features, opt=2 * is_optimising, reloc="pic", codemodel="small")


@cache
def features_of(chosen: Target) -> frozenset[str]:
    """Those that arithmetic may use."""
    if chosen.family not in FEATURES:
        return frozenset()
    if chosen == target() and not os.environ.get("BATONVM_CPU") and host_features():
        return frozenset(name for name in FEATURES[chosen.family] if host_features().get(name))
    if (found := features_by_probing(chosen, optimised)) is None:
        names = {"x86_64": "x86-64-v3, haswell or znver3", "aarch64": "cortex-a76 or neoverse-n1"}[chosen.family]
        subject = "BATONVM_CPU" if chosen.cpu == os.environ.get("BATONVM_CPU") else "the CPU"
        raise CompileError(
            f"{subject} is {chosen.cpu!r}, which is no CPU that LLVM knows",
            help=f"give a name such as {names}, or none",
        )
    return found


@cache
def host_features() -> Mapping[str, bool]:
    """Empty where only the CPU's name tells, as on Apple's."""
    with llvm_lock:
        host = named_target(llvm.get_process_triple(), "")
        is_arm_linux = (host.family, host.system) == ("aarch64", "linux")
        return features_from_linux() if is_arm_linux else dict(llvm.get_host_cpu_features())


def _require_runnable() -> None:
    """Or the process would end at the first instruction that this CPU lacks."""
    if lacking := sorted(name for name in features_of(target()) if not host_features().get(name, True)):
        shown = ", ".join(lacking[:4]) + " and more" * (len(lacking) > 4)
        raise CompileError(f"BATONVM_CPU is {target().cpu!r}, whose code this CPU cannot run: it lacks {shown}")


def vector_unit(chosen: Target | None = None) -> VectorUnit:
    present = features_of(chosen := chosen or target())
    if chosen.family == "aarch64":
        return VectorUnit(
            16, 32, "in fours" if "i8mm" in present else "", "in fours" if "dotprod" in present else "in pairs"
        )
    if chosen.family != "x86_64":
        return VectorUnit(16, 32)
    size = 64 if "avx512f" in present else 32 if "avx" in present else 16
    in_fours, in_pairs = {64: ("avx512vnni", "avx512bw"), 32: ("avxvnni", "avx2"), 16: ("", "ssse3")}[size]
    byte_products = "in fours" if in_fours in present else "in pairs" if in_pairs in present else ""
    return VectorUnit(size, 32 if size == 64 else 16, byte_products)


@contextmanager
def _optimised_module(unit: Unit, chosen: Target | None = None) -> Iterator[tuple[Any, Any]]:
    """With its target machine. It shares nothing with another unit, so both can be compiled at once.

    A context of its own also ends with it, where a common one would keep every type and constant that it has seen.
    """
    # A function names its CPU if it may be linked with those for another.
    attributes = _ATTRIBUTES.format(
        f'"target-cpu"="{chosen.cpu}" "target-features"="{chosen.features}"' if chosen else ""
    )
    chosen = chosen or target()
    with _using_llvm(), llvm.create_context() as context, target_machine(chosen, unit.is_optimised) as machine:
        text = f'target datalayout = "{machine.target_data}"\n{unit.text}\n{attributes}\n'
        with llvm.parse_assembly(text, context) as module:
            module.triple = machine.triple
            module.verify()
            if unit.is_optimised:
                _optimise(module, machine, 3 if unit.has_checked_loops else 2)
            yield module, machine


def _using_llvm() -> AbstractContextManager[Any]:
    return nullcontext() if _is_covered.get() else llvm_lock


def _unlocked(name: str) -> Any:
    """A function of llvmlite's without the lock around it, which would let only one thread work."""
    function = getattr(llvm.ffi.lib, name)
    return getattr(function, "_cfn", function)


def _optimise(module: Any, machine: Any, level: int) -> None:
    tuning = llvm.create_pipeline_tuning_options(speed_level=level)
    tuning.loop_vectorization = tuning.slp_vectorization = True
    with llvm.create_pass_builder(machine, tuning) as builder:
        passes = builder.getModulePassManager()
        try:
            _unlocked("LLVMPY_RunNewModulePassManager")(passes, module, builder)
        finally:  # its `close` frees nothing in llvmlite 0.50, where an empty method hides this one
            NewPassManager._dispose(passes)
            passes.detach()


def optimised(unit: Unit, chosen: Target | None = None) -> str:
    """The LLVM IR of `unit`, after whatever optimisation it is to get."""
    with _optimised_module(unit, chosen) as (module, _):
        return str(module)


def bitcode(unit: Unit, chosen: Target) -> bytes:
    """The same, for LLVM to read again."""
    with _optimised_module(unit, chosen) as (module, _):
        return module.as_bitcode()


def assembly(unit: Unit, chosen: Target | None = None) -> str:
    with _optimised_module(unit, chosen) as (module, machine):
        return machine.emit_assembly(module)


def object_code(unit: Unit) -> bytes:
    library: Any = llvm.ffi.lib
    with _optimised_module(unit) as (module, machine), llvm.ffi.OutputString() as fault:
        if not (buffer := _unlocked("LLVMPY_TargetMachineEmitToMemory")(machine, module, 1, fault)):
            raise RuntimeError(str(fault))
        try:
            return ctypes.string_at(library.LLVMPY_GetBufferStart(buffer), library.LLVMPY_GetBufferSize(buffer))
        finally:
            library.LLVMPY_DisposeMemoryBuffer(buffer)


def cached_object_code(unit: Unit) -> bytes:
    return cached(repr((target(), unit)).encode(), lambda: [object_code(unit)])[0]


def all_compiled(units: Sequence[Unit], compile: Callable[[Unit], bytes]) -> list[bytes]:
    """In parallel. This thread holds the lock for all, so a fork waits for them."""

    def compiled(number: int, unit: Unit) -> bytes:
        progress.now(f"machine code, part {number + 1} of {len(units)}")
        with setting(_is_covered, True):
            return compile(unit)

    with llvm_lock:
        _backend(target().triple)
        order = sorted(units, key=lambda unit: -len(unit.text))  # so that no long one starts last
        codes = dict(zip(order, in_parallel([partial(compiled, *each) for each in enumerate(order)]), strict=True))
    return [codes[unit] for unit in units]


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
        _backend(target().triple)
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
    return load(float16_unit(), _FLOAT16_HELPERS)


def float16_unit(chosen: Target | None = None) -> Unit:
    """On an Intel Mac, LLVM calls these with the bits of a half in an integer register."""
    text, chosen = Path(__file__).with_name("float16.ll").read_text("utf-8"), chosen or target()
    return Unit(text.replace("half", "i16") if (chosen.family, chosen.system) == ("x86_64", "darwin") else text)


_first_use = new_lock()
_FLOAT16_HELPERS = ("__extendhfsf2", "__truncdfhf2", "__truncsfhf2")


def float16_imports() -> dict[str, int]:
    """What code that uses `half` must import."""
    with _first_use:
        return {name: _float16_library()[name] for name in _FLOAT16_HELPERS}
