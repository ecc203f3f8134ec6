"""Rewrite a kernel's expressions so that TVM computes what the loop IR means.

TVM's own primitives drop NaN, trap or leave results undefined. Its simplifier also takes floats for real numbers, and
integers for unbounded ones. It does not look into a bit operation, `T.copysign` or `T.reinterpret`, so those hide from
it what it would get wrong.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from ..frontend.relax.kernel_operations import FALSE, TRUE
from ..frontend.relax.kernel_printer import SYNONYMS
from ..ir import loops
from ..ir.dtypes import EMULATED_FLOATS, FLOATS, INDEX, SIGNED, UNSIGNED, as_bits, bits, highest, lowest
from ..ir.loops import Body, Buffer, Divisor, InBounds, Load, Statement, with_parts
from ..ir.scalar import (
    Choice,
    Const,
    Local,
    Primitive,
    Scalar,
    as_scalar,
    cast,
    choose,
    const,
    equal,
    primitive,
    select,
)
from ..kernels.emulation import bits_of, emulated, is_emulated
from ..kernels.prim_funcs.arithmetic import function_of, number
from .wrapping import TOP_BIT, wrapping, wrapping_cast

_RING = ("add", "sub", "mul")
_DIVISIONS = ("div", "rem", "floordiv", "floormod")
_COMPARISONS = ("lt", "le", "eq", "ne")
_FOLDED = (*_RING, *_COMPARISONS, "cast", "neg", "min", "max", "and", "or", "xor", "shl", "shr")
_MAX_CHAINED_CHOICES = 2  # TVM's analysis takes exponential time over a chain of them
_MAX_SUBSTITUTED = 300  # nodes of a value with the `let`s that it reads written out, as TVM does
_DIVISION_NODES = 25  # what one by a variable counts for there, since TVM's analysis is slow on nested ones
_LARGE_FACTOR = 1 << 16  # which may take even a loop's counter past 32 bits


def guarded(params: tuple[Buffer | Local, ...], body: Body, is_users: bool) -> Body:
    """A user's kernel has its `Divisor`s marked, and may count on integers that wrap."""
    return _Guarding(params, is_users).body(body)


def is_extreme(value: int | float, dtype: str) -> bool:
    """Whether TVM's simplifier overflows on this integer, or takes it for an infinity."""
    if dtype in FLOATS or bits(dtype) < 32:
        return dtype in SIGNED and value == lowest(dtype)
    return abs(value) >= highest(f"int{bits(dtype)}")


