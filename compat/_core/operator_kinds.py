"""`TOpPattern`, the attribute that says how an operator fuses."""

from __future__ import annotations

from ...ops.application import operands_of
from ...ops.pointwise.activations import PerChannel
from ...ops.reductions.reduction import OverAxes
from ...ops.registry import RELAX_OPERATORS, RELAY_OPERATORS
from .modules import Op
from .namespaces import offered


@offered("relay.op relay.op.op")
class OpPattern:
    ELEMWISE, BROADCAST, INJECTIVE, COMM_REDUCE, OUT_ELEMWISE_FUSABLE, TUPLE, OPAQUE = 0, 1, 2, 3, 4, 7, 8


def _pattern_of(name: str) -> int:
    declared = RELAX_OPERATORS.get(name[6:]) if name.startswith("relax.") else RELAY_OPERATORS.get(name)
    if declared is None:
        return OpPattern.OPAQUE
    if declared.is_elementwise is True or issubclass(declared, PerChannel):
        return OpPattern.ELEMWISE if len(operands_of(declared)) == 1 else OpPattern.BROADCAST
    if issubclass(declared, OverAxes):
        return OpPattern.COMM_REDUCE
    if declared.only_moves or declared.reads_once:
        return OpPattern.INJECTIVE
    return OpPattern.OUT_ELEMWISE_FUSABLE if declared.writes_once else OpPattern.OPAQUE


Op.own_attributes["TOpPattern"] = _pattern_of
