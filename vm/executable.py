"""A module's functions on one kind of executor, each compiled when it is first asked for. It saves and pickles."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pyrsistent import pmap, pvector

from ..base.atomic import write_atomically
from ..base.errors import CompileError
from ..base.forks import new_lock
from ..base.recent import Recent
from ..ir.expr import Tuple, as_block
from ..ir.module import Module
from ..ir.traversal import reachable
from ..passes.pipeline import verification_is_on
from ..passes.type_rules.kernel_calls import overwritten_kinds
from .bytecode.program import Compiled
from .executors.compiled import CompiledExecutor
from .executors.debug import DebugExecutor
from .executors.executor import Entry, Executor, can_trade_closures, find_function, own_functions
from .executors.interpreter import BytecodeExecutor
from .executors.native import NativeExecutor

EXECUTORS = {"debug": DebugExecutor, "bytecode": BytecodeExecutor, "vm": NativeExecutor}
_KEPT_UNPICKLED = 8


class Executable:
    """`executable[name]` is a function of the module, to be called with Python values.

    `@main` is compiled at once and the others on demand: a module that TVM printed may hold hundreds of functions
    that nobody calls.
    """

    has_compiled_callees = True  # `batonvm.jit` may look its functions up

    def __init__(
        self,
        module: Module,
        kind: str,
        verify: bool,
        compiled: tuple[Compiled, ...] = (),
        read: Callable[[], Module] | None = None,
    ) -> None:
        """With `compiled`, the module need hold no more than `_interface` leaves of it. `read` then gives the whole."""
        self._read = read
        self.module, self._kind, self._verify, self._compiled = module, kind, verify, compiled
        self._functions = own_functions(module)
        self._executors: dict[str, Executor] = {}
        self._lock = new_lock()
        if "main" in self._functions:
            self["main"]

    def __getitem__(self, name: str) -> Entry:
        find_function(self._functions, name)
        return Entry(self._executors.get(name) or self._new_executor(name), name, self._functions[name], self)

    def _new_executor(self, name: str) -> Executor:
        with self._lock:
            if name not in self._executors:
                executor = executor_for(name, self.module, EXECUTORS[self._kind], self._verify, self._compiled)
                self._executors.update(dict.fromkeys(executor.entries, executor))
            return self._executors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __repr__(self) -> str:
        return f"<batonvm executable ({self._kind}) with {', '.join(f'@{name}' for name in self._functions)}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.bvm` file with all the functions, which `load_executable` reads."""
        pieces = self._saved_pieces()
        write_atomically(Path(path), lambda file: file.writelines(pieces))

    def saved_bytes(self) -> bytes:
        return b"".join(self._saved_pieces())

    def _saved_pieces(self) -> Iterator[Any]:
        from .saving.archive import archive_pieces  # on first use, to keep start-up short

        return archive_pieces(self.contents(), whole_sources=False)

    def contents(self) -> tuple[Module, tuple[Compiled, ...]]:
        """All that another process needs to run it."""
        return _interface(self.module), self._compiled or self._all_compiled()

    def whole_module(self) -> Module | None:
        """With the functions' bodies, which a saved executable lacks."""
        return self._read() if self._read else None if self._compiled else self.module

    def _all_compiled(self) -> tuple[Compiled, ...]:
        """Functions that nobody has asked for yet become one further program."""
        with self._lock:
            executors = [each for each in dict.fromkeys(self._executors.values()) if isinstance(each, NativeExecutor)]
        done = {name for executor in executors for name in executor.entries}
        if rest := [name for name in self._functions if name not in done]:
            executors.append(NativeExecutor(self.module, rest, self._verify))
        linked = [executor.linked() for executor in executors]
        return tuple(Compiled(each.program, each.native.made_for, each.native.parts) for each in linked)

    @cached_property
    def _pickled(self) -> bytes:
        from .saving.archive import archived

        return self.saved_bytes() if self._compiled or self._kind == "vm" else archived((self.module, ()))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._pickled, self._kind)


def executor_for(
    name: str, module: Module, kind: type[Any], verify: bool, compiled: tuple[Compiled, ...] = ()
) -> Executor:
    """A closure belongs to the code that made it, so functions that can trade closures share their code."""
    for each in compiled:
        if name in each.program.entries:
            if not issubclass(kind, CompiledExecutor):
                raise CompileError("a saved executable runs on vm or bytecode: debug needs the program itself")
            return kind(module, list(each.program.entries), verify, compiled=each)
    if not can_trade_closures(module.functions[name], module):
        return kind(module, [name], verify)
    return kind(module, [other for other, f in own_functions(module).items() if can_trade_closures(f, module)], verify)


def _interface(module: Module) -> Module:
    """Data types, kernels and signatures. A function that is compiled again for its arguments' ranks stays whole."""
    own, nothing = own_functions(module), as_block(Tuple(pvector()))
    whole = reachable([name for name, f in own.items() if any(p.type.is_open for p in f.params)], module.functions)
    functions = {name: replace(function, body=nothing) for name, function in own.items()} | whole
    functions = {name: replace(f, attrs=f.attrs.discard("params")) for name, f in functions.items()}  # it takes those
    return replace(module, functions=pmap(functions), overwritten=overwritten_kinds(module))


def read_saved(content: bytes | memoryview, name: str) -> tuple[Module, tuple[Compiled, ...]]:
    from .saving.archive import unarchived

    try:
        return unarchived(content)
    except CompileError as error:
        raise CompileError(f"cannot load {name}: {error.message}", help=error.help) from None


def restored(content: bytes | memoryview, name: str, kind: str = "vm") -> Executable:
    module, compiled = read_saved(content, name)
    return Executable(module, kind, verification_is_on(), compiled)


_recently_unpickled: Recent[Executable] = Recent(_KEPT_UNPICKLED)


def _unpickled(content: bytes, kind: str) -> Executable:
    """A worker is sent the executable with every task, and loads it for the first."""
    from .saving.archive import checksum_of

    return _recently_unpickled.get(
        (checksum_of(content), kind), lambda: restored(content, "a pickled executable", kind)
    )
