"""Read the body of a function. Each kind of statement has a method of its name, which gives the paths out of it."""

from __future__ import annotations

import ast
import importlib
from collections.abc import Callable, Collection, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np

from . import lists, operations
from .calls import call
from .expressions import Expressions, changing_keys
from .iteration import has_item, is_view_of_record, item_at, iterable, known_items, lasting, unpacked
from .kinds import UNBOUND, Static, members_of
from .names import Loop, assigned_in, jumps_out
from .numbers import plus
from .operations import OPERATIONS, attribute, get_item, is_frozen, set_attribute, set_item
from .paths import Exit, Live, Path, loop, rejoined
from .patterns import Patterns, names_in
from .scopes import here, refusal, within
from .table import function_for
from .values import End, Parts, each, either, entering, forked, is_among, kind_of, merged, narrowed
from .variables import Environment

_MAX_UNROLLED, _MAX_UNROLLED_ALIKE = 256, 3
_Step = tuple[ast.AST, Callable[[], list[Path] | None], Collection[str]]  # with the variables that are live after it


class Frame(Expressions):
    _jumps: Live = MappingProxyType({})

    def ends(self) -> list[End]:
        """Where it returns, and what."""
        paths: list[Path] = []
        with entering(here().scope):
            self._loosen_keywords()
            self.start()
            paths = self.block(self.definition.body)
        return [End(path.scope, {"": path.result}) for path in paths]

    def _loosen_keywords(self) -> None:
        """`**keywords` come as a record, which cannot get or lose keys."""
        if (param := self.definition.node.args.kwarg) and tuple(self.env[param.arg].kind.of.fields) in changing_keys():
            with within(param):
                self.env[param.arg] = call(dict, self.env[param.arg])

    def result(self) -> Any:
        """For a function that is read in the place of its call. What all its paths share stays in reach."""
        ends = self.ends()
        root = ends[0].scope if ends else here().scope
        while root.outer and not all(end.scope.lies_within(root) for end in ends):
            root = root.outer
        return merged(root, ends)[""]

    def _path(self, exit: Exit = Exit.NEXT, result: Any = None) -> list[Path]:
        return [Path(here().scope, self.env, exit, result)]

    def block(self, body: Sequence[ast.stmt]) -> list[Path]:
        return self._in_turn([(each, partial(self.visit, each), self.names.live_after[each]) for each in body])

    def _in_turn(self, steps: Sequence[_Step]) -> list[Path]:
        """Paths meet only where more than one goes on to a further step."""
        left: list[Path] = []
        for at, (label, step, live) in enumerate(steps):
            root, before, paths = here().scope, dict(self.env), []
            with entering(root):
                paths = self._path() if (found := step()) is None else found
                if at + 1 < len(steps) and sum(path.exit is Exit.NEXT for path in paths) > 1:
                    with within((label, at)):
                        paths = rejoined(root, before, paths, {**self._jumps, Exit.NEXT: live})
            going_on = [path for path in paths if path.exit is Exit.NEXT]
            if at + 1 == len(steps) or not going_on:
                return left + paths
            left += [path for path in paths if path.exit is not Exit.NEXT]
            here().scope, self.env = going_on[0].scope, going_on[0].env
        return self._path()

    def _fork(self, condition: Any, side: Callable[[bool], list[Path]]) -> list[Path]:
        before, paths = self.env, []
        for arm, holds in forked(condition):
            with entering(arm):
                self.env = dict(before)
                paths += side(holds)
        return paths

    # Simple statements

    def _expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def _pass(self, node: ast.stmt) -> None:
        pass

    _nonlocal = _pass

    def _return(self, node: ast.Return) -> list[Path]:
        result = node.value and self.value(node.value)
        return self._path(Exit.RETURN, result)

    def _break(self, node: ast.Break) -> list[Path]:
        return self._path(Exit.BREAK)

    def _continue(self, node: ast.Continue) -> list[Path]:
        return self._path(Exit.CONTINUE)

    def _raise(self, node: ast.Raise) -> None:
        if node.exc is None:
            raise refusal("a bare `raise` is not supported", "name the exception")
        call(function_for(BaseException, "raise"), self.visit(node.exc))

    def _assert(self, node: ast.Assert) -> list[Path] | None:
        def side(holds: bool) -> list[Path]:
            self.assume(node.test, holds)
            if not holds:
                message = [self.visit(node.msg)] if node.msg else []
                call(function_for(BaseException, "raise"), call(AssertionError, *message))
            return self._path()

        return self._fork(self.test(node.test), side) if __debug__ else None

    def _import(self, node: ast.Import) -> None:
        for alias in node.names:
            module, top = importlib.import_module(alias.name), alias.name.partition(".")[0]
            self.assign(alias.asname or top, module if alias.asname else importlib.import_module(top))

    def _importfrom(self, node: ast.ImportFrom) -> None:
        module = importlib.import_module(
            "." * node.level + (node.module or ""), self.closure.function.__globals__.get("__package__")
        )
        for alias in node.names:
            self.assign(alias.asname or alias.name, attribute(module, alias.name))

    def _functiondef(self, node: ast.FunctionDef) -> None:
        decorators, value = [self.visit(each) for each in node.decorator_list], self._lambda(node)
        for decorator in reversed(decorators):
            value = call(decorator, value)
        self.assign(node.name, value)

    def _with(self, node: ast.With) -> list[Path]:
        for item in node.items:
            if not (isinstance(manager := item.context_expr, ast.Call) and self.visit(manager.func) is np.errstate):
                advice = "put it around the call of the compiled function"
                raise refusal("`with` is only supported for `np.errstate`", advice)
            self._require_quiet(manager)
            if item.optional_vars:
                self._store(item.optional_vars, None, node)
        return self.block(node.body)

    def _require_quiet(self, errstate: ast.Call) -> None:
        """Compiled code warns of nothing, so such a state changes nothing."""
        if errstate.args or any(self.visit(each.value) not in ("ignore", "warn") for each in errstate.keywords):
            raise refusal('`np.errstate` can only be given "ignore" or "warn"', "test the result with `np.isfinite`")

    # Assignments

    def _assign(self, node: ast.Assign | ast.AnnAssign) -> None:
        if node.value is None:
            return
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        is_taken_apart = len(targets) == 1 and isinstance(targets[0], ast.Tuple | ast.List)
        is_comprehension = isinstance(node.value, ast.GeneratorExp | ast.ListComp)
        value = (self.value if not is_taken_apart else self._items if is_comprehension else self.visit)(node.value)
        value = lasting(value) if len(targets) > 1 else value
        for target in targets:
            self._store(target, value, node)

    _annassign = _assign

    def _store(self, target: ast.expr, value: Any, statement: ast.AST) -> None:
        self.at(target)
        match target:
            case ast.Name(name):
                self.assign(name, value, statement)
            case ast.Subscript(whole, key):
                set_item(self.visit(whole), self.visit(key), value)
            case ast.Attribute(whole, name):
                _set_attribute(self.owner(whole), self.unmangled(name), value)
            case ast.Tuple(targets) | ast.List(targets):
                starred = next((at for at, each in enumerate(targets) if isinstance(each, ast.Starred)), None)
                for inner, item in zip(targets, unpacked(value, len(targets), starred), strict=True):
                    self._store(inner.value if isinstance(inner, ast.Starred) else inner, item, statement)

    def _augassign(self, node: ast.AugAssign) -> None:
        """What changes in place need not be stored again."""
        target: Any = node.target
        whole = None
        if isinstance(target, ast.Name):
            old, store = self.look_up(target.id), partial(self.assign, target.id)
        elif isinstance(target, ast.Attribute):
            whole, name = self.owner(target.value), self.unmangled(target.attr)
            old, store = each(partial(attribute, name=name), whole), partial(_set_attribute, whole, name)
        else:
            whole, key = self.visit(target.value), self.visit(target.slice)
            old, store = get_item(whole, key), partial(set_item, whole, key)
        new = operations.in_place(OPERATIONS[type(node.op)], old, self.visit(node.value))
        if new is not old or _is_stored_again(target, whole, old):
            store(new)

    def _delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                lack = "'{}' object doesn't support item deletion"
                operations.special("__delitem__", self.visit(target.value), self.visit(target.slice), lack=lack)
            elif isinstance(target, ast.Name):
                self.assign(target.id, UNBOUND)
            else:
                raise refusal(
                    "this `del` is not supported", "delete one variable or item at a time, and set a field to None"
                )

    # Branches

    def _if(self, node: ast.If) -> list[Path]:
        def side(holds: bool) -> list[Path]:
            self.assume(node.test, holds)
            return self.block(node.body if holds else node.orelse)

        return self._fork(self.test(node.test), side)

    def _match(self, node: ast.Match) -> list[Path]:
        return self._cases(node, self.value(node.subject), node.cases)

    def _cases(self, node: ast.Match, subject: Any, cases: Sequence[ast.match_case]) -> list[Path]:
        if not cases:
            return self._path()
        case, patterns = cases[0], Patterns(self.visit)
        names, variable = names_in(case.pattern), getattr(node.subject, "id", "")
        condition: Any = case.guard
        if any(variable in assigned_in(each.pattern, each.guard or each.pattern) for each in node.cases if each.guard):
            variable = ""  # it may no longer be the subject

        def enter() -> None:
            self.at(case.pattern)
            self.narrow(variable, patterns.may_fit(case.pattern))
            for name, value in zip(names, patterns.captures(case.pattern, subject, names), strict=True):
                self.assign(name, value)

        def guard() -> Any:
            enter()
            return self.test(condition)

        def side(holds: bool) -> list[Path]:
            if holds:
                if not kept:
                    enter()
                return self.block(case.body)
            if condition:
                return self._cases(node, subject, cases[1:])
            self.narrow(variable, patterns.may_miss(case.pattern))
            return self._cases(node, narrowed(subject, patterns.may_miss(case.pattern)), cases[1:])

        self.at(case.pattern)
        with within(case):
            fits = patterns.fits(case.pattern, subject)
        # It is cheaper to take the subject apart again after the guard, unless that could be told.
        must_keep = condition and (self.names.live_at[case].intersection(names) or self._may_write(condition))
        kept = names if must_keep else []
        return self._fork(self.choose(condition, fits, guard, bool, kept) if condition else fits, side)

    def _may_write(self, guard: ast.expr) -> bool:
        callees = [each.func for each in ast.walk(guard) if isinstance(each, ast.Call)]
        is_local = [not isinstance(each, ast.Name) or each.id in self.env for each in callees]
        return any(is_local) or bool(assigned_in(guard))

    # Loops

    def _while(self, node: ast.While) -> list[Path]:
        def read_round() -> list[Path]:
            def side(holds: bool) -> list[Path]:
                self.assume(node.test, holds)
                return self.block(node.body) if holds else self._path(Exit.END)

            return self._fork(self.test(node.test), side)

        return self._loop(node, assigned_in(node.test, *node.body), read_round, lambda env: env)

    def _for(self, node: ast.For) -> list[Path]:
        (source, sift), counter = self._source_of(node.iter), _counter_of(node)
        items = iterable(source)

        def present() -> Any:
            """The body may assign the values of a dict of fixed keys."""
            return iterable(source) if is_view_of_record(source) else items

        if not sift and (known := known_items(items)) is not None and _is_unrolled(node, known):
            return self._unrolled(
                node, len(known), lambda at: present()[at] if is_view_of_record(source) else known[at]
            )

        def run_body(item: Any, is_kept: bool) -> list[Path]:
            if not is_kept:
                return self._path(Exit.CONTINUE)
            self._store(node.target, narrowed(item, Static(UNBOUND).__ne__) if sift else item, node)
            return self.block(node.body)

        def side(holds: bool) -> list[Path]:
            if not holds:
                return self._path(Exit.END)
            item = each(item_at, present(), self.env[counter])
            if not sift:
                return run_body(item, True)
            return self._fork(
                is_among(item := sift(lists.stored(item)), Static(UNBOUND).__ne__), partial(run_body, item)
            )

        def read_round() -> list[Path]:
            return self._fork(each(has_item, items, self.env[counter]), side)

        self.env[counter] = 0
        return self._loop(
            node, assigned_in(node.target, *node.body), read_round, lambda env: env | {counter: plus(env[counter], 1)}
        )

    def _source_of(self, node: ast.expr) -> tuple[Any, Callable[[Any], Any] | None]:
        """A generator or a filter takes turns with the body. Its function gives UNBOUND to leave an item out."""
        match node:
            case ast.GeneratorExp(_, [generator]):
                return self.iterated(generator.iter), partial(self.step_of, node)
        if isinstance(source := self.iterated(node), Parts) and source.python_class is filter:
            return source.parts[1], partial(_if_kept, source.parts[0])
        return source, None

    def _unrolled(self, node: ast.For, count: int, item: Callable[[int], Any]) -> list[Path]:
        def one_round(at: int) -> list[Path]:
            with within((node, at)):
                self._store(node.target, item(at), node)
                return self.block(node.body)

        rounds: list[_Step] = [(node, partial(one_round, at), self.names.live_at[node]) for at in range(count)]
        return self._in_turn([*rounds, *[(node, partial(self.block, node.orelse), ())] * bool(node.orelse)])

    def _loop(
        self,
        node: Loop,
        assigned: frozenset[str],
        read_round: Callable[[], list[Path]],
        advanced: Callable[[Environment], Environment],
    ) -> list[Path]:
        counter = {_counter_of(node)} if isinstance(node, ast.For) else set()
        head, after, outer = self.names.live_at[node], self.names.live_after[node], self._jumps
        live = {Exit.NEXT: head | counter, Exit.BREAK: after, Exit.END: head if node.orelse else after}

        def read_with(env: Environment) -> list[Path]:
            self.env = env
            return [
                path._replace(exit=Exit.END) if path.exit is Exit.BREAK and not node.orelse else path
                for path in read_round()
            ]

        self._jumps = {Exit.CONTINUE: head, Exit.BREAK: after}
        try:
            with within(node):
                paths = loop(
                    self.env, assigned - self.names.cells - self.names.nonlocals | counter, live, read_with, advanced
                )
        finally:
            self._jumps = outer
        return [each for path in paths for each in self._after_loop(node, path)]

    def _after_loop(self, node: Loop, path: Path) -> list[Path]:
        if path.exit is not Exit.END:
            return [path._replace(exit=Exit.NEXT) if path.exit is Exit.BREAK else path]
        with entering(path.scope):
            self.env = path.env
            return self.block(node.orelse)
        return []


