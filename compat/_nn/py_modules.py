"""`BasePyModule`: kernels and Relax functions beside methods in Python, all called with PyTorch's tensors."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ... import api
from ...base.errors import ExecutionError, nearest
from ...base.signatures import signature_of
from ...ir.types import TensorType
from ...vm.boundary.foreign_tensors import is_lazy, is_of_pytorch
from .._core.importing import require_torch
from .._core.modules import IRModule, as_module
from .._core.namespaces import offered
from .._core.objects import blamed, unwrapped
from .._core.targets import Target, checked_device
from .._core.values import NDArray, array, as_argument, as_result, empty, from_dlpack, get_global_func, register_func
from .._relax.running import VirtualMachine, build
from .._relax.script import SCRIPT_I
from .jit import to_torch
from .tensors import detached, sizes_of, wrong_value

_for_programs: dict[str, Callable[..., Any]] = {}  # what `R.call_py_func` can call


def _call_py_func(call: tuple[str, Sequence[Any]]) -> Any:
    name, args = call
    if name not in _for_programs:
        raise ExecutionError(f"no module has the Python function `{name}`", help=nearest(name, _for_programs))
    return _for_programs[name](*args)


register_func("vm.builtin.call_py_func", _call_py_func)
register_func("vm.builtin.register_py_func", _for_programs.__setitem__)
register_func("vm.builtin.clear_py_func_registry", _for_programs.clear)


@offered(SCRIPT_I)
def pyfunc(func: Any) -> Any:
    func.dispatch_token = "pyfunc"
    return func


def _from_torch(value: Any) -> Any:
    """In the same memory. Python's numbers are float32."""
    if isinstance(value, list | tuple):
        return list(map(_from_torch, value))
    if is_of_pytorch(value) and not is_lazy(value):
        return from_dlpack(detached(value))
    if isinstance(value, NDArray):
        return value
    return array(np.float32(value) if isinstance(value, int | float) else value)


def _named(table: Any, name: Any, kind: str) -> Any:
    if name not in table:
        raise wrong_value(f"the module has no {kind} `{name}`", nearest(str(name), table))
    return table[name]


