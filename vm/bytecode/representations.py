"""The representation of each variable. A float that may wait for a batch is an object, where any other is a number."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ...ir.dtypes import INDEX
from ...ir.expr import Function, Var
from ...ir.module import Module
from ...ir.traversal import binders_in
from ...ir.types import TensorType, TupleType, Type, held_types
from ...kernels.lowering import Recipe, Step, Waiting
from ...kernels.wide import is_wide
from ...ops.registry import RELAY_OPERATORS
from ...passes.machinery.flows import Flows, Leaf
from ...passes.optimising.batching import BATCHED_DTYPES, CallGraph
from .layouts import OBJECT, Rep, kernel_rep, pack_of, rep_of
from .recipes import KernelCall

_PACKED_LENGTHS = range(2, 33)


def _may_wait(type: Type) -> bool:
    """Any other scalar is needed at once, as it is a size, an index or a condition."""
    return not isinstance(type, TensorType) or bool(type.shape) or type.dtype in BATCHED_DTYPES


def _type_of(owner: Var | Function) -> Any:
    return owner.result_type if isinstance(owner, Function) else owner.type


def kernel_reps(recipe: Recipe) -> tuple[list[Rep], list[Rep]]:
    """Of the registers that a call of it reads, and of those that it defines."""
    waiting = recipe.waiting or Waiting(())
    taken = [OBJECT if at in waiting.pending else kernel_rep(type) for at, type in enumerate(recipe.inputs)]
    return taken, [OBJECT if waiting.boxes_results else kernel_rep(type) for type in recipe.results]


class Representations:
    """Of variables, and of the results of functions."""

    def __init__(self, module: Module) -> None:
        self._module, self._pending, self._lazy = module, set[Leaf](), set[Leaf]()
        products = {name for name, function in module.functions.items() if "Batched" in function.attrs}
        self.has_batches = bool(products)
        if products:
            flows = Flows(module, _may_wait, joins_kernels=True)
            self._pending = flows.after([leaf for name in products for leaf in flows.leaves(module.functions[name])])
            eager = self._within_plain_loops(products)
            self._lazy = {leaf for leaf in self._pending if leaf[0] not in eager}
        types = [self._type_at(*leaf) for leaf in self._lazy if isinstance(leaf[0], Var | Function)]
        self.waiting_scalars = frozenset(x.dtype for x in types if isinstance(x, TensorType) and not x.shape)

    def _within_plain_loops(self, products: set[str]) -> set[Var | Function]:
        """A loop that reaches no such product keeps its floats in registers, at the price of waiting for them."""
        calls, reaching, found = CallGraph(self._module), set(products), set[Var | Function]()
        for group in calls.groups:
            if any(callee in reaching for name in group for callee in calls.callees[name]):
                reaching.update(group)
            elif calls.is_cycle(group):
                functions = [calls.functions[name] for name in group if name]
                found.update(functions, *map(binders_in, functions))
        return found

    @staticmethod
    def _type_at(owner: Var | Function, path: tuple[int, ...]) -> Type:
        type = _type_of(owner)
        for at in path:
            type = type.fields[at]
        return type

    def of(self, owner: Var | Function) -> Rep:
        return self._at((owner, ()), _type_of(owner))

    def _at(self, leaf: Leaf, type: Type) -> Rep:
        return OBJECT if leaf in self._lazy and isinstance(type, TensorType) else rep_of(type, self._module)

    def of_fields(self, owner: Var | Function) -> list[Rep]:
        return [self._at((owner, (at,)), type) for at, type in enumerate(held_types(_type_of(owner)) or ())]

    def packed(self, owner: Var | Function) -> Rep:
        """For one that is only taken apart."""
        type = _type_of(owner)
        is_packed = isinstance(type, TupleType) and len(type.fields) in _PACKED_LENGTHS and not type.variables
        return pack_of(self.of_fields(owner)) if is_packed and not self._module.is_relax else self.of(owner)

    def with_waiting(self, call: KernelCall, result: Var, number_of: Callable[[Recipe], int] | None) -> Recipe:
        """`number_of` adds a kernel, and is given for a product that joins a batch."""
        recipe = call.recipe
        if not self.has_batches or is_wide(recipe):
            return recipe
        paths = [(at,) for at in range(len(recipe.results))] if held_types(result.type) is not None else [()]
        scalars = [(result, path) for path, type in zip(paths, recipe.results, strict=True) if not type.shape]
        can_wait = self._lazy.issuperset(scalars)
        pending = [
            at
            for at, (type, (atom, index)) in enumerate(zip(recipe.inputs, call.inputs, strict=True))
            if (atom, () if index is None else (index,)) in (self._pending if type.shape else self._lazy)
            and (type.shape or can_wait)
        ]
        if number_of:
            return replace(recipe, waiting=_for_batch(recipe, number_of))
        return replace(recipe, waiting=Waiting(tuple(pending), can_wait and bool(scalars))) if pending else recipe


def _for_batch(recipe: Recipe, number_of: Callable[[Recipe], int]) -> Waiting:
    """All products of one dtype and layout share their kernels, unless the weight is packed already."""
    (step,), others, dtype = recipe.steps, list(recipe.inputs), recipe.results[0].dtype
    rows, by_columns, units = step.operator.batching(*[len(type.shape) for type in others])  # type: ignore[misc]
    del others[rows]
    weight, *bias = [type if units else TensorType((None,) * len(type.shape), type.dtype) for type in others]
    strips = weight if units else TensorType((None,) * 3, dtype)
    inputs = TensorType((None,), dtype), TensorType((None, 2), INDEX), weight, strips, *bias
    product = Step(RELAY_OPERATORS["vm.batch_product"](by_columns=by_columns, units=units), tuple(range(len(inputs))))
    packing = Recipe((weight,), (Step(RELAY_OPERATORS["vm.strips"](by_columns=by_columns), (0,)),), (strips,))
    kernels = Recipe(inputs, (product,), (), overwrites=True), *[packing] * (not units)
    return Waiting((), batch=tuple(map(number_of, kernels)), rows=rows)
