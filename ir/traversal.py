"""The one generic traversal, derived from the fields that each node declares."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, wraps
from itertools import islice
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from pyrsistent import pmap, pvector

from ..base.ordering import finishing_order, reached
from . import expr
from .expr import Apply, Block, CallKernel, Construct, ConstructorPattern, Function, Global, Node, Var
from .module import Module, TypeDefinition
from .types import DataType, Type

_N = TypeVar("_N", bound=Node)
_Found = TypeVar("_Found")
_Kind = TypeVar("_Kind", bound=Node)


class Slot(NamedTuple):
    name: str
    holds_nodes: bool
    is_sequence: bool
    binds: bool


@cache
def slots(node_class: type[Node]) -> tuple[Slot, ...]:
    """Every field but the span, in the order of evaluation."""
    found = []
    for field in dataclasses.fields(node_class)[1:]:
        item = re.sub(r"PVector\[(\w+)\]", r"\1", str(field.type))
        declared = getattr(expr, item, None)
        holds_nodes = isinstance(declared, type) and issubclass(declared, Node)
        found.append(Slot(field.name, holds_nodes, item != field.type, item == "Binder"))
    return tuple(found)


class _NodeSlots(dict[type[Node], tuple[tuple[str, bool, bool], ...]]):
    """By class: the name of each field that holds nodes, whether it is a sequence, and whether it binds them."""

    def __init__(self, *binds: bool) -> None:
        self._binds = binds

    def __missing__(self, node_class: type[Node]) -> tuple[tuple[str, bool, bool], ...]:
        wanted = [each for each in slots(node_class) if each.holds_nodes and each.binds in self._binds]
        return self.setdefault(node_class, tuple((each.name, each.is_sequence, each.binds) for each in wanted))


def _gatherer(table: _NodeSlots) -> Callable[[Node], list[Any]]:
    def gather(node: Node) -> list[Any]:
        found: list[Any] = []
        for name, is_sequence, _ in table[type(node)]:
            if is_sequence:
                found += getattr(node, name).tolist()
            else:
                found.append(getattr(node, name))
        return found

    return gather


_CHILD_SLOTS, _ALL_SLOTS = _NodeSlots(False), _NodeSlots(False, True)
children: Callable[[Node], list[Node]] = _gatherer(_CHILD_SLOTS)  # the sub-nodes, without the variables that it binds
binders: Callable[[Node], list[Var]] = _gatherer(_NodeSlots(True))


def map_children(node: _N, visit: Callable[[Any], Node], bind: Callable[[Var], Var] | None = None) -> _N:
    """`node` with each child passed through `visit`, and each binder through `bind`. Unchanged, it is shared."""
    changes: tuple[tuple[str, Any], ...] = ()  # which, unlike a dict, is no new object at each level
    for name, is_sequence, binds in _ALL_SLOTS[type(node)]:
        if rewrite := bind if binds else visit:
            old = getattr(node, name)
            if not is_sequence:
                if (new := rewrite(old)) is not old:
                    changes += ((name, new),)
                continue
            items = []
            for item in old:  # a comprehension would make a closure at each level, and `map` would use the C stack
                items.append(rewrite(item))
            if items != old.tolist():
                changes += ((name, pvector(items)),)
    return _changed(node, dict(changes)) if changes else node


def _changed(node: _N, changes: Mapping[str, Any]) -> _N:
    """As `dataclasses.replace`, which is slower."""
    return type(node)(
        *[changes[name] if name in changes else getattr(node, name) for name, *_ in slots(type(node))], span=node.span
    )


@cache
def _plain_fields(node_class: type[Node]) -> list[str]:
    return [slot.name for slot in slots(node_class) if not slot.holds_nodes]


def _own_types(node: Node) -> dict[str, Type]:
    return {name: value for name in _plain_fields(type(node)) if isinstance(value := getattr(node, name), Type)}


def types_in(node: Node) -> list[Type]:
    """The types that are written in `node` itself, and those of the variables that it binds."""
    return [*_own_types(node).values(), *[var.type for var in binders(node)]]


def map_types(node: _N, rewrite: Callable[[Type], Type]) -> _N:
    types = _own_types(node)
    return dataclasses.replace(node, **{name: rewrite(type) for name, type in types.items()}) if types else node


def walk(root: Node | Module, with_variables: bool = True) -> Iterator[Node]:
    """Every node of a tree, or of a module's functions, parents first. For normal form, where only atoms are shared."""
    waiting = list[Node](root.functions.values())[::-1] if isinstance(root, Module) else [root]
    inner = children if with_variables else _children_but_variables
    while waiting:
        node = waiting.pop()
        yield node
        if type(node) is expr.Binding and type(node.value) is not Var:
            waiting.append(node.value)
        elif _CHILD_SLOTS[type(node)]:
            waiting += inner(node)[::-1]


def _children_but_variables(node: Node) -> list[Node]:
    """The uses of variables are half of a model's nodes."""
    return [each for each in (node.args if type(node) is Apply else children(node)) if type(each) is not Var]


def nodes_in(root: Node | Module, kind: type[_N]) -> Iterator[_N]:
    return (node for node in walk(root, with_variables=issubclass(Var, kind)) if isinstance(node, kind))


def binders_in(root: Node | Module) -> Iterator[Var]:
    return (var for node in walk(root, with_variables=False) for var in binders(node))


