"""The classes of patterns that `relay.dataflow_pattern` and `relax.dpl` share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from ...ir import expr
from ...ir.equality import structurally_equal
from ...ir.types import Type
from ...passes import graph_patterns as core
from ...passes.graph_matching import OperatorName
from ...passes.user_patterns.nested_matching import Deferred, without_scope
from .modules import Op
from .namespaces import offer, offered
from .numbers import viewed
from .objects import Array, Object, refused, unwrapped

RELAY, RELAX = "relay.dataflow_pattern", "relax.dpl relax.dpl.pattern"
_BOTH = f"{RELAY} {RELAX}"


def _operator(name: str) -> Callable[..., Any]:
    return lambda left, right: DFPattern._of(core.Named(frozenset([name, f"relax.{name}"])))(left, right)


def node_of_pattern(pattern: Any) -> core.GraphPattern:
    if not isinstance(pattern, DFPattern):
        raise refused(f"expected a pattern, but got a {type(pattern).__name__}")
    return pattern._node


def nodes_of_patterns(patterns: Iterable[Any]) -> tuple[core.GraphPattern, ...]:
    return tuple(map(node_of_pattern, patterns))


@offered(_BOTH)
class DFPattern(Object):
    """Each language adds the methods that only it has."""

    matchers: ClassVar[dict[str, Callable[..., dict[Any, Any] | None]]] = {}  # by language

    __add__, __sub__ = _operator("add"), _operator("subtract")
    __mul__, __truediv__ = _operator("multiply"), _operator("divide")

    def __call__(self, *args: Any, varg_default_wildcard: bool = False, add_constraint: bool = True) -> CallPattern:
        return CallPattern(self, None if args == (None,) else args, varg_default_wildcard, add_constraint)

    def __or__(self, other: DFPattern) -> DFPattern:
        return OrPattern(self, other)

    def __and__(self, other: DFPattern) -> DFPattern:
        return AndPattern(self, other)

    def __invert__(self) -> DFPattern:
        return NotPattern(self)

    def __getitem__(self, index: int | None) -> Any:
        return TupleGetItemPattern(self, index)

    __iter__ = None  # or Python would iterate by `__getitem__`, without end

    def has_type(self, ttype: Any) -> DFPattern:
        return TypePattern(self, ttype)

    has_struct_info = has_ty = has_type

    def has_dtype(self, dtype: str) -> DFPattern:
        return DataTypePattern(self, dtype)

    def has_shape(self, shape: Any) -> DFPattern:
        return ShapePattern(self, shape)

    def has_attr(self, attrs: Mapping[str, Any]) -> DFPattern:
        return AttrPattern(self, attrs)

    def optional(self, option_constructor: Callable[[DFPattern], DFPattern]) -> DFPattern:
        return self | option_constructor(self)

    def extract_matched_expr(self, expr: Any, var2val: Mapping[Any, Any] | None = None) -> dict[Any, Any] | None:
        return self.matchers[getattr(expr, "_language", None) or "relax"](self, expr, var2val or {})

    def match(self, expr: Any, var2val: Mapping[Any, Any] | None = None) -> bool:
        return self.extract_matched_expr(expr, var2val) is not None

    def __repr__(self) -> str:
        parts = ", ".join(repr(value) for name, value in vars(self).items() if not name.startswith("_"))
        return f"{type(self).__name__}({parts})"


def method_of_patterns(*names: str) -> Callable[[Any], Any]:
    def add(function: Any) -> Any:
        for name in names or [function.__name__]:
            setattr(DFPattern, name, function)
        return function

    return add


@offered(_BOTH, "WildcardPattern", "wildcard")
class WildcardPattern(DFPattern):
    def __init__(self) -> None:
        self._node = core.wildcard()


@offered(RELAY, "WildcardPattern", "wildcard")
class RedirectablePattern(WildcardPattern):
    def __init__(self) -> None:
        target = self._target = list[core.GraphPattern]()
        self._node = Deferred(lambda: target[-1] if target else None)

    def redirect_to(self, pat: DFPattern) -> None:
        self._target.append(node_of_pattern(pat))


@offered(_BOTH, "ExprPattern", "is_expr")
class ExprPattern(DFPattern):
    def __init__(self, expr: Any) -> None:
        self.expr = expr
        is_operator = isinstance(expr, Op)
        self._node = core.is_op(expr.name) if is_operator else core.Is(lambda x: structurally_equal(x, expr._node))


@offered(_BOTH)
def is_op(op_name: str) -> DFPattern:
    return ExprPattern(Op.get(op_name))


@offered(_BOTH, "VarPattern", "is_var")
class VarPattern(DFPattern):
    def __init__(self, name: str = "", *, name_hint: str = "") -> None:
        self.name = name or name_hint
        self._node = core.is_var(self.name)


@offered(RELAY, "ConstantPattern", "is_constant")
@offered(RELAX, "ConstantPattern", "is_const")
class ConstantPattern(DFPattern):
    def __init__(self) -> None:
        self._node = core.is_const()


@offered(_BOTH)
class CallPattern(DFPattern):
    """Without `args`, any will do."""

    on_creation: ClassVar[list[Callable[[CallPattern], None]]] = []

    def __init__(
        self, op: DFPattern, args: Any, varg_default_wildcard: bool = False, add_constraint: bool = True
    ) -> None:
        self.op, self.args = op, Array(args or ())
        allows_more = varg_default_wildcard or args is None
        self._node = node_of_pattern(op)(*nodes_of_patterns(self.args), allows_more=allows_more)
        for notify in self.on_creation if add_constraint else ():
            notify(self)


@offered(_BOTH)
class FunctionPattern(DFPattern):
    def __init__(self, params: Any, body: DFPattern) -> None:
        self.params, self.body = None if params is None else Array(params), body

        def split(value: expr.Expr) -> list[list[expr.Expr]]:
            if not isinstance(value, expr.Function):
                return []
            return [[*(() if params is None else value.params), without_scope(value.body)]]

        self._node = core.Parted(split, nodes_of_patterns([*(self.params or ()), body]))


class TupleOfPatterns(DFPattern):
    """Without `fields`, any will do."""

    def __init__(self, fields: Any) -> None:
        self.fields = Array(fields or ())
        any_tuple = core.Parted(lambda value: [[]] * isinstance(value, expr.Tuple))
        self._node = any_tuple if fields is None else core.is_tuple(nodes_of_patterns(self.fields))

    def __len__(self) -> int:
        return len(self.fields)

    def __bool__(self) -> bool:
        return True


@offered(_BOTH, "TupleGetItemPattern", "is_tuple_get_item")
class TupleGetItemPattern(DFPattern):
    def __init__(self, tuple_value: DFPattern, index: int | None = None) -> None:
        self.tuple, self.index = tuple_value, -1 if index is None else index
        self._node = core.is_tuple_get_item(node_of_pattern(tuple_value), None if self.index == -1 else self.index)


@offered(RELAY, "AltPattern")
@offered(RELAX)
class OrPattern(DFPattern):
    def __init__(self, left: DFPattern, right: DFPattern) -> None:
        self.left, self.right, self._node = left, right, core.Either(*nodes_of_patterns([left, right]))


@offered(RELAX)
class AndPattern(DFPattern):
    def __init__(self, left: DFPattern, right: DFPattern) -> None:
        self.left, self.right, self._node = left, right, core.Both(*nodes_of_patterns([left, right]))


@offered(RELAX, "NotPattern", "deny", "reject")
class NotPattern(DFPattern):
    def __init__(self, to_reject: DFPattern) -> None:
        self.reject, self._node = to_reject, ~node_of_pattern(to_reject)


@offered(_BOTH, "TypePattern", "StructInfoPattern")
class TypePattern(DFPattern):
    """In Relay the type must be this very one, and in Relax it must fit it."""

    relax_type: ClassVar[Callable[[Any], Type | None]]  # None for one of Relay's

    def __init__(self, pattern: DFPattern, ty: Any) -> None:
        self.pattern, inner = pattern, node_of_pattern(pattern)
        self.type = self.ty = self.struct_info = ty
        if (wanted := TypePattern.relax_type(ty)) is None:
            self._node = inner & core.Where(lambda _, type: structurally_equal(type, ty._node))
        else:
            self._node = inner.has_type(wanted)


@offered(_BOTH)
class DataTypePattern(DFPattern):
    def __init__(self, pattern: DFPattern, dtype: Any) -> None:
        self.pattern, self.dtype, self._node = pattern, dtype, node_of_pattern(pattern).has_dtype(str(dtype))


@offered(_BOTH)
class ShapePattern(DFPattern):
    def __init__(self, pattern: DFPattern, shape: Any) -> None:
        self.pattern, self.shape = pattern, viewed(list(shape))
        self._node = node_of_pattern(pattern).has_shape(unwrapped(list(shape)))


@offered(_BOTH)
class AttrPattern(DFPattern):
    """The attributes are those of a call, a function or an operator."""

    def __init__(self, pattern: DFPattern, attrs: Mapping[str, Any]) -> None:
        self.pattern, self.attrs, wanted = pattern, viewed(dict(attrs)), unwrapped(attrs)

        def is_such_an_operator(value: expr.Expr) -> bool:
            return isinstance(value, OperatorName) and all(Op._of(value.name).get_attr(k) == wanted[k] for k in wanted)

        self._node = node_of_pattern(pattern) & (core.wildcard().has_attr(wanted) | core.Is(is_such_an_operator))


def _on_any(kind: Callable[[DFPattern, Any], DFPattern]) -> Callable[..., DFPattern]:
    return lambda wanted, pattern=None: kind(WildcardPattern() if pattern is None else pattern, wanted)


offer(_BOTH, has_type=_on_any(TypePattern), has_dtype=_on_any(DataTypePattern), has_attr=_on_any(AttrPattern))
offer(RELAY, has_shape=_on_any(ShapePattern))
offer(RELAX, has_struct_info=_on_any(TypePattern))
