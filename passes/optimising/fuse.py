"""Group operators into `Primitive` functions, each of which becomes one kernel.

A group runs where its last operator stood. An operator joins the first group that reads it, if that neither repeats
its work, nor changes which fault a run meets first, nor moves it past a write to an operand. It joins as:

- a result that is computed on demand, if it is pointwise or only moves elements, and is read at a single index; or
- the group's one anchor, if it `writes_once` and only pointwise operators follow it. They are applied in its store.

What later groups read too becomes a further result, if the group's last loop passes over it anyway.

A group whose product may join a batch gets a second version, in which that product is a kernel marked `Batched`.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import field, replace
from functools import cached_property
from typing import Any, NamedTuple

from pyrsistent import pmap, pvector

from ...base.classes import dataclass
from ...base.errors import known_as
from ...ir.expr import (
    Apply,
    Binding,
    Block,
    Call,
    Expr,
    Function,
    Global,
    If,
    Projection,
    Tuple,
    Var,
)
from ...ir.module import Module
from ...ir.operator import Operator
from ...ir.traversal import FreeVariables, children, map_blocks
from ...ir.types import BOOL, TensorType, TupleType
from ...ops.application import can_fail_on_an_element, is_wide, needs_python
from ...ops.sizes import split_axes
from ..machinery.aliases import Aliases
from ..machinery.dedup import fresh_copy
from ..machinery.effects import Effects
from ..machinery.forms import LOWERED, Form, compiler_pass
from ..machinery.named_sizes import NamedSizes
from .batching import batched_products

_MAX_GROUP = 48  # operators; LLVM's time on one loop grows faster than its length
_MAX_COPIES = 8  # of an operator's code in one kernel


class _Site(NamedTuple):
    """Where in a kernel a tensor's elements are asked for."""

    indexer: object  # who makes the index: an operator, or the group for its last loop
    copies: int = 1  # of the code that asks
    repeats: bool = False  # whether it asks for an element again and again


@dataclass(eq=False)
class _Unit:
    """A binding. An operator's comes with the tuple that only it reads, and with the projections of its result."""

    binding: Binding
    may_fuse: bool = False
    tupling: list[Binding] = field(default_factory=list)
    projections: list[Binding] = field(default_factory=list)

    @property
    def apply(self) -> Apply:
        return known_as(Apply, self.binding.value)

    @property
    def operator(self) -> Operator:
        return self.apply.operator

    @property
    def bindings(self) -> list[Binding]:
        return [*self.tupling, self.binding, *self.projections]

    @cached_property
    def joined(self) -> Counter[Any]:
        return Counter([each for binding in self.tupling for each in children(binding.value)])

    @property
    def results(self) -> list[Var]:
        return [each.var for each in self.projections or [self.binding]]


@dataclass(eq=False)
class _Group:
    from_end: int  # how many groups run after this one
    takes_anchor: bool = False
    members: list[_Unit] = field(default_factory=list)  # last first
    results: list[Var] = field(default_factory=list)
    shape_source: Var | None = None  # the anchor, if the results have its shape but its kernel could not tell

    @property
    def stretchable_anchor(self) -> Var | None:
        """One that a later operand of unknown size may stretch, as far as the types show."""
        anchor = next((unit.results[0] for unit in self.members[1:] if not _is_on_demand(unit)), None)
        if anchor is None or not anchor.type.has_unknown_dim:
            return None
        inside, operands = {anchor}, set[Expr]()
        for unit in reversed(self.members):
            if not inside.isdisjoint(unit.apply.args):
                operands.update(unit.apply.args)
                inside.update(unit.results)
        return anchor if any(isinstance(x, Var) and x.type.has_unknown_dim for x in operands - inside) else None


class _Read(NamedTuple):
    group: _Group
    site: _Site | None  # None if the tensor must be in memory


@compiler_pass(needs=[*LOWERED, Form.UNFUSED], ends=[Form.UNFUSED])
def fuse(module: Module) -> Module:
    fusion = _Fusion(module)
    return module.map_functions(lambda function: map_blocks(function, fusion.rewrite)).with_functions(fusion.primitives)


