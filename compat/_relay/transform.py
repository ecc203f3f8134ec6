"""Relay's passes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from ...ir import expr
from ...ir.graphs import free_variables, with_replacements
from ...ir.module import Module
from ...ir.traversal import used_by
from ...passes.conversions import scales, simplification
from ...passes.conversions.layouts import convert_layouts
from ...passes.conversions.mixed_precision import Choice, Precision, Use, to_mixed_precision, usual_use
from ...passes.conversions.parallel_products import combine_parallel_products
from ...passes.conversions.static_shapes import dynamic_to_static
from ...passes.lowering.compile_matches import compile_matches
from ...passes.lowering.convert_closures import convert_closures
from ...passes.optimising.drop_dead_code import drop_dead_code
from ...passes.optimising.fold_constants import fold_constants, propagate_constants
from ...passes.optimising.fuse import fuse
from ...passes.optimising.inline_calls import inline_calls
from ...passes.optimising.inline_primitives import inline_primitives
from ...passes.requested.inline_functions import inline_marked_functions, with_primitives_in_place
from ...passes.requested.nest import name_temporaries, name_what_branches_share, without_names
from ...passes.requested.tidying import with_constants_folded, without_repeats
from ...vm.executors.executor import own_functions
from .._core.modules import IRModule, as_module
from .._core.namespaces import OFFERED, offer, offered
from .._core.objects import blamed, refused, unwrapped
from .._core.operator_attributes import heeded, registering
from .._core.passes import Pass, PassContext, PassInfo, Sequential, core_pass, offer_pass, offer_unchanging, pass_maker
from .._core.values import DataType
from .expressions import Function, as_node, record_types, view
from .legalising import legalised

TRANSFORM = "relay.transform relay.transform.transform"
_PRECISION, _LEGALIZE = "FTVMMixedPrecisionConversionType", "FTVMLegalize"
_precision_rules = heeded(_PRECISION)
heeded(_LEGALIZE)

offer_pass(TRANSFORM, "InferType")
offer_pass(TRANSFORM, "DeadCodeElimination", propagate_constants, drop_dead_code, opt_level=1)
offer_pass(TRANSFORM, "FuseOps", fuse, with_primitives_in_place)
offer_pass(TRANSFORM, "DefuseOps", inline_primitives, propagate_constants, drop_dead_code, opt_level=3)
offer_pass(TRANSFORM, "InlinePrimitives", inline_primitives, propagate_constants, drop_dead_code, opt_level=1)
offer_pass(TRANSFORM, "Inline", inline_marked_functions, opt_level=1)
offer_pass(TRANSFORM, "PartialEvaluate", compile_matches, inline_calls, fold_constants, drop_dead_code, opt_level=1)
offer_pass(TRANSFORM, "LambdaLift", convert_closures, opt_level=1)
offer_pass(TRANSFORM, "ToANormalForm", name_temporaries, opt_level=1)
offer_pass(TRANSFORM, "ToBasicBlockNormalForm", name_what_branches_share, opt_level=1)
offer_pass(TRANSFORM, "ToGraphNormalForm", without_names, opt_level=1)
offer_pass(TRANSFORM, "SimplifyExpr", simplification.simplify_expressions)
offer_pass(TRANSFORM, "SimplifyInference", simplification.simplify_inference)
offer_pass(TRANSFORM, "CanonicalizeOps", simplification.spell_out_biases, opt_level=3)
offer_pass(TRANSFORM, "FastMath", simplification.use_fast_forms, opt_level=4)
offer_pass(TRANSFORM, "DivToMul", simplification.multiply_by_inverses)
offer_pass(TRANSFORM, "FoldExplicitPadding", simplification.fold_padding)
offer_pass(TRANSFORM, "DynamicToStatic", dynamic_to_static, opt_level=2)
offer_pass(TRANSFORM, "BackwardFoldScaleAxis", partial(scales.fold_scales, rules=scales.BACKWARD), opt_level=3)
offer_pass(TRANSFORM, "ForwardFoldScaleAxis", partial(scales.fold_scales, rules=scales.FORWARD), opt_level=3)
offer_unchanging("relay.transform", "AlterOpLayout AnnotateSpans CanonicalizeCast PlanDevices")


def _folded(module: Module, fold_qnn: bool = False) -> Module:
    return with_constants_folded(module, lambda apply: not fold_qnn and view(apply).op.name.startswith("qnn."))


@offered(TRANSFORM)
def FoldConstant(fold_qnn: bool = False) -> Pass:
    return core_pass("FoldConstant", partial(_folded, fold_qnn=fold_qnn), drop_dead_code, opt_level=2)


@offered(TRANSFORM)
def FoldScaleAxis() -> Pass:
    folding = partial(scales.fold_scales, rules=[*scales.BACKWARD, *scales.FORWARD])
    return core_pass("FoldScaleAxis", folding, _folded, opt_level=3)


@offered(TRANSFORM)
def EliminateCommonSubexpr(fskip: Callable[[Any], bool] | None = None) -> Pass:
    def skips(value: expr.Expr) -> bool:
        return fskip is not None and isinstance(value, expr.Apply) and bool(fskip(view(value)))

    return core_pass("EliminateCommonSubexpr", partial(without_repeats, skips=skips), opt_level=3)


def _combining(name: str, operator: str) -> None:
    def make(min_num_branches: int = 3, to_batch: bool = True) -> Pass:
        step = partial(combine_parallel_products, names=[operator], is_wanted=lambda all: len(all) >= min_num_branches)
        return core_pass(name, step, opt_level=4)

    offered(TRANSFORM, name)(make)


_combining("CombineParallelDense", "nn.dense")
_combining("CombineParallelConv2D", "nn.conv2d")
_combining("CombineParallelBatchMatmul", "nn.batch_matmul")


@offered(TRANSFORM)
def ConvertLayout(desired_layouts: Mapping[str, Sequence[str]]) -> Pass:
    return core_pass("ConvertLayout", partial(convert_layouts, wanted=unwrapped(desired_layouts)), opt_level=3)


@offered(TRANSFORM)
def ToMixedPrecision(mixed_precision_type: str = "float16", missing_op_mode: int = 1) -> Pass:
    """Every operator has a rule here, so `missing_op_mode` never applies."""
    if missing_op_mode not in (0, 1, 2):
        raise refused("missing_op_mode must be 0, 1 or 2").of_kind(ValueError)
    dtype = str(DataType(mixed_precision_type))

    def choose(apply: expr.Apply) -> Choice:
        if (rule := _precision_rules().get(apply.operator.relay_name)) is None:
            return Choice(usual_use(apply), dtype, dtype)
        use, *dtypes = rule(view(apply), dtype)
        return Choice(Use(use), *map(str, dtypes))

    def convert(module: Module) -> Module:
        keeps_results = PassContext.current().config.get("relay.ToMixedPrecision.keep_orig_output_dtype")
        return to_mixed_precision(module, Precision(dtype, choose, narrows_results=not keeps_results))

    return core_pass("ToMixedPrecision", convert)


offer("relay.transform.mixed_precision", MIXED_PRECISION_ALWAYS=0, MIXED_PRECISION_FOLLOW=1, MIXED_PRECISION_NEVER=2)
offer("relay.op relay.op.op", register_mixed_precision_conversion=registering(_PRECISION))
offer("relay.op relay.op.op", register_legalize=registering(_LEGALIZE))


@offered(TRANSFORM)
def Legalize(legalize_map_attr_name: str = _LEGALIZE) -> Pass:
    """Only a script's own rules apply. TVM's prepare its build."""
    return Pass(lambda module, _: legalised(module, heeded(legalize_map_attr_name)()), PassInfo(1, "Legalize"))


@offered(TRANSFORM)
def RemoveUnusedFunctions(entry_functions: Any = None) -> Pass:
    return core_pass("RemoveUnusedFunctions", lambda module: used_by(entry_functions or ["main"], module), opt_level=1)


def on_each_function(
    transform: Callable[..., Any], is_typed: bool = False
) -> Callable[[IRModule, PassContext], IRModule]:
    """As in TVM, types are inferred afterwards."""

    def on_module(module: IRModule, context: PassContext) -> IRModule:
        module = IRModule._of(module._ir) if is_typed else module
        result = module.clone()
        for name, function in own_functions(module._written).items():
            if not function.attrs.get("SkipOptimization") and "Compiler" not in function.attrs:
                result[name] = transform(module[name], module, context)
        return IRModule._of(result._ir)

    return on_module


offer(TRANSFORM, function_pass=pass_maker("transform_function", on_each_function))


def on_expression(expr: Any, step: Pass, module: IRModule | None = None) -> Any:
    whole = IRModule() if module is None else module.clone()
    whole.update(as_module(expr))
    main = (done := step(IRModule._of(whole._ir)))["main"]
    if isinstance(expr, Function):
        return main
    own = dict(zip(main._node.params, free_variables(as_node(expr)), strict=True))
    body = with_replacements(as_node(main.body), own)  # checking has renewed the variables
    with blamed():
        record_types(body, done._written)
    return view(body)


@offered(TRANSFORM)
def InferTypeLocal(expr: Any) -> Any:
    with blamed():
        record_types(as_node(expr), Module())
    return expr.checked_type


offer(
    TRANSFORM,
    FoldConstantExpr=lambda expr, mod, fold_qnn=False: on_expression(expr, FoldConstant(fold_qnn), mod),
    ToANormalFormExpr=lambda e: on_expression(e, core_pass("ToANormalForm", name_temporaries)),
)


def optimisations() -> Pass:
    """What `relay.optimize` shows. The compiler has passes of its own."""
    names = """SimplifyInference EliminateCommonSubexpr CombineParallelConv2D CombineParallelDense
        CombineParallelBatchMatmul FoldConstant FoldScaleAxis SimplifyExpr CanonicalizeOps FastMath FoldConstant
        FuseOps"""
    return Sequential([OFFERED["relay.transform"][name]() for name in names.split()])
