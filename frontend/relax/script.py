"""A Python file as the readers of TVMScript see it: its syntax tree, its places, and its names for TVM's modules."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from ...base.errors import CompileError, Source, Span
from .python_syntax import python_module

# Longest first. Printed scripts have no imports, so the short names hold unless a script gives them another meaning.
_NAMESPACES = {
    "tvm.script.relax": "R",
    "tvm.script.tirx": "T",
    "tvm.script.tir": "T",
    "tvm.script.ir": "I",
    "tvm.script": "I",
    "tvm.relax.op": "R",
    "tvm.relax": "R",
    "tvm.tirx": "T",
    "tvm.tir": "T",
    "R.op": "R",  # a dotted name is also resolved a step at a time
    "I.relax": "R",
    "I.tirx": "T",
    "I.tir": "T",
    "I.ir": "I",
}
_USUAL_IMPORTS = {
    "R": "R",
    "T": "T",
    "I": "I",
    "tvm": "tvm",
    "relax": "tvm.relax",
    "TypeVar": "typing.TypeVar",
    "Tensor": "R.Tensor",
}
_SYMBOL_MAKERS = ("typing.TypeVar", "T.Var", "T.SizeVar")
_TYPE_PARAMETERS = re.compile(r"^([ \t]*def[ \t]+\w+)(\[[\w, \t]*\])(?=\()", re.MULTILINE)


class Script:
    """`values` holds what names outside the functions stand for: numbers, strings, and tuples and lists of them."""

    checks_types = True  # as it is read. Otherwise a contradiction stays in the module, for its checks to find

    def __init__(self, source: Source) -> None:
        self.source = source
        self.values: Mapping[str, Any] = {}
        self.symbol_names: set[str] = set()  # declared outside the functions; each function has its own
        self._lines = source.text.split("\n")
        self._line_starts = [0, *accumulate(len(line) + 1 for line in self._lines)]
        self.tree = self._parsed()
        self.imports = _USUAL_IMPORTS | _imports_in(self.tree)

    def _parsed(self) -> ast.Module:
        try:
            return python_module(_TYPE_PARAMETERS.sub(self._without_type_parameters, self.source.text))
        except SyntaxError as error:
            line = min(max(error.lineno or 1, 1), len(self._lines)) - 1
            start = self._line_starts[line] + min(max((error.offset or 1) - 1, 0), len(self._lines[line]))
            raise CompileError(f"this is not Python: {error.msg}", Span(self.source, start, start + 1)) from None
        except ValueError as error:
            raise CompileError(f"this is not Python: {error}", Span(self.source)) from None
        except (RecursionError, MemoryError):
            raise CompileError("the script nests more deeply than Python can parse", Span(self.source)) from None

    def _without_type_parameters(self, found: re.Match[str]) -> str:
        """TVM prints `def main[n](...)` under Python 3.12, and 3.11 cannot parse that."""
        self.symbol_names.update(re.findall(r"\w+", found[2]))
        return found[1] + " " * len(found[2].encode())

    def span(self, node: Any) -> Span:
        start, end = self._offset(node.lineno, node.col_offset), self._offset(node.end_lineno, node.end_col_offset)
        return Span(self.source, start, end)

    def _offset(self, line: int, column: int) -> int:
        text = self._lines[line - 1]  # `ast` counts columns in bytes
        return self._line_starts[line - 1] + (
            column if text.isascii() else len(text.encode()[:column].decode(errors="ignore"))
        )

    def error(self, node: Any, message: str, help: str | None = None) -> CompileError:
        return CompileError(message, self.span(node), help)

    def dotted(self, node: ast.expr) -> str | None:
        """The usual spelling, such as `T.axis.remap`, of an imported name. The caller rules out local variables."""
        steps = []
        while isinstance(node, ast.Attribute):
            steps.append(node.attr)
            node = node.value
        if not isinstance(node, ast.Name) or node.id not in self.imports:
            return None
        return usual_spelling(".".join([self.imports[node.id], *reversed(steps)]))

    def declares_symbols(self, value: ast.expr) -> bool:
        """Whether this is `T.int64()`, `TypeVar("n")` or the like, or a tuple of those."""
        if isinstance(value, ast.Tuple):
            return bool(value.elts) and all(
                isinstance(each, ast.Call) and self.declares_symbols(each) for each in value.elts
            )
        name = self.dotted(value.func) if isinstance(value, ast.Call) else None
        return name in _SYMBOL_MAKERS or (name in ("T.int64", "T.int32") and not getattr(value, "args", ()))

    def foreign(self, node: ast.expr, values: Sequence[Any], named: Mapping[str, Any]) -> Any:
        """An attribute, an item or a call that TVMScript gives no meaning. `values` are those of its parts."""
        raise self.error(node, "this is not TVMScript, and batonvm does not run the Python of a script")

    def live_name(self, path: str) -> Any:
        """What a name of TVM's that is no TVMScript stands for, if the script is running."""

    def decorator(self, definition: ast.FunctionDef | ast.ClassDef) -> tuple[str | None, list[ast.keyword]]:
        """The usual spelling of the innermost decorator, and its keywords."""
        if not definition.decorator_list:
            return None, []
        last = definition.decorator_list[-1]
        return (self.dotted(last.func), last.keywords) if isinstance(last, ast.Call) else (self.dotted(last), [])


def usual_spelling(path: str) -> str:
    for module, short in _NAMESPACES.items():
        if f"{path}.".startswith(f"{module}."):
            return short + path.removeprefix(module)
    return path


def _imports_in(tree: ast.Module) -> dict[str, str]:
    found = {}
    for statement in tree.body:
        if isinstance(statement, ast.Import):
            found |= {alias.asname: alias.name for alias in statement.names if alias.asname}
        elif isinstance(statement, ast.ImportFrom):
            found |= {alias.asname or alias.name: f"{statement.module}.{alias.name}" for alias in statement.names}
    return {name: path for name, path in found.items() if path.partition(".")[0] in ("tvm", "typing")}
