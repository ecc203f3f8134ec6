"""The ways to make a program smaller. Each lists its places, and changes any number of them at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pyrsistent import pmap, pvector

from ..base.errors import known_as
from ..ir import expr
from ..ir.expr import ATOMS, Binding, Block, Call, Expr, Flow, Function, Global, If, Match, Var, as_block
from ..ir.graphs import bound_variables
from ..ir.module import Module
from ..ir.relations import symbol_values, with_values
from ..ir.traversal import FreeVariables, children, data_types_used, nodes_in, reachable
from ..ir.types import Hole, TupleType, substitute
from ..passes.machinery.dedup import fresh_copy, with_own_symbols
from ..vm.executors.executor import own_functions
from .candidates import Candidate, own_nodes, own_types
from .edits import nearest_of_same_type, variables_read, with_body, with_nodes, without_leftovers
from .stand_ins import Recording, stand_in


@dataclass(frozen=True)
class Reduction:
    places: Sequence[Any]
    apply: Callable[[Sequence[Any]], Module]


class Reductions:
    """Those of one candidate. `ALL` has them in the order in which they pay."""

    def __init__(self, candidate: Candidate) -> None:
        self._candidate, self._module, self._entry = candidate, candidate.module, candidate.entry
        self._main = self._module.functions[self._entry]
        self._nodes, self._read = own_nodes(self._module), variables_read(self._module)
        self._bindings = [node for node in self._nodes if isinstance(node, Binding)]
        self._definitions: dict[Expr, Expr] = {binding.var: binding.value for binding in self._bindings}

    @cached_property
    def _recording(self) -> Recording:
        return Recording(self._candidate)

    def _tidy(self, edited: Module) -> Module:
        return without_leftovers(edited, self._module, self._entry)

    def _replacing(self, pairs: Iterable[tuple[Any, Any]]) -> Reduction:
        """Of the pairs of a node and its replacement, those that have one."""
        places = [(old, new) for old, new in pairs if new is not None]
        return Reduction(places, lambda chosen: self._tidy(with_nodes(self._module, dict(chosen))))

    def _actual(self, var: Var) -> Block | None:
        return stand_in(var.type, self._recording.of(var), self._module)

    def _bound_to_actual(self, variables: Iterable[Var], body: Block) -> Block:
        """A variable that nothing can stand in for stays free, which is fine if the edit removes its uses."""
        bindings: list[Binding] = []
        values: dict[Var, Expr] = {}
        for var in variables:
            if block := self._actual(var):
                bindings += block.bindings
                values[var] = block.result
        return fresh_copy(body, values).preceded_by(bindings)

    # Definitions

    def drop_definitions(self) -> Reduction:
        def apply(names: Sequence[str]) -> Module:
            staying = [self._entry, *own_functions(self._module).keys() - set(names)]
            functions = reachable(staying, self._module.functions)
            kernels = {name: kernel for name, kernel in self._module.kernels.items() if name not in names}
            return replace(self._module, functions=pmap(functions), kernels=pmap(kernels))

        used = reachable([self._entry], self._module.functions)
        called = {node.kernel for each in used.values() for node in nodes_in(each, expr.CallKernel)}
        unused = [name for name in own_functions(self._module) if name not in used]
        return Reduction(unused + sorted(self._module.kernels.keys() - called), apply)

    def drop_types(self) -> Reduction:
        def apply(names: Sequence[str]) -> Module:
            types = self._module.types
            staying = data_types_used(self._module.functions.values(), types.keys() - set(names), types)
            return replace(self._module, types=pmap({name: types[name] for name in staying}))

        used = data_types_used(self._module.functions.values(), (), self._module.types)
        return Reduction([each.name for each in own_types(self._module) if each.name not in used], apply)

    def drop_constructors(self) -> Reduction:
        def apply(chosen: Sequence[expr.Constructor]) -> Module:
            types = {
                name: replace(old, constructors=tuple([each for each in old.constructors if each not in chosen]))
                for name, old in self._module.types.items()
            }
            return replace(self._module, types=pmap(types))

        used = {node.constructor for node in self._nodes if isinstance(node, expr.Construct | expr.ConstructorPattern)}
        return Reduction([c for each in own_types(self._module) for c in each.constructors if c not in used], apply)

    def leave_dataflow(self) -> Reduction:
        return self._with_flow(Flow.ORDINARY)

    def output_locals(self) -> Reduction:
        """Where a dataflow block has to stay, this lets later code read any of its variables."""
        return self._with_flow(Flow.OUTPUT)

    def _with_flow(self, flow: Flow) -> Reduction:
        changed = {b: replace(b, flow=flow) for b in self._bindings if b.flow not in (flow, Flow.ORDINARY)}
        return Reduction([changed] if changed else [], lambda _: with_nodes(self._module, changed))

    # What the entry returns

    def return_earlier(self) -> Reduction:
        def apply(ends: Sequence[int]) -> Module:
            kept = self._main.body.bindings[: ends[0] + 1]
            return self._tidy(with_body(self._module, self._entry, Block(kept, kept[-1].var)))

        return Reduction(range(len(self._main.body.bindings)), apply)

    def run_inner_block(self) -> Reduction:
        """A branch or the body of another function becomes the entry's, with the values that it last had."""

        def apply(blocks: Sequence[Block]) -> Module:
            body = self._bound_to_actual(FreeVariables().of(blocks[0]), blocks[0])
            return self._tidy(with_body(self._module, self._entry, body))

        blocks = [node for node in self._nodes if isinstance(node, Block) and node.bindings]
        return Reduction([block for block in blocks if block is not self._main.body], apply)

    # Bindings

    def drop_bindings(self) -> Reduction:
        return self._replacing((b, as_block(b.var)) for b in self._bindings if b.var not in self._read)

    def use_operand(self) -> Reduction:
        return self._replacing((binding, self._operand(binding, 0)) for binding in self._bindings)

    def use_last_operand(self) -> Reduction:
        return self._replacing((binding, self._operand(binding, -1)) for binding in self._bindings)

    def _operand(self, binding: Binding, index: int) -> Block | None:
        value = binding.value
        if isinstance(value, expr.Projection) and isinstance(whole := self._definition(value.value), expr.Tuple):
            return as_block(whole.fields[value.index])
        if isinstance(value, (*ATOMS, *expr.LITERALS)):
            return as_block(value)
        atoms = [child for child in children(value) if isinstance(child, ATOMS)]
        fitting = [atom for atom in atoms if self._module.type_of(atom) is binding.var.type]
        return as_block(fitting[index]) if fitting else None

    def _definition(self, atom: Expr) -> Expr:
        return self._module.functions[atom.name] if isinstance(atom, Global) else self._definitions.get(atom, atom)

    def use_earlier_variable(self) -> Reduction:
        earlier = {b: v for f in own_functions(self._module).values() for b, v in nearest_of_same_type(f).items()}
        return self._replacing((b, as_block(earlier[b])) for b in self._bindings if b in earlier)

    def use_new_parameter(self) -> Reduction:
        """It goes last, where it leaves the random values of the others as they are."""

        def apply(chosen: Sequence[Binding]) -> Module:
            module = self._tidy(with_nodes(self._module, {binding: as_block(binding.var) for binding in chosen}))
            main, read = module.functions[self._entry], variables_read(module)
            added = [binding.var for binding in chosen if binding.var in read]
            return module.with_functions({self._entry: replace(main, params=main.params.extend(added))})

        return Reduction(list(nodes_in(self._main, Binding)), apply)

    def use_actual_value(self) -> Reduction:
        return self._replacing((binding, self._actual(binding.var)) for binding in self._bindings)

    def use_plain_value(self) -> Reduction:
        return self._replacing((b, stand_in(b.var.type, None, self._module)) for b in self._bindings)

    # Branches and calls

    def take_first_branch(self) -> Reduction:
        return self._replacing((binding, self._branch(binding.value, 0)) for binding in self._bindings)

    def take_last_branch(self) -> Reduction:
        return self._replacing((binding, self._branch(binding.value, -1)) for binding in self._bindings)

    def _branch(self, value: Expr, index: int) -> Block | None:
        if isinstance(value, If):
            return (value.then, value.otherwise)[index]
        if not isinstance(value, Match) or not value.clauses:
            return None
        clause = value.clauses[index]
        known = self._matched(clause.pattern, value.value)
        unknown = [var for var in bound_variables(clause.pattern) if var not in known]
        return self._bound_to_actual(unknown, fresh_copy(clause.body, known))

    def _matched(self, pattern: expr.Pattern, atom: Expr) -> dict[Var, Expr]:
        """The variables of a pattern whose values were put together in sight."""
        if isinstance(pattern, expr.VarPattern):
            return {pattern.var: atom}
        built = self._definition(atom)
        has_same_head = getattr(built, "constructor", None) is getattr(pattern, "constructor", None)
        if not (has_same_head and isinstance(built, expr.Tuple | expr.Construct)):
            return {}
        pairs = zip(getattr(pattern, "fields", ()), _operands(built), strict=False)
        return {var: value for field, part in pairs for var, value in self._matched(field, part).items()}

    def drop_clauses(self) -> Reduction:
        def apply(chosen: Sequence[expr.Clause]) -> Module:
            staying = {match: [clause for clause in match.clauses if clause not in chosen] for match in matches}
            changed = {
                match: replace(match, clauses=pvector(clauses), complete=False)
                for match, clauses in staying.items()
                if 0 < len(clauses) < len(match.clauses)
            }
            return self._tidy(with_nodes(self._module, changed))

        matches = [node for node in self._nodes if isinstance(node, Match) and len(node.clauses) > 1]
        return Reduction([clause for match in matches for clause in match.clauses], apply)

    def inline_calls(self) -> Reduction:
        def apply(chosen: Sequence[Any]) -> Module:
            return self._tidy(with_nodes(self._module, {binding: self._inlined(binding.value) for binding in chosen}))

        calls = [(b, b.value) for b in self._bindings if isinstance(b.value, Call)]
        return Reduction([b for b, call in calls if isinstance(self._definition(call.callee), Function)], apply)

    def _inlined(self, call: Call) -> Block:
        callee = known_as(Function, self._definition(call.callee))
        callee = with_own_symbols(callee) if isinstance(call.callee, Global) else callee
        sizes = symbol_values(callee.type.params, [self._module.type_of(arg) for arg in call.args])
        holes = {param: Hole() for param in callee.type_params}
        args = dict(zip(callee.params, call.args, strict=True))
        return fresh_copy(callee.body, args, lambda type: with_values(substitute(type, holes), sizes))

    # Fields and parameters

    def drop_fields(self) -> Reduction:
        """Of a tuple that is only taken apart, given to operators, or returned by the entry."""

        def apply(chosen: Sequence[tuple[Binding, int]]) -> Module:
            changed: dict[Any, Any] = {}
            for binding in dict(chosen):
                changed |= self._with_fields(binding, {index for each, index in chosen if each is binding})
            module = with_nodes(self._module, changed)
            return self._tidy(with_body(module, self._entry, module.functions[self._entry].body))

        tuples = [(b, b.value) for b in self._bindings if isinstance(b.value, expr.Tuple)]
        return Reduction([(b, index) for b, value in tuples for index in range(len(value.fields))], apply)

    def _with_fields(self, binding: Binding, dropped: set[int]) -> dict[Any, Any]:
        old = _operands(binding.value)
        kept = [index for index in range(len(old)) if index not in dropped]
        var = replace(binding.var, type=TupleType(tuple([self._module.type_of(old[index]) for index in kept])))
        projections = [node for node in self._nodes if isinstance(node, expr.Projection) and node.value is binding.var]
        return {
            binding: replace(binding, var=var, value=expr.Tuple(pvector([old[index] for index in kept]))),
            binding.var: var,
            **{node: replace(node, index=kept.index(node.index)) for node in projections if node.index in kept},
        }

    def drop_parameters(self) -> Reduction:
        def apply(chosen: Sequence[Var]) -> Module:
            changed: dict[Any, Any] = {}
            for function in functions:
                if any(param in chosen for param in function.params):
                    changed[function] = replace(function, params=_without(function.params, function, chosen))
            for call in self._nodes:
                if isinstance(call, Call) and (callee := self._definition(call.callee)) in changed:
                    changed[call] = replace(call, args=_without(call.args, callee, chosen))
            return self._tidy(with_nodes(self._module, changed))

        functions = [node for node in self._nodes if isinstance(node, Function)]
        return Reduction([param for each in functions for param in each.params if param not in self._read], apply)

    def fix_parameters(self) -> Reduction:
        """Without an unused parameter the later ones would get other random values, so give them theirs for good."""

        def apply(chosen: Sequence[int]) -> Module:
            later = self._main.params[chosen[0] :]
            main = replace(self._main, params=self._main.params[: chosen[0]])
            body = self._bound_to_actual([param for param in later if param in self._read], main.body)
            return self._tidy(self._module.with_functions({self._entry: replace(main, body=body)}))

        return Reduction([index for index, param in enumerate(self._main.params) if param not in self._read], apply)

    ALL = (
        drop_definitions,
        leave_dataflow,
        output_locals,
        return_earlier,
        drop_bindings,
        run_inner_block,
        use_operand,
        use_new_parameter,
        use_actual_value,
        use_earlier_variable,
        use_last_operand,
        use_plain_value,
        take_first_branch,
        take_last_branch,
        inline_calls,
        drop_clauses,
        drop_fields,
        drop_parameters,
        fix_parameters,
        drop_constructors,
        drop_types,
    )


def _without(items: Sequence[Any], function: Any, dropped: Sequence[Var]) -> Any:
    return pvector([item for item, param in zip(items, function.params, strict=True) if param not in dropped])


def _operands(value: Expr) -> list[Expr]:
    return [child for child in children(value) if isinstance(child, Expr)]
