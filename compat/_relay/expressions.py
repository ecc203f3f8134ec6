"""Relay's expressions and patterns. Each is a view of one of our nodes, nested and shared as it was built."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from pyrsistent import pvector

from ...base.errors import CompileError
from ...frontend.relax.operands import as_attribute
from ...frontend.relay.parser import read_prelude
from ...frontend.relay.printer import print_relay
from ...ir import expr, types
from ...ir.dtypes import TABLE
from ...ir.graphs import free_variables, with_replacements
from ...ir.module import Module
from ...ir.operator import Operator
from ...ir.types import TypeVar
from ...ops.attributes import instantiate
from ...ops.registry import RELAY_OPERATORS
from ...passes.checking.checks import normalize
from ...passes.checking.normalize_relay import normal_function
from ...passes.requested.nest import nested
from ...passes.user_patterns.node_types import node_types
from ...vm.boundary.tensor_arguments import literal_dtype
from .._core.modules import LANGUAGES, BaseFunc, Expr, GlobalVar, IRModule, Op, checked, unwrapped_tuple
from .._core.namespaces import offer, offered
from .._core.numbers import viewed
from .._core.objects import Array, Attrs, Object, Views, blamed, here, refused, unwrapped
from .._core.truth import no_truth, truth_by_type, truth_of_constant
from .._core.values import DataType, NDArray
from .generated import Generated
from .types import Constructor, TensorType, TypeData, annotation_view, as_type, type_view, type_views

_EXPR = "relay relay.expr"
_ADT = "relay relay.adt"
_VIEWS = Views({expr.Global: GlobalVar})
_inferred: WeakKeyDictionary[expr.Node, types.Type] = WeakKeyDictionary()
_nested: WeakKeyDictionary[expr.Function, expr.Function] = WeakKeyDictionary()

Op.known.update(RELAY_OPERATORS)
offer("relay.op relay.op.op", get=Op.get)


def view(node: Any) -> Any:
    while isinstance(node, expr.Block) and not node.bindings:
        node = node.result
    return _VIEWS[type(node)]._of(node)


def known_type(node: expr.Node) -> types.Type | None:
    type = _inferred.get(node) or getattr(node, "type", None)
    return None if type is None or any(isinstance(each, types.Hole) for each in type.variables) else type


def record_types(root: expr.Expr, module: Module) -> None:
    """Give the nodes of an expression, as it was built, their `checked_type`."""
    function = view(root)._as_function()
    found = node_types(function, Generated.supply(module, function))
    _inferred.update(found.items())
    if isinstance(root, expr.Function):
        _inferred[root] = found[function]


def views(nodes: Iterable[Any]) -> Array:
    return Array(map(view, nodes))


def as_node(value: Any) -> Any:
    """A constructor that is used as a value is the function that applies it."""
    if isinstance(value := unwrapped_tuple(value), Constructor):
        params = [Var(f"field{n}") for n in range(len(value.inputs))]
        return Function(params, value(*params))._node
    if not isinstance(value, Expr) or isinstance(value, Op) or value._language == "relax":
        advice = (
            "write relay.const(...) for a number or an array" if isinstance(value, int | float | np.ndarray) else None
        )
        raise refused(f"expected a Relay expression, but got a {type(value).__name__}", advice)
    return value._node


def _nodes(values: Iterable[Any]) -> Any:
    return pvector(map(as_node, values))


def _scope(value: Any) -> expr.Block:
    return expr.Block(pvector(), as_node(value), span=here())


def _type_parameter(given: Any) -> TypeVar:
    if not isinstance(variable := as_type(given), TypeVar):
        raise refused(f"a type parameter must be a TypeVar, not {variable}")
    return variable


def _binder(value: Any) -> expr.Var:
    if not isinstance(value, Var):
        raise refused(f"expected a relay.Var, but got a {type(value).__name__}")
    return value._node


def _view_of(places: str, *kinds: type) -> Callable[[Any], Any]:
    return lambda cls: offered(places)(_VIEWS.of(*kinds)(cls))


def _part(field: str) -> Any:
    """A property that views a field of the node."""
    return property(lambda self: (views if isinstance(part := getattr(self._node, field), Sequence) else view)(part))


def _infix(name: str, swapped: bool = False) -> Callable[[Any, Any], Any]:
    return lambda left, right: Call(Op.get(name), [right, left] if swapped else [left, right])


@offered(_EXPR, "ExprWithOp")
class RelayExpr(Expr):
    _language = "relay"
    __add__, __radd__ = _infix("add"), _infix("add", swapped=True)
    __sub__, __rsub__ = _infix("subtract"), _infix("subtract", swapped=True)
    __mul__, __rmul__ = _infix("multiply"), _infix("multiply", swapped=True)
    __truediv__, __rtruediv__ = _infix("divide"), _infix("divide", swapped=True)
    __lt__, __le__, __gt__, __ge__ = _infix("less"), _infix("less_equal"), _infix("greater"), _infix("greater_equal")

    def __neg__(self) -> Any:
        return Call(Op.get("negative"), [self])

    def __call__(self, *args: Any) -> Any:
        return Call(self, args)

    def __bool__(self) -> bool:
        if isinstance(self._node, expr.Constant):
            return truth_of_constant(self._node.value)
        if isinstance(self._node, expr.Var):
            return truth_by_type(self._node.type)
        if isinstance(self._node, expr.Tuple | expr.Function):
            return isinstance(self._node, expr.Function) or bool(self._node.fields)
        try:
            return truth_by_type(self._as_module()._ir.functions["main"].result_type)
        except CompileError:
            raise no_truth() from None

    def astype(self, dtype: Any) -> Any:
        return Call(Op.get("cast"), [self], {"dtype": DataType(dtype)})

    @property
    def checked_type(self) -> Any:
        if (type := known_type(self._node)) is None:
            raise UntypedError(
                "the type of this expression is not known yet", here(), "run relay.transform.InferType()"
            )
        return type_view(type)

    def _as_function(self) -> expr.Function:
        """Free variables become parameters."""
        if isinstance(self._node, expr.Function):
            return (
                replace(self._node, params=self._node.params.extend(free))
                if (free := free_variables(self._node))
                else self._node
            )
        return Function(views(free_variables(self._node)), self)._node

    def _as_module(self) -> IRModule:
        name = self._node.attrs.get("global_symbol", "main") if isinstance(self._node, expr.Function) else "main"
        return IRModule({name: Function._of(self._as_function())})

    def _added_to(self, module: Module, name: str) -> Module:
        function = self._as_function()
        return Generated.supply(module, function).with_functions({name: function})

    def _compared(self) -> Any:
        return normal_function(self._node if isinstance(self, Function) else Function([], self)._node)

    def astext(self, show_meta_data: bool = True, annotate: Any = None) -> str:
        return self._as_module().astext()

    def __str__(self) -> str:
        return self.astext().partition("\n\n")[2].partition("\n#[metadata]")[0].strip()

    __repr__ = __str__


class UntypedError(CompileError, ValueError):
    pass


@_view_of(_EXPR, expr.Var)
class Var(RelayExpr):
    def __init__(self, name_hint: str, type_annotation: Any = None, span: Any = None) -> None:
        self._node = expr.Var(str(name_hint), as_type(type_annotation), span=here())

    name_hint = property(lambda self: self._node.name)
    vid = property(lambda self: self)
    type_annotation = property(lambda self: annotation_view(self._node.type))

    def __str__(self) -> str:
        return f"%{self.name_hint}" + (f": {self.type_annotation}" if self.type_annotation else "")

    __repr__ = __str__


@offered(_EXPR)
def var(
    name_hint: str, type_annotation: Any = None, shape: Any = None, dtype: Any = "float32", span: Any = None
) -> Var:
    if type_annotation is not None and shape is not None:
        raise ValueError("give a variable either a type or a shape")
    if isinstance(type_annotation, str):
        shape, dtype = (), type_annotation
    return Var(name_hint, type_annotation if shape is None else TensorType(shape, dtype))


@_view_of(_EXPR, expr.Constant)
class Constant(RelayExpr):
    def __init__(self, data: Any, span: Any = None) -> None:
        array = np.asarray(data)
        self._node = expr.constant(array.astype(DataType(array.dtype), copy=False), here())

    data = property(lambda self: NDArray(self._node.value))


@offered(f"{_EXPR} relay.op")
@np.errstate(under="ignore")
def const(value: Any, dtype: Any = None, span: Any = None) -> Constant:
    """Without a dtype, 64 bits narrow to 32, unless the value is a tensor of TVM's."""
    if isinstance(value, NDArray):
        return Constant(value)
    dtype = dtype.dtype if isinstance(dtype, TensorType) else dtype
    if (array := np.asarray(value)).dtype.name not in TABLE:
        raise refused(f"a constant is a number or an array, not a {type(value).__name__}")
    return Constant(array.astype(DataType(dtype or literal_dtype(array))))


