"""TVM's JSON table of nodes, which is both a saved module and the metadata section of a text."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...base.errors import CompileError, Span
from ...ir.limits import recursion_in_c
from ...ir.operator import Operator
from ...ir.types import TypeTooLargeError
from ...ops.attributes import BoxedInt, alternatives, annotations_of
from .tensor_records import decode_tensor, encode_tensor
from .versions import version_of

_MAX_VALUE_DEPTH = 4
_UNKNOWN_DIMS = ("tir.Any", "relay.Any", "Any", "tir.SizeVar", "tir.Var", "Variable")


@contextmanager
def reporting_damage(what: str, place: Callable[[], Span]) -> Iterator[None]:
    """The table is plain JSON, so a damaged one shows as a missing key, a wrong type or a bad number.

    `place` says where the reader is by then. The JSON text must run to the end of its source.
    """
    try:
        yield
    except json.JSONDecodeError as error:
        source = place().source
        start = len(source.text) - len(error.doc) + error.pos
        raise CompileError(f"{what} is truncated or is not JSON: {error.msg}", Span(source, start, start)) from None
    except (ValueError, OverflowError, TypeTooLargeError) as error:
        raise CompileError(f"{what} cannot be read: {error}", place()) from None
    except (LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else "a node is malformed"
        raise CompileError(f"{what} is damaged, or was not written by TVM: {cause}", place()) from None


def checked(kind: Any, value: Any) -> Any:
    """Anything else than a `kind` is damage."""
    if not isinstance(value, kind):
        raise TypeError
    return value


class NodeGraph:
    """Nodes are known by position, and position 0 is nothing."""

    def __init__(self, text: str) -> None:
        with recursion_in_c():
            document = json.loads(text)
        self.nodes: list[dict[str, Any]] = document["nodes"]
        self.root: int = document["root"]
        self.version = version_of(document.get("attrs", {}).get("tvm_version", ""))
        self._tensors: list[str] = document.get("b64ndarrays", [])

    def kind(self, node: int) -> str:
        return self.nodes[node]["type_key"]

    def text(self, node: int, field: str) -> str:
        """A field that holds a value."""
        return checked(str, self.nodes[node]["attrs"][field])

    def link(self, node: int, field: str) -> int:
        """A field that holds a node."""
        return int(self.text(node, field))

    def has(self, node: int, field: str) -> bool:
        return self.nodes[node].get("attrs", {}).get(field, "0") != "0"

    def items(self, node: int) -> list[int]:
        return [checked(int, item) for item in self.nodes[node].get("data", [])]

    def entries(self, node: int) -> list[tuple[Any, int]]:
        """Of a map. A key is a string, or else a node."""
        data = self.items(node)
        if "keys" in self.nodes[node]:
            return list(zip([checked(str, key) for key in self.nodes[node]["keys"]], data, strict=True))
        return list(zip(data[::2], data[1::2], strict=True))

    def string(self, node: int) -> str:
        entry = self.nodes[node]
        if "repr_b64" in entry:
            return base64.b64decode(entry["repr_b64"])[8:].decode("utf-8")
        return checked(str, entry.get("repr_str", entry.get("global_key", "")))

    def tensor(self, constant: int) -> np.ndarray:
        return decode_tensor(base64.b64decode(self._tensors[self.link(constant, "data")]))

    def value(self, node: int, depth: int = 0) -> Any:
        """A number, a string, a tuple of values, or None, which also stands for an unknown dimension."""
        match self.kind(node):
            case "Array" if depth < _MAX_VALUE_DEPTH:
                return tuple([self.value(item, depth + 1) for item in self.items(node)])
            case "IntImm" | "UIntImm":
                return int(self.text(node, "value"))
            case "FloatImm":
                return float(self.text(node, "value"))
            case "StringImm" | "tir.StringImm":
                value = self.text(node, "value")
                return self.string(int(value)) if value.isdigit() else value
            case "runtime.String":
                return self.string(node)
            case "runtime.BoxInt":
                return int(self.string(node))
            case "runtime.BoxFloat":
                return float(self.string(node))
            case "runtime.BoxBool":
                return self.string(node) == "true"
            case kind if kind == "" or kind in _UNKNOWN_DIMS:
                return None
            case kind:
                raise ValueError(f"a {kind} stands where a plain value is needed")

    def attributes(self, node: int, declared: type[Operator]) -> dict[str, Any]:
        """The fields of an `Attrs` node. Only the declaration can tell a number from a node's position."""
        if self.kind(node) == "DictAttrs":
            fields = self.entries(self.link(node, "__dict__"))
            return {name: self.value(value) for name, value in fields if name not in declared.ignored_attributes}
        annotations = annotations_of(declared)
        fields = self.nodes[node].get("attrs", {}).items()
        return {
            name: self._field(text, annotations.get(name, str))
            for name, text in fields
            if name not in declared.ignored_attributes
        }

    def _field(self, text: str, annotation: Any) -> Any:
        options = alternatives(annotation)
        if len(options) == 1 and annotation in (int, bool, float):
            return float(text) if annotation is float else int(text)
        is_position = text.isdigit() or BoxedInt in options
        return self.value(int(text)) if is_position else text


def constants_section(arrays: Sequence[np.ndarray]) -> str:
    """The metadata in which `meta[relay.Constant][n]` is `arrays[n]`."""
    constants = [{"type_key": "relay.Constant", "attrs": {"data": str(number)}} for number in range(len(arrays))]
    table = {"type_key": "Map", "keys": ["relay.Constant"], "data": [2]}
    listing = {"type_key": "Array", "data": list(range(3, 3 + len(arrays)))}
    records = [base64.b64encode(encode_tensor(array)).decode("ascii") for array in arrays]
    return json.dumps({"root": 1, "nodes": [{"type_key": ""}, table, listing, *constants], "b64ndarrays": records})
