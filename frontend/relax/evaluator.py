"""Give the expressions of a script their meaning, without running any of it.

A value is a Relax expression, a type, a symbolic size, a function of the vocabulary, or plain Python data. Each kind
of syntax has a method of its name.
"""

from __future__ import annotations

import ast
import copy
import operator
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from pyrsistent import pvector

from ...base.classes import dataclass
from ...base.errors import kind_of, nearest
from ...ir import expr
from ...ir.expr import Expr, Global, Var
from ...ir.loop_builder import OperatorError
from ...ir.relations import with_values
from ...ir.spelling import correction
from ...ir.symbolic import SizeTooLargeError, Symbol, Symbolic, combine, is_condition, substituted
from ...ir.types import Type, TypeTooLargeError, held_types
from . import runtime_words, vocabulary
from .macros import Macro
from .operands import KernelName, UsageError, as_operand, as_size, described, quoted_sizes, type_attribute
from .python_syntax import python_expression
from .script import Script, usual_spelling

# For each piece of syntax: Python's function on numbers, the operation on sizes, and the operator on tensors.
_OPERATORS: dict[type, tuple[Any, str, str]] = {
    ast.Add: (operator.add, "add", "add"),
    ast.Sub: (operator.sub, "sub", "subtract"),
    ast.Mult: (operator.mul, "mul", "multiply"),
    ast.Div: (operator.truediv, "", "divide"),
    ast.FloorDiv: (operator.floordiv, "floordiv", "floor_divide"),
    ast.Mod: (operator.mod, "floormod", "mod"),
    ast.Pow: (operator.pow, "", "power"),
    ast.Lt: (operator.lt, "lt", "less"),
    ast.LtE: (operator.le, "le", "less_equal"),
    ast.Gt: (operator.gt, "lt", "greater"),
    ast.GtE: (operator.ge, "le", "greater_equal"),
    ast.Eq: (operator.eq, "eq", ""),
    ast.NotEq: (operator.ne, "ne", ""),
}
_OPPOSITES = {"lt": "le", "le": "lt", "eq": "ne", "ne": "eq"}  # with the operands exchanged
_MAX_BITS = 1024
_MAX_LENGTH = 1024


@dataclass(frozen=True)
class Namespace:
    path: str


@dataclass(frozen=True)
class ModuleName:
    """The class of the module that is being read."""

    members: Mapping[str, Global | KernelName]


class Ended:
    """What a name stands for once its variable has ended with its dataflow block."""


