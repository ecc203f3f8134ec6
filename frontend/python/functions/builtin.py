"""The built-in functions that only look at their arguments, or wrap them."""

from __future__ import annotations

import ast
import operator
import typing
from functools import partial
from typing import Any

import numpy as np

from .. import numbers
from ..calls import call
from ..expressions import is_instance
from ..iteration import Counting, Stepping, iterable, known_items
from ..kinds import UNBOUND, Array, general
from ..lists import stored
from ..numbers import as_index, equal, is_number, negation, plus, require, times
from ..operations import attribute, get_item, length_of, special, type_name, unary
from ..scopes import NeedsConstantError, UnreachableError, failure, refusal
from ..table import converts, function_for, public_class
from ..values import Display, Parts, Value, atoms_of, class_of, each, is_among, is_known, kind_of, value_in


@converts(isinstance, takes_unions=True)
def _is_instance(value: Any, classes: Any) -> Any:
    if not is_known(classes):
        raise NeedsConstantError("the classes in `isinstance`", "name them in the call")
    if isinstance(value, Display):
        return issubclass(list, classes)
    return is_among(value, lambda kind: is_instance(kind, classes))


@converts(type, (object, "__class__"), is_attribute=True)
def _type(value: Any) -> type:
    return public_class(class_of(value))


@converts(hasattr)
def _has_attribute(value: Any, name: Any) -> bool:
    return attribute(value, name, UNBOUND) is not UNBOUND


@converts(callable)
def _is_callable(value: Any) -> bool:
    return "__call__" in dir(class_of(value))


@converts(typing.cast, takes_unions=True)
def _cast(typ: Any, val: Any) -> Any:
    return val


@converts(partial, takes_unions=True)
def _partial(function: Any, /, *args: Any, **named: Any) -> Parts:
    return Parts(partial, stored((function, args, tuple(named), tuple(named.values()))))


@converts(operator.itemgetter)
def _item_getter(*keys: Any) -> Parts:
    return _partial(_picked, get_item, keys)


@converts(operator.attrgetter)
def _attribute_getter(*names: Any) -> Parts:
    return _partial(_picked, attribute, names)


@converts()
def _picked(pick: Any, keys: tuple[Any, ...], value: Any) -> Any:
    found = tuple([call(pick, value, key) for key in keys])
    return next(iter(found)) if len(found) == 1 else found


for _function, _node in ((operator.neg, ast.USub), (operator.not_, ast.Not), (operator.invert, ast.Invert)):
    converts(_function)(partial(unary, _node))


# For the library


@converts()
def refuse(message: str, help: str | None = None) -> Any:
    raise refusal(message, help)


@converts()
def unreachable() -> Any:
    raise UnreachableError


@converts(takes_unions=True)
def made_of(python_class: type, *parts: Any) -> Any:
    """An instance of a class of the library."""
    return Parts(python_class, stored(parts))


@converts()
def parts_of(instance: Any) -> Any:
    return instance.parts


@converts(takes_unions=True)
def at_run_time(value: Any) -> Any:
    """Without its constants, for each of which an outlined function would be compiled anew."""
    kind = general(kind_of(value := stored(value)))
    return value if kind == kind_of(value) else value_in(kind, iter(atoms_of(value, kind)))


@converts()
def is_constant(value: Any) -> bool:
    return is_known(value)


# Numbers


def _only_number(value: Any, name: str) -> Any:
    if isinstance(kind := kind_of(value), Array) and kind.rank:
        raise refusal(f"`{name}` of an array needs one with no axes", "take the element, or call `.item()`")
    return get_item(value, ()) if isinstance(kind, Array) else value


@converts(int)
def _int(value: Any = 0, /) -> Any:
    value, lack = _only_number(value, "int"), "int() argument must be a string or a real number, not '{}'"
    return numbers.as_int(value) if is_number(value) else special("__int__", value, lack=lack)


@converts(float)
def _float(value: Any = 0.0, /) -> Any:
    value, lack = _only_number(value, "float"), "float() argument must be a string or a real number, not '{}'"
    return numbers.as_float(value) if is_number(value) else special("__float__", value, lack=lack)


@converts(operator.index)
def index(value: Any) -> Any:
    return as_index(value)