class _Guarding:
    def __init__(self, params: tuple[Buffer | Local, ...], is_users: bool) -> None:
        self._params, self._is_users = params, is_users
        self._out: list[Statement] = []
        self._aliases: dict[Scalar, Scalar] = {}
        self._data: set[Scalar] = {param for param in params if isinstance(param, Local)}  # or else sizes and indices
        self._counting: set[Scalar] = set()  # the counters of loops, and what comes of them
        self._choices: dict[Scalar, int] = {}  # how many a variable's value has come through
        self._written_out: dict[Scalar, int] = {}  # the nodes of a variable's value then
        self._scratch: set[Buffer] = set()
        self._held_as_bits: dict[Buffer, Buffer] = {}  # scratch of emulated floats
        self._nonzero: set[Scalar] = set()
        self._orderings: set[Hashable] = set()  # the comparisons of floats so far

    # Statements

    def body(self, body: Body) -> Body:
        return self._nested(lambda: [self._statement(statement) for statement in body])[0]

    def _nested(self, write: Callable[[], Any]) -> tuple[Body, Any]:
        outer, self._out = self._out, []
        result = write()
        inner, self._out = self._out, outer
        return tuple(inner), result

    def _statement(self, statement: Statement) -> None:
        match statement:
            case loops.Let(local, value) if local.dtype in EMULATED_FLOATS:
                self._aliases[local] = self._named(self._scalar(bits_of(value)))
                return
            case loops.Store(buffer, index, value) if buffer.dtype in EMULATED_FLOATS:
                value, held = self._named(self._scalar(bits_of(value))), self._held_as_bits.get(buffer)
                value = value if held else primitive("bitcast", value, dtype=buffer.dtype)
                statement = loops.Store(held or buffer, self._index(held or buffer, index), value)
            case loops.Allocate(buffer) if buffer.dtype in EMULATED_FLOATS:
                self._held_as_bits[buffer] = replace(buffer, dtype=as_bits(buffer.dtype))
                return self._statement(replace(statement, buffer=self._held_as_bits[buffer]))
            case loops.Let(local, value):
                self._let(local, self._scalar(value))
                return
            case loops.Store(buffer, index, value):
                value = self._scalar(value, is_final=buffer in self._params)
                statement = loops.Store(buffer, self._index(buffer, index), value)
            case loops.For(_, Const(start), Const(stop)) if start >= stop:  # TVM may refuse what it would compute there
                return
            case loops.For(counter, start, stop, body):
                self._counting.add(counter)
                statement = replace(statement, start=self._scalar(start), stop=self._scalar(stop), body=self.body(body))
            case loops.Allocate(buffer):
                self._scratch.add(buffer)
            case loops.While():
                statement = self._while(statement)
            case loops.When(condition, body, otherwise):
                condition = self._scalar(condition)  # without a body, TVM would negate it
                statement = loops.When(condition if body else _hidden(condition), self.body(body), self.body(otherwise))
            case loops.Check(condition):
                if isinstance(condition, Primitive) and condition.name == "ne" and _is_zero(condition.args[1]):
                    self._nonzero.add(condition.args[0])
                self._check(self._scalar(condition), statement.message.format(*"?" * len(statement.values)))
                return
        self._out.append(statement)

    def _while(self, loop: loops.While) -> Statement:
        before, condition = self._nested(lambda: self._scalar(loop.condition))
        if not before:
            return loops.While(condition, self.body(loop.body))
        goes_on = Buffer((), "bool", "goes_on")
        self._out += [loops.Allocate(goes_on, 0), *before, loops.Store(goes_on, (), condition)]
        return loops.While(Load(goes_on, (), "bool"), self.body((*loop.body, loops.Store(goes_on, (), loop.condition))))

    def _let(self, local: Local, value: Scalar) -> Local:
        if isinstance(value, Const | Local):  # TVM substitutes these
            self._aliases[local] = value
        if self._is_data(value):
            self._data.add(local)
        if not self._counting.isdisjoint(loops.walk(value)):
            self._counting.add(local)
        nodes = list(loops.walk(value))
        choices = max(self._choices.get(node, 0) for node in nodes) + any(
            getattr(n, "name", "") == "select" for n in nodes
        )
        size = self._size(value)
        is_chained = local in self._counting and choices > _MAX_CHAINED_CHOICES
        is_large = size > _MAX_SUBSTITUTED and (local in self._counting or local in self._data)
        if self._scales_a_counter(value) or is_chained or is_large:
            value, choices, size = self._stored(value, "held"), 0, 1
        self._choices[local], self._written_out[local] = choices, size
        self._out.append(loops.Let(local, value))
        return local

    def _size(self, value: Scalar) -> int:
        divides = isinstance(value, Primitive) and value.name in _DIVISIONS and not isinstance(value.args[1], Const)
        own = _DIVISION_NODES if divides else 1
        return self._written_out.get(value) or own + sum([self._size(part) for part in loops.parts(value)])

    def _named(self, value: Scalar) -> Scalar:
        """For a value that a guard uses twice."""
        return value if isinstance(value, Const | Local) else self._let(Local(value.dtype), value)

    def _stored(self, value: Scalar, name: str) -> Scalar:
        """TVM neither substitutes nor analyses what it loads."""
        cell = Buffer((), value.dtype, name)
        self._out += [loops.Allocate(cell, 0), loops.Store(cell, (), value)]
        return Load(cell, (), cell.dtype)

    def _scales_a_counter(self, value: Scalar) -> bool:
        """By a float that is no constant. TVM fails when it works out the range of a `let` like that."""
        products = [node for node in loops.walk(value) if isinstance(node, Primitive) and node.name in ("mul", "div")]
        scaled = [each for each in products if each.dtype in FLOATS and Const not in map(type, each.args)]
        casts = [node for node in loops.walk(*scaled) if isinstance(node, Primitive) and node.name == "cast"]
        return any(not _loads(each) and not self._counting.isdisjoint(loops.walk(each)) for each in casts)

    def _check(self, condition: Any, message: str) -> None:
        condition = as_scalar(condition, "bool")
        if not (isinstance(condition, Const) and condition.value):
            self._out.append(loops.Check(condition, message.replace("{", "{{").replace("}", "}}"), (), 0))

    def _is_data(self, value: Scalar) -> bool:
        return any(isinstance(node, Load) or node in self._data for node in loops.walk(value))

    # Expressions

    def _scalar(self, scalar: Scalar, is_final: bool = False) -> Scalar:
        """A final value is an index or goes straight to a parameter, so nothing is concluded from it."""
        match scalar:
            case Local():
                return self._aliases.get(scalar, scalar)
            case Divisor(value):
                divisor = self._named(self._scalar(value))
                self._check(_compared_with_zero("ne", divisor), loops.BY_ZERO)
                return divisor
            case InBounds(value, buffer, axis):
                position = self._named(self._scalar(value, is_final=True))
                self._check((position >= 0) & (position < buffer.shape[axis]), _out_of_bounds(buffer, axis))
                return position
            case Load(buffer, index):
                return replace(scalar, index=self._index(buffer, index))
            case Choice():
                return self._choice(scalar)
            case Primitive("bitcast", (value,), dtype) if value.dtype in EMULATED_FLOATS:
                pattern = self._bits(value)
                return pattern if pattern.dtype == dtype else primitive("bitcast", pattern, dtype=dtype)
            case Primitive() if is_emulated(scalar):
                return self._scalar(self._emulated(scalar))
            case Primitive("ne", (left, right)) if left is right and left.dtype in FLOATS:
                return _is_nan(self._scalar(left))
            case Primitive(name, args):
                name = SYNONYMS.get(name, name)
                operands = tuple([self._scalar(arg, is_final and name in _RING) for arg in args])
                return self._primitive(Primitive(name, operands, scalar.dtype), args[-1] in self._nonzero, is_final)
        return with_parts(scalar, self._scalar)

    def _emulated(self, applied: Primitive) -> Scalar:
        return emulated(applied, lambda value: self._named(self._scalar(value)))

    def _bits(self, value: Scalar) -> Scalar:
        """Of an emulated float. TVM would widen such a variable and skip its roundings, so only parameters have one."""
        match value:
            case Local() if value in self._aliases:
                return self._aliases[value]
            case Load(buffer) if held := self._held_as_bits.get(buffer):
                return self._scalar(replace(value, buffer=held, dtype=held.dtype))
            case Choice(condition, then, otherwise):
                return self._scalar(choose(condition, bits_of(then), bits_of(otherwise)))
            case Primitive("select", (condition, then, otherwise)):
                return self._scalar(select(condition, bits_of(then), bits_of(otherwise)))
            case Primitive("bitcast", (source,)):
                return self._scalar(source if source.dtype == as_bits(value.dtype) else bits_of(source))
            case Primitive():
                return self._bits(self._emulated(value))
        return bits_of(self._scalar(value))

    def _index(self, buffer: Buffer, index: tuple[Scalar, ...]) -> tuple[Scalar, ...]:
        """TVM notes the region of each access at the top of the kernel, where scratch is not yet to be read."""
        positions = [self._scalar(position, is_final=True) for position in index]
        loaded = {node.buffer for node in loops.walk(*positions) if isinstance(node, Load)}
        if not loaded or self._scratch.isdisjoint({buffer, *loaded}):
            return tuple(positions)
        return tuple([self._named(each) if _loads(each) else each for each in positions])

    def _choice(self, choice: Choice) -> Scalar:
        condition = self._scalar(choice.condition)
        sides = [self._nested(lambda side=side: self._scalar(side)) for side in (choice.then, choice.otherwise)]
        if not any(before for before, _ in sides):
            return Choice(condition, sides[0][1], sides[1][1], choice.dtype)
        return self._branched(condition, sides, "chosen")

    def _branched(self, condition: Scalar, sides: list[tuple[Body, Scalar]], name: str) -> Scalar:
        """Each side is a value, after the statements that it needs."""
        cell = Buffer((), sides[0][1].dtype, name)
        branches = [(*before, loops.Store(cell, (), value)) for before, value in sides]
        self._out += [loops.Allocate(cell, 0), loops.When(condition, *branches)]
        return Load(cell, (), cell.dtype)

    def _primitive(self, applied: Primitive, has_nonzero_divisor: bool, is_final: bool) -> Scalar:
        name, args = applied.name, applied.args
        if (folded := _folded(applied)) is not None:
            return folded
        if name == "xor" and applied.dtype == "bool" and isinstance(args[1], Const) and _compares_floats(args[0]):
            return primitive("xor", args[1], args[0])  # as `not`, it would turn `a < b` into `b <= a`
        if args[-1].dtype in FLOATS:
            return self._on_floats(applied)
        if name == "cast" and applied.dtype == "bool":  # TVM would cast the constants inside
            return _compared_with_zero("ne", args[0])
        if name == "cast" and applied.dtype not in FLOATS and not is_final and self._is_data(applied):
            return wrapping_cast(args[0], applied.dtype)
        if name in _DIVISIONS:
            return self._division(name, args[0], args[1], has_nonzero_divisor or self._is_users)
        if name in ("shl", "shr"):
            count, mask = args[1], bits(applied.dtype) - 1
            return primitive(name, args[0], int(count.value) & mask if isinstance(count, Const) else count & mask)
        if name in _COMPARISONS and args[0].dtype in UNSIGNED:
            return _as_signed(name, *args)
        if name == "neg" and applied.dtype in UNSIGNED:
            return self._negative(args[0])
        if name in _RING and self._must_wrap(applied, is_final):
            return wrapping(name, *args, named=self._named)
        return _on_integers(name, *args, dtype=applied.dtype) if name in (*_RING, *_COMPARISONS) else applied

    # Integers

    def _must_wrap(self, applied: Primitive, is_final: bool) -> bool:
        """An overflow shows only where LLVM knows something of an operand, or concludes something from the result."""
        if bits(applied.dtype) < 32:
            return False
        constants, is_data = [arg.value for arg in applied.args if isinstance(arg, Const)], self._is_data(applied)
        if is_data and any(applied.dtype in UNSIGNED or is_extreme(each, applied.dtype) for each in constants):
            return True
        if is_data and constants and not is_final and applied.dtype != INDEX:
            return True  # as for a zero point that is added before a clip
        has_large_factor = applied.name == "mul" and any(abs(each) >= _LARGE_FACTOR for each in constants)
        return (self._is_users or applied.dtype in UNSIGNED) and not is_final and (is_data or has_large_factor)

    def _negative(self, value: Scalar) -> Scalar:
        if isinstance(value, Const):
            return const(-value.value, value.dtype)
        return wrapping("sub", const(0, value.dtype), value, self._named)

    def _division(self, name: str, left: Scalar, right: Scalar, is_nonzero: bool) -> Scalar:
        """The processor traps on a divisor of 0, and on the lowest integer over -1. TVM would see through a choice."""
        is_quotient, zero = name in ("div", "floordiv"), const(0, left.dtype)
        if isinstance(right, Const):
            if right.value in (0, -1):
                return self._negative(left) if is_quotient else zero
            return _on_integers(name, left, right)
        may_be_lowest = left.value == lowest(left.dtype) if isinstance(left, Const) else self._is_data(left)
        may_overflow = left.dtype in SIGNED and may_be_lowest
        splits_a_counter = not self._is_data(right) and not self._counting.isdisjoint(loops.walk(left))
        if not may_overflow and (is_nonzero or splits_a_counter):
            return _on_integers(name, left, right)
        left, right = self._named(left), self._named(right)
        traps = as_scalar((may_overflow and equal(right, -1)) | (not is_nonzero and _compared_with_zero("eq", right)))
        instead = self._nested(lambda: self._negative(left) if may_overflow and is_quotient else zero)
        return self._branched(traps, [instead, ((), _on_integers(name, left, right))], "divided")

    # Floats

    def _on_floats(self, applied: Primitive) -> Scalar:
        name, args = applied.name, applied.args
        if name in _COMPARISONS:
            return self._comparison(name, *args)
        if name in ("min", "max"):
            return self._extreme(name, *args)
        if name == "cast" and applied.dtype in (*SIGNED, *UNSIGNED):
            return self._saturating(self._named(args[0]), applied.dtype)
        if name == "sub" and not _terms(args[0]).isdisjoint(_terms(args[1])):  # TVM would cancel them
            return args[0] + -args[1]
        if name in ("add", "mul", "div", "fmuladd"):
            return replace(applied, args=tuple([_hidden(arg) if _is_zero(arg) else arg for arg in args]))
        return applied

    def _comparison(self, name: str, left: Scalar, right: Scalar) -> Scalar:
        if name == "ne":
            return primitive("xor", TRUE, self._comparison("eq", left, right))
        if name == "eq" and _form(left) == _form(right):  # TVM would take it for true
            left, right = self._named(left), self._named(right)
            return self._comparison("le", left, right) & self._comparison("le", right, left)
        self._orderings.add((name, _form(left), _form(right)))
        comparison = primitive(name, left, right, dtype="bool")
        opposite = {"lt": "le", "le": "lt"}.get(name), _form(right), _form(left)
        return _hidden(comparison) if opposite in self._orderings else comparison  # beside a NaN, neither holds

    def _extreme(self, name: str, left: Scalar, right: Scalar) -> Scalar:
        left, right = self._named(left), self._named(right)
        lower, upper = (left, right) if name == "min" else (right, left)
        if isinstance(right, Const) and not np.isnan(right.value):
            return select(self._comparison("le", upper, lower), right, left)
        wins = self._comparison("lt", lower, upper)
        return select(
            wins if isinstance(left, Const) and not np.isnan(left.value) else wins | _is_nan(left), left, right
        )

    def _saturating(self, value: Scalar, dtype: str) -> Scalar:
        low, high = const(lowest(dtype), value.dtype), const(highest(dtype) + 1, value.dtype)
        below = select(_is_nan(value), const(0, dtype), lowest(dtype)) if dtype in SIGNED else 0
        within = select(self._comparison("lt", low, value), cast(value, dtype), below)
        saturated = select(self._comparison("le", high, value), highest(dtype), within)
        may_be_a_size = value not in self._counting and value not in self._data  # which TVM must be able to substitute
        return saturated if may_be_a_size else self._stored(saturated, "saturated")


