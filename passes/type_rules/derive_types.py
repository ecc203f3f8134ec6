"""Relax's type rules. Each value's type follows from those of its operands, which are known by then."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from string import Formatter

from ...base.errors import CompileError, Span, counted
from ...ir import expr
from ...ir.dtypes import INTEGERS
from ...ir.expr import Expr
from ...ir.loop_builder import OperatorError
from ...ir.module import Module
from ...ir.relations import Fit, fit, join, symbol_values, with_values
from ...ir.script_text import script_type
from ...ir.symbolic import Size, Symbol
from ...ir.traversal import nodes_in
from ...ir.types import ANY, TENSOR_TYPES, UNIT, FuncType, PrimType, RefType, TupleType, Type, held_types
from ...ops.application import require_arity
from ...ops.static_types import result_type
from .data_values import constructed_type, matched_type
from .kernel_call_types import CAST_FIRST, kernel_call_type


def check_types(module: Module) -> Module:
    """The block builder has given every variable its type. Check that none is contradicted."""
    for _, function in module.sorted_functions():
        for node in nodes_in(function, expr.Binding):
            subject = f"the value of {f'`{node.var.name}`' if node.var.name else 'a temporary'}"
            require_possible(derived_type(node.value, module), node.var.type, subject, node.span)
    return module


def derived_type(value: Expr, module: Module) -> Type:
    """The result may name symbols that are out of scope. The fault of a value that has no type is a `CompileError`."""
    match value:
        case expr.Apply():
            return _applied(value, module)
        case expr.Call(callee, args):
            return _called(_function_type(callee, module, value.span), [module.type_of(arg) for arg in args], value)
        case expr.CallKernel():
            return kernel_call_type(value, module)
        case expr.Projection(whole, index):
            return _field(module.type_of(whole), index, value.span)
        case expr.If(condition, then, otherwise):
            _require_condition(module.type_of(condition), value.span)
            return join(module.type_of(then.result), module.type_of(otherwise.result))
        case expr.Construct():
            return constructed_type(value, module)
        case expr.Match():
            return matched_type(value, module)
        case expr.MatchCast(operand, type):
            actual = module.type_of(operand)
            require_possible(actual, with_values(type, symbol_values([type], [actual])), "the value cast", value.span)
            return type
        case expr.MakeClosure(function, captured):
            _check_captured(_function_type(function, module, value.span), [module.type_of(c) for c in captured], value)
            return ANY
        case expr.CallHost(expr.PRINT | expr.ASSERT):
            _check_report(value, module)
            return value.type
        case expr.RefNew() | expr.RefRead() | expr.RefWrite():  # only once lowered
            return RefType(ANY) if isinstance(value, expr.RefNew) else ANY if isinstance(value, expr.RefRead) else UNIT
        case expr.CallHost() | expr.InvokeClosure() | expr.Function():
            return value.type
    return module.type_of(value)


def require_possible(actual: Type, wanted: Type, subject: str, span: Span | None) -> None:
    if fit(actual, wanted) == Fit.NEVER:
        message = f"{subject} must be {script_type(wanted)}, but it is {script_type(actual)}"
        raise CompileError(message, span).of_kind(ValueError)


def settled_sizes(
    values: Mapping[expr.Var, Expr], module: Module, subject: Callable[[str], str]
) -> dict[Symbol, Size | None]:
    """The sizes that these values of parameters give to symbols. `subject` words a parameter's name for an error."""
    types = [module.type_of(value) for value in values.values()]
    sizes = symbol_values([param.type for param in values], types)
    for param, type in zip(values, types, strict=True):
        require_possible(type, with_values(param.type, sizes), subject(param.name), param.span)
    return sizes


def _applied(apply: expr.Apply, module: Module) -> Type:
    types = [module.type_of(arg) for arg in apply.args]
    try:
        require_arity(apply.operator, len(types))
        return result_type(apply.operator, types, apply.args)
    except OperatorError as fault:
        advice = CAST_FIRST if any(ANY in (type, *type.parts) for type in types) else None
        raise CompileError(f"R.{apply.operator.relax_name}: {fault}", apply.span, advice).of_kind(fault.kind) from None


