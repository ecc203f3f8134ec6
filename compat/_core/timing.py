"""`time_evaluator` and `benchmark`."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .namespaces import offered


@offered("runtime runtime.module", "BenchmarkResult", "ProfileResult")
class BenchmarkResult:
    """Seconds for one call, from each repeat."""

    def __init__(self, results: Sequence[float]) -> None:
        self.results = tuple(results)
        self.mean, self.median, self.std = (float(f(self.results)) for f in (np.mean, np.median, np.std))
        self.min, self.max = min(self.results), max(self.results)

    def __repr__(self) -> str:
        names = ("mean", "median", "max", "min", "std")
        rows = [[f"{name} (ms)" for name in names], [f"{getattr(self, name) * 1e3:.4f}" for name in names]]
        return "\n".join(["Execution time summary:", *["".join(f"{cell:^13}" for cell in row) for row in rows]])


def timed(call: Callable[[], Any], number: int, repeat: int, min_repeat_ms: float | None) -> BenchmarkResult:
    call()
    results: list[float] = []
    while len(results) < repeat:
        start = time.perf_counter()
        for _ in range(number):
            call()
        if (seconds := time.perf_counter() - start) * 1e3 >= (min_repeat_ms or 0):
            results.append(seconds / number)
        else:
            number *= 2
    return BenchmarkResult(results)


@offered("runtime runtime.module", "Module")
class RuntimeModule:
    """What has functions by name."""

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return getattr(self, name)

    def get_function(self, name: str, query_imports: bool = False) -> Callable[..., Any]:
        return self[name]

    @property
    def module(self) -> RuntimeModule:
        return self

    def time_evaluator(
        self, func_name: str, dev: Any = None, number: int = 10, repeat: int = 1, min_repeat_ms: float = 0, **_: Any
    ) -> Callable[..., BenchmarkResult]:
        function = self[func_name]
        return lambda *args: timed(lambda: function(*args), number, repeat, min_repeat_ms)
