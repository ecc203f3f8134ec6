"""Relax's expressions, as views of our nodes.

A type depends on the functions that an expression names, so a view carries a module that has them: its context.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sized
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self
from weakref import WeakSet

import numpy as np
from pyrsistent import pvector

from ...base.errors import CompileError, known_as
from ...frontend.relax import vocabulary
from ...frontend.relax.operands import KernelName, ShapedBy, as_operand
from ...frontend.relax.printer import print_function
from ...ir import expr
from ...ir.module import EMPTY_RELAX, Module
from ...ir.symbolic import Symbolic
from ...ir.traversal import globals_used
from ...ir.types import ANY, Hole, Type
from ...passes.checking.normalize_relax import Normalizer, UntypedVariableError
from ...vm.boundary.tensor_arguments import literal_dtype
from .._core import modules
from .._core.modules import LANGUAGES, GlobalVar, IRModule, without
from .._core.namespaces import offer, offered
from .._core.numbers import viewed
from .._core.objects import Array, Object, blamed, here
from .._core.truth import no_truth, truth_of_constant
from .._core.values import NDArray
from .types import VIEWS, MissingType, as_in_script, checked_type_of, said, struct_info_of, type_from, view_of

EXPR = "relax relax.expr"
DATAFLOW_VARIABLES: WeakSet[expr.Var] = WeakSet()  # our IR says this in the binding, and TVM's in the variable


def view(node: Any, context: Module = EMPTY_RELAX) -> Any:
    """TVM's value for one of ours."""
    if isinstance(node, list | tuple):
        return (tuple if isinstance(node, tuple) else Array)([view(item, context) for item in node])
    if isinstance(node, expr.Global | KernelName):
        var = GlobalVar(node.name)
        if node.name in context.functions or node.name in context.kernels:
            var._definition = LANGUAGES["relax"].function(context, node.name, True)
        return var
    if isinstance(node, Type | ShapedBy):
        return struct_info_of(node)
    if isinstance(node, expr.Var):
        return (DataflowVar if node in DATAFLOW_VARIABLES else Var)._of(node)
    if type(node) not in VIEWS:
        return viewed(node) if isinstance(node, Symbolic) else node
    return VIEWS[type(node)]._in(context, node)


def context_of(*values: Any) -> Module:
    found, waiting = EMPTY_RELAX, list(values)
    while waiting:
        value, more = waiting.pop(), EMPTY_RELAX
        if isinstance(value, list | tuple):
            waiting += value
        elif isinstance(value, GlobalVar) and (definition := value._definition) is not None:
            more = definition._context
            if definition._node not in (more.functions.get(value.name_hint), more.kernels.get(value.name_hint)):
                more = definition._added_to(more, value.name_hint)
        elif isinstance(value, Viewing):
            more = value._context
        found = merged(found, more)
    return found


def merged(first: Module, second: Module) -> Module:
    if first is EMPTY_RELAX or second is EMPTY_RELAX or first is second:
        return second if first is EMPTY_RELAX else first
    return replace(
        first, functions=first.functions.update(second.functions), kernels=first.kernels.update(second.kernels)
    )


def node_of(value: Any) -> Any:
    with blamed():
        return placed(as_operand(as_in_script(value)))


def placed(node: Any) -> Any:
    is_new = isinstance(node, expr.Expr) and node.span is None and not isinstance(node, expr.Var)
    return replace(node, span=here()) if is_new and not isinstance(node, (*expr.ATOMS, *expr.LITERALS)) else node


def spoken(word: Any, args: Iterable[Any], named: Mapping[str, Any] | None = None, subject: str = "") -> Any:
    """TVM's value for a call of a word of TVMScript."""
    args = list(args)
    return view(placed(said(word, args, named, subject)), context_of(args, list((named or {}).values())))


def part(name: str) -> Any:
    def read(self: Any) -> Any:
        value = getattr(self._node, name)
        return view(value if isinstance(value, expr.Node) else list(value), self._context)

    return property(read)


