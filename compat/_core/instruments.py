"""`tvm.instrument`: what watches the passes of a `PassContext`."""

from __future__ import annotations

import inspect
import time
from typing import Any, ClassVar

from .namespaces import offered

_INSTRUMENT = "instrument ir.instrument"


@offered(_INSTRUMENT)
class PassInstrument:
    def enter_pass_ctx(self) -> None:
        pass

    exit_pass_ctx = enter_pass_ctx

    def should_run(self, mod: Any, info: Any) -> bool:
        return True

    def run_before_pass(self, mod: Any, info: Any) -> None:
        pass

    run_after_pass = run_before_pass


@offered(_INSTRUMENT)
def pass_instrument(pi_cls: Any = None) -> Any:
    """Any object with some of the methods will do, so the class stays as it is."""
    if pi_cls is not None and not inspect.isclass(pi_cls):
        raise TypeError("pass_instrument decorates a class")
    return pi_cls or pass_instrument


@offered(_INSTRUMENT)
class PassTimingInstrument(PassInstrument):
    _rows: ClassVar[
        list[tuple[int, str, float]]
    ] = []  # each pass's depth, name and seconds, in the order of their starts
    _running: ClassVar[list[tuple[int, float]]] = []

    def exit_pass_ctx(self) -> None:
        self._rows.clear()
        self._running.clear()

    def run_before_pass(self, mod: Any, info: Any) -> None:
        self._rows.append((len(self._running), info.name, 0))
        self._running.append((len(self._rows) - 1, time.perf_counter()))

    def run_after_pass(self, mod: Any, info: Any) -> None:
        row, start = self._running.pop()
        self._rows[row] = len(self._running), info.name, time.perf_counter() - start

    @classmethod
    def render(cls) -> str:
        return "".join("\t" * depth + f"{name}: {seconds * 1e6:.0f}us\n" for depth, name, seconds in cls._rows)


@offered(_INSTRUMENT)
class PassPrintingInstrument(PassInstrument):
    def __init__(self, print_before_pass_names: Any, print_after_pass_names: Any) -> None:
        self._before, self._after = print_before_pass_names, print_after_pass_names

    def run_before_pass(self, mod: Any, info: Any) -> None:
        if self._before is None or info.name in self._before:
            print(f"Before {info.name}:\n{mod}")

    def run_after_pass(self, mod: Any, info: Any) -> None:
        if self._after is None or info.name in self._after:
            print(f"After {info.name}:\n{mod}")


offered(_INSTRUMENT, "PrintBeforeAll")(lambda: PassPrintingInstrument(None, ()))
offered(_INSTRUMENT, "PrintAfterAll")(lambda: PassPrintingInstrument((), None))
