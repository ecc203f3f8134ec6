"""Show the caller what a compiled function has changed in its arguments, and refuse what cannot be shown."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..base.errors import CompileError, Span
from ..frontend.python.entry import Same
from ..frontend.python.forms import Form
from ..frontend.python.instances import fields_of, is_generator, set_field, set_state
from ..frontend.python.kinds import Array
from .plans import items_of, option_for

_Path = tuple[Any, Any]  # the path to the whole or None, and the text of a step or its index


class _Seen(NamedTuple):
    value: Any
    path: _Path
    written_at: Span | None


class Target(NamedTuple):
    """A part of the arguments that may change."""

    owner: Any
    change: Callable[[Any], None]


class Watcher:
    """It looks only into those parts of the arguments that may be, or may share memory with, one that changes."""

    def __init__(self, forms: Sequence[Form], names: Sequence[str]) -> None:
        self._arguments = list(zip(forms, names, strict=True))
        within = [each for form in forms for each in form.within]
        self._classes = {each.python_class for each in within if each.written_at}
        self._classes |= {
            option.kind.python_class for each in within for option in each.options or () if option.written
        }
        self._matters = {
            form: any(self._classes.intersection(_classes_of(each)) for each in form.within) for form in within
        }

    def targets(self, values: Sequence[Any]) -> list[Target]:
        """In the order of the program's register. The values have their forms."""
        found: list[Target] = []
        objects: dict[int, _Seen] = {}
        arrays: list[_Seen] = []
        visited: set[tuple[int, Form]] = set()
        waiting: list[Any] = [
            (form, value, (None, name)) for (form, name), value in zip(self._arguments, values, strict=True)
        ][::-1]
        while waiting:
            if isinstance(step := waiting.pop(), Target):
                found.append(step)
                continue
            form, value, path = step
            if not self._matters[form] or (not form.may_change and (id(value), form) in visited):
                continue
            visited.add((id(value), form))
            if form.options is None and isinstance(form.kind, Array):
                arrays.append(_Seen(value, path, form.written_at))
                found += [Target(value, partial(_change_array, value))] if form.written_at else []
            else:
                waiting += list(self._steps(form, value, path, objects))[::-1]
        _refuse_overlaps(arrays)
        return found

    def _steps(self, form: Form, value: Any, path: _Path, objects: dict[int, _Seen]) -> Iterator[Any]:
        option: Any = option_for(value, form)
        if option and not option.layout:
            yield from [(part, value, path) for part in option.parts]
            return
        written_at = next(iter(option.written.values()), None) if option else form.written_at
        if option and is_generator(type(value)):
            written_at = option.parts[0].written_at
        if type(value) in self._classes or written_at:
            first = objects.setdefault(id(value), seen := _Seen(value, path, written_at))
            if first is not seen and (first.written_at or written_at):
                raise _refusal(first, seen, f"are one `{type(value).__name__}`")
        if option and is_generator(type(value)):
            yield from [Target(value, partial(set_state, value))] if written_at else []
        elif option:
            steps = [f"[{name!r}]" if type(value) is dict else f".{name}" for name in option.layout.fields]
            yield from zip(option.parts, fields_of(value, option.layout), [(path, step) for step in steps], strict=True)
            yield from [Target(value, partial(set_field, value, name)) for name in option.written]
        elif form.is_collection:
            if self._matters[element := form.parts[0]]:
                yield from [(element, item, (path, at)) for at, item in enumerate(items_of(value))]
            yield from [Target(value, partial(_change_collection, value))] if written_at else []
        else:
            yield from [(part, item, (path, at)) for at, (part, item) in enumerate(zip(form.parts, value, strict=True))]


def _classes_of(form: Form) -> list[type]:
    if form.options is not None:
        return [each.kind.python_class for each in form.options if each.layout]
    return [form.python_class] if form.kind else []


def apply_changes(targets: Sequence[Target], changes: Sequence[Any]) -> None:
    """There are fewer changes if the program was stopped while it took its arguments."""
    for target, change in zip(targets, changes, strict=False):
        if change is not Same and change is not target.owner:
            target.change(change)


def _change_array(array: np.ndarray, new: np.ndarray) -> None:
    if array.flags.writeable or array.tobytes() != new.tobytes():
        array[...] = new


def _change_collection(collection: Any, new: Any) -> None:
    collection.clear()
    (collection.extend if isinstance(collection, list) else collection.update)(new)


def _refuse_overlaps(arrays: Sequence[_Seen]) -> None:
    if all(each.value.base is None for each in arrays) and len({id(each.value) for each in arrays}) == len(arrays):
        return
    reaching: list[tuple[int, _Seen]] = []  # those whose memory reaches the current start
    for (start, end), seen in sorted([(byte_bounds(each.value), each) for each in arrays], key=lambda pair: pair[0]):
        reaching = [pair for pair in reaching if pair[0] > start]
        for _, other in reaching:
            if (seen.written_at or other.written_at) and np.shares_memory(seen.value, other.value):
                raise _refusal(other, seen, "share their memory")
        if seen.written_at or not any(other.value is seen.value for _, other in reaching):
            reaching.append((end, seen))


def _refusal(first: _Seen, second: _Seen, relation: str) -> CompileError:
    names = f"`{_name(first.path)}` and `{_name(second.path)}`"
    message = f"{names} {relation}, but compiled code takes them as two, which would show here"
    return CompileError(message, first.written_at or second.written_at, "pass a copy for one of them")


def _name(path: Any) -> str:
    steps = []
    while path:
        path, step = path
        steps.append(f"[{step}]" if isinstance(step, int) else step)
    return "".join(reversed(steps))
