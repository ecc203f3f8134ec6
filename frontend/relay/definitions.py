"""The definitions of a Relay text, and those of the prelude, which are read when a program names them."""

from __future__ import annotations

from collections.abc import Container, Mapping
from functools import cache, cached_property
from importlib import resources

from pyrsistent import pmap

from ... import adt
from ...adt import tensor_arrays
from ...base.errors import Source, counted
from ...ir.equality import structurally_equal
from ...ir.expr import Constructor, Function
from ...ir.module import Module, TypeDefinition
from ...ir.traversal import data_types_used
from ...ir.types import DataType, Hole, Type
from .expression_parser import ExpressionParser
from .lexer import Token


class Definitions(ExpressionParser):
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

    def applied(self, name: Token, type_name: str, arity: int, args: list[Type]) -> Type:
        if len(args) != arity:
            written = self.name_in(name)
            raise self.error(f"`{written}` takes {counted(arity, 'type argument')}, but is given {len(args)}", name)
        return DataType(type_name, tuple(args))


@cache
def _prelude_source() -> Source:
    text = resources.files(adt).joinpath("prelude.rly").read_text("utf-8")
    return Source("<prelude>", text, is_library=True)


class _Part(Definitions):
    """One text of the prelude."""

    def __init__(self, source: Source, prelude: Prelude) -> None:
        super().__init__(source)
        self._prelude = prelude

    def read_type(self, written: str) -> TypeDefinition:
        resume, self.position = self.position, self.type_positions[written]
        definition = self.type_definition()
        self.position = resume
        return definition

    def read_function(self, written: str) -> Function:
        self.position = self.function_positions[written] + 1
        return self.function(self.take())

    def type_name(self, written: str) -> str:
        return self._prelude.type_names.get(written, written)

    def data_type(self, name: Token, args: list[Type]) -> Type:
        return DataType(self._prelude.definition_name(name.text), tuple(args))

    def constructor(self, name: Token) -> Constructor | None:
        return self._prelude.constructor(name.text)

    def global_name(self, name: Token) -> str:
        return self._prelude.want(name.text[1:])


class Prelude:
    """The prelude as one program sees it. A name that the program has taken gets the prefix `prelude.` here.

    A copy of a prelude type serves as that type, so `own_types` must be complete before any definition is asked for.
    """

    def __init__(self, own_types: Mapping[str, TypeDefinition], own_functions: Container[str] = ()) -> None:
        self._own_types, self._own_functions = own_types, own_functions
        self.written = _Part(_prelude_source(), self)  # all but the tensor arrays
        self.type_names: dict[str, str] = {}  # of those that have been read: their names here, and in the module
        self._types: dict[str, TypeDefinition] = {}
        self._wanted: dict[str, str] = {}  # the functions in use, likewise

    def arity_of(self, written: str) -> int | None:
        """None if there is no such type."""
        if written in self.written.type_positions:
            return self.written.arity_of(written)
        return 0 if tensor_arrays.type_text(written) else None

    def has_function(self, written: str) -> bool:
        return written in self.written.function_positions or tensor_arrays.function_text(written) is not None

    def _generated(self, text: str | None) -> _Part:
        return _Part(Source(tensor_arrays.SOURCE_NAME, text or "", is_library=True), self)

    def definition_name(self, written: str) -> str:
        if written not in self.type_names:
            is_written = written in self.written.type_positions
            part = self.written if is_written else self._generated(tensor_arrays.type_text(written))
            self.type_names[written] = written
            definition, own = part.read_type(written), self._own_types.get(written)
            if own and not structurally_equal(own, definition):
                self.type_names[written] = f"prelude.{written}"
                definition, own = part.read_type(written), None
            self._types[definition.name] = own or definition
        return self.type_names[written]

    def definition(self, written: str) -> TypeDefinition:
        return self._types[self.definition_name(written)]

    @cached_property
    def constructors(self) -> dict[str, Constructor]:
        """But for those of the tensor arrays."""
        return {each.name: each for name in self.written.type_positions for each in self.definition(name).constructors}

    def constructor(self, written: str) -> Constructor | None:
        if written in self.constructors or not (owner := tensor_arrays.type_with_constructor(written)):
            return self.constructors.get(written)
        return next(each for each in self.definition(owner).constructors if each.name == written)

    def want(self, written: str) -> str:
        """The function's name in the module."""
        return self._wanted.setdefault(written, f"prelude.{written}" if written in self._own_functions else written)

    def completed(self, own_functions: Mapping[str, Function]) -> Module:
        """The program with the functions that are wanted, and the types that all of it uses."""
        functions = dict(own_functions)
        while missing := [written for written, name in self._wanted.items() if name not in functions]:
            for written in missing:
                is_written = written in self.written.function_positions
                part = self.written if is_written else self._generated(tensor_arrays.function_text(written))
                functions[self._wanted[written]] = part.read_function(written)
        _ = self.constructors
        used = data_types_used(functions.values(), self._own_types, {**self._own_types, **self._types})
        return Module(
            pmap(functions),
            pmap({name: self._types[name] for name in self._types if name in used}).update(self._own_types),
        )
