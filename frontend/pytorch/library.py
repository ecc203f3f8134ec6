"""PyTorch itself: its dtypes, its operators, and the errors that reading them raises."""

from __future__ import annotations

import importlib
from functools import cache
from typing import Any

from ...ir.dtypes import advice_on, is_available
from ..writing.scope import ModelError

torch: Any = importlib.import_module("torch")


class RaisedError(ModelError):
    """PyTorch too raises an error here. In a branch, that matters only if the run gets there."""


class UnsupportedError(ModelError):
    def __init__(self, name: str, reason: str = "") -> None:
        super().__init__(f"`{name}` is not supported" + (reason and f": {reason}"))
        self.name = name


def name_of_dtype(dtype: Any) -> str:
    if not is_available(name := str(dtype).removeprefix("torch.")):
        raise ModelError(f"the dtype `{name}` is not supported; {advice_on(name)}")
    return name


def default_float() -> str:
    return name_of_dtype(torch.get_default_dtype())


@cache
def dtype_codes() -> dict[int, Any]:
    """TorchScript writes a dtype as its number."""
    dtypes = {each for each in vars(torch).values() if isinstance(each, torch.dtype)}
    graph = torch._C.Graph()
    return {graph.insertConstant(dtype).toIValue(): dtype for dtype in dtypes}


@cache
def operator_named(name: str) -> Any:
    """As in `aten::add.Tensor`. The namespace may be left out if it is `aten`."""
    namespace, _, rest = name.rpartition("::")
    packet, _, overload = rest.partition(".")
    try:
        return getattr(getattr(getattr(torch.ops, namespace or "aten"), packet), overload or "default")
    except AttributeError:
        raise UnsupportedError(name.partition(".")[0]) from None


def short_name(operator: Any) -> str:
    return operator._schema.name.removeprefix("aten::")


def first_line(fault: BaseException) -> str:
    return str(fault).strip().partition("\n")[0] or type(fault).__name__
