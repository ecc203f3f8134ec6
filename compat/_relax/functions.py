"""Relax's functions and kernels, and how a module gives them out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
from pyrsistent import pmap, pvector

from ...base.errors import CompileError
from ...frontend.relax.operands import as_attribute
from ...frontend.relax.printer import print_function, print_relax
from ...ir import expr
from ...ir.module import EMPTY_RELAX, Module
from ...ir.relations import free_symbols
from ...ir.types import Hole, PrimType
from ...ir.user_kernel import UserKernel
from ...passes.checking.normalize_relax import Normalizer
from ...passes.machinery.dedup import with_own_symbols
from ...passes.requested.inline_chosen import with_calls_inlined
from ...passes.requested.substitute_params import substitute_params, substitute_symbols
from .._core.modules import LANGUAGES, BaseFunc, IRModule, without
from .._core.namespaces import offered
from .._core.numbers import SizeVar, viewed
from .._core.objects import Array, Attrs, blamed, refused, unwrapped
from .._core.values import NDArray
from .expressions import (
    EXPR,
    Constant,
    Expr,
    PrimValue,
    ShapeExpr,
    Var,
    Viewing,
    block_of,
    context_of,
    function_text,
    node_of,
    part,
    view,
)
from .types import VIEWS, struct_info_of, type_from, view_of


def _attached(value: Any) -> Any:
    if isinstance(value, NDArray):
        return expr.AttachedTensor(unwrapped(value))
    return tuple(map(_attached, value)) if isinstance(value, list | tuple) else as_attribute(unwrapped(value))


def _attribute_view(value: Any) -> Any:
    if isinstance(value, expr.AttachedTensor):
        return NDArray(value.array)
    return Array(map(_attribute_view, value)) if isinstance(value, tuple) else viewed(value)


class Definition(Viewing, BaseFunc):
    """Our IR says only whether it is private. TVM's gives a public one its name as the attribute `global_symbol`."""

    _language = "relax"
    _name: str | None = None

    def _like(self, node: Any) -> Self:
        made = self._in(self._context, node)
        made._name = self._name
        return made

    @property
    def attrs(self) -> Attrs:
        is_public = self._name and not self._node.is_private
        attrs = self._node.attrs.set("global_symbol", self._name) if is_public else self._node.attrs
        return Attrs(attrs, _attribute_view)

    def with_attr(self, attr_key_or_dict: Any, attr_value: Any = None) -> Self:
        given = attr_key_or_dict if isinstance(attr_key_or_dict, Mapping) else {attr_key_or_dict: attr_value}
        with blamed():
            attrs = self._node.attrs.update({str(key): _attached(value) for key, value in given.items()})
        is_private = self._node.is_private and "global_symbol" not in attrs
        made = self._like(replace(self._node, attrs=attrs.discard("global_symbol"), is_private=is_private))
        made._name = attrs.get("global_symbol", self._name)
        return made

    with_attrs = with_attr

    def without_attr(self, attr_key: str) -> Self:
        is_private = self._node.is_private or attr_key == "global_symbol"
        return self._like(replace(self._node, attrs=self._node.attrs.discard(attr_key), is_private=is_private))

    def _added_to(self, module: Module, name: str) -> Module:
        module = without(module, name)
        if isinstance(self._node, UserKernel):
            return replace(module, kernels=module.kernels.set(name, self._node))
        return module.with_functions({name: self._node})

    def _as_module(self) -> IRModule:
        return IRModule({self.attrs.get("global_symbol", "main"): self})


@offered("tir tir.function tirx tirx.function")
@view_of(UserKernel)
class PrimFunc(Definition):
    def __init__(self, *args: Any, **named: Any) -> None:
        raise refused("a kernel cannot be built of TIR's nodes", "write it with @T.prim_func")

    def script(self, **options: Any) -> str:
        name = self._name or "main"
        return print_function(self._added_to(EMPTY_RELAX, name), name)


