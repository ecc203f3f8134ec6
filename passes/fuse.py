"""Group chains of elementwise operators into `Primitive` functions, each of which becomes one kernel.

A group has one result, from its last operator, which is elementwise or a reduction. An operator joins the group
that holds all its uses, if that neither repeats its work, nor changes which fault a run meets first, nor
moves it past a kernel that writes in place.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace

from pyrsistent import pmap, pvector

from ..ir.expr import Apply, Binding, Block, Call, CallKernel, Function, Global, If, Var
from ..ir.module import Module
from ..ir.names import NameSupply
from ..ir.traversal import FreeVariables, map_blocks
from ..ir.types import TensorType
from ..ops.application import can_fail_on_an_element, is_open
from .dedup import fresh_copy
from .effects import Effects

_MAX_GROUP = 48  # operators; LLVM's time on one loop grows faster than its length


@dataclass(eq=False)
class _Group:
    from_end: int  # how many groups run after this one
    members: list[Binding]  # last first


def fuse(module: Module) -> Module:
    fusion = _Fusion(module)
    return module.map_functions(lambda function: map_blocks(function, fusion.rewrite)).with_functions(fusion.primitives)


class _Fusion:
    def __init__(self, module: Module) -> None:
        self.primitives: dict[str, Function] = {}
        self._module, self._effects, self._free = module, Effects(module), FreeVariables()
        self._names = NameSupply([*module.functions, *module.kernels])

    def rewrite(self, block: Block) -> Block:
        groups = self._groups(block)
        if len(groups) == len(block.bindings):
            return block
        return replace(block, bindings=pvector([self._as_binding(group.members[::-1]) for group in reversed(groups)]))

    def _groups(self, block: Block) -> list[_Group]:
        """Every binding's group, last first. Most are alone in theirs."""
        groups: list[_Group] = []
        readers: defaultdict[object, list[tuple[Binding, _Group]]] = defaultdict(list)
        next_observable = -1  # the `from_end` of the nearest group that can fail or has an effect
        next_write = -1  # and of the nearest that may overwrite a tensor, past which no read can move
        for binding in reversed(block.bindings):
            is_observable = self._effects.is_observable(binding.value)
            group = None if binding.var is block.result else self._group_to_join(binding, readers[binding.var])
            if group is None or max(next_write, next_observable if is_observable else -1) > group.from_end:
                groups.append(group := _Group(len(groups), []))
            group.members.append(binding)
            next_observable = group.from_end if is_observable else next_observable
            if self._module.overwritten and isinstance(binding.value, Call | CallKernel | If):
                next_write = group.from_end
            for var in self._free.of(binding.value):
                readers[var].append((binding, group))
        return groups

    def _group_to_join(self, binding: Binding, readers: list[tuple[Binding, _Group]]) -> _Group | None:
        value, type = binding.value, binding.var.type
        if not (isinstance(value, Apply) and value.operator.is_elementwise and isinstance(type, TensorType)):
            return None
        if any(
            isinstance(each.value, Apply) and is_open(each.value, self._module) for each in (binding, *dict(readers))
        ):
            return None
        if len({group for _, group in readers}) != 1 or len(readers[0][1].members) >= _MAX_GROUP:
            return None
        if type.shape and can_fail_on_an_element(value, self._module):
            return None
        return readers[0][1] if all(_reads_each_element_once(reader, type) for reader, _ in readers) else None

    def _as_binding(self, members: list[Binding]) -> Binding:
        last = members[-1]
        if len(members) == 1:
            return last
        body = Block(pvector(members), last.var, span=last.span)
        inputs: list[Var] = self._free.of(body)
        operators = [member.value.operator.name for member in members[:4] if isinstance(member.value, Apply)]
        name = self._names.fresh("_".join(["fused", *operators]).replace(".", "_"))
        function = Function(
            pvector(inputs),
            body,
            last.var.type,
            attrs=pmap({"Primitive": 1}),
            is_private=self._module.is_relax,
            span=last.span,
        )
        self.primitives[name] = fresh_copy(function)
        return replace(last, value=Call(Global(name), pvector(inputs), span=last.span))


def _reads_each_element_once(reader: Binding, operand: TensorType) -> bool:
    if not isinstance(reader.value, Apply):
        return False
    if not reader.value.operator.is_elementwise:
        return reader.value.operator.reads_once
    return not operand.shape or (isinstance(reader.var.type, TensorType) and reader.var.type.shape == operand.shape)
