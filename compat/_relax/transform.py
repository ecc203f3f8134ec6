"""Relax's passes and pipelines."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ...frontend.relax.operands import as_attribute
from ...ir.module import Module
from ...passes import fuse_by_pattern
from ...passes.checking.checks import normalize
from ...passes.merge_composites import merge_composite_functions
from ...passes.optimising.propagate_copies import propagate_copies
from ...passes.requested.drop_unused import drop_unused
from ...passes.requested.inference_mode import inference_mode
from ...passes.requested.inline_functions import inline_private_functions
from .._core.modules import IRModule, language_of
from .._core.namespaces import offer, offered
from .._core.objects import Viewed, blamed, refused, unwrapped
from .._core.passes import Pass, PassContext, PassInfo, Sequential, core_pass, offer_pass, offer_unchanging, pass_maker
from .analysis import well_formed
from .bindings import DataflowBlock
from .expressions import view
from .functions import definitions_in
from .functors import PyExprMutator
from .patterns import DFPattern

_TRANSFORM = "relax.transform relax.transform.transform"

offer_pass(_TRANSFORM, "MergeCompositeFunctions", merge_composite_functions)
offer_pass(_TRANSFORM, "CanonicalizeBindings", propagate_copies, opt_level=1)
offer_pass(_TRANSFORM, "InlinePrivateFunctions", inline_private_functions)
offer_unchanging(
    "relax.transform",
    """AnnotateTIROpPattern AttachGlobalSymbol CallTIRRewrite CombineParallelMatmul
    ComputePrimValue ConvertToDataflow DataflowUseInplaceCalls EliminateCommonSubexpr ExpandTupleArguments FoldConstant
    FuseOps FuseTIR FuseTransposeMatmul KillAfterLastUse LambdaLift LegalizeOps LowerAllocTensor LowerRuntimeBuiltin
    NormalizeGlobalVar RealizeVDevice RemovePurityChecking RemoveRedundantReshape RemoveUnusedOutputs
    RemoveUnusedParameters RewriteDataflowReshape StaticPlanBlockMemory ToNonDataflow TopologicalSort VMBuiltinLower
    VMShapeLower""",
)


@offered(_TRANSFORM)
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


@offered(_TRANSFORM)
def DeadCodeElimination(entry_functions: Iterable[str] | None = None) -> Pass:
    return core_pass("DeadCodeElimination", lambda module: drop_unused(module, entry_functions or ()), opt_level=1)


@offered(_TRANSFORM)
def DecomposeOpsForInference(func_name: str | None = None) -> Pass:
    return core_pass("DecomposeOpsForInference", lambda module: inference_mode(module, func_name))


def _on_function(pass_name: str, name: str, rewrite: Callable[[Any], Any]) -> Pass:
    def transform(module: IRModule, _: PassContext) -> IRModule:
        module[name] = rewrite(IRModule._of(module._ir)[name])
        return module

    return Pass(transform, PassInfo(0, pass_name))


@offered(_TRANSFORM)
def BindParams(func_name: str, params: Mapping[Any, Any]) -> Pass:
    return _on_function("BindParams", func_name, lambda function: function.bind_params(params))


@offered(_TRANSFORM)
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


@offered(_TRANSFORM)
@dataclass
class FusionPattern:
    name: str
    pattern: DFPattern
    annotation_patterns: Mapping[str, DFPattern] | None = field(default_factory=dict)
    check: Callable[[Any], bool] | None = None
    attrs_getter: Callable[[Any], Any] | None = None

    def _for(self, module: Module) -> fuse_by_pattern.FusionPattern:
        check, getter = self.check, self.attrs_getter
        return fuse_by_pattern.FusionPattern(
            self.name,
            self.pattern._node,
            unwrapped(self.annotation_patterns or {}),
            check and (lambda match: bool(check(PatternCheckContext(match, module)))),
            getter and (lambda annotated: as_attribute(unwrapped(getter(_viewed(annotated, module))))),
        )


_REGISTERED: dict[str, FusionPattern] = {}  # later ones have priority
_REGISTRY = "relax.backend relax.backend.pattern_registry"


@offered(_REGISTRY)
def register_patterns(patterns: Iterable[Any]) -> None:
    for pattern in map(_as_fusion_pattern, patterns):
        _REGISTERED.pop(pattern.name, None)
        _REGISTERED[pattern.name] = pattern


@offered(_REGISTRY)
def get_patterns_with_prefix(prefix: str) -> list[FusionPattern]:
    return [pattern for name, pattern in reversed(_REGISTERED.items()) if name.startswith(prefix)]


offer(_REGISTRY, get_pattern=_REGISTERED.get)


def _as_fusion_pattern(given: Any) -> FusionPattern:
    return given if isinstance(given, FusionPattern) else FusionPattern(*given)


def _viewed(table: Mapping[Any, Any], module: Module) -> Viewed:
    return Viewed(table, partial(view, context=module))


@offered(_TRANSFORM)
class PatternCheckContext:
    def __init__(self, match: fuse_by_pattern.PatternMatch, module: Module) -> None:
        self.matched_expr = view(match.root, module)
        self.annotated_expr, self.matched_bindings = _viewed(match.annotated, module), _viewed(match.bindings, module)
        self.var_usages, self.value_to_bound_var = _viewed(match.users, module), _viewed(match.variables, module)


@offered(_TRANSFORM)
def FuseOpsByPattern(
    patterns: Iterable[Any],
    bind_constants: bool = True,
    annotate_codegen: bool = False,
    entry_functions: list[str] | None = None,
) -> Pass:
    listed = [_as_fusion_pattern(each) for each in patterns]

    def fuse_ops_by_pattern(module: Module) -> Module:
        ours = [pattern._for(module) for pattern in listed]
        return fuse_by_pattern.fuse_ops_by_pattern(
            module, ours, bind_constants, annotate_codegen, entry_functions, refuse_cycles=True
        )

    return core_pass("FuseOpsByPattern", fuse_ops_by_pattern)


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
    _TRANSFORM,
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
