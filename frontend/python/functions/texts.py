"""Strings, the text of other values, `print` and `raise`."""

from __future__ import annotations

import ast
import itertools
import operator
import re
import string
import sys
from functools import partial
from typing import Any

import numpy as np

from ....ir.dtypes import INDEX
from ....ir.expr import Expr
from ....ops.python.texts import CHARACTER, TEXT_METHODS
from ..calls import call
from ..kinds import BOOL, FLOAT, INT, TEXT, Record
from ..numbers import (
    as_index,
    at_most,
    atom_of,
    both,
    cast,
    dtype_of,
    is_number,
    is_python_number,
    position_in,
    require,
)
from ..operations import OPERATIONS, is_array, method_of, truth, type_name
from ..program import kinds_within
from ..records import as_tuple
from ..scopes import NeedsConstantError, UnreachableError, apply, failure, here, refusal, require_atom, scalar, type_of
from ..table import converts, function_for
from ..values import Parts, Value, atoms_of, class_of, each, is_known, kind_of, tensor_in
from .sequences import stretch

_PERCENT = re.compile(r"%(-?)([+ ]?0?\d*(?:\.\d+)?)([a-zA-Z%])")
_PERCENT_READERS = {"s": str, "r": repr, "d": int, **dict.fromkeys("xXo", operator.index)}


def _codes(text: Any) -> Expr:
    return atoms_of(text, TEXT)[0]


def _is_text(value: Any) -> bool:
    return class_of(value) is str


@converts((str, "__len__"))
def _length(text: Any) -> Any:
    return Value(INT, (apply("relax.vm.size_of", text.atom, axis=0),)) if isinstance(text, Value) else len(text)


@converts((str, "__getitem__"))
def _part(text: Any, key: Any) -> Value:
    if class_of(key) is slice:
        bounds = stretch(key, _length(text))
    else:
        index = as_index(key, "string indices must be integers, not '{}'")
        bounds = position_in(index, _length(text), "string index out of range"), 1, 1
    return Value(TEXT, (apply("py.slice", _codes(text), *[atom_of(bound, INDEX) for bound in bounds], axis=0),))


@converts()
def code_at(text: Any, position: Any) -> Any:
    return Value(INT, (cast(apply("py.item", _codes(text), [atom_of(position, INDEX)]), INDEX),))


@converts(chr)
def _character(code: Any, /) -> Value:
    code = as_index(code)
    require(both(at_most(0, code), at_most(code, sys.maxunicode)), ValueError, "chr() arg not in range(0x110000)")
    return Value(TEXT, (apply("expand_dims", atom_of(code, CHARACTER), axis=0),))


@converts((str, "joined"))
def concatenated(*texts: Any) -> Any:
    if not all(map(_is_text, texts)):
        raise failure(TypeError, "expected str instance")
    if is_known(texts):
        return "".join(texts)
    parts = [text for text in texts if isinstance(text, Value) or text]
    return parts[0] if len(parts) == 1 else Value(TEXT, (apply("concatenate", list(map(_codes, parts))),))


@converts((str, "__add__"))
def _add(a: Any, b: Any) -> Any:
    return concatenated(a, b) if _is_text(b) else NotImplemented