class OperatorAttrs(Attrs):
    def __init__(self, operator: Operator) -> None:
        values = {name: getattr(operator, name) for name in operator.defaults}
        unset_dtypes = {name: "" for name, value in values.items() if name.endswith("dtype") and value is None}
        super().__init__(values | unset_dtypes, viewed)


@_view_of(_EXPR, expr.Apply, expr.Call, expr.Construct)
class Call(RelayExpr):
    def __init__(
        self, op: Any, args: Iterable[Any], attrs: Any = None, type_args: Any = None, span: Any = None
    ) -> None:
        if isinstance(op, Constructor):
            self._node = expr.Construct(op._node, _nodes(args), span=here())
        elif isinstance(op, Op) and op.name in RELAY_OPERATORS:
            with blamed(op.name):
                declared = RELAY_OPERATORS[op.name]
                given = {
                    name: value
                    for name, value in unwrapped(attrs or {}).items()
                    if name not in declared.ignored_attributes
                }
                self._node = expr.Apply(instantiate(declared, given), _nodes(args), span=here())
        else:
            self._node = expr.Call(as_node(op), _nodes(args), span=here())

    args = _part("args")

    @property
    def type_args(self) -> Array:
        """As in TVM, an operator's are the types of its operands once it is checked. A generic call's are not kept."""
        is_checked = isinstance(self._node, expr.Apply) and self._node in _inferred
        return Array(arg.checked_type for arg in self.args if is_checked)

    @property
    def op(self) -> Any:
        if isinstance(self._node, expr.Apply):
            return Op._of(self._node.operator.relay_name)
        return (
            Constructor._of(self._node.constructor)
            if isinstance(self._node, expr.Construct)
            else view(self._node.callee)
        )

    @property
    def attrs(self) -> Attrs | None:
        return OperatorAttrs(self._node.operator) or None if isinstance(self._node, expr.Apply) else None


