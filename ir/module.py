"""A module: data types, global functions and the user's kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from pyrsistent.typing import PMap

from ..base.classes import dataclass
from ..base.errors import CompileError, InternalError, Span
from ..base.names import NameSupply
from .expr import LITERALS, NOTHING, Constant, Constructor, Expr, Function, Global, Tuple, Var
from .types import TupleType, Type, TypeVar
from .user_kernel import UserKernel

_WITH_OWN_TYPE = (Var, Constant, *LITERALS)


@dataclass(frozen=True, slots=True, eq=False)
class TypeDefinition:
    """A data type. Without constructors it is an `extern type`, which has no values."""

    name: str
    params: tuple[TypeVar, ...]
    constructors: tuple[Constructor, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Module:
    functions: PMap[str, Function] = NOTHING
    types: PMap[str, TypeDefinition] = NOTHING
    kernels: PMap[str, UserKernel] = NOTHING
    is_relax: bool = False  # which language's rules it obeys, and which it prints as
    attrs: PMap[str, Any] = NOTHING
    overwritten: frozenset[tuple[str, int]] = frozenset()  # `overwritten_kinds`, for when the calls may be gone
    entries: frozenset[str] = frozenset()  # the only functions that Python calls, once it is known which

    @property
    def heading(self) -> tuple[object, ...]:
        """What its text says besides its members."""
        return self.is_relax, self.attrs

    def sorted_functions(self) -> list[tuple[str, Function]]:
        return sorted(self.functions.items(), key=lambda item: item[0])

    def sorted_types(self) -> list[TypeDefinition]:
        return sorted(self.types.values(), key=lambda definition: definition.name)

    def constructors(self) -> Iterator[Constructor]:
        for definition in self.sorted_types():
            yield from definition.constructors

    def name_supply(self) -> NameSupply:
        """For new functions and kernels."""
        return NameSupply([*self.functions, *self.kernels])

    def require_relax(self, what_needs_it: str) -> None:
        if not self.is_relax:
            raise CompileError(f"only a Relax module can be {what_needs_it}")

    def as_helper(self, function: Function) -> Function:
        """For one that the compiler adds. Relax says that it is private, and Relay has no way to."""
        return replace(function, is_private=self.is_relax)

    def require_relax_function(self, name: str, span: Span | None = None) -> None:
        if name not in self.functions:
            raise CompileError(f"`{name}` is not a Relax function of this module", span)

    def with_functions(self, functions: Mapping[str, Function]) -> Module:
        """The module with these functions added or replaced."""
        return replace(self, functions=self.functions.update(functions))

    def map_functions(self, rewrite: Callable[[Function], Function]) -> Module:
        return self.with_functions({name: rewrite(function) for name, function in self.sorted_functions()})

    def type_of(self, atom: Expr) -> Type:
        if isinstance(atom, _WITH_OWN_TYPE):
            return atom.type
        if isinstance(atom, Global):
            return self.functions[atom.name].type
        if isinstance(atom, Tuple):
            return TupleType(tuple([self.type_of(field) for field in atom.fields]))
        raise InternalError(f"{type(atom).__name__} is not an atom")


EMPTY_RELAX = Module(is_relax=True)
