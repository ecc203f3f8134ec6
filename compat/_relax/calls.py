"""`relax.Call`, and a Python function for each operator and each word of TVMScript."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import count
from typing import Any, cast

from pyrsistent import pvector

from ...frontend.relax import vocabulary
from ...frontend.relax.operands import KernelName, ShapedBy
from ...ir import expr
from ...ir.symbolic import Symbol
from ...ir.types import TensorType, Type
from ...ops.registry import RELAX_SIGNATURES
from ...ops.static_types import require_usable_attributes
from .._core.modules import GlobalVar, Op
from .._core.namespaces import OFFERED, offer, offered
from .._core.numbers import ScalarOperators, SizeVar, number, viewed
from .._core.objects import Array, Attrs, blamed, refused
from .expressions import EXPR, Expr, ExternFunc, context_of, node_of, placed, spoken, view
from .functions import PrimFunc
from .types import said, view_of

SCRIPT_R = "script.relax script.parser.relax script.ir_builder.relax"
SCRIPT_T = "script.tir script.tirx script.parser.tir script.parser.tirx script.ir_builder.tir"
_KERNEL_CALLS = ("call_tir", "call_tir_inplace", "call_dps_packed")
_CALLS = (*_KERNEL_CALLS, "call_pure_packed", "print", "assert_op", "make_closure", "invoke_closure")
_CALLS += ("invoke_pure_closure", "null_value")
# TVM has operators of these names. Here each stands for another call, or for none.
_REWORDED = ("call_inplace_packed", "call_py_func", "call_tir_with_grad", "to_vdevice", "hint_on_device")
_REWORDED += ("builtin.alloc_tensor", "builtin.stop_lift_params")
_REPORTS = {expr.PRINT: "print", expr.ASSERT: "assert_op"}
# TVM's modules of operators. Each offers all, since nothing is gained by refusing a path.
_FAMILIES = "base binary create datatype index linear_algebra manipulate search set statistical ternary unary"
_symbol_numbers = count()


class _OperatorAttrs(Attrs):
    _operator: Any = None


@offered(EXPR)
@view_of(expr.Apply, expr.Call, expr.CallKernel, expr.CallHost, expr.MakeClosure, expr.InvokeClosure)
class Call(Expr):
    def __init__(
        self, op: Any, args: Iterable[Any], attrs: Any = None, sinfo_args: Any = None, span: Any = None, **newer: Any
    ) -> None:
        if op is None:
            raise refused("a call needs a defined operator or function, not None").of_kind(ValueError)
        op = Op.get(op) if isinstance(op, str) else op
        args, types = list(args), list(newer.get("ty_args") or sinfo_args or ())
        self._hold(_call_node(op, args, attrs or {}, types), op, args)

    def _written(self) -> tuple[Any, list[Any], list[Any]]:
        """The callee, the arguments and the types, as TVM holds them."""
        match self._node:
            case expr.Apply(operator, args):
                return operator.relax_name, list(args), []
            case expr.Call(callee, args):
                return callee, list(args), []
            case expr.MakeClosure(function, captured):
                return "make_closure", [function, expr.Tuple(captured)], []
            case expr.InvokeClosure(closure, args, type, is_pure):
                return f"invoke{'_pure' * is_pure}_closure", [closure, expr.Tuple(args)], [type]
            case expr.CallHost(expr.PRINT, args):
                return "print", list(args), []
            case expr.CallHost(expr.ASSERT, args):
                return "assert_op", [args[1], args[0], *args[2:]], []
            case expr.CallHost(name, args, type, is_pure):
                callee = ExternFunc(name)
                return ("call_pure_packed", [callee, *args], [type]) if is_pure else (callee, list(args), [type])
        return self._written_kernel_call(self._node)

    def _written_kernel_call(self, call: Any) -> tuple[Any, list[Any], list[Any]]:
        if not call.shapes:
            return KernelName(call.kernel), list(call.args.fields), []
        pairs = zip(call.shapes, call.dtypes, strict=True)
        results = [ShapedBy(s, d) if isinstance(s, expr.Var) else TensorType(s.type.sizes, d) for s, d in pairs]
        types = results if len(results) == 1 else [said(vocabulary.tuple_type, results)]
        args = call.args
        if not isinstance(args, expr.Tuple) and not hasattr(getattr(args, "type", None), "fields"):
            args = expr.Tuple(pvector([args]))
        if call.kernel not in self._context.kernels:
            return "call_dps_packed", [ExternFunc(call.kernel), args], types
        name = "call_tir_inplace" if call.is_inplace else "call_tir"
        return name, [KernelName(call.kernel), args, *call.sizes], types

    @property
    def op(self) -> Any:
        callee = self._written()[0]
        return Op._of(f"relax.{callee}") if isinstance(callee, str) else view(callee, self._context)

    args = property(lambda self: view(self._written()[1], self._context))
    sinfo_args = ty_args = property(lambda self: Array(map(view, self._written()[2])))

    @property
    def attrs(self) -> Attrs | None:
        if isinstance(node := self._node, expr.CallKernel) and node.is_inplace:
            return Attrs({"inplace_indices": node.inplace}, viewed)
        if not isinstance(node, expr.Apply):
            return None
        parameters = [each for each in RELAX_SIGNATURES[node.operator.relax_name].parameters if each.attribute]
        attrs = _OperatorAttrs({each.name: getattr(node.operator, each.attribute) for each in parameters}, viewed)
        attrs._operator = node.operator
        return attrs if parameters else None

    def _with_args(self, op: Any, args: list[Any]) -> Call:
        if not (isinstance(self._node, expr.Apply) and op == self.op):
            return Call(op, args, self.attrs, self.sinfo_args)
        apply = expr.Apply(self._node.operator, pvector(map(node_of, args)), span=self._node.span)
        return view(placed(apply), context_of(args))


def _call_node(op: Any, args: list[Any], attrs: Any, types: list[Any]) -> expr.Expr:
    if isinstance(op, ExternFunc):
        return said(vocabulary.call_packed, [op, *args], {"ty_args": types})
    if isinstance(op, GlobalVar) and isinstance(op._definition, PrimFunc):
        return said(vocabulary.direct_call, [KernelName(op.name_hint), args])
    if not isinstance(op, Op):
        return expr.Call(node_of(op), pvector(map(node_of, args)))
    name = op.name.removeprefix("relax.")
    if (word := vocabulary.look_up(f"R.{name}")) is None or name == op.name:
        raise refused(f"`{op.name}` is not an operator of Relax")
    if name in _KERNEL_CALLS and len(args) >= 2 and types:
        named = {"out_ty": getattr(types[0], "fields", types[0]), **attrs} | dict(
            zip(["tir_vars"], args[2:], strict=False)
        )
        return said(word, _with_kernel_name(args[:2]), named, op.name)
    if name in _REPORTS.values() and len(args) > (at := int(name == "assert_op")):
        return said(word, args[:at] + args[at + 1 :], {"format": args[at]}, op.name)
    if name in _CALLS:
        args = [list(arg.fields) if "closure" in name and hasattr(arg, "fields") else arg for arg in args]
        return said(word, args, {"ty_args": types} if types else {}, op.name)
    if getattr(getattr(attrs, "_operator", None), "relax_name", None) == name:
        return expr.Apply(attrs._operator, pvector(map(node_of, args)))
    operands = [parameter.name for parameter, _ in RELAX_SIGNATURES[name].operands]
    if len(args) > len(operands):
        raise refused(f"{op.name} takes {len(operands)} arguments, but is given {len(args)}")
    return said(word, [], {**dict(zip(operands, args, strict=False)), **attrs}, op.name)


def _with_kernel_name(args: Any) -> list[Any]:
    return [KernelName(arg.name_hint) if isinstance(arg, GlobalVar) else arg for arg in args]


def _with_usable_attributes(call: Any, path: str) -> Any:
    """As in TVM, attributes are checked as a call is made, and its operands when it is normalised."""
    node = getattr(call, "_node", None)
    if isinstance(node, expr.Apply) and node.operator.attributes:
        types = [getattr(arg, "type", None) for arg in node.args]
        if all(isinstance(type, Type) and not type.variables for type in types):
            with blamed(path):
                require_usable_attributes(node.operator, cast(list[Type], types), node.args)
    return call


def _function_for(path: str) -> Callable[..., Any]:
    word, name = vocabulary.look_up(path), path.partition(".")[2]

    def function(*args: Any, **named: Any) -> Any:
        if name not in (*_KERNEL_CALLS, "call_tir_with_grad"):
            return _with_usable_attributes(spoken(word, args, named, path), path)
        return view(placed(said(word, _with_kernel_name(args), named, path)), context_of(args, list(named.values())))

    function.__name__ = function.__qualname__ = name.rpartition(".")[2]
    vars(function).update(getattr(word, "__dict__", {}))  # what the bare name stands for
    return function


def _scalar_for(dtype: str) -> Callable[..., Any]:
    def scalar(expr: Any = None, *, is_size_var: bool = False) -> Any:
        if expr is None:
            return SizeVar._of(Symbol(f"size{next(_symbol_numbers)}"))
        if isinstance(expr, ScalarOperators):
            return expr.astype(dtype)
        return number(expr, dtype) if isinstance(expr, int | float | str) else expr

    vars(scalar).update(vars(vocabulary.WORDS[f"T.{dtype}"]))
    return scalar


def _offer_word(path: str) -> None:
    prefix, _, name = path.partition(".")
    family, _, last = f".{name}".rpartition(".")
    if prefix == "T":
        offer(
            SCRIPT_T,
            **{name: _scalar_for(name) if hasattr(vocabulary.WORDS[path], "dtype_name") else _function_for(path)},
        )
    elif prefix == "R":
        places = SCRIPT_R.split()
        if name in RELAX_SIGNATURES or name in _CALLS:
            Op.known.add(f"relax.{name}")
        if name in RELAX_SIGNATURES or name in _CALLS or name in _REWORDED:
            places += ["relax", "relax.op", *[f"relax.op.{each}" for each in _FAMILIES.split() if not family]]
        offer(" ".join(place + family for place in places), **{last: _function_for(path)})


for _path in vocabulary.known_names():
    if not _path.startswith(("R.relay.", "R.onnx.")):  # these are for printed modules, and TVM has none of them
        _offer_word(_path)
offer(SCRIPT_R, const=OFFERED["relax"]["const"], ExternFunc=ExternFunc)
offer(SCRIPT_T, Var=SizeVar, SizeVar=SizeVar)
