"""Python's operators, attributes and special methods, on values of any kind."""

from __future__ import annotations

import ast
import dataclasses
import enum
import operator
from collections.abc import Callable
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from . import numbers
from .calls import call, lifted, name_of, outside, plain
from .instances import is_executable, is_foreign, is_generator
from .kinds import BOOL, NONE, Array, Kind, Static, members_of
from .lists import stored
from .numbers import COMPARISONS, evaluated, is_number, is_python_number, negation
from .records import Unfinished, are_one, as_made, as_tuple, field_of, has_identity, identity_of, is_record, set_field
from .scopes import NeedsConstantError, failure, here, refusal
from .table import converts, entries, function_for, is_library, public_class
from .values import Parts, Value, class_of, each, is_among, is_known, kind_of

_OUTSIDE = "write it with simpler operations, or do it outside the compiled function"
_MAX_KNOWN_BITS = 4096  # of a power that is worked out while the program is read
_MAX_KNOWN_REPEATS = 16
_BY_METHOD = (np.power, np.left_shift, np.right_shift, np.matmul)


class Operation(NamedTuple):
    symbol: str
    name: str  # in `operator`, and of its special method
    ufunc: np.ufunc
    mirror: str = ""  # the special method of the other operand

    @property
    def reflected(self) -> str:
        return self.mirror or f"r{self.name}"


OPERATIONS: dict[type[ast.AST], Operation] = {
    ast.Add: Operation("+", "add", np.add),
    ast.Sub: Operation("-", "sub", np.subtract),
    ast.Mult: Operation("*", "mul", np.multiply),
    ast.Div: Operation("/", "truediv", np.true_divide),
    ast.FloorDiv: Operation("//", "floordiv", np.floor_divide),
    ast.Mod: Operation("%", "mod", np.remainder),
    ast.Pow: Operation("**", "pow", np.power),
    ast.MatMult: Operation("@", "matmul", np.matmul),
    ast.LShift: Operation("<<", "lshift", np.left_shift),
    ast.RShift: Operation(">>", "rshift", np.right_shift),
    ast.BitAnd: Operation("&", "and", np.bitwise_and),
    ast.BitOr: Operation("|", "or", np.bitwise_or),
    ast.BitXor: Operation("^", "xor", np.bitwise_xor),
    ast.Lt: Operation("<", "lt", np.less, "gt"),
    ast.LtE: Operation("<=", "le", np.less_equal, "ge"),
    ast.Gt: Operation(">", "gt", np.greater, "lt"),
    ast.GtE: Operation(">=", "ge", np.greater_equal, "le"),
    ast.Eq: Operation("==", "eq", np.equal, "eq"),
    ast.NotEq: Operation("!=", "ne", np.not_equal, "ne"),
}
_UNARY = {ast.USub: ("neg", np.negative), ast.UAdd: ("pos", np.positive), ast.Invert: ("invert", np.invert)}


def is_array(value: Any) -> bool:
    return isinstance(kind_of(value), Array)


def type_name(value: Any) -> str:
    return public_class(class_of(value)).__name__


# Attributes


def member_of(value: Any, name: str, kind: type | None = None, after: type | None = None) -> Any:
    """What the class of a value gives for an attribute, or NotImplemented. `after` is as for `super`."""
    kind = kind or class_of(value)
    bases = kind.__mro__[kind.__mro__.index(after) + 1 :] if after else kind.__mro__
    for base in bases:
        if entry := entries().get((base, name)):
            subject = as_tuple(value) if base is tuple else value
            return call(entry.function, subject) if entry.is_attribute else Parts(MethodType, (entry.function, subject))
        if name in vars(base):
            return _bound(value, kind, base, name)
    return NotImplemented


