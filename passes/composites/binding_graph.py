"""Which bindings of a block may change places, and groups of them that never form a cycle."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence

from ...base.ordering import dependencies_first
from ...ir import expr
from ...ir.expr import Binding, Flow, Node, Var
from ...ir.module import Module
from ...ir.relations import symbols_defined
from ...ir.symbolic import Symbol
from ...ir.traversal import FreeVariables, globals_used, walk
from ..machinery.definitions import symbols_used
from ..machinery.relax_rules import impurity
from ..type_rules.kernel_calls import argument_types


class Barriers:
    """Nothing moves across a binding that may write in place or have an effect."""

    def __init__(self, module: Module) -> None:
        self._module = module
        functions = module.functions.items()
        acting = [name for name, function in functions if any(map(self._acts, walk(function)))]
        if acting:  # then any function value may be one that acts
            acting += [name for name, function in functions if any(map(_calls_a_value, walk(function)))]
        users: dict[str, list[str]] = {name: [] for name in module.functions}
        for name, function in functions:
            for callee in globals_used(function):
                users[callee].append(name)
        self._acting = set(dependencies_first(acting, users))

    def is_barrier(self, binding: Binding) -> bool:
        return not isinstance(binding.value, expr.Function) and any(map(self._may_act, walk(binding.value)))

    def stretches(self, bindings: Iterable[Binding]) -> Iterator[list[Binding]]:
        """The runs that cross no barrier and no edge of a dataflow block. A barrier is a run of its own."""
        run: list[Binding] = []
        is_closed = False
        for binding in bindings:
            is_barrier = self.is_barrier(binding)
            if run and (is_closed or is_barrier or (binding.flow is Flow.ORDINARY) != (run[0].flow is Flow.ORDINARY)):
                yield run
                run = []
            run.append(binding)
            is_closed = is_barrier
        if run:
            yield run

    def _may_act(self, node: Node) -> bool:
        if isinstance(node, expr.Global):
            return node.name in self._acting
        return self._acts(node) or (bool(self._acting) and _calls_a_value(node))

    def _acts(self, node: Node) -> bool:
        if isinstance(node, expr.CallKernel):
            kernel, count = self._module.kernels.get(node.kernel), len(argument_types(node, self._module))
            return node.is_inplace or (bool(kernel) and min(kernel.written, default=count) < count)
        is_ordered = isinstance(node, expr.CallHost | expr.RefRead | expr.RefWrite)
        return is_ordered or (isinstance(node, expr.Expr) and bool(impurity(node, self._module)))


def _calls_a_value(node: Node) -> bool:
    return isinstance(node, expr.InvokeClosure) or (isinstance(node, expr.Call) and isinstance(node.callee, Var))


class BindingGraph:
    """A stretch of bindings, each known by its position. A group is known by the position of one member.

    Sets of positions are the bits of an int. What a group depends on is brought up to date only when it is asked for,
    since passing each join on to all that follows would take quadratic time.
    """

    def __init__(self, bindings: Sequence[Binding], symbols: Collection[Symbol], free: FreeVariables) -> None:
        self.bindings = bindings
        self.position = {binding.var: position for position, binding in enumerate(bindings)}
        self.inputs = self._inputs(symbols, free)
        self._leader = list(range(len(bindings)))
        self._members = [1 << position for position in range(len(bindings))]
        self._above: list[int] = []  # the members of a group, and those of every group that it depends on
        self._above_as_of: list[int] = []
        self._joined_at: dict[int, int] = {}  # by group, the latest last
        self._joins = self._ever_joined = 0

    def _inputs(self, symbols: Collection[Symbol], free: FreeVariables) -> list[list[int]]:
        inputs: list[list[int]] = []
        defined_at: dict[Symbol, int] = {}
        for position, binding in enumerate(self.bindings):
            inputs.append([self.position[var] for var in free.of(binding) if var in self.position])
            if defined_at:
                inputs[-1] += [defined_at[symbol] for symbol in symbols_used([binding]) if symbol in defined_at]
            for symbol in symbols_defined(binding.value):
                if symbol not in symbols:
                    defined_at.setdefault(symbol, position)
        return inputs

    def visit(self) -> Iterator[tuple[int, Binding]]:
        """Each binding in turn. It may be joined with earlier ones."""
        for position, binding in enumerate(self.bindings):
            self._above.append(self._members[position] | self._above_all(self.inputs[position]))
            self._above_as_of.append(self._joins)
            yield position, binding

    def group(self, position: int) -> int:
        while (leader := self._leader[position]) != position:
            self._leader[position] = self._leader[leader]
            position = leader
        return position

    def size(self, group: int) -> int:
        return self._members[group].bit_count()

    def feeds(self, group: int, positions: Iterable[int]) -> bool:
        """Whether the group of any of `positions` depends on `group`, or is it."""
        return bool(self._above_all(positions) & self._members[group])

    def join(self, positions: Sequence[int]) -> int:
        """Make one group of theirs. No path may leave it and come back."""
        above, leader = self._above_all(positions), self.group(positions[0])
        for group in {self.group(position) for position in positions}:
            self._leader[group] = leader
            self._members[leader] |= self._members[group]
            self._joined_at.pop(group, None)
        self._joins += 1
        self._ever_joined |= self._members[leader]
        self._above[leader] = above
        self._above_as_of[leader] = self._joined_at[leader] = self._joins
        return leader

    def _above_all(self, positions: Iterable[int]) -> int:
        above = 0
        for position in positions:
            above |= self._above_now(self.group(position))
        return above

    def _above_now(self, group: int) -> int:
        above, missed = self._above[group], []
        for joined, time in reversed(self._joined_at.items()) if above & self._ever_joined else ():
            if time <= self._above_as_of[group]:
                break
            missed.append(joined)
        for joined in reversed(missed):
            if above & self._members[joined]:
                above |= self._above[joined]
        self._above[group], self._above_as_of[group] = above, self._joins
        return above

    def groups_in_order(self) -> dict[int, list[Binding]]:
        """Each group after those that it uses, and otherwise where its first member stood."""
        members: dict[int, list[Binding]] = {}
        uses: dict[int, list[int]] = {}
        for position, binding in enumerate(self.bindings):
            members.setdefault(group := self.group(position), []).append(binding)
            uses.setdefault(group, []).extend(map(self.group, self.inputs[position]))
        return {group: members[group] for group in dependencies_first(members, uses)}
