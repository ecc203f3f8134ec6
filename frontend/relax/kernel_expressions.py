"""Read the expressions of a `T.prim_func`. Their values are scalars, buffers, and Python's own constants."""

from __future__ import annotations

import ast
import math
import operator
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

from ...base.classes import dataclass
from ...base.errors import CompileError, Span, counted, nearest
from ...ir.dtypes import DTYPES, INDEX
from ...ir.limits import MAX_NESTING
from ...ir.loops import Buffer, Let, Load, Statement
from ...ir.scalar import Const, Local, Scalar
from ...ir.spelling import correction
from . import kernel_operations as operations
from .kernel_operations import DIVISIONS, FUNCTIONS, MAX_PARTS, Measures, OperandError, is_number
from .python_syntax import python_expression
from .script import Script

# For each operator: its meaning on Python's numbers, and on a kernel's.
_BINARY: dict[type, tuple[Any, Any]] = {
    ast.Add: (operator.add, partial(operations.arithmetic, "add")),
    ast.Sub: (operator.sub, partial(operations.arithmetic, "sub")),
    ast.Mult: (operator.mul, partial(operations.arithmetic, "mul")),
    ast.Div: (operator.truediv, operations.true_division),
    ast.FloorDiv: (operator.floordiv, DIVISIONS["floordiv"]),
    ast.Mod: (operator.mod, DIVISIONS["floormod"]),
    ast.Pow: (operator.pow, partial(operations.float_function, "pow")),
    ast.BitAnd: (operator.and_, partial(operations.bitwise, "and")),
    ast.BitOr: (operator.or_, partial(operations.bitwise, "or")),
    ast.BitXor: (operator.xor, partial(operations.bitwise, "xor")),
    ast.LShift: (operator.lshift, partial(operations.bitwise, "shl")),
    ast.RShift: (operator.rshift, partial(operations.bitwise, "shr")),
}
_UNARY: dict[type, tuple[Any, Any]] = {
    ast.USub: (operator.neg, operations.negative),
    ast.UAdd: (operator.pos, operations.scalar),
    ast.Not: (operator.not_, operations.negation),
    ast.Invert: (lambda value: ~operator.index(value), operations.inverted),
}
_COMPARISONS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"}
_BUILTINS = {"min": "T.min", "max": "T.max", "abs": "T.abs", "range": "range", "len": "len", "float": "float"}

# What we do not run, by how its names begin.
_REFUSED = {
    "threads and GPUs are": ("thread", "launch_thread", "env_thread", "cta", "warp", "ptx", "cuda", "tvm_storage"),
    "vector lanes are": ("Ramp", "ramp", "Broadcast", "broadcast", "Shuffle", "vector", *[f"{d}x" for d in DTYPES]),
    "pointers are": ("address_of", "handle", "Ptr", "ptr", "tvm_access_ptr", "allocate", "isnullptr"),
    "calls out of a kernel are": ("call_", "tvm_call_"),
}


@dataclass(frozen=True)
class Mutable:
    """A name that is assigned again later."""

    cell: Buffer


@dataclass(frozen=True)
class Handle:
    """A parameter that waits for its `T.match_buffer`."""

    position: int


