"""Reading an operator's attributes, and the one that batonvm can answer itself: how the operator fuses."""

from __future__ import annotations

from typing import Any

from ...ops.application import operands_of
from ...ops.pointwise.activations import PerChannel
from ...ops.reductions.reduction import OverAxes
from ...ops.registry import RELAX_OPERATORS, RELAY_OPERATORS
from .modules import Op
from .namespaces import offered
from .operator_attributes import _TABLES, register_op_attr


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


def attribute_of(name: str, key: str) -> Any:
    return _pattern_of(name) if key == "TOpPattern" else _TABLES.get(key, {}).get(name, (None,))[0]


def _reset_attr(self: Op, attr_name: str) -> None:
    _TABLES.get(attr_name, {}).pop(self.name, None)


for _name, _method in {
    "get_attr": lambda self, attr_name: attribute_of(self.name, attr_name),
    "has_attr": lambda self, attr_name: attribute_of(self.name, attr_name) is not None,
    "set_attr": lambda self, attr_name, value, plevel=10: register_op_attr(self.name, attr_name, value, plevel),
    "reset_attr": _reset_attr,
}.items():
    setattr(Op, _name, _method)
