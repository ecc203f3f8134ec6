"""Write a Relax module in Relay, for the importers that promise Relay.

`lower_relax` does the most: a symbol becomes a `?` and an int64 scalar. Here a shape becomes a tuple of scalars, and
an operator what its `in_relay` says. Relax joins two types where Relay unifies them, so a value is annotated before
it meets another.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from pyrsistent import pvector

from ...base.errors import CompileError, Span
from ...ir import expr
from ...ir.expr import Apply, Binding, Block, Expr, Function, Var
from ...ir.module import Module
from ...ir.script_text import script_type
from ...ir.traversal import FreeVariables, binders_in, map_children, map_nodes, walk
from ...ir.types import UNIT, DataType, FuncType, ShapeType, TensorType, TupleType, Type, TypeVar, held_types
from ...ops.shapes.shape_values import MakeShape
from ...ops.usage import Scalars, Usage, index
from ..lowering.lower_relax import lower_relax
from ..machinery.builder import BlockBuilder, evident_type
from ..machinery.respelling import bind_in_relay, in_relay
from ..optimising.drop_dead_code import drop_dead_code
from ..type_rules.data_values import flat_pattern


def relax_to_relay(module: Module, keeps_kernels: bool = False) -> Module:
    """The result is typed and in normal form. What Relay cannot express is a `CompileError`.

    With `keeps_kernels` it may call the user's kernels. It then runs, but has no text.
    """
    rewrite = partial(_by_symbols, module)
    relax = lower_relax(module.map_functions(lambda function: map_nodes(function, Binding, rewrite)))
    lowered = replace(relax, is_relax=False)
    return drop_dead_code(
        lowered.map_functions(lambda function: _Translation(lowered, function, keeps_kernels).function(function))
    )


def _by_symbols(module: Module, binding: Binding) -> Binding:
    if not isinstance(apply := binding.value, Apply):
        return binding
    made = apply.operator.in_relay_by_symbols(Usage(apply, binding.var.type, module, bind_in_relay), *apply.args)
    return replace(binding, value=made) if made else binding


def _relay_type(type: Type, subject: str, span: Span | None) -> Type:
    """What an empty container would hold becomes `()`, as it does by inference."""
    if isinstance(type, TypeVar):
        return UNIT
    if isinstance(type, ShapeType) and (fields := held_types(type)) is not None:
        return TupleType(fields)
    if not isinstance(type, TensorType | TupleType | FuncType | DataType):
        lack = "a rank or a dtype that is not known" if type.is_open else "such a type"
        raise CompileError(f"{subject} is {script_type(type)}, and Relay cannot express {lack}", span)
    return type.with_parts([_relay_type(part, subject, span) for part in type.parts])


class _Translation:
    def __init__(self, module: Module, function: Function, keeps_kernels: bool) -> None:
        self._keeps_kernels = keeps_kernels
        self._module, free = module, FreeVariables()
        self._captured = {var for node in walk(function) if isinstance(node, Function) for var in free.of(node)}
        self._atoms: dict[Expr, Expr] = {}
        self._tuples: dict[Expr, Scalars] = {}

    def function(self, function: Function) -> Function:
        params = pvector([self._variable(param) for param in function.params])
        result = _relay_type(function.result_type, "the result", function.span)
        return Function(params, self._block(function.body, result), result, attrs=function.attrs, span=function.span)

    def _type(self, var: Var) -> Type:
        return _relay_type(var.type, f"`{var.name}`" if var.name else "a value", var.span)

    def _variable(self, var: Var) -> Var:
        self._atoms[var] = new = Var(var.name, self._type(var), span=var.span)
        return new

    def _atom(self, atom: Expr) -> Expr:
        return self._atoms.get(atom, atom)

    def _block(self, block: Block, wanted: Type) -> Block:
        out = BlockBuilder(self._module)
        for binding in block.bindings:
            self._binding(binding.var, binding.value, out)
        return out.finish(self._as(self._atom(block.result), wanted, out), block.span)

    def _binding(self, var: Var, value: Expr, out: BlockBuilder) -> None:
        if isinstance(value, Function):
            out.bind(self._variable(var), self.function(value))
            return
        type = self._type(var)
        new = self._value(value, type, out)
        if isinstance(new, expr.ATOMS):
            self._atoms[var] = self._as(new, type, out)
            return
        # TVM's view of Relay nests temporaries. That would lose an annotation, or move a value into a loop.
        is_evident = isinstance(new, expr.BRANCHING) or evident_type(new, self._module) is type
        name = "" if is_evident and var not in self._captured else var.name or "t"
        self._atoms[var] = bound = out.bind(Var(name, type, span=var.span), new)
        if isinstance(new, expr.Tuple):
            self._tuples[bound] = list(new.fields)

    def _value(self, value: Expr, type: Any, out: BlockBuilder) -> Expr:
        match value:
            case Apply():
                return self._apply(value, type, out)
            case expr.ShapeExpr():
                return expr.Tuple(pvector(self._sizes(value, out)), span=value.span)
            case expr.Projection(whole, position) if self._atom(whole) in self._tuples:
                return self._tuples[self._atom(whole)][position]
            case expr.Call(callee, args):
                params = self._module.type_of(self._atom(callee)).parts[:-1]
                return replace(value, callee=self._atom(callee), args=self._all_as(args, params, out))
            case expr.Construct(constructor, args):
                return replace(value, args=self._all_as(args, constructor.fields_at(type), out))
            case expr.If() | expr.Match():
                return self._branching(value, type)
            case expr.CallKernel() if self._keeps_kernels:
                shapes = [_borrowed_shape(self._sizes(shape, out), value.span, out) for shape in value.shapes]
                return map_children(replace(value, shapes=pvector(shapes)), self._atom)
            case expr.Tuple() | expr.Projection():
                return map_children(value, self._atom)
        if not isinstance(value, expr.ATOMS):
            raise CompileError(f"Relay cannot express Relax's {value.__class__.__name__}", value.span)
        return self._atom(value)

    def _branching(self, node: Any, type: Type) -> Any:
        if isinstance(node, Block):
            return self._block(node, type)
        if isinstance(node, expr.ATOMS):
            return self._atom(node)
        return map_children(node, lambda child: self._branching(child, type), self._variable)

    def _apply(self, apply: Apply, type: Type, out: BlockBuilder) -> Expr:
        operands = [
            self._sizes(arg, out) if isinstance(self._module.type_of(arg), ShapeType) else self._atom(arg)
            for arg in apply.args
        ]
        if made := in_relay(apply, operands, type, out):
            return made
        args = [_borrowed_shape(each, apply.span, out) if isinstance(each, list) else each for each in operands]
        return replace(apply, args=pvector(args))

    def _sizes(self, shape: Expr, out: BlockBuilder) -> Scalars:
        whole, sizes = self._atom(shape), self._module.type_of(shape).sizes
        return [index(size) if isinstance(size, int) else self._field(whole, at, out) for at, size in enumerate(sizes)]

    def _field(self, whole: Expr, position: int, out: BlockBuilder) -> Expr:
        return self._tuples[whole][position] if whole in self._tuples else out.emit(expr.Projection(whole, position))

    # Widening

    def _all_as(self, atoms: Any, types: Any, out: BlockBuilder) -> Any:
        return pvector([self._as(self._atom(atom), type, out) for atom, type in zip(atoms, types, strict=True)])

    def _as(self, atom: Expr, wanted: Type, out: BlockBuilder) -> Expr:
        """The two types differ in their `?`s, or in what a container that is empty would hold."""
        if (type := self._module.type_of(atom)) is wanted:
            return atom
        value = atom if _unifies(type, wanted) else self._rebuilt(atom, wanted, out)
        return out.bind(Var("t", wanted, span=atom.span), value)

    def _rebuilt(self, atom: Expr, wanted: Any, out: BlockBuilder) -> Expr:
        if isinstance(wanted, TupleType):
            fields = [self._as(self._field(atom, at, out), type, out) for at, type in enumerate(wanted.fields)]
            return expr.Tuple(pvector(fields))
        constructors, type = self._module.types[wanted.name].constructors, self._module.type_of(atom)
        if type.parts[0] is UNIT:
            return expr.Construct(next(each for each in constructors if not each.fields), pvector())
        return expr.Match(atom, pvector([self._rebuilding(each, type, wanted) for each in constructors]))

    def _rebuilding(self, constructor: expr.Constructor, type: Any, wanted: DataType) -> expr.Clause:
        """For an option that holds an empty list."""
        pattern = flat_pattern(constructor, ["content"] * len(constructor.fields), type, None)
        out = BlockBuilder(self._module)
        args = self._all_as(list(binders_in(pattern)), constructor.fields_at(wanted), out)
        return expr.Clause(pattern, out.finish(out.bind(Var("t", wanted), expr.Construct(constructor, args)), None))


def _borrowed_shape(sizes: Scalars, span: Span | None, out: BlockBuilder) -> Expr:
    """For an operator that Relay borrows. Relay cannot write the type, but infers it."""
    return out.emit(Apply(MakeShape(), pvector([out.emit(expr.Tuple(pvector(sizes)))]), span=span))


def _unifies(type: Type, other: Type) -> bool:
    return type.__class__ is other.__class__ and all(map(_unifies, type.parts, other.parts))
