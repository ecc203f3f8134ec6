"""Call whatever is callable. A function of the user's is compiled once for each way in which it is called."""

from __future__ import annotations

import builtins
import enum
import inspect
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import field
from functools import cache, partial
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np
from pyrsistent import pvector

from ...base.classes import dataclass
from ...base.errors import CompileError
from ...ir import expr
from ...ir.expr import Function, Global
from .instances import Layout, defaults_of, is_constant, is_foreign
from .kinds import NONE, Array, Items, Kind, List, Number, Record, Slot, Static, Union, general, is_number_class
from .lists import stored
from .numbers import evaluated
from .program import Outside
from .records import Unfinished, all_fields, is_record, new_dict, opened
from .scopes import FinalError, Scope, UnreachableError, bundled_type, emit, failure, here, refusal, unbundled, within
from .sources import Definition, definition_of, library_definition
from .table import Entry, entries, function_for, is_library
from .values import Display, Meeting, Parts, Value, atoms_of, each, is_known, kind_of, value_in, variables

_MAX_ACTIVE = 12  # instances of one function that call each other
_MAX_INLINED = 24  # calls of one function that are read within each other
_MAX_WITH_CONSTANTS = 4  # instances of one function for different numbers
_PURE_BUILTINS = ("abs", "bool", "chr", "divmod", "float", "format", "int", "len", "max", "min", "ord", "pow", "round")
_PURE = {
    *[getattr(builtins, name) for name in (*_PURE_BUILTINS, "repr", "str", "ascii", "callable", "issubclass")],
    np.dtype,
    np.finfo,
    np.iinfo,
    np.issubdtype,
    np.result_type,
}


class Closure(NamedTuple):
    """What the records of a local function have in common. `function` has its globals."""

    definition: Definition
    function: Any
    own_name: str = ""  # by which it calls itself


@dataclass(eq=False)
class Instance:
    """A function for some kinds of argument. A closure is its own first argument."""

    closure: Closure
    name: str
    params: dict[str, Slot]
    result: Slot
    outline: Hashable
    needs: dict[Hashable, Outside] = field(default_factory=dict)
    outsides: dict[Hashable, Any] = field(default_factory=dict)  # their values, within its body


def call(callee: Any, /, *args: Any, **named: Any) -> Any:
    return each(lambda one: _call(one, args, named), callee)


