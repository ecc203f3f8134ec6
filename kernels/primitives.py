"""The LLVM instructions for each primitive of the loop IR. No fast-math and no `nsw`: results are defined."""

from __future__ import annotations

from collections.abc import Sequence

from ..base.errors import InternalError
from ..ir.dtypes import FLOATS, NARROW_FLOATS, SIGNED, bits, highest, lowest
from ..ir.scalar import Const, Primitive
from .llvm import FunctionText, value_type

# For floats, signed integers, and unsigned integers or bool.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "accumulate": ("fadd reassoc contract", "add", "add"),
    "factor": ("fmul contract", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "floordiv": (None, "sdiv", "udiv"),
    "floormod": (None, "srem", "urem"),
    "and": (None, "and", "and"),
    "or": (None, "or", "or"),
    "xor": (None, "xor", "xor"),
    "shl": (None, "shl", "shl"),
    "shr": (None, "ashr", "lshr"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
}
_INTRINSICS = {
    "min": (None, "smin", "umin"),
    "max": (None, "smax", "umax"),
    "popcount": (None, "ctpop", "ctpop"),
    # These two also order the zeros. That costs more, but lets LLVM vectorise a reduction.
    "running_min": ("minimum", "smin", "umin"),
    "running_max": ("maximum", "smax", "umax"),
    **{
        name: (name, None, None)
        for name in ("sqrt", "fabs", "floor", "ceil", "trunc", "round", "copysign", "fmuladd", "pow")
    },
    "roundeven": ("nearbyint", None, None),  # a CPU without the instruction calls libm, and only glibc has `roundeven`
}
_OF_LIBM = """exp exp2 expm1 log log2 log10 log1p erf sin cos tan asin acos atan atan2 sinh cosh tanh
asinh acosh atanh hypot nextafter""".split()  # noqa: SIM905
_DIVISIONS = ("div", "rem", "floordiv", "floormod")


def write_primitive(out: FunctionText, primitive: Primitive, args: Sequence[str]) -> str:
    name, dtype = primitive.name, primitive.args[-1].dtype
    type, kind = value_type(dtype), 0 if dtype in FLOATS else 1 if dtype in SIGNED else 2
    if name == "select":
        return out.value(f"select i1 {args[0]}, {type} {args[1]}, {type} {args[2]}")
    if name == "cast":
        return convert(out, args[0], dtype, primitive.dtype)
    if name == "bitcast":
        return out.value(f"bitcast {type} {args[0]} to {value_type(primitive.dtype)}")
    if name == "clz":
        return out.call(type, f"llvm.ctlz.{type}", [(type, args[0]), ("i1", "false")])
    if name == "neg":
        return out.value(f"fneg {type} {args[0]}" if kind == 0 else f"sub {type} 0, {args[0]}")
    if name in ("min", "max") and kind == 0:
        return _float_extreme(out, name, type, *args)
    if name in _DIVISIONS and kind != 0:
        return _integer_division(out, name, kind, type, *args)
    if name in ("shl", "shr"):
        args = args[0], out.value(f"and {type} {args[1]}, {bits(dtype) - 1}")
    if name in _INSTRUCTIONS:
        return out.value(f"{_INSTRUCTIONS[name][kind]} {type} {', '.join(args)}")
    if name in _INTRINSICS:
        suffix = f"f{bits(dtype)}" if kind == 0 else type
        return out.call(type, f"llvm.{_INTRINSICS[name][kind]}.{suffix}", [(type, arg) for arg in args])
    if name not in _OF_LIBM:
        raise InternalError(f"there is no primitive {name!r}")
    return _library_call(out, name, dtype, args)


def _library_call(out: FunctionText, name: str, dtype: str, args: Sequence[str]) -> str:
    wide = "float64" if dtype == "float64" else "float32"
    typed = [(value_type(wide), convert(out, arg, dtype, wide)) for arg in args]
    function = name if wide == "float64" else f"{name}f"
    return convert(out, out.call(value_type(wide), function, typed, "nounwind willreturn memory(none)"), wide, dtype)


def _float_extreme(out: FunctionText, name: str, type: str, left: str, right: str) -> str:
    wins = out.value(f"fcmp {'olt' if name == 'min' else 'ogt'} {type} {left}, {right}")
    is_nan = out.value(f"fcmp uno {type} {left}, {left}")
    keep = out.value(f"or i1 {wins}, {is_nan}")
    return out.value(f"select i1 {keep}, {type} {left}, {type} {right}")


def _integer_division(out: FunctionText, name: str, kind: int, type: str, left: str, right: str) -> str:
    """The hardware traps on a zero divisor, and on the lowest integer over -1. Divide by 1 instead."""
    traps = out.value(f"icmp eq {type} {right}, 0")
    if kind == 1:
        negates = out.value(f"icmp eq {type} {right}, -1")
        traps = out.value(f"or i1 {traps}, {negates}")
        negated = out.value(f"sub {type} 0, {left}")
        left = out.value(f"select i1 {negates}, {type} {negated}, {type} {left}")
    right = out.value(f"select i1 {traps}, {type} 1, {type} {right}")
    result = out.value(f"{_INSTRUCTIONS[name][kind]} {type} {left}, {right}")
    if kind == 2 or name in ("div", "rem"):
        return result
    rest = out.value(f"srem {type} {left}, {right}")
    inexact = out.value(f"icmp ne {type} {rest}, 0")
    signs = out.value(f"xor {type} {rest}, {right}")
    opposed = out.value(f"icmp slt {type} {signs}, 0")
    rounded_up = out.value(f"and i1 {inexact}, {opposed}")
    lowered = out.value(f"add {type} {result}, {-1 if name == 'floordiv' else right}")
    return out.value(f"select i1 {rounded_up}, {type} {lowered}, {type} {result}")


def with_quotient_hidden(out: FunctionText, primitive: Primitive, value: str) -> str:
    """Keep LLVM from seeing that an index comes of dividing by a variable, by passing it through empty assembly.

    When LLVM rewrites a loop's addresses, it leaves inside the loop every term that holds such a division, lest the
    divisor be zero. The innermost loop of a product would then work out its rows' addresses in every round.
    """
    is_index = primitive.dtype in ("int64", "uint64")
    if primitive.name not in _DIVISIONS or not is_index or isinstance(primitive.args[1], Const):
        return value
    return out.value(f'call i64 asm "", "=r,0"(i64 {value}) nounwind willreturn memory(none)')


def convert(out: FunctionText, value: str, source: str, target: str) -> str:
    old, new = value_type(source), value_type(target)
    if old == new:
        return value
    if target == "bool":
        return out.value(f"fcmp une {old} {value}, 0.0" if source in FLOATS else f"icmp ne {old} {value}, 0")
    if (source in NARROW_FLOATS and target != "float32") or (source not in FLOATS and target in NARROW_FLOATS):
        return convert(out, convert(out, value, source, "float32"), "float32", target)
    if source in FLOATS and target not in FLOATS:
        return _saturated(out, value, old, target)
    if source in FLOATS:
        instruction = "fpext" if bits(target) > bits(source) else "fptrunc"
    elif target in FLOATS:
        instruction = "sitofp" if source in SIGNED else "uitofp"
    else:
        instruction = "trunc" if bits(target) < bits(source) else "sext" if source in SIGNED else "zext"
    return out.value(f"{instruction} {old} {value} to {new}")


def _saturated(out: FunctionText, value: str, old: str, target: str) -> str:
    """NaN gives 0. LLVM has an intrinsic for this, which takes a vector apart."""
    new, wide = value_type(target), f"i{max(bits(target), 32)}"
    low, high = int(lowest(target)), int(highest(target))
    result = out.value(f"fpto{'s' if target in SIGNED or new != wide else 'u'}i {old} {value} to {wide}")
    for test, bound, limit in (("oge", high + 1, high), ("ole", low, low), ("uno", 0, 0)):
        holds = out.value(f"fcmp {test} {old} {value}, {bound}.0")
        result = out.value(f"select i1 {holds}, {wide} {limit}, {wide} {result}")
    return result if new == wide else out.value(f"trunc {wide} {result} to {new}")
