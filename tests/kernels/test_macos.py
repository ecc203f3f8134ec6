"""Code for macOS needs only what libSystem has. On x86-64 it can even run here, since both systems call alike."""

import ctypes
import platform
import re
import sys

import batonvm
import numpy as np
import pytest
from batonvm.api import unwrap
from batonvm.kernels import jit
from batonvm.kernels.cpus import named_target
from batonvm.kernels.llvm import Unit
from batonvm.vm.boundary.bridge import bridge
from batonvm.vm.executors.compiled import compile_program
from batonvm.vm.llvm.translate import translate
from batonvm.vm.runtime.library import batches, collector, runtime
from support import failure, function, in_new_process

ARM = named_target("arm64-apple-macosx11.0", "apple-m1")
INTEL = named_target("x86_64-apple-macosx11.0", "x86-64")  # the oldest, which leaves the most to libraries
# From the manual pages of macOS, and the functions that LLVM knows it to have.
MATHS = """sqrt exp exp2 expm1 log log2 log10 log1p pow erf sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh
atanh floor ceil trunc round nearbyint rint fmod fma nextafter ldexp hypot cbrt __exp10"""
OTHERS = """malloc calloc realloc free memcpy memmove memset memcmp bzero __bzero memset_pattern16 __sincos_stret
__sincosf_stret mmap munmap madvise getpagesize _setjmp _longjmp clock_gettime sched_yield sigfillset fegetenv fesetenv"""
THREADS = """create join self sigmask attr_init attr_setstacksize attr_destroy mutex_init mutex_lock mutex_unlock
cond_init cond_wait cond_timedwait cond_broadcast"""
LIBSYSTEM = {
    *[name + suffix for name in MATHS.split() for suffix in ("", "f")],
    *[f"pthread_{name}" for name in THREADS.split()],
    *OTHERS.split(),
}
FUNCTIONS = "sqrt exp log log2 log10 erf sin cos tan asin acos atan sinh cosh tanh asinh atanh floor ceil trunc round"
PROGRAM = f"""def @count(%n: int32) -> List[int32] {{ if (%n == 0) {{ Nil }} else {{ Cons(%n, @count(%n - 1)) }} }}
def @main(%n: int32, %x: Tensor[(?), float64], %h: Tensor[(2), float16]) {{
  let %s = cast(%h, dtype="float32");
  (100 / @length(@count(%n)), %x + %x, cast(cast(%h, dtype="float64") * 0.5f64, dtype="float16"), %h * %h,
   round(%s), mod(%s, 1f), power(%s, %s), {" + ".join(f"{name}(take(%x, 0))" for name in FUNCTIONS.split())})
}}"""


def undefined_in(assembly):
    """Mach-O puts an underscore before each name."""
    code = re.sub(r"(?m)^\s*\.(section|asci).*|(;|##).*|__DATA,\w+", "", assembly)
    defined = re.findall(r"(?m)(?:^|zerofill ,)_(\w+)[\w.]*[:,]", code)
    return set(re.findall(r"(?<![\w.$])_(\w+)", code)) - set(defined)


@pytest.mark.parametrize("target", [ARM, INTEL], ids=["arm64", "x86-64"])
def test_a_program_and_the_libraries_call_only_what_macos_has(target):
    libraries = [runtime(), collector(), batches(), bridge()]
    units = [Unit(library.source()[0], is_optimised=False) for library in libraries]
    units += translate(compile_program(unwrap(batonvm.parse(PROGRAM)), ["main"]), unit=jit.vector_unit(target)).units()
    texts = [jit.assembly(unit, target) for unit in [*units, jit.float16_unit(target)]]
    assert all(".build_version macos" in text for text in texts)
    ours = {"constants", *re.findall(r"\.globl\s+_(\w+)", "".join(texts))}
    needed = {name for text in texts for name in undefined_in(text) - ours if not name.startswith("Py")}
    assert {"_setjmp", "pthread_create", "acos"} <= needed and needed - LIBSYSTEM == set()


class Underscored:
    """What the linker of a Mac does unasked: it finds C's names with their underscores."""

    link = staticmethod(jit.link)

    def __init__(self, objects, exports, imports):
        objects, process = list(objects), ctypes.CDLL(None)
        assert {code[:4] for code in objects} == {b"\xcf\xfa\xed\xfe"}
        names = LIBSYSTEM | {name.decode() for code in objects for name in re.findall(rb"(?<=\0_)Py\w+", code)}
        known = {name: ctypes.cast(process[name], ctypes.c_void_p).value for name in names if hasattr(process, name)}
        imports = {f"_{name}": address for name, address in (known | imports).items()}
        self.library = self.link(objects, [f"_{name}" for name in exports], imports)

    def __getitem__(self, name):
        return self.library[f"_{name}"]


def run_as_mach_o():
    jit.target, jit.link = lambda: INTEL, Underscored
    main = function(PROGRAM.replace(" sin(take(%x, 0)) +", ""))  # beside a cosine, it would need `__sincos_stret`
    x, h = np.linspace(0.5, 1, 1_000_000), np.array([1.5, 2.5], "float16")
    quotient, twice, halves, squares, whole, fractions, *_ = main(7, x, h)
    assert (quotient, halves.tolist(), squares.tolist()) == (14, [0.75, 1.25], [2.25, 6.25])
    assert np.array_equal(twice, 2 * x) and (whole[0], fractions.tolist()) == (2, [0.5, 0.5])
    assert main(1_000_000, x, h)[0] == 0 and failure(main, 0, x, h).line == 4


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="it stands in for an Intel Mac")
def test_the_code_for_an_intel_mac_links_and_runs():
    in_new_process(run_as_mach_o, BATONVM_CACHE="off", BATONVM_THREADS="2")
