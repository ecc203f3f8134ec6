"""Check that a module has the forms that the passes so far have promised."""

from __future__ import annotations

from collections.abc import Callable, Collection

from ..base.errors import CompileError
from ..ir.expr import Binding, Call, Clause, Flow, Function, Global, Node, Var
from ..ir.module import Module
from ..ir.traversal import binders, types_in, walk
from .checking.checks import infer_types, rules_of, well_formed
from .checking.scopes import unnamed_operand
from .lowering.compile_matches import is_flat
from .machinery.forms import Form


def require_forms(module: Module, forms: Collection[Form], ignores_sizes: bool = False) -> None:
    if Form.WELL_FORMED in forms:
        well_formed(module)
    if Form.TYPED in forms:
        infer_types(module, ignores_sizes)
    tests = [(form, breaks) for form, breaks in _Nodes(module).tests().items() if form in forms]
    for function in module.functions.values() if tests else ():
        for node in walk(function):
            for form, breaks in tests:
                if breaks(node):
                    raise CompileError(f"it is not so that {form.value}", node.span or function.span)


class _Nodes:
    """For one walk over a module: whether a node breaks a form."""

    def __init__(self, module: Module) -> None:
        self._operands = rules_of(module).operands
        self._bound: set[Var] = set()

    def tests(self) -> dict[Form, Callable[[Node], object]]:
        return {
            Form.NAMED: lambda node: unnamed_operand(node, self._operands),
            Form.BOUND_ONCE: self._binds_again,
            Form.EXPLICIT: _is_implicit,
            Form.UNFUSED: lambda node: isinstance(node, Function) and node.is_primitive,
            Form.FLAT_MATCHES: lambda node: isinstance(node, Clause) and not is_flat(node),
            Form.CLOSED: lambda node: isinstance(node, Binding) and _is_open_function(node.value),
        }

    def _binds_again(self, node: Node) -> bool:
        expected = len(self._bound) + len(bound := binders(node))
        self._bound.update(bound)
        return len(self._bound) < expected


def _is_implicit(node: Node) -> bool:
    is_in_dataflow = isinstance(node, Binding) and node.flow is not Flow.ORDINARY
    return is_in_dataflow or any(type.symbols for type in types_in(node))


def _is_open_function(value: Node) -> bool:
    if not isinstance(value, Function):
        return False
    calls = [each.value for each in value.body.bindings if isinstance(each.value, Call)]
    return len(calls) != 1 or not isinstance(calls[0].callee, Global)
