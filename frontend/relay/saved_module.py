"""Read a Relay module, function or expression that `tvm.ir.save_json` wrote."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from pyrsistent import pmap, pvector

from ...base.errors import CompileError, Source, Span
from ...ir import expr
from ...ir.expr import Constructor, Expr, Function, as_block
from ...ir.module import Module, TypeDefinition
from ...ir.operator import Operator
from ...ir.types import DataType, FuncType, Hole, RefType, TupleType, Type, TypeVar
from ...ops.registry import RELAY_OPERATORS
from ..missing_operators import refusal_of_missing
from .node_graph import NodeGraph, reporting_damage
from .nodes import PLACEMENT_ATTRIBUTES, as_value, checked_tensor_type, operator_with

# For each kind of node, the fields that are read before it: one node each, or with `*` an array of them.
# A method of the kind's name in snake case then makes it of those.
_PARTS = {
    "Var": "type_annotation",
    "GlobalVar": "",
    "Constant": "",
    "Op": "",
    "Constructor": "",
    "Call": "op *args",
    "Let": "var value body",
    "If": "cond true_branch false_branch",
    "Tuple": "*fields",
    "TupleGetItem": "tuple_value",
    "RefCreate": "value",
    "RefRead": "ref",
    "RefWrite": "ref value",
    "Function": "*params body ret_type *type_params",
    "Match": "data *clauses",
    "Clause": "lhs rhs",
    "PatternWildcard": "",
    "PatternVar": "var",
    "PatternTuple": "*patterns",
    "PatternConstructor": "constructor *patterns",
    "TensorType": "",
    "TupleType": "*fields",
    "FuncType": "*arg_types ret_type *type_params",
    "RefType": "value",
    "TypeCall": "*args",
    "GlobalTypeVar": "",
    "TypeVar": "",
    "IncompleteType": "",
}


def read_saved_module(source: Source) -> Module:
    """The module as it was built: nested, shared and without inferred types."""
    with reporting_damage("this saved module", lambda: Span(source)):
        reader = _Reader(source)
    with reporting_damage("this saved module", reader.place):
        return reader.module()


def _checked(kind: Any, value: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError
    return value


class _Reader:
    def __init__(self, source: Source) -> None:
        self._source, self._graph = source, NodeGraph(source.text)
        self._offsets = [found.start() for found in re.finditer(r'"type_key"\s*:', source.text)]
        self._made: dict[int, Any] = {}
        self._arities: dict[str, int] = {}
        self._constructors: dict[tuple[str, str], Constructor] = {}
        self._current: int | None = None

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
            return Module(
                pmap({"main": main if isinstance(main, Function) else Function(pvector(), as_block(main), Hole())})
            )
        declared = [data for _, data in graph.entries(graph.link(root, "type_definitions"))]
        self._arities = {self._name(graph.link(d, "header")): len(self._links(d, "type_vars")) for d in declared}
        types = {definition.name: definition for definition in map(self._type_definition, declared)}
        entries = graph.entries(graph.link(root, "functions"))
        functions = {self._name(name): _checked(Function, self._read(function)) for name, function in entries}
        return Module(pmap(functions), pmap(types))

    def _type_definition(self, data: int) -> TypeDefinition:
        self._enter(data)
        name = self._name(self._graph.link(data, "header"))
        params = tuple(_checked(TypeVar, self._read(param)) for param in self._links(data, "type_vars"))
        constructors = []
        for node in self._links(data, "constructors"):
            fields = tuple(_checked(Type, self._read(field)) for field in self._links(node, "inputs"))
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

    def _parts(self, node: int) -> list[Any]:
        if self._kind(node) not in _PARTS:
            raise CompileError(f"a {self._graph.kind(node)} is not part of Relay", self._span(node))
        fields = _PARTS[self._kind(node)].split()
        return [self._links(node, f[1:]) if f[0] == "*" else self._graph.link(node, f) for f in fields]

    def _read(self, root: int) -> Any:
        """Make a node after its parts. A chain of nodes is as long as the program, so this keeps its own stack."""
        waiting, started = [root], set()
        while waiting:
            node = waiting.pop()
            if node in self._made:
                continue
            self._enter(node)
            parts = self._parts(node)
            flat = [each for part in parts for each in (part if isinstance(part, list) else [part])]
            if missing := [each for each in flat if each and each not in self._made]:
                if node in started:
                    raise ValueError("a node contains itself")
                started.add(node)
                waiting += [node, *missing]
                continue
            make: Callable[..., Any] = getattr(self, re.sub(r"(?=[A-Z])", "_", self._kind(node)).lower())
            self._made[node] = make(
                node, *[[*map(self._part, p)] if isinstance(p, list) else self._part(p) for p in parts]
            )
        return self._made[root]

    def _part(self, node: int) -> Any:
        """Only a type may be left out."""
        return self._made[node] if node else Hole()

    def _value(self, user: int, term: Any) -> Expr:
        is_term = isinstance(term, Expr | Constructor | type)
        return as_value(term, self._span(user)) if is_term else _checked(Expr, term)

    def _values(self, user: int, terms: list[Any]) -> Any:
        return pvector([self._value(user, term) for term in terms])

    # Expressions

    def _var(self, node: int, type: Type) -> Expr:
        return expr.Var(self._name(self._graph.link(node, "vid")), _checked(Type, type), span=self._span(node))

    def _global_var(self, node: int) -> Expr:
        return expr.Global(self._name(node), span=self._span(node))

    def _constant(self, node: int) -> Expr:
        return expr.constant(self._graph.tensor(node), self._span(node))

    def _op(self, node: int) -> type[Operator]:
        if (name := self._graph.string(node)) not in RELAY_OPERATORS:
            known, nodes = set(RELAY_OPERATORS.with_borrowed()), range(len(self._graph.nodes))
            uses = [(self._graph.string(each), self._span(each)) for each in nodes if self._kind(each) == "Op"]
            raise refusal_of_missing([use for use in uses if use[0] not in known], known)
        return RELAY_OPERATORS[name]

    def _constructor(self, node: int) -> Constructor:
        key = self._data_type_name(self._graph.link(node, "belong_to")), self._name(node)
        return self._constructors[key]

    def _call(self, node: int, callee: Any, args: list[Any]) -> Expr:
        span, values, graph = self._span(node), self._values(node, args), self._graph
        if isinstance(callee, Constructor):
            return expr.Construct(callee, values, span=span)
        if not isinstance(callee, type):
            return expr.Call(_checked(Expr, callee), values, span=span)
        attributes = graph.attributes(graph.link(node, "attrs"), callee)
        return expr.Apply(operator_with(callee, attributes, graph.version, span), values, span=span)

    def _let(self, node: int, var: Any, value: Any, body: Any) -> Expr:
        binding = expr.Binding(_checked(expr.Var, var), self._value(node, value), span=self._span(node))
        return expr.Block(pvector([binding]), self._value(node, body), span=self._span(node))

    def _if(self, node: int, *parts: Any) -> Expr:
        condition, then, otherwise = self._values(node, list(parts))
        return expr.If(condition, as_block(then), as_block(otherwise), span=self._span(node))

    def _tuple(self, node: int, fields: list[Any]) -> Expr:
        return expr.Tuple(self._values(node, fields), span=self._span(node))

    def _tuple_get_item(self, node: int, whole: Any) -> Expr:
        if (index := int(self._graph.text(node, "index"))) < 0:
            raise ValueError("a field's number is negative")
        return expr.Projection(self._value(node, whole), index, span=self._span(node))

    def _ref_create(self, node: int, content: Any) -> Expr:
        return expr.RefNew(self._value(node, content), span=self._span(node))

    def _ref_read(self, node: int, ref: Any) -> Expr:
        return expr.RefRead(self._value(node, ref), span=self._span(node))

    def _ref_write(self, node: int, ref: Any, content: Any) -> Expr:
        return expr.RefWrite(self._value(node, ref), self._value(node, content), span=self._span(node))

    def _function(self, node: int, params: list[Any], body: Any, result: Any, type_params: list[Any]) -> Expr:
        graph = self._graph
        entries = graph.entries(graph.link(graph.link(node, "attrs"), "__dict__")) if graph.has(node, "attrs") else []
        return Function(
            pvector([_checked(expr.Var, param) for param in params]),
            as_block(self._value(node, body)),
            _checked(Type, result),
            tuple(_checked(TypeVar, param) for param in type_params),
            pmap({name: graph.value(value) for name, value in entries if name not in PLACEMENT_ATTRIBUTES}),
            span=self._span(node),
        )

    # Matches

    def _match(self, node: int, value: Any, clauses: list[Any]) -> Expr:
        checked, is_complete = pvector([_checked(expr.Clause, c) for c in clauses]), self._graph.has(node, "complete")
        return expr.Match(self._value(node, value), checked, is_complete, span=self._span(node))

    def _clause(self, node: int, pattern: Any, body: Any) -> expr.Clause:
        return expr.Clause(_checked(expr.Pattern, pattern), as_block(self._value(node, body)), span=self._span(node))

    def _pattern_wildcard(self, node: int) -> expr.Pattern:
        return expr.Wildcard(span=self._span(node))

    def _pattern_var(self, node: int, var: Any) -> expr.Pattern:
        return expr.VarPattern(_checked(expr.Var, var), span=self._span(node))

    def _pattern_tuple(self, node: int, fields: list[Any]) -> expr.Pattern:
        return expr.TuplePattern(pvector([_checked(expr.Pattern, field) for field in fields]), span=self._span(node))

    def _pattern_constructor(self, node: int, constructor: Any, fields: list[Any]) -> expr.Pattern:
        patterns = pvector([_checked(expr.Pattern, field) for field in fields])
        return expr.ConstructorPattern(_checked(Constructor, constructor), patterns, span=self._span(node))

    # Types

    def _tensor_type(self, node: int) -> Type:
        shape = tuple(self._graph.value(size) for size in self._links(node, "shape"))
        return checked_tensor_type(
            tuple(_checked(int | None, size) for size in shape), self._graph.text(node, "dtype"), self._span(node)
        )

    def _tuple_type(self, node: int, fields: list[Any]) -> Type:
        return TupleType(tuple(_checked(Type, field) for field in fields))

    def _func_type(self, node: int, params: list[Any], result: Any, type_params: list[Any]) -> Type:
        generic = tuple(_checked(TypeVar, param) for param in type_params)
        return FuncType(tuple(_checked(Type, param) for param in params), _checked(Type, result), generic)

    def _ref_type(self, node: int, content: Any) -> Type:
        return RefType(_checked(Type, content))

    def _data_type_name(self, node: int) -> str:
        if (name := self._name(node)) not in self._arities:
            raise CompileError(f"the type `{name}` is not defined here", self._span(node), "save the whole IRModule")
        return name

    def _type_call(self, node: int, args: list[Any], header: int | None = None) -> Type:
        name = self._data_type_name(header or self._graph.link(node, "func"))
        if len(args) != self._arities[name]:
            raise CompileError(f"`{name}` is given the wrong number of type arguments", self._span(node))
        return DataType(name, tuple(_checked(Type, arg) for arg in args))

    def _global_type_var(self, node: int) -> Type:
        return self._type_call(node, [], header=node)

    def _type_var(self, node: int) -> Type:
        return TypeVar(self._name(node))

    def _incomplete_type(self, node: int) -> Type:
        return Hole()
