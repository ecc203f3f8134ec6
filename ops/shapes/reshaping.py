"""Operators that give the same elements, in the same order, another shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, takewhile
from typing import Any, ClassVar

from ...ir.expr import Expr
from ...ir.loop_builder import Operand, Stored, TensorSpec, allocate, grid, is_one, let, require, seen_as
from ...ir.operator import Operator
from ...ir.scalar import Dim, Index, Scalar, all_of, any_of, equal, maximum, negate, not_equal, product, select
from ..attributes import BoxedInt, Ints
from ..derivatives import Term
from ..literals import plain, repeated
from ..registry import operator
from ..rules import Array, Shape, Sizes, replaced
from ..sizes import checked_product, integers_in, listed, ravel, size_at, split_axes, unravel
from ..usage import Scalars, Usage
from .shape_values import sizes_of

_COPY, _INFER, _COPY_REST, _MERGE, _SPLIT = 0, -1, -2, -3, -4
_MISFIT = "a tensor of shape {} cannot be reshaped to {}"
_UNDECIDED = "the -1 in {} stands beside a size of 0, so it could be any size"


def copy_in_order(out: Stored, x: Operand) -> None:
    """Copy between two shapes of one size, with no division, so that the loops vectorise."""
    lead = _count_equal(zip(x.shape, out.shape, strict=False))
    trail = _count_equal(zip(x.shape[lead:][::-1], out.shape[lead:][::-1], strict=False))

    def middle(entries: Index) -> Index:
        return entries[lead : len(entries) - trail]

    def axes_in_middle(tensor: TensorSpec) -> int:
        return sum(not is_one(size) for size in middle(tensor.shape))

    coarse, fine = sorted((out, x), key=axes_in_middle)
    if axes_in_middle(coarse) > 1:
        flat = allocate([x.size], x.dtype)
        copy_in_order(flat, x)
        return copy_in_order(out, flat)
    with grid(fine.shape) as at:
        position = ravel(middle(at), middle(fine.shape))
        merged = (*at[:lead], *[0 if is_one(size) else position for size in middle(coarse.shape)])
        merged += at[len(at) - trail :]
        out[at if fine is out else merged] = x[merged if fine is out else at]


def _count_equal(pairs: Iterable[tuple[Dim, Dim]]) -> int:
    return len(list(takewhile(lambda pair: equal(*pair) is True, pairs)))


class Reshaping(Operator):
    """A subclass defines `new_shape(x, *others)`, which must keep the number of elements."""

    reads_once = only_moves = keeps_order = True
    new_shape: ClassVar[Callable[..., Shape]]

    def infer(self, x: Operand, *others: Any) -> TensorSpec:
        return TensorSpec(self.new_shape(x, *others), x.dtype)

    def compute(self, out: Stored, x: Operand, *others: Operand) -> None:
        copy_in_order(out, x)

    def formulas(self, out: TensorSpec, x: Operand, *others: Any) -> Callable[[Index], Scalar]:
        if (parts := split_axes(x.shape, out.shape)) is not None:
            return lambda at: x[[ravel([at[i] for i in axes], [out.shape[i] for i in axes]) for axes in parts]]
        if type(x) is Stored:
            return seen_as(x, out.shape).element
        return lambda at: x[unravel(let(ravel(at, out.shape)), x.shape)]

    def pullback(self, gradient: Term, result: Term, x: Term, *others: Any) -> tuple[Term]:
        return (gradient.reshaped(x.sizes),)


def _reshaped_by_numpy(x: Array, codes: Iterable[int], allowzero: bool, direction: int = 1) -> Array:
    """Reads `codes` against the axes of `x`, from the right if `direction` is -1."""
    old, pending = list(x.shape[::direction]), list(codes)[::direction]
    new, passed, stated = [], [], []
    while pending:
        code = pending.pop(0)
        taken = {_COPY_REST: len(old), _MERGE: 2}.get(code, 1)
        met, old = old[:taken], old[taken:]
        if code == _SPLIT:
            first, second = pending.pop(0), pending.pop(0)
            new += [met[0] // second if first < 0 else first, met[0] // first if second < 0 else second]
        elif code == _MERGE:
            new.append(math.prod(met))
        elif code == _COPY_REST or (code == _COPY and not allowzero):
            new += met
        else:
            new, passed, stated = [*new, code], passed + met, [*stated, abs(code)]
    if _INFER in new and 0 in new:  # NumPy infers nothing beside a size of 0
        new[new.index(_INFER)] = math.prod(passed + old) // math.prod(stated)
    return x.reshape(new[::direction])


def _reshaped_statically(use: Usage, x: Expr) -> Expr | None:
    """The result's type has worked out the sizes. Relax would read one of 0 as a code."""
    return use.call("reshape", x, list(use.result.shape)) if all(use.result.shape) else None