class _Fusion:
    def __init__(self, module: Module) -> None:
        self.primitives: dict[str, Function] = {}
        self._module, self._effects, self._free = module, Effects(module), FreeVariables()
        self._names, self._aliases = module.name_supply(), Aliases(module)
        self._batched = batched_products(module)

    def rewrite(self, block: Block) -> Block:
        has_batches = any(binding.var in self._batched for binding in block.bindings)
        if not has_batches and sum(isinstance(binding.value, Apply) for binding in block.bindings) < 2:
            return block
        groups = self._groups(block)
        if not has_batches and all(len(group.members) == 1 for group in groups):
            return block
        self._find_shape_sources(block, groups)
        return block.with_bindings([each for group in groups[::-1] for each in self._as_bindings(group)])

    def _find_shape_sources(self, block: Block, groups: list[_Group]) -> None:
        """Without one, a kernel stores its anchor whole before it adds a residual of open size."""
        if not (anchors := {group: anchor for group in groups if (anchor := group.stretchable_anchor)}):
            return
        sizes = NamedSizes(self._module)
        for binding in block.bindings:
            sizes.follow(binding)
        for group, anchor in anchors.items():
            if all(sizes.type_of(var).sizes == sizes.type_of(anchor).sizes for var in group.results):
                group.shape_source = anchor

    def _units(self, block: Block) -> list[_Unit]:
        uses = Counter([block.result, *[var for binding in block.bindings for var in self._free.of(binding.value)]])
        projected = Counter([each.value.value for each in block.bindings if isinstance(each.value, Projection)])
        units: dict[Expr, _Unit] = {}
        for binding in block.bindings:
            var, value = binding.var, binding.value
            if isinstance(value, Projection) and value.value in units and units[value.value].may_fuse:
                units[value.value].projections.append(binding)
                continue
            units[var] = unit = _Unit(binding)
            if (
                not isinstance(value, Apply)
                or needs_python(value, self._module)
                or is_wide(value, var.type, self._module)
            ):
                continue
            is_taken_apart = isinstance(var.type, TupleType) and uses[var] == projected[var] > 0
            unit.may_fuse = isinstance(var.type, TensorType) or is_taken_apart
            operand = units.get(value.args[0]) if unit.may_fuse and value.operator.reads_once else None
            if operand and isinstance(operand.binding.value, Tuple) and uses[operand.binding.var] == 1:
                unit.tupling.append(units.pop(operand.binding.var).binding)
        return list(units.values())

    def _groups(self, block: Block) -> list[_Group]:
        """Last first. Most hold a single binding."""
        groups: list[_Group] = []
        reads: defaultdict[Expr, list[_Read]] = defaultdict(list, {block.result: [_Read(_Group(-1), None)]})
        next_observable = -1  # the `from_end` of the nearest group that can fail or has an effect
        for unit in reversed(self._units(block)):
            is_observable = self._effects.is_observable(unit.binding.value)
            group, site = self._place_to_join(unit, reads) or (None, None)
            if group is None or (is_observable and next_observable > group.from_end):
                groups.append(group := _Group(len(groups), takes_anchor=not self._checks_elements(unit)))
                site = _Site(group)
            elif not _is_on_demand(unit):
                group.takes_anchor = False
            is_last = not group.members
            group.results += [var for var in unit.results if is_last or _is_read_outside(group, reads[var])]
            group.members.append(unit)
            next_observable = group.from_end if is_observable else next_observable
            for binding in (*unit.tupling, unit.binding):
                for var in self._free.of(binding.value):
                    reads[var].append(_Read(group, site and self._operand_site(unit, site, var, is_last)))
        return groups

    def _place_to_join(self, unit: _Unit, reads: dict[Expr, list[_Read]]) -> tuple[_Group, _Site] | None:
        if not unit.may_fuse or not all(reads[var] for var in unit.results) or self._checks_elements(unit):
            return None
        group = max((read.group for var in unit.results for read in reads[var]), key=lambda group: group.from_end)
        if not 0 < len(group.members) < _MAX_GROUP:
            return None
        if self._aliases.may_change(unit.apply.args, unit.binding.var, group.members[0].binding.var):
            return None
        sites: list[_Site] = []
        for var in unit.results:
            asked = [read.site for read in reads[var] if read.group is group]
            inside = {site for site in asked if site}
            is_shared = _is_read_outside(group, reads[var])
            if None in asked:
                return None
            if _is_scalar_arithmetic(unit, self._module):  # which is done once, ahead of the loops
                return None if is_shared else (group, _Site(unit))
            if is_shared and not unit.operator.only_moves:
                inside.add(_Site(group))
            if len(inside) > 1:
                return None
            sites += [*inside, *[_Site(unit)] * (is_shared and unit.operator.only_moves)]
        site = sites[0] if len(sites) == 1 else _Site(unit, sum(s.copies for s in sites), any(s.repeats for s in sites))
        if not _is_on_demand(unit):
            is_anchor = unit.operator.writes_once and group.takes_anchor and site == _Site(group)
            return (group, site) if is_anchor and _shape(unit.results[0]) else None
        if _is_broadcast(unit.operator) and unit.binding.var.type.has_unknown_dim:
            return None  # it may be too large, which only allocating it finds
        is_free = unit.operator.keeps_order or _is_broadcast(unit.operator)
        return (group, site) if site.copies <= _MAX_COPIES and (is_free or not site.repeats) else None

    def _checks_elements(self, unit: _Unit) -> bool:
        is_loop = unit.may_fuse and unit.operator.is_elementwise and not _is_scalar_arithmetic(unit, self._module)
        return is_loop and can_fail_on_an_element(unit.apply, self._module)

    def _operand_site(self, unit: _Unit, site: _Site, operand: Var, is_last: bool) -> _Site | None:
        """Where `unit` reads its operand, given where it is read itself."""
        if not unit.may_fuse:
            return None
        apply, operator = unit.apply, unit.operator
        if operator.is_elementwise:
            return site if _shape(operand) == _shape(unit.binding.var) else _Site(unit, site.copies, repeats=True)
        if operator.reads_memory or operand in apply.args[1:] or (operand is not apply.args[0] and not unit.tupling):
            return None
        if operator.keeps_positions:
            return site if _is_on_demand(unit) else None
        if operator.keeps_order and (is_last or split_axes(_shape(operand), _shape(unit.binding.var)) is None):
            return None  # a view of memory costs nothing, while merged axes cost a division for each element
        if operator.reads_once:
            is_joined_twice = unit.tupling and unit.joined[operand] > 1
            return None if is_joined_twice else _Site(unit, max(site.copies, len(unit.results)), site.repeats)
        return _Site(unit, site.copies, repeats=True) if _is_broadcast(operator) else None

    def _as_bindings(self, group: _Group) -> list[Binding]:
        members = [binding for unit in reversed(group.members) for binding in unit.bindings]
        product = next((binding for binding in members if binding.var in self._batched), None)
        if len(group.members) == 1 and not product:
            return members
        last, results, span = group.members[0].binding, group.results, group.members[0].binding.span
        whole = results[0]
        if results != [members[-1].var]:
            whole = Var("", TupleType(tuple(var.type for var in results)), span=span)
        given = [_shaped_like(var, group.shape_source, last, members) for var in results]
        if whole is not results[0]:
            members.append(replace(last, var=whole, value=Tuple(pvector(given), span=span)))
        body = Block(pvector(members), members[-1].var, span=span)
        call = replace(last, var=whole, value=self._call_of(body, whole))
        fields = [replace(last, var=var, value=Projection(whole, i, span=span)) for i, var in enumerate(results)]
        return [*(self._with_batch(call, body, product) if product else [call]), *fields * (whole is not results[0])]

    def _with_batch(self, call: Binding, body: Block, product: Binding) -> list[Binding]:
        alone = self._call_of(Block(pvector([product]), product.var, span=product.span), product.var, Batched=1)
        apart = [replace(each, value=alone) if each is product else each for each in body.bindings]
        waiting = fresh_copy(replace(body, bindings=pvector(apart)))
        at_once = fresh_copy(replace(body, bindings=pvector([call]), result=call.var))
        test = Binding(Var("", BOOL, span=product.span), self._batched[product.var], span=product.span)
        return [test, replace(call, value=If(test.var, self.rewrite(waiting), at_once, span=product.span))]

    def _call_of(self, body: Block, result: Var, **marks: int) -> Call:
        inputs = self._free.of(body)
        operators = [each.value.operator.name for each in body.bindings if isinstance(each.value, Apply)]
        name = self._names.fresh("_".join(["fused", *operators[:4]]).replace(".", "_"))
        attrs = pmap({"Primitive": 1, **marks})
        function = self._module.as_helper(Function(pvector(inputs), body, result.type, attrs=attrs, span=body.span))
        self.primitives[name] = fresh_copy(function)
        return Call(Global(name), pvector(inputs), span=body.span)


def _shaped_like(var: Var, source: Var | None, last: Binding, members: list[Binding]) -> Var:
    if source in (None, var):
        return var
    from ...ops.shapes.broadcasting import ShapedLike  # on first use, to keep start-up short

    value = Apply(ShapedLike(), pvector([var, source]), span=last.span)
    members.append(replace(last, var=Var("", var.type, span=last.span), value=value))
    return members[-1].var


def _is_read_outside(group: _Group, reads: list[_Read]) -> bool:
    return any(read.group is not group for read in reads)


def _is_broadcast(operator: Operator) -> bool:
    return operator.only_moves and not operator.reads_once


def _shape(var: Var) -> Any:
    return var.type.shape if isinstance(var.type, TensorType) else None


def _is_scalar_arithmetic(unit: _Unit, module: Module) -> bool:
    return unit.operator.is_elementwise and not any(module.type_of(arg).sizes for arg in unit.apply.args)


def _is_on_demand(unit: _Unit) -> bool:
    if unit.operator.keeps_positions:
        return all(known_as(Projection, each.value).index == 0 for each in unit.projections)
    return unit.operator.is_elementwise or unit.operator.only_moves
