"""Sort a module's values into classes, so that two names of one value are in one class.

This is Steensgaard's analysis: wherever a value may flow, the two classes become one, whatever the order of the code.
A class has a *part* for each field, parameter, result or content of its values. Types play no role, so `R.Any` hides
nothing. `aliases.py` draws the conclusions.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from ...ir import expr
from ...ir.expr import Block, Constant, Expr, Function, Global, Var
from ...ir.module import Module
from ...ir.types import TupleType


class Hidden(Enum):
    """The parts that Python never looks into. Any other is a tuple's index, or a constructor's name and an index."""

    ARGUMENTS = auto()  # of a function, as a tuple
    RESULT = auto()
    CONTENT = auto()  # of a reference


class AliasClass:
    __slots__ = ("merged_into", "parts")

    def __init__(self, parts: Iterable[tuple[Hashable, AliasClass]] = ()) -> None:
        self.merged_into: AliasClass | None = None
        self.parts = dict(parts)

    @property
    def root(self) -> AliasClass:
        """What stands for it, and for all that it has been merged with."""
        found = self
        while parent := found.merged_into:
            found.merged_into = parent.merged_into or parent
            found = found.merged_into
        return found

    def part(self, key: Hashable) -> AliasClass:
        parts = self.root.parts
        return parts.get(key) or parts.setdefault(key, AliasClass())

    def merge(self, other: AliasClass) -> None:
        waiting = [(self, other)]
        while waiting:
            kept, gone = [each.root for each in waiting.pop()]
            if kept is not gone:
                if len(kept.parts) < len(gone.parts):
                    kept, gone = gone, kept
                waiting += [(kept.parts.setdefault(key, part), part) for key, part in gone.parts.items()]
                gone.merged_into, gone.parts = kept, {}


class Step(NamedTuple):
    """A point of a function at which tensors may change: a kernel's write, a call, or the function's start."""

    function: AliasClass
    target: AliasClass | None = None
    callee: AliasClass | None = None


class AliasClasses:
    """Takes normal form, before or after lowering. Each function's steps are together, in the order of its text."""

    def __init__(self, module: Module) -> None:
        self.of_variable: defaultdict[Expr, AliasClass] = defaultdict(AliasClass)
        self.of_global: defaultdict[str, AliasClass] = defaultdict(AliasClass)
        self.of_constant: defaultdict[Expr, list[AliasClass]] = defaultdict(list)  # for each use, as it never changes
        self.of_host_calls: list[tuple[AliasClass, AliasClass]] = []  # the arguments and the result
        self.fresh: set[Expr] = set()  # the variables whose tensor is made where they are bound
        self.steps: list[Step] = []
        self.steps_before: dict[Expr, int] = {}  # how many precede the moment at which a variable has its value
        self._module = module
        self._waiting = deque((self.of_global[name], function) for name, function in module.sorted_functions())
        while self._waiting:
            self._function, function = self._waiting.popleft()
            self.steps.append(Step(self._function))
            self._function.merge(_signature(self._tuple(function.params), self._block(function.body)))

    def _block(self, block: Block) -> AliasClass:
        for binding in block.bindings:
            self.of_variable[binding.var].merge(self._value(binding.var, binding.value))
            self.steps_before[binding.var] = len(self.steps)
        return self._operand(block.result)

    def _operand(self, operand: Expr) -> AliasClass:
        match operand:
            case Var():
                return self.of_variable[operand]
            case Global(name):
                return self.of_global[name]
            case expr.Tuple(fields):
                return self._tuple(fields)
            case Constant():
                self.of_constant[operand].append(use := AliasClass())
                return use
        return AliasClass()

    def _tuple(self, fields: Iterable[Expr]) -> AliasClass:
        return AliasClass(enumerate(map(self._operand, fields)))

    def _value(self, var: Var, value: Expr) -> AliasClass:
        match value:
            case expr.Projection(whole, index) if isinstance(self._module.type_of(whole), TupleType):
                return self._operand(whole).part(index)
            case expr.Apply() | expr.Projection():  # a size is copied out of its shape
                self.fresh.add(var)
                return AliasClass()
            case expr.Construct(constructor, args):
                return AliasClass(((constructor.name, at), self._operand(arg)) for at, arg in enumerate(args))
            case expr.MatchCast(operand):
                return self._operand(operand)
            case expr.If() | expr.Match():
                return self._branches(value)
            case Function():
                self._waiting.append((self.of_variable[var], value))
                return self.of_variable[var]
            case expr.MakeClosure(function, captured):
                return self._closure(function, captured)
            case expr.Call(callee, args) | expr.InvokeClosure(callee, args):
                self.steps.append(Step(self._function, callee=(called := self._operand(callee))))
                called.merge(_signature(self._tuple(args), result := AliasClass()))
                return result
            case expr.CallKernel():
                return self._kernel_call(value)
            case expr.RefNew(content) | expr.CallHost(expr.LIST_NEW, [content]):
                return AliasClass([(Hidden.CONTENT, self._operand(content))])
            case expr.RefRead(reference) | expr.CallHost(expr.LIST_GET, [reference, _]):
                return self._operand(reference).part(Hidden.CONTENT)
            case expr.RefWrite(reference, content) | expr.CallHost(expr.LIST_SET, [reference, _, content]):
                self._operand(reference).part(Hidden.CONTENT).merge(self._operand(content))
                return AliasClass()
            case expr.CallHost(_, args):
                self.fresh.add(var)
                self.of_host_calls.append((self._tuple(args), result := AliasClass()))
                return result
        return self._operand(value)

    def _branches(self, value: expr.If | expr.Match) -> AliasClass:
        if isinstance(value, expr.Match):
            for clause in value.clauses:
                self._pattern(clause.pattern).merge(self._operand(value.value))
        result = AliasClass()
        for branch in expr.branches_of(value):
            result.merge(self._block(branch))
        return result

    def _pattern(self, pattern: expr.Pattern) -> AliasClass:
        match pattern:
            case expr.VarPattern(var):
                return self.of_variable[var]
            case expr.TuplePattern(fields):
                return AliasClass(enumerate(map(self._pattern, fields)))
            case expr.ConstructorPattern(constructor, fields):
                return AliasClass(((constructor.name, at), self._pattern(each)) for at, each in enumerate(fields))
        return AliasClass()

    def _closure(self, function: Expr, captured: Sequence[Expr]) -> AliasClass:
        closure, count = self._operand(function), len(self._module.type_of(function).parts) - 1
        last = AliasClass(enumerate(map(self._operand, captured), count - len(captured)))
        closure.part(Hidden.ARGUMENTS).merge(last)
        return closure

    def _kernel_call(self, call: expr.CallKernel) -> AliasClass:
        """The copy that `call_tir` gives to a kernel which writes an argument is a target too."""
        type, kernel = self._module.type_of(call.args), self._module.kernels.get(call.kernel)
        is_tuple = isinstance(type, TupleType)
        args, count = (self._operand(call.args), len(type.parts)) if is_tuple else (self._tuple([call.args]), 1)
        written = sorted(kernel.written) if kernel else []
        self.steps += [Step(self._function, target=args.part(at)) for at in written if at < count]
        results = [args.part(at) if at >= 0 else AliasClass() for at in call.inplace]
        return results[0] if len(results) == 1 else AliasClass(enumerate(results))


def _signature(arguments: AliasClass, result: AliasClass) -> AliasClass:
    return AliasClass([(Hidden.ARGUMENTS, arguments), (Hidden.RESULT, result)])