@operator(relay="reshape(data, newshape, allowzero=False)")
class Reshape(Reshaping):
    """In `newshape`, 0 copies a size, -1 is inferred, -2 copies the rest, -3 merges two axes and -4 splits one."""

    newshape: Ints
    allowzero: bool = False
    direction: ClassVar[int] = 1

    def new_shape(self, x: Operand) -> Shape:
        new, stated, loose = self._read_codes(x.shape)
        wanted, held = checked_product(size for size in stated if size != _INFER), product(loose)
        require(stated.count(_INFER) <= 1, "only one size of {} may be -1", self.newshape)
        if _INFER in stated:
            require(not_equal(wanted, 0), _UNDECIDED, self.newshape)
            require(equal(held % wanted, 0), _MISFIT, x.shape, self.newshape)
            new[new.index(_INFER)] = let(held // wanted)
        else:
            stays_empty = any_of(equal(size, 0) for size in new) & equal(x.size, 0)
            require(equal(held, wanted) | stays_empty, _MISFIT, x.shape, self.newshape)
        return tuple(new[:: self.direction])

    def _read_codes(self, shape: Shape) -> tuple[list[Dim], list[int], list[Dim]]:
        """The new sizes, those of them that `newshape` states, and the old sizes that no code carries over."""
        old, codes = iter(shape[:: self.direction]), iter(self.newshape[:: self.direction])
        new, stated, loose = [], [], []
        for code in codes:
            if code < _INFER or (code == _COPY and not self.allowzero):
                new += self._carried(code, old, codes)
            else:
                new.append(code)
                stated.append(code)
                loose += islice(old, 1)
        return new, stated, [*loose, *old]

    def _carried(self, code: int, old: Iterator[Dim], codes: Iterator[int]) -> list[Dim]:
        require(code >= _SPLIT, "{} is neither a size nor a code of reshape", code)
        if code == _COPY_REST:
            return list(old)
        count = 2 if code == _MERGE else 1
        met = list(islice(old, count))
        require(len(met) == count, "the operand has too few axes for the {} in {}", code, self.newshape)
        return _split(met[0], list(islice(codes, 2))) if code == _SPLIT else [let(product(met))]

    def reference(self, x: Array) -> Array:
        return _reshaped_by_numpy(x, self.newshape, self.allowzero, self.direction)

    def in_relax(self, use: Usage, x: Expr) -> Expr | None:
        """Only 0 and -1 mean the same there."""
        if use.are_static(x):
            return _reshaped_statically(use, x)
        codes, shape = list(self.newshape), use.result.shape
        if self.direction < 0 or self.allowzero or min(codes, default=0) < _INFER:
            return None
        if _INFER not in codes or all(size for size, code in zip(shape, codes, strict=True) if code == _COPY):
            return use.call("reshape", x, codes)
        # Relay infers a -1 from the axes that it does not copy. Relax uses all, which fails if a copied one is empty.
        inferred = shape[codes.index(_INFER)]
        return use.call("reshape", x, [inferred if code == _INFER else code for code in codes]) if inferred else None


def _split(size: Dim, parts: list[int]) -> list[Dim]:
    valid = len(parts) == 2 and max(parts) > 0 and all(part > 0 or part == _INFER for part in parts)
    require(valid, "-4 needs two positive sizes, of which one may be -1, not {}", parts)
    stated = checked_product(map(abs, parts))
    fits = equal(size % stated, 0) if _INFER in parts else equal(size, stated)
    require(fits, "a size of {} does not split into {}", size, parts)
    return [let(size // stated) if part == _INFER else part for part in parts]


@operator(relay="contrib_reverse_reshape(data, newshape)")
class ReverseReshape(Reshape):
    """`reshape`, with `newshape` and the axes read from the right."""

    direction = -1


@operator(relay="dyn.reshape")
class DynamicReshape(Reshaping):
    """The codes -2 and -4 would change the rank, and are refused."""

    allowzero: bool = False
    ignored_attributes = ("newshape",)

    def new_shape(self, x: Operand, newshape: Operand) -> Shape:
        codes = integers_in(newshape, "the new shape")
        sizes = list(self._sizes(x.shape, codes))
        inferred: Dim = let(sum(select(equal(code, _INFER), 1, 0) for code in codes))
        require(inferred <= 1, "only one size of {} may be -1", codes)
        wanted = checked_product(sizes)
        require(equal(inferred, 0) | not_equal(wanted, 0), _UNDECIDED, codes)
        missing = let(select(equal(inferred, 0), 1, x.size // maximum(wanted, 1)))
        require(equal(wanted * missing, x.size), _MISFIT, x.shape, codes)
        return tuple(let(select(equal(code, _INFER), missing, size)) for code, size in zip(codes, sizes, strict=True))

    def _sizes(self, old: Shape, codes: Shape) -> Iterator[Dim]:
        """The size for each code, with 1 for the one to be inferred."""
        axis: Dim = 0
        for code in codes:
            merges, copies = equal(code, _MERGE), equal(code, _COPY) & (not self.allowzero)
            require((code >= _INFER) | merges, "{} is neither a size nor a code of a dynamic reshape", code)
            following = let(axis + select(merges, 2, 1))
            has_axes = negate(merges | copies) | (following <= len(old))
            require(has_axes, "the operand has too few axes for the {} in {}", code, codes)
            carried = size_at(old, axis) * select(merges, size_at(old, axis + 1), 1)
            yield let(select(merges | copies, carried, select(equal(code, _INFER), 1, code)))
            axis = following

    def reference(self, x: Array, newshape: Array) -> Array:
        return _reshaped_by_numpy(x, listed(newshape), self.allowzero)


def _codes_in_sight(shape: Any) -> dict[str, tuple[int, ...]]:
    sizes = plain(repeated(shape, 1))
    codes = list(enumerate(sizes)) if isinstance(sizes, list) else []
    return {
        "inferred": tuple(axis for axis, code in codes if code == _INFER),
        "copied": tuple(axis for axis, code in codes if code == _COPY),
    }


@operator(relax="reshape(x, shape, *, inferred, copied)")
class ReshapeTo(Reshaping):
    """A written -1 is inferred, and a written 0 copies the size of `x`.

    Where lowering has hidden these codes in a variable, `inferred=` and `copied=` list their positions.
    """

    inferred: Ints = ()  # the positions of these codes: a symbolic size is never one, whatever its value
    copied: Ints = ()

    @classmethod
    def complete_arguments(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {name: axes for name, axes in _codes_in_sight(given["shape"]).items() if name not in given}

    def restore_arguments(self, written: dict[str, Any]) -> dict[str, Any]:
        in_sight = _codes_in_sight(written["shape"])
        hidden = {name: getattr(self, name) for name in in_sight if getattr(self, name) != in_sight[name]}
        return hidden | ({"shape": plain(written["shape"])} if self.inferred else {})

    def new_shape(self, x: Operand, shape: tuple[Operand, ...]) -> Shape:
        given, coded = sizes_of(shape), (*self.inferred, *self.copied)
        require(all(0 <= axis < len(given) for axis in coded), "{} are not all axes of the shape {}", coded, given)
        require(len(self.inferred) <= 1, "only one size of {} may be -1", given)
        sizes = [1 if axis in self.inferred else size for axis, size in enumerate(self._with_copies(given, x.shape))]
        require(all_of(size >= 0 for size in sizes), "the shape {} has a negative size", given)
        wanted = checked_product(sizes)
        if not self.inferred:
            require(equal(wanted, x.size), _MISFIT, x.shape, given)
            return tuple(sizes)
        require(not_equal(wanted, 0), _UNDECIDED, given)
        require(equal(x.size % wanted, 0), _MISFIT, x.shape, given)
        return replaced(sizes, self.inferred[0], let(x.size // wanted))

    def reference(self, x: Array, shape: Sizes) -> Array:
        sizes = self._with_copies([int(size) for size in shape], x.shape)
        return x.reshape([_INFER if axis in self.inferred else size for axis, size in enumerate(sizes)])

    def _with_copies(self, sizes: Sequence[Any], old: Shape) -> list[Any]:
        return [old[axis] if axis in self.copied and axis < len(old) else size for axis, size in enumerate(sizes)]

    def in_relay_by_symbols(self, use: Usage, x: Expr, shape: Expr) -> Expr | None:
        """Symbols show which sizes are carried over. Unlike `dyn.reshape`, codes keep the static ones known."""
        if use.result.is_open or use.result.has_unknown_dim or 0 in use.result.shape:
            return None
        old = use.type_of(x).sizes
        codes = [
            size if isinstance(size, int) else _COPY if old[axis : axis + 1] == (size,) else _INFER
            for axis, size in enumerate(use.result.shape)
        ]
        return use.call("reshape", x, newshape=codes) if codes.count(_INFER) <= 1 else None

    def in_relay(self, use: Usage, x: Expr, shape: Scalars) -> Expr:
        if not use.result.has_unknown_dim and use.numbers(shape) is not None:
            return use.call("reshape", x, newshape=use.result.shape, allowzero=0 in use.result.shape)
        copies = {axis: use.call("relax.vm.size_of", x, axis=axis) for axis in self.copied if axis < use.rank_of(x)}
        sizes = [copies.get(axis, size) for axis, size in enumerate(shape)]
        return use.call("dyn.reshape", x, use.vector(sizes), allowzero=True)


@operator(relax="flatten(x)")
class Flatten(Reshaping):
    def new_shape(self, x: Operand) -> Shape:
        return (let(x.size),)

    def reference(self, x: Array) -> Array:
        return x.ravel()

    def in_relay(self, use: Usage, x: Expr) -> Expr:
        return use.call("reshape", x, newshape=[_INFER])


@operator(relay="reshape_like(data, shape_like, lhs_begin=0, lhs_end=None, rhs_begin=0, rhs_end=None)")
class ReshapeLike(Reshaping):
    """Replaces the axes from `lhs_begin` to `lhs_end` by those of `like` from `rhs_begin` to `rhs_end`."""

    lhs_begin: int = 0
    lhs_end: BoxedInt | None = None
    rhs_begin: int = 0
    rhs_end: BoxedInt | None = None

    def new_shape(self, x: Operand, like: Operand) -> Shape:
        ours, theirs = _span(self.lhs_begin, self.lhs_end, x.rank), _span(self.rhs_begin, self.rhs_end, like.rank)
        before, after = x.shape[: ours.start], x.shape[ours.stop :]
        shape = (*before, *like.shape[theirs], *after)
        fits = equal(product(x.shape[ours]), product(like.shape[theirs])) | equal(product(before + after), 0)
        require(fits, _MISFIT, x.shape, shape)
        return shape

    def reference(self, x: Array, like: Array) -> Array:
        shape = list(x.shape)
        shape[self.lhs_begin : self.lhs_end] = like.shape[self.rhs_begin : self.rhs_end]
        return x.reshape(shape)

    def in_relax(self, use: Usage, x: Expr, like: Expr) -> Expr | None:
        return _reshaped_statically(use, x) if use.are_static(x, like) else None


def _span(begin: int, end: int | None, rank: int) -> slice:
    end = rank if end is None else end
    start, stop = (bound + rank if bound < 0 else bound for bound in (begin, end))
    require(0 <= start <= stop <= rank, "{} to {} is no range of axes for rank {}", begin, end, rank)
    return slice(start, stop)


@operator(relay="nn.batch_flatten(data)", relax="nn.batch_flatten(data)")
class BatchFlatten(Reshaping):
    """Merges all axes but the first."""

    def new_shape(self, x: Operand) -> Shape:
        require(x.rank > 0, "a scalar has no batch axis")
        return x.shape[0], let(product(x.shape[1:]))

    def reference(self, x: Array) -> Array:
        return x.reshape(len(x), math.prod(x.shape[1:]))
