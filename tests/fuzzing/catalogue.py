"""Examples of each operator's use, from the tables of the operator tests, and variations of their attributes."""

import re
import typing
from dataclasses import dataclass
from functools import cache

import batonvm
import numpy as np
import relax_cases
from batonvm.api import unwrap
from batonvm.ir.expr import Apply, Constant, PrimValue, Projection, ShapeExpr, Tuple
from batonvm.ir.types import TensorType
from batonvm.ops.application import evaluate
from batonvm.ops.attributes import DType, alternatives, annotations_of, instantiate
from batonvm.ops.registry import RELAX_OPERATORS, RELAY_OPERATORS
from samples import chance, random_dtype
from table import case, declared, filled

_LARGEST_NUMBER = 400  # in an attribute or a shape
_UNRULY = (
    "matrix_inverse",
    "vm.batch_product",
    "vm.winograd_conv",
    *[f"vm.byte_{product}" for product in ("dense", "conv", "depthwise")],
)  # near a singular matrix, where rows overlap, or where two forms of a weight differ, no result is the right one
_IMAGE, _CHANNELS = (1, 8, 5, 6), (8,)

# The passes for networks act only on operands that are larger than those of the tables.
_RELAY_LAYERS = [
    case("nn.conv2d(%a, %b, padding=[1, 1])", _IMAGE, (9, 8, 3, 3)),
    case("nn.conv2d(%a, %b, strides=[2, 1])", _IMAGE, (18, 8, 1, 2)),
    case("nn.conv2d(%a, %b, groups=8, padding=[1, 1])", _IMAGE, (8, 1, 3, 3)),
    case("nn.conv2d(%a, %b, groups=2, padding=[0, 1])", _IMAGE, (16, 4, 1, 3)),
    case("nn.conv1d(%a, %b, padding=[1])", (2, 8, 11), (9, 8, 3)),
    case("(nn.bias_add(%a, %b), nn.prelu(%a, %b), nn.relu(%a), %a + %a)", _IMAGE, _CHANNELS),
    case("nn.batch_norm(%a, %b, %c, %d, %e)", _IMAGE, *[_CHANNELS] * 4),
    case("(nn.max_pool2d(%a, pool_size=[2, 2]), nn.avg_pool2d(%a, pool_size=[2, 1], padding=[1, 0]))", _IMAGE),
    case("(nn.global_avg_pool2d(%a), nn.batch_flatten(%a), concatenate((%a, %b), axis=1))", _IMAGE, _IMAGE),
    case("(nn.dense(%a, %b), nn.matmul(%a, %c), transpose(%a))", (7, 20), (19, 20), (20, 33)),
    case("nn.batch_matmul(%a, %b)", (2, 7, 12), (2, 12, 19)),
]
_RELAX_LAYERS = [
    case("R.nn.conv2d(a, b, padding=1)", _IMAGE, (9, 8, 3, 3)),
    case("R.nn.conv2d(a, b, strides=[2, 1])", _IMAGE, (18, 8, 1, 2)),
    case("R.nn.conv2d(a, b, groups=8, padding=1)", _IMAGE, (8, 1, 3, 3)),
    case("(R.add(a, b), R.nn.relu(a), R.nn.prelu(a, c))", _IMAGE, (8, 1, 1), _CHANNELS),
    case("R.nn.batch_norm(a, b, c, d, e, axis=1, training=False)", _IMAGE, *[_CHANNELS] * 4),
    case("(R.nn.max_pool2d(a, 2), R.nn.adaptive_avg_pool2d(a, 1), R.concat((a, b), 1))", _IMAGE, _IMAGE),
    case("(R.linear(a, b, d), R.matmul(a, c), R.permute_dims(a))", (7, 20), (19, 20), (20, 33), (19,)),
    case("R.matmul(a, b)", (2, 7, 12), (2, 12, 19)),
]


@dataclass(frozen=True, eq=False)
class Slot:
    """A tensor operand. The numbers of one that `is_given` may have a meaning, as indices or sizes do."""

    array: np.ndarray
    is_given: bool = False
    is_literal: bool = False


@dataclass(frozen=True)
class Example:
    operator: object
    operands: tuple  # each a `Slot`, a tuple of them, a `ShapeExpr` or a `PrimValue`


