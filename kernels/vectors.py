"""The LLVM instructions for the explicit vectors of the loop IR."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..ir.dtypes import BYTES, FLOATS, bits
from ..ir.loops import OnVectors
from ..ir.vectors import lanes_of
from .llvm import FunctionText, value_type


def _suffix(dtype: str) -> str:
    element, lanes = lanes_of(dtype)
    return f"v{lanes}{'f' if element in FLOATS else 'i'}{bits(element)}"


def _numbers(numbers: Iterable[int]) -> str:
    return f"<{', '.join(f'i32 {number}' for number in numbers)}>"


def _splat(out: FunctionText, value: str, element: str, lanes: int) -> str:
    type = f"<{lanes} x {element}>"
    first = out.value(f"insertelement {type} poison, {element} {value}, i32 0")
    return out.value(f"shufflevector {type} {first}, {type} poison, <{lanes} x i32> zeroinitializer")


def write_on_vectors(out: FunctionText, operation: OnVectors, args: Sequence[str]) -> str:
    dtype = operation.dtype if operation.name == "splat" else operation.args[0].dtype
    (element, lanes), type = lanes_of(dtype), value_type(dtype)
    scalar, typed = value_type(element), [(type, arg) for arg in args]
    match operation.name:
        case "splat":
            return _splat(out, args[0], scalar, lanes)
        case "multiply_add" if element in FLOATS:
            return out.call(type, f"llvm.fmuladd.{_suffix(dtype)}", typed)
        case "multiply_add":
            return out.value(f"add {type} {out.value(f'mul {type} {args[0]}, {args[1]}')}, {args[2]}")
        case "sum" if element in FLOATS:
            function = f"@llvm.vector.reduce.fadd.{_suffix(dtype)}"
            out.module.declare(f"declare {scalar} {function}({scalar}, {type})")
            return out.value(f"call reassoc {scalar} {function}({scalar} -0.0, {type} {args[0]})")
        case "sum":
            return out.call(scalar, f"llvm.vector.reduce.add.{_suffix(dtype)}", typed)
        case "min" | "max" if element in FLOATS:
            wins = out.value(f"fcmp {'olt' if operation.name == 'min' else 'ogt'} {type} {args[0]}, {args[1]}")
            return out.value(f"select <{lanes} x i1> {wins}, {type} {args[0]}, {type} {args[1]}")
        case "min" | "max":
            return out.call(type, f"llvm.s{operation.name}.{_suffix(dtype)}", typed)
        case "below":
            flags = out.value(f"icmp slt {type} {args[0]}, {args[1]}")
            return out.value(f"zext i{lanes} {out.value(f'bitcast <{lanes} x i1> {flags} to i{lanes}')} to i64")
    order = _numbers(operation.order)
    return out.value(f"shufflevector {type} {args[0]}, {type} {args[1]}, <{lanes} x i32> {order}")


def alignment(dtype: str) -> str:
    """A vector may start at any element."""
    return f"align {BYTES[lanes_of(dtype)[0]]}"


def load_first_lanes(out: FunctionText, address: str, count: str, dtype: str) -> str:
    lanes = lanes_of(dtype)[1]
    limit = _splat(out, out.value(f"trunc i64 {count} to i32"), "i32", lanes)
    mask = out.value(f"icmp slt <{lanes} x i32> {_numbers(range(lanes))}, {limit}")
    type = value_type(dtype)
    args = [("ptr", address), ("i32", "1"), (f"<{lanes} x i1>", mask), (type, "zeroinitializer")]
    return out.call(type, f"llvm.masked.load.{_suffix(dtype)}.p0", args)


def write_prefetch(out: FunctionText, address: str) -> None:
    out.module.declare("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
    out.do(f"call void @llvm.prefetch.p0(ptr {address}, i32 0, i32 2, i32 1)")
