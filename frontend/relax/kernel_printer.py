"""Print a kernel as a `T.prim_func` in the dialect of TVM 0.27, with plain loops and every dtype spelt out."""

from __future__ import annotations

import keyword
import math
import re
from collections.abc import Sequence

from ...base.errors import InternalError
from ...base.names import NameSupply
from ...ir import loops
from ...ir.dtypes import FLOATS, INDEX, LARGEST_FLOAT32, NARROW_FLOATS, UNSIGNED, bits, highest, wrapped
from ...ir.limits import deep_recursion
from ...ir.loops import Body, Buffer, Divisor, InBounds, Load, Statement, walk
from ...ir.scalar import Choice, Const, Dim, Local, Primitive, Scalar, as_scalar, cast, primitive
from ...ir.script_text import tuple_text
from ...ir.user_kernel import UserKernel
from . import kernel_operations as operations
from .python_syntax import indented, literal_text

_OR, _AND, _NOT, _COMPARISON, _BIT_OR, _BIT_XOR, _BIT_AND, _SHIFT, _SUM, _PRODUCT, _SIGN, _ATOM = range(12)
_INFIX = {
    "lt": ("<", _COMPARISON),
    "le": ("<=", _COMPARISON),
    "eq": ("==", _COMPARISON),
    "ne": ("!=", _COMPARISON),
    "or": ("|", _BIT_OR),
    "xor": ("^", _BIT_XOR),
    "and": ("&", _BIT_AND),
    "shl": ("<<", _SHIFT),
    "shr": (">>", _SHIFT),
    "add": ("+", _SUM),
    "sub": ("-", _SUM),
    "mul": ("*", _PRODUCT),
    "div": ("/", _PRODUCT),
    "floordiv": ("//", _PRODUCT),
    "floormod": ("%", _PRODUCT),
}
SYNONYMS = {"accumulate": "add", "factor": "mul", "running_min": "min", "running_max": "max"}
_CALLS = {"div": "Div", "rem": "truncmod", "roundeven": "nearbyint", "select": "Select", "fabs": "abs"}
_LIBRARY = (*operations.UNARY_FUNCTIONS, *operations.BINARY_FUNCTIONS)
_ON_BOOLS = ("and", "or", "xor", "select", "cast")
_COMPARISONS = ("lt", "le", "eq", "ne")
_RESERVED = ("T", "R", "I", "tvm", "range", "float", "__debug__", *keyword.kwlist)

_Text = tuple[str, int]  # with how tightly it binds


def kernel_lines(name: str, kernel: UserKernel) -> list[str]:
    with deep_recursion():
        return _Printer().kernel(name, kernel)


def scalar_text(scalar: Scalar) -> str:
    with deep_recursion():
        return _Printer()._text(scalar)


