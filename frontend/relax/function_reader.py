"""Read an `@R.function` into the block builder, which normalises it and derives its types."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from pyrsistent import pmap, pvector

from ...base.errors import counted
from ...ir.expr import (
    ATOMS,
    LITERALS,
    Binding,
    Block,
    Clause,
    Expr,
    Flow,
    Function,
    Global,
    If,
    Match,
    Pattern,
    Projection,
    Text,
    Tuple,
    Var,
    Wildcard,
    as_block,
)
from ...ir.module import EMPTY_RELAX, Module
from ...ir.relations import within
from ...ir.script_text import script_constructor, script_type
from ...ir.symbolic import Symbol
from ...ir.traversal import FreeVariables, binders_in
from ...ir.types import ANY, UNIT, PrimType, TupleType, Type
from ...passes.machinery.builder import BlockBuilder
from ...passes.type_rules.data_values import flat_pattern
from ..containers import constructors
from .evaluator import Ended, Evaluator, ModuleName
from .macros import Macro
from .operands import KernelName, UsageError, as_attribute, as_operand, as_prim_value, as_type
from .script import Script

STATEMENT_WORDS = ("R.function", "R.func_attr", "R.dataflow", "R.output")  # these are no part of the vocabulary
_OPTIONS = ("pure", "private", "check_well_formed")
_MAX_MACRO_DEPTH = 32
_MAX_EXPANSIONS = 10_000  # in one function


class FunctionReader:
    """For one global function, with those inside it."""

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator, evaluator.expand = evaluator, self._expand
        self._out = BlockBuilder(EMPTY_RELAX)
        self._out.is_trusting = not evaluator.script.checks_types
        self._last_name: str | None = None  # that a statement of this scope assigned
        self._macro_depth = self._expansions = 0

    @property
    def _script(self) -> Script:
        return self._evaluator.script

    @contextmanager
    def _scope(self, out: BlockBuilder | None = None) -> Iterator[None]:
        evaluator, outer = self._evaluator, self._out
        evaluator.locals, self._out = evaluator.locals.new_child(), out or outer
        yield
        evaluator.locals, self._out = evaluator.locals.parents, outer

    # Functions

    def signature(self, definition: ast.FunctionDef) -> Function:
        """The function without its body."""
        arguments, script, options = definition.args, self._script, self._options(definition)
        if arguments.vararg or arguments.kwarg or arguments.kwonlyargs or arguments.defaults:
            raise script.error(definition, "a Relax function takes plain parameters, without defaults")
        self._declare_symbols(definition)
        sized = _names_used_as_sizes(definition)
        with self._scope():
            params = [self._parameter(each, sized) for each in [*arguments.posonlyargs, *arguments.args]]
            result = self._evaluator.annotation(definition.returns, _as_result_type) if definition.returns else ANY
        return Function(
            pvector(params),
            as_block(Text(None)),
            within(result, self._out.scope(params).symbols),
            is_pure=options.get("pure", True),
            is_private=options.get("private", False),
            span=script.span(definition),
        )

    def _declare_symbols(self, definition: ast.FunctionDef) -> None:
        """A signature may use a name without quotes that the body declares."""
        for statement in definition.body:
            if isinstance(statement, ast.Assign) and self._script.declares_symbols(statement.value):
                for node in ast.walk(statement.targets[0]):
                    if isinstance(node, ast.Name):
                        self._evaluator.symbol(node.id)

    def _parameter(self, param: ast.arg, sized: set[str]) -> Var:
        if param.annotation is None:
            raise self._script.error(param, f"the parameter `{param.arg}` needs a type")
        if param.arg in self._evaluator.locals.maps[0]:
            raise self._script.error(param, f"two parameters are called `{param.arg}`")
        type = self._evaluator.annotation(param.annotation, as_type)
        if type is PrimType("int64") and (param.arg in sized or self._script.dotted(param.annotation) == "T.int64"):
            type = PrimType("int64", self._evaluator.symbol(param.arg))
        self._evaluator.locals[param.arg] = var = Var(param.arg, type, span=self._script.span(param))
        return var

    def _options(self, definition: ast.FunctionDef) -> dict[str, bool]:
        name, keywords = self._script.decorator(definition)
        if name != "R.function":
            raise self._script.error(definition, f"`{definition.name}` must be marked @R.function")
        for keyword in keywords:
            if keyword.arg not in _OPTIONS:
                raise self._script.error(keyword, f"R.function takes the options {', '.join(_OPTIONS)}")
        return {str(keyword.arg): bool(self._evaluator.value(keyword.value, as_attribute)) for keyword in keywords}

    def function(self, definition: ast.FunctionDef, declared: Function, module: Module) -> Function:
        """`module` holds at least the signature of every function."""
        outer, (*statements, last), attrs = self._out, definition.body, {}
        outer.module = module
        with self._scope(outer.scope(declared.params)):
            self._evaluator.locals.update((param.name, param) for param in declared.params)
            for statement in statements:
                if call := self._call_of(statement, "R.func_attr"):
                    attrs |= self._attributes(call)
                else:
                    self._statement(statement)
            result = self._result(last, definition)
            function = self._out.finish_function(declared, result, outer, self._script.span(last))
        if attrs.get("global_symbol") == definition.name and not declared.is_private:
            del attrs["global_symbol"]
        return replace(function, attrs=pmap(attrs))

    def _result(self, last: ast.stmt, definition: ast.FunctionDef) -> Expr:
        if isinstance(last, ast.Return):
            return self._evaluator.value(last.value, as_operand) if last.value else as_operand(())
        if isinstance(last, ast.With) and self._opens_dataflow(last) and isinstance(last.body[-1], ast.Return):
            with self._evaluator.blaming(last), self._in_dataflow(last.body[:-1]) as outputs:
                outputs += FreeVariables().of(result := self._out.operand(self._result(last.body[-1], definition)))
            return result
        self._statement(last)
        raise self._script.error(last, f"`{definition.name}` must end with a `return`")

    def _expand(self, macro: Macro, args: list[Any], named: dict[str, Any]) -> Any:
        """Its bindings join the caller's, and its names end with it."""
        self._expansions += 1
        if self._macro_depth >= _MAX_MACRO_DEPTH or self._expansions > _MAX_EXPANSIONS:
            raise UsageError(f"macros may nest {_MAX_MACRO_DEPTH} deep, and expand {_MAX_EXPANSIONS:,} times")
        inner, (*statements, last) = self._evaluator.for_macro(macro), macro.definition.body
        given = macro.arguments(args, named, inner.value)
        bound = {name: self._out.operand(value) for name, value in given.items() if isinstance(value, Expr)}
        inner.locals = inner.locals.new_child(given | bound)
        outer = self._evaluator, self._last_name, self._macro_depth
        self._evaluator, self._macro_depth = inner, self._macro_depth + 1
        try:
            for statement in statements:
                self._statement(statement)
            return self._result(last, macro.definition)
        finally:
            self._evaluator, self._last_name, self._macro_depth = outer

    def _call_of(self, statement: ast.stmt, name: str) -> ast.Call | None:
        call = statement.value if isinstance(statement, ast.Expr) else None
        return call if isinstance(call, ast.Call) and self._script.dotted(call.func) == name else None

    def _attributes(self, call: ast.Call) -> Any:
        if len(call.args) != 1 or not isinstance(attrs := self._evaluator.value(call.args[0]), dict):
            raise self._script.error(call, "R.func_attr takes one dict")
        with self._evaluator.blaming(call):
            return dict(as_attribute(attrs))

    def _local_function(self, definition: ast.FunctionDef) -> None:
        """Its callers see a sharper result type than it declares, unless it is one of them."""
        declared = replace(self.signature(definition), is_private=False)
        self._evaluator.locals[definition.name] = var = Var(definition.name, declared.type, span=declared.span)
        function = self.function(definition, declared, self._out.module)
        if var in FreeVariables().of(function):
            function = replace(function, result_type=declared.result_type)
        else:
            var = replace(var, type=function.type)
        self._name(definition.name, self._out.bind(var, function))

    # Statements

    def _statement(self, statement: ast.stmt) -> None:
        with self._evaluator.blaming(statement):
            match statement:
                case ast.Assign([ast.Name(name)], value) if self._evaluator.binds_nothing(value):
                    self._name(name, self._evaluator.value(value))
                case ast.Assign([target], value):
                    self._assign(target, self._evaluator.value(value))
                case ast.AnnAssign(ast.Name(name), annotation, ast.expr() as value):
                    self._annotated(name, annotation, value, statement)
                case ast.AugAssign(ast.Name() as target, op, value):
                    self._assign(
                        target, self._evaluator.value(ast.copy_location(ast.BinOp(target, op, value), statement))
                    )
                case ast.Expr(ast.Call() as call):
                    self._unnamed(call)
                case ast.With() if self._opens_dataflow(statement):
                    self._dataflow(statement.body)
                case ast.If():
                    self._if(statement)
                case ast.Match():
                    self._match(statement)
                case ast.FunctionDef():
                    self._local_function(statement)
                case ast.Return():
                    raise UsageError(
                        "`return` must be the last statement of a function, outside every block and branch"
                    )
                case ast.Pass() | ast.Expr(ast.Constant(str())):
                    pass
                case _:
                    raise UsageError(f"a Relax function cannot hold this statement ({type(statement).__name__})")

    def _annotated(self, name: str, annotation: ast.expr, node: ast.expr, statement: ast.stmt) -> None:
        value, declared = self._evaluator.value(node), self._evaluator.value(annotation, as_type)
        if isinstance(value, Symbol) and not value.name:
            if declared is not PrimType("int64"):
                raise UsageError(f"a symbol is an int64, not {script_type(declared)}")
            self._evaluator.locals[name] = self._evaluator.symbol(name)
            return
        is_number = isinstance(value, int | float) and isinstance(declared, PrimType)
        operand = as_prim_value(value, getattr(declared, "dtype", None)) if is_number else as_operand(value)
        self._name(name, self._out.assign(operand, name, declared, self._script.span(statement)))

    def _unnamed(self, call: ast.Call) -> None:
        if (name := self._script.dotted(call.func)) in ("R.output", "R.func_attr"):
            place = "end a dataflow block" if name == "R.output" else "stand directly in its function"
            raise UsageError(f"{name} must {place}")
        if (type := self._out.assign(self._evaluator.value(call, as_operand)).type) not in (UNIT, ANY):
            raise UsageError(f"the call gives {script_type(type)}, which must be assigned to a name")
        self._last_name = None

    def _name(self, name: str, value: Any) -> None:
        self._evaluator.locals[name], self._last_name = value, name

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            for inner, item in zip(target.elts, self._unpacked(value, len(target.elts), target), strict=True):
                self._assign(inner, item)
        elif not isinstance(target, ast.Name):
            raise UsageError("only a name can be assigned: a Relax value never changes")
        elif isinstance(value, Symbol) and not value.name:
            self._evaluator.locals[target.id] = self._evaluator.symbol(target.id)
        elif isinstance(value, ModuleName | KernelName | str | dict) or _holds_no_value(value):
            self._name(target.id, value)
        else:
            operand = as_operand(value)
            var = self._out.assign(operand, target.id, span=operand.span or self._script.span(target))
            self._name(target.id, var)
            self._evaluator.texts.update({var: operand} if isinstance(operand, Text) else {})

    def _unpacked(self, value: Any, count: int, target: ast.expr) -> list[Any]:
        if isinstance(value, Expr):
            type = self._out.module.type_of(whole := self._out.operand(value))
            if not isinstance(type, TupleType):
                raise UsageError(f"only a tuple can be unpacked, not {script_type(type)}")
            value = [Projection(whole, index, span=self._script.span(target)) for index in range(len(type.fields))]
        if not isinstance(value, list | tuple) or len(value) != count:
            raise UsageError(f"the value does not unpack into {counted(count, 'name')}")
        return list(value)

    def _opens_dataflow(self, statement: ast.With) -> bool:
        match statement.items:
            case [ast.withitem(ast.Call(name, [], []), None)]:
                return self._script.dotted(name) == "R.dataflow"
        return False

    def _dataflow(self, body: list[ast.stmt]) -> None:
        output = self._call_of(body[-1], "R.output")
        with self._in_dataflow(body[: -1 if output else None]) as outputs:
            outputs += self._evaluator.items(output.args if output else [])
            if not all(isinstance(value, Var) for value in outputs):
                raise self._script.error(output, "R.output takes the names of variables")

    @contextmanager
    def _in_dataflow(self, statements: list[ast.stmt]) -> Iterator[list[Var]]:
        """Read the statements of a block. Before it ends, the caller lists the variables that outlive it."""
        if self._out.flow is not Flow.ORDINARY:
            raise UsageError("a dataflow block cannot hold another")
        self._out.flow, outputs = Flow.LOCAL, []
        with self._scope():
            for statement in statements:
                self._statement(statement)
            yield outputs
            names = self._evaluator.locals.maps[0]
        self._out.end_dataflow(kept := set(outputs))
        for name, value in names.items():
            if not isinstance(value, Var) or value in kept:
                self._evaluator.locals[name] = value
            else:  # the variable that it hid is seen again
                self._evaluator.locals.setdefault(name, Ended())

    def _if(self, statement: ast.If) -> None:
        if not statement.orelse:
            raise UsageError("an `if` needs an `else`: it gives a value")
        condition = self._out.operand(self._evaluator.value(statement.test, as_operand))
        (name, then), (other, otherwise) = self._branch(statement.body), self._branch(statement.orelse)
        if name != other:
            raise UsageError(f"both branches must end by assigning one name, but they assign `{name}` and `{other}`")
        span = self._script.span(statement)
        self._name(name, self._out.assign(If(condition, then, otherwise, span=span), name))

    def _match(self, statement: ast.Match) -> None:
        matched = self._out.operand(self._evaluator.value(statement.subject, as_operand))
        names, clauses = set(), []
        for case in statement.cases:
            with self._evaluator.blaming(case.pattern):
                pattern = self._pattern(case, self._out.module.type_of(matched))
            name, body = self._branch(case.body, list(binders_in(pattern)))
            names.add(name)
            clauses.append(Clause(pattern, body, span=pattern.span))
        if len(names) > 1:
            raise UsageError(f"every case must end by assigning one name, but they assign {', '.join(sorted(names))}")
        match = Match(matched, pvector(clauses), span=self._script.span(statement))
        self._name(min(names), self._out.assign(match, min(names)))

    def _pattern(self, case: ast.match_case, type: Type) -> Pattern:
        span = self._script.span(case.pattern)
        match case:
            case ast.match_case(ast.MatchAs(None, None), None):
                return Wildcard(span=span)
            case ast.match_case(ast.MatchClass(called, fields, []), None) if all(map(_is_plain_name, fields)):
                known = {script_constructor(name): each for name, each in constructors().items()}
                if constructor := known.get(self._script.dotted(called) or ""):
                    return flat_pattern(constructor, [getattr(each, "name", None) for each in fields], type, span)
        raise UsageError("a case is `_`, or a constructor with a name for each field, as in R.data.Cons(first, rest)")

    def _branch(self, statements: list[ast.stmt], bound: Sequence[Var] = ()) -> tuple[str, Block]:
        last, out, self._last_name = statements[-1], self._out.scope(), None
        with self._scope(out):
            self._evaluator.locals.update((var.name, var) for var in bound)
            for statement in statements:
                self._statement(statement)
            if isinstance(last, ast.Expr) and isinstance(last.value, ast.Call):  # as if it were `_ = ...`
                self._name("_", out.bindings[-1].var)
            if (name := self._last_name) is None:
                raise self._script.error(last, "a branch must end by assigning a name")
            result = as_operand(self._evaluator.local(name, last))
        if isinstance(last, ast.Assign) and out.bindings and _renames(out.bindings[-1], result):
            result = out.bindings.pop().value
        return name, out.finish(result, self._script.span(last))


def _is_plain_name(pattern: ast.pattern) -> bool:
    return isinstance(pattern, ast.MatchAs) and pattern.pattern is None


def _renames(binding: Binding, var: Expr) -> bool:
    return binding.var is var and isinstance(binding.value, (*ATOMS, *LITERALS, Tuple))


def _holds_no_value(value: Any) -> bool:
    """Numbers, sizes and types, and lists of them, keep their meaning for Python: a later shape may use them."""
    if isinstance(value, list | tuple):
        return bool(value) and False not in [_holds_no_value(item) for item in value]
    return not isinstance(value, Expr) or isinstance(value, Global)


def _as_result_type(value: Any) -> Any:
    return as_type(() if value is None else value)


def _names_used_as_sizes(definition: ast.FunctionDef) -> set[str]:
    """In TVM 0.27 an integer parameter can stand in a shape or in arithmetic."""
    holders = (ast.Tuple, ast.List, ast.BinOp, ast.Compare)
    inner = (
        child for node in ast.walk(definition) if isinstance(node, holders) for child in ast.iter_child_nodes(node)
    )
    return {child.id for child in inner if isinstance(child, ast.Name)}
