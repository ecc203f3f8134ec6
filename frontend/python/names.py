"""What the syntax of a function tells of its variables: which are its own, which are shared, and where each is live."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

FunctionNode = ast.FunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Loop = ast.For | ast.While
_Live = frozenset[str]


def own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Those that belong to one function. Of a function or a comprehension within it, only what it evaluates itself."""
    waiting = list(roots)
    while waiting:
        yield (node := waiting.pop())
        if isinstance(node, FunctionNode):
            waiting += [*node.args.defaults, *filter(None, node.args.kw_defaults), *getattr(node, "decorator_list", ())]
        elif isinstance(node, Comprehension):
            waiting.append(node.generators[0].iter)
        elif isinstance(node, ast.AnnAssign):
            waiting += [node.target, node.value] if node.value else []
        else:
            waiting += ast.iter_child_nodes(node)


def _bound_by(node: Any) -> list[str]:
    if isinstance(node, ast.Name):
        return [] if isinstance(node.ctx, ast.Load) else [node.id]
    if isinstance(node, ast.alias):
        return [node.asname or node.name.partition(".")[0]]
    name = node.name if isinstance(node, ast.FunctionDef | ast.MatchAs | ast.MatchStar) else getattr(node, "rest", None)
    return [name] if name else []


def assigned_in(*roots: ast.AST) -> _Live:
    return frozenset(name for node in own_nodes(roots) for name in _bound_by(node))


def read_in(*roots: ast.AST | None) -> _Live:
    found: set[str] = set()
    for node in own_nodes(filter(None, roots)):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            found.add(node.id)
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            found.add(node.target.id)
        elif isinstance(node, FunctionNode | Comprehension):
            found |= _inner_names(node).free
    return frozenset(found)


def _inner_names(node: Any) -> Names:
    """It is noted on the node, since each enclosing scope asks."""
    return vars(node).get("inner_names") or vars(node).setdefault("inner_names", _names_of(node))


def _names_of(node: FunctionNode | Comprehension) -> Names:
    if isinstance(node, FunctionNode):
        return Names(node.args, node.body if isinstance(node.body, list) else [ast.Return(node.body)])
    parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
    parts += [part for each in node.generators for part in (each.target, *each.ifs)]
    parts += [each.iter for each in node.generators[1:]]
    return Names(parameters(), list(map(ast.Expr, parts)))


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


