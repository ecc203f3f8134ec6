"""Sums of products in Einstein's notation."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from functools import reduce
from operator import mul
from string import ascii_letters
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...ir.dtypes import FLOATS, NAMES, NUMBERS, working_dtype
from ...ir.loop_builder import Operand, Stored, TensorSpec, grid, let, require, room_of
from ...ir.operator import Operator
from ...ir.scalar import Dim, Index, Scalar, cast, equal, product
from ..derivatives import Added, Term, added_at, call, counters, zeros
from ..reductions.totals import sums
from ..registry import operator
from ..rules import Array, broadcast_shapes, common_dtype, replaced, require_dtype
from .product_loops import write_product
from .tiles import Lines, Product, in_memory, ravelled, unravelled, uses_tiles

Label: TypeAlias = str | int  # a letter, or an axis of the ellipsis counted from its end
Labels: TypeAlias = list[Label]

_TERM = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
_EQUATION = re.compile(rf"{_TERM}(?:,{_TERM})*(?:->{_TERM})?")
_MOST = 31  # operands, and labels: NumPy, which is the reference, takes no more


class _Equation(NamedTuple):
    inputs: list[Labels]
    output: Labels


def _spelt_out(term: str, ellipsis_rank: int) -> Labels:
    before, ellipsis, after = term.partition("...")
    return [*before, *range(-ellipsis_rank if ellipsis else 0, 0), *after]


def _parse(equation: str, ranks: list[int]) -> _Equation:
    require(_EQUATION.fullmatch(equation) is not None, 'the equation "{}" is malformed', equation)
    left, arrow, right = equation.partition("->")
    terms = left.split(",")
    require(len(terms) == len(ranks), "the equation has {} terms, but there are {} operands", len(terms), len(ranks))
    inputs = [_spelt_out(term, rank - len(term.replace(".", ""))) for term, rank in zip(terms, ranks, strict=True)]
    for term, labels, rank in zip(terms, inputs, ranks, strict=True):
        require(len(labels) == rank, 'the term "{}" does not fit an operand of rank {}', term, rank)
    uses = Counter(label for labels in inputs for label in labels)
    require(max(len(uses), len(terms)) <= _MOST, "there may be at most {} operands and as many labels", _MOST)
    ellipsis_rank = sum(isinstance(label, int) for label in uses)
    if not arrow:
        right = "..." + "".join(sorted(label for label, count in uses.items() if isinstance(label, str) and count == 1))
    require("..." in right or not ellipsis_rank, "the output needs an ellipsis, as the operands have one")
    output = _spelt_out(right, ellipsis_rank)
    for label in output:
        require(label in uses, "the output's label {} is in no operand", label)
        require(output.count(label) == 1, "the output has the label {} twice", label)
    return _Equation(inputs, output)


def _sizes(inputs: list[Labels], operands: tuple[Operand, ...]) -> dict[Label, Dim]:
    """A size of 1 broadcasts between operands, but not within one."""
    sizes: dict[Label, Dim] = {}
    for term, x in zip(inputs, operands, strict=True):
        for label, size in zip(term, x.shape, strict=True):
            is_square = equal(size, x.shape[term.index(label)])
            require(is_square, "the label {} names axes of different sizes in the shape {}", label, x.shape)
            (sizes[label],) = broadcast_shapes((sizes.get(label, 1),), (size,))
    return sizes


def _is_matrix_product(inputs: list[Labels], output: Labels) -> bool:
    """Two operands that share the one label that is summed."""
    if len(inputs) != 2 or not output or any(len(set(term)) < len(term) for term in inputs):
        return False
    summed = {*inputs[0], *inputs[1]} - set(output)
    return len(summed) == 1 and all(summed <= set(term) for term in inputs)


def _write_tiled(out: Stored, output: Labels, factors: list[tuple[Labels, Operand]], sizes: dict[Label, Dim]) -> None:
    (left, _), (right, _) = factors
    (summed,) = set(left) - set(output)
    batch = [label for label in output if label in left and label in right]
    rows, columns = [label for label in output if label not in right], [label for label in output if label not in left]

    def shape(labels: Labels) -> Index:
        return tuple(sizes[label] for label in labels)

    def located(labels: Labels, flat: Dim) -> dict[Label, Dim]:
        return dict(zip(labels, unravelled(flat, shape(labels)), strict=True))

    def lines(term: Labels, x: Operand, own: Labels) -> Lines:
        room = room_of(in_memory(x, out.dtype))

        def offset(place: dict[Label, Dim]) -> Dim:
            return ravelled(x.stretched(tuple(place.get(label, 0) for label in term)), room.shape)

        def start(at: Index, line: Dim) -> Dim:
            return offset(dict(zip(batch, at, strict=True)) | located(own, line))

        return Lines(room, start, let(offset({summed: 1})), are_adjacent=own == term[-1:])

    def row_writer(at: Index, row: Dim) -> Callable[[Dim, Scalar], None]:
        known = dict(zip(batch, at, strict=True)) | located(rows, row)

        def store(column: Dim, total: Scalar) -> None:
            place = known | located(columns, column)
            out[tuple(place[label] for label in output)] = cast(total, out.dtype)

        return store

    counts = let(product(shape(rows))), let(product(shape(columns))), sizes[summed]
    write_product(Product(shape(batch), *counts, lines(*factors[0], rows), lines(*factors[1], columns), row_writer))


@operator(relay="einsum(data, equation)", relax="einsum(operands, subscripts: equation)")
class Einsum(Operator):
    """As `numpy.einsum` without `optimize`: one loop for each label, unless it is a product of matrices."""

    writes_once = True
    equation: str

    def parsed(self, operands: tuple[Operand, ...]) -> _Equation:
        return _parse(self.equation.replace(" ", ""), [x.rank for x in operands])

    def infer(self, operands: tuple[Operand, ...]) -> TensorSpec:
        inputs, output = self.parsed(operands)
        require_dtype(operands[0], NUMBERS)
        sizes = _sizes(inputs, operands)
        return TensorSpec([sizes[label] for label in output], common_dtype(*operands))

    def reference(self, operands: tuple[Array, ...]) -> Array:
        dtype = operands[0].dtype
        wide = [x.astype("float64") if NAMES[dtype] in FLOATS else x for x in operands]
        return np.array(np.einsum(self.equation.replace(" ", ""), *wide), dtype, order="C")

    def compute(self, out: Stored, operands: tuple[Operand, ...]) -> None:
        inputs, output = self.parsed(operands)
        sizes, wide = _sizes(inputs, operands), working_dtype(out.dtype)
        if _is_matrix_product(inputs, output) and uses_tiles(list(sizes.values()), out.dtype):
            order = slice(None, None, -1 if output[-1] in inputs[0] else 1)  # the columns come last
            return _write_tiled(out, output, list(zip(inputs, operands, strict=True))[order], sizes)
        # The inner loop takes the label that is the last axis of most tensors.
        order = sorted(sizes, key=lambda label: sum(term[-1:] == [label] for term in (*inputs, output)))

        def term_at(at: Index) -> Scalar:
            indices = [tuple(at[order.index(label)] for label in term) for term in inputs]
            return reduce(mul, [cast(x.broadcast(index), wide) for x, index in zip(operands, indices, strict=True)])

        summed = [axis for axis, label in enumerate(order) if label not in output]
        totals = sums(tuple(sizes[label] for label in order), summed, term_at, wide)
        with grid(out.shape) as at:
            place = dict(zip(output, at, strict=True))
            out[at] = cast(totals[tuple(place.get(label, 0) for label in order)], out.dtype)

    def pullback(self, gradient: Term, result: Term, operands: Any) -> tuple[list[Term | Added]]:
        inputs, output = self.parsed(operands)
        factors = list(zip(inputs, operands, strict=True))
        return ([_by_factor(*each, [(output, gradient), *replaced(factors, at)]) for at, each in enumerate(factors)],)


def _contracted(factors: list[tuple[Labels, Term]], output: Labels) -> Term:
    """A label of the output that no factor has gets a size of 1."""
    terms = [*[term for term, _ in factors], output]
    letters = dict(zip(dict.fromkeys(label for term in terms[:-1] for label in term), ascii_letters, strict=False))
    *left, right = ("".join(letters.get(label, "") for label in term) for term in terms)
    total = call("einsum", [x for _, x in factors], equation=f"{','.join(left)}->{right}")
    return total.with_axes(axis for axis, label in enumerate(output) if label not in letters)


def _by_factor(term: Labels, x: Term, others: list[tuple[Labels, Term]]) -> Term | Added:
    sizes = dict(zip(term, x.dims, strict=True))
    found, like = _contracted(others, list(sizes)), zeros(list(sizes.values()), x.dtype)
    if found.shape != like.shape or None in like.shape:  # a size of 1, on either side, may have stretched
        found = (found + like).summed_to(like)
    if len(sizes) == len(term):
        return found
    diagonal = dict(zip(sizes, counters(list(sizes.values()), len(sizes)), strict=True))
    return added_at([diagonal[label] for label in term], found)
