"""What `relax.analysis` says of types. Before TVM 0.27 these functions spoke of struct info."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import Any

from pyrsistent import pvector

from ...frontend.relax.operands import ShapedBy
from ...ir import expr
from ...ir.module import EMPTY_RELAX
from ...ir.relations import Fit, fit, free_symbols, join, outline, standing_alone, symbol_values, with_values
from ...ir.symbolic import Symbolic
from ...ir.types import FuncType, PrimType, Type
from ...passes.type_rules.derive_types import derived_type
from .._core.namespaces import offered
from .._core.numbers import viewed
from .._core.objects import Array, blamed, here, unwrapped
from .analysis import ANALYSIS
from .types import StructInfo, TensorStructInfo, struct_info_of, type_from


@offered(ANALYSIS)
class BaseCheckResult(IntEnum):
    FAIL_L0 = 0  # no value has both types
    FAIL_L1 = 1  # a kind, a rank or a dtype may differ
    FAIL_L2 = 2  # only sizes may
    PASS = 3


@offered(ANALYSIS, "type_base_check", "struct_info_base_check")
def type_base_check(base: Any, derived: Any) -> BaseCheckResult:
    return _base_check(type_from(base), type_from(derived))


def _base_check(base: Type, derived: Type) -> BaseCheckResult:
    if (outcome := fit(derived, base)) == Fit.NEVER:
        return BaseCheckResult.FAIL_L0
    if all(isinstance(type, FuncType) and not type.is_variadic for type in (base, derived)):
        sizes = symbol_values(base.parts[:-1], derived.parts[:-1])
        renamed = with_values(base, {symbol: size for symbol, size in sizes.items() if size is not None})
        return min(map(_base_check, renamed.parts, derived.parts))
    if outcome == Fit.ALWAYS:
        return BaseCheckResult.PASS
    return BaseCheckResult.FAIL_L2 if fit(derived, outline(base)) == Fit.ALWAYS else BaseCheckResult.FAIL_L1


@offered(ANALYSIS, "type_lca", "struct_info_lca")
def type_lca(lhs: Any, rhs: Any) -> StructInfo:
    return struct_info_of(join(type_from(lhs), type_from(rhs)))


@offered(ANALYSIS)
def get_static_type(ty: Any) -> StructInfo:
    def without_sizes(type: Type) -> Type:
        return type.with_sizes([None] * len(type.sizes)).with_parts([without_sizes(part) for part in type.parts])

    return struct_info_of(without_sizes(type_from(ty)))


@offered(ANALYSIS)
def erase_to_well_defined(
    ty: Any, shape_var_map: Mapping[Any, Any] | None = None, var_map: Mapping[Any, Any] | None = None
) -> StructInfo:
    """The maps give the values of all that stays defined."""
    if isinstance(ty._node, ShapedBy) and ty.shape in (var_map or {}):
        return TensorStructInfo((var_map or {})[ty.shape], ty.dtype)
    type, sizes = type_from(ty), unwrapped({**(shape_var_map or {}), **(var_map or {})})
    return struct_info_of(with_values(type, {symbol: sizes.get(symbol) for symbol in free_symbols(type)}))


@offered(ANALYSIS, "derive_call_ret_type", "derive_call_ret_struct_info")
def derive_call_ret_type(func_ty: Any, call: Any, ctx: Any) -> StructInfo:
    callee, *args = [expr.Var("", type_from(each)) for each in (func_ty, *[arg.ty for arg in call.args])]
    with blamed():
        return struct_info_of(derived_type(expr.Call(callee, pvector(args), span=here()), EMPTY_RELAX))


def _within(type: Type) -> Iterator[Type]:
    yield type
    for part in type.parts:
        yield from _within(part)


def _symbolic_sizes(types: Iterator[Type]) -> list[Symbolic]:
    return list(dict.fromkeys(size for type in types for size in type.sizes if isinstance(size, Symbolic)))


@offered(ANALYSIS, "tir_vars_in_type", "tir_vars_in_struct_info")
def tir_vars_in_type(ty: Any) -> Array:
    sizes = _symbolic_sizes(_within(type_from(ty)))
    symbols = [symbol for size in sizes for symbol in sorted(size.symbols, key=lambda symbol: symbol.number)]
    return viewed(list(dict.fromkeys(symbols)))


@offered(ANALYSIS, "definable_tir_vars_in_type", "definable_tir_vars_in_struct_info")
def definable_tir_vars_in_type(ty: Any) -> Array:
    return viewed(standing_alone(_within(type_from(ty))))


@offered(ANALYSIS)
def collect_non_negative_expressions(ty: Any) -> Array:
    return viewed(_symbolic_sizes(type for type in _within(type_from(ty)) if not isinstance(type, PrimType)))
