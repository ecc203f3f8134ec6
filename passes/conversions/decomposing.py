"""Put in the place of each `Composed` operator the plain ones that it is made of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from pyrsistent import pvector

from ...base.errors import Span
from ...ir.expr import Apply, Binding, Block, Constant, Expr, Function, Tuple, Var, constant
from ...ir.loop_builder import OperatorError, building
from ...ir.module import Module
from ...ir.operator import Operator
from ...ir.traversal import map_blocks, map_nodes, nodes_in
from ...ir.types import TupleType
from ...ops.application import known_operand, map_tensors, operand_of_type
from ...ops.derivatives import Term
from ...ops.folding import folded
from ...ops.pointwise.conversion import Copy
from ...ops.quantised.composed import Composed
from ...ops.quantised.conversions import Requantising
from ...ops.static_types import result_type
from ..gradients.code import Code, term
from ..machinery.aliases import Aliases
from ..machinery.rewriting import with_attributes

_WIDENING = ("cast", "relax.dequantize")


def decomposed(module: Module) -> Module:
    return module.map_functions(lambda function: _Decomposer(function, module).function())


def with_requantising(module: Module, **choices: str) -> Module:
    """Sets `rounding` and `compute_dtype` wherever they are left open."""

    def settled(apply: Apply) -> Apply:
        if not isinstance(operator := apply.operator, Requantising):
            return apply
        changes = {name: value for name, value in choices.items() if getattr(operator, name) == "None"}
        return replace(apply, operator=with_attributes(operator, **changes)) if changes else apply

    return module.map_functions(lambda function: map_nodes(function, Apply, settled))


class FoldingCode(Code):
    """Works out at once what follows from constants, such as the multipliers of scales. A weight stays narrow."""

    def apply(self, operator: Operator, args: Sequence[Expr]) -> Any:
        arrays = [arg.value for arg in args if isinstance(arg, Constant)]
        widens = operator.name in _WIDENING and any(each.ndim > 1 and each.itemsize == 1 for each in arrays[:1])
        if len(arrays) == len(args) and not widens and not operator.is_composed:
            type = result_type(operator, [term(arg).type for arg in args], args)
            if not isinstance(type, TupleType) and (value := folded(operator, arrays, type)) is not None:
                return constant(value, self.span)
        return super().apply(operator, args)

    def ending_in(self, result: Expr, old: Binding) -> list[Binding]:
        """All the bindings, of which the last gives this result to the variable of `old`."""
        bindings = [replace(each, flow=old.flow) for each in self.bindings()]
        if bindings and bindings[-1].var is result and bindings[-1].var.type is old.var.type:
            result = bindings.pop().value
        return [*bindings, replace(old, value=result)]


class KnownValues:
    """The constants and the tuples that the variables of a function name."""

    def __init__(self, function: Function, aliases: Aliases) -> None:
        self._values: dict[Expr, Expr] = {each.var: each.value for each in nodes_in(function, Binding)}
        self._aliases = aliases

    def note(self, binding: Binding) -> None:
        self._values[binding.var] = binding.value

    def value_of(self, atom: Expr) -> Expr:
        while isinstance(value := self._values.get(atom, atom), Var) and value is not atom:
            atom = value
        return value

    def term(self, atom: Any) -> Term:
        value = self.value_of(atom)
        is_known = isinstance(value, Constant) and value.type is atom.type
        return term(value if is_known and not self._aliases.may_be_overwritten(atom) else atom)

    def operand(self, atom: Any, out: Code) -> Term | tuple[Term, ...]:
        if isinstance(value := self.value_of(atom), Tuple):
            return tuple(map(self.term, value.fields))
        return tuple(map(term, out.fields(atom))) if isinstance(atom.type, TupleType) else self.term(atom)


class _Decomposer:
    def __init__(self, function: Function, module: Module) -> None:
        self._function, self._module = function, module

    @cached_property
    def _aliases(self) -> Aliases:
        return Aliases(self._module)

    @cached_property
    def _known(self) -> KnownValues:
        return KnownValues(self._function, self._aliases)

    def function(self) -> Function:
        return map_blocks(self._function, self._block)

    def _block(self, block: Block) -> Block:
        bindings = [each for binding in block.bindings for each in self._parts(binding) or [binding]]
        return block.with_bindings(bindings)

    def _parts(self, binding: Binding) -> list[Binding] | None:
        if not isinstance(apply := binding.value, Apply) or not isinstance(operator := apply.operator, Composed):
            return None
        if any(type.is_open or type.symbols for type in map(self._module.type_of, apply.args)):
            return None
        out = FoldingCode(apply.span)
        operands = [self._known.operand(arg, out) for arg in apply.args]
        try:
            if _checks_in_the_run(operator, operands):
                return None
            with out.writing():
                result = operator.composition(*operands).atom
        except OperatorError:
            return None  # it fails when it runs, if it does
        parts = out.ending_in(result, binding)
        if not isinstance(parts[-1].value, Apply) and self._aliases.may_be_overwritten(binding.var):
            parts[-1] = replace(binding, value=_copy(result, apply.span))
        self._known.note(parts[-1])
        return parts


def _copy(atom: Expr, span: Span | None) -> Apply:
    return Apply(Copy(), pvector([atom]), span=span)


def _checks_in_the_run(operator: Composed, operands: Sequence[Any]) -> bool:
    def stand_in(x: Term) -> Any:
        return operand_of_type(x.type) if x.known is None else known_operand(x.known)

    with building() as builder:
        operator.check(*[map_tensors(each, stand_in) for each in operands])
        return builder.checks > 0
