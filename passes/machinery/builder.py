"""Build blocks in normal form, with a type for every variable."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from pyrsistent import pvector

from ...base.errors import InternalError, Span
from ...ir.expr import (
    ATOMS,
    BRANCHING,
    LITERALS,
    Apply,
    Binding,
    Block,
    Call,
    CallKernel,
    Construct,
    Constructor,
    Expr,
    Flow,
    Function,
    Projection,
    RefRead,
    RefWrite,
    Tuple,
    Var,
)
from ...ir.module import Module
from ...ir.relations import refined, standing_alone, symbols_defined, within
from ...ir.symbolic import Symbol
from ...ir.traversal import map_children
from ...ir.types import UNIT, DataType, FuncType, Hole, RefType, TupleType, Type
from ...ops.static_types import result_type
from ..type_rules.derive_types import derived_type, require_possible
from ..type_rules.kernel_call_types import written_type
from ..type_rules.unification import MismatchError, Solver, holes_in


def evident_type(value: Expr, module: Module) -> Type | None:
    """The type of a value whose operands are typed atoms, where it follows without unification."""
    match value:
        case Apply(operator, args):
            return result_type(operator, [module.type_of(arg) for arg in args], args)
        case Function():
            return value.type
        case Tuple(fields):
            types = tuple([module.type_of(field) for field in fields])
            return None if any(map(_is_generic, types)) else TupleType(types)
        case Projection(whole, index) if isinstance(type := module.type_of(whole), TupleType):
            return type.fields[index]
        case Call(callee) if isinstance(type := module.type_of(callee), FuncType) and not type.type_params:
            return type.result
        case RefRead(ref) if isinstance(type := module.type_of(ref), RefType):
            return type.content
        case RefWrite():
            return UNIT
        case Construct(constructor, args):
            return _constructed_type(constructor, [module.type_of(arg) for arg in args])
    return module.type_of(value) if isinstance(value, ATOMS) else None


def fresh_instance(constructor: Constructor) -> DataType:
    return DataType(constructor.result.name, tuple(Hole() for _ in constructor.result.args))


def _constructed_type(constructor: Constructor, args: list[Type]) -> Type | None:
    solver, instance = Solver(exact=True), fresh_instance(constructor)
    try:
        for field, arg in zip(constructor.fields_at(instance), args, strict=True):
            solver.unify(field, arg)
    except MismatchError:
        return None
    type = solver.resolve(instance)
    return None if holes_in(type) or any(map(_is_generic, args)) else type


def _is_generic(type: Type) -> bool:
    """Each use of a generic function has a type of its own, which only unification finds."""
    return isinstance(type, FuncType) and bool(type.type_params)


class BlockBuilder:
    """`emit` is for passes, and trusts them. `assign` is for what users write in Relax, and checks it."""

    is_trusting = False  # `assign` then takes a type that is written, even one that is contradicted

    def __init__(self, module: Module) -> None:
        self.module = module
        self.bindings: list[Binding] = []
        self.symbols: set[Symbol] = set()  # those that have a value
        self.flow = Flow.ORDINARY  # of the next binding
        self._named: dict[Expr, Expr] = {}

    def scope(self, params: Iterable[Var] = ()) -> BlockBuilder:
        """A builder for a branch, or for the body of a function with these parameters."""
        inner = BlockBuilder(self.module)
        inner.is_trusting = self.is_trusting
        inner.symbols = self.symbols.union(standing_alone(param.type for param in params))
        return inner

    def bind(self, var: Var, value: Expr) -> Var:
        self.bindings.append(Binding(var, value, self.flow, span=value.span))
        return var

    def rebind(self, binding: Binding, value: Expr) -> None:
        """As `bind`, but a binding that would come out the same is shared."""
        if value is binding.value and binding.flow is self.flow and binding.span is value.span:
            self.bindings.append(binding)
        else:
            self.bind(binding.var, value)

    def emit(self, value: Expr, type: Type | None = None) -> Var:
        """Bind `value` to a new temporary."""
        if (type := type or evident_type(value, self.module)) is None:
            raise InternalError(f"the type of a {value.__class__.__name__} must be given")
        return self.bind(Var("", type, span=value.span), value)

    def assign(self, value: Expr, name: str = "", annotation: Type | None = None, span: Span | None = None) -> Var:
        """Bind `value`, after the calls that nest in it, to a variable of its own type or of the annotated one."""
        span = span or value.span
        if not isinstance(value, (Function, *BRANCHING)):
            value = map_children(value, self.operand)
        self.define_symbols(value)
        is_taken = self.is_trusting and isinstance(value, CallKernel)
        type = within((written_type if is_taken else derived_type)(value, self.module), self.symbols)  # type: ignore[arg-type]
        if annotation is not None and not self.is_trusting:
            require_possible(type, annotation, f"the value of `{name}`" if name else "the value", span)
        self.bindings.append(Binding(Var(name, annotation or type, span=span), value, self.flow, span=span))
        return self.bindings[-1].var

    def operand(self, value: Expr) -> Expr:
        """`value` as Relax allows it for an operand. A node that is met again is not bound again."""
        if isinstance(value, (*ATOMS, *LITERALS)):
            return value
        if value not in self._named:
            self._named[value] = map_children(value, self.operand) if isinstance(value, Tuple) else self.assign(value)
        return self._named[value]

    def define_symbols(self, value: Expr) -> None:
        self.symbols.update(symbols_defined(value))

    def end_dataflow(self, outputs: Collection[Expr] = ()) -> None:
        """Let `outputs` outlive the dataflow block that `flow` opened."""
        waiting = set(outputs)
        for position in reversed(range(len(self.bindings))):
            if not waiting or (binding := self.bindings[position]).flow is Flow.ORDINARY:
                break
            if binding.var in waiting:
                waiting.remove(binding.var)
                self.bindings[position] = replace(binding, flow=Flow.OUTPUT)
        self.flow = Flow.ORDINARY
        self._named.clear()

    def splice(self, block: Block) -> Expr:
        """Take over the bindings of `block`, and give its result."""
        self.bindings += block.bindings
        return block.result

    def finish(self, result: Expr, span: Span | None) -> Block:
        return Block(pvector(self.bindings), result, span=span)

    def finish_function(self, declared: Function, result: Expr, outer: BlockBuilder, span: Span | None) -> Function:
        """`declared` with this body. Its callers see the result's own type where that is sharper than the declared."""
        result, symbols = self.operand(result), outer.scope(declared.params).symbols
        type = refined(within(declared.result_type, symbols), self.module.type_of(result), symbols)
        return replace(declared, body=self.finish(result, span), result_type=type)
