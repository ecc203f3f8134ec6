"""Join a program, the run-time library and the functions of the header into one object file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm

from ..base.errors import CompileError
from ..base.forks import llvm_lock
from ..ir.limits import MAX_LIBRARY_WEIGHT_BYTES, deep_recursion
from ..ir.module import Module
from ..kernels import jit
from ..kernels.cache import cached
from ..kernels.cpus import Target
from ..kernels.llvm import Unit
from ..vm.bytecode.program import Program
from ..vm.llvm.translate import translate
from ..vm.runtime.library import batches, collector, library_source, runtime
from .tables import Tables
from .targets import oldest_like, system_constants

_NATIVE = [f"{__package__}.native.{name}" for name in ("process", "values", "tensors", "structures", "calls")]
_OFFERED = "api_"


def object_file(module: Module, program: Program, target: Target, prefix: str) -> Iterator[Any]:
    """Its pieces. Each unit is optimised on its own, as for `vm`. Only the names with the prefix are visible."""
    with deep_recursion():
        tables = Tables(module, program)
        if tables.weights.size > MAX_LIBRARY_WEIGHT_BYTES:
            size, most = tables.weights.size >> 20, MAX_LIBRARY_WEIGHT_BYTES >> 20
            advice = "leave some as parameters, and pass them from C"
            raise CompileError(f"the weights take {size:,} MiB, and a library holds {most:,}", help=advice)
        native = translate(program, jit.vector_unit(target))
        own = [*native.units(), *_runtime_units(program, target)]
        portable = [_interface_unit(target), tables.unit(native.messages, target)]
    codes = jit.all_compiled(own, partial(_bitcode, target))
    codes += jit.all_compiled(portable, partial(_bitcode, oldest_like(target)))
    return tables.weights.within(_emitted([*own, *portable], codes, target, prefix))


def _bitcode(target: Target, unit: Unit) -> bytes:
    return cached(repr(("bitcode", target, unit)).encode(), lambda: [jit.bitcode(unit, target)])[0]


def _runtime_units(program: Program, target: Target) -> list[Unit]:
    libraries = [runtime(), *[collector()] * program.may_cycle, *[batches()] * program.has_batches]
    helpers = [jit.float16_unit(target)] * (target.family == "x86_64")
    return [*[Unit(each.source(system_constants(target))[0]) for each in libraries], *helpers]


def _interface_unit(target: Target) -> Unit:
    files = [Path(__file__).with_name(f"{name}.ll") for name in ("posix", target.system, target.family)]
    return Unit(library_source(_NATIVE, files, runtime().declarations, system_constants(target))[0])


def _emitted(units: Sequence[Unit], codes: Sequence[bytes], target: Target, prefix: str) -> bytes:
    with llvm_lock, llvm.create_context() as context, jit.target_machine(target, True) as machine:
        llvm.initialize_native_asmparser()
        whole, *others = [_parsed(unit, code, context) for unit, code in zip(units, codes, strict=True)]
        with whole:
            for other in others:
                whole.link_in(other)
            _export(whole, prefix, target.system == "linux")
            whole.verify()
            return machine.emit_object(whole)


def _parsed(unit: Unit, code: bytes, context: Any) -> Any:
    """What is not to be optimised keeps LLVM's quick code generator."""
    module = llvm.parse_bitcode(code, context)
    for function in () if unit.is_optimised else module.functions:
        if not function.is_declaration and b"alwaysinline" not in b" ".join(function.attributes):
            function.add_function_attribute("noinline")
            function.add_function_attribute("optnone")
    return module


def _export(module: Any, prefix: str, is_elf: bool) -> None:
    symbols = {each.name: each for each in [*module.functions, *module.global_variables] if not each.is_declaration}
    offered = {
        f"{prefix}_{name.removeprefix(_OFFERED)}": symbols.pop(name) for name in list(symbols) if _is_offered(name)
    }
    for name, symbol in symbols.items():
        if symbol.linkage == llvm.Linkage.external:
            symbol.linkage = llvm.Linkage.internal
        if name in offered:
            symbol.name = f"{name}.own"
    for name, function in offered.items():
        function.name = name
        if is_elf:  # or its callers within the library could get another library's function of that name
            function.visibility = llvm.Visibility.protected


def _is_offered(name: str) -> bool:
    return name.startswith(_OFFERED) and name.isidentifier()
