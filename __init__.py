"""A compiler and virtual machine for functional tensor programs."""

# ruff: noqa: F403, F405
from typing import TYPE_CHECKING

from .base import platforms as _platforms  # noqa: F401 (it refuses those on which the next imports would fail)

# isort: split
from .base import forks as _forks  # noqa: F401 (a fork waits for the imports on first use)

__all__ = [
    "ADT",
    "CompileError",
    "Error",
    "ExecutionError",
    "KeptTensor",
    "Module",
    "Shape",
    "compare",
    "compile",
    "compile_library",
    "create_executor",
    "grad",
    "jit",
    "load",
    "load_executable",
    "parse",
    "seed",
    "stop_gradient",
    "to_relax",
    "torch_function",
    "value_and_grad",
]

if TYPE_CHECKING:
    from .public import *
else:

    def __getattr__(name: str) -> object:
        """The library is imported on first use, so that the command line can fork before that."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from . import public

        globals().update({each: getattr(public, each) for each in __all__})
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
