"""A tensor of another library is read at its value, or refused."""

import batonvm
import batonvm.compat as tvm
import numpy as np
import pytest
from support import ROOT, failure, floats, function

DOUBLE = "def @main(%x: Tensor[(2), float32]) { %x + %x }"


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def negated(torch):
    return torch.tensor([1 + 2j, 3 + 4j]).conj().imag


def with_storage_of(size, tensor):
    tensor.untyped_storage().resize_(size)
    return tensor


def pretended(torch):
    with torch._subclasses.FakeTensorMode():
        return torch.ones(2)


def wrapper(torch):
    class Wrapper(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda *args, **named: NotImplemented)

    return torch.Tensor._make_wrapper_subclass(Wrapper, (2,), strides=(1,), storage_offset=3)


WITH_VALUES = {
    "negated": (negated, [-2, -4]),
    "lazy zeros": (lambda torch: torch._efficientzerotensor(2), [0, 0]),
    "stretched": (lambda torch: torch.ones(1).expand(2), [1, 1]),
    "the end of a storage": (lambda torch: torch.arange(9.0)[2::6], [2, 8]),
    "a parameter": (lambda torch: torch.nn.Parameter(torch.ones(2), requires_grad=False), [1, 1]),
}
WITHOUT_VALUES = {
    "freed": lambda torch: with_storage_of(0, torch.ones(2)),
    "shrunk": lambda torch: with_storage_of(8, torch.ones(10_000_000)[-2:]),
    "pretended": pretended,
    "a wrapper": wrapper,
    "functional": lambda torch: torch._to_functional_tensor(torch.ones(2)),
    "meta": lambda torch: torch.ones(2, device="meta"),
    "sparse": lambda torch: torch.ones(2).to_sparse(),
    "conjugated": lambda torch: torch.tensor([1j, 2j]).conj(),
}


@pytest.mark.parametrize("kind", WITH_VALUES)
def test_a_tensor_is_read_at_its_value(torch, executor, kind):
    make, value = WITH_VALUES[kind]
    assert (function(DOUBLE, executor)(make(torch)) / 2).tolist() == value
    assert (
        batonvm.create_executor(batonvm.parse(DOUBLE, {"x": make(torch)}), executor)["main"]() / 2
    ).tolist() == value
    assert tvm.nd.array(make(torch)).numpy().tolist() == value


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", WITHOUT_VALUES)
def test_a_tensor_without_readable_elements_is_refused(torch, kind):
    tensor = WITHOUT_VALUES[kind](torch)
    assert "parameter `x`" in failure(function(DOUBLE), tensor).message
    for read in (tvm.nd.array, tvm.nd.from_dlpack, lambda x: batonvm.parse(DOUBLE, {"x": x})):
        with pytest.raises(batonvm.CompileError):
            read(tensor)


def test_a_lazy_tensor_has_no_memory_to_share_or_overwrite(torch, executor):
    with pytest.raises(batonvm.CompileError, match="clone"):
        tvm.nd.from_dlpack(negated(torch))
    main = function((ROOT / "examples/running_sum.py").read_text(), executor)
    assert "clone" in failure(main, np.ones((2, 2), "float32"), negated(torch)).message


def test_masked_elements_are_refused(executor):
    main, masked = function(DOUBLE, executor), np.ma.array(floats(1, 2), mask=[False, True])
    assert main(np.ma.array(floats(1, 2))).tolist() == [2, 4]
    assert "masked" in failure(main, masked).message
    with pytest.raises(batonvm.CompileError, match="masked"):
        batonvm.parse(DOUBLE, {"x": masked})
