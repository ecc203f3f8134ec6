"""`rewrite_call`, `rewrite_bindings` and `R.rewriter`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...ir import expr
from ...ir.equality import structurally_equal
from ...ir.types import UNIT, FuncType
from ...passes.graph_matching import Matcher
from ...passes.graph_patterns import alternatives
from ...passes.user_patterns.function_rules import PATTERN, REPLACEMENT, FunctionRule
from ...passes.user_patterns.replacing import Chooser, Workspace, with_chosen_values
from .._core.modules import IRModule, MissingFunctionError, as_module
from .._core.namespaces import offer, offered
from .._core.objects import blamed, here, refused
from .._core.passes import Pass, PassContext, PassInfo
from .._core.patterns import DFPattern, node_of_pattern
from .expressions import context_of, merged, node_of, view
from .functions import Function
from .patterns import PatternContext, views_of_assignment, views_of_match
from .script import ir_module

_DPL = "relax.dpl relax.dpl.rewrite"
_NOT_REWRITTEN = (expr.Var, expr.Global, expr.Function, expr.MatchCast, *expr.BRANCHING)


@offered(_DPL)
class PatternMatchingRewriter(Pass):
    def __init__(self, choosers: Sequence[Chooser]) -> None:
        super().__init__(self._on_module, PassInfo(0, "PatternMatchingRewriter"))
        self._choosers = choosers

    @staticmethod
    def from_pattern(pattern: DFPattern, func: Callable[..., Any]) -> PatternMatchingRewriter:
        return PatternMatchingRewriter([_by_pattern(pattern, func)])

    @staticmethod
    def from_module(mod: IRModule) -> PatternMatchingRewriter:
        _require_rule(mod)
        with blamed():
            return PatternMatchingRewriter([FunctionRule(mod._ir)])

    def __or__(self, other: PatternMatchingRewriter) -> PatternMatchingRewriter:
        return PatternMatchingRewriter([*self._choosers, *other._choosers])

    def __call__(self, mod: Any) -> Any:
        if not isinstance(function := mod, Function):
            return super().__call__(mod)
        with blamed():
            new = with_chosen_values(function._node, self._choosers, workspace := Workspace(function._context))
        if new is function._node:
            return function
        made = function._like(new)
        made._context = workspace.module
        return made

    def _on_module(self, module: IRModule, _: PassContext) -> IRModule:
        workspace = Workspace(module._ir)
        with blamed():
            new = {
                name: with_chosen_values(each, self._choosers, workspace)
                for name, each in module._ir.sorted_functions()
            }
        return IRModule._of(workspace.module.with_functions(new), is_checked=False)


def _require_rule(module: IRModule) -> None:
    written = module._written
    for name in (PATTERN, REPLACEMENT):
        if name in written.kernels:
            raise refused(f"`{name}` must be a function of Relax, not a kernel").of_kind(TypeError)
        if name not in written.functions:
            raise MissingFunctionError(f"a rewriter needs a function `{name}`", here())
    if not structurally_equal(
        *[FuncType(written.functions[name].type.params, UNIT) for name in (PATTERN, REPLACEMENT)]
    ):
        raise refused("the pattern and the replacement must have the same signature").of_kind(ValueError)
    for name, member in [*written.functions.items(), *written.kernels.items()]:
        if name not in (PATTERN, REPLACEMENT) and not member.is_private:
            raise refused(f"`{name}` is publicly exposed, but a rewriter adds only private ones").of_kind(ValueError)


def _taken(value: Any, workspace: Workspace) -> expr.Expr:
    workspace.module = merged(context_of(value), workspace.module)
    return node_of(value)


def _by_pattern(pattern: DFPattern, rewriter: Callable[..., Any]) -> Chooser:
    """A rewriter declines an alternative by returning its argument or None."""
    paths = alternatives(node_of_pattern(pattern))

    def replacement(binding: expr.Binding, matcher: Matcher, workspace: Workspace) -> expr.Expr | None:
        for *choices, alternative in paths:
            if (found := matcher.match(alternative, binding.value)) is not None:
                old = view(binding.value, workspace.module)
                shown = views_of_match(found, matcher, workspace.module) | dict.fromkeys(
                    map(DFPattern._of, choices), old
                )
                if (new := rewriter(old, shown)) is not None and not old.same_as(new):
                    return _taken(new, workspace)
        return None

    def choose(run: Sequence[expr.Binding], workspace: Workspace) -> Mapping[expr.Var, expr.Expr]:
        values, chosen = {each.var: each.value for each in run}, {}
        matcher = Matcher(workspace.module, values)
        for binding in run:
            if not isinstance(binding.value, _NOT_REWRITTEN) and (new := replacement(binding, matcher, workspace)):
                chosen[binding.var] = new
                del values[binding.var]  # its readers wait for the next round
        return chosen

    return choose


def _by_context(context: PatternContext, rewriter: Callable[..., Any]) -> Chooser:
    def choose(run: Sequence[expr.Binding], workspace: Workspace) -> Mapping[expr.Var, expr.Expr]:
        values = {each.var: each.value for each in run}
        shown = {view(var): view(value, workspace.module) for var, value in values.items()}
        chosen: dict[expr.Var, expr.Expr] = {}
        for match in context.relations.matches(run, Matcher(workspace.module, values)):
            if chosen.keys().isdisjoint(match.values()):
                given = rewriter(views_of_assignment(match), shown) or {}
                chosen |= {node_of(var): _taken(value, workspace) for var, value in given.items()}
        if stranger := next((var for var in chosen if var not in values), None):
            raise refused(
                f"only a variable that is bound among those that matched can be rewritten, not `{view(stranger)}`"
            )
        return chosen

    return choose


@offered(_DPL)
def rewrite_call(pattern: DFPattern, rewriter: Callable[..., Any], func: Function) -> Any:
    return PatternMatchingRewriter.from_pattern(pattern, rewriter)(func)


@offered(_DPL)
def rewrite_bindings(ctx: PatternContext, rewriter: Callable[..., Any], func: Function) -> Any:
    return PatternMatchingRewriter([_by_context(ctx, rewriter)])(func)


@offered("script.relax script.parser.relax")
def rewriter(rewriter_mod: Any) -> PatternMatchingRewriter:
    is_class = isinstance(rewriter_mod, type)
    return PatternMatchingRewriter.from_module(
        ir_module()(rewriter_mod, depth=2) if is_class else as_module(rewriter_mod)
    )


offer(_DPL, ExprPatternRewriter=PatternMatchingRewriter.from_pattern, OrRewriter=PatternMatchingRewriter.__or__)
