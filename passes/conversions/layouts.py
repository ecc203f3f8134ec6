"""Give chosen operators another layout, and keep it through the operators between them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from pyrsistent import pvector

from ...base.errors import CompileError
from ...ir.expr import Apply, Constant, Expr
from ...ir.module import Module
from ...ir.operator import Operator
from ...ir.traversal import map_blocks, nodes_in
from ...ir.types import TensorType
from ..graph_patterns import Is
from ..machinery.aliases import Aliases
from ..machinery.dataflow import with_sound_dataflow
from ..machinery.rewriting import Rule, Site, rewritten, with_attributes
from ..requested.tidying import tidied
from ..weights.channels_last import Twins
from ..weights.reordering import Move
from .building import with_unit_axes
from .simplification import merge_transposes

_T = TypeVar("_T")
Layouts = Mapping[str, Sequence[str]]  # by an operator's name: that of its data, and perhaps that of its weight
DEFAULT = "default"


def convert_layouts(module: Module, wanted: Layouts) -> Module:
    chosen = [apply for apply in nodes_in(module, Apply) if _name_of(apply.operator, module) in wanted]
    orders = {_order(apply, wanted[_name_of(apply.operator, module)][0], module) for apply in chosen}
    for order in sorted(each for each in orders if each != tuple(sorted(each))):
        module = tidied(_with_twins(module, wanted, order))
    has_weight = Is(lambda value: isinstance(value, Apply) and "kernel_layout" in value.operator.defaults)
    return merge_transposes(tidied(rewritten(module, [Rule(has_weight, lambda site: _with_kernel(site, wanted))])))


def _name_of(operator: Operator, module: Module) -> str:
    return f"relax.{operator.relax_name}" if module.is_relax else operator.relay_name


def _layout_attribute(operator: Operator) -> str:
    return next((name for name in ("data_layout", "layout") if name in operator.defaults), "")


def _order(apply: Apply, new: str, module: Module) -> tuple[int, ...]:
    """The transpose from its data's layout to the new one."""
    operator: Any = apply.operator
    old = getattr(operator, _layout_attribute(operator), "")
    images = [arg for arg in apply.args[1:] if len(module.type_of(arg).sizes) == len(old)]
    if (
        not old
        or len(images) > ("kernel_layout" in operator.defaults)
        or getattr(operator, "out_layout", "") not in ("", old)
    ):
        raise CompileError(f"the layout of `{operator.name}` cannot be converted", apply.span)
    return _transpose(old, old if new == DEFAULT else new, apply)


def _transpose(old: str, new: str, apply: Apply) -> tuple[int, ...]:
    if old != new and not (sorted(old) == sorted(new) and old.isalpha()):
        raise CompileError(
            f'the layout "{old}" can be converted only to another order of its axes, not "{new}"', apply.span
        )
    return tuple(map(old.index, new)) if old != new else tuple(range(len(old)))


def _with_twins(module: Module, wanted: Layouts, order: tuple[int, ...]) -> Module:
    aliases = Aliases(module)
    return module.map_functions(
        lambda function: with_sound_dataflow(
            map_blocks(function, lambda block: _Converter(module, aliases, _Transpose(order), wanted).rewrite(block))
        )
    )


class _Transpose(Move):
    def __init__(self, order: tuple[int, ...]) -> None:
        self.order = order

    def applies_to(self, rank: int) -> bool:
        return rank == len(self.order)

    def __call__(self, entries: Sequence[_T]) -> tuple[_T, ...]:
        return tuple(entries[axis] for axis in self.order)

    def suits(self, layout: str, rank: int) -> bool:
        return len(layout) == rank


class _Converter(Twins):
    """It writes only operators that TVM has, so a fault of sizes shows the new order."""

    def __init__(self, module: Module, aliases: Aliases, move: _Transpose, wanted: Layouts) -> None:
        super().__init__(module, aliases, move)
        self._order, self._wanted = move.order, wanted

    def leader(self, apply: Apply, result: TensorType) -> Operator | None:
        operator, layouts = apply.operator, self._wanted.get(_name_of(apply.operator, self._module))
        if not layouts or _order(apply, layouts[0], self._module) != self._order:
            return None
        same_result = {"out_layout": ""} if "out_layout" in operator.defaults else {}
        return with_attributes(operator, **{_layout_attribute(operator): layouts[0]}, **same_result)

    def follower(self, operator: Operator, rank: int) -> Operator | None:
        if _name_of(operator, self._module) in self._wanted:
            return None
        if operator.keeps_positions and isinstance(axis := getattr(operator, "axis", None), int):
            return with_attributes(operator, axis=self.move.axis(axis, rank))
        changed = super().follower(operator, rank)
        return changed if type(changed) is type(operator) else None

    def _rewritten(self, var: Any, value: Expr) -> Expr | None:
        is_internal = isinstance(value, Apply) and value.operator.name.startswith("vm.")
        return None if is_internal else super()._rewritten(var, value)

    def _may_show_order(self, apply: Apply) -> bool:
        return False

    def _can_move(self, atom: Expr, rank: int) -> bool:
        return self._tensor_type(atom) is not None or not self._module.type_of(atom).sizes[1:]

    def _operand(self, atom: Expr, reader: Apply, rank: int = 0) -> Expr:
        if (type := self._tensor_type(atom)) is None:
            return atom
        if 0 < len(type.shape) < rank and not isinstance(atom, Constant):
            atom = self._out.emit(
                replace(with_unit_axes(self._module, atom, 0, rank - len(type.shape)), span=reader.span)
            )
        return super()._operand(atom, reader, rank)


def _with_kernel(site: Site, wanted: Layouts) -> Expr | None:
    apply: Any = site.root.value
    operator, (x, weight, *others) = apply.operator, apply.args
    if not (layouts := wanted.get(_name_of(operator, site.module))):
        return None
    new = layouts[1] if layouts[1:] and layouts[1] != DEFAULT else _usual_kernel_layout(operator, site.tensor(weight))
    if new == operator.kernel_layout:
        return None
    moved = site.call("permute_dims", weight, axes=_transpose(operator.kernel_layout, new, apply))
    return Apply(with_attributes(operator, kernel_layout=new), pvector([x, moved, *others]), span=apply.span)


def _usual_kernel_layout(operator: Any, weight: TensorType) -> str:
    spatial = "DHW"[2 - len(weight.shape) :]
    if operator.data_layout.endswith("C"):
        is_depthwise = operator.groups > 1 and weight.shape[operator.kernel_layout.index("O")] == operator.groups
        return spatial + ("OI" if is_depthwise else "IO")
    return ("IO" if "transpose" in operator.name else "OI") + spatial
