"""Infer the type of every variable, by unification.

Declared type parameters are rigid, and instantiated at each use. A global function is generalised over what its
body leaves open, unless an operator waits to learn it from a caller. A hole that nothing fills becomes `()`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...base.errors import CompileError, Span, counted
from ...ir.expr import (
    ATOMS,
    Apply,
    Binding,
    Block,
    Call,
    CallKernel,
    Construct,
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
)
from ...ir.loop_builder import OperatorError, building
from ...ir.module import Module
from ...ir.traversal import map_children
from ...ir.types import (
    BOOL,
    UNIT,
    FuncType,
    Hole,
    RefType,
    TensorType,
    TupleType,
    Type,
    TypeTooLargeError,
    TypeVar,
    in_order_of_appearance,
    substitute,
)
from ...ops.application import operand_of_type, require_arity, type_of_spec
from ...ops.static_types import result_type
from ..machinery.builder import fresh_instance
from ..machinery.call_graph import recursive_groups
from ..type_rules.unification import Constraint, MismatchError, Solver, holes_in


def infer_relay_types(module: Module, ignores_sizes: bool) -> Module:
    """If a later call widens a parameter to `?`, what was derived from its first size is stale: start again."""
    widened: dict[Type, Type] = {}
    while True:
        inference = _Inference(module, Solver(ignores_sizes=ignores_sizes))
        try:
            for hole, type in widened.items():
                inference.solver.unify(hole, type)
            for group in recursive_groups(module):
                inference.infer_group(group)
            inference.refuse_what_still_waits()
            if not (newly := inference.widened_parameters()):
                return module.with_functions({name: inference.annotated(name) for name in sorted(module.functions)})
        except TypeTooLargeError as error:
            raise CompileError(str(error), inference.place) from None
        widened |= newly


class _Inference:
    def __init__(self, module: Module, solver: Solver) -> None:
        self.module, self.solver = module, solver
        self._parameter_holes: list[Type] = []
        self.place: Span | None = None
        self._signatures = {name: function.type for name, function in module.functions.items()}
        self._types: dict[Var, Type] = {}  # where they say more than the variable's own annotation
        self._left_open: list[Type] = []  # signatures that callers are still to complete

    # Global functions

    def infer_group(self, names: Sequence[str]) -> None:
        earlier = set(self.solver.open)
        for name in names:
            self._function(self.module.functions[name])
        self.solver.take_last_resorts()
        signatures = [self.solver.resolve(self._signatures[name]) for name in names]
        if not any(map(holes_in, signatures)):
            return
        if any(constraint not in earlier and not constraint.last_resort for constraint in self.solver.open):
            self._left_open += signatures
        else:
            self._generalise(names, signatures)

    def _generalise(self, names: Sequence[str], signatures: Sequence[Type]) -> None:
        foreign = {hole for type in self._left_open for hole in holes_in(self.solver.resolve(type))}
        holes = [hole for hole in in_order_of_appearance(signatures) if isinstance(hole, Hole) and hole not in foreign]
        params = tuple(TypeVar("T") for _ in holes)
        for hole, param in zip(holes, params, strict=True):
            self.solver.unify(hole, param)
        self.solver.propagate()
        for name in names:
            *types, result = map(self.solver.resolve, self._signatures[name].parts)
            self._signatures[name] = FuncType(tuple(types), result, self._signatures[name].type_params + params)

    def refuse_what_still_waits(self) -> None:
        for constraint in self.solver.open:
            if not constraint.last_resort:
                message = f"the type of {constraint.subject} cannot be inferred"
                raise CompileError(message, constraint.span, help="annotate the parameter that it comes from")

    def widened_parameters(self) -> dict[Type, Type]:
        widened = {hole: self.solver.resolve(hole) for hole in self._parameter_holes if self.solver.was_widened(hole)}
        return {hole: type for hole, type in widened.items() if not type.variables}

    # Expressions

    def _expect(self, expected: Type, actual: Type, subject: str, span: Span | None) -> None:
        try:
            self.solver.unify(expected, actual)
        except MismatchError:
            expected, actual = self.solver.resolve(expected), self.solver.resolve(actual)
            holds_itself = actual in expected.variables or expected in actual.variables
            if holds_itself and (isinstance(expected, Hole) or isinstance(actual, Hole)):
                raise CompileError(f"{subject} would need a type that contains itself", span) from None
            raise CompileError(f"{subject} must be {expected}, but it is {actual}", span) from None

    def _declared(self, atom: Expr) -> Type:
        if isinstance(atom, Global):
            return self._signatures[atom.name]
        return self._types.get(atom, atom.type) if isinstance(atom, Var) else self.module.type_of(atom)

    def _use(self, atom: Expr) -> Type:
        type = self._declared(atom)
        head = self.solver.head(type)
        return self._instantiate(head) if isinstance(head, FuncType) and head.type_params else type

    def _check(self, atom: Expr, expected: Type, subject: str, span: Span | None) -> None:
        head = self.solver.head(expected)
        wants_generic = isinstance(head, FuncType) and head.type_params
        self._expect(expected, self._declared(atom) if wants_generic else self._use(atom), subject, span)

    def _instantiate(self, generic: FuncType) -> Type:
        """A hole in the signature may yet come to name a type parameter, so each use gets a hole of its own."""
        solver, span = self.solver, self.place
        arguments = {param: Hole() for param in generic.type_params}
        plain = FuncType(generic.params, generic.result)
        stand_ins = {hole: Hole() for hole in holes_in(solver.resolve(plain))}
        instance = substitute(solver.resolve(plain), arguments | stand_ins)

        def agree() -> None:
            self._expect(substitute(solver.resolve(plain), arguments), instance, "this function", span)

        def agree_once_known() -> list[Type]:
            if not (holes := holes_in(solver.resolve(plain))):
                agree()
            return holes

        if stand_ins:
            solver.require(Constraint(agree_once_known, span, "this function", last_resort=agree))
        return instance

    def _function(self, function: Function) -> Type:
        self._parameter_holes += [hole for param in function.params for hole in holes_in(param.type)]
        self._block(function.body, function.result_type, "the result of the function")
        return function.type

    def _block(self, block: Block, expected: Type, subject: str) -> None:
        for binding in block.bindings:
            self.place = binding.span
            self._binding(binding)
            self.solver.propagate()
        self._check(block.result, expected, subject, block.span)
        self.solver.propagate()

    def _binding(self, binding: Binding) -> None:
        var, value = binding.var, binding.value
        subject = f"the value of `%{var.name}`"
        if isinstance(var.type, Hole):
            if isinstance(value, Function):
                self._types[var] = value.type
            self._types[var] = self.solver.resolve(self._value(value))
        elif isinstance(value, ATOMS):
            self._check(value, var.type, subject, binding.span)
        else:
            self._expect(var.type, self._value(value), subject, binding.span)

    def _value(self, value: Expr) -> Type:
        match value:
            case Apply():
                return self._apply(value)
            case Call():
                return self._call(value)
            case Tuple(fields):
                return TupleType(tuple([self._use(field) for field in fields]))
            case Projection():
                return self._projection(value)
            case Construct(constructor, args):
                instance = fresh_instance(constructor)
                self._arguments(args, constructor.fields_at(instance), f"`{constructor.name}`", "field", value.span)
                return instance
            case RefNew(content):
                return RefType(self._use(content))
            case RefRead(ref):
                return self._content(ref, value.span)
            case RefWrite(ref, content):
                self._check(content, self._content(ref, value.span), "the value written", value.span)
                return UNIT
            case If(condition, then, otherwise):
                self._check(condition, BOOL, "the condition", value.span)
                return self._branches([then, otherwise])
            case Match(matched, clauses):
                type = self._use(matched)
                for clause in clauses:
                    self._pattern(clause.pattern, type)
                return self._branches([clause.body for clause in clauses])
            case Function():
                return self._function(value)
            case CallKernel(shapes=shapes, dtypes=dtypes):  # of a Relax model, where it was checked
                types = [
                    TensorType(self.solver.resolve(self._use(shape)).sizes, dtype)
                    for shape, dtype in zip(shapes, dtypes, strict=True)
                ]
                return types[0] if len(types) == 1 else TupleType(tuple(types))
        return self._declared(value)

    def _branches(self, blocks: Sequence[Block]) -> Type:
        result = Hole()
        for block in blocks:
            self._block(block, result, "like the branch before it, this one")
        return result

    def _content(self, ref: Expr, span: Span | None) -> Type:
        type = RefType(Hole())
        self._check(ref, type, "the reference", span)
        return type.content

    def _call(self, call: Call) -> Type:
        callee = call.callee
        sigil, name = "@" if isinstance(callee, Global) else "%", getattr(callee, "name", "")
        subject = f"`{sigil}{name}`" if name else "the callee"
        type = self.solver.head(self._use(callee))
        if not isinstance(type, FuncType):
            found, type = type, FuncType(tuple(Hole() for _ in call.args), Hole())
            self._expect(type, found, f"to be called, {subject}", call.span)
        self._arguments(call.args, type.params, subject, "argument", call.span)
        return type.result

    def _arguments(self, args: Sequence[Expr], types: Sequence[Type], owner: str, noun: str, span: Span | None) -> None:
        if len(args) != len(types):
            raise CompileError(f"{owner} takes {counted(len(types), noun)}, but is given {len(args)}", span)
        for number, (arg, type) in enumerate(zip(args, types, strict=True), 1):
            self._check(arg, type, f"{noun} {number} of {owner}", span)

    def _projection(self, projection: Projection) -> Type:
        whole, result, index = self._use(projection.value), Hole(), projection.index

        def attempt() -> list[Type]:
            type = self.solver.head(whole)
            if isinstance(type, Hole):
                return [type]
            if not isinstance(type, TupleType) or index >= len(type.fields):
                raise CompileError(f"{self.solver.resolve(type)} has no field {index}", projection.span)
            self._expect(result, type.fields[index], "this field", projection.span)
            return []

        self.solver.require(Constraint(attempt, projection.span, "this tuple"))
        return result

    def _apply(self, apply: Apply) -> Type:
        operator, operands, result = apply.operator, [self._use(arg) for arg in apply.args], Hole()

        def attempt() -> list[Type]:
            try:
                require_arity(operator, len(operands))
                self._deduce_operands(apply, operands)
                types = [self.solver.resolve(type) for type in operands]
                if holes := [hole for type in types for hole in holes_in(type)]:
                    return holes
                type = result_type(operator, types, apply.args)
            except OperatorError as fault:
                raise CompileError(f"{operator.name}: {fault}", apply.span).of_kind(fault.kind) from None
            self._expect(result, type, f"the result of {operator.name}", apply.span)
            return []

        self.solver.require(Constraint(attempt, apply.span, f"an operand of {operator.name}"))
        return result

    def _deduce_operands(self, apply: Apply, operands: Sequence[Type]) -> None:
        """A weight without a type gets it from the operator that uses it."""
        types = [self.solver.resolve(type) for type in operands]
        if any(isinstance(type, Hole) for type in types):
            with building():
                specs = apply.operator.deduce(*[None if holes_in(t) else operand_of_type(t) for t in types])
            for position, spec in specs.items():
                if isinstance(types[position], Hole):
                    self._expect(types[position], type_of_spec(spec), f"operand {position + 1}", apply.span)

    def _pattern(self, pattern: Pattern, type: Type) -> None:
        if isinstance(pattern, VarPattern):
            return self._expect(pattern.var.type, type, f"`%{pattern.var.name}`", pattern.span)
        if isinstance(pattern, TuplePattern):
            fields: tuple[Type, ...] = tuple(Hole() for _ in pattern.fields)
            whole = TupleType(fields)
        elif isinstance(pattern, ConstructorPattern):
            whole = fresh_instance(pattern.constructor)
            fields = pattern.constructor.fields_at(whole)
            if len(fields) != len(pattern.fields):
                has = f"`{pattern.constructor.name}` has {counted(len(fields), 'field')}"
                raise CompileError(f"{has}, but the pattern gives it {len(pattern.fields)}", pattern.span)
        else:
            return
        self._expect(whole, type, "for this pattern, the matched value", pattern.span)
        for index, inner in enumerate(pattern.fields):
            self._pattern(inner, fields[index])

    # The typed module

    def annotated(self, name: str) -> Function:
        renamed: dict[Var, Var] = {}
        in_scope: set[Type] = set()

        def final(type: Type, span: Span | None) -> Type:
            self.place = span
            type = self.solver.settled(type)
            if escaped := in_order_of_appearance([type]) if not type.variables <= in_scope else None:
                stray = next(variable for variable in escaped if variable not in in_scope)
                raise CompileError(f"the type parameter {stray} escapes its function here", span, help=_ESCAPE_HELP)
            return type

        def bind(var: Var) -> Var:
            renamed[var] = Var(var.name, final(self._declared(var), var.span), span=var.span)
            return renamed[var]

        def visit(node: Any) -> Any:
            if isinstance(node, Var):
                return renamed[node]
            if not isinstance(node, Function):
                return map_children(node, visit, bind)
            added = set(node.type_params) - in_scope
            in_scope.update(added)
            node = replace(map_children(node, visit, bind), result_type=final(node.result_type, node.span))
            in_scope.difference_update(added)
            return node

        return visit(replace(self.module.functions[name], type_params=self._signatures[name].type_params))


_ESCAPE_HELP = "annotate the parameters and the result of the generic function"
