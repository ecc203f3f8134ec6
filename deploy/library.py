"""Write a library and its header."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from string import Template
from typing import Any, BinaryIO

from ..base.atomic import write_atomically
from ..base.errors import CompileError, printable
from ..frontend.notation import signature_text
from ..ir.module import Module
from ..ir.traversal import types_within
from ..ir.types import DataType
from ..kernels import jit
from ..kernels.cpus import Target
from ..vm.executors.compiled import compile_program
from . import LIBRARY_SUFFIXES
from .formats import MESSAGE_BYTES
from .objects import object_file
from .signatures import offered_functions, refuse_python
from .targets import chosen_target


def write_library(
    module: Module,
    path: Path,
    triple: str | None,
    cpu: str | None,
    functions: Sequence[str] | None,
    prefix: str | None,
    verify: bool,
) -> None:
    if path.suffix not in LIBRARY_SUFFIXES:
        raise CompileError(f"the name of a library must end in .so, .dylib or .o, but it is {path.name!r}")
    if prefix is not None and not re.fullmatch(r"[A-Za-z]\w*", prefix, re.ASCII):
        raise CompileError(f"the prefix {prefix!r} cannot start a name in C")
    prefix, target = prefix or _prefix_for(path), chosen_target(triple, cpu)
    linker = [] if path.suffix == ".o" else _linker_for(target)
    names, left_out = offered_functions(module, functions)
    refuse_python(program := compile_program(module, names, verify))
    pieces = object_file(module, program, target, prefix)
    if linker:
        write_atomically(path, lambda file: _link(linker, pieces, target, path.name, file))
    else:
        write_atomically(path, lambda file: file.writelines(pieces))
    header = _header(module, names, left_out, target, prefix).encode(errors="backslashreplace")
    write_atomically(path.with_suffix(".h"), lambda file: file.write(header))


def _prefix_for(path: Path) -> str:
    name = re.sub(r"\W+", "_", path.stem, flags=re.ASCII).strip("_")
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


def _linker_for(target: Target) -> list[str]:
    """A C compiler, since only that knows where its system's libraries are."""
    own, (family, _, *system) = jit.target(), target.triple.split("-")
    is_own = own.system == target.system and (own.family == family or own.system == "darwin")
    command = shlex.split(os.environ.get("CC", "")) or ["cc" if is_own else "-".join([family, *system, "gcc"])]
    if not shutil.which(command[0]):
        advice = "install a C compiler for the target, name one in CC, or write a .o file and link it elsewhere"
        raise CompileError(f"a shared library needs a linker, and there is no `{command[0]}`", help=advice)
    return command


def _link(linker: Sequence[str], pieces: Iterable[Any], target: Target, name: str, file: BinaryIO) -> None:
    if target.system == "darwin":
        options = ["-dynamiclib", "-arch", target.family.replace("aarch64", "arm64"), "-install_name", f"@rpath/{name}"]
    else:
        options = ["-shared", "-Xlinker", f"-soname={name}", "-Wl,--no-undefined", "-lm", "-pthread"]
    with tempfile.TemporaryDirectory() as folder:
        code, linked = Path(folder, "code.o"), Path(folder, "linked")
        with code.open("wb") as unlinked:
            unlinked.writelines(pieces)
        ended = subprocess.run(
            [*linker, code, "-o", linked, *options], capture_output=True, text=True, errors="replace"
        )
        if ended.returncode:
            raise CompileError(f"`{linker[0]}` could not link the library: {' '.join(ended.stderr.split())}")
        with linked.open("rb") as result:
            shutil.copyfileobj(result, file)


def _header(module: Module, names: Sequence[str], left_out: dict[str, str], target: Target, prefix: str) -> str:
    within = types_within([module.functions[name].type for name in names], module.types)
    lines = ["Functions:", *[f"  {signature_text(module, name)}" for name in names]]
    for type in sorted({each.name for each in within if isinstance(each, DataType)}):
        constructors = module.types[type].constructors
        lines += [f"Constructors of {constructors[0].result if constructors else type}:"]
        lines += [f"  {each.name}({', '.join(map(str, each.fields))})" for each in constructors]
    lines += ["Left out:"] * bool(left_out) + [f"  @{name}, since {cause}" for name, cause in left_out.items()]
    return Template(Path(__file__).with_name("header.h").read_text("utf-8")).substitute(
        p=prefix,
        target=f"{target.triple} with the CPU {target.cpu}",
        contents="\n".join(f" * {_in_comment(line)}" for line in lines),
        message_bytes=MESSAGE_BYTES,
    )


def _in_comment(text: str) -> str:
    """Nothing may end the comment, seem to open another, or be a trigraph."""
    return re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", printable(text))
