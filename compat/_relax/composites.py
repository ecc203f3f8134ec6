"""`FuseOpsByPattern`, and the registry of back ends' patterns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ...frontend.relax.operands import as_attribute
from ...ir.module import Module
from ...passes import fuse_by_pattern
from .._core.namespaces import offer, offered
from .._core.objects import unwrapped
from .._core.passes import Pass, core_pass
from .._core.patterns import DFPattern
from .expressions import view
from .transform import TRANSFORM, viewed_table


@offered(TRANSFORM)
@dataclass
class FusionPattern:
    name: str
    pattern: DFPattern
    annotation_patterns: Mapping[str, DFPattern] | None = field(default_factory=dict)
    check: Callable[[Any], bool] | None = None
    attrs_getter: Callable[[Any], Any] | None = None

    def _for(self, module: Module) -> fuse_by_pattern.FusionPattern:
        check, getter = self.check, self.attrs_getter
        return fuse_by_pattern.FusionPattern(
            self.name,
            self.pattern._node,
            unwrapped(self.annotation_patterns or {}),
            check and (lambda match: bool(check(PatternCheckContext(match, module)))),
            getter and (lambda annotated: as_attribute(unwrapped(getter(viewed_table(annotated, module))))),
        )


_REGISTERED: dict[str, FusionPattern] = {}  # later ones have priority
_REGISTRY = "relax.backend relax.backend.pattern_registry"


@offered(_REGISTRY)
def register_patterns(patterns: Iterable[Any]) -> None:
    for pattern in map(_as_fusion_pattern, patterns):
        _REGISTERED.pop(pattern.name, None)
        _REGISTERED[pattern.name] = pattern


@offered(_REGISTRY)
def get_patterns_with_prefix(prefix: str) -> list[FusionPattern]:
    return [pattern for name, pattern in reversed(_REGISTERED.items()) if name.startswith(prefix)]


offer(_REGISTRY, get_pattern=_REGISTERED.get)


def _as_fusion_pattern(given: Any) -> FusionPattern:
    return given if isinstance(given, FusionPattern) else FusionPattern(*given)


@offered(TRANSFORM)
class PatternCheckContext:
    def __init__(self, match: fuse_by_pattern.PatternMatch, module: Module) -> None:
        self.matched_expr = view(match.root, module)
        self.annotated_expr, self.matched_bindings = (
            viewed_table(match.annotated, module),
            viewed_table(match.bindings, module),
        )
        self.var_usages, self.value_to_bound_var = (
            viewed_table(match.users, module),
            viewed_table(match.variables, module),
        )


@offered(TRANSFORM)
def FuseOpsByPattern(
    patterns: Iterable[Any],
    bind_constants: bool = True,
    annotate_codegen: bool = False,
    entry_functions: list[str] | None = None,
) -> Pass:
    listed = [_as_fusion_pattern(each) for each in patterns]

    def fuse_ops_by_pattern(module: Module) -> Module:
        ours = [pattern._for(module) for pattern in listed]
        return fuse_by_pattern.fuse_ops_by_pattern(
            module, ours, bind_constants, annotate_codegen, entry_functions, refuse_cycles=True
        )

    return core_pass("FuseOpsByPattern", fuse_ops_by_pattern)
