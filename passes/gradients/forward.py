"""The forward pass: a copy of each function that works on duals, and puts the steps of the backward pass on a tape."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from pyrsistent import pvector

from ...base.errors import CompileError, known_as
from ...ir import expr
from ...ir.expr import Binding, Block, Expr, Function, Global, Var, constant
from ...ir.traversal import map_children
from ...ir.types import RefType, TupleType, Type
from ...ops.derivatives import call, is_flat
from ..machinery.flows import Flows, Leaf
from .code import Code, term, type_of
from .dual_types import DualTypes, is_real
from .steps import Run, Tracked
from .totals import Additions, Tape, Totals

_GIVEN = "CompileError: a function that is differentiated cannot change a list or an object among its arguments"


class Forward:
    """What the copies of all functions share."""

    def __init__(self, additions: Additions) -> None:
        self.additions, self.functions = additions, additions.module.functions
        self.totals, self.tape = Totals(additions), Tape(additions)
        self.types = DualTypes(additions, self.totals)
        self.active: set[Leaf] = set()
        self._names: dict[str, str] = {}
        self._waiting: list[str] = []

    def activate(self, function: Function, params: Sequence[int], results: Sequence[tuple[int, ...]]) -> None:
        """A float is *active* if it varies with these parameters, and the result at one of these paths with it."""
        flows = Flows(self.additions.module, self.types.carries, lambda each: type(each.operator).pullback is is_flat)
        sinks = [leaf for leaf in flows.leaves(function) if any(leaf[1][: len(path)] == path for path in results)]
        sources = [leaf for at in params for leaf in flows.leaves(function.params[at])]
        self.active = flows.after(sources) & flows.before(sinks)

    def name_for(self, name: str) -> str | None:
        """None if the function serves as it is. No derivative passes through one whose type has no floats."""
        if name not in self._names and self.types.of(self.functions[name].type) is not self.functions[name].type:
            self._names[name] = self.additions.function_names.fresh(f"{name}.forward")
            self._waiting.append(name)
        return self._names.get(name)

    def write_functions(self) -> None:
        while self._waiting:
            function = self.functions[name := self._waiting.pop()]
            tape = Var("tape", self.tape.type, span=function.span)
            copy = _Copier(self, tape).function(function)
            copy = replace(copy, params=pvector([tape, *copy.params]), attrs=expr.NOTHING)
            self.additions.module = self.additions.module.with_functions({self._names[name]: copy})


@dataclass(eq=False)
class _Fields:
    """A tuple that has been taken apart. `whole` is the dual that it came from."""

    items: tuple[Any, ...]
    whole: Expr | None = None


class _Copier:
    """Each variable becomes a `Tracked`, `_Fields` of such values, or an atom."""

    def __init__(self, forward: Forward, tape: Var) -> None:
        self._forward, self._tape, self._dual = forward, tape, forward.types.of
        self._values: dict[Expr, Any] = {}
        self._out = Code(None)
        self._run: Run | None = None
        self._ended: list[tuple[Run, Code]] = []

    def function(self, function: Function) -> Function:
        params = [replace(param, type=self._dual(param.type)) for param in function.params]
        body = self._block(function.body, list(zip(function.params, params, strict=True)))
        return replace(function, params=pvector(params), body=body, result_type=self._dual(function.result_type))

    def _block(self, block: Block, bound: Sequence[tuple[Var, Var]] = ()) -> Block:
        outer = self._out, self._run, self._ended
        self._out, self._run, self._ended = Code(block.span), None, []
        for var, dual in bound:
            self._values[var] = self._opened(var, dual)
        for binding in block.bindings:
            self._out.span = binding.value.span or binding.span
            self._values[binding.var] = self._binding(binding.var, binding.value)
        result = self._whole(block.result)
        self._end_run()
        for run, end in self._ended:
            run.finish(end, self._forward.tape, self._tape)
        made, (self._out, self._run, self._ended) = replace(self._out.block(result), span=block.span), outer
        return made

    def _end_run(self) -> None:
        if self._run:
            self._ended.append((self._run, self._out.gap()))
        self._run = None

    # Values

    def _opened(self, var: Var, dual: Any, type: Any = None, path: tuple[int, ...] = ()) -> Any:
        if is_real(type := type or var.type):
            atom, total = self._out.fields(dual)
            return Tracked(atom, (var, path) in self._forward.active, total, whole=dual)
        if not isinstance(type, TupleType):
            return dual
        pairs = enumerate(zip(self._out.fields(dual), type.fields, strict=True))
        return _Fields(tuple([self._opened(var, field, own, (*path, at)) for at, (field, own) in pairs]), dual)

    def _value(self, atom: Expr) -> Any:
        if isinstance(atom, Global):
            return self._as_closure(atom)
        return self._values[atom] if isinstance(atom, Var) else Tracked(atom, False) if is_real(type_of(atom)) else atom

    def _total(self, tensor: Tracked) -> Expr:
        """That of a tensor which is not active is never read."""
        if tensor.run and tensor.is_active:
            return tensor.run.total_of(tensor)
        return tensor.total or self._forward.totals.new(self._out, type_of(tensor.atom))

    def _whole(self, atom: Expr) -> Expr:
        return self._packed(self._value(atom))

    def _packed(self, value: Any) -> Expr:
        if isinstance(value, Tracked):
            return value.whole or self._out.tuple([value.atom, self._total(value)])
        if isinstance(value, _Fields):
            return value.whole or self._out.tuple(list(map(self._packed, value.items)))
        return value

    def _end_run_that_is_read_back(self) -> None:
        """What adds to a total must have a later step than the run that takes it."""
        if self._run and self._run.has_exported:
            self._end_run()

    def _as_closure(self, used: Global) -> Expr:
        if (name := self._forward.name_for(used.name)) is None:
            return used
        type: Any = self._dual(self._forward.functions[used.name].type)
        params = [Var("", each, span=used.span) for each in type.params]
        body = self._out.nested(lambda out: out.invoke(name, [self._tape, *params], type.result))
        return self._out.bind(Function(pvector(params), body, type.result, type.type_params, span=used.span), type, "f")

    # Bindings

    def _binding(self, var: Var, value: Expr) -> Any:
        match value:
            case expr.Apply():
                return self._apply(var, value)
            case expr.Tuple(fields):
                made = _Fields(tuple(map(self._field, fields, var.type.parts)))
                return self._renamed(var, made)
            case expr.Projection(whole, at):
                return self._renamed(var, self._value(whole).items[at])
            case expr.RefNew() | expr.RefRead() | expr.RefWrite():
                return self._reference(var, value)
            case Function():
                self._values[var] = own = replace(var, type=self._dual(var.type))
                self._end_run()
                return self._out.add(Binding(own, self.function(value), span=value.span))
            case Var() | expr.Constant() | Global():
                return self._renamed(var, self._value(value))
            case expr.CallKernel():
                raise CompileError(f"the kernel `{value.kernel}` has no derivative", value.span)
        return self._opened(var, self._out.bind(self._on_duals(value), self._dual(var.type), var.name))

    def _field(self, atom: Expr, type: Type) -> Any:
        """A global gets a variable, since only that has the type at which it is used."""
        value = self._value(atom)
        return self._out.bind(value, self._dual(type), "f") if isinstance(value, Global) else value

    def _renamed(self, var: Var, value: Any) -> Any:
        """If a `?` and a size have changed places, the code after it must see the variable's own type."""
        if self._has_type(value, var.type):
            return value
        dual = self._out.bind(self._packed(value), self._dual(var.type), var.name or "t")
        self._end_run_that_is_read_back()
        return self._opened(var, dual)

    def _has_type(self, value: Any, type: Type) -> bool:
        if isinstance(value, _Fields):
            return all(map(self._has_type, value.items, type.parts))
        if isinstance(value, Tracked):
            return type_of(value.atom) is type
        return not isinstance(value, Global) and type_of(value) is self._dual(type)

    def _on_duals(self, value: Any) -> Expr:
        if isinstance(value, expr.Construct):
            constructor = self._forward.types.constructor(value.constructor)
            return replace(value, constructor=constructor, args=pvector(map(self._whole, value.args)))
        if isinstance(value, expr.Call):
            args, name = (
                list(map(self._whole, value.args)),
                isinstance(value.callee, Global) and self._forward.name_for(value.callee.name),
            )
            callee = (
                replace(value.callee, name=name)
                if name
                else value.callee
                if isinstance(value.callee, Global)
                else self._whole(value.callee)
            )
            self._end_run()
            return replace(value, callee=callee, args=pvector([self._tape] * bool(name) + args))
        subject = self._whole(value.condition if isinstance(value, expr.If) else value.value)
        self._end_run()
        if isinstance(value, expr.If):
            return expr.If(subject, self._block(value.then), self._block(value.otherwise), span=value.span)
        return replace(value, value=subject, clauses=pvector([self._clause(each) for each in value.clauses]))

    def _clause(self, clause: expr.Clause) -> expr.Clause:
        bound: list[tuple[Var, Var]] = []

        def bind(var: Var) -> Var:
            bound.append((var, replace(var, type=self._dual(var.type))))
            return bound[-1][1]

        def visit(pattern: Any) -> Any:
            pattern = map_children(pattern, visit, bind)
            is_constructor = isinstance(pattern, expr.ConstructorPattern)
            return (
                replace(pattern, constructor=self._forward.types.constructor(pattern.constructor))
                if is_constructor
                else pattern
            )

        pattern = visit(clause.pattern)
        return replace(clause, pattern=pattern, body=self._block(clause.body, bound))

    def _apply(self, var: Var, apply: expr.Apply) -> Any:
        def plain(value: Any) -> Any:
            return tuple(map(plain, value.items)) if isinstance(value, _Fields) else value

        def atom(operand: Any) -> Expr:
            return (
                self._out.tuple(list(map(atom, operand)))
                if isinstance(operand, tuple)
                else getattr(operand, "atom", operand)
            )

        def tracked(atom: Var, *path: int) -> Any:
            return Tracked(atom, (var, path) in self._forward.active) if is_real(atom.type) else atom

        self._run = self._run or Run(self._out.gap(), self._forward.totals)
        operands = [plain(self._value(arg)) for arg in apply.args]
        before = self._out.gap()
        made = self._out.add(Binding(replace(var), replace(apply, args=pvector(map(atom, operands))), span=apply.span))
        is_tuple = isinstance(var.type, TupleType)
        result = (
            tuple([tracked(field, at) for at, field in enumerate(self._out.fields(made))])
            if is_tuple
            else tracked(made)
        )
        self._run.record(apply, operands, result, before)
        return _Fields(result) if is_tuple else result

    def _reference(self, var: Var, value: Any) -> Any:
        out, type = self._out, known_as(RefType, var.type if isinstance(value, expr.RefNew) else value.ref.type)
        if not self._forward.types.has_floats(type):
            made = out.bind(map_children(value, self._whole), self._dual(var.type), var.name)
            return self._opened(var, made)
        if isinstance(value, expr.RefNew):
            return out.bind(
                expr.Tuple(pvector(self._new_references(value.value, type)), span=value.span),
                self._dual(type),
                var.name,
            )
        first, second = out.fields(self._value(value.ref))
        if isinstance(value, expr.RefRead):
            self._end_run_that_is_read_back()
            if is_real(type.content):
                return Tracked(out.read(first), (var, ()) in self._forward.active, out.read(second))
            return self._opened(var, out.read(first))
        if is_real(type.content):
            out.write(first, (tensor := self._value(value.value)).atom)
            out.write(second, self._total(tensor))
        else:
            with out.writing():
                call("py.require", call("logical_not", term(second)), [], message=_GIVEN)
            out.write(first, self._whole(value.value))
        return _Fields(())

    def _new_references(self, content: Expr, type: Any) -> list[Expr]:
        if not is_real(type.content):
            return [self._out.new_ref(self._whole(content), self._dual(type.content)), constant(False)]
        return [
            self._out.new_ref((tensor := self._value(content)).atom, type.content),
            self._out.new_ref(self._total(tensor)),
        ]
