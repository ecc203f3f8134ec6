"""`relay.dataflow_pattern`, and `MergeComposite`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from ...base.errors import CompileError
from ...frontend.relax.operands import as_attribute
from ...ir import expr
from ...ir.equality import structurally_equal
from ...ir.module import Module
from ...ir.types import Type
from ...passes.graph_matching import OperatorName
from ...passes.graph_patterns import GraphPattern, Parted
from ...passes.user_patterns.nested_matching import Dominating, NestedMatcher, all_matches
from ...passes.user_patterns.nested_rewriting import Group, as_call_of_function, with_matches_replaced
from .._core.modules import IRModule, Op, unwrapped_tuple
from .._core.namespaces import offer, offered
from .._core.objects import Array, blamed, refused, unwrapped
from .._core.passes import Pass, PassContext, PassInfo
from .._core.patterns import (
    RELAY,
    DFPattern,
    TupleOfPatterns,
    WildcardPattern,
    method_of_patterns,
    node_of_pattern,
    nodes_of_patterns,
)
from .expressions import as_node, known_type, record_types, view
from .transform import TRANSFORM, on_each_function

_MAX_ROUNDS = 100  # as in TVM


@offered(RELAY, "TuplePattern", "is_tuple")
class TuplePattern(TupleOfPatterns):
    def __getitem__(self, index: Any) -> Any:
        return self.fields[index]


@offered(RELAY, "IfPattern", "is_if")
class IfPattern(DFPattern):
    def __init__(self, cond: DFPattern, true_branch: DFPattern, false_branch: DFPattern) -> None:
        self.cond, self.true_branch, self.false_branch = parts = cond, true_branch, false_branch
        self._node = Parted(self._split, nodes_of_patterns(parts))

    @staticmethod
    def _split(value: expr.Expr) -> list[list[expr.Expr]]:
        return [[value.condition, value.then, value.otherwise]] if isinstance(value, expr.If) else []


@offered(RELAY, "LetPattern", "is_let")
class LetPattern(DFPattern):
    def __init__(self, var: DFPattern, value: DFPattern, body: DFPattern) -> None:
        self.var, self.value, self.body = parts = var, value, body
        self._node = Parted(self._split, nodes_of_patterns(parts))

    @staticmethod
    def _split(value: expr.Expr) -> list[list[expr.Expr]]:
        return (
            [[each.var, each.value, value.result] for each in value.bindings] if isinstance(value, expr.Block) else []
        )


@offered(RELAY, "DominatorPattern", "dominates")
class DominatorPattern(DFPattern):
    def __init__(self, parent: DFPattern, path: DFPattern, child: DFPattern) -> None:
        self.parent, self.path, self.child = parts = parent, path, child
        self._node = Dominating(*nodes_of_patterns(parts))


@method_of_patterns("dominates")
def _dominates(self: DFPattern, parent: DFPattern, path: DFPattern | None = None) -> DFPattern:
    return DominatorPattern(parent, WildcardPattern() if path is None else path, self)


def _matcher(root: expr.Expr, module: Module) -> NestedMatcher:
    """Types are inferred once a pattern asks for one: of the whole if that can be done, and else of the part."""

    @cache
    def infer(node: expr.Expr) -> None:
        with suppress(CompileError):
            record_types(node, module)

    def type_of(node: expr.Expr) -> Type | None:
        for whole in (root, node):
            if known_type(node) is None:
                infer(whole)
        return known_type(node)

    return NestedMatcher(root, type_of)


def _node_map(matches: Iterable[tuple[GraphPattern, expr.Expr]], done: Mapping[Any, Any]) -> dict[DFPattern, Array]:
    found: dict[DFPattern, Array] = {}
    for part, node in matches:
        shown = Op._of(node.name) if isinstance(node, OperatorName) else view(done.get(node, node))
        found.setdefault(DFPattern._of(part), Array()).append(shown)
    return found


def _matched(pattern: DFPattern, subject: Any, _: Any) -> dict[Any, Any] | None:
    with blamed():
        found = _matcher(root := as_node(subject), Module()).match(pattern._node, root)
    return None if found is None else _node_map(all_matches(found), {})


DFPattern.matchers["relay"] = _matched
offer(RELAY, match=lambda pattern, expr: pattern.match(unwrapped_tuple(expr)))


@offered(RELAY)
class DFPatternCallback:
    pattern: Any = None
    require_type = rewrite_once = False

    def __init__(self, require_type: bool = False, rewrite_once: bool = False) -> None:
        self.require_type, self.rewrite_once = require_type, rewrite_once

    def rewrite(self, expr: Any) -> Any:
        return rewrite(self, expr)

    def callback(self, pre: Any, post: Any, node_map: Mapping[DFPattern, Any]) -> Any:
        raise NotImplementedError

    def _applied(self, root: expr.Expr, module: Module) -> expr.Expr:
        def replace(group: Group, done: Mapping[Any, Any]) -> expr.Expr:
            matches = all_matches(group.found)
            for _, node in matches if self.require_type else ():
                if known_type(done.get(node, node)) is None and not isinstance(node, OperatorName):
                    record_types(done[node], module)
            return as_node(self.callback(view(group.root), view(done[group.root]), _node_map(matches, done)))

        if self.require_type:
            record_types(root, module)
        return with_matches_replaced(root, node_of_pattern(self.pattern), _matcher(root, module), replace)


def _are_equal(old: expr.Expr, new: expr.Expr) -> bool:
    return old is new or structurally_equal(view(old)._compared(), view(new)._compared())


@offered(RELAY)
def rewrite(callbacks: Any, expr: Any, mod: IRModule | None = None) -> Any:
    """Until nothing changes."""
    waiting = [callbacks] if isinstance(callbacks, DFPatternCallback) else list(callbacks)
    root, module = as_node(expr), Module() if mod is None else mod._written
    with blamed():
        for _ in range(_MAX_ROUNDS):
            start = root
            for callback in list(waiting):
                before, root = root, callback._applied(root, module)
                if callback.rewrite_once and not _are_equal(before, root):
                    waiting.remove(callback)
            if _are_equal(start, root):
                return view(root)
    raise refused(f"the rewrite still changes the program after {_MAX_ROUNDS} rounds")


def _partitioned(pattern: DFPattern, root: expr.Expr, attrs: Any, check: Any, module: Module) -> Any:
    def replace(group: Group, done: Mapping[Any, Any]) -> expr.Expr:
        if isinstance(group.root, (*expr.ATOMS, expr.Function)) or (check and not check(view(group.root))):
            return done[group.root]
        return as_call_of_function(group, done, as_attribute(unwrapped(attrs or {})))

    with blamed():
        return view(with_matches_replaced(root, node_of_pattern(pattern), _matcher(root, module), replace))


@offered(RELAY)
@method_of_patterns()
def partition(pattern: DFPattern, expr: Any, attrs: Any = None, check: Callable[[Any], bool] | None = None) -> Any:
    return _partitioned(pattern, as_node(expr), attrs, check, Module())


@offered(TRANSFORM)
def MergeComposite(pattern_table: Iterable[Any]) -> Pass:
    rows: list[Any] = [(*row, None)[:3] for row in pattern_table]

    def transform(function: Any, module: IRModule, _: PassContext) -> Any:
        for name, pattern, check in rows:
            with blamed():
                record_types(function._node, module._written)
            function = _partitioned(pattern, function._node, {"Composite": name}, check, module._written)
        return function

    return Pass(on_each_function(transform, is_typed=True), PassInfo(0, "MergeComposite"))
