"""Choose the data types whose values are cells with anchors, as `library.py` describes, and convert them at entries.

They are the types of which a loop or a recursion can build a long chain. Outside the script, every data value is a
pair. It takes a module with flat matches.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

from pyrsistent import pvector

from ..base.names import NameSupply
from ..base.ordering import dependencies_first
from ..ir import expr
from ..ir.expr import Constructor, Expr, Function, Global, Var
from ..ir.module import Module
from ..ir.traversal import types_within, walk
from ..ir.types import ANY, DataType, FuncType, RefType, TupleType, Type, TypeTooLargeError
from ..passes.lowering.lift_closures import lift_closures
from ..passes.machinery.builder import BlockBuilder
from .entries import public_functions, with_entries
from .recursion import call_graph, deep_groups

_MAX_INSTANCES = 200  # of the data types in signatures


def anchored_types(module: Module) -> frozenset[str]:
    if not module.types:
        return frozenset()
    lifted = lift_closures(module)
    graph = call_graph(lifted)
    repeated = dependencies_first([member for group in deep_groups(graph) for member in group], graph)
    nodes = [node for name in repeated if isinstance(name, str) for node in walk(lifted.functions[name])]
    built = {node.constructor for node in nodes if isinstance(node, expr.Construct)}
    chained = {each.result.name for each in built if each.result.name in _names_within(each.fields, module)}
    return frozenset(chained - _beyond_conversion(module))


def links_of(type: Type, anchored: Collection[str]) -> Iterator[tuple[int, ...]]:
    """The paths, through tuples, to the cells in a value of this type."""
    if isinstance(type, DataType) and type.name in anchored:
        yield ()
    elif isinstance(type, TupleType):
        yield from [(at, *path) for at, field in enumerate(type.fields) for path in links_of(field, anchored)]


def _names_within(types: Collection[Type], module: Module) -> set[str]:
    return {type.name for type in types_within(types, module.types) if isinstance(type, DataType)}


def _beyond_conversion(module: Module) -> set[str]:
    """The data types that may cross the boundary in a reference, in endless nesting, or as `R.Any`."""
    functions = public_functions(module).values()
    if ANY in types_within([function.result_type for function in functions], module.types):
        return set(module.types)
    signatures: list[Type] = [function.type for function in functions]
    instances = _instances_within(signatures, module)
    return _names_within(signatures if instances is None else [t for t in instances if isinstance(t, RefType)], module)


def _instances_within(types: Collection[Type], module: Module) -> set[Type] | None:
    """Every type that values of these may hold. None if polymorphic recursion gives no end of them."""
    waiting, seen, data_types = list(types), set[Type](), 0
    with suppress(TypeTooLargeError):
        while waiting and data_types < _MAX_INSTANCES:
            if (type := waiting.pop()) not in seen:
                seen.add(type)
                waiting += type.parts
                if isinstance(type, DataType):
                    data_types += 1
                    waiting += [f for each in module.types[type.name].constructors for f in each.fields_at(type)]
        return None if waiting else seen
    return None


def convert_at_entries(module: Module, anchored: Collection[str]) -> Module:
    if not anchored:
        return module
    conversions = _Conversions(module, anchored)
    return with_entries(module, conversions.converted, conversions.names).with_functions(conversions.functions)


class _Conversions:
    def __init__(self, module: Module, anchored: Collection[str]) -> None:
        self._module, self._anchored = module, anchored
        self.names = NameSupply([*module.functions, *module.kernels])
        self.functions: dict[str, Function] = {}
        self._made: dict[tuple[Type, bool], Global] = {}

    def _holds_cells(self, type: Type) -> bool:
        return not _names_within([type], self._module).isdisjoint(self._anchored)

    def _erased(self, type: Type) -> Type:
        """So that lists of all kinds of tensor share one conversion."""
        return type.with_parts([self._erased(part) for part in type.parts]) if self._holds_cells(type) else ANY

    def converted(self, value: Expr, type: Type, comes_in: bool, out: BlockBuilder) -> Expr:
        if not self._holds_cells(type):
            return value
        if isinstance(type, TupleType):
            fields = [out.emit(expr.Projection(value, at), field) for at, field in enumerate(type.fields)]
            return out.emit(expr.Tuple(pvector([self.converted(x, x.type, comes_in, out) for x in fields])), type)
        if isinstance(type, FuncType):
            return out.emit(self._wrapped(value, type, comes_in), type)
        return out.emit(expr.Call(self._conversion(self._erased(type), comes_in), pvector([value])), type)

    def _wrapped(self, closure: Expr, type: FuncType, comes_in: bool) -> Function:
        out, params = BlockBuilder(self._module), [Var("", param) for param in type.params]
        args = [self.converted(param, param.type, not comes_in, out) for param in params]
        result = self.converted(out.emit(expr.Call(closure, pvector(args)), type.result), type.result, comes_in, out)
        return Function(pvector(params), out.finish(result, None), type.result, is_pure=type.is_pure)

    def _conversion(self, type: Type, comes_in: bool) -> Global:
        assert isinstance(type, DataType)
        if (type, comes_in) not in self._made:
            name = self.names.fresh(f"{type.name}_{'from' if comes_in else 'to'}_pairs")
            self._made[type, comes_in] = Global(name)
            value, out = Var("value", type), BlockBuilder(self._module)
            clauses = [self._clause(each, type, comes_in) for each in self._module.types[type.name].constructors]
            body = out.finish(out.emit(expr.Match(value, pvector(clauses)), type), None)
            self.functions[name] = Function(pvector([value]), body, type, is_private=True)
        return self._made[type, comes_in]

    def _clause(self, constructor: Constructor, type: DataType, comes_in: bool) -> expr.Clause:
        pair = replace(constructor, result=DataType(""))  # of no type, and so of none with anchors
        source, target = (pair, constructor) if comes_in else (constructor, pair)
        out, fields = BlockBuilder(self._module), [Var("", self._erased(f)) for f in constructor.fields_at(type)]
        args = [self.converted(field, field.type, comes_in, out) for field in fields]
        pattern = expr.ConstructorPattern(source, pvector([expr.VarPattern(field) for field in fields]))
        return expr.Clause(pattern, out.finish(out.emit(expr.Construct(target, pvector(args)), type), None))
