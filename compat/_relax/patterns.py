"""`relax.dpl`: patterns over the dataflow graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from ...ir import expr
from ...ir.equality import structurally_equal
from ...passes import graph_patterns as core
from ...passes.composites.spell_out import spelt_out
from ...passes.optimising.propagate_copies import Propagator
from ...passes.requested.drop_unused import without_unused_bindings
from .._core.modules import Op
from .._core.namespaces import offer, offered
from .._core.objects import Object, blamed, unwrapped
from .expressions import DATAFLOW_VARIABLES, context_of, node_of, view
from .functions import Function
from .functors import PyExprMutator
from .types import type_from

_DPL = "relax.dpl relax.dpl.pattern"
_IS_DATAFLOW_VARIABLE = core.Where(lambda value, _: value in DATAFLOW_VARIABLES)


def _operator(name: str) -> Callable[..., Any]:
    return lambda left, right: is_op(f"relax.{name}")(left, right)


@offered(_DPL)
class DFPattern(Object):
    __add__, __sub__ = _operator("add"), _operator("subtract")
    __mul__, __truediv__ = _operator("multiply"), _operator("divide")

    def __call__(self, *args: DFPattern, varg_default_wildcard: bool = False, add_constraint: bool = True) -> DFPattern:
        return DFPattern._of(self._node(*unwrapped(args), allows_more=varg_default_wildcard))

    def __or__(self, other: DFPattern) -> DFPattern:
        return DFPattern._of(self._node | other._node)

    def __and__(self, other: DFPattern) -> DFPattern:
        return DFPattern._of(self._node & other._node)

    def __invert__(self) -> DFPattern:
        return DFPattern._of(~self._node)

    def __getitem__(self, index: int) -> DFPattern:
        return DFPattern._of(core.is_tuple_get_item(self._node, index))

    __iter__ = None  # or Python would iterate by `__getitem__`, without end

    def has_struct_info(self, struct_info: Any) -> DFPattern:
        return DFPattern._of(self._node.has_type(type_from(struct_info)))

    has_type = has_ty = has_struct_info

    def has_dtype(self, dtype: str) -> DFPattern:
        return DFPattern._of(self._node.has_dtype(dtype))

    def has_shape(self, shape: Any) -> DFPattern:
        return DFPattern._of(self._node.has_shape(unwrapped(list(shape))))

    def has_attr(self, attrs: Mapping[str, Any]) -> DFPattern:
        return DFPattern._of(self._node.has_attr(unwrapped(attrs)))

    def extract_matched_expr(self, expr: Any, var2val: Mapping[Any, Any] | None = None) -> dict[Any, Any] | None:
        return self._matched(expr, unwrapped(var2val or {}))

    def _matched(self, subject: Any, values: Mapping[expr.Var, expr.Expr]) -> dict[Any, Any] | None:
        context = context_of(subject)
        node = core.OperatorName(subject.name) if isinstance(subject, Op) else node_of(subject)
        with blamed():
            found = (matcher := core.Matcher(context, values)).match(self._node, node)
        if found is None:
            return None
        # What a wildcard matched stays a variable, so that a rewrite does not compute it again.
        values_found = {
            part: source if type(part) is core.GraphPattern else matcher.value_of(source)
            for part, source in found.items()
        }
        return {
            DFPattern._of(part): Op.get(value.name) if isinstance(value, core.OperatorName) else view(value, context)
            for part, value in values_found.items()
        }

    def match(self, expr: Any, var2val: Mapping[Any, Any] | None = None) -> bool:
        return self.extract_matched_expr(expr, var2val) is not None


def _maker(make: Callable[..., core.GraphPattern]) -> Callable[..., DFPattern]:
    return lambda *args, **named: DFPattern._of(make(*unwrapped(args), **unwrapped(named)))


wildcard = _maker(core.wildcard)
is_tuple = _maker(core.is_tuple)


def is_gv(name: str = "") -> DFPattern:
    """As in TVM, a part of the name is enough: `matmul` finds `matmul1` too."""
    return DFPattern._of(core.Where(lambda value, _: isinstance(value, expr.Global) and name in value.name))


@offered(_DPL)
def is_op(op_name: str) -> DFPattern:
    return DFPattern._of(core.is_op(Op.get(op_name).name))


@offered(_DPL, "is_expr", "ExprPattern")
def is_expr(value: Any) -> DFPattern:
    if isinstance(value, Op):
        return is_op(value.name)
    return DFPattern._of(core.Where(lambda found, _: structurally_equal(found, value._node)))


def _extern(name: str) -> DFPattern:
    return DFPattern._of(core.Where(lambda value, _: isinstance(value, expr.Text) and name in ("", value.value)))


def _kernel_call(operator: str, callee: DFPattern, args: Any) -> DFPattern:
    if isinstance(args, list | tuple):  # our IR may hold a lone tensor without a tuple
        args = is_tuple(args) | args[0] if len(args) == 1 else is_tuple(args)
    return is_op(operator)(callee, _or_wildcard(args), varg_default_wildcard=True)


@offered(_DPL)
def make_fused_bias_activation_pattern(op_name: str, with_bias: bool = False, activation: Any = None) -> DFPattern:
    out = is_op(op_name)(wildcard(), wildcard())
    out = out + wildcard() if with_bias else out
    return is_op(activation)(out) if activation else out


def _or_wildcard(pattern: DFPattern | None) -> DFPattern:
    return wildcard() if pattern is None else pattern


def _offer(names: str, function: Callable[..., Any]) -> None:
    offer(_DPL, **dict.fromkeys(names.split(), function))


_offer("wildcard WildcardPattern", wildcard)
_offer("is_gv GlobalVarPattern", is_gv)
_offer("is_tuple TuplePattern", is_tuple)
_offer("is_const ConstantPattern", _maker(core.is_const))
_offer("is_var VarPattern", _maker(core.is_var))
_offer("is_tuple_get_item TupleGetItemPattern", _maker(core.is_tuple_get_item))
_offer("is_dfv DataflowVarPattern", lambda name="": DFPattern._of(core.is_var(name) & _IS_DATAFLOW_VARIABLE))
_offer("DataTypePattern", DFPattern.has_dtype)
_offer("ShapePattern", DFPattern.has_shape)
_offer("AttrPattern", DFPattern.has_attr)
_offer("StructInfoPattern TypePattern", DFPattern.has_struct_info)
_offer("OrPattern", DFPattern.__or__)
_offer("AndPattern", DFPattern.__and__)
_offer("NotPattern deny", DFPattern.__invert__)
_offer("ExternFuncPattern", _extern)
_offer(
    "CallPattern", lambda op, args, varg_default_wildcard=False: op(*args, varg_default_wildcard=varg_default_wildcard)
)
_offer("has_type has_struct_info", lambda type, pattern=None: _or_wildcard(pattern).has_type(type))
_offer("has_dtype", lambda dtype, pattern=None: _or_wildcard(pattern).has_dtype(dtype))
_offer("has_attr", lambda attrs, pattern=None: _or_wildcard(pattern).has_attr(attrs))
_offer("is_call_tir", lambda func_name, args=None: _kernel_call("relax.call_tir", is_gv(func_name), args))
_offer(
    "is_call_packed", lambda func_name, args=None: _extern(func_name)(*args or (), varg_default_wildcard=args is None)
)
_offer("is_call_dps_packed", lambda name, args=None: _kernel_call("relax.call_dps_packed", _extern(name), args))


class _Rewriter(PyExprMutator):
    def __init__(self, pattern: DFPattern, rewriter: Callable[..., Any]) -> None:
        super().__init__()
        self._alternatives = [list(map(DFPattern._of, path)) for path in core.alternatives(pattern._node)]
        self._rewriter = rewriter
        self._named: set[Any] = set()  # what is bound or returned, as opposed to an operand

    def _rewritten(self, op: Any) -> Any:
        """A rewriter declines an alternative by returning its argument or None."""
        value = self.visit_expr_post_order(op)
        for *choices, alternative in self._alternatives:
            if (found := alternative._matched(value, self.builder_._values)) is not None:
                new = self._rewriter(value, found | dict.fromkeys(choices, value))
                if new is not None and not value.same_as(new):
                    return new
        return value

    def _rewritten_if_named(self, op: Any) -> Any:
        return self._rewritten(op) if op in self._named else self.visit_expr_post_order(op)

    visit_call_ = visit_tuple_getitem_ = _rewritten
    visit_tuple_ = visit_constant_ = _rewritten_if_named

    def visit_var_binding_(self, binding: Any) -> None:
        self._named.add(binding.value)
        super().visit_var_binding_(binding)

    def visit_seq_expr_(self, op: Any) -> Any:
        self._named.add(op.body)
        return super().visit_seq_expr_(op)


@offered("relax.dpl relax.dpl.rewrite")
def rewrite_call(pattern: DFPattern, rewriter: Callable[[Any, Mapping[DFPattern, Any]], Any], func: Function) -> Any:
    """Until nothing changes."""
    while True:
        with blamed():
            old = func._like(spelt_out(func._node, func._context))
        new = _Rewriter(pattern, rewriter).visit_expr(old)
        with blamed():
            if structurally_equal(new._node, old._node):
                return func
            func = new._like(without_unused_bindings(Propagator(new._context).visit(new._node), new._context))
