"""From which range to draw each parameter, so that the program computes numbers: no NaN, overflow or fault.

What an operator needs of an operand is followed back to the parameters. A tuple or a data value counts as one whole.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...ir import expr
from ...ir.expr import Apply, Expr, Var
from ...ir.graphs import bound_variables
from ...ir.module import Module
from ...ir.traversal import walk
from ...ops.images.convolution import Convolution
from ...ops.layers.normalization import BatchNorm
from ...ops.products.matrices import MatrixProduct


class Range(NamedTuple):
    low: float
    high: float
    is_of_indices: bool = False  # only such a range holds for integers too


_POSITIVE, _ABOVE_ONE = Range(0.5, 1.5), Range(1, 2)
_DOMAINS = dict.fromkeys(("log", "log2", "log10", "sqrt", "rsqrt", "power"), _POSITIVE) | {"acosh": _ABOVE_ONE}
_GAIN = 4  # a layer keeps the variance with 3, or with 6 before a ReLU; more saturates a residual network
_INDEXING = re.compile(r"(relay\.)?(take|gather_\w+|scatter(_\w+)?|index_(tensor|put)|nn\.nll_loss)")
_LEAST_SIZE, _MOST_INTEGER = 2, 8  # of what is random
_KEEP_VALUES = ("cast", "copy", "concatenate", "stack")
_KEEP_POSITIVE = ("add", "multiply", "divide", "maximum", "minimum", "sum", "mean", "prod", "max", "min", "cumsum")


def input_ranges(module: Module) -> dict[Expr, Range]:
    """For the variables that need another range than the usual. Staying in a domain prevails over a weight's scale."""
    flows, ranges = _Flows(module), {}
    needs = [need for apply in flows.applied for need in _needs(apply, module)]
    for operand, wanted in sorted(needs, key=lambda need: (-need[1].low, need[1].high)):
        waiting = [operand]
        while waiting:
            if (value := waiting.pop()) not in ranges:
                ranges[value] = wanted
                waiting += flows.sources(value, keeping_sign=wanted.low > 0)
    return ranges


def _needs(apply: Apply, module: Module) -> Iterator[tuple[Expr, Range]]:
    operator, args = apply.operator, apply.args
    if operator.name in _DOMAINS and not (operator.name == "power" and _is_whole(args[1])):
        yield args[0], _DOMAINS[operator.name]
    elif isinstance(operator, BatchNorm):  # small scales would let the signal of a deep network die away
        yield from ((args[at], _POSITIVE) for at in (1, 4))
    elif _INDEXING.fullmatch(operator.relax_name) and getattr(operator, "mode", "") not in ("clip", "wrap"):
        if 0 < (count := _places(getattr(operator, "axis", None), _shape_of(args[0], module))) <= _MOST_INTEGER:
            yield args[1], Range(0, count, is_of_indices=True)
    elif isinstance(operator, Convolution | MatrixProduct):
        terms = _terms_of_a_sum(operator, *[_shape_of(arg, module) for arg in args[:2]])
        if (bound := math.sqrt(_GAIN / max(terms, 1))) < 1:
            yield args[1], Range(-bound, bound)


def _shape_of(operand: Expr, module: Module) -> Sequence[object]:
    return getattr(module.type_of(operand), "shape", None) or ()


def _places(axis: int | None, shape: Sequence[object]) -> int:
    """How many indices are valid along `axis`, or without one along every axis."""
    sizes = shape if axis is None or not shape else [shape[axis]]
    return min([size if isinstance(size, int) else _LEAST_SIZE for size in sizes], default=_LEAST_SIZE)


def _is_whole(exponent: Expr) -> bool:
    return isinstance(exponent, expr.Constant) and bool(np.all(exponent.value == np.round(exponent.value)))


def _terms_of_a_sum(operator: object, data: Sequence[object], weight: Sequence[object]) -> int:
    sizes = operator.weight_order.standard(weight)[1:] if isinstance(operator, Convolution) and weight else data[-1:]
    return math.prod(size for size in sizes if isinstance(size, int))


class _Flows:
    """Where the numbers in each value may come from. Only calls of functions that are in sight are followed."""

    def __init__(self, module: Module) -> None:
        nodes = list(walk(module))
        values = {node.var: node.value for node in nodes if isinstance(node, expr.Binding)}
        self.applied = [node for node in nodes if isinstance(node, Apply)]
        self._given = defaultdict[Expr, list[Expr]](list, {var: [value] for var, value in values.items()})
        for node in nodes:
            match node:
                case expr.Call(expr.Global(name)):
                    self._note_call(node, module.functions[name])
                case expr.Call(Var() as callee):
                    self._note_call(node, values.get(callee))
                case expr.Match(matched, clauses):
                    self._given[node] += [clause.body for clause in clauses]
                    for var in [var for each in clauses for var in bound_variables(each.pattern)]:
                        self._given[var].append(matched)

    def _note_call(self, call: expr.Call, callee: Expr | None) -> None:
        if isinstance(callee, expr.Function):
            self._given[call].append(callee.body)
            for param, arg in zip(callee.params, call.args, strict=True):
                self._given[param].append(arg)

    def sources(self, value: Expr, keeping_sign: bool) -> Sequence[Expr]:
        match value:
            case Apply(operator, args) if operator.only_moves or operator.is_identity or operator.name in _KEEP_VALUES:
                return args[:1]
            case Apply(operator, args) if operator.name == "where":
                return args[1:]
            case Apply(operator, args) if keeping_sign and operator.name in _KEEP_POSITIVE:
                return () if operator.name == "multiply" and args[0] is args[1] else args
            case expr.Block(_, result):
                return [result]
            case expr.If(_, then, otherwise):
                return [then, otherwise]
            case expr.Tuple(parts) | expr.Construct(_, parts):
                return parts
            case expr.Projection(whole) | expr.MatchCast(whole):
                return [whole]
        return self._given.get(value, ())
