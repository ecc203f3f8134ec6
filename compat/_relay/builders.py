"""`ScopeBuilder`, `while_loop`, and reading Relay's text."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ...base.errors import Source
from ...frontend.relay.node_graph import constants_section
from ...frontend.relay.parser import parse_relay
from ...passes.checking.checks import normalize
from ...passes.requested.nest import nested
from .._core.modules import IRModule, checked
from .._core.namespaces import offered
from .._core.numbers import viewed
from .._core.objects import Attrs, blamed, refused, unwrapped
from .expressions import Constant, Function, If, Let, Tuple, Var, view
from .types import TensorType, Type


@dataclass
class _Scope:
    lets: list[tuple[Var, Any]] = field(default_factory=list)
    result: Any = None
    open_if: tuple[Any, Any] | None = None  # a condition and a branch that wait for their `else_scope`

    def finished(self) -> Any:
        if self.result is None:
            raise refused("an if_scope needs an else_scope" if self.open_if else "the scope must end with `ret`")
        body = self.result
        for variable, value in reversed(self.lets):
            body = Let(variable, value, body)
        return body


@offered("relay relay.scope_builder")
class ScopeBuilder:
    def __init__(self) -> None:
        self._scopes = [_Scope()]

    def let(self, var: Any, value: Any) -> Var:
        name, type = var if isinstance(var, tuple | list) else (var, None)
        variable = (
            var if isinstance(var, Var) else Var(name, type if isinstance(type, Type | None) else TensorType((), type))
        )
        self._scopes[-1].lets.append((variable, value))
        return variable

    def ret(self, value: Any) -> None:
        if self._scopes[-1].result is not None:
            raise refused("this scope already has a result")
        self._scopes[-1].result = value

    @contextmanager
    def if_scope(self, cond: Any) -> Iterator[None]:
        self._scopes.append(_Scope())
        yield
        self._scopes[-1].open_if = cond, self._scopes.pop().finished()

    @contextmanager
    def else_scope(self) -> Iterator[None]:
        if (open_if := self._scopes[-1].open_if) is None:
            raise refused("an else_scope must follow an if_scope")
        self._scopes.append(_Scope())
        yield
        self.ret(If(*open_if, self._scopes.pop().finished()))

    def get(self) -> Any:
        return self._scopes[-1].finished()


@offered("relay.loops")
def while_loop(cond: Callable[..., Any], loop_vars: Sequence[Any], loop_bodies: Callable[..., Any]) -> Any:
    """A function from the first values of the variables to a tuple of their last."""
    loop = Var("while_loop")
    params = [
        Var(each.name_hint, each.type_annotation) if isinstance(each, Var) else Var("state") for each in loop_vars
    ]
    return Let(loop, Function(params, If(cond(*params), loop(*loop_bodies(*params)), Tuple(params))), loop)


@offered("relay relay.parser parser", "parse", "fromtext")
def parse(
    source: str, source_name: str = "from_string", init_module: Any = None, init_meta_table: Any = None
) -> IRModule:
    if init_meta_table:
        source += _metadata_section(init_meta_table)
    with blamed():
        module = IRModule._of(checked(parse_relay(Source(source_name, source))))
    if init_module is not None:
        module, parsed = init_module.clone(), module
        module.update(parsed)
    return module


@offered("relay relay.parser parser")
def parse_expr(source: str) -> Any:
    """As in TVM, types are not checked."""
    with blamed():
        functions = normalize(parse_relay(Source("from_string", source))).functions
        if list(functions) != ["main"]:
            raise refused("this text is no single expression", "read a module with relay.parse")
        main = view(nested(functions["main"])[0])
    return main if source.partition("]\n")[2 if "#[version" in source else 0].lstrip().startswith("fn") else main.body


def _metadata_section(table: Mapping[str, Any]) -> str:
    constants = table.get("relay.Constant", ())
    if set(table) != {"relay.Constant"} or not all(isinstance(each, Constant) for each in constants):
        raise refused('init_meta_table may hold only constants, under "relay.Constant"')
    return "\n#[metadata]\n" + constants_section([each._node.value for each in constants])


@offered("ir ir.attrs")
def make_node(type_key: str, **fields: Any) -> Attrs:
    if type_key not in ("DictAttrs", "ir.DictAttrs"):
        raise refused(f"a node of the kind `{type_key}` cannot be made: only DictAttrs can")
    return viewed(unwrapped(fields))
