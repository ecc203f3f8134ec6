"""How one executor lays its values out, and which values that another one kept it can take as they are."""

from __future__ import annotations

from array import array
from collections.abc import Collection
from dataclasses import replace

from pyrsistent import pmap

from ...base.forks import new_lock
from ...ir.module import Module
from ...ir.relations import Fit, fit
from ...ir.traversal import types_within
from ...ir.types import AnyType, DataType, FuncType, Hole, RefType, TensorType, TupleType, Type
from ..bytecode.layouts import Kind, Layouts
from ..runtime.fields import Row
from ..runtime.words import layout_row


class Conventions:
    """Kept values hold on to this, so it holds no code and no weights."""

    def __init__(
        self, module: Module, layouts: Layouts, overwritten: Collection[tuple[str, int]], guards_sizes: bool | None
    ) -> None:
        """`guards_sizes` is as in a `Program`."""
        self.module = replace(module, functions=pmap(), kernels=pmap(), attrs=pmap())
        self.layouts, self.overwritten, self._guards_sizes = layouts, overwritten, guards_sizes
        self.has_bare_options = module.is_relax and "Option" in module.types  # as in ONNX: the content, or None
        self._tables, self._described, self._lock = [array("q")], 0, new_lock()
        self._pointer = array("q", [0])
        self.rows = self._pointer.buffer_info()[0]
        self.describe_layouts()

    def describe_layouts(self) -> None:
        """Add the rows of new layouts. A call on another thread may still be reading a table that was too small."""
        with self._lock:
            words = [
                word for layout in self.layouts.all[self._described :] for word in layout_row(layout, self.overwritten)
            ]
            table, start = self._tables[-1], len(Row) * self._described
            if start + len(words) > len(table):
                self._tables.append(table := table[:start] + array("q", bytes(8 * (start + 2 * len(words)))))
            memoryview(table)[start : start + len(words)] = array("q", words)
            self._pointer[0] = table.buffer_info()[0]
            self._described += len(words) // len(Row)

    def may_be_bound(self, type: Type | None) -> bool:
        """Whether a value may reach an object that means something only within its call."""
        return type is None or bool(self.overwritten) or self._hides_its_parts(type)

    def _hides_its_parts(self, type: Type) -> bool:
        within = types_within([type], self.module.types)
        return any(isinstance(each, AnyType | FuncType | RefType | Hole) for each in within)

    def takes_kept(self, maker: Conventions, type: Type, wanted: Type) -> bool:
        """Whether a value of `type` that was kept under other conventions, or these, needs no conversion or check."""
        if not (isinstance(type, DataType) and isinstance(wanted, DataType) and type.name == wanted.name):
            return False
        if self.module.types[type.name] is not maker.module.types[type.name]:
            return False
        if maker._hides_its_parts(type):
            return maker is self and type is wanted
        if type is not wanted and (not type.parts or fit(type, wanted) != Fit.ALWAYS):
            return False
        within = types_within([type, wanted], maker.module.types)
        return maker is self or (self._lays_out_alike(maker, within) and self._trusts_sizes(maker, within))

    def _lays_out_alike(self, maker: Conventions, types: Collection[Type]) -> bool:
        names = [type.name for type in types if isinstance(type, DataType)]
        heads = [(each, len(each.fields)) for name in names for each in maker.module.types[name].constructors]
        heads += [(Kind.TUPLE, len(type.fields)) for type in types if isinstance(type, TupleType)]
        ours, theirs = self.layouts, maker.layouts
        if (self.module.is_relax, ours.stored_scalars) != (maker.module.is_relax, theirs.stored_scalars):
            return False
        if any(TensorType((), dtype) in types for dtype in theirs.waiting_scalars - ours.waiting_scalars):
            return False
        return all(ours.header_of(*head) == theirs.of(*head).header for head in heads)

    def _trusts_sizes(self, maker: Conventions, types: Collection[Type]) -> bool:
        sizes = [size for type in types if isinstance(type, TensorType) for size in type.shape]
        return maker._guards_sizes is False or self._guards_sizes is True or all(size is None for size in sizes)
