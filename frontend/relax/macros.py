"""A function whose statements are read anew in the place of each call."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any

from ...base.classes import dataclass
from .operands import UsageError
from .script import Script


@dataclass(frozen=True, eq=False)
class Macro:
    definition: ast.FunctionDef
    script: Script
    is_hygienic: bool  # its other names mean what they did where it was defined, and not where it is called

    def arguments(
        self, args: Sequence[Any], named: Mapping[str, Any], value_of: Callable[[ast.expr], Any]
    ) -> dict[str, Any]:
        """The value of each parameter, as in a Python call."""
        try:
            bound = self._signature(value_of).bind(*args, **named)
        except (TypeError, ValueError) as fault:
            raise UsageError(f"the macro `{self.definition.name}`: {fault}") from None
        bound.apply_defaults()
        return dict(bound.arguments)

    def _signature(self, value_of: Callable[[ast.expr], Any]) -> Signature:
        written = self.definition.args
        positional = [*written.posonlyargs, *written.args]
        defaults = dict(zip(positional[::-1], written.defaults[::-1], strict=False))
        defaults |= {arg: node for arg, node in zip(written.kwonlyargs, written.kw_defaults, strict=True) if node}
        kinds = {
            Parameter.POSITIONAL_OR_KEYWORD: positional,
            Parameter.VAR_POSITIONAL: [written.vararg],
            Parameter.KEYWORD_ONLY: written.kwonlyargs,
            Parameter.VAR_KEYWORD: [written.kwarg],
        }
        return Signature(
            [
                Parameter(arg.arg, kind, default=value_of(defaults[arg]) if arg in defaults else Parameter.empty)
                for kind, args in kinds.items()
                for arg in filter(None, args)
            ]
        )


def written_macro(definition: ast.FunctionDef, script: Script) -> Macro:
    """For a script that is not running, whose decorator is only text."""
    is_hygienic = True
    for keyword in script.decorator(definition)[1]:
        if keyword.arg != "hygienic" or not isinstance(keyword.value, ast.Constant):
            raise script.error(keyword, "a macro takes only the option hygienic=True or hygienic=False")
        is_hygienic = bool(keyword.value.value)
    return Macro(definition, script, is_hygienic)
