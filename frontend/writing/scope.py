"""The block that is being written. Everything that a converter calls adds to the current one."""

from __future__ import annotations

from collections.abc import Hashable, Sequence, Set
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from pyrsistent import pmap, pvector
from pyrsistent.typing import PMap

from ...base.contexts import setting
from ...base.errors import CompileError, Span
from ...ir.expr import RESULT_NAMES, Binding, Block, Call, Expr, Function, MatchCast, Var, branches_of
from ...ir.module import EMPTY_RELAX
from ...ir.relations import within
from ...ir.symbolic import Symbol
from ...ir.traversal import FreeVariables, children, types_in
from ...passes.machinery.builder import BlockBuilder
from ...passes.machinery.liveness import live_bindings
from ...passes.type_rules.broadcast_sizes import Formulas
from .size_bounds import SizeBounds


class ModelError(Exception):
    """A node is wrong, or asks for what is not supported. Whoever converts the graph knows which node it is."""

    def __init__(self, message: str, span: Span | None = None) -> None:
        super().__init__(message)
        self.span = span  # once that is told


class Scope(BlockBuilder):
    def __init__(self, outer: Scope | None = None) -> None:
        super().__init__(outer.module if outer else EMPTY_RELAX)
        self.symbols = set(outer.symbols) if outer else set()
        self.span: Span | None = outer.span if outer else None  # of the node that is being converted
        self.bounds: SizeBounds = outer.bounds.in_branch() if outer else SizeBounds()
        self.formulas: Formulas = outer.formulas if outer else Formulas()
        self.ranked: PMap[Any, Any] = outer.ranked if outer else pmap()  # tensors of open rank, as they are here
        self.rounds: tuple[Any, ...] = outer.rounds if outer else ()  # tensors that count those of the loops around it
        self._defined: dict[Var, frozenset[Symbol]] = {}  # by each cast
        self._bodies: dict[Expr, Block] = outer._bodies if outer else {}  # of the local functions
        self._free: FreeVariables = outer._free if outer else FreeVariables()
        self._block_symbols: dict[Block, frozenset[Symbol]] = outer._block_symbols if outer else {}
        self._kept: set[Var] = outer._kept if outer else set()

    def new_dimension(self, name: str) -> Symbol:
        self.bounds.note_dimensions([symbol := Symbol(name)])
        return symbol

    def add(self, value: Expr) -> Var:
        new = value.type.symbols - self.symbols if isinstance(value, MatchCast) else frozenset()
        try:
            var = self.assign(value if value.span is self.span else replace(value, span=self.span))
        except CompileError as error:
            raise ModelError(error.message) from None
        self._defined[var] = new
        if self._holds_a_check(value):
            self._kept.add(var)
        return var

    def _holds_a_check(self, value: Expr) -> bool:
        """Whether it runs a kept binding, in a branch or in the local function that it calls."""
        blocks = branches_of(value)
        if isinstance(value, Call) and value.callee in self._bodies:
            blocks = [self._bodies[value.callee]]
        return any(binding.var in self._kept for block in blocks for binding in block.bindings)

    def absorb(self, inner: Scope) -> None:
        """Go on from the end of a branch that is sure to run."""
        self.bindings += inner.bindings
        self._defined |= inner._defined
        self.symbols |= inner.symbols
        self.bounds, self.ranked = inner.bounds, inner.ranked

    def define(self, name: Var, function: Function) -> None:
        self._bodies[self.bind(name, function)] = function.body

    def keep(self, atom: Expr) -> None:
        """Hold on to a check whose result nothing reads, and to the branches and loops around it."""
        if isinstance(atom, Var):
            self._kept.add(atom)

    def named(self, var: Var, name: str) -> Var:
        """Only the latest variable can still get a name, since nothing has read it."""
        if not self.bindings or self.bindings[-1].var is not var:
            return var
        renamed = replace(var, name=name)
        self._defined[renamed] = self._defined.get(var, frozenset())
        self._kept.update([renamed] if var in self._kept else [])
        self.bindings[-1] = replace(self.bindings[-1], var=renamed)
        return renamed

    def block(self, result: Expr) -> Block:
        """Without what the result does not need. ONNX has no effects, and folding leaves much behind."""

        def reads(binding: Binding) -> list[Var | Symbol]:
            return [*self._free.of(binding.value), *self._symbols_in(binding)]

        def must_stay(binding: Binding, live: Set[Hashable]) -> bool:
            return binding.var in self._kept or not live.isdisjoint(self._defined.get(binding.var, ()))

        needed = [*self._free.of(result), *self.module.type_of(result).symbols]
        return Block(pvector(live_bindings(self.bindings, needed, reads, must_stay)), result, span=self.span)

    def entry(self, params: Sequence[Var], result: Expr, result_names: Sequence[str] = ()) -> Function:
        """The whole of what was written, as a function."""
        type = within(self.module.type_of(result), {symbol for param in params for symbol in param.type.symbols})
        attrs = pmap({RESULT_NAMES: tuple(result_names)} if result_names else {})
        return Function(pvector(params), self.block(result), type, attrs=attrs, span=self.span)

    def _symbols_in(self, node: Any) -> frozenset[Symbol]:
        if isinstance(node, Var):
            return node.type.symbols
        if node in self._block_symbols:
            return self._block_symbols[node]
        within = [self._symbols_in(child) for child in children(node)]
        found = frozenset().union(*[type.symbols for type in types_in(node)], *within)
        return self._block_symbols.setdefault(node, found) if isinstance(node, Block) else found


_current: ContextVar[Scope] = ContextVar("scope")
current_scope = _current.get


def entered(scope: Scope) -> AbstractContextManager[Scope]:
    return setting(_current, scope)


def inner_scope() -> Scope:
    return Scope(current_scope())
