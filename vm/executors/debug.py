"""The reference executor: it evaluates the IR directly, with each operator's NumPy reference and no optimisation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from ...base.classes import dataclass
from ...base.errors import ExecutionError, Span, enters_library
from ...base.memory import OBJECT_BYTES, require_room
from ...ir import expr
from ...ir.dtypes import INDEX, NAMES
from ...ir.expr import Binding, Block, Constant, Expr, Function, Var, tail_binding
from ...ir.limits import deep_recursion
from ...ir.loop_builder import OperatorError
from ...ir.module import Module
from ...ir.traversal import FreeVariables, used_by
from ...ir.types import ShapeType, Type
from ...kernels.prim_funcs.interpreter import KernelError, new_buffer, run_kernel
from ...ops.application import evaluate, map_tensors
from ...passes.lowering.guard_shapes import may_have_false_sizes
from ...passes.pipeline import REFERENCE, run_passes
from ...passes.type_rules.kernel_calls import in_kernel_order
from ..boundary.conventions import Conventions
from ..boundary.crossing import Crossing
from ..boundary.transfer import RecordMemory, Transfer
from ..bytecode.layouts import Kind, Layouts, Primitive, Text
from ..bytecode.outlines import head_of, misfit_of
from ..bytecode.python_callers import python_callers
from ..faults import MAX_INTERPRETED_DEPTH, NO_CLAUSE, TOO_DEEP, add_calls, fault, out_of_memory
from ..values import Closure, Record
from .executor import Executor, interpret

_Environment = dict[Expr, Any]


@dataclass(frozen=True, eq=False)
class _Code:
    """The head of a closure, whose fields are the values of `captured`."""

    function: Function
    captured: Sequence[Var] = ()
    itself: Var | None = None
    reference: Span | None = None  # where a global function was named

    @property
    def arity(self) -> int:
        return len(self.function.params)


class Evaluation(RecordMemory):
    def __init__(self, executor: DebugExecutor, crossing: Crossing) -> None:
        self.transfer = Transfer(crossing, self)
        self._executor, self._module = executor, executor.lowered
        self._functions, self._local_code, self._free = executor.functions, executor.local_code, FreeVariables()
        self._blame: Span | None = None
        self._calls: list[Span | None] = []  # that wait for their results

    def call(self, name: str, args: list[Any]) -> Any:
        return self.call_closure(Record(_Code(self._functions[name]), ()), args)

    def call_closure(self, closure: Any, args: list[Any]) -> Any:
        try:
            with deep_recursion():
                return self._run(*self._enter(closure, args))
        except ExecutionError as error:
            add_calls(error, reversed(self._calls))
            raise

    def _run(self, block: Block, env: _Environment) -> Any:
        """Frames are kept on a list. A call or a branch in tail position adds none."""
        frames: list[tuple[Block, Iterator[Binding], _Environment, Var, int]] = []
        rest, calls = iter(block.bindings), self._calls
        while True:
            binding = self._run_until_transfer(rest, env)
            if binding is None:
                result = self._atom(block.result, env)
                if not frames:
                    return result
                block, rest, env, var, depth = frames.pop()
                del calls[depth:]
                env[var] = result
                continue
            if binding is not tail_binding(block):
                frames.append((block, rest, env, binding.var, len(calls)))
            if frames and isinstance(binding.value, expr.Call) and frames[-1][2] is env:
                calls.append(binding.value.span)
                if len(calls) > self._executor.max_depth:
                    raise fault(TOO_DEEP, binding.value.span, self._blame)
            block, env = self._transfer(binding.value, env)
            rest = iter(block.bindings)

    def _run_until_transfer(self, bindings: Iterator[Binding], env: _Environment) -> Binding | None:
        for binding in bindings:
            if isinstance(binding.value, _TRANSFERS):
                return binding
            env[binding.var] = self._value(binding.var, binding.value, env)
        return None

    def _transfer(self, value: Any, env: _Environment) -> tuple[Block, _Environment]:
        if isinstance(value, expr.Call):
            return self._enter(self._atom(value.callee, env), [self._atom(arg, env) for arg in value.args])
        if isinstance(value, expr.If):
            return value.then if self._atom(value.condition, env) else value.otherwise, env
        matched = self._atom(value.value, env)
        for clause in value.clauses:
            if _fits(clause.pattern, matched, env):
                return clause.body, env
        raise fault(NO_CLAUSE, value.span, self._blame)

    def _enter(self, closure: Record, args: list[Any]) -> tuple[Block, _Environment]:
        require_room(OBJECT_BYTES)
        code: _Code = closure.head
        env: _Environment = dict(zip((*code.function.params, *code.captured), (*args, *closure.fields), strict=True))
        if code.itself:
            env[code.itself] = closure
        if enters_library(code.reference, code.function.span):
            self._blame = code.reference
        return code.function.body, env

    def _atom(self, atom: Any, env: _Environment) -> Any:
        if isinstance(atom, Var):
            return env[atom]
        if isinstance(atom, Constant):
            return atom.value
        if isinstance(atom, expr.Text):
            return Record(Text(atom.value), ())
        if isinstance(atom, expr.ShapeExpr):
            return Record(Kind.SHAPE, [np.array(size, INDEX) for size in atom.type.sizes])
        if atom not in self._local_code:
            self._local_code[atom] = _Code(self._functions[atom.name], reference=atom.span)
        return Record(self._local_code[atom], ())

    def _value(self, var: Var, value: Expr, env: _Environment) -> Any:
        match value:
            case expr.Apply(operator, args) if operator.runs_in_python:
                return self.transfer.call_host(operator, [self._atom(arg, env) for arg in args], var.type, value.span)
            case expr.Apply():
                return self._apply(value, [self._atom(arg, env) for arg in value.args])
            case expr.Construct(constructor, args):
                return Record(constructor, [self._atom(arg, env) for arg in args])
            case expr.Tuple(fields):
                return Record(Kind.TUPLE, [self._atom(field, env) for field in fields])
            case expr.Projection(whole, index):
                return env[whole].fields[index]
            case Function():
                if value not in self._local_code:
                    self._local_code[value] = _Code(value, [v for v in self._free.of(value) if v is not var], var)
                return Record(self._local_code[value], [env[each] for each in self._local_code[value].captured])
            case expr.RefNew(content):
                return Record(Kind.REFERENCE, [self._atom(content, env)])
            case expr.RefRead(ref):
                return env[ref].fields[0]
            case expr.RefWrite(ref, content):
                self.set_content(env[ref], self._atom(content, env))
                return Record(Kind.TUPLE, ())
            case expr.PrimValue(type):
                return Record(head_of(type), [value.as_constant().value])
            case expr.MatchCast(operand, outline):
                return self._cast(self._atom(operand, env), outline, value.span)
            case expr.CallHost(function, args, type):
                return self.transfer.call_host(function, [self._atom(arg, env) for arg in args], type, value.span)
            case expr.CallKernel():
                return self._call_kernel(value, env)
        return self._atom(value, env)

    def _apply(self, apply: expr.Apply, args: list[Any]) -> Any:
        try:
            result = evaluate(apply.operator, [tuple(arg.fields) if type(arg) is Record else arg for arg in args])
        except OperatorError as error:
            raise fault(str(error), apply.span, self._blame) from None
        except MemoryError:
            raise fault(out_of_memory(), apply.span, self._blame) from None
        if self._module.overwritten:  # a reference may give its operand, or a view of it
            result = map_tensors(result, lambda array: np.array(array, order="C"))
        if kind := apply.operator.result_class:
            return Record(Kind.SHAPE if kind is ShapeType else Primitive(NAMES[result[0].dtype]), result)
        return Record(Kind.TUPLE, result) if isinstance(result, tuple) else result

    def _cast(self, value: Any, outline: Type, span: Span | None) -> Any:
        if misfit := misfit_of((value.head, value.fields) if isinstance(value, Record) else value, outline):
            raise fault(str(misfit), span, self._blame).of_kind(misfit.kind)
        return value

    def _call_kernel(self, call: expr.CallKernel, env: _Environment) -> Any:
        kernel = self._module.kernels[call.kernel]
        args = [
            x.copy() if at in kernel.written and not x.flags.writeable else x
            for at, x in enumerate(env[call.args].fields)
        ]
        try:
            results = [
                args[index] if index >= 0 else new_buffer([int(size) for size in env[shape].fields], dtype)
                for index, shape, dtype in zip(call.inplace, call.shapes, call.dtypes, strict=True)
            ]
            run_kernel(kernel, in_kernel_order(call, args, results, [self._atom(size, env) for size in call.sizes]))
        except KernelError as error:
            raise fault(error.message, (call.span, *kernel.places)[error.origin], self._blame) from None
        except MemoryError:
            raise fault(out_of_memory(), call.span, self._blame) from None
        return results[0] if len(results) == 1 else Record(Kind.TUPLE, results)


class DebugExecutor(Executor):
    evaluation: ClassVar[type[Evaluation]] = Evaluation  # a tool may put a subclass here

    def __init__(self, module: Module, entries: Sequence[str], verify: bool = False) -> None:
        super().__init__(module, entries)
        self.lowered = run_passes(used_by(entries, module), REFERENCE, verify)
        self.functions = dict(self.lowered.functions)
        self.local_code: dict[Expr, _Code] = {}
        self.max_depth = MAX_INTERPRETED_DEPTH
        self.conventions = Conventions(
            module, Layouts(self.lowered), self._overwritten, may_have_false_sizes(used_by(entries, module))
        )
        callers = python_callers(self.lowered, entries).items()
        self._python_callers = {arity: _Code(function, [callee]) for arity, (function, callee) in callers}

    def caller_of_python(self, arity: int) -> Any:
        return self._python_callers.get(arity)

    def invoke(self, crossing: Crossing, callee: str | Closure) -> None:
        interpret(self.evaluation(self, crossing), callee)


_TRANSFERS = (expr.Call, expr.If, expr.Match)


def _fits(pattern: expr.Pattern, value: Any, env: _Environment) -> bool:
    waiting = [(pattern, value)]
    while waiting:
        pattern, value = waiting.pop()
        if isinstance(pattern, expr.VarPattern):
            env[pattern.var] = value
        elif isinstance(pattern, expr.ConstructorPattern) and value.head is not pattern.constructor:
            return False
        elif isinstance(pattern, expr.ConstructorPattern | expr.TuplePattern):
            waiting += zip(pattern.fields, value.fields, strict=True)
    return True
