"""A program that `reduce` may give: text, with what reading it back gives."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache, cached_property
from typing import Any, NamedTuple

from ..frontend.notation import module_text, notation_of
from ..frontend.relay.parser import read_prelude
from ..ir.equality import structurally_equal
from ..ir.expr import Binding, Constant, Flow, Function, Node
from ..ir.module import Module, TypeDefinition
from ..ir.traversal import binders, walk
from ..vm.executors.executor import own_functions

_FLOW_WEIGHTS = {Flow.ORDINARY: 0, Flow.OUTPUT: 1, Flow.LOCAL: 2}


class Size(NamedTuple):
    """Each step of a reduction makes this smaller, so it ends."""

    bindings: int
    definitions: int
    details: int
    elements: int  # of constants


@dataclass(frozen=True)
class Candidate:
    text: str
    module: Module
    entry: str
    args: Sequence[Any] | None  # None if nothing says how to call it, as may be with a command of the user's

    @cached_property
    def size(self) -> Size:
        return size_of(self.module)

    @property
    def suffix(self) -> str:
        return notation_of(self.module).suffix


ArgumentsFor = Callable[[Module], Sequence[Any] | None]


def own_nodes(module: Module) -> list[Node]:
    return [node for function in own_functions(module).values() for node in walk(function)]


def size_of(module: Module) -> Size:
    nodes, types = own_nodes(module), own_types(module)
    flows = [_FLOW_WEIGHTS[node.flow] for node in nodes if isinstance(node, Binding)]
    constructors = sum(len(definition.constructors) for definition in types)
    return Size(
        len(flows),
        len(own_functions(module)) + len(module.kernels) + len(types) + constructors,
        sum(1 + len(binders(node)) for node in nodes) + sum(flows),
        sum(node.value.size for node in nodes if isinstance(node, Constant)),
    )


def own_types(module: Module) -> list[TypeDefinition]:
    return [each for _, each in sorted(module.types.items()) if not _is_in_prelude(each)]


def _is_in_prelude(definition: TypeDefinition) -> bool:
    return definition.name in _prelude_types() and structurally_equal(definition, _prelude_types()[definition.name])


@cache
def _prelude_types() -> Mapping[str, TypeDefinition]:
    return read_prelude().types


class _WithoutPrelude(Module):
    """Hides from a printer what a reader adds again."""

    def sorted_functions(self) -> list[tuple[str, Function]]:
        return [(name, function) for name, function in super().sorted_functions() if not function.is_library]

    def sorted_types(self) -> list[TypeDefinition]:
        return own_types(self)


def short_text(module: Module) -> str:
    """The module without the prelude, unless it has had to rename some of that."""
    if any(name.startswith("prelude.") for name in [*module.functions, *module.types]):
        return module_text(module)
    return module_text(_WithoutPrelude(*[getattr(module, field.name) for field in fields(module)]))