def size_up_to(root: Node, limit: int) -> int:
    """The number of nodes, or one more than `limit` if there are more."""
    return sum(1 for _ in islice(walk(root), limit + 1))


def postorder(root: Node, with_variables: bool = True) -> list[Node]:
    """Every node of a graph once, after all its children."""
    return finishing_order([root], children if with_variables else _children_but_variables, set())


def map_nodes(root: _N, kind: type[_Kind], rewrite: Callable[[_Kind], Node]) -> _N:
    """Rewrite every node of a kind, inner ones first. For normal form."""

    def visit(node: Any) -> Any:
        if not isinstance(node, expr.ATOMS):
            node = map_children(node, visit)
        return rewrite(node) if isinstance(node, kind) else node

    return visit(root)


def map_blocks(root: _N, rewrite: Callable[[Block], Block]) -> _N:
    """As `map_nodes`, but it does not enter an operator's operands, which are most of a model and hold no block."""

    def visit(node: Any) -> Any:
        if type(node) is Var or (type(node) is expr.Binding and type(node.value) in (expr.Apply, expr.Projection)):
            return node
        node = map_children(node, visit)
        return rewrite(node) if isinstance(node, Block) else node

    return visit(root)


def once_a_function(find: Callable[[Function], _Found]) -> Callable[[Function], _Found]:
    """For what many passes ask, few of which change the function. The answer must not be changed."""
    known: WeakKeyDictionary[Function, _Found] = WeakKeyDictionary()

    @wraps(find)
    def remembered(function: Function) -> _Found:
        if function not in known:
            known[function] = find(function)
        return known[function]

    return remembered


@once_a_function
def globals_used(function: Function) -> Sequence[str]:
    return tuple(
        dict.fromkeys(node.name for node in postorder(function, with_variables=False) if isinstance(node, Global))
    )


@once_a_function
def applications_in(function: Function) -> Sequence[Apply]:
    return tuple(nodes_in(function, Apply))


def reachable(roots: Iterable[str], functions: Mapping[str, Function]) -> dict[str, Function]:
    """The functions named by `roots`, and all that they use."""
    found: dict[str, Function] = {}
    waiting = list(roots)
    while waiting:
        if (name := waiting.pop()) not in found and name in functions:
            found[name] = functions[name]
            waiting += globals_used(found[name])
    return found


def used_by(roots: Iterable[str], module: Module) -> Module:
    return dataclasses.replace(module, functions=pmap(reachable(roots, module.functions)))


def with_names(module: Module, names: Mapping[str, str]) -> Module:
    """Its functions and kernels under new names, where those are given."""

    def renamed(node: Any) -> Any:
        field = "name" if isinstance(node, Global) else "kernel"
        return dataclasses.replace(node, **{field: names.get(old := getattr(node, field), old)})

    functions = {name: map_nodes(each, (Global, CallKernel), renamed) for name, each in module.functions.items()}
    parts = {"functions": functions, "kernels": module.kernels}
    return dataclasses.replace(
        module, **{part: pmap({names.get(old, old): x for old, x in own.items()}) for part, own in parts.items()}
    )


def for_entries(entries: Collection[str], module: Module) -> Module:
    """What there is to compile if Python calls only these functions."""
    return dataclasses.replace(used_by(entries, module), entries=frozenset(entries))


def data_types_used(
    functions: Iterable[Function], roots: Iterable[str], definitions: Mapping[str, TypeDefinition]
) -> set[str]:
    """The data types that `roots` and the functions name, and those that their fields name in turn."""
    waiting: list[Type] = [DataType(name) for name in roots]
    for node in (node for function in functions for node in postorder(function, with_variables=False)):
        waiting += [var.type for var in binders(node)]
        if isinstance(node, Function | Construct | ConstructorPattern):
            waiting.append(node.result_type if isinstance(node, Function) else node.constructor.result)
    return {type.name for type in types_within(waiting, definitions) if isinstance(type, DataType)}


def types_within(roots: Iterable[Type], definitions: Mapping[str, TypeDefinition]) -> set[Type]:
    """The types, their parts, and the declared fields of the data types among them."""

    def inner(type: Type) -> list[Type]:
        constructors = definitions[type.name].constructors if isinstance(type, DataType) else ()
        return [*type.parts, *[field for constructor in constructors for field in constructor.fields]]

    return set(reached(roots, inner))


class FreeVariables:
    """Finds the free variables of nodes in normal form, in order of use, and remembers them for blocks."""

    def __init__(self) -> None:
        self._of_block: dict[Node, list[Var]] = {}

    def of(self, root: Node) -> list[Var]:
        if root in self._of_block:
            return self._of_block[root]
        used: dict[Var, None] = {}
        bound: set[Var] = set()
        waiting = [root]
        while waiting:
            node = waiting.pop()
            if isinstance(node, Var):
                used[node] = None
            elif isinstance(node, Apply):
                waiting += node.args.tolist()[::-1]
            elif isinstance(node, Block) and node is not root:
                used.update(dict.fromkeys(self.of(node)))
            else:
                bound.update(binders(node))
                waiting += children(node)[::-1]
        free = [var for var in used if var not in bound]
        if isinstance(root, Block):
            self._of_block[root] = free
        return free
