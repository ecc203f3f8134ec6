"""A module's functions on one kind of executor, each compiled when it is first asked for."""

from __future__ import annotations

import threading
from collections.abc import Iterator

from ..ir.module import Module
from .debug import DebugExecutor
from .executor import Entry, Executor, can_trade_closures, find_function, own_functions
from .interpreter import BytecodeExecutor
from .native import NativeExecutor

EXECUTORS = {"debug": DebugExecutor, "bytecode": BytecodeExecutor, "vm": NativeExecutor}


class Executable:
    """`executable[name]` is a function of the module, to be called with Python values.

    `@main` is compiled at once and the others on demand: a module that TVM printed may hold hundreds of functions
    that nobody calls.
    """

    def __init__(self, module: Module, kind: str, verify: bool) -> None:
        self._module, self._kind, self._verify = module, kind, verify
        self._functions = own_functions(module)
        self._executors: dict[str, Executor] = {}
        self._lock = threading.Lock()
        if "main" in self._functions:
            self["main"]

    def __getitem__(self, name: str) -> Entry:
        find_function(self._functions, name)
        with self._lock:
            if name not in self._executors:
                names = self._compiled_with(name)
                executor = EXECUTORS[self._kind](self._module, names, self._verify)
                self._executors.update((each, executor) for each in names)
        return self._executors[name][name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def _compiled_with(self, name: str) -> list[str]:
        """A closure belongs to the code that made it, so functions that can trade closures share their code."""
        if not can_trade_closures(self._functions[name], self._module):
            return [name]
        return [other for other, function in self._functions.items() if can_trade_closures(function, self._module)]

    def __repr__(self) -> str:
        return f"<batonvm executable ({self._kind}) with {', '.join(f'@{name}' for name in self._functions)}>"