def _out_of_bounds(buffer: Buffer, axis: int) -> str:
    return f"an index is out of bounds for axis {axis} of `{buffer.name}`"


@np.errstate(all="ignore")
def _folded(applied: Primitive) -> Const | None:
    """TVM refuses a result that is out of range. What it does not fold, it writes out at each use."""
    args = [arg for arg in applied.args if isinstance(arg, Const)]
    is_foldable = applied.name in _FOLDED or (applied.name == "div" and applied.dtype in FLOATS)
    if not is_foldable or len(args) < len(applied.args):
        return None
    return const(function_of(applied)(*[number(arg.value, arg.dtype) for arg in args]), applied.dtype)


def _loads(value: Scalar) -> bool:
    return any(isinstance(node, Load) for node in loops.walk(value))


def _is_zero(value: Scalar) -> bool:
    return isinstance(value, Const) and value.value == 0


def _is_nan(value: Scalar) -> Scalar:
    return (
        const(np.isnan(value.value), "bool")
        if isinstance(value, Const)
        else primitive("ne", value, value, dtype="bool")
    )


def _compares_floats(condition: Scalar) -> bool:
    comparisons = [node for node in loops.walk(condition) if isinstance(node, Primitive) and node.name in _COMPARISONS]
    return any(each.args[0].dtype in FLOATS and each.name != "ne" for each in comparisons)


