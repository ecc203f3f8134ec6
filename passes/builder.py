"""Build blocks in normal form, with a type for every variable."""

from __future__ import annotations

from pyrsistent import pvector

from ..ir.errors import InternalError, Span
from ..ir.expr import (
    ATOMS,
    Apply,
    Binding,
    Block,
    Call,
    Construct,
    Constructor,
    Expr,
    Function,
    Projection,
    RefRead,
    RefWrite,
    Tuple,
    Var,
)
from ..ir.module import Module
from ..ir.types import UNIT, DataType, FuncType, Hole, RefType, TupleType, Type
from ..ops.static_types import result_type
from .unification import MismatchError, Solver, holes_in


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
    def __init__(self, module: Module) -> None:
        self.module = module
        self.bindings: list[Binding] = []

    def bind(self, var: Var, value: Expr) -> Var:
        self.bindings.append(Binding(var, value, span=value.span))
        return var

    def emit(self, value: Expr, type: Type | None = None) -> Var:
        """Bind `value` to a new temporary."""
        if (type := type or evident_type(value, self.module)) is None:
            raise InternalError(f"the type of a {value.__class__.__name__} must be given")
        return self.bind(Var("", type, span=value.span), value)

    def splice(self, block: Block) -> Expr:
        """Take over the bindings of `block`, and give its result."""
        self.bindings += block.bindings
        return block.result

    def finish(self, result: Expr, span: Span | None) -> Block:
        return Block(pvector(self.bindings), result, span=span)
