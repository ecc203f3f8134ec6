"""Compute on integers what a program computes on floats between `qnn.dequantize` and `qnn.quantize`.

A *region* is all that leads to a `qnn.quantize` from dequantised tensors and constants. It changes whole or not at all.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from ...base.errors import CompileError
from ...base.ordering import reached
from ...ir.dtypes import FLOATS
from ...ir.expr import Apply, Binding, Block, Constant, Expr, Function, Projection, Tuple, Var
from ...ir.loop_builder import OperatorError, building
from ...ir.module import Module
from ...ir.traversal import children, map_blocks, nodes_in
from ...ir.types import TensorType
from ...ops.derivatives import Term
from ..gradients.code import term
from ..machinery.aliases import Aliases
from ..machinery.liveness import without_dead_bindings
from .decomposing import FoldingCode, KnownValues
from .integer_rules import OPTIONAL_RULES, RULES, Coding, Levels, Rule, Step, coding_of

# These need no scale for their result, so they can do without a `qnn.quantize` after them.
_SELF_SUFFICIENT = """broadcast_to clip expand_dims max maximum min minimum nn.avg_pool2d nn.batch_flatten
    nn.batch_matmul nn.bias_add nn.conv2d nn.conv2d_transpose nn.dense nn.depth_to_space nn.global_avg_pool2d
    nn.max_pool2d nn.pad nn.relu reshape squeeze strided_slice transpose"""


def in_integers(
    module: Module,
    must_convert: bool = False,
    without_quantize: bool = False,
    optional: Collection[str] = (),
    own_rules: Mapping[str, Rule] | None = None,
) -> Module:
    """`without_quantize` also moves a `qnn.dequantize` past an operator, as quantisation-aware training needs."""
    rules = RULES | {name: rule for name, rule in OPTIONAL_RULES.items() if name in optional} | dict(own_rules or {})
    for roots in [["qnn.quantize"], _SELF_SUFFICIENT.split()][: 1 + without_quantize]:
        module = _converted(module, rules, roots, must_convert)
    return module


def _converted(module: Module, rules: Mapping[str, Rule], roots: Collection[str], must_convert: bool) -> Module:
    aliases = Aliases(module)
    return module.map_functions(lambda each: _Converter(each, aliases, rules, roots, must_convert).function())


def operators_in_regions(function: Function, module: Module) -> Counter[str]:
    regions = _Regions(function, Aliases(module))
    ends = [each for each in nodes_in(function, Binding) if _name_of(each.value) == "qnn.quantize"]
    names = Counter(_name_of(part.value) for end in ends for part in regions.leading_to(end) or ())
    return Counter({name: count for name, count in names.items() if name not in ("", "qnn.dequantize")})


def _name_of(value: Expr) -> str:
    return value.operator.name if isinstance(value, Apply) else ""


def _holds_floats(atom: Any) -> bool:
    return isinstance(atom, Var) and not (isinstance(atom.type, TensorType) and atom.type.dtype not in FLOATS)


class _Regions:
    def __init__(self, function: Function, aliases: Aliases) -> None:
        self.bindings: dict[Expr, Binding] = {each.var: each for each in nodes_in(function, Binding)}
        self._order, self._aliases = {var: at for at, var in enumerate(self.bindings)}, aliases

    def leading_to(self, end: Binding) -> list[Binding] | None:
        """In order, and without `end`. None if a float comes from elsewhere."""
        variables = list(reached(self._sources(end.var), self._sources))
        if not all(var in self.bindings and not self._aliases.may_be_overwritten(var) for var in variables):
            return None
        parts = [self.bindings[var] for var in sorted(variables, key=self._order.__getitem__)]
        is_plain = all(isinstance(each.value, Apply | Tuple | Projection | Var | Constant) for each in parts)
        return parts if is_plain and any(_name_of(each.value) == "qnn.dequantize" for each in parts) else None

    def _sources(self, var: Expr) -> list[Any]:
        value = self.bindings[var].value if var in self.bindings else None
        if not isinstance(value, Apply | Tuple | Projection | Var) or _name_of(value) == "qnn.dequantize":
            return []
        operands = [value] if isinstance(value, Var) else children(value)
        return list(filter(_holds_floats, operands[:1] if _name_of(value) == "qnn.quantize" else operands))

    def follows_dequantize(self, end: Binding) -> bool:
        """At once, but for constants."""
        values = [self.bindings[var].value if var in self.bindings else var for var in self._sources(end.var)]
        return all(isinstance(each, Constant) or _name_of(each) == "qnn.dequantize" for each in values)


class _Converter:
    def __init__(
        self,
        function: Function,
        aliases: Aliases,
        rules: Mapping[str, Rule],
        roots: Collection[str],
        must_convert: bool,
    ) -> None:
        self._function, self._rules, self._roots, self._must_convert = function, rules, roots, must_convert
        self._known, self._regions = KnownValues(function, aliases), _Regions(function, aliases)
        self._replaced: set[Expr] = set()  # they go if nothing else reads them, as their checks are made anew

    def function(self) -> Function:
        function = map_blocks(self._function, self._block)
        return without_dead_bindings(function, lambda value: value not in self._replaced)

    def _block(self, block: Block) -> Block:
        bindings = [each for binding in block.bindings for each in self._converted(binding) or [binding]]
        return block.with_bindings(bindings)

    def _converted(self, end: Binding) -> list[Binding] | None:
        if (name := _name_of(end.value)) not in self._roots:
            return None
        is_quantize = name == "qnn.quantize"
        if not (is_quantize or self._regions.follows_dequantize(end)) or not (parts := self._regions.leading_to(end)):
            return None
        region = _Region(self._known, self._rules, end, is_quantize)
        try:
            with region.out.writing(), building():
                bindings = region.written(parts)
        except OperatorError as refusal:
            if not self._must_convert:
                return None
            value = region.current.value
            raise CompileError(f"`{_name_of(value)}` cannot work on integers: {refusal}", value.span) from None
        self._replaced.update(each.value for each in parts)
        self._regions.bindings[end.var] = bindings[-1]
        return bindings


class _Region:
    def __init__(self, known: KnownValues, rules: Mapping[str, Rule], end: Binding, is_quantize: bool) -> None:
        self.out, self.current = FoldingCode(end.value.span), end
        self._known, self._rules, self._end = known, rules, end
        self._goal = self._coding(end.value, term(end.var).dtype) if is_quantize else None
        self._values: dict[Any, Any] = {}

    def _coding(self, apply: Any, dtype: str) -> Coding:
        x, scale, zero = map(self._known.term, apply.args)
        return coding_of(x, scale, zero, dtype, apply.operator.axis)

    def written(self, parts: list[Binding]) -> list[Binding]:
        for part in parts if self._goal else [*parts, self._end]:
            self.current, self.out.span = part, part.value.span
            self._values[part.var] = self._value(part)
        self.current, self.out.span = self._end, self._end.value.span
        result = self._values[children(self._end.value)[0] if self._goal else self._end.var]
        if not isinstance(result, Levels):
            raise OperatorError("its operand is not dequantised")
        last = result.recoded(self._goal).term if self._goal else result.as_floats().cast(term(self._end.var).dtype)
        return self.out.ending_in(last.atom, self._end)

    def _operand(self, atom: Expr) -> Any:
        return self._values[atom] if atom in self._values else self._known.term(atom)

    def _value(self, binding: Binding) -> Any:
        match binding.value:
            case Tuple(fields):
                return tuple(map(self._operand, fields))
            case Projection(whole, index):
                return self._operand(whole)[index]
            case Apply(operator, args) as apply if operator.name == "qnn.dequantize":
                return Levels(x := self._known.term(args[0]), self._coding(apply, x.dtype))
            case Apply(operator, args):
                is_last = self._goal is not None and binding.var is children(self._end.value)[0]
                return self._applied(Step(operator, list(map(self._operand, args)), self.out, self._goal, is_last))
        return self._operand(binding.value)

    def _applied(self, step: Step) -> Any:
        if all(isinstance(each, Term) for each in step.operands):
            result = step.applied_to(*step.operands)
            if not isinstance(result, Term) or result.known is None:
                raise OperatorError("its result is neither dequantised nor a constant")
            return result
        if step.operator.name not in self._rules:
            raise OperatorError("there is no rule for it")
        return self._rules[step.operator.name](step)
