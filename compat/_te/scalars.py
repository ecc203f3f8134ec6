"""The functions on scalars of `te` and `tir`, and reductions."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from ...frontend.tensor_expressions.scalars import SCALAR_FUNCTIONS, as_scalar
from ...frontend.tensor_expressions.tensors import new_axis, reduced
from ...ir.scalar import Local, Scalar
from .._core.namespaces import offer, offered
from .._core.numbers import ScalarOperators, SizeVar, at_users_line, number, operand_of, scalar_call, scalar_view
from .._core.objects import Object, refused
from .._relax.calls import SCRIPT_T

TE = "te te.operation"
_OLD, _NEW = "tir tir.op tir.expr", "tirx tirx.op tirx.expr"
_EVERYWHERE = f"te {_OLD} {_NEW}"


def _function_for(name: str) -> Callable[..., Any]:
    params, kind = SCALAR_FUNCTIONS[name][0], inspect.Parameter.POSITIONAL_OR_KEYWORD
    signature = inspect.Signature(
        [*[inspect.Parameter(param, kind) for param in params], inspect.Parameter("span", kind, default=None)]
    )

    def function(*args: Any, **named: Any) -> Any:
        return scalar_call(name, *signature.bind(*args, **named).args[: len(params)])

    function.__name__ = function.__qualname__ = name
    return function


for _name in SCALAR_FUNCTIONS:
    offer(f"{_OLD} {_NEW} {SCRIPT_T}" + " te" * _name.islower(), **{_name: _function_for(_name)})
offer(f"te {_NEW} script.tirx script.parser.tirx", round=_function_for("nearbyint"))  # since 0.27


def _connective(name: str) -> Callable[..., Any]:
    def connective(*args: Any, span: Any = None) -> Any:
        if not args:
            raise refused("at least one condition is needed")
        return reduce(partial(scalar_call, name), args)

    return connective


offer(_EVERYWHERE, all=_connective("And"), any=_connective("Or"))


@offered(TE, "var", "size_var")
def var(name: str = "tindex", dtype: Any = "int32", span: Any = None) -> SizeVar:
    return SizeVar(name, dtype)


offer(TE, const=number)


@offered("ir ir.expr")
class Range:
    def __init__(self, begin: Any, end: Any = None, span: Any = None) -> None:
        self.min, self._end = (0, begin) if end is None else (begin, end)

    extent = property(lambda self: self._end - self.min)

    @classmethod
    def from_min_extent(cls, min_value: Any, extent: Any, span: Any = None) -> Range:
        return cls(min_value, min_value + extent)


@offered(f"{_OLD} {_NEW}")
class IterVar(ScalarOperators, Object):
    def _scalar(self) -> Scalar:
        return self._node.index

    var = property(lambda self: scalar_view(self._node.index))
    dom = property(lambda self: Range(scalar_view(self._node.start), scalar_view(self._node.stop)))
    dtype = property(lambda self: self._node.index.dtype)

    def __eq__(self, other: object) -> Any:
        return self.var == getattr(other, "var", other)

    def __ne__(self, other: object) -> Any:
        return self.var != getattr(other, "var", other)

    __hash__ = Object.__hash__

    def __repr__(self) -> str:
        return self._node.counter.name


@offered(TE)
def reduce_axis(dom: Any, name: str = "rv", thread_tag: str = "", span: Any = None) -> IterVar:
    bounds = (dom.min, dom._end) if isinstance(dom, Range) else dom
    if not isinstance(bounds, list | tuple) or len(bounds) != 2:
        raise refused("an axis is given by its start and its end, as in `te.reduce_axis((0, n))`")
    with at_users_line():
        return IterVar._of(new_axis(name, operand_of(bounds[0]), operand_of(bounds[1]), is_reduced=True))


def listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


@offered(_EVERYWHERE)
def comm_reducer(fcombine: Any, fidentity: Any, name: str = "reduce") -> Callable[..., Any]:
    def reducer(expr: Any, axis: Any, where: Any = None, init: Any = None, *args: Any) -> Any:
        """Given no axis, it combines its arguments."""
        if not isinstance(axis, IterVar | list | tuple):
            return reduce(fcombine, [each for each in (axis, where, init, *args) if each is not None], expr)
        if not all(isinstance(each, IterVar) for each in listed(axis)):
            raise refused("a reduction runs over axes that `te.reduce_axis` has made")
        with at_users_line():
            terms = [as_scalar(operand_of(each)) for each in listed(expr)]
        totals, nexts = ([Local(term.dtype, side) for term in terms] for side in "xy")
        sides = [list(map(scalar_view, side)) for side in (totals, nexts)]
        combined = fcombine(*(sides if isinstance(expr, list | tuple) else [side[0] for side in sides]))
        starts = fidentity(*[term.dtype for term in terms]) if init is None else init
        with at_users_line():
            starts, combined = ([operand_of(each) for each in listed(values)] for values in (starts, combined))
            axes = [each._node for each in listed(axis)]
            results = tuple(
                map(scalar_view, reduced(axes, operand_of(where), terms, starts, (totals, nexts), combined))
            )
        return results[0] if len(results) == 1 else results

    reducer.__name__ = reducer.__qualname__ = name
    return reducer


offer(
    _EVERYWHERE,
    sum=comm_reducer(partial(scalar_call, "Add"), partial(number, 0), "sum"),
    min=comm_reducer(partial(scalar_call, "Min"), partial(scalar_call, "max_value"), "min"),
    max=comm_reducer(partial(scalar_call, "Max"), partial(scalar_call, "min_value"), "max"),
)
