"""The reference with other rounding, which shows how much a program makes of that."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir.dtypes import NAMES, epsilon, is_float
from ...ir.expr import Apply
from ...ops.layers.normalization import BatchNorm
from ..boundary.crossing import Crossing
from ..executors.debug import DebugExecutor, Evaluation
from ..values import Record


class _Evaluation(Evaluation):
    def __init__(self, executor: DebugExecutor, crossing: Crossing) -> None:
        super().__init__(executor, crossing)
        self._random = np.random.default_rng(0)

    def _apply(self, apply: Apply, args: list[Any]) -> Any:
        result = super()._apply(apply, args)
        if isinstance(apply.operator, BatchNorm):
            return Record(result.head, [self._moved(result.fields[0]), *result.fields[1:]])
        return self._moved(result) if apply.operator.writes_once and isinstance(result, np.ndarray) else result

    def _moved(self, exact: np.ndarray) -> np.ndarray:
        if not is_float(exact):
            return exact
        factors = 1 + epsilon(NAMES[exact.dtype]) * self._random.uniform(-1, 1, exact.shape)
        return np.asarray(exact * factors, exact.dtype)


class Rerounding(DebugExecutor):
    """Only sums and norms are moved, by about an ulp: a pass may reorder no other arithmetic."""

    evaluation = _Evaluation
