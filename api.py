"""The library's front door."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pyrsistent import pmap, pvector

from .base.errors import CompileError, ExecutionError, Source
from .base.progress import showing_progress
from .frontend.files import is_onnx, open_onnx, parse_module, read_aligned, read_module, read_onnx, read_tensors
from .frontend.notation import module_text
from .frontend.onnx.model_files import ModelFiles
from .ir import module as ir
from .ir.equality import structurally_equal
from .ir.expr import Function, Tuple, Var, as_block
from .ir.types import UNIT, DataType, Type, TypeVar
from .passes.checking.checks import normalize
from .passes.pipeline import CHECKING, run_passes, verification_is_on
from .passes.requested.bind_params import bind_params, matched_by_name, weight_array
from .passes.requested.bound_values import Checker
from .vm.executable import EXECUTORS, Executable, restored
from .vm.executors.executor import Entry, Executor, find_function, in_parameter_order, own_functions
from .vm.starts import Start

if TYPE_CHECKING:
    from .vm.diagnosis.report import Report

_Weights = Mapping[str, Any] | str | os.PathLike[str]
Params = _Weights | None


class Module:
    """A checked program, from `load` or `parse`. Modules are equal if they differ only in the names of variables."""

    _source: ir.Module | Start = ir.EMPTY_RELAX

    def __init__(self, checked: ir.Module | Start) -> None:
        self._source = checked

    @property
    def _ir(self) -> ir.Module:
        return self._source.module() if isinstance(self._source, Start) else self._source

    def astext(self) -> str:
        """The program as text, which `parse` reads back to an equal module."""
        return module_text(self._ir)

    __str__ = astext

    def __repr__(self) -> str:
        return f"<batonvm.Module with {', '.join(f'@{name}' for name in own_functions(self._ir)) or 'no function'}>"

    def __eq__(self, other: object) -> bool:
        return structurally_equal(self._ir, other._ir) if isinstance(other, Module) else NotImplemented

    def __hash__(self) -> int:
        return hash(frozenset(self._ir.functions))

    def __reduce__(self) -> tuple[Any, ...]:
        from .vm.saving.archive import archived  # on first use, to keep start-up short

        return type(self)._unpickled, (archived(self._held()),)

    @classmethod
    def _unpickled(cls, content: bytes) -> Module:
        from .vm.saving.archive import unarchived

        return cls._holding(unarchived(content))

    def _held(self) -> ir.Module:
        return self._ir

    @classmethod
    def _holding(cls, module: ir.Module) -> Module:
        return cls(module)


def unwrap(module: Module) -> ir.Module:
    if not isinstance(module, Module):
        raise TypeError(f"expected a module from batonvm.load or batonvm.parse, not a {type(module).__name__}")
    return module._ir


def load(
    path: str | os.PathLike[str], params: Params = None, *, entry: str = "main", module: str | None = None
) -> Module:
    """Read and check a file. `params`, a mapping or a file, binds values by name to parameters of `entry`.

    `module` is the name of a class, for a script that has several.
    """
    if not is_onnx(Path(path)):
        return checked(read_module(Path(path), module, _own_json), params, entry)
    with showing_progress():
        files = open_onnx(Path(path), module)
        return Module(start_of(files)) if params is None else _onnx_with_params(files, params)


def parse(text: str, params: Params = None, *, entry: str = "main", module: str | None = None) -> Module:
    """Like `load`, for Relay text or TVMScript."""
    if not isinstance(text, str):
        raise TypeError(f"parse takes text, not a {type(text).__name__}; load reads a file")
    source = Source("<text>", re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")))
    return checked(parse_module(source, module, _own_json), params, entry)


def _own_json(source: Source) -> ir.Module | None:
    from .vm.saving.json_text import module_from_json  # on first use, to keep start-up short

    return module_from_json(source)


def checked(module: ir.Module, params: Params, entry: str) -> Module:
    binding = [] if params is None else [normalize, partial(_with_params, params=params, entry=entry)]
    return Module(run_passes(run_passes(module, binding), CHECKING, verification_is_on()))


def _with_params(module: ir.Module, params: _Weights, entry: str) -> ir.Module:
    find_function(own_functions(module), entry)
    return bind_params(module, entry, *_read_weights(params), _checker(module))


def start_of(files: ModelFiles) -> Start:
    return Start(files, lambda: unwrap(checked(read_onnx(files), None, "main")))


def _onnx_with_params(files: ModelFiles, params: _Weights) -> Module:
    """Its reader needs the tensors, to work out ranks and axes. Sequences and optionals are bound after it."""
    others: dict[str, Any] = {}

    def tensors(inputs: Sequence[Var]) -> dict[Var, np.ndarray]:
        values, origin = _read_weights(params)
        given, checker = matched_by_name(inputs, values, origin, "main", None), _checker(ir.EMPTY_RELAX)
        others.update({var.name: given.pop(var) for var in list(given) if isinstance(var.type, DataType)})
        return {var: weight_array(var, value, origin, checker) for var, value in given.items()}

    module = read_onnx(files, tensors)
    return checked(module, others or None, "main")


def _read_weights(params: _Weights) -> tuple[dict[str, Any], str]:
    """The values by name, and what to call their origin."""
    if not isinstance(params, Mapping):
        return read_tensors(Path(params)), str(params)
    return {str(name): value for name, value in params.items()}, "params"


def _checker(module: ir.Module) -> Checker:
    """A value fits a type if a function with such a parameter accepts it."""

    @cache
    def taking(type: Type) -> Entry:
        generic = tuple(each for each in type.variables if isinstance(each, TypeVar))
        function = Function(pvector([Var("value", type)]), as_block(Tuple(pvector())), UNIT, generic)
        return Executor(ir.Module(pmap({"main": function}), module.types, is_relax=module.is_relax), ["main"])["main"]

    def checked_value(value: Any, type: Type) -> Any:
        try:
            return taking(type).checked_arguments([value])[0]
        except ExecutionError as misfit:
            raise CompileError(misfit.message.partition(": ")[2]) from None

    return checked_value


def create_executor(module: Module, kind: str = "vm") -> Executable:
    """`create_executor(module)["main"](x)` calls a function. `kind` is "vm", "bytecode" or "debug"."""
    if kind not in EXECUTORS:
        raise CompileError(f"there is no executor {kind!r}; the kinds are {', '.join(EXECUTORS)}")
    if kind == "vm" and isinstance(module, Module) and isinstance(module._source, Start):
        return module._source.executable()
    return Executable(unwrap(module), kind, verification_is_on())


def compile(module: Module) -> Executable:
    """Compile to machine code. `compile(module)["main"](x)` calls a function."""
    return create_executor(module, "vm")


def compile_library(
    module: Module,
    path: str | os.PathLike[str],
    *,
    target: str | None = None,
    cpu: str | None = None,
    functions: Sequence[str] | None = None,
    prefix: str | None = None,
) -> None:
    """Write a library for C, as `.so`, `.dylib` or `.o`, and its header beside it. It runs without Python.

    It is for this machine, unless `target` gives a triple such as "aarch64-linux-gnu", or `cpu` a name of LLVM's.
    """
    from .deploy.library import write_library  # on first use, to keep start-up short

    names = [functions] if isinstance(functions, str) else functions
    with showing_progress():
        write_library(unwrap(module), Path(path), target, cpu, names, prefix, verification_is_on())


def load_executable(path: str | os.PathLike[str]) -> Executable:
    """Read what `save` wrote. The file is code: trust it as you would a shared library."""
    return restored(read_aligned(Path(path)), str(path))


def to_relax(module: Module, *, plain: bool = False, weights: str | os.PathLike[str] | None = None) -> str:
    """The text of a script for stock TVM 0.27, which defines `Module` and `TAGS`.

    With `plain` it uses TVM's bare operators, and its header lists where their results differ. With `weights` the
    large constants are written to that file, and the script must be saved beside it.
    """
    from .export.script import export_script  # on first use, to keep start-up short

    script = export_script(unwrap(module), verification_is_on(), plain, Path(weights).name if weights else "")
    script.save_weights(Path(weights or "").parent)
    return script.text


def compare(module: Module, /, *args: Any, entry: str = "main", seed: int = 0, **named: Any) -> Report:
    """Run `entry` on `debug` and on `vm`; the report is true when they agree. Otherwise it names the cause.

    Without arguments they are random.
    """
    from .vm.diagnosis import comparison
    from .vm.diagnosis.random_inputs import RandomInputs

    function = find_function(own_functions(unwrap(module)), entry)
    if args or named or not function.params:
        return comparison.compare(unwrap(module), entry, in_parameter_order(entry, function, args, named), blames=True)
    random = RandomInputs(unwrap(module), seed)
    values = [random.for_parameter(param) for param in function.params]
    return comparison.compare(unwrap(module), entry, values, seed, blames=True)
