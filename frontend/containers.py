"""The prelude's `List` and `Option`, which Relax may use too. ONNX's sequences and optionals are made of them."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from pyrsistent import pmap

from ..ir.expr import Constructor
from ..ir.module import Module, TypeDefinition
from ..ir.traversal import data_types_used
from .relay.parser import read_prelude

CONTAINERS = {"List": ("Cons", "Nil"), "Option": ("Some", "None")}


@cache
def definitions() -> dict[str, TypeDefinition]:
    prelude = read_prelude()
    return {name: prelude.types[name] for name in CONTAINERS}


@cache
def constructors() -> dict[str, Constructor]:
    return {each.name: each for definition in definitions().values() for each in definition.constructors}


def with_containers(module: Module) -> Module:
    """A Relax module with the definitions of those that it uses."""
    used = data_types_used(module.functions.values(), (), definitions())
    return replace(module, types=pmap({name: definitions()[name] for name in used}))
