"""The operators of `nn.op` that call a user's kernel or a function of Python, and those that are refused."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from ...base.errors import CompileError
from ...ir import expr
from ...ir.types import ANY, PrimType, TensorType
from ...vm.boundary.host import HOST_FUNCTIONS, host_function
from .._core.namespaces import offer
from .._core.objects import here, refused, unwrapped
from .._relax.expressions import ShapeExpr
from .._relax.functions import PrimFunc
from .exporting import Exporter
from .operators import operator
from .tensors import NN, OP, R, Tensor, current_builder, emitted, wrong_type

_INVOKE, _PRINT = "vm.builtin.invoke_debug_func", "vm.builtin.debug_print"


@operator
def tensor_expr_op(tensor_expr_func: Callable[..., Any], name_hint: str, args: Any, *, attrs: Any = None) -> Any:
    operands = [arg._expr if isinstance(arg, Tensor) else arg for arg in args]
    call = current_builder().call_te(tensor_expr_func, *operands, primfunc_name_hint=name_hint, primfunc_attrs=attrs)
    return emitted(call, name_hint)


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple) else [values]


def _types(out: Any) -> list[TensorType]:
    if not all(isinstance(each, Tensor) for each in _listed(out)):
        raise wrong_type("`out` must be a tensor or a list of them", "make one with nn.Tensor.placeholder")
    return [TensorType(each._sizes, each.dtype) for each in _listed(out)]


def _kernel(func: Any, name: str) -> Any:
    """Each layer of a model may add its kernel under the same name."""
    if not isinstance(func, PrimFunc):
        raise wrong_type(f"expected a @T.prim_func, but got a {type(func).__name__}")
    builder = current_builder()
    if (module := builder.get()._written).kernels.get(name) is func._node:
        return builder.get().get_global_var(name)
    is_taken = name in module.kernels or name in module.functions
    return builder.add_func(func.without_attr("global_symbol") if is_taken else func, name)


def _kernel_arguments(func: PrimFunc, args: Any) -> tuple[list[Any], list[Any] | None]:
    """TVM 0.27 passes sizes in their places. For a kernel of 0.19 they go after the results, as `tir_vars`."""
    given = [part for arg in _listed(args) for part in (arg.values if isinstance(arg, ShapeExpr) else [arg])]
    is_size = [not isinstance(getattr(unwrapped(each), "type", None), TensorType) for each in given]
    if is_size == [isinstance(type, PrimType) for type in func._node.param_types[: len(given)]]:
        return given, None
    pairs = list(zip(given, is_size, strict=True))
    return [each for each, size in pairs if not size], [each for each, size in pairs if size] or None


@operator
def tensor_ir_op(func: Any, name_hint: str, args: Any, out: Any) -> Any:
    kernel, (operands, sizes) = _kernel(func, name_hint), _kernel_arguments(func, args)
    return emitted(R.call_tir(kernel, operands, _types(out), sizes), name_hint)


@operator
def tensor_ir_inplace_op(func: Any, name_hint: str, args: Any, inplace_indices: Any, out: Any) -> Any:
    kernel, (operands, sizes) = _kernel(func, name_hint), _kernel_arguments(func, args)
    return emitted(R.call_tir_inplace(kernel, operands, inplace_indices, _types(out), sizes), name_hint)


@operator
def extern(name: str, args: Sequence[Any], out: Any) -> Any:
    return emitted(R.call_dps_packed(name, _listed(args), _types(out)), name)


# Debugging


@operator
def debug_func(name: str, *args: Any, _line_info: str | None = None) -> None:
    """The registered function gets the place of this call, and then `args`."""
    exporter, span = Exporter.current(), here()
    if (io := exporter.io_effect) is None:
        raise CompileError("a model can print or call a debugging function only with `debug=True`", span)
    if len(exporter.builder._functions) > 1:
        raise refused("a subroutine cannot print or call a debugging function", "set `define_subroutine` to False")
    place = expr.Text(_line_info or f"{span.source.name}:{span.line}")
    io.effect = exporter.builder.emit(R.call_pure_packed(_INVOKE, io.effect, name, place, *args, ty_args=ANY), "_io")


@operator
def print_(tensor: Tensor) -> None:
    debug_func(_PRINT, tensor)


def _invoke(io: Any, name: str, *args: Any) -> Any:
    host_function(name)(*args)
    return io


def _print(place: str, tensor: Any) -> None:
    print(f"{place}: shape = {tensor.shape}, dtype = {tensor.dtype}, data =\n{tensor}")


HOST_FUNCTIONS.update({_INVOKE: _invoke, _PRINT: _print})


# Refusals


def _refuse(places: str, names: str, reason: str, advice: str | None = None) -> None:
    """Each is a class, so that a script may still name it in an annotation or as a base."""

    def refusal(name: str) -> type:
        def fail(*args: Any, **named: Any) -> NoReturn:
            raise refused(f"`{name}` is not supported: {reason}", advice)

        return type(name, (), {"__new__": fail})

    offer(places, **{name: refusal(name) for name in names.split()})


_refuse(OP, "ccl_allreduce ccl_allgather ccl_broadcast_from_worker0", "batonvm runs in one process")
_refuse(
    f"{NN} {NN}.extern {NN}.exporter",
    "ExternModule ObjectModule SourceModule add_extern",
    "batonvm links no C++",
    "register a function of Python for nn.extern, or write a @T.prim_func for nn.tensor_ir_op",
)
_refuse(
    f"{NN}.llm {NN}.llm.kv_cache",
    "PagedKVCache TIRPagedKVCache FlashInferPagedKVCache",
    "batonvm has no paged KV cache",
    "use nn.KVCache",
)
