"""Grows a graph of operators in either language. It computes each tensor as it goes, so it knows what fits where."""

import math
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
import rounding
from batonvm.ir.expr import Var, constant
from batonvm.ir.loop_builder import OperatorError, building
from batonvm.ir.types import TensorType, TupleType
from batonvm.ops.application import evaluate, infer, known_operand, map_tensors, tensors_of
from batonvm.ops.static_types import result_type
from catalogue import Slot, catalogue, concrete, varied
from samples import Program, chance, in_some_layout, random_array, random_dtype, random_size, recent, weighted

_THEMES = {"any": 58, "fusion": 33, "layers": 7, "large": 2}
_LARGE_SHAPES = ((300, 450), (3, 70, 650), (140_000,), (2, 70_000))  # enough work for threads
_ATTEMPTS = 8


@dataclass(eq=False)
class Value:
    """Names of one tensor share `array`, so that a write in place shows through them all."""

    text: str
    type: object
    array: np.ndarray = None
    shadows: tuple = ()
    is_literal: bool = False


@dataclass(eq=False)
class Scope:
    """A function's body, or a block in it. `params` pairs each parameter with what the caller passes."""

    outer: "Scope | None"
    is_function: bool
    values: list = field(default_factory=list)
    lines: list = field(default_factory=list)
    params: list = field(default_factory=list)
    unread: list = field(default_factory=list)
    symbols: dict = field(default_factory=dict)


class UnfitError(Exception):
    """The step that was being tried is dropped."""


