"""Compile and load the libraries of native functions: the run-time library, and those that build on it."""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import re
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from string import Template
from typing import Any, TypeVar

from ...base import memory
from ...base.errors import Error
from ...base.forks import new_lock
from ...base.parallel import in_parallel
from ...ir.limits import deep_recursion
from ...kernels import jit
from ...kernels.abi import TensorWord
from ...kernels.cache import cached, folder
from ...kernels.llvm import Unit
from . import drafts, forerunner
from .fields import LIMITS, MOST_SPARE_BYTES, SPARE_SHARE, Field, Status
from .threads import thread_count

_T = TypeVar("_T")
_PUBLIC = re.compile(r"^define (?!internal)(.*@(\w+)\(.*\).*) #0 \{", re.MULTILINE)


def template(name: str | Path, limits: Mapping[str, int] = LIMITS) -> str:
    """A `.ll` file with its constants filled in. A bare name is of one in this folder."""
    constants = {field.name: 8 * field for field in Field} | {status.name: int(status) for status in Status}
    constants |= {f"TENSOR_{word.name}": 8 * word for word in TensorWord}
    return Template((Path(__file__).parent / name).read_text("utf-8")).substitute(constants | dict(limits))


def once(make: Callable[[], _T]) -> Callable[[], _T]:
    """For a library, of which a process has one."""
    lock, made = new_lock(), cache(make)

    def get() -> _T:
        with lock:
            return made()

    return get


def beside(library: Callable[[], object], work: Callable[[], _T]) -> _T:
    """The result of the work. If the library is yet to be compiled, LLVM does that meanwhile on another core."""

    def load() -> Any:
        with suppress(Error):  # it is raised again where the library is used
            library()

    return in_parallel([work, load])[0]


def library_source(
    modules: Sequence[str], files: Sequence[str | Path], declared: str, limits: Mapping[str, int]
) -> tuple[str, dict[str, str]]:
    """The text for LLVM, and the signature of each public function."""
    from .dialect_compiler import library_text  # on first use, to keep start-up short

    written, inlined = "".join(template(name, limits) for name in files), template("fast_paths.ll")
    imported = [importlib.import_module(name, __package__) for name in modules]
    with deep_recursion():  # the first caller may have little room left
        written += library_text(imported, declared + written + inlined)
    return declared + written + inlined, {name: signature for signature, name in _PUBLIC.findall(written)}


def _linked(code: bytes, exports: Collection[str], imports: Mapping[str, int]) -> dict[str, int]:
    jit.keep_loaded(library := jit.link([code], exports, imports))
    return {name: library[name] for name in exports}


class Library:
    """The native functions of some modules, which are imported only if the cache lacks their code. It stays loaded."""

    def __init__(self, modules: Sequence[str], files: Sequence[str] = (), base: Library | None = None) -> None:
        self._modules, self._files, self._base = modules, files, base
        key = repr((modules, jit.target(), LIMITS)).encode()
        notes, code = cached(key, partial(forerunner.shared, key, self._compiled))
        public, inner = json.loads(notes)
        self.symbols = _linked(code, [*public, *inner], base.symbols if base else {})
        self._inner = {name: self.symbols.pop(name) for name in inner}
        self.declarations = "".join(f"declare {signature} nounwind\n" for signature in public.values())

    def _compiled(self) -> list[bytes]:
        """Its public functions' signatures with the names of what else it exports, and its code."""
        text, public = self.source()
        # The optimiser takes half a second, which a process without a cache would pay at every start.
        return [json.dumps([public, []]).encode(), jit.object_code(Unit(text, is_optimised=folder() is not None))]

    def source(self, limits: Mapping[str, int] = LIMITS) -> tuple[str, dict[str, str]]:
        return library_source(self._modules, self._files, self._base.declarations if self._base else "", limits)

    def function(self, name: str, arity: int) -> Any:
        """It takes and gives words, and runs with the GIL."""
        return ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * arity)(self.symbols[name])


class Runtime(Library):
    """Without a cache it starts as a draft, which `optimise` replaces."""

    def __init__(self) -> None:
        workers, self.is_draft, self._replacing = thread_count() - 1, folder() is None, new_lock()
        super().__init__([".heap", ".tensors"], ["control.ll", "spare_blocks.ll", "pool.ll", "ticker.ll"])
        self.header = self.declarations + template("fast_paths.ll")  # for compiled programs
        self.release, self.bytes_in_use = self.function("release_object", 2), self.function("bytes_in_use", 1)
        self.function("limit_spares", 1)(min(MOST_SPARE_BYTES, memory.capacity() // SPARE_SHARE))
        reset_pool, reset_ticker = partial(self.function("reset_pool", 1), workers), self.function("reset_ticker", 1)
        reset_pool()
        reset_ticker(threading.main_thread().ident)  # only there does Python handle signals
        os.register_at_fork(before=ctypes.CFUNCTYPE(None)(self.symbols["retire_workers"]), after_in_child=reset_pool)
        os.register_at_fork(
            before=self.function("stop_ticker", 0),
            after_in_parent=self.function("resume_ticker", 0),
            after_in_child=lambda: reset_ticker(threading.get_ident()),
        )

    def _compiled(self) -> list[bytes]:
        if not self.is_draft:
            return super()._compiled()
        text, public = self.source()
        notes, draft = [public, [*drafts.variables_of(text), drafts.TABLE]], drafts.as_draft(text, public)
        return [json.dumps(notes).encode(), jit.object_code(Unit(draft, is_optimised=False))]

    def optimise(self) -> None:
        """Code that is linked already gets the gain too, even in the middle of a call."""
        with self._replacing, deep_recursion():
            if self.is_draft:
                code = jit.object_code(Unit(drafts.as_replacement(self.source()[0])))
                self.symbols = _linked(code, self.symbols, self._inner)
                for number, address in enumerate(self.symbols.values()):
                    ctypes.c_uint64.from_address(self._inner[drafts.TABLE] + 8 * number).value = address
                self.is_draft = False


runtime = once(Runtime)
collector = once(lambda: Library([".cycles"], base=runtime()))
batches = once(lambda: Library([".batches"], base=runtime()))
