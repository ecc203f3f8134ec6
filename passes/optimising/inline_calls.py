"""Copy a function to where it is called, with the types and the function arguments of that call.

A small function takes the place of its call, and a small recursive one is unrolled. One that only passes its
function arguments on to itself, as `map` does, becomes a local function that uses them directly: closure conversion
then makes direct calls of that, on unboxed scalars.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any

from pyrsistent import pvector

from ...base.errors import Span
from ...ir.expr import ATOMS, NOTHING, Binding, Block, Call, Expr, Function, Global, Pattern, Var, tail_binding
from ...ir.module import Module
from ...ir.traversal import map_children, walk
from ...ir.types import UNIT, FuncType, Hole, TensorType, Type, TypeTooLargeError, substitute
from ..machinery.builder import BlockBuilder
from ..machinery.call_graph import recursive_groups
from ..machinery.dedup import fresh_copy
from ..machinery.forms import LOWERED, Form, compiler_pass
from ..type_rules.unification import MismatchError, Solver, holes_in

# In nodes.
_SMALL = 60
_MAX_UNROLLED_TWICE = 300
_MAX_SPECIALISED = 400
_MAX_GROWTH = 3_000  # of one caller
_MAX_DEPTH = 4  # of copies within copies


@compiler_pass(needs=[*LOWERED, Form.UNFUSED])
def inline_calls(module: Module) -> Module:
    alone = set()  # the functions that no other calls back
    for group in recursive_groups(module):
        for name in group:
            module = module.with_functions({name: _Inliner(module, alone).visit(module.functions[name], 0)})
        alone.update(group if len(group) == 1 else ())
    return module.with_functions({name: _unrolled(module, name) for name in sorted(alone)})


def _size(function: Function, limit: int) -> int:
    return sum(1 for _ in islice(walk(function), limit + 1))


def _own_uses(function: Function, name: str) -> list[Any]:
    return [node for node in walk(function) if isinstance(node, Global) and node.name == name]


def _own_calls(function: Function, name: str) -> list[Call]:
    return [
        node
        for node in walk(function)
        if isinstance(node, Call) and isinstance(node.callee, Global) and node.callee.name == name
    ]


def _unrolled(module: Module, name: str) -> Function:
    """Half of the calls of a function that calls itself twice reach only its base case."""
    function = module.functions[name]
    size = _size(function, _SMALL)
    if size > _SMALL or function.type_params or function.is_library or len(_own_calls(function, name)) < 2:
        return function
    once = _with_own_calls_inlined(module, name, function)
    if _size(once, _MAX_UNROLLED_TWICE) + size * len(_own_calls(once, name)) > _MAX_UNROLLED_TWICE:
        return once
    return _with_own_calls_inlined(module, name, once)


def _with_own_calls_inlined(module: Module, name: str, function: Function) -> Function:
    """`function` is the module's function `name`, or an unrolled form of it."""

    def visit(node: Any) -> Any:
        if not isinstance(node, Block):
            return node if isinstance(node, ATOMS) else map_children(node, visit)
        out = BlockBuilder(module)
        for binding in node.bindings:
            if not (binding.value in calls and _splice(fresh_copy(module.functions[name]), binding, out)):
                out.bind(binding.var, visit(binding.value))
        return out.finish(node.result, node.span)

    calls = _own_calls(function, name)
    return visit(function)


def _splice(copy: Function, call: Any, out: BlockBuilder) -> bool:
    """Put the body in place of the binding `call`, unless a renaming would then follow a tail call."""
    if (last := tail_binding(copy.body)) and last.var.type is not call.var.type:
        return False
    for param, arg in zip(copy.params, call.value.args, strict=True):
        out.bind(param, arg)
    out.splice(_inlined_at(call.value.span, copy.body) if call.value.span else copy.body)
    out.bind(call.var, copy.body.result)
    return True


def _inlined_at(call: Span, node: Any) -> Any:
    """So that a fault still lists the call. A function within runs only later, for other callers."""
    if isinstance(node, (*ATOMS, Function, Pattern)):
        return node
    node = map_children(node, lambda child: _inlined_at(call, child))
    if not node.span or not isinstance(node, Expr):
        return node
    return replace(node, span=replace(node.span, inlined_at=(*node.span.inlined_at, call, *call.inlined_at)))


