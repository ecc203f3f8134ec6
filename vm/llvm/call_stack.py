"""The machine code that keeps the call stack of errors: a chain of links in the frames, from `Field.CALLER`."""

from __future__ import annotations

from functools import cached_property

from ...kernels.llvm import FunctionText
from ..bytecode.layouts import OBJECT
from ..runtime.fields import Field
from .native_module import load_words, store_word


class CallStack:
    """One frame's part. A callee leaves the chain as it likes, so the frame mends it, but only where that matters."""

    def __init__(self, out: FunctionText) -> None:
        self._out = out
        self.is_broken = False  # on the path to this point. The link then holds the chain's proper start

    @cached_property
    def _link(self) -> str:
        return self._out.stack_slot("[2 x i64]")

    def before_call(self, site: int) -> None:
        if not self.is_broken:
            self.save_start(self._link)
        self.start_at(self._link, str(site))
        self.is_broken = True

    def mend(self) -> None:
        """Before what may fail, or ends the frame with a call."""
        if self.is_broken:
            store_word(self._out, "%context", Field.CALLER, load_words(self._out, self._link, [OBJECT])[0], OBJECT)
        self.is_broken = False

    def save_start(self, link: str) -> None:
        store_word(self._out, link, 0, load_words(self._out, "%context", [OBJECT], Field.CALLER)[0], OBJECT)

    def start_at(self, link: str, site: str) -> None:
        store_word(self._out, link, 1, site, OBJECT)
        store_word(self._out, "%context", Field.CALLER, self._out.value(f"ptrtoint ptr {link} to i64"), OBJECT)
