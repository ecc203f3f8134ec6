"""What Relax asks of a well-formed function beyond scoping: dataflow blocks, symbols and purity."""

from __future__ import annotations

from collections.abc import Iterable

from ...base.errors import CompileError, Span
from ...ir import expr
from ...ir.expr import Binding, Block, Expr, Flow, Function, Var
from ...ir.module import Module
from ...ir.relations import free_symbols, standing_alone, symbols_defined
from ...ir.symbolic import Symbol
from ...ir.traversal import children, walk
from ...ir.types import Type

_SPELLINGS = {expr.PRINT: "R.print", expr.ASSERT: "R.assert_op"}


def check_relax_rules(module: Module) -> None:
    for name, function in module.sorted_functions():
        if name in module.kernels:
            raise CompileError(f"`{name}` names both a function and a kernel", function.span)
        if (symbol := function.attrs.get("global_symbol")) is not None and (function.is_private or symbol != name):
            rule = "a private function has none" if function.is_private else "it must be the function's name"
            raise CompileError(f"`{name}` has the global_symbol `{symbol}`, but {rule}", function.span)
        _Rules(module).function(function, name, frozenset())


def impurity(value: Expr, module: Module) -> str | None:
    """What makes `value` impure, if it is."""
    if isinstance(value, expr.CallHost) and not value.is_pure:
        return _SPELLINGS.get(value.function, "R.call_packed")
    if isinstance(value, expr.InvokeClosure) and not value.is_pure:
        return "R.invoke_closure"
    if isinstance(value, expr.Call) and not getattr(module.type_of(value.callee), "is_pure", True):
        return f"the call of `{getattr(value.callee, 'name', '') or 'this function'}`"
    if isinstance(value, expr.CallKernel) and not value.shapes and module.kernels[value.kernel].written:
        return f"a direct call of the kernel `{value.kernel}`"
    return None


class _Rules:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._ended: set[Var] = set()  # with their dataflow blocks

    def function(self, function: Function, name: str, outer: frozenset[Symbol]) -> None:
        symbols = outer.union(standing_alone(function.type.params))
        for param in function.params:
            _require_defined([param.type], symbols, param.span)
        _require_defined([function.result_type], symbols, function.span)
        is_forced = bool(function.attrs.get("relax.force_pure"))
        if is_forced and not function.is_pure:
            raise CompileError(f"`{name}` is marked both pure=False and relax.force_pure", function.span)
        self._block(function.body, symbols, name if function.is_pure and not is_forced else None)

    def _block(self, block: Block, symbols: frozenset[Symbol], pure_owner: str | None) -> None:
        locals: list[Var] = []
        for binding in block.bindings:
            if binding.flow is Flow.ORDINARY:
                self._ended.update(locals)
                locals.clear()
            elif binding.flow is Flow.LOCAL:
                locals.append(binding.var)
            if isinstance(binding.value, expr.MatchCast):
                self._operands(binding.value.value, symbols, binding.span)  # it comes before the cast's symbols
                symbols = symbols.union(symbols_defined(binding.value))
            self._binding(binding, symbols, pure_owner)
        self._ended.update(locals)
        self._operands(block.result, symbols, block.span)

    def _binding(self, binding: Binding, symbols: frozenset[Symbol], pure_owner: str | None) -> None:
        value, span = binding.value, binding.value.span or binding.span
        in_dataflow = binding.flow is not Flow.ORDINARY
        if isinstance(value, Function):
            self.function(value, binding.var.name or "this function", symbols)
        elif isinstance(value, expr.BRANCHING):
            if in_dataflow:
                word = "an `if`" if isinstance(value, expr.If) else "a `match`"
                raise CompileError(f"a dataflow block may not hold {word}", span, "end the block before it")
            self._operands(children(value)[0], symbols, span)
            for branch in expr.branches_of(value):
                self._block(branch, symbols, pure_owner)
        else:
            self._operands(value, symbols, span)
        _require_defined([binding.var.type], symbols, span)
        if (cause := impurity(value, self._module)) and in_dataflow:
            raise CompileError(f"{cause} is impure, so a dataflow block may not hold it", span)
        if cause and pure_owner:
            advice = "mark the function @R.function(pure=False)"
            raise CompileError(f"{cause} is impure, but `{pure_owner}` is pure", span, advice)

    def _operands(self, value: expr.Node, symbols: frozenset[Symbol], span: Span | None) -> None:
        for node in walk(value):
            if node in self._ended:
                name = getattr(node, "name", "") or "a temporary"
                raise CompileError(f"`{name}` ended with its dataflow block", span, "name it in R.output(...)")
            if not isinstance(node, expr.ATOMS) and isinstance(type := getattr(node, "type", None), Type):
                _require_defined([type], symbols, span)


def _require_defined(types: Iterable[Type], symbols: frozenset[Symbol], span: Span | None) -> None:
    for type in types:
        if undefined := free_symbols(type) - symbols:
            advice = "a size gets its value where it stands alone as a dimension, in a parameter or in R.match_cast"
            raise CompileError(f"the size `{min(symbol.name for symbol in undefined)}` has no value here", span, advice)
