"""A model has no lines, so errors point into a listing of it: a line for each input and each node."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import onnx

from ...base.errors import Source, Span, printable
from .protos import all_nodes, domain_of, text

_MAX_NAME = 200


def shown(name: str | bytes) -> str:
    return printable(text(name)[:_MAX_NAME])


def node_name(node: onnx.NodeProto) -> str:
    """A node without a name goes by its first output."""
    return f"`{shown(node.name or next(iter(node.output), ''))}`"


def _names(names: Iterable[str]) -> str:
    return ", ".join(map(shown, names))


def _line(node: onnx.NodeProto) -> str:
    label = f"{shown(node.name)}: " if node.name else ""
    domain = f"{shown(domain_of(node))}." if domain_of(node) else ""
    return f"{label}{_names(node.output)} = {domain}{shown(node.op_type)}({_names(node.input)})"


def node_at(span: Span) -> str:
    """The operator and the name of the node on a line of a listing. One without a name goes by its outputs."""
    names, _, call = span.source.text[span.start : span.end].partition(" = ")
    return f"{call.partition('(')[0]} {names.partition(': ')[0]}".strip()


class Listing:
    def __init__(self, model: onnx.ModelProto, name: str) -> None:
        nodes = [*all_nodes(model.graph.node), *[node for each in model.functions for node in all_nodes(each.node)]]
        self._listed = [*model.graph.input, *nodes]  # holding them keeps their ids
        lines = [*[f"input {shown(each.name)}" for each in model.graph.input], *map(_line, nodes)]
        self.whole = Span(Source(name, ""))
        source, self._spans, start = Source(name, "".join(f"{line}\n" for line in lines)), {}, 0
        for message, line in zip(self._listed, lines, strict=True):
            self._spans[id(message)] = Span(source, start, start + len(line))
            start += len(line) + 1

    def span(self, message: Any) -> Span | None:
        """None for a node of one of ONNX's own function bodies."""
        return self._spans.get(id(message))
