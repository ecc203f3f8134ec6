"""How the arguments of `R.<operator>(...)` become an application, and the static types that follow."""

import random

import numpy as np
import pytest
from batonvm.ir.expr import Apply, PrimValue, ShapeExpr, Text, Tuple, Var, constant
from batonvm.ir.loop_builder import OperatorError
from batonvm.ir.symbolic import Symbol
from batonvm.ir.types import PrimType, ShapeType, TensorType, TupleType
from batonvm.ops.application import operands_of
from batonvm.ops.calls.relax_calls import bind_call, written_call
from batonvm.ops.registry import RELAX_SIGNATURES
from batonvm.ops.static_types import result_type
from pyrsistent import pvector

N = Symbol("n")


def tensor(*shape, dtype="float32"):
    return Var("x", TensorType(shape, dtype))


def type_of(expr):
    return TupleType(tuple(map(type_of, expr.fields))) if isinstance(expr, Tuple) else expr.type


def result_of(name, *args, **named):
    operator, operands = bind_call(name, args, named)
    return result_type(operator, [type_of(operand) for operand in operands], operands)


def test_each_signature_names_every_operand():
    for signature in map(RELAX_SIGNATURES.get, RELAX_SIGNATURES.with_borrowed()):
        operands = [parameter for parameter in signature.parameters if not parameter.attribute]
        assert len(operands) == len(operands_of(signature.declared)), signature.name


@pytest.mark.parametrize(
    ("name", "args", "shape"),
    [
        ("reshape", [tensor(N, 6), (-1, 2)], (N * 3, 2)),
        ("reshape", [tensor(N, 2, 3), (N, -1)], (N, 6)),
        ("concat", [[tensor(N), tensor(2)]], (N + 2,)),
        ("strided_slice", [tensor(N, 4), [0, 1], [0, 1], [2**63 - 1, -1]], (N, 2)),
        ("strided_slice", [tensor(N), [0], [0], [N]], (N,)),
        ("arange", [N], (N,)),
        ("arange", [0.5, 2, 0.5], (3,)),
        ("eye", [N], (N, N)),
        ("nn.conv1d", [tensor(1, 2, N), tensor(4, 2, 3)], (1, 4, N - 2)),
        ("nn.pad", [tensor(N), [1, 2]], (N + 3,)),
        ("matmul", [tensor(N, 1, 3), tensor(N, 3, 5)], (N, 1, 5)),
    ],
)
def test_symbolic_sizes_survive(name, args, shape):
    assert result_of(name, *args).shape == shape


def test_short_and_printed_forms_are_one_operator():
    operands = [tensor(1, 1, 4, 4)] * 2
    printed = {"strides": [2, 2], "padding": [1, 1, 1, 1], "out_layout": "NCHW", "out_dtype": "void"}
    assert bind_call("nn.conv2d", [*operands, 2, 1], {}) == bind_call("nn.conv2d", operands, printed)


@pytest.mark.parametrize(
    ("name", "args", "named", "message"),
    [
        ("add", [tensor(2), 1], {}, "`x2` must be a tensor, not 1; write `R.const"),
        ("add", [tensor(2)], {}, "`x2` is missing"),
        ("exp", [tensor(2)] * 2, {}, "at most 1 argument"),
        ("sum", [tensor(2)], {"axes": 0}, "no parameter `axes`"),
        ("sum", [tensor(2), 0], {"axis": 0}, "given twice"),
        ("tile", [tensor(2), [N]], {}, "`repeats` must be a list"),
        ("zeros", [[1.5], "int8"], {}, "`shape` must be a shape"),
    ],
)
def test_wrong_calls_are_refused(name, args, named, message):
    with pytest.raises(OperatorError, match=message):
        bind_call(name, args, named)


def test_any_arguments_are_refused_or_written_back():
    tensors = [tensor(), tensor(N), tensor(2, 2), tensor(2, dtype="int64"), tensor(N, 2, 2), tensor(2, 2, 2, 2)]
    numbers = [0, 1, 2, -1, 2**63 - 1, 10**5000, 0.5, float("nan"), True, N, PrimValue(PrimType("float32"), 1.0)]
    lists = [[], [0], [1, 2], [2, 3], [N, -1], [[1]], [None], tensors[1:3], Tuple(pvector(tensors[2:3]))]
    others = [None, "", "{}", "int32", Text("void"), ShapeExpr(ShapeType((N, 2))), constant(np.float32(2))]
    choose, accepted = random.Random(0), set()
    for name, signature in RELAX_SIGNATURES.items():
        for _ in range(150):
            named = {
                each.name: choose.choice(
                    numbers + lists + others if each.attribute or choose.random() < 0.4 else tensors
                )
                for each in signature.parameters
                if type(each.default) is object or choose.random() < 0.2
            }
            try:
                operator, operands = bind_call(name, [], named)
                again, _ = bind_call(*written_call(Apply(operator, pvector(operands))))
                assert again == operator
                result_type(operator, [type_of(operand) for operand in operands], operands)
                accepted.add(name)
            except OperatorError:
                pass
    assert len(accepted) > len(RELAX_SIGNATURES) // 2
