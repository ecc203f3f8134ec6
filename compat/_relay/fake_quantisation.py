"""`FakeQuantizationToInteger`, and the rules that a script may add to it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from pyrsistent import pvector

from ...ir.expr import ATOMS, Apply, Node, Projection, Tuple
from ...ir.loop_builder import OperatorError
from ...ir.module import Module
from ...ir.traversal import postorder
from ...ops.derivatives import Term
from ...passes.conversions.fake_quantisation import in_integers, operators_in_regions
from ...passes.conversions.integer_rules import Coding, Levels, Step, coding_of
from ...passes.gradients.code import Code, term
from .._core.modules import as_module
from .._core.namespaces import offer, offered
from .._core.operator_attributes import heeded, registering
from .._core.passes import Pass, core_pass
from .expressions import as_node, view

_REQUIRED, _OPTIONAL = "FTVMFakeQuantizationToInteger", "FTVMOptionalFakeQuantizationToInteger"
_rules, _optional_rules = heeded(_REQUIRED), heeded(_OPTIONAL)

offer(
    "relay.op relay.op.op relay.transform.fake_quantization_to_integer",
    register_fake_quantization_to_integer=registering(_REQUIRED),
    register_optional_fake_quantization_to_integer=registering(_OPTIONAL),
)


@offered("ir ir.affine_type")
@dataclass(frozen=True)
class TensorAffineType:
    scale: Any
    zero_point: Any
    dtype: str
    axis: int = -1


@offered("ir ir.affine_type")
@dataclass(frozen=True)
class TupleAffineType:
    types: Any


@offered("relay.transform relay.transform.transform")
def FakeQuantizationToInteger(
    hard_fail: bool = False, use_qat: bool = False, optional_qnn_ops: Iterable[str] | None = None
) -> Pass:
    optional = list(optional_qnn_ops or ())

    def fake_quantisation_to_integer(module: Module) -> Module:
        own = _rules() | {name: rule for name, rule in _optional_rules().items() if name in optional}
        return in_integers(module, hard_fail, use_qat, optional, {name: partial(_by_script, own[name]) for name in own})

    return core_pass("FakeQuantizationToInteger", fake_quantisation_to_integer)


@offered("relay.analysis relay.analysis.analysis")
def list_fake_quantized_op_freqs(mod: Any) -> dict[str, int]:
    module = as_module(mod)._ir
    return dict(operators_in_regions(module.functions["main"], module))


def _by_script(rule: Callable[..., Any], step: Step) -> Any:
    """The rule is shown the call on levels, and what those stand for. As in TVM, any exception is its refusal."""
    types: dict[Any, Any] = {}
    call = view(Apply(step.operator, pvector([_shown(each, types) for each in step.operands]), span=step.out.span))
    types |= {call: _affine_type(step.goal)} if step.goal else {}
    try:
        value, type = rule(call, types)
    except Exception as fault:
        raise OperatorError(f"its rule raised {fault!r}") from None
    result = _written(value, step.out)
    if isinstance(type, TupleAffineType):
        return tuple(map(partial(_levels, step.out), map(term, step.out.fields(result.atom)), type.types))
    return _levels(step.out, result, type)


def _affine_type(coding: Coding) -> TensorAffineType:
    return TensorAffineType(view(coding.scale.atom), view(coding.zero.atom), coding.dtype, coding.axis)


def _shown(operand: Any, types: dict[Any, Any]) -> Any:
    if isinstance(operand, tuple):
        node = Tuple(pvector([_shown(each, types) for each in operand]))
        types[view(node)] = TupleAffineType([types.get(view(each)) for each in node.fields])
        return node
    if isinstance(operand, Levels):
        types[view(operand.term.atom)] = _affine_type(operand.coding)
    return (operand.term if isinstance(operand, Levels) else operand).atom


def _levels(out: Code, x: Term, type: TensorAffineType) -> Levels:
    return Levels(x, coding_of(x, _written(type.scale, out), _written(type.zero_point, out), x.dtype, int(type.axis)))


def _written(value: Any, out: Code) -> Term:
    atoms: dict[Node, Any] = {}
    for node in postorder(root := as_node(value)):
        if isinstance(node, Apply):
            atoms[node] = out.apply(node.operator, [atoms[arg] for arg in node.args])
        elif isinstance(node, Tuple):
            atoms[node] = out.tuple([atoms[field] for field in node.fields])
        elif isinstance(node, Projection):
            whole = atoms[node.value]
            atoms[node] = out.emit(Projection, whole, node.index, type=whole.type.parts[node.index])
        elif isinstance(node, ATOMS):
            atoms[node] = node
        else:
            raise OperatorError("its rule gave more than operators and tuples")
    return term(atoms[root])
