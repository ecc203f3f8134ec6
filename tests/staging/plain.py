"""Hold a compiled function to the same function undecorated."""

import copy
import io
import warnings
from collections import deque
from contextlib import redirect_stdout

import batonvm
import numpy as np
import pytest
from batonvm.frontend.python.instances import fields_of, layout_of
from batonvm.staging.jitted import Jitted

_SLACK = {"float16": 2e-2, "float32": 1e-4, "float64": 1e-9}


def assert_same(got, want, path="result"):
    """In class too, at every depth."""
    assert type(got) is type(want), f"{path} is a {type(got).__name__}, not a {type(want).__name__}: {got!r}, {want!r}"
    if isinstance(want, np.ndarray | np.generic | float):
        got, want = np.asarray(got), np.asarray(want)
        assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{path}: {got!r}, not {want!r}"
        if slack := _SLACK.get(want.dtype.name):
            np.testing.assert_allclose(got, want, slack, slack, err_msg=path)
        else:
            np.testing.assert_array_equal(got, want, err_msg=path)
    elif isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()), path)
    elif isinstance(want, list | tuple | deque):
        assert len(got) == len(want), f"{path}: {got!r}, not {want!r}"
        for at, (ours, theirs) in enumerate(zip(got, want, strict=True)):
            assert_same(ours, theirs, f"{path}[{at}]")
    elif not callable(want) and (layout := layout_of(want)):
        for name, ours, theirs in zip(layout.fields, fields_of(got, layout), fields_of(want, layout), strict=True):
            assert_same(ours, theirs, f"{path}.{name}")
    elif not callable(want):
        assert got == want, f"{path}: {got!r}, not {want!r}"


def outcome(function, args):
    """The result or the exception, what was printed, and the arguments afterwards."""
    args, printed = copy.deepcopy(args), io.StringIO()
    with redirect_stdout(printed), warnings.catch_warnings(action="ignore"):
        try:
            result = function(*args)
        except (batonvm.Error, batonvm.base.errors.InternalError):
            raise
        except Exception as error:
            result = error
    return result, printed.getvalue(), args


def agrees(function, *calls, executor="vm", messages=False):
    """Each call is a tuple of arguments. Gives the compiled function."""
    compiled = Jitted(function, executor)
    for args in calls or [()]:
        assert_agreement(function, compiled, args, executor, messages)
    return compiled


def assert_agreement(function, compiled, args, executor, messages=False):
    """Gives Python's result or exception."""
    (want, text, after), (got, printed, left) = outcome(function, args), outcome(compiled, args)
    if isinstance(got, Exception) and type(got) is not type(want) and not _is_its_base(got, want):
        raise AssertionError(f"Python gives {want!r}") from got
    if isinstance(want, Exception):
        assert isinstance(got, Exception), f"{got!r}, but Python raises {want!r}"
        assert not messages or got.args == want.args, f"{got!r}, not {want!r}"
    else:
        assert_same(got, want)
    assert printed == text, f"it prints {printed!r}, not {text!r}"
    if executor == "vm" or not isinstance(want, Exception):  # only machine code can be read after a fault
        assert_same(left, after, "arguments")
    return want


def _is_its_base(got, want):
    """NumPy has private subclasses."""
    return type(want).__module__.startswith("numpy._core") and isinstance(want, type(got))


def refusal(function, *args):
    with pytest.raises(batonvm.CompileError) as raised:
        batonvm.jit(function)(*args)
    assert raised.value.line is not None
    return raised.value
