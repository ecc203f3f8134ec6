"""`relax.build` and `relax.VirtualMachine`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ...base.errors import ExecutionError
from ...passes.pipeline import verification_is_on
from ...passes.requested.cut_detections import cut_detections
from ...passes.requested.kernel_entries import with_kernel_entry
from ...vm.bytecode.program import disassemble
from ...vm.executable import Executable as CoreExecutable
from ...vm.executors.executor import in_parameter_order
from .._core.libraries import LIBRARIES, Exportable
from .._core.modules import as_module
from .._core.namespaces import OFFERED, offer, offered
from .._core.objects import blamed, here, refused, union
from .._core.targets import check_targets, checked_device
from .._core.timing import RuntimeModule
from .._core.values import as_argument, as_result, call_entry
from .transform import get_pipeline


@offered("relax relax.vm_build", "Executable", "VMExecutable")
@offered("runtime", "Executable")
class Executable(Exportable):
    """Its functions, and its kernels, by name."""

    def __init__(self, functions: CoreExecutable) -> None:
        self._functions, self._module, self._kernels = functions, functions.module, dict[str, Any]()

    def _whole(self) -> CoreExecutable:
        return self._functions

    def entry(self, name: str) -> Any:
        with blamed():
            if name not in self._module.kernels:
                return self._functions[name]
            if name not in self._kernels:
                module = with_kernel_entry(self._module, name)
                self._kernels[name] = CoreExecutable(module, "vm", verification_is_on())[f"{name}.entry"]
            return self._kernels[name]

    def __getitem__(self, name: str) -> Callable[..., Any]:
        if name in ("stats", "as_text") and name not in (*self._module.functions, *self._module.kernels):
            return getattr(self, name)
        return partial(self._call, self.entry(name))

    def _call(self, entry: Any, /, *args: Any, **named: Any) -> Any:
        arguments = {key: as_argument(arg) for key, arg in named.items()}
        return as_result(call_entry(entry, map(as_argument, args), arguments))

    @property
    def entry_name(self) -> str:
        names = [*self._module.functions, *self._module.kernels]
        return names[0] if len(names) == 1 else "main"

    def __call__(self, *args: Any) -> Any:
        return self[self.entry_name](*args)

    mod = property(lambda self: self)

    def jit(self, **options: Any) -> Executable:
        return self

    def stats(self) -> str:
        functions, kernels = (", ".join(sorted(names)) for names in (self._functions, self._module.kernels))
        return f"Relax executable:\n  Functions: [{functions}]\n  Kernels: [{kernels}]\n"

    def as_text(self) -> str:
        """The bytecode of its functions."""
        programs = dict.fromkeys(self.entry(name).executor.program for name in self._functions)
        return "\n\n".join(map(disassemble, programs))


LIBRARIES["relax"] = Executable


@offered("relax relax.vm_build")
def build(
    mod: Any,
    target: Any = None,
    params: Mapping[str, Any] | None = None,
    pipeline: Any = None,
    exec_mode: str = "bytecode",
    *,
    relax_pipeline: Any = None,
    **options: Any,
) -> Executable:
    """Both of TVM's modes give machine code. As in TVM, `params` are only for external code, so bind nothing."""
    check_targets(target)
    if exec_mode not in ("bytecode", "compiled"):
        raise refused(f"there is no exec_mode `{exec_mode}`; the modes are bytecode and compiled")
    (module := as_module(mod))._require_relax(advice="build it with relay.build or relay.vm.compile")
    if (steps := relax_pipeline or pipeline) is not None:
        module = (get_pipeline(steps) if isinstance(steps, str) else steps)(module)
    with blamed():
        return Executable(CoreExecutable(cut_detections(module._ir), "vm", verification_is_on()))


@offered("tvm driver tir tirx", "build")
def build_kernels(inputs: Any, args: Any = None, target: Any = None, *others: Any, **options: Any) -> Executable:
    return build(inputs, args if isinstance(args, str) else target)


offer("tvm driver", compile=build)


@offered("relax runtime.relax_vm relax.vm")
class VirtualMachine(RuntimeModule):
    def __init__(self, rt_mod: Executable, device: Any = None, memory_cfg: Any = None, profile: bool = False) -> None:
        if not isinstance(rt_mod, Executable):
            raise refused(f"a VirtualMachine takes what relax.build gives, not a {type(rt_mod).__name__}")
        checked_device(device)
        self._executable = rt_mod
        self._saved: dict[str, Callable[..., Any]] = {}
        self._inputs: dict[str, tuple[Any, ...]] = {}
        self._outputs: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Callable[..., Any]:
        if name in ("set_input", "invoke_stateful", "invoke_closure"):
            return getattr(self, name)
        return self._saved.get(name) or self._executable[name]

    def _arguments(self, name: str, args: Any, named: Mapping[str, Any]) -> tuple[Any, ...]:
        """As in TVM, the positional arguments fill the parameters that are not named."""
        function = self._executable.entry(name).function
        unnamed = [param.name for param in function.params if param.name not in named]
        if named and len(args) <= len(unnamed):
            args, named = (), {**dict(zip(unnamed, args, strict=False)), **named}
        return in_parameter_order(name, function, args, named)

    def set_input(self, func_name: str, /, *args: Any, **named: Any) -> None:
        self._inputs[func_name] = self._arguments(func_name, args, named)

    def invoke_stateful(self, func_name: str) -> None:
        if func_name not in self._inputs:
            raise _OrderError(f"`{func_name}` has no inputs: call set_input first", here())
        self._outputs[func_name] = self[func_name](*self._inputs[func_name])

    def get_outputs(self, func_name: str) -> Any:
        if func_name not in self._outputs:
            raise _OrderError(f"`{func_name}` has no outputs: call invoke_stateful first", here())
        return self._outputs[func_name]

    def save_function(
        self, func_name: str, saved_name: str, /, *args: Any, include_return: bool = True, **named: Any
    ) -> None:
        call = partial(self[func_name], *self._arguments(func_name, args, named))
        self._saved[saved_name] = call if include_return else lambda: (call(), None)[1]

    def invoke_closure(self, closure: Any, *args: Any) -> Any:
        return closure(*args)


def _machine_for(*args: Any, **named: Any) -> Any:
    is_relax = any(isinstance(arg, Executable) for arg in (*args, *named.values()))
    return (VirtualMachine if is_relax else _OF_RELAY)(*args, **named)


_OF_RELAY = OFFERED["relay.vm"]["VirtualMachine"]  # until TVM 0.19 the name below was this alone
offer("runtime.vm", VirtualMachine=union("VirtualMachine", _machine_for, _OF_RELAY, VirtualMachine))


class _OrderError(ExecutionError, ValueError):
    pass
