"""The CPUs that code is made for, and which features one has that is given by its name.

LLVM lists neither names nor features. But it inlines a function only into one whose CPU has all the features of it.
"""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from .llvm import Unit


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str  # beside those that the CPU's name implies, as in "+avx,-sse4a"

    @property
    def family(self) -> str:
        return self.triple.partition("-")[0].replace("arm64", "aarch64")

    @property
    def system(self) -> str:
        return "darwin" if "-apple-" in self.triple else "linux" if "-linux" in self.triple else ""


def named_target(triple: str, cpu: str) -> Target:
    return Target(triple, cpu, "+64bit,+cx8" * triple.startswith("x86_64"))  # or an unknown name aborts LLVM


class Flag(NamedTuple):
    """Where a running program finds out about a feature: a bit of what `cpuid` or `getauxval` gives."""

    question: int  # the leaf, or the type of the entry
    subleaf: int
    register: int  # counting from eax
    bit: int


def _flags(question: int, subleaf: int, register: int, bits: str) -> dict[str, Flag]:
    pairs = [each.split(":") for each in bits.split()]
    return {name: Flag(question, subleaf, register, int(bit)) for name, bit in pairs}


# For each family, the features that LLVM uses unasked. Virtual machines hide many others, which do not matter.
FEATURES: Mapping[str, Mapping[str, Flag]] = {
    "x86_64": {
        **_flags(1, 0, 3, "sse2:26"),
        **_flags(1, 0, 2, "sse3:0 ssse3:9 sse4.1:19 sse4.2:20 popcnt:23 avx:28 fma:12 f16c:29 movbe:22"),
        **_flags(0x80000001, 0, 2, "lzcnt:5 sse4a:6 xop:11 fma4:16 tbm:21"),
        **_flags(7, 0, 1, "bmi:3 avx2:5 bmi2:8 avx512f:16 avx512dq:17 avx512ifma:21 avx512cd:28 avx512bw:30"),
        **_flags(7, 0, 1, "avx512vl:31"),
        **_flags(7, 0, 2, "avx512vbmi:1 avx512vbmi2:6 gfni:8 avx512vnni:11 avx512bitalg:12 avx512vpopcntdq:14"),
        **_flags(7, 0, 3, "avx512fp16:23"),
        **_flags(7, 1, 0, "avxvnni:4 avx512bf16:5 avxifma:23"),
        **_flags(7, 1, 3, "avxvnniint8:4 avxneconvert:5 avxvnniint16:10 avx10.1:19 egpr:21"),
        **_flags(0x24, 0, 1, "avx10.2:1"),
    },
    "aarch64": {
        **_flags(16, 0, 0, "neon:1 lse:8 fullfp16:10 rdm:12 complxnum:14 rcpc:15 sha3:17 dotprod:20 sve:22"),
        **_flags(16, 0, 0, "fp16fml:23 rcpc-immo:26 cmpbr:33 fprcvt:34"),
        **_flags(26, 0, 0, "sve2:1 fptoint:8 i8mm:13 bf16:14 cssc:34 sve2p1:36 mops:43 rcpc3:46 faminmax:50"),
    },
}
_OF_EVERY_CPU = {"x86_64": "x87", "aarch64": "neon"}  # only a name that LLVM does not know lacks it
_PROBE = """
define internal void @"needs {0}"() "target-cpu"="{1}" "target-features"="{2}+{0}" {{
  store volatile i8 0, ptr @probed
  ret void
}}
define void @"calls {0}"() {{
  call void @"needs {0}"()
  ret void
}}"""


def features_from_linux() -> dict[str, bool]:
    """Of this aarch64 machine. LLVM finds only a few, and takes the rest from a name that it may not know."""
    entry = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return {name: bool(entry(flag.question) >> flag.bit & 1) for name, flag in FEATURES["aarch64"].items()}


def features_by_probing(target: Target, optimised: Callable[[Unit, Target], str]) -> frozenset[str] | None:
    """None if LLVM does not know the CPU. It then warns for each probe, so one comes first."""

    def among(names: Collection[str]) -> frozenset[str]:
        probes = "".join(
            _PROBE.format(name, target.cpu, target.features + "," * bool(target.features)) for name in names
        )
        left = optimised(Unit(f"@probed = external global i8{probes}"), target)
        return frozenset(name for name in names if f'@"needs {name}"' not in left)

    is_known = re.fullmatch(r"[\w.-]+", target.cpu, re.ASCII) and among([_OF_EVERY_CPU[target.family]])
    return among(FEATURES[target.family]) if is_known else None