def _bound(value: Any, kind: type, base: type, name: str) -> Any:
    member = vars(base)[name]
    if entry := _generated(name, member):
        return Parts(partial, (entry.function, (base, value) if name == "__init__" else (value,), (), ()))
    if base is object or member is None:
        return NotImplemented
    if base is str and not isinstance(value, Value):
        return Parts(MethodType, (member, value))
    if is_foreign(base) and not is_library(base):
        raise refusal(f"`{name_of(base)}.{name}` is not supported in compiled code", _OUTSIDE)
    get = partial(vars(base).get, name)
    if isinstance(member, staticmethod | classmethod | property | FunctionType) and not is_library(base):
        outside((base, name), name, lambda: _function_in(get()))
    if isinstance(member, property):
        return call(member.fget, value)
    if isinstance(member, staticmethod):
        return member.__func__
    if isinstance(member, classmethod | FunctionType) or hasattr(type(member), "compiled_callee"):
        return Parts(MethodType, (_function_in(member), kind if isinstance(member, classmethod) else value))
    if hasattr(member, "__get__"):
        raise refusal(
            f"`{base.__name__}.{name}` is a {type(member).__name__}, which is not supported",
            "use a plain method or property",
        )
    return outside((base, name), name, get)


def _function_in(member: Any) -> Any:
    return getattr(member, "__func__", None) or getattr(member, "fget", member)


def _generated(name: str, member: Any) -> Any:
    """The entry for a method that `dataclass` or `namedtuple` wrote."""
    return entries().get((dataclasses.dataclass, name)) if is_generated(member) else None


def is_generated(method: Any) -> bool:
    code = getattr(getattr(method, "__wrapped__", method), "__code__", None)
    return code is not None and code.co_qualname.startswith(("__create_fn__", "namedtuple"))


def method_of(value: Any, name: str) -> Any:
    """A special method, or None."""
    return None if (found := member_of(value, name)) is NotImplemented else found


@converts(getattr)
def attribute(value: Any, name: str, *default: Any) -> Any:
    if isinstance(name, Value):
        raise NeedsConstantError("the name of an attribute")
    value = as_made(value)
    if is_record(value) and class_of(value) not in (dict, FunctionType) and name in value.kind.of.fields:
        return field_of(value, name)
    if isinstance(value, Unfinished):
        found = value.read(name) if name in value.fields else member_of(value, name, value.python_class)
    elif isinstance(value, Parts) and value.python_class is super:
        found = member_of(value.parts[1], name, _real_class(value.parts[1]), after=value.parts[0])
    elif (isinstance(value, Value | Parts | tuple | str) and not hasattr(value, "_value_")) or _is_plain_number(value):
        found = member_of(value, name, _method_class(value))
    else:
        found = _attribute_of_known(value, name)
    if found is NotImplemented and not default:
        for missing in {name, "__getattr__"}.intersection(dir(public_class(class_of(value)))):
            raise refusal(f"`{type_name(value)}.{missing}` is not supported in compiled code", _OUTSIDE)
        raise failure(AttributeError, f"'{type_name(value)}' object has no attribute '{name}'")
    return default[0] if found is NotImplemented else found


def _is_plain_number(value: Any) -> bool:
    return not isinstance(value, Value) and is_number(value)


def _real_class(value: Any) -> type:
    return value.python_class if isinstance(value, Unfinished) else class_of(value)


def _method_class(value: Any) -> type:
    """NumPy's scalars have the methods of its arrays."""
    if is_generator(class_of(value)):
        return function_for(object, "generator")
    return np.ndarray if issubclass(class_of(value), np.generic) else class_of(value)


def _attribute_of_known(value: Any, name: str) -> Any:
    if not hasattr(value, name):
        return NotImplemented
    is_fixed = is_library(value) or is_foreign(value if isinstance(value, type) else type(value))
    if isinstance(value, ModuleType):
        is_fixed = is_foreign(type("", (), {"__module__": value.__name__}))
    if isinstance(value, np.ufunc) and (entry := entries().get((np.ufunc, name))):
        return Parts(MethodType, (entry.function, value))
    if is_fixed and not isinstance(value, FunctionType):
        return lifted(getattr(value, name))
    return outside((Static(value), name), name, partial(getattr, value, name, None))


