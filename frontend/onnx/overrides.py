"""What the caller of an importer says in place of the model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...base.errors import CompileError


@dataclass(frozen=True)
class Overrides:
    """Each table goes by the model's own names. A size is a number, the name of a symbol, or None for any."""

    shapes: Mapping[str, Sequence[int | str | None]] = field(default_factory=dict)
    dtypes: Mapping[str, str] = field(default_factory=dict)
    opset: int | None = None
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)  # initializers to be parameters, after the inputs
    names: Mapping[str, str] = field(default_factory=dict)  # for the parameters
    names_are_sizes: bool = False  # whether dimensions of one name are one symbol, and so must be equal

    def __post_init__(self) -> None:
        if not isinstance(self.opset, int | np.integer | None):
            raise CompileError(f"an opset is an integer, not {self.opset!r}")


NO_OVERRIDES = Overrides()