def _function_type(callee: Expr, module: Module, span: Span | None) -> FuncType:
    if isinstance(callee, expr.Global):
        module.require_relax_function(callee.name, span)
    if not isinstance(type := module.type_of(callee), FuncType):
        advice = "call an R.Any value with R.invoke_closure" if type is ANY else None
        message = f"{_named(callee)} must be a function, but it is {script_type(type)}"
        raise CompileError(message, span, advice).of_kind(TypeError)
    return type


def _named(callee: Expr) -> str:
    return f"`{name}`" if (name := getattr(callee, "name", "")) else "the callee"


def _called(callee: FuncType, args: Sequence[Type], call: expr.Call) -> Type:
    if callee.is_variadic:
        return callee.result
    if len(args) != len(callee.params):
        takes = f"{_named(call.callee)} takes {counted(len(callee.params), 'argument')}"
        raise CompileError(f"{takes}, but is given {len(args)}", call.span).of_kind(ValueError)
    values = symbol_values(callee.params, args)
    for number, (arg, param) in enumerate(zip(args, callee.params, strict=True), 1):
        subject = f"argument {number} of {_named(call.callee)}"
        require_possible(arg, with_values(param, values), subject, call.span)
        if _lacks_kind(arg, param):
            raise CompileError(
                f"{subject} must be {script_type(param)}, but it is {script_type(arg)}", call.span, CAST_FIRST
            ).of_kind(ValueError)
    return with_values(callee.result, values)


def _lacks_kind(actual: Type, wanted: Type) -> bool:
    if isinstance(actual, TupleType) and isinstance(wanted, TupleType):
        return True in [_lacks_kind(ours, theirs) for ours, theirs in zip(actual.fields, wanted.fields, strict=True)]
    return actual is ANY and wanted is not ANY


def _check_captured(function: FuncType, captured: Sequence[Type], closure: expr.MakeClosure) -> None:
    if not isinstance(closure.function, expr.Global):
        raise CompileError("a closure is made of a function of the module", closure.span)
    if len(captured) > len(function.params):
        takes = f"{_named(closure.function)} takes {counted(len(function.params), 'argument')}"
        raise CompileError(f"{takes}, but the closure holds {len(captured)}", closure.span)


def _field(whole: Type, index: int, span: Span | None) -> Type:
    """A field of a shape or of a primitive value is a scalar tensor."""
    if (fields := held_types(whole)) is None or not 0 <= index < len(fields):
        error = CompileError(f"{script_type(whole)} has no field {index}", span, CAST_FIRST if whole is ANY else None)
        raise error.of_kind(TypeError if fields is None else ValueError)
    return fields[index]


def _require_condition(type: Type, span: Span | None) -> None:
    is_scalar = isinstance(type, PrimType) or (isinstance(type, TENSOR_TYPES) and _may_be_one(type.sizes))
    if not is_scalar or getattr(type, "dtype", "") not in (None, "bool", *INTEGERS):
        message = f"a condition must be one bool or integer, but it is {script_type(type)}"
        raise CompileError(message, span, CAST_FIRST if type is ANY else None).of_kind(TypeError)


def _may_be_one(sizes: Sequence[Size | None]) -> bool:
    return all(size == 1 for size in sizes if isinstance(size, int))


def _check_report(call: expr.CallHost, module: Module) -> None:
    """The format may only place its values: Python's would also let it read their attributes."""
    format, *values = call.args or [call]
    if not isinstance(format, expr.Text) or format.value is None or (call.function == expr.ASSERT and not values):
        raise CompileError("the format must be a string, and come first", call.span)
    if call.function == expr.ASSERT:
        _require_condition(module.type_of(values.pop(0)), call.span)
    try:
        if not all((name or "0").isdigit() and not spec for _, name, spec, _ in Formatter().parse(format.value)):
            raise ValueError("a field is written {} or {0}")
        format.value.format(*[""] * len(values))
    except (ValueError, IndexError) as fault:
        cause = fault if isinstance(fault, ValueError) else f"it is given only {counted(len(values), 'value')}"
        raise CompileError(f"the format cannot be used: {cause}", call.span) from None
