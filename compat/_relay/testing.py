"""The helpers of `relay.testing`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.modules import IRModule
from .._core.namespaces import offer, offered
from .._core.passes import Pass, core_pass
from .._core.testing import enabled_targets
from .._core.values import array
from .prelude import Prelude
from .running import ConstructorValue
from .transform import on_expression


@offered("relay.testing")
def run_opt_pass(expr: Any, opt_pass: Pass, import_prelude: bool = False) -> Any:
    return on_expression(expr, opt_pass, Prelude(IRModule()).mod if import_prelude else None)


@offered("relay.testing")
def run_infer_type(expr: Any) -> Any:
    return run_opt_pass(expr, core_pass("InferType"))


offer("relay.testing", enabled_targets=enabled_targets)
offer("relay.testing", rand=lambda dtype, *shape: array(np.random.rand(*shape).astype(dtype)))


@offered("relay.testing relay.testing.nat")
def count(prelude: Any, n: Any) -> int:
    """The number that a value of `nat` stands for."""
    total = 0
    while fields := list(getattr(n, "fields", n)):
        total, n = total + 1, fields[0]
    return total


def _nat(prelude: Any, n: int, apply: Callable[[Any, list[Any]], Any]) -> Any:
    _, zero, successor = prelude.mod.get_type("nat")
    number = apply(zero, [])
    for _ in range(n):
        number = apply(successor, [number])
    return number


@offered("relay.testing relay.testing.nat")
def make_nat_value(prelude: Any, n: int) -> Any:
    return _nat(prelude, n, lambda constructor, fields: ConstructorValue(constructor.tag, fields, constructor))


@offered("relay.testing relay.testing.nat")
def make_nat_expr(prelude: Any, n: int) -> Any:
    return _nat(prelude, n, lambda constructor, fields: constructor(*fields))
