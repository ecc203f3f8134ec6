"""Print a typed module in normal form as Relay text that reads back to a structurally equal module."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from ...base.names import NameSupply
from ...ir.dtypes import DTYPES
from ...ir.expr import (
    Apply,
    Binding,
    Block,
    Call,
    Constant,
    Construct,
    Constructor,
    ConstructorPattern,
    Expr,
    Function,
    Global,
    If,
    Match,
    Pattern,
    Projection,
    RefNew,
    RefRead,
    RefWrite,
    Tuple,
    TuplePattern,
    Var,
    VarPattern,
    tail_binding,
)
from ...ir.limits import deep_recursion
from ...ir.module import Module, TypeDefinition
from ...ir.script_text import tuple_text
from ...ir.traversal import children
from ...ir.types import DataType, Hole, Type, TypeVar, type_text
from ...ops.registry import RELAY_OPERATORS
from ...passes.lowering.guard_shapes import has_unknown_dim
from ...passes.machinery.builder import evident_type
from .lexer import KEYWORDS, is_one_token
from .literals import number_text
from .node_graph import constants_section

_MAX_INDENT = 40  # levels; deeper scopes are not moved further, or the text would grow with the square of the depth
_REFERENCES = {RefNew: "ref", RefRead: "ref_read", RefWrite: "ref_write"}


def print_relay(module: Module, is_typed: bool = True) -> str:
    """A module that is not typed need only be in normal form."""
    with deep_recursion():
        return _Printer(module, is_typed).text()


def print_signature(module: Module, name: str) -> str:
    with deep_recursion():
        return _Printer(module).signature(f"def {_sigilled('@', name)}", module.functions[name])


def _sigilled(sigil: str, name: str) -> str:
    is_plain = name.isascii() and not name.startswith('"') and is_one_token(sigil + name, "local", "global")
    return sigil + (name if is_plain else json.dumps(name))


def _bare(name: str) -> str:
    is_plain = name.isascii() and is_one_token(name, "name") and name not in KEYWORDS and name not in DTYPES
    return name if is_plain else json.dumps(name)


def attribute_text(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(attribute_text, value))}]"
    if isinstance(value, float):
        return f"{value!r}".removesuffix(".0") + "f"  # read as a double, whatever the suffix
    return json.dumps(value) if isinstance(value, str) else str(value)


def _attributes(attributes: Iterable[tuple[str, Any]]) -> list[str]:
    return [f"{name}={attribute_text(value)}" for name, value in attributes]


class _Printer:
    def __init__(self, module: Module, is_typed: bool = True) -> None:
        self._module, self._is_typed = module, is_typed
        self._pieces: list[str] = []
        self._depth = 0
        self._constants: dict[int, tuple[int, np.ndarray]] = {}
        self._constructor_names = Counter(
            [*RELAY_OPERATORS, *(constructor.name for constructor in module.constructors())]
        )
        self._begin_definition()

    @cached_property
    def _has_unknown_dims(self) -> bool:
        return has_unknown_dim(self._module)

    def text(self) -> str:
        self._pieces.append('#[version = "0.0.5"]')
        for definition in self._module.sorted_types():
            self._type_definition(definition)
        for name, function in self._module.sorted_functions():
            self._begin_definition()
            self._pieces.append("\n\n")
            self._function(f"def {_sigilled('@', name)}", function)
        if self._constants:
            self._pieces += ["\n\n#[metadata]\n", constants_section([array for _, array in self._constants.values()])]
        return "".join([*self._pieces, "\n"])

    # Names

    def _begin_definition(self) -> None:
        self._names: dict[Var | TypeVar, str] = {}
        self._variable_names = NameSupply()
        self._printed_names: set[str] = set()
        self._type_names = NameSupply([*self._module.types, *DTYPES, *KEYWORDS])

    def _declare(self, var: Var) -> str:
        self._names[var] = _sigilled("%", self._variable_names.fresh(var.name or "t"))
        self._printed_names.add(self._names[var])
        return self._names[var]

    def _typed(self, var: Var) -> str:
        return f"{self._declare(var)}: {self._type(var.type)}"

    def _type_name(self, type: TypeVar | DataType) -> str:
        if isinstance(type, DataType):
            return _bare(type.name)
        if type not in self._names:
            self._names[type] = self._type_names.fresh(type.name if re.fullmatch(r"[A-Za-z]\w*", type.name) else "T")
        return self._names[type]

    def _type(self, type: Type) -> str:
        return type_text(type, self._type_name)

    def _type_params(self, params: tuple[TypeVar, ...]) -> str:
        return f"[{', '.join(map(self._type, params))}]" if params else ""

    def _constructor(self, constructor: Constructor, fields: list[str]) -> str:
        is_ambiguous = self._constructor_names[constructor.name] > 1
        name = _bare(f"{constructor.result.name}.{constructor.name}" if is_ambiguous else constructor.name)
        return f"{name}({', '.join(fields)})" if fields else name

    # Definitions

    def _line(self, text: str) -> None:
        self._pieces += ["\n", "  " * min(self._depth, _MAX_INDENT), text]

    def _type_definition(self, definition: TypeDefinition) -> None:
        self._begin_definition()
        self._pieces.append(f"\n\ntype {_bare(definition.name)}{self._type_params(definition.params)} {{")
        for constructor in definition.constructors:
            fields = f"({', '.join(map(self._type, constructor.fields))})" if constructor.fields else ""
            self._line(f"  {_bare(constructor.name)}{fields},")
        self._line("}")

    def signature(self, opening: str, function: Function) -> str:
        opening += self._type_params(function.type_params)
        params = [self._typed(param) for param in function.params] + _attributes(sorted(function.attrs.items()))
        return f"{opening}({', '.join(params)}) -> {self._type(function.result_type)}"

    def _function(self, opening: str, function: Function) -> None:
        self._pieces.append(f"{self.signature(opening, function)} ")
        self._block(function.body, function.result_type)

    # Expressions

    def _block(self, block: Block, expected: Type) -> None:
        self._pieces.append("{")
        self._depth += 1
        last = tail_binding(block)
        if last and not self._reads_back_unnamed(last, expected):
            last = None
        for binding in block.bindings:
            if binding is not last:
                is_evident = self._evident_type(binding) is binding.var.type
                self._line(f"let {self._declare(binding.var) if is_evident else self._typed(binding.var)} = ")
                self._value(binding.value, binding.var.type)
                self._pieces.append(";")
        self._line("")
        self._value(last.value if last else block.result, expected)
        self._depth -= 1
        self._line("}")

    def _evident_type(self, binding: Binding) -> Type | None:
        if self._is_typed:
            return evident_type(binding.value, self._module)
        return binding.var.type if isinstance(binding.var.type, Hole) else None

    def _reads_back_unnamed(self, last: Binding, expected: Type) -> bool:
        """Whether a reader would make this very binding of its bare value."""
        if last.var.name or isinstance(last.value, Var | Global | Constant | Function):
            return False
        evident = self._evident_type(last)
        is_forced = self._is_typed and last.var.type is expected and not self._has_unknown_dims
        return evident is last.var.type if evident else is_forced

    def _value(self, value: Expr, type: Type) -> None:
        match value:
            case Function():
                self._function("fn ", value)
            case If(condition, then, otherwise):
                self._pieces.append(f"if ({self._atom(condition)}) ")
                self._block(then, type)
                self._pieces.append(" else ")
                self._block(otherwise, type)
            case Match():
                self._match(value, type)
            case _:
                self._pieces.append(self._simple(value))

    def _match(self, match: Match, type: Type) -> None:
        self._pieces.append(f"match{'' if match.complete else '?'} ({self._atom(match.value)}) {{")
        self._depth += 1
        for clause in match.clauses:
            self._line(f"{self._pattern(clause.pattern)} => ")
            self._block(clause.body, type)
            self._pieces.append(",")
        self._depth -= 1
        self._line("}")

    def _pattern(self, pattern: Pattern) -> str:
        if isinstance(pattern, VarPattern):
            return self._typed(pattern.var)
        if not isinstance(pattern, TuplePattern | ConstructorPattern):
            return "_"
        fields = [self._pattern(field) for field in pattern.fields]
        return (
            tuple_text(fields) if isinstance(pattern, TuplePattern) else self._constructor(pattern.constructor, fields)
        )

    def _simple(self, value: Expr) -> str:
        atoms = [self._atom(atom) for atom in children(value)]
        match value:
            case Apply(operator):
                name = "relay." * (self._constructor_names[operator.relay_name] > 1) + operator.relay_name
                return f"{name}({', '.join(atoms + _attributes(operator.attributes.items()))})"
            case Call():
                return f"{atoms[0]}({', '.join(atoms[1:])})"
            case Tuple():
                return tuple_text(atoms)
            case Projection(_, index):
                text = f"{atoms[0]}.{index}"
                return f"({atoms[0]}).{index}" if text in self._printed_names else text
            case Construct(constructor):
                return self._constructor(constructor, atoms)
            case RefNew() | RefRead() | RefWrite():
                return f"{_REFERENCES[type(value)]}({', '.join(atoms)})"
        return self._atom(value)

    def _atom(self, atom: Any) -> str:
        if isinstance(atom, Var):
            return self._names.get(atom) or self._declare(atom)
        if isinstance(atom, Global):
            return _sigilled("@", atom.name)
        if atom.value.ndim == 0 and (text := number_text(atom.value)):
            return text
        number, _ = self._constants.setdefault(id(atom.value), (len(self._constants), atom.value))
        return f"meta[relay.Constant][{number}]"