@offered("relax relax.base_py_module")
class BasePyModule:
    _convert_pytorch_to_tvm = _convert_single_pytorch_to_tvm = staticmethod(_from_torch)
    _convert_tvm_to_pytorch = _convert_single_tvm_to_pytorch = staticmethod(to_torch)

    def __init__(self, ir_mod: Any, device: Any = None, target: Any = None) -> None:
        require_torch()
        self.ir_mod, self.device, self.target = as_module(ir_mod), checked_device(device), Target(target or "llvm")
        self.relax_vm, written = VirtualMachine(build(self.ir_mod)), self.ir_mod._written
        self.tir_func_names, self.relax_func_names = sorted(written.kernels), sorted(written.functions)
        self.compiled_tir_funcs = {name: self._kernel(name) for name in self.tir_func_names}
        self.extern_funcs: dict[str, Callable[..., Any]] = {}
        self.pyfuncs: dict[str, Callable[..., Any]] = {}
        vars(self).update(self.compiled_tir_funcs)
        vars(self).update({name: partial(self._call_function, name) for name in self.relax_func_names})
        for name, function in vars(self.ir_mod).get("pyfuncs", {}).items():
            self.add_python_function(name, function)

    @classmethod
    def _factory_for(cls, module: IRModule) -> _Factory:
        """What `@I.ir_module` gives for a subclass."""
        marked = {name: each for name, each in vars(cls).items() if getattr(each, "dispatch_token", "") == "pyfunc"}
        vars(factory := _Factory()).update(vars(module), pyfuncs=marked)
        return factory

    def __getattr__(self, name: str) -> Any:
        if name == "ir_mod" or name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.ir_mod, name)

    def __getitem__(self, name: Any) -> Any:
        return self.ir_mod[name]

    def _kernel(self, name: str) -> Callable[..., Any]:
        def kernel(*args: Any) -> Any:
            return self.relax_vm[name](*args)

        kernel.__name__ = name
        return kernel

    def _call_function(self, name: str, /, *args: Any, **named: Any) -> Any:
        """The module's own Python functions take the place of any of the same names."""
        _for_programs.update({each: partial(self._answer, each) for each in self.pyfuncs})
        return to_torch(self.relax_vm[name](*map(detached, args), **{key: detached(x) for key, x in named.items()}))

    def _answer(self, name: str, *args: Any) -> Any:
        return _from_torch(self.call_py_func(name, to_torch(args)))

    def add_python_function(self, name: str, func: Callable[..., Any]) -> None:
        """It becomes a method, which gets the module if its first parameter is `self`."""
        is_method = list(signature_of(func).parameters)[:1] == ["self"]
        self.pyfuncs[name], vars(self)[name] = func, partial(func, self) if is_method else func

    def call_py_func(self, func_name: str, args: Sequence[Any]) -> Any:
        _named(self.pyfuncs, func_name, "Python function")
        return getattr(self, func_name)(*args)

    def call_tir(self, tir_func: Any, args: Any, out_ty: Any) -> Any:
        """The kernel is given as an attribute or an item of the module, or by its name."""
        names = [getattr(tir_func, key, None) for key in ("name_hint", "_name", "__name__")]
        name = next(filter(None, names), tir_func)
        return self._filled(_named(self.compiled_tir_funcs, name, "kernel"), args, out_ty)

    def call_dps_packed(self, func_name: str, args: Any, out_ty: Any) -> Any:
        """As in TVM, a method of that name comes first, and gives its result."""
        if callable(method := vars(self).get(func_name) or getattr(type(self), func_name, None)):
            return method(*args) if func_name in vars(self) else method(self, *args)
        if (function := get_global_func(func_name, allow_missing=True)) is None:
            raise wrong_value(f"no function of Python is registered as `{func_name}`")
        self.extern_funcs[func_name] = function
        return self._filled(function, args, out_ty)

    def _filled(self, function: Callable[..., Any], args: Any, out_ty: Any) -> Any:
        inputs = _from_torch(args if isinstance(args, list | tuple) else [args])
        outputs = [self._output(each, inputs) for each in (out_ty if isinstance(out_ty, list) else [out_ty])]
        function(*inputs, *outputs)
        return to_torch(outputs[0] if len(outputs) == 1 else outputs)

    def _output(self, given: Any, inputs: Sequence[Any]) -> NDArray:
        """A bare shape is one of float32."""
        type = unwrapped(given)
        shape, dtype = (type.shape, type.dtype) if isinstance(type, TensorType) else (type, "float32")
        return empty(self._infer_concrete_shape_from_args(shape, inputs), dtype)

    def _infer_concrete_shape_from_args(self, shape: Any, in_args: Any) -> list[int]:
        """A symbolic size is that of the first argument of the same rank."""
        sizes = sizes_of(shape)
        known = [arg.shape for arg in in_args or () if hasattr(arg, "shape") and len(arg.shape) == len(sizes)]
        if not known and not all(isinstance(size, int) for size in sizes):
            raise wrong_value(f"no argument has the rank of the result, {list(sizes)}", "give its sizes as numbers")
        return [size if isinstance(size, int) else int(known[0][at]) for at, size in enumerate(sizes)]

    def get_function(self, name: str) -> Any:
        is_compiled = name in self.tir_func_names or name in self.relax_func_names
        return getattr(self, name) if is_compiled else self.extern_funcs.get(name)

    def list_functions(self) -> dict[str, list[str]]:
        return {"tirx": self.tir_func_names, "relax": self.relax_func_names, "extern": list(self.extern_funcs)}

    def script(self, **options: Any) -> str:
        """The Python functions come last, if their source can be found."""
        parts = [self.ir_mod.script(**options).rstrip("\n")]
        for function in self.pyfuncs.values():
            with suppress(OSError, TypeError):
                parts.append(textwrap.indent(textwrap.dedent(inspect.getsource(function)), "    ").rstrip("\n"))
        return "\n\n".join(parts) + "\n"

    def show(self, *style: Any, **options: Any) -> None:
        print(self.script())


class _Factory(IRModule):
    """A module that is called to compile it."""

    ir_module = property(lambda self: self)

    def __call__(self, device: Any = None, target: Any = None) -> BasePyModule:
        return BasePyModule(self, device, target)


@offered("relax.relax_to_pyfunc_converter")
class RelaxToPyFuncConverter:
    """Its functions run on `debug`, which computes each operator with NumPy and optimises nothing."""

    def __init__(self, ir_module: Any) -> None:
        require_torch()
        self.ir_module = as_module(ir_module)

    def convert(self, relax_function_names: Any) -> IRModule:
        names = [relax_function_names] if isinstance(relax_function_names, str) else relax_function_names
        converted = self.ir_module.clone()
        vars(converted)["pyfuncs"] = {name: self._converted(name) for name in names}
        return converted

    def _converted(self, name: str) -> Callable[..., Any]:
        params = _named(self.ir_module._written.functions, name, "Relax function").params
        with blamed():
            entry = api.create_executor(self.ir_module, "debug")[name]

        def function(*args: Any) -> Any:
            if len(args) != len(params):
                raise wrong_value(f"`{name}` takes {len(params)} arguments, not {len(args)}")
            return to_torch(as_result(entry(*[as_argument(detached(arg)) for arg in args])))

        function.__name__ = name
        return function
