"""The function that gives a value and its gradients: it makes duals of the arguments, and runs both passes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pyrsistent import pvector

from ...base.errors import CompileError
from ...ir.expr import Expr, Function, Var, constant
from ...ir.module import Module
from ...ir.traversal import used_by
from ...ir.types import DataType, RefType, TupleType, Type
from ...ops.derivatives import call
from ..lowering.compile_matches import compile_matches
from ..machinery.dedup import fresh_copy
from ..optimising.drop_dead_code import drop_dead_code
from ..optimising.fold_constants import propagate_constants
from ..optimising.inline_calls import inline_calls
from ..optimising.inline_primitives import inline_primitives
from .code import Code, term, type_of
from .dual_types import is_real
from .forward import Forward
from .totals import Additions

Path = tuple[int, ...]  # through nested tuples


def with_gradient(
    module: Module, name: str, new_name: str, params: Sequence[int], results: Sequence[Path] = ((),)
) -> Module:
    """Add a function that takes what `name` does, and gives its result and the tuple of the gradients of `params`.

    What is differentiated is the sum of all the floats at `results`. A gradient has the type of its parameter, whose
    other parts it repeats. The module is typed Relay.
    """
    simplified = used_by([name], module)
    for step in (inline_primitives, compile_matches, inline_calls, propagate_constants, drop_dead_code):
        simplified = step(simplified)  # so that the runs of operators are long
    function, simplified = simplified.functions[name], used_by([name], simplified)
    if function.type_params:
        raise CompileError(f"@{name} is generic, so it has no one gradient", function.span, "annotate its parameters")
    additions = Additions(simplified, function.span, [*module.functions, new_name])
    forward = Forward(additions)
    forward.activate(function, params, results)
    entry = _Entry(forward).function(name, params, results)
    forward.write_functions()
    added = drop_dead_code(used_by([new_name], additions.module.with_functions({new_name: entry})))
    functions = {
        own: fresh_copy(each) for own, each in added.functions.items() if own == new_name or own not in module.functions
    }
    return replace(module, types=added.types).with_functions(functions)


class _Entry:
    def __init__(self, forward: Forward) -> None:
        self._forward, self._totals, self._types = forward, forward.totals, forward.types

    def function(self, name: str, differentiated: Sequence[int], results: Sequence[Path]) -> Function:
        function, forward = self._forward.functions[name], self._forward
        params, out = [replace(param) for param in function.params], Code(function.span)
        with out.writing():
            duals = [self._mapped(out, "dual", param, param.type) for param in params]
            frozen = [self._mapped(out, "frozen", duals[at], params[at].type) for at in differentiated]
            tape, own = forward.tape.new(out), forward.name_for(name)
            dual = out.invoke(own or name, [tape] * bool(own) + duals, self._types.of(function.result_type))
            result = self._mapped(out, "value", dual, function.result_type)
            for path in results:
                self._mapped(out, "seed", *_part_at(out, dual, function.result_type, path))
            forward.tape.run(out, tape)
            gradients = [
                self._mapped(out, "gradient", each, params[at].type)
                for at, each in zip(differentiated, frozen, strict=True)
            ]
        whole = out.tuple([result, out.tuple(gradients)])
        return Function(pvector(params), out.block(whole), whole.type, span=function.span)

    def _mapped(self, out: Code, way: str, value: Expr, type: Any) -> Expr:
        """`type` is the plain one. A frozen dual has references of its own, and so has a gradient."""
        holds_references = way in ("frozen", "gradient") and any(
            isinstance(x, RefType) for x in self._types.within(type)
        )
        if not holds_references and (way == "frozen" or not self._types.has_floats(type)):
            return value
        if is_real(type):
            return getattr(self, f"_{way}")(out, *([value] if way == "dual" else out.fields(value)))
        if isinstance(type, TupleType):
            return out.tuple(
                [self._mapped(out, way, *each) for each in zip(out.fields(value), type.fields, strict=True)]
            )
        if isinstance(type, RefType):
            return self._mapped_reference(out, way, value, type.content)
        if not isinstance(type, DataType):
            message = f"a function of type {type} cannot pass into or out of one that is differentiated"
            raise CompileError(message, out.span, "let the differentiated function make it, or call it by its name")
        write = partial(self._mapped_data, way, type)
        return self._forward.additions.helper(out, (f"{way}_of", type), [value], self._result_type(way, type), write)

    def _result_type(self, way: str, type: Type) -> Type:
        return type if way in ("value", "gradient") else self._types.of(type)

    def _mapped_data(self, way: str, type: DataType, out: Code, value: Var) -> Var:
        def case(constructor: Any, out: Code, *fields: Var) -> Var:
            parts = [self._mapped(out, way, *each) for each in zip(fields, constructor.fields_at(type), strict=True)]
            return out.construct(constructor if result is type else dual(constructor), parts, result)

        result, dual = self._result_type(way, type), self._types.constructor
        constructors = self._forward.additions.module.types[type.name].constructors
        return out.match(
            value, [(each if way == "dual" else dual(each), partial(case, each)) for each in constructors], result
        )

    def _mapped_reference(self, out: Code, way: str, value: Expr, content: Type) -> Expr:
        """A tensor's reference stays the caller's own, so writes to it show."""
        wanted = content if way in ("value", "gradient") else self._types.of(content)
        if not self._types.has_floats(content):
            return out.new_ref(self._mapped(out, way, out.read(value), content), wanted)
        if not is_real(content):
            inner = self._mapped(out, way, out.read(value if way == "dual" else out.fields(value)[0]), content)
            return (
                out.new_ref(inner, wanted)
                if wanted is content
                else out.tuple([out.new_ref(inner, wanted), constant(True)])
            )
        if way == "dual":
            return out.tuple([value, out.new_ref(self._totals.new(out, content))])
        tensor, total = references = out.fields(value)
        if way == "frozen":
            return out.tuple([out.new_ref(out.read(each)) for each in references])
        if way == "value":
            return tensor
        made = getattr(self, f"_{way}")(out, out.read(tensor), out.read(total))
        return value if way == "seed" else out.new_ref(made, content)

    # The ways for a tensor

    def _dual(self, out: Code, tensor: Expr) -> Expr:
        return out.tuple([tensor, self._totals.new(out, type_of(tensor))])

    def _value(self, out: Code, tensor: Expr, total: Expr) -> Expr:
        return tensor

    def _seed(self, out: Code, tensor: Expr, total: Expr) -> Expr:
        self._totals.add(out, total, call("ones_like", term(tensor)), list)
        return out.tuple([tensor, total])

    def _gradient(self, out: Code, tensor: Expr, total: Expr) -> Expr:
        return self._totals.take(out, total, type_of(tensor), term(tensor).sizes).atom


def _part_at(out: Code, dual: Expr, type: Any, path: Path) -> tuple[Expr, Type]:
    for at in path:
        dual, type = out.fields(dual)[at], type.fields[at]
    return dual, type