class _Printer:
    def __init__(self) -> None:
        self._supply = NameSupply(_RESERVED)
        self._names: dict[Buffer | Local, str] = {}

    def _name(self, named: Buffer | Local) -> str:
        if named not in self._names:
            hint = named.name if named.name.isidentifier() else re.sub(r"[^A-Za-z0-9_]|^(?=\d)", "_", named.name)
            hint = re.sub(r"^_+", "_", hint)  # within a class, Python rewrites a name that starts with two
            self._names[named] = self._supply.fresh(hint or ("buffer" if isinstance(named, Buffer) else "v"))
        return self._names[named]

    def kernel(self, name: str, kernel: UserKernel) -> list[str]:
        sizes = [size for p in kernel.params if isinstance(p, Buffer) for size in p.shape if isinstance(size, Scalar)]
        symbols = [node for node in walk(*sizes) if isinstance(node, Local) and node not in kernel.params]
        for named in [*kernel.params, *symbols]:
            self._name(named)
        lines = [f"T.func_attr({literal_text(kernel.attrs, 'T.float64')})"] if kernel.attrs else []
        lines += [f"{self._name(symbol)} = T.{symbol.dtype}()" for symbol in symbols]
        params = []
        for param in kernel.params:
            if isinstance(param, Local):
                params.append(f"{self._name(param)}: T.{param.dtype}")
            elif all(isinstance(size, int) for size in param.shape):
                params.append(f"{self._name(param)}: T.Buffer({self._layout(param)})")
            else:
                handle = self._supply.fresh(f"{self._name(param)}_handle")
                params.append(f"{handle}: T.handle")
                lines.append(f"{self._name(param)} = T.match_buffer({handle}, {self._layout(param)})")
        decorator = f"@T.prim_func({'private=True, ' * kernel.is_private}s_tir=True)"
        lines += ['with T.sblock("root"):', *self._body(kernel.body)]  # some of TVM's passes insist on it
        return [decorator, f"def {name}({', '.join(params)}):", *indented(lines)]

    def _layout(self, buffer: Buffer) -> str:
        sizes = [f"T.int64({size})" if isinstance(size, int) else self._position(size) for size in buffer.shape]
        return f'{tuple_text(sizes)}, "{buffer.dtype}"'

    # Statements

    def _body(self, body: Body) -> list[str]:
        return indented([line for statement in body for line in self._statement(statement)] or ["T.evaluate(0)"])

    def _statement(self, statement: Statement) -> list[str]:
        match statement:
            case loops.Let(local, value):
                return [f"{self._name(local)}: T.let[T.{local.dtype}] = {self._text(value)}"]
            case loops.Allocate(buffer):
                return [f"{self._name(buffer)} = T.alloc_buffer({self._layout(buffer)})"]
            case loops.View(buffer, param):
                self._names[buffer] = self._name(param)
                return []
            case loops.Poll():
                return []
            case loops.Store(buffer, index, value):
                return [f"{self._element(buffer, index)} = {self._text(value)}"]
            case loops.For(counter, start, stop, body, kind):
                bounds = [stop] if isinstance(start, Const) and start.value == 0 else [start, stop]
                over = "range" if kind == "serial" else f"T.{kind}"
                listed = ", ".join([self._operand(bound, _OR, may_be_bare=True) for bound in bounds])
                return [f"for {self._name(counter)} in {over}({listed}):", *self._body(body)]
            case loops.While(condition, body):
                return [f"while {self._text(condition)}:", *self._body(body)]
            case loops.When():
                return self._when(statement)
            case loops.Check(condition, message, values):
                return [f"assert {self._text(condition)}, {literal_text(message.format(*'?' * len(values)))}"]
        raise InternalError(f"a {type(statement).__name__} cannot be printed")

    def _when(self, when: loops.When, word: str = "if") -> list[str]:
        lines = [f"{word} {self._text(when.condition)}:", *self._body(when.body)]
        match when.otherwise:
            case ():
                return lines
            case (loops.When() as following,):
                return lines + self._when(following, "elif")
        return [*lines, "else:", *self._body(when.otherwise)]

    # Expressions

    def _element(self, buffer: Buffer, index: Sequence[Scalar]) -> str:
        return f"{self._name(buffer)}[{', '.join([self._position(each) for each in index]) or '()'}]"

    def _position(self, position: Dim) -> str:
        """An index or a size, which is widened when it is read."""
        match as_scalar(position, INDEX):
            case Const(value) if operations.fits(value, "int32"):
                return str(value)
            case Primitive("cast", (narrow,)) if narrow.dtype == "int32":
                return self._text(narrow)
            case other:
                return self._text(other)

    def _text(self, scalar: Scalar) -> str:
        return self._scalar(scalar)[0]

    def _operand(self, scalar: Scalar, least: int, may_be_bare: bool = False) -> str:
        if may_be_bare and isinstance(scalar, Const) and scalar.dtype == "int32":
            return str(scalar.value)
        text, tightness = self._scalar(scalar)
        return text if tightness >= least else f"({text})"

    def _call(self, name: str, *args: Scalar, dtype: str | None = None) -> _Text:
        texts = [f'"{dtype}"'] * bool(dtype) + [self._text(arg) for arg in args]
        return f"T.{name}({', '.join(texts)})", _ATOM

    def _scalar(self, scalar: Scalar) -> _Text:
        match scalar:
            case Const(value, dtype):
                return _constant(value, dtype), _ATOM
            case Local():
                return self._name(scalar), _ATOM
            case Load(buffer, index):
                return self._element(buffer, index), _ATOM
            case Divisor(value) | InBounds(value):
                return self._scalar(value)
            case Choice(left, right, Const(0), "bool"):
                return f"{self._operand(left, _AND)} and {self._operand(right, _NOT)}", _AND
            case Choice(left, Const(1), right, "bool"):
                return f"{self._operand(left, _OR)} or {self._operand(right, _AND)}", _OR
            case Choice(condition, then, otherwise):
                return self._call("if_then_else", condition, then, otherwise)
            case Primitive():
                rewritten = as_tvm_can_build(scalar)
                return self._primitive(scalar) if rewritten is None else self._scalar(rewritten)
        raise InternalError(f"a {type(scalar).__name__} cannot be printed")

    def _primitive(self, applied: Primitive) -> _Text:
        name, args = applied.name, applied.args
        match applied:
            case Primitive("cast", (Primitive("clz", (value,)),), "int32") | Primitive("clz", (value,), "int32"):
                return self._call("clz", value)
            case Primitive("clz", (value,), dtype):
                return f'T.Cast("{dtype}", {self._call("clz", value)[0]})', _ATOM
            case Primitive("cast" | "bitcast", _, dtype):
                return self._call("Cast" if name == "cast" else "reinterpret", *args, dtype=dtype)
            case Primitive("xor", (value, Const(1)), "bool"):
                return f"not {self._operand(value, _NOT)}", _NOT
            case Primitive("neg", (value,)):
                return f"-{self._operand(value, _ATOM)}", _SIGN
        if name not in _INFIX or (name == "div" and applied.dtype not in FLOATS):
            return self._call(_CALLS.get(name, name), *args)
        sign, tightness = _INFIX[name]
        may_be_bare = not all(isinstance(arg, Const) for arg in args)
        left = self._operand(args[0], tightness + (tightness == _COMPARISON), may_be_bare)
        right = self._operand(args[1], tightness + 1, may_be_bare)
        if name == "ne" and left == right and args[0].dtype in FLOATS:  # TVM's `!=` is false for a NaN
            return f"T.isnan({left})", _ATOM
        return f"{left} {sign} {right}", tightness


