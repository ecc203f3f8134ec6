"""A compiler and virtual machine for functional tensor programs."""

from .base import platforms as _platforms  # noqa: F401 (it refuses those on which the next imports would fail)

# isort: split
from .adt.value import ADT
from .api import Module, compare, compile, compile_library, create_executor, load, load_executable, parse, to_relax
from .base.errors import CompileError, Error, ExecutionError
from .base.seeds import seed
from .staging.decorator import grad, jit, stop_gradient, torch_function, value_and_grad
from .vm.values import KeptTensor, Shape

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
