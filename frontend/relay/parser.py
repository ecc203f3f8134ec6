"""Read a Relay text: its definitions, and the parts of the prelude that they use."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property
from importlib import resources

from pyrsistent import pmap, pvector

from ... import adt
from ...base.errors import CompileError, Source, counted, nearest
from ...ir.dtypes import DTYPES
from ...ir.equality import structurally_equal
from ...ir.expr import Constructor, Function
from ...ir.limits import deep_recursion
from ...ir.module import Module, TypeDefinition
from ...ir.spelling import correction, dtype_hint
from ...ir.traversal import data_types_used
from ...ir.types import DataType, Hole, TensorType, Type
from ...ops.registry import RELAY_OPERATORS
from ..missing_operators import refusal_of_missing
from .expression_parser import ExpressionParser
from .lexer import Token

_VERSIONS = ("0.0.4", "0.0.5")


def parse_relay(source: Source) -> Module:
    """The module as written: nested, shared and without inferred types."""
    with deep_recursion():
        return _Program(source).read()


def read_prelude() -> Module:
    """All of it, as written."""
    with deep_recursion():
        prelude = _Prelude(_Program(Source("", "")))
        _ = prelude.constructors
        prelude.wanted.update((name, name) for name in prelude.function_positions)
        return Module(pmap(prelude.read_wanted()), pmap(prelude.types))


class _Definitions(ExpressionParser):
    """The `type`s and `def`s of one text. They are found first and read on demand, so their order does not matter."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.type_positions: dict[str, int] = {}
        self.function_positions: dict[str, int] = {}
        for position, token in enumerate(self.tokens[:-1]):
            name = self.tokens[position + 1]
            if (token.kind, name.kind) in (("type", "name"), ("type", "string"), ("def", "global")):
                positions = self.type_positions if token.kind == "type" else self.function_positions
                if positions.setdefault(self.name_in(name), position) != position:
                    raise self.error(f"`{name.text}` is defined twice", name)

    def type_name(self, written: str) -> str:
        return written

    def type_definition(self) -> TypeDefinition:
        is_extern = self.peek(-1).kind == "extern"
        self.expect("type")
        name = self.type_name(self.name_in(self.accept("string") or self.expect("name", "the name of a type")))
        with self.type_parameters() as params:
            result = DataType(name, params)
            has_body = not is_extern and self.expect("{")
            constructors = self.listed(lambda: self._constructor_definition(result), "}") if has_body else []
        if len({constructor.name for constructor in constructors}) < len(constructors):
            raise self.error(f"`{name}` has two constructors of one name", self.peek(-1))
        return TypeDefinition(name, params, tuple(constructors))

    def _constructor_definition(self, result: DataType) -> Constructor:
        name = self.accept("string") or self.expect("name", "the name of a constructor")
        fields = self.listed(self.type, ")") if self.accept("(") else []
        if any(isinstance(variable, Hole) for field in fields for variable in field.variables):
            raise self.error("the fields of a constructor need full types", name)
        return Constructor(self.name_in(name), tuple(fields), result)

    def arity_of(self, written: str) -> int:
        position = self.type_positions[written] + 2
        if self.tokens[position].kind != "[":
            return 0
        names = 0
        while self.tokens[position].kind not in ("]", "end"):
            names += self.tokens[position].kind in ("[", ",") and self.tokens[position + 1].kind == "name"
            position += 1
        return names

    def applied(self, name: Token, owner: _Definitions, args: list[Type]) -> Type:
        written = self.name_in(name)
        if len(args) != (arity := owner.arity_of(written)):
            raise self.error(f"`{written}` takes {counted(arity, 'type argument')}, but is given {len(args)}", name)
        return DataType(owner.type_name(written), tuple(args))


@cache
def _prelude_source() -> Source:
    text = resources.files(adt).joinpath("prelude.rly").read_text("utf-8")
    return Source("<prelude>", text, is_library=True)