def as_tvm_can_build(applied: Primitive) -> Scalar | None:
    """Another form for a primitive that TVM lacks, at all or for this dtype."""
    name, args, dtype = applied.name, applied.args, applied.args[-1].dtype
    if name in SYNONYMS:
        return primitive(SYNONYMS[name], *args)
    if name == "fmuladd":
        return args[0] * args[1] + args[2]
    if name == "round":
        return operations.rounded_away(args[0])
    if dtype == "bool" and name not in _ON_BOOLS:
        wide = [cast(arg, "int32") for arg in args]
        return primitive(name, *wide, dtype="bool") if name in _COMPARISONS else cast(primitive(name, *wide) & 1, dtype)
    if name == "neg" and dtype in UNSIGNED:  # TVM takes `0 - x` for 0
        return (args[0] ^ highest(dtype)) + 1
    if name == "neg" and dtype not in FLOATS:
        return operations.negative(args[0])
    return operations.float_function(name, *args) if name in _LIBRARY and dtype in NARROW_FLOATS else None


def _constant(value: int | float, dtype: str) -> str:
    if dtype == "bool":
        return f"T.bool({bool(value)})"
    if dtype in UNSIGNED and bits(dtype) == 64 and value > highest(INDEX):  # TVM takes no such literal
        return f'T.reinterpret("{dtype}", T.int64({wrapped(int(value), INDEX)}))'
    if dtype == "float64" and LARGEST_FLOAT32 < abs(value) < math.inf:  # `T.float64` goes by way of float32
        return f'T.FloatImm("{dtype}", {value!r})'
    return f"T.{dtype}({value!r})" if math.isfinite(value) else f'T.{dtype}("{value}")'
