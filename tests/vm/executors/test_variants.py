"""Code that is compiled for what a run meets is compiled seldom, and does not pile up."""

import gc
import threading
import weakref

import numpy as np
import pytest
from batonvm.base.recent import Recent
from batonvm.vm.executors import compiled
from batonvm.vm.executors.native import NativeExecutor
from support import function, script


@pytest.fixture
def executors(monkeypatch):
    """Weak references to all that are made."""
    made, link = [], NativeExecutor._link
    monkeypatch.setattr(NativeExecutor, "_link", lambda self: made.append(weakref.ref(self)) or link(self))
    return made


def test_a_squeeze_is_compiled_for_its_axes_and_not_for_its_sizes(executor, executors):
    main = function(script('def main(x: R.Tensor(dtype="float32")): return R.squeeze(x)'), executor)
    for shape in [(1, size) for size in range(12)] + [(3, 1), (2, 3)]:
        x = np.arange(np.prod(shape), dtype="float32").reshape(shape)
        np.testing.assert_array_equal(main(x), x.squeeze(), strict=True)
    assert len(executors) <= 6


def test_a_reshape_is_compiled_for_the_length_of_its_shape(executors):
    text = 'def main(x: R.Tensor(dtype="float32"), s: R.Tensor(dtype="int64")): return R.relay.dyn.reshape(x, s)'
    main = function(script(text))
    for size in range(1, 9):
        assert main(np.ones(2 * size, "float32"), np.array([size, 2])).shape == (size, 2)
    assert len(executors) <= 3


def test_only_the_variants_that_were_used_last_stay(executors, monkeypatch):
    monkeypatch.setattr(compiled, "KEPT_VARIANTS", 2)
    main = function(script('def main(x: R.Tensor(dtype="int32")): return R.sum(x)'))
    for rank in (1, 2, 1, 3, 1, 4, 1, 2):
        assert main(np.ones((2,) * rank, "int32")) == 2**rank
    gc.collect()
    assert [each() is not None for each in executors] == [True, False, False, False, True]  # ranks 1, 2, 3, 4, 2


def test_what_is_there_does_not_wait_for_what_is_being_made():
    recent, found = Recent(2), []
    recent.get("old", lambda: 1)

    def make():
        (other := threading.Thread(target=lambda: found.append(recent.get("old", int)))).start()
        other.join(60)
        return found[0] + 1

    assert recent.get("new", make) == 2
