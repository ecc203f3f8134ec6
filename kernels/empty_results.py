"""End a kernel as soon as its checks are made, if its results have no elements.

Its loops could otherwise run for ages, as over the rows of the shape (2^40, 0).
"""

from __future__ import annotations

from dataclasses import replace

from ..ir import loops
from ..ir.loops import Buffer, Kernel, Statement
from ..ir.scalar import all_of, any_of, as_scalar, equal


def with_early_finish(kernel: Kernel) -> Kernel:
    results = [each for each in kernel.results if isinstance(each, Buffer)]
    tensors = [each for each in (*kernel.params, *results) if isinstance(each, Buffer)]
    if not results or len(results) < len(kernel.results) or all(len(each.shape) < 2 for each in tensors):
        return kernel
    if (is_empty := all_of(any_of(equal(size, 0) for size in each.shape) for each in results)) is False:
        return kernel
    start = len(kernel.body)
    while start and not _must_run(kernel.body[start - 1], kernel):
        start -= 1
    needed, rest = kernel.body[:start], kernel.body[start:]
    if not loops.outer_loops(rest):
        return kernel
    return replace(kernel, body=needed if is_empty is True else (*needed, loops.Finish(as_scalar(is_empty)), *rest))


def _must_run(statement: Statement, kernel: Kernel) -> bool:
    if isinstance(statement, loops.Allocate):
        return statement.buffer in kernel.results
    return any(isinstance(node, loops.Check | loops.Divisor | loops.InBounds) for node in loops.walk(statement))
