"""Find the source of a function, and make sure that it is what Python runs."""

from __future__ import annotations
import __future__

import ast
import dis
import inspect
import linecache
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cache, cached_property, lru_cache
from itertools import accumulate
from types import CodeType, FunctionType
from typing import Any
from weakref import WeakValueDictionary

from ...base.errors import CompileError, Source, Span
from .names import FunctionNode, Names
from .rewriting import plain_body, yields

# These differ with how the code around a function was compiled, as a notebook does it statement by statement.
_INCIDENTAL = {"PUSH_NULL", "EXTENDED_ARG", "NOP", "PRECALL", "CACHE"}
_files: WeakValueDictionary[Source, File] = WeakValueDictionary()
_FUTURE_ANNOTATIONS = __future__.annotations.compiler_flag


class File:
    def __init__(self, name: str, text: str) -> None:
        self.source = Source(name, text)
        _files[self.source] = self
        self._lines = text.split("\n")
        self._starts = list(accumulate([len(line) + 1 for line in self._lines], initial=0))
        with warnings.catch_warnings(action="ignore"):
            self.tree = ast.parse(text, name)

    def span(self, node: Any) -> Span:
        end = self._offset(node.end_lineno, node.end_col_offset)
        return Span(self.source, self._offset(node.lineno, node.col_offset), end)

    def _offset(self, line: int, column: int) -> int:
        """Python counts columns in bytes."""
        return self._starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode())

    @cached_property
    def functions(self) -> dict[int, list[FunctionNode]]:
        """By their first lines, which are those of their decorators."""
        found: dict[int, list[FunctionNode]] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.FunctionDef | ast.Lambda):
                found.setdefault([*getattr(node, "decorator_list", ()), node][0].lineno, []).append(node)
        return found

    def holds(self, code: CodeType) -> bool:
        """pytest rewrites the assertions of a test's functions, so those cannot be compared."""
        if any("@pytest_ar" in each.co_names for each in _codes_within(code)):
            return True
        compiled = _compiled(self, code.co_flags & _FUTURE_ANNOTATIONS).get(code.co_firstlineno, ())
        return any(each.co_name == code.co_name and _essence(each) == _essence(code) for each in compiled)


