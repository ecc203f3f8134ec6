"""What `batonvm` offers."""

# ruff: noqa: F401
from .adt.value import ADT
from .api import Module, compare, compile, compile_library, create_executor, load, load_executable, parse, to_relax
from .base.errors import CompileError, Error, ExecutionError
from .base.seeds import seed
from .staging.decorator import grad, jit, stop_gradient, torch_function, value_and_grad
from .vm.values import KeptTensor, Shape
