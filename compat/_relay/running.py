"""Running Relay: `create_executor` and the VM, with the values that each takes and gives."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from ...adt import value as data
from ...base.errors import ExecutionError, known_as
from ...base.names import NameSupply
from ...ir import types
from ...ir.dtypes import TABLE
from ...passes.pipeline import verification_is_on
from ...passes.requested.bind_params import require_weight
from ...vm.boundary.tensor_arguments import as_tensor, own_type
from ...vm.bytecode.program import disassemble
from ...vm.executable import EXECUTORS, Executable, restored
from ...vm.executors.compiled import CompiledExecutor
from ...vm.executors.executor import Entry
from ...vm.values import Closure, Reference
from .._core.libraries import Exportable
from .._core.modules import Expr, GlobalVar, IRModule, as_module, unwrapped_tuple
from .._core.namespaces import offer, offered
from .._core.objects import blamed, here, refused, unwrapped
from .._core.targets import check_targets, checked_device
from .._core.timing import BenchmarkResult, RuntimeModule, timed
from .._core.values import ADT, NDArray, as_arrays, call_entry
from .expressions import Constant, Function, bind
from .quantised import as_configured
from .transform import optimisations
from .types import Constructor, TypeData

_INTERPRETER = "relay.backend.interpreter"
_BUILD = "relay relay.build_module"
_VM = "relay.vm relay.backend.vm"
_KINDS = {"debug": "debug", "vm": "vm", "graph": "vm", "aot": "vm"}
_GRAPH_KINDS = ("graph", "aot")


@offered(_INTERPRETER)
class ConstructorValue:
    def __init__(self, tag: int, fields: Any, constructor: Constructor) -> None:
        self.tag, self.fields, self.constructor = tag, list(fields), constructor

    def __repr__(self) -> str:
        return f"{self.constructor}({', '.join(map(repr, self.fields))})"


@offered(_INTERPRETER)
class RefValue:
    def __init__(self, value: Any) -> None:
        self.value = value


class CompiledFunction:
    """A function of a module on one executor, which takes and gives TVM's values."""

    def __init__(self, source: IRModule | Executable, name: str, kind: str) -> None:
        self._module, self._kind = source._for_entry(name) if isinstance(source, IRModule) else source.module, kind
        with blamed():
            is_loaded = isinstance(source, Executable)
            functions = source if is_loaded else EXECUTORS[_KINDS[kind]](self._module, [name], verification_is_on())
            self.entry: Entry = functions[name]

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        if self._kind in _GRAPH_KINDS:
            params = {param.name: param.type for param in self.entry.function.params}
            in_order = iter([param.type for param in self.entry.function.params])
            args = tuple(_in_dtype(value, next(in_order, None)) for value in args)
            named = {name: _in_dtype(value, params.get(name)) for name, value in named.items()}
        arguments = {name: self._argument(value) for name, value in named.items()}
        result = call_entry(self.entry, map(self._argument, args), arguments)
        return self._result(result, self.entry.function.result_type)

    def as_graph(self) -> CompiledFunction:
        """The same code, with the values of TVM's graph executor."""
        twin = copy.copy(self)
        twin._kind = "graph"
        return twin

    @cached_property
    def _by_tag(self) -> dict[int, str]:
        definitions = map(TypeData.viewing, self._module.types.values())
        return {each.tag: each.name_hint for definition in definitions for each in definition.constructors}

    def _argument(self, root: Any) -> Any:
        return data.converted(root, self._opened_argument)

    def _opened_argument(self, value: Any) -> tuple[Any, Any]:
        """A finished value and None, or what builds one and the parts that it needs."""
        if isinstance(value, Constant):
            value = NDArray(value._node.value)
        elif isinstance(value, Expr):
            value = Executor("debug", IRModule._of(self._module)).evaluate(value)
        if isinstance(value, ConstructorValue) or (isinstance(value, ADT) and value.tag):
            if value.tag not in self._by_tag:
                raise ExecutionError(f"no constructor of the module has the tag {value.tag}", here())
            return lambda fields: data.ADT(self._by_tag[value.tag], fields), getattr(value, "fields", value)
        if isinstance(value, tuple | ADT) or (
            isinstance(value, list) and not all(isinstance(x, int | float | list) for x in value)
        ):
            return tuple, value
        if isinstance(value, RefValue):
            return self._reference, [value.value]
        return unwrapped(value) if hasattr(value, "_unwrapped") else value, None

    def _reference(self, content: list[Any]) -> Reference:
        return Reference(self.entry.executor, as_tensor(content[0], type := own_type(content[0])), types.RefType(type))

    def _result(self, root: Any, type: Any) -> Any:
        return data.converted((root, type), lambda typed: self._opened_result(*typed))

    def _opened_result(self, value: Any, type: Any) -> tuple[Any, Any]:
        if isinstance(value, data.ADT):
            constructor = self._constructor(value.constructor, type)
            fields = (
                constructor._node.fields_at(type) if isinstance(type, types.DataType) else [None] * len(value.fields)
            )
            typed = list(zip(value.fields, fields, strict=True))
            if self._kind == "debug":
                return lambda parts: ConstructorValue(constructor.tag, parts, constructor), typed
            return lambda parts: ADT(constructor.tag, parts), typed
        if isinstance(value, tuple):
            fields = type.fields if isinstance(type, types.TupleType) else [None] * len(value)
            return list if self._kind in _GRAPH_KINDS else lambda parts: ADT(0, parts), list(
                zip(value, fields, strict=True)
            )
        if isinstance(value, Reference):
            return lambda parts: RefValue(*parts), [(value.value, None)]
        return NDArray(value) if isinstance(value, np.ndarray) else _Closure(self, value), None

    def _constructor(self, name: str, type: Any) -> Constructor:
        known = self._module.types
        definitions = [known[type.name]] if isinstance(type, types.DataType) else known.values()
        found = (each for definition in definitions for each in TypeData.viewing(definition).constructors)
        return next(each for each in found if each.name_hint == name)


