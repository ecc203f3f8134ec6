"""`save_json` and `load_json`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pyrsistent import PMap

from ... import api
from ...base.errors import Source
from ...frontend.files import parse_module
from ...vm.saving.json_text import from_json, is_own_json, to_json
from .modules import IRModule, checked
from .namespaces import OFFERED, offered
from .numbers import FloatImm, IntImm, number
from .objects import Array, Object, blamed, refused
from .values import NDArray

_PLACES = ("relay", "relax", "ir", "tir")  # a view is saved as its name in the first of these that has its class


@offered("ir ir.base")
def save_json(node: Any) -> str:
    """In a form of batonvm's own, which TVM cannot read."""
    with blamed():
        return to_json(node._held() if isinstance(node, api.Module) else _described(node))


@offered("ir ir.base")
def load_json(json_str: str) -> Any:
    """What `save_json` gave, or a Relay module that TVM saved."""
    source = Source("<json>", json_str)
    with blamed():
        if not is_own_json(source.text):
            return IRModule._of(checked(parse_module(source)))
        saved = from_json(source)
    return _restored(saved) if isinstance(saved, tuple) else IRModule._holding(saved)


def _described(value: Any) -> tuple[Any, ...]:
    """A word for its kind, and then its content."""
    if isinstance(value, api.Module):
        return "module", value._held()
    if isinstance(value, NDArray):
        return "tensor", value.numpy()
    if isinstance(value, IntImm | FloatImm):
        return "number", value.value, value.dtype
    if isinstance(value, Object):
        return "view", *_name_of(type(value)), {name: _described(part) for name, part in vars(value).items()}
    if type(value) in (list, tuple, Array):
        return "tuple" if isinstance(value, tuple) else "list", *map(_described, value)
    if isinstance(value, Mapping) and not isinstance(value, PMap):
        return "map", *[(_described(key), _described(item)) for key, item in value.items()]
    return "plain", value


def _name_of(view_class: type) -> tuple[str, str]:
    names = ((place, name) for place in _PLACES for name, each in OFFERED[place].items() if each is view_class)
    if (found := next(names, None)) is None:
        raise refused(f"a {view_class.__name__} cannot be saved")
    return found


def _restored(saved: tuple[Any, ...]) -> Any:
    match saved:
        case "module", module:
            return IRModule._holding(module)
        case "tensor", array:
            return NDArray(array.copy())
        case "number", value, dtype:
            return number(value, dtype)
        case "view", str(place), str(name), dict(parts) if _is_view(OFFERED.get(place, {}).get(name)):
            view = object.__new__(OFFERED[place][name])
            vars(view).update({key: _restored(part) for key, part in parts.items()})
            return view
        case ("tuple" | "list") as kind, *items:
            return (tuple if kind == "tuple" else Array)(map(_restored, items))
        case "map", *pairs:
            return {_restored(key): _restored(item) for key, item in pairs}
        case "plain", value:
            return value
    raise refused("this JSON holds an object that batonvm does not know")


def _is_view(candidate: Any) -> bool:
    return isinstance(candidate, type) and issubclass(candidate, Object)