class Graph:
    """A subclass writes its language: `literal`, `parameter`, `application`, `reshaped`, `detour` and `program`."""

    is_relax, suffix = False, ".rly"

    def __init__(self, random):
        self.random, self._numbers = random, count()
        self.theme = weighted(random, _THEMES)
        self.vagueness = random.choice((0, 0, 0.3, 0.6, 1)) / (3 if self.theme == "layers" else 1)
        self.may_fail = chance(random, 0.2)
        self.scope = self.main = Scope(None, is_function=True)
        self.definitions = []

    def name(self, prefix="v"):
        return f"{prefix}{next(self._numbers)}"

    def chance(self, probability):
        return chance(self.random, probability)

    def generate(self):
        if self.theme == "large":
            self.use(
                self.fresh(random_array(self.random, self.random.choice(_LARGE_SHAPES), random_dtype(self.random)))
            )
        while not self.scope.values:
            self.add_operator()
        for _ in range(self.random.randint(1, 6)):
            self.step()
        results = [*self.main.unread, *[value for value in self.main.values if self.chance(0.08)]]
        results = list(dict.fromkeys(results)) or self.main.values[-1:]
        text, arguments = self.program(results), tuple(value.array for _, value in self.main.params)
        return Program(text, self.suffix, [arguments] * 2, self.may_fail, tuple(value.array for value in results))

    def step(self):
        self.detour() if self.chance(0.3) else self.add_operator()

    # Scopes and values

    @contextmanager
    def nested(self, is_function=False):
        """A function's body starts with one parameter, and a block sees all that is around it."""
        outer = self.scope
        self.scope = Scope(outer, is_function)
        if is_function:
            self.scope.values.append(self._passed(self.scope, self.pick(outer)))
        else:
            self.scope.values, self.scope.symbols = list(outer.values), dict(outer.symbols)
        try:
            yield self.scope
        finally:
            self.scope = outer

    def grown(self):
        """Takes a step or two in the current scope, and gives the last tensor."""
        for _ in range(self.random.randint(1, 2)):
            self.step() if self.chance(0.5) else self.add_operator()
        return self.read(self.scope.values[-1])

    def pick(self, scope=None):
        return self.read(recent(self.random, (scope or self.scope).values))

    def read(self, value):
        scope = self.scope
        while scope:
            scope.unread = [each for each in scope.unread if each is not value]
            scope = scope.outer
        return value

    def define(self, value):
        self.scope.values.append(value)
        self.scope.unread.append(value)
        return value

    def renamed(self, value, text, type):
        return self.define(replace(value, text=text, type=type, is_literal=False))

    def fresh(self, array, is_literal=False):
        """An operand that is not in the program yet. `use` puts it there."""
        shape = array.shape if is_literal else self.vague(array.shape)
        return Value("", TensorType(shape, array.dtype.name), array.copy(), is_literal=is_literal)

    def vague(self, shape):
        return tuple(None if self.chance(self.vagueness) else size for size in shape)

    def use(self, value):
        if not value.text:
            vars(value).update(vars(self._supplied(self.scope, value)))
            if not value.is_literal:
                self.scope.values.insert(0, value)
        return self.read(value)

    def _supplied(self, scope, value):
        """A new tensor is a constant or an argument of `main`, which each function on the way passes on."""
        if value.is_literal and (scope is self.main or self.chance(0.7)) and (text := self.literal(value.array)):
            value.array.flags.writeable = False
            return replace(value, text=text)
        if not scope.is_function:
            return self._supplied(scope.outer, value)
        if scope is not self.main:
            return self._passed(scope, self._supplied(scope.outer, value), value.type)
        return self._passed(scope, replace(value, array=in_some_layout(self.random, value.array)), value.type, value)

    def _passed(self, scope, argument, type=None, inside=None):
        type = type or TensorType(self.vague(argument.array.shape), argument.array.dtype.name)
        name, declaration = self.parameter(scope, type, argument.array)
        scope.params.append((declaration, argument))
        return replace(inside or argument, text=name, type=type, is_literal=False)

    def known(self, number, dtype):
        """The text of a scalar that is mostly unknown to the compiler."""
        value = self.fresh(np.array(number, dtype), is_literal=self.chance(0.2))
        return self._supplied(self.scope, value).text

    def like(self, value):
        """The text of another tensor of the same shape and dtype."""
        array = random_array(self.random, value.array.shape, value.array.dtype.name)
        return self._supplied(self.scope, self.fresh(array, array.size < 50 and self.chance(0.3))).text

    # Operators

    def add_operator(self):
        source, name = self._operator_name()
        for attempt in range(_ATTEMPTS):
            if example := source.draw(self.random, name):
                try:
                    return self._add(example, boldness=1 - attempt / (_ATTEMPTS - 1))
                except (UnfitError, OperatorError):
                    pass

    def _operator_name(self):
        source = catalogue(self.is_relax, self.theme == "layers" and self.chance(0.8))
        names = source.names
        if source is catalogue(self.is_relax, False) and (self.theme != "any" or self.chance(0.3)):
            flag = weighted(self.random, {"is_elementwise": 5, "only_moves": 3, "reads_once": 2, "keeps_order": 1})
            names = [name for name in names if getattr(source.operators[name], flag)]
        elif self.theme == "layers" and not self.scope.values:
            names = [name for name in names if any(word in name for word in ("conv", "dense", "matmul", "linear"))]
        return source, self.random.choice(names)

    def _add(self, example, boldness):
        """The bolder, the further from the example."""
        operator = example.operator
        while self.chance(0.45 * boldness):
            operator = varied(self.random, operator)
        fitting = _Fitting(self, operator, boldness)
        operands = [fitting.operand(each) for each in example.operands]
        self.apply(operator, operands)
        if self.chance(0.06):  # for the sharing of subexpressions
            self.apply(varied(self.random, operator) if self.chance(0.4) else operator, operands)

    def type_of_result(self, operator, operands):
        atoms = [_atom(each) for each in operands]
        return result_type(operator, [atom.type for atom in atoms], atoms)

    def disguised(self, operands):
        """For an application that is to fail in the run: the type checker must know no more of them than we do."""
        return operands

    def apply(self, operator, operands):
        self.type_of_result(operator, operands)  # or it refuses them, before they are in the program
        try:
            results = self._results(operator, operands)
        except OperatorError:
            if not (self.may_fail and self.chance(0.5)):
                raise
            results = []
        for value in _values_in(operands):
            self.use(value)
        type = self.type_of_result(operator, operands)  # a new parameter may have brought the first symbols
        name = self.application(operator, operands if results else self.disguised(operands))
        if not results or operator.result_class:
            self.scope.unread.append(Value(name, type))
            return
        for index, result in enumerate(results):
            if isinstance(type, TupleType):
                result.text, result.type = self.projection(name, index), type.fields[index]
            else:
                result.text, result.type = name, type
            self.define(result)

    def _results(self, operator, operands):
        arrays, values = [concrete(each) for each in operands], _values_in(operands)
        self._require_small(operator, arrays)
        results = [np.array(each) for each in tensors_of(evaluate(operator, arrays))]
        is_rounded = any(value.shadows for value in values)
        if not all(map(rounding.is_moderate, results)) or (
            is_rounded and not rounding.is_continuous(operator, results)
        ):
            raise UnfitError
        if operator.name == "reinterpret" and np.isnan(arrays[0]).any():  # the bits of a NaN are not specified
            raise UnfitError
        shadows = [
            tensors_of(evaluate(operator, [_shadow(each, n) for each in operands])) if is_rounded else results
            for n in range(rounding.SHADOWS)
        ]
        made = [Value("", None, result) for result in results]
        for value, *copies in zip(made, *shadows, strict=True):
            if is_rounded or not rounding.stays_exact(operator, value.array):
                inputs = [each.array for each in values]
                value.shadows = tuple(rounding.with_noise(self.random, copy, operator, inputs) for copy in copies)
                if not all(rounding.is_near(shadow, value.array) for shadow in value.shadows):
                    raise UnfitError
        return made

    def _require_small(self, operator, arrays):
        limit = 300_000 if self.theme == "large" else 4000
        with building():
            specs = infer(operator, [map_tensors(each, known_operand) for each in arrays])
        for spec in tensors_of(specs):
            if spec.rank > 6 or math.prod(max(size, 1) for size in spec.shape if isinstance(size, int)) > limit:
                raise UnfitError


