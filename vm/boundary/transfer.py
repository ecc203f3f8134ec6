"""Move values between a call's heap and an interpreter, which computes on objects of its own."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from typing import Any, Protocol

from ...base.errors import Span
from ...ir.operator import Operator
from ...ir.types import Type
from ..bytecode.layouts import Kind, Text
from ..bytecode.outlines import Opened
from ..values import Record
from .crossing import Crossing
from .plans import Use


class Memory(Protocol):
    """How an interpreter holds values. An array can stand wherever one of its values can."""

    def make(self, head: Any, fields: list[Any]) -> Any: ...

    def open(self, value: Any) -> Opened:
        """The very array, or a head and fields."""
        ...

    def set_content(self, reference: Any, content: Any) -> None: ...


class RecordMemory:
    def make(self, head: Any, fields: list[Any]) -> Any:
        return Record(head, fields)

    def open(self, value: Any) -> Opened:
        return (value.head, value.fields) if isinstance(value, Record) else value

    def set_content(self, reference: Any, content: Any) -> None:
        reference.fields[0] = content


class Transfer(Crossing):
    """The interpreter's references stand to the heap's cells as Python's do in the `Crossing` of the call."""

    use = Use.INTERPRETER

    def __init__(self, crossing: Crossing, memory: Memory) -> None:
        super().__init__(crossing.owner, crossing.context, crossing.plans)
        self.memory, self._crossing = memory, crossing
        self.guests, self.returned = crossing.guests, crossing.returned
        self._plan = self.plans.of(None, self.use)

    def take(self, place: int) -> Any:
        """The interpreter's value for the word at `place`."""
        value = self.receive(self._plan, place)
        for reference, content in self.new_contents().items() if self.has_cells else ():
            self.memory.set_content(reference, content)
        return value

    def give(self, value: Any) -> int:
        """The word for a value. Every cell gets the content that its reference has by now."""
        if self.has_cells:
            self._unfilled += self._cells
        return self.send_one(self._plan, value)

    def hand_over(self) -> None:
        """Let the call hold the arrays that the heap now refers to."""
        self._crossing.held.append(self.held)

    def call_host(self, callee: str | Operator, args: Sequence[Any], type: Type, span: Span | None) -> Any:
        passing = Transfer(self._crossing, self.memory)
        words = array("q", [*map(passing.give, args), 0])
        *places, answer = [words.buffer_info()[0] + 8 * at for at in range(len(words))]
        words[-1] = self.owner.call_host(self._crossing, callee, places, type, span)
        result = self.take(answer)
        for word in words:
            self.context.runtime.release(self.context.address, word)
        passing.drop_cells()
        return result

    def opened(self, value: Any) -> Any:
        return self.memory.open(value)

    def _unit(self) -> Any:
        return self.memory.make(Kind.TUPLE, [])

    def _content_of(self, reference: Any) -> Any:
        return self.opened(reference)[1][0]

    def _text(self, text: Text, use: Use) -> Any:
        return self.memory.make(text, [])

    def _new_reference(self) -> Any:
        return self.memory.make(Kind.REFERENCE, [self._unit()])
