"""What `grad`, `value_and_grad` and `stop_gradient` mean within compiled code."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from ..base.classes import dataclass
from ..frontend.python.calls import call, outside, plain
from ..frontend.python.functions.arrays import known
from ..frontend.python.functions.gradients import gradient_of
from ..frontend.python.library.gradients import stopped
from ..frontend.python.numbers import evaluated
from ..frontend.python.table import converts
from ..frontend.python.values import Parts
from ..passes.gradients.requests import Request
from .decorator import grad, jit, stop_gradient, value_and_grad

_one_request = cache(Request)  # the reader tells constants apart by their identity


def request_for(argnums: int | Sequence[int], has_aux: bool, **options: bool) -> Request:
    positions = tuple(map(operator.index, argnums)) if isinstance(argnums, Sequence) else operator.index(argnums)
    return _one_request(positions, bool(has_aux), **options)


@dataclass(frozen=True, eq=False)
class Derivative:
    """What is compiled for the gradient of a Python callable."""

    function: Any
    request: Request

    def __call__(self, *args: Any, **named: Any) -> Any:
        raise TypeError("only compiled code can call this")

    def compiled_callee(self) -> tuple[Any, ...]:
        function = outside((self, "function"), "function", lambda: self.function)
        return gradient_of, function, self.request

    def __repr__(self) -> str:
        return f"the gradient of {getattr(self.function, '__qualname__', self.function)}"


def _transformation(gives_value: bool, function: Any, argnums: Any = 0, has_aux: Any = False) -> Parts:
    options = plain(known(argnums, "`argnums`")), known(has_aux, "`has_aux`")
    return Parts(partial, (gradient_of, (function, evaluated(request_for, *options, gives_value=gives_value)), (), ()))


converts(grad, takes_unions=True)(partial(_transformation, False))
converts(value_and_grad, takes_unions=True)(partial(_transformation, True))
converts(stop_gradient, takes_unions=True)(lambda value: call(stopped, value))
converts(jit, takes_unions=True)(lambda function: function)
