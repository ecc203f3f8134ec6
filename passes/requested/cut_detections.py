"""TVM's build cuts the rows of Relax's `all_class_non_max_suppression` to their count, whatever their type says."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ...ir.dtypes import INDEX
from ...ir.expr import Apply, Binding, Expr, Function, Projection, Var, constant
from ...ir.module import Module
from ...ir.traversal import map_nodes, reachable, walk
from ...ir.types import Hole
from ...ops.calls.relax_calls import bind_call
from ...ops.usage import Usage
from ..checking.normalize_relax import normalize_relax


def cut_detections(module: Module) -> Module:
    """The types are derived anew in each function that such rows may reach."""
    finders = {name for name, function in module.sorted_functions() if any(map(_finds_rows, walk(function)))}
    if not finders:
        return module
    changed = {
        name: _untyped(map_nodes(function, Apply, lambda each: _cut(each, module) if _finds_rows(each) else each))
        for name, function in module.sorted_functions()
        if finders.intersection(reachable([name], module.functions))
    }
    return normalize_relax(module.with_functions(changed))


def _finds_rows(node: Any) -> bool:
    is_search = isinstance(node, Apply) and node.operator.relax_name == "vision.all_class_non_max_suppression"
    return is_search and node.operator.attributes_named("output_format") == {"output_format": "onnx"}


def _cut(apply: Apply, module: Module) -> Expr:
    use = Usage(apply, Hole(), module, bind_call)
    rows, count = (Projection(apply, field, span=apply.span) for field in range(2))
    begin, width, strides = (constant(np.array(each, INDEX)) for each in ([0, 0], [3], [1, 1]))
    end = use.call("concat", [count, width])
    return use.tuple_of([use.call("dynamic_strided_slice", rows, begin, end, strides), count])


def _untyped(function: Function) -> Function:
    fresh = {each.var: replace(each.var, type=Hole()) for each in walk(function) if isinstance(each, Binding)}
    function = map_nodes(function, Var, lambda var: fresh.get(var, var))
    function = map_nodes(function, Binding, lambda each: replace(each, var=fresh.get(each.var, each.var)))
    return replace(function, result_type=Hole())
