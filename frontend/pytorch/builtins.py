"""What TorchScript has of Python itself: `None`, strings, dicts, and questions about the way it runs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..writing.scope import ModelError
from .library import RaisedError, dtype_codes, torch
from .memory import Cell, DictCell, ListCell, Perhaps, usable
from .numbers import Number, calculated, require
from .payloads import Complex, Quantized, found_in, torch_dtype

_BUILTINS: dict[str, list[tuple[Any, Callable[..., Any]]]] = {}


def builtin(names: str, of: Any = object) -> Callable[[Any], Any]:
    """`of` is the class of the first operand."""

    def register(function: Any) -> Any:
        for name in names.split():
            _BUILTINS.setdefault(name if "::" in name else f"aten::{name}", []).append((of, function))
        return function

    return register


def builtin_for(kind: str, operands: Sequence[Any]) -> Any:
    """The result of a node, or `NotImplemented` if it is an operator."""
    for of, function in _BUILTINS.get(kind, ()):
        if of is object or isinstance(operands[0], of):
            return function(*operands)
    return NotImplemented


def _answer(names: str, value: Any) -> None:
    builtin(names)(lambda *_: value)


_answer("warn prim::Print set_grad_enabled profiler::_record_function_exit", None)
_answer("profiler::_record_function_enter profiler::_record_function_enter_new", None)
_answer("is_scripting prim::is_cpu", True)
_answer("is_grad_enabled is_autocast_enabled is_autocast_cpu_enabled has_torch_function prim::requires_grad", False)
_answer("prim::is_cuda prim::is_mps prim::is_xpu prim::is_xla prim::is_meta prim::is_mkldnn prim::is_nested", False)
_answer("prim::is_sparse prim::is_sparse_csr", False)
_answer("prim::layout", 0)
_answer("prim::device", torch.device("cpu"))
builtin("prim::dtype")(lambda x: next(code for code, each in dtype_codes().items() if each == torch_dtype(x.read())))
builtin("prim::is_quantized")(lambda x: isinstance(x.read(), Quantized))
builtin("is_complex")(lambda x: isinstance(x.read(), Complex))
builtin("is_floating_point")(lambda x: torch_dtype(x.read()).is_floating_point)
builtin("wait")(lambda result: result)
builtin("prim::EnumValue")(operator.attrgetter("value"))
builtin("prim::EnumName")(operator.attrgetter("name"))
builtin("prim::ModuleContainerIndex")(lambda modules, key: modules.cell(str(known(key, "the index"))).get())


def known(value: Any, role: str) -> Any:
    if found_in(value, Number):
        raise ModelError(f"{role} must be known before the run")
    return value


def _text(value: Any) -> str:
    """Only for messages. What only the run gives is left out."""
    if isinstance(value, ListCell) and isinstance(items := value.get(), list):
        return f"[{', '.join(map(_text, items))}]"
    return "..." if isinstance(value, Number | Cell | Perhaps) else str(value)


class _Message(str):
    """A string with a gap, which must decide nothing. With its own `__eq__` it has no hash either."""

    def __eq__(self, other: object) -> bool:
        raise ModelError("a string that depends on the run cannot be compared")


@builtin("format")
def _formatted(template: str, *values: Any) -> str:
    pieces = str(template).split("{}")
    text = "".join(piece + _text(value) for piece, value in zip(pieces[:-1], values, strict=False)) + pieces[-1]
    return _Message(text) if "..." in text else text


builtin("str")(partial(_formatted, "{}"))
builtin("add", of=str)(partial(_formatted, "{}{}"))
builtin("eq", of=str)(operator.eq)
builtin("ne", of=str)(lambda left, right: not operator.eq(left, right))


@builtin("__is__")
def _is_the_same(left: Any, right: Any) -> Any:
    if left is None or right is None:
        other = right if left is None else left
        return calculated("__not__", Number(other.is_present)) if isinstance(other, Perhaps) else other is None
    if found_in([left, right], Perhaps | Number) or (isinstance(left, Cell) and right in left.overlaps):
        raise ModelError("whether these are the same object depends on the run")
    return left is right


@builtin("__isnot__")
def _is_another(left: Any, right: Any) -> Any:
    return calculated("__not__", _is_the_same(left, right))


@builtin("_unwrap_optional")
def _unwrapped(value: Any) -> Any:
    require(_is_another(value, None), "the optional is None")
    return value.value if isinstance(value, Perhaps) else value


def changing(names: str, change: Callable[..., Any], of: Any = ListCell) -> None:
    """`change` takes the cell, and gives its new content."""
    builtin(names, of)(lambda cell, *args: cell.set(change(cell, *args)) or cell)


def _key(key: Any) -> Any:
    if not isinstance(key, int | float | str) or isinstance(key, _Message):
        raise ModelError("the key of a dict must be a number or a string that is known before the run")
    return key


@builtin("__getitem__", DictCell)
def _looked_up(cell: DictCell, key: Any, *default: Any) -> Any:
    if _key(key) not in cell.get() and not default:
        raise RaisedError(f"KeyError: {key}")
    return usable(cell.get().get(key, *default))


@builtin("pop", DictCell)
def _taken(cell: DictCell, key: Any, *default: Any) -> Any:
    value = _looked_up(cell, key, *default)
    cell.set({each: item for each, item in cell.get().items() if each != key})
    return value


builtin("prim::DictConstruct")(lambda *items: dict(zip(map(_key, items[::2]), items[1::2], strict=True)))
builtin("dict")(lambda items=None: {} if items is None else dict(items.get()))
builtin("copy", DictCell)(Cell.get)
builtin("get", DictCell)(lambda cell, key, default=None: _looked_up(cell, key, default))
builtin("Delete", DictCell)(_taken)
builtin("__contains__", DictCell)(lambda cell, key: _key(key) in cell.get())
builtin("keys", DictCell)(lambda cell: list(cell.get()))
builtin("values", DictCell)(lambda cell: list(cell.get().values()))
builtin("items", DictCell)(lambda cell: list(cell.get().items()))
changing("_set_item", lambda cell, key, value: cell.get() | {_key(key): value}, DictCell)
changing("update", lambda cell, other: cell.get() | other.get(), DictCell)
changing("clear", lambda cell: {}, DictCell)
