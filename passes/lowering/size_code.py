"""Write the scalar code that gives symbols their values, computes sizes, and checks a value against a type."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pyrsistent import pvector

from ...base.errors import Span
from ...ir.dtypes import INDEX
from ...ir.expr import Apply, Expr, MatchCast, PrimValue, Projection, Tuple, Var, constant
from ...ir.module import Module
from ...ir.operator import Operator
from ...ir.relations import Fit, fit, meet, outline
from ...ir.symbolic import Size, Symbol, Symbolic, fold, size_text
from ...ir.types import ANY, TENSOR_TYPES, FuncType, PrimType, ShapeType, TensorType, TupleType, Type, held_types
from ...ops.pointwise.conversion import Cast
from ...ops.shapes.shape_values import Combine, ExpectSize, MakePrim, MakeShape, SizeOf
from ..machinery.builder import BlockBuilder

_SIZE = TensorType((), INDEX)


def erased(type: Type) -> Type:
    """The type of the lowered value."""
    if isinstance(type, TensorType) and not type.symbols:
        return type
    if isinstance(type, FuncType):
        return ANY if type.is_variadic else FuncType((ANY,) * len(type.params), ANY, is_pure=type.is_pure)
    if isinstance(type, PrimType):
        return PrimType(type.dtype)
    type = type.with_sizes([size if isinstance(size, int) else None for size in type.sizes])
    return type.with_parts([erased(part) for part in type.parts])


class Check(NamedTuple):
    atom: Expr
    known: Type
    wanted: Type
    subject: str
    span: Span | None


class SizeCode(BlockBuilder):
    def __init__(self, module: Module, span: Span | None = None) -> None:
        super().__init__(module)
        self.span = span  # of what is being lowered
        self._values: dict[Size, Expr] = {}  # of the symbols in scope, and of the sizes computed so far

    def nested(self, span: Span | None) -> SizeCode:
        inner = SizeCode(self.module, span)
        inner.symbols, inner._values = set(self.symbols), dict(self._values)
        return inner

    def apply(self, operator: Operator, args: Sequence[Expr], type: Type) -> Var:
        return self.emit(Apply(operator, pvector(args), span=self.span), type)

    def tuple(self, fields: Sequence[Expr]) -> Var:
        return self.emit(Tuple(pvector(fields), span=self.span))

    def field(self, whole: Expr, index: int) -> Var:
        return self.emit(
            Projection(whole, index, span=self.span), (held_types(self.module.type_of(whole)) or ())[index]
        )

    # Sizes

    def size(self, size: Any) -> Expr:
        def leaf(item: Size) -> Expr:
            return constant(np.int64(item)) if isinstance(item, int) else self._values[item]

        if size not in self._values:
            self._values[size] = fold(size, leaf, lambda name, *args: self.apply(Combine(operation=name), args, _SIZE))
        return self._values[size]

    def scalar(self, value: PrimValue) -> Expr:
        return (
            self._in_dtype(self.size(value.type.value), value.type.dtype) if value.type.symbols else value.as_constant()
        )

    def computed(self, type: ShapeType | PrimType) -> Expr:
        """The shape or the primitive value that a type gives in full."""
        if isinstance(type, PrimType):
            return Apply(MakePrim(), pvector([self.scalar(PrimValue(type))]), span=self.span)
        return Apply(MakeShape(), pvector([self.tuple([self.size(size) for size in type.sizes])]), span=self.span)

    def _in_dtype(self, scalar: Expr, dtype: str) -> Expr:
        wanted = TensorType((), dtype)
        return scalar if self.module.type_of(scalar) is wanted else self.apply(Cast(dtype=dtype), [scalar], wanted)

    # Checks

    def checked(self, atom: Expr, known: Type, wanted: Type, subject: str) -> Expr:
        """`atom`, of which `known` holds, as a value of the type `wanted`."""
        return self.checked_together([Check(atom, known, wanted, subject, self.span)])[0]

    def checked_together(self, checks: Sequence[Check]) -> list[Expr]:
        """A size may need a symbol that a later one defines, so the comparisons come last."""
        span, sizes = self.span, []
        results = [self._narrowed(check, sizes) for check in checks]
        for actual, wanted, subject, self.span in sizes:
            formula = "" if isinstance(wanted, int) else size_text(wanted)
            self.apply(ExpectSize(subject=subject, formula=formula), [actual, self.size(wanted)], _SIZE)
        self.span = span
        return results

    def for_kernel(self, atom: Expr, known: Type, param: Type, subject: str) -> Expr:
        """A kernel checks sizes itself, and takes its scalars as tensors."""
        if not isinstance(param, PrimType):
            return self.checked(atom, known, outline(param), subject)
        if not isinstance(known, PrimType | TensorType):
            atom, known = self.checked(atom, known, PrimType(param.dtype), subject), param
        return self._in_dtype(self.field(atom, 0) if isinstance(known, PrimType) else atom, param.dtype)

    def _narrowed(self, check: Check, sizes: list[Any]) -> Expr:
        atom, known, wanted, subject, self.span = check
        defines = not wanted.symbols <= self.symbols
        if (fits := fit(known, wanted)) == Fit.ALWAYS and not defines:
            return self._retyped(atom, wanted) if isinstance(wanted, FuncType) else atom
        if fits == Fit.NEVER:  # such a cast fails when it runs
            atom, known = self.emit(atom, ANY), ANY
        form = _outermost(wanted)
        if fit(known, form) != Fit.ALWAYS:
            known = meet(form, known)
            atom = self.emit(MatchCast(atom, form, span=self.span), erased(known))
        if isinstance(wanted, TupleType):
            return self._narrowed_fields(check._replace(atom=atom, known=known), sizes)
        self._note_sizes(Check(atom, known, wanted, subject, self.span), sizes)
        return self._retyped(atom, meet(wanted, known))

    def _retyped(self, atom: Expr, type: Type) -> Expr:
        return atom if self.module.type_of(atom) is erased(type) else self.emit(atom, erased(type))

    def _narrowed_fields(self, check: Check, sizes: list[Any]) -> Expr:
        fields = []
        for index, (known, wanted) in enumerate(zip(check.known.parts, check.wanted.parts, strict=True)):
            field = Check(self.field(check.atom, index), known, wanted, f"field {index} of {check.subject}", check.span)
            fields.append(self._narrowed(field, sizes))
        return self.tuple(fields)

    def _note_sizes(self, check: Check, sizes: list[Any]) -> None:
        for axis, (known, wanted) in enumerate(zip(check.known.sizes, check.wanted.sizes, strict=False)):
            is_new = isinstance(wanted, Symbol) and wanted not in self.symbols
            if wanted is None or (wanted == known and not is_new):
                continue
            if isinstance(known, Symbolic) and known.symbols <= self.symbols and not isinstance(check.known, PrimType):
                actual = self.size(known)  # so the value need not be in memory
            elif isinstance(check.known, TENSOR_TYPES):
                actual = self.apply(SizeOf(axis=axis), [check.atom], _SIZE)
            else:
                actual = self._in_dtype(self.field(check.atom, axis), INDEX)
            if isinstance(wanted, Symbol) and is_new:
                self.symbols.add(wanted)
                self._values[wanted] = self.bind(Var(wanted.name, _SIZE, span=self.span), actual)
            else:
                subject = check.subject if isinstance(check.known, PrimType) else f"dimension {axis} of {check.subject}"
                sizes.append((actual, wanted, subject, self.span))


def _outermost(type: Type) -> Type:
    """As much of a type as one cast checks at run time."""
    if isinstance(type, TupleType):
        return TupleType((ANY,) * len(type.fields))
    return erased(type) if isinstance(type, FuncType) else outline(type)
