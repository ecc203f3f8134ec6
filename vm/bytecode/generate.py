"""Generate bytecode from a module that has been through the whole pipeline."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from ...base.errors import Span, enters_library
from ...ir import expr
from ...ir.dtypes import INDEX
from ...ir.expr import Binding, Block, Constant, Expr, Function, Global, Var, tail_binding
from ...ir.limits import deep_recursion
from ...ir.module import Module
from ...ir.operator import Operator
from ...ir.traversal import FreeVariables, children, reachable
from ...ir.types import ANY, DataType, TupleType, Type, held_types
from ...kernels.lowering import Recipe
from ...kernels.user import Passing, UserRecipe, argument_passing
from ...kernels.wide import is_wide
from ...ops.application import needs_python
from ...passes.machinery.aliases import Aliases
from ...passes.type_rules.kernel_calls import in_kernel_order
from . import instructions as op
from .cycles import Cycles
from .instructions import Code, Instruction, Reg
from .layouts import OBJECT, ClosureCode, Kind, Layout, Layouts, Rep, Text, kernel_rep, packed_reps, rep_of
from .moves import with_early_moves
from .outlines import head_of
from .program import Origin, Program, Routine
from .python_callers import python_callers
from .recipes import kernel_call
from .references import with_lent_contents, with_updates_in_place
from .representations import Representations, kernel_reps
from .reuse import with_reuse
from .variants import with_variants


def generate(module: Module, entries: Sequence[str], keeps_references: bool = False) -> Program:
    """The program for these functions and all that they use. With `keeps_references`, no fault leaves one empty."""
    with deep_recursion():
        return _Generator(module, entries, keeps_references).program


class _Generator:
    def __init__(self, module: Module, entries: Sequence[str], keeps_references: bool) -> None:
        self.module, self.free, self.aliases = module, FreeVariables(), Aliases(module)
        functions = {name: f for name, f in reachable(entries, module.functions).items() if not f.is_primitive}
        self.numbers = {name: number for number, name in enumerate(functions)}
        self.reps, self.cycles = Representations(module), Cycles(module, self.free)
        self.results = _result_reps(functions, self.reps, entries)
        self.program = Program(Layouts(module), entries={name: self.numbers[name] for name in entries})
        self.program.layouts.waiting_scalars = self.reps.waiting_scalars
        self._positions: dict[Hashable, int] = {}  # of kernels and of constants
        self._closures: list[Routine] = []
        routines = [_Writer(self, self.results[name]).function(name, f) for name, f in functions.items()]
        for arity, (function, callee) in python_callers(module, entries).items():
            self.program.python_callers[arity] = self.closure(function, [callee])
        routines = [with_updates_in_place(each, self.program, self.kernel) for each in routines + self._closures]
        routines = [with_early_moves(each, self.program.layouts, not keeps_references) for each in routines]
        routines = [with_lent_contents(each, self.program) for each in routines]
        self.program.routines = [with_reuse(each, self.program.kernels) for each in with_variants(routines)]

    def site(self, *spans: Span | None) -> int:
        self.program.sites += spans
        return len(self.program.sites) - len(spans)

    def kernel(self, recipe: Recipe | UserRecipe) -> int:
        return self._number_in(self.program.kernels, recipe, key=recipe)

    def constant(self, constant: Constant) -> int:
        return self._number_in(self.program.constants, constant.value, key=id(constant.value))

    def _number_in(self, table: list[Any], item: Any, key: Hashable) -> int:
        if (number := self._positions.setdefault(key, len(table))) == len(table):
            table.append(item)
        return number

    def closure(self, function: Function, captured: list[Var]) -> Layout:
        code = ClosureCode(len(self.numbers) + len(self._closures), len(function.params))
        layout = self.program.layouts.add(code, tuple(map(self.reps.of, captured)))
        self._closures.append(_Writer(self, OBJECT).closure(function, layout, captured))
        return layout


def _tail_callees(block: Block) -> list[Expr]:
    return [value.callee for value in expr.tail_values(block) if isinstance(value, expr.Call)]


def _result_reps(functions: dict[str, Function], given: Representations, entries: Sequence[str]) -> dict[str, Rep]:
    """A function that tail-calls one that returns an object must return an object too, even for a scalar.

    The other way round it calls, boxes and returns. That cannot pile up, as the callee never tail-calls back.
    """
    reps = {name: (given.of if name in entries else given.packed)(f) for name, f in functions.items()}
    tail_callers: defaultdict[str | None, list[str]] = defaultdict(list)
    for name, function in functions.items():
        for callee in _tail_callees(function.body):
            tail_callers[callee.name if isinstance(callee, Global) else None].append(name)
    waiting = [None, *[name for name, rep in reps.items() if rep == OBJECT]]
    while waiting:
        for caller in tail_callers.pop(waiting.pop(), ()):
            reps[caller] = OBJECT
            waiting.append(caller)
    return reps


class _Writer:
    """Writes one routine, without reference counts."""

    def __init__(self, generator: _Generator, result: Rep) -> None:
        self._generator, self._module, self._layouts = generator, generator.module, generator.program.layouts
        self._result = result
        self._reps: list[Rep] = []
        self._code: list[Instruction] = []
        self._place: Span | None = None
        self._origins: dict[Reg, Origin] = {}
        self._registers: dict[Expr, Reg] = {}
        # A tuple that is only taken apart or given to kernels stays in registers, and is never allocated.
        self._fields: dict[Expr, list[Reg]] = {}
        self._needed_whole: set[Expr] = set()

    def function(self, name: str, function: Function) -> Routine:
        for param in function.params:
            self._name(param, self._new(self._rep(param)))
        return self._routine(name, len(function.params), function.attrs.get("Borrowed", ()), function)

    def closure(self, function: Function, layout: Layout, captured: list[Var]) -> Routine:
        closure, *params = [self._new(OBJECT) for _ in range(len(function.params) + 1)]
        self._place = function.span
        for index, var in enumerate(captured):
            self._name(var, self._field(closure, layout, index))
        for var, param in zip(function.params, params, strict=True):
            self._name(var, self._as(param, self._rep(var)))
        return self._routine("closure", len(params) + 1, (), function)

    def _routine(self, name: str, params: int, borrowed: tuple[int, ...], function: Function) -> Routine:
        self._note_whole_uses(function.body)
        self._block(function.body, None)
        reps, code = tuple(self._reps), tuple(self._code)
        return Routine(name, params, borrowed, self._result, reps, code, span=function.span, origins=self._origins)

    def _note_whole_uses(self, root: expr.Node) -> None:
        waiting = [root]
        while waiting:
            node = waiting.pop()
            if isinstance(node, Var | Function):
                self._needed_whole.update(self._generator.free.of(node))
            elif isinstance(node, Block):
                waiting += [binding.value for binding in node.bindings]
            elif not self._takes_only_fields(node):
                waiting += children(node)

    def _takes_only_fields(self, node: expr.Node) -> bool:
        if isinstance(node, expr.Apply):
            return not needs_python(node, self._module)
        return isinstance(node, expr.Projection | expr.CallKernel)

    # Registers

    def _rep(self, var: Var) -> Rep:
        return self._generator.reps.of(var)

    def _new(self, rep: Rep) -> Reg:
        self._origins[len(self._reps)] = Origin("", self._place)
        self._reps.append(rep)
        return len(self._reps) - 1

    def _name(self, var: Var, reg: Reg) -> None:
        self._registers[var] = reg
        if var.name and not (origin := self._origins[reg]).name:
            self._origins[reg] = Origin(var.name, origin.span or var.span)

    def _define(self, rep: Rep, instruction: Callable[..., Instruction], *operands: Any) -> Reg:
        dst = self._new(rep)
        self._code.append(instruction(dst, *operands))
        return dst

    def _site(self) -> int:
        return self._generator.site(self._place)

    def _as(self, reg: Reg, rep: Rep) -> Reg:
        if self._reps[reg] == rep:
            return reg
        if rep == OBJECT:
            return self._define(rep, op.Box, reg, self._site())
        if rep in self._layouts.waiting_scalars:
            self._code.append(op.Await((reg,), self._site()))
        return self._define(rep, op.Unbox, reg)

    def _atom(self, atom: Expr) -> Reg:
        if isinstance(atom, expr.Text):
            return self._make(OBJECT, self._layouts.of(Text(atom.value), 0), [])
        if isinstance(atom, expr.ShapeExpr):
            return self._make(OBJECT, self._layouts.of(Kind.SHAPE, len(atom.type.sizes)), self._sizes(atom))
        if not isinstance(atom, Constant):
            return self._registers[atom]
        if rep_of(atom.type, self._module) != OBJECT:
            return self._define(atom.type.dtype, op.LoadScalar, atom.value)
        return self._define(OBJECT, op.LoadConstant, self._generator.constant(atom))

    def _sizes(self, shape: expr.ShapeExpr) -> list[Reg]:
        return [self._define(INDEX, op.LoadScalar, np.array(size, INDEX)) for size in shape.type.sizes]

    def _atoms(self, atoms: Iterable[Expr], reps: Iterable[Rep]) -> tuple[Reg, ...]:
        return tuple([self._as(self._atom(atom), rep) for atom, rep in zip(atoms, reps, strict=True)])

    def _field(self, obj: Reg, layout: Layout, index: int) -> Reg:
        return self._define(layout.reps[index], op.GetField, obj, layout, index)

    def _tuple_field(self, whole: Expr, index: int) -> Reg:
        if whole in self._fields:
            return self._fields[whole][index]
        type = self._module.type_of(whole)
        return self._field(self._registers[whole], self._layouts.of(head_of(type), len(held_types(type) or ())), index)

    def _make(self, rep: Rep, layout: Layout, fields: Sequence[Reg]) -> Reg:
        converted = tuple([self._as(reg, wanted) for reg, wanted in zip(fields, layout.reps, strict=True)])
        return self._define(rep, op.Make, layout, converted, self._site())

    def _tuple(self, var: Var, fields: list[Reg]) -> Reg | None:
        if var in self._needed_whole:
            return self._make(OBJECT, self._layouts.of(head_of(var.type), len(fields)), fields)
        reps = self._generator.reps.of_fields(var)
        self._fields[var] = [self._as(reg, rep) for reg, rep in zip(fields, reps, strict=True)]
        return None

    def _unpacked(self, var: Var, result: Reg | None) -> Reg | None:
        if result is None or not (reps := packed_reps(self._reps[result])):
            return result
        self._code.append(op.Unpack(fields := tuple(map(self._new, reps)), result))
        return self._tuple(var, list(fields))

    def _result_as(self, atom: Expr, rep: Rep) -> Reg:
        if reps := packed_reps(rep):
            return self._define(rep, op.Pack, tuple(map(self._as, self._all_fields(atom), reps)))
        if atom in self._fields:
            return self._make(
                OBJECT,
                self._layouts.of(head_of(self._module.type_of(atom)), len(self._fields[atom])),
                self._fields[atom],
            )
        return self._as(self._atom(atom), rep)

    # Blocks

    def _block(self, block: Block, yields: Rep | None) -> None:
        """Without a representation to yield, the block ends the routine."""
        last = tail_binding(block) if yields is None else None
        for binding in block.bindings:
            self._place, value = binding.value.span or binding.span, binding.value
            if isinstance(value, expr.Match) and not value.clauses:
                return self._code.append(op.FailMatch(self._site()))
            if binding is last and self._leaves(value):
                return
            if binding.var is block.result and not packed_reps(yields or self._result):
                self._needed_whole.add(binding.var)
            if (reg := self._unpacked(binding.var, self._value(binding))) is not None:
                self._name(binding.var, self._as(reg, self._rep(binding.var)))
        result = self._result_as(block.result, yields or self._result)
        self._code.append(op.Yield(result) if yields else op.Return(result))

    def _leaves(self, value: Expr) -> bool:
        """Write a value in tail position, if it can end the routine by itself."""
        if isinstance(value, expr.If | expr.Match):
            self._branch(value, None)
        elif isinstance(value, expr.Call) and self._callee_rep(value.callee) == self._result:
            self._call(value, None)
        else:
            return False
        return True

    def _value(self, binding: Binding) -> Reg | None:
        var, value = binding.var, binding.value
        match value:
            case expr.Apply(operator, args) if needs_python(value, self._module):
                return self._host_call(operator, args, var.type if operator.runs_in_python else ANY)
            case expr.CallHost(function, args, type):
                return self._host_call(function, args, type)
            case expr.CallKernel():
                return self._user_kernel(var, value)
            case expr.MatchCast(operand, outline):
                return self._cast(operand, outline)
            case expr.ShapeExpr():
                return self._tuple(var, self._sizes(value))
            case expr.PrimValue():
                return self._tuple(var, [self._atom(value.as_constant())])
            case expr.Apply(operator, args) if operator.name == "vm.may_wait":
                return self._may_wait(args, **operator.attributes)
            case expr.Apply():
                return self._kernel(var, [binding], {})
            case expr.Call(Global(name), args) if (primitive := self._module.functions[name]).is_primitive:
                arguments = dict(zip(primitive.params, args, strict=True))
                return self._kernel(var, list(primitive.body.bindings), arguments, "Batched" in primitive.attrs)
            case expr.Call(callee):
                return self._call(value, self._new(self._callee_rep(callee) or OBJECT))
            case expr.If() | expr.Match():
                return self._branch(
                    value,
                    self._new(self._rep(var) if var in self._needed_whole else self._generator.reps.packed(var)),
                )
            case expr.Tuple(fields):
                return self._tuple(var, [self._atom(field) for field in fields])
            case expr.Projection(whole, index):
                return self._tuple_field(whole, index)
            case expr.Construct(constructor, args):
                layout = self._layouts.of(constructor, len(args))
                return self._make(self._rep(var), layout, [self._atom(arg) for arg in args])
            case Function():
                captured = self._generator.free.of(value)
                return self._make(OBJECT, self._generator.closure(value, captured), [self._atom(v) for v in captured])
            case expr.RefNew(content):
                return self._make(OBJECT, self._layouts.of(Kind.REFERENCE, 1), [self._atom(content)])
            case expr.RefRead(ref):
                return self._define(OBJECT, op.ReadRef, self._atom(ref))
            case expr.RefWrite(ref, content):
                cell, new = self._atoms([ref, content], [OBJECT, OBJECT])
                may_cycle = self._generator.cycles.may_pass(self._module.type_of(content))
                self._code.append(op.WriteRef(cell, new, may_cycle, self._site()))
                return self._tuple(var, [])
        return self._atom(value)

    def _may_wait(self, args: Sequence[Expr], least_bytes: int) -> Reg:
        if not all(self._module.type_of(arg).sizes for arg in args):
            return self._define("bool", op.LoadScalar, np.array(False))
        return self._define("bool", op.MayWait, *self._atoms(args, [OBJECT, OBJECT]), least_bytes)

    def _kernel(self, var: Var, bindings: list[Binding], arguments: dict[Any, Expr], joins: bool = False) -> Reg | None:
        """A product may be one that `joins` a batch."""
        call = kernel_call(var, bindings, arguments, self._module, self._generator.aliases)
        recipe = self._generator.reps.with_waiting(call, var, self._generator.kernel if joins else None)
        args = [self._atom(atom) if index is None else self._tuple_field(atom, index) for atom, index in call.inputs]
        taken, given = kernel_reps(recipe)
        args = list(map(self._as, args, taken))
        if self._generator.reps.has_batches and is_wide(recipe):  # which cannot wait
            self._code += [op.Await((reg,), self._site()) for reg in args if self._reps[reg] == OBJECT]
        dsts = self._launch(recipe, args, given, call.spans)
        return dsts[0] if held_types(var.type) is None else self._tuple(var, dsts)

    def _launch(
        self, recipe: Recipe | UserRecipe, args: list[Reg], results: Iterable[Rep], spans: Sequence[Span | None]
    ) -> list[Reg]:
        dsts = list(map(self._new, results))
        site = self._generator.site(*spans)
        self._code.append(op.CallKernel(tuple(dsts), self._generator.kernel(recipe), tuple(args), site))
        return dsts

    def _user_kernel(self, var: Var, call: expr.CallKernel) -> Reg | None:
        kernel, args, words = self._module.kernels[call.kernel], self._all_fields(call.args), []
        passing = argument_passing(kernel, len(args))
        for at, type in enumerate(self._module.type_of(call.args).parts):
            if passing[at] is Passing.OVERWRITTEN:
                args[at] = self._define(OBJECT, op.Writable, args[at], self._site())
            words.append(self._as(args[at], kernel_rep(type) if passing[at] is Passing.READ else OBJECT))
        for shape in in_kernel_order(call, [], call.shapes, []):
            passing.append(Passing.NEW)
            words += [self._as(size, INDEX) for size in self._all_fields(shape)]
        words += self._atoms(call.sizes, [kernel_rep(self._module.type_of(size)) for size in call.sizes])
        recipe = UserRecipe(kernel, (*passing, *[Passing.READ] * len(call.sizes)))
        if self._generator.reps.has_batches:
            self._code.append(op.Await(tuple([reg for reg in words if self._reps[reg] == OBJECT]), self._site()))
        new = iter(self._launch(recipe, words, map(kernel_rep, recipe.results), [self._place, *kernel.places]))
        results = [next(new) if index < 0 else args[index] for index in call.inplace]
        return results[0] if len(results) == 1 else self._tuple(var, results)

    def _all_fields(self, whole: Expr) -> list[Reg]:
        return [self._tuple_field(whole, at) for at in range(len(held_types(self._module.type_of(whole)) or ()))]

    def _host_call(self, callee: str | Operator, args: Sequence[Expr], result: Type) -> Reg:
        return self._define(OBJECT, op.CallHost, callee, self._atoms(args, [OBJECT] * len(args)), result, self._site())

    def _cast(self, operand: Expr, outline: Type) -> Reg:
        obj = self._as(self._atom(operand), OBJECT)
        if isinstance(outline, TupleType):  # an argument may bring the first tuple of this length
            self._layouts.of(Kind.TUPLE, len(outline.fields))
        self._code.append(op.Expect(obj, outline, self._site()))
        return obj

    def _callee_rep(self, callee: Expr) -> Rep | None:
        return self._generator.results.get(callee.name) if isinstance(callee, Global) else OBJECT

    def _call(self, call: expr.Call, dst: Reg | None) -> Reg | None:
        if not isinstance(call.callee, Global):
            closure, *args = self._atoms([call.callee, *call.args], [OBJECT] * (len(call.args) + 1))
            self._code.append(op.CallClosure(dst, closure, tuple(args), self._site()))
            return dst
        callee, reference = self._module.functions[call.callee.name], call.callee.span or call.span
        args = self._atoms(call.args, map(self._rep, callee.params))
        if enters_library(reference, callee.span):
            self._code.append(op.Blame(self._generator.site(reference)))
        number = self._generator.numbers[call.callee.name]
        self._code.append(op.Call(dst, number, args, callee.attrs.get("Borrowed", ()), self._site()))
        return dst

    def _branch(self, value: expr.If | expr.Match, dst: Reg | None) -> Reg | None:
        yields = None if dst is None else self._reps[dst]
        if isinstance(value, expr.If):
            condition = self._as(self._atom(value.condition), "bool")
            branches = self._nested(value.then, yields), self._nested(value.otherwise, yields)
            self._code.append(op.If(dst, condition, branches))
        else:
            obj = self._atom(value.value)
            branches = tuple([self._nested(c.body, yields, (obj, c.pattern)) for c in value.clauses])
            self._code.append(op.Switch(dst, obj, self._cases(value), branches))
        return dst

    def _cases(self, match: expr.Match) -> tuple[tuple[Layout, ...], ...]:
        type = self._module.type_of(match.value)
        assert isinstance(type, DataType)
        named = [getattr(clause.pattern, "constructor", None) for clause in match.clauses]
        taken = set(named)
        others = [other for other in self._module.types[type.name].constructors if other not in taken]
        return tuple(tuple(self._layouts.of(c, len(c.fields)) for c in ([one] if one else others)) for one in named)

    def _nested(self, block: Block, yields: Rep | None, matched: tuple[Reg, expr.Pattern] | None = None) -> Code:
        outer, self._code = self._code, []
        if matched and isinstance(pattern := matched[1], expr.ConstructorPattern):
            layout = self._layouts.of(pattern.constructor, len(pattern.fields))
            for index, field in enumerate(pattern.fields):
                if isinstance(field, expr.VarPattern):
                    self._name(field.var, self._as(self._field(matched[0], layout, index), self._rep(field.var)))
        self._block(block, yields)
        code, self._code = tuple(self._code), outer
        return code
