"""Relay's passes, and the helpers of `relay.testing`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.traversal import used_by
from ...passes.lowering.convert_closures import convert_closures
from ...passes.optimising.drop_dead_code import drop_dead_code
from ...passes.optimising.fold_constants import fold_constants, propagate_constants
from ...passes.optimising.fuse import fuse
from ...passes.optimising.inline_primitives import inline_primitives
from ...passes.requested.nest import name_temporaries
from ...vm.executors.executor import own_functions
from .._core.modules import IRModule, as_module
from .._core.namespaces import offer, offered
from .._core.passes import Pass, PassContext, core_pass, offer_pass, offer_unchanging, pass_maker
from .._core.testing import enabled_targets
from .._core.values import array
from .expressions import Function, record_type
from .running import ConstructorValue

_TRANSFORM = "relay.transform relay.transform.transform"

offer_pass(_TRANSFORM, "InferType")
offer_pass(_TRANSFORM, "FoldConstant", fold_constants, drop_dead_code, opt_level=2)
offer_pass(_TRANSFORM, "DeadCodeElimination", propagate_constants, drop_dead_code, opt_level=1)
offer_pass(_TRANSFORM, "FuseOps", fuse)
offer_pass(_TRANSFORM, "DefuseOps", inline_primitives, propagate_constants, drop_dead_code, opt_level=3)
offer_pass(_TRANSFORM, "InlinePrimitives", inline_primitives, propagate_constants, drop_dead_code, opt_level=1)
offer_pass(_TRANSFORM, "LambdaLift", convert_closures, opt_level=1)
offer_pass(_TRANSFORM, "ToANormalForm", name_temporaries, opt_level=1)
offer_unchanging(
    "relay.transform",
    """AlterOpLayout AnnotateSpans BackwardFoldScaleAxis CanonicalizeCast CanonicalizeOps CombineParallelBatchMatmul
    CombineParallelConv2D CombineParallelDense DynamicToStatic EliminateCommonSubexpr FastMath FoldExplicitPadding
    FoldScaleAxis ForwardFoldScaleAxis Inline Legalize PlanDevices SimplifyExpr SimplifyInference
    ToBasicBlockNormalForm""",
)


@offered(_TRANSFORM)
def RemoveUnusedFunctions(entry_functions: Any = None) -> Pass:
    return core_pass("RemoveUnusedFunctions", lambda module: used_by(entry_functions or ["main"], module), opt_level=1)


def _on_each_function(transform: Callable[..., Any]) -> Callable[[IRModule, PassContext], IRModule]:
    """As in TVM, types are inferred afterwards."""

    def on_module(module: IRModule, context: PassContext) -> IRModule:
        result = module.clone()
        for name, function in own_functions(module._written).items():
            if not function.attrs.get("SkipOptimization") and "Compiler" not in function.attrs:
                result[name] = transform(module[name], module, context)
        return IRModule._of(result._ir)

    return on_module


offer(_TRANSFORM, function_pass=pass_maker("transform_function", _on_each_function))


@offered("relay.testing")
def run_opt_pass(expr: Any, opt_pass: Pass, import_prelude: bool = False) -> Any:
    module = as_module(expr)
    if import_prelude:
        module.import_from_std("prelude.rly")
    main = opt_pass(IRModule._of(module._ir))["main"]
    return main if isinstance(expr, Function) else main.body


@offered("relay.testing")
def run_infer_type(expr: Any) -> Any:
    return run_opt_pass(expr, core_pass("InferType"))


offer("relay.transform", InferTypeLocal=lambda expr: record_type(expr, run_infer_type(expr).checked_type))
offer("relay.testing", enabled_targets=enabled_targets)
offer("relay.testing", rand=lambda dtype, *shape: array(np.random.rand(*shape).astype(dtype)))


@offered("relay.testing relay.testing.nat")
def count(prelude: Any, n: Any) -> int:
    """The number that a value of `nat` stands for."""
    total = 0
    while fields := list(getattr(n, "fields", n)):
        total, n = total + 1, fields[0]
    return total


def _nat(prelude: Any, n: int, apply: Callable[[Any, list[Any]], Any]) -> Any:
    _, zero, successor = prelude.mod.get_type("nat")
    number = apply(zero, [])
    for _ in range(n):
        number = apply(successor, [number])
    return number


@offered("relay.testing relay.testing.nat")
def make_nat_value(prelude: Any, n: int) -> Any:
    return _nat(prelude, n, lambda constructor, fields: ConstructorValue(constructor.tag, fields, constructor))


@offered("relay.testing relay.testing.nat")
def make_nat_expr(prelude: Any, n: int) -> Any:
    return _nat(prelude, n, lambda constructor, fields: constructor(*fields))
