"""Write the expressions of a kernel as LLVM instructions, with its loads, stores and checks."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, MutableMapping

from ..base.errors import InternalError
from ..ir import loops
from ..ir.dtypes import BYTES, INDEX
from ..ir.loops import BY_ZERO, Body, Buffer, Divisor, InBounds, Load
from ..ir.scalar import Choice, Const, Dim, Local, Primitive, Scalar, product
from ..ir.vectors import lanes_of
from .abi import MAX_FAULT_VALUES
from .elementary import expansion_of
from .emulation import emulated, is_emulated
from .llvm import FunctionText, ModuleText, literal, value_type
from .operands import size_at
from .primitives import with_quotient_hidden, write_primitive
from .vectors import alignment, load_first_lanes, write_on_vectors

OUT_OF_BOUNDS = "a kernel left the bounds of a tensor"
_MAX_ALIAS_SCOPES = 32  # each access lists all the other scopes


class ExpressionWriter:
    """`codegen.py` adds the statements, which fill its tables."""

    def __init__(
        self, module: ModuleText, symbol: str, body: Body, message_number: Callable[[str], int], check_bounds: bool
    ) -> None:
        self.out, self.symbol = FunctionText(module), symbol
        self.message_number, self.check_bounds = message_number, check_bounds
        self.locals: dict[Scalar, str] = {}
        self.data: dict[Buffer, str] = {}
        self.pitches: dict[Buffer, tuple[Dim, ...]] = {}  # the sizes of its memory, for a tensor that may have gaps
        self.variables: set[Buffer] = set()  # those that live in registers
        self.open_loops = 0
        self.holds_loop = False  # the body that is being written
        self.scopes = self._alias_scopes(body)

    def _check(self, holds: str, message: str, values: tuple[Scalar, ...] = (), origin: int = 0) -> None:
        if len(values) > MAX_FAULT_VALUES:
            raise InternalError(f"the message {message!r} has too many values")
        out = self.out
        with out.when(out.value(f"xor i1 {holds}, true")):
            table = out.value("call ptr @fault_values(ptr %context)")
            for position, value in enumerate(values):
                out.do(f"store i64 {self._evaluate(value)}, ptr {out.word_address(table, position)}")
            out.do(f"call void @fail(ptr %context, i32 {self._site(origin)}, i32 {self.message_number(message)})")

    def _site(self, origin: int) -> str:
        return self.out.value(f"add i32 %site, {origin}")

    # Memory

    def _alias_scopes(self, body: Body) -> dict[Buffer, str]:
        """A fresh tensor overlaps nothing else. Telling LLVM so spares its vector loops their overlap tests.

        One that reuses an operand does, but each of its stores needs the one load that it could be moved past.
        """
        domain = self.out.module.metadata(f'!"{self.symbol}"')
        fresh = tensors_allocated(body)[:_MAX_ALIAS_SCOPES]
        return {b: self.out.module.metadata(f'!"{self.symbol}.{i}", {domain}') for i, b in enumerate(fresh)}

    def _aliasing(self, buffer: Buffer) -> str:
        metadata = self.out.module.metadata
        others = ", ".join(scope for other, scope in self.scopes.items() if other is not buffer)
        own = f", !alias.scope {metadata(self.scopes[buffer])}" if buffer in self.scopes else ""
        return f"{own}, !noalias {metadata(others)}" if others else own

    def _pointer(self, address: Scalar) -> str:
        return self.out.value(f"inttoptr i64 {self._evaluate(address)} to ptr")

    def _pitches(self, buffer: Buffer) -> tuple[Dim, ...]:
        return self.pitches.get(buffer, buffer.shape)

    def _address(self, buffer: Buffer, index: list[str]) -> str:
        out, offset = self.out, "0"
        for position, size, pitch in zip(index, buffer.shape, self._pitches(buffer), strict=True):
            if self.check_bounds:
                self._check(out.value(f"icmp ult i64 {position}, {self._dim(size)}"), OUT_OF_BOUNDS)
            offset = out.value(f"add nsw i64 {out.value(f'mul nsw i64 {offset}, {self._dim(pitch)}')}, {position}")
        return out.value(f"getelementptr inbounds {memory_type(buffer)}, ptr {self.data[buffer]}, i64 {offset}")

    def _load(self, buffer: Buffer, index: list[str]) -> str:
        if buffer in self.variables:
            return self.out.value(f"load {value_type(buffer.dtype)}, ptr {self.data[buffer]}")
        address = self._address(buffer, index)
        value = self.out.value(f"load {memory_type(buffer)}, ptr {address}{self._aliasing(buffer)}")
        return self.out.value(f"icmp ne i8 {value}, 0") if buffer.dtype == "bool" else value

    def _store(self, buffer: Buffer, index: tuple[Scalar, ...], stored: Scalar) -> None:
        known: dict[Scalar, str] = {}
        value = self._value(stored, known)
        if buffer in self.variables:
            return self.out.do(f"store {value_type(buffer.dtype)} {value}, ptr {self.data[buffer]}")
        address = self._address(buffer, [self._value(position, known) for position in index])
        if buffer.dtype == "bool":
            value = self.out.value(f"zext i1 {value} to i8")
        self.out.do(f"store {memory_type(buffer)} {value}, ptr {address}{self._aliasing(buffer)}")

    def _span_address(self, buffer: Buffer, offset: str, count: str, inbounds: str = "inbounds") -> str:
        out = self.out
        if self.check_bounds:
            size = self._dim(product(buffer.shape))
            starts_inside = out.value(f"icmp ult i64 {offset}, {size}")
            ends_inside = out.value(f"icmp sle i64 {out.value(f'add i64 {offset}, {count}')}, {size}")
            is_inside, is_empty = out.value(f"and i1 {starts_inside}, {ends_inside}"), f"icmp sle i64 {count}, 0"
            self._check(out.value(f"or i1 {is_inside}, {out.value(is_empty)}"), OUT_OF_BOUNDS)
        return out.value(f"getelementptr {inbounds} {memory_type(buffer)}, ptr {self.data[buffer]}, i64 {offset}")

    def _read(self, read: loops.Read, known: MutableMapping[Scalar, str]) -> str:
        buffer, dtype, offset = read.buffer, read.dtype, self._value(read.offset, known)
        if read.count is not None:  # which may be 0, at an offset beyond the end
            count = self._value(read.count, known)
            return load_first_lanes(self.out, self._span_address(buffer, offset, count, inbounds=""), count, dtype)
        address = self._span_address(buffer, offset, str(lanes_of(dtype)[1]))
        return self.out.value(f"load {value_type(dtype)}, ptr {address}, {alignment(dtype)}{self._aliasing(buffer)}")

    def _write(self, buffer: Buffer, offset: Scalar, stored: Scalar) -> None:
        value, dtype = self._evaluate(stored), stored.dtype
        address = self._span_address(buffer, self._evaluate(offset), str(lanes_of(dtype)[1]))
        self.out.do(f"store {value_type(dtype)} {value}, ptr {address}, {alignment(dtype)}{self._aliasing(buffer)}")

    # Expressions

    def _dim(self, size: Dim) -> str:
        return literal(size, INDEX) if isinstance(size, int) else self._evaluate(size)

    def _evaluate(self, scalar: Scalar) -> str:
        return self._value(scalar, {})

    def _value(self, scalar: Scalar, known: MutableMapping[Scalar, str]) -> str:
        """`known` holds what this statement has computed, so a shared expression is written once."""
        if scalar not in known:
            known[scalar] = self._compute(scalar, known)
        return known[scalar]

    def _compute(self, scalar: Scalar, known: MutableMapping[Scalar, str]) -> str:
        match scalar:
            case Const(value, dtype):
                return literal(value, dtype)
            case Load(buffer, index):
                return self._load(buffer, [self._value(position, known) for position in index])
            case Primitive() if is_emulated(scalar):
                return self._value(emulated(scalar), known)
            case Primitive(name, args, dtype) if expansion := expansion_of(name, dtype, self.open_loops > 0):
                self.locals[operand := Local(dtype)] = self._value(args[0], known)  # Python would fold a constant
                return self._value(expansion(operand), known)
            case Primitive(_, args):
                value = write_primitive(self.out, scalar, [self._value(arg, known) for arg in args])
                return with_quotient_hidden(self.out, scalar, value) if self.holds_loop else value
            case loops.Read():
                return self._read(scalar, known)
            case loops.OnVectors(_, args):
                return write_on_vectors(self.out, scalar, [self._value(arg, known) for arg in args])
            case loops.Words(content):
                return self.out.value(f"ptrtoint ptr {self.out.module.constant(content)} to i64")
            case loops.Word(address):
                return self.out.value(f"load i64, ptr {self._pointer(address)}")
            case loops.SizeAt(address, axis):
                return size_at(self.out, self._pointer(loops.Word(address)), axis)
            case Choice():
                return self._choice(scalar, known)
            case loops.Overlap(one, other):
                return self.out.value(f"and i1 {self._ends_after(one, other)}, {self._ends_after(other, one)}")
            case Divisor(value, dtype, origin):
                divisor = self._value(value, known)
                self._check(self.out.value(f"icmp ne {value_type(dtype)} {divisor}, 0"), BY_ZERO, (), origin)
                return divisor
            case InBounds(value, buffer, axis, origin):
                position, size = self._value(value, known), self._dim(buffer.shape[axis])
                is_inside = self.out.value(f"icmp ult i64 {position}, {size}")
                self._check(is_inside, buffer.out_of_bounds(axis), self._named([position, size]), origin)
                return position
        return self.locals[scalar]

    def _ends_after(self, buffer: Buffer, other: Buffer) -> str:
        """Whether `buffer` reaches beyond the start of `other`."""
        end = self.out.value(f"getelementptr i8, ptr {self.data[buffer]}, i64 {self._dim(bytes_of(buffer))}")
        return self.out.value(f"icmp ugt ptr {end}, {self.data[other]}")

    def _named(self, integers: list[str]) -> tuple[Local, ...]:
        named = tuple(Local() for _ in integers)
        self.locals.update(zip(named, integers, strict=True))
        return named

    def _choice(self, choice: Choice, known: MutableMapping[Scalar, str]) -> str:
        out, after, incoming = self.out, self.out.label(), []
        labels = out.branch(self._value(choice.condition, known))
        for label, side in zip(labels, (choice.then, choice.otherwise), strict=True):
            out.start(label)
            incoming.append(f"[{self._value(side, ChainMap({}, known))}, %{out.block}]")
            out.do(f"br label %{after}")
        out.start(after)
        return out.value(f"phi {value_type(choice.dtype)} {', '.join(incoming)}")


def memory_type(buffer: Buffer) -> str:
    return "i8" if buffer.dtype == "bool" else value_type(buffer.dtype)


def bytes_of(buffer: Buffer) -> Dim:
    return product(buffer.shape) * BYTES[buffer.dtype]


def tensors_allocated(body: Body) -> list[Buffer]:
    return [statement.buffer for statement in body if isinstance(statement, loops.Allocate) and statement.buffer.shape]