@_view_of(_EXPR, expr.Tuple)
class Tuple(RelayExpr):
    def __init__(self, fields: Iterable[Any], span: Any = None) -> None:
        self._node = expr.Tuple(_nodes(fields), span=here())

    fields = _part("fields")

    def __getitem__(self, index: int) -> Any:
        return self.fields[index]

    def __len__(self) -> int:
        return len(self.fields)


@_view_of(_EXPR, expr.Projection)
class TupleGetItem(RelayExpr):
    def __init__(self, tuple_value: Any, index: int, span: Any = None) -> None:
        if index < 0:
            raise refused(f"a tuple has no field {index}")
        self._node = expr.Projection(as_node(tuple_value), int(index), span=here())

    tuple_value = _part("value")
    index = property(lambda self: self._node.index)


@offered(_EXPR)
class TupleWrapper:
    """The result of an operator that gives a tuple of known length."""

    def __init__(self, tuple_value: Any, size: int) -> None:
        self.tuple_value, self.size = tuple_value, size

    def astuple(self) -> Any:
        return self.tuple_value

    def _unwrapped(self) -> Any:
        return self.tuple_value._node

    def astext(self) -> str:
        return self.tuple_value.astext()

    def __getitem__(self, index: int) -> TupleGetItem:
        return TupleGetItem(self.tuple_value, range(self.size)[index])

    def __iter__(self) -> Iterator[TupleGetItem]:
        return (self[index] for index in range(self.size))

    def __len__(self) -> int:
        return self.size


@_view_of(_EXPR, expr.Block)
class Let(RelayExpr):
    def __init__(self, variable: Var, value: Any, body: Any, span: Any = None) -> None:
        binding = expr.Binding(_binder(variable), as_node(value), span=here())
        self._node = expr.Block(pvector([binding]), as_node(body), span=binding.span)

    var = property(lambda self: view(self._node.bindings[0].var))
    value = property(lambda self: view(self._node.bindings[0].value))
    body = _part("result")


@_view_of(_EXPR, expr.If)
class If(RelayExpr):
    def __init__(self, cond: Any, true_branch: Any, false_branch: Any, span: Any = None) -> None:
        self._node = expr.If(as_node(cond), _scope(true_branch), _scope(false_branch), span=here())

    cond, true_branch, false_branch = _part("condition"), _part("then"), _part("otherwise")


@_view_of(_EXPR, expr.RefNew)
class RefCreate(RelayExpr):
    def __init__(self, value: Any, span: Any = None) -> None:
        self._node = expr.RefNew(as_node(value), span=here())

    value = _part("value")


@_view_of(_EXPR, expr.RefRead)
class RefRead(RelayExpr):
    def __init__(self, ref: Any, span: Any = None) -> None:
        self._node = expr.RefRead(as_node(ref), span=here())

    ref = _part("ref")


