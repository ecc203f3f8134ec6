"""Read what is not an expression: types, attribute values and references to the metadata."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar

from ...base.classes import dataclass
from ...base.errors import CompileError, Source, Span
from ...ir import types
from ...ir.dtypes import DTYPES
from ...ir.types import FuncType, Hole, RefType, TupleType, Type, TypeTooLargeError
from .lexer import Cursor, Token
from .literals import read_number
from .node_graph import NodeGraph, reporting_damage
from .nodes import checked_tensor_type
from .versions import LATEST, Version

_T = TypeVar("_T")
_NAMED_VALUES = {"True": True, "False": False, "None": None, "nullptr": None}


@dataclass(frozen=True)
class MetaReference:
    key: str
    number: int
    span: Span


class ValueParser(Cursor):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.is_version_4 = "0.0.4" in self.next.text and self.next.kind == "header"
        self._type_params: dict[str, types.TypeVar] = {}

    def data_type(self, name: Token, args: list[Type]) -> Type:
        raise NotImplementedError

    # Types

    def type(self) -> Type:
        with self.nested():
            first = self.next
            try:
                return self._type()
            except TypeTooLargeError as error:
                raise self.error(str(error), first) from None

    def _type(self) -> Type:
        if self.next.kind == "meta":
            reference = self.meta_reference()
            if "IncompleteType" not in reference.key:
                raise self.error(f"a {reference.key} of the metadata cannot be used as a type", self.peek(-1))
            return Hole()
        if self.accept("_"):
            return Hole()
        if self.accept("Tensor"):
            return self._tensor_type()
        if self.accept("("):
            fields = self.listed(self.type, ")")
            is_grouping = self.is_version_4 and len(fields) == 1 and self.peek(-2).kind != ","
            return fields[0] if is_grouping else TupleType(tuple(fields))
        if self.accept("ref"):
            closing = "]" if self.accept("[") else self.expect("(") and ")"
            content = self.type()
            self.expect(closing)
            return RefType(content)
        return self._function_type() if self.accept("fn") else self._named_type()

    def _function_type(self) -> Type:
        with self.type_parameters() as type_params:
            self.expect("(")
            params = self.listed(self.type, ")")
            self.expect("->")
            return FuncType(tuple(params), self.type(), type_params)

    def _named_type(self) -> Type:
        name = self.accept("string") or self.expect("name", "a type")
        if name.text in self._type_params:
            return self._type_params[name.text]
        if name.text in DTYPES:
            return checked_tensor_type((), name.text, self.span(name))
        return self.data_type(name, self.listed(self.type, "]") if self.accept("[") else [])

    def _tensor_type(self) -> Type:
        opening = self.expect("[")
        self.expect("(")
        shape = tuple(self.listed(self._dimension, ")"))
        self.expect(",")
        dtype = self.expect("name", "a dtype")
        self.expect("]")
        return checked_tensor_type(shape, dtype.text, self.span_from(opening))

    def _dimension(self) -> int | None:
        token = self.next
        if self.accept("?"):
            return None
        if token.kind == "meta":
            self.meta_reference()  # a symbolic size
            return None
        return self.whole_number("a size or `?`")

    @contextmanager
    def type_parameters(self) -> Iterator[tuple[types.TypeVar, ...]]:
        """Read `[A, B]` if it is there, and keep the names in scope meanwhile."""
        names = self.listed(self._type_parameter, "]") if self.accept("[") else []
        declared = {name.text: types.TypeVar(name.text) for name in names}
        if len(declared) < len(names):
            raise self.error("a type parameter is declared twice", names[-1])
        outer = self._type_params
        self._type_params = outer | declared if declared else outer
        yield tuple(declared.values())
        self._type_params = outer

    def _type_parameter(self) -> Token:
        name = self.expect("name", "a type parameter")
        if self.accept(":") and (kind := self.expect("name", "a kind")).text != "Type":
            raise self.error(f"a type parameter of kind {kind.text} is not supported", kind)
        return name

    # Numbers and attribute values

    def number(self, is_negative: bool = False) -> tuple[int | float, str]:
        token = self.expect("number", "a number")
        try:
            return read_number(token.text, is_negative)
        except ValueError as error:
            raise self.error(str(error), token) from None

    def whole_number(self, wanted: str) -> int:
        value = self.number()[0] if self.next.kind == "number" else None
        if isinstance(value, int):
            return value
        self.position -= value is not None
        raise self.unexpected(wanted)

    def attribute_value(self) -> Any:
        token = self.next
        if token.kind in ("number", "-"):
            return self.number(is_negative=bool(self.accept("-")))[0]
        if token.kind == "meta":
            return self.from_metadata(self.meta_reference(), NodeGraph.value)
        if token.kind in ("[", "("):
            return tuple(self.listed(self.attribute_value, "]" if self.take().kind == "[" else ")"))
        if token.kind == "string":
            return self.name_in(self.take())
        if token.text in _NAMED_VALUES or token.kind == "?":
            return _NAMED_VALUES.get(self.take().text)
        raise self.unexpected("a number, a string, a list, True, False or None")

    def skip_value(self) -> None:
        depth = 0
        while self.next.kind != "end" and (depth or self.next.kind not in (",", ")")):
            kind = self.take().kind
            depth += (kind in ("(", "[", "{")) - (kind in (")", "]", "}"))

    # Metadata

    def meta_reference(self) -> MetaReference:
        first = self.expect("meta")
        self.expect("[")
        key = self.expect("name", "the kind of a metadata entry").text
        self.expect("]")
        self.expect("[")
        number = self.whole_number("the number of a metadata entry")
        self.expect("]")
        return MetaReference(key, number, self.span_from(first))

    @cached_property
    def metadata(self) -> tuple[NodeGraph, dict[str, list[int]]] | None:
        mark = self.tokens[-1]
        if not mark.text:
            return None
        with reporting_damage("the metadata section", lambda: self.span(mark)):
            graph = NodeGraph(self.source.text[mark.start + len(mark.text) :])
            return graph, {key: graph.items(array) for key, array in graph.entries(graph.root)}

    @property
    def version(self) -> Version:
        """Of the TVM that printed this. From 0.7 on, only a metadata section tells."""
        return (0, 6) if self.is_version_4 else self.metadata[0].version if self.metadata else LATEST

    def from_metadata(self, reference: MetaReference, decode: Callable[[NodeGraph, int], _T]) -> _T:
        name = f"meta[{reference.key}][{reference.number}]"
        if self.metadata is None:
            advice = "print the module again with `astext(show_meta_data=True)`"
            raise CompileError(f"{name} is in the metadata section, which this text lacks", reference.span, advice)
        graph, table = self.metadata
        with reporting_damage(name, lambda: reference.span):
            if reference.number >= len(table.get(reference.key, ())):
                raise CompileError(f"the metadata section has no {name}", reference.span)
            return decode(graph, table[reference.key][reference.number])