@offered(EXPR)
@view_of(expr.Function)
class Function(Definition, Expr):
    def __init__(
        self,
        params: Iterable[Var],
        body: Any,
        ret_struct_info: Any = None,
        is_pure: bool = True,
        attrs: Any = None,
        span: Any = None,
        *,
        ret_ty: Any = None,
    ) -> None:
        given, block = ret_ty if ret_struct_info is None else ret_struct_info, block_of(node_of(body))
        params = [_as_parameter(param) for param in params]
        if not all(isinstance(param, Var) for param in params):
            raise refused("the parameters of a function must be variables")
        result = Hole() if given is None else type_from(given)
        nodes = pvector([param._node for param in params])
        self._hold(expr.Function(nodes, block, result, (), pmap(), is_pure, True), body)
        if given is None:
            with suppress(CompileError), blamed():  # its callees may be added later
                self._node = replace(self._node, result_type=Normalizer(self._context).function(self._node).result_type)
        vars(self).update(vars(self.with_attr(attrs or {})))

    @staticmethod
    def create_empty(params: Any, ret_ty: Any, is_pure: bool = True, attrs: Any = None, span: Any = None) -> Function:
        """A signature, for callers to be built before the body is."""
        return Function(params, view(expr.Text(None)), ret_ty, is_pure, attrs)

    params, body = part("params"), part("body")
    ret_struct_info = ret_ty = property(lambda self: struct_info_of(self._node.result_type))
    struct_info = property(lambda self: struct_info_of(self._node.type))  # type: ignore[assignment]
    is_pure = property(lambda self: self._node.is_pure)

    def script(self, **options: Any) -> str:
        return function_text(self._node, self._name or "main", self._context)

    def bind_params(self, binding_map: Mapping[Any, Any]) -> Function:
        values = {}
        for key, value in binding_map.items():
            param = _only(self._node.params, key, "parameter")
            if param in values:
                raise refused(f"the parameter `{param.name}` is bound twice")
            is_array = isinstance(value, np.ndarray | NDArray)
            is_shape = isinstance(value, list | tuple) and isinstance(view(param.type), VIEWS[expr.ShapeType])
            if type(value) in (int, float) and isinstance(param.type, PrimType):
                value = PrimValue(value, param.type.dtype)
            values[param] = node_of(Constant(value) if is_array else ShapeExpr(value) if is_shape else value)
        with blamed():
            return self._like(substitute_params(self._node, values, self._context))

    def bind_symbolic_vars(self, binding_map: Mapping[Any, Any]) -> Function:
        symbols = self._node.type.symbols
        values = {_only(symbols, key, "symbolic variable"): unwrapped(value) for key, value in binding_map.items()}
        if len(values) < len(binding_map):
            raise refused("a symbolic variable is bound twice")
        with blamed():
            function = substitute_symbols(self._node, values, self._context)
        if undefined := free_symbols(function.type):
            raise refused(f"no parameter would give a value to `{min(symbol.name for symbol in undefined)}`")
        return self._like(function)

    def inline_functions(self, function_map: Mapping[Any, Function]) -> Function:
        callees = {getattr(key, "name_hint", key): function._node for key, function in function_map.items()}
        if len(callees) < len(function_map):
            raise refused("two of the functions to inline have one name").of_kind(ValueError)
        module = context_of(self, list(function_map.values())).with_functions(callees)
        with blamed():
            return self._like(with_calls_inlined(self._node, callees, module))


def _as_parameter(param: Any) -> Any:
    """In TVM 0.27 a symbol is a variable like any other."""
    return view(expr.Var(param.name, PrimType("int64", param._node))) if isinstance(param, SizeVar) else param


@offered("relax.utils")
def copy_with_new_vars(func: Function) -> Function:
    with blamed():
        return func._like(with_own_symbols(func._node))


def _only(candidates: Iterable[Any], key: Any, kind: str) -> Any:
    found = [each for each in candidates if each is unwrapped(key) or (isinstance(key, str) and each.name == key)]
    if len(found) != 1:
        raise refused(f"the function has {'more than one' if found else 'no'} {kind} `{key}`")
    return found[0]


def definitions_in(module: IRModule) -> Iterator[tuple[str, Function]]:
    return ((name, module[name]) for name in sorted(module._written.functions))


class _Relax:
    def function(self, module: Module, name: str, is_checked: bool) -> Any:
        made = view(module.functions.get(name) or module.kernels[name], module)
        made._name = name
        return made

    def call(self, callee: Any, args: Any) -> Any:
        return VIEWS[expr.Call](callee, args)

    def text(self, module: Module) -> str:
        return print_relax(module)


LANGUAGES["relax"] = _Relax()
