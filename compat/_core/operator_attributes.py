"""What scripts attach to operators, for the passes that ask for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from .modules import Op
from .namespaces import offered
from .objects import refused

_DEFAULT_LEVEL = 10
_TABLES: dict[str, dict[str, tuple[Any, int]]] = {}  # by key and operator: a value and its level


def heeded(key: str) -> Callable[[], dict[str, Any]]:
    """Declare an attribute that a pass reads. Gives a function for its present values, by operator."""
    table = _TABLES.setdefault(key, {})
    return lambda: {name: value for name, (value, _) in table.items()}


def _table(key: str) -> dict[str, tuple[Any, int]]:
    if key not in _TABLES:
        raise refused(f"no pass reads the attribute `{key}` of an operator", f"they read {', '.join(sorted(_TABLES))}")
    return _TABLES[key]


@offered("ir ir.op")
def register_op_attr(op_name: str, attr_key: str, value: Any = None, level: int = _DEFAULT_LEVEL) -> Any:
    """The value of the highest level holds. Without a value, this is a decorator."""
    table, name = _table(attr_key), Op.get(op_name).name

    def register(value: Any) -> Any:
        if level >= table.get(name, (None, level))[1]:
            table[name] = value, level
        return value

    return register if value is None else register(value)


def registering(key: str) -> Callable[..., Any]:
    def register(op_name: str, func: Any = None, level: int = _DEFAULT_LEVEL, *, legal_op: Any = None) -> Any:
        return register_op_attr(op_name, key, func or legal_op, level)

    return register


@offered("relay.testing.temp_op_attr")
class TempOpAttr:
    def __init__(self, op_name: str, attr_key: str, attr_value: Any) -> None:
        self.op, self.attr_key, self.attr_value = Op.get(op_name), attr_key, attr_value
        self._table = _table(attr_key)

    def __enter__(self) -> Self:
        self._earlier = self._table.get(self.op.name)
        self._table[self.op.name] = self.attr_value, _DEFAULT_LEVEL
        return self

    def __exit__(self, *_: object) -> None:
        del self._table[self.op.name]
        self._table.update({self.op.name: self._earlier} if self._earlier else {})


def _get_attr(self: Op, attr_name: str) -> Any:
    own = Op.own_attributes.get(attr_name)
    return own(self.name) if own else _TABLES.get(attr_name, {}).get(self.name, (None,))[0]


def _reset_attr(self: Op, attr_name: str) -> None:
    _TABLES.get(attr_name, {}).pop(self.name, None)


for _name, _method in {
    "get_attr": _get_attr,
    "has_attr": lambda self, attr_name: _get_attr(self, attr_name) is not None,
    "set_attr": lambda self, attr_name, value, plevel=_DEFAULT_LEVEL: register_op_attr(
        self.name, attr_name, value, plevel
    ),
    "reset_attr": _reset_attr,
}.items():
    setattr(Op, _name, _method)