def _counter_of(loop: ast.For) -> str:
    """The loops of a comprehension share their place, but not that of their targets."""
    return f"#at{loop.target.lineno}_{loop.target.col_offset}"


def _if_kept(test: Any, item: Any) -> Any:
    return either(operations.truth(call(test, item)), lambda: item, lambda: UNBOUND)


def _set_attribute(whole: Any, name: str, value: Any) -> None:
    value = lasting(lists.stored(value))
    each(lambda one: set_attribute(one, name, value), whole)


def _is_stored_again(target: ast.expr, whole: Any, old: Any) -> bool:
    """Indexing an array with arrays gives a copy. A store may also fail, or run code of the user's."""
    classes = [each.python_class for each in members_of(kind_of(whole))]
    if isinstance(target, ast.Attribute):
        return any(is_frozen(each) or isinstance(getattr(each, target.attr, None), property) for each in classes)
    if isinstance(target, ast.Name) or all(issubclass(each, list | dict) for each in classes):
        return False
    return not (all(each is np.ndarray for each in classes) and getattr(kind_of(old), "is_view", False))


def _is_unrolled(loop: ast.For, items: Sequence[Any]) -> bool:
    """Items of different kinds, and keys, are best known in each round."""
    differ = any(not isinstance(item, int | float) for item in items) or len(set(map(type, items))) > 1
    limit = _MAX_UNROLLED if getattr(loop, "is_unrolled", False) else 16 if differ else _MAX_UNROLLED_ALIKE
    return len(items) <= limit and not jumps_out(loop)
