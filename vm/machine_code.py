"""A program's machine code, from the cache or newly compiled, and linked into this process."""

from __future__ import annotations

import io
import json
import pickle
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..ir.errors import ExecutionError, Span
from ..ir.expr import Constructor
from ..ir.operator import Operator
from ..ir.user_kernel import UserKernel
from ..kernels import jit
from ..kernels.cache import cached, version
from .context import Context, Field, Status, runtime
from .faults import TOO_DEEP, fault, out_of_memory
from .native_module import NativeModule
from .program import Compiled, Origin, Program

_PACKAGE = __name__.partition(".")[0]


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
        else:
            notes, *objects = cached(lambda: _key(program, purpose), lambda: _compiled(write()))
        self.parts = tuple(np.frombuffer(part, "uint8") for part in (notes, *objects))
        self._sites, (self._messages, uses_half) = program.sites, json.loads(notes)
        self._library = jit.link(
            objects, exports, runtime().symbols | (jit.float16_imports() if uses_half else {}) | dict(imports)
        )
        self.symbols = {name: self._library[name] for name in exports}  # valid while this object lives

    @cached_property
    def made_for(self) -> str:
        return " ".join([version().hex(), *jit.target()])

    def error(self, context: Context, status: int, blame: int) -> ExecutionError:
        """The error for a status other than FINISHED. `blame` is a site, or -1."""
        values = context.words[Field.FAULT_VALUES : Field.HOST_REGISTERS]
        if status >= 0:
            message = self._messages[status].format(*values)
        else:
            message = TOO_DEEP if status == Status.OUT_OF_STACK else out_of_memory(values[0])
        return fault(message, self._sites[context.words[Field.SITE]], self._sites[blame] if blame >= 0 else None)


def _compiled(native: NativeModule) -> list[bytes]:
    units = native.units()
    notes = [list(native.messages), any(" half" in unit.text.removeprefix(runtime().header) for unit in units)]
    return [json.dumps(notes).encode(), *map(jit.object_code, units)]


def _key(program: Program, purpose: str) -> bytes | None:
    """All but the constants and the places in the source, which the code knows only by number."""
    written = io.BytesIO()
    try:
        _KeyWriter(written).dump((purpose, jit.target(), program.routines, program.entries, program.kernels))
        _KeyWriter(written).dump((program.layouts.all, sorted(program.layouts.stored_scalars)))
    except (RecursionError, pickle.PicklingError):
        return None
    return written.getvalue()


class _KeyWriter(pickle.Pickler):
    """Nothing ever loads what this writes."""

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Operator):
            if not type(obj).infer.__module__.startswith(_PACKAGE) or not type(obj).reference.__module__.startswith(
                _PACKAGE
            ):
                raise pickle.PicklingError  # its source is not part of the version
            return tuple, ((type(obj).__qualname__, obj.relax_name, repr(obj)),)
        if isinstance(obj, UserKernel):
            return tuple, ((obj.params, obj.body),)
        if isinstance(obj, Span | Constructor | Origin):
            return tuple, ()
        return NotImplemented
