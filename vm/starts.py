"""Start a model from the cache, without its reader and without the passes.

An entry is a saved executable with recipes in the place of its constants. It is found by the content and the name of
the model's file, and by all else that the reader, the passes and LLVM go by.
"""

from __future__ import annotations

import importlib.util
import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from ..base import progress
from ..base.errors import CompileError
from ..base.forks import new_lock
from ..base.snapshots import release
from ..frontend.onnx.model_files import UNREADABLE, ModelFiles
from ..ir.module import Module
from ..ir.provenance import PACKAGE, UnknownProvenanceError
from ..kernels import jit
from ..kernels.cache import ROOT, digest_of_source, folder, is_in_version, looked_up, store
from ..ops.registry import RELAY_OPERATORS
from ..passes.pipeline import verification_is_on
from .boundary.bridge import bridge
from .executable import Executable
from .runtime.library import beside, runtime

_SOURCE = ("adt", "passes", "frontend", "api.py")  # besides what the cache's own version covers
_READING_PACKAGES = ("numpy", "onnx", "ml_dtypes")


class Start:
    """A model's files, and `read`, which makes a checked module of them.

    That waits until it is needed if the cache has an entry, which shows that it cannot fail.
    """

    def __init__(self, files: ModelFiles, read: Callable[[], Module]) -> None:
        self._files, self._read = files, read
        self._module: Module | None = None
        self._lock = new_lock()
        if not _may_be_cached():
            self.module()
        elif self._entry() is None:
            beside(runtime, self.module)

    def module(self) -> Module:
        with self._lock:
            self._module = self._module or self._read()
            return self._module

    @progress.showing_progress()
    def executable(self) -> Executable:
        return self.from_cache() or self._compiled()

    def from_cache(self) -> Executable | None:
        return self._restored(entry) if (entry := self._entry()) else None

    def _compiled(self) -> Executable:
        made = beside(bridge, lambda: Executable(self.module(), "vm", verification_is_on()))
        self._store(made)
        for snapshot in self._files.opened.values():
            release(snapshot.content)
        return made

    def _key(self) -> bytes:
        return repr((_compiler(), jit.target(), str(self._files.path), self._files.own.digest)).encode()

    def _entry(self) -> bytes | None:
        if _may_be_cached() and (parts := looked_up(self._key())):
            digests, entry = json.loads(parts[0]), parts[1]
            with suppress(CompileError, *UNREADABLE):  # the reader says what is wrong
                if all(self._files.snapshot(location).digest.hex() == digest for location, digest in digests.items()):
                    return entry
        return None

    def _store(self, executable: Executable) -> None:
        from .saving.archive import archived  # on first use, to keep start-up short
        from .saving.weight_recipes import recipes_of

        if not _may_be_cached() or any(type.is_open for type in executable.module.functions["main"].type.params):
            return  # such a function is compiled when its arguments are known
        interface, (compiled,) = executable.contents()
        with suppress(UnknownProvenanceError, CompileError):
            bare = replace(compiled, program=replace(compiled.program, constants=[]))
            entry = archived((interface, bare, recipes_of(compiled.program.constants)))
            digests = {location: each.digest.hex() for location, each in self._files.opened.items()}
            store(self._key(), [json.dumps(digests).encode(), entry])

    def _restored(self, entry: bytes) -> Executable:
        from .saving.archive import unarchived
        from .saving.weight_recipes import made_again

        progress.now("packing weights")
        interface, compiled, recipes = unarchived(entry)
        files: dict[bytes, np.ndarray] = {each.digest: each.content for each in self._files.opened.values()}
        compiled.program.constants = made_again(recipes, files)
        return Executable(interface, "vm", False, (compiled,), self.module)


def _may_be_cached() -> bool:
    """Not if the passes are to be checked, nor if an operator is patched. The application's own occur in no model."""
    ours = [each for each in list(RELAY_OPERATORS.loaded.values()) if each.__module__.partition(".")[0] == PACKAGE]
    classes = {base for declared in ours for base in declared.__mro__[:-1]}
    return folder() is not None and not verification_is_on() and all(map(is_in_version, classes))


@cache
def _compiler() -> tuple[object, ...]:
    return digest_of_source(ROOT / name for name in _SOURCE), *map(_installed, _READING_PACKAGES)


def _installed(package: str) -> object:
    """Changes with each installation. Importing `onnx` to ask for its version would cost a good part of a start."""
    if (spec := importlib.util.find_spec(package)) is None or not spec.origin:
        return None
    status = os.stat(spec.origin)
    return spec.origin, status.st_mtime_ns, status.st_size