def is_frozen(kind: type) -> bool:
    return issubclass(kind, tuple) or getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)


def set_attribute(value: Any, name: str, new: Any) -> None:
    kind = _real_class(value)
    if not (is_record(value) or isinstance(value, Unfinished)) or is_foreign(kind):
        raise refusal(
            f"an attribute of a `{kind.__name__}` cannot be assigned in compiled code", "return the new value"
        )
    if is_frozen(kind):
        error = AttributeError if issubclass(kind, tuple) else dataclasses.FrozenInstanceError
        raise failure(error, f"cannot assign to field '{name}'")
    if kind.__setattr__ is not object.__setattr__:
        raise refusal(f"`{kind.__name__}.__setattr__` is not supported", "use a property")
    if isinstance(member := getattr(kind, name, None), property):
        if member.fset is None:
            raise failure(AttributeError, f"property '{name}' of '{kind.__name__}' object has no setter")
        return call(member.fset, value, new)
    if isinstance(value, Unfinished):
        return value.assign(name, new)
    if name not in value.kind.of.fields:
        raise refusal(f"`{name}` is no field of this `{kind.__name__}`", "assign it in `__init__` too")
    set_field(value, name, new)


def special(name: str, value: Any, *args: Any, lack: str) -> Any:
    """Call a special method. `lack` words the TypeError of a value that has none."""

    def applied(one: Any) -> Any:
        if (method := method_of(one, name)) is None:
            raise failure(TypeError, lack.format(type_name(one)))
        return call(method, *args)

    return each(applied, value)


@converts((object, "call"), takes_unions=True)
def call_instance_of_class(value: Any, /, *args: Any, **named: Any) -> Any:
    if not (is_record(value) or is_library(class_of(value))) or (method := method_of(value, "__call__")) is None:
        raise failure(TypeError, f"'{type_name(value)}' object is not callable")
    return call(method, *args, **named)


@converts(len)
def length_of(value: Any) -> Any:
    return special("__len__", value, lack="object of type '{}' has no len()")


@converts(operator.getitem, takes_unions=True)
def get_item(value: Any, key: Any) -> Any:
    if isinstance(value, enum.EnumType) and not is_known(key):
        return call(function_for(enum.Enum, "by_name"), value, key)
    is_at_hand = isinstance(value, str | tuple) and is_known((value, key)) and not isinstance(key, tuple)
    if is_at_hand or isinstance(value, type):
        return lifted(evaluated(operator.getitem, plain(value), key))
    if is_executable(value) and isinstance(key, str):
        return here().program.once((value, key), partial(evaluated, operator.getitem, value, key))
    return special("__getitem__", value, key, lack="'{}' object is not subscriptable")


def set_item(value: Any, key: Any, new: Any) -> None:
    special("__setitem__", value, key, new, lack="'{}' object does not support item assignment")


# Truth and identity


@converts(bool, operator.truth, takes_unions=True)
def truth(value: Any = False) -> Any:
    return each(_truth, value)


def _truth(value: Any) -> Any:
    if not isinstance(value, Value | Parts):
        return bool(value)
    if is_number(value):
        return Value(BOOL, (numbers.atom_of(value, "bool"),))
    if class_of(value) is range:
        return truth(length_of(value))
    if method := _optional(value, "__bool__") or _optional(value, "__len__"):
        return truth(call(*method))
    return True


def _optional(value: Any, name: str) -> list[Any]:
    return [] if (method := method_of(value, name)) is None else [method]


def may_be_true(kind: Kind) -> bool:
    return not isinstance(kind, Static) or bool(kind.value)


def may_be_false(kind: Kind) -> bool:
    if isinstance(kind, Static):
        return not kind.value
    return any(hasattr(kind.python_class, name) for name in ("__bool__", "__len__"))