@lru_cache(maxsize=64)
def _compiled(file: File, flags: int) -> dict[int, list[CodeType]]:
    found: dict[int, list[CodeType]] = {}
    with warnings.catch_warnings(action="ignore"):
        whole = compile(file.tree, file.source.name, "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    for code in _codes_within(whole):
        found.setdefault(code.co_firstlineno, []).append(code)
    return found


def _codes_within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _codes_within(constant) if isinstance(constant, CodeType) else ()


def _essence(code: CodeType) -> list[Any]:
    def operand(each: dis.Instruction) -> Any:
        if isinstance(each.argval, CodeType):
            return _essence(each.argval)
        return each.opcode not in dis.hasjrel and (type(each.argval), each.argval == each.argval and each.argval)

    instructions = [each for each in dis.get_instructions(code) if each.opname not in _INCIDENTAL]
    return [
        code.co_varnames,
        *[(each.opname.replace("LOAD_METHOD", "LOAD_ATTR"), operand(each)) for each in instructions],
    ]


class Definition:
    """A `def`, a lambda or a comprehension."""

    def __init__(self, node: FunctionNode, file: File) -> None:
        self.node, self.file, self.name = node, file, getattr(node, "name", "lambda")
        self._inner: dict[ast.AST, Definition] = {}

    @cached_property
    def body(self) -> list[ast.stmt]:
        return plain_body(self.node)

    @cached_property
    def names(self) -> Names:
        return Names(self.node.args, self.body)

    @cached_property
    def signature(self) -> inspect.Signature:
        """The default of a parameter is its position among the defaults."""
        args, new = self.node.args, inspect.Parameter
        positional = [(each, new.POSITIONAL_ONLY) for each in args.posonlyargs]
        positional += [(each, new.POSITIONAL_OR_KEYWORD) for each in args.args]
        required, numbers = len(positional) - len(args.defaults), iter(range(len(self.defaults)))
        params = [
            new(p.arg, kind, default=new.empty if at < required else next(numbers))
            for at, (p, kind) in enumerate(positional)
        ]
        params += [new(args.vararg.arg, new.VAR_POSITIONAL)] if args.vararg else []
        pairs = zip(args.kwonlyargs, args.kw_defaults, strict=True)
        params += [
            new(each.arg, new.KEYWORD_ONLY, default=next(numbers) if given else new.empty) for each, given in pairs
        ]
        return inspect.Signature(params + ([new(args.kwarg.arg, new.VAR_KEYWORD)] if args.kwarg else []))

    @property
    def defaults(self) -> list[ast.expr]:
        return [*self.node.args.defaults, *filter(None, self.node.args.kw_defaults)]

    def inner(self, key: Any, make: Callable[[], FunctionNode] | None = None) -> Definition:
        """The key is the node itself, unless that is to be made."""
        return self._inner.get(key) or self._inner.setdefault(key, Definition(make() if make else key, self.file))


_file = lru_cache(maxsize=64)(File)
_definition = lru_cache(maxsize=4096)(Definition)


def definition_of(function: FunctionType, span: Span | None) -> Definition:
    """`span` is where it is needed."""
    code, name = function.__code__, function.__qualname__
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise CompileError(f"`{name}` is a coroutine", span, "define it without `async`")
    if not (text := _text_around(function)):
        advice = "define it in a file or in a notebook's cell"
        raise CompileError(f"the source of `{name}` cannot be found, and compiling needs it", span, advice)
    try:
        file = _file(code.co_filename, text)
        nodes = [node for node in file.functions.get(code.co_firstlineno, ()) if _may_be(node, code)]
        if nodes and file.holds(code):
            return _definition(
                min(nodes, key=lambda node: (node.end_lineno, node.end_col_offset, -node.col_offset)), file
            )
    except SyntaxError:
        pass
    advice = "import or run its definition again"
    raise CompileError(f"the source of `{name}` in {code.co_filename} has changed since Python read it", span, advice)


@cache
def library_definition(function: FunctionType) -> Definition:
    """Of one of our own, which needs no check."""
    file = _file(function.__code__.co_filename, _text_around(function))
    return Definition(file.functions[function.__code__.co_firstlineno][0], file)


def _text_around(function: FunctionType) -> str:
    name = function.__code__.co_filename
    linecache.checkcache(name)
    if name == "<string>" and "-c" in sys.orig_argv[:-1] and function.__globals__.get("__name__") == "__main__":
        return sys.orig_argv[sys.orig_argv.index("-c") + 1]
    return "".join(linecache.getlines(name, function.__globals__))


def _may_be(node: Any, code: CodeType) -> bool:
    """Several lambdas may share a line."""
    if isinstance(node, ast.FunctionDef):
        return node.name == code.co_name
    start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
    places = [(line, column) for line, _, column, last in code.co_positions() if line and column is not None and last]
    return code.co_name == "<lambda>" and all(start <= place <= end for place in places)


def function_around(span: Span) -> str | None:
    """The name of the innermost one, if the span is of Python that this reader has read."""
    if (file := _files.get(span.source)) is None:
        return None
    return "<module>" if (node := _node_around(span, file)) is None else getattr(node, "name", "<lambda>")


def is_in_generator(span: Span) -> bool:
    node = (file := _files.get(span.source)) and _node_around(span, file)
    return isinstance(node, ast.FunctionDef) and yields(*node.body)


def _node_around(span: Span, file: File) -> FunctionNode | None:
    nodes = [
        node
        for each in file.functions.values()
        for node in each
        if (own := file.span(node)).start <= span.start < own.end
    ]
    return max(nodes, key=lambda node: file.span(node).start, default=None)
