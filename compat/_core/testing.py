"""`tvm.testing`, and the fixtures of its pytest plugin. pytest is imported only by what needs it."""

from __future__ import annotations

import importlib.util
import inspect
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from .namespaces import namespace, offer, offered
from .targets import Device, device, is_cpu

_TESTING = "testing testing.utils"
_ABSENT = """gpu cuda rocm opencl metal vulkan webgpu nvptx tensorcore cudnn cublas cutlass hexagon micro rpc multi_gpu
    x86 x86_vnni x86_avx512 x86_amx arm_dot"""  # the last five ask for TVM's schedules for those instructions


def _pytest() -> Any:
    return importlib.import_module("pytest")


@offered(_TESTING)
def assert_allclose(actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7, **options: Any) -> None:
    actual, desired = np.asanyarray(actual), np.asanyarray(desired)
    np.testing.assert_equal(actual.shape, desired.shape)
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol, **options)


@offered(_TESTING)
def enabled_targets() -> list[tuple[str, Device]]:
    return [("llvm", Device("cpu"))]


offer(_TESTING, device_enabled=is_cpu)


class _Feature:
    """A decorator that skips a test unless batonvm has the feature."""

    def __init__(self, name: str, is_present: bool) -> None:
        self._name, self._is_present = name, is_present

    def marks(self, **options: Any) -> list[Any]:
        return [] if self._is_present else [_pytest().mark.skip(reason=f"batonvm has no {self._name}")]

    def __call__(self, test: Any = None, **options: Any) -> Any:
        return self if not callable(test) else test if self._is_present else self.marks()[0](test)


offer(_TESTING, **{f"requires_{name}": _Feature(name, False) for name in _ABSENT.split()})
offer(
    _TESTING,
    **{name: _Feature(name, True) for name in ("requires_llvm", "requires_cpu", "uses_gpu", "slow", "skip_if_32bit")},
)


@offered(_TESTING)
def requires_package(*packages: str) -> _Feature:
    return _Feature(", ".join(packages), all(importlib.util.find_spec(name) for name in packages))


@offered(_TESTING)
def parametrize_targets(*targets: Any) -> Any:
    """Without a list, the plugin's fixture gives the one target."""
    if len(targets) == 1 and callable(targets[0]):
        return targets[0]
    params = [_pytest().param(each, marks=_Feature(each, is_cpu(each)).marks()) for each in targets or ["llvm"]]
    return _pytest().mark.parametrize("target", params)


@offered(_TESTING, "exclude_targets", "known_failing_targets")
def exclude_targets(*targets: str) -> _Feature:
    return _Feature("other target", "llvm" not in targets)


@offered(_TESTING)
def parameter(*values: Any, ids: Any = None, by_dict: Any = None) -> Any:
    def value(*instance: Any, request: Any) -> Any:
        return request.param

    values, ids = (tuple(by_dict.values()), list(by_dict)) if by_dict else (values, ids)
    return _pytest().fixture(params=values, ids=ids, scope="session")(value)


@offered(_TESTING)
def parameters(*value_sets: Any, ids: Any = None) -> list[Any]:
    """Fixtures that vary together: each reads one column of a row, which is a fixture beside them."""
    row = f"_row{id(value_sets)}_{len(sys._getframe(1).f_locals)}"
    sys._getframe(1).f_locals[row] = parameter(*value_sets, ids=ids)

    def column(index: int) -> Any:
        def value(*instance: Any, **fixtures: Any) -> Any:
            return fixtures[row][index]

        instance = inspect.Parameter("instance", inspect.Parameter.VAR_POSITIONAL)  # given if it stands in a class
        vars(value)["__signature__"] = inspect.Signature([instance, inspect.Parameter(row, instance.KEYWORD_ONLY)])
        return _pytest().fixture(scope="session")(value)

    return [column(index) for index in range(len(getattr(value_sets[0], "values", value_sets[0])))]


@offered(_TESTING)
def fixture(func: Callable[..., Any] | None = None, *, cache_return_value: bool = False) -> Any:
    return _pytest().fixture(func) if func else _pytest().fixture


@offered(_TESTING)
def main() -> None:
    sys.exit(_pytest().main([sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))


@offered("testing.plugin")
def pytest_configure(config: Any) -> None:
    class Fixtures:
        @_pytest().fixture
        def target(self) -> str:
            return "llvm"

        @_pytest().fixture
        def dev(self, target: Any) -> Device:
            return device(target)

    config.pluginmanager.register(Fixtures())


vars(namespace("testing.plugin"))["__doc__"] = "PYTEST_DONT_REWRITE"


@offered("contrib.utils contrib.util support.utils", "tempdir", "TempDirectory")
class TempDirectory:
    def __init__(self, *args: Any, **options: Any) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self.temp_dir, self.path, self.remove = self._folder.name, Path(self._folder.name), self._folder.cleanup

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()

    def relpath(self, name: str) -> str:
        return str(self.path / name)

    def listdir(self) -> list[str]:
        return [entry.name for entry in self.path.iterdir()]

    def __truediv__(self, name: str) -> Path:
        return self.path / name


def central_differences(function: Callable[..., Any], inputs: Sequence[Any], at: int, step: float) -> np.ndarray:
    """The slopes of the sum of the result, by each element of one input."""
    slopes = np.zeros(np.shape(inputs[at]))
    for index in np.ndindex(slopes.shape):
        ends = [np.array(inputs[at]) for _ in range(2)]
        ends[0][index] += step
        ends[1][index] -= step
        high, low = (np.asarray(function(*inputs[:at], end, *inputs[at + 1 :]), "float64") for end in ends)
        slopes[index] = np.sum(high - low) / (2 * step)
    return slopes


@offered(_TESTING)
def check_numerical_grads(
    function: Callable[..., Any],
    input_values: Any,
    grad_values: Any,
    function_value: Any = None,
    delta: float = 1e-3,
    atol: float = 1e-2,
    rtol: float = 0.1,
) -> None:
    """Values are in lists, or in dicts by the function's parameters. The tolerances hold for a gradient's length."""
    inputs, claimed = (
        each if isinstance(each, dict) else dict(enumerate(each)) for each in (input_values, grad_values)
    )

    def by_position(*args: Any) -> Any:
        named = dict(zip(map(str, inputs), args, strict=True))
        return function(**named) if inputs is input_values else function(*args)

    for key, gradient in claimed.items():
        slopes = central_differences(by_position, list(inputs.values()), list(inputs).index(key), delta)
        np.testing.assert_equal(np.shape(gradient), slopes.shape)
        distance, allowed = np.linalg.norm(slopes - gradient), atol * slopes.size**0.5 + rtol * np.linalg.norm(slopes)
        if not distance <= allowed:
            raise AssertionError(f"the gradient of input {key} is {distance} away from its central differences")
