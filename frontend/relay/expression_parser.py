"""Read Relay expressions and patterns. A graph binding `%0 = e;` names a node, which each use then shares."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyrsistent import pmap, pvector

from ...base.errors import CompileError, Source, Span, counted, nearest
from ...ir.expr import (
    Apply,
    Binding,
    Block,
    Call,
    Clause,
    Constant,
    Construct,
    Constructor,
    ConstructorPattern,
    Expr,
    Function,
    Global,
    If,
    Match,
    Pattern,
    Projection,
    RefNew,
    RefRead,
    RefWrite,
    Tuple,
    TuplePattern,
    Var,
    VarPattern,
    Wildcard,
    as_block,
    constant,
)
from ...ir.types import Hole
from ...ops.registry import RELAY_OPERATORS
from .lexer import Token
from .literals import scalar_array
from .node_graph import NodeGraph
from .nodes import PLACEMENT_ATTRIBUTES, Term, as_value, operator_with
from .value_parser import MetaReference, ValueParser

_INFIX = {  # the operator, and how tightly it binds
    "*": ("multiply", 4),
    "/": ("divide", 4),
    "+": ("add", 3),
    "-": ("subtract", 3),
    "<": ("less", 2),
    "<=": ("less_equal", 2),
    ">": ("greater", 2),
    ">=": ("greater_equal", 2),
    "==": ("equal", 1),
    "!=": ("not_equal", 1),
}
_REFERENCES = {"ref": (RefNew, 1), "ref_read": (RefRead, 1), "ref_write": (RefWrite, 2)}
_LAST_PROJECTION = re.compile(r"(.+)\.(\d{1,9})")
_CLOSERS = ("}", ")", "end")


class ExpressionParser(ValueParser):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.free_variables: list[Var] = []
        self._scope: dict[str, Term] = {}
        self._shadowed: list[tuple[str, Term | None]] = []
        self._graph_nodes: dict[str, Term] = {}  # TVM's printer may use a number outside the braces that bind it
        self._open_graph_bindings = 0
        self._announced: dict[int, Var] = {}  # by the position of the binder
        self._constants: dict[int, Constant] = {}

    def constructor(self, name: Token) -> Constructor | None:
        raise NotImplementedError

    def global_name(self, name: Token) -> str:
        raise NotImplementedError

    def unknown_name(self, name: Token) -> CompileError:
        raise NotImplementedError

    # Scopes

    @contextmanager
    def _scoped(self) -> Iterator[None]:
        outer = len(self._shadowed)
        yield
        while len(self._shadowed) > outer:
            name, hidden = self._shadowed.pop()
            if hidden is None:
                del self._scope[name]
            else:
                self._scope[name] = hidden

    def _declare(self, name: str, term: Term) -> None:
        self._shadowed.append((name, self._scope.get(name)))
        self._scope[name] = term

    def _binder(self) -> Var:
        token = self.accept("_") or self.expect("local", "a variable such as `%x`")
        name = self.name_in(token) if token.kind == "local" else ""
        return Var(name, self.type() if self.accept(":") else Hole(), span=self.span(token))

    def _local(self, token: Token) -> Term:
        """A name may hold dots, so `%a.0` is a variable if one is so called, and else a field of `%a`."""
        name, indices = self.name_in(token), []
        while (term := self._scope.get(name) or self._graph_nodes.get(name)) is None:
            if not (split := _LAST_PROJECTION.fullmatch(name)):
                if later := self._later_let(token):
                    return later
                advice = "division needs spaces around `/`" if "/" in name else nearest(name, self._scope, "%")
                raise self.error(f"`%{name}` is not bound", token, advice)
            name, indices = split[1], [int(split[2]), *indices]
        for index in indices:
            term = Projection(self._as_value(term, token), index, span=self.span(token))
        return term

    # Statements

    def block(self) -> Block:
        self.expect("{")
        body = self.sequence()
        self.expect("}", "`;` or `}`")
        return body

    def sequence(self, is_bare: bool = False) -> Block:
        """Bindings and statements, then a result. A bare one, the value of a `let`, ends at its first statement."""
        bindings: list[Binding] = []
        with self.nested(), self._scoped():
            while True:
                first = self.next
                if first.kind == "let":
                    bindings.append(self._let())
                elif first.kind == "local" and self.peek(1).kind == "=":
                    self._graph_binding()
                elif first.text == "free_var" and self.peek(1).kind == "local":
                    self._free_variable()
                else:
                    value, span = self.expression(), self.span_from(first)
                    if is_bare or not (self.accept(";") or self.accept(";;")):
                        return Block(pvector(bindings), value, span=span)
                    if self.next.kind in _CLOSERS:
                        raise self.error("a block ends with its result, and no `;` after it", self.peek(-1))
                    bindings.append(Binding(Var("", Hole(), span=span), value, span=span))

    def _let(self) -> Binding:
        self.expect("let")
        announced = self._announced.pop(self.position, None)
        written = self._binder()
        var = announced or written
        self.expect("=")
        if self._is_at_lone_function():
            self._declare(var.name, var)
        first = self.next
        value = self._as_value(self._bound_value(), first)
        self._declare(var.name, var)
        return Binding(var, value, span=var.span)

    def _is_at_lone_function(self) -> bool:
        """Whether the value that starts here is a `fn` and nothing more. Only then does a `let` recurse."""
        ahead = (self.tokens[position].kind for position in range(self.position, len(self.tokens)))
        if next(kind for kind in ahead if kind != "(") != "fn":
            return False
        depth = 0
        for kind in ahead:
            depth += (kind == "{") - (kind == "}")
            if kind == "}" and depth == 0:
                break
        return next((kind for kind in ahead if kind != ")"), None) == ";"

    def _later_let(self, token: Token) -> Var | None:
        """A graph node may name a variable that is bound after its line, though before its uses."""
        for position in range(self.position, len(self.tokens) if self._open_graph_bindings else 0):
            if self.tokens[position].kind == "def":
                break
            if self.tokens[position].text == token.text and self.tokens[position - 1].kind == "let":
                resume, self.position = self.position, position
                var, self.position = self._binder(), resume
                return self._announced.setdefault(position, var)
        return None

    def _free_variable(self) -> None:
        """TVM declares one where it first appears, when it prints an expression outside any module."""
        self.take()
        self.free_variables.append(var := self._binder())
        self.accept(";")
        self._graph_nodes[var.name] = var

    def _graph_binding(self) -> None:
        token = self.take()
        if not token.text[1:].isdigit():
            raise self.error("only a number names a graph node", token, f"write `let {token.text} = ...`")
        self.expect("=")
        self._open_graph_bindings += 1
        self._graph_nodes[token.text[1:]] = term = self._bound_value()
        self._open_graph_bindings -= 1
        self._declare(token.text[1:], term)

    def _bound_value(self) -> Term:
        is_binding = self.next.kind == "let" or (self.next.kind == "local" and self.peek(1).kind == "=")
        value = self.sequence(is_bare=True) if is_binding else self._term()
        if not self.accept(";"):
            raise self.error("expected `;` after this binding", self.peek(-1))
        return value

    # Expressions

    def expression(self) -> Expr:
        first = self.next
        return self._as_value(self._term(), first)

    def _as_value(self, term: Term, token: Token) -> Expr:
        return term if isinstance(term, Expr) else as_value(term, self.span(token))

    def _term(self, tightness: int = 1) -> Term:
        first = self.next
        left = self._postfix()
        while self.next.kind in _INFIX and _INFIX[self.next.kind][1] >= tightness:
            symbol, start = self.take(), self.next
            name, level = _INFIX[symbol.kind]
            operands = [self._as_value(left, first), self._as_value(self._term(level + 1), start)]
            left = Apply(RELAY_OPERATORS[name](), pvector(operands), span=self.span(symbol))
        if tightness == 1 and self.accept(":="):
            with self.nested():
                return RefWrite(self._as_value(left, first), self.expression(), span=self.span_from(first))
        return left

    def _postfix(self) -> Term:
        first = self.next
        term = self._primary()
        while True:
            if self.accept("("):
                term = self._call(term, first)
            elif self.accept("."):
                term = Projection(
                    self._as_value(term, first), self.whole_number("a field's number"), span=self.span(first)
                )
            elif self.accept("^"):
                term = RefRead(self._as_value(term, first), span=self.span_from(first))
            else:
                return term

    def _primary(self) -> Term:
        token = self.next
        if token.kind == "number" or (token.kind == "-" and self.peek(1).kind == "number"):
            return constant(scalar_array(*self.number(is_negative=bool(self.accept("-")))), self.span_from(token))
        if token.kind == "meta":
            return self._constant(self.meta_reference())
        if token.kind == "{":
            return self.block()
        if token.kind not in _PRIMARY:
            raise self.unexpected("an expression")
        return _PRIMARY[token.kind](self, self.take())

    def _negation(self, minus: Token) -> Expr:
        with self.nested():
            operand = self._as_value(self._postfix(), minus)
        return Apply(RELAY_OPERATORS["negative"](), pvector([operand]), span=self.span(minus))

    def _truth_value(self, token: Token) -> Expr:
        return constant(token.kind == "True", self.span(token))

    def _global(self, token: Token) -> Expr:
        return Global(self.global_name(token), span=self.span(token))

    def _named(self, token: Token) -> Term:
        if term := self.constructor(token) or RELAY_OPERATORS.get(token.text.removeprefix("relay.")):
            return term
        raise self.unknown_name(token)

    def _constant(self, reference: MetaReference) -> Expr:
        if reference.key != "relay.Constant":
            raise CompileError(f"a {reference.key} of the metadata cannot be used as a value", reference.span)
        if reference.number not in self._constants:
            self._constants[reference.number] = constant(
                self.from_metadata(reference, NodeGraph.tensor), reference.span
            )
        return self._constants[reference.number]

    def _parenthesised(self, opening: Token) -> Expr:
        fields = self.listed(self._flattened_sequence, ")")
        is_grouping = len(fields) == 1 and self.peek(-2).kind != ","
        return fields[0] if is_grouping else Tuple(pvector(fields), span=self.span_from(opening))

    def _flattened_sequence(self) -> Expr:
        block = self.sequence()
        return block if block.bindings else block.result

    def _reference(self, keyword: Token) -> Expr:
        node, count = _REFERENCES[keyword.kind]
        self.expect("(")
        args = self.listed(self._flattened_sequence, ")")
        if len(args) != count:
            raise self.error(f"`{keyword.text}` takes {counted(count, 'argument')}, but is given {len(args)}", keyword)
        return node(*args, span=self.span_from(keyword))

    def _if(self, keyword: Token) -> Expr:
        condition = self._parenthesised(self.expect("("))
        span, then = self.span_from(keyword), self.block()
        self.expect("else")
        with self.nested():
            otherwise = as_block(self._if(self.take())) if self.next.kind == "if" else self.block()
        return If(condition, then, otherwise, span=span)

    def function(self, keyword: Token) -> Function:
        attrs: dict[str, Any] = {}

        def param() -> Var | None:
            if self.next.kind != "name" or self.peek(1).kind != "=":
                return self._binder()
            name, _ = self.take(), self.take()
            if name.text in PLACEMENT_ATTRIBUTES:
                return self.skip_value()
            attrs[name.text] = self.attribute_value()

        with self.type_parameters() as type_params, self._scoped():
            self.expect("(")
            params = [var for var in self.listed(param, ")") if var]
            self._declare_distinct(params)
            result_type = self.type() if self.accept("->") else Hole()
            return Function(
                pvector(params), self.block(), result_type, type_params, pmap(attrs), span=self.span(keyword)
            )

    def _declare_distinct(self, variables: list[Var]) -> None:
        names: set[str] = set()
        for var in variables:
            if var.name and var.name in names:
                raise CompileError(f"`%{var.name}` is bound twice here", var.span)
            names.add(var.name)
            self._declare(var.name, var)

    # Calls

    def _call(self, callee: Term, first: Token) -> Expr:
        attributes: dict[str, Any] = {}
        args = [arg for arg in self.listed(lambda: self._argument(callee, attributes), ")") if arg is not None]
        span = self.span_from(first)
        if isinstance(callee, Constructor):
            return Construct(callee, pvector(args), span=span)
        if isinstance(callee, Expr):
            return Call(callee, pvector(args), span=span)
        return Apply(operator_with(callee, attributes, self.version, span), pvector(args), span=span)

    def _argument(self, callee: Term, attributes: dict[str, Any]) -> Expr | None:
        """Read an operand and give it, or read attributes into `attributes`."""
        is_named = self.next.kind == "name" and self.peek(1).kind == "="
        if not is_named and not (self.next.kind == "meta" and self.peek(2).text.endswith("Attrs")):
            return self._flattened_sequence()
        if not isinstance(callee, type):
            raise self.error("only an operator takes attributes", self.next)
        if not is_named:
            return attributes.update(self.from_metadata(self.meta_reference(), lambda g, n: g.attributes(n, callee)))
        name, _ = self.take(), self.take()
        if name.text in attributes:
            raise self.error(f"the attribute `{name.text}` is given twice", name)
        if name.text in callee.ignored_attributes:
            return self.skip_value()
        attributes[name.text] = self.attribute_value()

    # Matches

    def _match(self, keyword: Token) -> Expr:
        value = self.expression()
        span = self.span_from(keyword)
        self.expect("{")
        clauses = []
        while not self.accept("}"):
            clauses.append(self._clause())
            if not self.accept(",") and self.next.kind != "}" and self.peek(-1).kind != "}":
                raise self.unexpected("`,` or `}`")
        return Match(value, pvector(clauses), complete=keyword.kind == "match", span=span)

    def _clause(self) -> Clause:
        with self._scoped():
            bound: list[Var] = []
            pattern = self._pattern(bound)
            self._declare_distinct(bound)
            self.expect("=>")
            return Clause(pattern, self.block() if self.next.kind == "{" else self.sequence(), span=pattern.span)

    def _pattern(self, bound: list[Var]) -> Pattern:
        first = self.next
        span: Span = self.span(first)
        if self.accept("_"):
            return Wildcard(span=span)
        if first.kind == "local":
            bound.append(self._binder())
            return VarPattern(bound[-1], span=span)
        if self.accept("("):
            return TuplePattern(pvector(self.listed(lambda: self._pattern(bound), ")")), span=span)
        constructor = self.constructor(self.accept("string") or self.expect("name", "a pattern"))
        if constructor is None:
            raise self.unknown_name(first)
        fields = self.listed(lambda: self._pattern(bound), ")") if self.accept("(") else []
        return ConstructorPattern(constructor, pvector(fields), span=span)


_PRIMARY = {
    "local": ExpressionParser._local,
    "global": ExpressionParser._global,
    "name": ExpressionParser._named,
    "string": ExpressionParser._named,
    "(": ExpressionParser._parenthesised,
    "-": ExpressionParser._negation,
    "if": ExpressionParser._if,
    "fn": ExpressionParser.function,
    **dict.fromkeys(("True", "False"), ExpressionParser._truth_value),
    **dict.fromkeys(("match", "match?"), ExpressionParser._match),
    **dict.fromkeys(_REFERENCES, ExpressionParser._reference),
}