class Names:
    def __init__(self, args: ast.arguments, body: Sequence[ast.stmt]) -> None:
        self._body, self._nodes = body, list[Any](own_nodes(body))
        self.params = [
            each.arg for each in (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg) if each
        ]
        self.nonlocals = frozenset(
            name for node in self._nodes if isinstance(node, ast.Nonlocal) for name in node.names
        )
        self.locals = assigned_in(*body).union(self.params) - self.nonlocals
        self.free = (read_in(*body) | self.nonlocals) - self.locals
        self.live_after: dict[ast.AST, _Live] = {}
        self.live_at: dict[ast.AST, _Live] = {}  # the head of a loop, or where a `case` has not matched

    def with_liveness(self) -> Names:
        if not self.live_after:
            self._live_before(self._body, frozenset(), (frozenset(), frozenset()))
        return self

    @cached_property
    def cells(self) -> _Live:
        """The variables that may change after a closure has captured them. Any other is captured by its value."""
        keys = {node.value for node in self._nodes if isinstance(node, ast.keyword) and node.arg == "key"}
        found = {name for node in self._nodes for name in _set_from_within(node)}
        for closure in self._closures():
            found |= self.assigned_after(closure, outlives_round=closure not in keys)
        return self.locals.intersection(found.union(*map(_changed_under_generators, self._loops)))

    def assigned_after(self, closure: Any, outlives_round: bool = True) -> _Live:
        """The variables that it captures, and that may then be assigned."""
        loops = [loop for loop in self._loops if outlives_round and _holds(loop, closure)]
        later = [node for node in self._nodes if _bound_by(node) and self._may_follow(node, closure, loops)]
        return _inner_names(closure).free.intersection(name for node in later for name in _bound_by(node))

    def _closures(self) -> list[Any]:
        """With the comprehensions that make some, and the generators that are assigned."""
        scopes = [node for node in self._nodes if isinstance(node, FunctionNode | Comprehension)]
        kept = {node.value for node in self._nodes if _keeps_generator(node)}
        return [
            node for node in scopes if isinstance(node, FunctionNode) or node in kept or _inner_names(node)._closures()
        ]

    @cached_property
    def _loops(self) -> list[ast.AST]:
        return [node for node in self._nodes if isinstance(node, Loop)]

    def _may_follow(self, binding: Any, closure: Any, loops: Sequence[ast.AST]) -> bool:
        if binding is closure:
            return bool(closure.decorator_list)  # which give its name another value
        stores = [
            node for node in self._nodes if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.NamedExpr)
        ]
        is_its_target = any(_holds(each, binding) and _holds(each, closure) for each in stores)
        is_later = (binding.lineno, binding.col_offset) > (closure.lineno, closure.col_offset)
        return is_later or is_its_target or any(_holds(loop, binding) for loop in loops)

    def starts_bound(self, cell: str) -> ast.stmt | None:
        """The statement of the body itself that first assigns it, if no closure or other statement has seen it."""
        first = next(each for each in self._body if cell in assigned_in(each) | read_in(each))
        return first if isinstance(first, ast.Assign | ast.AnnAssign) and cell not in read_in(first) else None

    def is_read_once(self, name: str, assignment: ast.AST | None) -> bool:
        """For each time that it is assigned."""
        uses = [
            node
            for node in ast.walk(ast.Module(list(self._body), []))
            if isinstance(node, ast.Name) and node.id == name
        ]
        reads = [use for use in uses if isinstance(use.ctx, ast.Load)]
        repeated = [
            loop for loop in self._loops if reads and _holds(loop, reads[0]) and not _starts_with(loop, reads[0])
        ]
        is_own = name not in self.nonlocals and all(read in self._nodes for read in reads)
        return len(reads) <= 1 and is_own and all(assignment and _holds(loop, assignment) for loop in repeated)

    def _live_before(self, body: Sequence[ast.stmt], live: _Live, jumps: tuple[_Live, _Live]) -> _Live:
        """`jumps` are the sets after a `break` and after a `continue`."""
        for statement in reversed(body):
            self.live_after[statement] = live
            live = self._before(statement, live, jumps)
        return live

    def _before(self, node: ast.stmt, after: _Live, jumps: tuple[_Live, _Live]) -> _Live:
        match node:
            case ast.If(test, body, orelse):
                return read_in(test) | self._live_before(body, after, jumps) | self._live_before(orelse, after, jumps)
            case ast.While() | ast.For():
                return self._before_loop(node, after, jumps)
            case ast.Match(subject, cases):
                live = after
                for case in reversed(cases):
                    self.live_at[case] = live
                    inside = self._live_before(case.body, after, jumps) | read_in(case.guard)
                    live |= read_in(case.pattern) | inside - assigned_in(case.pattern)
                return live | read_in(subject)
            case ast.With(items, body):
                return read_in(*items) | self._live_before(body, after, jumps) - assigned_in(*items)
            case ast.Break() | ast.Continue():
                return jumps[isinstance(node, ast.Continue)]
            case ast.Return() | ast.Raise():
                return read_in(node)
        perhaps = assigned_in(*[each for each in own_nodes([node]) if isinstance(each, ast.NamedExpr)])
        return read_in(node) | after - (assigned_in(node) - perhaps)

    def _before_loop(self, loop: Loop, after: _Live, jumps: tuple[_Live, _Live]) -> _Live:
        opening = loop.target if isinstance(loop, ast.For) else loop.test
        head = self._live_before(loop.orelse, after, jumps) | read_in(opening)
        if isinstance(items := getattr(loop, "iter", None), ast.GeneratorExp):  # which runs a step in each round
            head |= _inner_names(items).free
        killed = assigned_in(opening) if isinstance(loop, ast.For) else frozenset()
        while not (inside := self._live_before(loop.body, head, (after, head)) - killed) <= head:
            head |= inside
        self.live_at[loop] = head
        return head | read_in(items)


def _changed_under_generators(loop: ast.AST) -> _Live:
    """What the body of a `for` assigns, and the generators that give its items read."""
    match loop:
        case ast.For(_, ast.GeneratorExp(_, [only]), body):  # whose steps are read within the loop
            source = only.iter
        case ast.For(_, source, body):
            pass
        case _:
            return frozenset()
    generators = [node for node in own_nodes([source]) if isinstance(node, ast.GeneratorExp)]
    return assigned_in(loop.target, *body) & frozenset().union(*[_inner_names(each).free for each in generators])


def _keeps_generator(node: Any) -> bool:
    targets = node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else []
    return any(not isinstance(each, ast.Tuple) for each in targets) and isinstance(node.value, ast.GeneratorExp)


def _set_from_within(node: ast.AST) -> set[str]:
    inner = ast.walk(node) if isinstance(node, ast.FunctionDef) else ()
    return {name for each in inner if isinstance(each, ast.Nonlocal) for name in each.names}


def _holds(outer: Any, inner: Any) -> bool:
    starts_before = (outer.lineno, outer.col_offset) <= (inner.lineno, inner.col_offset)
    return starts_before and (inner.end_lineno, inner.end_col_offset) <= (outer.end_lineno, outer.end_col_offset)


def _starts_with(loop: ast.AST, node: ast.AST) -> bool:
    return isinstance(loop, ast.For) and _holds(loop.iter, node)


def jumps_out(loop: Loop) -> bool:
    """Whether it has a `break` or a `continue` of its own."""
    waiting: list[ast.AST] = list(loop.body)
    while waiting:
        if isinstance(node := waiting.pop(), ast.Break | ast.Continue):
            return True
        waiting += node.orelse if isinstance(node, Loop) else ast.iter_child_nodes(node)
    return False
