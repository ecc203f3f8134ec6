"""Relax's passes and pipelines."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from pyrsistent import pmap, pvector

from ... import api
from ...base.errors import ExecutionError
from ...ir import expr
from ...ir.module import Module
from ...ir.traversal import nodes_in, with_names
from ...ir.types import Type
from ...passes.checking.checks import normalize
from ...passes.conversions.layouts import convert_layouts
from ...passes.conversions.mixed_precision import Choice, Precision, to_mixed_precision, usual_use
from ...passes.conversions.parallel_products import combine_parallel_products
from ...passes.conversions.scales import BACKWARD, fold_scales
from ...passes.conversions.simplification import drop_redundant_reshapes, merge_transposes, spell_out_batch_norms
from ...passes.lowering.lift_closures import lift_closures
from ...passes.machinery.builder import BlockBuilder
from ...passes.machinery.dataflow import with_pure_runs_as_dataflow, with_sound_dataflow, without_dataflow
from ...passes.merge_composites import merge_composite_functions
from ...passes.optimising.propagate_copies import propagate_copies
from ...passes.requested.binding_order import sort_bindings
from ...passes.requested.cut_detections import cut_detections
from ...passes.requested.drop_unused import drop_unused
from ...passes.requested.inference_mode import inference_mode
from ...passes.requested.inline_functions import inline_private_functions
from ...passes.requested.model_weights import bundle_weights, lift_weight_transforms, with_parameter_types
from ...passes.requested.signatures import expand_tuple_parameters, remove_unused_parameters, remove_unused_results
from ...passes.requested.tidying import as_constants, with_constants_folded, without_repeats
from .._core.importing import refuse_options
from .._core.modules import IRModule, checked, language_of
from .._core.namespaces import offer, offered
from .._core.objects import Viewed, blamed, refused, unwrapped
from .._core.passes import Pass, PassContext, PassInfo, Sequential, core_pass, offer_pass, offer_unchanging, pass_maker
from .analysis import well_formed
from .bindings import DataflowBlock
from .expressions import view
from .functions import definitions_in
from .functors import PyExprMutator
from .types import type_from

TRANSFORM = "relax.transform relax.transform.transform"

offer_pass(TRANSFORM, "MergeCompositeFunctions", merge_composite_functions)
offer_pass(TRANSFORM, "CanonicalizeBindings", propagate_copies, opt_level=1)
offer_pass(TRANSFORM, "InlinePrivateFunctions", inline_private_functions)
offer_pass(TRANSFORM, "LegalizeOps", cut_detections)  # the one effect of it that a result shows
offer_pass(TRANSFORM, "ToNonDataflow", lambda module: module.map_functions(without_dataflow))
offer_pass(TRANSFORM, "RemoveRedundantReshape", drop_redundant_reshapes)
offer_pass(TRANSFORM, "OptimizeLayoutTransform", merge_transposes)
offer_pass(TRANSFORM, "RemoveUnusedParameters", remove_unused_parameters)
offer_pass(TRANSFORM, "RemoveUnusedOutputs", remove_unused_results)
offer_pass(TRANSFORM, "ExpandTupleArguments", expand_tuple_parameters)
offer_unchanging(
    "relax.transform",
    """AnnotateTIROpPattern AttachGlobalSymbol CallTIRRewrite ComputePrimValue DataflowUseInplaceCalls FuseOps FuseTIR
    FuseTransposeMatmul KillAfterLastUse LowerAllocTensor LowerRuntimeBuiltin NormalizeGlobalVar
    RealizeVDevice RemovePurityChecking RewriteDataflowReshape StaticPlanBlockMemory VMBuiltinLower VMShapeLower""",
)


def _lifted(module: Module) -> Module:
    lifted, names = lift_closures(module), module.name_supply()
    new = {name: names.fresh(name.replace(".", "_")) for name in sorted(lifted.functions.keys() - module.functions)}
    return checked(with_names(lifted, new).map_functions(with_sound_dataflow))


def _folded(module: Module) -> Module:
    def run_kernel(call: expr.CallKernel, type: Type) -> expr.Expr | None:
        """On `debug`. One that fails is left to fail when it runs."""
        if call.kernel not in module.kernels:
            return None
        out = BlockBuilder(module)
        main = expr.Function(pvector(), out.finish(out.emit(call, type), call.span), type)
        with suppress(ExecutionError):
            result = api.create_executor(api.Module(replace(module, functions=pmap({"main": main}))), "debug")["main"]()
            return as_constants(result, call)

    return with_constants_folded(module, lambda apply: False, run_kernel)


offer_pass(TRANSFORM, "LambdaLift", _lifted, opt_level=1)
offer_pass(TRANSFORM, "FoldConstant", _folded)
offer_pass(
    TRANSFORM, "FoldBatchnormToConv2D", spell_out_batch_norms, _folded, partial(fold_scales, rules=BACKWARD), _folded
)


@offered(TRANSFORM)
def EliminateCommonSubexpr(call_only: bool = False) -> Pass:
    def skips(value: expr.Expr) -> bool:
        return call_only and isinstance(value, expr.Tuple | expr.Projection | expr.ShapeExpr)

    return core_pass("EliminateCommonSubexpr", partial(without_repeats, skips=skips), opt_level=1)


@offered(TRANSFORM)
def ConvertToDataflow(min_size: int = 2) -> Pass:
    def convert(module: Module) -> Module:
        return module.map_functions(
            lambda f: with_pure_runs_as_dataflow(f, module, lambda run, _: len(run) >= min_size)
        )

    return core_pass("ConvertToDataflow", convert)


@offered(TRANSFORM)
def TopologicalSort(order: str = "depth-first", direction: str = "from-inputs") -> Pass:
    if order not in ("depth-first", "breadth-first") or direction not in ("from-inputs", "from-outputs"):
        choices = '"depth-first" or "breadth-first", and the direction "from-inputs" or "from-outputs"'
        raise refused(f"the order must be {choices}").of_kind(ValueError)
    return core_pass("TopologicalSort", lambda m: sort_bindings(m, order == "depth-first", direction == "from-inputs"))


@offered(TRANSFORM)
def CombineParallelMatmul(check: Callable[..., bool] | None = None) -> Pass:
    def combine(module: Module) -> Module:
        def is_wanted(group: Sequence[Any]) -> bool:
            data, weights = view(group[0].args[0], module), view([each.args[1] for each in group], module)
            values = {each.var: each.value for each in nodes_in(module, expr.Binding)} if check else {}
            return check is None or bool(check(data, weights, [], viewed_table(values, module)))

        return combine_parallel_products(module, ["matmul"], is_wanted)

    return core_pass("CombineParallelMatmul", combine)


@offered(TRANSFORM)
def ConvertLayout(desired_layouts: Mapping[str, Sequence[str]], layout_cb: Any = None) -> Pass:
    refuse_options(layout_cb=layout_cb)
    return core_pass("ConvertLayout", partial(convert_layouts, wanted=unwrapped(desired_layouts)))


@offered(TRANSFORM)
def ToMixedPrecision(out_dtype: str = "float32", fp16_input_names: Sequence[str] | None = None) -> Pass:
    def choose(apply: expr.Apply) -> Choice:
        return Choice(usual_use(apply), str(out_dtype), "float16")

    precision = Precision("float16", choose, narrows_results=False, narrow_inputs=fp16_input_names or ())
    return core_pass("ToMixedPrecision", partial(to_mixed_precision, precision=precision))


@offered(TRANSFORM)
def BundleModelParams(param_tuple_name: str | None = None) -> Pass:
    return core_pass("BundleModelParams", partial(bundle_weights, name=param_tuple_name or "model_params"), opt_level=1)


@offered(TRANSFORM)
def LiftTransformParams(shared_transform: Any = False) -> Pass:
    refuse_options(shared_transform=shared_transform)
    return core_pass("LiftTransformParams", lift_weight_transforms, opt_level=1)


@offered(TRANSFORM, "UpdateParamType", "UpdateParamStructInfo")
def UpdateParamType(ty_func: Callable[[Any], Any]) -> Pass:
    def type_for(param: expr.Var) -> Type | None:
        return None if (given := ty_func(view(param))) is None else type_from(given)

    return core_pass("UpdateParamType", partial(with_parameter_types, type_for=type_for), checked, opt_level=1)


@offered(TRANSFORM)
def Normalize() -> Pass:
    """As in TVM, what is ill formed in another way stays so."""

    def transform(module: IRModule, _: PassContext) -> IRModule:
        with blamed():
            return IRModule._of(normalize(module._written), is_checked=False)

    return Pass(transform, PassInfo(1, "Normalize"))


@offered("relax.ir.instrument")
class WellFormedInstrument:
    def __init__(self, check_struct_info: bool = True, validate_before_transform: bool = True) -> None:
        self._checks_types, self._checks_before = check_struct_info, validate_before_transform

    def run_before_pass(self, module: IRModule, info: PassInfo) -> None:
        if self._checks_before and info.name != "Normalize":
            self.run_after_pass(module, info)

    def run_after_pass(self, module: IRModule, info: PassInfo) -> None:
        is_checked = language_of(module._written) == "relax" and info.name != "Normalize"
        if is_checked and not well_formed(module, self._checks_types):
            raise refused(f"the module is not well formed around the pass {info.name}")


@offered(TRANSFORM)
def DeadCodeElimination(entry_functions: Iterable[str] | None = None) -> Pass:
    return core_pass("DeadCodeElimination", lambda module: drop_unused(module, entry_functions or ()), opt_level=1)


@offered(TRANSFORM)
def DecomposeOpsForInference(func_name: str | None = None) -> Pass:
    return core_pass("DecomposeOpsForInference", lambda module: inference_mode(module, func_name))


def _on_function(pass_name: str, name: str, rewrite: Callable[[Any], Any]) -> Pass:
    def transform(module: IRModule, _: PassContext) -> IRModule:
        module[name] = rewrite(IRModule._of(module._ir)[name])
        return module

    return Pass(transform, PassInfo(0, pass_name))


@offered(TRANSFORM)
def BindParams(func_name: str, params: Mapping[Any, Any]) -> Pass:
    return _on_function("BindParams", func_name, lambda function: function.bind_params(params))


@offered(TRANSFORM)
def BindSymbolicVars(binding_map: Mapping[Any, Any], func_name: str | None = None) -> Pass:
    def transform(module: IRModule, _: PassContext) -> IRModule:
        unused = set(binding_map)
        for name, function in list(definitions_in(module)):
            own = {key for symbol in function._node.type.symbols for key in (symbol.name, view(symbol))}
            if func_name in (None, name) and (values := {key: binding_map[key] for key in own & set(binding_map)}):
                module[name], unused = function.bind_symbolic_vars(values), unused - own
        if unused:
            raise refused(f"no function has the symbolic variable `{min(map(str, unused))}`")
        return module

    return Pass(transform, PassInfo(1, "BindSymbolicVars"))


def viewed_table(table: Mapping[Any, Any], module: Module) -> Viewed:
    return Viewed(table, partial(view, context=module))


def _on_each_function(transform: Callable[..., Any]) -> Callable[[IRModule, PassContext], IRModule]:
    def on_module(module: IRModule, context: PassContext) -> IRModule:
        result = module.clone()
        for name, function in definitions_in(module):
            result[name] = transform(function, module, context)
        return result

    return on_module


def _on_each_dataflow_block(transform: Callable[..., Any]) -> Callable[[IRModule, PassContext], IRModule]:
    def on_function(function: Any, module: IRModule, context: PassContext) -> Any:
        class Blocks(PyExprMutator):
            def visit_dataflow_block_(self, block: DataflowBlock) -> Any:
                new = transform(block, module, context)
                outputs = {each.var.name_hint: each.var for each in new.bindings}
                for var in (each.var for each in block.bindings if each._node.flow.value == "output"):
                    if var.name_hint not in outputs:
                        raise refused(f"a dataflow block pass must keep the output `{var.name_hint}`")
                    self.set_var_remap(var.vid, outputs[var.name_hint])
                return super().visit_dataflow_block_(new)

        return Blocks(module).visit_expr(function)

    return _on_each_function(on_function)


offer(
    TRANSFORM,
    function_pass=pass_maker("transform_function", _on_each_function),
    dataflowblock_pass=pass_maker("transform_dataflowblock", _on_each_dataflow_block),
    DataflowBlockPass=Pass,
)

# TVM's own only prepare its build, so they check the module and return it.
_PIPELINES: dict[str, Callable[..., Any]] = {
    name: lambda *args, **options: Sequential([core_pass("Normalize")]) for name in ("zero", "default", "default_build")
}


@offered("relax relax.pipeline")
def get_pipeline(name: str = "zero", **options: Any) -> Any:
    if name not in _PIPELINES:
        raise refused(f"there is no pipeline `{name}`; the pipelines are {', '.join(_PIPELINES)}")
    return _PIPELINES[name](**options)


@offered("relax relax.pipeline")
def register_pipeline(name: str) -> Callable[[Any], Any]:
    return lambda function: _PIPELINES.update({name: function}) or function


offer(
    "relax relax.pipeline",
    get_default_pipeline=_PIPELINES["default"],
    zero_pipeline=_PIPELINES["zero"],
    default_build_pipeline=_PIPELINES["default_build"],
)
