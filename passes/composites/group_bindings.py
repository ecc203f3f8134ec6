"""Move groups of bindings into functions of their own. A subclass says which bindings belong together."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from pyrsistent import pmap, pvector

from ...ir import expr
from ...ir.expr import Binding, Block, Call, Expr, Flow, Function, Global, Projection, Tuple, Var
from ...ir.module import Module
from ...ir.relations import standing_alone, symbols_defined
from ...ir.symbolic import Symbol
from ...ir.traversal import FreeVariables, map_children, used_by, walk
from ...ir.types import ShapeType, TupleType
from ..graph_matching import as_call
from ..machinery.builder import BlockBuilder
from ..machinery.dedup import with_own_symbols
from ..machinery.definitions import symbols_used
from ..machinery.module_builder import ModuleBuilder
from .binding_graph import Barriers, BindingGraph

Attrs = Mapping[str, Any]


def is_grouped(function: Function) -> bool:
    return function.is_primitive or "Composite" in function.attrs or "Codegen" in function.attrs


def called_composite(value: Expr, module: Module) -> str | None:
    name = expr.global_called(value)
    return name if name and isinstance(module.functions[name].attrs.get("Composite"), str) else None


def backend_of(composite: Function) -> str:
    return composite.attrs["Composite"].partition(".")[0]


def as_local(composite: Function) -> Function:
    attrs = composite.attrs.discard("Primitive").discard("global_symbol")
    return replace(with_own_symbols(composite), attrs=attrs, is_private=False)


def add_for_backend(out: ModuleBuilder, function: Function, stem: str, backend: str) -> str:
    name = out.free_name(stem, _as_identifier(f"_{backend}"))
    out.update(name, replace(function, attrs=pmap({"Codegen": backend}), is_private=False))
    return name


def without_unused_composites(module: Module) -> Module:
    roots = [name for name, each in module.functions.items() if not (each.is_private and "Composite" in each.attrs)]
    return used_by(roots, module)


def _as_identifier(text: str) -> str:
    return re.sub(r"\W", "_", text, flags=re.ASCII)


class Grouping:
    """The results of a group keep their variables, so that nothing else in the block has to change."""

    def __init__(self, module: Module, lifts_constants: bool) -> None:
        self.module, self.out = module, ModuleBuilder(module)
        self.barriers, self.free = Barriers(module), FreeVariables()
        self._lifts_constants = lifts_constants

    def choose(self, graph: BindingGraph) -> Mapping[int, Attrs]:
        """Join bindings in `graph`. Give the attributes for each group that is to become a function."""
        raise NotImplementedError

    def add(self, function: Function, hint: str) -> str:
        return self.out.add(function, hint)

    def rewrite(self, names: Iterable[str]) -> Module:
        for name in names:
            self.out.update(name, self._nested(self.module.functions[name], frozenset()))
        return self.out.module

    def _nested(self, value: Any, symbols: frozenset[Symbol]) -> Any:
        if isinstance(value, Function) and not is_grouped(value):
            return replace(value, body=self._block(value.body, symbols.union(standing_alone(value.type.params))))
        if isinstance(value, (*expr.BRANCHING, expr.Clause)):
            return map_children(
                value,
                lambda part: self._block(part, symbols) if isinstance(part, Block) else self._nested(part, symbols),
            )
        return value

    def _block(self, block: Block, symbols: frozenset[Symbol]) -> Block:
        graphs, rewritten = [], {}
        for stretch in self.barriers.stretches(block.bindings):
            graph = BindingGraph(stretch, symbols, self.free)
            graphs.append((graph, self.choose(graph)))
            for binding in stretch:
                if (value := self._nested(binding.value, symbols)) is not binding.value:
                    rewritten[binding] = replace(binding, value=value)
                symbols = symbols.union(defined) if (defined := symbols_defined(binding.value)) else symbols
        groups = [(each, chosen.get(key)) for graph, chosen in graphs for key, each in graph.groups_in_order().items()]
        escaping, bindings = self._escaping(block, [members for members, _ in groups]), []
        for members, attrs in groups:
            if attrs is None:
                bindings += [rewritten.get(binding, binding) for binding in members]
            else:
                results = sorted((each.var for each in members if each.var in escaping), key=escaping.__getitem__)
                bindings += self._call(members, results or [members[-1].var], attrs)
        return block.with_bindings(bindings)

    def _escaping(self, block: Block, groups: Sequence[Sequence[Binding]]) -> dict[Var, int]:
        """The variables that are needed outside their groups, numbered: outputs, and then the rest by first use."""
        group_of = {binding.var: number for number, members in enumerate(groups) for binding in members}
        found = [binding.var for binding in block.bindings if binding.flow is Flow.OUTPUT]
        for binding in block.bindings:
            found += [var for var in self.free.of(binding) if group_of.get(var) != group_of[binding.var]]
        return {var: number for number, var in enumerate(dict.fromkeys([*found, *self.free.of(block.result)]))}

    def _call(self, members: Sequence[Binding], results: Sequence[Var], attrs: Attrs) -> list[Binding]:
        """The bindings that take the place of `members`."""
        outline, span = _Outline(members, self.module, self._lifts_constants), members[-1].span
        function = outline.function(results, attrs)
        callee = Global(self.add(function, self._hint(members)), span=span)
        call = Call(callee, pvector(outline.params), span=span)
        index_of = {var: index for index, var in enumerate(results)}
        kept = [binding for binding in members if binding.var in index_of]
        if len(kept) == 1:
            return [replace(kept[0], value=call)]
        whole = Var("lv", TupleType(tuple([var.type for var in results])), span=span)
        flow = Flow.ORDINARY if members[0].flow is Flow.ORDINARY else Flow.LOCAL
        fields = [replace(each, value=Projection(whole, index_of[each.var], span=each.span)) for each in kept]
        return [Binding(whole, call, flow, span=span), *fields]

    def _hint(self, members: Sequence[Binding]) -> str:
        words = ["fused"]
        for binding in members:
            if isinstance(binding.value, expr.CallKernel) and binding.value.kernel in self.module.kernels:
                words.append(binding.value.kernel)
            elif (call := as_call(binding.value, self.module)) and not isinstance(call[0], Var):
                words.append(getattr(call[0], "name", "").removeprefix("fused_"))
        return _as_identifier("_".join(words))


class _Outline:
    """The function for one group."""

    def __init__(self, members: Sequence[Binding], module: Module, lifts_constants: bool) -> None:
        self.params: dict[Expr, Var] = {}  # by the argument
        self._members, self._module, self._lifts_constants = members, module, lifts_constants
        self._own = {binding.var for binding in members}
        self._names: set[str] = set()
        self._unnamed = count()

    def function(self, results: Sequence[Var], attrs: Attrs) -> Function:
        out, span = BlockBuilder(self._module), self._members[-1].span
        is_pure = all(getattr(self._callee_type(binding.value), "is_pure", True) for binding in self._members)
        out.flow = Flow.LOCAL if is_pure else Flow.ORDINARY
        for binding in self._members:
            out.bind(binding.var, self._with_params(binding.value))
        out.end_dataflow(set(results))
        self._pass_symbols(out.bindings)
        result = results[0] if len(results) == 1 else Tuple(pvector(results), span=span)
        params, body, type = pvector(self.params.values()), out.finish(result, span), self._module.type_of(result)
        marks = pmap({**attrs, "Primitive": 1})
        return with_own_symbols(Function(params, body, type, attrs=marks, is_pure=is_pure, is_private=True, span=span))

    def _callee_type(self, value: Expr) -> object:
        return self._module.type_of(value.callee) if isinstance(value, Call) else None

    def _with_params(self, value: Expr) -> Expr:
        if isinstance(value, expr.CallKernel):
            args = (
                map_children(value.args, self._operand) if isinstance(value.args, Tuple) else self._operand(value.args)
            )
            return map_children(replace(value, args=args), self._outer_variable)
        return value if isinstance(value, Var) else map_children(value, self._operand)

    def _outer_variable(self, operand: Expr) -> Expr:
        is_outer = isinstance(operand, Var) and operand not in self.params.values()
        return self._operand(operand) if is_outer else operand

    def _operand(self, operand: Expr) -> Expr:
        if isinstance(operand, Tuple) and any(node in self._own for node in walk(operand)):
            return map_children(operand, self._operand)
        if operand in self._own or (isinstance(operand, expr.Constant) and not self._lifts_constants):
            return operand
        if all(map(_is_fixed, walk(operand))):
            return operand
        if operand not in self.params:
            self._add_param(
                operand, operand.name or "lv" if isinstance(operand, Var) else f"param_{next(self._unnamed)}"
            )
        return self.params[operand]

    def _add_param(self, argument: Expr, hint: str) -> None:
        name = hint if hint not in self._names else f"{hint}_{len(self.params)}"
        self._names.add(name)
        self.params[argument] = Var(name, self._module.type_of(argument), span=argument.span)

    def _pass_symbols(self, bindings: Sequence[Binding]) -> None:
        """One more parameter, a shape, gives the symbols that the others do not."""
        params = list(self.params.values())
        defined = set(standing_alone(param.type for param in params))
        if missing := [symbol for symbol in symbols_used([*params, *bindings]) if symbol not in defined]:
            self._add_param(expr.ShapeExpr(ShapeType(tuple(missing)), span=bindings[-1].span), "tir_vars")


def _is_fixed(node: expr.Node) -> bool:
    return isinstance(node, Tuple | Global) or (isinstance(node, expr.LITERALS) and not node.type.symbols)
