"""Tensor expressions as Relax. An operator stays one, and the formulas between operators share a kernel."""

from __future__ import annotations

import keyword
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pyrsistent import pvector

from ...ir import expr
from ...ir.dtypes import FLOATS, INDEX
from ...ir.expr import Expr
from ...ir.scalar import Local, const
from ...ir.script_text import script_type
from ...ir.symbolic import Symbol, Symbolic
from ...ir.traversal import map_children
from ...ir.types import PrimType, ShapeType, TensorType, TupleType, Type
from ...ir.user_kernel import UserKernel
from ..relax.kernel_operations import OperandError
from .lowering import KernelWriter
from .scalars import Count, current_place
from .tensors import Applied, Placeholder, Stage, Tensor, plain_name, stages_for


class RelaxCall:
    """One call of a function on tensor expressions. `add_kernel` puts a kernel in the module, and gives its name."""

    def __init__(self, add_kernel: Callable[[UserKernel, str], str]) -> None:
        self._add_kernel = add_kernel
        self._values: dict[Tensor | Local, Expr] = {}

    def argument(self, value: Expr, type: Type) -> Any:
        """What the function is given for a value of Relax: a tensor, a scalar, or a list of sizes."""
        if isinstance(type, TensorType | ShapeType) and type.shape is not None and not type.has_unknown_dim:
            sizes = [_as_index(size) for size in type.sizes]
            if isinstance(type, ShapeType):
                return sizes
            name = getattr(value, "name", "") or f"input{len(self._values)}"
            (tensor,) = Placeholder(sizes, type.dtype, name).outputs
            self._values[tensor] = value
            return tensor
        if isinstance(type, PrimType):
            return self._scalar(value, type)
        if isinstance(type, TupleType):
            return [self.argument(_field(value, at), field) for at, field in enumerate(type.fields)]
        advice = "name its sizes with R.match_cast first"
        raise OperandError(f"a tensor expression needs a known shape and dtype, unlike {script_type(type)}", advice)

    def _scalar(self, value: Expr, type: PrimType) -> Any:
        if isinstance(value, expr.PrimValue) and type.dtype in FLOATS:
            return const(value.real, type.dtype)
        if type.value is not None:
            return Count(type.value, type.dtype) if isinstance(type.value, Symbolic) else const(type.value, type.dtype)
        self._values[local := Local(type.dtype, plain_name(getattr(value, "name", "scalar")))] = value
        return local

    def result(self, tensors: Sequence[Tensor], name: str, attrs: Mapping[str, Any], wants_kernel: bool) -> Expr:
        """Attributes need a kernel to hold them. A mere wish for one is granted where no operator would be faster."""
        stages = [stage for stage in stages_for(tensors) if not self._is_given(stage)]
        operators = [stage for stage in stages if isinstance(stage, Applied)]
        is_whole = bool(attrs) or (wants_kernel and all(each.apply.operator.is_elementwise for each in operators))
        name = plain_name(name).strip("_")
        name = name if name.isidentifier() and not keyword.iskeyword(name) else f"te_{name}"
        for group in _groups(
            stages, lambda stage: isinstance(stage, Applied) and (not is_whole or bool(stage.new_sizes))
        ):
            if isinstance(group, Applied):
                self._operator(group)
            else:
                read = {*tensors, *[tensor for stage in set(stages).difference(group) for tensor in stage.inputs]}
                self._kernel(group, [x for stage in group for x in stage.outputs if x in read], tensors, name, attrs)
        return _together([self._values[tensor] for tensor in tensors])

    def _is_given(self, stage: Stage) -> bool:
        if isinstance(stage, Placeholder) and stage.outputs[0] not in self._values:
            raise OperandError(f"the placeholder `{stage.name}` is read, but it is not among the arguments")
        return isinstance(stage, Placeholder)

    def _operator(self, stage: Applied) -> None:
        def operand(node: Expr) -> Expr:
            return self._values[stage.operands[node]] if node in stage.operands else map_children(node, operand)

        call = map_children(stage.apply, operand)
        for at, tensor in enumerate(stage.outputs):
            value = expr.Projection(call, at, span=stage.span) if isinstance(stage.result, TupleType) else call
            is_open = any(size in stage.new_sizes for size in tensor.shape)
            self._values[tensor] = expr.MatchCast(value, tensor.var.type, span=stage.span) if is_open else value

    def _kernel(
        self, stages: list[Stage], outputs: list[Tensor], last: Sequence[Tensor], name: str, attrs: Mapping[str, Any]
    ) -> None:
        outputs = sorted(outputs, key=lambda each: last.index(each) if each in last else len(last))
        read = {tensor for stage in stages for tensor in stage.inputs}
        is_alone = read.union(last).issubset([*[x for x in self._values if _is_argument(x)], *_made_by(stages)])
        inputs: list[Any] = [each for each in self._values if each in read or (is_alone and _is_argument(each))]
        writer = KernelWriter([*inputs, *outputs], stages)
        inputs += writer.frame.free
        kernel = writer.kernel([*inputs, *outputs], is_private=True)
        span, shapes = current_place.get(), [expr.ShapeExpr(ShapeType(each.shape)) for each in outputs]
        call = expr.CallKernel(
            self._add_kernel(replace(kernel, attrs=kernel.attrs.update(attrs)), name),
            expr.Tuple(pvector(map(self._passed, inputs)), span=span),
            pvector(shapes),
            pvector(),
            tuple(each.dtype for each in outputs),
            (-1,) * len(outputs),
            span=span,
        )
        for at, tensor in enumerate(outputs):
            self._values[tensor] = call if len(outputs) == 1 else expr.Projection(call, at, span=span)

    def _passed(self, param: Tensor | Local | Symbol) -> Expr:
        if isinstance(param, Symbol):
            return expr.PrimValue(PrimType(INDEX, param))
        if param not in self._values:
            raise OperandError(f"the arguments do not give `{param.name}` a value")
        return self._values[param]


