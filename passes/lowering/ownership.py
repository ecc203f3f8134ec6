"""Decide which parameters each function borrows, and record their positions in its attribute `Borrowed`.

A caller hands over its reference for any other parameter. Borrowing saves a retain and a release, so a parameter is
borrowed unless the function keeps it, or may build in its cells or update its tensors. The idea is that of Ullrich and
de Moura, "Counting Immutable Beans". `vm/bytecode/variants.py` adapts the choice to each call.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from functools import cache, partial

from ...base.ordering import reached
from ...ir.expr import (
    ATOMS,
    Apply,
    Block,
    Call,
    CallHost,
    CallKernel,
    Constant,
    Construct,
    Expr,
    Function,
    Global,
    If,
    Match,
    MatchCast,
    Projection,
    RefRead,
    Tuple,
    Var,
    tail_binding,
)
from ...ir.module import Module
from ...ir.traversal import FreeVariables, binders_in, children, types_within
from ...ir.types import AnyType, DataType, OpenTensorType, TensorType, Type, TypeVar
from ..machinery.forms import LOWERED, Form, compiler_pass

_MAY_BE_BOXED = (TypeVar, AnyType, OpenTensorType)


def is_counted(type: Type, module: Module) -> bool:
    """Scalars, and data types whose constructors have no fields, never live on the heap.

    The exception is a scalar that a kernel may overwrite, which all its names must then see.
    """
    if isinstance(type, DataType):
        return any(constructor.fields for constructor in module.types[type.name].constructors)
    return not isinstance(type, TensorType) or bool(type.shape) or (type.dtype, 0) in module.overwritten


@compiler_pass(needs=[*LOWERED, Form.FLAT_MATCHES, Form.CLOSED])
def ownership(module: Module) -> Module:
    analysis = _Analysis(module)
    for function in module.functions.values():
        if not function.is_primitive:
            analysis.add(function)
    owned = analysis.owned()

    def annotated(function: Function) -> Function:
        borrowed = tuple(i for i, p in enumerate(function.params) if p not in owned and is_counted(p.type, module))
        attrs = function.attrs.discard("Borrowed")
        return replace(function, attrs=attrs.set("Borrowed", borrowed) if borrowed else attrs)

    return module.map_functions(annotated)


def _may_hold_tensors(module: Module, type: Type) -> bool:
    within = types_within([type], module.types)
    return bool(type.variables) or any(
        isinstance(each, AnyType | OpenTensorType) or (isinstance(each, TensorType) and is_counted(each, module))
        for each in within
    )


def _kind_of(type: Type) -> Hashable:
    """A function that builds a value of the kind that it takes apart may do so in place."""
    return type.name if isinstance(type, DataType) else type


class _Analysis:
    """A graph over parameters: if one is owned, so are those that it points to. None stands for any new object."""

    def __init__(self, module: Module) -> None:
        self._module, self._free = module, FreeVariables()
        self._implies: defaultdict[Var | None, list[Var | None]] = defaultdict(list)
        self._origin: dict[Expr, Var | None] = {}  # the parameter that a variable is, or is a part of
        self._viewed: dict[Expr, Expr] = {}  # the tensor in whose memory a variable may lie
        self._opened: list[tuple[Hashable, Var | None]] = []  # what one function takes apart, with its origin
        self._built: set[Hashable] = set()
        self._may_hold_tensors = cache(partial(_may_hold_tensors, module))

    def owned(self) -> set[Var | None]:
        return set(reached([None], self._implies.__getitem__))

    def add(self, function: Function) -> None:
        self._origin.update((param, param) for param in function.params)
        # The argument for a generic parameter may be a scalar that the caller has just boxed.
        self._implies[None] += [param for param in function.params if isinstance(param.type, _MAY_BE_BOXED)]
        self._opened, self._built = [], set()
        self._block(function.body, is_tail=True)
        self._implies[None] += [origin for kind, origin in self._opened if kind in self._built]

    def _keep(self, atom: Expr, if_owned: Var | None = None) -> None:
        if isinstance(atom, Var) and is_counted(atom.type, self._module):
            self._implies[if_owned].append(self._origin.get(atom))

    def _store(self, atom: Expr) -> None:
        """To retain a part costs no more than to take it out of its whole, but an update would then copy it."""
        if isinstance(atom, Var) and (self._origin.get(atom) is atom or self._may_hold_tensors(atom.type)):
            self._keep(atom)

    def _block(self, block: Block, is_tail: bool) -> None:
        last = tail_binding(block) if is_tail else None
        for binding in block.bindings:
            self._value(binding.var, binding.value, binding is last)
        self._store(block.result)

    def _value(self, var: Var, value: Expr, is_tail: bool) -> None:
        match value:
            case Projection(whole) | MatchCast(whole):
                self._origin[var] = self._open(whole)
            case If(_, then, otherwise):
                self._block(then, is_tail)
                self._block(otherwise, is_tail)
            case Match(matched, clauses):
                for clause in clauses:
                    self._origin.update(dict.fromkeys(binders_in(clause.pattern), self._open(matched)))
                    self._block(clause.body, is_tail)
            case Call(Global(name), args):
                self._call(self._module.functions[name], list(args), is_tail)
            case Apply(operator, args) if operator.starts_with_first:
                self._keep(self._viewed.get(args[0], args[0]))
            case Apply(operator, args) if operator.keeps_order or operator.is_identity:
                self._viewed[var] = self._viewed.get(args[0], args[0])
            case _ if isinstance(value, ATOMS):
                self._origin[var] = self._origin.get(value)
            case _ if not isinstance(value, Apply | CallHost | CallKernel | RefRead):
                for used in self._free.of(value):
                    self._store(used)
                if isinstance(value, Construct | Tuple) and children(value):
                    self._built.add(_kind_of(var.type))
                if isinstance(value, Function):
                    self._closure(value)

    def _open(self, whole: Expr) -> Var | None:
        self._opened.append((_kind_of(self._module.type_of(whole)), self._origin.get(whole)))
        return self._origin.get(whole)

    def _closure(self, closure: Function) -> None:
        """A closure owns its arguments and, once it has released itself, what it captured."""
        outside = {var: self._origin.pop(var, None) for var in self._free.of(closure)}
        self._block(closure.body, is_tail=True)
        self._origin.update(outside.items())

    def _call(self, callee: Function, args: list[Expr], is_tail: bool) -> None:
        if callee.is_primitive:
            self._viewed.update(zip(callee.params, map(self._viewed.get, args, args), strict=True))
            for binding in callee.body.bindings:
                if isinstance(binding.value, Apply):
                    self._value(binding.var, binding.value, False)
            return
        for param, arg in zip(callee.params, args, strict=True):
            self._keep(self._viewed.get(arg, arg), if_owned=param)
            if is_tail and not isinstance(arg, Constant) and self._may_hold_tensors(param.type):
                self._implies[self._origin.get(arg)].append(param)
