"""`relax.dpl`: the patterns that only Relax has, and those that relate several variables."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import permutations
from typing import Any, ClassVar, Self

from ...ir import expr
from ...ir.module import Module
from ...passes import graph_patterns as core
from ...passes.graph_matching import Found, Matcher, OperatorName
from ...passes.user_patterns.related_patterns import Assignment, Relations, Use
from .._core.modules import Op
from .._core.namespaces import offer, offered
from .._core.numbers import viewed
from .._core.objects import Array, Entered, blamed, refused, unwrapped
from .._core.patterns import (
    RELAX,
    CallPattern,
    DFPattern,
    TupleGetItemPattern,
    TupleOfPatterns,
    TypePattern,
    VarPattern,
    WildcardPattern,
    is_op,
    method_of_patterns,
    nodes_of_patterns,
)
from .._relay.types import Type as RelayType
from .expressions import DATAFLOW_VARIABLES, context_of, node_of, view
from .types import type_from

TypePattern.relax_type = lambda given: None if isinstance(given, RelayType) else type_from(given)


def views_of_match(found: Found, matcher: Matcher, context: Module) -> dict[DFPattern, Any]:
    """What a wildcard matched stays a variable, so that a rewrite does not compute it again."""
    values = {part: each if type(part) is core.GraphPattern else matcher.value_of(each) for part, each in found.items()}
    return {
        DFPattern._of(part): Op._of(value.name) if isinstance(value, OperatorName) else view(value, context)
        for part, value in values.items()
    }


def _matched(pattern: DFPattern, subject: Any, values: Mapping[Any, Any]) -> dict[Any, Any] | None:
    context = context_of(subject)
    node = OperatorName(subject.name) if isinstance(subject, Op) else node_of(subject)
    with blamed():
        found = (matcher := Matcher(context, unwrapped(values))).match(pattern._node, node)
    return None if found is None else views_of_match(found, matcher, context)


DFPattern.matchers["relax"] = _matched


@offered(RELAX, "DataflowVarPattern", "is_dfv")
class DataflowVarPattern(VarPattern):
    def __init__(self, name: str = "", *, name_hint: str = "") -> None:
        super().__init__(name, name_hint=name_hint)
        self._node &= core.Is(lambda value: value in DATAFLOW_VARIABLES)


@offered(RELAX, "GlobalVarPattern", "is_gv")
class GlobalVarPattern(DFPattern):
    """As in TVM, a part of the name is enough: `matmul` finds `matmul1` too."""

    def __init__(self, name: str = "", *, name_hint: str = "") -> None:
        self.name = part = name or name_hint
        self._node = core.Is(lambda value: isinstance(value, expr.Global) and part in value.name)


@offered(RELAX)
class ExternFuncPattern(DFPattern):
    def __init__(self, global_symbol: str = "") -> None:
        self.global_symbol = global_symbol
        self._node = core.Is(lambda value: isinstance(value, expr.Text) and global_symbol in ("", value.value))


@offered(RELAX)
class TuplePattern(TupleOfPatterns):
    def __getitem__(self, index: int | None) -> Any:
        return TupleGetItemPattern(self, None if index is None else range(len(self))[index])


@offered(RELAX)
class UnorderedTuplePattern(TupleOfPatterns):
    def __init__(self, fields: Any) -> None:
        super().__init__(fields)

        def orders(value: expr.Expr) -> Iterable[tuple[expr.Expr, ...]]:
            return (
                permutations(value.fields) if isinstance(value, expr.Tuple) and len(value.fields) == len(self) else ()
            )

        self._node = core.Parted(orders, nodes_of_patterns(self.fields))


@offered(RELAX)
def is_tuple(fields: Any, unordered: bool = False) -> DFPattern:
    return (UnorderedTuplePattern if unordered else TuplePattern)(fields)


@offered(RELAX, "PrimArrPattern", "is_shape")
class PrimArrPattern(DFPattern):
    def __init__(self, shape: Any) -> None:
        self.fields, sizes = viewed(list(shape)), tuple(unwrapped(list(shape)))
        self._node = core.Is(lambda value: isinstance(value, expr.ShapeExpr) and value.type.sizes == sizes)

    def __getitem__(self, index: Any) -> Any:
        return self.fields[index]

    def __len__(self) -> int:
        return len(self.fields)


def _kernel_call(operator: str, callee: DFPattern, args: Any) -> DFPattern:
    if isinstance(args, list | tuple):  # our IR may hold a lone tensor without a tuple
        args = is_tuple(args) | args[0] if len(args) == 1 else is_tuple(args)
    return CallPattern(is_op(operator), [callee, args or WildcardPattern()], True, add_constraint=False)


offer(
    RELAX,
    is_call_tir=lambda func_name, args=None: _kernel_call("relax.call_tir", GlobalVarPattern(func_name), args),
    is_call_packed=lambda func_name, args=None: CallPattern(ExternFuncPattern(func_name), args),
    is_call_dps_packed=lambda func_name, args=None: _kernel_call(
        "relax.call_dps_packed", ExternFuncPattern(func_name), args
    ),
)


@offered(RELAX)
def make_fused_bias_activation_pattern(
    op_name: str, with_bias: bool = False, activation: Any = None, allow_reshape: bool = False
) -> DFPattern:
    out = is_op(op_name)(WildcardPattern(), WildcardPattern())
    if with_bias:
        out += is_op("relax.reshape")(None) if allow_reshape else WildcardPattern()
    return is_op(activation)(out) if activation else out


@offered("relax.dpl relax.dpl.context")
class PatternContext:
    """Collects what is said of patterns within its `with`."""

    entered: ClassVar[Entered[PatternContext]] = Entered()

    def __init__(self, incremental: bool = False) -> None:
        outer = self.current().relations if incremental else Relations()
        self.relations = Relations(list(outer.uses), list(outer.same_shapes))

    def __enter__(self) -> Self:
        self.entered.stack.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.entered.stack.pop()

    @classmethod
    def current(cls) -> PatternContext:
        if (context := cls.entered.innermost) is None:
            raise refused("there is no current PatternContext")
        return context

    def match_dfb(self, dfb: Any) -> dict[DFPattern, Any] | None:
        bindings = [each._node for each in dfb.bindings]
        matcher = Matcher(dfb._context, {each.var: each.value for each in bindings})
        with blamed():
            return next(map(views_of_assignment, self.relations.matches(bindings, matcher)), None)


def views_of_assignment(chosen: Assignment) -> dict[DFPattern, Any]:
    return {DFPattern._of(pattern): view(var) for pattern, var in chosen.items()}


def _note_use(used: DFPattern, user: DFPattern, index: int, is_only: bool) -> None:
    if context := PatternContext.entered.innermost:
        context.relations.uses.append(Use(used._node, user._node, None if index < 0 else index, is_only))


def _note_operands(call: CallPattern) -> None:
    for index, operand in enumerate(call.args):
        _note_use(operand, call, index, is_only=False)


CallPattern.on_creation.append(_note_operands)


@offered(RELAX)
class PatternSeq:
    """A chain of patterns, each used by the next."""

    def __init__(self, patterns: Iterable[DFPattern], only_use: bool = False) -> None:
        self.patterns = Array(patterns)
        self._links = [(-1, only_use)] * (len(self.patterns) - 1)

    def __getitem__(self, index: int) -> DFPattern:
        return self.patterns[index]

    def dup(self) -> PatternSeq:
        chain = PatternSeq([_dup(self.patterns[0])])
        for pattern, link in zip(self.patterns[1:], self._links, strict=True):
            chain = _linked(chain, _dup(pattern), *link)
        return chain


def _linked(used: Any, user: Any, index: int, is_only: bool) -> PatternSeq:
    left, right = (each if isinstance(each, PatternSeq) else PatternSeq([each]) for each in (used, user))
    _note_use(left[-1], right[0], index, is_only)
    chain = PatternSeq([*left.patterns, *right.patterns])
    chain._links = [*left._links, (index, is_only), *right._links]
    return chain


def _used_by(self: Any, other: Any, index: int = -1) -> PatternSeq:
    return _linked(self, other, index, is_only=False)


def _only_used_by(self: Any, other: Any, index: int = -1) -> PatternSeq:
    return _linked(self, other, index, is_only=True)


for _name, _method in {
    **dict.fromkeys(("used_by", "__xor__"), _used_by),
    **dict.fromkeys(("only_used_by", "__rshift__"), _only_used_by),
}.items():
    setattr(PatternSeq, _name, method_of_patterns(_name)(_method))


@method_of_patterns("dup")
def _dup(self: DFPattern) -> DFPattern:
    """One that stands for a variable of its own. Its parts are the same."""
    twin = copy.copy(self)
    twin._node = replace(self._node)
    return twin


@method_of_patterns()
def fork_to(self: DFPattern, *args: Any) -> None:
    for user in args:
        _used_by(self, user)


@offered(RELAX, "SameShapeConstraint")
@method_of_patterns("same_shape_as")
def _same_shape(*patterns: DFPattern) -> None:
    if context := PatternContext.entered.innermost:
        context.relations.same_shapes.append(nodes_of_patterns(patterns))
