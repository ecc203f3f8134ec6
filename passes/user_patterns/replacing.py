"""Give variables of a Relax function the values that a user's rule chooses, until it chooses no more."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, groupby

from pyrsistent import pvector

from ...base.errors import CompileError
from ...ir import expr
from ...ir.equality import structurally_equal
from ...ir.expr import Binding, Block, Expr, Function, Var
from ...ir.graphs import with_variables
from ...ir.module import Module
from ...ir.traversal import FreeVariables, map_blocks, nodes_in
from ...ir.types import Hole
from ..checking.normalize_relax import Normalizer
from ..composites.binding_graph import BindingGraph
from ..composites.spell_out import spelt_out
from ..machinery.dataflow import with_sound_dataflow
from ..machinery.relax_rules import impurity
from ..requested.tidying import function_without_repeats, tidied_function
from ..type_rules.derive_types import derived_type

_NOTHING = expr.Text(None)
_SPARE_ROUNDS = 100  # beyond one for each binding


class Workspace:
    """The module in which a rule's replacements are typed. A rule adds the functions that they call."""

    def __init__(self, module: Module) -> None:
        self.module = module


# It is shown a run of pure bindings. Its values may nest, and may read any variable of the run that does not read them.
Chooser = Callable[[Sequence[Binding], Workspace], Mapping[Var, Expr]]


def with_chosen_values(function: Function, choosers: Sequence[Chooser], workspace: Workspace) -> Function:
    """The function itself if nothing is chosen. An earlier chooser has priority for a variable."""
    limit = _SPARE_ROUNDS + len(list(nodes_in(function, Binding)))
    for round in count():
        old = spelt_out(function, workspace.module)
        if (new := _Round(choosers, workspace).applied(old)) is old or structurally_equal(new, old):
            break
        if round > limit:
            raise CompileError(f"the rewrite still changes the function after {limit} rounds", function.span)
        function = tidied_function(function_without_repeats(new, workspace.module), workspace.module)
    return function


class _Round:
    def __init__(self, choosers: Sequence[Chooser], workspace: Workspace) -> None:
        self._choosers, self._workspace = choosers, workspace
        self._replaced: set[Var] = set()

    def applied(self, function: Function) -> Function:
        new = map_blocks(function, self._block)
        if not self._replaced:
            return function
        derived = [each.var for each in nodes_in(function, Binding) if self._has_derived_type(each)]
        new = with_variables(new, {var: replace(var, type=Hole()) for var in [*derived, *self._replaced]})
        if function.result_type is self._workspace.module.type_of(function.body.result):
            new = replace(new, result_type=Hole())
        return with_sound_dataflow(Normalizer(self._workspace.module).function(new))

    def _has_derived_type(self, binding: Binding) -> bool:
        """Then it follows a replacement of another type. A function may call itself, and so keeps its own."""
        with suppress(CompileError):
            is_derived = derived_type(binding.value, self._workspace.module) is binding.var.type
            return is_derived and not isinstance(binding.value, Function)
        return False

    def _block(self, block: Block) -> Block:
        before, named = len(self._replaced), block
        if isinstance(block.result, expr.Tuple | expr.Constant):  # so that a rule can replace that too
            var = Var("", self._workspace.module.type_of(block.result), span=block.result.span)
            named = Block(block.bindings.append(Binding(var, block.result, span=var.span)), var, span=block.span)
        bindings = [binding for run in self._runs(named) for binding in run]
        if len(self._replaced) == before:
            return block
        if named is not block and named.result not in self._replaced:
            return replace(block, bindings=pvector([each for each in bindings if each.var is not named.result]))
        return replace(named, bindings=pvector(bindings))

    def _runs(self, block: Block) -> Iterator[Sequence[Binding]]:
        for acts, members in groupby(block.bindings, self._acts):
            run = list(members)
            yield run if acts else self._with_replacements(run)

    def _acts(self, binding: Binding) -> bool:
        inner = [] if isinstance(binding.value, Function) else nodes_in(binding.value, Expr)
        return any(getattr(each, "is_inplace", False) or impurity(each, self._workspace.module) for each in inner)

    def _with_replacements(self, run: Sequence[Binding]) -> Sequence[Binding]:
        chosen = next(filter(None, (choose(run, self._workspace) for choose in self._choosers)), None)
        if not chosen:
            return run
        self._replaced.update(chosen)
        changed = [replace(each, value=chosen[each.var]) if each.var in chosen else each for each in run]
        graph = BindingGraph(changed, (), FreeVariables())
        order = {position: at for at, position in enumerate(graph.groups_in_order())}
        for position, inputs in enumerate(graph.inputs):
            reads_itself = run[position].var in nodes_in(chosen.get(run[position].var, _NOTHING), Var)
            if reads_itself or any(order[each] > order[position] for each in inputs):
                name = run[position].var.name
                raise CompileError(f"after the rewrite, `{name}` is computed from itself", run[position].span)
        return [changed[position] for position in order]
