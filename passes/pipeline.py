"""The order of the passes, and running them."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterable
from dataclasses import fields

from ..ir import progress
from ..ir.errors import CompileError, Error, InternalError
from ..ir.limits import deep_recursion
from ..ir.module import Module
from .check_matches import check_matches
from .compile_matches import compile_matches
from .convert_closures import convert_closures
from .dedup import dedup
from .drop_dead_code import drop_dead_code
from .fold_constants import fold_constants, propagate_copies
from .fuse import fuse
from .guard_shapes import guard_shapes, has_unknown_dim
from .infer_types import infer_types
from .inline_calls import inline_calls
from .inline_primitives import inline_primitives
from .lower_relax import lower_relax
from .normalize import normalize
from .ownership import ownership
from .rewriting import applies
from .share_subexpressions import share_subexpressions
from .specialise import specialise
from .well_formed import well_formed

Pass = Callable[[Module], Module]


def merge_composite_functions(module: Module) -> Module:
    from .merge_composites import merge_composite_functions  # on first use, to keep start-up short

    return merge_composite_functions(module)


def _for_families(name: str, *families: str) -> Pass:
    """The pass of this name, which is loaded and run only for a module with operators of these files in `ops/`."""

    def step(module: Module) -> Module:
        if not applies(module, lambda apply: type(apply.operator).__module__.rpartition(".")[2] in families):
            return module
        return getattr(importlib.import_module(f".{name}", __package__), name)(module)

    step.__name__ = name
    return step


CHECKING: tuple[Pass, ...] = (normalize, dedup, well_formed, infer_types, check_matches)  # what `load` runs
REFERENCE: tuple[Pass, ...] = (guard_shapes, lower_relax)  # all that `debug` adds
COMPILING: tuple[Pass, ...] = (
    specialise,
    *REFERENCE,
    inline_primitives,
    compile_matches,
    inline_calls,
    _for_families("bind_weights", "products", "convolution"),
    fold_constants,
    _for_families("absorb_transposes", "products"),
    _for_families("fold_batch_norms", "normalization"),
    _for_families("put_channels_last", "convolution"),
    _for_families("pack_weights", "products", "convolution"),
    share_subexpressions,
    drop_dead_code,
    fuse,
    convert_closures,
    ownership,
)
# Folding runs the NumPy references, so a comparison with them must also do without it.
COMPILING_UNFOLDED = tuple(propagate_copies if step is fold_constants else step for step in COMPILING)
_BEFORE_THE_FIRST_CHECK = (normalize, dedup)  # a fault that `well_formed` finds after these is the user's
ON_REQUEST: tuple[Pass, ...] = (merge_composite_functions,)  # no executor runs these
PASSES = {step.__name__: step for step in CHECKING + COMPILING + ON_REQUEST}
PASSES["MergeCompositeFunctions"] = merge_composite_functions  # as TVM spells it


def verification_is_on() -> bool:
    return os.environ.get("BATONVM_VERIFY", "") not in ("", "0")


def run_passes(module: Module, passes: Iterable[Pass], verify: bool = False) -> Module:
    """With `verify`, each pass must leave the module well formed and well typed."""
    ignores_sizes = False
    with deep_recursion():
        for step in passes:
            # By way of a `?`, one size can stand for another. A pass may drop that step, and so bring the two together.
            ignores_sizes = ignores_sizes or (
                verify and step not in CHECKING and not module.is_relax and has_unknown_dim(module)
            )
            progress.now(getattr(step, "__name__", "checking"))
            before, module = module, _named_if_it_raises(step, module) if verify else step(module)
            if verify and step not in _BEFORE_THE_FIRST_CHECK and not _is_unchanged(before, module):
                _verify(module, step, ignores_sizes)
    return module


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


def _verify(module: Module, step: Pass, ignores_sizes: bool) -> None:
    try:
        well_formed(module)
        if step not in CHECKING:
            infer_types(module, ignores_sizes)
    except CompileError as error:
        raise InternalError(f"the pass {step.__name__} broke the module: {error}") from error


def passes_up_to(name: str) -> tuple[Pass, ...]:
    """What remains to run on a loaded module to see it after the pass of this name."""
    step = PASSES[name]
    return COMPILING[: COMPILING.index(step) + 1] if step in COMPILING else (step,)