class Evaluator:
    """For one global function. Within it a name means one symbol, wherever that is declared."""

    def __init__(self, script: Script, globals: Mapping[str, Any]) -> None:
        self.script = script
        self.locals: ChainMap[str, Any] = ChainMap()
        self.symbols: dict[str, Symbol] = {}
        self.texts: dict[Expr, expr.Text] = {}  # TVM names an operator's dtype, or None, before it passes that
        self._globals = globals
        self._is_quoted = False
        self.expand: Callable[[Macro, list[Any], dict[str, Any]], Any] | None = None  # set where statements are read

    def for_macro(self, macro: Macro) -> Evaluator:
        inner = Evaluator(macro.script, self._globals)
        inner.expand = self.expand
        if not macro.is_hygienic:
            inner.script, inner.locals, inner.symbols = copy.copy(macro.script), self.locals, self.symbols
            inner.script.values = ChainMap[str, Any](self.script.values, macro.script.values)  # type: ignore[arg-type]
        return inner

    def binds_nothing(self, node: ast.expr) -> bool:
        name = self.script.dotted(node.func) if isinstance(node, ast.Call) else None
        return vocabulary.WORDS.get(name or "") is runtime_words.meta_var

    def symbol(self, name: str) -> Symbol:
        return self.symbols.setdefault(name, Symbol(name))

    def value(self, node: ast.expr, convert: Callable[[Any], Any] | None = None) -> Any:
        with self.blaming(node):
            if (method := getattr(self, f"_{type(node).__name__.lower()}", None)) is None:
                raise UsageError(f"TVMScript has no expression of this kind ({type(node).__name__})")
            value = method(node)
            value = convert(value) if convert else value
        is_new = isinstance(value, Expr) and value.span is None and not self._is_quoted
        return replace(value, span=self.script.span(node)) if is_new and not isinstance(value, Var) else value

    def annotation(self, node: ast.expr, convert: Callable[[Any], Any]) -> Any:
        """In a signature, a whole type may stand in quotes."""
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            with self.blaming(node):
                quoted, node = node, _parsed(node.value)
            for inner in ast.walk(node):
                ast.copy_location(inner, quoted)
        return self.value(node, convert)

    @contextmanager
    def blaming(self, node: ast.AST) -> Iterator[None]:
        token = quoted_sizes.set(self._quoted)
        try:
            yield
        except (UsageError, SizeTooLargeError, TypeTooLargeError) as fault:
            raise (fault if self._is_quoted else self.script.error(node, str(fault)).of_kind(kind_of(fault))) from None
        finally:
            quoted_sizes.reset(token)

    def _quoted(self, text: str) -> Any:
        if text.isidentifier():
            return self.symbol(text)
        tree = _parsed(text)
        was_quoted, self._is_quoted = self._is_quoted, True
        try:
            return self.value(tree)
        finally:
            self._is_quoted = was_quoted

    def items(self, nodes: list[ast.expr]) -> list[Any]:
        values = []
        for node in nodes:
            values += self.value(node.value, _as_sequence) if isinstance(node, ast.Starred) else [self.value(node)]
        return values

    # Names

    def local(self, name: str, use: ast.AST) -> Any:
        if isinstance(value := self.locals[name], Ended):
            raise self.script.error(use, f"`{name}` ended with its dataflow block", "name it in R.output(...)")
        return value

    def _name(self, node: ast.Name) -> Any:
        name = node.id
        if self._is_quoted and name not in ("T", "min", "max"):
            return self.symbol(name)
        if name in self.locals:
            return self.local(name, node)
        if name in self.symbols or name in self.script.symbol_names:
            return self.symbol(name)
        if name in self._globals:
            return (
                replace(found, span=self.script.span(node))
                if isinstance(found := self._globals[name], Global)
                else found
            )
        if name in self.script.values:
            return self._with_own_symbols(self.script.values[name])
        if name in self.script.imports or name in vocabulary.WORDS:
            return _member(usual_spelling(self.script.imports.get(name, name)), self.script)
        hint = nearest(name, [*self.locals, *self._globals])
        raise self.script.error(node, f"`{name}` is not defined", hint)

    def _with_own_symbols(self, value: Any) -> Any:
        """A symbol from outside the function stands for the function's own of that name."""
        if isinstance(value, list | tuple):
            return type(value)([self._with_own_symbols(item) for item in value])
        if not isinstance(value, Type | Symbolic):
            return value
        own = {symbol: self.symbol(symbol.name) for symbol in value.symbols}
        return with_values(value, own) if isinstance(value, Type) else substituted(value, own)

    def _attribute(self, node: ast.Attribute) -> Any:
        owner = self.value(node.value)
        if isinstance(owner, Namespace):
            return _member(usual_spelling(f"{owner.path}.{node.attr}"), self.script)
        if isinstance(owner, ModuleName) and node.attr in owner.members:
            return owner.members[node.attr]
        if isinstance(owner, ModuleName):
            raise self.script.error(
                node, f"the module has no function `{node.attr}`", nearest(node.attr, owner.members)
            )
        if isinstance(owner, Expr) and node.attr == "astype":
            return partial(vocabulary.apply_operator, "astype", owner)
        if (found := type_attribute(owner, node.attr)) is not None:
            return found
        return self.script.foreign(node, [owner], {})

    # Data

    def _constant(self, node: ast.Constant) -> Any:
        if isinstance(node.value, bytes | complex):
            raise UsageError(f"TVMScript has no {type(node.value).__name__} values")
        return node.value

    def _tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self.items(node.elts))

    def _list(self, node: ast.List) -> list[Any]:
        return self.items(node.elts)

    def _dict(self, node: ast.Dict) -> dict[str, Any]:
        keys = [key and self.value(key) for key in node.keys]
        if not all(isinstance(key, str) for key in keys):
            raise UsageError("the keys of a dict must be strings")
        return dict(zip(map(str, keys), self.items(node.values), strict=True))

    def _slice(self, node: ast.Slice) -> slice:
        return slice(*[part and self.value(part) for part in (node.lower, node.upper, node.step)])

    def _subscript(self, node: ast.Subscript) -> Any:
        whole, index = self.value(node.value), self.value(node.slice)
        if isinstance(whole, expr.ShapeExpr):
            whole = whole.type.sizes
        if isinstance(whole, Var) and isinstance(index, int) and index < 0:
            index += len(held_types(whole.type) or ())
        if isinstance(whole, Expr):
            return vocabulary.field_of(whole, index)
        if not isinstance(whole, list | tuple | dict):
            return self.script.foreign(node, [whole, index], {})
        try:
            return whole[index]
        except (LookupError, TypeError, ValueError):
            raise UsageError(f"this {type(whole).__name__} has no item {described(index)}") from None

    # Calls and operators

    def _call(self, node: ast.Call) -> Any:
        callee, args = self.value(node.func), self.items(node.args)
        named = {keyword.arg or "**": self.value(keyword.value) for keyword in node.keywords}
        if isinstance(spread := named.pop("**", {}), dict):
            named |= spread
        if any(isinstance(arg, expr.MatchCast) for arg in [*args, *named.values()]):
            raise UsageError("R.match_cast must be the whole right side of an assignment")
        if isinstance(callee, Expr | KernelName) and named:
            raise UsageError("a function of the module takes its arguments by position")
        if isinstance(callee, KernelName):
            return vocabulary.direct_call(callee, args)
        if isinstance(callee, Expr):
            return expr.Call(callee, pvector([as_operand(arg) for arg in args]))
        if isinstance(callee, Macro):
            if self.expand is None:
                raise UsageError("a macro can only be called in a function")
            return self.expand(callee, args, named)
        if not vocabulary.is_word(callee):
            return self.script.foreign(node, [callee, *args], named)
        if isinstance(callee, partial):  # an operator
            args = [self.texts.get(arg, arg) if isinstance(arg, Var) else arg for arg in args]
        try:
            return vocabulary.call(callee, args, named)
        except UsageError as fault:
            raise UsageError(f"{self.script.dotted(node.func) or 'the call'}: {fault}").of_kind(fault.kind) from None

    def _lambda(self, node: ast.Lambda) -> Any:
        """Only an index map is written so."""
        from ...ops.shapes.index_maps import IndexMap  # on first use, to keep start-up short

        indices = {arg.arg: Symbol(arg.arg) for arg in node.args.args}
        outer, self.locals = self.locals, self.locals.new_child(dict(indices))
        try:
            return IndexMap(list(indices.values()), self.value(node.body))
        except OperatorError as fault:
            raise UsageError(str(fault)).of_kind(fault.kind) from None
        finally:
            self.locals = outer

    def _binop(self, node: ast.BinOp) -> Any:
        return _binary(type(node.op), self.value(node.left), self.value(node.right))

    def _compare(self, node: ast.Compare) -> Any:
        values = self.items([node.left, *node.comparators])
        outcomes = [_binary(type(op), *values[at : at + 2]) for at, op in enumerate(node.ops)]
        return reduce(partial(vocabulary.connected, "both"), outcomes)

    def _boolop(self, node: ast.BoolOp) -> Any:
        return reduce(
            partial(vocabulary.connected, "both" if isinstance(node.op, ast.And) else "either"), self.items(node.values)
        )

    def _unaryop(self, node: ast.UnaryOp) -> Any:
        value = self.value(node.operand)
        if isinstance(node.op, ast.Not):
            return _negated(value)
        if isinstance(node.op, ast.USub) and isinstance(value, int | float | Symbolic):
            return -value
        if isinstance(node.op, ast.USub) and isinstance(value, Expr):
            return vocabulary.apply_operator("negative", value)
        raise UsageError(f"this operator does not apply to {described(value)}")

    def _ifexp(self, node: ast.IfExp) -> Any:
        if not isinstance(condition := self.value(node.test), int):
            raise UsageError("this condition is not known before the run: write an `if` statement")
        return self.value(node.body if condition else node.orelse)