def is_identical(a: Any, b: Any) -> Any:
    if isinstance(b, Value | Parts | tuple) or a is None:
        a, b = b, a
    if isinstance(b, bool):
        return each(lambda one: class_of(one) is bool and binary(OPERATIONS[ast.Eq], one, b), a)
    if isinstance(b, enum.Enum) or not (isinstance(b, Value | Parts | tuple | str) or is_number(b)):
        return is_among(a, lambda kind: kind == Static(b))
    if all(isinstance(kind, Static) and kind.sort is kind for kind in members_of(kind_of(b))):
        return each(lambda one: is_identical(a, one), b)
    return each(_are_one_object, stored(a), stored(b))


def _are_one_object(a: Any, b: Any) -> Any:
    if public_class(class_of(a)) is not public_class(class_of(b)):
        return False
    if all(isinstance(kind.sort, Static) for kind in map(kind_of, (a, b))):
        return a is b
    if class_of(a) is bool:
        return binary(OPERATIONS[ast.Eq], a, b)
    ours, theirs = [one.parts[0] if is_library(class_of(one)) else one for one in (a, b)]  # a table is its first list
    if not all(has_identity(kind_of(one)) for one in (ours, theirs)):
        raise refusal(f"`is` cannot tell whether two `{type_name(a)}`s are one", "compare with `==`")
    return ours.kind.sort == theirs.kind.sort and are_one(identity_of(ours), identity_of(theirs))


# Operators


def unary(node: type[ast.AST], value: Any) -> Any:
    if node is ast.Not:
        return negation(truth(value))
    name, ufunc = _UNARY[node]

    def applied(one: Any) -> Any:
        if is_known(one):
            return evaluated(getattr(operator, name), plain(one))
        if is_array(one) or (is_number(one) and not is_python_number(one)):
            return call(ufunc, one)
        return special(f"__{name}__", one, lack=f"bad operand type for {name}: '{{}}'")

    return each(applied, value)


def binary(operation: Operation, a: Any, b: Any) -> Any:
    if operation.ufunc not in (np.equal, np.not_equal):
        return each(partial(_binary, operation), a, b)
    if (a is None or b is None) and _compares_plainly(a if b is None else b):
        same = is_identical(a, b)
    elif _compare_by_fields(a) and _compare_by_fields(b):
        same = call(function_for(dataclasses.dataclass, "__eq__"), a, b)
    else:
        return each(partial(_binary, operation), a, b)
    return same if operation.ufunc is np.equal else negation(same)


def _compare_by_fields(value: Any) -> bool:
    """Then one function serves all their classes."""
    classes = [kind.python_class for kind in members_of(kind_of(value)) if kind != NONE]
    return isinstance(value, Value) and all(
        _generated("__eq__", kind.__eq__) and kind.__ne__ is object.__ne__ for kind in classes
    )


def _compares_plainly(value: Any) -> bool:
    classes = [kind.python_class for kind in members_of(kind_of(value))]
    return all(kind is not np.ndarray and (is_foreign(kind) or is_generated(kind.__eq__)) for kind in classes)


def _binary(operation: Operation, a: Any, b: Any) -> Any:
    if is_known(a) and is_known(b) and _can_be_worked_out(operation, a, b):
        return lifted(evaluated(getattr(operator, f"__{operation.name}__"), plain(a), plain(b)))
    a, b = _plain_member(a), _plain_member(b)
    if is_python_number(a) and is_python_number(b) and operation.ufunc not in _BY_METHOD:
        result = numbers.arithmetic(operation.ufunc, a, b)
    elif _goes_to_numpy(operation, a, b):
        result = call(operation.ufunc, a, b)
    elif (result := _by_method(a, operation.name, b)) is NotImplemented:
        result = _by_method(b, operation.reflected, a)
    return _without_method(operation, a, b) if result is NotImplemented else result


def _plain_member(value: Any) -> Any:
    """A member of an enum of ints or strings works as its value."""
    return value.value if isinstance(value, enum.Enum) and isinstance(value, int | str) else value


