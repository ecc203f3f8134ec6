"""Spell out what Relax leaves implicit, so that the later passes and the executors see what they see of Relay.

A symbol becomes an int64 scalar, and a `?` in types. Each check that a type calls for becomes a cast or an operator.
Operands become atoms, and dataflow blocks end. A function that is used as a value takes and gives `R.Any`, and checks
what it is given, so a cast to a function type has only to count parameters. All executors run this pass.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pyrsistent import pvector

from ...base.errors import Span
from ...ir import expr
from ...ir.expr import Block, Expr, Function, Global, Var
from ...ir.module import Module
from ...ir.relations import Fit, fit, outline, within
from ...ir.symbolic import Symbol
from ...ir.traversal import map_children
from ...ir.types import ANY, BOOL, UNIT, FuncType, PrimType, RefType, ShapeType, TupleType, Type, held_types
from ...ops.pointwise.conversion import Copy
from ...ops.shapes.shape_values import Truth
from ..machinery.aliases import Aliases
from ..machinery.forms import CHECKED, Form, compiler_pass
from ..type_rules.broadcast_sizes import Formulas
from ..type_rules.derive_types import derived_type
from ..type_rules.kernel_calls import needs_copy, overwritten_kinds, result_types
from .size_code import Check, SizeCode, erased

_OF_ANY_FORM = (expr.Call, expr.Construct, *expr.BRANCHING)  # their code is the same under a looser type
_LIST_CALLS: dict[str, Any] = {
    expr.LIST_NEW: (expr.RefNew, 1),
    expr.LIST_GET: (expr.RefRead, 2),
    expr.LIST_SET: (expr.RefWrite, 3),
}


@compiler_pass(needs=CHECKED, leaves=[Form.EXPLICIT])
def lower_relax(module: Module) -> Module:
    if not module.is_relax:
        return module
    module = replace(module, overwritten=overwritten_kinds(module))
    aliases = Aliases(module)
    return module.map_functions(lambda function: _Lowering(module, aliases).function(function, SizeCode(module)))


class _Lowering:
    def __init__(self, module: Module, aliases: Aliases) -> None:
        self._module, self._aliases = module, aliases
        self._atoms: dict[Expr, Var] = {}
        self._local_functions: set[Expr] = set()
        self._applications: dict[Expr, expr.Apply] = {}
        self._formulas = Formulas()

    def function(self, function: Function, outer: SizeCode) -> Function:
        out = outer.nested(function.span)
        params = [self._variable(param, erased(param.type)) for param in function.params]
        checks = [
            Check(new, new.type, old.type, f"parameter `{old.name}`", old.span)
            for new, old in zip(params, function.params, strict=True)
        ]
        out.checked_together(checks)
        with self._formulas.scope():
            body = self._block(function.body, out, function.result_type)
        return replace(function, params=pvector(params), body=body, result_type=erased(function.result_type))

    def _variable(self, var: Var, type: Type) -> Var:
        self._atoms[var] = Var(var.name, type, span=var.span)
        return self._atoms[var]

    def _block(self, block: Block, out: SizeCode, wanted: Type = ANY, returned_at: Span | None = None) -> Block:
        """Where an `if` gives the result, each branch checks its own, so that a call in another stays a tail call."""
        last, returned_at = expr.tail_binding(block), returned_at or block.span
        for binding in block.bindings:
            value, out.span = binding.value, binding.value.span or binding.span
            if binding is last and isinstance(value, expr.BRANCHING) and self._only_result_is_checked(binding, wanted):
                return out.finish(
                    out.emit(self._branching(value, out, wanted, returned_at), erased(wanted)), block.span
                )
            self._binding(binding.var, value, out)
        out.span = returned_at
        return out.finish(self._as(block.result, wanted, "the result", out), block.span)

    def _only_result_is_checked(self, binding: expr.Binding, wanted: Type) -> bool:
        type = binding.var.type
        return fit(type, wanted) != Fit.ALWAYS and fit(derived_type(binding.value, self._module), type) == Fit.ALWAYS

    def _branching(
        self, value: expr.If | expr.Match, out: SizeCode, wanted: Type = ANY, returned_at: Span | None = None
    ) -> Expr:
        def lowered(node: Any) -> Any:
            if isinstance(node, Block):
                with self._formulas.scope():
                    return self._block(node, out.nested(span), wanted, returned_at)
            return map_children(node, lowered, lambda var: self._variable(var, erased(var.type)))

        span = out.span
        if isinstance(value, expr.If):
            return expr.If(self._truth(value.condition, out), lowered(value.then), lowered(value.otherwise), span=span)
        return replace(
            value, value=self._operand(value.value, out), clauses=pvector([lowered(c) for c in value.clauses])
        )

    def _binding(self, var: Var, value: Expr, out: SizeCode) -> None:
        if isinstance(value, Function):
            self._local_functions.add(var)
            type = value.type.with_parts([erased(part) for part in value.type.parts])
            out.bind(self._variable(var, type), self.function(value, out))
            return
        if isinstance(value, expr.Apply):
            self._applications[var] = value
        lowered, known = self._value(var, value, out)
        known = within(known, out.symbols)
        # The code of an operator or a record depends on its form, so a looser variable renames an exact one.
        is_looser = (
            known is not var.type and outline(known) is not outline(var.type) and not isinstance(lowered, _OF_ANY_FORM)
        )
        if is_looser or fit(known, var.type) != Fit.ALWAYS:
            subject = f"`{var.name}`" if var.name else "the result"
            atom = lowered if isinstance(lowered, expr.ATOMS) else out.emit(lowered, erased(known))
            lowered = out.checked(atom, known, var.type, subject)
        out.bind(self._variable(var, erased(var.type)), lowered)

    def _as(self, operand: Expr, wanted: Type, subject: str, out: SizeCode) -> Expr:
        return out.checked(self._operand(operand, out), self._module.type_of(operand), wanted, subject)

    def _operand(self, operand: Any, out: SizeCode) -> Expr:
        if isinstance(operand, Global) or operand in self._local_functions:
            return out.emit(self._closure(operand, [], out))
        if isinstance(operand, expr.ATOMS):
            return self._atoms.get(operand, operand)
        return out.emit(self._literal(operand, out), erased(self._module.type_of(operand)))

    def _literal(self, literal: Expr, out: SizeCode) -> Expr:
        if isinstance(literal, expr.ShapeExpr | expr.PrimValue) and literal.type.symbols:
            return out.computed(literal.type)
        return map_children(literal, lambda field: self._operand(field, out))

    def _scalar(self, operand: Expr, out: SizeCode) -> Expr:
        """An operand, with a tensor in place of a primitive value."""
        if isinstance(operand, expr.PrimValue):
            return out.scalar(operand)
        if isinstance(operand, expr.ShapeExpr) and not operand.type.symbols:  # as a reshape's -1 must stay in sight
            return operand
        atom = self._operand(operand, out)
        return out.field(atom, 0) if isinstance(self._module.type_of(operand), PrimType) else atom

    def _value(self, var: Var, value: Expr, out: SizeCode) -> tuple[Expr, Type]:
        """The lowered value, and what is then known of it."""
        type = derived_type(value, self._module)
        match value:
            case expr.Apply(operator, args):
                return expr.Apply(operator, pvector([self._scalar(arg, out) for arg in args]), span=value.span), type
            case expr.If() | expr.Match():
                return self._branching(value, out), type
            case expr.MatchCast(operand, wanted):
                return self._cast(operand, wanted, out), type
            case expr.Call(callee, args) if isinstance(callee, Global) or callee in self._local_functions:
                return self._call(callee, self._typed(args, out), out), type
            case expr.Call(callee, args):
                return self._invoke(callee, args, getattr(self._module.type_of(callee), "is_pure", True), type, out)
            case expr.InvokeClosure(closure, args, _, is_pure):
                return self._invoke(closure, args, is_pure, type, out)
            case expr.MakeClosure(function, captured):
                return out.emit(self._closure(function, self._typed(captured, out), out)), type
            case expr.CallKernel():
                return self._kernel_call(value, out), type if value.kernel in self._module.kernels else outline(type)
            case expr.CallHost() if reference := self._as_reference(value, out):
                return reference, derived_type(reference, self._module)
            case expr.CallHost():
                return self._host_call(value, out), erased(type)
            case expr.Projection(whole, index):
                return self._projection(var, whole, index, out), type
        return self._operand(value, out) if isinstance(value, expr.ATOMS) else self._literal(value, out), type

    def _cast(self, operand: Expr, wanted: Any, out: SizeCode) -> Expr:
        known, name = self._module.type_of(operand), getattr(operand, "name", "")
        if isinstance(operand, expr.ShapeExpr):
            for formula, size in zip(known.sizes, wanted.sizes, strict=False):
                if isinstance(size, Symbol) and size not in out.symbols and formula is not None:
                    self._formulas.define(size, formula)
        if apply := self._applications.get(operand):
            known = self._formulas.proved(apply.operator, [*map(self._module.type_of, apply.args)], known, wanted)
        return out.checked(self._operand(operand, out), known, wanted, f"`{name}`" if name else "the value cast")

    def _projection(self, var: Var, whole: Expr, index: int, out: SizeCode) -> Expr:
        """A size is copied out of its shape: an in-place write to it would make the shape's type false."""
        record = self._operand(whole, out)
        if isinstance(self._module.type_of(whole), TupleType) or not self._aliases.may_be_overwritten(var):
            return expr.Projection(record, index, span=out.span)
        return expr.Apply(Copy(), pvector([out.field(record, index)]), span=out.span)

    def _typed(self, operands: Sequence[Expr], out: SizeCode) -> list[tuple[Expr, Type]]:
        return [(self._operand(operand, out), self._module.type_of(operand)) for operand in operands]

    def _truth(self, condition: Expr, out: SizeCode) -> Expr:
        scalar = self._scalar(condition, out)
        return scalar if self._module.type_of(scalar) is BOOL else out.apply(Truth(), [scalar], BOOL)

    def _call(self, callee: Expr, args: Sequence[tuple[Expr, Type]], out: SizeCode) -> expr.Call:
        """The caller vouches for all but the symbolic sizes."""
        params, name = self._module.type_of(callee).parts, getattr(callee, "name", "")
        checked = [
            out.checked(atom, known, erased(params[at]), f"argument {at + 1} of `{name}`")
            for at, (atom, known) in enumerate(args)
        ]
        return expr.Call(self._atoms.get(callee, callee), pvector(checked), span=out.span)

    def _closure(self, callee: Expr, captured: list[tuple[Expr, Type]], outer: SizeCode) -> Function:
        type, span = self._module.type_of(callee), outer.span
        assert isinstance(type, FuncType)
        out, params = outer.nested(span), [Var("", ANY, span=span) for _ in type.params[len(captured) :]]
        result = out.emit(self._call(callee, [(param, ANY) for param in params] + captured, out), erased(type.result))
        return Function(pvector(params), out.finish(result, span), ANY, is_pure=type.is_pure, span=span)

    def _invoke(
        self, closure: Expr, args: Sequence[Expr], is_pure: bool, type: Type, out: SizeCode
    ) -> tuple[Expr, Type]:
        callee = self._as(closure, FuncType((ANY,) * len(args), ANY, is_pure=is_pure), "the callee", out)
        call = expr.Call(callee, pvector([self._operand(arg, out) for arg in args]), span=out.span)
        if (type := within(type, out.symbols)) is ANY:
            return call, type
        return out.checked(out.emit(call, ANY), ANY, type, "the result"), type

    def _as_reference(self, call: expr.CallHost, out: SizeCode) -> Expr | None:
        """An export keeps each of Relay's references in a list of one element."""
        kind, arity = _LIST_CALLS.get(call.function, (None, -1))
        if len(call.args) != arity or (arity > 1 and self._module.type_of(call.args[1]) is not PrimType("int64", 0)):
            return None
        cell = [self._as(call.args[0], RefType(ANY), "the list", out)] if arity > 1 else []
        return kind(*cell, *[self._operand(arg, out) for arg in call.args[2 if cell else 0 :]], span=out.span)

    def _host_call(self, call: expr.CallHost, out: SizeCode) -> Expr:
        """Python is called for an assertion only when that fails."""
        truth = self._truth(call.args[1], out) if call.function == expr.ASSERT else None
        host = out.nested(out.span) if truth else out
        args = [arg if isinstance(arg, expr.Text) else self._operand(arg, host) for arg in call.args]
        lowered = replace(call, args=pvector(args), type=erased(call.type))
        if truth is None:
            return lowered
        holds = out.nested(out.span)
        branches = holds.finish(holds.tuple([]), out.span), host.finish(host.emit(lowered, UNIT), out.span)
        return expr.If(truth, *branches, span=out.span)

    def _kernel_call(self, call: expr.CallKernel, out: SizeCode) -> Expr:
        args, shapes = self._kernel_arguments(call, out), [self._operand(shape, out) for shape in call.shapes]
        if (kernel := self._module.kernels.get(call.kernel)) is None:
            texts = [expr.Text(text) for text in (call.kernel, *call.dtypes)]
            parts = [texts[0], out.tuple([atom for atom, _ in args]), *shapes, *texts[1:]]
            return expr.CallHost(
                expr.FILL, pvector(parts), outline(derived_type(call, self._module)), True, span=out.span
            )
        for index, wanted in zip(call.inplace, result_types(call, self._module), strict=True):
            if index >= 0:
                args[index] = out.checked(*args[index], wanted, f"argument {index}"), wanted
        sizes = [
            each
            for size in call.sizes
            for each in self._fields(size, isinstance(self._module.type_of(size), ShapeType), out)
        ]
        params, atoms = kernel.param_types, []
        for at, (atom, known) in enumerate(args):
            atom = out.for_kernel(atom, known, params[at], f"`{kernel.param_names[at]}` of `{call.kernel}`")
            is_scratch = needs_copy(call, kernel, at)
            atoms.append(out.apply(Copy(), [atom], self._module.type_of(atom)) if is_scratch else atom)
        scalars = [out.for_kernel(*size, params[at - len(sizes)], "a size") for at, size in enumerate(sizes)]
        return replace(call, args=out.tuple(atoms), shapes=pvector(shapes), sizes=pvector(scalars))

    def _kernel_arguments(self, call: expr.CallKernel, out: SizeCode) -> list[tuple[Expr, Type]]:
        if isinstance(call.args, expr.Tuple):
            return self._typed(call.args.fields, out)
        return self._fields(call.args, isinstance(self._module.type_of(call.args), TupleType), out)

    def _fields(self, operand: Expr, is_record: bool, out: SizeCode) -> list[tuple[Expr, Type]]:
        ((atom, type),) = self._typed([operand], out)
        if not is_record:
            return [(atom, type)]
        return [(out.field(atom, index), field) for index, field in enumerate(held_types(type) or ())]
