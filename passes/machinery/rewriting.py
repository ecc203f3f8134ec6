"""The rewrite engine. A rule is a pattern of `graph_patterns.py`, and a function that builds the replacement.

The bindings that only the match read go with it, so the rule answers for their checks. If it has to presume that sizes
are equal, the run tests that, and otherwise computes what was written. So every fault keeps its message and its line.
No rule applies across a kernel that may overwrite what the match reads.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
from pyrsistent import pvector

from ...base.errors import known_as
from ...ir.dtypes import INDEX
from ...ir.expr import (
    ATOMS,
    LITERALS,
    Apply,
    Binding,
    Block,
    Constant,
    Expr,
    Function,
    If,
    Tuple,
    Var,
    as_block,
    constant,
)
from ...ir.loop_builder import OperatorError
from ...ir.module import Module
from ...ir.operator import Operator
from ...ir.relations import Fit, fit, outline
from ...ir.symbolic import Size
from ...ir.traversal import applications_in, children, map_blocks, map_children
from ...ir.types import ShapeType, TensorType
from ...ops.application import can_fail
from ...ops.calls.relax_calls import bind_call
from ...ops.registry import RELAX_OPERATORS
from ..graph_matching import Found, Matcher
from ..graph_patterns import CallOf, FieldOf, GraphPattern, may_match
from .aliases import Aliases
from .builder import BlockBuilder, evident_type
from .dataflow import beside, with_sound_dataflow
from .dedup import fresh_copy
from .definitions import Definitions, reads_in, symbols_used
from .effects import Effects
from .named_sizes import NamedSizes

_Operator = TypeVar("_Operator", bound=Operator)
Extent = tuple[Expr, int] | Size  # an axis of a tensor that the program has, or a size from a type


class Rule(NamedTuple):
    pattern: GraphPattern
    build: Callable[[Site], Expr | None]  # its calls may nest; None leaves the match as it is
    absorbs: GraphPattern | None = None  # a part that must go with the match, or its work would be done twice


class MisfitError(Exception):
    """The rule does not apply after all."""


def rewritten(module: Module, rules: Iterable[Rule]) -> Module:
    """Later bindings are tried first, so the largest match wins, and then the first rule."""
    names = {f"relax.{apply.operator.relax_name}" for apply in _applications(module)}
    if not (rules := [rule for rule in rules if may_match(rule.pattern, names)]):
        return module
    aliases = Aliases(module)

    def rewrite(function: Function) -> Function:
        definitions = Definitions(function, module, aliases)
        if not (possible := [rule for rule in rules if may_match(rule.pattern, names, definitions.numbers)]):
            return function
        new = map_blocks(function, lambda block: _Rewriter(block, definitions, module).rewrite(possible))
        return new if new is function else with_sound_dataflow(new)

    return module.map_functions(rewrite)


def repeatedly_rewritten(module: Module, rules: Sequence[Rule], tidy: Callable[[Module], Module]) -> Module:
    """Until no rule applies. Each must make the program simpler in some measure."""
    while (new := rewritten(module, rules)).functions != module.functions:
        module = tidy(new)
    return module


def _applications(module: Module) -> Iterable[Apply]:
    return (apply for function in module.functions.values() for apply in applications_in(function))


def applies(module: Module, wanted: Callable[[Apply], bool]) -> bool:
    return any(map(wanted, _applications(module)))


def with_attributes(operator: _Operator, **changes: Any) -> _Operator:
    return type(operator)(**operator.attributes | changes)


class Site:
    """One match, as a rule's `build` sees it."""

    def __init__(self, root: Binding, found: Found, rewriter: _Rewriter) -> None:
        self.root, self.found, self.module = root, found, rewriter.module
        self.conditions: list[Expr] = []
        self.out = BlockBuilder(self.module)
        self._rewriter = rewriter

    def __getitem__(self, part: GraphPattern) -> Expr:
        return self.found[part]

    def __contains__(self, part: GraphPattern) -> bool:
        return part in self.found

    def application(self, part: GraphPattern) -> Apply:
        return known_as(Apply, self._rewriter.matcher.value_of(self[part]))

    def operator(self, part: GraphPattern) -> Any:
        """Its class is whichever the pattern names."""
        return self.application(part).operator

    def constant(self, part: GraphPattern) -> Constant:
        return known_as(Constant, self._rewriter.matcher.value_of(self[part]))

    def known_value(self, atom: Expr) -> Any:
        """An array, the sizes of a static shape as a tuple of them, or None."""
        if isinstance(type := self.module.type_of(atom), ShapeType):
            is_static = not type.is_open and all(isinstance(size, int) for size in type.sizes)
            return tuple(np.array(size, INDEX) for size in type.sizes) if is_static else None
        return value.value if isinstance(value := self._rewriter.matcher.value_of(atom), Constant) else None

    def tensor(self, atom: Expr) -> TensorType:
        if not isinstance(type := self.module.type_of(atom), TensorType) or type.is_open:
            raise MisfitError
        return type

    def call(self, operator: str | Operator, /, *args: Expr, **attributes: Any) -> Apply:
        """An operator is named as in Relax."""
        made = RELAX_OPERATORS[operator](**attributes) if isinstance(operator, str) else operator
        return Apply(made, pvector(args), span=self.root.value.span)

    def named(self, value: Expr) -> Expr:
        """For a value that the replacement reads more than once."""
        return _as_atom(value, self.out)

    def presume_equal(self, extent: Extent, other: Extent, or_one: bool = False) -> None:
        """With `or_one`, the first may be 1 instead."""
        size, wanted = map(self._size, (extent, other))
        if size == wanted or (or_one and size == 1):
            return
        if isinstance(size, int) and isinstance(wanted, int):
            raise MisfitError
        actual, expected, one = map(self._measured, (extent, other, 1))
        test = self.call("equal", actual, expected)
        self.conditions.append(self.call("logical_or", test, self.call("equal", actual, one)) if or_one else test)

    def _size(self, extent: Extent) -> Size | None:
        return self._rewriter.sizes.type_of(extent[0]).sizes[extent[1]] if isinstance(extent, tuple) else extent

    def _measured(self, extent: Extent) -> Expr:
        if isinstance(extent, int):
            return constant(np.array(extent, INDEX))
        if isinstance(extent, tuple):
            return self.call("vm.size_of", extent[0], axis=extent[1])
        operator, operands = bind_call("full", ((), extent, INDEX), {})
        return self.call(operator, *operands)