@converts(abs, operator.abs)
def _abs(value: Any, /) -> Any:
    if issubclass(class_of(value), np.ndarray | np.generic):
        return call(np.absolute, value)
    return special("__abs__", value, lack="bad operand type for abs(): '{}'")


# Iterables


@converts(range)
def _range(*bounds: Any) -> Parts:
    if not 0 < len(bounds) <= 3:
        raise failure(TypeError, f"range expected 1 to 3 arguments, got {len(bounds)}")
    start, stop, step = map(as_index, (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3])
    require(negation(equal(step, 0)), ValueError, "range() arg 3 must not be zero")
    return Parts(range, (start, stop, step))


@converts(slice, takes_unions=True)
def _slice(first: Any, *others: Any) -> Parts:
    return Parts(slice, (first, *others, None)[:3] if others else (None, first, None))


for _at, _name in enumerate(("start", "stop", "step")):
    converts((range, _name), (slice, _name), is_attribute=True)(lambda whole, at=_at: whole.parts[at])


@converts((range, "__len__"))
def _length_of_range(whole: Parts) -> Any:
    return numbers.length_between(*whole.parts)


@converts((range, "__getitem__"))
def _item_of_range(whole: Parts, key: Any) -> Any:
    (start, _, step), length = whole.parts, _length_of_range(whole)

    def at(position: Any) -> Any:
        return plus(start, times(position, step))

    def sliced(*bounds: Any) -> Parts:
        first, count, stride = numbers.stretch_of(Parts(slice, bounds), length)
        return Parts(range, (at(first), at(plus(first, times(count, stride))), times(step, stride)))

    if class_of(key) is slice:
        return each(sliced, *key.parts)
    return at(numbers.position_in(as_index(key), length, "range object index out of range"))


@converts(zip, takes_unions=True)
def _zip(*iterables: Any, strict: Any = False) -> Any:
    if isinstance(strict, Value):
        raise NeedsConstantError("`strict`", "write True or False")
    if any(isinstance(each, Parts) and each.python_class is ast.Starred for each in iterables):
        if len(iterables) > 1:
            raise refusal(
                "`zip` cannot take other arguments beside a `*` of unknown length", "put them all in one list"
            )
        return call(function_for(zip, "columns"), next(iter(iterables)).parts[0])
    return Parts(Stepping if strict else zip, tuple(map(_lasting, iterables)))


def _lasting(items: Any) -> Any:
    """A list that was written out stays a tuple of its items, since nothing can change it."""
    return stored(tuple(items) if isinstance(items := iterable(items), tuple) else items)


@converts(enumerate, takes_unions=True)
def _enumerate(iterable: Any, start: Any = 0) -> Parts:
    return Parts(enumerate, (_lasting(iterable), each(as_index, start)))


@converts(reversed)
def _reversed(sequence: Any, /) -> Parts:
    if hasattr(public_class(class_of(sequence)), "__next__"):
        raise failure(TypeError, f"'{type_name(sequence)}' object is not reversible")
    items = _lasting(sequence)
    is_range = isinstance(items, Parts) and items.python_class is Counting
    if isinstance(items, Parts) and not is_range:
        items = _lasting(known if (known := known_items(items)) is not None else call(list, items))
    return Parts(reversed, (items, items.parts[-1] if is_range else length_of(items)))


@converts(map, takes_unions=True)
def _map(function: Any, first: Any, /, *others: Any) -> Parts:
    return Parts(map, (function, *map(_lasting, (first, *others))))


@converts((next, "default"), takes_unions=True)
def _default(*given: Any) -> Any:
    return given[0] if given else call(function_for(BaseException, "raise"), StopIteration)


converts((next, "nothing"))(lambda: UNBOUND)


@converts((object, "unbound"))
def _call_unbound(owner: type, name: str, value: Any, /, *args: Any, **named: Any) -> Any:
    if not issubclass(public_class(class_of(value)), owner):
        raise failure(TypeError, f"descriptor '{name}' doesn't apply to a '{type_name(value)}' object")
    if public_class(class_of(value)) is not owner:
        raise refusal(f"`{owner.__name__}.{name}` cannot be given a `{type_name(value)}`", "call its own method")
    return call(attribute(value, name), *args, **named)