def _parsed(text: str) -> ast.expr:
    try:
        return python_expression(text.strip()[:10_000])
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        raise UsageError(f"{described(text)} is not an expression") from None


_known_namespaces = {"I", "R", "R.nn", "T", "tvm"}  # finding one takes a search of all names


def _member(path: str, script: Script) -> Any:
    if path in _known_namespaces:
        return Namespace(path)
    if found := vocabulary.look_up(path):
        return found
    names = vocabulary.known_names()
    if any(name.startswith(f"{path}.") for name in names):
        _known_namespaces.add(path)
        return Namespace(path)
    if (found := script.live_name(path)) is not None:
        return found
    hint = correction(path, names)
    raise UsageError(f"`{path}` is not a name that batonvm knows here" + (f"; {hint}" if hint else ""))


def _as_sequence(value: Any) -> Any:
    if isinstance(value, expr.ShapeExpr):
        return value.type.sizes
    if not isinstance(value, list | tuple):
        raise UsageError(f"only a list or a tuple can be spread, not {described(value)}")
    return value


def _binary(syntax: type, left: Any, right: Any) -> Any:
    on_numbers, on_sizes, on_tensors = _OPERATORS.get(syntax, (None, "", ""))
    if on_numbers and isinstance(left, int | float) and isinstance(right, int | float):
        return _on_numbers(on_numbers, left, right)
    if syntax is ast.Add and isinstance(left, list | tuple) and type(left) is type(right) and len(left) < _MAX_LENGTH:
        return left + right
    if on_sizes and _is_size(left) and _is_size(right):
        operands = (right, left) if syntax in (ast.Gt, ast.GtE) else (left, right)
        size = combine(on_sizes, *map(as_size, operands))
        return bool(size) if isinstance(size, int) and on_sizes in _OPPOSITES else size
    if on_tensors and (isinstance(left, Expr) or isinstance(right, Expr)):
        return vocabulary.apply_operator(on_tensors, left, right)
    advice = ": write R.equal or R.not_equal" if syntax in (ast.Eq, ast.NotEq) else ""
    raise UsageError(f"this operator does not apply to {described(left)} and {described(right)}{advice}")


def _is_size(value: Any) -> bool:
    return isinstance(value, int | Symbolic) or getattr(getattr(value, "type", None), "value", None) is not None


def _on_numbers(function: Callable[..., Any], left: float, right: float) -> Any:
    try:
        if function is operator.pow and abs(right) > _MAX_BITS:
            raise OverflowError
        if isinstance(result := function(left, right), complex) or abs(result) >= 2**_MAX_BITS > max(
            abs(left), abs(right)
        ):
            raise OverflowError
    except ArithmeticError:
        raise UsageError("this arithmetic has no result, or one that is too large") from None
    return result


def _negated(condition: Any) -> Any:
    if isinstance(condition, bool):
        return not condition
    if not is_condition(condition):
        raise UsageError("`not` takes a condition on sizes: for a tensor write R.logical_not")
    if condition.name in _OPPOSITES:
        return combine(_OPPOSITES[condition.name], *condition.args[::-1])
    return combine("either" if condition.name == "both" else "both", *[_negated(arg) for arg in condition.args])
