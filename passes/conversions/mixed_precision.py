"""Compute a model's products in a narrower float, and the operators after them where that is harmless.

Such an operator gets a twin, and its own variable becomes a cast of the twin's. Where only twins read it, that is dead.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from pyrsistent import pvector

from ...ir.dtypes import FLOATS
from ...ir.expr import Apply, Binding, Block, Constant, Expr, Function, Projection, Tuple, Var, constant
from ...ir.loop_builder import OperatorError
from ...ir.module import Module
from ...ir.traversal import globals_used, map_blocks
from ...ir.types import TensorType, TupleType, Type
from ...ops.registry import RELAX_OPERATORS
from ..machinery.aliases import Aliases
from ..machinery.builder import BlockBuilder
from ..machinery.dataflow import beside, with_sound_dataflow
from ..machinery.rewriting import with_attributes
from ..requested.tidying import tidied


class Use(IntEnum):
    """When an operator works in the narrow float. The numbers are TVM's."""

    ALWAYS = 0
    FOLLOWS = 1  # its operands
    NEVER = 2


class Choice(NamedTuple):
    use: Use
    accumulates_in: str
    gives: str


# With those that only move elements. Sums, norms and steep functions are left out: they need the range or the digits.
_FOLLOWERS = """add subtract multiply divide negative abs maximum minimum clip where sqrt sigmoid tanh fast_tanh less
    less_equal greater greater_equal max min argmax argmin concatenate stack take tile repeat nn.pad nn.bias_add nn.relu
    nn.relu6 nn.leaky_relu nn.prelu nn.gelu nn.silu nn.dropout nn.batch_norm nn.depth_to_space nn.upsampling
    image.resize2d nn.global_max_pool2d""".split()  # noqa: SIM905
_FOLLOWERS += [f"nn.{kind}_pool{rank}d" for kind in ("max", "avg", "adaptive_max") for rank in (1, 2, 3)]


def usual_use(apply: Apply) -> Use:
    if apply.operator.has_weight:
        return Use.ALWAYS
    follows = apply.operator.only_moves or apply.operator.name in _FOLLOWERS
    return Use.FOLLOWS if follows and not getattr(apply.operator, "training", False) else Use.NEVER


@dataclass(frozen=True)
class Precision:
    dtype: str
    choose: Callable[[Apply], Choice]
    narrows_results: bool  # of the functions that no other calls
    narrow_inputs: Collection[str] = ()  # the names of their parameters that become narrow too


def to_mixed_precision(module: Module, precision: Precision) -> Module:
    aliases, called = Aliases(module), {name for each in module.functions.values() for name in globals_used(each)}

    def converted(name: str, function: Function) -> Function:
        narrower = _Narrower(module, aliases, precision)
        if name not in called:
            function = narrower.with_narrow_inputs(function)
        function = replace(function, body=map_blocks(function.body, narrower.block))
        is_narrowed = precision.narrows_results and name not in called
        return with_sound_dataflow(narrower.with_narrow_result(function) if is_narrowed else function)

    return tidied(module.with_functions({name: converted(name, each) for name, each in module.functions.items()}))


