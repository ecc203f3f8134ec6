"""Narrow a Relax module to what stock TVM 0.27 builds. It takes a module whose closures are explicit.

There a function value is `R.Any`, a type gives all the sizes of a tensor or none, an operator needs them all, and the
arguments of a kernel are written out. What TVM cannot build becomes a kernel of ours.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pyrsistent import pvector
from pyrsistent.typing import PVector

from ..base.errors import CompileError, Span, known_as
from ..base.ordering import dependencies_first
from ..ir import expr
from ..ir.dtypes import INDEX
from ..ir.expr import Block, Expr, Function, Global, Var
from ..ir.module import Module
from ..ir.relations import Fit, fit, meet, outline, symbol_values, with_values, within
from ..ir.symbolic import Size, Symbol
from ..ir.traversal import globals_used, map_children
from ..ir.types import ANY, BOOL, UNIT, FuncType, PrimType, ShapeType, TensorType, TupleType, Type, held_types
from ..ir.user_kernel import UserKernel
from ..ops.pointwise.conversion import Copy
from ..ops.registry import RELAX_OPERATORS
from ..ops.shapes.shape_values import TensorToShape
from ..passes.machinery.aliases import Aliases
from ..passes.machinery.builder import BlockBuilder
from ..passes.machinery.module_builder import ModuleBuilder
from ..passes.type_rules.derive_types import derived_type
from ..passes.type_rules.kernel_calls import in_kernel_order, needs_copy, overwritten_kinds
from .buildable import is_buildable, runs_in_tvms_runtime, without_promises
from .guards import Use, guard_for, guarding_call
from .operator_kernels import operator_kernels
from .planning import keeping_storage
from .sizes import (
    cancelled_divisors,
    checking_kernel,
    doubtful_divisors,
    doubtful_sizes,
    formulas,
    with_computable_sizes,
)

Differences = dict[str, set[str]]  # for each way in which TVM differs, the operators that do


def for_stock_tvm(module: Module, unguarded: Differences | None) -> Module:
    """Given `unguarded`, operators stay bare, and what then differs is noted there."""
    members, aliases = ModuleBuilder(module), Aliases(module)
    declared = {name: _declaration(function) for name, function in module.sorted_functions()}
    members.module = module.with_functions(declared)
    uses = {name: globals_used(function) for name, function in module.sorted_functions()}
    for name in dependencies_first(uses, uses):
        narrowing = _Narrowing(module, members, unguarded, aliases)
        members.update(name, narrowing.function(module.functions[name], declared[name]))
    return members.module


def _plain(type: Type) -> Type:
    """Without what TVM 0.27 has no way to write: the signature of a closure, and the value of a number."""
    if isinstance(type, FuncType | PrimType):
        return ANY if isinstance(type, FuncType) else PrimType(type.dtype)
    return with_computable_sizes(type.with_parts([_plain(part) for part in type.parts]))


def _all_or_none(type: Type) -> Type:
    type = type.with_sizes([None] * len(type.sizes)) if None in type.sizes else type
    return type.with_parts([_all_or_none(part) for part in type.parts])


def _with_symbols(type: Type, hint: str) -> Type:
    if isinstance(type, PrimType):
        return type
    sizes = [Symbol(f"{hint or 'size'}_{axis}") if size is None else size for axis, size in enumerate(type.sizes)]
    return type.with_sizes(sizes).with_parts([_with_symbols(part, hint) for part in type.parts])


def _written_out(operand: Expr, type: Type) -> Expr:
    """TVM's operators cannot take a shape that a cast has given its sizes."""
    is_known = isinstance(operand, Var) and isinstance(type, ShapeType) and not type.is_open and None not in type.sizes
    return expr.ShapeExpr(known_as(ShapeType, type)) if is_known else operand


def _declaration(function: Function) -> Function:
    """TVM's machine fails on a call whose result is known to be `()`."""
    params = [
        replace(
            param,
            type=param.type if isinstance(param.type, PrimType) else _with_symbols(_plain(param.type), param.name),
        )
        for param in function.params
    ]
    for at, param in enumerate(params):  # in TVM 0.27 such a parameter is its symbol
        if isinstance(param.type, PrimType) and isinstance(param.type.value, Symbol):
            params[at] = replace(param, name=param.type.value.name)
    result = ANY if function.result_type is UNIT else _all_or_none(_plain(function.result_type))
    return replace(function, params=pvector(params), result_type=result, attrs=function.attrs.discard("Primitive"))


