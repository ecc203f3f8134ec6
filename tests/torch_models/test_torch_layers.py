"""A compiled function as a layer of a PyTorch model."""

from dataclasses import dataclass

import batonvm
import numpy as np
import pytest

torch = pytest.importorskip("torch")


@dataclass
class Weights:
    table: np.ndarray
    pair: np.ndarray


def encode(w, phrase):
    if isinstance(phrase, int):
        return w.table[phrase]
    return np.tanh(w.pair @ np.concatenate([encode(w, phrase[0]), encode(w, phrase[1])]))


def doubles(*shapes):
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def test_pytorch_differentiates_through_a_python_function():
    @batonvm.torch_function
    def layer(w, phrases, scale):
        rows = np.stack([encode(w, phrase) for phrase in phrases])
        return {"rows": rows * scale, "best": rows.argmax(1), "total": rows.sum()}

    def model(table, pair, scale):
        result = layer(Weights(table * 2, pair), [[[0, 1], 2], 1], scale)
        assert not result["best"].requires_grad
        return result["rows"].sin(), result["total"]

    assert torch.autograd.gradcheck(model, doubles((3, 2), (2, 4), (2,)))


def test_pytorch_differentiates_through_a_function_of_a_module():
    module = batonvm.parse("""
        def @main(%xs: List[Tensor[(2), float64]], %y: Tensor[(2), float64]) -> Tensor[(2), float64] {
          match (%xs) { Cons(%x, %rest) => @main(%rest, tanh(%x * %y)), Nil => %y }
        }""")
    layer = batonvm.torch_function(batonvm.compile(module)["main"])
    assert torch.autograd.gradcheck(lambda a, b, y: layer([a, b], y), doubles(2, 2, 2))


def test_a_write_to_a_tensor_is_refused():
    @batonvm.torch_function
    def clear(x):
        x[0] = 0
        return x.sum()

    with pytest.raises(ValueError, match="read-only"):
        clear(torch.ones(2))
