"""Add functions to a module, sharing one that is already there."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from itertools import count

from ...ir.equality import structurally_equal
from ...ir.expr import Apply, Constant, Function, Global, Node
from ...ir.module import Module
from ...ir.traversal import walk
from ...ir.user_kernel import UserKernel

Definition = Function | UserKernel


class ModuleBuilder:
    """A module may hold equal private functions, from the start or after an update. Each of them stays findable."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self._names: defaultdict[Hashable, set[str]] = defaultdict(set)  # by fingerprint
        self._fingerprints: dict[str, Hashable] = {}
        self._first_free: dict[tuple[str, str], int] = {}  # no lower number is free for this hint and suffix
        for name, definition in [*module.functions.items(), *module.kernels.items()]:
            self._index(name, definition)

    def __getitem__(self, name: str) -> Definition:
        return self.module.functions.get(name) or self.module.kernels[name]

    def __contains__(self, name: str) -> bool:
        return name in self._fingerprints

    def find(self, definition: Definition) -> str | None:
        """The first name, alphabetically, of a private function that differs only in the names of its variables."""
        alike = sorted(self._names.get(fingerprint(definition), ())) if definition.is_private else ()
        return next((name for name in alike if structurally_equal(self[name], definition)), None)

    def add(self, definition: Definition, hint: str, suffix: str = "") -> str:
        """The name of an equal function if there is one. Otherwise the function is added under a free name."""
        if (name := self.find(definition)) is None:
            self.update(name := self.free_name(hint, suffix), definition)
        return name

    def free_name(self, hint: str, suffix: str = "") -> str:
        numbers = count(self._first_free.get((hint, suffix), 0))
        number = self._first_free[hint, suffix] = next(n for n in numbers if f"{hint}{n or ''}{suffix}" not in self)
        return f"{hint}{number or ''}{suffix}"

    def update(self, name: str, definition: Definition) -> None:
        """Set what `name` stands for. This never merges it with another."""
        self._forget(name)
        self._index(name, definition)
        if isinstance(definition, Function):
            self.module = self.module.with_functions({name: definition})
        else:
            self.module = replace(self.module, kernels=self.module.kernels.set(name, definition))

    def remove(self, name: str) -> None:
        self._first_free.clear()
        self._forget(name)

    def _forget(self, name: str) -> None:
        if name in self:
            self._names[self._fingerprints.pop(name)].remove(name)
            functions, kernels = self.module.functions.discard(name), self.module.kernels.discard(name)
            self.module = replace(self.module, functions=functions, kernels=kernels)

    def _index(self, name: str, definition: Definition) -> None:
        self._fingerprints[name] = key = fingerprint(definition)
        self._names[key].add(name)


def fingerprint(definition: Definition) -> Hashable:
    """The same for equal functions, and seldom for others."""
    if isinstance(definition, UserKernel):
        return definition.structure
    forms = [param.type for param in definition.params if not param.type.symbols and not param.type.variables]
    return hash((*forms, *map(_mark, walk(definition))))


def _mark(node: Node) -> Hashable:
    """The layers of a model often differ only in their weights, or in whom they call."""
    if isinstance(node, Constant):
        return node.value.flat[:16].tobytes()
    return node.operator if isinstance(node, Apply) else node.name if isinstance(node, Global) else type(node)