class _Narrowing:
    """Of one function."""

    def __init__(
        self,
        original: Module,
        members: ModuleBuilder,
        unguarded: Differences | None,
        aliases: Aliases,
    ) -> None:
        self._aliases = aliases
        self._original, self._members, self._unguarded = original, members, unguarded
        self._operands: dict[Expr, Expr] = {}  # for each old variable
        self._tuples: dict[Expr, expr.Tuple] = {}  # that new variables are bound to
        self._planned: set[Expr] = set()  # the variables that may hold a tensor whose storage TVM plans
        self._sized_twins: dict[Expr, Var] = {}  # in scope, innermost last
        self._required: list[tuple[str, Size]] = []  # the checks that have been made in scope
        self._out = BlockBuilder(members.module)
        self._branches = 0  # that are open
        self._span: Span | None = None

    def function(self, function: Function, declared: Function) -> Function:
        self._operands.update(zip(function.params, declared.params, strict=True))
        outer, self._out = self._out, self._out.scope(declared.params)
        result = self._block(function.body)
        if self._type(result) is UNIT:
            result = self._cast(result, ANY, "unit")
        elif (wanted := _plain(function.result_type)) is not UNIT and fit(self._type(result), wanted) != Fit.ALWAYS:
            result = self._as(result, wanted)
        done = self._out.finish_function(replace(declared, result_type=ANY), result, outer, function.body.span)
        return replace(done, result_type=_all_or_none(_plain(done.result_type)))

    def _type(self, operand: Expr) -> Any:
        return self._members.module.type_of(operand)

    def _block(self, block: Block) -> Expr:
        for binding in block.bindings:
            var, value, self._span = binding.var, binding.value, binding.value.span or binding.span
            result = self._value(value, var.name)
            if not var.name and isinstance(result, (*expr.ATOMS, expr.Tuple)):
                self._operands[var] = self._as(result, var.type)
            else:
                self._operands[var] = self._as(self._bind(result, var.name), var.type)
        return self._operand(block.result)

    def _bind(self, value: Expr, name: str = "") -> Var:
        out, value = self._out, value if isinstance(value, expr.ATOMS) else replace(value, span=self._span)
        out.module = self._members.module
        out.define_symbols(value)
        type = _all_or_none(_plain(within(derived_type(value, out.module), out.symbols)))
        var = out.bind(Var(name, type, span=self._span), value)
        if isinstance(value, expr.Tuple):
            self._tuples[var] = value
        if isinstance(value, expr.Apply | expr.CallKernel) or self._is_planned(getattr(value, "value", value)):
            self._planned.update([] if isinstance(value, expr.MatchCast) else [var])
        return var

    def _operand(self, old: Any) -> Any:
        if isinstance(old, expr.Constant) and not old.value.size and len(old.value):
            return self._computed(expr.constant(np.zeros((), old.type.dtype)), old.type)  # TVM cannot read it
        if isinstance(old, expr.Constant) and self._aliases.may_be_overwritten(old):
            return self._computed(old, old.type)  # or a kernel's write would last into the next call
        if isinstance(old, expr.ShapeExpr | expr.PrimValue):
            self._require("require_divisor", doubtful_divisors([old.type]))
            return replace(old, type=with_computable_sizes(old.type))
        return self._operands[old] if isinstance(old, Var) else map_children(old, self._operand)

    def _computed(self, constant: Expr, type: Any) -> Var:
        """A new tensor of this type, filled from the constant."""
        args: PVector[Expr] = pvector([constant, expr.ShapeExpr(ShapeType(type.shape))])
        return self._bind(self._own_kernel(expr.Apply(RELAX_OPERATORS["broadcast_to"](), args), type))

    # Sizes

    def _require(self, check: str, sizes: Sequence[Size]) -> None:
        if sizes and self._unguarded is not None:
            self._unguarded.setdefault("may be negative or divide by 0 unnoticed", set()).add("A symbolic size")
        for size in sizes if self._unguarded is None else ():
            if (check, size) not in self._required:
                self._required.append((check, size))
                value = expr.PrimValue(with_computable_sizes(PrimType(INDEX, size)))
                self._bind(self._call(checking_kernel(check), check, [value], [BOOL]), "checked")

    def _require_sizes(self, result: Type, operands: Sequence[Type]) -> None:
        self._require("require_divisor", doubtful_divisors([result]))
        self._require("require_size", doubtful_sizes(result, operands))

    # Casts

    def _is_planned(self, operand: Any) -> bool:
        if isinstance(operand, expr.Tuple):
            return True in [self._is_planned(field) for field in operand.fields]
        return isinstance(operand, Var) and operand in self._planned

    def _cast(self, operand: Expr, type: Type, name: str = "") -> Var:
        """TVM's planner loses sight of a tensor at a cast, and reuses its storage. A call makes it leave that alone.

        That also hides its sizes. Having seen `n * m` cast to `n`, TVM would put the one for the other without end.
        """
        equates_sizes = formulas([self._type(operand)]) and not type.symbols.isdisjoint(self._out.symbols)
        if equates_sizes or self._is_planned(operand):
            operand = self._bind(keeping_storage(operand, self._members))
        elif not isinstance(operand, Var) and self._type(operand).symbols:  # TVM computes no size within a cast
            operand = self._bind(operand)
        return self._bind(expr.MatchCast(operand, type), name)

    def _as(self, operand: Expr, wanted: Type) -> Expr:
        known, wanted = self._type(operand), within(_plain(wanted), self._out.symbols)
        if (fits := fit(known, wanted)) == Fit.ALWAYS:
            return operand
        if fits == Fit.NEVER:  # TVM refuses such a cast, though it may never run
            operand, known = self._cast(operand, ANY), ANY
        name = getattr(operand, "name", "")
        return self._cast(operand, _with_symbols(_plain(meet(wanted, known)), name), name)

    def _sized(self, operand: Any) -> Any:
        """With a symbol for each size that is not known."""
        operand = self._tuples.get(operand, operand)
        if isinstance(operand, expr.Tuple):
            return map_children(operand, self._sized)
        type = self._type(operand)
        if isinstance(type, PrimType) or not type.has_unknown_dim:
            return operand
        if operand not in self._sized_twins:
            self._sized_twins[operand] = self._cast(operand, _with_symbols(type, operand.name), operand.name)
        return self._sized_twins[operand]

    def _fields(self, operand: Any) -> list[Expr]:
        operand = self._tuples.get(operand, operand)
        if isinstance(operand, expr.Tuple):
            return list(operand.fields)
        type = self._type(operand)
        if isinstance(type, ShapeType):
            return [expr.PrimValue(PrimType(INDEX, size)) for size in self._type(self._sized(operand)).sizes]
        return [self._bind(expr.Projection(operand, index)) for index in range(len(type.fields))]

    # Values

    def _value(self, value: Expr, name: str) -> Expr:
        match value:
            case expr.If(condition, then, otherwise):
                span = self._span
                chosen = expr.If(self._operand(condition), self._branch(then), self._branch(otherwise))
                self._span = span
                return chosen
            case expr.Call(Global() as callee, args):
                params = self._original.functions[callee.name].type.params
                typed = [self._as(self._operand(arg), outline(param)) for arg, param in zip(args, params, strict=True)]
                return expr.Call(callee, pvector(typed))
            case expr.InvokeClosure(closure, args, _, is_pure):
                return expr.InvokeClosure(self._operand(closure), pvector(map(self._operand, args)), ANY, is_pure)
            case expr.MatchCast(operand, type):
                return self._written_cast(self._operand(operand), _plain(type), name)
            case expr.Projection(whole, index) if isinstance(written := self._operand(whole), expr.Tuple):
                return written.fields[index]
            case expr.Apply():
                return self._apply(value)
            case expr.CallKernel():
                return self._kernel_call(self._operand(value))
            case expr.CallHost():
                return replace(self._operand(value), type=_all_or_none(_plain(value.type)))
        return self._operand(value)

    def _written_cast(self, operand: Expr, type: Type, name: str) -> Expr:
        if fit(self._type(operand), type) == Fit.NEVER:
            operand = self._cast(operand, ANY)
        self._cast(operand, _with_symbols(type, name), name)
        return self._out.bindings.pop().value

    def _branch(self, block: Block) -> Block:
        outer, self._out, known = self._out, self._out.scope(), len(self._sized_twins)
        required = len(self._required)
        self._branches += 1
        result = self._block(block)
        self._branches -= 1
        del self._required[required:]
        while len(self._sized_twins) > known:
            self._sized_twins.popitem()
        inner, self._out = self._out, outer
        return inner.finish(result, block.span)

    def _kernel_call(self, call: expr.CallKernel) -> Expr:
        """TVM 0.27 has no `tir_vars`: scalars go among the arguments, so the kernel takes them before its outputs."""
        args = self._fields(call.args) if isinstance(self._type(call.args), TupleType) else [call.args]
        shapes = [expr.ShapeExpr(self._type(self._sized(shape))) for shape in call.shapes]
        self._require_sizes(derived_type(call, self._members.module), [self._type(arg) for arg in args])
        scalars = [
            each
            for size in call.sizes
            for each in (self._fields(size) if isinstance(self._type(size), ShapeType) else [size])
        ]
        if call.kernel in self._members:
            kernel = self._original.kernels[call.kernel]
            args = [self._copy(arg) if needs_copy(call, kernel, at) else arg for at, arg in enumerate(args)]
            shapes = self._as_the_kernel_implies(call, args, shapes, scalars)
        if scalars:
            kernel = known_as(UserKernel, self._members[call.kernel])
            params, last = kernel.params, len(kernel.params) - len(scalars)
            reordered = replace(
                kernel, params=(*params[: len(args)], *params[last:], *params[len(args) : last]), is_private=True
            )
            call = replace(call, kernel=self._members.add(reordered, call.kernel))
        return replace(call, args=expr.Tuple(pvector(args + scalars)), shapes=pvector(shapes), sizes=pvector())

    def _copy(self, tensor: Expr) -> Var:
        sized = self._sized(tensor)
        return self._bind(self._own_kernel(expr.Apply(Copy(), pvector([sized])), self._type(sized)))

    def _as_the_kernel_implies(
        self, call: expr.CallKernel, args: list[Expr], shapes: list[Any], scalars: list[Expr]
    ) -> list[Any]:
        """TVM refuses a result's shape unless it follows from the kernel's signature. It casts overwritten `args`."""
        given, params = [self._type(arg) for arg in args], self._original.kernels[call.kernel].param_types
        results = [TensorType(shape.type.sizes, dtype) for shape, dtype in zip(shapes, call.dtypes, strict=True)]
        ordered = in_kernel_order(call, given, results, [self._type(scalar) for scalar in scalars])
        order = sorted(range(len(params)), key=lambda at: len(args) <= at < len(params) - len(scalars))  # new ones last
        values = symbol_values([params[at] for at in order], [ordered[at] for at in order])
        new, implied = iter(params[len(args) :]), []
        for result, at in zip(results, call.inplace, strict=True):
            pairs = zip(with_values(params[at] if at >= 0 else next(new), values).sizes, result.sizes, strict=True)
            type = _plain(result.with_sizes([written if size is None else size for size, written in pairs]))
            if at >= 0 and given[at] is not type:
                args[at] = self._cast(args[at], type)
            implied.append(expr.ShapeExpr(ShapeType(type.sizes)))
        return implied

    def _as_vague_as(self, old: Any) -> Any:
        """The operand, with a new symbol for each size that the original does not know."""
        if isinstance(old, Var) and old.type.has_unknown_dim:
            return self._cast(self._cast(self._operand(old), ANY), _with_symbols(old.type, old.name), old.name)
        return self._sized(self._operand(old)) if isinstance(old, Var) else map_children(old, self._as_vague_as)

    def _with_operands(self, old: expr.Apply) -> expr.Apply:
        apply = replace(old, args=pvector([self._sized(self._operand(arg)) for arg in old.args]))
        try:
            derived_type(apply, self._members.module)
        except CompileError:  # sizes have come to light that do not fit, which is a fault only if this code runs
            return replace(old, args=pvector(map(self._as_vague_as, old.args)))
        return apply

    def _apply(self, old: expr.Apply) -> Expr:
        apply = self._with_operands(old)
        types, name = [self._type(arg) for arg in apply.args], apply.operator.relax_name.removeprefix("relay.")
        if any(type.is_open for type in types):
            advice = "give the operands a rank and a dtype, in the signature or with R.match_cast"
            raise CompileError(f"TVM cannot build {name} for an operand of unknown rank or dtype", self._span, advice)
        args = pvector(map(_written_out, apply.args, types))
        apply = replace(apply, operator=without_promises(apply.operator), args=args)
        use = Use(apply, self._members.module)
        if apply.operator.is_identity:
            is_written = overwritten_kinds(self._original)
            return self._own_kernel(replace(apply, operator=Copy()), use.result) if is_written else apply.args[0]
        if runs_in_tvms_runtime(apply.operator):
            return apply
        if name == "vm.make_shape":
            return self._shape_of_scalars(self._fields(apply.args[0]))
        self._require_sizes(use.result, types)
        hides_temporaries = name == "linear" and self._branches  # TVM makes three operators of it: see `planning.py`
        has_plain_sizes = not use.result.has_unknown_dim and not doubtful_divisors([use.result])
        if hides_temporaries or not (has_plain_sizes and is_buildable(apply, types, use.result)):
            return self._own_kernel(apply, use.result)
        self._require("require_divisor", cancelled_divisors(apply.operator, use.result))
        if (guard := guard_for(use)) is None:
            return apply
        if self._unguarded is not None:
            self._unguarded.setdefault(guard.difference, set()).add(f"R.{name}")
            return apply
        if (call := guarding_call(guard, use, self._members.module)) is None:
            return self._own_kernel(apply, use.result)
        function = self._members.add(call[0], f"{guard.prefix}_{name.removeprefix('nn.')}")
        return expr.Call(Global(function), pvector(call[1]))

    def _shape_of_scalars(self, sizes: list[Expr]) -> Expr:
        if not sizes:
            return expr.ShapeExpr(ShapeType(()))
        stack = expr.Apply(RELAX_OPERATORS["stack"](), pvector([expr.Tuple(pvector(sizes))]))
        vector = self._bind(self._own_kernel(stack, TensorType((len(sizes),), INDEX)))
        return expr.Apply(TensorToShape(), pvector([vector]))

    def _own_kernel(self, apply: expr.Apply, result: Type) -> Expr:
        operands = [
            tuple(self._fields(x)) if isinstance(self._type(x), TupleType | ShapeType) else x for x in apply.args
        ]
        kernels = operator_kernels(apply.operator, operands, result, self._members.module)
        name, types = apply.operator.name.replace(".", "_"), list(held_types(result) or [result])
        if result.has_unknown_dim:
            ranked = [at for at, type in enumerate(types) if type.sizes]
            vectors = [TensorType((len(types[at].sizes),), INDEX) for at in ranked]
            measured = self._bind(self._call(kernels.measure, f"{name}_sizes", kernels.args, vectors))
            for at, vector in zip(ranked, self._fields(measured) if len(ranked) > 1 else [measured], strict=True):
                wanted = _with_symbols(ShapeType(tuple(s if isinstance(s, int) else None for s in types[at].sizes)), "")
                self._cast(self._bind(expr.Apply(TensorToShape(), pvector([vector]))), wanted)
                types[at] = types[at].with_sizes(wanted.sizes)
        call = self._call(kernels.compute, f"{name}_kernel", kernels.args, types)
        return expr.Tuple(pvector([self._bind(call)])) if isinstance(result, TupleType) and len(types) == 1 else call

    def _call(self, kernel: UserKernel, name: str, args: Sequence[Expr], results: Sequence[Any]) -> Expr:
        shapes, dtypes = (
            [expr.ShapeExpr(with_computable_sizes(ShapeType(type.shape))) for type in results],
            tuple(type.dtype for type in results),
        )
        name = self._members.add(kernel, name)
        return expr.CallKernel(name, expr.Tuple(pvector(args)), pvector(shapes), pvector(), dtypes, (-1,) * len(dtypes))
