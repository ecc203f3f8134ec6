"""A program's machine code, from the cache or newly compiled, and linked into this process."""

from __future__ import annotations

import io
import json
import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from ...base.errors import ExecutionError, Span
from ...ir.expr import Constructor
from ...ir.operator import Operator
from ...ir.user_kernel import UserKernel
from ...kernels import jit
from ...kernels.cache import cached, folder, is_in_version, version
from ...kernels.llvm import Unit
from ..bytecode.program import Compiled, Origin, Program
from ..faults import TOO_DEEP, fault, out_of_memory
from ..runtime.fields import Field, Status
from ..runtime.library import runtime
from .native_module import NativeModule


class MachineCode:
    """`write` makes the code, and `purpose` tells it from other code for the same program."""

    def __init__(
        self,
        program: Program,
        purpose: str,
        write: Callable[[], NativeModule],
        exports: Sequence[str],
        imports: Mapping[str, int],
        saved: Compiled | None = None,
    ) -> None:
        if saved and saved.made_for == self.made_for:
            notes, *objects = [part.tobytes() for part in saved.machine_code]
        elif folder() and (key := _key(program, purpose)):
            notes, *objects = cached(key, lambda: _compiled(write(), jit.object_code))
        else:  # only the text for LLVM can tell what the code will be
            notes, *objects = _compiled(write(), jit.cached_object_code)
        self.parts = tuple(np.frombuffer(part, "uint8") for part in (notes, *objects))
        self._sites, (self._messages, uses_half) = program.sites, json.loads(notes)
        self._library = jit.link(
            objects, exports, runtime().symbols | (jit.float16_imports() if uses_half else {}) | dict(imports)
        )
        self.symbols = {name: self._library[name] for name in exports}  # valid while this object lives

    @cached_property
    def made_for(self) -> str:
        return " ".join([version().hex(), *jit.target()])

    def error(self, context: memoryview, status: int, blame: int) -> ExecutionError:
        """The error for a status other than FINISHED, given the context's words. `blame` is a site, or -1."""
        if status >= 0:
            message = self._messages[status].format(*context[Field.FAULT_VALUES : Field.HOST_REGISTERS])
        else:
            message = TOO_DEEP if status == Status.OUT_OF_STACK else out_of_memory(context[Field.WANTED_BYTES])
        return fault(message, self._sites[context[Field.SITE]], self._sites[blame] if blame >= 0 else None)


def _compiled(native: NativeModule, object_code: Callable[[Unit], bytes]) -> list[bytes]:
    units = native.units()
    notes = [list(native.messages), any(" half" in unit.text.removeprefix(runtime().header) for unit in units)]
    return [json.dumps(notes).encode(), *jit.all_compiled(units, object_code)]


def _key(program: Program, purpose: str) -> bytes | None:
    """All but the constants and the places in the source, which the code knows only by number."""
    written = io.BytesIO()
    layouts = program.layouts.all, sorted(program.layouts.stored_scalars), sorted(program.layouts.waiting_scalars)
    try:
        _KeyWriter(written).write((purpose, jit.target(), program.routines, program.entries, program.kernels, layouts))
    except pickle.PicklingError:
        return None
    return written.getvalue()


class _KeyWriter(pickle.Pickler):
    """Nothing ever loads what this writes."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._is_in_version = cache(is_in_version)
        self._unwritten: list[Any] = []

    def write(self, root: Any) -> None:
        """The content of each record is written after what holds it, since `pickle` recurses on the C stack."""
        self._unwritten = [root]
        while level := self._unwritten:
            self._unwritten = []
            self.dump(level)

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Operator):
            if not all(map(self._is_in_version, type(obj).__mro__[:-1])):
                raise pickle.PicklingError
            return tuple, ((type(obj).__module__, type(obj).__qualname__, obj.relax_name, repr(obj)),)
        if isinstance(obj, UserKernel):
            return self._later((obj.params, obj.body))
        if isinstance(obj, Span | Constructor | Origin):
            return tuple, ()
        if isinstance(obj, type | FunctionType | BuiltinFunctionType):
            return NotImplemented
        return self._later(obj.__reduce_ex__(pickle.DEFAULT_PROTOCOL))

    def _later(self, content: Any) -> Any:
        self._unwritten.append(content)
        return _KeyWriter, ()
