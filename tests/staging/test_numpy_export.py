"""A compiled Python function as a script for stock TVM."""

import batonvm
import numpy as np
import pytest
from batonvm.api import unwrap
from batonvm.export.verify import verify_export


def test_tvm_computes_the_same():
    pytest.importorskip("tvm")

    def smoothed(given, count):
        a = np.zeros((count, 2))
        for at in range(count):
            a[at, 1] += at * given[0]
        a[0] = a[:, 1].sum() // 0.3
        return a

    given = np.ones(1)
    module = batonvm.jit(smoothed).lower(given, 3)
    report = verify_export(unwrap(module), batonvm.to_relax(module), "main", [given, np.int64(3)])
    assert report, report
    assert "both fail" not in str(report)


def test_what_runs_in_python_is_refused_with_its_line():
    def shown(a):
        print(a)

    with pytest.raises(batonvm.CompileError, match=r"`py\.format` runs in Python") as raised:
        batonvm.to_relax(batonvm.jit(shown).lower(np.ones(2)))
    assert raised.value.line == shown.__code__.co_firstlineno + 1
