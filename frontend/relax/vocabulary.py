"""What the functions of TVMScript mean, other than the operators. They take and give Python values."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from pyrsistent import pvector

from ...base.errors import counted
from ...ir import expr
from ...ir.dtypes import DTYPES, FLOATS, INDEX
from ...ir.expr import Expr, Text, Var
from ...ir.loop_builder import OperatorError
from ...ir.script_text import script_constructor
from ...ir.symbolic import Size, Symbol, Symbolic, combine, is_condition
from ...ir.types import (
    ANY,
    TENSOR_TYPES,
    UNIT,
    DataType,
    FuncType,
    PrimType,
    ShapeType,
    TensorType,
    TupleType,
    Type,
    tensor_type,
)
from ...ops.calls.relax_calls import bind_call
from ...ops.literals import plain
from ...ops.registry import RELAX_OPERATORS
from ...passes.type_rules.data_values import can_be_held
from ..containers import CONTAINERS, constructors
from .metadata import read_metadata
from .operands import (
    KernelName,
    ShapedBy,
    UsageError,
    as_constant,
    as_dimensions,
    as_dtype,
    as_operand,
    as_prim_value,
    as_size,
    as_type,
    described,
    require_cpu,
    shape_operand,
)

WORDS: dict[str, Callable[..., Any]] = {}
_F = TypeVar("_F", bound=Callable[..., Any])
_SYNONYMS = {"out_sinfo": "out_ty", "sinfo_args": "ty_args", "struct_info": "ty"}  # TVM 0.19's keywords, and 0.27's


def word(*names: str, bare_type: Type | None = None) -> Callable[[_F], _F]:
    """`bare_type` is what the name stands for without a call."""

    def register(function: _F) -> _F:
        WORDS.update(dict.fromkeys(names, function))
        vars(function).update({"bare_type": bare_type} if bare_type else {})
        return function

    return register


def look_up(name: str) -> Callable[..., Any] | None:
    if name in WORDS:  # asked first, since to miss an operator is to import them all
        return WORDS[name]
    return partial(apply_operator, name[2:]) if name.startswith("R.") and name[2:] in RELAX_OPERATORS else None


def is_word(value: Any) -> bool:
    function = value.func if isinstance(value, partial) else value
    return inspect.isfunction(function) and function.__module__.startswith(__name__.rpartition(".")[0])


def known_names() -> list[str]:
    return [*WORDS, *[f"R.{name}" for name in RELAX_OPERATORS.with_borrowed()]]


def call(function: Callable[..., Any], args: Sequence[Any], named: Mapping[str, Any]) -> Any:
    if not isinstance(function, partial):
        named = {_SYNONYMS.get(keyword, keyword): value for keyword, value in named.items()}
        try:
            inspect.signature(function).bind(*args, **named)
        except TypeError as error:
            raise UsageError(str(error)) from None
    return function(*args, **named)


def apply_operator(name: str, /, *args: Any, **named: Any) -> Expr:
    try:
        operator, operands = bind_call(name, args, named)
    except OperatorError as fault:
        raise UsageError(str(fault)).of_kind(fault.kind) from None
    return expr.Apply(operator, pvector(operands))


# Types


@word("R.Tensor", bare_type=tensor_type(None, None))
def tensor(shape: Any = None, dtype: Any = None, vdevice: Any = None, ndim: Any = -1) -> Type | ShapedBy:
    if isinstance(shape, str) and dtype is None:
        shape, dtype = None, shape
    require_cpu(vdevice or "cpu")
    dtype = None if dtype in (None, "", "void") else as_dtype(dtype)
    if isinstance(shape, Var) and isinstance(shape.type, ShapeType):
        return ShapedBy(shape, dtype)
    return tensor_type(as_dimensions(shape, ndim, of_tensor=True), dtype)


@word("R.Shape", bare_type=ShapeType(None))
def shape_type(values: Any = None, ndim: Any = -1) -> Type:
    return ShapeType(as_dimensions(values, ndim, of_tensor=False))


@word("R.Prim")
def prim_type(dtype: Any = None, value: Any = None) -> Type:
    if value is None:
        return PrimType(as_dtype(dtype))
    if isinstance(value, str) or isinstance(value := getattr(value, "type", value), PrimType):
        value = as_size(value) if isinstance(value, str) else value.value
    return as_prim_value(value, dtype and as_dtype(dtype)).type


@word("R.Tuple", bare_type=UNIT)
def tuple_type(*fields: Any) -> Type:
    return as_type(fields[0] if len(fields) == 1 and isinstance(fields[0], list | tuple) else fields)


@word("R.Object", "R.Any", bare_type=ANY)
def any_type() -> Type:
    return ANY


@word("R.Callable", bare_type=FuncType((), ANY, is_pure=False, is_variadic=True))
def function_type(params: Any = None, ret: Any = None, purity: Any = None) -> Type:
    result = ANY if ret is None else as_type(ret)
    if params is None or params is ...:
        return FuncType((), result, is_pure=bool(purity), is_variadic=True)
    listed = params if isinstance(params, list | tuple) else [params]
    return FuncType(as_type(listed).parts, result, is_pure=purity is None or bool(purity))


def _data_type_word(name: str) -> None:
    @word(f"R.data.{name}")
    def data_type(element: Any = None) -> Type:
        if element is None:
            return constructors()[CONTAINERS[name][0]].result
        if not can_be_held(type := as_type(element)) or type.symbols:
            raise UsageError("it holds tensors or data values, and their sizes are numbers or unknown")
        return DataType(name, (type,))


def _constructor_word(name: str) -> None:
    @word(script_constructor(name))
    def construct(*fields: Any) -> Expr:
        return expr.Construct(constructors()[name], pvector(map(as_operand, fields)))


for _name, _constructor_names in CONTAINERS.items():
    _data_type_word(_name)
    for _each in _constructor_names:
        _constructor_word(_each)


# Values


@word("R.const")
def const(value: Any, dtype: Any = None) -> Expr:
    return as_constant(value, dtype and as_dtype(dtype))


@word("R.shape", "R.ShapeExpr")
def shape(value: Any) -> Expr:
    return shape_operand(value)


@word("R.prim_value", "R.PrimValue")
def prim_value(value: Any, dtype: Any = None) -> Expr:
    return as_prim_value(value, dtype and as_dtype(dtype))


@word("R.str", "R.StringImm", "R.dtype")
def text(value: Any) -> Expr:
    if not isinstance(value, str):
        raise UsageError(f"expected a string, but got {described(value)}")
    return Text(value)


@word("R.null_value")
def null_value() -> Expr:
    return Text(None)


@word("R.tuple")
def tuple_of(*fields: Any) -> Expr:
    return as_operand(fields)


@word("R.TupleGetItem")
def field_of(value: Any, index: Any) -> Expr:
    if not isinstance(index := plain(index), int):
        raise UsageError(f"a field is chosen by an integer, not by {described(index)}")
    return expr.Projection(as_operand(value), index)


@word("R.match_cast")
def match_cast(value: Any, ty: Any) -> Expr:
    return expr.MatchCast(as_operand(value), as_type(ty))


@word("tvm.ir.load_json")
def load_json(json_str: Any) -> Any:
    return read_metadata(json_str)


@word("float")
def python_float(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise UsageError(f"{described(value)} is not a number") from None


# Symbolic sizes


def _scalar_word(dtype: str) -> None:
    @word(f"T.{dtype}", bare_type=PrimType(dtype))
    def scalar(expr: Any = None, is_size_var: Any = False) -> Any:
        if expr is None and dtype in (*FLOATS, "bool"):
            raise UsageError(f"a symbol is an integer, not a {dtype}")
        if expr is None or isinstance(expr, Symbolic):
            return Symbol("") if expr is None else expr
        value = as_prim_value(expr, dtype)
        return value.type.value if dtype == INDEX else bool(value.type.value) if dtype == "bool" else value

    vars(scalar)["dtype_name"] = dtype


for _dtype in DTYPES:
    _scalar_word(_dtype)


@word("typing.TypeVar", "T.Var", "T.SizeVar")
def symbol(name: Any, dtype: Any = INDEX) -> Symbol:
    return Symbol("")


def _size_word(name: str, *spellings: str) -> None:
    word(*spellings)(lambda a, b: combine(name, as_size(a), as_size(b)))


_size_word("min", "T.min", "min")
_size_word("max", "T.max", "max")
_size_word("floordiv", "T.floordiv", "T.FloorDiv")
_size_word("floormod", "T.floormod", "T.FloorMod")


def connected(name: str, a: Any, b: Any) -> Any:
    if not all(isinstance(side, bool) or is_condition(side) for side in (a, b)):
        raise UsageError("`and` and `or` join conditions on sizes: for tensors write R.logical_and or R.logical_or")
    return bool(size) if isinstance(size := combine(name, as_size(a), as_size(b)), int) else size


word("T.And")(lambda a, b: connected("both", a, b))
word("T.Or")(lambda a, b: connected("either", a, b))


@word("T.ceildiv")
def ceildiv(lhs: Any, rhs: Any) -> Size:
    return combine("floordiv", as_size(lhs) + as_size(rhs) - 1, as_size(rhs))


@word("T.Select", "T.if_then_else")
def select(condition: Any, then: Any, otherwise: Any) -> Size:
    return combine("select", as_size(condition), as_size(then), as_size(otherwise))


@word("T.Cast")
def cast_size(dtype: Any, value: Any) -> Size:
    if as_dtype(dtype) != INDEX:
        raise UsageError(f"a symbolic size is an int64, and cannot be cast to {dtype}")
    return as_size(value)


# Calls


@word("R.call_tir")
def call_tir(gvar: Any, args: Any, out_ty: Any, tir_vars: Any = None) -> Expr:
    return _kernel_call(_kernel_name(gvar), args, out_ty, tir_vars, None)


@word("R.call_tir_with_grad")
def call_tir_with_grad(
    gvar: Any, args: Any, out_ty: Any, te_grad_name: Any, te_grad_kwargs: Any = None, tir_vars: Any = None
) -> Expr:
    """Nothing here differentiates, so the gradient is dropped."""
    return call_tir(gvar, args, out_ty, tir_vars)


@word("R.call_tir_inplace")
def call_tir_inplace(gvar: Any, args: Any, inplace_indices: Any, out_ty: Any, tir_vars: Any = None) -> Expr:
    indices = inplace_indices if isinstance(inplace_indices, list | tuple) else [inplace_indices]
    if not all(isinstance(index, int) for index in indices):
        raise UsageError("inplace_indices must be an integer or a list of them")
    if all(index == -1 for index in indices):
        raise UsageError("inplace_indices must name an argument: use R.call_tir if every result is new")
    return _kernel_call(_kernel_name(gvar), args, out_ty, tir_vars, indices)


@word("R.call_dps_packed")
def call_dps_packed(func: Any, args: Any, out_ty: Any) -> Expr:
    return _kernel_call(func.name if isinstance(func, KernelName) else _host_name(func), args, out_ty, None, None)


def direct_call(kernel: KernelName, args: Sequence[Any]) -> Expr:
    return expr.CallKernel(kernel.name, as_operand(list(args)), pvector(), pvector(), (), ())


def _kernel_name(value: Any) -> str:
    if not isinstance(value, KernelName):
        raise UsageError(f"the callee must be a T.prim_func of the module, not {described(value)}")
    return value.name


def _host_name(value: Any) -> str:
    if not isinstance(name := getattr(value, "value", value), str):
        raise UsageError(f"a function of Python is called by its registered name, not as {described(value)}")
    return name


def _kernel_call(name: str, args: Any, out_ty: Any, tir_vars: Any, inplace: Sequence[int] | None) -> Expr:
    results = [_result_form(each) for each in (out_ty if isinstance(out_ty, list | tuple) else [out_ty])]
    if not results or (inplace and len(inplace) != len(results)):
        raise UsageError(f"the call has {counted(len(results), 'result type')}, and needs {len(inplace or [1])}")
    shapes, dtypes = zip(*results, strict=True)
    inplace = tuple(inplace or [-1] * len(results))
    args = [args] if isinstance(getattr(args, "type", None), TENSOR_TYPES) and isinstance(args, expr.ATOMS) else args
    return expr.CallKernel(name, as_operand(args), pvector(shapes), _kernel_sizes(tir_vars), dtypes, inplace)


def _kernel_sizes(tir_vars: Any) -> Any:
    """A list of sizes is one shape. A list that holds variables or constants is of scalars."""
    if isinstance(tir_vars, list | tuple) and any(isinstance(size, Var | expr.Constant) for size in tir_vars):
        return _operands(tir_vars)
    return _operands([] if tir_vars is None else tir_vars if isinstance(tir_vars, Expr) else shape(tir_vars))


def _result_form(type: Any) -> tuple[Expr, str]:
    if isinstance(type, ShapedBy) and type.dtype:
        return type.shape, type.dtype
    if not isinstance(type := as_type(type), TensorType) or type.has_unknown_dim:
        raise UsageError(f"the type of a kernel's result must give its shape and dtype, unlike {described(type)}")
    return expr.ShapeExpr(ShapeType(type.shape)), type.dtype


def _returned(ty_args: Any) -> Type:
    types = as_type(ty_args if isinstance(ty_args, list | tuple) else [] if ty_args is None else [ty_args]).parts
    return TupleType(types) if len(types) > 1 else types[0] if types else ANY


def _operands(values: Any) -> Any:
    return pvector([as_operand(value) for value in (values if isinstance(values, list | tuple) else [values])])


@word("R.call_packed")
def call_packed(func: Any, *args: Any, ty_args: Any = None) -> Expr:
    return expr.CallHost(_host_name(func), _operands(args), _returned(ty_args), False)


@word("R.call_pure_packed")
def call_pure_packed(func: Any, *args: Any, ty_args: Any = None) -> Expr:
    return expr.CallHost(_host_name(func), _operands(args), _returned(ty_args), True)


@word("R.ExternFunc")
def extern_func(global_symbol: Any) -> str:
    return _host_name(global_symbol)


@word("R.print")
def print_values(*values: Any, format: Any = "") -> Expr:
    return expr.CallHost(expr.PRINT, _operands([format, *values]), UNIT, False)


@word("R.assert_op")
def assert_op(condition: Any, *values: Any, format_args: Any = (), format: Any = "") -> Expr:
    listed = [each for value in (*values, format_args) if value is not None for each in _operands(value)]
    return expr.CallHost(expr.ASSERT, _operands([format, condition, *listed]), UNIT, False)


@word("R.make_closure")
def make_closure(func: Any, args: Any) -> Expr:
    return expr.MakeClosure(as_operand(func), _operands(args))


@word("R.invoke_closure")
def invoke_closure(closure: Any, args: Any, ty_args: Any = None) -> Expr:
    return expr.InvokeClosure(as_operand(closure), _operands(args), _returned(ty_args), False)


@word("R.invoke_pure_closure")
def invoke_pure_closure(closure: Any, args: Any, ty_args: Any = None) -> Expr:
    return expr.InvokeClosure(as_operand(closure), _operands(args), _returned(ty_args), True)
