"""What the tensors of a model tell of its sizes. A size is an int64 here, which may wrap."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import copy
from math import prod

from ...ir.bounds import Bounds, Interval, limits_of
from ...ir.dtypes import INDEX
from ...ir.limits import MAX_ELEMENTS
from ...ir.symbolic import Operation, Product, Size, SizeTooLargeError, Symbol, Symbolic, terms_of
from ...passes.type_rules.broadcast_sizes import replacement_in


class SizeBounds(Bounds):
    anything = limits_of(INDEX)

    def __init__(self) -> None:
        super().__init__()
        self._shapes: set[tuple[Size, ...]] = set()  # of the tensors so far, without their static sizes
        self._extents: set[Size] = set()  # the sizes in those
        self._totals: set[Product] = set()  # the products that count their elements

    def in_branch(self) -> SizeBounds:
        """The bounds of a symbol hold wherever it has a value, but a tensor tells only of the code after it."""
        inner = copy(self)
        inner._shapes, inner._extents, inner._totals = set(self._shapes), set(self._extents), set(self._totals)
        return inner

    def note_dimensions(self, sizes: Iterable[Size]) -> None:
        for symbol in [size for size in sizes if isinstance(size, Symbol)]:
            self.confine(symbol, Interval(0, MAX_ELEMENTS))

    def note_shape(self, shape: Sequence[Size | None]) -> None:
        """That a tensor has this shape bounds each size, and their product."""
        if (sizes := tuple(size for size in shape if isinstance(size, Symbolic))) in self._shapes:
            return
        self._shapes.add(sizes)
        self._extents.update(sizes)
        with suppress(SizeTooLargeError):
            terms = list(terms_of(prod(sizes)))
            are_natural = (self.of_operand(factor).low >= 0 for product, _ in terms for factor, _ in product)
            if all(count > 0 for _, count in terms) and (len(terms) == 1 or all(are_natural)):
                self._totals.update(product for product, _ in terms)

    def of_operand(self, size: Size) -> Interval[int]:
        low, high = whole if self.anything.holds(whole := self.of(size)) else self.anything
        return Interval(max(low, 0), min(high, MAX_ELEMENTS)) if size in self._extents else Interval(low, high)

    def of_product(self, product: Product) -> Interval[int]:
        low, high = super().of_product(product)
        return Interval(low, MAX_ELEMENTS if low >= 0 and high > MAX_ELEMENTS and self._counts(product) else high)

    def _counts(self, product: Product) -> bool:
        """Whether the factors are among those of the number of some tensor's elements."""
        return product in self._totals or any(
            all(dict(total).get(factor, 0) >= power for factor, power in product) for total in self._totals
        )

    def of_operation(self, operation: Operation) -> Interval[int]:
        low, high = super().of_operation(operation)
        if low == 0 and (sides := replacement_in(operation, 0)):
            return Interval(min(self.of_operand(sides[1]).low, 1), high)
        return Interval(low, high)
