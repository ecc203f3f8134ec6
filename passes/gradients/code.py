"""Write typed bindings of Relay, in a block whose parts may be filled in later."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pyrsistent import pvector

from ...base.contexts import setting
from ...base.errors import Span
from ...ir import expr
from ...ir.expr import Binding, Block, Expr, Var
from ...ir.operator import Operator
from ...ir.types import UNIT, RefType, TupleType, Type
from ...ops.application import operands_of
from ...ops.attributes import instantiate
from ...ops.derivatives import Term, writer
from ...ops.registry import RELAY_OPERATORS
from ...ops.static_types import result_type


def type_of(atom: Any) -> Any:
    return atom.type


def term(atom: Any) -> Term:
    return Term(atom, atom.type)


class Code:
    def __init__(self, span: Span | None) -> None:
        self.span = span
        self._parts: list[Binding | Code] = []

    def gap(self) -> Code:
        self._parts.append(inner := Code(self.span))
        return inner

    def bindings(self) -> Iterator[Binding]:
        for part in self._parts:
            yield from part.bindings() if isinstance(part, Code) else [part]

    def block(self, result: Expr) -> Block:
        return Block(pvector(self.bindings()), result, span=self.span)

    def add(self, binding: Binding) -> Var:
        self._parts.append(binding)
        return binding.var

    def bind(self, value: Expr, type: Type, name: str = "") -> Var:
        return self.add(Binding(Var(name, type, span=self.span), value, span=self.span))

    def emit(self, node: type[Any], *parts: Any, type: Type) -> Var:
        return self.bind(node(*parts, span=self.span), type)

    def tuple(self, fields: Sequence[Expr]) -> Var:
        return self.emit(expr.Tuple, pvector(fields), type=TupleType(tuple(map(type_of, fields))))

    def fields(self, whole: Any) -> list[Var]:
        return [self.emit(expr.Projection, whole, at, type=type) for at, type in enumerate(whole.type.parts)]

    def as_type(self, atom: Expr, type: Type) -> Expr:
        """The two differ only in their `?`s."""
        return atom if type_of(atom) is type else self.bind(atom, type, "t")

    def new_ref(self, content: Expr, type: Type | None = None) -> Var:
        return self.emit(
            expr.RefNew, self.as_type(content, type) if type else content, type=RefType(type or type_of(content))
        )

    def read(self, ref: Any) -> Var:
        return self.emit(expr.RefRead, ref, type=ref.type.content)

    def write(self, ref: Any, content: Expr) -> Var:
        return self.emit(expr.RefWrite, ref, content, type=UNIT)

    def construct(self, constructor: expr.Constructor, args: Sequence[Expr], type: Type | None = None) -> Var:
        return self.emit(expr.Construct, constructor, pvector(args), type=type or constructor.result)

    def invoke(self, name: str, args: Sequence[Expr], type: Type) -> Var:
        return self.emit(expr.Call, expr.Global(name), pvector(args), type=type)

    def nested(self, write: Callable[..., Expr | None], *args: Any) -> Block:
        """`write` is given the new code first. Without a result, it gives `()`."""
        inner = Code(self.span)
        with inner.writing():
            return inner.block(write(inner, *args) or inner.tuple([]))

    def either(
        self, condition: Expr, then: Callable[[Code], Any], otherwise: Callable[[Code], Any], type: Type = UNIT
    ) -> Var:
        return self.emit(expr.If, condition, self.nested(then), self.nested(otherwise), type=type)

    def match(self, value: Any, cases: Sequence[tuple[expr.Constructor, Callable[..., Any]]], type: Type = UNIT) -> Var:
        """Each case is also given its fields."""
        clauses = []
        for constructor, write in cases:
            fields = [Var("", each, span=self.span) for each in constructor.fields_at(value.type)]
            pattern = expr.ConstructorPattern(constructor, pvector(map(expr.VarPattern, fields)), span=self.span)
            clauses.append(expr.Clause(pattern, self.nested(write, *fields), span=self.span))
        return self.emit(expr.Match, value, pvector(clauses), type=type)

    # For terms

    def writing(self) -> Any:
        return setting(writer, self)

    def apply(self, operator: Operator, args: Sequence[Expr]) -> Var:
        return self.emit(
            expr.Apply, operator, pvector(args), type=result_type(operator, list(map(type_of, args)), args)
        )

    def call(self, name: str, operands: Sequence[Any], attributes: dict[str, Any]) -> Any:
        operator, args = instantiate(RELAY_OPERATORS[name], attributes), list[Expr]()
        for declared, operand in zip(operands_of(type(operator)), operands, strict=False):
            atom = operand.atom if isinstance(operand, Term) else self.tuple([each.atom for each in operand])
            is_of_sizes = declared.is_shape and not isinstance(operand, Term)
            args.append(self.apply(RELAY_OPERATORS["relax.vm.make_shape"](), [atom]) if is_of_sizes else atom)
        result = self.apply(operator, args)
        return tuple(map(term, self.fields(result))) if isinstance(result.type, TupleType) else term(result)

    def size_of(self, x: Term, axis: int) -> Term:
        return self.call("relax.vm.size_of", [x], {"axis": axis})