def _is_argument(value: Tensor | Local) -> bool:
    """A kernel that does the whole call takes them all, as in TVM."""
    return isinstance(value, Local) or isinstance(value.stage, Placeholder)


def _made_by(stages: Sequence[Stage]) -> list[Tensor]:
    return [tensor for stage in stages for tensor in stage.outputs]


def _as_index(size: Any) -> Any:
    return Count(size, INDEX) if isinstance(size, Symbolic) else const(size, INDEX)


def _field(value: Expr, at: int) -> Expr:
    return value.fields[at] if isinstance(value, expr.Tuple) else expr.Projection(value, at, span=current_place.get())


def _groups(stages: Sequence[Stage], stands_alone: Callable[[Stage], bool]) -> list[Any]:
    """In running order: the operators, and lists of the other stages that come after equally many operators."""
    depths: dict[Stage, int] = {}
    operators, formulas = defaultdict[int, list[Stage]](list), defaultdict[int, list[Stage]](list)
    for stage in stages:
        depths[stage] = max([depths.get(tensor.stage, 0) for tensor in stage.inputs], default=0) + stands_alone(stage)
        (operators if stands_alone(stage) else formulas)[depths[stage]].append(stage)
    ordered = [[*operators[depth], formulas[depth]] for depth in sorted(set(depths.values()))]
    return [group for groups in ordered for group in groups if group]


def _together(values: Sequence[Expr]) -> Expr:
    """All the fields of one call, in order, are that call."""
    if len(values) == 1:
        return values[0]
    whole = getattr(values[0], "value", None) if values else None
    fields = [(each.value, each.index) if isinstance(each, expr.Projection) else None for each in values]
    if isinstance(whole, expr.CallKernel) and fields == [(whole, at) for at in range(len(whole.dtypes))]:
        return whole
    return expr.Tuple(pvector(values), span=current_place.get())
