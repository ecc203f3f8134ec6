"""Give convolutions their data with the channels last, and keep it so through the operators between them.

Such an operator gets a twin that works in the new order, and its own variable becomes a transpose of the twin's. Where
only twins read it, that transpose is dead code. The message of a fault must not show the new order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pyrsistent import pvector

from ...base.errors import known_as
from ...ir.expr import Apply, Binding, Block, Constant, Expr, Projection, Tuple, Var, constant
from ...ir.module import Module
from ...ir.operator import Operator
from ...ir.traversal import map_blocks
from ...ir.types import TensorType, TupleType, Type
from ...ops.application import can_fail
from ...ops.elementwise import Elementwise
from ...ops.images.channels_last import BroadcastChannelsLast, ConcatenateChannelsLast
from ...ops.images.convolution import Convolution
from ...ops.images.windows import channels_last, spatial_letters
from ...ops.layers.normalization import BatchNorm
from ...ops.pointwise.activations import PerChannel
from ...ops.products.tiles import is_worth_tiling
from ...ops.shapes.joining import Concatenate, Split, UnevenSplit
from ...ops.shapes.regrouping import Transpose
from ...ops.shapes.shape_values import SizeOf
from ..machinery.aliases import Aliases
from ..machinery.builder import BlockBuilder
from ..machinery.named_sizes import NamedSizes
from ..machinery.rewriting import applies, with_attributes
from .reordering import Move, reordered

_SPLITS = Split | UnevenSplit
_LEAST_CHANNELS = 8  # of a result, for vectors along them to be of use


def with_channels_last(module: Module) -> Module:
    if not applies(module, lambda apply: _has_channels_first(apply.operator)):
        return module
    aliases = Aliases(module)
    return module.map_functions(
        lambda each: map_blocks(each, lambda block: Twins(module, aliases, Move()).rewrite(block))
    )


def _has_channels_first(operator: Operator) -> bool:
    if not isinstance(operator, Convolution):
        return False
    return {operator.data_layout, operator.out_layout or operator.data_layout} == {
        "NC" + spatial_letters(operator.rank)
    }


def _is_static(sizes: Sequence[Any]) -> bool:
    return all(isinstance(size, int) for size in sizes)


class Twins:
    """For one block. A subclass may choose other operators to start the new order, by `leader`."""

    def __init__(self, module: Module, aliases: Aliases, move: Move) -> None:
        self.move = move
        self._module, self._aliases, self._out = module, aliases, BlockBuilder(module)
        self._twins: dict[Expr, Expr] = {}
        self._transposed: dict[Expr, Expr] = {}  # unlike a twin, no reason for a reader to change its order
        self._transposed_for: dict[Expr, Var] = {}  # the last binding that had a transpose up to date
        self._sizes = NamedSizes(module)
        self._fields: dict[Expr, Sequence[Expr]] = {}

    def rewrite(self, block: Block) -> Block:
        for binding in block.bindings:
            self._out.flow = binding.flow
            self._sizes.follow(binding)
            value = self._rewritten(binding.var, binding.value) or binding.value
            self._out.bindings.append(Binding(binding.var, value, binding.flow, span=binding.span))
            if isinstance(value, Tuple):
                self._fields[binding.var] = value.fields
        return self._out.finish(block.result, block.span)

    def _rewritten(self, var: Var, value: Expr) -> Expr | None:
        if isinstance(value, Projection) and value.value in self._fields:
            field = self._fields[value.value][value.index]
            if field in self._twins and self._module.type_of(field) is var.type:
                self._twins[var] = self._twins[field]
                return field
        if not isinstance(value, Apply) or not value.args:
            return None
        self._forget_stale_transposes(var, value)
        is_overwritten = self._aliases.may_be_overwritten(var)  # then its twin would miss the write
        if isinstance(var.type, TupleType):
            return None if is_overwritten else self._with_several_results(value, var.type)
        if isinstance(value.operator, SizeOf) and (twin := self._twins.get(value.args[0])):
            axis = self.move.axis(value.operator.axis, len(self._module.type_of(twin).sizes))
            return Apply(SizeOf(axis=axis), pvector([twin]), span=value.span)
        if (type := self._tensor_type(var)) is None or not self.move.applies_to(len(type.shape)):
            return None
        if isinstance(value.operator, Transpose):
            return None if is_overwritten else self._of_transpose(var, value, value.operator.axes or ())
        if not (call := self._twin_call(value, type)):
            return None
        twin = self._emit(value, *call, self._moved_type(type))
        if not is_overwritten:
            self._twins[var] = twin
        return self._moved_back(twin, value)

    def _of_transpose(self, var: Var, apply: Apply, axes: tuple[int, ...]) -> Expr | None:
        """A model that moves the channels itself, as around a layer norm, finds them in place."""
        x, rank = apply.args[0], len(var.type.sizes)
        if axes == self.move.back(rank) and isinstance(x, Var) and not self._aliases.may_be_overwritten(x):
            self._twins[var] = x
        is_twin = (
            axes == self.move(range(rank)) and x in self._twins and self._module.type_of(self._twins[x]) is var.type
        )
        return self._twins[x] if is_twin else None

    def _forget_stale_transposes(self, var: Var, reader: Apply) -> None:
        for atom in self._tensors(reader):
            if self._aliases.may_change([atom], self._transposed_for.get(atom, var), var):
                self._transposed.pop(atom, None)
            self._transposed_for[atom] = var

    def _twin_call(self, apply: Apply, result: TensorType) -> tuple[Operator, list[Expr]] | None:
        operator = apply.operator
        x, *others = apply.args
        rank = len(result.shape)
        if changed := self.leader(apply, result):
            return changed, [self._operand(x, apply), *others]
        if not any(each in self._twins for each in self._tensors(apply)):
            return None
        if isinstance(operator, Concatenate):
            return self._joined(apply, self.move.axis(operator.axis, rank))
        if (
            x in self._twins
            and len(self._module.type_of(x).sizes) == rank
            and (changed := self.follower(operator, rank))
        ):
            return changed, [self._twins[x], *others]
        if not operator.is_pointwise:
            return None
        if self._may_show_order(apply):
            return self._with_checked_broadcast(apply, rank) if isinstance(operator, Elementwise) else None
        if operator.is_elementwise and all(self._can_move(arg, rank) for arg in apply.args):
            return operator, [self._operand(arg, apply, rank) for arg in apply.args]
        if x in self._twins and isinstance(operator, PerChannel):
            return with_attributes(operator, axis=self.move.axis(operator.axis, rank)), [self._twins[x], *others]
        return None

    def leader(self, apply: Apply, result: TensorType) -> Operator | None:
        """Its twin's operator, if it is to have one whatever the order of its data."""
        if not _has_channels_first(apply.operator) or not self._gains(apply, result):
            return None
        return with_attributes(apply.operator, data_layout=channels_last(len(result.shape) - 2), out_layout="")

    def follower(self, operator: Operator, rank: int) -> Operator | None:
        return reordered(operator, rank, self.move)

    def _with_checked_broadcast(self, apply: Apply, rank: int) -> tuple[Operator, list[Expr]] | None:
        """The first tensor is checked against the others beforehand, so the operator's own check cannot fail."""
        types = [self._tensor_type(arg) for arg in apply.args]
        if not all(type and len(type.shape) in (0, rank) for type in types):
            return None
        args = [self._operand(arg, apply) for arg in apply.args]
        first, *others = [position for position, type in enumerate(types) if type and type.shape]
        for other in others:
            checked = Apply(BroadcastChannelsLast(), pvector([args[first], args[other]]), span=apply.span)
            args[first] = self._out.emit(checked)
        return apply.operator, args

    def _joined(self, apply: Apply, axis: int) -> tuple[Operator, list[Expr]]:
        fields = Tuple(pvector([self._operand(field, apply) for field in self._tensors(apply)]), span=apply.span)
        joining = ConcatenateChannelsLast if self._may_show_order(apply) else Concatenate
        return joining(axis=axis), [self._out.emit(fields)]

    def _moved_type(self, type: Type) -> Type:
        return type.with_sizes(self.move(type.sizes))

    def _tensor_type(self, atom: Expr) -> TensorType | None:
        type = self._module.type_of(atom)
        return type if isinstance(type, TensorType) and not type.is_open else None

    def _emit(self, origin: Expr, operator: Operator, args: list[Expr], type: Type) -> Var:
        return self._out.emit(Apply(operator, pvector(args), span=origin.span), type)

    def _gains(self, convolution: Apply, result: TensorType) -> bool:
        data, weight = (self._tensor_type(arg) for arg in convolution.args)
        if data is None or weight is None:
            return False
        known = [data.shape[1], *weight.shape]  # then no check that is left shows the data's shape
        if not _is_static(known) or not isinstance(channels := result.shape[1], int):
            return False
        positions = [result.shape[0], *result.shape[2:]]
        is_wanted = channels >= _LEAST_CHANNELS or convolution.args[0] in self._twins
        return is_wanted and is_worth_tiling([*known[1:], *positions], result.dtype)

    def _may_show_order(self, apply: Apply) -> bool:
        """In the message of a fault. That of a split names the size of one axis, and others whole shapes."""
        if isinstance(apply.operator, _SPLITS) or not can_fail(apply, self._module):
            return False
        return self._sizes.may_misfit(apply)

    def _tensors(self, apply: Apply) -> Sequence[Expr]:
        first = apply.args[0]
        return first.fields if isinstance(first, Tuple) else self._fields.get(first, apply.args)

    def _with_several_results(self, apply: Apply, result: TupleType) -> Expr | None:
        """A split, or a batch norm, whose statistics have no order to change."""
        operator = apply.operator
        x, *others = apply.args
        if not isinstance(operator, BatchNorm | _SPLITS) or x not in self._twins or self._may_show_order(apply):
            return None
        rank = len(result.fields[0].sizes)
        types = [self._moved_type(type) if len(type.sizes) == rank else type for type in result.fields]
        operator = with_attributes(operator, axis=self.move.axis(operator.axis, rank))
        whole = self._emit(apply, operator, [self._twins[x], *others], TupleType(tuple(types)))
        fields: list[Expr] = []
        for index, type in enumerate(result.fields):
            field = part = self._out.emit(Projection(whole, index, span=apply.span))
            if len(type.sizes) == rank:
                self._twins[field := self._out.emit(self._moved_back(part, apply), type)] = part
            fields.append(field)
        return Tuple(pvector(fields), span=apply.span)

    def _can_move(self, atom: Expr, rank: int) -> bool:
        type = self._tensor_type(atom)
        return type is not None and (isinstance(atom, Constant) or len(type.shape) in (0, rank - 1, rank))

    def _operand(self, atom: Expr, reader: Apply, rank: int = 0) -> Expr:
        """`atom` in the new order, where it broadcasts to `rank`."""
        type = known_as(TensorType, self._module.type_of(atom))
        rank = max(rank, len(type.shape))
        if not type.shape:
            return atom
        if isinstance(atom, Constant):
            stretched = atom.value.reshape((1,) * (rank - len(type.shape)) + atom.value.shape)
            return constant(stretched.transpose(self.move(range(rank))), atom.span)
        if len(type.shape) < rank:  # it has no axis for the images
            return self._transpose(atom, (*range(1, rank - 1), 0), reader)
        if atom not in self._twins and atom not in self._transposed:
            self._transposed[atom] = self._transpose(atom, self.move(range(rank)), reader)
        return self._twins.get(atom) or self._transposed[atom]

    def _transpose(self, atom: Expr, axes: tuple[int, ...], reader: Apply) -> Var:
        type = known_as(TensorType, self._module.type_of(atom))
        return self._emit(reader, Transpose(axes=axes), [atom], type.with_sizes([type.shape[axis] for axis in axes]))

    def _moved_back(self, twin: Expr, origin: Apply) -> Apply:
        rank = len(self._module.type_of(twin).sizes)
        return Apply(Transpose(axes=self.move.back(rank)), pvector([twin]), span=origin.span)
