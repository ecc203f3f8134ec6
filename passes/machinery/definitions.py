"""What the variables of a function stand for, as patterns should see it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from contextlib import nullcontext

from ...ir.expr import ATOMS, Apply, Binding, Block, Constant, Expr, Function, MatchCast, Node, ShapeExpr, Var, constant
from ...ir.module import Module
from ...ir.relations import Fit, fit, free_symbols, standing_alone
from ...ir.symbolic import Symbol
from ...ir.traversal import binders, children, nodes_in, types_in, walk
from ...ir.types import TensorType
from ...ops.folding import elements_in, folded
from ..type_rules.broadcast_sizes import Formulas, replacement_in
from .aliases import Aliases
from .builder import evident_type

_AS_IT_IS = nullcontext()


def reads_in(nodes: Iterable[Node]) -> Counter[Var]:
    return Counter([var for node in nodes for var in nodes_in(node, Var)])


class Definitions:
    """A copy, or a cast that is sure to pass, stands for its operand. Arithmetic on single numbers is worked out."""

    def __init__(self, function: Function, module: Module, aliases: Aliases) -> None:
        self.aliases = aliases
        self.values: dict[Var, Expr] = {}
        atoms = [node for node in walk(function) if isinstance(node, Var | Constant)]
        self.reads = Counter([atom for atom in atoms if isinstance(atom, Var)])
        self.unfailing: set[Var] = set()  # the casts that check nothing
        self._module, self._formulas = module, Formulas()
        self._seen: set[Symbol] = set()
        self._read(function)
        constants = [each for each in (*atoms, *self.values.values()) if isinstance(each, Constant)]
        self.numbers = {(x.value.tobytes(), x.value.dtype): x for x in constants if x.value.size == 1}.values()

    def _read(self, node: Node) -> None:
        if isinstance(node, Binding) and (value := self._meaning(node.var, node.value)) is not None:
            self.values[node.var] = value
        for var in binders(node):
            self._seen.update(var.type.symbols)
        with self._formulas.scope() if isinstance(node, Block) else _AS_IT_IS:
            for child in children(node):
                if not isinstance(child, Apply | Var):
                    self._read(child)

    def _meaning(self, var: Var, value: Expr) -> Expr | None:
        if isinstance(value, ATOMS):
            return value if self._module.type_of(value) is var.type or self._forgets_sizes(var, value) else None
        if isinstance(value, MatchCast):
            return self._through_cast(var, value)
        return (self._number(var, value) if isinstance(value, Apply) else None) or value

    def _forgets_sizes(self, var: Var, atom: Expr) -> bool:
        """Of an operator's result, whose type is sure to be true."""
        if not isinstance(atom, Var) or not isinstance(apply := self.values.get(atom), Apply):
            return False
        return fit(atom.type, var.type) == Fit.ALWAYS and evident_type(apply, self._module) is atom.type

    def _through_cast(self, var: Var, cast: MatchCast) -> Expr | None:
        match cast.value, cast.type.sizes:
            case ShapeExpr(shape), [Symbol() as name] if name not in self._seen and len(shape.sizes) == 1:
                self._formulas.define(name, formula := shape.sizes[0] or 0)
                self.unfailing.update([var] if replacement_in(formula, 1) else [])
        if not isinstance(cast.value, Var) or not isinstance(apply := self.values.get(cast.value), Apply):
            return None
        if self.aliases.may_change([cast.value, *apply.args], cast.value, var):
            return None
        operands = [self._module.type_of(arg) for arg in apply.args]
        proved = self._formulas.proved(apply.operator, operands, cast.value.type, cast.type)
        if fit(proved, cast.type) != Fit.ALWAYS or fit(proved, var.type) != Fit.ALWAYS:
            return None
        self.unfailing.add(var)
        return apply

    def _number(self, var: Var, apply: Apply) -> Constant | None:
        if not isinstance(var.type, TensorType) or elements_in(var.type) != 1 or self.aliases.may_be_overwritten(var):
            return None
        operands = [self.values.get(arg) if isinstance(arg, Var) else arg for arg in apply.args]
        arrays = [each.value for each in operands if isinstance(each, Constant) and each.value.size == 1]
        number = folded(apply.operator, arrays, var.type) if len(arrays) == len(operands) else None
        return None if number is None else constant(number, apply.span)


def symbols_used(roots: Iterable[Node]) -> list[Symbol]:
    """In order of appearance."""
    found: dict[Symbol, None] = {}
    for type in [type for root in roots for node in walk(root) for type in types_in(node)]:
        if symbols := free_symbols(type):
            found.update(dict.fromkeys(symbol for symbol in standing_alone([type]) if symbol in symbols))
            found.update(dict.fromkeys(sorted(symbols, key=lambda symbol: symbol.name)))
    return list(found)