class ExpressionReader:
    def __init__(self, script: Script, is_new_dialect: bool) -> None:
        self.script, self.is_new_dialect = script, is_new_dialect
        self.names: ChainMap[str, Any] = ChainMap()
        self.shapes: dict[Buffer, tuple[Scalar, ...]] = {}  # with the dtypes that they were written in
        self.bodies: list[list[Statement]] = [[]]  # the open ones, innermost last
        self.places: list[Span | None] = []
        self.first_uses: dict[Local, ast.AST] = {}
        self._outer_symbols: dict[str, Local] = {}
        self._measures = Measures()
        self._depth = 0

    def emit(self, statement: Statement) -> None:
        self.bodies[-1].append(statement)

    def let(self, name: str, value: Any) -> Any:
        """`value` as it is now."""
        if isinstance(value, tuple):
            if any(isinstance(item, tuple) for item in value):
                raise OperandError("a tuple of tuples cannot be given a name in a kernel")
            return tuple([self.let(name, item) for item in value])
        if not isinstance(value, Scalar) or isinstance(value, Const | Local):
            return value
        self.emit(Let(local := Local(value.dtype, name), value))
        return local

    def origin(self, node: ast.AST) -> int:
        self.places.append(self.script.span(node))
        return len(self.places)

    @contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        try:
            yield
        except OperandError as error:
            raise self.script.error(node, error.message, error.help) from None

    def dotted(self, node: ast.expr) -> str | None:
        """The usual spelling of one of TVM's names or Python's, unless a variable hides it."""
        root = node
        while isinstance(root, ast.Attribute):
            root = root.value
        if not isinstance(root, ast.Name) or root.id in self.names:
            return None
        return self.script.dotted(node) or (_BUILTINS.get(root.id) if root is node else None)

    def callee(self, node: ast.AST | None) -> str | None:
        return self.dotted(node.func) if isinstance(node, ast.Call) else None

    def unsupported(self, node: ast.AST, name: str) -> CompileError:
        for what, beginnings in _REFUSED.items():
            if name.removeprefix("T.").startswith(beginnings):
                return self.script.error(node, f"`{name}` cannot be run: {what} not supported")
        known = {f"T.{each}" for each in [*FUNCTIONS, *DIVISIONS]} - {name}
        return self.script.error(node, f"`{name}` is not supported at this place in a kernel", correction(name, known))

    def arguments(
        self, call: ast.Call, required: Sequence[str], optional: Sequence[str] = (), ignored: Sequence[str] = ()
    ) -> dict[str, ast.expr]:
        name, known = self.callee(call) or "astype", [*required, *optional]
        if len(call.args) > len(known):
            raise self.script.error(call, f"`{name}` takes {counted(len(known), 'argument')}, not {len(call.args)}")
        given = dict(zip(known, call.args, strict=False))
        for keyword in call.keywords:
            if keyword.arg in known and keyword.arg not in given:
                given[keyword.arg] = keyword.value
            elif keyword.arg in given or keyword.arg not in ignored:
                raise self.script.error(keyword, f"the argument `{keyword.arg or '**'}` of `{name}` is not supported")
        for missing in required:
            if missing not in given:
                raise self.script.error(call, f"`{name}` needs the argument `{missing}`")
        return given

    def condition(self, node: ast.expr) -> Scalar:
        with self.at(node):
            return operations.condition(self.value(node))

    def integer(self, node: ast.expr, role: str) -> Scalar:
        with self.at(node):
            return operations.integer(self.value(node), role)

    def dtype(self, node: ast.expr) -> str:
        with self.at(node):
            return operations.checked_dtype(self.value(node))

    def value(self, node: ast.expr) -> Any:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise self.script.error(node, f"the expression nests more than {MAX_NESTING:,} deep")
        with self.at(node):
            value = self._value(node)
        self._depth -= 1
        if isinstance(value, Scalar) and self._measures.is_too_large(value):
            raise self.script.error(node, "the expression is too large", "give names to its parts")
        return value

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() | str() | None as value):
                return value
            case ast.Name(name):
                return self._named(name, node)
            case ast.Tuple(items) | ast.List(items):
                return self.values(items)
            case ast.BinOp(left, op, right) if type(op) in _BINARY:
                return self.binary(op, self.value(left), self.value(right), node)
            case ast.UnaryOp(op, operand):
                on_numbers, on_scalars = _UNARY[type(op)]
                value = self.value(operand)
                return _computed(on_numbers, value) if is_number(value) else on_scalars(value)
            case ast.BoolOp(op, operands):
                return _connected(isinstance(op, ast.And), self.values(operands))
            case ast.Compare(first, ops, others) if all(type(op) in _COMPARISONS for op in ops):
                values = self.values([first, *others])
                return _connected(True, list(map(_compared, ops, values, values[1:])))
            case ast.IfExp(test, then, otherwise):
                if is_number(chosen := self.value(test)):
                    return self.value(then if chosen else otherwise)
                return operations.choice(chosen, self.value(then), self.value(otherwise))
            case ast.Subscript():
                return self._subscript(node)
            case ast.Attribute():
                return self._attribute(node)
            case ast.Call():
                return self._call(node)
        raise OperandError("this kind of expression is not supported in a kernel")

    def values(self, nodes: Sequence[ast.expr]) -> tuple[Any, ...]:
        values = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                values.append(self.value(node))
            elif isinstance(items := self.value(node.value), tuple):
                values += items
            else:
                raise self.script.error(node, "only a tuple can be unpacked")
            if len(values) > MAX_PARTS:
                raise self.script.error(node, "the tuple is too long")
        return tuple(values)

    def quoted(self, text: str, place: ast.expr) -> Any:
        """The value of a size that is written as a string."""
        try:
            parsed = python_expression(text)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise self.script.error(place, "this string is not a size") from None
        for node in ast.walk(parsed):
            ast.copy_location(node, place)
            if isinstance(node, ast.Name) and not self._is_defined(node.id) and not self.dotted(node):
                self._outer_symbols[node.id] = Local(INDEX, node.id)
        return self.value(parsed)

    def _is_defined(self, name: str) -> bool:
        return name in self.names or name in self._outer_symbols or name in self.script.values

    def new_symbol(self, name: str, dtype: str) -> Local:
        """A declaration in the body names the size that the signature has already mentioned."""
        known = self._outer_symbols.get(name)
        return known if known is not None and known.dtype == dtype else Local(dtype, name)

    def _named(self, name: str, node: ast.expr) -> Any:
        if name in self.names:
            value = self.names[name]
        elif name in self.script.symbol_names or name in self._outer_symbols:
            value = self._outer_symbols.setdefault(name, Local(INDEX, name))
        elif name in self.script.values:
            value = _frozen(self.script.values[name])
        else:
            raise OperandError(f"`{name}` is not defined", nearest(name, self.names))
        if isinstance(value, Local):
            self.first_uses.setdefault(value, node)
        return Load(value.cell, (), value.cell.dtype) if isinstance(value, Mutable) else value

    def binary(self, op: ast.operator, left: Any, right: Any, node: ast.AST) -> Any:
        if type(op) not in _BINARY:
            raise OperandError("this operator is not supported in a kernel")
        on_numbers, on_scalars = _BINARY[type(op)]
        if is_number(left) and is_number(right):
            if isinstance(op, ast.Pow | ast.LShift) and isinstance(right, int) and right > 1024:
                raise OperandError("this constant is too large")
            return _computed(on_numbers, left, right)
        if isinstance(op, ast.FloorDiv | ast.Mod):
            return on_scalars(self.origin(node), left, right)
        return on_scalars(left, right)

    def _subscript(self, node: ast.Subscript) -> Any:
        whole = self.value(node.value)
        if isinstance(whole, Buffer):
            return Load(whole, self._index(whole, node), whole.dtype, self.origin(node))
        if not isinstance(whole, tuple):
            hint = "give it a shape with `T.match_buffer`" if isinstance(whole, Handle) else None
            raise OperandError("only a buffer or a tuple can be indexed", hint)
        if not isinstance(position := self.value(node.slice), int) or not -len(whole) <= position < len(whole):
            raise OperandError(f"a tuple of {counted(len(whole), 'item')} needs a constant index within it")
        return _frozen(whole[position])

    def _index(self, buffer: Buffer, node: ast.Subscript) -> tuple[Scalar, ...]:
        written = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        if any(isinstance(each, ast.Slice) for each in written):
            raise OperandError("a slice of a buffer cannot be run: vector lanes and regions are not supported")
        index = value if isinstance(value := self.value(node.slice), tuple) else (value,)
        if len(index) != len(buffer.shape):
            raise OperandError(f"`{buffer.name}` has rank {len(buffer.shape)}, but the index has rank {len(index)}")
        return tuple(operations.converted(operations.integer(each, "an index"), INDEX) for each in index)

    def _attribute(self, node: ast.Attribute) -> Any:
        if name := self.dotted(node):
            if name.removeprefix("T.") in DTYPES:
                return name.removeprefix("T.")
            raise self.unsupported(node, name)
        match self.value(node.value), node.attr:
            case Buffer() as buffer, "shape":
                return self.shapes[buffer]
            case (Buffer() | Scalar()) as typed, "dtype":
                return typed.dtype
            case Buffer(), "data" | "access_ptr":
                raise OperandError(f"`.{node.attr}` cannot be run: pointers are not supported")
        raise OperandError(f"`.{node.attr}` is not supported in a kernel")

    def _call(self, call: ast.Call) -> Any:
        name = self.callee(call)
        if name is None:
            return self._method_call(call)
        if name in ("len", "float"):
            return _builtin(name, self.value(self.arguments(call, ["x"])["x"]))
        short = "nearbyint" if name == "T.round" and self.is_new_dialect else name.removeprefix("T.")
        if short in DIVISIONS:
            params, build = ("a", "b"), partial(DIVISIONS[short], self.origin(call))
        elif short in FUNCTIONS:
            params, build = FUNCTIONS[short]
        else:
            raise self.unsupported(call, name)
        given = self.arguments(call, params, ignored=["dtype"])  # older scripts repeat the result's dtype
        return build(*[self.value(given[param]) for param in params])

    def _method_call(self, call: ast.Call) -> Scalar:
        if isinstance(call.func, ast.Attribute) and call.func.attr == "astype":
            dtype = self.dtype(self.arguments(call, ["dtype"])["dtype"])
            return operations.converted(self.value(call.func.value), dtype)
        self.value(call.func)
        raise OperandError("this cannot be called in a kernel")


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _builtin(name: str, value: Any) -> int | float:
    if name == "len" and isinstance(value, tuple):
        return len(value)
    if name == "float" and (is_number(value) or isinstance(value, str)):
        return _computed(float, value)
    raise OperandError(f"`{name}` works only on constants here")


def _computed(function: Any, *args: Any) -> Any:
    try:
        result = function(*args)
    except (ArithmeticError, TypeError, ValueError) as error:
        raise OperandError(f"this constant has no value: {error}") from None
    if not is_number(result) or (isinstance(result, int) and result.bit_length() > 1024):
        raise OperandError("this constant is too large, or not real")
    return math.nan if result != result else result  # one NaN, whatever sign the machine gave it


def _compared(op: ast.cmpop, left: Any, right: Any) -> Any:
    name = _COMPARISONS[type(op)]
    if (is_number(left) and is_number(right)) or (isinstance(left, str) and isinstance(right, str)):
        return getattr(operator, name)(left, right)
    return operations.comparison(name, left, right)


def _connected(is_and: bool, values: Sequence[Any]) -> Any:
    if all(map(is_number, values)):
        return all(values) if is_and else any(values)
    return reduce(operations.both if is_and else operations.either, values)
