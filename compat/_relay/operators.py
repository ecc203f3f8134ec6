"""A function for each of Relay's operators, in every module where TVM has it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from ...ops.calls.relay_functions import RelayFunction, Results, relay_functions
from .._core.modules import Expr
from .._core.namespaces import offered
from .._core.objects import blamed, here, unwrapped
from .._core.targets import VirtualDevice, checked_device
from .expressions import TupleWrapper, as_node, view

# TVM's files under `relay.op`. A function without a family is offered in all four, whichever of them TVM has it in.
_TOP_LEVEL = "relay relay.op relay.op.tensor relay.op.transform relay.op.reduce relay.op.algorithm"


def _places(family: str) -> str:
    return f"relay.{family} relay.op.{family} relay.op.{family}.{family}" if family else _TOP_LEVEL


def _argument(value: Any) -> Any:
    if isinstance(value, list | tuple | Iterator):
        return [_argument(item) for item in value]
    if not isinstance(value, Expr) and hasattr(value, "indptr"):  # a sparse matrix
        return _argument([value.data, value.indices, value.indptr])
    if isinstance(value, type):  # such as np.float32
        return value.__name__
    return as_node(value) if isinstance(value, Expr) else unwrapped(value)


def _python_function(path: str, function: RelayFunction) -> Callable[..., Any]:
    def call(*args: Any, **named: Any) -> Any:
        with blamed(f"relay.{path}"):
            result = function(_argument(args), {name: _argument(value) for name, value in named.items()}, here())
        return TupleWrapper(view(result.value), result.length) if isinstance(result, Results) else view(result)

    call.__name__ = call.__qualname__ = path.rpartition(".")[2]
    vars(call)["__signature__"] = function.signature
    return call


for _path, _function in relay_functions().items():
    offered(_places(_path.rpartition(".")[0]))(_python_function(_path, _function))


def _on_the_cpu(value: Any, *devices: Any) -> Any:
    """There is one device, so saying where a value lives changes nothing. Any other device is refused."""
    for device in devices:
        if not isinstance(device, VirtualDevice):
            checked_device(device)
    return view(as_node(value))


@offered(_places("annotation"))
def on_device(body: Any, device: Any, constrain_result: bool = False, constrain_body: bool = True) -> Any:
    return _on_the_cpu(body, device)


@offered(_TOP_LEVEL)
def device_copy(data: Any, src_device: Any, dst_device: Any) -> Any:
    return _on_the_cpu(data, src_device, dst_device)
