"""Make instances of the user's classes, and look into records for the library."""

from __future__ import annotations

import dataclasses
import enum
import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any

from ....base.signatures import signature_of
from ..calls import call, outside
from ..instances import Layout, is_foreign
from ..iteration import lasting
from ..lists import stored
from ..numbers import evaluated
from ..operations import attribute, is_generated, member_of, set_attribute, type_name
from ..records import (
    Unfinished,
    all_fields,
    field_of,
    has_identity,
    identity_of,
    is_record,
    new_record,
    set_field,
    steady_fields,
)
from ..scopes import NeedsConstantError, failure, here, refusal, within
from ..table import converts, function_for
from ..values import Parts, Value, class_of, each, either, is_among, is_known, kind_of, narrowed


@converts((object, "construct"))
def construct(kind: Any, /, *args: Any, **named: Any) -> Any:
    if issubclass(kind, BaseException):
        if named:
            raise refusal("an exception can only be given arguments by position")
        return Parts(kind, stored(args))
    if issubclass(kind, enum.Enum):
        return evaluated(kind, *args) if is_known(args) else call(function_for(enum.Enum, "by_value"), kind, *args)
    if issubclass(kind, tuple) and _is_written_for(kind, "__new__", "namedtuple"):
        layout = Layout(kind, getattr(kind, "_fields", ()))
        return new_record(here().program.class_for(layout), _arguments(kind, kind.__new__, args, named))
    if kind.__new__ is not object.__new__:
        raise refusal(f"a `{kind.__name__}` cannot be made, since it has its own `__new__`", "make it a dataclass")
    if inspect.isabstract(kind):
        raise failure(TypeError, f"Can't instantiate abstract class {kind.__name__}")
    instance = Unfinished(kind)
    if (initialiser := member_of(instance, "__init__", kind)) is not NotImplemented:
        call(initialiser, *args, **named)
    elif args or named:
        raise failure(TypeError, f"{kind.__name__}() takes no arguments")
    return instance.finished()


def _is_written_for(kind: type, name: str, writer: str) -> bool:
    return (getattr(getattr(kind, name), "__module__", None) or "").startswith(writer)


def _arguments(kind: Any, function: Any, args: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
    """Of a function that was written for the class, by their names."""
    signature = signature_of(function)
    try:
        given = signature.bind(None, *args, **named).arguments
    except TypeError as error:
        raise failure(TypeError, f"{kind.__name__}(): {error}") from None

    def default(name: str) -> Any:
        if callable(factory := getattr(getattr(kind, "__dataclass_fields__", {}).get(name), "default_factory", None)):
            return call(factory)
        return outside((kind, name, function), name, lambda: signature.parameters[name].default)

    values = {}
    for name in list(signature.parameters)[1:]:
        with within((kind, name)):
            values[name] = stored(given[name] if name in given else default(name))
    return values


@converts((dataclasses.dataclass, "__init__"), takes_unions=True)
def _initialise(kind: Any, instance: Any, /, *args: Any, **named: Any) -> None:
    values = _arguments(kind, kind.__init__, args, named)
    for field in dataclasses.fields(kind):
        with within((kind, name := field.name)):
            if field.init:
                _assign_plainly(instance, name, values.pop(name))
            elif field.default_factory is not dataclasses.MISSING:
                _assign_plainly(instance, name, call(field.default_factory))
            elif field.default is not dataclasses.MISSING:
                _assign_plainly(instance, name, outside((kind, name), name, partial(getattr, field, "default")))
    if hasattr(kind, "__post_init__"):
        call(attribute(instance, "__post_init__"), *values.values())


@converts(setattr, takes_unions=True)
def _assign(instance: Any, name: Any, value: Any) -> None:
    if not isinstance(name, str):
        raise NeedsConstantError("the name of an attribute")
    each(lambda one: set_attribute(one, name, value), instance)


@converts(object.__setattr__, takes_unions=True)
def _assign_plainly(instance: Any, name: Any, value: Any) -> None:
    """It passes over the guard of a frozen dataclass."""
    if not isinstance(name, str):
        raise NeedsConstantError("the name of an attribute")
    value = lasting(value)
    if isinstance(instance, Unfinished):
        return instance.assign(name, value)
    if is_record(instance) and name in instance.kind.of.fields and not is_foreign(class_of(instance)):
        return set_field(instance, name, stored(value))
    _assign(instance, name, value)


@converts(dataclasses.replace, (dataclasses.dataclass, "_replace"), takes_unions=True)
def _replace(instance: Any, /, **changes: Any) -> Any:
    def replaced(one: Any) -> Any:
        if not is_record(one, tuple) and not dataclasses.is_dataclass(class_of(one)):
            raise failure(TypeError, "replace() should be called on dataclass instances")
        kept = {name: field_of(one, name) for name in field_names(one, "init") if name not in changes}
        return call(class_of(one), **kept, **changes)

    return each(replaced, instance)


@converts()
def field_names(record: Value, flag: str = "") -> tuple[str, ...]:
    """Of a dataclass, only those whose `field` has this flag."""
    if not flag or not dataclasses.is_dataclass(kind := class_of(record)):
        return tuple(record.kind.of.fields)
    return tuple([field.name for field in dataclasses.fields(kind) if getattr(field, flag)])


@converts()
def fields_with(record: Value, flag: str = "") -> tuple[Any, ...]:
    return tuple([field_of(record, name) for name in field_names(record, flag)])


holds_fields = converts()(lambda value: is_record(value))


@converts()
def with_fields(record: Value, change: Any) -> Value:
    """A new record, with `change` applied to each field."""
    fields = {}
    for name, value in zip(record.kind.of.fields, all_fields(record), strict=True):
        with within(name):
            fields[name] = stored(call(change, value))
    return new_record(record.kind.of, fields)


@converts(takes_unions=True)
def are_alike(a: Any, b: Any, test: Any) -> Any:
    """Whether they are of one class and `test(a, b)`. This takes fewer branches than one for each pair of classes."""

    def given(one: Any) -> Any:
        def is_alike(kind: Any) -> bool:
            return kind.python_class is class_of(one)

        return either(is_among(b, is_alike), lambda: each(partial(call, test, one), narrowed(b, is_alike)), bool)

    return each(given, a)


@converts()
def hashed_fields(record: Any) -> tuple[Any, ...]:
    kind = class_of(record)
    if kind.__hash__ is None:
        raise failure(TypeError, f"unhashable type: '{type_name(record)}'")
    if kind.__hash__ is object.__hash__ and has_identity(kind_of(record)):
        identity_of(record)
        return tuple([field_of(record, name) for name in steady_fields(record.kind.of)])
    if not (is_record(record) and is_generated(kind.__hash__)):
        raise refusal(
            f"a `{type_name(record)}` cannot be a key", "use a number, a string, a tuple or a frozen dataclass"
        )
    return fields_with(record, "compare")


@converts()
def members_by_name(kind: Any) -> tuple[Any, ...]:
    """Of an enum."""
    return tuple(kind.__members__.items())