class _Fitting:
    """Finds operands for an example. Sizes and dtypes that are equal in the example mostly stay equal."""

    def __init__(self, graph, operator, boldness):
        self._graph, self._random, self._operator, self._boldness = graph, graph.random, operator, boldness
        self._sizes, self._dtypes, self._is_first = {}, {}, True

    def operand(self, example):
        if isinstance(example, tuple):
            return tuple(map(self.operand, example))
        if not isinstance(example, Slot):
            return example
        is_first, self._is_first = self._is_first, False
        if is_first and self._graph.scope.values and self._boldness > 0.25 and not example.is_literal:
            return self._leading(example.array)
        if example.is_given and not (self._operator.is_elementwise or chance(self._random, 0.4 * self._boldness)):
            return self._graph.fresh(example.array, example.is_literal or chance(self._random, 0.3))
        return self._following(example, is_first)

    def _leading(self, example):
        """A tensor of the program, whose sizes and dtype the other operands then follow."""
        values = self._graph.scope.values
        of_rank = [value for value in values if value.array.ndim == example.ndim]
        value = recent(self._random, values if self._boldness > 0.6 else of_rank or values)
        if value.array.ndim != example.ndim and self._boldness < 0.5 and value.array.size and example.ndim:
            value = self._graph.reshaped(
                self._graph.read(value), _factors(self._random, value.array.size, example.ndim)
            )
        order = self._random.choice((1, -1))
        self._sizes.update(zip(example.shape[::order], value.array.shape[::order], strict=False))
        self._dtypes[example.dtype.name] = value.array.dtype.name
        self._leading_shape = value.array.shape
        return value

    def _following(self, example, is_first):
        random, graph = self._random, self._graph
        shape, dtype = self._shape(example.array.shape, is_first), self._dtype(example.array.dtype.name)
        same = [value for value in graph.scope.values if (value.array.shape, value.array.dtype.name) == (shape, dtype)]
        if same and chance(random, 0.6):
            return recent(random, same)
        if math.prod(shape) > 300_000:
            raise UnfitError
        if (
            example.is_given
            and example.array.size
            and dtype == example.array.dtype
            and rounding.is_coarse(example.array)
        ):
            array = np.random.default_rng(random.getrandbits(32)).choice(example.array.ravel(), shape)
        else:
            array = random_array(random, shape, dtype, is_positive=chance(random, 0.3))
        constants = 0.1 if is_first else 0.85 if graph.theme == "layers" else 0.35
        return graph.fresh(np.asarray(array), math.prod(shape) < 3000 and chance(random, constants))

    def _shape(self, example, is_first):
        if self._operator.is_elementwise and not is_first:
            whole = self._leading_shape
            shape = [1 if chance(self._random, 0.2) else size for size in whole[self._random.choice((0, 0, 0, 1, 9)) :]]
            if shape and chance(self._random, 0.15):
                shape[self._random.randrange(len(shape))] = random_size(self._random)
            return tuple(shape)
        for size in example:
            if size not in self._sizes:
                changes = chance(self._random, self._boldness * (0.15 if self._graph.theme == "layers" else 0.5))
                self._sizes[size] = random_size(self._random) if changes else size
        shape = tuple(self._sizes[size] for size in example)
        if is_first:
            self._leading_shape = shape
        return shape

    _leading_shape = ()

    def _dtype(self, example):
        changes = chance(self._random, self._boldness * (0.3 if self._graph.theme == "layers" else 0.7))
        return self._dtypes.setdefault(example, random_dtype(self._random) if changes else example)


def _factors(random, size, rank):
    shape = []
    for _ in range(rank - 1):
        shape.append(random.choice([n for n in range(1, 20) if size % n == 0]))
        size //= shape[-1]
    return random.sample([*shape, size], rank)


def _values_in(operands):
    return [each for operand in operands for each in tensors_of(operand) if isinstance(each, Value)]


def _atom(operand):
    if isinstance(operand, tuple):
        return Var("", TupleType(tuple(each.type for each in operand)))
    if isinstance(operand, Value):
        return constant(operand.array.copy()) if operand.is_literal else Var("", operand.type)
    return operand


def _shadow(operand, number):
    if isinstance(operand, tuple):
        return tuple(_shadow(each, number) for each in operand)
    return operand.shadows[number] if isinstance(operand, Value) and operand.shadows else concrete(operand)
