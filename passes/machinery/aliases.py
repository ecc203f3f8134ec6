"""Which tensors a kernel may overwrite, and between which bindings. A pass asks before it moves, shares or folds one.

The caller may pass overlapping memory, of any dtypes, for an entry's parameters, so those may all be one tensor. So may
what passes through a closure or a reference that Python holds. Other results leave as copies.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, reduce
from operator import or_

from ...base.ordering import reached, strong_components
from ...ir.expr import Apply, Binding, Call, Constant, Expr, Node, Tuple, Var, global_called
from ...ir.module import Module
from ...ir.traversal import children
from ..type_rules.kernel_calls import overwritten_kinds
from .alias_classes import AliasClass, AliasClasses, Hidden, Step

# A set of targets is a mask, with a bit for each class that a kernel writes. Past this many, classes share bits.
_BITS = 1024
_OUTSIDE, _EVERYTHING = 1, -1

_LastReads = dict[Expr, int]  # for each variable, how many steps precede the last kernel that reads its memory
_FOR_EVER = sys.maxsize  # if anything but a kernel uses it


class Aliases:
    """About the variables of `module` itself, each for a tensor or a tuple of tensors."""

    def __init__(self, module: Module) -> None:
        self._writes = _Writes(module) if overwritten_kinds(module) else None

    def may_be_overwritten(self, atom: Expr) -> bool:
        """At any time. For a constant: whether it may reach such a kernel, which is then given a copy."""
        if (writes := self._writes) and isinstance(atom, Constant):
            return any(writes.hitting(use, is_fresh=True) for use in writes.classes.of_constant[atom])
        return bool(writes and writes.of(atom))

    def may_change(self, operands: Iterable[Node], since: Var, until: Var) -> bool:
        """Between the moments at which two variables get their values. The first is in scope at the second."""
        if (writes := self._writes) and (targets := _union(map(writes.of, operands))):
            return bool(targets & writes.between(since, writes.classes.steps_before[until]))
        return False

    def may_share(self, result: Var, operand: Expr | None, field: int | None) -> bool:
        """Whether a kernel's result may lie in the memory of an operand, or of its field: no write would show it."""
        if not (writes := self._writes):
            return True
        if writes.of(result):
            return False
        if not operand or not (targets := writes.of(operand) if field is None else writes.of_field(operand, field)):
            return True
        last_read = writes.last_reads.get(result, writes.classes.steps_before[result])
        return last_read != _FOR_EVER and not targets & writes.between(result, last_read)


def _union(masks: Iterable[int]) -> int:
    return reduce(or_, masks, 0)


def _parts(whole: AliasClass, hidden: bool) -> list[AliasClass]:
    return [part.root for key, part in whole.parts.items() if isinstance(key, Hidden) == hidden]


def _with_fields(roots: Iterable[AliasClass]) -> set[AliasClass]:
    return set(reached([each.root for each in roots], lambda whole: _parts(whole, hidden=False)))


