"""`relay.transform.gradient`, and the check of `relay.testing` for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ... import api
from ...base.names import NameSupply
from ...ir.traversal import used_by
from ...passes.gradients.entries import with_gradient
from .._core.modules import GlobalVar, IRModule, as_module, checked
from .._core.namespaces import offered
from .._core.objects import blamed, refused
from .expressions import Function
from .generated import Generated


@offered("relay.transform relay.transform.transform")
def gradient(expr: Any, mod: Any = None, mode: str = "higher_order") -> Any:
    """The two modes are the same here, so the first goes through calls and branches too."""
    if mode not in ("first_order", "higher_order"):
        raise refused(f'the mode must be "first_order" or "higher_order", not {mode!r}')
    module = IRModule() if mod is None else as_module(mod)
    function = module[expr] if isinstance(expr, GlobalVar) else expr
    if not isinstance(function, Function):
        raise refused(f"only a function has a gradient, not a {type(expr).__name__}")
    before = Generated.beside(module._written)
    names = NameSupply(before.functions)
    source, entry = names.fresh("differentiated"), names.fresh("gradient")
    with blamed():
        typed = checked(used_by([source], function._added_to(before, source)))
        whole = replace(typed, functions=before.functions.update(typed.functions))
        after = with_gradient(whole, source, entry, range(len(typed.functions[source].params)))
    Generated.keep(after, before)
    return IRModule._of(after)[entry]


@offered("relay.testing")
def check_grad(
    func: Any,
    inputs: Sequence[np.ndarray] | None = None,
    test_inputs: Sequence[np.ndarray] | None = None,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    scale: float | None = None,
    mean: float = 0,
    mode: str = "higher_order",
    target_devices: Any = None,
    executor_kind: str = "debug",
) -> None:
    """Compare the gradients of `test_inputs`, or of all inputs, with central differences."""
    module = IRModule({"main": func, "backward": gradient(func, mode=mode)})
    functions = api.create_executor(module, "debug" if executor_kind == "debug" else "vm")
    if inputs is None:
        types, spread = module._ir.functions["main"].type.params, 10 * eps if scale is None else scale
        inputs = [np.asarray(np.random.normal(mean, spread, type.sizes), type.dtype) for type in types]  # type: ignore
    for at, found in enumerate(functions["backward"](*inputs)[1]):
        if test_inputs is None or any(each is inputs[at] for each in test_inputs):
            np.testing.assert_allclose(found, _differences(functions["main"], inputs, at, eps), rtol, atol)


def _differences(function: Callable[..., Any], inputs: Sequence[np.ndarray], at: int, step: float) -> np.ndarray:
    slopes = np.zeros(inputs[at].shape)
    for index in np.ndindex(slopes.shape):
        ends = [np.array(inputs[at]) for _ in range(2)]
        ends[0][index] += step
        ends[1][index] -= step
        high, low = (function(*inputs[:at], end, *inputs[at + 1 :]) for end in ends)
        slopes[index] = np.sum(np.subtract(high, low)) / (2 * step)
    return slopes
