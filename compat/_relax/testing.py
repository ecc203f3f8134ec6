"""`relax.testing.vm`, and the functions `test.vm.*` that importing it registers in TVM."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.namespaces import offered
from .._core.values import REPLACEABLE, NDArray, array, as_argument, register_func
from .running import VirtualMachine


@offered("relax.testing.vm")
def check_saved_func(vm: VirtualMachine, func_name: str, *inputs: Any) -> Any:
    """The result of the function, which must be the same when it is called through `save_function`."""
    result = vm[func_name](*inputs)
    vm.save_function(func_name, saved := f"{func_name}_saved", *inputs)
    np.testing.assert_equal(as_argument(vm[saved]()), as_argument(result))
    return result


def _on_arrays(function: Callable[..., Any]) -> Callable[..., NDArray]:
    return lambda *tensors: array(function(*[tensor.numpy() for tensor in tensors]))


def _filling(function: Callable[[np.ndarray], np.ndarray]) -> Callable[[NDArray, NDArray], None]:
    def fill(source: NDArray, out: NDArray) -> None:
        out.copyfrom(function(source.numpy()))

    return fill


_FUNCTIONS = {
    "move": lambda value: value,
    "add": _on_arrays(np.add),
    "mul": _on_arrays(np.multiply),
    "equal_zero": _on_arrays(lambda x: not x.any()),
    "subtract_one": _on_arrays(lambda x: x - 1),
    "identity": _filling(lambda x: x),
    "tile": _filling(lambda x: np.tile(x, (1, 2))),
    "add_scalar": lambda a, b: a + b,
    "get_device_id": lambda device: device.index,
    "check_if_defined": lambda value: value is not None,
}
for _name, _function in _FUNCTIONS.items():
    register_func(f"test.vm.{_name}", _function, override=True)
    REPLACEABLE.add(f"test.vm.{_name}")
