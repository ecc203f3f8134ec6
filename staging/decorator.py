"""The functions that transform a function. What does the work is loaded when it is used, to keep start-up short."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from .jitted import Jitted

_T = TypeVar("_T")


def jit(function: Callable[..., Any]) -> Jitted:
    """Compile a plain Python function when it is called. It gives what it would give undecorated, or is refused."""
    from .jitted import Jitted

    if not isinstance(function, FunctionType | Jitted):
        raise TypeError(f"jit takes a function that is written in Python, not a {type(function).__name__}")
    return function if isinstance(function, Jitted) else Jitted(function)


def grad(function: Any, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Any:
    """The compiled function that gives the gradient of one which gives a float, in the arguments at `argnums`.

    With `has_aux`, `function` gives `(loss, aux)`, and the new one `(gradient, aux)`. A module gives a module.
    """
    from .derivatives import request_for
    from .gradients import differentiated

    return differentiated(function, request_for(argnums, has_aux, gives_value=False))


def value_and_grad(function: Any, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Any:
    """Like `grad`, but the new function gives the result of `function` and then the gradient."""
    from .derivatives import request_for
    from .gradients import differentiated

    return differentiated(function, request_for(argnums, has_aux, gives_value=True))


def stop_gradient(value: _T) -> _T:
    """A copy of a value, through which no gradient passes."""
    return copy.deepcopy(value)


def torch_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function on PyTorch's tensors, which runs compiled and takes part in PyTorch's backward pass."""
    from .torch_layers import TorchFunction

    return TorchFunction(function)
