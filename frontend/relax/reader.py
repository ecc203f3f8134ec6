"""Find the module of a script, and read it."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pyrsistent import pmap

from ...base.errors import CompileError, Source, Span, nearest
from ...base.ordering import dependencies_first
from ...ir.expr import Global
from ...ir.limits import deep_recursion
from ...ir.module import EMPTY_RELAX, Module
from ..containers import with_containers
from ..missing_operators import refusal_of_missing
from . import vocabulary
from .evaluator import Evaluator, ModuleName
from .function_reader import STATEMENT_WORDS, FunctionReader
from .kernel_reader import read_kernel
from .macros import written_macro
from .made_kernels import collecting_kernels
from .operands import KernelName, as_attribute
from .script import Script
from .weight_files import stored_weights

_MAX_INDIRECTION = 8  # names outside the functions that are defined through one another


def parse_relax(source: Source, name: str | None = None, checks_types: bool = True) -> Module:
    """`name` chooses among several classes."""
    script = Script(source)
    script.checks_types = checks_types
    with deep_recursion():
        chosen = _chosen_class(script, name)
        outside = script.tree.body[: script.tree.body.index(chosen)] if chosen else script.tree.body
        script.values = _Constants(script, [*outside, *(chosen.body if chosen else ())])
        return read_class(chosen, script) if chosen else _read_top_level(script)


def _chosen_class(script: Script, name: str | None) -> ast.ClassDef | None:
    classes = [node for node in script.tree.body if isinstance(node, ast.ClassDef)]
    modules = [node for node in classes if script.decorator(node)[0] == "I.ir_module"]
    names = [node.name for node in modules]
    if name is not None and not (modules := [node for node in modules if node.name == name]):
        hint = nearest(name, names) or f"it has {', '.join(names) or 'none'}"
        raise CompileError(f"the script has no module `{name}`", Span(script.source), hint)
    if len(modules) > 1:
        advice = "choose one with `--module NAME`, or `module=` from Python"
        raise script.error(modules[1], f"the script has several modules: {', '.join(names)}", advice)
    return modules[0] if modules else None


def _read_top_level(script: Script) -> Module:
    """Outside a class a function may ask for any `global_symbol`. It keeps the name by which others call it."""
    module = read_functions(_top_level_functions(script), script)
    return module.map_functions(lambda f: f if f.is_private else replace(f, attrs=f.attrs.discard("global_symbol")))


def _top_level_functions(script: Script) -> list[ast.FunctionDef]:
    functions = [node for node in script.tree.body if isinstance(node, ast.FunctionDef)]
    kinds = {node: script.decorator(node)[0] for node in functions}
    if "R.function" not in kinds.values():
        raise _refusal_of_other_python(script)
    return [node for node in functions if kinds[node] in ("R.function", "T.prim_func")]


def _refusal_of_other_python(script: Script) -> CompileError:
    lack = "the script has neither an @I.ir_module class nor an @R.function at its top level"
    packages = {name for node in ast.walk(script.tree) for name in _imported_packages(node)}
    if packages & {"tvm", "batonvm"}:
        advice = "run it with `batonvm python`; it can save its module as text, which the other commands read"
        return CompileError(f"{lack}: it would have to run to build a module", Span(script.source), advice)
    advice = "export a PyTorch model with torch.onnx.export, and give the .onnx file" if "torch" in packages else None
    return CompileError(lack, Span(script.source), advice)


def _imported_packages(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name.partition(".")[0] for alias in node.names]
    return [(node.module or "").partition(".")[0]] if isinstance(node, ast.ImportFrom) else []


def read_class(definition: ast.ClassDef, script: Script) -> Module:
    functions, attrs = [], {}
    for statement in definition.body:
        match statement:
            case ast.FunctionDef() if script.decorator(statement)[0] in ("R.macro", "T.macro", "T.inline", "I.pyfunc"):
                pass  # no member of the module
            case ast.FunctionDef():
                functions.append(statement)
            case ast.Expr(ast.Call(callee, [ast.Dict() as given])) if script.dotted(callee) == "I.module_attrs":
                attrs |= Evaluator(script, {}).value(given, as_attribute)
            case ast.Expr(ast.Call(callee)) if script.dotted(callee) == "I.module_global_infos":
                pass  # it only lists devices, and a type that names one is checked
            case ast.Pass() | ast.Expr(ast.Constant()) | ast.Assign([ast.Name()]):
                pass
            case _:
                raise script.error(statement, "a module holds only @R.function and @T.prim_func definitions")
    return replace(read_functions(functions, script, definition.name), attrs=pmap(attrs))


def read_functions(
    definitions: Sequence[ast.FunctionDef], script: Script, class_name: str = "", others: Module = EMPTY_RELAX
) -> Module:
    """A function is read after those that it names, so that it sees the types of their results. They join `others`."""
    members: dict[str, Global | KernelName] = {}
    for each in definitions:
        if each.name in members:
            raise script.error(each, f"`{each.name}` is defined twice")
        members[each.name] = (KernelName if script.decorator(each)[0] == "T.prim_func" else Global)(each.name)
    kernels = {
        each.name: read_kernel(each, script) for each in definitions if isinstance(members[each.name], KernelName)
    }
    functions = {each.name: each for each in definitions if each.name not in kernels}
    names = {name: member for name, member in members.items() if name not in script.imports}
    globals = names | dict.fromkeys([class_name or "Module"], ModuleName(members))
    readers = {name: FunctionReader(Evaluator(script, globals)) for name in functions}
    signatures = {name: readers[name].signature(each) for name, each in functions.items()}
    module = replace(others.with_functions(signatures), kernels=others.kernels.update(kernels))
    named = {name: _named_in(each, functions) for name, each in functions.items()}
    try:
        with collecting_kernels(module) as made:
            for name in dependencies_first(functions, named):
                function = readers[name].function(functions[name], signatures[name], module)
                module = module.with_functions({name: function})
    except CompileError as error:
        missing = list(_missing_operators(functions.values(), script))
        if error.span and error.span.start in [span.start for _, span in missing]:
            raise refusal_of_missing(missing, vocabulary.known_names()) from None
        raise
    return with_containers(replace(module, kernels=made.module.kernels))


def _missing_operators(definitions: Iterable[ast.FunctionDef], script: Script) -> Iterator[tuple[str, Span]]:
    known = {*vocabulary.known_names(), *STATEMENT_WORDS}
    for call in (node for definition in definitions for node in ast.walk(definition) if isinstance(node, ast.Call)):
        if (name := script.dotted(call.func) or "").startswith("R.") and name not in known:
            yield name, script.span(call.func)


def _named_in(definition: ast.FunctionDef, functions: Mapping[str, Any]) -> list[str]:
    names = (node.id if isinstance(node, ast.Name) else getattr(node, "attr", "") for node in ast.walk(definition))
    return [name for name in names if name in functions]


class _Constants(Mapping[str, Any]):
    """What is assigned outside the functions. Each is read only if it is used: most of a script is no TVMScript."""

    def __init__(self, script: Script, statements: Sequence[ast.stmt]) -> None:
        self._script, self._depth = script, 0
        self._written: dict[str, ast.expr | ast.FunctionDef] = {}
        self._kept: dict[str, Any] = {}
        for statement in statements:
            if isinstance(statement, ast.Assign):
                self._note(statement.targets[0], statement.value)
            elif isinstance(statement, ast.FunctionDef) and script.decorator(statement)[0] == "R.macro":
                self._written[statement.name] = statement

    def _note(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            for pair in zip(target.elts, value.elts, strict=False):
                self._note(*pair)
        elif isinstance(target, ast.Name) and self._script.declares_symbols(value):
            self._script.symbol_names.add(target.id)
        elif isinstance(target, ast.Name):
            self._written[target.id] = value

    def __getitem__(self, name: str) -> Any:
        if name in self._kept:
            return self._kept[name]
        if isinstance(written := self._written[name], ast.FunctionDef):
            return written_macro(written, self._script)
        if (weights := stored_weights(written, self._script)) is not None:
            return self._kept.setdefault(name, weights)
        if self._depth >= _MAX_INDIRECTION:
            raise self._script.error(written, f"`{name}` is defined through too many names, or itself")
        self._depth += 1
        try:
            value = Evaluator(self._script, {}).value(written)
        finally:
            self._depth -= 1
        return self._kept.setdefault(name, value)

    def __contains__(self, name: object) -> bool:
        return name in self._written

    def __iter__(self) -> Iterator[str]:
        return iter(self._written)

    def __len__(self) -> int:
        return len(self._written)