class Viewing(Object):
    _context: Module = EMPTY_RELAX

    @classmethod
    def _in(cls, context: Module, node: Any) -> Self:
        made = cls._of(node)
        made._context = context
        return made

    def _hold(self, node: Any, *parts: Any) -> None:
        self._node, self._context = placed(node), context_of(*parts)

    def _printed(self) -> expr.Expr:
        return self._node

    def script(self, **options: Any) -> str:
        text = function_text(expr.Function(pvector(), block_of(self._printed()), ANY), "expression", self._context)
        lines = [line[4:] for line in text.splitlines()[2:] if line != "    return R.null_value()"]
        shown = [line.removeprefix("return ") for line in lines if not line.endswith((" = T.int64()", " = Module"))]
        return "\n".join(shown)

    def show(self, *style: Any, **options: Any) -> None:
        print(self.script())

    def __repr__(self) -> str:
        return self.script()


def function_text(function: expr.Function, name: str, context: Module) -> str:
    with blamed():
        if isinstance(function.result_type, Hole) or isinstance(function.body.result, expr.If | expr.Function):
            with suppress(CompileError):
                function = Normalizer(context).function(function)
        unknown = {each: function for each in globals_used(function) if each not in context.functions}
        return print_function(without(context, name).with_functions({**unknown, name: function}), name)


def block_of(node: expr.Expr) -> expr.Block:
    return node if isinstance(node, expr.Block) else expr.as_block(node)


def _operator(name: str, swapped: bool = False) -> Callable[..., Any]:
    return lambda *args: spoken(vocabulary.look_up(f"R.{name}"), args[::-1] if swapped else args, {}, f"R.{name}")


@offered(EXPR, "ExprWithOp")
class Expr(Viewing, modules.Expr):
    _language = "relax"

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swapped=True)
    __truediv__, __floordiv__, __mod__ = _operator("divide"), _operator("floor_divide"), _operator("mod")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __pow__, __neg__, astype = _operator("power"), _operator("negative"), _operator("astype")

    @property
    def struct_info(self) -> Any:
        out, node = Normalizer(self._context), self._node
        with blamed():
            return struct_info_of(out.type_of(out.block(node) if isinstance(node, expr.Block) else out.value(node)))

    @property
    def ty(self) -> Any:
        with suppress(UntypedVariableError):
            return self.struct_info or MissingType()
        return MissingType()

    struct_info_ = property(lambda self: self.struct_info)
    checked_type = property(lambda self: checked_type_of(self.struct_info))

    def __call__(self, *args: Any) -> Any:
        return LANGUAGES["relax"].call(self, args)

    def __bool__(self) -> bool:
        match self._node:
            case expr.Constant():
                return truth_of_constant(self._node.value)
            case expr.PrimValue(type, real) if not type.symbols:
                return bool(real if type.value is None else type.value)
            case expr.Tuple() | expr.ShapeExpr():
                return len(known_as(Sized, self)) > 0
            case expr.Function() | expr.Text() | expr.Block():
                return True
        raise no_truth()

    def __getitem__(self, index: int) -> Any:
        """Python unpacks a tuple by this, so it must end in an `IndexError`."""
        fields = getattr(self.struct_info, "fields", None)
        return TupleGetItem(self, index if fields is None else range(len(fields))[index])

    def _as_module(self) -> IRModule:
        return VIEWS[expr.Function]([], self)._as_module()


@offered(EXPR)
@view_of(expr.Var)
class Var(Expr):
    def __init__(
        self, name_hint: Any = None, struct_info: Any = None, span: Any = None, *, name: Any = None, ty: Any = None
    ) -> None:
        if name is not None and name_hint is not None:
            raise TypeError("Specify either name or name_hint, not both")
        given, name = ty if struct_info is None else struct_info, name_hint if name is None else name
        if not isinstance(name := getattr(name, "name_hint", name), str):
            raise TypeError("name must be a str")
        if isinstance(given, list | tuple):
            raise TypeError("the type of a variable is no list: for a shape write R.Tensor(shape, dtype)")
        if isinstance(given, str):
            given = said(vocabulary.prim_type, [given])
        self._node = expr.Var(str(name), Hole() if given is None else type_from(given), span=here())

    name_hint = name = property(lambda self: self._node.name or ("lv" if isinstance(self, DataflowVar) else "gv"))
    vid = property(lambda self: self)

    def __repr__(self) -> str:
        return self.name_hint


