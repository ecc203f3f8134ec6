"""Read a Relay module, function or expression that `tvm.ir.save_json` wrote."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any, get_args, get_type_hints

from pyrsistent import pmap, pvector

from ...base.errors import CompileError, Source, Span
from ...ir import expr
from ...ir.expr import Block, Constructor, Expr, Function, Pattern, as_block
from ...ir.module import Module, TypeDefinition
from ...ir.operator import Operator
from ...ir.types import DataType, FuncType, Hole, RefType, TupleType, Type, TypeVar
from ...ops.registry import RELAY_OPERATORS
from ..missing_operators import refusal_of_missing
from .definitions import Prelude
from .node_graph import NodeGraph, checked, reporting_damage
from .nodes import PLACEMENT_ATTRIBUTES, as_value, checked_tensor_type, operator_with


def read_saved_module(source: Source) -> Module:
    """The module as it was built: nested, shared and without inferred types."""
    with reporting_damage("this saved module", lambda: Span(source)):
        reader = _Reader(source)
    with reporting_damage("this saved module", reader.place):
        return reader.module()


class _Reader:
    def __init__(self, source: Source) -> None:
        self._source, self._graph = source, NodeGraph(source.text)
        self._offsets = [found.start() for found in re.finditer(r'"type_key"\s*:', source.text)]
        self._made: dict[int, Any] = {}
        self._arities: dict[str, int] = {}
        self._constructors: dict[tuple[str, str], Constructor] = {}
        self._current: int | None = None
        self._types: dict[str, TypeDefinition] = {}
        self._function_names = {"main"}
        self._borrowed_types: list[str] = []

    @cached_property
    def _prelude(self) -> Prelude:
        """A function that was saved without its module may still use what the prelude has."""
        return Prelude(self._types, self._function_names)

    def _completed(self, functions: dict[str, Function]) -> Module:
        if "_prelude" not in vars(self):
            return Module(pmap(functions), pmap(self._types))
        for name in self._borrowed_types:
            self._prelude.definition(name)
        return self._prelude.completed(functions)

    def place(self) -> Span:
        """Of the node that is being read."""
        return Span(self._source) if self._current is None else self._span(self._current)

    def _enter(self, node: int) -> None:
        """A link that leads nowhere is the fault of the node that holds it."""
        if not isinstance(node, int) or node not in range(len(self._offsets)):
            raise IndexError
        self._current = node

    def module(self) -> Module:
        graph, root = self._graph, self._graph.root
        self._enter(root)
        if self._kind(root) not in ("IRModule", "Module"):
            main = self._value(root, self._read(root))
            return self._completed(
                {"main": main if isinstance(main, Function) else Function(pvector(), as_block(main), Hole())}
            )
        declared = [data for _, data in graph.entries(graph.link(root, "type_definitions"))]
        self._arities = {self._name(graph.link(d, "header")): len(self._links(d, "type_vars")) for d in declared}
        self._types |= {definition.name: definition for definition in map(self._type_definition, declared)}
        entries = graph.entries(graph.link(root, "functions"))
        self._function_names |= {self._name(name) for name, _ in entries}
        return self._completed({self._name(name): checked(Function, self._read(each)) for name, each in entries})

    def _type_definition(self, data: int) -> TypeDefinition:
        self._enter(data)
        name = self._name(self._graph.link(data, "header"))
        params = tuple(checked(TypeVar, self._read(param)) for param in self._links(data, "type_vars"))
        constructors = []
        for node in self._links(data, "constructors"):
            fields = tuple(checked(Type, self._read(field)) for field in self._links(node, "inputs"))
            constructors.append(Constructor(self._name(node), fields, DataType(name, params)))
            is_new = self._constructors.setdefault((name, self._name(node)), constructors[-1]) is constructors[-1]
            if not is_new or not all(field.variables <= set(params) for field in fields):
                raise CompileError(
                    f"the constructor `{self._name(node)}` is repeated, or lacks full types", self._span(node)
                )
        return TypeDefinition(name, params, tuple(constructors))

    # The table

    def _kind(self, node: int) -> str:
        return self._graph.kind(node).removeprefix("relay.")  # versions differ in which kinds have the prefix

    def _span(self, node: int) -> Span:
        start = self._offsets[node]
        return Span(self._source, start, start + len('"type_key"'))

    def _links(self, node: int, field: str) -> list[int]:
        return self._graph.items(self._graph.link(node, field))

    def _name(self, node: int) -> str:
        """Up to TVM 0.6 a name is the field itself, and that of a type variable is in a variable of its own."""
        graph = self._graph
        node, field = (graph.link(node, "var"), "name") if graph.has(node, "var") else (node, "name_hint")
        text = graph.text(node, field)
        is_node = text.isdigit() and int(text) < len(graph.nodes) and graph.kind(int(text)) == "runtime.String"
        return graph.string(int(text)) if is_node else text

    def _maker(self, node: int) -> Callable[..., Any]:
        if self._kind(node) not in _MAKERS:
            raise CompileError(f"a {self._graph.kind(node)} is not part of Relay", self._span(node))
        return _MAKERS[self._kind(node)]

    def _read(self, root: int) -> Any:
        """Make a node after its parts. A chain of nodes is as long as the program, so this keeps its own stack."""
        waiting, started = [root], set()
        while waiting:
            node = waiting.pop()
            if node in self._made:
                continue
            self._enter(node)
            fields = _fields_of(make := self._maker(node))
            parts = [
                self._links(node, f) if get_args(kind) else self._graph.link(node, f) for f, kind in fields.items()
            ]
            flat = [each for part in parts for each in (part if isinstance(part, list) else [part])]
            if missing := [each for each in flat if each and each not in self._made]:
                if node in started:
                    raise ValueError("a node contains itself")
                started.add(node)
                waiting += [node, *missing]
                continue
            self._made[node] = make(self, node, *map(partial(self._part, node), parts, fields.values()))
        return self._made[root]

    def _part(self, user: int, part: int | list[int], kind: Any) -> Any:
        """Only a type may be left out."""
        if isinstance(part, list):
            return [self._part(user, each, *get_args(kind)) for each in part]
        made = self._made[part] if part else Hole()
        if kind in (Expr, Block):
            return self._value(user, made) if kind is Expr else as_block(self._value(user, made))
        return checked(kind, made)

    def _value(self, user: int, term: Any) -> Expr:
        return as_value(checked(Expr | Constructor | type, term), self._span(user))

    # Expressions. Each kind of node has a `_make_` method, whose parameters declare the fields that are read first.

    def _make_var(self, node: int, type_annotation: Type) -> Expr:
        return expr.Var(self._name(self._graph.link(node, "vid")), type_annotation, span=self._span(node))

    def _make_global_var(self, node: int) -> Expr:
        if (name := self._name(node)) not in self._function_names and self._prelude.has_function(name):
            self._prelude.want(name)
        return expr.Global(name, span=self._span(node))

    def _make_constant(self, node: int) -> Expr:
        return expr.constant(self._graph.tensor(node), self._span(node))

    def _make_op(self, node: int) -> type[Operator]:
        if (name := self._graph.string(node)) not in RELAY_OPERATORS:
            known, nodes = set(RELAY_OPERATORS.with_borrowed()), range(len(self._graph.nodes))
            uses = [(self._graph.string(each), self._span(each)) for each in nodes if self._kind(each) == "Op"]
            raise refusal_of_missing([use for use in uses if use[0] not in known], known)
        return RELAY_OPERATORS[name]

    def _make_constructor(self, node: int) -> Constructor:
        key = self._data_type_name(self._graph.link(node, "belong_to")), self._name(node)
        if key[0] in self._borrowed_types:
            return {each.name: each for each in self._prelude.definition(key[0]).constructors}[key[1]]
        return self._constructors[key]

    def _make_call(self, node: int, op: object, args: list[Expr]) -> Expr:
        span, values, graph = self._span(node), pvector(args), self._graph
        if isinstance(op, Constructor):
            return expr.Construct(op, values, span=span)
        if not isinstance(op, type):
            return expr.Call(checked(Expr, op), values, span=span)
        attributes = graph.attributes(graph.link(node, "attrs"), op)
        return expr.Apply(operator_with(op, attributes, graph.version, span), values, span=span)

    def _make_let(self, node: int, var: expr.Var, value: Expr, body: Expr) -> Expr:
        return Block(pvector([expr.Binding(var, value, span=self._span(node))]), body, span=self._span(node))

    def _make_if(self, node: int, cond: Expr, true_branch: Block, false_branch: Block) -> Expr:
        return expr.If(cond, true_branch, false_branch, span=self._span(node))

    def _make_tuple(self, node: int, fields: list[Expr]) -> Expr:
        return expr.Tuple(pvector(fields), span=self._span(node))

    def _make_tuple_get_item(self, node: int, tuple_value: Expr) -> Expr:
        if (index := int(self._graph.text(node, "index"))) < 0:
            raise ValueError("a field's number is negative")
        return expr.Projection(tuple_value, index, span=self._span(node))

    def _make_ref_create(self, node: int, value: Expr) -> Expr:
        return expr.RefNew(value, span=self._span(node))

    def _make_ref_read(self, node: int, ref: Expr) -> Expr:
        return expr.RefRead(ref, span=self._span(node))

    def _make_ref_write(self, node: int, ref: Expr, value: Expr) -> Expr:
        return expr.RefWrite(ref, value, span=self._span(node))

    def _make_function(
        self, node: int, params: list[expr.Var], body: Block, ret_type: Type, type_params: list[TypeVar]
    ) -> Expr:
        graph = self._graph
        entries = graph.entries(graph.link(graph.link(node, "attrs"), "__dict__")) if graph.has(node, "attrs") else []
        attrs = pmap({name: graph.value(value) for name, value in entries if name not in PLACEMENT_ATTRIBUTES})
        return Function(pvector(params), body, ret_type, tuple(type_params), attrs, span=self._span(node))

    # Matches

    def _make_match(self, node: int, data: Expr, clauses: list[expr.Clause]) -> Expr:
        return expr.Match(data, pvector(clauses), self._graph.has(node, "complete"), span=self._span(node))

    def _make_clause(self, node: int, lhs: Pattern, rhs: Block) -> expr.Clause:
        return expr.Clause(lhs, rhs, span=self._span(node))

    def _make_pattern_wildcard(self, node: int) -> Pattern:
        return expr.Wildcard(span=self._span(node))

    def _make_pattern_var(self, node: int, var: expr.Var) -> Pattern:
        return expr.VarPattern(var, span=self._span(node))

    def _make_pattern_tuple(self, node: int, patterns: list[Pattern]) -> Pattern:
        return expr.TuplePattern(pvector(patterns), span=self._span(node))

    def _make_pattern_constructor(self, node: int, constructor: Constructor, patterns: list[Pattern]) -> Pattern:
        return expr.ConstructorPattern(constructor, pvector(patterns), span=self._span(node))

    # Types

    def _make_tensor_type(self, node: int) -> Type:
        shape = tuple(checked(int | None, self._graph.value(size)) for size in self._links(node, "shape"))
        return checked_tensor_type(shape, self._graph.text(node, "dtype"), self._span(node))

    def _make_tuple_type(self, node: int, fields: list[Type]) -> Type:
        return TupleType(tuple(fields))

    def _make_func_type(self, node: int, arg_types: list[Type], ret_type: Type, type_params: list[TypeVar]) -> Type:
        return FuncType(tuple(arg_types), ret_type, tuple(type_params))

    def _make_ref_type(self, node: int, value: Type) -> Type:
        return RefType(value)

    def _data_type_name(self, node: int) -> str:
        if (name := self._name(node)) not in self._arities:
            if (arity := self._prelude.arity_of(name)) is None:
                advice = "save the whole IRModule"
                raise CompileError(f"the type `{name}` is not defined here", self._span(node), advice)
            self._arities[name] = arity
            self._borrowed_types.append(name)
        return name

    def _data_type(self, node: int, header: int, args: list[Type]) -> Type:
        if len(args) != self._arities[name := self._data_type_name(header)]:
            raise CompileError(f"`{name}` is given the wrong number of type arguments", self._span(node))
        return DataType(name, tuple(args))

    def _make_type_call(self, node: int, args: list[Type]) -> Type:
        return self._data_type(node, self._graph.link(node, "func"), args)

    def _make_global_type_var(self, node: int) -> Type:
        return self._data_type(node, node, [])

    def _make_type_var(self, node: int) -> Type:
        return TypeVar(self._name(node))

    def _make_incomplete_type(self, node: int) -> Type:
        return Hole()


_MAKERS = {  # by TVM's names, such as `TupleGetItem`
    name.removeprefix("_make").title().replace("_", ""): method
    for name, method in vars(_Reader).items()
    if name.startswith("_make_")
}


@cache
def _fields_of(make: Callable[..., Any]) -> dict[str, Any]:
    return {name: kind for name, kind in get_type_hints(make).items() if name not in ("node", "return")}