class _Inliner:
    """For one caller."""

    def __init__(self, module: Module, alone: set[str]) -> None:
        self._module, self._alone, self._allowance = module, alone, _MAX_GROWTH
        self._functions: dict[Expr, Expr] = {}  # for each variable that names a known function, its first name

    def visit(self, node: Any, depth: int) -> Any:
        if not isinstance(node, Block):
            return node if isinstance(node, ATOMS) else map_children(node, lambda child: self.visit(child, depth))
        out = BlockBuilder(self._module)
        for binding in node.bindings:
            self._binding(binding, out, depth)
        return out.finish(node.result, node.span)

    def _binding(self, binding: Binding, out: BlockBuilder, depth: int) -> None:
        var, value = binding.var, binding.value
        if known := var if isinstance(value, Function) else self._known(value):
            self._functions[var] = known
        is_candidate = isinstance(value, Call) and isinstance(value.callee, Global) and value.callee.name in self._alone
        if not (is_candidate and depth < _MAX_DEPTH and self._copy_callee(binding, out, depth)):
            out.bind(var, self.visit(value, depth))

    def _known(self, atom: Expr) -> Expr | None:
        return atom if isinstance(atom, Global) else self._functions.get(atom)

    def _copy_callee(self, binding: Any, out: BlockBuilder, depth: int) -> bool:
        call, name = binding.value, binding.value.callee.name
        function = self._module.functions[name]
        size = _size(function, _MAX_SPECIALISED)
        if size > min(_MAX_SPECIALISED, self._allowance) or not (retype := self._instance(function, binding)):
            return False
        is_recursive, fixed = bool(_own_uses(function, name)), self._fixed_functions(function, call, retype)
        # A fault in the prelude is blamed on the call into it, so that call must stay.
        if size <= _SMALL and not is_recursive and not function.is_library:
            spliced = BlockBuilder(self._module)
            if not _splice(fresh_copy(function, retype=retype), binding, spliced):
                return False
            self._allowance -= size
            for inner in spliced.bindings:
                self._binding(inner, out, depth + 1)
            return True
        if not (fixed or _gains_unboxed_scalars(function, retype)) or not self._recurses_plainly(function, name):
            return False
        self._allowance -= size
        local, copy = self._specialised(function, name, fixed, retype)
        self._functions[local] = out.bind(local, self.visit(copy, depth + 1))
        out.bind(binding.var, _without(call, local, fixed, call.callee.span if function.is_library else call.span))
        return True

    def _instance(self, function: Function, binding: Any) -> Callable[[Type], Type] | None:
        """What turns the callee's types into those of this call."""
        given = [*map(self._module.type_of, binding.value.args), binding.var.type]
        if any(isinstance(type, FuncType) and type.type_params for type in given):
            return None
        solver, holes = Solver(ignores_sizes=True), {param: Hole() for param in function.type_params}
        try:
            for declared, actual in zip(function.type.parts, given, strict=True) if holes else ():
                solver.unify(substitute(declared, holes), actual)
        except (MismatchError, TypeTooLargeError):
            return None
        found = {param: solver.resolve(hole) for param, hole in holes.items()}
        types = {param: substitute(type, dict.fromkeys(holes_in(type), UNIT)) for param, type in found.items()}
        return (
            None
            if any(type.size > _MAX_SPECIALISED for type in types.values())
            else lambda type: substitute(type, types)
        )

    def _fixed_functions(self, function: Function, call: Any, retype: Callable[[Type], Type]) -> dict[int, Expr]:
        """The arguments that are known functions, and that the callee's own calls pass on unchanged."""
        own_calls = _own_calls(function, call.callee.name)
        return {
            at: known
            for at, param in enumerate(function.params)
            if (known := self._known(call.args[at]))
            and self._module.type_of(known) is retype(param.type)
            and all(each.args[at] is param for each in own_calls)
        }

    def _recurses_plainly(self, function: Function, name: str) -> bool:
        """It only ever calls itself, and at its own types."""
        own_calls = _own_calls(function, name)
        calls = [node for node in walk(function) if isinstance(node, Binding) and node.value in own_calls]
        types = [(*map(self._module.type_of, each.value.args), each.var.type) for each in calls]  # type: ignore[attr-defined]
        return len(calls) == len(_own_uses(function, name)) and all(each == function.type.parts for each in types)

    def _specialised(
        self, function: Function, name: str, fixed: dict[int, Expr], retype: Callable[[Type], Type]
    ) -> tuple[Var, Function]:
        params = pvector([param for at, param in enumerate(function.params) if at not in fixed])
        rest = replace(function, params=params, type_params=(), attrs=NOTHING)
        itself = Var(name, retype(rest.type))

        def redirected(node: Any) -> Any:
            if isinstance(node, Call) and isinstance(node.callee, Global) and node.callee.name == name:
                return _without(node, itself, fixed, node.span)
            return node if isinstance(node, ATOMS) else map_children(node, redirected)

        return itself, fresh_copy(redirected(rest), {function.params[at]: known for at, known in fixed.items()}, retype)


def _gains_unboxed_scalars(function: Function, retype: Callable[[Type], Type]) -> bool:
    changed = [retype(type) for type in function.type.parts if retype(type) is not type]
    return any(isinstance(type, TensorType) and not type.shape for type in changed)


def _without(call: Call, callee: Var, fixed: dict[int, Expr], span: Span | None) -> Call:
    return Call(callee, pvector([arg for at, arg in enumerate(call.args) if at not in fixed]), span=span or call.span)