@offered(EXPR)
class DataflowVar(Var):
    def __init__(self, *args: Any, **named: Any) -> None:
        super().__init__(*args, **named)
        DATAFLOW_VARIABLES.add(self._node)


@offered(EXPR)
@view_of(expr.Constant)
class Constant(Expr):
    def __init__(self, data: Any, struct_info: Any = None, span: Any = None, *, ty: Any = None) -> None:
        self._node = said(vocabulary.const, [np.asarray(data)])

    data = property(lambda self: NDArray(self._node.value))


@offered(f"{EXPR} script.relax")
def const(value: Any, dtype: Any = None) -> Constant:
    """As in TVM, NumPy's 64-bit numbers become 32-bit ones unless the dtype is given."""
    if isinstance(value, np.ndarray | np.generic):
        value = np.asarray(value)
        dtype = dtype or literal_dtype(value)
    return spoken(vocabulary.const, [value, dtype])


def _item(whole: Expr, items: Array, index: Any) -> Any:
    if isinstance(index, int) and not -len(items) <= index < len(items):
        raise IndexError(f"{type(whole).__name__} index out of range")
    return items[index]


@offered(EXPR)
@view_of(expr.ShapeExpr)
class ShapeExpr(Expr):
    def __init__(self, values: Any, span: Any = None) -> None:
        self._node = said(vocabulary.shape, [values])

    values = property(lambda self: viewed(self._node.type.sizes))

    def __getitem__(self, index: Any) -> Any:
        return _item(self, self.values, index)

    def __len__(self) -> int:
        return len(self._node.type.sizes)


@offered(EXPR)
@view_of(expr.PrimValue)
class PrimValue(Expr):
    def __init__(self, value: Any, dtype: Any = None, span: Any = None) -> None:
        self._node = said(vocabulary.prim_value, [value, dtype])

    dtype = property(lambda self: self._node.type.dtype)
    value = property(lambda self: viewed(self._node.real if self._node.type.value is None else self._node.type.value))


@offered(EXPR, "StringImm", "DataTypeImm")
@view_of(expr.Text)
class StringImm(Expr):
    def __init__(self, value: str, span: Any = None) -> None:
        self._node = expr.Text(str(value))

    value = property(lambda self: self._node.value)


@offered(EXPR, "ExternFunc", "extern")
class ExternFunc(Expr):
    def __init__(self, global_symbol: str, struct_info: Any = None, span: Any = None, *, ty: Any = None) -> None:
        self._node = expr.Text(str(global_symbol))

    global_symbol = property(lambda self: self._node.value)

    def _key(self) -> Any:
        return "extern", self.global_symbol


@offered(EXPR)
@view_of(expr.Tuple)
class Tuple(Expr):
    def __init__(self, fields: Iterable[Any], span: Any = None) -> None:
        self._hold(node_of(listed := list(fields)), listed)

    fields = part("fields")

    def __getitem__(self, index: Any) -> Any:
        return _item(self, self.fields, index)

    def __len__(self) -> int:
        return len(self._node.fields)


@offered(EXPR)
@view_of(expr.Projection)
class TupleGetItem(Expr):
    def __init__(self, tuple_value: Any, index: int, span: Any = None) -> None:
        self._hold(said(vocabulary.field_of, [tuple_value, index]), tuple_value)

    tuple_value = part("value")
    index = property(lambda self: self._node.index)


@offered(EXPR)
@view_of(expr.If)
class If(Expr):
    def __init__(self, cond: Any, true_branch: Any, false_branch: Any, span: Any = None) -> None:
        branches = [block_of(node_of(branch)) for branch in (true_branch, false_branch)]
        self._hold(expr.If(node_of(cond), *branches), cond, true_branch, false_branch)

    cond, true_branch, false_branch = part("condition"), part("then"), part("otherwise")


offer(EXPR, get_shape_of=lambda expr: expr.struct_info.shape)
