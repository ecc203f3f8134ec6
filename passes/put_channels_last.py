"""Give convolutions their data with the channels last, and keep it so through the operators between them.

Such an operator gets a twin that works in the new order, and its own variable becomes a transpose of the twin's. Where
only twins read it, that transpose is dead code. An operator whose message of a fault would show the order stays.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from pyrsistent import pvector

from ..ir.expr import Apply, Binding, Block, Constant, Expr, Projection, Tuple, Var, constant
from ..ir.module import Module
from ..ir.operator import Operator
from ..ir.traversal import map_blocks
from ..ir.types import TensorType, TupleType, Type
from ..ops.activations import PerChannel
from ..ops.application import can_fail, can_fail_on_an_element
from ..ops.convolution import Convolution, TransposedConvolution
from ..ops.joining import Concatenate
from ..ops.normalization import BatchNorm
from ..ops.pool_parts import Pool
from ..ops.regrouping import Transpose
from ..ops.tiles import is_worth_tiling
from ..ops.windows import channels_last, spatial_letters
from .builder import BlockBuilder
from .rewriting import applies, emit_like, tensor_type, with_attributes

_T = TypeVar("_T")
_LEAST_CHANNELS = 8  # of a result, for vectors along them to be of use


def put_channels_last(module: Module) -> Module:
    if module.overwritten or not applies(module, lambda apply: _has_channels_first(apply.operator)):
        return module
    return module.map_functions(lambda function: map_blocks(function, lambda block: _Twins(module).rewrite(block)))


def _has_channels_first(operator: Operator) -> bool:
    if not isinstance(operator, Convolution) or isinstance(operator, TransposedConvolution):
        return False
    return {operator.data_layout, operator.out_layout or operator.data_layout} == {
        "NC" + spatial_letters(operator.rank)
    }


def _is_static(sizes: Sequence[Any]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def _moved(entries: Sequence[_T]) -> tuple[_T, ...]:
    return (entries[0], *entries[2:], entries[1])


def _moved_type(type: Any) -> TensorType:
    return TensorType(_moved(type.shape), type.dtype)


def _moved_axis(axis: int, rank: int) -> int:
    return _moved(range(rank)).index(axis % rank)


class _Twins:
    def __init__(self, module: Module) -> None:
        self._module, self._out = module, BlockBuilder(module)
        self._twins: dict[Expr, Expr] = {}
        self._transposed: dict[Expr, Expr] = {}  # unlike a twin, no reason for a reader to change its order
        self._batches: dict[Expr, Expr] = {}  # an earlier tensor with as many images
        self._fields: dict[Expr, Sequence[Expr]] = {}

    def rewrite(self, block: Block) -> Block:
        for binding in block.bindings:
            self._out.flow = binding.flow
            value = self._rewritten(binding.var, binding.value) or binding.value
            self._out.bindings.append(Binding(binding.var, value, binding.flow, span=binding.span))
            if isinstance(value, Tuple):
                self._fields[binding.var] = value.fields
        return self._out.finish(block.result, block.span)

    def _rewritten(self, var: Var, value: Expr) -> Expr | None:
        if isinstance(value, Projection) and value.value in self._fields:
            field = self._fields[value.value][value.index]
            if field in self._twins and self._module.type_of(field) is var.type:
                self._twins[var], self._batches[var] = self._twins[field], self._batch_of(field)
                return field
        if not isinstance(value, Apply) or not value.args:
            return None
        if isinstance(value.operator, BatchNorm):
            return self._batch_norm(value, var.type)
        if (type := tensor_type(var, self._module)) is None or not (twin := self._twin_call(value, type)):
            return None
        self._twins[var] = emit_like(value, *twin, _moved_type(type), self._out)
        self._inherit_batch(var, value)
        return self._moved_back(self._twins[var], value)

    def _twin_call(self, apply: Apply, result: TensorType) -> tuple[Operator, list[Expr]] | None:
        operator: Any = apply.operator
        x, *others = apply.args
        rank = len(result.shape)
        if _has_channels_first(operator):
            changed = with_attributes(operator, data_layout=channels_last(rank - 2), out_layout="")
            return (changed, [self._operand(x, apply), *others]) if self._gains(apply, result) else None
        fields = self._tensors(apply)
        if not any(each in self._twins for each in fields) or rank < 3 or self._can_fail(apply, fields):
            return None
        if operator.is_elementwise and all(self._can_move(arg, rank) for arg in apply.args):
            return operator, [self._operand(arg, apply, rank) for arg in apply.args]
        if isinstance(operator, Concatenate):
            moved = Tuple(pvector([self._operand(field, apply) for field in fields]), span=apply.span)
            return with_attributes(operator, axis=_moved_axis(operator.axis, rank)), [self._out.emit(moved)]
        if x in self._twins and isinstance(operator, PerChannel) and operator.is_pointwise:
            return with_attributes(operator, axis=_moved_axis(operator.axis, rank)), [self._twins[x], *others]
        if (
            isinstance(operator, Pool)
            and operator.layout.startswith("NC")
            and operator.out_layout in ("", operator.layout)
            and len(operator.layout) == rank
        ):
            return with_attributes(operator, layout="".join(_moved(operator.layout)), out_layout=""), [self._twins[x]]
        return None

    def _gains(self, convolution: Apply, result: TensorType) -> bool:
        data, weight = (tensor_type(arg, self._module) for arg in convolution.args)
        if data is None or weight is None:
            return False
        known: list[Any] = [data.shape[1], *weight.shape]  # then no check that is left shows the data's shape
        if not _is_static(known) or not isinstance(channels := result.shape[1], int):
            return False
        positions: list[Any] = [result.shape[0], *result.shape[2:]]
        return channels >= _LEAST_CHANNELS and is_worth_tiling([*known[1:], *positions], result.dtype)

    def _can_fail(self, apply: Apply, tensors: Sequence[Expr]) -> bool:
        """A kernel compares unknown numbers of images even where they come from the same tensor."""
        if not can_fail(apply, self._module):
            return False
        operator, types = apply.operator, [tensor_type(each, self._module) for each in tensors]
        joins = isinstance(operator, Concatenate)
        if not all(types) or not (
            joins or (operator.is_elementwise and not can_fail_on_an_element(apply, self._module))
        ):
            return True
        shapes: list[Any] = [type.shape for type in types if type]
        unknown = [(each, shape) for each, shape in zip(tensors, shapes, strict=True) if not _is_static(shape)]
        if len({self._batch_of(each) for each, _ in unknown}) > 1 or not all(_is_static(s[1:]) for _, s in unknown):
            return True
        rank = max(map(len, shapes))
        is_whole = all(len(shape) == rank for _, shape in unknown)
        others = [shape for shape in shapes if _is_static(shape)]
        return not (unknown and is_whole) or any(joins or (len(shape) == rank and shape[0] != 1) for shape in others)

    def _batch_of(self, atom: Expr) -> Expr:
        return self._batches.get(atom, atom)

    def _inherit_batch(self, var: Var, apply: Apply) -> None:
        """`apply` has got a twin, so all its operands with an unknown number of images have the same."""
        tensors = [each for each in self._tensors(apply) if tensor_type(each, self._module)]
        sources = [each for each in tensors if not _is_static(self._module.type_of(each).sizes[:1])]
        joins_images = isinstance(apply.operator, Concatenate) and apply.operator.axis % len(var.type.sizes) == 0
        if sources and not joins_images and len(self._module.type_of(sources[0]).sizes) == len(var.type.sizes):
            self._batches[var] = self._batch_of(sources[0])

    def _tensors(self, apply: Apply) -> Sequence[Expr]:
        first = apply.args[0]
        return first.fields if isinstance(first, Tuple) else self._fields.get(first, apply.args)

    def _batch_norm(self, apply: Apply, result: Type) -> Expr | None:
        norm: Any = apply.operator
        x, *vectors = apply.args
        if x not in self._twins or can_fail(apply, self._module) or not isinstance(result, TupleType):
            return None
        types = (_moved_type(result.fields[0]), *result.fields[1:])
        norm = with_attributes(norm, axis=_moved_axis(norm.axis, len(types[0].sizes)))
        whole = emit_like(apply, norm, [self._twins[x], *vectors], TupleType(types), self._out)
        twin, *statistics = [self._out.emit(Projection(whole, index, span=apply.span)) for index in range(len(types))]
        first = self._out.emit(self._moved_back(twin, apply), result.fields[0])
        self._twins[first], self._batches[first] = twin, self._batch_of(x)
        return Tuple(pvector([first, *statistics]), span=apply.span)

    def _can_move(self, atom: Expr, rank: int) -> bool:
        type = tensor_type(atom, self._module)
        return type is not None and (isinstance(atom, Constant) or len(type.shape) in (0, rank - 1, rank))

    def _operand(self, atom: Expr, reader: Apply, rank: int = 0) -> Expr:
        """`atom` in the new order, where it broadcasts to `rank`."""
        type: Any = self._module.type_of(atom)
        rank = max(rank, len(type.shape))
        if not type.shape:
            return atom
        if isinstance(atom, Constant):
            stretched = atom.value.reshape((1,) * (rank - len(type.shape)) + type.shape)
            return constant(stretched.transpose(_moved(range(rank))), atom.span)
        if len(type.shape) < rank:  # it has no axis for the images
            return self._transpose(atom, (*range(1, rank - 1), 0), reader)
        if atom not in self._twins and atom not in self._transposed:
            self._transposed[atom] = self._transpose(atom, _moved(range(rank)), reader)
        return self._twins.get(atom) or self._transposed[atom]

    def _transpose(self, atom: Expr, axes: tuple[int, ...], reader: Apply) -> Var:
        type: Any = self._module.type_of(atom)
        moved = TensorType(tuple(type.shape[axis] for axis in axes), type.dtype)
        return emit_like(reader, Transpose(axes=axes), [atom], moved, self._out)

    def _moved_back(self, twin: Expr, origin: Apply) -> Apply:
        rank = len(self._module.type_of(twin).sizes)
        return Apply(Transpose(axes=(0, rank - 1, *range(1, rank - 1))), pvector([twin]), span=origin.span)