def _as_atom(value: Expr, out: BlockBuilder) -> Expr:
    return value if isinstance(value, (*ATOMS, *LITERALS)) else out.emit(_flattened(value, out))


def _flattened(value: Expr, out: BlockBuilder) -> Expr:
    return map_children(value, lambda arg: _as_atom(arg, out)) if isinstance(value, Apply | Tuple) else value


def _choice(site: Site, conditions: Sequence[Expr], then: Block, written: Block, out: BlockBuilder) -> If:
    holds = _as_atom(reduce(lambda *tests: site.call("logical_and", *tests), conditions), out)
    return If(holds, then, fresh_copy(written), span=site.root.value.span)


class _Rewriter:
    """For one block."""

    def __init__(self, block: Block, definitions: Definitions, module: Module) -> None:
        self.module, self.matcher = module, Matcher(module, definitions.values)
        self._block, self._definitions = block, definitions
        self._checks_before: defaultdict[Binding, list[Binding]] = defaultdict(list)
        self._positions = {binding.var: at for at, binding in enumerate(block.bindings)}

    @cached_property
    def sizes(self) -> NamedSizes:
        sizes = NamedSizes(self.module)
        for binding in self._block.bindings:
            sizes.follow(binding)
        return sizes

    def rewrite(self, rules: Sequence[Rule]) -> Block:
        done: list[Binding] = []
        gone: set[Binding] = set()
        for binding in reversed(self._block.bindings):
            if binding not in gone:
                outcomes = (self._applied(rule, binding) for rule in rules)
                old, new = next(filter(None, outcomes), ((), [binding]))
                gone.update(old)
                done += reversed(new)
            done += reversed(self._checks_before.get(binding, ()))
        return replace(self._block, bindings=pvector(reversed(done))) if gone else self._block

    def _applied(self, rule: Rule, root: Binding) -> tuple[list[Binding], list[Binding]] | None:
        """The bindings that go, and those that take the place of `root`."""
        if not isinstance(self.matcher.value_of(root.var), Apply) or isinstance(root.value, ATOMS):
            return None
        if (found := self.matcher.match(rule.pattern, root.var)) is None or self._spans_a_write(found, root):
            return None
        site = Site(root, found, self)
        out = site.out
        try:
            if (value := rule.build(site)) is None:
                return None
            value = self._fitting(_flattened(value, out), root)
            old = self._unread(site, reads_in([*out.bindings, value, *site.conditions]))
        except (MisfitError, OperatorError):
            return None
        if rule.absorbs and not any(binding.var is found[rule.absorbs] for binding in old):
            return None
        if site.conditions:
            self._keep_order_of_faults(site, old)
            fused = out.finish(out.emit(value, root.var.type), value.span)
            out = BlockBuilder(self.module)
            value = _choice(site, site.conditions, fused, Block(pvector(old), root.var), out)
        new = [*beside(root, out.bindings), replace(root, value=value)]
        self._definitions.reads.update(reads_in(new))
        self._definitions.reads.subtract(reads_in(old))
        return old, new

    def _spans_a_write(self, found: Found, root: Binding) -> bool:
        """The replacement reads at the root's place what the parts of the match read and gave at theirs."""
        parts = [var for part, var in found.items() if isinstance(part, CallOf | FieldOf) and isinstance(var, Var)]
        may_change = self._definitions.aliases.may_change
        return any(may_change([var, *children(self.matcher.value_of(var))], var, root.var) for var in parts)

    def _fitting(self, value: Expr, root: Binding) -> Expr:
        if not isinstance(value, Apply) and self._definitions.aliases.may_be_overwritten(root.var):
            raise MisfitError  # only an operator's result is sure to be a tensor of its own
        if (type := evident_type(value, self.module)) is root.var.type:
            return value
        if type is None or outline(type) is not outline(root.var.type) or fit(type, root.var.type) == Fit.NEVER:
            raise MisfitError  # a constant of a higher rank has stretched the result
        return value

    def _unread(self, site: Site, needed: Counter[Var]) -> list[Binding]:
        """In order: the root, and the parts of the match that nothing else reads."""
        parts = {source for part, source in site.found.items() if isinstance(part, CallOf | FieldOf)}
        waiting, unread, lost = [site.root], list[Binding](), Counter[Var]()
        while waiting:
            unread.append(binding := waiting.pop())
            lost.update(reads := reads_in([binding.value]))
            for var in reads:
                if lost[var] == self._definitions.reads[var] and var in self._positions and var not in needed:
                    operand = self._block.bindings[self._positions[var]]
                    is_alias = isinstance(operand.value, Var) and var in self._definitions.values
                    if var in parts or is_alias or binding.var in self._definitions.unfailing:
                        waiting.append(operand)
        if any(map(self._checks_annotation, unread[1:])):
            raise MisfitError
        return sorted(unread, key=lambda binding: self._positions[binding.var])

    def _keep_order_of_faults(self, site: Site, old: list[Binding]) -> None:
        """The old bindings move to the root's place. Before they pass another that can fail, they get their chance."""
        passed: list[Binding] = []
        is_doubtful = False
        for at in range(self._positions[old[0].var], self._positions[site.root.var]):
            if (binding := self._block.bindings[at]) in old:
                passed.append(binding)
                is_doubtful = is_doubtful or self._may_fail(binding)
            elif is_doubtful and self._may_fail(binding):
                self._check_before(binding, site, passed)
                is_doubtful = False

    def _check_before(self, other: Binding, site: Site, passed: list[Binding]) -> None:
        """Run them for their faults alone, unless what is presumed of the tensors so far holds."""
        place, out, nothing = self._positions[other.var], BlockBuilder(self.module), constant(True)
        defined = set(symbols_used(passed))
        tests = [x for x in site.conditions if all(self._positions.get(var, -1) < place for var in reads_in([x]))]
        tests = [x for x in tests if defined.issuperset(symbols_used([x]))]
        if tests:
            out.emit(_choice(site, tests, as_block(nothing), Block(pvector(passed), nothing), out), nothing.type)
            self._checks_before[other] += out.bindings
            self._definitions.reads.update(reads_in(out.bindings))

    def _may_fail(self, binding: Binding) -> bool:
        if binding.var in self._definitions.unfailing:
            return False
        if isinstance(value := binding.value, Apply):
            return (can_fail(value, self.module) and self.sizes.may_misfit(value)) or self._checks_annotation(binding)
        return Effects(self.module).is_observable(value)

    def _checks_annotation(self, binding: Binding) -> bool:
        type = evident_type(binding.value, self.module) if isinstance(binding.value, Apply) else None
        return type is not None and fit(type, binding.var.type) != Fit.ALWAYS
