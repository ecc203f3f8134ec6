"""`relax.BlockBuilder`."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from pyrsistent import pvector

from ...ir import expr
from ...ir.expr import Flow
from ...ir.module import EMPTY_RELAX
from ...ir.traversal import with_names
from ...ir.types import Hole, Type
from ...passes.checking.normalize_relax import Normalizer
from ...passes.machinery.module_builder import ModuleBuilder
from .._core.modules import GlobalVar, IRModule, as_module, in_language
from .._core.namespaces import offered
from .._core.objects import Entered, blamed, here, refused
from .bindings import Binding, BindingBlock, SeqExpr, block_view, flowing
from .expressions import DATAFLOW_VARIABLES, Var, context_of, node_of, placed, view
from .functions import Definition, Function
from .types import type_from


@dataclass
class _OpenFunction:
    name: str
    params: list[Var] | None
    attrs: dict[str, Any]
    is_pure: bool
    is_finished: bool = False


@dataclass
class _OpenBlock:
    """What it interrupts."""

    bindings: list[expr.Binding]
    flow: Flow
    named: Any


def _node_or_null(value: Any) -> Any:
    def with_nulls(item: Any) -> Any:
        return (
            expr.Text(None) if item is None else list(map(with_nulls, item)) if isinstance(item, list | tuple) else item
        )

    return node_of(with_nulls(value))


@offered("relax relax.block_builder")
class BlockBuilder:
    _entered: ClassVar[Entered[BlockBuilder]] = Entered()

    def __init__(self, mod: Any = None) -> None:
        self._module = ModuleBuilder(EMPTY_RELAX if mod is None else in_language(as_module(mod)._written, "relax"))
        self._out = Normalizer(self._module.module, self._new_var)
        self._functions: list[_OpenFunction] = []
        self._blocks: list[_OpenBlock] = []
        self._scopes: list[Any] = []
        self._values: dict[expr.Var, expr.Expr] = {}
        self._counts: dict[str, int] = {}
        self._handed_out: dict[str, list[GlobalVar]] = {}

    @classmethod
    def current(cls) -> BlockBuilder | None:
        return cls._entered.innermost

    # Bindings

    def get_unique_name(self, name_prefix: str) -> str:
        number = self._counts[name_prefix] = self._counts.get(name_prefix, -1) + 1
        return f"{name_prefix}{number or ''}"

    def _new_var(self, type: Type, flow: Flow, value: expr.Expr, hint: str = "") -> expr.Var:
        var = expr.Var(self.get_unique_name(hint or ("lv" if flow is Flow.LOCAL else "gv")), type, span=here())
        if flow is Flow.LOCAL:
            DATAFLOW_VARIABLES.add(var)
        self._values[var] = value
        return var

    @contextmanager
    def _seeing(self, value: Any) -> Iterator[Normalizer]:
        """The builder's own functions hide those that `value` was made with."""
        own, given = self._module.module, context_of(value)
        tables = {name: ChainMap(getattr(own, name), getattr(given, name)) for name in ("functions", "kernels")}
        self._out.module = own if given is EMPTY_RELAX else replace(own, **tables)
        with blamed():
            yield self._out

    def _view(self, node: Any, source: Any = None) -> Any:
        own, given = self._module.module, context_of(source)
        name = getattr(node, "kernel", None) or getattr(getattr(node, "callee", node), "name", "")
        return view(node, own if given is EMPTY_RELAX or name in self._module else given)

    def normalize(self, expr: Any) -> Any:
        node = node_of(expr)
        if isinstance(expr, GlobalVar | Var):
            return self._view(node, expr)
        with self._seeing(expr) as out:
            kinds: dict[type, Callable[..., Any]] = {Function: out.function, SeqExpr: out.block}
            out.type_of(normal := kinds.get(type(expr), out.value)(node))
        if isinstance(expr, Function):
            return expr._like(normal)
        return expr if normal is node is getattr(expr, "_node", None) else self._view(normal, expr)

    def _emit(self, node: expr.Expr, source: Any, flow: Flow, hint: str) -> Var:
        if not (self._blocks or self._functions):
            raise refused("no block is being built", "emit inside `with bb.function(...)`")
        with self._seeing(source) as out:
            value = out.value(node)
            var = self._new_var(out.type_of(value), flow, value, hint)
            out.append(expr.Binding(var, value, flow, span=var.span))
        return view(var)

    def emit(self, expr: Any, name_hint: str = "") -> Var:
        return self._emit(_node_or_null(expr), expr, self._out.flow, name_hint)

    def match_cast(self, value: Any, struct_info: Any = None, name_hint: str = "", *, ty: Any = None) -> Var:
        cast = placed(expr.MatchCast(node_of(value), type_from(ty if struct_info is None else struct_info)))
        return self._emit(cast, value, self._out.flow, name_hint)

    def emit_output(self, output: Any, name_hint: str = "") -> Var:
        if not self.current_block_is_dataflow():
            raise refused("emit_output must be called inside a dataflow block")
        return self._emit(_node_or_null(output), output, Flow.OUTPUT, name_hint)

    def emit_normalized(self, binding: Binding) -> None:
        self._values[binding._node.var] = binding._node.value
        self._out.append(flowing(binding._node, self.current_block_is_dataflow()))

    def lookup_binding(self, var: Var) -> Any:
        value = self._values.get(var._node)
        return self._view(value.value if isinstance(value, expr.MatchCast) else value)

    def call_te(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        from .._te.building import relax_call  # which builds on this package

        return relax_call(self._module, func, args, kwargs)

    def call_te_with_grad(
        self, func: Callable[..., Any], *args: Any, te_grad_name: str, te_grad_kwargs: Any = None, **kwargs: Any
    ) -> Any:
        """The gradient is dropped, as by `R.call_tir_with_grad`."""
        return self.call_te(func, *args, **kwargs)

    def emit_te(self, func: Callable[..., Any], *args: Any, name_hint: str = "", **kwargs: Any) -> Var:
        return self.emit(self.call_te(func, *args, **kwargs), name_hint)

    # Blocks and scopes

    def current_block_is_dataflow(self) -> bool:
        return self._out.flow is not Flow.ORDINARY

    def _begin(self, flow: Flow) -> None:
        out = self._out
        self._blocks.append(_OpenBlock(out.bindings, out.flow, out.named))
        out.bindings, out.flow, out.named = [], flow, out.named.new_child()

    def _begin_binding_block(self) -> None:
        self._begin(Flow.ORDINARY)

    def _begin_dataflow_block(self) -> None:
        self._begin(Flow.LOCAL)

    def _end_block(self) -> BindingBlock:
        if not self._blocks:
            raise refused("no block is being built")
        out, outer = self._out, self._blocks.pop()
        block = block_view(out.bindings, self.current_block_is_dataflow(), self._module.module)
        out.bindings, out.flow, out.named = outer.bindings, outer.flow, outer.named
        return block

    def begin_scope(self, params: Iterable[Var] | None = None) -> None:
        self._scopes.append(scope := self._out.scope([param._node for param in params or ()]))
        scope.__enter__()

    def end_scope(self) -> None:
        self._scopes.pop().__exit__(None, None, None)

    @contextmanager
    def dataflow(self) -> Iterator[None]:
        self._begin_dataflow_block()
        try:
            yield
        finally:
            block = self._end_block()
            self._out.bindings += block._node.bindings

    @contextmanager
    def testing_scope(self, def_vars: Any = ()) -> Iterator[None]:
        with self.dataflow():
            yield

    # Functions

    @contextmanager
    def function(
        self, name: str, params: Any = None, attrs: Any = None, pure: bool = True, private: bool = False
    ) -> Iterator[None]:
        params = [params] if isinstance(params, Var) else params
        if not all(isinstance(param, Var) for param in params or ()):
            raise TypeError("the parameters of a function must be relax.Var")
        attrs = dict(attrs or {}) | ({} if private else {"global_symbol": name})
        self._functions.append(opened := _OpenFunction(name, params, attrs, pure))
        self._entered.stack.append(self)
        try:
            with self._out.scope([param._node for param in params or ()]):
                yield
        finally:
            self._functions.pop()
            self._entered.stack.pop()
        if not opened.is_finished:
            raise RuntimeError("emit_func_output must be called in a relax function")

    def emit_func_output(self, output: Any, params: Any = None) -> GlobalVar:
        if not self._functions or (opened := self._functions[-1]).is_finished:
            raise RuntimeError("emit_func_output must be called exactly once in a relax function")
        opened.is_finished = True
        if (opened.params is None) == (params is None):
            raise RuntimeError("the parameters must be given once: to `function`, or else to `emit_func_output`")
        if self.current_block_is_dataflow():
            raise RuntimeError("emit_func_output must be called outside the dataflow block")
        params = opened.params if params is None else [params] if isinstance(params, Var) else params
        with self._seeing(output) as out:
            result = out.operand(_node_or_null(output))
            body = expr.Block(pvector(out.bindings), result, span=here())
            nodes = pvector([param._node for param in params or ()])
            function = expr.Function(nodes, body, Hole(), is_pure=opened.is_pure, is_private=True, span=body.span)
            out.symbols = set()  # those of its casts end with it
            function = replace(function, result_type=out.type_of(body))
            if isinstance(function.result_type, Hole) or any(isinstance(node.type, Hole) for node in nodes):
                function = out.function(function)
        if "global_symbol" in opened.attrs and len(self._functions) == 1:
            function = self._clear_name(opened.name, function)
        return self.add_func(view(function).with_attr(opened.attrs), opened.name)

    def _clear_name(self, name: str, function: expr.Function) -> expr.Function:
        """A private function or kernel yields its name to the public `function`, which may call it."""
        if name not in self._module or not self._module[name].is_private:
            return function
        names = {name: self._module.free_name(name)}
        self._module = ModuleBuilder(with_names(self._module.module, names))
        for var in self._handed_out.pop(name, ()):
            vars(var).update(vars(self._view(expr.Global(names[name]))))
        return with_names(EMPTY_RELAX.with_functions({"": function}), names).functions[""]

    def add_func(self, func: Any, func_name: str) -> GlobalVar:
        if not isinstance(func, Definition):
            raise refused(f"a module holds functions and kernels, not a {type(func).__name__}")
        if not func._node.is_private and func_name in self._module:
            raise refused(f"the module already has a function `{func_name}`")
        with blamed():
            var = self._view(expr.Global(self._module.add(func._node, func_name)))
        self._handed_out.setdefault(var.name_hint, []).append(var)
        return var

    def update_func(self, gv: GlobalVar, updated_func: Any) -> None:
        with blamed():
            self._module.update(gv.name_hint, updated_func._node)

    def get(self) -> IRModule:
        return IRModule._of(self._module.module, is_checked=False)

    finalize = get  # names are unique already