def _in_dtype(value: Any, type: Any) -> Any:
    """TVM's graph executor copies an array into its input, which converts it."""
    is_convertible = isinstance(value, np.ndarray) and value.dtype.name in TABLE
    return value.astype(type.dtype, copy=False) if is_convertible and isinstance(type, types.TensorType) else value


class _Closure:
    def __init__(self, owner: CompiledFunction, closure: Closure) -> None:
        self._owner, self._closure = owner, closure

    def _unwrapped(self) -> Closure:
        return self._closure

    def __call__(self, *args: Any) -> Any:
        return self._owner._result(self._closure(*map(self._owner._argument, args)), None)


class Executor:
    def __init__(self, kind: str, module: IRModule) -> None:
        self._kind, self.mod = kind, module

    def evaluate(self, expr: Any = None, binds: Mapping[Any, Any] | None = None) -> Any:
        """A function comes back as a callable, and anything else as its value."""
        expr = GlobalVar("main") if expr is None else unwrapped_tuple(expr)
        if isinstance(expr, GlobalVar):
            return CompiledFunction(self.mod, expr.name_hint, self._kind)
        if binds:
            expr = bind(
                expr, {var: value if isinstance(value, Expr) else Constant(value) for var, value in binds.items()}
            )
        module, name = self.mod.clone(), NameSupply(self.mod._names()).fresh("main")
        module[name] = expr if isinstance(expr, Function) else Function([], expr)
        function = CompiledFunction(as_configured(module), name, self._kind)
        return function if isinstance(expr, Function) or function.entry.function.params else function()


@offered(_BUILD)
def create_executor(
    kind: str = "debug",
    mod: Any = None,
    device: Any = None,
    target: Any = "llvm",
    params: Any = None,
    *,
    ctx: Any = None,
) -> Executor:
    if kind not in _KINDS:
        raise refused(f"there is no executor `{kind}`; the kinds are {', '.join(_KINDS)}")
    check_targets(target)
    checked_device(device or ctx)
    return Executor(kind, IRModule() if mod is None else with_params(as_module(mod), params))


offer(_INTERPRETER, Interpreter=lambda mod, device, target: create_executor("debug", mod, device, target))
# Scripts call `get().clear()` to empty TVM's cache of kernels. There is none here, so it is always empty.
offer("relay.backend.te_compiler relay.backend.compile_engine", get=dict)
offer(_VM, VMExecutor=lambda mod, device, target: create_executor("vm", mod, device, target))


@offered("relay.build_module")
def bind_params_by_name(func: Function, params: Mapping[str, Any]) -> Function:
    """A name that is no parameter is ignored, as in TVM."""
    arrays = as_arrays(params)
    weights = {param: Constant(arrays[param.name_hint]) for param in func.params if param.name_hint in arrays}
    for param, weight in weights.items():
        with blamed():
            require_weight(param._node, weight._node, "params")
    return bind(func, weights)


def with_params(module: IRModule, params: Mapping[str, Any] | None) -> IRModule:
    """As it is to be built now."""
    if params:
        module = module.clone()
        module["main"] = bind_params_by_name(module["main"], params)
    return as_configured(module)


@offered(_BUILD)
def optimize(mod: Any, target: Any = None, params: Any = None) -> tuple[IRModule, dict[str, Any]]:
    check_targets(target)
    return optimisations()(with_params(as_module(mod), params)), {}


