"""Turn Relay's `dyn.` operators into their static twins, where what they take as operands is known."""

from __future__ import annotations

from typing import Any

from ...ir.expr import Apply, Constant
from ...ir.loop_builder import OperatorError
from ...ir.module import Module
from ...ir.traversal import map_nodes, nodes_in
from ...ops.attributes import annotations_of, fits
from ...ops.calls.relay_calls import Caller
from ...ops.registry import RELAY_SIGNATURES
from ..requested.tidying import with_constants_folded, with_types_inferred_again


def dynamic_to_static(module: Module) -> Module:
    """A new static size may make another operand known, so this goes on while it finds any."""
    while any(_is_dynamic(apply) for apply in nodes_in(module, Apply)):
        folded = with_constants_folded(module, _is_dynamic)
        static = folded.map_functions(lambda function: map_nodes(function, Apply, _as_static))
        if static.functions == folded.functions:
            return folded
        module = with_types_inferred_again(static)
    return module


def _is_dynamic(value: Any) -> bool:
    return value.operator.name.startswith("dyn.")


def _as_static(apply: Apply) -> Apply:
    twin = apply.operator
    if not _is_dynamic(apply) or (signature := RELAY_SIGNATURES.get(twin.name.removeprefix("dyn."))) is None:
        return apply
    operands, given = list(apply.args), dict[str, Any]()
    for name, _, attribute, _ in signature.parameters:
        if attribute in twin.defaults:
            given[name] = getattr(twin, attribute)
        elif operands and not attribute:
            given[name] = operands.pop(0)
        elif operands:
            if not isinstance(known := operands.pop(0), Constant):
                return apply
            is_list = known.value.size != 1 or fits(known.value.tolist(), annotations_of(signature.declared)[attribute])
            given[name] = known.value.tolist() if is_list else known.value.item()
    try:
        static = Caller(apply.span)(signature.name, **given)
    except OperatorError:
        return apply  # the run will report it
    return static if _rounds_alike(static) else apply


def _rounds_alike(static: Apply) -> bool:
    """The twins of upsampling take halves different ways, which a whole scale never gives."""
    return all(value % 1 == 0 for name, value in static.operator.attributes.items() if name.startswith("scale_"))