def _call(callee: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    wrapper = _wrapper_class(callee)
    if wrapper is MethodType:
        return call(callee.parts[0], callee.parts[1], *args, **named)
    if wrapper is partial:
        function, given, names, values = callee.parts
        return call(function, *given, *args, **dict(zip(names, values, strict=True)) | named)
    if is_record(callee, MethodType):
        return call(*all_fields(callee), *args, **named)
    if is_record(callee, FunctionType):
        return _call_closure(callee, args, named)
    if isinstance(callee, Value | Parts | tuple) or not callable(callee):
        return call(function_for(object, "call"), callee, *args, **named)
    if _is_pure(callee) and all(map(_is_plain_data, (*args, *named.values()))):
        return lifted(evaluated(callee, *map(plain, args), **{name: plain(each) for name, each in named.items()}))
    if _is_pure(callee) and any(map(_is_one_of_several_members, args)):
        return each(lambda *members: _call(callee, members, named), *args)
    if entry := entries().get(callee):
        return _call_entry(entry, callee, args, named)
    if isinstance(callee, np.ufunc) or (isinstance(callee, type) and issubclass(callee, np.generic)):
        return _call_entry(
            entries()[np.generic if isinstance(callee, type) else np.ufunc], callee, (callee, *args), named
        )
    return _call_unlisted(callee, args, named)


def _wrapper_class(callee: Any) -> type | None:
    return callee.python_class if isinstance(callee, Parts) else None


def _call_unlisted(callee: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    if isinstance(callee, FunctionType) and (is_library(callee) or not is_foreign(callee) or _is_ordering(callee)):
        return _call_function(callee, args, named)
    if args and isinstance(owner := getattr(callee, "__objclass__", None), type):  # such as `str.lower`
        return call(function_for(object, "unbound"), owner, callee.__name__, *args, **named)
    if hasattr(callee, "cache_info"):
        advice = "define it within the compiled function, or keep its results in a dict"
        raise refusal(f"the cache of `{callee.__name__}` is Python's, which compiled code cannot use", advice)
    if stand_in := getattr(type(callee), "compiled_callee", None):
        return call(*stand_in(callee), *args, **named)
    if isinstance(callee, type) and (issubclass(callee, BaseException) or not is_foreign(callee)):
        return function_for(object, "construct")(callee, *args, **named)
    raise refusal(f"`{name_of(callee)}` is not supported in compiled code", "call it outside, and pass in its result")


def _is_ordering(function: FunctionType) -> bool:
    """Those that `total_ordering` adds are plain Python."""
    return function.__module__ == "functools" and "_from_" in function.__code__.co_name


def name_of(callee: Any) -> str:
    module, name = (
        getattr(callee, "__module__", None),
        getattr(callee, "__qualname__", None) or getattr(callee, "__name__", None),
    )
    return f"{module}.{name}" if name and module not in (None, "builtins") else name or repr(callee)


def _is_pure(callee: Any) -> bool:
    is_of_math = getattr(callee, "__self__", None) is math or getattr(callee, "__objclass__", None) is str
    return (
        is_of_math
        or callee in _PURE
        or isinstance(callee, np.ufunc)
        or (isinstance(callee, type) and is_number_class(callee))
    )


def _is_one_of_several_members(value: Any) -> bool:
    kind = value.kind if isinstance(value, Value) else None
    return isinstance(kind, Union) and any(issubclass(each.python_class, enum.Enum) for each in kind.members)


def _is_plain_data(value: Any) -> bool:
    """A function of the user's may have effects."""
    if isinstance(value, tuple):
        return all(map(_is_plain_data, value))
    return (
        is_known(value)
        and not isinstance(value, FunctionType | Unfinished)
        and not hasattr(type(value), "compiled_callee")
    )


def plain(known: Any) -> Any:
    return (list if isinstance(known, Display) else tuple)(map(plain, known)) if isinstance(known, tuple) else known


def lifted(value: Any) -> Any:
    """A Python object that nothing else holds, or that cannot change, as a value."""
    if isinstance(value, np.ndarray):
        return function_for(object, "array")(value)
    if isinstance(value, range):
        return Parts(range, (value.start, value.stop, value.step))
    if isinstance(value, complex | np.complexfloating | bytes):
        advice = "use a string or a list of ints" if isinstance(value, bytes) else "keep the two parts as floats"
        raise refusal(f"{type(value).__name__} values are not supported", advice)
    if type(value) in (list, tuple):
        return (Display if isinstance(value, list) else tuple)(map(lifted, value))
    return value


def _call_entry(entry: Entry, callee: Any, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    try:
        _signature(entry.function).bind(*args, **named)
    except TypeError as error:
        supported = ", ".join(_signature(entry.function).parameters)
        name = getattr(callee, "func", callee).__name__.strip("_") if callee is entry.function else name_of(callee)
        raise refusal(
            f"this call of `{name}` is not supported: {error}", f"compiled code takes ({supported})"
        ) from None

    def applied(*values: Any) -> Any:
        positional, keywords = values[: len(args)], dict(zip(named, values[len(args) :], strict=True))
        if entry.is_converter:
            return entry.function(*positional, **keywords)
        if isinstance(entry.function, partial):
            return call(entry.function.func, *entry.function.args, *positional, **keywords)
        return _call_function(entry.function, positional, keywords)

    return applied(*args, *named.values()) if entry.takes_unions else each(applied, *args, *named.values())


_signature = cache(inspect.signature)


def _call_function(function: FunctionType, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
    if not is_library(function):
        watch((function, "__code__"), partial(getattr, function, "__code__"))
        definition = here().program.once(function.__code__, partial(definition_of, function, here().span))
        defaults = [
            outside((function, at), function.__name__, partial(_default, function, at))
            for at in range(len(definition.defaults))
        ]
        is_inlined = bool(args) and isinstance(args[0], Unfinished)
    else:
        definition, defaults = library_definition(function), lifted(tuple(defaults_of(function)))
        is_inlined = not hasattr(function, "is_outlined")
    closure, values = Closure(definition, function), bound(definition, args, named, defaults)
    return _inlined(closure, values) if is_inlined else call_instance(closure, values)


def _inlined(closure: Closure, values: dict[str, Any]) -> Any:
    reading, function = here(), closure.function
    span, running, owner = reading.span, reading.made.setdefault(Closure, []), None
    if not is_library(function):
        owner = next(iter(values.values()))
        if not isinstance(owner, Unfinished) or (function, owner) in running:
            return call_instance(closure, values)
        for name in list(values)[1:]:
            with within((function, name)):
                values[name] = stored(values[name])
    if sum(each is function for each, _ in running) >= _MAX_INLINED:
        advice = "let a plain function do the recursion"
        raise FinalError(f"`{function.__qualname__}` leads back to itself without end", span, advice)
    running.append((function, owner))
    try:
        with within((function, span, *map(_label, values.values()))):
            result, reading.span = reading.program.frame(closure, values).result(), span
            return result
    finally:
        running.pop()


def _label(value: Any) -> Hashable:
    """It is the same in every round."""
    if isinstance(value, tuple | Parts):
        return tuple(map(_label, value.parts if isinstance(value, Parts) else value))
    return Unfinished if isinstance(value, Unfinished) else _outline(kind_of(value))


def _default(function: FunctionType, position: int) -> Any:
    return defaults_of(function)[position]


def _call_closure(record: Value, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
    closure = record.kind.of.origin
    if isinstance(closure, Layout):  # an argument
        function = here().program.samples.functions[closure]
        definition = here().program.once(function.__code__, partial(definition_of, function, here().span))
        itself = [name for name in function.__code__.co_freevars if name not in closure.fields]
        closure = Closure(definition, function, *itself[:1])
    defaults = [opened(record)[f"={at}"] for at in range(len(closure.definition.defaults))]
    return call_instance(closure, {"": record, **bound(closure.definition, args, named, defaults)})


def bound(
    definition: Definition, args: Sequence[Any], named: Mapping[str, Any], defaults: Sequence[Any]
) -> dict[str, Any]:
    try:
        given = definition.signature.bind(*args, **named).arguments
    except TypeError as error:
        raise failure(TypeError, f"{definition.name}(): {error}") from None
    values: dict[str, Any] = {}
    for name, param in definition.signature.parameters.items():
        if param.kind is param.VAR_KEYWORD:
            values[name] = new_dict(given.get(name, {}))
        else:
            values[name] = (
                given[name] if name in given else () if param.kind is param.VAR_POSITIONAL else defaults[param.default]
            )
    return values


# Instances


def call_instance(closure: Closure, values: Mapping[str, Any]) -> Any:
    instance, atoms = instance_and_arguments(closure, values)
    result = instance.result.kind
    types = result.types() if result else []
    whole = emit(expr.Call, Global(instance.name), pvector(atoms), type=bundled_type(types))
    if result is None:
        raise UnreachableError
    return value_in(result, iter(unbundled(whole, len(types))))


def instance_and_arguments(closure: Closure, values: Mapping[str, Any]) -> tuple[Instance, list[expr.Expr]]:
    """The atoms are those of its parameters, in their order, and then those of the globals that it needs."""
    values = {name: stored(value) for name, value in values.items()}
    for name, value in values.items() if not is_library(closure.function) else ():
        require_lasting(value, closure.definition, name, None)
    instance, program = _instance_for(closure, {name: kind_of(value) for name, value in values.items()}), here().program
    for name, value in values.items():
        instance.params[name].widen(kind_of(value))
    if (Function, instance.name) not in here().made:
        _read(instance)
    atoms = [atom for name, value in values.items() for atom in atoms_of(value, instance.params[name].kind)]
    here().made[instance] = True  # so a further need makes this round stale
    for need in list(instance.needs.values()):
        atoms += atoms_of(_hidden(need), program.slot(need.key).kind)
    return instance, atoms


def require_lasting(value: Any, definition: Definition, name: str, assignment: Any) -> None:
    """An iterator is used up by a loop, which its parts do not show."""
    is_iterator = isinstance(value, Parts) and hasattr(value.python_class, "__next__")
    if is_iterator and not definition.names.is_read_once(name, assignment):
        what = value.python_class.__name__
        raise refusal(f"`{name}` is a `{what}`, which may be used only once", f"write `list({what}(...))`")


def active() -> list[Instance]:
    """Those that are being read, innermost last."""
    return here().made.setdefault(Instance, [])


def _instance_for(closure: Closure, kinds: Mapping[str, Kind]) -> Instance:
    program, outline = here().program, (closure, *map(_outline, kinds.values()))
    if running := next((each for each in active() if each.outline == outline), None):
        return running
    if sum(each.closure == closure for each in active()) >= _MAX_ACTIVE:
        advice = "keep the ranks and dtypes of its arguments the same"
        raise refusal(f"`{closure.definition.name}` calls itself with ever new kinds of argument", advice)
    seen: list[Hashable] = program.once(outline, list)
    key = (closure, *map(_identity, kinds.values()))
    if key not in program.instances and _has_enough_constants(seen, list(kinds.values())):
        key = (closure, *[_identity(general(kind)) for kind in kinds.values()])
    if key not in program.instances:
        name = program.function_names.fresh(closure.definition.name)
        params = {each: Slot((name, each)) for each in kinds}
        program.instances[key] = Instance(closure, name, params, Slot(name), outline)
    return program.instances[key]


def _has_enough_constants(seen: list[Hashable], kinds: Sequence[Kind]) -> bool:
    constants = tuple(kind for kind in kinds if isinstance(kind, Static))
    if constants not in seen and len(seen) < _MAX_WITH_CONSTANTS:
        seen.append(constants)
    return constants not in seen


def _outline(kind: Kind) -> Hashable:
    """What a recursive call must share with a running instance to be a call of that."""
    if isinstance(kind, Union):
        outlines = frozenset(_outline(each) for each in kind.members)
        return next(iter(outlines)) if len(outlines) == 1 else outlines
    if isinstance(kind, Record) or kind == NONE:
        return Record
    if isinstance(kind, Static) and isinstance(kind.value, Display):
        return list
    return (kind.dtype, kind.rank) if isinstance(kind, Array) else kind.sort


def _identity(kind: Kind) -> Hashable:
    """Calls that differ in this have different instances."""
    match kind:
        case Array():
            return kind.dtype, kind.rank, kind.base_rank
        case Items(python_class, items):
            return python_class, *map(_identity, items)
        case Union(members):
            return kind.family.root if kind.family else frozenset(_identity(general(each)) for each in members)
        case Record(of):
            return of.family.root
        case Static(float()):
            return Number(type(kind.value))
    return (kind.python_class, kind.place.root) if isinstance(kind, List) else kind


def _read(instance: Instance) -> None:
    reading, program, definition = here(), here().program, instance.closure.definition
    outer = reading.scope, reading.span, reading.site
    reading.made[Function, instance.name] = None
    reading.scope, reading.site = (body := Scope()), instance
    reading.span = reading.span if is_library(instance.closure.function) else definition.file.span(definition.node)
    kinds = {name: slot.kind for name, slot in instance.params.items()}
    params = {name: variables(kind, name or "closure") for name, kind in kinds.items()}
    instance.outsides, own = {}, [var for each in params.values() for var in each]
    active().append(instance)
    try:
        frame = program.frame(instance.closure, {name: value_in(kinds[name], iter(params[name])) for name in kinds})
        ends = frame.ends()
        for end in ends:
            instance.result.widen(kind_of(end.values[""]))
        result = instance.result.kind
        meeting = Meeting(ends, {"": result or NONE})
        hidden = [var for need in instance.needs.values() for var in _parameters_for(need, instance)]
        program.define(instance.name, [*own, *hidden], body, meeting.type)
    except CompileError as error:
        raise error if isinstance(error, FinalError) else FinalError(error.message, error.span, error.help) from None
    finally:
        active().pop()
        reading.scope, reading.span, reading.site = outer


# Globals


def watch(key: Hashable, get: Any) -> Any:
    """What `get` gives. The program is compiled again if that is ever another object."""
    return here().program.watches.setdefault(key, (get, get()))[1]


def outside(key: Hashable, name: str, get: Any) -> Any:
    """A value that is not the function's own: a constant that is watched, or else a hidden argument."""
    program, value = here().program, get()
    if isinstance(value, MethodType) and not is_foreign(value.__func__):
        watch((key, MethodType), lambda: getattr(get(), "__func__", None))
        return Parts(MethodType, (value.__func__, outside((key, 0), name, lambda: getattr(get(), "__self__", None))))
    if isinstance(value, partial):
        watch(key, get)
        args = [outside((key, at), name, partial(value.args.__getitem__, at)) for at in range(len(value.args))]
        named = [outside((key, each), name, partial(value.keywords.get, each)) for each in value.keywords]
        return Parts(partial, (value.func, tuple(args), tuple(value.keywords), tuple(named)))
    if is_constant(value) and not (
        key in program.volatile and (isinstance(value, str) or is_number_class(type(value)))
    ):
        return lifted(watch(key, get))
    program.once((Outside, key), partial(_observe, key, name, value))
    return _hidden(Outside(key, name, get))


def _observe(key: Hashable, name: str, value: Any) -> None:
    program = here().program
    try:
        program.samples.observe(key, value, name)
    except CompileError as error:
        raise refusal(error.message, error.help) from None
    program.slot(key).widen(program.kind_of_root(key))


def _hidden(need: Outside) -> Any:
    instance = active()[-1]
    if need.key not in instance.needs:
        instance.needs[need.key] = need
        here().is_stale |= instance in here().made
    return value_in(here().program.slot(need.key).kind, iter(_parameters_for(need, instance)))


def _parameters_for(need: Outside, instance: Instance) -> list[expr.Var]:
    if need.key not in instance.outsides:
        instance.outsides[need.key] = variables(here().program.slot(need.key).kind, need.name)
    return instance.outsides[need.key]
