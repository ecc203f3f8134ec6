"""Refuse a system or an interpreter that the package cannot run on. It is imported before all that would fail there."""

from __future__ import annotations

import _thread
import sys


def _is_main_interpreter() -> bool:
    if hasattr(_thread, "_is_main_interpreter"):
        return vars(_thread)["_is_main_interpreter"]()
    import ctypes  # which a sub-interpreter of a later Python may be unable to load

    address = ctypes.PYFUNCTYPE(ctypes.c_void_p)
    own, main = (address((f"PyInterpreterState_{name}", ctypes.pythonapi))() for name in ("Get", "Main"))
    return own == main


def _obstacle() -> str | None:
    """Native code reads the words of CPython's objects, relies on the GIL, and calls back into the main interpreter."""
    if sys.platform.startswith(("win", "cygwin", "msys")):
        return "batonvm runs on Linux and macOS, not on Windows: install it in WSL or in a Linux container"
    if sys.implementation.name != "cpython":
        return f"batonvm needs CPython, and this is {sys.implementation.name}"
    if sys.maxsize < 2**32 or sys.byteorder != "little":
        return "batonvm needs a 64-bit Python on a little-endian CPU, such as x86-64 or aarch64"
    if "t" in getattr(sys, "abiflags", ""):
        return "batonvm cannot run on a free-threaded build of Python, even with its GIL on: use the usual build"
    if not _is_main_interpreter():
        return "batonvm cannot run in a sub-interpreter: import it in the main interpreter, or in a process of its own"
    return None


if obstacle := _obstacle():
    raise ImportError(obstacle)
