"""The order of the passes, and running them."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import fields

from ..base import progress
from ..base.errors import CompileError, Error, InternalError
from ..ir.limits import deep_recursion
from ..ir.module import Module
from .checking.checks import check_matches, infer_types, normalize, well_formed
from .idioms.find_idioms import find_idioms
from .lowering.compile_matches import compile_matches
from .lowering.convert_closures import convert_closures
from .lowering.guard_shapes import guard_shapes, may_have_false_sizes
from .lowering.lower_relax import lower_relax
from .lowering.ownership import ownership
from .lowering.specialise import specialise
from .machinery.dedup import dedup
from .machinery.forms import CHECKED, Form, Pass, compiler_pass, contract_of
from .machinery.rewriting import applies
from .optimising.drop_dead_code import drop_dead_code
from .optimising.fold_constants import fold_constants, propagate_constants
from .optimising.fuse import fuse
from .optimising.inline_calls import inline_calls
from .optimising.inline_primitives import inline_primitives
from .optimising.share_subexpressions import share_subexpressions
from .optimising.unread_rows import drop_unread_rows
from .verification import require_forms
from .weights.absorb_transposes import absorb_transposes
from .weights.bind_weights import bind_weights
from .weights.fold_batch_norms import fold_batch_norms
from .weights.layout_passes import delay_widening, pack_narrow_weights, pack_weights, put_channels_last


@compiler_pass(needs=CHECKED)
def merge_composite_functions(module: Module) -> Module:
    from .merge_composites import merge_composite_functions  # on first use, to keep start-up short

    return merge_composite_functions(module)


@compiler_pass(needs=CHECKED)
def decompose(module: Module) -> Module:
    if not applies(module, lambda apply: apply.operator.is_composed):
        return module
    from .conversions.decomposing import decomposed  # on first use, to keep start-up short

    return decomposed(module)


CHECKING: tuple[Pass, ...] = (normalize, dedup, well_formed, infer_types, check_matches)  # what `load` runs
REFERENCE: tuple[Pass, ...] = (guard_shapes, lower_relax)  # all that `debug` adds
COMPILING: tuple[Pass, ...] = (
    specialise,
    guard_shapes,
    find_idioms,
    lower_relax,
    inline_primitives,
    compile_matches,
    inline_calls,
    bind_weights,
    fold_constants,
    decompose,
    absorb_transposes,
    drop_unread_rows,
    delay_widening,
    fold_batch_norms,
    put_channels_last,
    pack_narrow_weights,
    pack_weights,
    share_subexpressions,
    drop_dead_code,
    fuse,
    convert_closures,
    ownership,
)
# Folding runs the NumPy references, so a comparison with them must also do without it.
COMPILING_UNFOLDED = tuple(propagate_constants if step is fold_constants else step for step in COMPILING)
ON_REQUEST: tuple[Pass, ...] = (merge_composite_functions,)  # no executor runs these
PASSES = {step.__name__: step for step in CHECKING + COMPILING + ON_REQUEST}
PASSES["MergeCompositeFunctions"] = merge_composite_functions  # as TVM spells it


def verification_is_on() -> bool:
    return os.environ.get("BATONVM_VERIFY", "") not in ("", "0")


def run_passes(module: Module, passes: Iterable[Pass], verify: bool = False) -> Module:
    """With `verify`, the module must have the forms that each pass needs, and keep all that it has been given."""
    run = _Verifier().run if verify else lambda step, module: step(module)
    with deep_recursion():
        for step in passes:
            progress.now(getattr(step, "__name__", "checking"))
            module = run(step, module)
    return module


class _Verifier:
    def __init__(self) -> None:
        self._held: set[Form] = set()
        self._ignores_sizes = False
        self._with_true_sizes = Module()  # the latest that has no `?`

    def run(self, step: Pass, before: Module) -> Module:
        contract = contract_of(step)
        # By way of a `?`, one size can stand for another. A pass may drop that step, and so bring the two together.
        if not (self._ignores_sizes or step in CHECKING or _is_unchanged(self._with_true_sizes, before)):
            self._ignores_sizes, self._with_true_sizes = may_have_false_sizes(before), before
        self._require(before, set(contract.needs) - self._held, f"the pass {step.__name__} cannot take the module")
        after, known = _named_if_it_raises(step, before), self._held.union(contract.needs)
        self._held = contract.after(self._held)
        unproved = self._held - known if _is_unchanged(before, after) else self._held
        self._require(after, unproved, f"the pass {step.__name__} broke the module")
        return after

    def _require(self, module: Module, forms: set[Form], blame: str) -> None:
        try:
            require_forms(module, forms, self._ignores_sizes)
        except CompileError as error:
            raise InternalError(f"{blame}: {error}") from error


def _is_unchanged(before: Module, after: Module) -> bool:
    """Nodes compare by identity, so this is cheap."""
    return all(getattr(before, each.name) == getattr(after, each.name) for each in fields(Module))


def _named_if_it_raises(step: Pass, module: Module) -> Module:
    try:
        return step(module)
    except (Error, InternalError, MemoryError, RecursionError):
        raise
    except Exception as error:
        raise InternalError(f"the pass {step.__name__} raised {error!r}") from error


def passes_up_to(name: str) -> tuple[Pass, ...]:
    """What remains to run on a loaded module to see it after the pass of this name."""
    step = PASSES[name]
    return COMPILING[: COMPILING.index(step) + 1] if step in COMPILING else (step,)
