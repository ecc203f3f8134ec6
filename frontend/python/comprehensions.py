"""A comprehension is read as a function of plain loops, which takes its first iterable."""

from __future__ import annotations

import ast
from typing import Any

from .names import Comprehension, parameters

FIRST, START = "first.", "start."  # no variable of the user's can have these names

# For each way to take the items: what comes before the loops, within them, and after them.
_FORMS = {
    list: ("OUT = []", "PUSH(OUT, ITEM)", "return OUT"),
    tuple: ("OUT = ()", "OUT = (*OUT, ITEM)", "return OUT"),
    any: ("pass", "if ITEM: return True", "return False"),
    all: ("pass", "if not ITEM: return False", "return True"),
    sum: ("OUT = START", "OUT = OUT + ITEM", "return OUT"),
    next: ("pass", "return ITEM", "return START()"),
}
CONSUMERS = frozenset(_FORMS)
PUSH = "push."
_ITEM = "_generated_item_"  # a signature takes only identifiers


class _Filling(ast.NodeTransformer):
    def __init__(self, node: ast.AST, item: ast.expr) -> None:
        self._node, self._item = node, item

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.Name) and node.id == "ITEM":
            return self._item
        if isinstance(node, ast.Name):
            node.id = f"{node.id.lower()}."
        return ast.copy_location(self.generic_visit(node), self._node)


def as_function(node: Comprehension, consumer: Any) -> ast.FunctionDef:
    is_pairs = isinstance(node, ast.DictComp)
    item = ast.copy_location(ast.Tuple([node.key, node.value], ast.Load()), node) if is_pairs else node.elt
    before, inner, after = [_Filling(node, item).visit(ast.parse(text).body[0]) for text in _FORMS[consumer]]
    for each in reversed(node.generators):
        for condition in reversed(each.ifs):
            inner = ast.copy_location(ast.If(condition, [inner], []), node)
        items = ast.copy_location(ast.Name(FIRST, ast.Load()), each.iter) if each is node.generators[0] else each.iter
        inner = ast.copy_location(ast.For(each.target, items, [inner], []), node)
    vars(inner)["is_unrolled"] = consumer is tuple
    return _function(node, (FIRST, START, PUSH), [before, inner, after])


def as_step(node: ast.GeneratorExp) -> ast.FunctionDef:
    """It gives what a generator of one loop and no condition yields for an item."""
    item = ast.copy_location(ast.Name(_ITEM, ast.Load()), node)
    body = [ast.Assign([node.generators[0].target], item), ast.Return(node.elt)]
    return _function(node, (_ITEM,), [ast.copy_location(each, node) for each in body])


def _function(node: Comprehension, params: tuple[str, ...], body: list[Any]) -> ast.FunctionDef:
    fields: dict[str, Any] = {"name": "comprehension", "args": parameters(*params), "body": body, "decorator_list": []}
    return ast.copy_location(ast.FunctionDef(**fields), node)