def _compared(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    if not _is_text(b):
        return NotImplemented
    return Value(BOOL, (apply(ufunc.__name__, apply("py.compare", _codes(a), _codes(b)), scalar(0, INDEX)),))


for _operation in OPERATIONS.values():
    if _operation.mirror:
        converts((str, f"__{_operation.name}__"))(partial(_compared, _operation.ufunc))


@converts()
def by_python(method: str, /, *texts: Any) -> Any:
    """What needs Unicode's tables, or Python's way to read a number."""
    if not all(map(_is_text, texts)):
        raise refusal(f"`{method}` can only be given strings", "leave out the other arguments")
    atom = apply("py.text", list(map(_codes, texts)), method=method)
    return Value({"bool": BOOL, INDEX: INT, "float64": FLOAT, CHARACTER: TEXT}[type_of(atom).dtype], (atom,))


for _name, _dtype in TEXT_METHODS.items():
    if _dtype != "bool":
        converts((str, _name if _dtype == CHARACTER else f"__{_name}__"))(partial(by_python, _name))


# The text of a value


def _formatted(value: Any, spec: Any, conversion: str) -> Any:
    """Of a number, an array or a string. Otherwise None."""
    if _is_text(value):
        stands_for, atom = "string", _codes(value)
    elif is_number(value):
        stands_for, atom = "number" if is_python_number(value) else "scalar", atom_of(value, dtype_of(value))
    elif is_array(value):
        stands_for, atom = "array", tensor_in(value)
    else:
        return None
    return Value(TEXT, (apply("py.format", atom, _codes(spec), stands_for=stands_for, conversion=conversion),))


@converts(format)
def _format(value: Any, format_spec: Any = "", /) -> Any:
    is_plain = isinstance(format_spec, str) and not format_spec
    if is_plain and _is_text(value):
        return value
    if (text := _formatted(value, format_spec, "")) is not None:
        return text
    if (method := method_of(value, "__format__")) is not None:
        return call(method, format_spec)
    if not is_plain:
        raise failure(TypeError, f"unsupported format string passed to {type_name(value)}.__format__")
    return call(str, value)


@converts(str)
def _str(value: Any = "", /) -> Any:
    if _is_text(value):
        return value
    if (text := _formatted(value, "", "s")) is not None:
        return text
    return call(repr, value) if (method := method_of(value, "__str__")) is None else call(method)


@converts(repr)
def _repr(value: Any, /) -> Any:
    if (text := _formatted(value, "", "r")) is not None:
        return text
    if (method := method_of(value, "__repr__")) is None:
        raise refusal(f"the text of a `{type_name(value)}` would show its address", "give it a `__repr__`")
    return call(method)


def _text_in_error(value: Any) -> Any:
    """Its `repr`, unless that may hold an address, for which a program that seldom raises should not be refused."""
    classes = [kind.python_class for kind in kinds_within([kind_of(value)]) if isinstance(kind, Record)]
    hidden = next((each for each in classes if each.__repr__ is object.__repr__), None)
    return f"(<{hidden.__name__} object>)" if hidden else call(repr, value)


@converts((str, "format"), takes_unions=True)
def _format_fields(template: Any, /, *args: Any, **named: Any) -> Any:
    if not isinstance(template, str):
        raise NeedsConstantError("the string that `format` fills", "write an f-string")
    pieces, given, unnamed = [], {str(at): arg for at, arg in enumerate(args)} | named, iter(range(len(template)))
    for literal, name, spec, conversion in string.Formatter().parse(template):
        pieces.append(literal)
        if name is not None:
            if (name := name or str(next(unnamed))) not in given or "{" in (spec or ""):
                raise refusal(f"the field `{name}` of this template is not supported", "write an f-string")
            value = call({"r": repr, "s": str, "a": ascii}[conversion], given[name]) if conversion else given[name]
            pieces.append(call(format, value, spec))
    return call(concatenated, *pieces)


@converts((str, "__mod__"))
def _percent(template: Any, args: Any) -> Any:
    if not issubclass(class_of(args), tuple):
        args = (args,)
    if not isinstance(values := as_tuple(args), tuple):
        raise refusal("`%` needs a tuple whose length is known before the run", "write an f-string")
    is_plain = isinstance(template, str) and "%" not in _PERCENT.sub("", template)
    letters = [letter for *_, letter in _PERCENT.findall(template) if letter != "%"] if is_plain else ["?"]
    if len(letters) != len(values) or not set(letters) <= set("srdfegxXo"):
        raise refusal("this use of `%` on a string is not supported", "write an f-string")

    def field(match: re.Match[str]) -> str:
        side = "<" if match[1] else ">" * (match[3] in "sr")
        return "%" if match[3] == "%" else f"{{:{side}{match[2]}{match[3].strip('sr')}}}"

    readers = [_PERCENT_READERS.get(letter, float) for letter in letters]
    escaped = template.replace("{", "{{").replace("}", "}}")
    return _format_fields(_PERCENT.sub(field, escaped), *map(call, readers, values))


@converts(print, takes_unions=True)
def _print(*values: Any, sep: Any = None, end: Any = None, file: Any = None, flush: Any = False) -> None:
    if file not in (None, sys.stdout, sys.stderr) or isinstance(flush := truth(flush), Value):
        raise refusal("compiled code can only print to `sys.stdout` or `sys.stderr`", "return the text")
    separator = " " if sep is None else sep
    if any(map(_is_spread, values)):
        groups = [call(map, str, each.parts[0]) if _is_spread(each) else (call(str, each),) for each in values]
        pieces = [call(function_for(str, "join"), separator, call(itertools.chain, *groups))]
    else:
        pieces = [piece for value in values for piece in (separator, call(str, value))][1:]
    whole = call(concatenated, *pieces, "\n" if end is None else end)
    apply("py.print", _codes(whole), stream="stderr" if file is sys.stderr else "stdout", flush=flush)


def _is_spread(argument: Any) -> bool:
    return isinstance(argument, Parts) and argument.python_class is ast.Starred


@converts((BaseException, "raise"))
def _raise(error: Any) -> None:
    """The message is `Class: text`, or else the class before the text of its arguments, as a tuple."""
    error = call(error) if isinstance(error, type) else error
    if not (isinstance(error, Parts) and issubclass(error.python_class, BaseException)):
        raise failure(TypeError, "exceptions must derive from BaseException")

    def raised(*args: Any) -> None:
        name, is_message = here().program.error_name(error.python_class), len(args) == 1 and _is_text(args[0])
        message = call(concatenated, name, ": " * is_message, args[0] if is_message else _text_in_error(args))
        if isinstance(message, str):
            require_atom(scalar(False, "bool"), message)
        else:
            apply("py.raise", message.atom)
        raise UnreachableError

    each(raised, *error.parts)
