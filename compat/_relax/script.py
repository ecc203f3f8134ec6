"""TVMScript's decorators. They read the file that is running, so that an error has its true line."""

from __future__ import annotations

import ast
import builtins
import copy
import inspect
import sys
import textwrap
import typing
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from ...base.contexts import setting
from ...base.errors import Error, Source
from ...frontend.python_lines import source_of
from ...frontend.relax.macros import Macro
from ...frontend.relax.reader import parse_relax, read_class, read_functions
from ...frontend.relax.runtime_words import meta_var
from ...frontend.relax.script import Script
from ...ir.module import Module
from .._core.modules import GlobalVar, IRModule, checked
from .._core.namespaces import OFFERED, namespace, offer, offered
from .._core.numbers import SizeVar
from .._core.objects import Viewed, blamed, calling_for, refused
from .calls import SCRIPT_R, SCRIPT_T
from .expressions import context_of, view
from .functions import Definition
from .types import as_in_script

SCRIPT_I = "script.ir script.parser.ir script.ir_builder.ir"
_BUILTINS = {name: getattr(builtins, name) for name in ("len", "int", "str", "bool", "list", "tuple", "sum", "range")}
_MODULES = {"R": ("script.relax", "relax"), "T": ("script.tirx", "tirx"), "I": ("script.ir", "script"), "tvm": ("",)}


def _ours(value: Any) -> Any:
    return value if hasattr(type(value), "_fields") else as_in_script(value)  # a named tuple keeps its names


class _RunningScript(Script):
    """Python is running it, so its variables hold real objects, and those may be used."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.definitions: dict[str, list[Any]] = {}
        self._variables: Mapping[str, Any] = {}
        self._results: dict[ast.expr, Any] = {}  # of foreign syntax, as Python gave them
        for node in ast.walk(self.tree):
            if isinstance(node, ast.ClassDef | ast.FunctionDef):
                self.definitions.setdefault(node.name, []).append(node)

    def among(self, variables: Mapping[str, Any], checks_types: bool = True) -> _RunningScript:
        script, values = copy.copy(self), dict(_BUILTINS)
        script.checks_types, script._variables, script._results = checks_types, values, {}
        script.imports, script.symbol_names = dict(self.imports), set(self.symbol_names)
        for name, value in variables.items():
            if path := _path_of(value):
                script.imports[name] = path
            if isinstance(value, SizeVar | typing.TypeVar):
                script.symbol_names.add(name)
            elif not (path or script.imports.get(name, "") if callable(value) else "").startswith("tvm.script."):
                values[name] = value
        script.values = Viewed(values, _ours)  # Python's variables, with our values in place of TVM's
        return script

    def definition(self, name: str, line: int) -> Any:
        """The last of this name that starts no later than `line`."""
        starts = {min(n.lineno for n in [each, *each.decorator_list]): each for each in self.definitions.get(name, ())}
        if not (earlier := [start for start in starts if start <= line]):
            raise refused(f"the source of `{name}` cannot be found", "put it in a file, or use tvm.script.from_source")
        return starts[max(earlier)]

    def live_name(self, path: str) -> Any:
        prefix, *steps = path.split(".")
        tables = [OFFERED.get(".".join(filter(None, [top, *steps[:-1]])), {}) for top in _MODULES.get(prefix, ())]
        return next((table[steps[-1]] for table in tables if steps and steps[-1] in table), None)

    def _with_methods(self, node: ast.expr, value: Any) -> Any:
        """The reader has Python's numbers in place of NumPy's, whose attributes a script may still ask for."""
        given = self._variables.get(node.id) if isinstance(node, ast.Name) else self._results.get(node)
        return given if isinstance(given, np.generic) and repr(given.item()) == repr(value) else value

    def foreign(self, node: ast.expr, values: Sequence[Any], named: Mapping[str, Any]) -> Any:
        first, *rest = view(list(values))
        try:
            if isinstance(node, ast.Call):
                with setting(calling_for, (sys._getframe(), self.span(node))):
                    result = first(*rest, **{name: view(value) for name, value in named.items()})
            elif isinstance(node, ast.Attribute):
                result = getattr(self._with_methods(node.value, first), node.attr)
            else:
                result = first[rest[0]]
            self._results[node] = result
            return _ours(result)
        except Error as error:
            raise self.error(node, error.message, error.help).of_kind(error.kind) from None
        except Exception as error:
            raise self.error(node, f"{type(error).__name__}: {error}") from error


def _path_of(value: Any) -> str | None:
    """For one of TVM's modules."""
    if value is namespace(""):
        return "tvm"
    path = vars(value).get("_path") if isinstance(value, ModuleType) else None
    return f"tvm.{path}".replace(".parser.", ".").replace(".ir_builder.", ".") if isinstance(path, str) else None


_script_of = lru_cache(maxsize=16)(_RunningScript)


def _file_script(filename: str) -> _RunningScript:
    return _script_of(source_of(filename)[0])


def _variables(frame: FrameType, functions: Sequence[Any]) -> Mapping[str, Any]:
    """An annotation that is never evaluated captures nothing, so the enclosing calls are searched too."""
    captured: dict[str, Any] = {}
    for function in filter(inspect.isfunction, functions):
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                captured[name] = cell.cell_contents
    scopes, outer = [captured, frame.f_locals], frame
    while outer := outer.f_back:
        if outer.f_globals is frame.f_globals and frame.f_code.co_qualname.startswith(f"{outer.f_code.co_qualname}."):
            scopes.append(outer.f_locals)
    return ChainMap(*scopes, frame.f_globals)


