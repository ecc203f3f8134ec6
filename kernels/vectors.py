"""The LLVM instructions for the explicit vectors of the loop IR."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..ir.dtypes import BYTES, FLOATS, SIGNED, bits
from ..ir.loops import OnVectors, Read
from ..ir.vectors import lanes_of, vector_unit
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


def _splat_by_lane(out: FunctionText, word: str) -> str:
    """A product takes a lane at no cost. Empty assembly hides the load, or LLVM would use one that fills them all."""
    first = out.value(f"insertelement <4 x i32> poison, i32 {word}, i32 0")
    hidden = out.value(f'call <4 x i32> asm "", "=w,0"(<4 x i32> {first}) nounwind willreturn memory(none)')
    return out.value(f"shufflevector <4 x i32> {hidden}, <4 x i32> poison, <4 x i32> zeroinitializer")


def write_on_vectors(out: FunctionText, operation: OnVectors, args: Sequence[str]) -> str:
    dtype = operation.dtype if operation.name == "splat" else operation.args[0].dtype
    (element, lanes), type = lanes_of(dtype), value_type(dtype)
    scalar, typed = value_type(element), [(type, arg) for arg in args]
    unit = vector_unit()
    has_dot_product = unit is not None and unit.signed_products == "in fours"
    match operation.name:
        case "splat" if has_dot_product and dtype == "int32x4" and isinstance(operation.args[0], Read):
            return _splat_by_lane(out, args[0])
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
        case "add" | "mul" | "and" | "xor" | "shr":
            name = "lshr" if operation.name == "shr" else "f" * (element in FLOATS) + operation.name
            return out.value(f"{name} {type} {args[0]}, {args[1]}")
        case "convert":
            return _converted(out, args[0], dtype, operation.dtype)
        case "byte_products" | "signed_products" if unit and unit.is_neon:
            return _neon_byte_products(out, operation.name, args, has_dot_product)
        case "signed_pair" | "unsigned_pair" | "half_products" | "byte_products" | "byte_pairs":
            return _on_parts_of_words(out, operation, args, lanes)
        case "below":
            flags = out.value(f"icmp slt {type} {args[0]}, {args[1]}")
            return out.value(f"zext i{lanes} {out.value(f'bitcast <{lanes} x i1> {flags} to i{lanes}')} to i64")
    order = _numbers(operation.order)
    return out.value(f"shufflevector {type} {args[0]}, {type} {args[1]}, <{lanes} x i32> {order}")


def _converted(out: FunctionText, vector: str, source: str, target: str) -> str:
    (old, lanes), (new, _), given = lanes_of(source), lanes_of(target), f"{value_type(source)} {vector}"
    if old == "bfloat16":  # whose bits are the high ones of a float32
        wide = out.value(f"zext {given} to <{lanes} x i32>")
        moved = out.value(f"shl <{lanes} x i32> {wide}, {_splat(out, '16', 'i32', lanes)}")
        return out.value(f"bitcast <{lanes} x i32> {moved} to {value_type(target)}")
    sign = "s" if old in SIGNED else "u"
    instruction = "fpext" if old in FLOATS else f"{sign}itofp" if new in FLOATS else "sext" if sign == "s" else "zext"
    return out.value(f"{instruction} {given} to {value_type(target)}")


def _on_parts_of_words(out: FunctionText, operation: OnVectors, args: Sequence[str], lanes: int) -> str:
    words, halves, octets, wide = [f"<{n * lanes} x i{size}>" for n, size in ((1, 32), (2, 16), (4, 8), (2, 32))]

    def seen_as(type: str, value: str, source: str = words) -> str:
        return out.value(f"bitcast {source} {value} to {type}")

    def picked(type: str, value: str, places: Sequence[int]) -> str:
        return out.value(f"shufflevector {type} {value}, {type} poison, <{len(places)} x i32> {_numbers(places)}")

    if operation.name == "byte_products":
        return out.call(words, f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", [(words, arg) for arg in args])
    if operation.name == "byte_pairs":
        name = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}[lanes]
        pairs = out.call(halves, f"llvm.x86.{name}", [(octets, seen_as(octets, arg)) for arg in args[1:]])
        return seen_as(words, out.value(f"add {halves} {seen_as(halves, args[0])}, {pairs}"), halves)
    if operation.name == "half_products":  # in the form that LLVM knows as one instruction
        left, right = [out.value(f"sext {halves} {seen_as(halves, arg)} to {wide}") for arg in args]
        products = out.value(f"mul {wide} {left}, {right}")
        even, odd = [picked(wide, products, range(first, 2 * lanes, 2)) for first in (0, 1)]
        return out.value(f"add {words} {even}, {odd}")
    # Each byte goes to the top of its half, so no byte crosses to another part of the register.
    places = [4 * (at // 4) + 2 * operation.order[0] + at // 2 % 2 for at in range(4 * lanes)]
    tops = seen_as(halves, picked(octets, seen_as(octets, args[0]), places), octets)
    shift = "ashr" if operation.name == "signed_pair" else "lshr"
    return seen_as(words, out.value(f"{shift} {halves} {tops}, {_splat(out, '8', 'i16', 2 * lanes)}"), halves)


def _neon_byte_products(out: FunctionText, name: str, args: Sequence[str], has_dot_product: bool) -> str:
    words, total = "<4 x i32>", args[0]
    if name == "byte_products" or has_dot_product:
        octets = [("<16 x i8>", out.value(f"bitcast {words} {arg} to <16 x i8>")) for arg in args[1:]]
        instruction = "usdot" if name == "byte_products" else "sdot"
        return out.call(words, f"llvm.aarch64.neon.{instruction}.v4i32.v16i8", [(words, total), *octets])
    halves = out.value(f"bitcast {words} {args[2]} to <8 x i16>")
    for half in (0, 1):  # a product fits 16 bits, but a sum of two need not
        moved = out.value(f"lshr {words} {args[1]}, {_splat(out, str(16 * half), 'i32', 4)}")
        repeated = f"shufflevector <8 x i16> {halves}, <8 x i16> poison, <4 x i32> {_numbers([half] * 4)}"
        pairs = out.value(f"trunc {words} {moved} to <4 x i16>"), out.value(repeated)
        octets = [("<8 x i8>", out.value(f"bitcast <4 x i16> {each} to <8 x i8>")) for each in pairs]
        products = out.call("<8 x i16>", "llvm.aarch64.neon.smull.v8i16", octets)
        sums = out.call(words, "llvm.aarch64.neon.saddlp.v4i32.v8i16", [("<8 x i16>", products)])
        total = out.value(f"add {words} {total}, {sums}")
    return total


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
    out.do(f"call void @llvm.prefetch.p0(ptr {address}, i32 0, i32 3, i32 1)")
