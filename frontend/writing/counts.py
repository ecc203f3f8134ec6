"""Inputs that give one size, such as the `k` of TopK, or a set of axes."""

from __future__ import annotations

from ...ir.dtypes import INDEX
from ...ir.symbolic import Size
from .flow import checked
from .questions import decided
from .scope import ModelError, current_scope
from .sizes import is_less
from .slices import from_either_end
from .tensors import R, Tensor, constant, of_sizes, require


def count_in(x: Tensor, role: str, least: int = 0) -> Size:
    """The only element of `x`, rounded towards zero."""
    return at_least(least, x.scalar().astype(INDEX).sizes(role)[0], role)


def axes_in(axes: Tensor, x: Tensor, adds_them: bool = False) -> list[int]:
    """Axes of `x`, or of `x` with these added. If only the run gives them, each set is a case, in rising order."""
    if axes.array is not None:
        return axes.integers("axes")
    if not (count := len(given := axes.sizes("axes"))):
        return []
    if count > (rank := x.rank + count * adds_them):
        raise ModelError(f"a tensor of rank {rank} has no {count} axes")
    rising, found = R("sort", from_either_end(of_sizes(given), rank)), [-1]
    for at in range(count):
        axis, options = R("take", rising, constant(at, INDEX), 0), range(found[-1] + 1, rank - count + at + 1)
        fits = (axis >= options[0]) & (axis <= options[-1])
        require(fits, axis, f"axis {{}} is named twice, or is out of range for rank {rank}")
        found.append(decided(axis, options))
    return found[1:]


def at_least(least: int, count: Size, role: str) -> Size:
    """If only the run can tell, the result is a new symbol, which is known not to be negative."""
    message = f"`{role}` must be at least {least}, but is {{}}"
    if is_less(count, least):
        raise ModelError(message.format(count))
    if is_less(count, least) is False:
        return count
    symbols = checked(of_sizes(count), of_sizes(count) >= least, message).sizes(role)
    current_scope().bounds.note_dimensions(symbols)
    return symbols[0]