class _Prelude(_Definitions):
    """The prelude as one program sees it. A name that the program has taken gets the prefix `prelude.` here."""

    def __init__(self, program: _Program) -> None:
        super().__init__(_prelude_source())
        self._program = program
        self._type_names: dict[str, str] = {}
        self.types: dict[str, TypeDefinition] = {}
        self.wanted: dict[str, str] = {}  # the functions in use: their names here, and in the module

    @cached_property
    def constructors(self) -> dict[str, Constructor]:
        """Call this only once the program's own types are read: a copy of a prelude type serves as that type."""
        found = {}
        for written in self.type_positions:
            definition = self._read_type(written, written)
            own = self._program.own_types.get(written)
            if own and not structurally_equal(own, definition):
                definition, own = self._read_type(written, f"prelude.{written}"), None
            self.types[definition.name] = definition = own or definition
            found.update((constructor.name, constructor) for constructor in definition.constructors)
        return found

    def _read_type(self, written: str, name: str) -> TypeDefinition:
        self._type_names[written], resume, self.position = name, self.position, self.type_positions[written]
        definition = self.type_definition()
        self.position = resume
        return definition

    def type_name(self, written: str) -> str:
        return self._type_names.get(written, written)

    def data_type(self, name: Token, args: list[Type]) -> Type:
        return self.applied(name, self, args)

    def constructor(self, name: Token) -> Constructor | None:
        return self.constructors.get(name.text)

    def global_name(self, name: Token) -> str:
        written = name.text[1:]
        is_taken = written in self._program.function_positions
        return self.wanted.setdefault(written, f"prelude.{written}" if is_taken else written)

    def read_wanted(self) -> dict[str, Function]:
        functions: dict[str, Function] = {}
        while missing := [written for written, name in self.wanted.items() if name not in functions]:
            self.position = self.function_positions[missing[0]] + 1
            functions[self.wanted[missing[0]]] = self.function(self.take())
        return functions


class _Program(_Definitions):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.own_types: dict[str, TypeDefinition] = {}
        self._type_ends: dict[int, int] = {}
        self._constructors: dict[str, list[Constructor]] = {}

    @cached_property
    def _prelude(self) -> _Prelude:
        return _Prelude(self)

    def read(self) -> Module:
        self._read_types()
        self.position = 0
        if (header := self.accept("header")) and not any(version in header.text for version in _VERSIONS):
            raise self.error(f"this version of the format is unknown; {' and '.join(_VERSIONS)} are read", header)
        functions = self._read_functions()
        _ = self.metadata  # a damaged section is refused even if nothing uses it
        if "_prelude" not in vars(self):
            return Module(pmap(functions), pmap(self.own_types))
        _ = self._prelude.constructors
        functions |= self._prelude.read_wanted()
        return Module(pmap(functions), pmap(self.own_types | self._used_prelude_types(functions)))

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

    def _used_prelude_types(self, functions: Mapping[str, Function]) -> dict[str, TypeDefinition]:
        names = data_types_used(functions.values(), self.own_types, self.own_types | self._prelude.types)
        return {name: definition for name, definition in self._prelude.types.items() if name in names}

    def data_type(self, name: Token, args: list[Type]) -> Type:
        written = self.name_in(name)
        if written in self.type_positions:
            return self.applied(name, self, args)
        if written in self._prelude.type_positions:
            return self.applied(name, self._prelude, args)
        if written in ("int", "uint", "float") and not args:  # TVM reads a dtype without a width as 32 bits
            return TensorType((), f"{written}32")
        known = [*self.type_positions, *self._prelude.type_positions, *DTYPES]
        raise self.error(f"there is no type `{written}`", name, dtype_hint(written) or nearest(written, known))

    def constructor(self, name: Token) -> Constructor | None:
        written = self.name_in(name)
        found = self._constructors.get(written, [])
        if len(found) > 1:
            choices = " or ".join(f"`{constructor.result.name}.{written}`" for constructor in found)
            raise self.error(f"several types have a constructor `{written}`", name, f"write {choices}")
        return found[0] if found else None if written in RELAY_OPERATORS else self._prelude.constructors.get(written)

    def global_name(self, name: Token) -> str:
        written = self.name_in(name)
        if written in self.function_positions:
            return written
        if written in self._prelude.function_positions:
            return self._prelude.wanted.setdefault(written, written)
        known = [*self.function_positions, *self._prelude.function_positions]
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