def _can_be_worked_out(operation: Operation, a: Any, b: Any) -> bool:
    """Not if it is huge, nor if it repeats a list, which must stay one list."""
    if operation.ufunc is np.multiply and (isinstance(a, tuple) or isinstance(b, tuple)):
        items, count = (a, b) if isinstance(a, tuple) else (b, a)
        return not any(isinstance(item, tuple) for item in items) and not _is_beyond(count, _MAX_KNOWN_REPEATS)
    return operation.ufunc not in (np.power, np.left_shift) or not _is_beyond(b, _MAX_KNOWN_BITS)


def _is_beyond(count: Any, limit: int) -> bool:
    return isinstance(count, int | np.integer) and abs(int(count)) > limit


def _goes_to_numpy(operation: Operation, a: Any, b: Any) -> bool:
    def is_numeric(value: Any) -> bool:
        return is_array(value) or is_number(value)

    def is_sequence(value: Any) -> bool:
        return issubclass(class_of(value), list | tuple | range)

    if is_python_number(a) or is_python_number(b):
        return is_numeric(a) and is_numeric(b) and not (is_python_number(a) and is_python_number(b))
    repeats = operation.ufunc is np.multiply and not (is_array(a) or is_array(b))
    return (is_numeric(a) and is_numeric(b)) or (
        not repeats and ((is_numeric(a) and is_sequence(b)) or (is_sequence(a) and is_numeric(b)))
    )


def _by_method(value: Any, name: str, other: Any) -> Any:
    if name == "ne" and class_of(value).__ne__ in (object.__ne__, *[each.__ne__ for each in (list, tuple, dict, set)]):
        same = _by_method(value, "eq", other)
        return same if same is NotImplemented else negation(truth(same))
    method = f"__{name}__"
    if is_number(value) or is_array(value):  # which have only the methods that the library gives them
        is_ours = (int if class_of(value) is bool else class_of(value), method) in entries()
    else:
        is_ours = isinstance(value, Value | Parts | tuple | str | enum.Enum)
    found = method_of(value, method) if is_ours else None
    return NotImplemented if found is None else call(found, other)


def _without_method(operation: Operation, a: Any, b: Any) -> Any:
    if operation.ufunc not in (np.equal, np.not_equal):
        form = (
            "'{0}' not supported between instances of '{1}' and '{2}'"
            if operation.ufunc in COMPARISONS
            else "unsupported operand type(s) for {0}: '{1}' and '{2}'"
        )
        raise failure(TypeError, form.format(operation.symbol, type_name(a), type_name(b)))
    if has_identity(kind_of(a)) and class_of(a) is class_of(b):
        same = is_identical(a, b)
        return same if operation.ufunc is np.equal else negation(same)
    if class_of(a) is class_of(b) or is_array(a) or is_array(b):
        raise refusal(f"`{operation.symbol}` would compare these `{type_name(a)}`s by identity", "compare their fields")
    return operation.ufunc is np.not_equal


def in_place(operation: Operation, a: Any, b: Any) -> Any:
    """The value after `a += b`, which is `a` itself if that has changed."""

    def applied(one: Any) -> Any:
        if is_array(one):
            return call(operation.ufunc, one, b, out=one)
        has_method = (
            isinstance(one, Value | Parts) and not is_number(one) and hasattr(class_of(one), f"__i{operation.name}__")
        )
        return call(method_of(one, f"__i{operation.name}__"), b) if has_method else binary(operation, one, b)

    return each(applied, a)


def contains(container: Any, item: Any) -> Any:
    if is_known(container) and is_known(item):
        return evaluated(operator.contains, plain(container), plain(item))

    def applied(one: Any) -> Any:
        method = None if isinstance(one, enum.EnumType) else method_of(one, "__contains__")
        return call(function_for(list, "__contains__"), one, item) if method is None else call(method, item)

    return truth(each(applied, container))


def _operator_function(operation: Operation) -> Callable[[Any, Any], Any]:
    return lambda a, b: binary(operation, a, b)


for _operation in OPERATIONS.values():
    converts(getattr(operator, f"__{_operation.name}__"))(_operator_function(_operation))
