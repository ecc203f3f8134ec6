"""The run-time parts of a backward pass: the tape, and the totals in which gradients add up.

A *total* starts empty. A scalar's is a reference to an option. A tensor's is a reference to a tensor, which has no
elements until one is added, so that a few elements can be added in place. A matrix also collects rows for a product.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pyrsistent import pvector

from ...base.errors import Span
from ...base.names import NameSupply
from ...ir.dtypes import INDEX
from ...ir.expr import Call, Constructor, Expr, Function, Var, constant
from ...ir.module import Module, TypeDefinition
from ...ir.types import BOOL, UNIT, DataType, FuncType, RefType, TensorType, TupleType, Type, TypeVar
from ...ops.derivatives import Added, RowProducts, Term, call, number, zeros
from .code import Code, term, type_of

STEP = FuncType((), UNIT)


class Additions:
    """The functions and data types that are added to a module, each once."""

    def __init__(self, module: Module, span: Span | None, taken: Sequence[str]) -> None:
        self.module, self.span = module, span
        self.function_names, self.type_names = NameSupply([*taken, *module.kernels]), NameSupply(module.types)
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], Any]) -> Any:
        return self._made[key] if key in self._made else self._made.setdefault(key, make())

    def add_type(self, definition: TypeDefinition) -> None:
        self.module = replace(self.module, types=self.module.types.set(definition.name, definition))

    def chain(self, name: str, fields: Sequence[Type]) -> tuple[Constructor, Constructor]:
        """A list with these fields in each link, and its end."""

        def make() -> tuple[Constructor, Constructor]:
            type = DataType(self.type_names.fresh(name))
            constructors = Constructor(f"More{name}", (*fields, type), type), Constructor(f"No{name}", (), type)
            self.add_type(TypeDefinition(type.name, (), constructors))
            return constructors

        return self.once((name, *fields), make)

    def helper(self, out: Code, key: Any, args: Sequence[Expr], result: Type, write: Callable[..., Any]) -> Var:
        """Call a function that `write` makes when it is first needed. The key starts with its name."""
        types = tuple(map(type_of, args))
        is_new = (key := (key, types)) not in self._made
        name = self.once(key, lambda: self.function_names.fresh(key[0][0] if isinstance(key[0], tuple) else key[0]))
        if is_new:
            params = [Var("", type, span=self.span) for type in types]
            function = Function(pvector(params), Code(self.span).nested(write, *params), result, span=self.span)
            self.module = self.module.with_functions({name: function})
        return out.invoke(name, args, result)


def open_type(type: Any) -> TensorType:
    return TensorType((None,) * len(type.shape), type.dtype)


def with_static_sizes(x: Term, type: Any) -> Term:
    """Those that `type` has."""
    has_them = all(size in (None, own) for size, own in zip(type.shape, x.shape, strict=True))
    return x if has_them else call("vm.check_shape", x, shape=type.shape)


class Tape:
    """The steps of the backward pass, last first."""

    def __init__(self, additions: Additions) -> None:
        self._additions = additions
        self._more, self._end = additions.chain("Steps", [STEP])
        self.type = RefType(self._end.result)

    def new(self, out: Code) -> Var:
        return out.new_ref(out.construct(self._end, []))

    def push(self, out: Code, tape: Expr, step: Expr) -> None:
        out.write(tape, out.construct(self._more, [step, out.read(tape)]))

    def run(self, out: Code, tape: Expr) -> None:
        steps = out.read(tape)
        out.write(tape, out.construct(self._end, []))  # so that each step frees what it has saved
        self._run(out, steps)

    def _run(self, out: Code, steps: Expr) -> Var:
        def first(out: Code, step: Var, rest: Var) -> Var:
            out.emit(Call, step, pvector(), type=UNIT)
            return self._run(out, rest)

        cases = [(self._more, first), (self._end, lambda out: None)]
        return self._additions.helper(out, "backward", [steps], UNIT, lambda out, steps: out.match(steps, cases))


class Totals:
    """Their methods are called while `out` is the writer of terms."""

    def __init__(self, additions: Additions) -> None:
        self._additions = additions

    def _option(self) -> tuple[Constructor, Constructor]:
        def make() -> tuple[Constructor, Constructor]:
            type = DataType(self._additions.type_names.fresh("Total"), (content := TypeVar("A"),))
            constructors = Constructor("Sum", (content,), type), Constructor("NoSum", (), type)
            self._additions.add_type(TypeDefinition(type.name, (content,), constructors))
            return constructors

        return self._additions.once("Total", make)

    def _rows(self, type: Any) -> tuple[Constructor, Constructor]:
        return self._additions.chain("Rows", [open_type(type)] * 2)

    def type_for(self, type: Any) -> Any:
        if not type.shape:
            return RefType(DataType(self._option()[0].result.name, (type,)))
        dense = RefType(open_type(type))
        return TupleType((dense, RefType(self._rows(type)[1].result))) if len(type.shape) == 2 else dense

    def _nothing(self, out: Code, type: Any) -> Expr:
        if not type.shape:
            return out.construct(self._option()[1], [], self.type_for(type).content)
        empty = self._additions.once(open_type(type), lambda: constant(np.zeros([0] * len(type.shape), type.dtype)))
        return out.as_type(empty, open_type(type))

    def new(self, out: Code, type: Any) -> Var:
        dense = out.new_ref(self._nothing(out, type))
        return (
            out.tuple([dense, out.new_ref(out.construct(self._rows(type)[1], []))]) if len(type.shape) == 2 else dense
        )

    def _dense(self, out: Code, total: Expr) -> Expr:
        return out.fields(total)[0] if isinstance(type_of(total), TupleType) else total

    def _lacks_elements(self, out: Code, dense: Expr) -> Expr:
        return out.size_of(term(out.read(dense)), 0).equals(0).atom

    def is_empty(self, out: Code, total: Expr, type: Any) -> Expr:
        if len(type.shape) not in (0, 2):
            return self._lacks_elements(out, total)
        some, none = self._rows(type) if type.shape else self._option()
        cases = [
            (some, lambda *_: constant(False)),
            (none, lambda out: self._lacks_elements(out, out.fields(total)[0]) if type.shape else constant(True)),
        ]
        return out.match(out.read(out.fields(total)[1] if type.shape else total), cases, BOOL)

    # Adding

    def add(
        self, out: Code, total: Expr, gradient: Term | Added | RowProducts, sizes: Callable[[], list[Term]]
    ) -> None:
        if isinstance(gradient, RowProducts):
            rows, parts = out.fields(total)[1], [out.as_type(each.atom, open_type(each.type)) for each in gradient]
            out.write(rows, out.construct(self._rows(gradient.left.type)[0], [*parts, out.read(rows)]))
        elif isinstance(gradient, Added):
            self._add_some(out, self._dense(out, total), gradient, sizes())
        else:
            args = [self._dense(out, total), out.as_type(gradient.atom, open_type(gradient.type))]
            self._additions.helper(
                out, "add_to_total", args, UNIT, self._add_whole if gradient.rank else self._add_scalar
            )

    def _add_scalar(self, out: Code, total: Var, gradient: Var) -> Var:
        some, none = self._option()
        cases = [(some, lambda _, old: (term(old) + term(gradient)).atom), (none, lambda _: gradient)]
        return out.write(
            total, out.construct(some, [out.match(out.read(total), cases, gradient.type)], type_of(total).content)
        )

    def _add_whole(self, out: Code, dense: Var, gradient: Var) -> Var:
        def add(out: Code) -> Var:
            old = out.read(dense)
            out.write(dense, self._nothing(out, gradient.type))  # so that the sum can take its memory
            return out.write(dense, (term(old) + term(gradient)).atom)

        return out.either(self._lacks_elements(out, dense), lambda out: out.write(dense, gradient), add)

    def _add_some(self, out: Code, dense: Expr, gradient: Added, sizes: list[Term]) -> None:
        type = type_of(dense).content
        out.either(
            self._lacks_elements(out, dense),
            lambda out: out.write(dense, zeros(sizes, type.dtype).atom),
            lambda _: None,
        )
        out.write(dense, out.as_type(gradient.to(term(out.read(dense))).atom, type))

    # Taking

    def take(self, out: Code, total: Expr, type: Any, sizes: Sequence[Term]) -> Term:
        """It is empty afterwards, so that an update of the gradient works in place."""
        write = partial(self._take if type.shape else self._take_scalar, open_type(type))
        taken = term(
            self._additions.helper(out, "take_total", [total, *[size.atom for size in sizes]], open_type(type), write)
        )
        return with_static_sizes(taken, type)

    def _take_scalar(self, type: TensorType, out: Code, total: Var) -> Var:
        some, none = self._option()
        return out.match(
            out.read(total), [(some, lambda _, old: old), (none, lambda _: number(0, type.dtype).atom)], type
        )

    def _take(self, type: TensorType, out: Code, total: Var, *sizes: Var) -> Var:
        dense = self._dense(out, total)
        if len(sizes) == 2:
            self._multiply_rows(out, total, type, sizes)
        old, is_empty = out.read(dense), self._lacks_elements(out, dense)
        out.write(dense, self._nothing(out, type))
        return out.either(is_empty, lambda _: zeros(list(map(term, sizes)), type.dtype).atom, lambda _: old, type)

    def _multiply_rows(self, out: Code, total: Var, type: TensorType, sizes: Sequence[Var]) -> None:
        (more, end), rows = self._rows(type), out.read(ref := out.fields(total)[1])

        def multiply(out: Code, left: Var, right: Var, rest: Var) -> None:
            def stacked(out: Code, *_: Var) -> Var:
                count = term(self._count_rows(out, rows, number(0).atom))
                lefts, rights = [zeros([count, term(size)], type.dtype).atom for size in sizes]
                return self._stack_rows(out, rows, lefts, rights, count.atom)

            pair = out.match(
                rest, [(more, stacked), (end, lambda out: out.tuple([left, right]))], TupleType((type, type))
            )
            self.add(out, total, RowProducts(*map(term, out.fields(pair))).whole(), list)

        out.write(ref, out.construct(end, []))
        out.match(rows, [(more, multiply), (end, lambda _: None)])

    def _count_rows(self, out: Code, rows: Expr, count: Expr) -> Var:
        def write(out: Code, rows: Var, count: Var) -> Var:
            def counted(out: Code, left: Var, _: Var, rest: Var) -> Var:
                return self._count_rows(out, rest, (term(count) + term(left).sizes[0]).atom)

            return out.match(rows, [(more, counted), (end, lambda _: count)], count.type)

        more, end = self._additions.module.types[type_of(rows).name].constructors
        return self._additions.helper(out, "count_rows", [rows, count], TensorType((), INDEX), write)

    def _stack_rows(self, out: Code, rows: Expr, lefts: Expr, rights: Expr, end_row: Expr) -> Var:
        def write(out: Code, rows: Var, lefts: Var, rights: Var, end_row: Var) -> Var:
            def placed(out: Code, left: Var, right: Var, rest: Var) -> Var:
                row = term(end_row) - term(left).sizes[0]
                return self._stack_rows(
                    out, rest, _with_rows(lefts, row, left), _with_rows(rights, row, right), row.atom
                )

            return out.match(rows, [(more, placed), (end, lambda out: out.tuple([lefts, rights]))], pair)

        (more, end), pair = (
            self._additions.module.types[type_of(rows).name].constructors,
            TupleType((type_of(lefts),) * 2),
        )
        return self._additions.helper(out, "stack_rows", [rows, lefts, rights, end_row], pair, write)


def _with_rows(matrix: Expr, first: Term, rows: Expr) -> Expr:
    sizes = term(rows).sizes
    return call("py.with_view", term(matrix), first * sizes[1], sizes, [sizes[1], number(1)], term(rows)).atom
