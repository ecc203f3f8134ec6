"""The machines that a library can be made for."""

from __future__ import annotations

import re

from ..base.errors import CompileError
from ..kernels import jit
from ..kernels.cpus import FEATURES, Flag, Target, named_target
from ..vm.runtime.fields import LIMITS

_TRIPLE = re.compile(
    r"(x86_64|aarch64|arm64)-(?:(?:unknown-|pc-|none-)?linux(-gnu|-musl)?|(apple)-(?:darwin|macosx?)[\d.]*)"
)
_SYSTEMS = "linux", "darwin"
_CONSTANTS = {
    "PRIVATE_MEMORY": (0x22, 0x1002),  # MAP_PRIVATE | MAP_ANON
    "PAGE_SIZE": (30, 29),  # for `sysconf`, like the next two
    "PHYSICAL_PAGES": (85, 200),
    "ONLINE_CPUS": (84, 58),
    "GIVE_BACK": (4, 7),  # MADV_DONTNEED, and MADV_FREE_REUSABLE
    "USE_HUGE_PAGES": (14, 0),  # MADV_HUGEPAGE, and MADV_NORMAL
    "SET_SIGNAL_MASK": (2, 3),
    "MONOTONIC_CLOCK": (1, 6),
}
_MAY_ASK_FOR_STATE = Flag(1, 0, 2, 27)
_SAVED_STATE = {"avx": Flag(-1, 0, 0, 2), "avx512f": Flag(-1, 0, 0, 7), "egpr": Flag(-1, 0, 0, 19)}


def chosen_target(triple: str | None, cpu: str | None) -> Target:
    """Without either it is this machine, and without a CPU the oldest of the triple's family."""
    own = jit.target()
    if not (found := _TRIPLE.fullmatch(triple or own.triple)):
        advice = "the targets are x86_64-linux-gnu, aarch64-linux-gnu, x86_64-apple-darwin and arm64-apple-darwin"
        raise CompileError(f"a library cannot be made for {triple or own.triple!r}", help=advice)
    family, environment, is_apple = found.groups()
    family = family.replace("arm64", "aarch64")
    whole = f"{family}-apple-macosx11.0" if is_apple else f"{family}-unknown-linux{environment or '-gnu'}"
    oldest = oldest_like(Target(whole, "", ""))
    if family == "x86_64" != own.family:
        raise CompileError("a library for x86_64 can be made only on such a machine")  # llvmlite has no other assembler
    if is_apple and family == "aarch64":
        if cpu not in (None, oldest.cpu):
            raise CompileError(f"a library for {triple or own.triple} is always made for {oldest.cpu}")
        return oldest
    return named_target(whole, cpu) if cpu else oldest if triple else own._replace(triple=whole)


def oldest_like(target: Target) -> Target:
    cpu = "x86-64" if target.family == "x86_64" else "apple-m1" if target.system == "darwin" else "generic"
    return named_target(target.triple, cpu)


def system_constants(target: Target) -> dict[str, int]:
    """For the `.ll` files."""
    return LIMITS | {name: values[_SYSTEMS.index(target.system)] for name, values in _CONSTANTS.items()}


def needed_features(target: Target) -> list[tuple[str, Flag]]:
    """In the order in which they are safe to ask for."""
    present = jit.features_of(target)
    needed = [(name, flag) for name, flag in FEATURES[target.family].items() if name in present]
    # macOS starts to save the widest registers only when they are first used.
    for name in [name for name in _SAVED_STATE if name in present and target.system == "linux"]:
        needed += [(f"its system's support for {name}", flag) for flag in (_MAY_ASK_FOR_STATE, _SAVED_STATE[name])]
    return needed