class _Writes:
    def __init__(self, module: Module) -> None:
        self._module = module
        self.classes = classes = AliasClasses(module)
        entries = [classes.of_global[name] for name in module.entries or module.functions]
        given = [each.part(Hidden.ARGUMENTS) for each in entries] + [result for _, result in classes.of_host_calls]
        taken = [each.part(Hidden.RESULT) for each in entries] + [args for args, _ in classes.of_host_calls]
        self._passed_in = _with_fields(given)
        held = [part for each in self._passed_in | _with_fields(taken) for part in _parts(each, hidden=True)]
        self._exposed = set(reached(held, lambda whole: [part.root for part in whole.parts.values()]))
        targets = dict.fromkeys(step.target.root for step in classes.steps if step.target)
        self._bits = {target: 2 << number % _BITS for number, target in enumerate(targets)}
        self._written = _union(map(self._mask, targets))
        self._of_variable: dict[Var, int] = {}

    def _mask(self, tensor: AliasClass, is_fresh: bool = False) -> int:
        """A fresh tensor is none of the caller's, though it may be in a class with those."""
        is_outside = tensor in self._exposed or (tensor in self._passed_in and not is_fresh)
        return self._bits.get(tensor, 0) | (_OUTSIDE if is_outside else 0)

    def hitting(self, value: AliasClass, is_fresh: bool) -> int:
        """The targets that a tensor, or a field of a tuple, may be."""
        tensors = [value.root, *_parts(value.root, hidden=False)]
        return self._written & _union(self._mask(each, is_fresh) for each in tensors)

    def of(self, operand: Node) -> int:
        if isinstance(operand, Tuple):
            return _union(map(self.of, operand.fields))
        if not isinstance(operand, Var):
            return 0
        if operand not in self._of_variable:
            self._of_variable[operand] = self.hitting(self.classes.of_variable[operand], operand in self.classes.fresh)
        return self._of_variable[operand]

    def of_field(self, whole: Expr, index: int) -> int:
        return self.hitting(self.classes.of_variable[whole].part(index), whole in self.classes.fresh)

    # Order

    def between(self, since: Var, end: int) -> int:
        """What the steps from a variable's binding to step `end` may write. No function loops but by a call."""
        if (start := self.classes.steps_before[since]) >= end:
            return 0
        level = (end - start).bit_length() - 1
        return self._runs[level][start] | self._runs[level][end - (1 << level)]

    @cached_property
    def _runs(self) -> list[list[int]]:
        """Level k has what each run of 2 ** k steps may write. Before a function starts, anything may happen."""
        of_call = self._of_calls()
        levels = [[self._of_step(step, of_call) for step in self.classes.steps]]
        while (length := 1 << len(levels) - 1) < len(levels[-1]):
            levels.append(list(map(or_, levels[-1], levels[-1][length:])))
        return levels

    def _of_step(self, step: Step, of_call: dict[AliasClass, int]) -> int:
        if step.callee:
            return of_call[step.callee.root]
        return self._mask(step.target.root) if step.target else _EVERYTHING

    def _of_calls(self) -> dict[AliasClass, int]:
        """For each class of functions. A closure from Python may be any that Python has been given."""
        masks: defaultdict[AliasClass, int] = defaultdict(int)
        callees: defaultdict[AliasClass, list[AliasClass]] = defaultdict(list)
        for function, target, callee in self.classes.steps:
            masks[function.root] |= self._mask(target.root) if target else 0
            callees[function.root] += [callee.root] if callee else []
            if callee and self._mask(callee.root) & _OUTSIDE:
                masks[callee.root] = _EVERYTHING
        graph = {each: callees[each] for each in reached(list(callees), callees.__getitem__)}
        for group in strong_components(graph):
            masks.update(dict.fromkeys(group, _union(masks[x] for each in group for x in (each, *graph[each]))))
        return masks

    @cached_property
    def last_reads(self) -> _LastReads:
        reads: _LastReads = {}
        functions = sorted(self._module.functions.values(), key=lambda function: function.is_primitive)
        waiting = list[Node](functions)
        while waiting:  # backwards, and fused functions first, since their callers ask about their parameters
            node = waiting.pop()
            if isinstance(node, Var):
                reads[node] = _FOR_EVER
            elif isinstance(node, Binding) and (operands := self._kernel_reads(node, reads)):
                for operand, until in operands:
                    reads[operand] = max(reads.get(operand, 0), until)
            else:
                waiting += children(node)
        return reads

    def _kernel_reads(self, binding: Binding, reads: _LastReads) -> list[tuple[Expr, int]]:
        """The operands, if the value is a kernel's. One that it may view is read as long as the result is."""
        value, now = binding.value, self.classes.steps_before[binding.var]
        if isinstance(value, Apply):
            return [(arg, reads.get(binding.var, now) if value.operator.keeps_order else now) for arg in value.args]
        callee = self._module.functions.get(global_called(value))
        if not isinstance(value, Call) or callee is None or not callee.is_primitive:
            return []
        pairs = zip(value.args, callee.params, strict=True)
        return [(arg, _FOR_EVER if reads.get(param) == _FOR_EVER else now) for arg, param in pairs]
