"""Rewrite the functions that recurse to run in steps, as `library.py` describes. The others stay as they are.

`f_step` does the work of `f` up to its next call within the group, and gives that call as a closure. Where a group has
such a call outside tail position, its steps pass along a stack, whose frames are closures of `f_resume`: the code after
that call. `f` itself only runs the steps. It takes a module whose closures are explicit.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pyrsistent import pvector

from ..base.names import NameSupply
from ..ir import expr
from ..ir.expr import Binding, Block, Call, Expr, Function, Global, MakeClosure, Var, constant
from ..ir.module import Module
from ..ir.relations import Fit, fit, standing_alone
from ..ir.traversal import FreeVariables, map_children, walk
from ..ir.types import ANY, FuncType, TupleType, Type
from ..passes.lowering.lift_closures import sizes_used
from ..passes.machinery.builder import BlockBuilder
from ..passes.type_rules.derive_types import derived_type
from .entries import with_entries
from .library import STEP, Library
from .recursion import Callee, arity, call_graph, deep_groups, name_of

_Types = tuple[Type, ...]


def run_in_steps(module: Module, library: Library, has_sound_types: bool) -> Module:
    """With `has_sound_types`, as in Relay, a cast of a call's result cannot fail, and so leaves it a tail call."""
    if not (groups := deep_groups(call_graph(module))):
        return module
    return _Stepping(module, library, groups, has_sound_types).rewritten()


def _helper(params: Sequence[Var], body: Block, result: Type) -> Function:
    return Function(pvector(params), body, result, is_pure=False, is_private=True, span=body.span)


def _invocation(closure: Expr, args: Sequence[Expr]) -> Expr:
    return expr.InvokeClosure(closure, pvector(args), ANY, False)


def _arguments(count: int) -> list[Var]:
    return [Var(f"arg{number}", ANY) for number in range(count)]


class _Stepping:
    def __init__(
        self, module: Module, library: Library, groups: Sequence[Sequence[Callee]], has_sound_types: bool
    ) -> None:
        self.library, self.has_sound_types = library, has_sound_types
        self.module, self._own = library.added_to(module), sorted(module.functions)
        self.names = NameSupply([*self.module.functions, *self.module.kernels])
        # Closures that may recurse give steps too. All calls of them go through one function of their group.
        self._invokers = {each: self._invoker(each) for group in groups for each in group if isinstance(each, int)}
        members = [[self._invokers[each] if isinstance(each, int) else each for each in group] for group in groups]
        self.steps = {name: self.names.fresh(f"{name}_step") for group in members for name in group}
        self._rewrite_own(self._calling_invokers)
        self._groups = [_Group(self, names) for names in members]
        self._adapters: dict[tuple[str, int], Global] = {}

    def add(self, hint: str, function: Function) -> Global:
        self.define(name := self.names.fresh(hint), function)
        return Global(name)

    def define(self, name: str, function: Function) -> None:
        self.module = self.module.with_functions({name: function})

    def rewritten(self) -> Module:
        self._rewrite_own(self._making_stepped_closures)
        for group in self._groups:
            group.rewrite(set(self._invokers.values()))
        written = dict(self.module.functions)
        entered = with_entries(self.module, self._across_the_boundary, self.names)
        return entered.with_functions({name: f for name, f in self.module.functions.items() if name not in written})

    def _rewrite_own(self, rewrite: Callable[[Function], Function]) -> None:
        for name in self._own:
            self.define(name, rewrite(self.module.functions[name]))

    # Closures

    def _group_of(self, invoker: str) -> _Group:
        return next(group for group in self._groups if invoker in group.members)

    def _invoker(self, count: int) -> str:
        args, closure, out = _arguments(count), Var("closure", ANY), BlockBuilder(self.module)
        body = out.finish(out.emit(_invocation(closure, args), ANY), None)
        return self.add(f"call_closure{count}", _helper([*args, closure], body, ANY)).name

    def _calling_invokers(self, node: Any) -> Any:
        if isinstance(node, expr.InvokeClosure) and (invoker := self._invokers.get(len(node.args))):
            return Call(Global(invoker), node.args.append(node.closure), span=node.span)
        return map_children(node, self._calling_invokers)

    def _making_stepped_closures(self, node: Any) -> Any:
        if isinstance(node, MakeClosure) and (count := arity(node, self.module)) in self._invokers:
            return replace(node, function=self._stepped(name_of(node.function), count))
        return map_children(node, self._making_stepped_closures)

    def _stepped(self, name: str, count: int) -> Global:
        """What stands for a function in a closure of `count` parameters."""
        group = self._group_of(self._invokers[count])
        if name in group.members:
            return Global(self.steps[name])
        if (name, count) not in self._adapters:
            params = [replace(param) for param in self.module.functions[name].params]
            step = group.single_step(params, Call(Global(name), pvector(params)))
            self._adapters[name, count] = self.add(f"{name}_as_step", step)
        return self._adapters[name, count]

    def _across_the_boundary(self, value: Expr, type: Type, comes_in: bool, out: BlockBuilder) -> Expr:
        """Outside, a closure gives its result and no step."""
        if not isinstance(type, FuncType) or (invoker := self._invokers.get(len(type.params))) is None:
            return value
        if not comes_in:
            return out.emit(MakeClosure(Global(invoker), pvector([value])), ANY)
        if (key := ("", len(type.params))) not in self._adapters:
            args, closure = _arguments(len(type.params)), Var("closure", ANY)
            step = self._group_of(invoker).single_step([*args, closure], _invocation(closure, args))
            self._adapters[key] = self.add("outer_closure_step", step)
        return out.emit(MakeClosure(self._adapters[key], pvector([value])), ANY)


