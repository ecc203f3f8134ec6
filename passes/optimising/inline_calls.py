"""Copy a function to where it is called, with the types and the function arguments of that call.

A small function takes the place of its call, even of its own, unless that is a tail call and so a loop already. One
that only passes its function arguments on to itself, as `map` does, becomes a local function that uses them directly:
closure conversion then makes direct calls of that, on unboxed scalars.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pyrsistent import pvector

from ...base.errors import Span
from ...ir.expr import (
    ATOMS,
    INLINE,
    NOTHING,
    Binding,
    Block,
    Call,
    Expr,
    Function,
    Global,
    Var,
    global_called,
    tail_values,
)
from ...ir.module import Module
from ...ir.traversal import map_children, map_nodes, nodes_in, size_up_to, used_by
from ...ir.types import FuncType, Hole, TensorType, Type, TypeTooLargeError, substitute
from ..machinery.builder import BlockBuilder
from ..machinery.call_graph import recursive_groups
from ..machinery.dedup import fresh_copy
from ..machinery.forms import LOWERED, Form, compiler_pass
from ..machinery.inlining import inlined, keeps_tail_calls
from ..type_rules.unification import MismatchError, Solver
from .self_inlining import SMALL, calls_of, inlined_into_itself

# In nodes.
_MAX_SPECIALISED = 400
_MAX_GROWTH = 3_000  # of one caller
_MAX_ASKED = 100_000  # the same, by functions that ask for it
_MAX_DEPTH = 4  # of copies within copies


@compiler_pass(needs=[*LOWERED, Form.UNFUSED])
def inline_calls(module: Module) -> Module:
    alone = set()  # the functions that no other calls back
    for group in recursive_groups(module):
        for name in group:
            module = module.with_functions({name: _Inliner(module, alone).visit(module.functions[name], 0)})
        alone.update(group if len(group) == 1 else ())
    module = module.with_functions({name: inlined_into_itself(module.functions[name], name) for name in sorted(alone)})
    return used_by(sorted(module.entries), module) if module.entries else module


def _own_uses(function: Function, name: str) -> list[Global]:
    return [used for used in nodes_in(function, Global) if used.name == name]


class _Inliner:
    """For one caller."""

    def __init__(self, module: Module, alone: set[str]) -> None:
        self._module, self._alone, self._allowance = module, alone, _MAX_GROWTH
        self._functions: dict[Expr, Expr] = {}  # for each variable that names a known function, its first name
        self._asked = 0
        self._tails: set[Expr] = set()

    def visit(self, node: Any, depth: int) -> Any:
        if isinstance(node, Function):
            self._tails.update(tail_values(node.body))
        if not isinstance(node, Block):
            return node if isinstance(node, ATOMS) else map_children(node, lambda child: self.visit(child, depth))
        out = BlockBuilder(self._module)
        for binding in node.bindings:
            self._binding(binding, out, depth)
        return node.with_bindings(out.bindings)

    def _binding(self, binding: Binding, out: BlockBuilder, depth: int) -> None:
        var, value = binding.var, binding.value
        if isinstance(value, Call) and value.span and value in self._tails:  # in a copy, it may have to wait
            value = replace(value, span=replace(value.span, is_tail_call=True))
        if known := var if isinstance(value, Function) else self._known(value):
            self._functions[var] = known
        match value:
            case Call(Global(name)) if name in self._alone and self._copy_callee(binding, value, name, out, depth):
                return
        out.rebind(binding, self.visit(value, depth))

    def _known(self, atom: Expr) -> Expr | None:
        return atom if isinstance(atom, Global) else self._functions.get(atom)

    def _copy_callee(self, binding: Binding, call: Call, name: str, out: BlockBuilder, depth: int) -> bool:
        function = self._module.functions[name]
        size = 0 if depth == 0 and self._may_ask(function, name) else size_up_to(function, _MAX_SPECIALISED)
        if depth >= _MAX_DEPTH or size > min(_MAX_SPECIALISED, self._allowance):
            return False
        if not (retype := self._instance(function, self._types_at(binding, call))):
            return False
        is_recursive, fixed = bool(_own_uses(function, name)), self._fixed_functions(function, name, call, retype)
        # A fault in the prelude is blamed on the call into it, so that call must stay.
        if size <= SMALL and not is_recursive and not function.is_library:
            if not keeps_tail_calls(function, binding, retype):
                return False
            self._allowance -= size
            for inner in inlined(function, binding, call, retype):
                self._binding(inner, out, depth + 1)
            return True
        if not (fixed or _gains_unboxed_scalars(function, retype)) or not self._recurses_plainly(function, name):
            return False
        self._allowance -= size
        local, copy = self._specialised(function, name, fixed, retype)
        self._functions[local] = out.bind(local, self.visit(copy, depth + 1))
        out.bind(binding.var, _without(call, local, fixed, _at_callee(call) if function.is_library else call.span))
        return True

    def _may_ask(self, function: Function, name: str) -> bool:
        """To be inlined, whatever its size."""
        if not function.attrs.get(INLINE) or _own_uses(function, name):
            return False
        self._asked += size_up_to(function, _MAX_ASKED)
        return self._asked <= _MAX_ASKED

    def _types_at(self, site: Binding, call: Call) -> tuple[Type, ...]:
        return (*map(self._module.type_of, call.args), site.var.type)

    def _instance(self, function: Function, given: tuple[Type, ...]) -> Callable[[Type], Type] | None:
        """What turns the callee's types into those of a call."""
        if any(isinstance(type, FuncType) and type.type_params for type in given):
            return None
        solver, holes = Solver(ignores_sizes=True), {param: Hole() for param in function.type_params}
        try:
            for declared, actual in zip(function.type.parts, given, strict=True) if holes else ():
                solver.unify(substitute(declared, holes), actual)
        except (MismatchError, TypeTooLargeError):
            return None
        types = {param: solver.settled(hole) for param, hole in holes.items()}
        return (
            None
            if any(type.size > _MAX_SPECIALISED for type in types.values())
            else lambda type: substitute(type, types)
        )

    def _fixed_functions(
        self, function: Function, name: str, call: Call, retype: Callable[[Type], Type]
    ) -> dict[int, Expr]:
        """The arguments that are known functions, and that the callee's own calls pass on unchanged."""
        own_calls = calls_of(function, name)
        return {
            at: known
            for at, param in enumerate(function.params)
            if (known := self._known(call.args[at]))
            and self._module.type_of(known) is retype(param.type)
            and all(each.args[at] is param for each in own_calls)
        }

    def _recurses_plainly(self, function: Function, name: str) -> bool:
        """It only ever calls itself, and at its own types."""
        own_calls = calls_of(function, name)
        sites = {site.value: site for site in nodes_in(function, Binding)}
        types = {self._types_at(sites[call], call) for call in own_calls}
        return len(own_calls) == len(_own_uses(function, name)) and types <= {function.type.parts}

    def _specialised(
        self, function: Function, name: str, fixed: dict[int, Expr], retype: Callable[[Type], Type]
    ) -> tuple[Var, Function]:
        params = pvector([param for at, param in enumerate(function.params) if at not in fixed])
        rest = replace(function, params=params, type_params=(), attrs=NOTHING)
        itself = Var(name, retype(rest.type))

        def redirected(call: Call) -> Call:
            return _without(call, itself, fixed, call.span) if global_called(call) == name else call

        known = {function.params[at]: atom for at, atom in fixed.items()}
        return itself, fresh_copy(map_nodes(rest, Call, redirected), known, retype)


def _gains_unboxed_scalars(function: Function, retype: Callable[[Type], Type]) -> bool:
    changed = [retype(type) for type in function.type.parts if retype(type) is not type]
    return any(isinstance(type, TensorType) and not type.shape for type in changed)


def _at_callee(call: Call) -> Span | None:
    """The call's span, cut to the name that a fault in the prelude quotes."""
    name = call.callee.span
    return replace(call.span, source=name.source, start=name.start, end=name.end) if name and call.span else name


def _without(call: Call, callee: Var, fixed: dict[int, Expr], span: Span | None) -> Call:
    return Call(callee, pvector([arg for at, arg in enumerate(call.args) if at not in fixed]), span=span or call.span)