def _hidden(value: Scalar) -> Scalar:
    """A condition or a constant, in a form that TVM's simplifier leaves alone."""
    if not isinstance(value, Const) or value.dtype == "bool":
        return primitive("xor", FALSE, value)
    if value.dtype in FLOATS:
        return primitive("copysign", value, math.copysign(1, value.value))
    opposite = value.dtype.removeprefix("u") if value.dtype in UNSIGNED else f"u{value.dtype}"
    return primitive("bitcast", cast(value, opposite), dtype=value.dtype)


def _on_integers(name: str, *args: Scalar, dtype: str | None = None) -> Scalar:
    safe = [_hidden(arg) if isinstance(arg, Const) and is_extreme(arg.value, arg.dtype) else arg for arg in args]
    return primitive(name, *safe, dtype=dtype)


def _as_signed(name: str, *args: Scalar) -> Scalar:
    """TVM cannot build a branch on a comparison of unsigned numbers, since its analysis adds -1 to one."""
    match name, args:
        case "lt", (Primitive("xor", (Primitive("cast", (index,)), Const(0))), Const(size)) if (
            index.dtype == INDEX and size < TOP_BIT
        ):
            return as_scalar((index >= 0) & (index < size))  # which is what such a comparison usually says
    if name in ("lt", "le") and args[0].dtype == "uint64":
        args = tuple([const(int(x.value) ^ TOP_BIT, x.dtype) if isinstance(x, Const) else x ^ TOP_BIT for x in args])
    return _on_integers(name, *[wrapping_cast(arg, INDEX) for arg in args], dtype="bool")


def _compared_with_zero(name: str, value: Scalar) -> Scalar:
    operands = value, const(0, value.dtype)
    return _as_signed(name, *operands) if value.dtype in UNSIGNED else primitive(name, *operands, dtype="bool")


def _form(value: Scalar) -> Hashable:
    """Equal wherever TVM might find two expressions equal, as it may any two indices."""
    match value:
        case Const(content):
            return content
        case Load(buffer):
            return buffer
        case Local():
            return value
    return getattr(value, "name", ""), *map(_form, loops.parts(value))


def _terms(value: Scalar) -> set[Hashable]:
    """Also those of either side of a choice, which TVM may decide."""
    match value:
        case Primitive("add" | "select", (*_, first, second)) | Choice(_, first, second):
            return {_form(value), *_terms(first), *_terms(second)}
    return {_form(value)}