@offered("runtime.vm", "Executable")
class VMExecutable(Exportable):
    def __init__(self, source: IRModule | Executable) -> None:
        """Of a module, each function is checked and compiled only when it is asked for."""
        self._source = source.clone() if isinstance(source, IRModule) else source
        self.globals = source._names() if isinstance(source, IRModule) else list(source)
        self._functions: dict[str, CompiledFunction] = {}
        if "main" in self.globals:
            self.function("main")

    def _whole(self) -> Executable:
        source = self._source
        return Executable(source._ir, "vm", verification_is_on()) if isinstance(source, IRModule) else source

    def function(self, name: str) -> CompiledFunction:
        if name not in self._functions:
            self._functions[name] = CompiledFunction(self._source, name, "vm")
        return self._functions[name]

    def get_function_params(self, func_name: str) -> list[str]:
        return [param.name for param in self.function(func_name).entry.function.params]

    def save(self) -> tuple[bytearray, VMExecutable]:
        """The code is a whole saved executable, so `load_exec` needs nothing of the library."""
        with blamed():
            return bytearray(self._whole().saved_bytes()), self

    @staticmethod
    def load_exec(bytecode: bytes | bytearray, lib: Any = None) -> VMExecutable:
        with blamed():
            return VMExecutable(restored(bytes(bytecode), "the code"))

    mod = lib = property(lambda self: self)

    @property
    def bytecode(self) -> str:
        return disassemble(known_as(CompiledExecutor, self.function("main").entry.executor).program)


@offered(_VM, "compile")
def compile_for_vm(mod: Any, target: Any = None, target_host: Any = None, params: Any = None) -> VMExecutable:
    check_targets(target, target_host)
    return VMExecutable(with_params(as_module(mod), params))


@offered(_VM)
class VMCompiler:
    """`compile` in steps. The weights are compiled in, so none are handed back."""

    def __init__(self) -> None:
        self._params: Mapping[str, Any] = {}
        self._lowered: IRModule | None = None

    def set_params(self, params: Mapping[str, Any]) -> None:
        self._params = params

    def get_params(self) -> dict[str, Any]:
        return {}

    def optimize(self, mod: Any, target: Any = None, target_host: Any = None, params: Any = None) -> tuple[Any, Any]:
        check_targets(target, target_host)
        return optimize(mod, params=params or self._params)

    def lower(self, mod: Any, target: Any = None, target_host: Any = None) -> None:
        self._lowered, _ = self.optimize(mod, target, target_host)

    def codegen(self) -> None:
        self.get_exec()

    def get_exec(self) -> VMExecutable:
        if self._lowered is None:
            raise refused("there is nothing to compile yet", "call lower(mod) first")
        return VMExecutable(self._lowered)


@offered("runtime.vm relay.vm relay.backend.vm")
class VirtualMachine(RuntimeModule):
    def __init__(self, exe: VMExecutable, device: Any = None, memory_cfg: Any = None) -> None:
        checked_device(device)
        self._exe, self._outputs = exe, []
        self._inputs: dict[str, dict[str, Any]] = {}

    def set_input(self, func_name: str, *args: Any, **named: Any) -> None:
        """As in TVM, the positional arguments fill the parameters that are not named, and unknown names are ignored."""
        params = self._exe.get_function_params(func_name)
        unnamed = [name for name in params if name not in named]
        if len(args) > len(unnamed):
            raise ExecutionError(f"@{func_name} takes {len(params)} arguments, but is given more", here())
        self._inputs[func_name] = dict(zip(unnamed, args, strict=False)) | {n: named[n] for n in params if n in named}

    def set_one_input(self, func_name: str, *args: Any, **named: Any) -> None:
        key, value = args or next(iter(named.items()))
        name = self._exe.get_function_params(func_name)[key] if isinstance(key, int) else key
        self._inputs.setdefault(func_name, {})[name] = value

    def invoke(self, func_name: str, *args: Any, **named: Any) -> Any:
        if args or named:
            self.set_input(func_name, *args, **named)
        return self._exe.function(func_name)(**self._inputs.get(func_name, {}))

    def run(self, *args: Any, **named: Any) -> Any:
        return self.invoke("main", *args, **named)

    def invoke_stateful(self, func_name: str, *args: Any, **named: Any) -> None:
        result = self.invoke(func_name, *args, **named)
        self._outputs = list(result) if isinstance(result, ADT) else [result]

    def get_outputs(self) -> list[Any]:
        return self._outputs

    def get_input_index(self, input_name: str, func_name: str = "main") -> int:
        params = self._exe.get_function_params(func_name)
        return params.index(input_name) if input_name in params else -1

    def benchmark(
        self,
        device: Any,
        *args: Any,
        func_name: str = "main",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: Any = None,
        **named: Any,
    ) -> BenchmarkResult:
        if args or named:
            self.set_input(func_name, *args, **named)
        return timed(lambda: self.invoke(func_name), number, repeat, min_repeat_ms)