class Catalogue:
    """A row is read when it is first drawn."""

    def __init__(self, operators, rows, is_relax):
        self.operators, self._is_relax, self._rows = operators, is_relax, {}
        for row in rows:
            for name in dict.fromkeys(re.findall(r"(?:R\.)?([\w.]+)\(", row.text)):
                if name in operators and not row.fails and name not in _UNRULY:
                    self._rows.setdefault(name, []).append(row)
        self.names = sorted(self._rows)
        self._examples = {}

    def draw(self, random, name):
        """None if the row that was drawn is too large."""
        row = random.choice(self._rows[name])
        if id(row) not in self._examples:
            self._examples[id(row)] = list(_examples_in(row, self._is_relax))
        fitting = [each for each in self._examples[id(row)] if type(each.operator) is self.operators[name]]
        return random.choice(fitting) if fitting else None


@cache
def catalogue(is_relax, of_layers=False):
    if is_relax:
        return Catalogue(RELAX_OPERATORS, _RELAX_LAYERS if of_layers else relax_cases.CASES, True)
    rows = _RELAY_LAYERS if of_layers else [row for rows in declared("CASES").values() for row in rows]
    return Catalogue(RELAY_OPERATORS, rows, False)


def _examples_in(row, is_relax):
    shapes = [each if isinstance(each, tuple) else each.shape for each in row.operands]
    if _is_large(shapes):
        return
    numbers = np.random.default_rng(0)
    slots = [
        Slot(filled(each, row.dtypes[0], numbers)) if isinstance(each, tuple) else Slot(np.asarray(each), True)
        for each in row.operands
    ]
    main = unwrap(batonvm.parse(_text_of(row, [slot.array for slot in slots], is_relax))).functions["main"]
    known = dict(zip(main.params, slots, strict=True))
    for binding in main.body.bindings:
        value = binding.value
        if not isinstance(value, Apply):
            known[binding.var] = _operand(value, known)
            continue
        if _is_large(list(value.operator.attributes.values())):
            return
        yield (example := Example(value.operator, tuple(_operand(arg, known) for arg in value.args)))
        result = evaluate(value.operator, [concrete(operand) for operand in example.operands])
        known[binding.var] = tuple(map(Slot, result)) if isinstance(result, tuple) else Slot(result)


def _text_of(row, arrays, is_relax):
    named = list(zip("abcdefgh", arrays, strict=False))
    if is_relax:
        params = ", ".join(f"{name}: R.Tensor({list(array.shape)}, '{array.dtype}')" for name, array in named)
        return f"@R.function\ndef main({params}):\n    return " + re.sub(r"\bn(\d)\b", r"\1", row.text)
    params = ", ".join(f"%{name}: {TensorType(array.shape, array.dtype.name)}" for name, array in named)
    return f"def @main({params}) {{ {row.text} }}"


def _operand(expr, known):
    if isinstance(expr, Constant):
        return Slot(expr.value, is_given=True, is_literal=True)
    if isinstance(expr, Tuple):
        return tuple(_operand(field, known) for field in expr.fields)
    if isinstance(expr, Projection):
        return _operand(expr.value, known)[expr.index]
    return expr if isinstance(expr, ShapeExpr | PrimValue) else known[expr]


def concrete(operand):
    """What the operator's reference takes for it."""
    if isinstance(operand, ShapeExpr):
        return tuple(np.array(size, "int64") for size in operand.type.sizes)
    if isinstance(operand, PrimValue):
        return operand.as_constant().value
    return tuple(map(concrete, operand)) if isinstance(operand, tuple) else operand.array


def _is_large(value):
    if isinstance(value, list | tuple):
        return any(map(_is_large, value))
    return isinstance(value, int) and abs(value) > _LARGEST_NUMBER


def varied(random, operator):
    """With another value for one attribute, which the type rule may then refuse."""
    if not operator.defaults:
        return operator
    name = random.choice(list(operator.defaults))
    annotation = annotations_of(type(operator))[name]
    return instantiate(
        type(operator), operator.attributes | {name: _varied(random, getattr(operator, name), annotation)}
    )


def _varied(random, value, annotation):
    options = alternatives(annotation)
    choices = [each for option in options if typing.get_origin(option) is typing.Literal for each in option.__args__]
    if choices:
        return random.choice(choices)
    if DType in options:
        return random_dtype(random)
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + random.choice((-2, -1, 1, 1, 2))
    if isinstance(value, float):
        return random.choice((value * 2, value / 2, 0.5, 1.0))
    if isinstance(value, tuple) and value:
        if chance(random, 0.25):
            return tuple(random.sample(value, random.randint(max(len(value) - 1, 1), len(value))))
        at = random.randrange(len(value))
        return (*value[:at], _varied(random, value[at], None), *value[at + 1 :])
    if value is None:
        return random.choice((random.randint(-1, 2), (random.randint(-1, 2),)))
    return value