class _Narrower:
    def __init__(self, module: Module, aliases: Aliases, precision: Precision) -> None:
        self._module, self._aliases, self._precision = module, aliases, precision
        self._out = BlockBuilder(module)
        self._twins: dict[Expr, Expr] = {}
        self._casts: dict[Expr, Expr] = {}  # in this block. Unlike a twin, no reason for a reader to follow
        self._tuples: dict[Expr, Tuple] = {}
        self._computed: set[Expr] = set()

    def with_narrow_inputs(self, function: Function) -> Function:
        chosen = [
            each for each in function.params if each.name in self._precision.narrow_inputs and self._is_wide(each)
        ]
        narrow = {param: replace(param, type=_with_dtype(param.type, self._precision.dtype)) for param in chosen}
        self._twins.update(narrow.items())
        widened = [Binding(old, _cast(new, old.type), span=old.span) for old, new in narrow.items()]
        params = pvector([narrow.get(param, param) for param in function.params])
        return replace(function, params=params, body=function.body.preceded_by(widened))

    def with_narrow_result(self, function: Function) -> Function:
        self._out = BlockBuilder(self._module)
        result = self._narrow_parts(self._out.splice(function.body))
        body = self._out.finish(result, function.body.span)
        return function if result is function.body.result else replace(function, body=body, result_type=result.type)

    def _narrow_parts(self, atom: Expr) -> Any:
        if atom not in self._tuples:
            return self._twins.get(atom, atom)
        return self._out.emit(Tuple(pvector(map(self._narrow_parts, self._tuples[atom].fields)), span=atom.span))

    def block(self, block: Block) -> Block:
        bindings, self._casts = list[Binding](), {}
        for binding in block.bindings:
            self._out = BlockBuilder(self._module)
            value = self._rewritten(binding.var, binding.value) or binding.value
            bindings += [*beside(binding, self._out.bindings), replace(binding, value=value)]
            if isinstance(value, Tuple):
                self._tuples[binding.var] = value
            if not isinstance(value, Constant):
                self._computed.add(binding.var)
        return block.with_bindings(bindings)

    def _rewritten(self, var: Var, value: Expr) -> Expr | None:
        source = (
            self._tuples[value.value].fields[value.index]
            if isinstance(value, Projection) and value.value in self._tuples
            else value
        )
        if source in self._twins:
            self._twins[var] = self._twins[source]
        if not isinstance(value, Apply) or not self._is_chosen(value, choice := self._precision.choose(value)):
            return None
        if any(map(self._aliases.may_be_overwritten, [var, *self._floats(value)])):
            return None
        operator = value.operator
        if operator.has_weight and "out_dtype" in operator.defaults:
            operator = with_attributes(operator, out_dtype=choice.accumulates_in)
        twin = Apply(operator, pvector(map(self._narrowed, value.args)), span=value.span)
        try:
            return self._widened(var, self._out.emit(twin), choice.gives)
        except OperatorError:
            return None

    def _floats(self, apply: Apply) -> list[Expr]:
        operands = [field for arg in apply.args for field in getattr(self._tuples.get(arg, arg), "fields", [arg])]
        return [each for each in operands if self._is_wide(each)]

    def _is_wide(self, atom: Expr) -> bool:
        type = self._module.type_of(atom)
        return isinstance(type, TensorType) and type.dtype in FLOATS and type.dtype != self._precision.dtype

    def _is_chosen(self, apply: Apply, choice: Choice) -> bool:
        floats = self._floats(apply)
        if not floats or choice.use is Use.NEVER or not all(map(self._fits, floats)):
            return False
        is_at_hand = all(each in self._twins or each not in self._computed for each in floats)
        return choice.use is Use.ALWAYS or (is_at_hand and any(each in self._twins for each in floats))

    def _fits(self, atom: Expr) -> bool:
        """A constant such as the -1e9 of a mask must not become an infinity."""
        with np.errstate(over="ignore"):
            return not isinstance(atom, Constant) or bool(
                (np.isinf(atom.value.astype(self._precision.dtype)) == np.isinf(atom.value)).all()
            )

    def _narrowed(self, atom: Expr) -> Expr:
        if isinstance(whole := self._tuples.get(atom, atom), Tuple):
            fields = Tuple(pvector(map(self._narrowed, whole.fields)), span=whole.span)
            return fields if self._module.is_relax else self._out.emit(fields)
        if not self._is_wide(atom) or atom in self._twins:
            return self._twins.get(atom, atom)
        if isinstance(atom, Constant):
            return self._casts.setdefault(atom, constant(atom.value.astype(self._precision.dtype), atom.span))
        if atom not in self._casts:
            self._casts[atom] = self._out.emit(
                _cast(atom, _with_dtype(self._module.type_of(atom), self._precision.dtype))
            )
        return self._casts[atom]

    def _widened(self, var: Var, twin: Var, gives: str) -> Expr:
        """The value for `var`."""
        if isinstance(var.type, TupleType):
            fields = [Var("", type, span=var.span) for type in var.type.fields]
            for at, field in enumerate(fields):
                self._out.bind(field, self._widened(field, self._out.emit(Projection(twin, at, span=twin.span)), gives))
            return Tuple(pvector(fields), span=twin.span)
        if not self._is_wide(var):
            return twin
        if getattr(twin.type, "dtype", gives) != gives:
            twin = self._out.emit(_cast(twin, _with_dtype(twin.type, gives)))
        if gives == self._precision.dtype:
            self._twins[var] = twin
        return twin if twin.type is var.type else _cast(twin, var.type)


def _with_dtype(type: Any, dtype: str) -> Type:
    return TensorType(type.shape, dtype)


def _cast(atom: Expr, type: Any) -> Apply:
    return Apply(RELAX_OPERATORS["astype"](dtype=type.dtype), pvector([atom]), span=atom.span)
