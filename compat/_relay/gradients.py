"""`relay.transform.gradient`, and the check of `relay.testing` for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ... import api
from ...base.names import NameSupply
from ...ir import expr as nodes
from ...ir.traversal import used_by
from ...ir.types import TensorType, TupleType, Type
from ...ops.derivatives import call
from ...passes.gradients.code import Code, term
from ...passes.gradients.dual_types import is_real
from ...passes.gradients.entries import with_gradient
from .._core.modules import GlobalVar, IRModule, as_module, checked
from .._core.namespaces import offered
from .._core.objects import blamed, refused
from .._core.testing import central_differences
from .expressions import Function
from .generated import Generated


@offered("relay.transform relay.transform.transform")
def gradient(expr: Any, mod: Any = None, mode: str = "higher_order") -> Any:
    """As in TVM, "higher_order" differentiates only the first field of a tuple. Nothing else tells the modes apart."""
    if mode not in ("first_order", "higher_order"):
        raise refused(f'the mode must be "first_order" or "higher_order", not {mode!r}')
    module = IRModule() if mod is None else as_module(mod)
    function = module[expr] if isinstance(expr, GlobalVar) else expr
    if not isinstance(function, Function):
        raise refused(f"only a function has a gradient, not a {type(expr).__name__}")
    before = Generated.beside(module._written)
    source = NameSupply(before.functions).fresh("source")
    with blamed():
        typed = checked(used_by([source], function._added_to(before, source)))
        whole = replace(typed, functions=before.functions.update(typed.functions))
        own, entry = typed.functions[source], NameSupply(whole.functions).fresh("entry")
        path = _first_field(own.result_type) if mode == "higher_order" else ()
        after = with_gradient(whole, source, entry, range(len(own.params)), [path])
        after = after.with_functions({entry: _with_zeros_for_integers(after.functions[entry])})
    return IRModule._of(Generated.keep(after, before, entry))[entry]


def _first_field(type: Type) -> tuple[int, ...]:
    return (0, *_first_field(type.fields[0])) if isinstance(type, TupleType) and type.fields else ()


def _with_zeros_for_integers(entry: nodes.Function) -> nodes.Function:
    """`with_gradient` repeats them."""
    out = Code(entry.span)

    def zeroed(x: Any) -> nodes.Expr:
        if isinstance(x.type, TupleType):
            return out.tuple(list(map(zeroed, out.fields(x))))
        return call("zeros_like", term(x)).atom if isinstance(x.type, TensorType) and not is_real(x.type) else x

    with out.writing():
        result, gradients = out.fields(entry.body.result)
        return replace(entry, body=out.block(out.tuple([result, zeroed(gradients)])).preceded_by(entry.body.bindings))


@offered("relay.testing")
def _np_randn_from_type(t: Any, scale: float = 1, mean: float = 0) -> np.ndarray:
    return np.asarray(np.random.normal(mean, scale, [int(size) for size in t.shape])).astype(t.dtype)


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
        types: Any = module._ir.functions["main"].type.params
        inputs = [_np_randn_from_type(type, 10 * eps if scale is None else scale, mean) for type in types]
    for at, found in enumerate(functions["backward"](*inputs)[1]):
        if test_inputs is None or any(each is inputs[at] for each in test_inputs):
            np.testing.assert_allclose(found, central_differences(functions["main"], inputs, at, eps), rtol, atol)