class _Group:
    """Functions that call one another by way of steps."""

    def __init__(self, owner: _Stepping, members: Sequence[str]) -> None:
        self._owner, self._library, self._free = owner, owner.library, FreeVariables()
        self.members = dict.fromkeys(members)
        functions = [owner.module.functions[name] for name in members]
        self._has_stack = not all(self._is_loop(each.body, (each.result_type,)) for each in functions)

    def rewrite(self, invokers: set[str]) -> None:
        for name in self.members:
            function, stack = self._owner.module.functions[name], self._stack_parameter()
            out = BlockBuilder(self._owner.module).scope(function.params)
            if name in invokers:
                *args, closure = function.params
                body = out.finish(out.emit(_invocation(closure, [*stack, *args]), STEP), None)
            else:
                body = self._steps_of(name, function.body, (function.result_type,), stack, out)
            self._owner.define(self._owner.steps[name], _helper([*stack, *function.params], body, STEP))
            self._owner.define(name, self._running_steps(name, function))

    def single_step(self, params: Sequence[Var], value: Expr) -> Function:
        """A step that only gives a value."""
        out, stack = BlockBuilder(self._owner.module), self._stack_parameter()
        return _helper([*stack, *params], out.finish(self._returning(out.emit(value, ANY), stack, out), None), STEP)

    def _stack_parameter(self) -> list[Var]:
        return [Var("stack", ANY)] if self._has_stack else []

    def _running_steps(self, name: str, function: Function) -> Function:
        out, params = BlockBuilder(self._owner.module), [replace(param) for param in function.params]
        stack = [self._library_call("new_stack", [], out, "stack")] if self._has_stack else []
        first = out.bind(Var("step", STEP), Call(Global(self._owner.steps[name]), pvector([*stack, *params])))
        result = self._library_call("run_steps", [first], out, "result")
        return replace(function, params=pvector(params), body=out.finish(result, function.span))

    def _library_call(self, name: str, args: Sequence[Expr], out: BlockBuilder, result: str) -> Var:
        return out.bind(Var(result, ANY), self._library.call(name, *args))

    # Which calls need a frame

    def _recurses(self, value: Expr) -> bool:
        return any(isinstance(node, Call) and name_of(node.callee) in self.members for node in walk(value))

    def _first_recursion(self, block: Block) -> int | None:
        return next((at for at, binding in enumerate(block.bindings) if self._recurses(binding.value)), None)

    def _if_tail(self, block: Block, at: int, wanted: _Types) -> _Types | None:
        """If the block only hands on the value of this binding: the types that the value must then have."""
        first, *later = block.bindings[at:]
        last, types = first.var, (*wanted, first.var.type)
        for binding in later:
            cast = binding.value if isinstance(binding.value, expr.MatchCast) else None
            if (cast.value if cast else binding.value) is not last or (cast and cast.type.symbols):
                return None
            last, types = binding.var, (*types, (cast or binding.var).type, binding.var.type)
        if block.result is not last:
            return None
        if self._owner.has_sound_types:
            return ()
        if isinstance(first.value, expr.If):
            return tuple(dict.fromkeys(types))
        known = derived_type(first.value, self._owner.module)
        return () if all(fit(known, type) == Fit.ALWAYS for type in types) else None

    def _is_loop(self, block: Block, wanted: _Types) -> bool:
        if (at := self._first_recursion(block)) is None:
            return True
        types, branches = self._if_tail(block, at, wanted), expr.branches_of(block.bindings[at].value)
        return types is not None and False not in [self._is_loop(branch, types) for branch in branches]

    # Steps

    def _steps_of(self, name: str, block: Block, wanted: _Types, stack: list[Var], out: BlockBuilder) -> Block:
        at = self._first_recursion(block)
        for binding in block.bindings[:at]:
            out.define_symbols(binding.value)
            out.bindings.append(binding)
        if at is None:
            return out.finish(self._returning(_checked(block.result, wanted, out), stack, out), block.span)
        var, value = block.bindings[at].var, block.bindings[at].value
        if (types := self._if_tail(block, at, wanted)) is None:
            resume = self._resumption(name, var, replace(block, bindings=block.bindings[at + 1 :]), wanted, out)
            stack = [self._library_call("push_frame", [*stack, resume], out, "stack")]
        if isinstance(value, Call):
            step = Global(self._owner.steps[name_of(value.callee)])
            return out.finish(_going_on(step, [*stack, *value.args], out), block.span)
        assert isinstance(value, expr.If)
        then, otherwise = [self._steps_of(name, b, types or (), stack, out.scope()) for b in expr.branches_of(value)]
        return out.finish(out.bind(Var("step", STEP), replace(value, then=then, otherwise=otherwise)), block.span)

    def _returning(self, result: Expr, stack: Sequence[Var], out: BlockBuilder) -> Expr:
        if stack:
            return _going_on(self._library["pop_frame"], [*stack, result], out)
        return expr.Tuple(pvector([constant(False), result]))

    def _resumption(self, name: str, var: Var, rest: Block, wanted: _Types, outer: BlockBuilder) -> Var:
        """A closure that takes the stack and the value of `var`, and goes on with `rest`."""
        stack, given = self._stack_parameter(), Var("result", ANY)
        rest = replace(rest, bindings=pvector([Binding(var, given), *rest.bindings]))
        captured = [each for each in self._free.of(rest) if each is not given]
        symbols = outer.symbols.difference(standing_alone(each.type for each in captured))
        if sizes := sizes_used(_helper(captured, rest, TupleType(wanted)), symbols):
            captured.append(outer.bind(Var("sizes", sizes.type), sizes))
        body = self._steps_of(name, rest, wanted, stack, BlockBuilder(self._owner.module).scope(captured))
        function = self._owner.add(f"{name}_resume", _helper([*stack, given, *captured], body, STEP))
        return outer.bind(Var("resume", ANY), MakeClosure(function, pvector(captured)))


def _checked(value: Expr, types: _Types, out: BlockBuilder) -> Expr:
    for type in types:
        value = value if fit(out.module.type_of(value), type) == Fit.ALWAYS else out.emit(value, type)
    return value


def _going_on(step: Global, args: Sequence[Expr], out: BlockBuilder) -> Expr:
    return expr.Tuple(pvector([constant(True), out.bind(Var("next_step", ANY), MakeClosure(step, pvector(args)))]))
