"""The parameters of the Python function that makes an operator's application, declared as in a `def`."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ..base.errors import counted, known_as, nearest
from ..ir.loop_builder import OperatorError
from ..ir.operator import REQUIRED, Operator
from .application import OperandDeclaration, operands_of

_NUMBER = "number"


class Parameter(NamedTuple):
    name: str
    default: Any  # or REQUIRED
    attribute: str  # the one that it sets, or empty for an operand
    takes_number: bool = False  # an operand for which a Python number or a symbolic size may stand


class Signature:
    """Reads text such as `tile(data, repeats: reps)` or `tril(x, k: number = 0)`.

    A parameter sets the attribute of its name, or the one that its annotation names. The others are the operands, in
    the order of `reference`. A bare name stands for all the operands and then all the attributes. The default `...` is
    the attribute's own. The names after a `*` are attributes that TVM has no parameter for, and are optional.
    """

    def __init__(self, text: str, declared: type[Operator]) -> None:
        self.name, _, self._rest = text.partition("(")
        self.declared = declared

    @cached_property
    def _arguments(self) -> ast.arguments:
        return known_as(ast.FunctionDef, ast.parse(f"def f({self._rest or ')'}: pass").body[0]).args

    @property
    def own_keywords(self) -> list[str]:
        return [arg.arg for arg in self._arguments.kwonlyargs]

    @cached_property
    def parameters(self) -> list[Parameter]:
        if not self._rest:
            operands = operands_of(self.declared)
            return [Parameter(each.name, None if each.is_optional else REQUIRED, "") for each in operands] + [
                Parameter(name, default, name) for name, default in self.declared.defaults.items()
            ]
        args, given = self._arguments.args, [ast.literal_eval(default) for default in self._arguments.defaults]
        defaults = [REQUIRED] * (len(args) - len(given)) + given
        return [self._parameter(arg, default) for arg, default in zip(args, defaults, strict=True)]

    def _parameter(self, arg: ast.arg, default: Any) -> Parameter:
        meaning = ast.unparse(arg.annotation) if arg.annotation else arg.arg
        default = self.declared.defaults[meaning] if default is ... else default
        return Parameter(arg.arg, default, meaning if meaning in self.declared.defaults else "", meaning == _NUMBER)

    @cached_property
    def operands(self) -> list[tuple[Parameter, OperandDeclaration]]:
        ours = [parameter for parameter in self.parameters if not parameter.attribute]
        return list(zip(ours, operands_of(self.declared), strict=False))

    def bind(self, args: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        """The value of each parameter, as in a Python call."""
        names = [parameter.name for parameter in self.parameters]
        if len(args) > len(names):
            raise OperatorError(f"it takes at most {counted(len(names), 'argument')}, but is given {len(args)}")
        given = dict(zip(names, args, strict=False))
        for name, value in named.items():
            if name not in names and name not in self.own_keywords:
                raise OperatorError(f"there is no parameter `{name}`; {nearest(name, names) or f'it is {self}'}")
            if name in given:
                raise OperatorError(f"`{name}` is given twice")
            given[name] = value
        for parameter in self.parameters:
            if given.setdefault(parameter.name, parameter.default) is REQUIRED:
                raise OperatorError(f"the argument `{parameter.name}` is missing")
        return given

    def __str__(self) -> str:
        shown = [name if default is REQUIRED else f"{name}={default!r}" for name, default, *_ in self.parameters]
        return f"{self.name}({', '.join(shown)})".replace("'", '"')