def _finished(module: Module, is_checked: bool) -> IRModule:
    return IRModule._of(checked(module) if is_checked else module, is_checked)


def _only_definition(module: Module, name: str, is_checked: bool) -> Any:
    """Outside a module, a function may give itself another name."""
    function = module.functions.get(name)
    if function is None or function.is_private or "global_symbol" not in function.attrs:
        return _finished(module, is_checked)[name]
    unnamed = module.with_functions({name: replace(function, attrs=function.attrs.discard("global_symbol"))})
    return _finished(unnamed, is_checked)[name].with_attr("global_symbol", function.attrs["global_symbol"])


@offered(f"script script.parser {SCRIPT_I}")
def ir_module(mod: Any = None, check_well_formed: bool = True, s_tir: bool = False) -> Any:
    """`s_tir` only chooses which of TVM's checks apply to the kernels."""

    def decorate(cls: Any, depth: int = 1) -> IRModule:
        if not inspect.isclass(cls):
            raise TypeError(f"ir_module decorates a class, not a {type(cls).__name__}")
        frame, members = sys._getframe(depth), vars(cls)
        own = {name: value for name, value in members.items() if not inspect.isfunction(value)}
        variables = {**_variables(frame, list(members.values())), **own}
        script = _file_script(frame.f_code.co_filename).among(variables, check_well_formed)
        with blamed():
            module = read_class(script.definition(cls.__name__, frame.f_lineno), script)
        for name, value in own.items():
            module = value._added_to(module, name) if isinstance(value, Definition) else module
        made = _finished(module, check_well_formed)
        vars(made)["__name__"] = cls.__name__
        return factory_for(made) if (factory_for := getattr(cls, "_factory_for", None)) else made

    return decorate if mod is None else decorate(mod, depth=2)


def _is_in_module(frame: FrameType) -> bool:
    """Whether this is the body of a class that `ir_module` will read."""
    code = frame.f_code
    if code.co_flags & inspect.CO_OPTIMIZED or "__qualname__" not in frame.f_locals:
        return False
    return bool(_file_script(code.co_filename).definition(code.co_name, code.co_firstlineno).decorator_list)


def _function_decorator(name: str) -> Callable[..., Any]:
    def decorator(f: Any = None, **options: Any) -> Any:
        """The reader takes the options from the text."""

        def decorate(function: Any, depth: int = 1) -> Any:
            if not inspect.isfunction(function):
                raise TypeError(f"{name} decorates a function, not a {type(function).__name__}")
            if _is_in_module(frame := sys._getframe(depth)):
                return function
            code, is_checked = function.__code__, options.get("check_well_formed", True)
            script = _file_script(code.co_filename).among(variables := _variables(frame, [function]), is_checked)
            used = [variables.get(name) for name in (*code.co_names, *code.co_freevars)]
            others = context_of([value for value in used if isinstance(value, GlobalVar)])
            with blamed():
                module = read_functions([script.definition(code.co_name, code.co_firstlineno)], script, others=others)
            return _only_definition(module, code.co_name, is_checked)

        return decorate if f is None else decorate(f, depth=2)

    return decorator


@offered(SCRIPT_R)
def macro(f: Any = None, *, hygienic: bool = True) -> Any:
    def decorate(function: Any, depth: int = 1) -> Macro:
        if not inspect.isfunction(function):
            raise TypeError(f"R.macro decorates a function, not a {type(function).__name__}")
        code = function.__code__
        script = _file_script(code.co_filename).among(_variables(sys._getframe(depth), [function]))
        return Macro(script.definition(code.co_name, code.co_firstlineno), script, hygienic)

    return decorate if f is None else decorate(f, depth=2)


@offered("script script.parser", "from_source", "parse")
def from_source(
    program: str, extra_vars: Mapping[str, Any] | None = None, check_well_formed: bool = True, s_tir: bool = False
) -> Any:
    """A module for a class, and otherwise the last function. The text is not run."""
    source = Source("<str>", textwrap.dedent(program))
    script: Script = _RunningScript(source).among(extra_vars) if extra_vars else Script(source)
    script.checks_types = check_well_formed
    definitions = [node for node in script.tree.body if isinstance(node, ast.ClassDef | ast.FunctionDef)]
    last = definitions[-1] if definitions else None
    with blamed():
        if last is None or not (extra_vars or script.decorator(last)[0] == "T.prim_func"):
            module = parse_relax(source, checks_types=check_well_formed)
        else:
            module = read_class(last, script) if isinstance(last, ast.ClassDef) else read_functions([last], script)
    if isinstance(last, ast.FunctionDef) and last.name in {*module.functions, *module.kernels}:
        return _only_definition(module, last.name, check_well_formed)
    return _finished(module, check_well_formed)


class _ReadFromText:
    """For what Python evaluates before a decorator runs: an annotation, or a statement of the class."""

    def __call__(self, *args: Any, **named: Any) -> _ReadFromText:
        return self

    __getitem__ = __call__


offer(SCRIPT_R, function=_function_decorator("R.function"))
offer(SCRIPT_T, prim_func=_function_decorator("T.prim_func"), Buffer=_ReadFromText(), handle=_ReadFromText())
offer(f"{SCRIPT_I} {SCRIPT_T}", meta_var=meta_var)
offer(SCRIPT_I, module_attrs=_ReadFromText(), module_global_infos=_ReadFromText())
