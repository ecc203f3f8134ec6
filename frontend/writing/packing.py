"""The tensors of a sequence whose length only the run gives, packed into one tensor that `concat` grows in place.

Tensors of one shape are its rows. Others lie in it flat, one after another, and a table has a row for each with its
start, its rank and its sizes. Taking tensors off an end only moves a bound, and new ones overwrite what lies beyond.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

from ...base.classes import dataclass
from ...ir.dtypes import INDEX
from ...ir.expr import Expr, MatchCast
from ...ir.relations import join, within
from ...ir.symbolic import Size
from ...ir.types import DataType, TensorType, Type, tensor_type
from .blocks import COUNT, atoms_in, bundled, bundled_type, cases, construct, placeholder, recursive, switch, when
from .questions import MAX_OPEN_RANK
from .ranks import Ranks, Shapes
from .scope import ModelError, current_scope
from .sizes import product
from .slices import sliced
from .tensors import R, Tensor, constant, of_sizes, require, tensor_of

_ANY_SHAPE: Shapes = {rank: (None,) * rank for rank in range(MAX_OPEN_RANK + 1)}
_START, _RANK, _SIZES = range(3)  # the columns of a table


def _as_sizes(numbers: Tensor) -> list[Size]:
    sizes = numbers.sizes("size")
    if numbers.known is None:
        current_scope().bounds.note_dimensions(sizes)
    return sizes


@dataclass(frozen=True)
class Rows:
    """Those of a tensor between two bounds, or all of them. Positions count from the first, and are in range."""

    tensor: Tensor
    cut: tuple[Tensor, Tensor] | None = None

    @property
    def bounds(self) -> tuple[Tensor, Tensor]:
        return self.cut or (constant(0, INDEX), of_sizes(self.tensor.shape[0]))

    @property
    def count(self) -> Tensor:
        return self.cut[1] - self.cut[0] if self.cut else self.bounds[1]

    def place_of(self, position: Tensor) -> Tensor:
        return self.cut[0] + position if self.cut else position

    def at(self, position: Tensor) -> Tensor:
        return R("take", self.tensor, self.place_of(position), 0)

    def content(self) -> Tensor:
        return sliced(self.tensor, 0, *[_as_sizes(bound)[0] for bound in self.cut]) if self.cut else self.tensor

    def between(self, first: Tensor | None, stop: Tensor | None) -> Rows:
        """These count from the start of the tensor. None leaves a bound where it is."""
        return Rows(self.tensor, (self.bounds[0] if first is None else first, self.bounds[1] if stop is None else stop))

    def extended(self, more: Tensor) -> Rows:
        def longer() -> Tensor:
            return R("concat", [self.tensor, more], 0)

        if not self.cut:
            return Rows(longer())
        (first, stop), room = self.cut, of_sizes(self.tensor.shape[0])
        end = stop + of_sizes(more.shape[0])
        roomy = tensor_of(when(end > room, lambda: longer().expr(), self.tensor.expr))
        written = when(stop < room, lambda: R("slice_scatter", roomy, more, stop, end, 1, 0).expr(), roomy.expr)
        return Rows(tensor_of(written), (first, end))

    def overwritten(self, position: Tensor, row: Tensor) -> Rows:
        place = self.place_of(position)
        return Rows(R("slice_scatter", self.tensor, row, place, place + 1, 1, 0), self.cut)


class Layout(NamedTuple):
    """How a sequence is held in variables. Only one that may have lost tensors `is_cut`, and has bounds."""

    dtype: str
    shapes: Shapes | None  # None is any
    is_cut: bool = False

    @property
    def options(self) -> Shapes:
        return self.shapes or _ANY_SHAPE

    @property
    def common_shape(self) -> tuple[Size | None, ...] | None:
        """If all tensors are known to have it, they need no table."""
        shape, *others = self.options.values()
        return None if others or None in shape else shape

    @property
    def element(self) -> Any:
        """The type that fits each tensor, without symbols."""
        return within(reduce(join, [tensor_type(shape, self.dtype) for shape in self.options.values()]), ())

    @property
    def table_width(self) -> int:
        return _SIZES + max(self.options)

    @property
    def tensor_types(self) -> list[TensorType]:
        if self.common_shape is not None:
            return [TensorType((None, *self.common_shape), self.dtype)]
        return [TensorType((None, self.table_width), INDEX), TensorType((None,), self.dtype)]

    @property
    def types(self) -> list[Type]:
        return [each for type in self.tensor_types for each in (type, *[COUNT, COUNT] * self.is_cut)]

    def atoms_of(self, packed: Packed) -> list[Expr]:
        parts = [packed.rows, packed.flat] if packed.flat else [packed.rows]
        return [each.expr() for part in parts for each in (part.tensor, *(part.bounds if self.is_cut else ()))]

    def value_in(self, atoms: Iterator[Expr]) -> Packed:
        def following() -> Tensor:
            return tensor_of(next(atoms))

        parts = [Rows(following(), (following(), following()) if self.is_cut else None) for _ in self.tensor_types]
        return Packed(self, *parts)

    def value_of(self, whole: Expr) -> Packed:
        return self.value_in(iter(atoms_in(whole, len(self.types))))

    def empty(self) -> Packed:
        whole = self._replace(is_cut=False)
        return whole.value_in(map(placeholder, whole.types))

    def single(self, item: Tensor) -> Packed:
        whole = self._replace(is_cut=False)
        if item.type.is_open:
            return whole._single_of_open_rank(item)
        if self.common_shape is not None:
            return Packed(whole, Rows(R("expand_dims", item, 0)))
        if (spare := max(self.options) - item.rank) < 0:
            raise ModelError(f"a rank beside undeclared ones must be at most {MAX_OPEN_RANK}, but is {item.rank}")
        row = of_sizes([[0, item.rank, *item.shape, *[0] * spare]])
        return Packed(whole, Rows(row), Rows(item.reshape([product(item.shape)])))

    def _single_of_open_rank(self, item: Tensor) -> Packed:
        shapes, number = item.ranks or (self.options, R("vm.rank_of", item))
        if self.shapes is None:
            require(number <= MAX_OPEN_RANK, number, f"an undeclared rank must be at most {MAX_OPEN_RANK}, but is {{}}")

        def of_rank(rank: int) -> Expr:
            cast = current_scope().add(MatchCast(item.expr(), TensorType(shapes[rank], self.dtype)))
            return bundled(self.atoms_of(self.single(tensor_of(cast))))

        return self.value_of(switch(number, sorted(shapes), of_rank))

    def from_list(self, chain: Expr) -> Packed:
        whole = self._replace(is_cut=False)

        def body(again: Any, chain: Expr, *atoms: Expr) -> Expr:
            def add(first: Expr, rest: Expr) -> Expr:
                item = whole.single(tensor_of(first, self.common_shape or ()))
                return again(rest, *whole.atoms_of(whole.value_in(iter(atoms)).extended(item)))

            return cases(chain, Cons=add, Nil=lambda: bundled(atoms))

        params = [("chain", DataType("List", (self.element,))), *[("packed", type) for type in whole.types]]
        pack = recursive("pack", params, bundled_type(whole.types), body)
        return whole.value_of(pack(chain, *map(placeholder, whole.types)))


@dataclass(frozen=True)
class Packed:
    layout: Layout
    rows: Rows  # the tensors, or their table
    flat: Rows | None = None

    def at(self, position: Tensor) -> Tensor:
        if self.flat is None or len(options := self.layout.options) == 1:
            return self.of_rank(position, min(self.layout.options))
        rank = self.rank_at(position)
        item = tensor_of(switch(rank, sorted(options), lambda each: self.of_rank(position, each).expr()))
        return item if self.layout.shapes is None else item.with_ranks(Ranks(options, rank))

    def rank_at(self, position: Tensor) -> Tensor:
        return self._entry(position, _RANK)

    def _entry(self, position: Tensor, column: int) -> Tensor:
        return R("take", self.rows.at(position), constant(column, INDEX), 0)

    def of_rank(self, position: Tensor, rank: int) -> Tensor:
        """The tensor there, which is known to have this rank."""
        if self.flat is None:
            return self.rows.at(position)
        row = _as_sizes(self.rows.at(position))
        shape = [row[_SIZES + axis] if size is None else size for axis, size in enumerate(self.layout.options[rank])]
        return R("strided_slice", self.flat.tensor, [0], [row[_START]], [row[_START] + product(shape)]).reshape(shape)

    def between(self, start: Tensor | None, stop: Tensor | None) -> Packed:
        """Copies nothing. None leaves an end where it is."""
        layout, ends = self.layout._replace(is_cut=True), (start, stop)
        rows = self.rows.between(*[None if end is None else self.rows.place_of(end) for end in ends])
        if (flat := self.flat) is None:
            return Packed(layout, rows)

        def offset(end: Tensor) -> Tensor:
            return tensor_of(when(end < self.rows.count, lambda: self._entry(end, _START).expr(), flat.bounds[1].expr))

        return Packed(layout, rows, flat.between(*[None if end is None else offset(end) for end in ends]))

    def extended(self, more: Packed) -> Packed:
        """Both have the same shapes in their layouts."""
        rows = more.rows.content()
        if self.flat is None or more.flat is None:
            return replace(self, rows=self.rows.extended(rows))
        starts = constant([column == _START for column in range(self.layout.table_width)], INDEX)
        rows += starts * (self.flat.bounds[1] - more.flat.bounds[0])
        return Packed(self.layout, self.rows.extended(rows), self.flat.extended(more.flat.content()))

    def compacted(self) -> Packed:
        """Copied once more tensors have left its front than remain, so that a queue does not grow without end."""

        def atoms(is_copy: bool) -> Expr:
            return bundled(self.layout.atoms_of(self.layout.empty().extended(self) if is_copy else self))

        is_wasteful = self.rows.bounds[0] > self.rows.count
        return self.layout.value_of(when(is_wasteful, partial(atoms, True), partial(atoms, False)))

    def as_list(self, is_reversed: bool = False) -> Expr:
        kind, count = DataType("List", (self.layout.element,)), self.rows.count

        def body(again: Any, left: Expr, chain: Expr) -> Expr:
            def add() -> Expr:
                fewer = tensor_of(left) - 1
                item = self.at(count - tensor_of(left) if is_reversed else fewer)
                return again(fewer.expr(), construct("Cons", item.expr(), chain))

            return when(tensor_of(left) > 0, add, lambda: chain)

        return recursive("unpack", [("left", COUNT), ("chain", kind)], kind, body)(count.expr(), construct("Nil"))

    def widened(self, layout: Layout) -> Packed:
        """For at least the shapes that it has."""
        if layout.tensor_types != self.layout.tensor_types:
            return layout.from_list(self.as_list())
        return replace(self, layout=self.layout._replace(shapes=layout.shapes))
