"""The adjoint of a Relax function that is one run of operators: its own bindings, and then those of the gradients.

No tape is needed, as every value is still in scope. Rules are written in Relay, so they see `?` for each symbol.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from pyrsistent import pvector

from ...base.errors import CompileError
from ...ir import expr
from ...ir.expr import Binding, Block, Expr, Flow, Function, Var
from ...ir.module import Module
from ...ir.traversal import FreeVariables, map_nodes, walk
from ...ir.types import TensorType, TupleType, Type
from ...ops.calls.relax_calls import bind_call
from ...ops.derivatives import Term, call
from ...ops.pointwise.activations import Relu
from ...ops.pointwise.conversion import Copy
from ...ops.usage import Usage
from ..lowering.size_code import erased
from ..machinery.builder import BlockBuilder
from ..machinery.dedup import with_own_symbols
from ..machinery.liveness import live_bindings
from ..machinery.relax_rules import impurity
from ..machinery.respelling import in_relax
from .code import Code, term
from .dual_types import is_real
from .steps import Run, Tracked, tracked_in
from .totals import Additions, Totals


def with_adjoint(module: Module, name: str, wanted: Sequence[Var] | None = None, target_index: int = 0) -> Module:
    """Add `<name>_adjoint`, which gives the result and a tuple of the gradients of `wanted`, or of all parameters.

    What is differentiated is a scalar: the result, or its field `target_index`.
    """
    module.require_relax_function(name)
    function = module.functions[name]
    wanted = _checked_variables(function, function.params if wanted is None else wanted)
    recording = _Recording(module, function, wanted)
    gradients = recording.gradients(_target(module, function, target_index))
    backward = _in_relax(_needed(list(recording.out.bindings()), gradients), module)
    named = [_as_gradient_of(var, gradient) for var, gradient in zip(wanted, gradients, strict=True)]
    found = expr.Tuple(pvector([each.var for each in named]))
    result = expr.Tuple(pvector([function.body.result, found]), span=function.span)
    type = TupleType((function.result_type, module.type_of(found)))
    body = as_one_block([*function.body.bindings, *backward, *named], result, module)
    return module.with_functions({f"{name}_adjoint": with_own_symbols(replace(function, body=body, result_type=type))})


def operand_gradients(apply: expr.Apply, result: Expr, gradient: Expr, module: Module) -> list[Expr | None]:
    """Those of an application's operands, as nested calls, given that of its `result`. None where none flows back."""
    out, operands = BlockBuilder(module), [Var("", module.type_of(arg), span=apply.span) for arg in apply.args]
    wanted = [var for var in operands if _holds_only_tensors(var.type)]
    args = [var if var in wanted else arg for var, arg in zip(operands, apply.args, strict=True)]
    own, seed = out.assign(replace(apply, args=pvector(args))), Var("", module.type_of(gradient), span=apply.span)
    if not wanted or (loss := _weighted_sum(apply, own, seed, out)) is None:
        return [None] * len(operands)
    function = Function(pvector([*wanted, seed]), out.finish(loss, apply.span), module.type_of(loss), span=apply.span)
    found = (recording := _Recording(module, function, wanted)).gradients(loss)
    values: dict[Expr, Expr] = {**dict(zip(operands, apply.args, strict=True)), own: result, seed: gradient}
    seeded = {seed}
    for binding in [*function.body.bindings[1:], *_in_relax(_needed(list(recording.out.bindings()), found), module)]:
        values[binding.var] = map_nodes(binding.value, Var, lambda var: values.get(var, var))
        seeded.update([binding.var] if seeded.intersection(FreeVariables().of(binding.value)) else [])
    gradients = {var: values[each] for var, each in zip(wanted, found, strict=True) if each in seeded}
    return [gradients.get(var) for var in operands]


def _weighted_sum(apply: expr.Apply, value: Var, weights: Var, out: BlockBuilder) -> Expr | None:
    """A scalar whose gradient by `value` is `weights`, if that holds any floats."""
    pairs = [[value, weights]]
    if isinstance(value.type, TupleType):
        pairs = [[out.assign(expr.Projection(x, at)) for x in (value, weights)] for at in range(len(value.type.parts))]
    applied = Usage(apply, value.type, out.module, bind_call, out.assign).call
    sums = [
        applied("astype", applied("sum", applied("multiply", *xs)), "float64") for xs in pairs if is_real(xs[0].type)
    ]
    return reduce(partial(applied, "add"), sums) if sums else None


def as_one_block(bindings: Sequence[Binding], result: Expr, module: Module) -> Block:
    """One dataflow block, or none if a binding may not stand in one."""
    outputs = FreeVariables().of(result)
    is_plain = not any(isinstance(each.value, expr.BRANCHING) or impurity(each.value, module) for each in bindings)

    def flow(var: Var) -> Flow:
        return Flow.ORDINARY if not is_plain else Flow.OUTPUT if var in outputs else Flow.LOCAL

    return Block(pvector([replace(each, flow=flow(each.var)) for each in bindings]), result, span=result.span)


def _checked_variables(function: Function, wanted: Sequence[Var]) -> Sequence[Var]:
    own = {*function.params, *[each.var for each in function.body.bindings]}
    for at, var in enumerate(wanted):
        if var not in own:
            raise CompileError(f"`{var.name}` is not a variable of the function that is differentiated", function.span)
        if var in wanted[:at]:
            raise CompileError(f"the gradient of `{var.name}` is asked for twice", function.span)
        if not _holds_only_tensors(var.type):
            message = f"`{var.name}` has no gradient: it must be a tensor of known rank and dtype, or a tuple of those"
            raise CompileError(message, var.span, "name the others in `require_grads`")
    return wanted


