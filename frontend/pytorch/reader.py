"""A model as a Relax module with the one function `main`."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from pyrsistent import pvector

from ...base.contexts import setting
from ...base.errors import CompileError, Span
from ...ir.expr import Expr, Function, Var
from ...ir.limits import deep_recursion
from ...ir.module import EMPTY_RELAX, Module
from ...ir.traversal import FreeVariables
from ..containers import with_containers
from ..writing.blocks import bundled, construct, when
from ..writing.lists import outer_form
from ..writing.scope import ModelError, Scope, entered
from ..writing.tensors import Tensor
from .calls import from_its_parts
from .control import Unrolling, unrolling
from .forms import chain_of
from .functional import from_parts
from .library import torch
from .memory import Chain, DictCell, Handle, ListCell, Perhaps, usable, using
from .numbers import Number, as_tensor
from .payloads import Complex, Quantized
from .state import Change, State

Forward = Callable[[State], tuple[Sequence[Var], Any]]  # gives the inputs and the result
_Leaves = list[tuple[tuple[str, ...], Any]]


class Imported(NamedTuple):
    module: Module
    weights: dict[str, np.ndarray]  # for the parameters of `main` that follow the inputs


def import_model(forward: Forward, weights: Mapping[str, Any], span: Span | None, keeps_unread: bool) -> Imported:
    """`weights` become parameters. `span` stands in where a node has no line."""
    plan = Unrolling()
    try:
        main, state = _without_state(forward, weights, span, plan)
    except CompileError:
        if not plan.has_kept_a_loop:
            raise
        main, state = _without_state(forward, weights, span, Unrolling(most_rounds=256, most_copies=4096))
    read = FreeVariables().of(main)
    kept = [state.parameters[name] for name in weights if name in state.parameters]
    kept = [(var, array) for var, array in kept if keeps_unread or var in read]
    main = replace(main, params=pvector([*main.params, *[var for var, _ in kept]]), span=span)
    return Imported(with_containers(EMPTY_RELAX.with_functions({"main": main})), {var.name: x for var, x in kept})


def _without_state(
    forward: Forward, weights: Mapping[str, Any], span: Span | None, plan: Unrolling
) -> tuple[Function, State]:
    main, changed = _main(forward, state := State(weights, {}), span, plan)
    known: dict[str, Change] = {}
    while changed != known:  # a later call may change more than the first
        probing, changed = _main(forward, probed := State(weights, known := changed), span, plan)
        for var in FreeVariables().of(probing):
            if var in probed.probes:
                raise CompileError(probed.probes[var].reason, probed.probes[var].span or span)
    return main, state


def _main(forward: Forward, state: State, span: Span | None, plan: Unrolling) -> tuple[Function, dict[str, Change]]:
    """Inference mode lets an operator be seen whole, before autograd takes it apart."""
    try:
        with (
            setting(from_parts, from_its_parts),
            setting(unrolling, plan),
            deep_recursion(),
            torch.inference_mode(),
            entered(Scope()) as scope,
            using(ChainMap()),
        ):
            scope.span = span
            inputs, returned = forward(state)
            if _is_flat_list(returned):
                return scope.entry(inputs, _listed(returned.get())), state.changed()
            leaves = _leaves(returned)
            names = [".".join(path) for path, _ in leaves] if isinstance(returned, dict | DictCell) else ()
            return scope.entry(inputs, _flattened(leaves), names), state.changed()
    except ModelError as fault:
        raise CompileError(str(fault), fault.span or span) from None


def _is_flat_list(value: Any) -> bool:
    if not isinstance(value, ListCell):
        return False
    if isinstance(items := value.get(), Chain):
        return True
    return all(isinstance(each, Handle) for each in items) and len({_plain(each.read()).dtype for each in items}) == 1


def _listed(items: Any) -> Expr:
    return outer_form(chain_of(items).tensors)


def _leaves(value: Any, path: tuple[str, ...] = ()) -> _Leaves:
    """Tuples, dicts and lists of a fixed length give their items, each with the keys and positions that lead to it."""
    value = usable(value.get() if isinstance(value, ListCell | DictCell) else value)
    if not isinstance(value, tuple | list | dict):
        return [(path, value)]
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return [leaf for key, item in items for leaf in _leaves(item, (*path, str(key)))]


def _flattened(leaves: _Leaves) -> Expr:
    return bundled([_result(value) for _, value in leaves])


def _result(value: Any) -> Expr:
    if isinstance(value, Chain):
        return _listed(value)
    if isinstance(value, Perhaps):
        return when(
            value.is_present, lambda: construct("Some", _flattened(_leaves(value.value))), lambda: construct("None")
        )
    if isinstance(value, Handle):
        return _plain(value.read()).expr()
    if value is not None and not isinstance(value, Number | int | float):
        raise ModelError(f"the model gives a {type(value).__name__}, and only tensors and numbers are supported")
    return construct("None") if value is None else as_tensor(value).expr()


def _plain(payload: Any) -> Tensor:
    if isinstance(payload, Complex):
        raise ModelError("the model gives a complex tensor, which is not supported; return `torch.view_as_real` of it")
    if isinstance(payload, Quantized):
        raise ModelError("the model gives a quantized tensor, which is not supported; dequantize it")
    return payload
