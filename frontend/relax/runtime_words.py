"""The words of TVMScript that speak of TVM's run time. There is one device here, and memory needs no planning."""

from __future__ import annotations

from typing import Any

from ...ir import expr
from ...ir.expr import Expr
from .operands import UsageError, as_operand, described, require_cpu
from .vocabulary import apply_operator, call_pure_packed, word

_CPU_CODE = 1  # in DLPack

# Devices are their names, and only the CPU may hold a tensor


@word("R.cpu", "tvm.cpu")
def cpu(index: Any = 0) -> str:
    return "cpu"


@word("R.device")
def device(device_type: Any, index: Any = 0) -> str:
    return "cpu" if device_type == _CPU_CODE else str(device_type)


@word("I.vdevice", "tvm.ir.VDevice")
def virtual_device(target: Any = "llvm", vdevice_id: Any = 0, memory_scope: Any = "global") -> str:
    return str(target.get("kind") if isinstance(target, dict) else target)


@word("R.to_vdevice")
def to_vdevice(data: Any, dst_vdevice: Any) -> Expr:
    require_cpu(dst_vdevice)
    return apply_operator("vm.copy", data)


@word("R.hint_on_device")
def hint_on_device(data: Any, dst_vdevice: Any, memory_scope: Any = "global") -> Expr:
    require_cpu(dst_vdevice)
    return as_operand(data)


@word("R.builtin.stop_lift_params")
def stop_lift_params(x: Any) -> Expr:
    return as_operand(x)


@word("R.builtin.alloc_tensor")
def alloc_tensor(shape: Any, dtype: Any, runtime_device_index: Any = 0, storage_scope: Any = "global") -> Expr:
    """TVM leaves the elements undefined."""
    return apply_operator("zeros", shape, dtype)


# Functions of Python


@word("R.call_inplace_packed")
def call_inplace_packed(func: Any, *args: Any, inplace_indices: Any, ty_args: Any = None) -> Expr:
    """TVM asks that nothing reads the updated arguments again, so the function may as well update its copies."""
    indices = list(inplace_indices) if isinstance(inplace_indices, list | tuple) else [inplace_indices]
    if not all(isinstance(index, int) and -1 <= index < len(args) for index in indices):
        raise UsageError("each of inplace_indices must be -1, or the position of an argument").of_kind(ValueError)
    if not (updated := [index for index in indices if index >= 0]) or len(set(updated)) < len(updated):
        raise UsageError("inplace_indices must name an argument, and none twice").of_kind(ValueError)
    return call_pure_packed(func, *args, ty_args=ty_args)


@word("R.call_py_func")
def call_py_func(func_name: Any, args: Any, out_ty: Any) -> Expr:
    if not isinstance(name := getattr(func_name, "value", func_name), str):
        raise UsageError(f"a function of Python is called by its name, not as {described(func_name)}")
    listed = args if isinstance(args, list | tuple | expr.Tuple) else [args]
    return call_pure_packed("vm.builtin.call_py_func", (name, listed), ty_args=out_ty)


# Words that only pass a value on


@word("I.meta_var", "T.meta_var")
def meta_var(value: Any) -> Any:
    """An assignment of this names the value while the script is read, and binds nothing."""
    return value


@word("T.index_map")
def index_map(mapping: Any, inverse_index_map: Any = None, index_dtype: Any = None) -> Any:
    return mapping
