"""Read a Relay text: its definitions, and the parts of the prelude that they use."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from pyrsistent import pmap, pvector

from ...base.errors import CompileError, Source, nearest
from ...ir.dtypes import DTYPES
from ...ir.expr import Constructor, Function
from ...ir.limits import deep_recursion
from ...ir.module import Module, TypeDefinition
from ...ir.spelling import correction, dtype_hint
from ...ir.types import Hole, TensorType, Type
from ...ops.registry import RELAY_OPERATORS
from ..missing_operators import refusal_of_missing
from .definitions import Definitions, Prelude
from .lexer import Token

_VERSIONS = ("0.0.4", "0.0.5")


def parse_relay(source: Source) -> Module:
    """The module as written: nested, shared and without inferred types."""
    with deep_recursion():
        return _Program(source).read()


def read_prelude() -> Module:
    """All but the tensor arrays, as written."""
    with deep_recursion():
        prelude = Prelude({})
        for name in prelude.written.function_positions:
            prelude.want(name)
        types = {name: prelude.definition(name) for name in prelude.written.type_positions}
        return Module(prelude.completed({}).functions, pmap(types))


class _Program(Definitions):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.own_types: dict[str, TypeDefinition] = {}
        self._borrowed_types: list[str] = []  # from the prelude
        self._type_ends: dict[int, int] = {}
        self._constructors: dict[str, list[Constructor]] = {}

    @cached_property
    def _prelude(self) -> Prelude:
        return Prelude(self.own_types, self.function_positions)

    def read(self) -> Module:
        self._read_types()
        self.position = 0
        if (header := self.accept("header")) and not any(version in header.text for version in _VERSIONS):
            raise self.error(f"this version of the format is unknown; {' and '.join(_VERSIONS)} are read", header)
        functions = self._read_functions()
        _ = self.metadata  # a damaged section is refused even if nothing uses it
        if "_prelude" not in vars(self):
            return Module(pmap(functions), pmap(self.own_types))
        for name in self._borrowed_types:
            self._prelude.definition(name)
        return self._prelude.completed(functions)

    def _read_types(self) -> None:
        for start in self.type_positions.values():
            self.position = start
            definition = self.type_definition()
            self.own_types[definition.name], self._type_ends[start] = definition, self.position
            for constructor in definition.constructors:
                for name in (constructor.name, f"{definition.name}.{constructor.name}"):
                    self._constructors.setdefault(name, []).append(constructor)

    def _read_functions(self) -> dict[str, Function]:
        functions: dict[str, Function] = {}
        while self.next.kind != "end":
            self.accept("extern")
            if self.position in self._type_ends:
                self.position = self._type_ends[self.position]
            elif self.accept("def"):
                name = self.expect("global", "a name such as `@main`")
                functions[self.name_in(name)] = self.function(name)
            elif self.function_positions or self.next.kind == "type":
                raise self.unexpected("`def` or `type`")
            else:
                return {"main": self._bare_expression()}
        if not functions and not self.own_types:
            raise self.error("this text defines nothing", self.next, "a program is `def @main(...) { ... }`")
        return functions

    def _bare_expression(self) -> Function:
        """TVM prints a lone function or expression without a `def`."""
        body = self.sequence()
        self.expect("end", "the end of the program")
        if isinstance(body.result, Function) and not body.bindings:
            return replace(body.result, params=body.result.params.extend(self.free_variables))
        return Function(pvector(self.free_variables), body, Hole(), span=body.span)

    def data_type(self, name: Token, args: list[Type]) -> Type:
        written = self.name_in(name)
        if written in self.type_positions:
            return self.applied(name, written, self.arity_of(written), args)
        if (arity := self._prelude.arity_of(written)) is not None:
            self._borrowed_types.append(written)
            return self.applied(name, written, arity, args)
        if written in ("int", "uint", "float") and not args:  # TVM reads a dtype without a width as 32 bits
            return TensorType((), f"{written}32")
        known = [*self.type_positions, *self._prelude.written.type_positions, *DTYPES]
        raise self.error(f"there is no type `{written}`", name, dtype_hint(written) or nearest(written, known))

    def constructor(self, name: Token) -> Constructor | None:
        written = self.name_in(name)
        found = self._constructors.get(written, [])
        if len(found) > 1:
            choices = " or ".join(f"`{constructor.result.name}.{written}`" for constructor in found)
            raise self.error(f"several types have a constructor `{written}`", name, f"write {choices}")
        return found[0] if found else None if written in RELAY_OPERATORS else self._prelude.constructor(written)

    def global_name(self, name: Token) -> str:
        written = self.name_in(name)
        if written in self.function_positions:
            return written
        if self._prelude.has_function(written):
            return self._prelude.want(written)
        known = [*self.function_positions, *self._prelude.written.function_positions]
        raise self.error(f"`@{written}` is not defined", name, nearest(written, known, "@"))

    def unknown_name(self, name: Token) -> CompileError:
        constructors = {*self._constructors, *self._prelude.constructors}
        if not name.text[0].islower():
            hint = correction(name.text, RELAY_OPERATORS) or nearest(name.text, constructors)
            return self.error(f"there is no operator or constructor `{name.text}`", name, hint)
        known = {*RELAY_OPERATORS.with_borrowed(), *constructors}
        missing = {name, *[each for each in self._called_names() if each.text.removeprefix("relay.") not in known]}
        return refusal_of_missing([(each.text, self.span(each)) for each in missing], known)

    def _called_names(self) -> Iterator[Token]:
        """Those that look like operators. The value of an attribute may look like a call too."""
        for at, token in enumerate(self.tokens[:-1]):
            is_call = token.kind == "name" and token.text[0].islower() and self.tokens[at + 1].kind == "("
            if is_call and [each.kind for each in self.tokens[max(at - 3, 0) : at]] != [",", "name", "="]:
                yield token
