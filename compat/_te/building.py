"""From tensor expressions to kernels: `create_prim_func`, `emit_te`, and the default schedule."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from ...frontend.relax.made_kernels import members_being_read
from ...frontend.relax.operands import as_attribute
from ...frontend.tensor_expressions import tensors
from ...frontend.tensor_expressions.lowering import kernel_of
from ...frontend.tensor_expressions.relax_calls import RelaxCall
from ...ir import expr
from ...ir.scalar import Local
from ...ir.symbolic import Symbol
from ...passes.machinery.module_builder import ModuleBuilder
from .._core.modules import IRModule, as_module
from .._core.namespaces import offer, offered
from .._core.numbers import at_users_line
from .._core.objects import refused, unwrapped
from .._relax.calls import SCRIPT_R
from .._relax.expressions import Expr, context_of, merged, view
from .._relax.running import build_kernels
from .._relax.types import type_from
from .scalars import TE, listed
from .tensors import Operation, Tensor, only_tensors, theirs

_NO_SCHEDULES = "batonvm arranges the loops itself, so leave the schedule as `te.create_schedule` gives it"


def _prim_func(args: Any, name: str, results: Any = ()) -> Any:
    params = unwrapped(listed(args))
    if not all(isinstance(each, tensors.Tensor | Symbol | Local) for each in params):
        raise refused("the arguments of a kernel are tensors and variables")
    with at_users_line():
        return view(kernel_of(params, results)).with_attr("global_symbol", name)


@offered(TE)
def create_prim_func(ops: Any, index_dtype_override: Any = None) -> Any:
    """Indices always have 64 bits."""
    return _prim_func(ops, "main")


def relax_call(members: ModuleBuilder, func: Callable[..., Any], args: Any, named: Mapping[str, Any]) -> Any:
    """The Relax for `func` on these values. Its kernels are added to `members`."""
    call, named, given = RelaxCall(members.add), dict(named), list[Expr]()
    hint, attrs = named.pop("primfunc_name_hint", None), named.pop("primfunc_attrs", None)
    for keyword in ("ty_args", "sinfo_args"):  # they only say on which devices the results lie
        named.pop(keyword, None)

    def argument(value: Any) -> Any:
        if isinstance(value, Expr):
            given.append(value)
            is_text = isinstance(value._node, expr.Text)
            return value._node.value if is_text else theirs(call.argument(value._node, type_from(value.struct_info)))
        if isinstance(value, list | tuple):
            return (tuple if isinstance(value, tuple) else list)(map(argument, value))
        return {key: argument(item) for key, item in value.items()} if isinstance(value, dict) else value

    with at_users_line():
        args, named = argument(args), argument(named)
    results = only_tensors(func(*args, **named), "the result of a tensor expression")
    with at_users_line():
        name = hint or getattr(func, "__name__", "kernel")
        node = call.result(results, name, as_attribute(unwrapped(attrs or {})), wants_kernel=bool(hint))
    return view(node, merged(context_of(given), members.module))


@offered(SCRIPT_R)
def emit_te(func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if (members := members_being_read()) is None:
        raise refused("`R.emit_te` belongs in an @R.function", "a BlockBuilder has its own `emit_te`")
    return relax_call(members, func, args, kwargs)


class _Unschedulable:
    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise refused(f"the schedule primitive `{name}` is not supported", _NO_SCHEDULES)


@offered("te te.schedule")
class Stage(_Unschedulable):
    def __init__(self, op: Operation) -> None:
        self.op = op

    def __repr__(self) -> str:
        return f"stage({self.op.name})"


@offered("te te.schedule", "Schedule", "create_schedule")
class Schedule(_Unschedulable):
    """Only the default one."""

    def __init__(self, ops: Any) -> None:
        if not all(isinstance(each, Operation) for each in listed(ops)):
            raise refused("a schedule is made of operations, as in `te.create_schedule(tensor.op)`")
        self.outputs = listed(ops)
        self._results = [tensor for each in self.outputs for tensor in each._node.outputs]

    def __getitem__(self, key: Any) -> Stage:
        return Stage(key.op if isinstance(key, Tensor) else key)

    stages = property(lambda self: [self[theirs(each.outputs[0])] for each in tensors.stages_for(self._results)])

    def normalize(self) -> Schedule:
        return self


@offered("tvm driver")
def lower(inp: Any, args: Any = None, name: str = "main", binds: Any = None, simple_mode: bool = False) -> IRModule:
    if not isinstance(inp, Schedule):
        return as_module(inp)
    if binds or args is None:
        raise refused("a schedule is lowered with the list of its arguments, and without `binds`")
    return IRModule({name: _prim_func(args, name, inp._results)})


@offered("tvm driver")
def build(inputs: Any, args: Any = None, target: Any = None, *others: Any, **options: Any) -> Any:
    if isinstance(inputs, Schedule):
        inputs, args = lower(inputs, args, options.get("name", "default_function"), options.get("binds")), None
    return build_kernels(inputs, args, target, *others, **options)


def _refusal(name: str, reason: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **named: Any) -> NoReturn:
        raise refused(f"`te.{name}` is not supported: {reason}")

    return refuse


_REFUSED = dict.fromkeys(("extern", "extern_primfunc"), "a kernel cannot call out, so write R.call_dps_packed")
_REFUSED |= dict.fromkeys(("thread_axis", "decl_tensor_intrin"), "it serves only schedules")
offer(TE, **{name: _refusal(name, reason) for name, reason in _REFUSED.items()})
