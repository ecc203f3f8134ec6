"""Syntax that is read as plainer syntax.

A comprehension is a function of plain loops, which takes its first iterable. A generator is a closure that runs on to
its next item each time that it is called.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Sequence
from types import GeneratorType
from typing import Any

from .names import Comprehension, FunctionNode, Names, own_nodes, parameters, read_in
from .table import function_for

FIRST, START = "first.", "start."  # no variable of the user's can have these names

# For each way to take the items: what comes before the loops, within them, and after them.
_FORMS: dict[Any, tuple[str, str, str]] = {
    list: ("OUT = []", "PUSH(OUT, ITEM)", "return OUT"),
    tuple: ("OUT = ()", "OUT = (*OUT, ITEM)", "return OUT"),
    any: ("pass", "if ITEM: return True", "return False"),
    all: ("pass", "if not ITEM: return False", "return True"),
    sum: ("OUT = START", "OUT = OUT + ITEM", "return OUT"),
    next: ("pass", "return ITEM", "return START()"),
}
CONSUMERS = frozenset(_FORMS)
_FORMS[GeneratorType] = ("pass", "yield ITEM", "pass")
ENDED = object()  # what a generator gives once it has no more items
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


def _function(node: ast.AST, params: tuple[str, ...], body: list[Any], name: str = "comprehension") -> ast.FunctionDef:
    fields: dict[str, Any] = {"name": name, "args": parameters(*params), "body": body, "decorator_list": []}
    return ast.copy_location(ast.FunctionDef(**fields), node)


# Generators

_STATE, _AT, _STEP = "state.", "at.", "step."
_FINISHED, _RUNNING = -1, -2
_Jumps = dict[type, int]  # the blocks to which `break` and `continue` lead


def yields(*roots: ast.AST) -> bool:
    return any(isinstance(node, ast.Yield | ast.YieldFrom) for node in own_nodes(roots))


def plain_body(node: FunctionNode) -> list[ast.stmt]:
    """A `yield` that is left in the step of a generator is one that the reader refuses."""
    if isinstance(node, ast.Lambda):
        return [ast.copy_location(ast.Return(node.body), node.body)]
    return _as_resumable(node) if node.name != _STEP and yields(*node.body) else node.body


def _as_resumable(node: ast.FunctionDef) -> list[ast.stmt]:
    """The body of a plain function that gives the generator. Its closure shares the variables that outlive a step."""
    blocks = _Blocks()
    first = blocks.added(node.body, then=_FINISHED, jumps={})
    step = _function(node, (), blocks.dispatch(), _STEP)
    ast.fix_missing_locations(step)
    names = Names(step.args, step.body).with_liveness()
    closures = [each for each in own_nodes(step.body) if isinstance(each, FunctionNode | ast.GeneratorExp)]
    shared = sorted((names.live_at[step.body[-1]] | read_in(*closures) | names.cells) & names.locals - {_AT, _STATE})
    step.body.insert(0, ast.Nonlocal([_STATE, *shared]))
    own = sorted(set(shared).difference(Names(node.args, []).params))
    start = ast.Return(_called("generator", _read(_STEP)))
    body = [ast.Delete([ast.Name(name, ast.Del()) for name in own]), _set(_STATE, first), step, start]
    return ast.fix_missing_locations(_function(node, (), body)).body


class _Blocks:
    """The statements of a generator, cut wherever it may go on after a `yield`."""

    def __init__(self) -> None:
        self._blocks: dict[int, list[ast.stmt]] = {_FINISHED: _finish()}

    def dispatch(self) -> list[ast.stmt]:
        tests = [
            ast.If(ast.Compare(_read(_AT), [ast.Eq()], [ast.Constant(number)]), block, [])
            for number, block in self._blocks.items()
        ]
        error = ast.Call(_known(ValueError), [_known("generator already executing")], [])
        loop = ast.While(ast.Constant(True), [*tests, ast.Raise(error)], [])
        return [_set(_AT, _read(_STATE)), _set(_STATE, _RUNNING), loop]

    def added(self, body: Sequence[ast.stmt], then: int, jumps: _Jumps) -> int:
        """The number of a block that runs these statements, and goes on with the block `then`."""
        if not body:
            return then
        self._blocks[number := len(self._blocks)] = []
        self._blocks[number] = self._cut(body, then, jumps)
        return number

    def _cut(self, body: Sequence[ast.stmt], then: int, jumps: _Jumps) -> list[ast.stmt]:
        for at, statement in enumerate(body):
            if yields(statement):
                rest = self._pausing(statement, self.added(body[at + 1 :], then, jumps), jumps)
                return [*_redirected(body[:at], jumps), *[ast.copy_location(each, statement) for each in rest]]
        return [*_redirected(body, jumps), *_go_to(then)]

    def _pausing(self, node: Any, then: int, jumps: _Jumps) -> list[ast.stmt]:
        match node:
            case ast.Expr(ast.Yield(item)):
                return [_set("item.", item), _set(_STATE, then), ast.Return(_read("item."))]
            case ast.Expr(ast.YieldFrom(items)):
                body = [ast.copy_location(ast.Expr(ast.Yield(_read("passed."))), node)]
                return self._loop(ast.For(ast.Name("passed.", ast.Store()), items, [*body], []), node, then, jumps)
            case ast.While() | ast.For():
                return self._loop(node, node, then, jumps)
        return [_with_blocks(node, lambda _, block: self._cut(block, then, jumps)), *_go_to(then)]

    def _loop(self, loop: ast.For | ast.While, place: ast.stmt, then: int, jumps: _Jumps) -> list[ast.stmt]:
        self._blocks[head := len(self._blocks)] = []
        body = self._cut(loop.body, head, {ast.Break: then, ast.Continue: head})
        ended = self._cut(loop.orelse, then, jumps)
        if isinstance(loop, ast.While):
            start, each_round = [], [ast.If(loop.test, body, ended)]
        else:
            is_ended = ast.Compare(_read("next."), [ast.Is()], [_known(ENDED)])
            start = [_set(items := f"items{head}.", _called("stream", loop.iter))]
            body = [ast.copy_location(ast.Assign([loop.target], _read("next.")), place), *body]
            each_round = [_set("next.", _called("advance", _read(items))), ast.If(is_ended, ended, body)]
        self._blocks[head] = [ast.copy_location(each, place) for each in each_round]
        return [*start, *_go_to(head)]


def _redirected(body: Sequence[ast.stmt], jumps: _Jumps) -> list[ast.stmt]:
    """Statements that do not yield, but may leave the generator or a loop that does."""

    def redirected(node: ast.stmt) -> list[ast.stmt]:
        if isinstance(node, ast.Return):
            return [*([ast.Expr(node.value)] if node.value else ()), *_finish()]
        if type(node) in jumps:
            return _go_to(jumps[type(node)])
        is_loop = isinstance(node, ast.For | ast.While)
        return [_with_blocks(node, lambda part, block: _redirected(block, {} if is_loop and part == "body" else jumps))]

    return [each for node in body for each in redirected(node)]


def _with_blocks(node: Any, change: Callable[[str, list[ast.stmt]], list[ast.stmt]]) -> Any:
    """A copy of a statement, since the tree of the file is shared."""
    made = copy.copy(node)
    if isinstance(node, ast.Match):
        made.cases = [_with_blocks(case, change) for case in node.cases]
    for part in ("body", "orelse") if not isinstance(node, ast.FunctionDef) else ():
        if hasattr(node, part):
            setattr(made, part, change(part, getattr(node, part)))
    return made


def _go_to(block: int) -> list[ast.stmt]:
    return [_set(_AT, block), ast.Continue()]


def _finish() -> list[ast.stmt]:
    return [_set(_STATE, _FINISHED), ast.Return(_known(ENDED))]


def _known(value: Any) -> ast.Constant:
    """The reader takes any object as a constant, so no name of the user's can hide it."""
    return ast.Constant(value)


def _read(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _set(name: str, value: ast.expr | int | None) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value if isinstance(value, ast.expr) else ast.Constant(value))


def _called(name: str, argument: ast.expr) -> ast.Call:
    return ast.Call(_known(function_for(GeneratorType, name)), [argument], [])
