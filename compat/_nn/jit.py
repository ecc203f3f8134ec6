"""A compiled model that is called with PyTorch's tensors, and keeps the state of its effects."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...base.errors import ExecutionError, counted, nearest
from ...ir.dtypes import NAMES, as_bits
from .._core.importing import require_torch
from .._core.namespaces import offered
from .._core.objects import here, unwrapped
from .._core.values import NDArray, ShapeTuple
from . import spec
from .exporting import INITIALIZE
from .tensors import NN, detached, wrong_value


def _misfit(message: str) -> ExecutionError:
    return ExecutionError(message, here()).of_kind(TypeError)


def to_torch(value: Any) -> Any:
    """A result, in the same memory. Tuples and shapes become lists."""
    if isinstance(value, list | tuple):
        return list(map(to_torch, value))
    if not isinstance(value, NDArray):
        return value
    torch, array = importlib.import_module("torch"), np.require(unwrapped(value), requirements="W")
    return torch.from_numpy(array.view(as_bits(dtype := NAMES[array.dtype]))).view(getattr(torch, dtype))


def _argument(name: str, given: Any, value: Any) -> Any:
    if isinstance(given, spec.Int):
        if not isinstance(value, int | np.integer):
            raise ExecutionError(f"`{name}` must be an integer, not a {type(value).__name__}", here()).of_kind(
                TypeError
            )
        return ShapeTuple([int(value)])
    if isinstance(given, spec.Tuple):
        if not isinstance(value, list | tuple) or len(value) != len(given.elements):
            raise ExecutionError(f"`{name}` must be a tuple or a list of {len(given.elements)}", here()).of_kind(
                TypeError
            )
        return tuple(_argument(f"{name}[{at}]", part, value[at]) for at, part in enumerate(given.elements))
    return detached(value)


def _passed(values: Sequence[Any], mode: str) -> Sequence[Any]:
    return values if mode == "plain" else [tuple(values)] if mode == "packed" else []


@offered(f"{NN}.torch")
class TorchModule:
    def __init__(self, spec: spec.ModuleSpec, vm: Any, params: Sequence[Any] | None) -> None:
        """`params` is None if they are compiled in."""
        require_torch()
        self.spec, self.vm, self.params, self._takes_params = spec, vm, list(params or ()), params is not None
        self.effects = vm[INITIALIZE]() if INITIALIZE in vm._executable._module.functions else None

    def __getitem__(self, method_name: str) -> Callable[..., Any]:
        if (method := self.spec.methods.get(method_name)) is None:
            advice = nearest(method_name, self.spec.method_names)
            raise wrong_value(f"the spec has no method `{method_name}`", advice)
        return partial(self._call, method, self.vm[method_name])

    def _call(self, method: spec.MethodSpec, function: Callable[..., Any], *args: Any) -> Any:
        if len(args) != len(method.arg_specs):
            raise ExecutionError(
                f"{method} takes {counted(len(method.arg_specs), 'argument')}, not {len(args)}", here()
            ).of_kind(TypeError)
        result = function(
            *map(_argument, method.arg_names, method.arg_specs, args),
            *_passed(self.effects or (), method.effect_mode),
            *_passed(self.params, method.param_mode if self._takes_params else "none"),
        )
        if self.effects and method.effect_mode != "none":
            result, self.effects = result
        return to_torch(result)