def _holds_only_tensors(type: Type) -> bool:
    if isinstance(type, TupleType):
        return all(map(_holds_only_tensors, type.fields))
    return isinstance(type, TensorType) and not type.is_open


def _target(module: Module, function: Function, index: int) -> Expr:
    result, type = function.body.result, module.type_of(function.body.result)
    fields = type.fields if isinstance(type, TupleType) else (type,)
    if not 0 <= index < len(fields):
        raise CompileError(f"`target_index` is {index}, but the function's result is {type}", function.span)
    if not is_real(fields[index]) or fields[index].is_open or fields[index].sizes:
        raise CompileError(f"what is differentiated must be a scalar float, not {fields[index]}", function.span)
    if isinstance(result, expr.Tuple):
        return result.fields[index]
    return expr.Projection(result, index) if isinstance(type, TupleType) else result


def _needed(bindings: Sequence[Binding], results: Sequence[Expr]) -> list[Binding]:
    free = FreeVariables()
    roots = [var for result in results for var in free.of(result)]
    return live_bindings(bindings, roots, lambda each: free.of(each.value), lambda *_: False)


def _in_relax(bindings: Sequence[Binding], module: Module) -> list[Binding]:
    out = BlockBuilder(module)
    for binding in bindings:
        respelt = in_relax(binding.value, out, {}) if isinstance(binding.value, expr.Apply) else None
        out.bind(binding.var, respelt or binding.value)
    return out.bindings


def _as_gradient_of(var: Var, gradient: Any) -> Binding:
    value = gradient if gradient.type is var.type else expr.MatchCast(gradient, var.type, span=var.span)
    return Binding(Var(f"{var.name}_adjoint", var.type, span=var.span), value, span=var.span)


class _ReluOfTvm(Relu):
    """Its slope at 0 is 1. TVM's trainer starts from zeros, and would otherwise never leave them."""

    def pullback(self, gradient: Term, result: Term, x: Term) -> Any:
        return (gradient.only_if(x >= 0),)


class _Recording:
    """Gives each variable a value as a `Run` takes them: a `Tracked`, an atom, or a tuple of those."""

    def __init__(self, module: Module, function: Function, wanted: Sequence[Var]) -> None:
        self.out, self._function, self._wanted = Code(function.span), function, wanted
        self._run = Run(self.out, Totals(Additions(module, function.span, [])))
        self._values: dict[Expr, Any] = {}
        self._module = module

    def gradients(self, target: Expr) -> list[Expr]:
        for binding in _needed(self._function.body.bindings, [target]):
            self.out.span = binding.span
            self._values[binding.var] = self._marked(binding.var, self._result(binding.var, binding.value))
        values = [self._value(var) for var in self._wanted]
        types = [node.type for node in walk(self._function) if isinstance(node, Var)]
        is_static = not any(erased(type).has_unknown_dim for type in types)
        found = self._run.pull_back_here(self._value(target), tracked_in(values), presumes_fit=is_static)
        with self.out.writing():
            return [self._gradient(value, found) for value in values]

    def _gradient(self, value: Any, found: dict[Tracked, Any]) -> Expr:
        if isinstance(value, tuple):
            return self.out.tuple([self._gradient(each, found) for each in value])
        return (found[value] if isinstance(value, Tracked) else call("zeros_like", term(value))).atom

    def _marked(self, var: Expr, value: Any) -> Any:
        for tensor in tracked_in(value) if var in self._wanted else ():
            tensor.is_active = True
        return value

    def _opened(self, atom: Expr, is_active: bool = False) -> Any:
        type = self._module.type_of(atom)
        if erased(type) is not type or not isinstance(atom, Var | expr.Constant):
            atom = self.out.bind(atom, erased(type))
        if isinstance(type, TupleType):
            return tuple(self._opened(field, is_active) for field in self.out.fields(atom))
        return Tracked(atom, is_active) if is_real(type) else atom

    def _value(self, operand: Expr) -> Any:
        match operand:
            case expr.Tuple(fields):
                return tuple(map(self._value, fields))
            case expr.Projection(whole, index):
                return self._value(whole)[index]
            case expr.PrimValue() if not operand.type.symbols:
                return operand.as_constant()
        if operand not in self._values:
            self._values[operand] = self._marked(operand, self._opened(operand))
        return self._values[operand]

    def _result(self, var: Var, value: Expr) -> Any:
        sources = [self._value(each) for each in FreeVariables().of(value)]
        is_active = any(tensor.is_active for tensor in tracked_in(sources))
        result = self._opened(var, is_active)
        if not is_active:
            return result
        if True in [each.type.is_open for each in (var, *FreeVariables().of(value))]:
            raise CompileError("a gradient cannot pass through a value whose rank or dtype is not known", value.span)
        if isinstance(value, expr.Apply):
            value = replace(value, operator=_ReluOfTvm()) if type(value.operator) is Relu else value
            self._run.record(value, list(map(self._value, value.args)), result)
        elif isinstance(value, Var | expr.Tuple | expr.Projection | expr.MatchCast):
            self._copy(self._value(value.value if isinstance(value, expr.MatchCast) else value), result)
        elif tracked_in(result) or not _holds_only_tensors(var.type):
            advice = "inline the functions that it calls, or pass their operands through `R.grad.no_grad`"
            raise CompileError("the adjoint's gradient passes only through operators and tuples", value.span, advice)
        return result

    def _copy(self, source: Any, result: Any) -> None:
        """The result stays a tensor of its own, since its own gradient may be wanted."""
        if isinstance(result, tuple):
            for pair in zip(source, result, strict=True):
                self._copy(*pair)
        elif isinstance(result, Tracked):
            self._run.record(expr.Apply(Copy(), pvector([result.atom])), [source], result)