@_view_of(_EXPR, expr.RefWrite)
class RefWrite(RelayExpr):
    def __init__(self, ref: Any, value: Any, span: Any = None) -> None:
        self._node = expr.RefWrite(as_node(ref), as_node(value), span=here())

    ref, value = _part("ref"), _part("value")


@_view_of("relay relay.function relay.expr", expr.Function)
class Function(RelayExpr, BaseFunc):
    def __init__(
        self,
        params: Iterable[Var],
        body: Any,
        ret_type: Any = None,
        type_params: Any = None,
        attrs: Any = None,
        span: Any = None,
    ) -> None:
        generic = tuple(map(_type_parameter, type_params or ()))
        with blamed():
            marks = as_attribute(unwrapped(attrs or {}))
        self._node = expr.Function(
            pvector(map(_binder, params)), _scope(body), as_type(ret_type), generic, marks, span=here()
        )

    params, body = _part("params"), _part("body")
    type_params = property(lambda self: type_views(self._node.type_params))
    ret_type = property(lambda self: annotation_view(self._node.result_type))


@offered(_ADT)
class Pattern(Object):
    pass


@_view_of(_ADT, expr.Wildcard)
class PatternWildcard(Pattern):
    def __init__(self) -> None:
        self._node = expr.Wildcard(span=here())


@_view_of(_ADT, expr.VarPattern)
class PatternVar(Pattern):
    def __init__(self, var: Var) -> None:
        self._node = expr.VarPattern(_binder(var), span=here())

    var = _part("var")


def _of_kind(kind: type, values: Iterable[Any] | None) -> Any:
    values = list(values or ())
    if not all(isinstance(value, kind) for value in values):
        raise refused(f"expected a relay.{kind.__name__}")
    return pvector(value._node for value in values)


@_view_of(_ADT, expr.ConstructorPattern)
class PatternConstructor(Pattern):
    def __init__(self, constructor: Constructor, patterns: Iterable[Pattern] | None = None) -> None:
        self._node = expr.ConstructorPattern(
            _of_kind(Constructor, [constructor])[0], _of_kind(Pattern, patterns), span=here()
        )

    constructor = property(lambda self: Constructor._of(self._node.constructor))
    patterns = _part("fields")


@_view_of(_ADT, expr.TuplePattern)
class PatternTuple(Pattern):
    def __init__(self, patterns: Iterable[Pattern] | None = None) -> None:
        self._node = expr.TuplePattern(_of_kind(Pattern, patterns), span=here())

    patterns = _part("fields")


@_view_of(_ADT, expr.Clause)
class Clause(Object):
    def __init__(self, lhs: Pattern, rhs: Any) -> None:
        self._node = expr.Clause(_of_kind(Pattern, [lhs])[0], _scope(rhs), span=here())

    lhs, rhs = _part("pattern"), _part("body")


@_view_of(_ADT, expr.Match)
class Match(RelayExpr):
    def __init__(self, data: Any, clauses: Iterable[Clause], complete: bool = True, span: Any = None) -> None:
        self._node = expr.Match(as_node(data), _of_kind(Clause, clauses), bool(complete), span=here())

    data, clauses = _part("value"), _part("clauses")
    complete = property(lambda self: self._node.complete)


@offered(_EXPR)
def bind(expr: Any, binds: Any) -> Any:
    """A function loses the parameters that are bound, and gains those that the values bring."""
    replacements = {_binder(key): as_node(value) for key, value in binds.items()}
    bound = view(with_replacements(as_node(expr), replacements))
    if not isinstance(bound, Function):
        return bound
    kept = Function._of(replace(bound._node, params=pvector(p for p in bound._node.params if p not in replacements)))
    brought = [each for each in free_variables(kept._node) if each not in free_variables(as_node(expr))]
    return Function._of(replace(kept._node, params=kept._node.params.extend(brought)))


class _Relay:
    call = staticmethod(Call)
    definition = staticmethod(TypeData.viewing)

    def function(self, module: Module, name: str, is_checked: bool) -> Any:
        function = module.functions[name]
        if is_checked and function not in _nested:
            with blamed():
                _nested[function], inferred = nested(function)
            _inferred.update(inferred.items())
        for definition in module.types.values():
            TypeData.viewing(definition)
        return view(_nested[function] if is_checked else function)

    def text(self, module: Module) -> str:
        with blamed():
            return print_relay(normalize(module), is_typed=False)

    @staticmethod
    @cache
    def prelude() -> Module:
        return checked(read_prelude())


LANGUAGES["relay"] = _Relay()
